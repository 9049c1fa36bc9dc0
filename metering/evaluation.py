"""The one function from readings to consumption. The batch and the stream both call it."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, field
from datetime import time
from typing import Any, Self

import polars as pl

from meterstream.metering import rules
from meterstream.metering.amounts import amount_from_micro, micro_from_text
from meterstream.metering.booking import PIECE, Gaps, book, merge
from meterstream.metering.calendar import END_MS, Calendar
from meterstream.metering.carry import carried_pieces, carried_rows, carries_at, mark_cuts
from meterstream.metering.facts import in_force, rulings, timeline
from meterstream.metering.inputs import REJECTED, SERIES, Fact, Reason
from meterstream.metering.judging import is_kept, with_verdicts
from meterstream.metering.lineup import line_up
from meterstream.metering.results import Results, schemas
from meterstream.metering.rows import consumption_rows
from meterstream.metering.rules import Verdict
from meterstream.metering.screening import as_rejected
from meterstream.metering.totals import totals_of

_WINDOW = ("series", "window_start_ms")

REASONS = {
    Verdict.CONFLICT.value: Reason.CONFLICT.value,
    Verdict.TOO_LOW.value: Reason.TOO_LOW.value,
    Verdict.TOO_HIGH.value: Reason.TOO_HIGH.value,
    Verdict.REFUTED_JUMP.value: Reason.JUMP.value,
}
BREAKS = {
    verdict.value: verdict.name.lower()
    for verdict in (Verdict.RESTART, Verdict.JUMP, Verdict.GAP, Verdict.RULED)
}


@dataclass(frozen=True)
class Method:
    """The settings on which the figures depend."""

    calendar: Calendar = field(default_factory=Calendar)
    judging: bool = True
    gaps: Gaps = "share"

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """The inverse of `options`."""
        day_start = time.fromisoformat(options["day-start"])
        calendar = Calendar(options["window"], options["timezone"], day_start)
        return cls(calendar, options["judging"] == "on", options["gaps"])

    def options(self) -> dict[str, str]:
        """Each setting as text, under the name of its option."""
        return {
            "window": self.calendar.window,
            "timezone": self.calendar.timezone,
            "day-start": f"{self.calendar.day_start:%H:%M}",
            "judging": "on" if self.judging else "off",
            "gaps": self.gaps,
        }


@dataclass(frozen=True)
class Tally:
    """What became of readings. Each is counted in exactly one of these."""

    used: int = 0
    repeated: int = 0
    rejected: int = 0

    def __add__(self, other: Self) -> Self:
        return type(self)(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def __sub__(self, other: Self) -> Self:
        return type(self)(*(a - b for a, b in zip(astuple(self), astuple(other), strict=True)))


class Evaluation:
    """Some series, judged and booked. The order of `readings` does not matter.

    `series` numbers the series and names them. `readings` are screened and bear those numbers.
    `facts` are `STATED_FACTS`. A series with a carry must have only readings that are newer
    than it, and its results then start at the carry's good reading.
    """

    def __init__(
        self,
        series: pl.DataFrame,
        readings: pl.DataFrame,
        facts: pl.DataFrame,
        carries: pl.DataFrame,
        method: Method,
    ) -> None:
        self._series, self._carries, self._method = series.sort("series"), carries, method
        self._calendar, self._multipliers = (
            method.calendar,
            timeline(facts, Fact.MULTIPLIER, series),
        )
        self._regions = timeline(facts, Fact.REGION, series)
        self._lineup = line_up(carried_rows(carries), readings, rulings(facts, series))
        judged = with_verdicts(
            _with_moduli(self._lineup.rows, timeline(facts, Fact.MODULUS, series)),
            carries.select("series", "pace", "is_first"),
            rules.judge if method.judging else rules.take_as_read,
        )
        self.judged = _with_region_so_far(judged)
        self._kept = self.judged.filter(is_kept()).with_columns(region="region_so_far")
        self._pieces: pl.DataFrame | None = None

    def results(self, until_ms: int = END_MS) -> Results:
        """The windows that end by an instant, and what else has happened by then."""
        return self._results(self._windows(until_ms), until_ms)

    def revise(
        self, until_ms: int, earlier: Self, earlier_until_ms: int
    ) -> tuple[Results, Results]:
        """An earlier evaluation's results and ours, less windows that are the same in both.

        Both must be of the same series. Their totals are those of the windows that are left.
        """
        old, new = earlier._windows(earlier_until_ms), self._windows(until_ms)
        was_due = new["window_end_ms"] <= earlier_until_ms
        shared = new.filter(was_due)
        if shared.select(_WINDOW).equals(old.select(_WINDOW)):
            differs = pl.any_horizontal(pl.col(name).ne_missing(old[name]) for name in PIECE)
            changed = shared.select(differs).to_series()
            old, new = (
                old.filter(changed),
                pl.concat([shared.filter(changed), new.filter(~was_due)]),
            )
        return earlier._results(old, earlier_until_ms), self._results(new, until_ms)

    def _results(self, windows: pl.DataFrame, until_ms: int) -> Results:
        consumption = consumption_rows(self._named(windows), self._calendar)
        return Results(
            consumption,
            totals_of(consumption),
            self._rejected(until_ms),
            self._breaks(until_ms),
            self._silences(until_ms),
        )

    def tally(self) -> Tally:
        """Carried readings count too, so compare only tallies that start from the same carries."""
        rejected = len(self.judged) - len(self._kept) + len(self._lineup.dropped)
        return Tally(len(self._kept), self._lineup.repeated, rejected)

    def findings(self) -> pl.DataFrame:
        """Every distinct reading in order, with its `verdict`, or the `reason` why it got none."""
        dropped = self._lineup.dropped.drop("position", "received_ms", strict=False)
        rows = pl.concat([self.judged, dropped], how="diagonal")
        return self._named(rows.sort("series", "at_ms", maintain_order=True))

    def first_readings(self, until_ms: int) -> int:
        """How many series start here by then, with nothing to be subtracted from."""
        return int((self.judged["is_first"] & (self.judged["at_ms"] <= until_ms)).sum())

    def carries_at(self, cuts_ms: pl.Series) -> pl.DataFrame:
        """A carry for each series and cut, if the series has readings since the cut before."""
        marks = mark_cuts(cuts_ms, self.judged, self._lineup.dropped)
        self._pieces = self._book(marks["good"].drop_nulls())  # they serve the results as well
        return carries_at(marks, self.judged, self._pieces)

    def _book(self, stops: pl.Series) -> pl.DataFrame:
        booked = book(self._kept, stops, self._multipliers, self._calendar, self._method.gaps)
        if self._carries.is_empty():
            return booked
        return carried_pieces(self._carries, self.judged).merge_sorted(booked, "position")

    def _named(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.hstack(
            self._series.select(SERIES)[
                self._series["series"].search_sorted(rows["series"], "left")
            ]
        )

    def _windows(self, until_ms: int) -> pl.DataFrame:
        if self._pieces is None:
            self._pieces = self._book(pl.Series(dtype=pl.UInt32))
        windows = merge(self._pieces, *_WINDOW).filter(pl.col("window_end_ms") <= until_ms)
        if not self._regions.is_empty():
            stated = in_force(windows, self._regions, "from_ms")
            windows = windows.with_columns(region=pl.lit(stated).fill_null(pl.col("region")))
        return windows

    def _rejected(self, until_ms: int) -> pl.DataFrame:
        if len(self._kept) == len(self.judged) and self._lineup.dropped.is_empty():
            return REJECTED.to_frame()
        reason = pl.col("verdict").replace_strict(REASONS, return_dtype=pl.String)
        refused = self.judged.filter(~is_kept()).with_columns(reason=reason)
        rows = pl.concat([refused, self._lineup.dropped], how="diagonal")
        return as_rejected(self._named(rows.filter(pl.col("at_ms") <= until_ms)), self._calendar)

    def _breaks(self, until_ms: int) -> pl.DataFrame:
        schema = schemas(self._calendar.timezone)["breaks"]
        after = (self._kept["verdict"] >= min(BREAKS)).arg_true()
        if after.is_empty():
            return schema.to_frame()
        before = self._kept[after - 1].select(before_ms="at_ms", before_micro="index_micro")
        rows = self._kept[after].hstack(before).filter(pl.col("at_ms") <= until_ms)
        return (
            self._named(rows)
            .with_columns(
                kind=pl.col("verdict").replace_strict(BREAKS, return_dtype=pl.String),
                at_before=self._calendar.moment(pl.col("before_ms")),
                index_before=amount_from_micro(pl.col("before_micro")),
                at_after=self._calendar.moment(pl.col("at_ms")),
                index_after=amount_from_micro(pl.col("index_micro")),
            )
            .select(schema.names())
        )

    def _silences(self, until_ms: int) -> pl.DataFrame:
        schema, at_ms = schemas(self._calendar.timezone)["silences"], pl.col("at_ms")
        if self._kept.is_empty():
            return schema.to_frame()
        following = pl.col("verdict").shift(-1, fill_value=Verdict.FIRST.value)
        ends = self._kept.select((following != Verdict.GOOD.value).arg_true()).to_series()
        after = self._kept.select("series", "at_ms")[(ends + 1).clip(None, len(self._kept) - 1)]
        resumes = (pl.lit(after["series"]) == pl.col("series")) & (
            pl.lit(ends) + 1 < len(self._kept)
        )
        rows = self._kept[ends].with_columns(resumed_ms=pl.when(resumes).then(after["at_ms"]))
        rows = rows.filter(at_ms.ne_missing(pl.col("resumed_ms")), at_ms <= until_ms)
        if rows.is_empty():
            return schema.to_frame()
        return (
            self._named(rows)
            .with_columns(
                last_at=self._calendar.moment(at_ms),
                last_index=amount_from_micro(pl.col("index_micro")),
                resumed_at=self._calendar.moment(pl.col("resumed_ms")),
            )
            .select(schema.names())
        )


def _with_moduli(rows: pl.DataFrame, moduli: pl.DataFrame) -> pl.DataFrame:
    if moduli.is_empty():
        return rows.with_columns(modulus_micro=pl.lit(None, pl.Int64))
    moduli = moduli.with_columns(value=micro_from_text(pl.col("value")).cast(pl.Int64))
    return rows.with_columns(modulus_micro=in_force(rows, moduli, "at_ms"))


def _with_region_so_far(judged: pl.DataFrame) -> pl.DataFrame:
    """For a kept reading, the region that the latest kept reading to name one has named."""
    if judged["region"].null_count() in (0, len(judged)):
        return judged.with_columns(region_so_far="region")
    named = pl.when(is_kept()).then("region")
    return judged.with_columns(region_so_far=named.forward_fill().over("series"))
