"""Shares the step between two good readings out over the windows that its span reaches.

The state holds one partial window. Its row is written when a span reaches past its end.
"""

from meterstream.metering.amounts import NANO
from meterstream.metering.calendar import HOUR_MS
from meterstream.metering.core.arithmetic import divide, share
from meterstream.metering.core.context import Entry, Run, last_at_or_before, reading_of
from meterstream.metering.core.facts import look_up_facts, own_boundary_after, own_boundary_by
from meterstream.metering.core.profile import (
    LEARNING_MS,
    learn_profile,
    learn_recent_rate,
    weighted_ms,
)
from meterstream.metering.core.records import NO_INDEX, DirectionCode, Quality, Verdict
from meterstream.metering.core.snapshot import State
from meterstream.metering.native import Wide, kernel

_LONGEST_MEASURED_MS = 2 * HOUR_MS
_ESTIMATED_USAGE = 4  # see `Row.estimated_edges`


@kernel
def allocate(run: Run, s: State, entry: Entry, verdict: int, is_doubtful: bool) -> None:
    """Add `run.step_micro` to the windows between the last good reading and this entry.

    100 at 22:00 and 112 at 04:00 give 4 to the first day and 8 to the second. A span of over two
    hours is shared out by the meter's daily profile once there is one, and otherwise by time.

    A window gets the rounded share up to its end, less that up to its start. Neither depends on the
    size of the windows, so hours add up to days exactly.
    """
    step_micro, start_ms, span_ms = run.step_micro, s.good_ms, entry.at_ms - s.good_ms
    is_estimate = span_ms > _LONGEST_MEASURED_MS or s.good_estimated or entry.estimated
    has_profile = run.judging and run.direction != DirectionCode.BOTH
    uses_profile = (
        has_profile and span_ms > _LONGEST_MEASURED_MS and s.profile_learnt_ms >= LEARNING_MS
    )
    if run.carries_gaps:
        start_ms, uses_profile = max(start_ms, _window_start_ms(run, entry.at_ms - 1)), False
    whole = _weight(run, s, start_ms, entry.at_ms, uses_profile)
    at_ms, done = start_ms, Wide(0)
    while at_ms < entry.at_ms:  # each turn goes as far as the window and the facts stay the same
        look_up_facts(run, at_ms)
        if at_ms >= s.window_end_ms:
            _open_window(run, s, at_ms)
            _label_window(run, s, entry)
            is_inside = at_ms > start_ms
            s.window_index_start_micro = (
                _index_at(s, entry, step_micro, done, whole) if is_inside else s.level_micro
            )
            is_moved = at_ms > s.good_ms
            s.window_start_estimated = is_estimate if is_inside else s.good_estimated or is_moved
        to_ms = min(entry.at_ms, s.window_end_ms, run.facts_until_ms)
        is_last = to_ms == entry.at_ms
        reached = whole if is_last else done + _weight(run, s, at_ms, to_ms, uses_profile)
        # A row has one unit, so a new report unit and its factor wait for the next window.
        if run.report_unit == s.window_report_unit or not s.window_denominator:
            s.window_numerator, s.window_denominator = run.numerator, run.denominator
        elif s.window_report_unit and s.window_denominator == NANO:
            s.window_doubtful = True  # its multiplier is used past its end
        amount_micro = _multiplied(s, 0 if entry.start_ms else s.level_micro, step_micro)
        s.window_micro += share(amount_micro, reached, whole) - share(amount_micro, done, whole)
        s.window_covered_ms += to_ms - at_ms
        s.window_readings += is_last
        s.window_index_end_micro = _index_at(s, entry, step_micro, reached, whole)
        s.window_end_estimated = entry.estimated if is_last else is_estimate
        s.window_has_return |= verdict == Verdict.RETURN
        if entry.estimated and entry.start_ms:
            s.window_has_estimated_usage = True
        s.window_doubtful |= is_doubtful or _is_of_another_kind(run, s, entry)
        at_ms, done = to_ms, reached
    s.allocated_until_ms = entry.at_ms
    is_export = entry.start_ms != 0 and step_micro < 0
    if has_profile and verdict == Verdict.GOOD and not run.is_surge and not is_export:
        learn_recent_rate(s, span_ms, step_micro)
        if not is_estimate:
            learn_profile(run, s, s.good_ms, entry.at_ms, step_micro)


@kernel
def _is_of_another_kind(run: Run, s: State, entry: Entry) -> bool:
    """Whether the row is `doubtful` because of the reading's commodity or unit.

    Either the reading names another commodity than the row has, or the multiplier may be meant for
    another unit: 11.2 could be for each litre or for each m3.
    """
    reading = reading_of(run, entry)
    if run.has_unusable_factor or (run.has_whole_factor and reading.unit != s.unit):
        return True
    if run.commodity or not reading.commodity or not s.window_commodity:
        return False
    return reading.commodity != s.window_commodity


