"""A checker that has never failed proves nothing."""

import pytest

from meterstream.harness.chaos import Plan, run_chaos, usual_network
from meterstream.harness.schedule import Fault, Injury
from meterstream.harness.traps import Point
from meterstream.jobs.watcher import Watcher
from meterstream.metering.calendar import DAY_MS, Calendar, Duration
from meterstream.metering.evaluation import Method
from meterstream.metering.settings import Settings
from tests.harness import planted
from tests.side_by_side import outcomes_of

pytestmark = pytest.mark.slow

SETTINGS = Settings.of(Method(Calendar("hour")), retention=Duration(DAY_MS))
# For each bug: the fault that brings it out, and the checks of which one must then fail.
BUGS = {
    planted.NoFencing: (Injury.PAUSE, Point.OFFSET_SENT, {"history"}),
    planted.StoreBeforeCommit: (Injury.KILL, Point.OFFSET_SENT, {"figures", "state"}),
    planted.OutputsOutsideTransaction: (Injury.KILL, Point.OFFSET_SENT, {"history"}),
    planted.SkippedRestore: (Injury.STALE, None, {"history", "state"}),
    planted.UnloggedDeletions: (Injury.TERMINATE, None, {"state"}),
}


@pytest.fixture(scope="module")
def verdict_on(request, connection):
    inputs = usual_network(seed=1, faults=20).whole(SETTINGS.calendar)

    async def run(bug):
        injury, point, _ = BUGS[bug]
        schedule = [(Fault(injury, "worker-1", point),)] * 2
        plan = Plan(inputs, SETTINGS, schedule, 2, program=planted.program(bug), session_s=3)
        return await run_chaos(plan, connection, Watcher())

    return outcomes_of(request, run, at_once=5)


@pytest.mark.parametrize("scenario", BUGS)
def test_the_bug_is_caught(verdict_on, scenario):
    verdict = verdict_on(scenario)
    assert not verdict.has_passed
    assert {check.name for check in verdict.checks if check.problems} & BUGS[scenario][2], (
        verdict.checks
    )
