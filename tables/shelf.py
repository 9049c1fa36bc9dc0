"""Frames kept in a table, filed by bucket of series and by time."""

from collections.abc import Callable
from itertools import count
from typing import NamedTuple

import polars as pl

from meterstream.tables import frames
from meterstream.tables.table import Table, from_sortable, sortable

# Live traffic adds a tiny value for each fetch. Past this many in a slot, they become one.
_MOST_SMALL_VALUES = 16
_SMALL_BYTES = 32 << 10


class Slot(NamedTuple):
    bucket: int = 0
    at_ms: int = 0


class Shelf:
    """Adding to a slot rewrites nothing large. A slot's rows come back in no particular order.

    `arrange` may reorder rows before they are stored. Nothing is written until `flush`.
    """

    def __init__(
        self,
        table: Table,
        prefix: bytes,
        schema: pl.Schema,
        arrange: Callable[[pl.DataFrame], pl.DataFrame] = lambda rows: rows,
    ) -> None:
        self._table, self._prefix, self._schema, self._arrange = table, prefix, schema, arrange
        self._added: dict[Slot, list[pl.DataFrame]] = {}
        self._sizes: dict[Slot, dict[bytes, int]] = {}
        for key, value in table.with_prefix(prefix):
            slot = Slot(from_sortable(key[len(prefix) :]), from_sortable(key[len(prefix) + 8 :]))
            self._sizes.setdefault(slot, {})[key] = len(value)

    def slots(self, bucket: int | None = None) -> list[Slot]:
        """In order of bucket and time."""
        return sorted(s for s in {*self._sizes, *self._added} if bucket in (None, s.bucket))

    def add(self, slot: Slot, rows: pl.DataFrame) -> None:
        if len(rows):
            self._added.setdefault(slot, []).append(rows.select(self._schema.names()))

    def read(self, *slots: Slot) -> pl.DataFrame:
        stored = [self._load(key) for slot in slots for key in self._sizes.get(slot, ())]
        added = [rows for slot in slots for rows in self._added.get(slot, ())]
        return pl.concat([*stored, *added] or [self._schema.to_frame()])

    def drop(self, slot: Slot) -> None:
        self._added.pop(slot, None)
        for key in self._sizes.pop(slot, ()):
            self._table.delete(key)

    def flush(self) -> None:
        for slot, added in self._added.items():
            sizes = self._sizes.setdefault(slot, {})
            small = [key for key, size in sizes.items() if size < _SMALL_BYTES]
            for key in small if len(small) >= _MOST_SMALL_VALUES else ():
                added.append(self._load(key))
                self._table.delete(key)
                del sizes[key]
            stem = self._prefix + sortable(slot.bucket) + sortable(slot.at_ms)
            free_keys = (key for n in count() if (key := stem + sortable(n)) not in sizes)
            for value in frames.encode(self._arrange(pl.concat(added))):
                key = next(free_keys)
                self._table.put(key, value)
                sizes[key] = len(value)
        self._added.clear()

    def _load(self, key: bytes) -> pl.DataFrame:
        value = self._table.get(key)
        assert value is not None
        return frames.decode(value, self._schema)
