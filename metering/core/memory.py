"""What a verdict leaves behind for the next: the level, the pace, the average and the mark."""

from meterstream.metering.core.arithmetic import MOST, speed
from meterstream.metering.core.records import DirectionCode, RulingCode, Verdict
from meterstream.metering.core.run import Entry, Run, reading_of
from meterstream.metering.core.snapshot import State
from meterstream.metering.core.validate import MEMORY_MS
from meterstream.metering.native import kernel

# So that a meter which is read monthly remembers a break too.
_MEMORY_READINGS = 60


@kernel
def remember(run: Run, s: State, entry: Entry, verdict: int) -> None:
    if verdict < Verdict.CONFLICT:
        _move_mark(run, s, entry, verdict)
        if verdict <= Verdict.RETURN:
            s.booked_micro = min(s.booked_micro + abs(run.step_micro), MOST)
            s.booked_ms += entry.at_ms - s.good_ms
        if verdict == Verdict.GOOD:
            step_speed = speed(abs(run.step_micro), entry.at_ms - s.good_ms)
            s.pace_micro_per_hour = max(s.pace_micro_per_hour, step_speed)
        if verdict != Verdict.GOOD or run.step_micro:
            s.moved_ms = entry.at_ms
        s.good_ms, s.level_micro = entry.at_ms, entry.index_micro
        s.good_estimated, s.good_event = entry.estimated, entry.event
        remember_labels(run, s, entry)
    if s.mark_ms:
        s.mark_readings += 1
        if s.mark_readings > _MEMORY_READINGS and entry.at_ms - s.mark_ms > MEMORY_MS:
            s.mark_ms = 0
    s.last_ms, s.last_micro, s.last_event = entry.at_ms, entry.index_micro, entry.event


@kernel
def remember_labels(run: Run, s: State, entry: Entry) -> None:
    reading = reading_of(run, entry)
    s.region, s.commodity = reading.region or s.region, reading.commodity or s.commodity


@kernel
def _move_mark(run: Run, s: State, entry: Entry, verdict: int) -> None:
    """The mark is the first break that is still unanswered, or else the biggest good step."""
    is_break = s.mark_ms != 0 and not s.mark_span_ms
    can_mark = run.judging and run.direction <= DirectionCode.FORWARD
    has_wrapped = entry.index_micro != s.level_micro + run.step_micro
    if verdict == Verdict.RETURN:
        s.pace_micro_per_hour = s.mark_pace_micro_per_hour
        s.booked_micro -= s.mark_step_micro
        s.booked_ms -= s.mark_span_ms
        s.mark_ms = 0
    elif can_mark and verdict in (Verdict.JUMP, Verdict.RESTART):
        if not is_break:
            _mark(s, entry.at_ms if s.level_micro else 0, 0, 0)
    elif not can_mark or verdict != Verdict.GOOD or entry.ruling != RulingCode.NONE or has_wrapped:
        s.mark_ms = 0
    elif not is_break and run.step_micro > (s.mark_step_micro if s.mark_ms else 0):
        _mark(s, entry.at_ms, run.step_micro, entry.at_ms - s.good_ms)
    elif s.mark_ms:
        s.mark_after_micro = min(s.mark_after_micro + run.step_micro, MOST)


@kernel
def _mark(s: State, at_ms: int, step_micro: int, span_ms: int) -> None:
    s.mark_ms, s.mark_step_micro, s.mark_span_ms = at_ms, step_micro, span_ms
    s.mark_before_micro, s.mark_pace_micro_per_hour = s.level_micro, s.pace_micro_per_hour
    s.mark_after_micro = s.mark_readings = 0


@kernel
def forget(s: State) -> None:
    """After three years of silence, nothing that was learnt about a meter still counts."""
    s.pace_micro_per_hour = s.booked_micro = s.booked_ms = s.mark_ms = s.fall_ms = s.region = 0
    s.profile_shift = s.profile_learnt_ms = s.recent_micro_per_hour = s.recent_ms = 0
    for hour in range(24):
        s.profile[hour] = 0
