"""A block: some thousands of translated readings, stored by column in one Kafka batch.

The batch has a record for each reading, so that each has an offset of its own, as on any readings
topic. But only the first record has a value, and that holds them all:

- the byte 2, and the count of readings;
- the distinct entries (`entries.py`), such as "an index in m3, in the region north", and then the
  distinct origins, such as "ami partition 2 offset ". Each table is a count, and then each item
  with its length;
- for each 128 readings, a frame (`deltas.py`) of each column of `BlockColumn`;
- each reading's meter in UTF-8, end to end. In a large network few of them come twice in a block;
- eight zero bytes.

Counts and lengths are zigzag varints. A worker reads a block in about a third of the time that the
same readings take in JSON.
"""

from enum import IntEnum
from typing import Any

from meterstream.broker.wire.batches import (
    Cursor,
    Value,
    find_value,
    read_varint,
)
from meterstream.broker.wire.deltas import FRAME_ROWS, PADDING_BYTES, unpack_column
from meterstream.broker.wire.entries import Stated, is_text, read_entry
from meterstream.broker.wire.members import Member
from meterstream.metering.inputs import NAME_LIMIT
from meterstream.metering.native import (
    Array,
    Bytes,
    Numbers,
    Record,
    compiled,
    gil_released,
    kernel,
)

VERSION = 2  # no JSON starts with this byte
_INSTANT_LIMIT_MS = 10**13
_AMOUNT_LIMIT_MICRO = 10**18
_OFFSET_LIMIT = 10**18


class BlockColumn(IntEnum):
    """A block's columns."""

    METER_BYTES = 0
    ENTRY = 1  # a place in the table of entries
    AMOUNT_MICRO = 2  # unless the entry has digits for it, such as 1e3
    # Epoch times. But where the entry has a time's hour as text, the time since that hour.
    AT_MS = 3  # or an interval's end
    START_MS = 4
    RECEIVED_MS = 5
    TIMESTAMP_MS = 6  # these three are of the source record
    OFFSET = 7
    ORIGIN = 8  # a place in the table of origins


COLUMNS = 9


class Entry(Record):
    """Its fields are those of `Block.fields` from `first` to before `end`."""

    first: int
    end: int
    amount: int  # the field that holds it


