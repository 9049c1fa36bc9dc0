"""Fetched Kafka records, which stay packed in their batches until they are read."""

import struct
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from itertools import accumulate, chain, pairwise
from operator import attrgetter
from typing import Any, NamedTuple, Protocol, Self, TypeVar, overload

import cramjam
from aiokafka import codec
from aiokafka.errors import CorruptRecordException

from meterstream.broker.wire.block_records import BlockRecords
from meterstream.broker.wire.blocks import Block
from meterstream.broker.wire.joining import Joined
from meterstream.broker.wire.unpacking import BatchRecords
from meterstream.metering.native import Numbers

T = TypeVar("T")


class Record(Protocol):
    """What we read of a Kafka record."""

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


class Stamp(NamedTuple):
    """A record's fingerprint, to check later that the same record is still at its offset."""

    offset: int
    timestamp_ms: int
    checksum: int

    @classmethod
    def of(cls, record: Record) -> Self:
        return cls(record.offset, record.timestamp, zlib.crc32(record.value or b""))


def records_at(records: Sequence[Record], offsets: Iterable[int]) -> list[Record]:
    """The record at each offset. Only those records are unpacked."""
    wanted = list(offsets)
    if not isinstance(records, Fetched | PackedBatch):
        return [records[count_before(records, offset)] for offset in wanted]
    found = {record.offset: record for record in records.at_ascending(sorted(wanted))}
    return [found[offset] for offset in wanted]


def count_before(records: Sequence[Record], offset: int) -> int:
    """How many of the records have a lower offset."""
    if isinstance(records, Fetched | PackedBatch):
        return records.count_before(offset)
    return bisect_left(records, offset, key=attrgetter("offset"))


# A record batch starts with its first offset, its length, an epoch, its format (2), a checksum,
# attributes, its last offset less the first, its first and its greatest timestamp, the producer's
# id, epoch and sequence number, and its count of records.
BATCH_HEADER = struct.Struct(">qiibIhiqqqhii")
_CODECS = (
    bytes,
    cramjam.gzip.decompress,
    codec.snappy_decode,
    cramjam.lz4.decompress,
    cramjam.zstd.decompress,
)
_CODEC_BITS, _BROKER_TIME_BIT = 0b111, 0b1000
_SMALLEST_RECORD_BYTES = 7


def damaged_batch(first_offset: int) -> Exception:
    error: Exception = CorruptRecordException(f"the batch at offset {first_offset} is damaged")
    return error


