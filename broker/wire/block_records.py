"""A block's readings as separate records in JSON, for quoting, forwarding and the lake."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache, lru_cache

import msgspec
import numpy as np

from meterstream.broker.wire.blocks import Block, BlockColumn
from meterstream.broker.wire.entries import Stated
from meterstream.broker.wire.members import Kind
from meterstream.broker.wire.unpacking import Unpacked
from meterstream.metering.amounts import MICRO
from meterstream.metering.calendar import MINUTE_MS, SECOND_MS
from meterstream.metering.native import Numbers

_KEYS = {field.value: field.name.lower() for field in Stated}
_TIMES = {
    Stated.AT: BlockColumn.AT_MS,
    Stated.END: BlockColumn.AT_MS,
    Stated.START: BlockColumn.START_MS,
}
_TIMES |= {Stated.RECEIVED_AT: BlockColumn.RECEIVED_MS}
_encode = msgspec.json.Encoder(decimal_format="number").encode

# The column that has a field's number, and what makes the field's value of it.
_Maker = tuple[int, Callable[[int], object]]


class BlockRecords:
    """A worker stores a checksum of its last record, so a release must not change this JSON."""

    def __init__(self, block: Block, first_offset: int) -> None:
        self._block, self._columns, self._first_offset = block, block.columns(), first_offset

    def offsets(self) -> Numbers:
        return self._first_offset + np.arange(self._columns.shape[1])

    def at(self, places: Sequence[int]) -> list[Unpacked]:
        columns, records = self._columns[:, places].tolist(), []
        entries = map(cache(self._entry), columns[BlockColumn.ENTRY])
        origins = map(cache(self._origin), columns[BlockColumn.ORIGIN])
        for row, (place, makers, origin) in enumerate(zip(places, entries, origins, strict=True)):
            record: dict[str, object] = {"meter": self._block.meter(place).decode()}
            for key, (column, make) in makers:
                record[key] = make(columns[column][row])
            record["origin"] = f"{origin}{columns[BlockColumn.OFFSET][row]}"
            offset, timestamp_ms = (
                self._first_offset + place,
                columns[BlockColumn.TIMESTAMP_MS][row],
            )
            records.append(Unpacked(offset, timestamp_ms, None, _encode(record), []))
        return records

    def _origin(self, number: int) -> str:
        return self._block.origin(number).decode()

    def _entry(self, number: int) -> list[tuple[str, _Maker]]:
        entry = self._block.entry(number)
        return [(_KEYS[field], _maker(Stated(field), kind, text)) for field, kind, text in entry]


def _maker(field: Stated, kind: int, content: bytes) -> _Maker:
    text = content.decode() if kind in (Kind.TEXT, Kind.NUMBER) else None
    if field in _TIMES:
        return _TIMES[field], lambda since_ms: _time(text, since_ms)
    if kind == Kind.WHOLE:
        return BlockColumn.AMOUNT_MICRO, lambda micro: Decimal(micro) / MICRO
    value = bool(content) if text is None else Decimal(text) if kind == Kind.NUMBER else text
    return BlockColumn.ENTRY, lambda _: value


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
