"""A carry is all that must be known of a series' past to go on exactly as one pass would."""

import polars as pl

from meterstream.metering.booking import PIECE, merge
from meterstream.metering.judging import is_kept
from meterstream.metering.lineup import LINED, starts_series
from meterstream.metering.rules import WITNESSES

CARRY = pl.Schema(
    {
        "series": pl.UInt32(),
        "cut_ms": pl.Int64(),  # the carry stands for the readings up to this instant
        "newest_ms": pl.Int64(),  # the last of them
        # The last settled good reading, then the unsettled ones. Null if all were voided.
        "readings": pl.List(pl.Struct(LINED)),
        "is_first": pl.Boolean(),
        "pace": pl.Float64(),
        "booked": pl.Struct(PIECE),  # the good reading's window, up to that reading
    }
)


def carried_rows(carries: pl.DataFrame) -> pl.DataFrame:
    return carries.select("series", "readings").drop_nulls().explode("readings").unnest("readings")


def carried_pieces(carries: pl.DataFrame, judged: pl.DataFrame) -> pl.DataFrame:
    """What the carries had booked, placed at each series' first row."""
    firsts = judged.select("series", "position").filter(starts_series())
    booked = carries.select("series", "booked").drop_nulls()
    return firsts.join(booked, on="series").unnest("booked")


def carries_at(
    cuts_ms: pl.Series, readings: pl.DataFrame, judged: pl.DataFrame, pieces: pl.DataFrame
) -> pl.DataFrame:
    """A carry for each series and cut, if the series has readings since the cut before."""
    cuts, position = pl.lit(cuts_ms), pl.col("position")
    wanted = (
        readings.select("series", "at_ms")
        .filter(pl.col("at_ms") <= cuts_ms[-1])
        .group_by("series", cut_ms=cuts.gather(cuts.search_sorted(pl.col("at_ms"), "left")))
        .agg(newest_ms=pl.max("at_ms"))
        .sort("series", "cut_ms")
    )
    marks = judged.select(
        "series",
        "at_ms",
        last=position,
        start=pl.when(starts_series()).then(position).forward_fill(),
        good=pl.when(is_kept()).then(position).forward_fill(),
    )
    settled = pl.max_horizontal(pl.col("last").cast(pl.Int64) - WITNESSES, "start")
    found = (
        wanted.join_asof(
            marks.drop("good"),
            left_on="cut_ms",
            right_on="at_ms",
            by="series",
            check_sortedness=False,
        )
        .with_columns(settled=settled)
        .with_columns(good=pl.lit(marks["good"]).gather("settled"))
        .with_row_index("carry")
    )
    standing = found.drop_nulls("good")
    good = pl.col("good")
    return (
        found.join(_readings(standing, judged), on="carry", how="left", maintain_order="left")
        .join(_booked(standing, judged, pieces), on="carry", how="left", maintain_order="left")
        .with_columns(
            is_first=pl.lit(judged["is_first"]).gather(good),
            pace=pl.lit(judged.select(pl.col("speed").cum_max().over("series")).to_series()).gather(
                good
            ),
        )
        .select(CARRY.names())
    )


def _readings(carries: pl.DataFrame, judged: pl.DataFrame) -> pl.DataFrame:
    # The settled reading's place is taken by the last good one, which may lie further back.
    row = pl.col("row")
    picked = (
        carries.select("carry", "settled", "good", row=pl.int_ranges("settled", pl.col("last") + 1))
        .explode("row")
        .select(
            "carry",
            row=pl.when(row == pl.col("settled")).then("good").otherwise(row),
            is_good=row == pl.col("settled"),
        )
    )
    rows = judged.select(*LINED, "region_so_far")[picked["row"]].hstack(picked)
    region = pl.when("is_good").then("region_so_far").otherwise("region")
    return (
        rows.with_columns(region=region)
        .select(pl.col("carry").set_sorted(), readings=pl.struct(*LINED))
        .group_by("carry")
        .agg("readings")
    )


def _booked(carries: pl.DataFrame, judged: pl.DataFrame, pieces: pl.DataFrame) -> pl.DataFrame:
    ends = carries.select("carry", "series", "good", good_ms=pl.lit(judged["at_ms"]).gather("good"))
    last = pieces.select("series", "position", "window_start_ms", "window_end_ms")
    unfinished = (
        ends.join_asof(
            last, left_on="good", right_on="position", by="series", check_sortedness=False
        )
        .filter(pl.col("window_end_ms") > pl.col("good_ms"))
        .select("carry", "series", "good", "window_start_ms")
    )
    so_far = pieces.join(unfinished, on=["series", "window_start_ms"], maintain_order="left")
    so_far = so_far.filter(pl.col("position") <= pl.col("good"))
    return merge(so_far, "carry").select("carry", booked=pl.struct(*PIECE))
