"""The owners of the two kinds of source partition: readings and subtotals."""

from collections.abc import Callable, MutableMapping, Sequence
from time import monotonic

from aiokafka import TopicPartition

from meterstream.agents.adding import Adder
from meterstream.agents.feed import Request
from meterstream.agents.ledger import Ledger
from meterstream.agents.options import WorkerOptions
from meterstream.agents.owner import Owner, compute
from meterstream.agents.ticking import due_tick
from meterstream.broker.fetched import Record
from meterstream.broker.log import open_log
from meterstream.broker.progress import read_progress
from meterstream.broker.sending import Parcel, open_producer, send
from meterstream.broker.topics import Role
from meterstream.tables.claim import Claim


class _Configured(Owner):
    def __init__(
        self,
        source: TopicPartition,
        new_claim: Callable[[], Claim],
        requests: MutableMapping[TopicPartition, Request],
        options: WorkerOptions,
        partitions: int,
    ) -> None:
        super().__init__(source, new_claim, requests)
        self._options, self._partitions = options, partitions


class MeterOwner(_Configured):
    ledger: Ledger | None = None

    async def begin(self, claim: Claim) -> None:
        partition, options = self.source.partition, self._options
        ledger = await compute(
            lambda: Ledger(claim.tables, partition, self._partitions, options.settings)
        )
        if claim.accepted_loss:
            async with open_log(options.connection) as log:
                progress = await read_progress(log, options.topics)
            ledger.accept_loss(progress.statuses.get(partition) if progress else None)
        self.ledger, self._tick_offset = ledger, -1
        self._settled_offset, self._settled_s = ledger.head.status.settled_offset, monotonic()

    def step(self, records: Sequence[Record]) -> list[Parcel]:
        return self.ledger.step(records) if self.ledger else []

    def end(self) -> None:
        self.ledger = None

    async def attend(self, claim: Claim, idle_s: float) -> None:
        """Send a tick if one is due and the last has been worked off."""
        assert self.ledger
        head, options, position = self.ledger.head, self._options, claim.position
        if head.status.settled_offset != self._settled_offset:
            self._settled_offset, self._settled_s = head.status.settled_offset, monotonic()
        if not options.ticks or position.next_offset <= max(
            self._tick_offset, position.replay_until - 1
        ):
            return
        if tick := due_tick(head, options.settings, monotonic() - self._settled_s, idle_s):
            async with open_producer(options.connection) as producer:
                parcel = Parcel(Role.READINGS, self.source.partition, [None], [tick])
                (self._tick_offset,) = await send(producer, options.topics, [parcel])


class TotalsOwner(_Configured):
    _adder: Adder | None = None

    async def begin(self, claim: Claim) -> None:
        self._adder = await compute(
            lambda: Adder(claim.tables, self._partitions, self._options.settings)
        )

    def step(self, records: Sequence[Record]) -> list[Parcel]:
        return self._adder.step(records) if self._adder else []

    def end(self) -> None:
        self._adder = None
