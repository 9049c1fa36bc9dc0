"""Adds meters up to regions."""

import polars as pl

from meterstream.metering.results import KEYS, QUALITIES


def totals_of(consumption: pl.DataFrame) -> pl.DataFrame:
    counts = {name: (pl.col("quality") == name).cast(pl.Int64) for name in QUALITIES}
    rows = consumption.select(*KEYS["totals"], "consumption", **counts)
    return rows.group_by(KEYS["totals"]).sum()
