"""Each rule with figures worked out apart, so that model and product cannot share a mistake."""

from fractions import Fraction

import pytest

from tests.model import HOUR, Fact, Reading
from tests.networks import START, batch

STILL = [900] * 13
DIAL = Fact("m", "modulus", "10000")


def hourly(*indexes):
    """A trailing `e` marks an estimate."""
    return [
        Reading(
            "m",
            START + n * HOUR,
            Fraction(str(index).rstrip("e")),
            estimated=str(index).endswith("e"),
        )
        for n, index in enumerate(indexes)
    ]


def ruling(hour, value):
    return Fact("m", "ruling", value, START + hour * HOUR)


CASES = {
    "plain steps": (hourly(10, 12, 12, 15), [], 5, [], []),
    "a run of zeros costs nothing": (hourly(500, 501, *[0] * 20, 503), [], 3, ["too_low"] * 20, []),
    "jitter counts once": (hourly(70, "69.999", 70, 71), [], 1, ["too_low"], []),
    "a spike is outvoted": (hourly(300, 301, 450, 302, 303), [], 3, ["too_high"], []),
    "a tie books less": (hourly(300, 340, 301), [], 1, ["too_high"], []),
    "three high readings beat one objector": (
        hourly(300, 340, 340, 340, 301),
        [],
        40,
        ["too_low"],
        [],
    ),
    "one actual beats many estimates": (
        hourly(50, "60e", "70e", "80e", 55),
        [],
        5,
        ["too_high"] * 3,
        [],
    ),
    "a new register climbs": (hourly(8000, 8002, 4, 6, 9), [], 7, [], ["restart"]),
    "a glitch snaps back": (hourly(8000, 8002, 4, 6, 8005), [], 5, ["too_low"] * 2, []),
    "an exchange hides the old register's witnesses": (
        hourly(100, 110, 90, 93, 97, 101, 104, 107),
        [],
        27,
        [],
        ["restart"],
    ),
    "a wild newest reading is not booked": (hourly(60, 61, 62, 62000), [], 2, [], ["jump"]),
    "one objector refutes a jump": (
        hourly(60, 61, 9000, 9000, 9000, 62),
        [],
        2,
        ["jump", "jump", "too_high"],
        [],
    ),
    "a like speed clears a jump": (hourly(1, "1.001", 40, 80), [], 79, [], []),
    "a burst that does not double": (
        hourly(700, "700.001", 1100, "1100.001"),
        [],
        "400.001",
        [],
        [],
    ),
    "a first step has no yardstick": (hourly(0, 900, 900), [], 900, [], []),
    "a false first zero": (hourly(0, *STILL), [], 0, [], ["jump"]),
    "exactly a hundred times the pace": (hourly(1, "1.03", "4.03"), [], "3.03", [], []),
    "a dial wraps": (hourly(9990, 9995, 3, 8), [DIAL], 18, [], []),
    "a stray zero is no turn of the dial": (
        hourly(4000, 4001, 0, 4002),
        [DIAL],
        2,
        ["too_low"],
        [],
    ),
    "a multiplier": (hourly(5, 6, 8), [Fact("m", "multiplier", "40")], 120, [], []),
    "a multiplier from mid-span": (
        hourly(0, 10),
        [Fact("m", "multiplier", "3", START + HOUR // 2)],
        20,
        [],
        [],
    ),
    "accept books a pool fill": (
        hourly(2, "2.01", 42, "42.01"),
        [ruling(2, "accept")],
        "40.01",
        [],
        [],
    ),
    "accept cannot book a fall": (hourly(50, 51, 20, 20), [ruling(2, "accept")], 1, [], ["ruled"]),
    "void takes a reading out": (hourly(10, 11, 19), [ruling(2, "void")], 1, ["voided"], []),
    "void the first": (hourly(0, 70, 71), [ruling(0, "void")], 1, ["voided"], []),
    "baseline starts afresh": (hourly(10, 11, 19, 20), [ruling(2, "baseline")], 2, [], ["ruled"]),
    "a later ruling replaces": (
        hourly(10, 11, 19),
        [ruling(2, "void"), ruling(2, "accept")],
        9,
        [],
        [],
    ),
}


@pytest.mark.parametrize(
    ("readings", "facts", "total", "reasons", "breaks"), CASES.values(), ids=CASES
)
def test_a_rule(readings, facts, total, reasons, breaks):
    results, _ = batch(readings, facts, "hour", "UTC")

    assert Fraction(results.consumption["consumption"].sum()) == Fraction(total)
    assert results.rejected["reason"].to_list() == reasons
    assert results.breaks["kind"].to_list() == breaks


def test_a_span_of_over_three_years_is_a_break_and_makes_no_rows():
    years = [Reading("m", START - 1097 * 24 * HOUR, Fraction(5)), *hourly(6, 7)]
    results, _ = batch(years, [], "hour", "UTC")

    assert results.consumption["consumption"].to_list() == [1]
    assert results.breaks["kind"].to_list() == ["gap"]


def test_the_largest_figures_stay_exact():
    top = Fraction("999999999999.999999")
    readings = [Reading("m", START, Fraction(0)), Reading("m", START + 1000 * 24 * HOUR, top)]
    results, _ = batch(readings, [Fact("m", "multiplier", "1000000")], "month", "UTC")

    assert results.totals["consumption"].sum() == 999999999999999999
