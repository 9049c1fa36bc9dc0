"""Each schedule's night with the real command, from Kafka to PostgreSQL."""

import json
import os
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest

from tests.deploy.host import Host, needs_flock
from tests.postgres import query
from tests.warehouse.commands import PROGRAM, Site, counting, run
from tests.warehouse.figures import statuses

pytestmark = pytest.mark.slow

# Its 04:15 is still the day before in UTC.
ZONE = "Australia/Sydney"

AIRFLOW = Path(os.environ.get("TEST_AIRFLOW", "")).absolute()
needs_airflow = pytest.mark.skipif(
    not os.environ.get("TEST_AIRFLOW"), reason="TEST_AIRFLOW does not name an `airflow` program"
)


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


@pytest.fixture
def feed(host, database, connection, topics):
    """Configures the host as the docs say, and publishes a meter's hours after a start."""
    (host.programs / "meterstream").symlink_to(PROGRAM)
    password = host.config.with_name("database-password")
    password.write_text(database.password)
    settings = {"broker": connection.address, "name": topics.name, "timezone": ZONE}
    settings |= {"lake": host.home / "lake", "database": database.address}
    settings |= {"schema": database.schema, "database-password-file": password}
    host.config.write_text("".join(f'{name} = "{value}"\n' for name, value in settings.items()))

    def publish(start, hours):
        site = Site(host.root, database, "--timezone", ZONE)
        file = site.write(counting("a", start, hours))
        run("--config", host.config, "publish", file, "--partitions", 1)
        return site

    return publish


def until_now(feed):
    """Returns a check that all but the newest dates are loaded, also if midnight passes."""
    start = datetime.now(UTC).replace(microsecond=0) - timedelta(days=5)
    site = feed(start, range(121))
    return lambda: site.assert_equals_batch("--to", newest(site) + timedelta(1))


def newest(site):
    [(day,)] = query(site.database, "SELECT max(date) FROM dates")
    return day


@needs_flock
def test_the_crontab_line(host, feed, database):
    assert_loaded = until_now(feed)
    night = host.run_crontab()
    assert (night.returncode, night.stdout) == (0, ""), host.log.read_text()
    assert_loaded()
    assert "Load 1" in host.log.read_text()
    assert database.password not in host.log.read_text()


def test_the_commands_of_the_service(host, feed):
    assert_loaded = until_now(feed)
    night = host.run_service("meterstream-night.service")
    assert night.returncode == 0, night.stdout
    assert_loaded()


def in_airflow(host, program, *arguments):
    variables = {
        "PATH": f"{host.programs}:/usr/bin:/bin",
        "AIRFLOW_HOME": str(host.home / "airflow"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(host.install("airflow/meterstream_night.py").parent),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__METRICS__OTEL_ON": "False",
        "AIRFLOW__METRICS__STATSD_ON": "False",
        "AIRFLOW__TRACES__OTEL_ON": "False",
        "DO_NOT_TRACK": "1",
    }
    done = host.run([AIRFLOW.with_name(program), *arguments], variables)
    assert done.returncode == 0, done.stdout
    return done.stdout


@needs_airflow
def test_a_dag_run_loads_its_interval_and_the_nights_that_were_skipped(host, feed, database):
    site = feed(datetime(2025, 4, 3, 13, tzinfo=UTC), range(74))  # 4 to 6 April, the last of 25 h
    in_airflow(host, "airflow", "db", "migrate")
    said = in_airflow(
        host, "airflow", "dags", "test", "meterstream_night", "2025-04-07T05:00+10:00"
    )
    assert "load --catch-up --from 2025-04-06 --to 2025-04-07" in said
    assert statuses(database) == ["done"]
    assert newest(site) == date(2025, 4, 6)
    site.assert_equals_batch()
    assert not host.syslog.exists()


_DESCRIBE = """
import json, runpy, sys
from datetime import datetime

found = runpy.run_path(sys.argv[1])
dag, load = found["dag"], found["dag"].get_task("load")
failure = {"ti": load, "run_id": "r", "exception": "returned a non-zero exit code 75."}
for callback in load.on_failure_callback:
    callback(failure)
interval = map(datetime.fromisoformat, ("2025-04-05T17:15Z", "2025-04-06T18:15Z"))
print(json.dumps({
    "runs": [dag.catchup, dag.max_active_runs],
    "tasks": {
        task.task_id: [
            sorted(task.upstream_task_ids),
            task.retries,
            task.retry_delay.seconds,
            task.execution_timeout.seconds,
        ]
        for task in dag.tasks
    },
    "dates": [found["dates"](*interval), found["dates"](None, None)],
}))
"""


@needs_airflow
def test_the_dag_retries_raises_the_alarm_and_knows_when_days_start(host):
    host.config.write_text(f'timezone = "{ZONE}"\nday_start = "06:00"\n')
    said = in_airflow(host, "python", "-c", _DESCRIBE, host.install("airflow/meterstream_night.py"))
    assert json.loads(said.splitlines()[-1]) == {
        "runs": [False, 1],
        "tasks": {
            "ingest": [[], 3, 600, 3600],
            "build": [["ingest"], 3, 600, 3600],
            "load": [["build"], 3, 600, 3600],
        },
        "dates": ["--from 2025-04-05 --to 2025-04-06", ""],
    }
    assert "SKIPPED" in host.syslog.read_text()
