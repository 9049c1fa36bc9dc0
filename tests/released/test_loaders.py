"""The fixtures load as they were written. Only release 0.1 is run on them here."""

import json
import subprocess

import polars as pl
import pytest

from tests import postgres
from tests.released import district, kafka, stored
from tests.released.district import day
from tests.released.loading import WORKER_SETTINGS, load_database, unpack_lake, unpack_results
from tests.released.release import Release


def test_topics_keep_their_offsets_and_can_lose_their_start(released_topology):
    assert released_topology.topics.keys() == stored.read_topics().keys()
    for suffix, found in released_topology.dump().items():
        assert found.partitions == released_topology.topics[suffix].partitions, suffix

    starts = released_topology.delete_readings(before=day(30))
    left = released_topology.dump("readings")["readings"].partitions
    assert [partition.records[0].offset for partition in left] == starts
    assert min(starts) > 0


def test_the_topology_has_readings_that_are_late_unsettled_and_unread():
    topics = stored.read_topics()
    late = [json.loads(r.value) for p in topics["late"].partitions for r in p.records]
    assert sorted((row["meter"], row["what"]) for row in late) == [
        ("late-fact", "multiplier"),
        ("late-reading", "reading"),
    ]
    statuses = json.loads(topics["progress"].partitions[0].records[-1].value)["statuses"]
    assert sum(status["counts"]["forwarded"] for status in statuses.values()) == 1
    for number, partition in enumerate(topics["readings"].partitions):
        settled_offset = statuses[str(number)]["settled_offset"]
        assert settled_offset + 1 < partition.group_offset < partition.end_offset


@pytest.mark.parametrize("has_disk", [True, False])
def test_the_released_worker_goes_on(released_topology, released, live, has_disk):
    if has_disk:
        released_topology.unpack_state(live.folder / "state")
    worker = released.start(f"worker {WORKER_SETTINGS} --state state")
    kafka.wait_until(
        lambda: worker.exit_status is not None or worker.log_tail(None).count("claimed ") >= 3,
        "the worker has claimed its three partitions",
    )
    released.run("verify")
    log = worker.log_tail(None)
    assert "discarding" not in log
    for number, partition in enumerate(released_topology.topics["readings"].partitions):
        assert f"-readings-{number} at offset {partition.group_offset}" in log
    statuses = json.loads(
        released_topology.dump("progress")["progress"].partitions[0].records[-1].value
    )["statuses"]
    for number, partition in enumerate(released_topology.topics["readings"].partitions):
        assert statuses[str(number)]["settled_offset"] >= partition.end_offset
    # A store that the worker did not use would be a second folder beside the loaded one.
    assert len(list((live.folder / "state").rglob("CURRENT"))) == 5


def test_the_release_runs_its_own_code(release_command, shell):
    *interpreter, _, module = release_command
    show = [*interpreter, "-c", f"import {module}; print({module}.__file__)"]
    assert "/release-0.1" in subprocess.check_output(show, text=True)
    assert "worker" in Release(release_command, shell).run("--help").stdout


def test_the_lake_opens_where_it_is_unpacked(tmp_path):
    lake = unpack_lake(tmp_path / "lake")
    assert json.loads(pl.read_delta(lake / "manifest")["manifest"].item())["build"] == 2
    assert pl.read_delta(lake / "consumption")["meter"].n_unique() == 11
    assert {"late-reading", "late-fact"} <= set(pl.read_delta(lake / "restatements")["meter"])
    assert {"not_json", "wrong_type"} <= set(pl.read_delta(lake / "quarantine")["reason"])


def test_the_database_holds_the_lake(database, tmp_path):
    load_database(database)
    rows = pl.read_delta(unpack_lake(tmp_path / "lake") / "consumption")
    found = postgres.query(database, "SELECT meter, date, unit, consumption FROM consumption")
    assert sorted(found) == sorted(rows.select("meter", "date", "unit", "consumption").rows())
    assert postgres.query(database, "SELECT status FROM loads") == [("done",)] * 2
    assert postgres.query(database, "SELECT 1 FROM consumption_history")
    assert postgres.query(database, "SELECT 1 FROM monthly_totals")


def test_the_results_come_with_their_input(tmp_path):
    results = unpack_results(tmp_path / "results")
    district.write_files(tmp_path)
    for name in ("readings.csv", "meters.csv", "corrections.csv"):
        assert (results / name).read_bytes() == (tmp_path / name).read_bytes()
    as_text = pl.read_csv(results / "csv" / "consumption.csv")
    assert as_text["meter"].n_unique() == 11
    assert as_text["meter"].equals(
        pl.read_parquet(results / "parquet" / "consumption.parquet")["meter"]
    )
