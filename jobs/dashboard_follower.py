"""Keeps a board up to date with a topology. It only reads: no group, no tick, no topic."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from time import monotonic
from typing import NoReturn

from aiokafka import TopicPartition

from meterstream.broker.admin import Admin, administer
from meterstream.broker.connection import Connection
from meterstream.broker.log import Log, open_log
from meterstream.broker.progress import Progress, read_progress
from meterstream.broker.sending import LASTING_ERRORS, PASSING_ERRORS
from meterstream.broker.topics import Role, Topics, located
from meterstream.metering.calendar import BEGINNING_MS
from meterstream.metering.errors import MeterstreamError
from meterstream.metering.settings import Settings
from meterstream.report.board import FOLLOWED, Board, Limits
from meterstream.report.partitions import fates_view, lateness_view, partitions_view
from meterstream.report.timelines import View

_PAUSE_S = 1.0
_REACH_LIMIT_S = 3
# Of each partition in a round, so that a long history keeps no total from the page.
_RECORDS_A_ROUND = 100_000
# The lists of meters take a pass over all rows. They get at most this share of the time.
_ATTENTION_SHARE = 0.1
_RESTATING = "The workers are restating the rows after an upgrade. The totals wait for that."


@dataclass(frozen=True)
class _Group:
    owners: Mapping[TopicPartition, str]
    offsets: Mapping[TopicPartition, int]


class Follower:
    """`view` is replaced, never changed. Its `problem` says why it may be out of date."""

    view: View

    def __init__(self, connection: Connection, topics: Topics, limits: Limits) -> None:
        self._connection, self._topics, self._limits = connection, topics, limits
        overrides = (f"--topic={role}={name}" for role, name in topics.overrides.items())
        self._options = [f"--name={topics.name}", *overrides]  # for the commands that it shows
        self._forget("Connecting to Kafka.")

    async def follow(self) -> NoReturn:
        while True:
            try:
                async with open_log(self._connection) as log:
                    while True:
                        if not await self.advance(log):
                            await asyncio.sleep(_PAUSE_S)
            except LASTING_ERRORS as error:
                raise MeterstreamError(f"Kafka refuses the dashboard: {error}") from error
            except PASSING_ERRORS:
                problem = f"Kafka at {self._connection.address} is not answering. Trying again."
                self.view = self.view | {"problem": problem}
            await asyncio.sleep(_PAUSE_S)
            await self._connection.wait_until_reachable(None)  # raises if our login is refused

    async def advance(self, log: Log) -> int:
        """Take in a round of records, renew the view, and return how many are still to read."""
        await self._connection.wait_until_reachable(_REACH_LIMIT_S)
        self._topics = await located(self._connection, self._topics)
        group = await administer(self._connection, "look at the group", self._group)
        progress = await read_progress(log, self._topics) if group else None
        if group is None or progress is None:
            self._forget(f"{self._topics.name} has no figures yet. Is a worker running?")
            return 0
        roles, sources = self._outputs(progress), self._partitions(Role.READINGS, progress)
        extents = await log.extents([*roles, *sources])
        board = self._board_for(progress, extents)
        unread = {p: range(self._position(p, extents[p]), extents[p].stop) for p in roles}
        stretches = {p: offsets[:_RECORDS_A_ROUND] for p, offsets in unread.items()}
        async for partition, records in log.read(stretches):
            await asyncio.to_thread(board.take, roles[partition], records)
            self._positions[partition] = records[-1].offset + 1
        self._positions |= {partition: stretch.stop for partition, stretch in stretches.items()}
        behind = sum(len(offsets[_RECORDS_A_ROUND:]) for offsets in unread.values())
        figures = await asyncio.to_thread(self._figures, board, progress, bool(behind))
        owners = {s.partition: group.owners[s] for s in sources if s in group.owners}
        lags = {
            s.partition: len(range(group.offsets.get(s, extents[s].start), extents[s].stop))
            for s in sources
        }
        self.view = self.view | figures
        problem = _RESTATING if progress.restating else None
        self.view |= {"problem": problem, "behind": behind, "settings": progress.options}
        self.view |= {"fates": fates_view(progress), "lateness": lateness_view(progress)}
        self.view |= {"partitions": partitions_view(progress, owners, lags)}
        return behind

    def _forget(self, problem: str) -> None:
        self.board: Board | None = None
        self.view = {"kind": "live", "name": self._topics.name, "problem": problem}
        self._progress: Progress | None = None
        self._positions: dict[TopicPartition, int] = {}
        self._drawn: object = None
        self._attended: object = None
        self._attend_s = 0.0

    async def _group(self, admin: Admin) -> _Group | None:
        """None until the topics exist. Asking Kafka for them by name could create them."""
        needed = {self._topics[role] for role in (*FOLLOWED, Role.PROGRESS, Role.READINGS)}
        if not needed <= (await admin.layout()).partitions.keys():
            return None
        return _Group(await admin.owners(self._topics.name), await admin.offsets(self._topics.name))

    def _partitions(self, role: Role, progress: Progress) -> list[TopicPartition]:
        numbers = progress.routing(self._topics.name).outputs(role)
        return [TopicPartition(self._topics[role], number) for number in numbers]

    def _outputs(self, progress: Progress) -> dict[TopicPartition, Role]:
        return {each: role for role in FOLLOWED for each in self._partitions(role, progress)}

    def _position(self, partition: TopicPartition, extent: range) -> int:
        return max(extent.start, self._positions.get(partition, 0))

    def _board_for(self, progress: Progress, extents: Mapping[TopicPartition, range]) -> Board:
        """A new one if the topics have been made anew."""
        if (last := self._progress) and (
            (last.options, last.partitions) != (progress.options, progress.partitions)
            or last.revision > progress.revision
            or any(offset > extents[p].stop for p, offset in self._positions.items())
        ):
            self._forget("The topics were replaced. Reading them again.")
        self._progress = progress
        if self.board is None:
            calendar = Settings.from_options(progress.options).calendar
            self.board = Board(calendar, self._limits, self._options)
        return self.board

    def _figures(self, board: Board, progress: Progress, is_behind: bool) -> View:
        """The views that are due. Half-read topics would make meters look silent."""
        figures, state = {}, (dict(self._positions), progress.complete_ms)
        if state != self._drawn:
            figures, self._drawn = board.overview(), state
        is_known = not is_behind and progress.complete_ms != BEGINNING_MS
        if is_known and state != self._attended and (began_s := monotonic()) >= self._attend_s:
            figures |= board.attention(progress.complete_ms)
            self._attended = state
            self._attend_s = began_s + (monotonic() - began_s) / _ATTENTION_SHARE
        return figures
