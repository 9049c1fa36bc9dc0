"""Allocates usage that is stated for an interval. See `docs/intervals.md`.

Such usage is not judged. It counts unless some of its time has been allocated already.
"""

from meterstream.metering.core.allocate import allocate
from meterstream.metering.core.context import Run, reading_of
from meterstream.metering.core.findings import keep, reject, write_alert, write_silence
from meterstream.metering.core.flow_alerts import watch_flow, watch_gap
from meterstream.metering.core.look_ahead import LOOK_AHEAD_READINGS
from meterstream.metering.core.ranking import outranks
from meterstream.metering.core.records import NO_INDEX, Alert, CorrectionCode, Verdict
from meterstream.metering.core.rule_alerts import end_alerts
from meterstream.metering.core.snapshot import State
from meterstream.metering.core.update_state import update_labels
from meterstream.metering.native import kernel


@kernel
def process_interval(run: Run, s: State, number: int) -> None:
    """Allocate an interval's usage, or reject it.

    Intervals are ordered by their end, and then shortest first. So if a meter sends 24 hours and
    also their day, the hours count, and the day is rejected as `overlap`.
    """
    entry = run.entries[number]
    s.last_ms, s.last_micro, s.last_event = entry.at_ms, NO_INDEX, entry.event
    if entry.start_ms < s.allocated_until_ms:
        is_conflicting = s.good_contested and entry.at_ms == s.good_ms
        verdict = Verdict.CONFLICT if is_conflicting else Verdict.OVERLAP
        reject(run, s, reading_of(run, entry), entry.index_micro, verdict)
        return
    if _is_superseded(run, s, number):
        reject(run, s, reading_of(run, entry), entry.index_micro, Verdict.SUPERSEDED)
        return
    if entry.start_ms > s.good_ms:
        write_silence(run, s, entry.start_ms)
        watch_gap(run, s, entry.start_ms)
    end_alerts(run, s, entry.at_ms)  # `slip`, `backwards` and `resetting` apply only to indexes
    keep(run, s, entry, Verdict.GOOD, entry.index_micro)
    s.good_ms, s.level_micro, s.good_estimated = entry.start_ms, NO_INDEX, False
    s.good_contested = _has_conflict(run, s, number)
    run.step_micro, run.is_surge = entry.index_micro, False
    allocate(run, s, entry, Verdict.GOOD, s.good_contested)
    watch_flow(run, s, entry)
    s.good_ms = s.moved_ms = entry.at_ms
    s.good_event, s.suspect_ms = entry.event, 0
    update_labels(run, s, entry)


@kernel
def _is_superseded(run: Run, s: State, number: int) -> bool:
    """Whether a later interval covers this one, and can take its place.

    If 1 to 30 May is estimated, and 1 May to 1 June is then measured, the estimate is superseded.
    """
    start_ms = run.entries[number].start_ms
    for later in range(number + 1, min(number + 1 + LOOK_AHEAD_READINGS, len(run.entries))):
        later_start_ms = run.entries[later].start_ms
        can_count = later_start_ms != 0 and later_start_ms >= s.allocated_until_ms
        if can_count and later_start_ms <= start_ms and _displaces(run, s, later, number):
            return True
    return False


@kernel
def _displaces(run: Run, s: State, later: int, first: int) -> bool:
    """Whether an interval replaces, or measures, each countable one from `first` up to it."""
    reading = reading_of(run, run.entries[later])
    for number in range(first, later):
        other = reading_of(run, run.entries[number])
        if not other.start_ms or other.start_ms < s.allocated_until_ms:
            continue
        is_entitled = reading.replaces or (other.estimated and not reading.estimated)
        is_accepted = run.entries[number].correction == CorrectionCode.ACCEPT
        if is_accepted or other.start_ms < reading.start_ms:
            return False
        if not (is_entitled and outranks(reading, other)):
            return False
    return True


@kernel
def _has_conflict(run: Run, s: State, number: int) -> bool:
    """Raise `conflict` if the next entry gives another usage for the same interval."""
    if number + 1 == len(run.entries):
        return False
    entry, conflicting = run.entries[number], run.entries[number + 1]
    if conflicting.at_ms != entry.at_ms or conflicting.start_ms != entry.start_ms:
        return False
    write_alert(run, s, Alert.CONFLICT, entry.at_ms, entry.at_ms, conflicting.index_micro)
    return True


@kernel
def resume_from_index(run: Run, s: State, number: int) -> bool:
    """Whether an index that follows intervals is a baseline to count on from.

    It is not if a later interval covers the time after it: then the intervals go on.
    """
    entry = run.entries[number]
    for later in range(number + 1, min(number + 1 + LOOK_AHEAD_READINGS, len(run.entries))):
        if s.allocated_until_ms <= run.entries[later].start_ms <= entry.at_ms:
            return False
    if entry.at_ms > s.good_ms:
        write_silence(run, s, entry.at_ms)
    s.good_ms = 0
    return True
