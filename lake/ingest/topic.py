"""Copies a topic to the raw layer, from where the last run's commit left off."""

from collections import defaultdict
from collections.abc import Callable, Mapping

import polars as pl
from aiokafka import TopicPartition

from meterstream.broker.fetched import Record
from meterstream.broker.reader import Log
from meterstream.lake.ingest.raw import RAW, RECORDS_IN_AN_INGEST, Raw, fingerprint, raw_rows
from meterstream.metering.errors import MeterstreamError

_BYTES_IN_AN_INGEST = 128 << 20


def _next_bookmark(source: TopicPartition) -> str:
    return f"next offset of {source.topic} {source.partition}"


def _last_bookmark(source: TopicPartition) -> str:
    return f"last record of {source.topic} {source.partition}"


def _stamp(record: Record) -> int:
    return fingerprint(b"%d %d %b" % (record.offset, record.timestamp, record.value or b""))


async def ingest_topic(
    raw: Raw,
    log: Log,
    topic: str,
    partitions: int,
    accept_loss: bool,
    on_progress: Callable[[int, int], None],
) -> int:
    """Append the committed records up to the topic's present end, and return how many."""
    extents = await log.extents(TopicPartition(topic, p) for p in range(partitions))
    ranges = {}
    for source, extent in extents.items():
        start, loss = await _resumption(raw, log, source, extent)
        if loss and not accept_loss:
            raise MeterstreamError(
                f"partition {source.partition} of {topic} {loss}. To go on with the records "
                "that it has now, ingest once with --accept-loss."
            )
        if loss:
            raw.append(RAW.to_frame(), {_next_bookmark(source): start})
        ranges[source] = range(start, extent.stop)
    waiting: defaultdict[TopicPartition, list[Record]] = defaultdict(list)
    total, done, size_bytes = sum(map(len, ranges.values())), 0, 0
    async for source, fetched in log.read(ranges):
        records = list(fetched)  # each pass over a fetch would unpack it again
        waiting[source] += records
        done += len(records)
        size_bytes += sum(len(record.value or b"") for record in records)
        count = sum(map(len, waiting.values()))
        if count >= RECORDS_IN_AN_INGEST or size_bytes >= _BYTES_IN_AN_INGEST:
            _commit(raw, waiting, partitions)
            waiting, size_bytes = defaultdict(list), 0
        on_progress(done, total)
    if waiting:
        _commit(raw, waiting, partitions)
    return done


async def _resumption(
    raw: Raw, log: Log, source: TopicPartition, extent: range
) -> tuple[int, str | None]:
    """The offset to resume from, and what was lost if that is not where the lake left off.

    A recreated topic has the same offsets, so the last record read is compared with its
    fingerprint.
    """
    offset = raw.bookmark(_next_bookmark(source))
    if offset is None or offset == extent.start:
        return extent.start, None
    if offset < extent.start:
        return extent.start, f"deleted offsets {offset} to {extent.start - 1} before they were read"
    last = await log.first(source, range(offset - 1, offset)) if offset <= extent.stop else None
    if last is None or _stamp(last) != raw.bookmark(_last_bookmark(source)):
        return extent.start, "is not the one that this lake has read: it was made anew or cut short"
    return offset, None


def _commit(raw: Raw, waiting: Mapping[TopicPartition, list[Record]], partitions: int) -> None:
    parts, bookmarks = [], {}
    for source, records in waiting.items():
        parts.append(raw_rows(records, source.topic, source.partition, partitions))
        bookmarks[_next_bookmark(source)] = records[-1].offset + 1
        bookmarks[_last_bookmark(source)] = _stamp(records[-1])
    raw.append(pl.concat(parts), bookmarks)
