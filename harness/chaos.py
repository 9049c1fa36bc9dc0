"""Workers under continuous input and a schedule of faults, and a verdict on what is left."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date

import polars as pl

from meterstream.broker.connection import Connection
from meterstream.harness.audit import Check, audit
from meterstream.harness.failpoints import PROGRAM
from meterstream.harness.fault_injection import HANG_LIMIT_S, FaultInjector, Hit, InputEndedError
from meterstream.harness.schedule import Fault, Round, worker_names
from meterstream.harness.tasks import together
from meterstream.jobs.snapshot import Snapshot
from meterstream.jobs.topology import Topology, open_topology
from meterstream.jobs.watcher import Watcher
from meterstream.metering.amounts import MICRO
from meterstream.metering.calendar import HOUR_MS, Duration
from meterstream.metering.errors import MeterstreamError
from meterstream.metering.inputs import Inputs
from meterstream.metering.settings import Settings
from meterstream.producers.delivery import Delay, Delivery, Lateness, Meters, Repeats
from meterstream.producers.publishing import in_arrival_order
from meterstream.producers.seeded import Network

SEEDED_OPTIONS = {"window": "hour"}
# A worker's own limit is a million. With this one, a small network's emits span several commits.
SEEDED_ROWS_A_COMMIT = 50

_BURST_S = 1.0
_BURSTS_A_ROUND = 8
_EMBEDDED_SESSION_S = 2.0  # other clusters seldom allow less than the usual one


@dataclass(frozen=True)
class Plan:
    """`program` is the worker's, for the interpreter. Its claim must be a `FailpointClaim`."""

    inputs: Inputs
    settings: Settings
    schedule: Sequence[Round]
    workers: int
    brokers: int = 1
    program: Sequence[str] = PROGRAM
    session_s: float | None = None
    rows_a_commit: int | None = None  # for every second worker. The others keep the usual limit


@dataclass(frozen=True)
class Verdict:
    hits: Sequence[Hit]
    checks: Sequence[Check]
    elapsed_s: float
    snapshot: Snapshot | None  # None if the topology never came to an end

    @property
    def has_passed(self) -> bool:
        return not any(check.problems for check in self.checks)


def usual_network(seed: int, faults: int) -> Network:
    """Long enough to last out the faults, and all in the past."""
    hours = min(48 + 6 * faults, 40_000)
    return Network(seed, cadence="hour", start=date(2020, 1, 1), span=Duration(hours * HOUR_MS))


def with_misreads(inputs: Inputs) -> Inputs:
    """In 20 of every 60 readings, a fifth of a `Network`'s meters show too much.

    Half of those add 800, which is booked at first and struck when the true readings return. The
    others show ten times their index, which raises an alert.
    """
    lot, index = pl.col("meter").rank("dense") % 10, pl.col("index_micro")
    is_misread = (pl.int_range(pl.len()).over("meter") % 60).is_between(10, 29)
    misread = pl.when(lot == 1).then(index + 800 * MICRO).when(lot == 2).then(index * 10)
    shown = pl.when(is_misread).then(misread).fill_null(index)
    return replace(inputs, readings=inputs.readings.with_columns(index_micro=shown))


def usual_delivery(seed: int) -> Delivery:
    lateness = Lateness(Delay(Duration(5 * HOUR_MS), "exponential"), Meters(share=0.1))
    return Delivery(seed, lateness, Repeats(0.02, Delay(Duration(6 * HOUR_MS), "uniform")))


async def run_chaos(plan: Plan, connection: Connection | None, watcher: Watcher) -> Verdict:
    began_s = time.monotonic()
    async with open_topology(
        connection,
        plan.settings,
        partitions=plan.workers,
        brokers=plan.brokers,
        ticks=True,
        watcher=watcher,
    ) as topology:
        if session_s := plan.session_s or (topology.kafka and _EMBEDDED_SESSION_S):
            topology.options = replace(topology.options, session_s=session_s)
        run, snapshot, failures = _Run(plan, topology, watcher), None, []
        try:
            snapshot = await run.until_drained()
        except MeterstreamError as error:
            failures.append(str(error))
        checks = [run.check_faults(failures)]
        if snapshot:
            watcher.begin("Checking")
            checks += await audit(topology, snapshot, plan.inputs)
    return Verdict(run.hits, checks, time.monotonic() - began_s, snapshot)


class _Run:
    def __init__(self, plan: Plan, topology: Topology, watcher: Watcher) -> None:
        self._plan, self._topology, self._watcher = plan, topology, watcher
        self._unsent = in_arrival_order(plan.inputs.readings)
        self._rounds_left, self._faults = len(plan.schedule), sum(map(len, plan.schedule))
        limited = worker_names(plan.workers)[::2]
        limits = dict.fromkeys(limited, plan.rows_a_commit) if plan.rows_a_commit else {}
        self._injector = FaultInjector(
            topology, plan.program, limits, lambda: not self._unsent.is_empty()
        )
        self.hits: list[Hit] = []

    async def until_drained(self) -> Snapshot:
        for worker in worker_names(self._plan.workers):
            self._injector.start(worker)
        await together([self._feed(), self._inject()])
        self._injector.heal()
        try:
            async with asyncio.timeout(HANG_LIMIT_S + len(self._plan.inputs.readings) / 1000):
                return await self._topology.drain(self._watcher)
        except TimeoutError:
            raise MeterstreamError("a hang: the healed workers did not catch up") from None

    def check_faults(self, failures: Sequence[str]) -> Check:
        if not failures and (missed := self._faults - len(self.hits)):
            failures = [f"{missed} missed live work, since the input ran out: give more readings"]
        scope = f"{len(self.hits)} of {self._faults} struck live work, which then went on"
        if within := sum(hit.within_emit for hit in self.hits):
            scope += f"; {within} between the commits of one emit"
        return Check("faults", scope, failures)

    async def _feed(self) -> None:
        """Ration the readings, so that they last however long the faults take."""
        publisher = self._topology.publisher
        await publisher.publish(replace(self._plan.inputs, readings=self._unsent.clear()))
        while self._rounds_left and len(self._unsent):
            count = len(self._unsent) // ((self._rounds_left + 1) * _BURSTS_A_ROUND) + 1
            await publisher.publish(Inputs(self._unsent[:count]))
            self._unsent = self._unsent[count:]
            await asyncio.sleep(_BURST_S)
        await publisher.publish(Inputs(self._unsent))

    async def _inject(self) -> None:
        with suppress(InputEndedError):
            for faults in self._plan.schedule:
                self._watcher.show("Injecting faults", len(self.hits), self._faults)
                self._injector.journal.forget()
                await together(map(self._inflict, faults))
                self._rounds_left -= 1

    async def _inflict(self, fault: Fault) -> None:
        hit = await self._injector.inflict(fault)
        self.hits.append(hit)
        self._watcher.note(
            f"{hit.at_s:6.1f} s  {fault.worker}: {fault}; "
            f"{hit.source} went on after {hit.resumed_after_s:.1f} s"
        )
