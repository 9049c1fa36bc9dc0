"""At 1,000 readings a second: from the reading that closes a window to its rows."""

import asyncio
import json
import time
from contextlib import closing
from datetime import datetime

import click
import polars as pl
from aiokafka import AIOKafkaConsumer, TopicPartition

from benchmarks.feed import HOUR_MS, PARTITIONS, START_MS, Feed
from benchmarks.rig import WORKER, Source, Trial, trial_on
from meterstream.broker.connection import Connection
from meterstream.broker.embedded import EmbeddedKafka
from meterstream.producers.publishing import open_publisher

_FEED = Feed(meters=1_000, days=30)  # an hour's readings each second, so a close each second
_SLICES_A_SECOND = 20
_CLOSES = 40
_COMMAND = f"{WORKER} --window hour"


class Session:
    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.sent_s: dict[int, float] = {}  # when each hour's first readings were handed over
        self.seen: list[tuple[float, int]] = []  # when, and for which hour

    async def produce(self) -> None:
        due_s, slices = time.monotonic(), self._slices()
        async with open_publisher(
            Connection(self.trial.source.broker), self.trial.topics, PARTITIONS
        ) as publisher:
            for some in slices:
                await asyncio.sleep(due_s - time.monotonic())
                self.sent_s.setdefault(_hour(json.loads(some["value"][0])["at"]), time.monotonic())
                await publisher.send(some["meter"], some["value"])
                due_s += len(some) / _FEED.meters

    async def consume(self) -> None:
        settings = {
            "isolation_level": "read_committed",
            "fetch_max_wait_ms": 10,
            "auto_offset_reset": "earliest",
        }
        async with AIOKafkaConsumer(
            bootstrap_servers=self.trial.source.broker, **settings
        ) as consumer:
            consumer.assign([TopicPartition(self.trial.sink, p) for p in range(PARTITIONS)])
            async for record in consumer:
                hour = _hour(json.loads(record.value)["window_end"])
                self.seen.append((time.monotonic(), hour))

    async def closes_s(self) -> pl.Series:
        """With two hours' grace, the first reading three hours after a window's end closes it."""
        while len(self.sent_s) < _CLOSES + 10:
            await asyncio.sleep(0.1)
        firsts = [(at_s - self.sent_s[hour + 3]) for at_s, hour in self.seen if hour > 5]
        return pl.Series(firsts)

    @staticmethod
    def _slices():
        return (
            s
            for rows in _FEED.records()
            for s in rows.iter_slices(_FEED.meters // _SLICES_A_SECOND)
        )


def _hour(moment: str) -> int:
    return (int(datetime.fromisoformat(moment).timestamp()) * 1000 - START_MS) // HOUR_MS


async def _measure(trial: Trial) -> None:
    worker, session = trial.start(_COMMAND), Session(trial)
    while worker.log_tail(None).count("claimed") <= PARTITIONS:
        await asyncio.sleep(0.1)
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(session.produce()), group.create_task(session.consume())]
        closes_s = await session.closes_s()
        click.echo(
            f"close to row: median {closes_s.median():.2f} s, p99 {closes_s.quantile(0.99):.2f} s"
        )
        for task in tasks:
            task.cancel()


if __name__ == "__main__":
    with (
        EmbeddedKafka() as kafka,
        closing(Source(kafka.address)) as source,
        trial_on(source) as trial,
    ):
        asyncio.run(_measure(trial))
