"""The records inside a Kafka record batch (format 2), read and written without an object for each.

A record is its length, an unused byte, its time and offset as differences from the batch's, a key,
a value and headers. Every number is a zigzag varint, and a length of -1 means null.
"""

from typing import NamedTuple

import cramjam

from meterstream.metering.native import (
    Array,
    Bytes,
    Numbers,
    Record,
    compiled,
    gil_released,
    kernel,
)

# Before compression. With a value of at most 512 KB, no batch reaches Kafka's limit of 1 MB.
_BATCH_BYTES = 700_000
_RECORD_OVERHEAD_BYTES = 40
NO_BYTES = -1
_DAMAGED = -2
_ALL_BUT_SIGN = 2**63 - 1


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
    """The next byte to read, and where reading must stop."""

    place: int
    end: int


@kernel
def read_varint(body: Bytes, cursor: Cursor) -> int:
    """Read a zigzag varint. If it is damaged, the cursor is left beyond its end."""
    bits = 0
    for place in range(cursor.place, min(cursor.end, cursor.place + 10)):
        byte = body[place]
        bits |= (byte & 127) << 7 * (place - cursor.place)
        if byte < 128:
            cursor.place = place + 1
            return (bits >> 1 & _ALL_BUT_SIGN) ^ -(bits & 1)
    cursor.place = cursor.end + 1  # so that no length fits any more
    return _DAMAGED


@kernel
def find_values(body: Bytes, count: int, cursor: Cursor, values: Array[Value]) -> bool:
    """Fill `values` from an uncompressed batch. False unless it holds exactly `count` records."""
    values.resize(0)
    cursor.place = 0
    for _ in range(count):
        if not find_value(body, cursor, values.add()):
            return False
    return cursor.place == len(body)


@kernel
def find_value(body: Bytes, cursor: Cursor, value: Value) -> bool:
    """Read past the record at the cursor. False if it is damaged."""
    cursor.end = len(body)
    length = read_varint(body, cursor)
    if not 0 < length <= cursor.end - cursor.place:
        return False
    cursor.end, cursor.place = cursor.place + length, cursor.place + 1
    value.timestamp_delta_ms = read_varint(body, cursor)
    value.offset_delta = read_varint(body, cursor)
    value.key_length = read_varint(body, cursor)
    value.key_start, value.end = cursor.place, cursor.end
    if not NO_BYTES <= value.key_length <= cursor.end - cursor.place:
        return False
    cursor.place += max(value.key_length, 0)
    value.length = read_varint(body, cursor)
    value.start = cursor.place
    if not NO_BYTES <= value.length <= cursor.end - cursor.place:
        return False
    cursor.place = cursor.end
    return True


class Body(NamedTuple):
    """A batch's records, compressed with Zstandard, and what its header needs to know."""

    records: int
    first_timestamp_ms: int
    last_timestamp_ms: int
    compressed: bytes


class Strings(NamedTuple):
    """Byte strings in one buffer. A length of NO_BYTES is a null."""

    content: object  # any buffer
    lengths: Numbers
    starts: Numbers | None = None  # unless they are laid end to end

    def places(self) -> Numbers:
        if self.starts is not None:
            return self.starts
        sizes = self.lengths.clip(0)
        starts: Numbers = sizes.cumsum() - sizes
        return starts


def header_bytes(headers: list[tuple[str, bytes]]) -> bytes:
    """A record's headers in Kafka's encoding."""
    encoded = Bytes()
    write_varint(encoded, len(headers))
    for name, value in headers:
        for part in (name.encode(), value):
            write_varint(encoded, len(part))
            encoded.write(part)
    return encoded.between(0, len(encoded))


@compiled
class _Writer:
    _keys: Bytes
    _values: Bytes
    _key_lengths: Array[int]
    _value_lengths: Array[int]
    _times_ms: Array[int]
    _headers: Bytes
    _key_starts: Array[int]
    _value_starts: Array[int]

    def __init__(self, keys: Strings, values: Strings, times_ms: Numbers, headers: bytes) -> None:
        self._keys, self._key_lengths = Bytes(keys.content), Array(int, keys.lengths)
        self._values, self._value_lengths = Bytes(values.content), Array(int, values.lengths)
        self._times_ms, self._headers = Array(int, times_ms), Bytes(headers)
        self._key_starts, self._value_starts = (
            Array(int, keys.places()),
            Array(int, values.places()),
        )

    def write(self, body: Bytes, first: int) -> int:
        """Write the next records until the batch is full, and return where they end."""
        with gil_released():
            end = self._fill(body, first)
        return end  # noqa: RET504 - The result becomes a Python number, which needs the GIL.

    @kernel
    def _fill(self, body: Bytes, first: int) -> int:
        for number in range(first, len(self._times_ms)):
            key_length, value_length = self._key_lengths[number], self._value_lengths[number]
            size = max(key_length, 0) + max(value_length, 0) + len(self._headers)
            if number > first and len(body) + size + _RECORD_OVERHEAD_BYTES > _BATCH_BYTES:
                return number
            delta_ms = self._times_ms[number] - self._times_ms[first]
            size += 1 + varint_size(delta_ms) + varint_size(number - first)
            write_varint(body, size + varint_size(key_length) + varint_size(value_length))
            body.append(0)
            write_varint(body, delta_ms)
            write_varint(body, number - first)
            _write_string(body, self._keys, self._key_starts[number], key_length)
            _write_string(body, self._values, self._value_starts[number], value_length)
            body.extend(self._headers, 0, len(self._headers))
        return len(self._times_ms)


def bodies(keys: Strings, values: Strings, timestamps_ms: Numbers, headers: bytes) -> list[Body]:
    """Encode and compress records, in as few batches as fit. All get the same `header_bytes`."""
    writer, found = _Writer(keys, values, timestamps_ms, headers), []
    first = 0
    while first < len(timestamps_ms):
        body = Bytes()
        end = writer.write(body, first)
        times_ms = timestamps_ms[first:end]
        found.append(Body(end - first, times_ms[0].item(), times_ms.max().item(), compressed(body)))
        first = end
    return found


@compiled
def compressed(content: Bytes) -> bytes:
    """One Zstandard frame. Several of them in a row are read as one text."""
    return bytes(cramjam.zstd.compress(content.numpy().data, level=1))


@kernel
def _write_string(body: Bytes, content: Bytes, start: int, length: int) -> None:
    write_varint(body, length)
    body.extend(content, start, start + length)


@kernel
def write_varint(body: Bytes, number: int) -> None:
    bits = (number << 1) ^ (number >> 63)
    while bits & -128:
        body.append(bits & 127 | 128)
        bits = (bits >> 1 & _ALL_BUT_SIGN) >> 6
    body.append(bits)


@kernel
def varint_size(number: int) -> int:
    bits, size = (number << 1) ^ (number >> 63), 1
    while bits & -128:
        bits, size = (bits >> 1 & _ALL_BUT_SIGN) >> 6, size + 1
    return size
