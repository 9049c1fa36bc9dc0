"""Sends readings, facts and ticks to the readings topic."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager

import polars as pl
from aiokafka import AIOKafkaProducer

from meterstream.broker.connection import Connection
from meterstream.broker.sending import (
    LASTING_ERRORS,
    PASSING_ERRORS,
    Parcel,
    open_producer,
    partition_of,
    send,
)
from meterstream.broker.source_records import (
    fact_values,
    reading_values,
    set_aside_values,
    tick_value,
)
from meterstream.broker.topics import Role, Topics
from meterstream.metering.inputs import Inputs
from meterstream.producers.delivery import ARRIVAL_MS

_RECORDS_AT_A_TIME = 100_000
_PATIENCE_S = 90
_RETRY_S = 0.5


def in_arrival_order(readings: pl.DataFrame) -> pl.DataFrame:
    return readings.sort(ARRIVAL_MS, "at_ms", maintain_order=True)


class Publisher:
    """When a method returns, Kafka has its records.

    It outlasts a broker's restart by sending again. Workers count what came twice as repeated.
    """

    def __init__(self, connection: Connection, topics: Topics, partitions: int) -> None:
        self._connection, self._topics, self._partitions = connection, topics, partitions
        self._producer: AIOKafkaProducer | None = None
        self._closing, self._sending = AsyncExitStack(), asyncio.Lock()
        self._homes: dict[str, int] = {}
        self.sent = 0
        self.encode_readings: Callable[[pl.DataFrame], pl.Series] = reading_values

    async def publish(self, inputs: Inputs, on_sent: Callable[[], None] = lambda: None) -> None:
        """Facts go first, so that they revise nothing. Readings go in order of arrival."""
        for rows, encode in (
            (inputs.facts, fact_values),
            (inputs.set_aside, set_aside_values),
            (in_arrival_order(inputs.readings), self.encode_readings),
        ):
            for some in rows.iter_slices(_RECORDS_AT_A_TIME):
                await self.send(some["meter"], encode(some))
                on_sent()

    async def send(self, meters: pl.Series, values: pl.Series) -> None:
        """Send records as they are, in this order, each to its meter's partition."""
        distinct = meters.fill_null("").unique()
        for meter in set(distinct) - self._homes.keys():
            self._homes[meter] = partition_of(meter, self._partitions)
        homes = meters.fill_null("").replace_strict(distinct, [self._homes[m] for m in distinct])
        records = (
            pl.DataFrame({"key": meters, "value": values}).cast(pl.Binary).with_columns(home=homes)
        )
        now_ms = time.time_ns() // 1_000_000
        parcels = [
            Parcel(
                Role.READINGS,
                home,
                some["key"].to_list(),
                some["value"].to_list(),
                [now_ms] * len(some),
            )
            for (home,), some in records.partition_by("home", as_dict=True).items()
        ]
        await self._deliver(parcels)
        self.sent += len(values)

    async def tick(self, clock_ms: int | None = None, *, flush: bool = False) -> list[int]:
        """Send a tick to every partition, and return their offsets."""
        value = tick_value(clock_ms, flush=flush)
        parcels = [Parcel(Role.READINGS, p, [None], [value]) for p in range(self._partitions)]
        return await self._deliver(parcels)

    async def aclose(self) -> None:
        self._producer = None
        await self._closing.aclose()

    async def _deliver(self, parcels: Sequence[Parcel]) -> list[int]:
        deadline_s = time.monotonic() + _PATIENCE_S
        async with self._sending:
            while True:
                try:
                    self._producer = self._producer or await self._closing.enter_async_context(
                        open_producer(self._connection)
                    )
                    return await send(self._producer, self._topics, parcels)
                except LASTING_ERRORS:
                    raise
                except PASSING_ERRORS:
                    if time.monotonic() > deadline_s:
                        raise
                await self.aclose()
                await asyncio.sleep(_RETRY_S)


@asynccontextmanager
async def open_publisher(
    connection: Connection, topics: Topics, partitions: int
) -> AsyncIterator[Publisher]:
    async with aclosing(Publisher(connection, topics, partitions)) as publisher:
        yield publisher
