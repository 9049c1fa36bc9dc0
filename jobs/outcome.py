"""What `batch`, `run` and `export` all end with."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from meterstream.broker.progress import Progress
from meterstream.broker.row_records import LATE
from meterstream.jobs.snapshot import Snapshot
from meterstream.metering.calendar import BEGINNING_MS, END_MS, Window
from meterstream.metering.derived.rollup import is_coarser, roll_up
from meterstream.metering.derived.totals import totals_of
from meterstream.metering.errors import BadInputError
from meterstream.metering.evaluation import Method, Tally
from meterstream.metering.expiry import with_doubts
from meterstream.metering.results import Results


@dataclass(frozen=True)
class Outcome:
    method: Method
    results: Results
    facts: pl.DataFrame  # STATED_FACTS
    tally: Tally  # its `rejected` includes what was set aside
    late: pl.DataFrame = field(default_factory=LATE.to_frame)
    complete_ms: int = END_MS  # a window that ends later may still lack whole partitions
    provenance: Mapping[str, object] = field(default_factory=dict)  # for the manifest
    progress: Progress | None = None  # of the stream, if it came from one
    idle_corrections: int = 0

    @classmethod
    def of_stream(
        cls, snapshot: Snapshot, *, with_open_windows: bool, window: Window | None = None
    ) -> Self:
        """The figures in the topology's windows, or rolled up to a coarser `window`."""
        progress, method, results = snapshot.progress, snapshot.settings.method, snapshot.results()
        if (
            doubted := with_doubts(results.consumption, snapshot.facts, results.alerts)
        ) is not results.consumption:
            results = replace(results, consumption=doubted, totals=totals_of(doubted)).ordered()
        if window and window != method.calendar.window:
            if not is_coarser(window, method.calendar.window) or method.gaps == "carry":
                raise BadInputError(
                    f"rows by {method.calendar.window} with --gaps {method.gaps} "
                    f"cannot be rolled up to rows by {window}"
                )
            method = replace(method, calendar=replace(method.calendar, window=window))
            results = roll_up(results, method.calendar)
        if not with_open_windows:
            results = _closed(results, snapshot)
        tally, statuses = Tally(), sorted(progress.statuses.items())
        for _, status in statuses:
            tally += status.counts.readings + Tally(rejected=status.counts.set_aside)
        offsets = {str(partition): status.emitted_offset for partition, status in statuses}
        complete_ms = END_MS if with_open_windows else progress.complete_ms
        provenance = {"topology": progress.options, "end_offsets": offsets}
        return cls(
            method, results, snapshot.facts, tally, snapshot.late, complete_ms, provenance, progress
        )


def _closed(results: Results, snapshot: Snapshot) -> Results:
    """Only the windows that each meter's own partition has closed."""
    closed_ms = {p: status.closed_ms for p, status in snapshot.progress.statuses.items()}
    homes = snapshot.homes
    until_ms = pl.col("meter").replace_strict(
        homes["meter"],
        homes["partition"].replace_strict(closed_ms, return_dtype=pl.Int64),
        default=BEGINNING_MS,
    )
    rows = results.consumption.filter(pl.col("window_end").to_physical() <= until_ms)
    if len(rows) == len(results.consumption):
        return results
    return replace(results, consumption=rows, totals=totals_of(rows)).ordered()
