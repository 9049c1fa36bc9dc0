"""Fetched Kafka records, which stay packed in their batches until they are read."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, pairwise
from operator import attrgetter
from typing import Protocol, cast, overload

from aiokafka.record.memory_records import MemoryRecords


class Record(Protocol):
    """A Kafka record, as aiokafka's parser makes it."""

    @property
    def offset(self) -> int: ...
    @property
    def timestamp(self) -> int: ...
    @property
    def key(self) -> bytes | None: ...
    @property
    def value(self) -> bytes | None: ...
    @property
    def headers(self) -> Sequence[tuple[str, bytes | None]]: ...


def record_at(records: Sequence[Record], offset: int) -> Record:
    return records[count_before(records, offset)]


def count_before(records: Sequence[Record], offset: int) -> int:
    if not records or offset <= records[0].offset:
        return 0
    if offset > records[-1].offset:
        return len(records)
    return bisect_left(records, offset, key=attrgetter("offset"))


class PackedBatch:
    """A record batch as the broker sent it. Each pass over it parses it again."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    def __len__(self) -> int:
        has_count = self._content[16] >= 2  # the version of its format
        return int.from_bytes(self._content[57:61]) if has_count else sum(1 for _ in self)

    def __iter__(self) -> Iterator[Record]:
        return iter(cast(Iterable[Record], MemoryRecords(self._content).next_batch()))


class Fetched(Sequence[Record]):
    """Iterating keeps nothing, so the records die in the processor's cache: half the cost.

    Looking one up parses its batch, and keeps that.
    """

    def __init__(self, batches: Iterable[PackedBatch | list[Record]]) -> None:
        self._batches = list(batches)
        self._starts = list(accumulate(map(len, self._batches), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Record]:
        return chain.from_iterable(self._batches)

    @overload
    def __getitem__(self, place: int) -> Record: ...
    @overload
    def __getitem__(self, place: slice) -> "Fetched": ...
    def __getitem__(self, place: int | slice) -> "Record | Fetched":
        places = range(len(self))[place]
        if isinstance(places, int):
            number = bisect_right(self._starts, places) - 1
            return self._parsed(number)[places - self._starts[number]]
        assert places.step == 1
        return Fetched(self._within(places))

    def _within(self, places: range) -> Iterator[PackedBatch | list[Record]]:
        for number, (start, end) in enumerate(pairwise(self._starts)):
            first, stop = max(start, places.start), min(end, places.stop)
            if (first, stop) == (start, end):
                yield self._batches[number]
            elif first < stop:
                yield self._parsed(number)[first - start : stop - start]

    def _parsed(self, number: int) -> list[Record]:
        if isinstance(batch := self._batches[number], PackedBatch):
            batch = self._batches[number] = list(batch)
        return batch
