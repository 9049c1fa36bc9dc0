import tomllib
from pathlib import Path

import pytest

CASES = tomllib.loads(Path(__file__).with_name("field_cases.toml").read_text())["case"]


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_a_sequence_from_the_field_gives_the_known_answer(command, shell, case):
    shell.save("r.csv", case["readings"])
    shell.save("m.csv", case.get("meters", ""))
    command(f"batch r.csv --out out {case['args']}" + " --meters m.csv" * ("meters" in case))

    rows = shell.rows("out/consumption.csv", "meter", "window_start", "consumption")
    figures = {(meter, start[:10]): float(amount) for meter, start, amount in rows}
    within = case.get("within", 1e-6)
    assert case.keys() & {"rows", "some", "sums", "alert"}
    for meter, day, amount in case.get("rows", case.get("some", [])):
        assert figures[meter, day] == pytest.approx(amount, abs=within)
    for meter, amount in case.get("sums", {}).items():
        total = sum(figure for (own, _), figure in figures.items() if own == meter)
        assert total == pytest.approx(amount, abs=within)
    if "rows" in case:
        assert len(rows) == len(case["rows"])
    if "alert" in case:
        assert (case["alert"],) in shell.rows("out/alerts.csv", "kind")
    if "rejected" in case:
        assert len(shell.rows("out/rejected.csv", "reason")) == case["rejected"]
    assert case.get("signed") or min(figures.values()) >= 0
