"""Merges the readings of all source partitions into time order. No I/O.

Every source partition feeds every readings partition. If one source partition ran a month ahead in
a backlog, it would move the watermark past that month, and the others' readings would all be late.
"""

from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from meterstream.broker.translation.merge_times import merge_times_ms
from meterstream.broker.translation.translated import Translated
from meterstream.metering.calendar import BEGINNING_MS, END_MS

# How long to wait for a partition with nothing to fetch. A producer's batches for different
# partitions do not arrive together.
IDLE_WAIT_S = 1.0
_MOST_HELD = 300_000  # readings, divided among the partitions. One fetch can go beyond it


@dataclass
class _Buffer:
    """The readings of one source partition that wait for the other partitions."""

    held: deque[tuple[float, Translated]] = field(default_factory=deque)  # by arrival time
    time_ms: int = BEGINNING_MS  # the latest time that it has had
    is_idle: bool = False  # it had nothing for IDLE_WAIT_S, so it is not waited for


class Merge:
    """Holds each partition's readings back until all other partitions have reached their time."""

    def __init__(self, partitions: int) -> None:
        self._buffers = [_Buffer() for _ in range(partitions)]

    def with_room(self) -> list[int]:
        """The partitions that may be fetched from."""
        limit = _MOST_HELD / len(self._buffers)
        held = (sum(len(some) for _, some in buffer.held) for buffer in self._buffers)
        return [partition for partition, count in enumerate(held) if count < limit]

    def holds(self, partition: int) -> bool:
        return bool(self._buffers[partition].held)

    def add(self, partition: int, translated: Translated, now_s: float) -> None:
        """Buffer a fetch. Each reading sorts by the latest time so far, which keeps their order."""
        buffer = self._buffers[partition]
        times_ms = merge_times_ms(translated.times_ms, translated.starts_record, buffer.time_ms)
        buffer.held.append((now_s, replace(translated, times_ms=times_ms)))
        buffer.time_ms, buffer.is_idle = int(times_ms[-1:].max(initial=buffer.time_ms)), False

    def take(self, behind: Collection[int], now_s: float) -> dict[int, list[Translated]]:
        """Remove and return the readings up to the time that every active partition has reached.

        `behind` are the partitions with records left to fetch. They never count as idle.
        """
        arrived_s = [buffer.held[0][0] for buffer in self._buffers if buffer.held]
        for partition, buffer in enumerate(self._buffers):
            if not arrived_s and not behind:
                buffer.is_idle = False
            elif arrived_s and now_s - min(arrived_s) >= IDLE_WAIT_S and partition not in behind:
                buffer.is_idle = True
        awaited = (
            buffer for p, buffer in enumerate(self._buffers) if p in behind or not buffer.is_idle
        )
        until_ms = min((buffer.time_ms for buffer in awaited), default=END_MS)
        taken = {p: _take_until(buffer, until_ms) for p, buffer in enumerate(self._buffers)}
        return {partition: parts for partition, parts in taken.items() if parts}


def _take_until(buffer: _Buffer, until_ms: int) -> list[Translated]:
    parts = []
    while buffer.held:
        arrived_s, some = buffer.held.popleft()
        count = int(some.times_ms.searchsorted(until_ms, "right"))
        parts += [some.part(slice(count))] if count else []
        if count < len(some):
            buffer.held.appendleft((arrived_s, some.part(slice(count, None))))
            break
    return parts
