"""The benchmarks' input: seeded readings, and the rows that they must give."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Literal

import fastavro
import polars as pl
from confluent_kafka import Producer

HOUR_MS = 3_600_000
START_MS = int(datetime(2025, 5, 1, tzinfo=UTC).timestamp()) * 1000
PARTITIONS = 4

_EXTRA_HOURS = 4  # past the last day's grace
_EXTRA_FIELDS = ',"battery":87,"rssi":-101.5,"gateway":{"id":"gw-0412","flags":["ok","mains"]}'
MAPPING = "--column meter=device.id --column at=ts --column index=payload.value"
MAPPING += " --column unit=payload.uom --column region=device.area"


def _record(name: str, **fields: object) -> dict[str, object]:
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


_DECIMAL = {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 3}
AVRO_SCHEMA = _record(
    "Read",
    device=_record("Device", id="string", area=["null", "string"]),
    ts={"type": "long", "logicalType": "timestamp-millis"},
    payload=_record("Payload", value=_DECIMAL, uom="string"),
)
_NUMBER = pl.col("number")


def _draw(limit: int, *salt: int) -> pl.Expr:
    return (_NUMBER.hash(hash(salt) % 2**32) % limit).cast(pl.Int64)


def _time(at_ms: pl.Expr) -> pl.Expr:
    return at_ms.cast(pl.Datetime("ms")).dt.to_string("%Y-%m-%dT%H:%M:%SZ")


def _amount(milli: pl.Expr) -> pl.Expr:
    return pl.format("{}.{}", milli // 1000, (milli % 1000).cast(pl.String).str.zfill(3))


@dataclass(frozen=True)
class Feed:
    """Readings on the hour, of which 2% come one round late.

    A `rough` feed is read off the hour, and has 1% faulty and 1% late by up to three days too.
    """

    meters: int = 20_000
    days: int = 15
    rough: bool = False
    every_hours: int = 1
    id_length: int = 8
    extra_fields: bool = False
    small_batches: bool = False
    intervals: bool = False  # the usage of each hour, in place of the index
    districts: bool = False  # water meters, of which 2% leak, and some inflow meters
    # All but ours need the `MAPPING`. In `mapped-text`, times are ISO 8601 and not epoch counts.
    shape: Literal["ours", "mapped", "mapped-text", "avro"] = "ours"

    @property
    def hours(self) -> range:
        return range(0, 24 * self.days + _EXTRA_HOURS + self.every_hours, self.every_hours)

    @property
    def size(self) -> int:
        return self.meters * (len(self.hours) + self.districts)

    def rounds(self) -> Iterator[pl.DataFrame]:
        """Each round's readings, with the true index in thousandths."""
        meters = pl.select(number=pl.int_range(self.meters)).with_columns(
            meter="M" + (_NUMBER + 1).cast(pl.String).str.zfill(self.id_length - 1),
            region="r" + _draw(8, 1).cast(pl.String),
            milli=_draw(5_000_000, 2),
            drift_ms=_draw(3600, 3) * 1000 * self.rough,
        )
        for hour in self.hours:
            used = _draw(2000, 4, hour)
            if self.districts and hour % 24 == 3:
                used *= _NUMBER % 50 == 0
            meters = meters.with_columns(pl.col("milli") + used, used_milli=used)
            yield meters.with_columns(at_ms=START_MS + hour * HOUR_MS + pl.col("drift_ms"))

    def expected(self, window_hours: int) -> pl.DataFrame:
        """`meter`, `start_ms` and `milli` of every window that a smooth feed closes."""
        last_hour = 24 * self.days + (window_hours == 1)
        edges = pl.concat(
            rows.select("meter", "at_ms", "milli")
            for hour, rows in zip(self.hours, self.rounds(), strict=True)
            if hour % window_hours == 0 and hour <= last_hour
        )
        used = pl.col("milli").shift(-self.meters) - pl.col("milli")
        return edges.select("meter", start_ms="at_ms", milli=used).drop_nulls()

    def records(self) -> Iterator[pl.DataFrame]:
        """`meter` and `value`, in publishing order."""
        held: dict[int, list[pl.DataFrame]] = {}
        for number, rows in enumerate(self.rounds()):
            if self.districts and not number:
                role = pl.when(_NUMBER < 40).then(pl.lit(',"role":"inflow"')).otherwise(pl.lit(""))
                facts = pl.format('{{"meter":"{}","commodity":"water"{}}}', "meter", role)
                yield rows.select("meter", value=facts)
            delay = (_draw(50, 5, number) == 0).cast(pl.Int64)
            milli, fault = pl.col("milli"), _draw(200, 6, number)
            if self.rough:
                delay = (
                    pl.when(_draw(100, 7, number) == 0)
                    .then(1 + _draw(72, 8, number))
                    .otherwise(delay)
                )
                milli = (
                    pl.when(fault == 0).then(0).when(fault == 1).then(milli * 10).otherwise(milli)
                )
            value = pl.format(
                '{{"meter":"{}",{},"unit":"m3","region":"{}"{}}}',
                "meter",
                self._measurement(milli),
                "region",
                pl.lit(_EXTRA_FIELDS * self.extra_fields),
            )
            if self.shape != "ours":
                value = self._their_values(rows.with_columns(milli=milli))
            for (late,), some in rows.select("meter", value=value, late=delay).group_by("late"):
                held.setdefault(number + late, []).insert(0, some)
            yield from held.pop(number, ())
        for number in sorted(held):
            yield from held[number]

    def _measurement(self, milli: pl.Expr) -> pl.Expr:
        at_ms = pl.col("at_ms")
        if not self.intervals:
            return pl.format('"at":"{}","index":{}', _time(at_ms), _amount(milli))
        start, usage = _time(at_ms - self.every_hours * HOUR_MS), _amount(pl.col("used_milli"))
        return pl.format('"start":"{}","end":"{}","usage":{}', start, _time(at_ms), usage)

    def _their_values(self, rows: pl.DataFrame) -> pl.Series:
        records = rows.select(
            pl.struct(
                device=pl.struct(id="meter", area="region"),
                ts=_time(pl.col("at_ms")) if self.shape == "mapped-text" else "at_ms",
                payload=pl.struct(value=_amount(pl.col("milli")), uom=pl.lit("m3")),
            )
        ).to_series()
        if self.shape != "avro":
            return records.struct.json_encode()
        schema, values = fastavro.parse_schema(AVRO_SCHEMA), []
        for record in records.to_list():
            record["payload"]["value"] = Decimal(record["payload"]["value"])
            fastavro.schemaless_writer(content := io.BytesIO(), schema, record)
            values.append(b"\0\0\0\0\1" + content.getvalue())
        return pl.Series(values)

    def publish(self, broker: str, topic: str) -> None:
        settings = {"partitioner": "murmur2_random", "compression.type": "lz4", "linger.ms": 50}
        settings |= {"batch.size": 256 << 10, "enable.idempotence": True, "log_level": 3}
        if self.shape != "ours":  # a utility seldom keys its topic as we would
            settings |= {"partitioner": "consistent_random"}
        if self.small_batches:
            settings |= {"compression.type": "none", "batch.num.messages": 10}
        producer = Producer(
            {"bootstrap.servers": broker, "delivery.report.only.error": True, **settings}
        )
        producer.list_topics(topic, timeout=30)
        for rows in self.records():
            for key, value in zip(rows["meter"].to_list(), rows["value"].to_list(), strict=True):
                while True:
                    try:
                        producer.produce(topic, value, key)
                        break
                    except BufferError:
                        producer.poll(0.01)
        producer.flush(120)
