import hashlib
import json
import subprocess
import sys

import pytest

from meterstream.metering.errors import BadInputError

READINGS = """\
meter,at,index,unit,region,received_at
a,2025-04-30 12:00,8,m3,north,
a,2025-05-01 12:00,10,m3,north,
a,2025-05-02 12:00,14,m3,north,2025-05-02 12:30
a,2025-05-03 12:00,0,m3,north,
a,2025-05-04 12:00,20,m3,north,
b,2025-04-30 00:00,1,m3,north,
b,2025-05-02 00:00,3,m3,north,
b,2025-05-02 01:00,oops,m3,north,
"""


@pytest.fixture(autouse=True)
def readings(shell):
    shell.save("r.csv", READINGS)


def test_the_summary_tells_the_range_from_the_whole_input(command):
    whole, *rest = command("batch r.csv --out out --from 2025-05-01 --to 2025-05-02").splitlines()
    assert whole.endswith("6 used, 0 repeated, 2 rejected, in the whole input")
    assert "from 2025-05-01 until before 2025-05-02" in rest[0]
    assert "Rejected" not in "".join(rest)


def test_the_summary_adds_neither_commodities_nor_a_bulk_meter(command, shell):
    shell.save("m.csv", "meter,commodity,role\na,gas,\nb,water,\n")
    said = command("batch r.csv --meters m.csv --out out")
    assert "12 m3 of gas" in said
    assert "2 m3 of water" in said
    shell.save("m.csv", "meter,role\nb,inflow\n")
    said = command("batch r.csv --meters m.csv --out out")
    assert "Consumed  12 m3\n" in said
    assert "2 of inflow or outflow meters, in no total" in said


def test_the_summary_names_the_zone_and_accounts_for_every_row(shell):
    said = shell.run("batch r.csv --out out").stdout

    assert "6 used, 0 repeated, 2 rejected" in said
    assert "by day in UTC" in said
    assert shell.rows("out/rejected.csv", "index", "reason", "origin") == [
        ("0", "too_low", "r.csv:5"),
        ("oops", "unreadable", "r.csv:9"),
    ]
    manifest = json.loads((shell.folder / "out/manifest.json").read_text())
    assert manifest["sha256"] == {"r.csv": hashlib.sha256(READINGS.encode()).hexdigest()}
    assert (manifest["rules_version"], manifest["settings"]["window"]) == (2, "day")


@pytest.mark.parametrize(
    "line", ["batch absent.csv --out out", "batch r.csv --out out --window week"]
)
def test_bad_input_exits_2_and_writes_nothing(shell, line):
    assert shell.run(line, status=2).stderr
    assert not (shell.folder / "out").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--timezone Europe/Atlantis", "Europe/Atlantis"),
        ("--grace soon", "'soon' is not a duration"),
        ("--retention 1d", "two windows plus the grace"),
        ("--day-start 6pm", "--day-start"),
        ("--day-start 06:10", "quarter hour"),
        ("--from 2025-05-02 --to 2025-05-02", "is empty"),
        ("--window month --from 2025-05-02", "on a 1st"),
        ("--since nowhere", "needs a result folder"),
        ("--out r.csv/out", "cannot write"),
        ("--corrections r.csv", "no column for ruling"),
    ],
)
def test_a_bad_option_is_named(command, options, cause):
    with pytest.raises(BadInputError, match=cause):
        command(f"batch r.csv --out out {options}")


def test_the_command_line_beats_the_environment_which_beats_the_file(command, shell):
    shell.save(
        "meterstream.toml",
        'window = "month"\ntimezone = "Asia/Tokyo"\nout = "o"\n[column]\nregion = ""\n',
    )

    assert "by month in Asia/Tokyo" in command("batch r.csv")
    assert set(shell.rows("o/totals.csv", "region")) == {("unassigned",)}
    assert "by hour in Asia/Tokyo" in command("batch r.csv", METERSTREAM_WINDOW="hour")
    assert "by day in Asia/Tokyo" in command("batch r.csv --window day", METERSTREAM_WINDOW="hour")
    shell.save("meterstream.toml", 'time_zone = "Asia/Tokyo"')
    with pytest.raises(BadInputError, match="time-zone"):
        command("batch r.csv --out out")


def test_a_range_uses_the_neighbouring_readings_and_names_who_is_missing(command, shell):
    shell.save("m.csv", "meter,region\nc,north\n")
    said = command("batch r.csv --meters m.csv --out out --from 2025-05-01 --to 2025-05-03")

    assert shell.rows("out/consumption.csv", "meter", "consumption", "quality") == [
        ("a", "3", "estimated"),
        ("a", "3.5", "estimated"),
        ("b", "1", "estimated"),
    ]
    assert shell.rows("out/totals.csv", "reported", "expected") == [("2", "3"), ("1", "3")]
    assert shell.rows("out/missing.csv", "meter", "missing_from", "last_at", "last_index") == [
        ("b", "2025-05-02T00:00:00+00:00", "2025-05-02T00:00:00+00:00", "3"),
        ("c", "2025-05-01T00:00:00+00:00", "", ""),
    ]
    assert "1 of 2 meters" in said


@pytest.mark.parametrize("out_format", ["csv", "parquet"])
def test_changes_name_their_causes(command, shell, out_format):
    command(f"batch r.csv --out billed --to 2025-05-03 --out-format {out_format}")
    shell.save("late.csv", "meter,at,index,unit\nb,2025-05-01 00:00,2.5,m3\n")
    shell.save("m.csv", "meter,multiplier,valid_from\na,10,2025-05-02\n")
    shell.save(
        "c.csv",
        "meter,at,ruling,by,why\na,2025-04-30 12:00,void,desk,test\nz,2025-05-01,void,desk,typo\n",
    )

    said = command(
        "batch r.csv late.csv --meters m.csv --corrections c.csv --since billed --out now"
    )

    assert shell.rows(
        "now/changes.csv", "meter", "old_consumption", "new_consumption", "cause"
    ) == [
        ("a", "1", "", "correction"),
        ("a", "3", "2", "correction"),
        ("a", "3.5", "35", "changed facts"),
        ("b", "1", "1.5", "late reading"),
        ("b", "1", "0.5", "late reading"),
    ]
    assert "1 of the corrections" in said


def test_advise_needs_times_of_arrival(command, shell):
    assert "Choose --grace" in command("advise r.csv")
    with pytest.raises(BadInputError, match="received_at"):
        command("advise r.csv --column received_at=")


def test_the_help_imports_nothing_heavy():
    check = "import sys, meterstream.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", check], text=True).split()
    assert {"polars", "faust", "aiokafka", "rich"}.isdisjoint(loaded)
