"""Regroups more rows than fit in memory, through sorted runs in a temporary file."""

import os
import weakref
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from io import BytesIO
from tempfile import TemporaryFile, gettempdir
from typing import IO, Any, Generic, TypeVar

import polars as pl

from meterstream.metering.errors import MeterstreamError

K = TypeVar("K", bound=Hashable)

ROWS_AT_A_TIME = 500_000
# Fewer, since a job fills several spills at once, and sorting a run copies it.
RUN_ROWS = 200_000
_BLOCK_ROWS = 4096
_ON_DISK = "/var/tmp"  # /tmp is often held in memory


def in_shares(sizes: Mapping[K, int], most_rows: int | None = None) -> list[list[K]]:
    """The keys in their order, as many at a time as memory allows. One key is never split."""
    shares: list[list[K]] = []
    rows = 0
    for key, size in sizes.items():
        if not shares or rows + size > (most_rows or ROWS_AT_A_TIME):
            shares.append([])
            rows = 0
        shares[-1].append(key)
        rows += size
    return shares


def shares_of(*spills: "Spill[K]") -> list[list[K]]:
    """The keys of some spills in ascending shares, of which there is at least one."""
    sizes = _summed(spill.counts() for spill in spills)
    return in_shares(dict(sizes.iter_rows()), RUN_ROWS) or [[]]


def spill_folder() -> str:
    if "TMPDIR" not in os.environ and os.access(_ON_DISK, os.W_OK | os.X_OK):
        return _ON_DISK
    return gettempdir()


class Spill(Generic[K]):
    """Rows go in in any order, and come out by key. Those of one key keep their order.

    The disk is used only once there are more rows than a run holds, in more than one frame. A
    key that is a null text counts as the empty text.
    """

    def __init__(self, schema: Mapping[str, pl.DataType], key: str | pl.Expr) -> None:
        self._empty = pl.DataFrame(schema=schema)
        self._key = (pl.col(key) if isinstance(key, str) else key).alias("key")
        if self._keys(self._empty).dtype == pl.String:
            self._key = self._key.fill_null("")
        self._waiting: list[pl.DataFrame] = []
        self._is_sorted = False  # if so, one frame is waiting
        self._length = 0
        self._file: IO[bytes] | None = None
        self._blocks = self._empty.select(first=self._key, last=self._key).with_columns(
            start=pl.lit(0, pl.Int64), size=pl.lit(0, pl.Int64)
        )
        self._written = self._counted(self._empty)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[pl.DataFrame]:
        """All rows in ascending shares, each of them sorted only if its rows were added so."""
        if self._file is None:
            yield pl.concat(self._waiting or [self._empty])
        else:
            yield from map(self.read, shares_of(self))

    @property
    def schema(self) -> pl.Schema:
        return self._empty.schema

    @property
    def sizes(self) -> Counter[K]:
        return Counter(dict(self.counts().iter_rows()))

    def counts(self) -> pl.DataFrame:
        """Each `key` with the `len` of its rows."""
        return _summed([self._written, *map(self._counted, self._waiting)])

    def add(self, rows: pl.DataFrame) -> None:
        if rows.is_empty():
            return
        if sum(map(len, self._waiting)) + len(rows) > RUN_ROWS:
            self._write()
        self._waiting.append(rows.select(self._empty.columns))
        self._length, self._is_sorted = self._length + len(rows), False

    def read(self, keys: Iterable[K]) -> pl.DataFrame:
        wanted = pl.Series(list(keys), dtype=self._blocks["first"].dtype).sort()
        if wanted.is_empty() or not self._length:
            return self._empty
        is_wanted = self._key.is_in(wanted.implode())
        if self._file is None:
            return self._between(self._run(), wanted).filter(is_wanted)
        self._write()
        firsts, lasts = self._blocks["first"], self._blocks["last"]
        holds_one = wanted.search_sorted(firsts, "left") < wanted.search_sorted(lasts, "right")
        parts, taken = [self._empty], []
        for start, size in self._blocks.filter(holds_one).select("start", "size").iter_rows():
            taken.append(pl.read_ipc_stream(os.pread(self._file.fileno(), size, start)))
            if len(taken) * _BLOCK_ROWS >= RUN_ROWS // 2:  # most of their rows may be other keys'
                parts.append(pl.concat(taken, rechunk=True).filter(is_wanted))
                taken = []
        parts.append(pl.concat([self._empty, *taken], rechunk=True).filter(is_wanted))
        return pl.concat(parts, rechunk=True)

    def close(self) -> None:
        """Free the disk now, and not only when the spill is dropped."""
        if self._file:
            self._file.close()

    def _keys(self, rows: pl.DataFrame) -> pl.Series:
        return rows.select(self._key).to_series()

    def _counted(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.select(self._key).group_by("key").agg(pl.len().cast(pl.Int64))

    def _between(self, run: pl.DataFrame, wanted: pl.Series) -> pl.DataFrame:
        keys = self._keys(run)
        start, end = keys.search_sorted(wanted[:1]), keys.search_sorted(wanted[-1:], "right")
        return run[start.item() : end.item()]

    def _run(self) -> pl.DataFrame:
        if not self._is_sorted:
            run = pl.concat(self._waiting)
            if not self._keys(run).is_sorted():
                run = run.sort(self._key, maintain_order=True)
            self._waiting, self._is_sorted = [run], True
        return self._waiting[0]

    def _write(self) -> None:
        if not self._waiting:
            return
        run, blocks = self._run(), list[tuple[Any, ...]]()
        keys = self._keys(run)
        with _refusing():
            if self._file is None:
                # It has no name, so that even a kill leaves nothing.
                self._file = TemporaryFile(buffering=0, dir=spill_folder())  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            for first in range(0, len(run), _BLOCK_ROWS):
                block = run.slice(first, _BLOCK_ROWS)
                block.write_ipc_stream(content := BytesIO(), compression="lz4")
                start, rest = self._file.tell(), content.getbuffer()
                blocks.append((keys[first], keys[first + len(block) - 1], start, len(rest)))
                while rest:
                    rest = rest[self._file.write(rest) :]
        index = pl.DataFrame(blocks, self._blocks.schema, orient="row")
        self._blocks = pl.concat([self._blocks, index], rechunk=True)
        self._written, self._waiting = _summed([self._written, self._counted(run)]), []


def _summed(counts: Iterable[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(counts).group_by("key").sum().sort("key")


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MeterstreamError(
            f"cannot write a temporary file in {spill_folder()}: {error.strerror}. "
            "Make room there, or set TMPDIR to another folder."
        ) from None
