"""A partition's time, read from its log alone: when windows close and when figures are settled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from meterstream.metering.calendar import BEGINNING_MS, DAY_MS, Calendar
from meterstream.metering.screening import EARLIEST_MS, LATEST_MS
from meterstream.metering.settings import Settings


@dataclass(frozen=True)
class Tick:
    offset: int
    clock_ms: int | None = None  # None leaves the clock alone
    flush: bool = False  # publish the open windows too


@dataclass(frozen=True)
class Settlement:
    """A point in the log at which the figures are brought up to date, before its own record."""

    offset: int
    clock_ms: int
    closed_ms: int
    flush: bool = False


def cut_calendar(calendar: Calendar) -> Calendar:
    """Carries are cut once a day, or once a window where that is longer."""
    return calendar if calendar.window == "month" else replace(calendar, window="day")


def newest_cut_ms(closed_ms: int, settings: Settings) -> int:
    if closed_ms == BEGINNING_MS:
        return BEGINNING_MS
    return cut_calendar(settings.calendar).floor(closed_ms)


def horizon_ms(closed_ms: int, settings: Settings) -> int:
    """The oldest cut that is kept. The readings up to it live on only in carries."""
    if closed_ms == BEGINNING_MS:
        return BEGINNING_MS
    return newest_cut_ms(closed_ms - settings.retention.longest_ms, settings)


def next_close_ms(closed_ms: int, settings: Settings) -> int:
    """The instant that the clock must pass to close another window."""
    return settings.calendar.later(settings.calendar.ceiling(closed_ms + 1), settings.grace)


class Passage:
    """What a stretch of the log does to the clock.

    `readings` have `offset`, `timestamp_ms`, `at_ms` and `received_ms`, and ascend in offset.
    """

    def __init__(
        self,
        readings: pl.DataFrame,
        ticks: Sequence[Tick],
        clock_ms: int,
        closed_ms: int,
        settings: Settings,
    ) -> None:
        self._ticks, self._settings = ticks, settings
        stated_ms = pl.col("received_ms").fill_null(pl.col("at_ms"))
        times = readings.select("offset", clock_ms=pl.min_horizontal(stated_ms, "timestamp_ms"))
        if moves := [(tick.offset, tick.clock_ms) for tick in ticks if tick.clock_ms is not None]:
            times = times.merge_sorted(pl.DataFrame(moves, times.schema, orient="row"), "offset")
        advances = _rises(times, "clock_ms", max(clock_ms, EARLIEST_MS - 2 * DAY_MS))
        advances = advances.with_columns(pl.col("clock_ms").clip(None, LATEST_MS))
        closed = _closed_by(advances["clock_ms"], settings)
        closes = _rises(advances.select("offset", closed_ms=closed), "closed_ms", closed_ms)
        self._clock = _Steps(advances["offset"], clock_ms, advances["clock_ms"])
        self._closed = _Steps(closes["offset"], closed_ms, closes["closed_ms"])
        self.clock_ms: int = self._clock.values[-1]

    def closed_ms(self, offset: pl.Expr) -> pl.Expr:
        """Up to when the windows are closed as the record at an offset is admitted."""
        return self._closed.at(offset)

    def clock_at(self, offset: pl.Expr) -> pl.Expr:
        """The clock as the record at an offset is admitted."""
        return self._clock.at(offset)

    def offset_closing(self, end_ms: int) -> int | None:
        """The first offset in this stretch at which a window is closed."""
        offsets = self._closed.offsets.filter(self._closed.values[1:] >= end_ms)
        return offsets[0] if len(offsets) else None

    def settlements(self, dated: pl.DataFrame) -> list[Settlement]:
        """Where to settle, given the `offset` and `at_ms` of every reading and fact.

        Settling at each close would be wasted, since the stretch is committed as a whole. So
        only the last close counts, and each tick. A record that may be too late also needs the
        close before it, or its fate would hang on how the log was cut into fetches.
        """
        closes, flushes = self._closed.offsets, {tick.offset: tick.flush for tick in self._ticks}
        offsets = set(flushes)
        if len(closes):
            kept_from_ms = self.closed_ms(pl.col("offset")) - self._settings.retention.longest_ms
            old = dated.filter(pl.col("offset") >= closes[0], pl.col("at_ms") <= kept_from_ms)
            before_old = closes.search_sorted(old["offset"], "right").unique() - 1
            offsets |= {closes[-1], *closes.gather(before_old)}
        offset = pl.col("offset")
        points = pl.DataFrame({"offset": sorted(offsets)}, {"offset": pl.Int64}).with_columns(
            clock_ms=self._clock.at(offset), closed_ms=self._closed.at(offset)
        )
        return [
            Settlement(at, clock, closed, flushes.get(at, False))
            for at, clock, closed in points.rows()
        ]


class _Steps:
    """A value that changes at some offsets."""

    def __init__(self, offsets: pl.Series, before: int, values: pl.Series) -> None:
        self.offsets, self.values = offsets, pl.Series([before]).append(values)

    def at(self, offset: pl.Expr) -> pl.Expr:
        return pl.lit(self.values).gather(pl.lit(self.offsets).search_sorted(offset, "right"))


def _rises(rows: pl.DataFrame, name: str, start: int) -> pl.DataFrame:
    value = pl.col(name)
    return rows.filter(value > value.cum_max().shift(fill_value=start).clip(start))


def _closed_by(clocks_ms: pl.Series, settings: Settings) -> pl.Series:
    """For each of some ascending clocks, the last boundary that it is past by over the grace."""
    if clocks_ms.is_empty():
        return clocks_ms
    calendar, grace = settings.calendar, settings.grace
    boundaries = calendar.boundaries(clocks_ms[0] - grace.longest_ms, clocks_ms[-1])
    deadlines = pl.Series([calendar.later(boundary, grace) for boundary in boundaries])
    return boundaries.gather(deadlines.search_sorted(clocks_ms, "left") - 1)
