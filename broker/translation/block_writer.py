"""Writes translated readings as blocks (`broker/wire/blocks.py`), and dead letters as records."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from meterstream.broker.translation.translated import RowColumn, Translated
from meterstream.broker.wire.batches import (
    NO_BYTES,
    Body,
    Strings,
    bodies,
    compressed,
    header_bytes,
    varint_size,
    write_varint,
)
from meterstream.broker.wire.blocks import COLUMNS, VERSION, BlockColumn, empty_records_bytes
from meterstream.broker.wire.deltas import FRAME_ROWS, PADDING_BYTES, pack_column
from meterstream.broker.wire.distinct import Distinct
from meterstream.broker.wire.entries import write_text
from meterstream.metering.native import (
    Array,
    Bytes,
    Numbers,
    Record,
    compiled,
    gil_released,
    kernel,
)

# Kafka's limit is 1 MB, and compression can be switched off. This leaves room for one more frame of
# each column, and one reading's texts. It is some 40,000 readings of 24 uncompressed bytes.
_FULL_BYTES = 970_000
_ROUND_COUNT = 4096  # see `_cached_empty_records`
_AHEAD = 16


class Row(Record):
    """As in `RowColumn`, but for the content of all parts."""

    start: int
    meter_end: int
    end: int
    origin: int  # a place in `_origin_starts`
    amount_micro: int
    at_ms: int
    start_ms: int
    received_ms: int
    timestamp_ms: int
    offset: int


@compiled
class BlockWriter:
    _rows: Array[Row]
    _content: Bytes
    _origins: Bytes  # the distinct ones of all parts, each with its length
    _origin_starts: Array[int]
    # Of the current block:
    _entries: Distinct
    _entry_table: Bytes
    _origin_table: Bytes
    _origin_places: Array[int]  # for each of the `_origins`, its place in that table plus 1, or 0
    _origin_count: int
    _meters: Bytes
    _frames: Bytes
    _columns: Array[int]  # of the current frames
    _newest_ms: int

    def __init__(self, parts: Sequence[Translated], places: Numbers) -> None:
        """Move each row to its place. `places` has those of the first part, then the second's."""
        contents = [part.content[part.rows["start"][0] : part.rows["end"][-1]] for part in parts]
        self._content = Bytes(np.concatenate([*contents, np.zeros(8, np.uint8)]))
        self._rows = Array(Row, np.empty(len(places), Row.dtype))
        self._entry_table, self._origin_table = Bytes(), Bytes()
        self._meters, self._frames, self._origins = Bytes(), Bytes(), Bytes()
        self._origin_starts, self._origin_places, self._columns = Array(int), Array(int), Array(int)
        self._columns.resize(COLUMNS * FRAME_ROWS)
        origins = {text: n for n, text in enumerate(dict.fromkeys(p.origin for p in parts))}
        self._origin_starts.append(0)
        for text in origins:
            write_varint(self._origins, len(text.encode()))
            self._origins.write(text.encode())
            self._origin_starts.append(len(self._origins))
        start = 0
        for part, content in zip(parts, contents, strict=True):
            shift = start - part.rows["start"][0]
            self._add(part, places[: len(part)], shift, origins[part.origin])
            places, start = places[len(part) :], start + len(content)

    def dead_letters(self, first: int, end: int) -> list[Body]:
        """The batches for a range of rows that are dead letters."""
        rows = self._rows.numpy()[first:end]
        values = Strings(self._content.numpy(), rows["end"] - rows["start"], rows["start"].copy())
        keys = Strings(b"", np.full(len(rows), NO_BYTES))
        return bodies(keys, values, rows["timestamp_ms"].copy(), header_bytes([]))

    def blocks(self, first: int, end: int) -> list[Body]:
        """The batches for a range of rows that are readings."""
        found = []
        while first < end:
            block = Bytes()
            record = Bytes()
            self._entries = Distinct()
            with gil_released():
                count = self._write_block(block, first, end)
                _write_record(record, 0, block, len(block))
            round_count: int = max(1, count - count % _ROUND_COUNT)
            empty = _cached_empty_records(1, round_count) + _empty_records(round_count, count)
            found.append(Body(count, self._newest_ms, self._newest_ms, compressed(record) + empty))
            first += count
        return found

    @compiled
    def _add(self, part: Any, wanted: Any, shift: int, origin: int) -> None:
        """`shift` leads from a place in the part's own content to the same in `_content`."""
        numbers = Array(int, part.numbers)
        places = Array(int, wanted)
        first: int = part.first
        room: int = part.numbers.shape[1]
        with gil_released():
            self._move_rows(numbers, first, room, places, shift, origin)

    @kernel
    def _move_rows(
        self,
        numbers: Array[int],
        first: int,
        room: int,
        places: Array[int],
        shift: int,
        origin: int,
    ) -> None:
        for number in range(first, first + len(places)):
            row = self._rows[places[number - first]]
            row.start = numbers[RowColumn.START * room + number] + shift
            row.meter_end = numbers[RowColumn.METER_END * room + number] + shift
            row.end = numbers[RowColumn.END * room + number] + shift
            row.origin = origin
            row.amount_micro = numbers[RowColumn.AMOUNT_MICRO * room + number]
            row.at_ms = numbers[RowColumn.AT_MS * room + number]
            row.start_ms = numbers[RowColumn.START_MS * room + number]
            row.received_ms = numbers[RowColumn.RECEIVED_MS * room + number]
            row.timestamp_ms = numbers[RowColumn.TIMESTAMP_MS * room + number]
            row.offset = numbers[RowColumn.OFFSET * room + number]

    @kernel
    def _write_block(self, block: Bytes, first: int, end: int) -> int:
        """Write as many rows as fit, and return how many."""
        self._entry_table.resize(0)
        self._origin_table.resize(0)
        self._origin_places.resize(0)
        self._origin_places.resize(len(self._origin_starts))
        self._meters.resize(0)
        self._frames.resize(0)
        count, rows, self._newest_ms, self._origin_count = 0, FRAME_ROWS, 0, 0
        while rows == FRAME_ROWS and first + count < end:
            room = _FULL_BYTES - len(self._frames) - empty_records_bytes(count + FRAME_ROWS)
            rows = self._write_frames(first + count, min(first + count + FRAME_ROWS, end), room)
            count += rows
        block.append(VERSION)
        write_varint(block, count)
        write_varint(block, self._entries.count())
        block.extend(self._entry_table, 0, len(self._entry_table))
        write_varint(block, self._origin_count)
        block.extend(self._origin_table, 0, len(self._origin_table))
        block.extend(self._frames, 0, len(self._frames))
        block.extend(self._meters, 0, len(self._meters))
        block.append_number(0, PADDING_BYTES)
        return count

    @kernel
    def _write_frames(self, first: int, end: int, room: int) -> int:
        """Write a frame of each column, and return its rows: fewer once the texts fill `room`."""
        count = 0
        while first + count < end and self._text_bytes() < room:
            # The rows' contents are scattered, so load later ones into the cache now.
            self._content.prefetch(self._rows[min(first + count + _AHEAD, end - 1)].start)
            self._put_row(self._rows[first + count], count)
            count += 1
        for column in range(COLUMNS):
            pack_column(
                self._columns, column * FRAME_ROWS, column * FRAME_ROWS + count, self._frames
            )
        return count

    @kernel
    def _text_bytes(self) -> int:
        return len(self._entry_table) + len(self._origin_table) + len(self._meters)

    @kernel
    def _put_row(self, row: Row, place: int) -> None:
        write_text(self._meters, self._content, row.start, row.meter_end - row.start)
        self._put(BlockColumn.METER_BYTES, place, row.meter_end - row.start)
        self._put(BlockColumn.ENTRY, place, self._entry_place(row.meter_end, row.end))
        self._put(BlockColumn.AMOUNT_MICRO, place, row.amount_micro)
        self._put(BlockColumn.AT_MS, place, row.at_ms)
        self._put(BlockColumn.START_MS, place, row.start_ms)
        self._put(BlockColumn.RECEIVED_MS, place, row.received_ms)
        self._put(BlockColumn.TIMESTAMP_MS, place, row.timestamp_ms)
        self._put(BlockColumn.OFFSET, place, row.offset)
        self._put(BlockColumn.ORIGIN, place, self._origin_place(row.origin))
        self._newest_ms = max(self._newest_ms, row.timestamp_ms)

    @kernel
    def _put(self, column: int, place: int, number: int) -> None:
        self._columns[column * FRAME_ROWS + place] = number

    @kernel
    def _entry_place(self, start: int, end: int) -> int:
        self._entries.append_part(self._content, start, end - start)
        known, number = self._entries.count(), self._entries.number()
        if number == known:
            write_varint(self._entry_table, end - start)
            self._entry_table.extend(self._content, start, end)
        return number

    @kernel
    def _origin_place(self, origin: int) -> int:
        if not self._origin_places[origin]:
            start, end = self._origin_starts[origin], self._origin_starts[origin + 1]
            self._origin_table.extend(self._origins, start, end)
            self._origin_count += 1
            self._origin_places[origin] = self._origin_count
        return self._origin_places[origin] - 1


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
