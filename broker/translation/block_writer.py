"""Writes translated readings as blocks (`broker/wire/blocks.py`)."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from meterstream.broker.translation.translated import Noted
from meterstream.broker.wire.batches import NO_BYTES, Body, compressed, varint_size, write_varint
from meterstream.broker.wire.blocks import COLUMNS, VERSION, Held, empty_records_bytes
from meterstream.broker.wire.deltas import FRAME_ROWS, PADDING_BYTES, pack_column
from meterstream.broker.wire.distinct import Distinct
from meterstream.broker.wire.entries import Stated, write_field
from meterstream.broker.wire.members import Kind
from meterstream.metering.native import Array, Bytes, Numbers, compiled, gil_released, kernel

# Kafka's limit is 1 MB, and compression can be switched off. This leaves room for one more frame of
# each column, and one reading's entries. It is some 48,000 readings of 20 uncompressed bytes.
_FULL_BYTES = 970_000
_ROUND_COUNT = 4096
_AHEAD = 16


@compiled
class BlockWriter:
    _numbers: object  # `_rows`, for numpy
    _rows: Array[int]
    _total: int
    _content: Bytes
    _sources: Array[int]
    _origins: Bytes  # each as a field
    _origin_ends: Array[int]
    # Of the current block:
    _names: Distinct
    _details: Distinct
    _name_table: Bytes
    _details_table: Bytes
    _frames: Bytes
    _name_column: Array[int]  # these two only for the current frame
    _details_column: Array[int]

    def __init__(
        self, rows: Numbers, content: Any, sources: Numbers, origins: Sequence[str]
    ) -> None:
        """`rows` has the columns of `Noted`, up to END. A row's origin is `origins[source]`.

        `content` must go on for eight bytes after the last row's.
        """
        self._numbers, self._rows, self._total = rows, Array(int, rows), len(sources)
        self._content, self._sources = Bytes(content), Array(int, sources)
        self._name_table, self._details_table, self._frames = Bytes(), Bytes(), Bytes()
        self._name_column, self._details_column = Array(int), Array(int)
        self._origins, self._origin_ends = Bytes(), Array(int)
        self._origin_ends.append(0)
        for origin in origins:
            text = Bytes(origin.encode() + bytes(8))
            write_field(self._origins, Stated.ORIGIN, Kind.TEXT, text, 0, len(text) - 8)
            self._origin_ends.append(len(self._origins))

    def write(self, first: int, end: int) -> list[Body]:
        """The batches for a range of rows."""
        found = []
        rows: Any = self._numbers
        while first < end:
            block = Bytes()
            record = Bytes()
            self._names, self._details = Distinct(), Distinct()
            with gil_released():
                count = self._write_block(block, first, end)
                _write_record(record, 0, block, len(block))
            newest_ms = rows[Noted.TIMESTAMP_MS, first : first + count].max().item()
            round_count: int = max(1, count - count % _ROUND_COUNT)
            empty = _cached_empty_records(1, round_count) + _empty_records(round_count, count)
            found.append(Body(count, newest_ms, newest_ms, compressed(record) + empty))
            first += count
        return found

    @kernel
    def _write_block(self, block: Bytes, first: int, end: int) -> int:
        """Write as many rows as fit, and return how many."""
        self._name_table.resize(0)
        self._details_table.resize(0)
        self._frames.resize(0)
        count, rows = 0, FRAME_ROWS
        while rows == FRAME_ROWS and first + count < end:
            room = _FULL_BYTES - len(self._frames) - empty_records_bytes(count + FRAME_ROWS)
            rows = self._write_frames(first + count, min(first + count + FRAME_ROWS, end), room)
            count += rows
        block.append(VERSION)
        write_varint(block, count)
        write_varint(block, self._names.count())
        block.extend(self._name_table, 0, len(self._name_table))
        write_varint(block, self._details.count())
        block.extend(self._details_table, 0, len(self._details_table))
        block.extend(self._frames, 0, len(self._frames))
        block.append_number(0, PADDING_BYTES)
        return count

    @kernel
    def _write_frames(self, first: int, end: int, room: int) -> int:
        """Write a frame of each column, and return its rows: fewer once the tables fill `room`."""
        self._name_column.resize(0)
        self._details_column.resize(0)
        row = first
        while row < end and len(self._name_table) + len(self._details_table) < room:
            # The entries are scattered, so load later ones into the cache now.
            self._content.prefetch(self._noted(Noted.START, min(row + _AHEAD, self._total - 1)))
            start, middle = self._noted(Noted.START, row), self._noted(Noted.NAME_END, row)
            stop, source = self._noted(Noted.END, row), self._sources[row]
            self._name_column.append(self._name_number(start, middle))
            self._details_column.append(self._details_number(middle, stop, source))
            row += 1
        pack_column(self._name_column, 0, row - first, self._frames)
        pack_column(self._details_column, 0, row - first, self._frames)
        for column in range(Held.AMOUNT_MICRO, COLUMNS):
            start = column * self._total
            pack_column(self._rows, start + first, start + row, self._frames)
        return row - first

    @kernel
    def _name_number(self, start: int, end: int) -> int:
        self._names.append_part(self._content, start, end - start)
        known, number = self._names.count(), self._names.number()
        if number == known:
            write_varint(self._name_table, end - start)
            self._name_table.extend(self._content, start, end)
        return number

    @kernel
    def _details_number(self, start: int, end: int, source: int) -> int:
        self._details.append_part(self._content, start, end - start)
        self._details.append_number(source)
        known, number = self._details.count(), self._details.number()
        if number == known:
            origin_start, origin_end = self._origin_ends[source], self._origin_ends[source + 1]
            write_varint(self._details_table, end - start + origin_end - origin_start)
            self._details_table.extend(self._content, start, end)
            self._details_table.extend(self._origins, origin_start, origin_end)
        return number

    @kernel
    def _noted(self, column: int, row: int) -> int:
        return self._rows[column * self._total + row]


def _empty_records(first: int, end: int) -> bytes:
    records = Bytes()
    for place in range(first, end):
        _write_record(records, place, records, NO_BYTES)
    return compressed(records) if first < end else b""


# Up to a round count they are the same in every block, so they are compressed only once.
_cached_empty_records = cache(_empty_records)


@kernel
def _write_record(body: Bytes, place: int, value: Bytes, length: int) -> None:
    """Write a record that has its batch's timestamp, and no key or headers."""
    write_varint(body, 4 + varint_size(place) + varint_size(length) + max(length, 0))
    body.append_number(0, 2)
    write_varint(body, place)
    write_varint(body, NO_BYTES)
    write_varint(body, length)
    body.extend(value, 0, length)
    body.append(0)
