"""Shares the spans between good readings out over windows."""

from typing import Literal

import polars as pl

from meterstream.metering.amounts import NANO, scaled
from meterstream.metering.calendar import BEGINNING_MS, END_MS, HOUR_MS, Calendar
from meterstream.metering.facts import multiplier_nano
from meterstream.metering.rules import Verdict

Gaps = Literal["share", "carry"]

# What one span adds to one window. Pieces of a window merge into a piece of the same shape.
PIECE = pl.Schema(
    {
        "window_start_ms": pl.Int64(),
        "window_end_ms": pl.Int64(),
        "from_ms": pl.Int64(),
        "covered_ms": pl.Int64(),
        "consumption_micro": pl.Int128(),
        "readings": pl.Int64(),
        "index_start_micro": pl.Int64(),
        "index_end_micro": pl.Int64(),
        "start_estimated": pl.Boolean(),
        "end_estimated": pl.Boolean(),
        "region": pl.String(),
    }
)

_LONGEST_MEASURED_SPAN_MS = 2 * HOUR_MS
_NO_PIECES = pl.Schema({"series": pl.UInt32, "position": pl.UInt32} | PIECE).to_frame()


def merge(pieces: pl.DataFrame, *by: str) -> pl.DataFrame:
    """One piece for each run of equal `by`. Within a run, the pieces must come in time order."""
    changes = pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift()) for name in by)
    firsts = pieces.select(changes.arg_true()).to_series()
    if len(firsts) == len(pieces):
        return pieces
    lasts = firsts.shift(-1, fill_value=len(pieces)) - 1
    running = pieces.select(
        "index_end_micro",
        "end_estimated",
        pl.col("covered_ms", "consumption_micro", "readings").cum_sum(),
    )[lasts]
    sums = pl.col("covered_ms", "consumption_micro", "readings")
    return pieces.drop(running.columns)[firsts].hstack(
        running.with_columns(sums - sums.shift(fill_value=0))
    )


def book(
    kept: pl.DataFrame, stops: pl.Series, multipliers: pl.DataFrame, calendar: Calendar, gaps: Gaps
) -> pl.DataFrame:
    """The pieces of what is booked, in order, with the `series` and `position` of the span's end.

    Spans within one window may be joined, but not across the readings at the positions `stops`.
    """
    if kept.is_empty():
        return _NO_PIECES
    boundaries = pl.lit(calendar.spanning(kept["at_ms"]))
    spans = _spans(kept, _is_passed_through(stops, multipliers, boundaries))
    if spans.is_empty():
        return _NO_PIECES
    if gaps == "carry":
        spans = _moved_into_last_window(spans, boundaries)
    spans = _priced(spans, multipliers).with_columns(
        first_window=boundaries.search_sorted(pl.col("from_ms"), "right") - 1,
        last_window=boundaries.search_sorted(pl.col("to_ms"), "left") - 1,
    )
    is_whole = (
        (pl.col("first_window") == pl.col("last_window"))
        & (pl.col("from_ms") == pl.col("start_ms"))
        & (pl.col("to_ms") == pl.col("end_ms"))
    )
    # Most spans lie within one window, and need none of the 128-bit divisions.
    pieces = _whole(spans.filter(is_whole), boundaries)
    if len(pieces) == len(spans):
        return pieces
    cut = _cut(spans.filter(~is_whole), boundaries)
    return pieces.merge_sorted(cut, "position")


def _is_passed_through(stops: pl.Series, multipliers: pl.DataFrame, boundaries: pl.Expr) -> pl.Expr:
    """Whether the spans on either side of a reading add up to the same as one that skips it."""
    at_ms = pl.col("at_ms")
    window = boundaries.search_sorted(at_ms, "right")
    is_plain = (pl.col("verdict") == Verdict.GOOD.value) & (
        pl.col("step_micro") == pl.col("index_micro").diff()
    )
    within_window = is_plain & (window == window.shift())
    passed = (within_window & within_window.shift(-1)).fill_null(False)
    if len(stops):
        passed &= ~pl.col("position").is_in(stops.implode())
    if len(
        dated := multipliers.filter(pl.col("from_ms") != BEGINNING_MS)
        if len(multipliers)
        else multipliers
    ):
        passed &= ~pl.col("series").is_in(dated["series"].implode())
    return passed


def _spans(kept: pl.DataFrame, is_passed_through: pl.Expr) -> pl.DataFrame:
    ends = kept.select((~is_passed_through).arg_true()).to_series()
    following = (ends + 1).clip(None, len(kept) - 1)
    columns = (
        "series",
        "position",
        "verdict",
        "step_micro",
        "at_ms",
        "index_micro",
        "estimated",
        "region",
    )
    index, readings = pl.col("index_micro"), pl.lit(ends.diff().cast(pl.Int64))
    return (
        kept.select(columns)[ends]
        .select(
            "series",
            "position",
            "verdict",
            readings=readings,
            step_micro=pl.when(readings > 1).then(index.diff()).otherwise("step_micro"),
            start_ms=pl.col("at_ms").shift(),
            end_ms="at_ms",
            index_start_micro=index.shift(),
            index_end_micro=index,
            start_estimated=pl.col("estimated").shift(),
            end_estimated="estimated",
            region=pl.col("region").fill_null(kept["region"].gather(following)).shift(),
        )
        .filter(pl.col("verdict") == Verdict.GOOD.value)
    )


