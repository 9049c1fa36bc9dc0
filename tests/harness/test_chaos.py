import json
import subprocess
import sys
from collections import Counter

import pytest

from meterstream.harness.chaos import SEEDED_OPTIONS, usual_network, with_misreads
from meterstream.harness.schedule import Injury, draw_schedule
from meterstream.jobs.batch import batch
from meterstream.metering.evaluation import Method
from meterstream.metering.settings import Settings


def chaos(*arguments):
    command = [sys.executable, "-m", "meterstream.cli.main", "chaos", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_seed_repeats_its_schedule():
    assert draw_schedule(7, 50, 3, 1) == draw_schedule(7, 50, 3, 1) != draw_schedule(8, 50, 3, 1)


@pytest.mark.parametrize("seed", range(5))
def test_every_kind_comes_equally_often_and_a_worker_is_spared(seed):
    rounds = draw_schedule(seed, 54, 4, 3)
    kinds = Counter((fault.injury, fault.point) for faults in rounds for fault in faults)
    assert list(kinds.values()) == [3] * 18
    assert all(len({fault.worker for fault in faults}) == len(faults) < 4 for faults in rounds)
    assert all(sum("broker" in fault.injury for fault in faults) <= 1 for faults in rounds)


def test_a_cluster_of_others_is_never_injured():
    injuries = {fault.injury for faults in draw_schedule(1, 100, 3, 0) for fault in faults}
    assert set(Injury) - injuries == {Injury.KILL_BROKER, Injury.PAUSE_BROKER}


def test_the_shortest_seeded_run_keeps_all_history_and_has_alerts_and_strikes():
    settings = Settings.from_options(Method().options() | SEEDED_OPTIONS)
    inputs = with_misreads(usual_network(seed=1, faults=1).whole(settings.calendar))
    results = batch(inputs, settings.method).results

    assert settings.retention is None
    assert Counter(results.breaks["kind"]) == {"jump": 20, "return": 20}
    assert Counter(results.alerts["kind"])["slip"] == 20


@pytest.mark.slow
def test_one_fault_of_each_kind_changes_nothing():
    done = chaos("--seed", 1, "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    verdict = json.loads(done.stdout)
    assert len(verdict["timeline"]) == 18
    assert {hit["within_emit"] for hit in verdict["timeline"]} == {False, True}
    names = [check["name"] for check in verdict["checks"] if not check["problems"]]
    assert names == ["faults", "figures", "history", "inputs", "state"]


def test_faults_that_miss_live_work_fail_the_run(connection, tmp_path):
    file = tmp_path / "readings.csv"
    file.write_text("meter,at,index,unit\nM1,2025-01-01T00:00Z,1,m3\nM1,2025-01-02T00:00Z,3,m3\n")
    done = chaos(file, "--faults", 3, "--workers", 2, "--broker", connection.address)
    assert done.returncode == 1, done.stderr
    assert "missed live work" in done.stdout
    assert "figures  ok" in done.stdout
