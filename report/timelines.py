"""Totals and meters over time, cut to a budget of cells. Amounts stay exact, as text."""

from typing import Any

import polars as pl

from meterstream.metering.calendar import END_MS, LONGEST_MS, Calendar, moment_text
from meterstream.metering.inputs import SERIES
from meterstream.metering.results import QUALITIES, as_text

View = dict[str, Any]

_MEASURE = ("commodity", "register", "unit")
_MOST_MEASURES, _MOST_REGIONS, _FEWEST_WINDOWS = 12, 300, 48
_START_MS = pl.col("window_start").to_physical()


def totals_view(totals: pl.DataFrame, calendar: Calendar, cells: int) -> View:
    """A line for each region of each commodity, register and unit, after one for all its regions.

    Rows also have `complete`, and `was`, which is null unless revised. They may have `expected`.
    """
    measures = totals.group_by(_MEASURE).agg(size=pl.sum_horizontal(QUALITIES).sum())
    measures = measures.sort("size", *_MEASURE, descending=[True, False, False, False])
    kept = totals.join(measures.head(_MOST_MEASURES), on=_MEASURE, how="semi")
    rows = pl.concat([_over_regions(kept), kept], how="diagonal_relaxed")
    lines = rows.group_by(*_MEASURE, "region").agg(
        sum=pl.sum("consumption"), size=pl.sum_horizontal(QUALITIES).max()
    )
    is_whole = pl.col("region").is_null()
    drawn = lines.sort(is_whole, "size", "region", descending=[True, True, False])
    drawn = drawn.head(_MOST_REGIONS + len(measures.head(_MOST_MEASURES))).drop("size")
    axis = _axis(rows, calendar, _windows(cells, len(drawn)))
    counts = [name for name in (*QUALITIES, "expected") if name in kept.columns]
    points = _points(
        rows.join(drawn, on=(*_MEASURE, "region"), how="semi", nulls_equal=True),
        axis,
        (*_MEASURE, "region"),
        ("consumption", "was", "complete", *counts),
    )
    drawn = as_text(drawn).join(points, on=(*_MEASURE, "region"), how="left", nulls_equal=True)
    by_measure = drawn.sort("region").partition_by(_MEASURE, as_dict=True, include_key=False)
    return {
        "axis": axis["label"].to_list(),
        "since": totals.select(moment_text(pl.min("window_start"))).item(),
        "measures": [
            dict(zip(_MEASURE, measure, strict=True), lines=by_measure[measure].to_dicts())
            for measure in measures.head(_MOST_MEASURES).select(_MEASURE).rows()
        ],
        "measures_left_out": len(measures[_MOST_MEASURES:]),
        "regions_left_out": len(lines) - len(drawn),
    }


def meters_view(rows: pl.DataFrame, calendar: Calendar, cells: int, span: pl.DataFrame) -> View:
    """A line for each series in `rows`, which have `was`. The axis ends where `span` does."""
    lines = rows.group_by(SERIES).agg(region=pl.col("region").get(_START_MS.arg_max()))
    axis = _axis(span, calendar, _windows(cells, len(lines)))
    points = _points(rows, axis, SERIES, ("consumption", "was", "quality", "index_end"))
    lines = lines.join(points, on=SERIES, how="left").sort(SERIES)
    return {"axis": axis["label"].to_list(), "lines": lines.to_dicts()}


def earliest_drawn_ms(span: pl.DataFrame, calendar: Calendar, cells: int, lines: int) -> int:
    """`meters_view` draws no earlier window, if it has at least so many lines."""
    starts_ms = _axis(span, calendar, _windows(cells, lines))["start_ms"]
    return int(starts_ms[0]) if len(starts_ms) else END_MS


def _windows(cells: int, lines: int) -> int:
    return max(_FEWEST_WINDOWS, cells // max(1, lines))


def _over_regions(totals: pl.DataFrame) -> pl.DataFrame:
    # Not `expected`: a meter that has never reported is expected in every total of its region.
    was = pl.coalesce("was", "consumption").sum()
    return totals.group_by(*_MEASURE, "window_start").agg(
        pl.sum("consumption", *QUALITIES),
        pl.col("complete").all(),
        was=pl.when(pl.col("was").is_not_null().any()).then(was),
    )


def _axis(rows: pl.DataFrame, calendar: Calendar, most: int) -> pl.DataFrame:
    """The newest windows, those without a row too: a hole must show as one."""
    starts_ms = pl.Series(dtype=pl.Int64)
    if len(rows):
        first_ms, last_ms = rows.select(_START_MS.min(), last=_START_MS.max()).row(0)
        from_ms = max(first_ms, last_ms - most * LONGEST_MS[calendar.window])
        starts_ms = calendar.boundaries(from_ms, last_ms)[1:-1].tail(most)
    axis = starts_ms.to_frame("start_ms").with_row_index("at")
    return axis.with_columns(label=moment_text(calendar.moment(pl.col("start_ms"))))


def _points(
    rows: pl.DataFrame, axis: pl.DataFrame, line: tuple[str, ...], values: tuple[str, ...]
) -> pl.DataFrame:
    """For each line, a list of each value, and of the places `at` which they stand on the axis."""
    placed = rows.select(*line, *values, start_ms=_START_MS).join(axis, on="start_ms")
    return as_text(placed.sort("at")).group_by(line).agg("at", *values)
