"""Follows every source partition, outside any consumer group, and knows which are behind."""

from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaConsumer, TopicPartition

from meterstream.broker.aiokafka_patches import keep_fetching, unwrap
from meterstream.broker.connection import Connection
from meterstream.broker.fetched import Fetched
from meterstream.broker.reader import open_consumer

_FETCH_BYTES = 4 << 20  # some 160,000 records. Twice as many take 130 MB more, and save nothing
_LEAST_FETCH_BYTES = 64 << 10
_POLL_MS = 50


class SourceReader:
    """`positions` has each partition's next offset."""

    def __init__(self, consumer: AIOKafkaConsumer, offsets: Mapping[TopicPartition, int]) -> None:
        self._consumer, self._sources = consumer, sorted(offsets)
        self.positions = [offsets[source] for source in self._sources]
        self._ends = list(self.positions)
        consumer.assign(self._sources)
        for source, offset in offsets.items():
            consumer.seek(source, offset)

    def ends(self) -> list[int]:
        """Where each partition's committed records were last known to end."""
        fetched = (self._consumer.last_stable_offset(source) or 0 for source in self._sources)
        return list(map(max, self._ends, fetched))

    def behind(self) -> set[int]:
        return {p for p, end in enumerate(self.ends()) if self.positions[p] < end}

    async def ask_for_ends(self) -> None:
        """Refresh the end offsets. Unlike a fetch, this fails if a partition has no leader."""
        for source, end in (await self._consumer.end_offsets(self._sources)).items():
            self._ends[source.partition] = max(self._ends[source.partition], end)

    async def poll(self, partitions: Collection[int]) -> dict[int, Fetched]:
        """Fetch from one or more partitions.

        A position can advance with no record, past a marker.
        """
        sources = [self._sources[partition] for partition in partitions]
        keep_fetching(self._consumer)
        fetched, found = await self._consumer.getmany(*sources, timeout_ms=_POLL_MS), {}
        for source in sources:
            partition = source.partition
            if records := unwrap(fetched.get(source, ()), self.positions[partition]):
                found[partition] = records
            self.positions[partition] = await self._consumer.position(source)
        return found


@asynccontextmanager
async def open_source_reader(
    connection: Connection, offsets: Mapping[TopicPartition, int]
) -> AsyncIterator[SourceReader]:
    async with open_consumer(
        connection,
        fetch_max_wait_ms=_POLL_MS,
        consumer_timeout_ms=_POLL_MS,
        fetch_max_bytes=_FETCH_BYTES,
        max_partition_fetch_bytes=max(_LEAST_FETCH_BYTES, _FETCH_BYTES // len(offsets)),
    ) as consumer:
        tail = SourceReader(consumer, offsets)
        await tail.ask_for_ends()
        yield tail
