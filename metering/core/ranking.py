"""Compares and sorts a series' readings: by time, and within an instant by index and rank."""

from meterstream.metering.core.arithmetic import unit_size
from meterstream.metering.core.context import Run
from meterstream.metering.core.records import (
    NO_TEXT,
    Reading,
)
from meterstream.metering.core.snapshot import State
from meterstream.metering.native import Wide, kernel


@kernel
def nth_reading(run: Run, number: int) -> Reading:
    return run.readings[run.order[number]]


@kernel
def converted_micro(s: State, reading: Reading) -> Wide:
    """The reading's index in the series' unit."""
    if reading.unit == s.unit:
        return reading.index_micro
    if reading.unit < s.unit:
        size = unit_size(s.unit - reading.unit)
        return (reading.index_micro + size // 2) // size
    return Wide(reading.index_micro) * unit_size(reading.unit - s.unit)


@kernel
def outranks(one: Reading, other: Reading) -> bool:
    """Whether one reading beats another for the same instant.

    One that says it `replaces` wins, then an actual one, and then the one received later. But of
    two that both replace, the later is the source's last word, even if it is an estimate.
    """
    if one.replaces != other.replaces:
        return one.replaces
    if one.replaces and one.received_ms != other.received_ms:
        return one.received_ms > other.received_ms
    if one.estimated != other.estimated:
        return other.estimated
    return one.received_ms > other.received_ms


@kernel
def _precedes(run: Run, s: State, one: Reading, other: Reading, by_index: bool) -> bool:
    """Order by time or, within an instant, by index with the best copy first.

    Regions and origins break the last ties, so the order of arrival never decides.
    """
    if not by_index:
        return one.at_ms < other.at_ms
    if one.start_ms != other.start_ms:
        return one.start_ms > other.start_ms
    if converted_micro(s, one) != converted_micro(s, other):
        return converted_micro(s, one) < converted_micro(s, other)
    if one.event != other.event:
        return one.event > other.event
    if outranks(one, other) or outranks(other, one):
        return outranks(one, other)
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
def sort_readings(run: Run, s: State, start: int, stop: int, by_index: bool) -> None:
    """Merge-sort a range of `run.order`. A range that is in order already is only scanned."""
    ordered = start + 1
    while ordered < stop and not _precedes(
        run, s, nth_reading(run, ordered), nth_reading(run, ordered - 1), by_index
    ):
        ordered += 1
    if ordered >= stop:
        return
    middle = (start + stop) >> 1
    sort_readings(run, s, start, middle, by_index)
    sort_readings(run, s, middle, stop, by_index)
    run.sorting.resize(0)
    run.sorting.extend(run.order, start, middle)
    left, right = 0, middle
    while left < len(run.sorting):
        target, waiting = left + right - len(run.sorting), run.sorting[left]
        if right < stop and _precedes(
            run, s, nth_reading(run, right), run.readings[waiting], by_index
        ):
            run.order[target] = run.order[right]
            right += 1
        else:
            run.order[target] = waiting
            left += 1
