"""What export does, until its own modules offer it by name."""

from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import cast

import polars as pl

from meterstream.broker.progress import Progress
from meterstream.broker.routing import Routing
from meterstream.broker.topics import Role
from meterstream.files.writing import _guarded
from meterstream.jobs.outcome import Share, _share_of
from meterstream.jobs.snapshot import Published, Snapshot
from meterstream.metering.calendar import Calendar, Window
from meterstream.metering.derived.rollup import is_coarser
from meterstream.metering.errors import BadInputError
from meterstream.metering.evaluation import Method
from meterstream.metering.results import as_text
from meterstream.metering.settings import Settings


def is_reported(role: Role, progress: Progress, routing: Routing) -> pl.Expr:
    emitted = {p: routing.revision(s.emitted_offset) for p, s in progress.statuses.items()}
    bound = pl.col("partition").replace_strict(emitted, default=-1, return_dtype=pl.Int64)
    return pl.col("revision") <= (progress.revision if role in ("totals", "balance") else bound)


def as_exported(
    published: Published, progress: Progress, calendar: Calendar, with_open_windows: bool
) -> Share:
    def load(_: Sequence[str]) -> Published:
        return published

    settings = Settings.from_options(progress.options)
    snapshot = SimpleNamespace(published=load, settings=settings, progress=progress)
    return _share_of(cast(Snapshot, snapshot), calendar, with_open_windows, [])


def rolled_up(method: Method, window: Window | None) -> Method:
    if not window or window == method.calendar.window:
        return method
    if not is_coarser(window, method.calendar.window) or method.gaps == "carry":
        raise BadInputError(
            f"rows by {method.calendar.window} with --gaps {method.gaps} "
            f"cannot be rolled up to rows by {window}"
        )
    return replace(method, calendar=replace(method.calendar, window=window))


def csv_bytes(rows: pl.DataFrame, heading: bool) -> bytes:
    return as_text(_guarded(rows)).write_csv(include_header=heading).encode()
