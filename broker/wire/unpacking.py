"""Makes an object of each record in a Kafka batch, for readers that take them one by one."""

from collections.abc import Iterable
from typing import Any

import msgspec

from meterstream.broker.wire.batches import NO_BYTES, Cursor, Value, find_values, read_varint
from meterstream.metering.native import Array, Bytes, Numbers, compiled


class Unpacked(msgspec.Struct, gc=False):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]


@compiled
class BatchRecords:
    """An uncompressed batch, whose records are unpacked as they are asked for.

    aiokafka's parser fails on a header whose name is not UTF-8, which Kafka accepts.
    """

    _body: Bytes
    _values: Array[Value]
    _cursor: Array[Cursor]
    _is_whole: bool
    _first_offset: int
    _first_ms: int
    _has_own_times: bool

    def __init__(
        self, content: Any, count: int, first_offset: int, first_ms: int, has_own_times: bool
    ) -> None:
        self._body, self._values, self._cursor = Bytes(content), Array(Value), Array(Cursor)
        self._is_whole = find_values(self._body, count, self._cursor.add(), self._values)
        self._first_offset, self._first_ms = first_offset, first_ms
        self._has_own_times = has_own_times

    def offsets(self) -> Numbers | None:
        """None if the batch is damaged."""
        return self._values.numpy()["offset_delta"] + self._first_offset if self._is_whole else None

    def at(self, places: Iterable[int]) -> list[Unpacked] | None:
        """None if the batch is damaged."""
        if not self._is_whole:
            return None
        records, cursor = [], self._cursor[0]
        for number in places:
            found = self._values[number]
            cursor.place, cursor.end = found.start + max(found.length, 0), found.end
            headers = _read_headers(self._body, cursor)
            if headers is None:
                return None
            timestamp_ms = self._first_ms + found.timestamp_delta_ms * self._has_own_times
            key = _string(self._body, found.key_start, found.key_length)
            value = _string(self._body, found.start, found.length)
            offset = self._first_offset + found.offset_delta
            records.append(Unpacked(offset, timestamp_ms, key, value, headers))
        return records


@compiled
def _read_headers(body: Bytes, cursor: Cursor) -> Any:
    """A record's headers. None if they do not end exactly where the record does."""
    parts = []
    count = read_varint(body, cursor)
    if not 0 <= count <= cursor.end - cursor.place:
        return None
    for number in range(2 * count):
        length = read_varint(body, cursor)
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
