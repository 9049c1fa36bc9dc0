"""Decides which records come too late to be replayed."""

import polars as pl

from meterstream.metering.calendar import BEGINNING_MS
from meterstream.metering.facts import SUBJECT, without_repeats
from meterstream.tables.last_index import LastIndex
from meterstream.tables.windows import Windows


def reading_is_too_late(
    readings: pl.DataFrame, windows: Windows, last_index: LastIndex
) -> pl.Series:
    """Behind the horizon a series lives on in one carry, which can be continued but not undone."""
    at_ms = readings["at_ms"]
    is_old = at_ms <= windows.head.horizon_ms
    if not is_old.any():
        return is_old
    sealed = _sealed(readings.filter(is_old).select("series").unique(), windows, last_index)
    sealed_ms = readings["series"].replace_strict(
        sealed["series"], sealed["newest_ms"], default=BEGINNING_MS, return_dtype=pl.Int64
    )
    return (at_ms <= sealed_ms) | (at_ms <= windows.head.lost_until_ms)


def news_among(facts: pl.DataFrame, windows: Windows, last_index: LastIndex) -> pl.DataFrame:
    """The facts that do more than repeat what is known.

    One that reaches back into a sealed carry holds from the horizon only: see `applies_from_ms`.
    """
    head, since_ms = windows.head, pl.col("valid_from_ms")
    series = windows.series.join(facts.filter(since_ms <= head.horizon_ms), on="meter", how="semi")
    sealed = _sealed(series, windows, last_index).join(series, on="series")
    sealed = sealed.group_by("meter").agg(pl.max("newest_ms"))
    known = last_index.facts.join(facts, on=SUBJECT, how="semi", nulls_equal=True)
    repeats = facts.join(known, on=SUBJECT, how="semi", nulls_equal=True).join(
        without_repeats(pl.concat([known, facts])), on=("offset", "fact"), how="anti"
    )
    is_late = since_ms <= pl.max_horizontal("newest_ms", head.lost_until_ms)
    dated = (
        facts.join(repeats, on=("offset", "fact"), how="anti")
        .join(sealed, on="meter", how="left")
        .with_columns(
            applies_from_ms=pl.when(is_late).then(head.horizon_ms).otherwise("applies_from_ms")
        )
        .select(facts.columns)
    )
    return without_repeats(pl.concat([known, dated])).filter(pl.col("offset") >= facts["offset"][0])


def _sealed(series: pl.DataFrame, windows: Windows, last_index: LastIndex) -> pl.DataFrame:
    """For each `series` with readings behind the horizon, the `newest_ms` of them."""
    wanted = series.select("series", from_ms=pl.lit(windows.head.horizon_ms + 1, pl.Int64))
    found = [
        last_index.carries(bucket, some).select("series", "newest_ms")
        for (bucket,), some in wanted.group_by(windows.bucket(pl.col("series")))
    ]
    return pl.concat([wanted.select("series", newest_ms="from_ms").clear(), *found])
