"""Every use of aiokafka's private names. A test fails when an upgrade moves one."""

import asyncio
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, Protocol

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRecord, TopicPartition
from aiokafka.consumer.fetcher import FetchResult
from aiokafka.producer.message_accumulator import BatchBuilder


class Record(Protocol):
    """A Kafka record, as aiokafka's parser makes it."""

    @property
    def offset(self) -> int: ...
    @property
    def timestamp(self) -> int: ...
    @property
    def key(self) -> bytes | None: ...
    @property
    def value(self) -> bytes | None: ...
    @property
    def headers(self) -> Sequence[tuple[str, bytes | None]]: ...


def record_at(records: Sequence[Record], offset: int) -> Record:
    return records[count_before(records, offset)]


def count_before(records: Sequence[Record], offset: int) -> int:
    return bisect_left(records, offset, key=attrgetter("offset"))


def take_batches_whole(consumer: AIOKafkaConsumer) -> None:
    """Make a started consumer return one record for each batch. `unwrap` undoes the packing.

    Handing records out one by one costs aiokafka three times what parsing them does.
    """
    consumer._fetcher._records = _Results(consumer._fetcher._records)


def unwrap(batches: Sequence[ConsumerRecord], from_offset: int) -> list[Record]:
    records: list[Record] = []
    for batch in batches:
        whole = batch.value[0].offset >= from_offset
        records += batch.value if whole else [r for r in batch.value if r.offset >= from_offset]
    return records


def filled_batches(
    producer: AIOKafkaProducer,
    records: Iterable[tuple[bytes | None, bytes | None, int]],
    headers: list[tuple[str, bytes]],
) -> Iterator[BatchBuilder]:
    """Batches of keys, values and timestamps. The public `append` costs twice as much."""
    batch, count = producer.create_batch(), 0
    append = batch._builder.append
    for key, value, timestamp_ms in records:
        while append(count, timestamp_ms, key, value, headers) is None:
            batch._relative_offset = count
            yield batch
            batch, count = producer.create_batch(), 0
            append = batch._builder.append
        count += 1
    batch._relative_offset = count
    yield batch


async def abandon(producer: AIOKafkaProducer) -> None:
    """Drop a producer now. Its own `stop` waits for a flush that may never come."""
    producer._closed = True
    sender = producer._sender.sender_task
    # The first cancellation only makes the sender wait for its requests.
    while sender and not sender.done():
        sender.cancel()
        await asyncio.wait([sender], timeout=0.002)
    await producer.client.close()


async def dismiss(consumer: AIOKafkaConsumer) -> None:
    """Stop a consumer. Its own `stop` breaks off, as if cancelled, at a task not yet begun."""
    await asyncio.sleep(0)
    await asyncio.wait([asyncio.create_task(consumer.stop())], timeout=1)
    await consumer._client.close()


class _Results(OrderedDict[TopicPartition, Any]):
    def __setitem__(self, partition: TopicPartition, result: Any) -> None:
        if isinstance(result, FetchResult) and result.has_more():
            fetched = result._partition_records
            if not isinstance(fetched._records, _Batches):
                fetched._records = _Batches(fetched._records)
        super().__setitem__(partition, result)


class _Batches:
    def __init__(self, batches: Any) -> None:
        self._batches, self.has_next = batches, batches.has_next

    def next_batch(self) -> Any:
        batch = self._batches.next_batch()
        return batch if batch.is_control_batch else _Batch(batch)


class _Batch:
    """Shows aiokafka one record. It still checks the checksum and skips aborted batches."""

    def __init__(self, batch: Any) -> None:
        self._batch = batch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def __iter__(self) -> Iterator[SimpleNamespace]:
        if records := list(self._batch):
            blank = dict.fromkeys(("key", "timestamp", "timestamp_type", "checksum"))
            yield SimpleNamespace(offset=records[-1].offset, value=records, headers=(), **blank)
