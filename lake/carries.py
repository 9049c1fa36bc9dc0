"""Daily carries: made from an evaluation, found again, and compared."""

import polars as pl

from meterstream.lake.workspace import DAILY_CARRY, Workspace
from meterstream.metering.carry import CARRY
from meterstream.metering.evaluation import Evaluation

_WIDENING = 8
# All that later dates depend on.
_STATE = [name for name in CARRY if name not in ("series", "cut_ms", "newest_ms")]
_STATE += ["last_micro", "last_region"]


def daily_carries(
    workspace: Workspace, evaluation: Evaluation, readings: pl.DataFrame, starts: pl.DataFrame
) -> pl.DataFrame:
    """`DAILY_CARRY` for an evaluation of dated `readings` that resumed from `starts`."""
    if readings.is_empty():
        return DAILY_CARRY.to_frame()
    numbers = readings["number"].unique().sort()
    cuts = pl.DataFrame(
        {
            "cut_ms": [workspace.dates.end_ms(number) for number in numbers],
            "date": workspace.dates.of_numbers(numbers),
        }
    )
    return (
        evaluation.carries_at(cuts["cut_ms"])
        .join(cuts, on="cut_ms")
        .join(_sightings(readings, starts), on=("series", "date"))
        .with_columns(build=pl.lit(workspace.build, pl.Int64))
        .select(DAILY_CARRY.names())
    )


def _sightings(readings: pl.DataFrame, starts: pl.DataFrame) -> pl.DataFrame:
    """Nothing is judged here: judging would take a changed unit for a fault, and hide it."""
    seen = (
        readings.sort("series", "at_ms", "installed", "index_micro", "region")
        .group_by("series", "date")
        .agg(
            count=pl.col("at_ms").n_unique().cast(pl.Int64),
            last_micro=pl.last("index_micro"),
            last_region=pl.col("region").drop_nulls().last(),
            exchanged=(pl.col("installed") | pl.col("removed")).any(),
        )
    )
    earlier = starts.select("series", "date", "last_micro", "last_region")
    return (
        pl.concat([earlier, seen], how="diagonal")
        .sort("series", "date")
        .with_columns(
            pl.col("last_region").forward_fill().over("series"),
            rise_micro=pl.when(~pl.col("exchanged")).then(
                pl.col("last_micro").diff().over("series")
            ),
        )
    )


def newest(carries: pl.DataFrame) -> pl.DataFrame:
    """Each series' carry of the latest date, as the latest build made it."""
    ranked = carries.select("series", "date", "build").with_row_index().sort("date", "build")
    return carries[ranked.unique("series", keep="last")["index"]]


def carries_before(workspace: Workspace, stretches: pl.DataFrame) -> pl.DataFrame:
    """The newest carry before each `start`. `first` and `last` are those of the last build."""
    wanted = stretches.filter(pl.col("first") < pl.col("start")).select(
        "series", "first", stop=pl.min_horizontal(pl.col("start") - 1, "last")
    )
    found, reach = [DAILY_CARRY.to_frame()], 1
    while len(wanted):
        wanted = wanted.with_columns(start=pl.max_horizontal(pl.col("stop") - reach + 1, "first"))
        found.append(newest(workspace.rows_in(workspace.carries, wanted).drop("number")))
        wanted = wanted.join(found[-1], on="series", how="anti").filter(
            pl.col("start") > pl.col("first")
        )
        wanted, reach = wanted.with_columns(stop=pl.col("start") - 1), reach * _WIDENING
    return pl.concat(found)


def agreeing(old: pl.DataFrame, new: pl.DataFrame) -> pl.Series:
    """The series whose newest carries lead to the same figures from there on."""
    paired = newest(old).join(newest(new), on="series", suffix="_new")
    same = (pl.col(name).eq_missing(pl.col(f"{name}_new")) for name in _STATE)
    return paired.filter(*same)["series"]
