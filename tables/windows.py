"""The `windows` table: a partition's series, their readings, its clock and its subtotals."""

import msgspec
import polars as pl

from meterstream.broker.progress import Counts, Figures, Status, TotalKey
from meterstream.metering.calendar import BEGINNING_MS, Calendar
from meterstream.metering.inputs import READINGS, SERIES
from meterstream.metering.watermark import cut_calendar
from meterstream.tables.shelf import Shelf, Slot
from meterstream.tables.table import Table

NUMBERED_SERIES = pl.Schema({"series": pl.UInt32()} | dict.fromkeys(SERIES, pl.String()))
HELD_READINGS = pl.Schema(
    {"series": pl.UInt32(), "offset": pl.Int64()}
    | {name: dtype for name, dtype in READINGS.items() if name not in (*SERIES, "period")}
)

_HEAD, _SERIES, _READINGS, _SUBTOTAL = b"head", b"n", b"r", b"s"
_ORIGIN, _OFFSET = pl.col("origin_number"), pl.col("offset")


class Head(msgspec.Struct, kw_only=True):
    status: Status  # as of the last settlement
    counts: Counts = msgspec.field(default_factory=Counts)
    clock_ms: int = BEGINNING_MS
    horizon_ms: int = BEGINNING_MS
    newest_ms: int = BEGINNING_MS  # the latest reading
    lost_until_ms: int = BEGINNING_MS - 1  # after an accepted loss, nothing this old is replayed
    # For each bucket, the earliest slot with readings that came after the last settlement.
    unsettled: dict[int, int] = {}
    revisions_waiting: bool = False


class Windows:
    """Readings are filed under the cut that ends their day, and under a bucket of series.

    A bucket is what one evaluation holds in memory.
    """

    def __init__(self, table: Table, calendar: Calendar, blank: Status) -> None:
        self._table, self._cuts = table, cut_calendar(calendar)
        self.bucket_size = 1024 if calendar.window == "month" else 8192
        stored = table.get(_HEAD)
        self.head = msgspec.json.decode(stored, type=Head) if stored else Head(status=blank)
        self._names = Shelf(table, _SERIES, NUMBERED_SERIES)
        self._readings = Shelf(table, _READINGS, HELD_READINGS, _by_series)
        self.series = self._names.read(Slot()).sort("series")

    def bucket(self, series: pl.Expr) -> pl.Expr:
        return series // self.bucket_size

    def series_in(self, bucket: int) -> pl.DataFrame:
        return self.series.slice(bucket * self.bucket_size, self.bucket_size)

    def number(self, readings: pl.DataFrame) -> pl.DataFrame:
        """Add `series`, which is null for one that is not known here."""
        known = readings.select(SERIES).join(
            self.series, on=SERIES, how="left", maintain_order="left"
        )
        return readings.with_columns(known["series"])

    def enrol(self, names: pl.DataFrame) -> None:
        numbered = names.with_row_index("series", offset=len(self.series))
        self._names.add(Slot(), numbered)
        self.series = pl.concat([self.series, numbered], rechunk=True)

    def slot_ms(self, instants_ms: pl.Series) -> pl.Series:
        """The slot of each instant. What lies behind the horizon is filed just after it."""
        horizon_ms = self.head.horizon_ms
        ends = pl.Series([horizon_ms])
        if len(recent := instants_ms.filter(instants_ms > horizon_ms)):
            ends.append(self._cuts.spanning(recent)[1:])
        return ends.gather(ends.search_sorted(instants_ms, "left")).clip(horizon_ms + 1)

    def hold(self, readings: pl.DataFrame) -> None:
        # Unless a reading names an origin, that is its offset. The difference then costs nothing.
        filed = readings.with_columns(_ORIGIN - _OFFSET).select(
            *HELD_READINGS,
            bucket=self.bucket(pl.col("series")),
            slot_ms=self.slot_ms(readings["at_ms"]),
        )
        unsettled = self.head.unsettled
        for (bucket, slot_ms), rows in filed.partition_by(
            "bucket", "slot_ms", as_dict=True
        ).items():
            self._readings.add(Slot(bucket, slot_ms), rows)
            unsettled[bucket] = min(slot_ms, unsettled.get(bucket, slot_ms))

    def buckets_with_readings(self, from_slot_ms: int) -> set[int]:
        return {slot.bucket for slot in self._readings.slots() if slot.at_ms >= from_slot_ms}

    def readings(self, bucket: int, from_slot_ms: int) -> pl.DataFrame:
        """`HELD_READINGS` with their `slot_ms`."""
        parts = [
            self._readings.read(slot).with_columns(
                _ORIGIN + _OFFSET, slot_ms=pl.lit(slot.at_ms, pl.Int64)
            )
            for slot in self._readings.slots(bucket)
            if from_slot_ms <= slot.at_ms
        ]
        return pl.concat([pl.Schema(HELD_READINGS | {"slot_ms": pl.Int64()}).to_frame(), *parts])

    def forget_readings(self, horizon_ms: int) -> None:
        """Call only when carries stand for every reading up to the horizon."""
        self.head.horizon_ms = horizon_ms
        for slot in self._readings.slots():
            if slot.at_ms <= horizon_ms + 1:
                self._readings.drop(slot)

    def grow_subtotal(self, total: TotalKey, growth: Figures) -> Figures:
        key = _SUBTOTAL + msgspec.json.encode(total)
        stored = self._table.get(key)
        figures = growth.plus(msgspec.json.decode(stored, type=Figures)) if stored else growth
        self._table.put(key, msgspec.json.encode(figures))
        return figures

    def flush(self) -> None:
        self._names.flush()
        self._readings.flush()
        self._table.put(_HEAD, msgspec.json.encode(self.head))


def _by_series(readings: pl.DataFrame) -> pl.DataFrame:
    return readings.rechunk().sort("series", maintain_order=True)
