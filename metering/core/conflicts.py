"""Decides which of several readings for one instant are judged, as in `docs/rules.md`.

Repeats are dropped, and voided or outranked readings are rejected. The rest are *entered*: added to
`run.entries`. Throughout, `start` and `stop` are a range of `run.order`.
"""

from meterstream.metering.amounts import INDEX_LIMIT_MICRO
from meterstream.metering.calendar import DAY_MS
from meterstream.metering.core.context import Run, outcome_of
from meterstream.metering.core.facts import place_of_fact
from meterstream.metering.core.findings import reject
from meterstream.metering.core.ranking import converted_micro, nth_reading, outranks, sort_readings
from meterstream.metering.core.records import (
    NO_INDEX,
    CorrectionCode,
    Event,
    FactKind,
    Reading,
    SeriesFact,
    Verdict,
)
from meterstream.metering.core.snapshot import State
from meterstream.metering.native import kernel

LONGEST_SPAN_MS = 1096 * DAY_MS  # three years. After a longer gap, a series starts afresh


@kernel
def enter_instant(run: Run, s: State, start: int, stop: int) -> None:
    """Enter the intervals that end at one instant, shortest first, and then its indexes."""
    if stop > start + 1:
        stop = _drop_repeats(run, s, start, stop)
    while start < stop:
        end = start + 1
        while end < stop and nth_reading(run, end).start_ms == nth_reading(run, start).start_ms:
            end += 1
        _enter_candidates(run, s, start, end)
        start = end


@kernel
def _enter_candidates(run: Run, s: State, start: int, stop: int) -> None:
    """Of the readings for one instant or one interval, enter those that nothing outranks.

    They are sorted by index, so any that are too large in the series' unit lie at the two ends.
    """
    while stop > start and converted_micro(s, nth_reading(run, stop - 1)) >= INDEX_LIMIT_MICRO:
        stop -= 1
        reject(
            run, s, nth_reading(run, stop), nth_reading(run, stop).index_micro, Verdict.TOO_LARGE
        )
    while stop > start and converted_micro(s, nth_reading(run, start)) <= -INDEX_LIMIT_MICRO:
        reject(
            run, s, nth_reading(run, start), nth_reading(run, start).index_micro, Verdict.TOO_LARGE
        )
        start += 1
    if stop == start:
        return
    lowest_micro = int(converted_micro(s, nth_reading(run, start)))
    highest_micro = int(converted_micro(s, nth_reading(run, stop - 1)))
    is_index = not nth_reading(run, start).start_ms
    correction = place_of_fact(run, FactKind.RULING, nth_reading(run, start).at_ms)
    if correction >= 0:
        stop = _drop_voided(run, s, start, stop, correction)
    for event in range(_highest_event(run, start, stop), Event.NONE - 1, -1):
        _enter_best(run, s, start, stop, event, correction)
    if is_index:
        s.lowest_micro, s.highest_micro = lowest_micro, highest_micro


@kernel
def _drop_voided(run: Run, s: State, start: int, stop: int, correction: int) -> int:
    """Apply a correction, and return the new `stop`.

    `void` rejects the readings that it names. Any other correction that names an index rejects the
    readings that conflict with it: if 103 is accepted, a 102 for the same instant is `voided`.
    """
    fact, chosen_event, kept = run.facts[correction], -1, start
    if fact.value != CorrectionCode.VOID and fact.index_micro != NO_INDEX:
        for number in range(start, stop):
            if _is_corrected(s, nth_reading(run, number), fact):
                chosen_event = nth_reading(run, number).event
    for number in range(start, stop):
        reading = nth_reading(run, number)
        # `removed` and `installed` are on two registers, so they do not conflict.
        is_conflicting = chosen_event >= 0 and reading.event in (chosen_event, Event.NONE)
        is_conflicting = is_conflicting or chosen_event == Event.NONE
        if _is_voided(run, s, reading, correction) or (
            is_conflicting and not _is_corrected(s, reading, fact)
        ):
            reject(run, s, reading, int(converted_micro(s, reading)), Verdict.VOIDED)
        else:
            run.order[kept] = run.order[number]
            kept += 1
    return kept


