"""The output topics as they stood at one progress report, however far the workers now are."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl
from aiokafka import TopicPartition

from meterstream.broker.connection import Connection
from meterstream.broker.fetched import count_before
from meterstream.broker.log import DOUBT_S, read_to_end
from meterstream.broker.progress import Progress
from meterstream.broker.row_records import LATE, output_schemas, read_history, stated_facts
from meterstream.broker.topics import Role, Topics
from meterstream.metering.derived.totals import totals_of
from meterstream.metering.results import KEYS, Results, schemas
from meterstream.metering.settings import Settings


@dataclass(frozen=True)
class Snapshot:
    progress: Progress
    # For each output, its newest rows, with their `partition` and `revision`.
    rows: Mapping[Role, pl.DataFrame]

    @property
    def settings(self) -> Settings:
        return Settings.from_options(self.progress.options)

    @property
    def late(self) -> pl.DataFrame:
        return self.rows[Role.LATE].select(LATE.names()).sort("partition", "offset", "what")

    @property
    def facts(self) -> pl.DataFrame:
        """The `STATED_FACTS` behind the figures."""
        return stated_facts(self.rows[Role.FACTS])

    def results(self) -> Results:
        """All that is published, which after a flush includes open windows."""
        tables = schemas(self.settings.calendar.timezone)
        return Results(
            **{n: self.rows[Role(n)].select(s.names()) for n, s in tables.items()}
        ).ordered()

    def adds_up(self) -> bool:
        """Whether the totals are those of the rows."""
        sums, keys = totals_of(self.rows[Role.CONSUMPTION]), KEYS["totals"]
        return sums.sort(keys).equals(self.rows[Role.TOTALS].select(sums.columns).sort(keys))

    @property
    def homes(self) -> pl.DataFrame:
        """The `partition` of each `meter` that has a row."""
        return self.rows[Role.CONSUMPTION].select("meter", "partition").unique("meter")


async def read_snapshot(connection: Connection, topics: Topics, progress: Progress) -> Snapshot:
    """A replaced leader can cut a topic short, so figures that do not add up are read again.

    If that lasts, they stand: an accepted loss leaves them so.
    """
    snapshot = await _read(connection, topics, progress)
    deadline_s = time.monotonic() + DOUBT_S
    while not snapshot.adds_up() and time.monotonic() < deadline_s:
        await asyncio.sleep(0.5)
        snapshot = await _read(connection, topics, progress)
    return snapshot


async def _read(connection: Connection, topics: Topics, progress: Progress) -> Snapshot:
    routing = progress.routing(topics.name)
    emitted = {p: routing.revision(s.emitted_offset) for p, s in progress.statuses.items()}
    bound = pl.col("partition").replace_strict(emitted, default=-1, return_dtype=pl.Int64)
    revision = pl.col("revision")
    # An emit comes before its own record is admitted, and so before that is found too late.
    included = {Role.TOTALS: revision <= progress.revision, Role.LATE: revision < bound}
    rows = {}
    for role in output_schemas("UTC"):
        history = await read_output(connection, topics, progress, role)
        newest = history.filter(included.get(role, revision <= bound)).unique("key", keep="last")
        rows[role] = newest.filter(~pl.col("withdrawn")).drop("key", "withdrawn")
    return Snapshot(progress, rows)


async def read_output(
    connection: Connection,
    topics: Topics,
    progress: Progress,
    role: Role,
    partition: int | None = None,
    wanted: pl.Expr | bool = True,
) -> pl.DataFrame:
    """Every record that an output topic still holds, in order for each key.

    `partition` is the partition of readings that answers for it.
    What `late` listed before a restatement is left out.
    """
    schema = output_schemas(progress.options["timezone"])[role]
    routing = progress.routing(topics.name)
    sources = [TopicPartition(topics[role], p) for p in routing.outputs(role, partition)]
    if partition is not None:
        wanted = (pl.col("partition") == partition) & wanted
    parts = [read_history([], schema).with_columns(partition=pl.lit(0, pl.Int64))]
    async for source, records in read_to_end(connection, sources):
        if role is Role.LATE and (status := progress.statuses.get(source.partition)):
            records = records[count_before(records, status.late_from_offset) :]
        rows = read_history(records, schema)
        owners = routing.owners(role, source.partition, rows["key"])
        parts.append(rows.with_columns(partition=owners).filter(wanted))
    return pl.concat(parts)
