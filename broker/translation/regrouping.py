"""Regroups translated rows by their meters' partitions, and encodes them as Kafka batches."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from meterstream.broker.fetched import Fetched, PackedBatch
from meterstream.broker.outgoing import Outgoing, whole_batch
from meterstream.broker.topics import Role
from meterstream.broker.translation.block_writer import BlockWriter
from meterstream.broker.translation.translated import Translated
from meterstream.broker.wire.batches import Body
from meterstream.metering.core.counting_sort import order_by
from meterstream.metering.native import Numbers


def interleaved(taken: Iterable[Translated]) -> list[Outgoing]:
    """For each partition, its readings in time order and then its dead letters."""
    parts = list(taken)
    order = np.concatenate([part.times_ms for part in parts]).argsort(kind="stable")
    partitions = np.concatenate([part.rows["partition"] for part in parts])
    encoded = _encoded(parts, order, partitions)
    return [Outgoing(Role.READINGS, p, batches) for p, batches in enumerate(encoded) if batches]


def as_fetched(taken: Iterable[Translated]) -> Fetched:
    """The rows as a worker would fetch them, if they all went to one partition as they are."""
    parts, batches, offset = [part for part in taken if len(part)], [], 0
    order = np.arange(sum(map(len, parts)))
    for body in _encoded(parts, order, np.zeros_like(order))[0] if parts else []:
        batches.append(PackedBatch(offset.to_bytes(8) + whole_batch(body)[8:]))
        offset += body.records
    return Fetched(batches)


def _encoded(parts: Sequence[Translated], order: Numbers, partitions: Numbers) -> list[list[Body]]:
    """The batches of each partition. The rows of all parts are numbered from 0, part by part."""
    # Group 0 is the readings of partition 0, group 1 its dead letters, and so on.
    groups = 2 * partitions + np.concatenate([part.rows["meter_end"] == 0 for part in parts])
    order, places = order[order_by(groups[order])], np.empty_like(order)
    places[order] = np.arange(len(order))
    writer, ends = BlockWriter(parts, places), np.bincount(groups).cumsum().tolist()
    encoded: list[list[Body]] = [[] for _ in ends[::2]]
    for group, (first, end) in enumerate(pairwise([0, *ends])):
        if first < end:
            encoded[group // 2] += (writer.dead_letters if group % 2 else writer.blocks)(first, end)
    return encoded
