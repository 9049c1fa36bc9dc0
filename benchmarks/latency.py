"""At 1,000 readings a second: from a close to its rows, and from a SIGKILL to the next row."""

import asyncio
import json
import time
from contextlib import closing
from datetime import datetime
from statistics import median

import click
import polars as pl
from aiokafka import AIOKafkaConsumer, TopicPartition

from benchmarks.feed import HOUR_MS, PARTITIONS, START_MS, Feed
from benchmarks.rig import WORKER, Source, Trial, trial_on
from meterstream.broker.connection import Connection
from meterstream.broker.embedded import EmbeddedKafka
from meterstream.broker.topics import Role, Topics
from meterstream.producers.publishing import open_publisher

_FEED = Feed(meters=1_000, days=30)  # an hour's readings each second, so a close each second
_SLICES_A_SECOND = 20
_CLOSES, _KILLS = 40, 3
_COMMAND = f"{WORKER} --window hour"


class Session:
    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.sent_s: dict[int, float] = {}  # when each hour's first readings were handed over
        self.seen: list[tuple[float, int, int]] = []  # when, on which partition, for which hour

    async def produce(self) -> None:
        topics = Topics(self.trial.group, {Role.READINGS: self.trial.source.topic})
        due_s, slices = time.monotonic(), self._slices()
        async with open_publisher(
            Connection(self.trial.source.broker), topics, PARTITIONS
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
                self.seen.append((time.monotonic(), record.partition, hour))

    async def closes_s(self) -> pl.Series:
        """With two hours' grace, the first reading three hours after a window's end closes it."""
        while len(self.sent_s) < _CLOSES + 10:
            await asyncio.sleep(0.1)
        firsts = [(at_s - self.sent_s[hour + 3]) for at_s, _, hour in self.seen if hour > 5]
        return pl.Series(firsts)

    async def failover_s(self) -> float:
        """Until every partition has a new row again."""
        victim, survivor = self.trial.children[-1], self.trial.start(_COMMAND)
        while f"claimed {self.trial.source.topic}" not in survivor.log_tail(None):
            await asyncio.sleep(0.1)
        await self._row_on_every_partition()
        victim.kill()
        killed_s = time.monotonic()
        return await self._row_on_every_partition() - killed_s

    async def _row_on_every_partition(self) -> float:
        hour = max(self.sent_s) - 2  # its window closes after now
        while len({partition for _, partition, h in self.seen[-20_000:] if h >= hour}) < PARTITIONS:
            await asyncio.sleep(0.02)
        return time.monotonic()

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
        failovers_s = [await session.failover_s() for _ in range(_KILLS)]
        click.echo(
            f"SIGKILL to row: median {median(failovers_s):.1f} s, longest {max(failovers_s):.1f} s"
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
