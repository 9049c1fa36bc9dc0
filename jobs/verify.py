"""Computes the batch from the readings topic, and holds the stream's output against it."""

import asyncio
from dataclasses import dataclass, replace

import polars as pl
from aiokafka import TopicPartition

from meterstream.broker.connection import Connection
from meterstream.broker.log import open_log
from meterstream.broker.progress import Status
from meterstream.broker.topics import Role, Topics
from meterstream.jobs.snapshot import Snapshot
from meterstream.jobs.source import Logged, read_source
from meterstream.jobs.watcher import Watcher
from meterstream.metering.calendar import BEGINNING_MS, END_MS
from meterstream.metering.derived.comparison import DIFFERENCES, differences
from meterstream.metering.derived.totals import totals_of
from meterstream.metering.facts import STATED_FACTS
from meterstream.metering.inputs import conform
from meterstream.metering.reference import compute
from meterstream.metering.results import KEYS, Results
from meterstream.metering.watermark import horizon_ms


@dataclass(frozen=True)
class Verification:
    differences: pl.DataFrame  # `found` is the stream's, and `expected` the batch's
    records: int
    rows: int
    cells: int


async def verify(
    connection: Connection, topics: Topics, snapshot: Snapshot, watcher: Watcher
) -> Verification:
    progress, settings = snapshot.progress, snapshot.settings
    parts, miscounts, records = [], [], 0
    async with open_log(connection) as log:
        for done, (partition, status) in enumerate(sorted(progress.statuses.items())):
            watcher.show("Computing the batch", done, len(progress.statuses))
            source = TopicPartition(topics[Role.READINGS], partition)
            logged = await read_source(
                log, source, progress.routing(topics.name), status.emitted_offset, settings.calendar
            )
            results, wrong = await asyncio.to_thread(expected_of, logged, snapshot, status)
            parts.append(results)
            miscounts.append(wrong)
            records += logged.records
    expected = Results.joined(parts, settings.calendar.timezone)
    rejected = expected.rejected.unique(KEYS["rejected"], keep="last")
    expected = replace(expected, totals=totals_of(expected.consumption), rejected=rejected)
    tables = expected.tables().values()
    return Verification(
        pl.concat([differences(snapshot.results(), expected), *miscounts]),
        records,
        rows=sum(len(rows) for rows in tables),
        cells=sum(rows.height * rows.width for rows in tables),
    )


def expected_of(logged: Logged, snapshot: Snapshot, status: Status) -> tuple[Results, pl.DataFrame]:
    """The batch for one partition, and how the stream's counts differ from its own.

    Differences of an index cancel out when a reading is lost or taken twice. The counts do not.
    """
    settings, counts = snapshot.settings, status.counts
    usable = logged.in_time(settings)
    facts = pl.concat([usable.facts, _expired_strikes(snapshot, status)])
    late = snapshot.late.filter(pl.col("partition") == status.partition)
    late_facts = usable.facts.filter(pl.col("applies_from_ms") != BEGINNING_MS)
    late_readings = logged.readings.join(usable.readings, on="offset", how="anti")
    too_late = {*late_readings["offset"], *late_facts["offset"]}
    results, tally = compute(
        usable.readings, facts, usable.set_aside, settings.method, status.published_ms
    )
    pairs = {
        "records": (counts.records, logged.records),
        "accounted for": (counts.accounted_for, logged.records),
        "used": (counts.readings.used, tally.used),
        "repeated": (counts.readings.repeated, tally.repeated),
        "rejected": (counts.readings.rejected + counts.set_aside, tally.rejected),
        "too late": (counts.too_late, len(late_readings)),
        "wrongly listed as late": (len({*late["offset"]} - too_late), 0),
        "not listed as late": (len(too_late - {*late["offset"]}), 0),
    }
    wrong = [
        ("counts", f"partition {status.partition}", name, str(found), str(expected))
        for name, (found, expected) in pairs.items()
        if found != expected
    ]
    return results, pl.DataFrame(wrong, DIFFERENCES, orient="row")


def _expired_strikes(snapshot: Snapshot, status: Status) -> pl.DataFrame:
    """The false steps that the stream could not take out, as facts that leave them in the batch.

    Its alert is believed only behind the horizon, and the batch must then raise the same one.
    """
    until_ms, alerts = pl.col("until").to_physical(), snapshot.rows[Role.ALERTS]
    expired = alerts.filter(
        pl.col("kind") == "expired",
        pl.col("partition") == status.partition,
        until_ms <= horizon_ms(status.closed_ms, snapshot.settings),
    )
    facts = expired.with_columns(
        fact=pl.lit("expired_strike"),
        value=pl.lit(""),
        valid_from_ms=until_ms,
        valid_to_ms=END_MS,
        applies_from_ms=BEGINNING_MS,
    )
    return conform(facts, STATED_FACTS)
