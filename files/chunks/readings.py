"""Splits readings files of any size into chunks of meters that each fit in memory."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import polars as pl

from meterstream.files.chunks.spill import Spill, chunks_of
from meterstream.files.chunks.stash import Stash
from meterstream.files.commodities import with_own_registers
from meterstream.files.intervals.placing import end_votes, summed_votes
from meterstream.files.master_data.unmatched import warn_of_unknown_registers
from meterstream.files.reading import settled
from meterstream.files.rows import Rows
from meterstream.files.sources.paths import Source
from meterstream.metering.calendar import Calendar, Duration
from meterstream.metering.inputs import Inputs, meter_ranges
from meterstream.metering.report_units import require_distinct_units

# The most rows in a chunk. An input that is no larger never reaches the disk.
CHUNK_ROWS = 2_000_000
_CHUNKS_KEPT_FOR_TABLES = 8


@dataclass(frozen=True)
class InputChunks:
    """The input as one or more chunks, in ascending order of meter.

    The next chunk is loaded while one is in use, so drop each before taking the next.
    """

    loaders: Sequence[Callable[[], Inputs]]  # one for each chunk. Their results have no facts
    first_meters: Sequence[str]  # of each chunk but the first
    newest_ms: int | None  # the time of the newest reading of all
    facts: pl.DataFrame

    @classmethod
    def of(cls, inputs: Inputs) -> Self:
        return cls([lambda: inputs], [], _newest_ms(inputs.readings), inputs.facts)

    def __len__(self) -> int:
        return len(self.loaders)

    def __iter__(self) -> Iterator[Inputs]:
        """Each chunk's readings (in no order), facts and rejected rows."""
        with ThreadPoolExecutor(1, "load") as thread:
            following = self.loaders[0]
            for place, holds in enumerate(meter_ranges(self.first_meters), 1):
                inputs = _with_facts(following(), self.facts.filter(holds))
                for load in self.loaders[place : place + 1]:
                    following = thread.submit(copy_context().run, load).result
                yield inputs
                del inputs


class RowsByMeter:
    """Takes the rows of files as they are read, and regroups them by meter."""

    def __init__(self, sources: Sequence[Source]) -> None:
        # A table from Python is in memory already, so only a very large one is worth spilling.
        heights = [source.frame.height if source.frame else math.inf for source in sources]
        most = _CHUNKS_KEPT_FOR_TABLES * CHUNK_ROWS
        self._chunk_rows = most if sum(heights) <= most else CHUNK_ROWS
        self._spills = {
            name: Spill[str](rows.schema, "meter", self._chunk_rows)
            for name, rows in vars(Rows()).items()
        }
        self._newest_ms = self._undecided_ms = 0

    def __len__(self) -> int:
        return sum(map(len, self._spills.values()))

    def meters(self) -> pl.Series:
        """The meters' ids, perhaps with repeats."""
        spills = [spill for spill in self._spills.values() if len(spill)]
        return pl.concat([pl.Series("key", [], pl.String), *(s.counts()["key"] for s in spills)])

    def add_all(self, parts: Iterable[Rows], on_progress: Callable[[int], None]) -> None:
        """Regroup each part in another thread, while the next one is read."""
        with ThreadPoolExecutor(1, "regroup") as thread:
            adding = thread.submit(lambda: None)
            for rows in parts:
                adding.result()
                on_progress(len(self))
                adding = thread.submit(self._add, rows)
            adding.result()

    def _add(self, rows: Rows) -> None:
        for name, spill in self._spills.items():
            spill.add(getattr(rows, name))
        self._newest_ms = max(self._newest_ms, _newest_ms(rows.readings) or 0)
        second_pass = rows.undecided.select(pl.col("at_ms") + pl.col("repeat_ms"))
        self._undecided_ms = max(self._undecided_ms, _newest_ms(second_pass) or 0)

    def chunks(
        self, facts: pl.DataFrame, interval: Duration | None, calendar: Calendar
    ) -> InputChunks:
        """`interval` is the stated length of intervals that have only one time."""
        spills = self._spills
        if len(self) <= self._chunk_rows:
            rows = Rows(**{name: pl.concat(spill) for name, spill in spills.items()})
            return InputChunks.of(replace(settled(rows, interval, calendar), facts=facts))
        chunks, votes = chunks_of(*spills.values()), None

        def rows_of(meters: Sequence[str]) -> Rows:
            return Rows(**{name: spill.read(meters) for name, spill in spills.items()})

        def load(meters: Sequence[str]) -> Inputs:
            return settled(rows_of(meters), interval, calendar, votes)

        loaders: list[Callable[[], Inputs]] = [partial(load, meters) for meters in chunks]
        newest_ms = self._newest_ms
        if len(spills["intervals"]):
            votes = summed_votes(end_votes(_intervals(rows_of(m)), calendar) for m in chunks)
        # `newest_ms` must be known before any chunk is computed. An interval's end and a time in a
        # repeated hour are known only once their chunk is resolved, so resolve all chunks now.
        if len(spills["intervals"]) or self._undecided_ms > newest_ms:
            stash = Stash(held_rows=0)
            for place, meters in enumerate(chunks):
                inputs = load(meters)
                newest_ms = max(newest_ms, _newest_ms(inputs.readings) or 0)
                loaders[place] = partial(lambda get: Inputs(**get()), stash.put(vars(inputs)))
                del inputs
        return InputChunks(loaders, [meters[0] for meters in chunks[1:]], newest_ms or None, facts)


def _with_facts(inputs: Inputs, facts: pl.DataFrame) -> Inputs:
    require_distinct_units(facts, inputs.readings)
    warn_of_unknown_registers(facts, inputs.readings)
    return replace(inputs, facts=facts)


def _intervals(rows: Rows) -> pl.DataFrame:
    return with_own_registers([rows.readings, rows.undecided, rows.intervals])[-1]


def _newest_ms(readings: pl.DataFrame) -> int | None:
    newest_ms = readings["at_ms"].max()
    return newest_ms if isinstance(newest_ms, int) else None
