"""The readings topic read back as the batch's input."""

from dataclasses import dataclass
from typing import Self

import polars as pl
from aiokafka import TopicPartition

from meterstream.broker.decoding import Decoded, decode
from meterstream.broker.log import Log
from meterstream.broker.sending import partition_of
from meterstream.metering.calendar import END_MS, Calendar
from meterstream.metering.errors import MeterstreamError
from meterstream.metering.inputs import REJECTED


@dataclass(frozen=True)
class Logged:
    """The records of one partition that belong there. Misplaced ones count where they were sent."""

    readings: pl.DataFrame
    facts: pl.DataFrame
    set_aside: pl.DataFrame
    records: int

    def without(self, late: pl.DataFrame) -> Self:
        """The log as the stream could use it, given this partition's rows of the `late` topic."""
        too_late = late.filter(pl.col("what") == "reading")
        applied = pl.col("applied_from").str.to_datetime("%+", time_unit="ms").to_physical()
        dated = late.select("offset", fact="what", since_ms=applied.fill_null(END_MS))
        facts = self.facts.join(dated, on=("offset", "fact"), how="left")
        facts = facts.with_columns(applies_from_ms=pl.coalesce("since_ms", "applies_from_ms"))
        readings = self.readings.join(too_late, on="offset", how="anti")
        return type(self)(readings, facts.drop("since_ms"), self.set_aside, self.records)


async def read_source(
    log: Log, source: TopicPartition, partitions: int, end_offset: int, calendar: Calendar
) -> Logged:
    """A partition from its beginning, which it must still have, up to an offset."""
    if start := (await log.extents([source]))[source].start:
        raise MeterstreamError(
            f"{source.topic} has deleted the first {start} records of partition "
            f"{source.partition}, so the batch cannot be computed from it"
        )
    parts, count = [decode([], source.partition, calendar)], 0
    async for _, records in log.read({source: range(end_offset)}):
        parts.append(decode(records, source.partition, calendar))
        count += len(records)
    return at_home(parts, count, source.partition, partitions)


def at_home(parts: list[Decoded], records: int, partition: int, partitions: int) -> Logged:
    readings, facts = pl.concat(p.readings for p in parts), pl.concat(p.facts for p in parts)
    meters = {*readings["meter"].unique(), *facts["meter"].unique()}
    is_home = pl.col("meter").is_in([m for m in meters if partition_of(m, partitions) == partition])
    set_aside = pl.concat(part.set_aside for part in parts).select(REJECTED.names())
    return Logged(readings.filter(is_home), facts.filter(is_home), set_aside, records)