@kernel
def doubt_last_span(run: Run, s: State, from_ms: int, first_row: int) -> None:
    """Make the rows of the span just allocated `doubtful`. They start at `first_row`."""
    s.window_doubtful = True
    if run.carries_gaps:  # the whole span is in the partial window
        return
    for number in range(first_row, len(run.rows)):
        if run.rows[number].end_ms > from_ms:
            run.rows[number].quality = Quality.DOUBTFUL


@kernel
def _weight(run: Run, s: State, from_ms: int, until_ms: int, uses_profile: bool) -> Wide:
    return weighted_ms(run, s, from_ms, until_ms) if uses_profile else Wide(until_ms - from_ms)


@kernel
def _multiplied(s: State, start_micro: int, step_micro: int) -> Wide:
    """The step times the multiplier, as the difference of two rounded indexes.

    If each step were rounded instead, many small steps would drift from the register's movement.
    """
    numerator, denominator = Wide(s.window_numerator), Wide(s.window_denominator)
    if numerator == denominator:
        return step_micro
    end = divide((start_micro + step_micro) * numerator + denominator // 2, denominator)
    return end - divide(start_micro * numerator + denominator // 2, denominator)


@kernel
def _index_at(s: State, entry: Entry, step_micro: int, part: Wide, whole: Wide) -> int:
    """The index that the register showed at `part / whole` of a span.

    It can be counted on from the first reading or back from the last. The two differ only across a
    wrap, a reset or a return, and then the one that is on the dial is used. From 998 to 3 on a dial
    of 1,000, an early point is 999 (not -1), and a late one is 2 (not 1,002).
    """
    if entry.start_ms:
        return NO_INDEX
    if part == whole:
        return entry.index_micro
    counted_micro = int(share(step_micro, part, whole))
    on_micro = s.level_micro + counted_micro
    back_micro = entry.index_micro - (step_micro - counted_micro)
    if step_micro >= 0:
        return back_micro if back_micro >= 0 else on_micro
    return on_micro if on_micro >= 0 else back_micro


@kernel
def _window_start_ms(run: Run, at_ms: int) -> int:
    run.boundary = last_at_or_before(run.boundaries_ms, at_ms, run.boundary)
    return max(run.boundaries_ms[run.boundary], own_boundary_by(run, at_ms))


@kernel
def _open_window(run: Run, s: State, at_ms: int) -> None:
    """Write the row of the partial window, and start the window that holds `at_ms`."""
    write_window_row(run, s)
    s.window_start_ms = _window_start_ms(run, at_ms)
    s.window_end_ms = min(run.boundaries_ms[run.boundary + 1], own_boundary_after(run, at_ms))
    s.window_micro = 0
    s.window_covered_ms = s.window_readings = 0
    s.window_has_return = s.window_doubtful = s.window_has_estimated_usage = False


@kernel
def _label_window(run: Run, s: State, entry: Entry) -> None:
    """Give a new window the region, commodity, role and unit of its first covered instant.

    A fact outranks what readings name. An index's labels hold from its own time, so the span before
    it keeps the earlier ones. An interval's labels hold from its start.
    """
    reading = reading_of(run, entry)
    region, commodity = s.region or reading.region, s.commodity or reading.commodity
    if entry.start_ms:
        region, commodity = reading.region or region, reading.commodity or commodity
    s.window_region, s.window_commodity = run.region or region, run.commodity or commodity
    s.window_role, s.window_report_unit = run.role, run.report_unit


@kernel
def write_window_row(run: Run, s: State) -> None:
    """Write the row of the partial window, unless it ends after `run.until_ms`."""
    if not s.window_end_ms or s.window_end_ms > run.until_ms:
        return
    row = run.rows.add()
    row.series, row.region, row.commodity = run.series, s.window_region, s.window_commodity
    row.unit, row.report_unit = 0 if s.window_report_unit else s.unit, s.window_report_unit
    row.role = s.window_role
    row.start_ms, row.end_ms = s.window_start_ms, s.window_end_ms
    row.consumption_micro, row.readings = s.window_micro, s.window_readings
    row.index_start_micro = s.window_index_start_micro
    row.index_end_micro, row.covered_ms = s.window_index_end_micro, s.window_covered_ms
    row.estimated_edges = s.window_start_estimated + 2 * s.window_end_estimated
    if s.window_has_estimated_usage:
        row.estimated_edges = _ESTIMATED_USAGE
    if s.window_doubtful:
        row.quality = Quality.DOUBTFUL
    elif row.covered_ms < row.end_ms - row.start_ms:
        row.quality = Quality.PARTIAL
    elif row.estimated_edges or s.window_has_return:
        row.quality = Quality.ESTIMATED
