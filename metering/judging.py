"""Judges whole columns. Only the readings near an irregularity go through the rules one by one."""

from collections.abc import Callable, Iterator, Sequence

import polars as pl

from meterstream.metering.calendar import HOUR_MS
from meterstream.metering.lineup import starts_series
from meterstream.metering.rules import (
    LONGEST_SPAN_MS,
    WITNESSES,
    Reading,
    Standing,
    Verdict,
    speed_micro_per_hour,
)

Judge = Callable[[Reading, Sequence[Reading], Standing], tuple[Verdict, int]]

_FIRST_REJECTION = Verdict.CONFLICT.value
_FINDINGS = pl.Schema(
    {"position": pl.UInt32, "verdict": pl.Int8, "step_micro": pl.Int64, "speed": pl.Float64}
)


def is_kept() -> pl.Expr:
    return pl.col("verdict") < _FIRST_REJECTION


def with_verdicts(rows: pl.DataFrame, resumed: pl.DataFrame, judge: Judge) -> pl.DataFrame:
    """Add `position`, `verdict`, `step_micro` and `speed` (millionths an hour) to lined-up rows.

    `resumed` has the `pace` and `is_first` of each series whose first row is a carried one.
    That row's speed is its pace, so a series' pace is always its greatest speed so far.
    """
    index, starts = pl.col("index_micro"), pl.col("starts")
    rows = rows.with_row_index("position").with_columns(
        starts=starts_series(), step_micro=index.diff(), span_ms=pl.col("at_ms").diff()
    )
    firsts = rows.filter(starts).select("position", "series")
    firsts = firsts.join(resumed, on="series", how="left", maintain_order="left")
    plain = (
        pl.col("span_ms").is_between(1, LONGEST_SPAN_MS)
        & pl.col("step_micro").is_between(0, index.shift())
        & ~pl.col("installed")
        & pl.col("ruling").is_null()
    )
    speed = pl.col("step_micro").cast(pl.Float64) * HOUR_MS / pl.col("span_ms").clip(HOUR_MS)
    rows = rows.with_columns(
        verdict=pl.when(starts)
        .then(Verdict.FIRST.value)
        .otherwise(Verdict.GOOD.value)
        .cast(pl.Int8),
        speed=speed,
        odd=~starts & ~plain,
        is_first=False,
    )
    rows = _overwritten(
        rows,
        firsts.select(
            "position",
            speed=pl.col("pace").fill_null(0.0),
            is_first=pl.col("is_first").fill_null(True),
        ),
    )
    if rows["odd"].any():
        irregular = rows.filter(
            pl.col("series").is_in(rows["series"].filter(rows["odd"]).implode())
        )
        columns = list(zip(*_Walk(irregular, judge), strict=True))
        findings = pl.DataFrame(columns, _FINDINGS, orient="col")
        places = irregular["position"].gather(findings["position"])
        rows = _overwritten(rows, findings.with_columns(places))
    return rows.drop("starts", "span_ms", "odd")


def _overwritten(rows: pl.DataFrame, changes: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(
        rows[column.name].scatter(changes["position"], column)
        for column in changes.drop("position")
    )


def _may_meet_objection() -> pl.Expr:
    """Whether a later reading could speak against this one, were the one before it good."""
    index = pl.col("index_micro")
    floor = pl.when(pl.col("modulus_micro").is_null()).then(index.shift()).otherwise(0)
    return pl.any_horizontal(
        index.shift(-ahead).is_between(floor, index, closed="left")
        & (pl.col("series").shift(-ahead) == pl.col("series"))
        for ahead in range(1, WITNESSES + 1)
    )


class _Walk:
    """Visits each suspect reading, and those after it until one is kept.

    What it skips is a plain step from a good reading with no objector, which every rule passes.
    """

    def __init__(self, rows: pl.DataFrame, judge: Judge) -> None:
        self._judge = judge
        fields = (rows[name].to_list() for name in Reading.__struct_fields__)
        self._readings, self._speeds = list(map(Reading, *fields)), rows["speed"].to_list()
        self._is_first = set(rows["is_first"].arg_true())
        self._starts = [*rows["starts"].arg_true(), len(rows)]
        suspect = (pl.col("odd") | _may_meet_objection()) & ~pl.col("starts")
        self._suspects = rows.select(suspect.arg_true()).to_series().to_list()[::-1]

    def __iter__(self) -> Iterator[tuple[int, int, int, float]]:
        for start, end in zip(self._starts, self._starts[1:], strict=False):
            yield from self._series(start, end)

    def _series(self, start: int, end: int) -> Iterator[tuple[int, int, int, float]]:
        pace, unjudged = 0.0, start
        while self._suspects and self._suspects[-1] < end:
            if (suspect := self._suspects.pop()) < unjudged:
                continue
            pace = max([pace, *self._speeds[unjudged:suspect]])
            good = self._readings[suspect - 1]
            past = Standing(good, suspect - 1 in self._is_first, pace)
            for row in range(suspect, end):
                reading, *following = self._readings[row : min(row + 1 + WITNESSES, end)]
                verdict, step_micro = self._judge(reading, following, past)
                speed = speed_micro_per_hour(step_micro, reading.at_ms - good.at_ms)
                yield row, verdict, step_micro, speed
                pace, unjudged = max(pace, speed), row + 1
                if verdict < _FIRST_REJECTION:
                    break
