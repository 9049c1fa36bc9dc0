"""Adds meters up to regions."""

import polars as pl

from meterstream.metering.results import KEYS

QUALITIES = ("measured", "estimated", "partial")


def totals_of(consumption: pl.DataFrame) -> pl.DataFrame:
    counts = {name: (pl.col("quality") == name).sum().cast(pl.Int64) for name in QUALITIES}
    return consumption.group_by(KEYS["totals"]).agg(pl.sum("consumption"), **counts)
