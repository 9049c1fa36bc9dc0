"""How far a topology has translated its source, and with which mapping."""

import asyncio
import time
from typing import Literal

import msgspec
from aiokafka import TopicPartition

from meterstream.broker.connection import Connection
from meterstream.broker.fetched import Stamp
from meterstream.broker.reader import Log, open_log
from meterstream.broker.topics import Role, Topics, partition_count
from meterstream.broker.translation.mapping import FieldMapping
from meterstream.metering.errors import BadInputError, MeterstreamError

STATE_KEY = b"#translation"

_STALLED_S = 3.0
_ASK_AGAIN_S = 0.2


class Place(msgspec.Struct):
    """The translation's position in one source partition."""

    first_offset: int
    next_offset: int
    # Every record from here on was rejected, so `--remap` can retry them and repeat no reading.
    retry_offset: int
    last: Stamp | None = None

    @classmethod
    def starting_at(cls, offset: int) -> "Place":
        return cls(offset, offset, offset)


class Translation(msgspec.Struct):
    """The stored state: the only value in the translation's changelog."""

    source: str
    mapping: FieldMapping
    places: list[Place] = []
    schema_ids: set[int] = set()  # of the schemas that have been used
    format_version: Literal[2] = 2

    @classmethod
    def of(cls, stored: bytes) -> "Translation":
        try:
            return msgspec.json.decode(stored, type=cls)
        except (msgspec.MsgspecError, BadInputError) as error:
            raise MeterstreamError(f"another release stored this mapping: {error}") from None

    def offsets(self) -> dict[TopicPartition, int]:
        return {TopicPartition(self.source, p): at.next_offset for p, at in enumerate(self.places)}

    def require_same(self, source: str, mapping: FieldMapping, may_remap: bool) -> None:
        if source != self.source:
            raise BadInputError(
                f"this topology reads {self.source}, not {source}. Give it --topic "
                f"readings={self.source}, or start a new --name."
            )
        if mapping != self.mapping and not may_remap:
            raise BadInputError(
                f"this topology was started with the mapping `{self.mapping}` (not `{mapping}`). "
                "Give the same one, or add --remap to use the new one from here on."
            )

    def behind(self, extents: dict[TopicPartition, range]) -> int:
        """About how many of these records are not yet translated."""
        reached = self.offsets()
        return sum(len(range(max(e.start, reached.get(s, 0)), e.stop)) for s, e in extents.items())


async def read_translation(log: Log, topics: Topics) -> Translation | None:
    """The last committed state, if there is one. The changelog topic must exist."""
    record = await log.last(TopicPartition(topics[Role.TRANSLATION_CHANGELOG], 0))
    return Translation.of(record.value or b"") if record and record.key == STATE_KEY else None


async def stored_translation(connection: Connection, topics: Topics) -> Translation | None:
    """None until a worker has claimed the source."""
    if await partition_count(connection, topics[Role.TRANSLATION_CHANGELOG]) is None:
        return None
    async with open_log(connection) as log:
        return await read_translation(log, topics)


async def source_extents(
    connection: Connection, log: Log, source: str
) -> dict[TopicPartition, range]:
    """The offsets that each source partition holds now. Empty if the topic is gone."""
    count = await partition_count(connection, source) or 0
    return await log.extents(TopicPartition(source, p) for p in range(count)) if count else {}


async def is_stalled(connection: Connection, topics: Topics) -> bool:
    """Whether source records are waiting and the translation makes no progress for 3 s."""
    if topics.source is None:
        return False
    async with open_log(connection) as log:
        extents = await source_extents(connection, log, topics.source)
        before, deadline_s = await read_translation(log, topics), time.monotonic() + _STALLED_S
        if before and not before.behind(extents):
            return False
        while time.monotonic() < deadline_s:
            await asyncio.sleep(_ASK_AGAIN_S)
            if before and (now := await read_translation(log, topics)) and now != before:
                return False
    return True
