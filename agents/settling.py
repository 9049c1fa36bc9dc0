"""A settlement: evaluates the series that may have changed, as they were and as they are."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from meterstream.metering.calendar import BEGINNING_MS
from meterstream.metering.evaluation import Evaluation
from meterstream.metering.results import Results
from meterstream.metering.settings import Settings
from meterstream.metering.watermark import Settlement, cut_calendar, horizon_ms, newest_cut_ms
from meterstream.tables.last_index import LastIndex
from meterstream.tables.windows import Windows


@dataclass(frozen=True)
class Revision:
    """The published results of some series before a settlement, and after it."""

    before: Results
    after: Results


class Settling:
    """Each series is replayed from its newest carry that precedes all that is new about it."""

    def __init__(
        self, windows: Windows, last_index: LastIndex, settings: Settings, point: Settlement
    ) -> None:
        self._windows, self._last_index, self._settings, self._point = (
            windows,
            last_index,
            settings,
            point,
        )
        self._head, self._was = windows.head, windows.head.status
        self._published_ms = max(self._was.published_ms, point.closed_ms)
        if point.flush and self._head.newest_ms != BEGINNING_MS:
            self._published_ms = max(
                self._published_ms, settings.calendar.ceiling(self._head.newest_ms)
            )
        self._is_closing = (
            point.closed_ms > self._was.closed_ms or self._published_ms > self._was.published_ms
        )
        self._open_from_ms = newest_cut_ms(self._was.closed_ms, settings) + 1
        self._horizon_ms = max(self._head.horizon_ms, horizon_ms(point.closed_ms, settings))
        self._held = len(windows.series)

    def revisions(self) -> Iterator[Revision]:
        """Yield a bucket at a time. The tables are settled once this is exhausted."""
        restated = self._restated_series()
        buckets = {*self._head.unsettled, *restated["bucket"].unique()}
        if self._is_closing:
            buckets |= self._windows.buckets_with_readings(self._open_from_ms)
        for bucket in sorted(buckets):
            yield self._settle(bucket, restated.filter(pl.col("bucket") == bucket).drop("bucket"))
        self._windows.forget_readings(self._horizon_ms)
        self._last_index.thin_out(self._horizon_ms)
        self._conclude()

    def _restated_series(self) -> pl.DataFrame:
        """The series with new facts, and the slot from which those hold."""
        news = self._last_index.facts.filter(pl.col("offset") >= self._was.settled_offset)
        since = pl.max_horizontal("valid_from_ms", "applies_from_ms").clip(None, self._open_from_ms)
        series = news.select("meter", since_ms=since).join(self._windows.series, on="meter")
        return series.select(
            "series",
            from_ms=pl.col("since_ms").clip(self._head.horizon_ms + 1),
            bucket=self._windows.bucket(pl.col("series")),
        )

    def _settle(self, bucket: int, restated: pl.DataFrame) -> Revision:
        is_new = pl.col("offset") >= self._was.settled_offset
        starts_ms = [self._open_from_ms, *restated["from_ms"].unique()]
        from_ms = min(*starts_ms, self._head.unsettled.get(bucket, self._open_from_ms))
        held = self._windows.readings(bucket, from_ms)
        due = is_new | (pl.col("slot_ms") >= self._open_from_ms) if self._is_closing else is_new
        touched = held.select("series", from_ms="slot_ms", due=due).filter("due").drop("due")
        wanted = (
            pl.concat([touched, restated])
            .group_by("series")
            .agg(pl.min("from_ms").clip(None, self._open_from_ms))
        )
        readings = _from_their_start(held, wanted)
        series = self._windows.series_in(bucket).join(wanted, on="series", how="semi")
        facts = self._last_index.facts.join(series, on="meter", how="semi")
        carries, method = self._last_index.carries(bucket, wanted), self._settings.method
        before = Evaluation(
            series, readings.filter(~is_new), facts.filter(~is_new), carries, method
        )
        after = Evaluation(series, readings, facts, carries, method)
        if len(cuts_ms := self._cuts_ms(readings)):
            self._last_index.keep(bucket, after.carries_at(cuts_ms), self._point.offset)
        self._head.counts.readings += after.tally() - before.tally()
        self._was.first_readings += after.first_readings(self._published_ms)
        self._was.first_readings -= before.first_readings(self._was.published_ms)
        if self._is_closing:
            self._count_held(readings, carries, len(wanted))
        return Revision(*after.revise(self._published_ms, before, self._was.published_ms))

    def _cuts_ms(self, readings: pl.DataFrame) -> pl.Series:
        """The cuts that these readings can change. The horizon takes all that lies behind it."""
        newest_ms = newest_cut_ms(self._point.closed_ms, self._settings)
        earliest_ms = readings.select(pl.min("at_ms")).item()
        if earliest_ms is None or earliest_ms > newest_ms:
            return pl.Series(dtype=pl.Int64)
        from_ms = max(earliest_ms, self._horizon_ms)
        return cut_calendar(self._settings.calendar).boundaries(from_ms, newest_ms)[1:-1]

    def _count_held(self, readings: pl.DataFrame, carries: pl.DataFrame, evaluated: int) -> None:
        is_open = readings["at_ms"] > self._was.closed_ms
        with_last_index = pl.concat([carries["series"], readings["series"].filter(~is_open)])
        self._held += int(is_open.sum()) - (evaluated - with_last_index.n_unique())

    def _conclude(self) -> None:
        head, status = self._head, self._was
        head.unsettled, head.revisions_waiting = {}, False
        status.settled_offset, status.closed_ms = self._point.offset, self._point.closed_ms
        status.published_ms, status.clock_ms = self._published_ms, self._point.clock_ms
        if self._is_closing:
            status.peak_held = max(status.peak_held, self._held)


def _from_their_start(held: pl.DataFrame, wanted: pl.DataFrame) -> pl.DataFrame:
    starts_ms = held["series"].replace_strict(
        wanted["series"], wanted["from_ms"], default=None, return_dtype=pl.Int64
    )
    return held.filter(pl.col("slot_ms") >= starts_ms)