@kernel
def _is_voided(run: Run, s: State, reading: Reading, correction: int) -> bool:
    """Voids that name an index add up: after `void 112` and `void 115`, both are out."""
    last = run.facts[correction]
    for place in range(correction, run.first_fact - 1, -1):
        fact = run.facts[place]
        is_joined = fact.kind == FactKind.RULING and fact.from_ms == last.from_ms
        if place < correction and not (is_joined and fact.index_micro != NO_INDEX):
            return False
        if fact.value != CorrectionCode.VOID:
            return False
        if _is_corrected(s, reading, fact):
            return True
    return False


@kernel
def _is_corrected(s: State, reading: Reading, correction: SeriesFact) -> bool:
    """Whether a correction is for this reading.

    It can name the index as it was sent, or in the series' unit. With no index, it is for any.
    """
    if correction.index_micro in (NO_INDEX, reading.index_micro):
        return True
    return correction.index_micro == converted_micro(s, reading)


@kernel
def _drop_repeats(run: Run, s: State, start: int, stop: int) -> int:
    """Sort by index, keep the best copy of each index and event, and return the new `stop`.

    A reading with no event is a repeat of one that has an event and the same index.
    """
    sort_readings(run, s, start, stop, True)
    kept = start + 1
    for number in range(start + 1, stop):
        reading, before = nth_reading(run, number), nth_reading(run, kept - 1)
        is_same = converted_micro(s, reading) == converted_micro(s, before)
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
        highest = max(highest, nth_reading(run, number).event)
    return highest


@kernel
def _enter_best(run: Run, s: State, start: int, stop: int, event: int, correction: int) -> None:
    """Of the readings with this event, enter those tied for best, and reject the others.

    One with no event also loses to any that has an event, and a stale copy loses to a fresh index.
    """
    best, has_fresh, has_event = nth_reading(run, start), False, False
    for number in range(start, stop):
        reading = nth_reading(run, number)
        has_event = has_event or reading.event != Event.NONE
        if reading.event != event:
            continue
        if best.event != event or outranks(reading, best):
            best, has_fresh = reading, False
        has_fresh = has_fresh or not (outranks(best, reading) or _is_stale(s, reading))
    for number in range(start, stop):
        reading = nth_reading(run, number)
        if reading.event != event:
            continue
        index_micro = int(converted_micro(s, reading))
        gives_way = event == Event.NONE and (has_event or (has_fresh and _is_stale(s, reading)))
        if gives_way or outranks(best, reading):
            reject(run, s, reading, index_micro, Verdict.SUPERSEDED)
        else:
            enter_reading(run, s, reading, index_micro, correction, run.order[number])


@kernel
def _is_stale(s: State, reading: Reading) -> bool:
    """Whether the index may be an old value sent again.

    After 101 at 01:00, both 101 and 103 come for 02:00. The second 101 is stale.
    """
    index_micro = converted_micro(s, reading)
    return not reading.start_ms and index_micro in (s.lowest_micro, s.highest_micro)


@kernel
def enter_reading(
    run: Run, s: State, reading: Reading, index_micro: int, correction: int, place: int
) -> None:
    """Add a reading to `run.entries`. `correction` is a place in `run.facts`, or -1."""
    before_ms, before_event = s.last_ms, s.last_event
    if len(run.entries):
        before = run.entries[len(run.entries) - 1]
        before_ms, before_event = before.at_ms, before.event
    entry = run.entries.add()
    entry.at_ms, entry.index_micro, entry.place = reading.at_ms, index_micro, place
    entry.start_ms = reading.start_ms
    entry.estimated, entry.event, entry.correction = (
        reading.estimated,
        reading.event,
        CorrectionCode.NONE,
    )
    if correction >= 0 and _is_corrected(s, reading, run.facts[correction]):
        entry.correction = run.facts[correction].value
    # Whatever follows `removed` is on a new register, whether it says so or not.
    is_conflicting = reading.event == Event.REMOVED and reading.at_ms == before_ms
    follows_removal = before_event == Event.REMOVED and not is_conflicting
    entry.on_new_register = reading.event == Event.INSTALLED or follows_removal
    entry.starts_afresh = before_ms != 0 and reading.at_ms - before_ms > LONGEST_SPAN_MS
