"""Faults that have every partition restated. Each begins with all workers stopped."""

from dataclasses import replace
from signal import SIGKILL

from meterstream.harness.failpoints import Aim
from meterstream.harness.fleet import Fleet, Recovery
from meterstream.harness.schedule import Fault
from meterstream.metering.calendar import SECOND_MS, Duration
from meterstream.metering.errors import MeterstreamError


class Upgrades:
    """A changed grace stands in for new rules: the restatement is the same."""

    def __init__(self, grace: Duration) -> None:
        # A shorter one, if there is any, since a longer might not fit into the retention.
        seconds = grace.longest_ms // SECOND_MS
        self._next_grace = Duration((seconds // 2 if seconds else 1) * SECOND_MS)

    async def kill_during(self, fleet: Fleet, fault: Fault) -> Recovery:
        topology, old = fleet.topology, fleet.topology.options.settings
        settings, self._next_grace = replace(old, grace=self._next_grace), old.grace
        topology.options = replace(topology.options, settings=settings)
        fleet.on_loss = "rebuild"
        # It starts alone, or the others might finish the work before it has joined.
        failpoint = replace(fault.failpoint(SIGKILL), aim=Aim.REPLAY)
        hit = await fleet.fire(fault.worker, failpoint)
        fleet.start_all()
        fleet.on_loss = "refuse"
        if (await fleet.catch_up()).options != settings.options():
            raise MeterstreamError(f"the upgrade did not bring a grace of {settings.grace}")
        return Recovery(hit, await fleet.next_claim(hit.source, hit.at_s))
