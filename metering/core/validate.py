"""Gives one reading its verdict. The rules have their names and numbers from `docs/rules.md`.

The *level* is the index of the last good reading, and the *step* is this index less the level. A
*full step* is what the meter's peak rate would use in the time between the two.
"""

from meterstream.metering.amounts import MICRO
from meterstream.metering.calendar import DAY_MS, HOUR_MS
from meterstream.metering.core.arithmetic import amount_at_rate, divide, hourly_rate
from meterstream.metering.core.conflicts import LONGEST_SPAN_MS
from meterstream.metering.core.context import Entry, Run
from meterstream.metering.core.look_ahead import (
    LOOK_AHEAD_READINGS,
    counts_on,
    drop_ahead_below,
    fill_look_ahead,
    is_dip,
    is_misdated,
    is_taken_back,
    later_rate,
    median_rate,
    movement,
    unwrap,
)
from meterstream.metering.core.records import CorrectionCode, DirectionCode, Event, Verdict
from meterstream.metering.core.snapshot import State
from meterstream.metering.native import Wide, kernel

MEMORY_MS = 45 * DAY_MS  # how long a step can be struck, and a counter's reset is remembered


@kernel
def judge(run: Run, s: State, number: int) -> int:
    """Return the verdict on an entry, and set `run.step_micro` to what it adds if it counts."""
    entry = run.entries[number]
    run.step_micro, run.is_surge = entry.index_micro - s.level_micro, False
    if not s.good_ms:
        return _judge_first(run, number)
    if is_conflicting(s, entry):
        return Verdict.CONFLICT
    if entry.on_new_register:  # rule 1
        return Verdict.EXCHANGE
    if entry.correction == CorrectionCode.BASELINE:
        return Verdict.RULED
    if entry.starts_afresh:
        return Verdict.GAP
    verdict: int = Verdict.GOOD
    if run.judging:
        fill_look_ahead(run, number)
        if run.direction == DirectionCode.BOTH:
            verdict = _judge_net(run, s, entry)
        elif run.direction == DirectionCode.RESETTING:
            verdict = _judge_resetting(run, s, entry)
        else:
            verdict = _judge_forward(run, s, entry, number + LOOK_AHEAD_READINGS < len(run.entries))
    is_too_long = verdict <= Verdict.RETURN and entry.at_ms - s.good_ms > LONGEST_SPAN_MS
    return Verdict.GAP if is_too_long else verdict


@kernel
def is_conflicting(s: State, entry: Entry) -> bool:
    """Whether the entry is a second index for the instant of the last good reading.

    `installed` at the same instant as `removed` is no conflict: that is an exchange.
    """
    return entry.at_ms == s.good_ms and not (
        entry.on_new_register and s.good_event == Event.REMOVED
    )


@kernel
def jump_limit(s: State, at_ms: int, rate: int) -> Wide:
    """Rule 9's limit: the most that the register can believably have moved by `at_ms`."""
    return _jump_limit_from(s, s.level_micro, at_ms - s.good_ms, rate)


