"""Regroups more rows than fit in memory, through a temporary file."""

import os
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from io import BytesIO
from tempfile import TemporaryFile, gettempdir
from typing import Generic, TypeVar

import polars as pl

from meterstream.metering.errors import MeterstreamError

K = TypeVar("K", bound=Hashable)

ROWS_AT_A_TIME = 500_000


def in_shares(sizes: Mapping[K, int]) -> list[list[K]]:
    """The keys in their order, as many at a time as memory allows. One key is never split."""
    shares: list[list[K]] = []
    rows = 0
    for key, size in sizes.items():
        if not shares or rows + size > ROWS_AT_A_TIME:
            shares.append([])
            rows = 0
        shares[-1].append(key)
        rows += size
    return shares


class Spill(Generic[K]):
    """Rows go in in any order, and come out by the value of one column. Close it after use."""

    def __init__(self, schema: Mapping[str, pl.DataType], key: str) -> None:
        self._empty, self._key = pl.DataFrame(schema=schema), key
        self._file = TemporaryFile()  # noqa: SIM115  It has no name, so a kill leaves nothing.
        self._parts: defaultdict[K, list[tuple[int, int]]] = defaultdict(list)
        self._waiting: list[pl.DataFrame] = []
        self.sizes: Counter[K] = Counter()

    def add(self, rows: pl.DataFrame) -> None:
        self._waiting.append(rows.select(self._empty.columns))
        self.sizes.update(dict(rows[self._key].value_counts().rows()))
        if sum(map(len, self._waiting)) > ROWS_AT_A_TIME:
            self._write()

    def read(self, keys: Iterable[K]) -> pl.DataFrame:
        wanted, parts = list(keys), [self._empty]
        for start, size in (part for key in wanted for part in self._parts[key]):
            self._file.seek(start)
            parts.append(pl.read_ipc_stream(self._file.read(size)))
        among = pl.Series(wanted, dtype=self._empty[self._key].dtype).implode()
        parts += [rows.filter(pl.col(self._key).is_in(among)) for rows in self._waiting]
        return pl.concat(parts)

    def close(self) -> None:
        self._file.close()

    def _write(self) -> None:
        for rows in pl.concat(self._waiting).partition_by(self._key):
            rows.write_ipc_stream(content := BytesIO(), compression="lz4")
            try:
                part = self._file.seek(0, os.SEEK_END), self._file.write(content.getbuffer())
            except OSError as error:
                raise MeterstreamError(
                    f"cannot write to {gettempdir()}: {error.strerror}. Set TMPDIR to another."
                ) from None
            self._parts[rows[self._key][0]].append(part)
        self._waiting = []
