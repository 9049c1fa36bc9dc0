"""Traces one figure: the readings behind it, their spans' shares, and each of its revisions."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl

from meterstream.metering.amounts import amount_from_micro, amount_text, micro_from_text
from meterstream.metering.calendar import BEGINNING_MS, END_MS
from meterstream.metering.computation.batch import trace
from meterstream.metering.computation.columns import as_frame
from meterstream.metering.computation.evaluation import Method
from meterstream.metering.computation.outputs import Outputs
from meterstream.metering.core.look_ahead import LOOK_AHEAD_READINGS
from meterstream.metering.core.records import Alert, FactKind, Table, Verdict
from meterstream.metering.core.validate import MEMORY_MS
from meterstream.metering.facts import (
    STATED_FACTS,
    ruled_index,
    ruling_value,
    ruling_word,
    timeline,
)
from meterstream.metering.inputs import SERIES, Fact, Ruling, conform, origin_text
from meterstream.metering.native import Numbers, Records
from meterstream.metering.results import schemas

_AT, _VERDICT = pl.col("at_ms"), pl.col("verdict")
_IS_KEPT, _IS_COUNTED = _VERDICT < Verdict.CONFLICT, _VERDICT <= Verdict.RETURN
_FIGURE = (*SERIES, "region", "commodity", "role", "consumption", "quality")
_RANK_FIELDS = ("estimated", "removed", "installed", "received_ms", "replaces", "start_ms")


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
    verdicts: pl.DataFrame  # from the last good reading before the window to the first after it
    edges: pl.DataFrame  # each boundary that lies inside a span, with the readings on either side
    alerts: pl.DataFrame  # those that touch a span of the window
    stages: list[Stage]


def explain(
    readings: pl.DataFrame,
    facts: pl.DataFrame,
    method: Method,
    window_ms: range,
    now_ms: int,
    closed_at: int | None = None,
) -> Explanation:
    """Trace a window of any length, from one meter's readings and `STATED_FACTS`.

    Both need a column `arrival`, in any unit that ascends. The window closed at the arrival
    `closed_at`, or is still open if that is None.
    """
    start_ms = window_ms.start
    # A finding names its reading by origin, so make those unique. Their order breaks ties.
    readings = readings.sort("origin_prefix", "origin_number", nulls_last=[True, False])
    readings = readings.with_columns(origin=origin_text(), origin_number=pl.int_range(pl.len()))
    advanced, outputs = trace(readings, facts, method, _around(window_ms), now_ms=now_ms)
    rows = _rows(advanced.rows, outputs, window_ms)
    good_ms = pl.when(_IS_KEPT).then(_AT)
    verdicts = _verdicts(advanced.findings, outputs, readings, facts, method).with_columns(
        from_ms=good_ms.filter(window_ms.start >= _AT).max().fill_null(start_ms).over("series"),
        to_ms=good_ms.filter(window_ms.stop <= _AT).min().fill_null(END_MS).over("series"),
    )
    start = pl.col("start_ms")
    reaches_in = (start < window_ms.stop) & (window_ms.start < _AT)
    is_near = pl.when(start.is_null()).then(_AT.is_between("from_ms", "to_ms"))
    near = verdicts.filter(is_near.otherwise(reaches_in))
    stages = []
    if closed_at is not None:
        watched = _watched(readings, verdicts)
        stages = list(_stages(readings, facts, method, window_ms, closed_at, watched))
    alerts = _alerts(advanced.findings, outputs, near)
    return Explanation(window_ms, rows, near, _edges(near, rows, window_ms), alerts, stages)


def _around(window_ms: range) -> Numbers:
    """Boundaries with only this window between them. Its figure does not depend on the others."""
    return np.array([BEGINNING_MS, window_ms.start, window_ms.stop, END_MS])


def _rows(rows: Records, outputs: Outputs, window_ms: range) -> pl.DataFrame:
    rows = rows.compress(rows["start_ms"] == window_ms.start)
    schema = schemas(outputs.calendar.timezone)["consumption"]
    return as_frame(outputs.consumption(rows), schema).with_columns(series=rows["series"].copy())


def _verdicts(
    findings: Records, outputs: Outputs, readings: pl.DataFrame, facts: pl.DataFrame, method: Method
) -> pl.DataFrame:
    """Each reading that is no repeat, with the core's verdict and the good reading before it."""
    series = outputs.series.frame()
    given = readings.select(
        "origin_number", "origin", *_RANK_FIELDS, read_micro="index_micro", read_unit="unit"
    )
    corrections, directions = (
        timeline(facts, fact, series).rename({"from_ms": "at_ms", "value": fact.value})
        for fact in (Fact.RULING, Fact.DIRECTION)
    )
    verdicts = (
        _judged(findings, outputs)
        .join(given, on="origin_number", maintain_order="left")
        .join(corrections, on=("series", "at_ms"), how="left", maintain_order="left")
        .join_asof(directions, on="at_ms", by="series", check_sortedness=False)
    )
    # A reading that lost to one of the same rank can only be a stale copy.
    has_equal = (_VERDICT != Verdict.SUPERSEDED).any().over("series", "at_ms", *_RANK_FIELDS)
    kept_ms, kept_micro = (pl.when(_IS_KEPT).then(name) for name in ("at_ms", "index_micro"))
    return verdicts.with_columns(
        ruling=_own_ruling(),
        is_struck=pl.col("origin_number").is_in(_struck(verdicts, readings, facts, method)),
        is_stale=(_VERDICT == Verdict.SUPERSEDED) & has_equal,
        before_ms=pl.col("start_ms").fill_null(kept_ms.shift().forward_fill().over("series")),
        before_micro=kept_micro.shift().forward_fill().over("series"),
    )