@kernel
def _jump_limit_from(s: State, from_micro: int, span_ms: int, rate: int) -> Wide:
    """The largest of three amounts. For 60, 61, 62 by the hour, they are 10, 300 and 6.2.

    The first grows with the time that the register stood still, so a stuck transmitter can catch
    up.
    """
    stood_still_micro = divide(Wide(rate) * (s.good_ms - s.moved_ms), HOUR_MS)
    by_rate = 10 * amount_at_rate(rate, span_ms) + stood_still_micro
    by_average = 300 * amount_at_rate(hourly_rate(s.counted_micro, s.counted_ms), span_ms)
    by_level = Wide(from_micro // 10 if s.counted_micro else from_micro)
    return max(by_rate, by_average, by_level)


@kernel
def _judge_first(run: Run, number: int) -> int:
    """The first reading is a baseline, unless the later ones show that it is misdated."""
    entry = run.entries[number]
    is_declared = entry.event != Event.NONE or entry.correction != CorrectionCode.NONE
    if is_declared or not run.judging or run.direction > DirectionCode.FORWARD:
        return Verdict.FIRST
    fill_look_ahead(run, number)
    return Verdict.TOO_HIGH if is_misdated(run) else Verdict.FIRST


@kernel
def _judge_forward(run: Run, s: State, entry: Entry, is_settled: bool) -> int:
    """Rules 2 to 10, for a register that only counts up. The first that applies decides.

    An entry `is_settled` if 12 more follow it, so that no newer reading can change its verdict.
    """
    if run.modulus_micro:
        unwrap(run, s)  # rule 2
    index_micro = run.ahead[0].index_micro
    step_micro = run.step_micro = index_micro - s.level_micro
    if entry.correction == CorrectionCode.ACCEPT:
        return Verdict.GOOD if step_micro >= 0 else Verdict.RULED
    if run.direction == DirectionCode.UNDECLARED and not s.backwards_ms and _counts_down(run, s):
        s.backwards_ms = entry.at_ms
    if s.slip_ms and _slip_goes_on(run, s, entry):  # rule 8, while its alert is open
        return Verdict.SLIP
    if step_micro < 0 and (entry.estimated or s.backwards_ms or is_dip(run, s)):  # rule 3
        return Verdict.TOO_LOW
    if step_micro >= 0 and is_taken_back(run, s, entry.estimated):  # rule 4
        return Verdict.TOO_HIGH
    # After a break the level may itself be false, so test for a slip from the old line too.
    is_off_line = s.suspect_ms != 0 and not s.suspect_span_ms
    if is_off_line and step_micro > s.level_micro and _slips(run, s, _old_line(s)):  # rule 8
        return Verdict.SLIP
    if _returns(run, s):  # rule 5
        run.step_micro = index_micro - _old_line(s)
        # Only a settled reading may strike a counted step, so newer ones never undo a strike.
        is_early = s.suspect_span_ms > 0 and not is_settled
        return Verdict.TOO_LOW if run.step_micro < 0 or is_early else Verdict.RETURN
    if step_micro < 0:  # rules 6 and 7
        is_deep = -step_micro > amount_at_rate(s.peak_micro_per_hour, entry.at_ms - s.good_ms)
        if not (is_deep and counts_on(run, s)):
            return Verdict.TOO_LOW
        return Verdict.SLIP if _slips_down(run, s) else Verdict.RESTART
    if _slips(run, s, s.level_micro):  # rule 8
        return Verdict.SLIP
    return _judge_rise(run, s)


@kernel
def _counts_down(run: Run, s: State) -> bool:
    """Whether the register seems to run backwards, as in 504, 499, 497, 495.

    A fault falls once. This takes three falls in a row, of over an average hour's use in all, and
    with each reading within rule 9's limit of the level.
    """
    if len(run.ahead) < 4:
        return False
    for number in range(1, 4):
        if run.ahead[number].index_micro >= run.ahead[number - 1].index_micro:
            return False
    most_micro = jump_limit(s, run.ahead[3].at_ms, s.peak_micro_per_hour)
    for number in range(4):
        if abs(run.ahead[number].index_micro - s.level_micro) > most_micro:
            return False
    descent_micro = run.ahead[0].index_micro - run.ahead[3].index_micro
    return descent_micro > hourly_rate(s.counted_micro, s.counted_ms)


@kernel
def _old_line(s: State) -> int:
    """Where the register would stand if the suspect step had never happened."""
    return s.suspect_before_micro + s.suspect_after_micro


@kernel
def _returns(run: Run, s: State) -> bool:
    """Rule 5: whether the reading is back on the old line.

    In 502, 9503, 9504 ... 9516, 517, the old line is 502 + 13 = 515, and 517 is nearer to that than
    to the level. If the suspect step was counted, only a reading below the level can return, and
    only within 45 days. A reading that rises may pass the old line by rule 9's limit at most.
    """
    at_ms, index_micro = run.ahead[0].at_ms, run.ahead[0].index_micro
    if not s.suspect_ms or index_micro < s.suspect_before_micro:
        return False
    if s.suspect_span_ms and (index_micro >= s.level_micro or at_ms - s.suspect_ms > MEMORY_MS):
        return False
    beyond_micro = index_micro - _old_line(s)
    if abs(beyond_micro) >= abs(index_micro - s.level_micro):
        return False
    if beyond_micro < 0:
        return s.fall_ms != at_ms  # the fall of a counter that resets is no return
    if index_micro < s.level_micro:
        return True
    drop_ahead_below(run, s.level_micro)
    rate = max(s.peak_micro_per_hour, later_rate(run, 0, len(run.ahead)))
    return beyond_micro <= _jump_limit_from(s, _old_line(s), at_ms - s.suspect_ms, rate)


@kernel
def _slip_goes_on(run: Run, s: State, entry: Entry) -> bool:
    """Whether the reading is no proof that the scale is right again.

    An estimate is none, and nor is a stale copy of the level while later readings are off scale.
    If one were kept, the next reading would be tested against it, and might pass for a break.
    """
    is_copy = run.ahead[0].index_micro == s.level_micro
    for number in range(len(run.ahead) if is_copy else 1):
        if _is_off_scale(s, run.ahead[number].index_micro):
            return True
    return entry.estimated


@kernel
def _is_off_scale(s: State, index_micro: int) -> bool:
    if s.slip_factor < 0:
        return index_micro < s.level_micro
    return index_micro >= s.slip_floor_micro


@kernel
def _slips(run: Run, s: State, from_micro: int) -> bool:
    """Rule 8: whether the decimal point has slipped, as in 501, 502, 5030. If so, open the alert.

    The index must be 10, 100 or 1,000 times a likely next reading after `from_micro`.
    """
    judged, factor = run.ahead[0], 10
    while from_micro and factor <= 1_000 and judged.index_micro >= Wide(factor) * from_micro:
        if _is_slip_by(run, s, from_micro, factor):
            s.slip_ms, s.slip_factor = s.slip_ms or judged.at_ms, factor
            s.slip_floor_micro = factor * from_micro
            return True
        factor *= 10
    return False


@kernel
def _is_slip_by(run: Run, s: State, from_micro: int, factor: int) -> bool:
    """Whether the index over `factor` is at most two full steps above `from_micro`."""
    judged = run.ahead[0]
    if not s.counted_micro:  # with no rate to go by, only 500, 500, 500000 is a slip
        has_stood_still = s.good_ms > s.moved_ms
        return has_stood_still and factor == 1_000 and judged.index_micro == factor * from_micro
    drop_ahead_below(run, s.level_micro)
    rate = max(s.peak_micro_per_hour, later_rate(run, 0, len(run.ahead)) // factor)
    margin_micro = 2 * amount_at_rate(rate, judged.at_ms - s.good_ms)
    is_due = judged.index_micro <= factor * (from_micro + margin_micro)
    # The margin must be too narrow to hit by chance. Real use can multiply a young register's index
    # by ten, but hardly by a thousand, so that factor may have a wider margin.
    return is_due and (1 if factor == 1_000 else 10) * margin_micro < from_micro


@kernel
def _slips_down(run: Run, s: State) -> bool:
    """Rule 8 for what would be a restart, as in 5040, 5060, 508, 510. If so, open the alert.

    Times 10, 100 or 1,000, the index must be a likely next reading. And the later ones must rise
    slowly, since a new meter that happens to start there would run as fast as the old one.
    """
    judged, factor, slower = run.ahead[0], 10, 3
    margin_micro = 2 * amount_at_rate(s.peak_micro_per_hour, judged.at_ms - s.good_ms)
    rate = later_rate(run, 0, len(run.ahead))
    while factor <= 1_000 and 10 * margin_micro < s.level_micro:
        # The digits that slipped past the point may be gone: 512,345 l are then sent as 512.
        lost_micro = min(factor * MICRO, s.level_micro // 100)
        is_due = -lost_micro <= Wide(factor) * judged.index_micro - s.level_micro <= margin_micro
        if is_due and Wide(slower) * rate <= s.peak_micro_per_hour:
            s.slip_ms, s.slip_factor = s.slip_ms or judged.at_ms, -factor
            return True
        factor, slower = factor * 10, slower * 3
    return False


@kernel
def _judge_rise(run: Run, s: State) -> int:
    """Rules 9 and 10: a step far over what the meter can use is a jump, as in 61, 62, 9000.

    Any other is good. If it is still unusually large, as in 701, 702, 742, `run.is_surge` is set.
    """
    at_ms, step_micro = run.ahead[0].at_ms, run.step_micro
    if step_micro <= 3 * amount_at_rate(s.peak_micro_per_hour, at_ms - s.good_ms):
        return Verdict.GOOD
    drop_ahead_below(run, s.level_micro)
    rate = max(s.peak_micro_per_hour, later_rate(run, 0, len(run.ahead)))
    # With no rate before or after, as in 0, 900, 900, only a full look-ahead proves a jump.
    if step_micro > jump_limit(s, at_ms, rate) and (rate or len(run.ahead) > LOOK_AHEAD_READINGS):
        return Verdict.JUMP
    is_sudden = step_micro > 3 * amount_at_rate(rate, at_ms - s.moved_ms)
    is_large = step_micro > s.level_micro // 100
    run.is_surge = is_sudden and is_large and run.direction != DirectionCode.RESETTING
    return Verdict.GOOD


@kernel
def _judge_net(run: Run, s: State, entry: Entry) -> int:
    """The direction `both`: a step up or down is good, unless it is over 10 times the usual.

    Then it is rejected if a later reading comes back (502, 900, 501), and is a break if none does.
    """
    step_micro = run.step_micro = movement(run, s.level_micro, run.ahead[0])
    span_ms, rate = entry.at_ms - s.good_ms, s.peak_micro_per_hour
    if entry.correction == CorrectionCode.ACCEPT or abs(step_micro) <= 10 * amount_at_rate(
        rate, span_ms
    ):
        return Verdict.GOOD
    rate = max(rate, median_rate(run))
    if not rate or abs(step_micro) <= 10 * amount_at_rate(rate, span_ms):
        return Verdict.GOOD
    for number in range(1, len(run.ahead)):
        if 2 * abs(movement(run, s.level_micro, run.ahead[number])) < abs(step_micro):
            return Verdict.TOO_HIGH if step_micro > 0 else Verdict.TOO_LOW
    return Verdict.JUMP if step_micro > 0 else Verdict.RESTART


@kernel
def _judge_resetting(run: Run, s: State, entry: Entry) -> int:
    """The direction `resetting`: a fall counts from zero, so in 12, 14, 3 the step is 3.

    It is too low instead if the next reading leaps back to the level, as in 110, 120, 0, 140.
    """
    is_accepted = entry.correction == CorrectionCode.ACCEPT
    if run.step_micro >= 0:
        if is_accepted:
            return Verdict.GOOD
        return Verdict.TOO_HIGH if _is_spike(run, s) else _judge_rise(run, s)
    run.step_micro = entry.index_micro
    if not is_accepted and len(run.ahead) > 1:
        back = run.ahead[1]
        usual_micro = amount_at_rate(s.peak_micro_per_hour, back.at_ms - entry.at_ms)
        is_leap = back.index_micro - entry.index_micro > 3 * usual_micro
        if back.index_micro >= s.level_micro and is_leap:
            return Verdict.TOO_LOW
    return Verdict.GOOD


@kernel
def _is_spike(run: Run, s: State) -> bool:
    """Rule 4 for a counter that resets: in 10, 20, 900, 40, the 900 is too high.

    A later reading of zero or below the level may follow a reset, so it takes nothing back.
    """
    judged = run.ahead[0]
    for number in range(1, len(run.ahead)):
        point = run.ahead[number]
        if 2 * (judged.index_micro - point.index_micro) > run.step_micro:
            if point.index_micro == 0 or point.index_micro < s.level_micro:
                return False
            bridging = hourly_rate(point.index_micro - s.level_micro, point.at_ms - s.good_ms)
            rate = max(s.peak_micro_per_hour, bridging)
            return rate > 0 and run.step_micro > 10 * amount_at_rate(rate, judged.at_ms - s.good_ms)
    return False
