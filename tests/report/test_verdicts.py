import subprocess

import pytest

from meterstream.cli.main import meterstream
from meterstream.metering.inputs import Ruling
from meterstream.report.verdicts import overruling
from tests.report.samples import delivered, hour, hourly, reading


def words(command):
    """What a shell passes to the program."""
    script = f'meterstream() {{ printf "%s\\0" "$@"; }}\n{command}'
    output = subprocess.run(["sh", "-c", script], capture_output=True, check=True).stdout
    return output.decode().split("\0")[:-1]


@pytest.mark.parametrize(
    "name", ["A1", "--help", "-", "O'Neill 7", "$HOME `true` *; :", "two\nlines", "çeşme"]
)
def test_a_name_reaches_the_command_as_it_is(name):
    options = ["--broker=127.0.0.1:9092"]
    command, *arguments = words(overruling(name, name, hour(1), Ruling.VOID, options))
    given = meterstream.commands[command].make_context(command, arguments).params

    names = ("meter_id", "register", "at", "ruling", "by", "why")
    assert [given[each] for each in names] == [name, name, hour(1), "void", "WHO", "TEXT"]


def test_only_verdicts_that_a_ruling_can_change_have_a_command(tmp_path):
    values = [*hourly("low", [100, 0, 102]), *hourly("reset", [900, 901, 1, 2, 3]), b"{"]
    view = delivered(values, tmp_path)

    assert [(row["reason"], row.get("command")) for row in view["rejected"]["rows"]] == [
        ("too_low", f"meterstream correct low --at {hour(1)} accept --by WHO --why TEXT"),
        ("not_json", None),
    ]
    assert [row["command"] for row in view["breaks"]["rows"]] == [
        f"meterstream correct reset --at {hour(2)} void --by WHO --why TEXT"
    ]


def test_alerts_come_open_ones_first_with_the_ruling_that_fits(tmp_path):
    values = [
        *hourly("slipped", [500, 501, 502, 5030, 5040]),
        *hourly("mended", [500, 501, 502, *range(5030, 5170, 10), 517]),
        *hourly("surged", [700, 701, 702, 703, 704, 744, 745]),
        *hourly("twice", [100, 101, 102]),
        reading("twice", 2, 103),
        *hourly("returned", [500, 501, 502, *range(9503, 9517), 517]),
    ]
    view = delivered(values, tmp_path)

    signed = "baseline --by WHO --why TEXT"
    assert [(row["kind"], row.get("command")) for row in view["alerts"]["rows"]] == [
        ("slip", f"meterstream correct slipped --at {hour(3)} {signed}"),
        ("surge", f"meterstream correct surged --at {hour(5)} {signed}"),
        ("slip", None),
        ("conflict", None),
    ]
    breaks = [(row["kind"], "command" in row) for row in view["breaks"]["rows"]]
    assert breaks == [("return", False), ("jump", True)]
    assert not any("command" in row for row in view["rejected"]["rows"])
