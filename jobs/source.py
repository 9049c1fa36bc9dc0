"""The readings topic read back as the batch's input."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Self

import polars as pl
from aiokafka import TopicPartition

from meterstream.broker.decoding import Decoded, decode
from meterstream.broker.log import Log
from meterstream.broker.sending import partition_of
from meterstream.jobs.watcher import Watcher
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


async def decoded_source(
    log: Log,
    source: TopicPartition,
    end_offset: int | None,
    calendar: Calendar,
    watcher: Watcher,
    *,
    whole: bool = True,
) -> AsyncIterator[tuple[Decoded, int]]:
    """A partition up to an offset, a fetch and its count of records at a time, and at least one.

    If it is wanted `whole`, it must still have its beginning.
    """
    extent = await log.extent(source)
    if whole and extent.start:
        raise MeterstreamError(
            f"{source.topic} has deleted the first {extent.start} records of partition "
            f"{source.partition}, so the figures cannot be computed from it"
        )
    stretch = range(extent.start, extent.stop if end_offset is None else end_offset)
    yield decode([], source.partition, calendar), 0
    async for _, records in log.read({source: stretch}):
        watcher.show("Reading the log", records[-1].offset - stretch.start, len(stretch))
        yield decode(records, source.partition, calendar), len(records)


async def read_source(
    log: Log, source: TopicPartition, partitions: int, end_offset: int, calendar: Calendar
) -> Logged:
    fetches = [each async for each in decoded_source(log, source, end_offset, calendar, Watcher())]
    records = sum(count for _, count in fetches)
    return at_home([decoded for decoded, _ in fetches], records, source.partition, partitions)


def at_home(parts: list[Decoded], records: int, partition: int, partitions: int) -> Logged:
    readings, facts = pl.concat(p.readings for p in parts), pl.concat(p.facts for p in parts)
    meters = {*readings["meter"].unique(), *facts["meter"].unique()}
    is_home = pl.col("meter").is_in([m for m in meters if partition_of(m, partitions) == partition])
    set_aside = pl.concat(part.set_aside for part in parts).select(REJECTED.names())
    return Logged(readings.filter(is_home), facts.filter(is_home), set_aside, records)