def _own_ruling() -> pl.Expr:
    """The correction that decided a reading, given the last one of its instant."""
    ruling, is_voided = pl.col("ruling"), _VERDICT == Verdict.VOIDED
    named_micro = micro_from_text(ruled_index(ruling))
    is_anothers = (named_micro != pl.col("index_micro")) & (named_micro != pl.col("read_micro"))
    index = amount_text(amount_from_micro(pl.col("read_micro")))
    return (
        pl.when(is_anothers & is_voided & (ruling_word(ruling) == Ruling.VOID))
        .then(ruling_value(pl.lit(Ruling.VOID.value), index))  # after `void 112` came `void 115`
        .when(~is_anothers.fill_null(False) | is_voided)
        .then(ruling)
    )


def _judged(findings: Records, outputs: Outputs) -> pl.DataFrame:
    found = findings.compress(
        (findings["table"] == Table.KEPT) | (findings["table"] == Table.REJECTED)
    )
    names = outputs.series.columns(found["series"], found["unit"])
    numbers = pl.from_numpy(found).select(
        "series", "at_ms", "index_micro", "origin_number", verdict="kind", step_micro="other_micro"
    )
    named = numbers.with_columns(**{name: texts.series() for name, texts in names.items()})
    return named.sort("series", "at_ms", maintain_order=True)


def _struck(
    verdicts: pl.DataFrame, readings: pl.DataFrame, facts: pl.DataFrame, method: Method
) -> list[int]:
    """The readings whose steps were struck under rule 5.

    The core lists both a struck step and a real jump as `jump`. So run it again with strikes
    forbidden: the jumps that then count are the struck ones.
    """
    jumps = verdicts.filter(_VERDICT == Verdict.JUMP)
    if jumps.is_empty():
        return []
    spared = jumps.select(
        "meter",
        "register",
        fact=pl.lit(FactKind.EXPIRED_STRIKE.name.lower()),
        valid_from_ms=_AT,
        valid_to_ms=END_MS,
        applies_from_ms=BEGINNING_MS,
    )
    stated = pl.concat(conform(some, STATED_FACTS) for some in (facts, spared))
    advanced, outputs = trace(readings, stated, method)
    counted = _judged(advanced.findings, outputs).filter(_IS_COUNTED)
    return jumps.join(counted, on="origin_number", how="semi")["origin_number"].to_list()


