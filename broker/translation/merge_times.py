"""The times by which the rows of one source partition are merged with the others'."""

from typing import Any

from meterstream.metering.calendar import BEGINNING_MS, DAY_MS
from meterstream.metering.native import Array, Bytes, Numbers, gil_released, kernel

_LOOK_AHEAD = 3


def merge_times_ms(times_ms: Numbers, starts_record: Any, so_far_ms: int) -> Numbers:
    """The latest time up to each row. The rows of one record share it, so they are never parted."""
    times = Array(int, times_ms.copy())
    starts = Bytes(starts_record.view("u1"))
    latest_ms: int = so_far_ms
    with gil_released():
        _raise_to_latest(times, starts, latest_ms)
    return times.numpy()


@kernel
def _raise_to_latest(times_ms: Array[int], starts_record: Bytes, latest_ms: int) -> None:
    for row in range(len(times_ms)):
        is_later = starts_record[row] and times_ms[row] > latest_ms
        if is_later and not _is_lone_outlier(times_ms, starts_record, row):
            latest_ms = times_ms[row]
        times_ms[row] = latest_ms


@kernel
def _is_lone_outlier(times_ms: Array[int], starts_record: Bytes, row: int) -> bool:
    """Whether a record's time is over a day ahead of the three after it.

    In 1 May, 9 Dec, 2 May, 3 May, 4 May, the wrong date would hold its partition back until all
    others had reached December.
    """
    following_ms, seen = BEGINNING_MS, 0
    for later in range(row + 1, len(times_ms)):
        if starts_record[later]:
            following_ms, seen = max(following_ms, times_ms[later]), seen + 1
        if seen == _LOOK_AHEAD:
            return BEGINNING_MS < following_ms < times_ms[row] - DAY_MS
    return False
