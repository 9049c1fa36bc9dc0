"""What arrived for each date and region, before any judging."""

from collections.abc import Collection

import polars as pl

from meterstream.lake.table import on
from meterstream.lake.workspace import Workspace
from meterstream.metering.amounts import MICRO
from meterstream.metering.facts import in_force, timeline
from meterstream.metering.inputs import Fact
from meterstream.metering.results import UNASSIGNED

PROFILE = pl.Schema(
    {"date": pl.Date()}
    | dict.fromkeys(("region", "register", "unit"), pl.String())
    | {"count": pl.Int64(), "total": pl.Float64()}  # of readings, and of the indexes' rises
)

_COLUMNS = ("series", "date", "build", "cut_ms", "count", "rise_micro", "last_region")
_DATES_AT_A_TIME = 32


def read_profile(
    workspace: Workspace, numbers: Collection[int], series: pl.DataFrame, facts: pl.DataFrame
) -> pl.DataFrame:
    """`PROFILE` for the dates of some numbers. A region without readings has no row."""
    days = [workspace.dates.day(number) for number in sorted(numbers)]
    regions, rise = timeline(facts, Fact.REGION, series), pl.col("rise_micro")
    parts = [PROFILE.to_frame()]
    for start in range(0, len(days), _DATES_AT_A_TIME):
        seen = (
            workspace.carries.read(on(days[start : start + _DATES_AT_A_TIME]), _COLUMNS)
            .sort("series", "date", "build")
            .filter(pl.struct("series", "date").is_last_distinct())
            .with_columns(at_ms=pl.col("cut_ms") - 1)
        )
        stated = pl.lit(in_force(seen, regions, "at_ms"))
        parts.append(
            seen.with_columns(region=pl.coalesce(stated, "last_region", pl.lit(UNASSIGNED)))
            .join(series.select("series", "register", "unit"), on="series")
            .group_by("date", "region", "register", "unit")
            .agg(
                pl.sum("count"),
                total=pl.when(rise.count() > 0).then(rise.cast(pl.Float64).sum() / MICRO),
            )
        )
    return pl.concat(parts)
