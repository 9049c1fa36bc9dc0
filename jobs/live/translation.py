"""Waits for the translation of a user's topic, and checks that it has left no record out."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable

import numpy as np
import polars as pl
from aiokafka import TopicPartition
from numpy.typing import NDArray

from meterstream.broker.connection import Connection
from meterstream.broker.reader import open_log, read_to_end
from meterstream.broker.records.decoding import Decoded, decode
from meterstream.broker.topics import Role, Topics, partition_count
from meterstream.broker.translation.mapping import origin_prefix
from meterstream.broker.translation.state import (
    Place,
    Translation,
    read_translation,
    source_extents,
    stored_translation,
)
from meterstream.jobs.watcher import Watcher
from meterstream.metering.calendar import Calendar
from meterstream.metering.derived.comparison import DIFFERENCES
from meterstream.metering.errors import MeterstreamError
from meterstream.metering.native import Numbers

_POLL_S = 0.05
_STILL_S = 15
_PATIENCE_S = 120


async def untranslated(connection: Connection, topics: Topics) -> tuple[int, str]:
    """About how many source records are not translated yet, and their topic. 0 with no mapping."""
    if topics.source is None:
        return 0, ""
    stored = await stored_translation(connection, topics)
    if stored is None:
        return 0, topics.source
    async with open_log(connection) as log:
        return stored.behind(await source_extents(connection, log, stored.source)), stored.source


async def wait_for_translation(
    connection: Connection,
    topics: Topics,
    is_worth_waiting: Callable[[], Awaitable[bool]],
    watcher: Watcher,
) -> None:
    """Wait until all that the source topic holds now is translated, or there is no worker."""
    if topics.source is None:
        return
    clock = asyncio.get_running_loop().time
    extents, left, moved_s, has_said = None, None, clock(), False
    async with open_log(connection) as log:
        while await is_worth_waiting():
            if stored := await read_translation(log, topics):
                extents = extents or await _extents(connection, stored)
                if (behind := stored.behind(extents)) == 0:
                    return
                total = sum(map(len, extents.values()))
                watcher.show("Translating", total - behind, total)
                left, moved_s = behind, moved_s if behind == left else clock()
            if clock() - moved_s > _STILL_S:
                what = f"{left:,} records of {stored.source}" if stored and left else "its source"
                halt = (
                    f"{topics.name} is not translating {what}. A worker's /readyz says why. "
                    "If that is ready, a producer has left a transaction open."
                )
                if clock() - moved_s > _PATIENCE_S:
                    raise MeterstreamError(halt)
                if not has_said:
                    watcher.note(halt)
                has_said = True
            await asyncio.sleep(_POLL_S)


async def _extents(connection: Connection, stored: Translation) -> dict[TopicPartition, range]:
    """The source's offsets, including open transactions: committed records can lie behind those."""
    async with open_log(connection, committed_only=False) as log:
        if extents := await source_extents(connection, log, stored.source):
            return extents
    raise MeterstreamError(f"{stored.source} does not exist, or this user may not describe it")


async def unaccounted(
    connection: Connection, topics: Topics, calendar: Calendar, watcher: Watcher
) -> pl.DataFrame:
    """`DIFFERENCES` for the source records that were not translated, or were translated twice.

    A record that the source topic has since deleted cannot be reported as missing.
    """
    stored = await stored_translation(connection, topics) if topics.source else None
    if stored is None:
        return DIFFERENCES.to_frame()
    watcher.begin(f"Checking {stored.source}")
    seen = {
        origin_prefix(stored.source, partition): _Seen(place, stored.mapping.is_wide)
        for partition, place in enumerate(stored.places)
    }
    count = await partition_count(connection, topics[Role.READINGS]) or 0
    translated = [TopicPartition(topics[Role.READINGS], partition) for partition in range(count)]
    async for source, records in read_to_end(connection, translated):
        origins = _origins(decode(records, source.partition, calendar))
        for (prefix, register), some in origins.group_by("prefix", "register"):
            if prefix in seen:
                seen[prefix].note(some["offset"].to_numpy(), register)
    async with open_log(connection) as log:
        for source, each in zip(stored.offsets(), seen.values(), strict=True):
            first = max(each.offsets.start, (await log.extent(source)).start)
            held = range(first, each.offsets.stop)
            async for _, records in log.read({source: held}):
                each.require(np.array([record.offset for record in records]))
    wrong = [
        ("counts", f"from {prefix}{first}", fault, str(count), "0")
        for prefix, each in seen.items()
        for fault, (first, count) in each.faults.items()
    ]
    return pl.DataFrame(wrong, DIFFERENCES, orient="row")


class _Seen:
    """Which offsets of one source partition appear as origins in the readings topic."""

    def __init__(self, place: Place, is_wide: bool) -> None:
        self.offsets, self._is_wide = range(place.first_offset, place.next_offset), is_wide
        self.faults: dict[str, tuple[int, int]] = {}  # the first offset, and how many
        self._is_named = np.zeros(len(self.offsets), np.bool_)
        self._is_read = defaultdict[str, NDArray[np.bool_]](lambda: np.zeros_like(self._is_named))

    def note(self, offsets: Numbers, register: str | None) -> None:
        """Record translated offsets.

        Dead letters have no register, and may repeat under a new mapping.
        """
        offsets = offsets[(offsets >= self.offsets.start) & (offsets < self.offsets.stop)]
        places, counts = np.unique(offsets - self.offsets.start, return_counts=True)
        self._is_named[places] = True
        if register is not None:
            is_read = self._is_read[register if self._is_wide else ""]
            self._fault("translated twice", places[is_read[places] | (counts > 1)])
            is_read[places] = True

    def require(self, offsets: Numbers) -> None:
        places = offsets - self.offsets.start
        self._fault("not translated", places[~self._is_named[places]])

    def _fault(self, name: str, places: Numbers) -> None:
        if len(places):
            first, count = self.faults.get(name, (self.offsets.stop, 0))
            self.faults[name] = min(first, self.offsets[places[0]]), count + len(places)


def _origins(decoded: Decoded) -> pl.DataFrame:
    readings = decoded.readings.select("register", prefix="origin_prefix", offset="origin_number")
    dead_letters = decoded.dead_letters.select(
        prefix=pl.col("origin").str.strip_chars_end("0123456789"),
        offset=pl.col("origin").str.extract(r"\d+$", 0).cast(pl.Int64, strict=False),
    )
    return pl.concat([readings, dead_letters], how="diagonal").drop_nulls("offset")
