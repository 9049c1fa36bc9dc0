"""The records inside a Kafka record batch (format 2), read and written without an object for each.

A record is its length, an unused byte, its time and offset as differences from the batch's, a key,
a value and headers. Every number is a zigzag varint, and a length of -1 means null.
"""

from typing import Any, NamedTuple

import cramjam
import msgspec

from meterstream.metering.native import (
    Array,
    Bytes,
    Numbers,
    Record,
    Wide,
    compiled,
    gil_released,
    kernel,
)

# Before compression. With a value of at most 512 KB, no batch reaches Kafka's limit of 1 MB.
_BATCH_BYTES = 700_000
_RECORD_OVERHEAD_BYTES = 40
NO_BYTES = -1
_DAMAGED = -2


class Value(Record):
    """Where a record's value lies in its batch. Its key is before it, and its headers follow."""

    offset_delta: int
    timestamp_delta_ms: int
    start: int
    length: int
    key_start: int
    key_length: int
    end: int  # of the record


class Cursor(Record):
    place: int
    end: int


@kernel
def _read_varint(body: Bytes, cursor: Cursor) -> int:
    bits, shift = Wide(0), 0
    while cursor.place < cursor.end and shift < 64:
        byte = body[cursor.place]
        cursor.place += 1
        bits |= Wide(byte & 127) << shift
        if byte < 128:
            return int((bits >> 1) ^ -(bits & 1))
        shift += 7
    cursor.place = cursor.end + 1  # so that no length fits any more
    return _DAMAGED


@kernel
def find_values(body: Bytes, count: int, cursor: Cursor, values: Array[Value]) -> bool:
    """Fill `values` from an uncompressed batch. False unless it holds exactly `count` records."""
    values.resize(0)
    cursor.place = 0
    for _ in range(count):
        cursor.end = len(body)
        length = _read_varint(body, cursor)
        if not 0 < length <= cursor.end - cursor.place:
            return False
        cursor.end, cursor.place = cursor.place + length, cursor.place + 1
        value = values.add()
        value.timestamp_delta_ms = _read_varint(body, cursor)
        value.offset_delta = _read_varint(body, cursor)
        value.key_length = _read_varint(body, cursor)
        value.key_start, value.end = cursor.place, cursor.end
        if not NO_BYTES <= value.key_length <= cursor.end - cursor.place:
            return False
        cursor.place += max(value.key_length, 0)
        value.length = _read_varint(body, cursor)
        value.start = cursor.place
        if not NO_BYTES <= value.length <= cursor.end - cursor.place:
            return False
        cursor.place = cursor.end
    return cursor.place == len(body)


class Unpacked(msgspec.Struct, gc=False):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]


def unpack(
    content: bytes, count: int, first_offset: int, first_ms: int, has_own_times: bool
) -> list[Unpacked] | None:
    """An object for each record of an uncompressed batch. None if the batch is damaged.

    aiokafka's parser fails on a header whose name is not UTF-8, which Kafka accepts.
    """
    body = Bytes(content)
    values = Array(Value)
    cursors = Array(Cursor)
    cursor = cursors.add()
    if not find_values(body, count, cursor, values):
        return None
    records = []
    for number in range(len(values)):
        found = values[number]
        cursor.place, cursor.end = found.start + max(found.length, 0), found.end
        headers = _read_headers(body, cursor)
        if headers is None:
            return None
        timestamp_ms = first_ms + found.timestamp_delta_ms if has_own_times else first_ms
        key = _string(body, found.key_start, found.key_length)
        value = _string(body, found.start, found.length)
        offset = first_offset + found.offset_delta
        records.append(Unpacked(offset, timestamp_ms, key, value, headers))
    return records


@compiled
def _read_headers(body: Bytes, cursor: Cursor) -> Any:
    """Names and values. None unless they end where the record does."""
    parts = []
    count = _read_varint(body, cursor)
    if not 0 <= count <= cursor.end - cursor.place:
        return None
    for number in range(2 * count):
        length = _read_varint(body, cursor)
        if not (NO_BYTES if number % 2 else 0) <= length <= cursor.end - cursor.place:
            return None
        parts.append(_string(body, cursor.place, length))
        cursor.place += max(length, 0)
    if cursor.place != cursor.end:
        return None
    headers = []
    for number in range(count):
        headers.append((parts[2 * number].decode(errors="backslashreplace"), parts[2 * number + 1]))
    return headers


@compiled
def _string(body: Bytes, start: int, length: int) -> Any:
    return None if length == NO_BYTES else body.between(start, start + length)


class Body(NamedTuple):
    """A batch's records under Zstandard, and what its header must say of them."""

    records: int
    first_timestamp_ms: int
    last_timestamp_ms: int
    compressed: bytes


class Strings(NamedTuple):
    """Byte strings laid end to end. A length of NO_BYTES is a null."""

    content: object  # any buffer
    lengths: Numbers


def header_bytes(headers: list[tuple[str, bytes]]) -> bytes:
    spelt = Bytes()
    _write_varint(spelt, len(headers))
    for name, value in headers:
        for part in (name.encode(), value):
            _write_varint(spelt, len(part))
            spelt.write(part)
    return spelt.between(0, len(spelt))


def bodies(keys: Strings, values: Strings, timestamps_ms: Numbers, headers: bytes) -> list[Body]:
    """Records, cut into as few batches as will fit. All have the same `header_bytes`."""
    key_bytes = Bytes(keys.content)
    value_bytes = Bytes(values.content)
    key_lengths = Array(int, keys.lengths)
    value_lengths = Array(int, values.lengths)
    times_ms = Array(int, timestamps_ms)
    ending = Bytes(headers)
    body = Bytes()
    found = []
    number = key_start = value_start = 0
    while number < len(times_ms):
        first = number
        body.resize(0)
        with gil_released():
            while number < len(times_ms):
                key_length, value_length = key_lengths[number], value_lengths[number]
                size = max(key_length, 0) + max(value_length, 0) + len(ending)
                if number > first and len(body) + size + _RECORD_OVERHEAD_BYTES > _BATCH_BYTES:
                    break
                delta_ms = times_ms[number] - times_ms[first]
                size += 1 + _varint_size(delta_ms) + _varint_size(number - first)
                _write_varint(body, size + _varint_size(key_length) + _varint_size(value_length))
                body.append(0)
                _write_varint(body, delta_ms)
                _write_varint(body, number - first)
                key_start = _write_string(body, key_bytes, key_start, key_length)
                value_start = _write_string(body, value_bytes, value_start, value_length)
                body.extend(ending, 0, len(ending))
                number += 1
        compressed = bytes(cramjam.zstd.compress(body.numpy().data, level=1))
        last_ms = timestamps_ms[first:number].max().item()
        found.append(Body(number - first, times_ms[first], last_ms, compressed))
    return found


@kernel
def _write_string(body: Bytes, content: Bytes, start: int, length: int) -> int:
    """Return where the next string starts."""
    _write_varint(body, length)
    body.extend(content, start, start + length)
    return start + max(length, 0)


@kernel
def _write_varint(body: Bytes, number: int) -> None:
    bits = (Wide(number) << 1) ^ (number >> 63)
    while bits >= 128:
        body.append(int(bits) & 127 | 128)
        bits >>= 7
    body.append(int(bits))


@kernel
def _varint_size(number: int) -> int:
    bits, size = (Wide(number) << 1) ^ (number >> 63), 1
    while bits >= 128:
        bits, size = bits >> 7, size + 1
    return size
