"""A block's readings as separate records in JSON, for quoting, forwarding and the lake."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache

import msgspec
import numpy as np

from meterstream.broker.wire.blocks import Block, Held
from meterstream.broker.wire.entries import Stated
from meterstream.broker.wire.members import Kind
from meterstream.broker.wire.unpacking import Unpacked
from meterstream.metering.amounts import MICRO
from meterstream.metering.calendar import MINUTE_MS, SECOND_MS
from meterstream.metering.native import Numbers

_TIMES = {"at": Held.AT_MS, "end": Held.AT_MS, "start": Held.START_MS}
_TIMES |= {"received_at": Held.RECEIVED_MS}
_encode = msgspec.json.Encoder(decimal_format="number").encode

# The fields of an entry, by name. One that each reading has a number for is None.
_Fields = dict[str, object]


class BlockRecords:
    """A worker stores a checksum of its last record, so a release must not change this JSON."""

    def __init__(self, block: Block, first_offset: int) -> None:
        self._block, self._columns, self._first_offset = block, block.columns(), first_offset
        self._entries: dict[tuple[Held, int], _Fields] = {}

    def offsets(self) -> Numbers:
        return self._first_offset + np.arange(self._columns.shape[1])

    def at(self, places: Sequence[int]) -> list[Unpacked]:
        first, rows = self._first_offset, self._columns[:, places].T.tolist()
        return [
            Unpacked(first + place, numbers[Held.TIMESTAMP_MS], None, self._json(numbers), [])
            for place, numbers in zip(places, rows, strict=True)
        ]

    def _json(self, numbers: list[int]) -> bytes:
        fields = self._entry(Held.NAME, numbers) | self._entry(Held.DETAILS, numbers)
        for name, value in fields.items():
            if name in _TIMES:
                fields[name] = _time(value, numbers[_TIMES[name]])
            elif name == "origin":
                fields[name] = f"{value}{numbers[Held.OFFSET]}"
            elif value is None:
                fields[name] = Decimal(numbers[Held.AMOUNT_MICRO]) / MICRO
        return _encode(fields)

    def _entry(self, table: Held, numbers: list[int]) -> _Fields:
        if (key := (table, numbers[table])) not in self._entries:
            self._entries[key] = {
                Stated(field).name.lower(): _value(kind, content)
                for field, kind, content in self._block.entry(*key)
            }
        return self._entries[key]


def _value(kind: int, content: bytes) -> object:
    if kind == Kind.BOOLEAN:
        return bool(content)
    if kind == Kind.WHOLE:
        return None
    return Decimal(content.decode()) if kind == Kind.NUMBER else content.decode()


@lru_cache(4096)
def _time(hour: str | None, since_ms: int) -> str:
    """The inverse of `truncate_to_hour`. With no hour, the time counts from 1970."""
    if hour is None:
        moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=since_ms)
        return moment.isoformat(timespec="milliseconds").replace(".000", "").replace("+00:00", "Z")
    if not since_ms:
        return hour
    date, _, rest = hour.partition(":00:00")
    fraction = f".{since_ms % SECOND_MS:03}" if since_ms % SECOND_MS else ""
    clock = f":{since_ms // MINUTE_MS:02}:{since_ms // SECOND_MS % 60:02}{fraction}"
    return date + clock + rest.lstrip(".0")
