"""An operator's rulings on single readings."""

import polars as pl

from meterstream.broker.connection import Connection
from meterstream.broker.sending import partition_of
from meterstream.broker.topics import Role, Topics, located, partition_count
from meterstream.jobs.explain import instant_of, read_meter
from meterstream.jobs.live import feeding, last_progress
from meterstream.jobs.watcher import Watcher
from meterstream.metering.calendar import END_MS, Calendar, moment_text
from meterstream.metering.errors import BadInputError
from meterstream.metering.facts import fact_problem, ruling_value, unmatched_rulings
from meterstream.metering.inputs import FACTS, Fact, Inputs
from meterstream.metering.settings import Settings
from meterstream.metering.watermark import horizon_ms


def ruling_of(
    meter: str,
    register: str | None,
    at: str,
    ruling: str,
    by: str,
    why: str,
    calendar: Calendar,
    index: str | None = None,
) -> pl.DataFrame:
    """One row of `FACTS`. A month stands for the reading of that period, which is at its end."""
    month_ms = calendar.period(at) if len(at) == len("2026-07") else None
    value = pl.select(ruling_value(pl.lit(ruling), pl.lit(index, pl.String))).item()
    row = {"meter": meter, "register": register, "fact": Fact.RULING.value, "value": value}
    at_ms = month_ms[1] if month_ms else instant_of(at, calendar)
    times = {"valid_from_ms": at_ms, "valid_to_ms": END_MS}
    facts = pl.DataFrame([{**row, **times, "by": by.strip(), "why": why.strip()}], FACTS)
    if problem := facts.select(fact_problem()).item():
        raise BadInputError(problem)
    return facts


async def correct(
    connection: Connection,
    topics: Topics,
    ruling: pl.DataFrame,
    settings: Settings,
    watcher: Watcher,
) -> bool:
    """Publish a ruling on a reading that is in the log. Return whether the stream holds it yet."""
    meter, at_ms = ruling["meter"][0], ruling["valid_from_ms"][0]
    topics = await located(connection, topics)
    partitions = await partition_count(connection, topics[Role.READINGS])
    if partitions is None:
        raise BadInputError(f"there is no topic {topics[Role.READINGS]}; check --name")
    logged, _ = await read_meter(
        connection, topics, partitions, meter, settings, watcher, whole=False
    )
    if len(unmatched_rulings(ruling, logged.readings)):
        nearest = (
            logged.readings.select("at_ms").unique().bottom_k(2, by=(pl.col("at_ms") - at_ms).abs())
        )
        times = nearest.sort("at_ms").select(moment_text(settings.calendar.moment(pl.col("at_ms"))))
        hint = f"; the nearest are at {' and '.join(times['at_ms'])}" if len(times) else ""
        raise BadInputError(f"meter {meter!r} has no such reading{hint}")
    async with feeding(connection, topics) as publisher:
        await publisher.publish(Inputs(facts=ruling))
    progress = await last_progress(connection, topics)
    status = progress.statuses.get(partition_of(meter, partitions)) if progress else None
    return status is None or bool(at_ms > horizon_ms(status.closed_ms, settings))
