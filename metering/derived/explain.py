"""Traces one figure: the readings behind it, the shares of their spans, and how it came to be."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from meterstream.metering.carry import CARRY
from meterstream.metering.evaluation import Evaluation, Method
from meterstream.metering.facts import without_repeats
from meterstream.metering.inputs import SERIES
from meterstream.metering.judging import is_kept
from meterstream.metering.rules import WITNESSES, Verdict

_AT = pl.col("at_ms")
_FIGURE = (*SERIES, "region", "consumption", "quality")


@dataclass(frozen=True)
class Stage:
    """The window's rows once some records had arrived. The first stage is the window's close."""

    arrival: int
    rows: pl.DataFrame
    readings: pl.DataFrame
    facts: pl.DataFrame


@dataclass(frozen=True)
class Explanation:
    window_ms: range
    rows: pl.DataFrame
    findings: pl.DataFrame  # from the last good reading before the window to the first after it
    edges: pl.DataFrame  # each boundary that lies inside a span, with the readings on either side
    stages: list[Stage]


def explain(
    readings: pl.DataFrame, facts: pl.DataFrame, method: Method, at_ms: int, closed_at: int | None
) -> Explanation:
    """The window that holds an instant, from one meter's readings and `STATED_FACTS`.

    Both have an `arrival`, in any unit that ascends. The window closed at `closed_at`, if at all.
    """
    start_ms = method.calendar.floor(at_ms)
    window_ms = range(start_ms, method.calendar.ceiling(start_ms + 1))
    evaluation = _evaluate(readings, facts, method)
    findings, rows = evaluation.findings(), _rows(evaluation, window_ms)
    good_ms = pl.when(is_kept()).then(_AT)
    before_ms = good_ms.filter(window_ms.start >= _AT).max().fill_null(window_ms.start)
    after_ms = good_ms.filter(window_ms.stop <= _AT).min().fill_null(_AT.max())
    near = findings.filter(_AT.is_between(before_ms, after_ms).over(SERIES))
    # No reading changes a verdict that lies more than its witnesses before it.
    bearing = findings.filter(((after_ms < _AT).cum_sum() <= 2 * WITNESSES).over(SERIES))
    last_ms = bearing.select(_AT.max()).item() or 0
    stages = (
        [] if closed_at is None else _stages(readings, facts, method, window_ms, closed_at, last_ms)
    )
    return Explanation(window_ms, rows, near, _edges(near, rows, window_ms), list(stages))


def _evaluate(readings: pl.DataFrame, facts: pl.DataFrame, method: Method) -> Evaluation:
    series = readings.select(SERIES).unique().sort(SERIES).with_row_index("series")
    numbered = readings.join(series, on=SERIES)
    return Evaluation(series, numbered, without_repeats(facts), CARRY.to_frame(), method)


def _rows(evaluation: Evaluation, window_ms: range) -> pl.DataFrame:
    rows = evaluation.results(window_ms.stop).consumption
    return rows.filter(pl.col("window_start").to_physical() == window_ms.start).sort(SERIES)


def _edges(findings: pl.DataFrame, rows: pl.DataFrame, window_ms: range) -> pl.DataFrame:
    booked = findings.filter(is_kept()).with_columns(
        before_ms=_AT.shift(), before_micro=pl.col("index_micro").shift()
    )
    booked = booked.filter(pl.col("verdict") == Verdict.GOOD.value).join(
        rows.select(*SERIES, "index_start", "index_end"), on=SERIES
    )
    return pl.concat(
        booked.filter(pl.col("before_ms") < edge_ms, edge_ms < _AT).with_columns(
            edge=pl.lit(edge), edge_ms=pl.lit(edge_ms, pl.Int64), index=f"index_{edge}"
        )
        for edge, edge_ms in (("start", window_ms.start), ("end", window_ms.stop))
    )


def _stages(
    readings: pl.DataFrame,
    facts: pl.DataFrame,
    method: Method,
    window_ms: range,
    closed_at: int,
    last_ms: int,
) -> Iterator[Stage]:
    arrival = pl.col("arrival")
    bearing = pl.concat([readings.filter(last_ms >= _AT)["arrival"], facts["arrival"]])
    shown = None
    for moment in [closed_at - 1, *bearing.filter(bearing >= closed_at).unique().sort()]:
        known = _evaluate(
            readings.filter(arrival <= moment), facts.filter(arrival <= moment), method
        )
        rows = _rows(known, window_ms)
        if shown is None:
            yield Stage(closed_at, rows, readings.clear(), facts.clear())
        elif not rows.select(_FIGURE).equals(shown.select(_FIGURE)):
            yield Stage(
                moment, rows, readings.filter(arrival == moment), facts.filter(arrival == moment)
            )
        shown = rows
