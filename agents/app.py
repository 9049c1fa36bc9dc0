"""The Faust app: three tables, two agents, and a task for each partition assigned to us."""

import asyncio
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import faust
from aiokafka import TopicPartition

from meterstream.agents.feed import Batch
from meterstream.agents.open_files import require_limit_for
from meterstream.agents.options import WorkerOptions
from meterstream.agents.task import PartitionTask
from meterstream.agents.tasks import MeterTask, TotalsTask
from meterstream.agents.transport import BatchingApp, PassThrough, open_table
from meterstream.broker.topics import Role
from meterstream.tables.claim import Claim, Terms

logger = logging.getLogger(__name__)

# For each source: the task for its partitions, and their tables. The first holds the position.
_AGENTS: dict[Role, tuple[type[MeterTask | TotalsTask], tuple[Role, ...]]] = {
    Role.READINGS: (MeterTask, (Role.WINDOWS_CHANGELOG, Role.LAST_INDEX_CHANGELOG)),
    Role.SUBTOTALS: (TotalsTask, (Role.TOTALS_CHANGELOG,)),
}
# For each table and partition. Faust would give each a cache of 2 GiB, and nearly all open files.
_ROCKSDB = {
    "block_cache_size": 1 << 20,
    "write_buffer_size": 2 << 20,
    "max_write_buffer_number": 2,
    "max_open_files": 64,
}


class Topology:
    """`failure` completes with the first error that a task could not get over."""

    def __init__(
        self, options: WorkerOptions, partitions: int, folder: Path, claim: type[Claim]
    ) -> None:
        self._options, self._partitions, self._claim = options, partitions, claim
        described = options.settings.options() | {"partitions": str(partitions)}
        self._terms = Terms(options.connection, options.topics, described, options.on_loss)
        self.tasks: dict[TopicPartition, PartitionTask] = {}
        self.failure: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self._is_leaving = False
        self.is_assigned = False  # a member of the group, if perhaps with no partition
        self.app = BatchingApp(
            options.topics.name, options.connection, options.session_s, datadir=folder
        )
        self._tables = {role: self._table(role) for _, roles in _AGENTS.values() for role in roles}
        for role in _AGENTS:
            source = self.app.topic(options.topics[role], schema=PassThrough(), acks=False)
            self.app.agent(source, name=role.value)(self._agent)
        self.app.on_partitions_assigned.connect(self._on_assigned)
        self.app.on_partitions_revoked.connect(self._on_revoked)

    async def leave(self) -> None:
        """Call before stopping the app, which would close the stores under a running batch."""
        self._is_leaving = True
        await self._on_revoked()

    def fail_with(self, task: asyncio.Task[Any]) -> None:
        """For a task that has ended. Its error, if it has one, ends the worker."""
        if not task.cancelled() and (error := task.exception()) and not self.failure.done():
            self.failure.set_result(error)

    def _table(self, role: Role) -> faust.Table[bytes, bytes]:
        changelog = self.app.topic(
            self._options.topics[role], key_type=bytes, value_type=bytes, acks=False
        )
        table: Any = self.app.Table(
            role.removesuffix("_changelog"),
            key_type=bytes,
            value_type=bytes,
            changelog_topic=changelog,
            options=dict(_ROCKSDB),
        )
        return table  # type: ignore[no-any-return]

    async def _agent(self, stream: faust.StreamT[Batch]) -> None:
        async for event in stream.events():
            if task := self.tasks.get(TopicPartition(*event.message.tp)):
                task.deliver(event.value)

    async def _on_assigned(
        self, _: object, /, *assigned: Iterable[tuple[str, int]], **__: object
    ) -> None:
        await self._on_revoked()
        roles = {self._options.topics[role]: role for role in _AGENTS}
        sources = [TopicPartition(topic, n) for topic, n in assigned[0] if topic in roles]
        for source in [] if self._is_leaving else sources:
            self._own(source, roles[source.topic])
        logger.info(
            "assigned %d partitions", len(self.tasks), extra={"fields": {"event": "assigned"}}
        )
        self.is_assigned = not self._is_leaving

    async def _on_revoked(self, *_: object, **__: object) -> None:
        self.is_assigned = False
        await asyncio.gather(*(task.resign() for task in self.tasks.values()))
        self.tasks.clear()

    def _own(self, source: TopicPartition, role: Role) -> None:
        kind, table_roles = _AGENTS[role]

        def new_claim() -> Claim:
            require_limit_for(len(self.tasks))
            tables = {r: open_table(self._tables[r], source.partition) for r in table_roles}
            return self._claim(self._terms, source, tables)

        task = kind(source, new_claim, self.app.requests, self._options, self._partitions)
        task.running.add_done_callback(self.fail_with)
        self.tasks[source] = task
