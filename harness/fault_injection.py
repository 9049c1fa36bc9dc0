"""Injects a fault into a topology at work, mends it, and sees the struck partition go on."""

import asyncio
import os
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM
from typing import TypeVar

from meterstream.broker.connection import REQUEST_TIMEOUT_MS
from meterstream.harness.failpoints import FAILPOINT_VARIABLE, ROWS_VARIABLE, Failpoint, Point
from meterstream.harness.journal import Event, Journal
from meterstream.harness.schedule import Fault, Injury
from meterstream.jobs.topology import Topology
from meterstream.metering.errors import MeterstreamError

T = TypeVar("T")

HANG_LIMIT_S = 180

_POLL_S = 0.05
_BROKER_PAUSE_S = REQUEST_TIMEOUT_MS / 1000 + 1
_SIGNALS = {
    **dict.fromkeys((Injury.KILL, Injury.WIPE, Injury.KILL_RESTORING), SIGKILL),
    **dict.fromkeys((Injury.TERMINATE, Injury.LEAVE), SIGTERM),
    # The last three only hold the worker still for a moment, inside its transaction.
    **dict.fromkeys((Injury.PAUSE, Injury.STALE, Injury.KILL_BROKER, Injury.PAUSE_BROKER), SIGSTOP),
    Injury.JOIN: 0,
}


class InputEndedError(Exception):
    """No work is left for a fault to hit."""


@dataclass(frozen=True)
class Hit:
    fault: Fault
    at_s: float  # since the first worker was started
    source: str  # the partition that was being committed
    resumed_after_s: float  # until its next commit, once the fault was over or taken over
    within_emit: bool = False  # that commit left an emit unfinished


