"""Runs a stream processor over a feed, and measures it from outside."""

import asyncio
import io
import os
import shlex
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import confluent_kafka as kafka
import polars as pl
import psutil
from aiokafka import TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from benchmarks.feed import PARTITIONS, Feed
from meterstream.broker.connection import Connection
from meterstream.broker.fetched import Record
from meterstream.broker.host.children import Child
from meterstream.broker.reader import open_log
from meterstream.broker.topics import Role, Topics

PROGRAM = shlex.quote(str(Path(sys.executable).with_name("meterstream")))
TOPOLOGY = "--broker $BROKER --name $GROUP --topic readings=$SOURCE --topic consumption=$SINK"
WORKER = f"{PROGRAM} worker {TOPOLOGY} --state $STATE"

_WARM_SHARE, _WARM_S = 0.15, 10
_POLL_S = 0.05


class Sample(NamedTuple):
    readings: int
    at_s: float
    cpu_s: float


@dataclass(frozen=True)
class Result:
    """With `Trial.watch`, rates are from the first commit past the warm-up to the last."""

    per_s: float
    per_cpu_s: float
    peak_rss_mb: float
    finished: bool


class Source:
    """A topic of readings."""

    def __init__(self, broker: str, feed: Feed | None = None) -> None:
        self.broker, self.topic = broker, f"feed-{uuid.uuid4().hex[:8]}"
        self.admin = AdminClient({"bootstrap.servers": broker, "log_level": 0})
        self.create(self.topic)
        self.ends = [0] * PARTITIONS
        if feed:
            feed.publish(broker, self.topic)
            self.require_size(feed.size)

    def require_size(self, size: int) -> None:
        """Note where the partitions end, now that they are filled."""
        settings = {"bootstrap.servers": self.broker, "group.id": "count"}
        with closing(kafka.Consumer(settings)) as consumer:
            self.ends = [consumer.get_watermark_offsets(p, 30)[1] for p in self.partitions()]
        assert sum(self.ends) == size

    def partitions(self) -> list[kafka.TopicPartition]:
        return [kafka.TopicPartition(self.topic, p) for p in range(PARTITIONS)]

    def create(self, topic: str) -> None:
        self.admin.create_topics([NewTopic(topic, PARTITIONS)])[topic].result(30)

    def topics(self, holding: str) -> dict[str, int]:
        found = self.admin.list_topics(timeout=10).topics
        return {name: len(topic.partitions) for name, topic in found.items() if holding in name}

    def delete(self, holding: str) -> None:
        for topic in self.topics(holding):
            self.admin.delete_topics([topic])[topic].result(30)

    def close(self) -> None:
        self.delete(self.topic)


