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
