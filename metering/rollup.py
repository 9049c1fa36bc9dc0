"""Adds finer rows up to coarser ones. The result is what the coarser windows would have given."""

from dataclasses import replace
from typing import get_args

import polars as pl

from meterstream.metering.booking import merge
from meterstream.metering.calendar import Calendar, Window
from meterstream.metering.inputs import SERIES
from meterstream.metering.results import Results
from meterstream.metering.rows import consumption_rows
from meterstream.metering.totals import totals_of


def is_coarser(window: Window, than: Window) -> bool:
    return get_args(Window).index(window) > get_args(Window).index(than)


def roll_up(results: Results, calendar: Calendar) -> Results:
    """A coarse row takes the region of its first fine one: that at its first covered instant."""
    rows = results.consumption.sort(*SERIES, "window_start")
    if rows.is_empty():
        return results
    starts_ms = rows["window_start"].to_physical()
    boundaries = calendar.spanning(starts_ms)
    window = boundaries.search_sorted(starts_ms, "right") - 1
    edges = pl.col("estimated_edges")
    pieces = rows.with_columns(
        pl.col("consumption").to_physical().alias("consumption_micro"),
        pl.col("index_start", "index_end").to_physical().name.suffix("_micro"),
        window_start_ms=boundaries.gather(window),
        window_end_ms=boundaries.gather(window + 1),
        from_ms=starts_ms,
        covered_ms=(pl.col("covered_seconds").to_physical() // 1000).cast(pl.Int64),
        start_estimated=edges.is_in(("start", "both")),
        end_estimated=edges.is_in(("end", "both")),
    )
    coarse = consumption_rows(merge(pieces, *SERIES, "window_start_ms"), calendar)
    return replace(results, consumption=coarse, totals=totals_of(coarse)).ordered()