def _edges(verdicts: pl.DataFrame, rows: pl.DataFrame, window_ms: range) -> pl.DataFrame:
    counted = verdicts.filter(_IS_COUNTED).join(
        rows.select("series", "index_start", "index_end"), on="series", maintain_order="left"
    )
    return pl.concat(
        counted.filter(pl.col("before_ms") < edge_ms, edge_ms < _AT).with_columns(
            edge=pl.lit(edge),
            edge_ms=pl.lit(edge_ms, pl.Int64),
            edge_micro=pl.col(f"index_{edge}").to_physical().cast(pl.Int64),
        )
        for edge, edge_ms in (("start", window_ms.start), ("end", window_ms.stop))
    )


def _alerts(findings: Records, outputs: Outputs, near: pl.DataFrame) -> pl.DataFrame:
    found = findings.compress(findings["table"] == Table.ALERTS)
    alerts = outputs.frame("alerts", found).hstack(
        pl.from_numpy(found).select("series", "at_ms", "other_ms", alert="kind")
    )
    # A surge starts at the reading before its span. The others start at a reading that ends one.
    starts_span = pl.col("alert").is_in([Alert.SURGE.value, Alert.EXPIRED.value])
    has_begun = pl.when(starts_span).then(pl.col("to_ms") > _AT).otherwise(pl.col("to_ms") >= _AT)
    lasts = (pl.col("other_ms") > pl.col("from_ms")) | (pl.col("from_ms") == _AT)
    reaches = near.select("series", "from_ms", "to_ms").unique()
    return alerts.join(reaches, on="series").filter(has_begun, lasts).sort("series", "at_ms")


def _watched(readings: pl.DataFrame, verdicts: pl.DataFrame) -> pl.Series:
    """The arrivals of readings whose effect on the figure a later arrival may undo.

    Those are the readings in or near the window's look-ahead, and those that arrive out of order
    while a strike is possible. Any other can only strike a step or change the unit, and that lasts.
    """

    def last_relevant_ms(reach_ms: int) -> int:
        # A verdict waits for 12 readings, and depends on the verdicts of 12 more.
        beyond = (pl.col("to_ms") < _AT - reach_ms).cum_sum().over("series")
        return verdicts.filter(beyond <= 2 * LOOK_AHEAD_READINGS).select(_AT.max()).item() or 0

    is_overtaken = (_AT.cum_max().shift() >= _AT).over("register") & (
        last_relevant_ms(MEMORY_MS) >= _AT
    )
    arrived = readings.sort("arrival", "at_ms")
    return arrived.filter((last_relevant_ms(0) >= _AT) | is_overtaken)["arrival"]


def _stages(
    readings: pl.DataFrame,
    facts: pl.DataFrame,
    method: Method,
    window_ms: range,
    closed_at: int,
    watched: pl.Series,
) -> Iterator[Stage]:
    """Find each arrival after the window's close that changed its figure.

    The figure is computed at each `watched` arrival and each fact. A change between those is never
    undone, so a binary search finds it.
    """
    arrival = pl.col("arrival")
    arrivals = pl.concat([readings["arrival"], facts["arrival"].cast(pl.Int64)])
    moments = pl.Series([closed_at - 1, *arrivals.filter(arrivals >= closed_at).unique().sort()])
    is_watched = moments.is_in(watched.implode()) | moments.is_in(facts["arrival"].to_list())

    @cache
    def rows_at(place: int) -> pl.DataFrame:
        known = [rows.filter(arrival <= moments[place]) for rows in (readings, facts)]
        advanced, outputs = trace(known[0], known[1], method, _around(window_ms), lists_kept=False)
        return _rows(advanced.rows, outputs, window_ms)

    def changes(first: int, last: int) -> Iterator[int]:
        differs = not rows_at(first).select(_FIGURE).equals(rows_at(last).select(_FIGURE))
        if last - first > 1 and (differs or is_watched[first + 1 : last + 1].any()):
            middle = (first + last) // 2
            yield from changes(first, middle)
            yield from changes(middle, last)
        elif differs:
            yield last

    yield Stage(closed_at, rows_at(0), readings.clear(), facts.clear())
    for place in changes(0, len(moments) - 1):
        is_new = arrival == moments[place]
        yield Stage(moments[place], rows_at(place), readings.filter(is_new), facts.filter(is_new))
