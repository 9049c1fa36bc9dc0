"""Lines a series' readings up to be judged: in one unit, by time, and with no repeats."""

from meterstream.metering.amounts import INDEX_LIMIT_MICRO
from meterstream.metering.calendar import BEGINNING_MS, DAY_MS, END_MS
from meterstream.metering.core.arithmetic import unit_size
from meterstream.metering.core.facts import place_of_fact
from meterstream.metering.core.findings import reject
from meterstream.metering.core.records import (
    NO_INDEX,
    NO_TEXT,
    Event,
    FactKind,
    Reading,
    RulingCode,
    SeriesFact,
    Verdict,
)
from meterstream.metering.core.run import Run, last_at_or_before, outcome_of
from meterstream.metering.core.snapshot import State
from meterstream.metering.native import Wide, kernel

LONGEST_SPAN_MS = 1096 * DAY_MS


@kernel
def line_up(run: Run, s: State, first: int, end: int, first_pending: int) -> None:
    """Fill `entries` from the pending readings and then `places[first:end]`, and fill `cuts`."""
    run.entries.resize(0)
    run.cuts.resize(0)
    for place in range(first_pending, first_pending + s.pending):
        pending = run.pending[place]
        index_micro, ruling = (
            int(_converted(s, pending)),
            place_of_fact(run, FactKind.RULING, pending.at_ms),
        )
        _enter(run, s, pending, index_micro, ruling, -1 - place)
    run.order.resize(0)
    for number in range(first, end):
        if run.readings[run.places[number]].offset < run.below_offset:
            run.order.append(run.places[number])
    _sort(run, s, 0, len(run.order), False)
    _choose_unit(run, s)
    start, cut_ms, cut = 0, BEGINNING_MS, -1
    while start < len(run.order):
        at_ms, stop = _nth(run, start).at_ms, start + 1
        while stop < len(run.order) and _nth(run, stop).at_ms == at_ms:
            stop += 1
        if at_ms > cut_ms:
            cut = last_at_or_before(run.cuts_ms, at_ms - 1, cut)
            cut_ms = run.cuts_ms[cut + 1] if cut + 1 < len(run.cuts_ms) else END_MS
        _enter_instant(run, s, start, stop)
        start = stop
        if cut_ms != END_MS and (stop == len(run.order) or _nth(run, stop).at_ms > cut_ms):
            due = run.cuts.add()
            due.at_ms, due.newest_ms, due.entries = cut_ms, at_ms, len(run.entries)
            due.lowest_micro, due.highest_micro = s.lowest_micro, s.highest_micro


@kernel
def _nth(run: Run, number: int) -> Reading:
    return run.readings[run.order[number]]


@kernel
def _choose_unit(run: Run, s: State) -> None:
    """The earliest reading's unit, unless that would cost another reading some of its digits."""
    is_new = not s.cut_ms
    if is_new and len(run.order):
        s.first_unit = _nth(run, 0).unit
        for number in range(1, len(run.order)):
            if _nth(run, number).at_ms > _nth(run, 0).at_ms:
                break
            s.first_unit = min(s.first_unit, _nth(run, number).unit)
        s.unit, s.lowest_micro, s.highest_micro = s.first_unit, -1, -1
    for number in range(len(run.order) if s.unit else 0):
        reading = _nth(run, number)
        if reading.unit < s.unit and reading.index_micro % unit_size(s.first_unit - reading.unit):
            if is_new:
                s.unit = reading.unit
            else:
                outcome_of(run).reaches_back_ms = BEGINNING_MS


