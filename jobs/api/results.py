"""Result files as frames."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from meterstream.files.spill import Spill
from meterstream.jobs.api.calls import Call
from meterstream.jobs.delivery import deliver
from meterstream.jobs.destination import Destination
from meterstream.jobs.outcome import Outcome
from meterstream.jobs.reporting import report
from meterstream.metering.evaluation import Tally


class _Table:
    """The frame of the result file that has the attribute's name."""

    def __set_name__(self, _: type, name: str) -> None:
        self._name = name

    def __get__(self, result: "_Frames | None", _: type | None = None) -> pl.DataFrame:
        if result is None:
            return self  # type: ignore[return-value]
        if self._name not in result.names:
            raise AttributeError(f"this result has no {self._name}: it has {result.names}")
        return result[self._name]


class _Frames:
    """A large table waits on the disk until it is first asked for."""

    def __init__(self, tables: Mapping[str, Spill[Any]], tally: Tally, warnings: list[str]) -> None:
        self._tables, self._frames = tables, dict[str, pl.DataFrame]()
        self.tally, self.warnings = tally, warnings

    @property
    def names(self) -> list[str]:
        """Of its frames. `result[name]` gives one."""
        return list(self._tables)

    def __getitem__(self, name: str) -> pl.DataFrame:
        if name not in self._frames:
            self._frames[name] = pl.concat(self._tables[name])
        return self._frames[name]

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name} {len(rows):,}" for name, rows in self._tables.items())
        return f"<{type(self).__name__} with rows: {sizes}>"


class Result(_Frames):
    """A polars frame for each result file, with its columns and rows.

    `tally` counts the readings that were used, repeated and rejected. `warnings` holds what the
    command would print, such as that a column of `meters` looks like a multiplier and is not used.
    """

    consumption = _Table()
    totals = _Table()
    rejected = _Table()
    breaks = _Table()
    alerts = _Table()
    balance = _Table()  # empty unless a meter has a role
    missing = _Table()
    late = _Table()
    facts = _Table()
    changes = _Table()  # only with `since`

    def __init__(self, outcome: Outcome, destination: Destination, call: Call) -> None:
        self.delivery = deliver(outcome, destination, report, call)
        super().__init__(self.delivery.tables, outcome.tally, call.warnings)
