"""Parses each record's JSON, and notes a reading's fields as numbers. `decoding` does the rest.

This is the one loop over every record that holds the GIL, so it does as little as it can. A text
that repeats is kept once: a meter's names for good, and a time for as long as it stays the same.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec
import numpy as np
from aiokafka.errors import CorruptRecordException

from meterstream.broker.fetched import PackedBatch
from meterstream.broker.records.batches import NO_BYTES, Cursor, Value, find_values
from meterstream.broker.source_records import RECORD_LIMIT_BYTES, ReadingRecord
from meterstream.metering.amounts import MICRO
from meterstream.metering.core.records import Event, Reading
from meterstream.metering.core.transposed import Transposed
from meterstream.metering.native import Array, Bytes, Numbers, Slot, compiled, kernel

PARSE_FAILURES = (msgspec.MsgspecError, UnicodeDecodeError, RecursionError, TypeError)

_EVENTS = {"removed": Event.REMOVED, "installed": Event.INSTALLED, "": Event.NONE}
# The places of a `Reading`'s fields.
_SERIES = 0
_AT_MS = 1
_INDEX_MICRO = 2
_ESTIMATED = 5
_EVENT = 6
_ORIGIN_PREFIX = 8
_OFFSET = 10
_FIELDS = Reading.dtype.itemsize // 8


class _ExactIndex(msgspec.Struct):
    index: msgspec.Raw


@compiled
class Parser:
    """After `parse`, some fields of the readings are places in the lists here, not yet values.

    `series` is a place in `meters`, `at_ms` in `times`, and `origin_prefix` in `origins`.
    """

    # A name is a meter and a kind: its register, unit and region. Most meters have one name.
    meters: list[str]
    kinds: list[tuple[str | None, str, str | None]]
    times: tuple[list[Any], ...]  # lists of `at`, `period`, `received_at` and Kafka's timestamp
    origins: list[str | None]
    # A float holds millionths exactly below 10^9. Other indexes are kept as text, by offset.
    index_texts: dict[int, str]
    others: list[int]  # the places of the records that are no well-formed readings

    _decode: Any
    _kind_of_name: Array[int]
    _kind_numbers: dict[tuple[Any, ...], int]
    _first_names: dict[str, int]
    _further_names: dict[tuple[int, int], int]
    _readings: Array[int]  # transposed, with room for every record
    _room: int
    _count: int
    _offsets: Array[int]
    _values: Array[Value]
    _cursor: Array[Cursor]
    _last_time: tuple[Any, ...]
    _timestamp_ms: int
    _time: int
    _meter: Slot
    _index: Slot
    _unit: Slot
    _at: Slot
    _period: Slot
    _register: Slot
    _region: Slot
    _received_at: Slot
    _estimated: Slot
    _event: Slot
    _origin: Slot

    def __init__(self) -> None:
        self.meters, self.kinds, self._kind_of_name = [], [], Array(int)
        self._kind_numbers, self._first_names, self._further_names = {}, {}, {}
        self._decode = msgspec.json.Decoder(ReadingRecord).decode
        self._values, self._cursor = Array(Value), Array(Cursor)
        self._cursor.resize(1)
        slot = partial(Slot, ReadingRecord)
        self._meter, self._index, self._unit = slot("meter"), slot("index"), slot("unit")
        self._at, self._period, self._received_at = slot("at"), slot("period"), slot("received_at")
        self._register, self._region, self._origin = (
            slot("register"),
            slot("region"),
            slot("origin"),
        )
        self._estimated, self._event = slot("estimated"), slot("event")

    def kinds_of(self, first_name: int) -> list[int]:
        """The kind of each name from one on."""
        return [self._kind_of_name[name] for name in range(first_name, len(self._kind_of_name))]

    def parse(self, batches: Sequence[Any]) -> tuple[Transposed, Numbers]:
        """The readings, and every record's offset. A batch is packed, or a list of records."""
        self._room, self._count, self._time = sum(map(len, batches)), 0, -1
        self._readings = Array(int, np.zeros(_FIELDS * self._room, np.int64))
        self.times, self.origins, self.index_texts, self.others = ([], [], [], []), [None], {}, []
        self._offsets = Array(int)
        for batch in batches:
            if isinstance(batch, PackedBatch):
                self._parse_packed(batch)
            else:
                for record in batch:
                    self._parse(record.value or b"", record.offset, record.timestamp)
        numbers, offsets = self._readings.numpy().reshape(_FIELDS, -1), self._offsets.numpy()
        self._readings, self._offsets = Array(int), Array(int)
        return Transposed(Reading.dtype, numbers[:, : self._count]), offsets

    @compiled
    def _parse_packed(self, batch: Any) -> None:
        body = Bytes(batch.body())
        if not find_values(body, len(batch), self._cursor[0], self._values):
            raise CorruptRecordException(f"the batch at offset {batch.first_offset} is damaged")
        first_offset: int = batch.first_offset
        first_ms: int = batch.first_timestamp_ms
        has_own_times: bool = batch.has_own_timestamps
        for number in range(len(self._values)):
            value = self._values[number]
            content = body.between(value.start, value.start + max(value.length, NO_BYTES))
            timestamp_ms = first_ms + value.timestamp_delta_ms if has_own_times else first_ms
            self._parse(content, first_offset + value.offset_delta, timestamp_ms)

    @compiled
    def _parse(self, content: bytes, offset: int, timestamp_ms: int) -> None:
        self._offsets.append(offset)
        try:
            reading = self._decode(b"" if len(content) > RECORD_LIMIT_BYTES else content)
            micro = _exact_micro(self._index.of(reading))
            if micro < 0:
                raw = msgspec.json.decode(content, type=_ExactIndex).index
                self.index_texts[offset] = bytes(raw).decode()
        except PARSE_FAILURES:
            self.others.append(len(self._offsets) - 1)
            return
        self._note(_OFFSET, offset)
        self._note(_INDEX_MICRO, micro)
        self._note(_SERIES, self._name(reading))
        self._note(_AT_MS, self._time_of(reading, timestamp_ms))
        if self._estimated.of(reading) is True:
            self._note(_ESTIMATED, 1)
        if self._event.of(reading) is not None:
            self._note(_EVENT, _EVENTS[self._event.of(reading)])
        if self._origin.of(reading) is not None:
            self._note(_ORIGIN_PREFIX, len(self.origins))
            self.origins.append(self._origin.of(reading))
        self._count += 1

    @kernel
    def _note(self, field: int, number: int) -> None:
        self._readings[field * self._room + self._count] = number

    @compiled
    def _time_of(self, reading: Any, timestamp_ms: int) -> int:
        at, period = self._at.of(reading), self._period.of(reading)
        received_at, last = self._received_at.of(reading), self._last_time
        is_known = self._time >= 0 and timestamp_ms == self._timestamp_ms
        if (
            is_known
            and _same(at, last[0])
            and _same(period, last[1])
            and _same(received_at, last[2])
        ):
            return self._time
        self._last_time, self._timestamp_ms = (at, period, received_at), timestamp_ms
        self.times[0].append(at)
        self.times[1].append(period)
        self.times[2].append(received_at)
        self.times[3].append(timestamp_ms)
        self._time += 1
        return self._time

    @compiled
    def _name(self, reading: Any) -> int:
        meter, register = self._meter.of(reading), self._register.of(reading)
        unit, region = self._unit.of(reading), self._region.of(reading)
        first = self._first_names.get(meter)
        if first is not None:
            name: int = first
            known: tuple[Any, ...] = self.kinds[self._kind_of_name[name]]
            if _same(register, known[0]) and _same(unit, known[1]) and _same(region, known[2]):
                return name
        kind = self._kind_numbers.setdefault((register, unit, region), len(self.kinds))
        if kind == len(self.kinds):
            self.kinds.append((register, unit, region))
        if first is None:
            name = self._first_names[meter] = len(self.meters)
        else:
            name = self._further_names.setdefault((first, kind), len(self.meters))
        if name == len(self.meters):
            self.meters.append(meter)
            self._kind_of_name.append(kind)
        return name


@compiled
def _same(one: str | None, other: str | None) -> bool:
    return one is other or (one is not None and other is not None and one == other)


@compiled
def _exact_micro(index: float) -> int:
    """An index in millionths, or -1 if it is negative or the float may have lost digits."""
    if not 0 <= index < 1e9:
        return -1
    scaled: float = index * MICRO
    micro = int(scaled + 0.5)
    return micro if abs(scaled - micro) < 0.25 else -1