class PackedBatch(Sequence[Record]):
    """A record batch as the broker sent it, or a slice of one.

    Each pass over it decompresses it again. Looking a record up keeps it decompressed. The readings
    of a block come out as records in JSON.
    """

    def __init__(self, content: bytes) -> None:
        if len(content) < BATCH_HEADER.size:
            raise CorruptRecordException("a batch ends inside its header")
        self._content = content
        header = BATCH_HEADER.unpack_from(content)
        self.first_offset, self._attributes, self.records = header[0], header[5], header[12]
        self.places = range(self.records)  # of the records that this slice has
        self._opened: BatchRecords | BlockRecords | None = None
        # With LogAppendTime, the broker overwrites only the batch's greatest timestamp.
        self.has_own_timestamps = not self._attributes & _BROKER_TIME_BIT
        self.first_timestamp_ms = header[7 if self.has_own_timestamps else 8]
        # Readers allocate by the count, and skip a batch that compaction has left empty. So
        # an unusual count is checked now, and any other as the batch is read.
        if not 0 < self.records <= len(content):
            size_bytes = len(self.body())
            if not min(size_bytes, 1) <= self.records <= size_bytes // _SMALLEST_RECORD_BYTES:
                raise damaged_batch(self.first_offset)

    @classmethod
    def of(cls, joined: Joined, first_offset: int) -> Self:
        """A run of joined batches, as one batch."""
        header = BATCH_HEADER.pack(first_offset, 0, 0, 2, 0, 0, 0, 0, 0, -1, -1, -1, joined.records)
        return cls(header + joined.body)

    def __len__(self) -> int:
        return len(self.places)

    def __iter__(self) -> Iterator[Record]:
        return iter(self._unless_damaged((self._opened or self._open()).at(self.places)))

    @overload
    def __getitem__(self, place: int) -> Record: ...
    @overload
    def __getitem__(self, place: slice) -> Self: ...
    def __getitem__(self, place: int | slice) -> Record | Self:
        places = self.places[place]
        if isinstance(places, int):
            return self._unless_damaged(self._kept_open().at([places]))[0]
        part = copy(self)
        part.places = places
        return part

    def count_before(self, offset: int) -> int:
        return bisect_left(self.places, self._offsets().searchsorted(offset))

    def at_ascending(self, offsets: list[int]) -> list[Record]:
        places = self._offsets().searchsorted(offsets).tolist()
        return [*self._unless_damaged(self._kept_open().at(places))]

    def body(self) -> Any:
        """The records, uncompressed, in a buffer."""
        if len(self._content) == BATCH_HEADER.size:
            return b""
        try:
            decompress = _CODECS[self._attributes & _CODEC_BITS]
            return decompress(self._content[BATCH_HEADER.size :])
        except Exception as error:  # each codec has errors of its own
            raise damaged_batch(self.first_offset) from error

    def _open(self) -> BatchRecords | BlockRecords:
        body, block = self.body(), Block()
        if block.load(body, self.records):
            return BlockRecords(block, self.first_offset)
        times = (self.first_timestamp_ms, self.has_own_timestamps)
        return BatchRecords(body, self.records, self.first_offset, *times)

    def _kept_open(self) -> BatchRecords | BlockRecords:
        self._opened = self._opened or self._open()
        return self._opened

    def _offsets(self) -> Numbers:
        return self._unless_damaged(self._kept_open().offsets())

    def _unless_damaged(self, found: T | None) -> T:
        if found is None:
            raise damaged_batch(self.first_offset)
        return found


class Fetched(Sequence[Record]):
    """The records of several batches, as one sequence."""

    def __init__(self, batches: Iterable[PackedBatch | list[Record]]) -> None:
        self.batches = [batch for batch in batches if len(batch)]
        self._starts = list(accumulate(map(len, self.batches), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Record]:
        return chain.from_iterable(self.batches)

    @overload
    def __getitem__(self, place: int) -> Record: ...
    @overload
    def __getitem__(self, place: slice) -> "Fetched": ...
    def __getitem__(self, place: int | slice) -> "Record | Fetched":
        places = range(len(self))[place]
        if isinstance(places, int):
            number = bisect_right(self._starts, places) - 1
            return self.batches[number][places - self._starts[number]]
        assert places.step == 1
        return self if len(places) == len(self) else Fetched(self._within(places))

    def count_before(self, offset: int) -> int:
        number = bisect_left(self.batches, offset, key=_first_offset) - 1
        if number < 0:
            return 0
        return self._starts[number] + count_before(self.batches[number], offset)

    def at_ascending(self, offsets: list[int]) -> list[Record]:
        found: list[Record] = []
        while len(found) < len(offsets):
            after = bisect_right(self.batches, offsets[len(found)], key=_first_offset)
            is_last = after == len(self.batches)
            end = None if is_last else bisect_left(offsets, _first_offset(self.batches[after]))
            found += records_at(self.batches[after - 1], offsets[len(found) : end])
        return found

    def in_chunks(self, most: int) -> Iterator["Fetched"]:
        """Split it between batches. Each chunk ends with the batch that reaches `most` records."""
        first = 0
        while first < len(self.batches):
            end = bisect_left(self._starts, self._starts[first] + most)
            yield Fetched(self.batches[first:end])
            first = end

    def _within(self, places: range) -> Iterator[PackedBatch | list[Record]]:
        for number, (start, end) in enumerate(pairwise(self._starts)):
            first, stop = max(start, places.start), min(end, places.stop)
            if (first, stop) == (start, end):
                yield self.batches[number]
            elif first < stop:
                yield self.batches[number][first - start : stop - start]


def _first_offset(batch: PackedBatch | list[Record]) -> int:
    return int(batch.first_offset if isinstance(batch, PackedBatch) else batch[0].offset)
