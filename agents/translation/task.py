"""The task that translates every partition of the source into the readings topic."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from time import monotonic
from typing import TypeVar

import numpy as np
from aiokafka import TopicPartition

from meterstream.agents.monitoring import BATCH_SECONDS, PROCESSED, UNTRANSLATED, Holding
from meterstream.agents.task import UNWATCHED_S, ClaimingTask, compute
from meterstream.agents.translation.patience import once_registry_answers
from meterstream.broker.admin import Admin
from meterstream.broker.fetched import Fetched, Stamp, record_at
from meterstream.broker.translation.merging import Merge, interleaved
from meterstream.broker.translation.registry_client import RegistryClient
from meterstream.broker.translation.state import Place
from meterstream.broker.translation.tail import Tail, open_tail
from meterstream.broker.translation.translated import SchemasNeededError, Translated
from meterstream.broker.translation.translator import Translator
from meterstream.tables.translation import TranslationClaim

T = TypeVar("T")

_PAUSE_S = 0.05


class TranslationTask(ClaimingTask[TranslationClaim]):
    """One transaction holds records of all partitions, so that they can go in order of time."""

    awaited: str | None = None
    _tail: Tail | None = None
    _committed: Mapping[TopicPartition, int]

    def holdings(self) -> list[Holding]:
        if self._tail is None:
            return [Holding(self.source, None, None, None)]
        ends = self._tail.ends()
        return [
            Holding(s, offset, ends[s.partition], None) for s, offset in self._committed.items()
        ]

    def end(self) -> None:
        self.awaited = self._tail = None

    async def _work(self, claim: TranslationClaim) -> None:
        options, began_s = self._options, monotonic()
        assert options.mapping
        await claim.take(options.mapping, options.remap)
        if options.registry:
            await self._patiently(RegistryClient(options.registry).require_reachable)
        self._committed = claim.offsets()
        async with open_tail(options.connection, self._committed) as self._tail:
            self._note_claimed(began_s, f"to translate {len(self._committed)} partitions")
            translator = Translator(options.mapping, self.source.topic, self._routing.partitions)
            await self._follow(claim, self._tail, translator)

    async def _follow(self, claim: TranslationClaim, tail: Tail, translator: Translator) -> None:
        """Return once the source has other partitions. The next claim deals with that."""
        count, admin = len(tail.positions), Admin(claim.producer.client)
        merge, checked_s, fetched_s = Merge(count), monotonic(), [monotonic()] * count
        while True:
            if monotonic() - checked_s > UNWATCHED_S:
                if await admin.partition_count(self.source.topic) != count:
                    return
                await tail.ask_for_ends()
                checked_s = monotonic()
            fetched = await tail.poll(wanted) if (wanted := merge.with_room()) else {}
            if unwatched := [p for p in fetched if monotonic() - fetched_s[p] > UNWATCHED_S]:
                await claim.confirm_source(unwatched)
            began_s = monotonic()
            for partition, records in fetched.items():
                translated = await self._translated(claim, translator, records, partition)
                merge.add(partition, translated, monotonic())
                fetched_s[partition] = monotonic()
            taken = merge.take(tail.behind(), monotonic())
            for partition, place in enumerate(claim.translation.places):
                _advance(place, taken.get(partition, ()))
                if not merge.holds(partition):
                    place.next_offset = tail.positions[partition]
            if claim.offsets() != self._committed:
                await self._commit(claim, taken)
                BATCH_SECONDS.observe(monotonic() - began_s)
            elif not wanted:
                await asyncio.sleep(_PAUSE_S)

    async def _translated(
        self, claim: TranslationClaim, translator: Translator, records: Fetched, partition: int
    ) -> Translated:
        known = claim.translation.schema_ids
        while True:  # a record's key is looked at once its value can be read
            try:
                return await compute(partial(translator.translate, records, partition))
            except SchemasNeededError as need:
                assert self._options.registry
                ask = partial(
                    RegistryClient(self._options.registry).schemas, need.schema_ids, known
                )
                for schema_id, schema in (await self._patiently(ask)).items():
                    translator.learn(schema_id, schema)
                    known.update([schema_id] if schema else [])

    async def _commit(self, claim: TranslationClaim, taken: dict[int, list[Translated]]) -> None:
        parts = [part for some in taken.values() for part in some]
        outputs = await compute(partial(interleaved, parts)) if parts else []
        async with self._committing:
            await claim.commit(outputs)
        self._committed = claim.offsets()
        for partition, some in taken.items():
            labels = (self.source.topic, partition)
            PROCESSED.labels(*labels).inc(sum(part.records for part in some))
            UNTRANSLATED.labels(*labels).inc(sum(int(p.is_set_aside.sum()) for p in some))

    async def _patiently(self, ask: Callable[[], Awaitable[T]]) -> T:
        answer = await once_registry_answers(ask, partial(setattr, self, "awaited"))
        self.awaited = None
        return answer


def _advance(place: Place, taken: Sequence[Translated]) -> None:
    for part in taken:
        if len(usable := np.flatnonzero(~part.is_set_aside)):
            place.retry_offset = int(part.rows["offset"][usable[-1]]) + 1
    if taken:
        last = record_at(taken[-1].source, int(taken[-1].rows["offset"][-1]))
        place.next_offset, place.last = last.offset + 1, Stamp.of(last)