@compiled
class Block:
    """Reads one block at a time. After `open`, every number in it is within its limits."""

    count: int
    text: Bytes  # what the `fields`, `origins` and `meter_starts` point into
    fields: Array[Member]
    entries: Array[Entry]
    origins: Array[Member]
    meter_starts: Array[int]  # for each reading, and then where the last one ends
    _numbers: Array[int]
    _cursor: Array[Cursor]
    _first: Array[Value]

    def __init__(self) -> None:
        self.text, self.fields, self._numbers = Bytes(), Array(Member), Array(int)
        self.entries, self.origins, self.meter_starts = Array(Entry), Array(Member), Array(int)
        self._cursor, self._first = Array(Cursor), Array(Value)
        self._cursor.resize(1)
        self._first.resize(1)

    def load(self, content: Any, count: int) -> bool:
        """`open`, for callers that are not kernels."""
        body = Bytes(content)
        with gil_released():
            is_block: bool = self.open(body, count)
        return is_block

    def columns(self) -> Numbers:
        return self._numbers.numpy().reshape(COLUMNS, -1)

    def entry(self, number: int) -> list[tuple[int, int, bytes]]:
        """The field, the kind and the value of each of an entry's fields."""
        entry, found = self.entries[number], []
        for place in range(entry.first, entry.end):
            member = self.fields[place]
            value = self.text.between(member.start, member.start + member.length)
            found.append((member.field, member.kind, value))
        return found

    def origin(self, number: int) -> bytes:
        origin = self.origins[number]
        return self.text.between(origin.start, origin.start + origin.length)

    def meter(self, place: int) -> bytes:
        return self.text.between(self.meter_starts[place], self.meter_starts[place + 1])

    @kernel
    def open(self, body: Bytes, count: int) -> bool:
        """False unless an uncompressed batch of `count` records is one whole block."""
        cursor, first = self._cursor[0], self._first[0]
        cursor.place = 0
        if not find_value(body, cursor, first) or first.length < 1 or body[first.start] != VERSION:
            return False
        if len(body) - first.end != empty_records_bytes(count):
            return False
        self.text.resize(0)
        self.text.extend(body, first.start, first.start + first.length)
        cursor.place, cursor.end, self.count = 1, first.length - PADDING_BYTES, count
        if read_varint(self.text, cursor) != count:
            return False
        if not (self._read_entries(cursor) and self._read_origins(cursor)):
            return False
        place = self._read_columns(cursor.place)
        return place >= 0 and self._read_meters(place, cursor.end) and self._is_within_limits()

    @kernel
    def number(self, column: int, place: int) -> int:
        return self._numbers[column * self.count + place]

    @kernel
    def _read_entries(self, cursor: Cursor) -> bool:
        self.entries.resize(0)
        self.fields.resize(0)
        for _ in range(read_varint(self.text, cursor)):
            length, entry = read_varint(self.text, cursor), self.entries.add()
            if not 0 <= length <= cursor.end - cursor.place:
                return False
            start, cursor.place, entry.first = cursor.place, cursor.place + length, len(self.fields)
            entry.amount = read_entry(self.text, start, cursor.place, self.fields)
            entry.end = len(self.fields)
            if entry.amount < 0:
                return False
        return True

    @kernel
    def _read_origins(self, cursor: Cursor) -> bool:
        self.origins.resize(0)
        for _ in range(read_varint(self.text, cursor)):
            length, origin = read_varint(self.text, cursor), self.origins.add()
            if not 0 <= length <= min(NAME_LIMIT, cursor.end - cursor.place):
                return False
            origin.start, origin.length, cursor.place = cursor.place, length, cursor.place + length
            if not is_text(self.text, origin.start, length):
                return False
        return True

    @kernel
    def _read_columns(self, place: int) -> int:
        """Return where they end, or -1 if they are cut short."""
        self._numbers.resize(COLUMNS * self.count)
        for first in range(0, self.count, FRAME_ROWS):
            rows = min(FRAME_ROWS, self.count - first)
            for column in range(COLUMNS):
                start = column * self.count + first
                place = unpack_column(self.text, place, self._numbers, start, start + rows)
        return place

    @kernel
    def _read_meters(self, start: int, end: int) -> bool:
        self.meter_starts.resize(self.count + 1)
        for place in range(self.count):
            length = self.number(BlockColumn.METER_BYTES, place)
            if not (0 <= length <= end - start and is_text(self.text, start, length)):
                return False
            self.meter_starts[place] = start
            start += length
        self.meter_starts[self.count] = start
        return start == end

    @kernel
    def _is_within_limits(self) -> bool:
        for place in range(BlockColumn.AT_MS * self.count, BlockColumn.OFFSET * self.count):
            if not 0 <= self._numbers[place] < _INSTANT_LIMIT_MS:
                return False
        for place in range(self.count):
            entry = self.number(BlockColumn.ENTRY, place)
            origin = self.number(BlockColumn.ORIGIN, place)
            if not (0 <= entry < len(self.entries) and 0 <= origin < len(self.origins)):
                return False
            least = -_AMOUNT_LIMIT_MICRO if self.entries[entry].amount == Stated.USAGE else -1
            if not least < self.number(BlockColumn.AMOUNT_MICRO, place) < _AMOUNT_LIMIT_MICRO:
                return False
            if not 0 <= self.number(BlockColumn.OFFSET, place) < _OFFSET_LIMIT:
                return False
        return True


@kernel
def empty_records_bytes(count: int) -> int:
    """The size of the records after a block's first. Each has 7 bytes, or up to 9 further on."""
    return 7 * (count - 1) + max(count - 64, 0) + max(count - 8192, 0)