class Trial:
    """A contestant is a shell command that is given BROKER, SOURCE, SINK, GROUP and STATE."""

    def __init__(self, source: Source, folder: Path) -> None:
        self.source, self.folder, self.group = source, folder, f"trial-{uuid.uuid4().hex[:8]}"
        self.sink, self.children = f"{self.group}-rows", list[Child]()
        self.topics = Topics(self.group, {Role.READINGS: source.topic, Role.CONSUMPTION: self.sink})
        source.create(self.sink)
        # Were it read_committed, the broker would withhold offsets during each transaction.
        settings = {"group.id": self.group, "isolation.level": "read_uncommitted"}
        self._observer = kafka.Consumer(
            {"bootstrap.servers": source.broker, "enable.auto.commit": False, **settings}
        )

    def start(self, command: str) -> Child:
        """On an empty disk."""
        state = self.folder / f"state-{len(self.children)}"
        state.mkdir()
        variables = {"BROKER": self.source.broker, "SOURCE": self.source.topic, "SINK": self.sink}
        variables |= {"GROUP": self.group, "STATE": str(state)}
        self.children.append(
            Child(["sh", "-c", f"exec {command}"], log=state.with_suffix(".log"), env=variables)
        )
        return self.children[-1]

    def committed(self) -> list[int]:
        return [max(offset, 0) for offset in self._offsets(self.source.topic)]

    def _offsets(self, topic: str) -> list[int]:
        """Negative for a partition with no commit."""
        partitions = [kafka.TopicPartition(topic, p) for p in range(PARTITIONS)]
        return [p.offset for p in self._observer.committed(partitions, 30)]

    def whole_run(self, worker: Child, *, translates: bool) -> Result:
        """From a worker's first claim, before which it reads nothing, to its last commit.

        A translation runs ahead of the rest by up to a commit, so no shorter stretch would be fair.
        """
        topic = self.topics.translated if translates else self.source.topic
        size, process = sum(self.source.ends), psutil.Process(worker.pid)

        def when(is_reached: Callable[[], bool], poll_s: float) -> tuple[float, float]:
            while not is_reached():
                if worker.exit_status is not None:
                    raise RuntimeError(worker.log_tail())
                time.sleep(poll_s)
            return time.monotonic(), sum(process.cpu_times()[:2])

        first = when(lambda: "claimed " in worker.log_tail(), _POLL_S / 10)
        last = when(lambda: sum(self._offsets(topic)) >= size, _POLL_S)
        elapsed_s, cpu_s = (b - a for a, b in zip(first, last, strict=True))
        return Result(size / elapsed_s, size / cpu_s, _high_water_rss(process) / 1e6, True)

    def watch(self, child: Child, cap_s: float = 600) -> Result:
        """Until it has committed the whole feed, or the time is up."""
        size, samples, peak_rss = sum(self.source.ends), list[Sample](), 0
        root, began_s = psutil.Process(child.pid), time.monotonic()
        while time.monotonic() - began_s < cap_s and not (samples and samples[-1].readings == size):
            if child.exit_status is not None:
                raise RuntimeError(child.log_tail())
            readings, at_s = sum(map(min, self.committed(), self.source.ends)), time.monotonic()
            if readings > (samples[-1].readings if samples else 0):
                cpu_s = rss = 0
                for process in [root, *root.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        cpu_s += sum(process.cpu_times()[:2])
                        rss += process.memory_info().rss
                samples.append(Sample(readings, at_s, cpu_s))
                peak_rss = max(peak_rss, rss)
            time.sleep(_POLL_S)
        first = next(
            s
            for s in samples
            if s.readings >= _WARM_SHARE * size or s.at_s >= samples[0].at_s + _WARM_S
        )
        readings, elapsed_s, cpu_s = (b - a for a, b in zip(first, samples[-1], strict=True))
        peak_rss = max(peak_rss, _high_water_rss(root))
        return Result(
            readings / elapsed_s, readings / cpu_s, peak_rss / 1e6, samples[-1].readings == size
        )

    def require_rows(self, expected: pl.DataFrame, *, all_of_them: bool) -> None:
        """The newest committed row for each meter and window must be exact."""
        schema = dict.fromkeys(("meter", "window_start", "consumption"), pl.String)
        parts = [
            pl.read_ndjson(
                io.BytesIO(b"\n".join(r.value or b"{}" for r in records)), schema=schema
            ).select(
                "meter",
                start_ms=pl.col("window_start").str.to_datetime("%+", time_unit="ms").to_physical(),
                milli=pl.col("consumption").cast(pl.Decimal(18, 6)).to_physical().cast(pl.Int64)
                / 1000,
            )
            for records in self.read(self.sink)
        ]
        expected = expected.cast({"milli": pl.Float64})
        rows = pl.concat([expected.clear(), *parts]).unique(["meter", "start_ms"], keep="last")
        wrong = len(rows.join(expected, on=rows.columns, how="anti"))
        if wrong or (all_of_them and len(rows) != len(expected)):
            raise RuntimeError(f"{wrong} wrong rows among {len(rows)}, of {len(expected)} expected")

    def value_sizes(self, holding: str) -> pl.Series:
        """The bytes of each key and value in this trial's topics that have a word in their name."""
        topics = [topic for topic in self.source.topics(self.group) if holding in topic]
        batches = (records for topic in topics for records in self.read(topic))
        return pl.Series(
            [len(r.key or b"") + len(r.value or b"") for records in batches for r in records]
        )

    def read(self, topic: str) -> Iterator[list[Record]]:
        async def fetches():
            async with open_log(Connection(self.source.broker)) as log:
                count = self.source.topics(topic)[topic]
                extents = await log.extents(TopicPartition(topic, p) for p in range(count))
                async for _, records in log.read(extents):
                    yield records

        with asyncio.Runner() as runner:
            source = fetches()

            async def following():
                return await anext(source, None)

            while records := runner.run(following()):
                yield records

    def close(self) -> None:
        for child in self.children:
            child.stop(15)
        self._observer.close()
        self.source.delete(self.group)


@contextmanager
def trial_on(source: Source) -> Iterator[Trial]:
    with TemporaryDirectory() as folder, closing(Trial(source, Path(folder))) as trial:
        yield trial


def measure(command: str) -> tuple[float, float]:
    """A command's seconds, and peak memory in MB."""
    began_s = time.monotonic()
    process = subprocess.Popen(shlex.split(command), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return time.monotonic() - began_s, usage.ru_maxrss / 1000


def _high_water_rss(process: psutil.Process) -> int:
    """Linux keeps the true peak, which samples can miss."""
    status = Path(f"/proc/{process.pid}/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM"))
