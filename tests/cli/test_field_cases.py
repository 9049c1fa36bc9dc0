import shlex
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from meterstream.metering.errors import BadInputError

HERE = Path(__file__).parent
SEQUENCES, FILES = (
    tomllib.loads((HERE / name).read_text())["case"]
    for name in ("field_cases.toml", "file_cases.toml")
)


def name_of(case):
    return case["name"]


@pytest.mark.parametrize("case", SEQUENCES + FILES, ids=name_of)
def test_an_input_from_the_field_gives_the_known_answer(command, shell, case):
    line = f"batch {arguments(shell, case)}"
    if "refusal" in case:
        with pytest.raises(BadInputError, match=case["refusal"]):
            command(line)
    else:
        command(line)
        assert_known_answer(shell, case)


@pytest.mark.slow
@pytest.mark.parametrize("case", [case for case in FILES if "refusal" not in case], ids=name_of)
def test_a_file_from_the_field_gives_the_same_through_kafka(command, shell, kafka, case):
    command(f"run --broker {kafka.address} --partitions 2 {arguments(shell, case)}")
    assert_known_answer(shell, case)


def arguments(shell, case):
    path = HERE / case["file"] if "file" in case else case.get("save_as", "r.csv")
    if "readings" in case:
        shell.save(path, case["readings"])
    shell.save("m.csv", case.get("meters", ""))
    meters = " --meters m.csv" * ("meters" in case)
    return f"{shlex.quote(str(path))} --out out {case['args']}{meters}"


def assert_known_answer(shell, case):
    columns = ("meter", "register", "unit", "window_start", "consumption")
    rows = shell.rows("out/consumption.csv", *columns)

    def figures(series, day=""):
        return [
            float(amount)
            for *names, start, amount in rows
            if all(map(fnmatchcase, names, series.split("|"))) and start.startswith(day)
        ]

    within = case.get("within", 1e-6)
    assert case.keys() & {"rows", "some", "sums", "alert", "totals"}
    for series, day, amount in case.get("rows", case.get("some", [])):
        assert figures(series, day) == pytest.approx([amount], abs=within)
    for series, amount in case.get("sums", {}).items():
        assert sum(figures(series)) == pytest.approx(amount, abs=within)
    if "rows" in case:
        assert len(rows) == len(case["rows"])
    if "totals" in case:
        totals = [float(amount) for (amount,) in shell.rows("out/totals.csv", "consumption")]
        assert sorted(totals) == sorted(case["totals"])
    if "alert" in case:
        assert (case["alert"],) in shell.rows("out/alerts.csv", "kind")
    if "rejected" in case:
        assert len(shell.rows("out/rejected.csv", "reason")) == case["rejected"]
    assert case.get("signed") or min(figures("*")) >= 0
