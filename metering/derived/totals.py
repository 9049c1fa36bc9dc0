"""Adds meters up to regions."""

import polars as pl

from meterstream.metering.results import KEYS, QUALITIES


def totals_of(consumption: pl.DataFrame) -> pl.DataFrame:
    """A meter on a district's boundary is left out: its customers' meters count the same water."""
    counts = {name: (pl.col("quality") == name).cast(pl.Int64) for name in QUALITIES}
    rows = consumption.filter(pl.col("role") == "").select(*KEYS["totals"], "consumption", **counts)
    return (
        rows.group_by(KEYS["totals"])
        .sum()
        .select(*KEYS["totals"][:-1], "consumption", *counts, "commodity")
    )


def added_up(totals: pl.DataFrame) -> pl.DataFrame:
    """The totals of several shares of meters as those of all, in order."""
    return totals.group_by(KEYS["totals"]).sum().select(totals.columns).sort(KEYS["totals"])
