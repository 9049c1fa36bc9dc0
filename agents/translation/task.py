"""The task that translates every partition of the source topic into the readings topic."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from time import monotonic
from typing import TypeVar

from aiokafka import TopicPartition

from meterstream.agents.task import UNWATCHED_S, ClaimingTask
from meterstream.agents.translation.registry_wait import wait_for_registry
from meterstream.agents.worker.metrics import BATCH_SECONDS, PROCESSED, UNTRANSLATED, OwnedPartition
from meterstream.broker.admin import Admin
from meterstream.broker.fetched import Fetched
from meterstream.broker.translation.merging import Merge
from meterstream.broker.translation.pending_commit import PendingCommit
from meterstream.broker.translation.problems import named
from meterstream.broker.translation.registry_client import RegistryClient
from meterstream.broker.translation.source_reader import SourceReader, open_source_reader
from meterstream.broker.translation.translated import SchemasNeededError, Translated
from meterstream.broker.translation.translator import Translator
from meterstream.tables.translation import TranslationOwnership

logger = logging.getLogger(__name__)

T = TypeVar("T")

_PAUSE_S = 0.05
# In a backlog, a commit waits for this many readings or this long. Small commits would give the
# meter tasks small batches, and each batch has a fixed cost for its state and its emit.
_READINGS_A_COMMIT = 2_400_000
_COMMIT_S = 5.0


class TranslationTask(ClaimingTask[TranslationOwnership]):
    """Fetches, translates, merges by time and commits, in a loop.

    One transaction holds records of all source partitions, so that they can be written in time
    order. `awaited` says what the task is waiting for, if anything.

    It computes on threads of its own. On the other tasks', each of its short calls would wait for
    one of their long steps.
    """

    awaited: str | None = None
    _reader: SourceReader | None = None
    _committed: Mapping[TopicPartition, int]

    def owned(self) -> list[OwnedPartition]:
        if self._reader is None:
            return [OwnedPartition(self.source, None, None, None)]
        ends = self._reader.ends()
        return [
            OwnedPartition(s, offset, ends[s.partition], None)
            for s, offset in self._committed.items()
        ]

    def end(self) -> None:
        self.awaited = self._reader = None

    async def _work(self, ownership: TranslationOwnership) -> None:
        options, began_s = self._options, monotonic()
        assert options.mapping
        await ownership.claim(options.mapping, options.remap)
        if options.registry:
            await self._ask_registry(RegistryClient(options.registry).require_reachable)
        self._committed = ownership.offsets()
        async with open_source_reader(options.connection, self._committed) as self._reader:
            self._note_claimed(began_s, f"to translate {len(self._committed)} partitions")
            translator = Translator(options.mapping, self.source.topic, self._routing.partitions)
            await self._follow(ownership, self._reader, translator)

    async def _follow(
        self, ownership: TranslationOwnership, reader: SourceReader, translator: Translator
    ) -> None:
        """Return when the source's partition count changes. The next claim picks that up."""
        count, admin = len(reader.positions), Admin(ownership.producer.client)
        merge, checked_s, fetched_s = Merge(count), monotonic(), [monotonic()] * count
        calendar = self._options.settings.calendar
        pending = PendingCommit(calendar)
        while True:
            if monotonic() - checked_s > UNWATCHED_S:
                if await admin.partition_count(self.source.topic) != count:
                    return
                await reader.ask_for_ends()
                checked_s = monotonic()
            fetched = await reader.poll(wanted) if (wanted := merge.with_room()) else {}
            if unwatched := [p for p in fetched if monotonic() - fetched_s[p] > UNWATCHED_S]:
                await ownership.confirm_source(unwatched)
            if not len(pending):
                began_s = monotonic()
            for partition, records in fetched.items():
                translated = await self._translated(ownership, translator, records, partition)
                merge.add(partition, translated, monotonic())
                fetched_s[partition] = monotonic()
            taken = merge.take(reader.behind(), monotonic())
            if taken or len(pending):
                is_due = len(pending) >= _READINGS_A_COMMIT or monotonic() - began_s >= _COMMIT_S
                is_last = is_due or not reader.behind()
                await asyncio.to_thread(pending.add, taken, is_last=is_last)
                if not is_last:
                    continue
            for partition, place in enumerate(ownership.translation.places):
                pending.advance(partition, place)
                if not merge.holds(partition):
                    place.next_offset = reader.positions[partition]
            if ownership.offsets() != self._committed:
                await self._commit(ownership, pending, translator)
                BATCH_SECONDS.observe(monotonic() - began_s)
                pending = PendingCommit(calendar)
            elif not wanted:
                await asyncio.sleep(_PAUSE_S)

    async def _translated(
        self,
        ownership: TranslationOwnership,
        translator: Translator,
        records: Fetched,
        partition: int,
    ) -> Translated:
        """Translate one fetch, asking the registry for any schema that is new."""
        known = ownership.translation.schema_ids
        while True:  # a key's schema is asked for only after its value's
            try:
                return await asyncio.to_thread(translator.translate, records, partition)
            except SchemasNeededError as need:
                assert self._options.registry
                ask = partial(
                    RegistryClient(self._options.registry).schemas, need.schema_ids, known
                )
                for schema_id, schema in (await self._ask_registry(ask)).items():
                    translator.learn(schema_id, schema)
                    known.update([schema_id] if schema else [])

    async def _commit(
        self, ownership: TranslationOwnership, pending: PendingCommit, translator: Translator
    ) -> None:
        async with self._committing:
            await ownership.commit(pending.outputs)
        self._committed = ownership.offsets()
        for partition, records in pending.records.items():
            PROCESSED.labels(self.source.topic, partition).inc(records)
            UNTRANSLATED.labels(self.source.topic, partition).inc(pending.dead_letters[partition])
        for column in translator.newly_dropped():
            logger.warning(
                "records of %s begin to lack %s, and are read without it. If their producer has "
                "renamed it, change the mapping with --remap.",
                self.source.topic,
                named(column),
            )

    async def _ask_registry(self, ask: Callable[[], Awaitable[T]]) -> T:
        answer = await wait_for_registry(ask, partial(setattr, self, "awaited"))
        self.awaited = None
        return answer
