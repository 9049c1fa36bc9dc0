"""The crontab and the units around a stand-in for meterstream, which fails when told to."""

import fcntl
import shutil
from configparser import ConfigParser

import pytest

from tests.deploy.host import DEPLOY, Host, needs_flock

STEPS = ["lake ingest", "lake build", "load"]

needs_systemd = pytest.mark.skipif(
    not shutil.which("systemd-analyze"), reason="systemd-analyze is not installed"
)


@pytest.fixture
def host(tmp_path):
    host = Host(tmp_path)
    host.add_program(
        "meterstream",
        'echo "$*" >> steps; echo "out of $*"; echo "error of $*" >&2\n'
        '[ "$*" != "$FAILING" ] || exit "$STATUS"',
    )
    return host


def steps(host):
    ran = host.home / "steps"
    return ran.read_text().splitlines() if ran.exists() else []


def unit(name):
    parser = ConfigParser(strict=False, interpolation=None)
    parser.read(DEPLOY / "systemd" / name)
    return parser


@needs_flock
def test_a_good_night_under_cron_is_logged_and_sends_no_mail(host):
    for _ in range(2):
        night = host.run_crontab()
        assert (night.returncode, night.stdout) == (0, "")
    assert steps(host) == STEPS * 2
    assert host.log.read_text().count("out of load\nerror of load\n") == 2
    assert not host.syslog.exists()


@needs_flock
def test_a_failure_under_cron_stops_the_night_and_raises_the_alarm(host):
    night = host.run_crontab(FAILING="lake build", STATUS="1", ALARM_COMMAND="cat > paged")
    assert night.returncode == 1
    assert steps(host) == STEPS[:2]
    for told in (night.stdout, host.syslog.read_text(), (host.home / "paged").read_text()):
        assert f"FAILED with status 1. See {host.log}" in told
    assert "user.err" in host.syslog.read_text()


@needs_flock
def test_a_night_that_finds_the_lock_held_runs_nothing_and_says_so(host):
    with (host.home / "night.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        night = host.run_crontab()
    assert night.returncode == 75
    assert steps(host) == []
    assert "SKIPPED: another run holds the lock" in night.stdout
    assert "user.warning" in host.syslog.read_text()


@needs_flock
def test_a_load_on_another_host_is_a_lock_conflict_too(host):
    night = host.run_crontab(FAILING="load", STATUS="75")
    assert night.returncode == 75
    assert "SKIPPED" in night.stdout


@needs_flock
def test_an_alarm_that_cannot_be_delivered_is_still_mailed(host):
    night = host.run_crontab(FAILING="load", STATUS="2", ALARM_COMMAND="false")
    assert night.returncode == 2
    assert "FAILED with status 2" in night.stdout
    assert "ALARM_COMMAND failed" in night.stdout


def test_the_service_runs_the_steps_in_order(host):
    assert host.run_service("meterstream-night.service").returncode == 0
    assert steps(host) == STEPS


@pytest.mark.parametrize(
    ("status", "told"),
    [("75", "SKIPPED"), ("1", "FAILED with status 1"), ("KILL", "status KILL"), ("", "unknown")],
)
def test_the_unit_that_follows_a_failure_raises_the_alarm(host, status, told):
    alarm = unit("meterstream-night.service")["Unit"]["OnFailure"]
    assert told in host.run_service(alarm, MONITOR_EXIT_STATUS=status).stdout


def test_the_units_make_up_for_missed_nights_and_do_not_run_as_root():
    timer = unit("meterstream-night.timer")["Timer"]
    assert timer.getboolean("Persistent")
    assert timer["RandomizedDelaySec"]
    for name in ("meterstream-night.service", "meterstream-alarm.service"):
        service = unit(name)["Service"]
        assert (service["Type"], service["User"]) == ("oneshot", "meterstream")


@needs_systemd
def test_systemd_accepts_the_units_and_would_notice_a_misspelt_key(host):
    units = [host.install(f"systemd/{file.name}") for file in (DEPLOY / "systemd").iterdir()]
    verify = [shutil.which("systemd-analyze"), "verify", "--man=no", "--recursive-errors=no"]
    verdict = host.run([*verify, *units], {})
    assert verdict.returncode == 0, verdict.stdout
    timer = host.root / "systemd/meterstream-night.timer"
    timer.write_text(timer.read_text().replace("Persistent", "Persistant"))
    assert host.run([*verify, *units], {}).returncode != 0


@needs_systemd
@pytest.mark.parametrize("zone", ["Europe/Berlin", "Europe/Helsinki", "America/New_York"])
def test_the_timer_fires_on_every_day_of_a_year(host, zone):
    calendar = unit("meterstream-night.timer")["Timer"]["OnCalendar"]
    command = [shutil.which("systemd-analyze"), "calendar", "--iterations=365", calendar]
    listed = host.run([*command, "--base-time=2026-01-01 00:00"], {"TZ": zone}).stdout
    [last] = [line for line in listed.splitlines() if "#365" in line]
    assert "2026-12-31" in last
