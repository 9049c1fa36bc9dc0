"""What `batch`, `run` and `export` all end with."""

from dataclasses import dataclass, field
from typing import Self

import polars as pl

from meterstream.broker.row_records import LATE
from meterstream.jobs.snapshot import Snapshot
from meterstream.metering.evaluation import Method, Tally
from meterstream.metering.results import Results


@dataclass(frozen=True)
class Outcome:
    method: Method
    results: Results
    tally: Tally  # its `rejected` includes what was set aside
    late: pl.DataFrame = field(default_factory=LATE.to_frame)

    @classmethod
    def of_stream(cls, snapshot: Snapshot, *, with_open_windows: bool) -> Self:
        tally = Tally()
        for status in snapshot.progress.statuses.values():
            tally += status.counts.readings + Tally(rejected=status.counts.set_aside)
        results = snapshot.results() if with_open_windows else snapshot.closed_results()
        return cls(snapshot.settings.method, results, tally, snapshot.late)

    def tables(self) -> dict[str, pl.DataFrame]:
        return self.results.tables() | {"late": self.late}
