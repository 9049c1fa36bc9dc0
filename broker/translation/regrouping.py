"""Regroups translated rows by their meters' partitions, and encodes them as Kafka batches."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from meterstream.broker.fetched import Fetched, PackedBatch
from meterstream.broker.outgoing import Outgoing, whole_batch
from meterstream.broker.topics import Role
from meterstream.broker.translation.block_writer import BlockWriter
from meterstream.broker.translation.translated import Noted, Translated
from meterstream.broker.wire.batches import NO_BYTES, Body, Strings, bodies, header_bytes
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
    groups = 2 * partitions + np.concatenate([part.rows["name_end"] == 0 for part in parts])
    order, places = order[order_by(groups[order])], np.empty_like(order)
    places[order] = np.arange(len(order))
    rows, content, sources = _arranged(parts, places)
    writer = BlockWriter(rows, content, sources, [part.origin for part in parts])
    ends = np.bincount(groups).cumsum().tolist()
    encoded: list[list[Body]] = [[] for _ in ends[::2]]
    for group, (first, end) in enumerate(pairwise([0, *ends])):
        if not group % 2:
            encoded[group // 2] += writer.write(first, end)
        elif first < end:
            encoded[group // 2] += _dead_letters(rows[:, first:end], content)
    return encoded


def _arranged(
    parts: Sequence[Translated], places: Numbers
) -> tuple[Numbers, NDArray[np.uint8], Numbers]:
    """Join the parts, and move each row to its place. Also return the part that each came from."""
    rows, sources = np.zeros((Noted.END + 1, len(places)), np.int64), np.empty_like(places)
    contents, size_bytes = [], 0
    for source, part in enumerate(parts):
        some, places = places[: len(part)], places[len(part) :]
        contents.append(part.content[part.rows["start"][0] : part.rows["end"][-1]])
        shift, size_bytes = size_bytes - part.rows["start"][0], size_bytes + len(contents[-1])
        sources[some] = source
        for column, numbers in enumerate(part.rows.numbers[: len(rows)]):
            if column in (Noted.START, Noted.NAME_END, Noted.END):
                rows[column][some] = numbers + shift
            elif numbers.any():
                rows[column][some] = numbers
    return rows, np.concatenate([*contents, np.zeros(8, np.uint8)]), sources


def _dead_letters(rows: Numbers, content: NDArray[np.uint8]) -> list[Body]:
    values = Strings(content, rows[Noted.END] - rows[Noted.START], rows[Noted.START])
    keys = Strings(b"", np.full_like(values.lengths, NO_BYTES))
    return bodies(keys, values, rows[Noted.TIMESTAMP_MS], header_bytes([]))
