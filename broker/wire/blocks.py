"""A block: some thousands of translated readings, stored by column in one Kafka batch.

The batch has a record for each reading, so that each has an offset of its own, as on any readings
topic. But only the first record has a value, and that holds them all:

- the byte 2, and the count of readings;
- the distinct names, such as meter 4711 in m3, and then the distinct details, such as an hour and a
  source partition. Each table is a count, and then entries (`entries.py`) with their lengths;
- for each 128 readings, a frame (`deltas.py`) of each column of `BlockColumn`;
- eight zero bytes.

Counts and lengths are zigzag varints. A worker reads a block in under a third of the time that the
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
from meterstream.broker.wire.entries import Stated, read_entry
from meterstream.broker.wire.members import Member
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

    NAME = 0  # a place in the table of names
    DETAILS = 1  # and in that of details
    AMOUNT_MICRO = 2  # unless the details have digits for it, such as 1e3
    # Epoch times. But where the details have a time's hour as text, the time since that hour.
    AT_MS = 3  # or an interval's end
    START_MS = 4
    RECEIVED_MS = 5
    TIMESTAMP_MS = 6  # these two are of the source record
    OFFSET = 7


COLUMNS = 8


class Entry(Record):
    """Its fields are those of `Block.fields` from `first` to before `end`."""

    first: int
    end: int
    amount: int  # the field that holds it


@compiled
class Block:
    """Reads one block at a time. After `open`, every number in it is within its limits."""

    count: int
    text: Bytes  # what the `fields` point into
    fields: Array[Member]
    names: Array[Entry]
    details: Array[Entry]
    _numbers: Array[int]
    _cursor: Array[Cursor]
    _first: Array[Value]

    def __init__(self) -> None:
        self.text, self.fields, self._numbers = Bytes(), Array(Member), Array(int)
        self.names, self.details = Array(Entry), Array(Entry)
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

    def entry(self, column: int, number: int) -> list[tuple[int, int, bytes]]:
        """The field, the kind and the value of each field of a name, or of some details."""
        entry, found = (
            self.names[number] if column == BlockColumn.NAME else self.details[number],
            [],
        )
        for place in range(entry.first, entry.end):
            member = self.fields[place]
            value = self.text.between(member.start, member.start + member.length)
            found.append((member.field, member.kind, value))
        return found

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
        self.fields.resize(0)
        cursor.place, cursor.end, self.count = 1, first.length - PADDING_BYTES, count
        if read_varint(self.text, cursor) != count or not self._read_table(self.names, True):
            return False
        if not self._read_table(self.details, False):
            return False
        return self._read_columns(cursor.place) == cursor.end and self._is_within_limits()

    @kernel
    def number(self, column: int, place: int) -> int:
        return self._numbers[column * self.count + place]

    @kernel
    def _read_table(self, entries: Array[Entry], is_name: bool) -> bool:
        cursor = self._cursor[0]
        entries.resize(0)
        for _ in range(read_varint(self.text, cursor)):
            length, entry = read_varint(self.text, cursor), entries.add()
            if not 0 <= length <= cursor.end - cursor.place:
                return False
            start, cursor.place, entry.first = cursor.place, cursor.place + length, len(self.fields)
            entry.amount = read_entry(self.text, start, cursor.place, is_name, self.fields)
            entry.end = len(self.fields)
            if entry.amount < 0:
                return False
        return len(entries) > 0

    @kernel
    def _read_columns(self, place: int) -> int:
        """Return where they end."""
        self._numbers.resize(COLUMNS * self.count)
        for first in range(0, self.count, FRAME_ROWS):
            rows = min(FRAME_ROWS, self.count - first)
            for column in range(COLUMNS):
                start = column * self.count + first
                place = unpack_column(self.text, place, self._numbers, start, start + rows)
        return place

    @kernel
    def _is_within_limits(self) -> bool:
        for place in range(BlockColumn.AT_MS * self.count, BlockColumn.OFFSET * self.count):
            if not 0 <= self._numbers[place] < _INSTANT_LIMIT_MS:
                return False
        for place in range(self.count):
            name, details = (
                self.number(BlockColumn.NAME, place),
                self.number(BlockColumn.DETAILS, place),
            )
            if not (0 <= name < len(self.names) and 0 <= details < len(self.details)):
                return False
            amount, micro = self.names[name].amount, self.number(BlockColumn.AMOUNT_MICRO, place)
            least = -_AMOUNT_LIMIT_MICRO if amount == Stated.USAGE else -1
            if amount != self.details[details].amount or not least < micro < _AMOUNT_LIMIT_MICRO:
                return False
            if not 0 <= self.number(BlockColumn.OFFSET, place) < _OFFSET_LIMIT:
                return False
        return True


@kernel
def empty_records_bytes(count: int) -> int:
    """The size of the records after a block's first. Each has 7 bytes, or up to 9 further on."""
    return 7 * (count - 1) + max(count - 64, 0) + max(count - 8192, 0)