@kernel
def _converted(s: State, reading: Reading) -> Wide:
    """The index in the series' unit."""
    if reading.unit == s.unit:
        return reading.index_micro
    if reading.unit < s.unit:
        size = unit_size(s.unit - reading.unit)
        return (reading.index_micro + size // 2) // size
    return Wide(reading.index_micro) * unit_size(reading.unit - s.unit)


@kernel
def _enter_instant(run: Run, s: State, start: int, stop: int) -> None:
    """The intervals that end at one instant, the shorter first, and then its indexes."""
    if stop > start + 1:
        stop = _drop_repeats(run, s, start, stop)
    while start < stop:
        end = start + 1
        while end < stop and _nth(run, end).start_ms == _nth(run, start).start_ms:
            end += 1
        _enter_rivals(run, s, start, end)
        start = end


@kernel
def _enter_rivals(run: Run, s: State, start: int, stop: int) -> None:
    """Of the readings for one instant or one interval, enter those that nothing outranks."""
    while stop > start and _converted(s, _nth(run, stop - 1)) >= INDEX_LIMIT_MICRO:
        stop -= 1
        reject(run, s, _nth(run, stop), _nth(run, stop).index_micro, Verdict.TOO_LARGE)
    while stop > start and _converted(s, _nth(run, start)) <= -INDEX_LIMIT_MICRO:
        reject(run, s, _nth(run, start), _nth(run, start).index_micro, Verdict.TOO_LARGE)
        start += 1
    if stop == start:
        return
    lowest_micro = int(_converted(s, _nth(run, start)))
    highest_micro = int(_converted(s, _nth(run, stop - 1)))
    is_index = not _nth(run, start).start_ms
    ruling = place_of_fact(run, FactKind.RULING, _nth(run, start).at_ms)
    if ruling >= 0:
        stop = _drop_voided(run, s, start, stop, ruling)
    for event in range(_highest_event(run, start, stop), Event.NONE - 1, -1):
        _enter_best(run, s, start, stop, event, ruling)
    if is_index:
        s.lowest_micro, s.highest_micro = lowest_micro, highest_micro


@kernel
def _drop_voided(run: Run, s: State, start: int, stop: int, ruling: int) -> int:
    """Reject what a ruling voids, or the rivals of the index that it keeps. Return the new end."""
    fact, chosen_event, kept = run.facts[ruling], -1, start
    if fact.value != RulingCode.VOID and fact.index_micro != NO_INDEX:
        for number in range(start, stop):
            if _is_ruled(s, _nth(run, number), fact):
                chosen_event = _nth(run, number).event
    for number in range(start, stop):
        reading = _nth(run, number)
        # The other half of an exchange is no rival.
        is_rival = chosen_event >= 0 and reading.event in (chosen_event, Event.NONE)
        is_rival = is_rival or chosen_event == Event.NONE
        is_ruled = _is_ruled(s, reading, fact)
        if (is_ruled and fact.value == RulingCode.VOID) or (is_rival and not is_ruled):
            reject(run, s, reading, int(_converted(s, reading)), Verdict.VOIDED)
        else:
            run.order[kept] = run.order[number]
            kept += 1
    return kept


@kernel
def _is_ruled(s: State, reading: Reading, ruling: SeriesFact) -> bool:
    """A ruling can name an index as it was sent, or in the series' unit."""
    if ruling.index_micro in (NO_INDEX, reading.index_micro):
        return True
    return ruling.index_micro == _converted(s, reading)


@kernel
def _drop_repeats(run: Run, s: State, start: int, stop: int) -> int:
    """Sort by index, keep the best copy of each index and event, and return where those end.

    A reading with no event repeats one that has an event and the same index.
    """
    _sort(run, s, start, stop, True)
    kept = start + 1
    for number in range(start + 1, stop):
        reading, before = _nth(run, number), _nth(run, kept - 1)
        is_same = _converted(s, reading) == _converted(s, before)
        if (
            is_same
            and reading.start_ms == before.start_ms
            and reading.event in (before.event, Event.NONE)
        ):
            outcome_of(run).repeated += 1
        else:
            run.order[kept] = run.order[number]
            kept += 1
    return kept


@kernel
def _highest_event(run: Run, start: int, stop: int) -> int:
    highest: int = Event.NONE
    for number in range(start, stop):
        highest = max(highest, _nth(run, number).event)
    return highest


@kernel
def _enter_best(run: Run, s: State, start: int, stop: int, event: int, ruling: int) -> None:
    """Enter the readings with this event that are tied for best, and reject its others."""
    best, has_fresh, has_event = _nth(run, start), False, False
    for number in range(start, stop):
        reading = _nth(run, number)
        has_event = has_event or reading.event != Event.NONE
        if reading.event != event:
            continue
        if best.event != event or _outranks(reading, best):
            best, has_fresh = reading, False
        has_fresh = has_fresh or not (_outranks(best, reading) or _is_stale(s, reading))
    for number in range(start, stop):
        reading = _nth(run, number)
        if reading.event != event:
            continue
        index_micro = int(_converted(s, reading))
        gives_way = event == Event.NONE and (has_event or (has_fresh and _is_stale(s, reading)))
        if gives_way or _outranks(best, reading):
            reject(run, s, reading, index_micro, Verdict.SUPERSEDED)
        else:
            _enter(run, s, reading, index_micro, ruling, run.order[number])


@kernel
def _outranks(one: Reading, other: Reading) -> bool:
    """First a replacement wins, then an actual reading, and then the one received later."""
    if one.replaces != other.replaces:
        return one.replaces
    if one.estimated != other.estimated:
        return other.estimated
    return one.received_ms > other.received_ms


@kernel
def _is_stale(s: State, reading: Reading) -> bool:
    index_micro = _converted(s, reading)
    return not reading.start_ms and index_micro in (s.lowest_micro, s.highest_micro)


@kernel
def _enter(run: Run, s: State, reading: Reading, index_micro: int, ruling: int, place: int) -> None:
    before_ms, before_event = s.last_ms, s.last_event
    if len(run.entries):
        before = run.entries[len(run.entries) - 1]
        before_ms, before_event = before.at_ms, before.event
    entry = run.entries.add()
    entry.at_ms, entry.index_micro, entry.place = reading.at_ms, index_micro, place
    entry.start_ms = reading.start_ms
    entry.estimated, entry.event, entry.ruling = reading.estimated, reading.event, RulingCode.NONE
    if ruling >= 0 and _is_ruled(s, reading, run.facts[ruling]):
        entry.ruling = run.facts[ruling].value
    # Whatever follows `removed` is on a new register, whether it says so or not.
    is_rival = reading.event == Event.REMOVED and reading.at_ms == before_ms
    follows_removal = before_event == Event.REMOVED and not is_rival
    entry.on_new_register = reading.event == Event.INSTALLED or follows_removal
    entry.starts_afresh = before_ms != 0 and reading.at_ms - before_ms > LONGEST_SPAN_MS


@kernel
def _precedes(run: Run, s: State, one: Reading, other: Reading, by_index: bool) -> bool:
    """By time, or by index with the best copy first. Texts break ties, so arrival does not."""
    if not by_index:
        return one.at_ms < other.at_ms
    if one.start_ms != other.start_ms:
        return one.start_ms > other.start_ms
    if _converted(s, one) != _converted(s, other):
        return _converted(s, one) < _converted(s, other)
    if one.event != other.event:
        return one.event > other.event
    if _outranks(one, other) or _outranks(other, one):
        return _outranks(one, other)
    return _precedes_by_texts(run, one, other)


@kernel
def _precedes_by_texts(run: Run, one: Reading, other: Reading) -> bool:
    if one.region != other.region:
        return _text_precedes(run, one.region, other.region)
    if one.commodity != other.commodity:
        return _text_precedes(run, one.commodity, other.commodity)
    if one.origin_prefix != other.origin_prefix:
        return _text_precedes(run, one.origin_prefix, other.origin_prefix)
    return one.origin_number < other.origin_number


@kernel
def _text_precedes(run: Run, one: int, other: int) -> bool:
    return other == NO_TEXT or (one != NO_TEXT and run.text_ranks[one] < run.text_ranks[other])


@kernel
def _sort(run: Run, s: State, start: int, stop: int, by_index: bool) -> None:
    """Sort part of `order` by merging. Readings come nearly in order, and then few are moved."""
    ordered = start + 1
    while ordered < stop and not _precedes(
        run, s, _nth(run, ordered), _nth(run, ordered - 1), by_index
    ):
        ordered += 1
    if ordered >= stop:
        return
    middle = (start + stop) >> 1
    _sort(run, s, start, middle, by_index)
    _sort(run, s, middle, stop, by_index)
    run.sorting.resize(0)
    run.sorting.extend(run.order, start, middle)
    left, right = 0, middle
    while left < len(run.sorting):
        target, waiting = left + right - len(run.sorting), run.sorting[left]
        if right < stop and _precedes(run, s, _nth(run, right), run.readings[waiting], by_index):
            run.order[target] = run.order[right]
            right += 1
        else:
            run.order[target] = waiting
            left += 1
