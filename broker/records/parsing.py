"""Parses each record's JSON, and notes a reading's fields as numbers. `decoding` does the rest.

This is the one loop over every record that holds the GIL, so it does as little as it can. A text
that repeats is kept once: a meter's names for good, and a time for as long as it stays the same.
"""

from collections.abc import Sequence
from sys import intern
from typing import Any

import msgspec
from aiokafka.errors import CorruptRecordException
from msgspec.structs import astuple

from meterstream.broker.fetched import PackedBatch
from meterstream.broker.records.batches import NO_BYTES, Cursor, Value, find_values
from meterstream.broker.source_records import RECORD_LIMIT_BYTES, ReadingRecord
from meterstream.metering.amounts import MICRO
from meterstream.metering.core.records import Event, Reading
from meterstream.metering.native import Array, Bytes, Numbers, Records, compiled

PARSE_FAILURES = (msgspec.MsgspecError, UnicodeDecodeError, RecursionError, TypeError)

_EVENTS = {"removed": Event.REMOVED, "installed": Event.INSTALLED, "": Event.NONE}


class _ExactIndex(msgspec.Struct):
    index: msgspec.Raw


@compiled
class Parser:
    """After `parse`, some fields of the `readings` are places in the lists here, not yet values.

    `series` is a place in `names`, `at_ms` in `times`, and `origin_prefix` in `origins`.
    """

    names: list[tuple[str, str | None, str, str | None]]  # meter, register, unit and region
    times: tuple[list[Any], ...]  # lists of `at`, `period`, `received_at` and Kafka's timestamp
    origins: list[str | None]
    # A float holds millionths exactly below 10^9. Other indexes are kept as text, by offset.
    index_texts: dict[int, str]
    others: list[int]  # the places of the records that are no well-formed readings

    _decode: Any
    _astuple: Any
    _first_names: dict[str, int]  # by meter. Most have only one
    _further_names: dict[tuple[Any, ...], int]
    _readings: Array[Reading]
    _offsets: Array[int]
    _values: Array[Value]
    _cursor: Array[Cursor]
    _at: Any
    _period: Any
    _received_at: Any
    _timestamp_ms: int
    _time: int

    def __init__(self) -> None:
        self.names, self._first_names, self._further_names = [], {}, {}
        self._decode, self._astuple = msgspec.json.Decoder(ReadingRecord).decode, astuple
        self._values, self._cursor = Array(Value), Array(Cursor)
        self._cursor.resize(1)

    def parse(self, batches: Sequence[Any]) -> tuple[Records, Numbers]:
        """The readings, and every record's offset. A batch is packed, or a list of records."""
        self._readings, self._offsets = Array(Reading), Array(int)
        self.times, self.origins, self.index_texts, self.others = ([], [], [], []), [None], {}, []
        self._time = -1
        for batch in batches:
            if isinstance(batch, PackedBatch):
                self._parse_packed(batch)
            else:
                for record in batch:
                    self._parse(record.value or b"", record.offset, record.timestamp)
        readings, offsets = self._readings.numpy(), self._offsets.numpy()
        self._readings, self._offsets = Array(Reading), Array(int)
        return readings, offsets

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
        fields: tuple[Any, ...]
        try:
            fields = self._astuple(
                self._decode(b"" if len(content) > RECORD_LIMIT_BYTES else content)
            )
            micro = _exact_micro(fields[1])
            if micro < 0:
                raw = msgspec.json.decode(content, type=_ExactIndex).index
                self.index_texts[offset] = bytes(raw).decode()
        except PARSE_FAILURES:
            self.others.append(len(self._offsets) - 1)
            return
        (
            meter,
            _,
            unit,
            at,
            period,
            register,
            region,
            received_at,
            estimated,
            event,
            origin,
            _,
            _,
        ) = fields
        reading = self._readings.add()
        reading.offset, reading.index_micro = offset, micro
        reading.series = self._name(meter, register, unit, region)
        is_known = (
            self._time >= 0
            and timestamp_ms == self._timestamp_ms
            and _same(at, self._at)
            and _same(period, self._period)
            and _same(received_at, self._received_at)
        )
        if not is_known:
            self._note_time(at, period, received_at, timestamp_ms)
        reading.at_ms, reading.estimated = self._time, estimated is True
        if event is not None:
            reading.event = _EVENTS[event]
        if origin is not None:
            reading.origin_prefix = len(self.origins)
            self.origins.append(origin)

    @compiled
    def _note_time(self, at: Any, period: Any, received_at: Any, timestamp_ms: int) -> None:
        self._at, self._period, self._received_at = at, period, received_at
        self._timestamp_ms, self._time = timestamp_ms, self._time + 1
        self.times[0].append(at)
        self.times[1].append(period)
        self.times[2].append(received_at)
        self.times[3].append(timestamp_ms)

    @compiled
    def _name(self, meter: Any, register: Any, unit: Any, region: Any) -> int:
        first = self._first_names.get(meter)
        if first is None:
            self._first_names[meter] = len(self.names)
        else:
            place: int = first
            known: tuple[Any, ...] = self.names[place]
            if _same(register, known[1]) and _same(unit, known[2]) and _same(region, known[3]):
                return place
            key = (place, register, unit, region)
            further = self._further_names.get(key)
            if further is not None:
                return further
            self._further_names[key] = len(self.names)
        shared = [text and intern(text) for text in (register, unit, region)]
        self.names.append((meter, shared[0], shared[1], shared[2]))
        return len(self.names) - 1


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