class FaultInjector:
    """It starts the workers. One that ends unasked, or a hang, is a `MeterstreamError`."""

    def __init__(
        self,
        topology: Topology,
        program: Sequence[str],
        rows_a_commit: Mapping[str, int],
        is_fed: Callable[[], bool],
    ) -> None:
        self._rows_a_commit = rows_a_commit
        self._topology, self._program, self._is_fed = topology, program, is_fed
        self._began_s = time.time()
        self._doomed: dict[str, int] = {}  # the exit status that each is expected to have
        self.journal = Journal(topology.options.state)

    def start(self, worker: str) -> None:
        environment = {
            FAILPOINT_VARIABLE: str(self._failpoint_file(worker)),
            ROWS_VARIABLE: str(self._rows_a_commit.get(worker, "")),
        }
        self._topology.start_worker(worker, program=self._program, environment=environment)
        self._doomed.pop(worker, None)

    async def inflict(self, fault: Fault) -> Hit:
        failpoint = Failpoint(fault.point or Point.COMPUTED, _SIGNALS[fault.injury], fault.delay_s)
        hit = await self._fire(fault.worker, failpoint)
        if fault.injury in (Injury.PAUSE, Injury.LEAVE):
            resumed = await self._next_commit(hit, hit.at_s, other_than=fault.worker)
            self._revive(fault.worker)
        else:
            struck_s = await self._go_through_with(fault)
            self._revive(fault.worker)
            resumed = await self._next_commit(hit, struck_s)
        source = hit.fields["source"].removeprefix(f"{self._topology.topics.name}-")
        at_s, waited_s = hit.at_s - self._began_s, resumed.at_s - hit.at_s
        return Hit(fault, at_s, source, waited_s, hit.fields["within_emit"])

    def heal(self) -> None:
        """Undo what a fault that was broken off has left."""
        for worker, child in list(self._topology.workers.items()):
            self._failpoint_file(worker).unlink(missing_ok=True)
            child.signal(SIGCONT)
            if worker in self._doomed:
                child.kill()
                self.start(worker)

    async def _go_through_with(self, fault: Fault) -> float:
        """Return the time from which a commit of the struck partition shows its recovery."""
        worker, disk = fault.worker, self._topology.disk(fault.worker)
        match fault.injury:
            case Injury.WIPE:
                shutil.rmtree(disk)
            case Injury.KILL_RESTORING:
                shutil.rmtree(disk)
                await self._fire(worker, Failpoint(Point.RESTORING, SIGKILL))
            case Injury.STALE:
                await self._put_disk_back(worker)
            case Injury.JOIN:
                await self._visit(f"{worker}-guest")
            case Injury.KILL_BROKER | Injury.PAUSE_BROKER:
                return await self._break_broker(fault)
        return time.time()

    def _revive(self, worker: str) -> None:
        if worker in self._doomed:
            self.start(worker)
        self._topology.workers[worker].signal(SIGCONT)

    async def _put_disk_back(self, worker: str) -> None:
        disk = self._topology.disk(worker)
        copy = shutil.copytree(disk, disk.with_suffix(".copy"))
        self._topology.workers[worker].signal(SIGCONT)
        await self._fire(worker, Failpoint(Point.COMMITTED, 0))
        await self._fire(worker, Failpoint(Point.COMPUTED, SIGKILL))
        shutil.rmtree(disk)
        copy.rename(disk)

    async def _visit(self, guest: str) -> None:
        began_s = time.time()
        self.start(guest)
        await self._until(f"{guest} joins", lambda: self._said(guest, "assigned", began_s))
        await self._topology.stop_worker(guest)

    async def _break_broker(self, fault: Fault) -> float:
        kafka, struck_s = self._topology.kafka, time.time()
        assert kafka
        (kafka.kill if fault.injury is Injury.KILL_BROKER else kafka.pause)(fault.node)
        self._topology.workers[fault.worker].signal(SIGCONT)
        if fault.injury is Injury.PAUSE_BROKER:
            try:
                await asyncio.sleep(_BROKER_PAUSE_S)
            finally:
                kafka.resume(fault.node)
        else:
            starting = asyncio.ensure_future(asyncio.to_thread(kafka.start, fault.node))
            try:
                await asyncio.shield(starting)
            finally:
                await starting  # a thread cannot be cancelled
        return struck_s

    async def _fire(self, worker: str, failpoint: Failpoint) -> Event:
        """Set a failpoint, for a worker that is started if it is down, and wait for its effect."""
        armed_s = time.time() - 0.001  # the log's times are cut to milliseconds
        failpoint.arm(self._failpoint_file(worker))
        if worker in self._doomed:
            self.start(worker)
        child = self._topology.workers[worker]
        if failpoint.signal in (SIGKILL, SIGTERM):
            self._doomed[worker] = -SIGKILL if failpoint.signal == SIGKILL else 0
        hit = await self._until(
            f"{worker} is {failpoint.point}", lambda: self._said(worker, "fired", armed_s)
        )
        if worker in self._doomed:
            await self._until(f"{worker} ends", lambda: child.exit_status is not None)
        elif failpoint.signal == SIGSTOP:
            flags = os.WUNTRACED | os.WNOHANG
            await self._until(f"{worker} stops", lambda: os.waitpid(child.pid, flags)[0])
        return hit

    async def _next_commit(self, hit: Event, since_s: float, other_than: str = "") -> Event:
        source = hit.fields["source"]

        def first() -> Event | None:
            commits = self.journal.since(since_s, "committed")
            wanted = (c for c in commits if c.fields["source"] == source and c.worker != other_than)
            return next(wanted, None)

        return await self._until(f"{source} goes on", first)

    def _said(self, worker: str, name: str, since_s: float) -> Event | None:
        return next((e for e in self.journal.since(since_s, name) if e.worker == worker), None)

    async def _until(self, awaited: str, look: Callable[[], T | None]) -> T:
        deadline_s = time.monotonic() + HANG_LIMIT_S
        while True:
            found = look()
            self._check_workers()
            if found:
                return found
            if not self._is_fed():
                raise InputEndedError
            if time.monotonic() > deadline_s:
                workers = self._topology.workers.items()
                last = "".join(f"\n{name}: {child.log_tail(1)}" for name, child in workers)
                raise MeterstreamError(f"a hang: waited {HANG_LIMIT_S} s until {awaited}{last}")
            await asyncio.sleep(_POLL_S)

    def _check_workers(self) -> None:
        for name, child in self._topology.workers.items():
            if (status := child.exit_status) not in (None, self._doomed.get(name)):
                raise MeterstreamError(f"{name} ended with status {status}:\n{child.log_tail(3)}")

    def _failpoint_file(self, worker: str) -> Path:
        return self._topology.disk(worker).with_suffix(".failpoint")
