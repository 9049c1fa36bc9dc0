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
    booked = carries.select("series", "booked").drop_nulls().sort("series")
    firsts = judged["series"].search_sorted(booked["series"], "left").alias("position")
    return booked.insert_column(1, firsts).unnest("booked")


def mark_cuts(cuts_ms: pl.Series, judged: pl.DataFrame, dropped: pl.DataFrame) -> pl.DataFrame:
    """A row for each series and cut, if the series has readings since the cut before.

    It has the positions of the `last` reading, the last `settled` one and the last `good` one.
    """
    cuts = pl.lit(cuts_ms)
    number = cuts.search_sorted(pl.col("at_ms"), "left")
    ends_stretch = (starts_series() | (number != number.shift())).shift(-1, fill_value=True)
    lasts = judged.select("series", "at_ms", "carried", last="position").filter(ends_stretch)
    read = pl.concat(
        [
            lasts.filter(~pl.col("carried")).select("series", "at_ms"),
            dropped.select("series", "at_ms"),
        ]
    )
    found = (
        read.filter(pl.col("at_ms") <= cuts_ms[-1])
        .group_by("series", cut_ms=cuts.gather(number))
        .agg(newest_ms=pl.max("at_ms"))
        .sort("series", "cut_ms")
        .join_asof(lasts, left_on="cut_ms", right_on="at_ms", by="series", check_sortedness=False)
    )
    firsts = judged["series"].search_sorted(found["series"], "left")
    kept = judged.select(is_kept().arg_true()).to_series()
    settled = pl.col("settled")
    return (
        found.with_columns(
            settled=(pl.col("last").cast(pl.Int64) - WITNESSES).clip(firsts).cast(pl.UInt32)
        )
        .with_columns(
            good=pl.lit(kept).gather(
                pl.when(settled.is_not_null()).then(
                    pl.lit(kept).search_sorted(settled, "right") - 1
                )
            )
        )
        .with_row_index("carry")
    )


def carries_at(marks: pl.DataFrame, judged: pl.DataFrame, pieces: pl.DataFrame) -> pl.DataFrame:
    """The carries for `mark_cuts`. No piece may reach across a `good` position."""
    standing, good = marks.drop_nulls("good"), marks["good"]
    paces = judged.select(pl.col("speed").cum_max().over(pl.col("series").set_sorted())).to_series()
    return (
        marks.join(_readings(standing, judged), on="carry", how="left", maintain_order="left")
        .join(_booked(standing, judged, pieces), on="carry", how="left", maintain_order="left")
        .with_columns(is_first=judged["is_first"].gather(good), pace=paces.gather(good))
        .select(CARRY.names())
    )


def _readings(carries: pl.DataFrame, judged: pl.DataFrame) -> pl.DataFrame:
    # The settled reading's place is taken by the last good one, which may lie further back.
    is_good = pl.col("row") == pl.col("settled")
    picked = (
        carries.select(
            "carry",
            "settled",
            "good",
            row=pl.int_ranges("settled", pl.col("last") + 1, dtype=pl.UInt32),
        )
        .explode("row")
        .select("carry", row=pl.when(is_good).then("good").otherwise("row"), is_good=is_good)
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
    ends = carries.select(
        "carry", "series", "good", good_ms=judged["at_ms"].gather(carries["good"])
    )
    last = pieces.select("series", "position", "window_start_ms", "window_end_ms")
    unfinished = (
        ends.join_asof(
            last, left_on="good", right_on="position", by="series", check_sortedness=False
        )
        .filter(pl.col("window_end_ms") > pl.col("good_ms"))
        .select("carry", "series", "good", "window_start_ms")
    )
    so_far = unfinished.join(pieces, on=["series", "window_start_ms"], maintain_order="left_right")
    so_far = so_far.filter(pl.col("position") <= pl.col("good"))
    return merge(so_far, "carry").select("carry", booked=pl.struct(*PIECE))