def _moved_into_last_window(spans: pl.DataFrame, boundaries: pl.Expr) -> pl.DataFrame:
    opening_ms = boundaries.gather(boundaries.search_sorted(pl.col("end_ms"), "left") - 1)
    return spans.with_columns(
        start_ms=pl.max_horizontal("start_ms", opening_ms),
        start_estimated=pl.col("start_estimated") | (pl.col("start_ms") < opening_ms),
    )


def _priced(spans: pl.DataFrame, multipliers: pl.DataFrame) -> pl.DataFrame:
    """Add the span's `amount_micro`. A span that outlasts a multiplier is listed for each."""
    step = pl.col("step_micro")
    if multipliers.is_empty():
        return spans.with_columns(
            from_ms="start_ms", to_ms="end_ms", amount_micro=step.cast(pl.Int128)
        )
    unstated = (
        spans.select("series")
        .unique()
        .with_columns(from_ms=pl.lit(BEGINNING_MS, pl.Int64), value=pl.lit("1"))
    )
    terms = (
        pl.concat([unstated, multipliers])
        .sort("series", maintain_order=True)
        .with_columns(
            to_ms=pl.col("from_ms").shift(-1, fill_value=END_MS).over("series"),
            value=multiplier_nano(pl.col("value")),
        )
    )
    # Rounding the two indexes, not the step, keeps a run of spans equal to the register's movement.
    start, multiplier, one = pl.col("index_start_micro"), pl.col("value"), pl.lit(NANO)
    return (
        spans.join(terms, on="series", maintain_order="left_right")
        .with_columns(
            from_ms=pl.max_horizontal("from_ms", "start_ms"),
            to_ms=pl.min_horizontal("to_ms", "end_ms"),
        )
        .filter(pl.col("from_ms") < pl.col("to_ms"))
        .with_columns(
            amount_micro=scaled(start + step, multiplier, one) - scaled(start, multiplier, one)
        )
    )


def _whole(spans: pl.DataFrame, boundaries: pl.Expr) -> pl.DataFrame:
    return spans.with_columns(
        **_window_edges(pl.col("first_window"), boundaries),
        covered_ms=pl.col("to_ms") - pl.col("from_ms"),
        consumption_micro="amount_micro",
    ).select("series", "position", *PIECE)


def _cut(spans: pl.DataFrame, boundaries: pl.Expr) -> pl.DataFrame:
    from_ms, to_ms, amount = pl.col("from_ms"), pl.col("to_ms"), pl.col("amount_micro")
    return (
        spans.with_columns(window=pl.int_ranges("first_window", pl.col("last_window") + 1))
        .explode("window")
        .with_columns(**_window_edges(pl.col("window"), boundaries))
        .with_columns(
            from_ms=pl.max_horizontal(from_ms, "window_start_ms"),
            to_ms=pl.min_horizontal(to_ms, "window_end_ms"),
        )
        .with_columns(
            covered_ms=to_ms - from_ms,
            consumption_micro=_share(amount, to_ms) - _share(amount, from_ms),
            readings=(to_ms == pl.col("end_ms")).cast(pl.Int64),
            index_start_micro=_index_at(from_ms),
            index_end_micro=_index_at(to_ms),
            start_estimated=_is_estimated_at(from_ms),
            end_estimated=_is_estimated_at(to_ms),
        )
        .select("series", "position", *PIECE)
    )


def _window_edges(window: pl.Expr, boundaries: pl.Expr) -> dict[str, pl.Expr]:
    return {
        "window_start_ms": boundaries.gather(window),
        "window_end_ms": boundaries.gather(window + 1),
    }


def _share(total: pl.Expr, at_ms: pl.Expr) -> pl.Expr:
    """The part of a span's total that lies before an instant. It depends on no window."""
    return scaled(total, at_ms - pl.col("start_ms"), pl.col("end_ms") - pl.col("start_ms"))


def _index_at(at_ms: pl.Expr) -> pl.Expr:
    start, end, step = pl.col("index_start_micro"), pl.col("index_end_micro"), pl.col("step_micro")
    counted = _share(step, at_ms).cast(pl.Int64)
    # Counting back from the end gives the same, unless the dial wrapped in between.
    counted_back = end - (step - counted)
    return pl.when(counted_back >= 0).then(counted_back).otherwise(start + counted)


def _is_estimated_at(at_ms: pl.Expr) -> pl.Expr:
    is_long = pl.col("end_ms") - pl.col("start_ms") > _LONGEST_MEASURED_SPAN_MS
    return (
        pl.when(at_ms == pl.col("start_ms"))
        .then("start_estimated")
        .when(at_ms == pl.col("end_ms"))
        .then("end_estimated")
        .otherwise(pl.col("start_estimated") | pl.col("end_estimated") | is_long)
    )
