"""Turns a window's merged pieces into the row that users see."""

import polars as pl

from meterstream.metering.amounts import amount_from_micro
from meterstream.metering.calendar import Calendar
from meterstream.metering.results import schemas

UNASSIGNED = "unassigned"


def consumption_rows(windows: pl.DataFrame, calendar: Calendar) -> pl.DataFrame:
    """`windows` holds one piece for each series and window, with the series' names."""
    start, end = pl.col("start_estimated"), pl.col("end_estimated")
    is_partial = pl.col("covered_ms") < pl.col("window_end_ms") - pl.col("window_start_ms")
    return windows.with_columns(
        region=pl.col("region").fill_null(UNASSIGNED),
        window_start=calendar.moment(pl.col("window_start_ms")),
        window_end=calendar.moment(pl.col("window_end_ms")),
        consumption=amount_from_micro(pl.col("consumption_micro")),
        quality=pl.when(is_partial)
        .then(pl.lit("partial"))
        .when(start | end)
        .then(pl.lit("estimated"))
        .otherwise(pl.lit("measured")),
        index_start=amount_from_micro(pl.col("index_start_micro")),
        index_end=amount_from_micro(pl.col("index_end_micro")),
        covered_seconds=amount_from_micro(pl.col("covered_ms") * 1000),
        estimated_edges=pl.when(start & end)
        .then(pl.lit("both"))
        .when(start)
        .then(pl.lit("start"))
        .when(end)
        .then(pl.lit("end"))
        .otherwise(pl.lit("none")),
    ).select(schemas(calendar.timezone)["consumption"].names())
