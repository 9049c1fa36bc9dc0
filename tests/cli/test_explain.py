import re
from datetime import UTC, datetime, timedelta
from itertools import accumulate

import pytest

START = datetime(2025, 5, 1, tzinfo=UTC)


def hour(number):
    return (START + timedelta(hours=number)).isoformat()


def hourly(*indexes):
    """An index of None is an hour with no reading, and a list is several."""
    return "".join(
        f"m,{hour(n)},{index},m3\n"
        for n, given in enumerate(indexes)
        for index in (given if isinstance(given, list) else [given])
        if index is not None
    )


@pytest.fixture
def explain(command, shell):
    """What `explain` says, with each gap between columns as ` | `."""

    def explain(lines, options="", facts="region\nm,north", when="2025-05-01"):
        shell.save("r.csv", "meter,at,index,unit,received_at\n" + lines)
        shell.save("m.csv", f"meter,{facts}\n")
        return re.sub("  +", " | ", command(f"explain m {when} r.csv --meters m.csv {options}"))

    return explain


def test_it_shows_verdicts_interpolation_and_revisions(explain):
    said = explain(hourly(*[None] * 12, 10, *[None] * 23, 14, *[None] * 23, 0, *[None] * 23, 20))
    assert "end | 2025-05-02T00:00:00+00:00 | by time | 10 + 4 * 43200 s / 86400 s = 12" in said

    said = explain(f"m,{hour(12)},10,m3\nm,{hour(36)},14,m3\nm,{hour(84)},20,m3\n", when=hour(24))
    assert "north 2 m3 partial | the window closed" in said
    assert f"north 3.5 m3 estimated | a later reading, of {hour(84)}" in said


@pytest.mark.parametrize(
    ("indexes", "facts", "line"),
    [
        ((100, 101, 102), None, "101 | 1 | good (rule 10) | r.csv:3"),
        ((105, *range(100, 107)), None, "105 | - | rejected: too high for a first reading"),
        ((9990, 9995, 3, 8), "modulus\nm,10000", "3 | 8 | good: the dial wrapped (rule 2)"),
        ((8000, 8002, 4, 8005), None, "4 | - | rejected: too low (rule 3, 5 or 7)"),
        ((100, 101, 950, 103), None, "950 | - | rejected: too high (rule 4)"),
        ((500, 501, 502, *range(9503, 9517), 517), None, "517 | 2 | counted: a return"),
        ((500, 501, 502, *range(9503, 9517), 517), None, "9503 | - | baseline: jump (rule 9)"),
        ((8000, 8002, 4, 6, 9), None, "4 | - | baseline: restart (rule 6)"),
        (
            (500, 501, 502, 5030),
            None,
            "5030 | - | rejected: the decimal point has slipped (rule 8)",
        ),
        ((100, 101, [101, 103]), None, "101 | - | rejected: a stale copy"),
        ((500, 502, 499), "direction\nm,both", "499 | -3 | good (direction both)"),
        ((110, 120, 2), "direction\nm,resetting", "2 | 2 | good: counted from zero"),
    ],
)
def test_a_verdict_names_its_rule(explain, indexes, facts, line):
    assert line in explain(hourly(*indexes), facts=facts or "region\nm,north")


def test_a_reading_that_was_sent_again_is_no_stale_copy(explain):
    said = explain(hourly(100, 101, 101) + f"m,{hour(2)},103,m3,{hour(3)}\n")
    assert "101 | - | rejected: a better one takes its place" in said


def test_a_correction_is_named_with_its_reading(explain, shell):
    shell.save("c.csv", f"meter,at,ruling,by,why\nm,{hour(1)},void,desk,a typo\n")
    said = explain(hourly(510, 511, 519), "--corrections c.csv")
    assert "511 | - | rejected, by the correction void" in said
    assert "519 | 9 | good (rule 10)" in said


def test_a_return_weeks_later_is_a_revision(explain):
    back = 30 * 24
    indexes = [5000 + n + 90 * (3 <= n < back) for n in range(back + 400)]
    said = explain(hourly(*indexes))
    assert "5093 | 91 | baseline: its step was struck out by a later return (rule 5)" in said
    assert said.split("cause\n")[1].splitlines() == [
        f"{hour(26)} | north 114 m3 measured | the window closed",
        f"{hour(back + 12)} | north 23 m3 partial | a later reading, of {hour(back + 12)}",
    ]


def test_a_doubtful_figure_says_why_and_lists_only_its_own_alerts(explain):
    lines = hourly(700, 701, [702, 703], 704, 705, 745, 746, 747)
    said = explain(lines, "--window hour", when=hour(2))
    assert "Doubtful: a span starts or ends at an instant with two believable indexes." in said
    assert f"conflict | {hour(2)} | {hour(2)} | 703 was also given" in said
    assert "surge" not in said

    said = explain(lines, "--window hour", when=hour(4))
    assert f"surge | {hour(4)} | {hour(5)}" in said
    assert "Doubtful" not in said
    assert "conflict" not in said
    assert "Alerts" not in explain(lines, "--window hour", when=hour(3))
    assert "Alerts" not in explain(lines, "--window hour", when=hour(5))


def test_a_converted_index_is_also_shown_as_it_was_read(explain):
    said = explain(f"m,{hour(0)},100000,l\nm,{hour(1)},124,m3\n")
    assert "124000 | l | 124 m3 | 24000 | good" in said


def test_facts_show_their_register_and_their_end(explain):
    said = explain(hourly(1, 2), facts="register,direction,valid_to\nm,T1,both,2025-06-01")
    assert "direction | T1 | both | always | 2025-06-01T00:00:00+00:00" in said


def test_an_edge_that_the_profile_placed_claims_no_share_by_time(explain):
    indexes = list(accumulate((216 * (n % 24 == 18) for n in range(24 * 12)), initial=10_000))
    indexes[241:264] = [None] * 23
    said = explain(hourly(*indexes), "--window hour", when=hour(258))

    sums = re.findall(
        r"by the daily profile \| 12160 \+ (\S+) \(of the step of 216\) = (\S+)", said
    )
    assert [round(float(moved)) for moved, _ in sums] == [18, 211]
    assert all(12160 + float(moved) == pytest.approx(float(index)) for moved, index in sums)
    assert "by time" not in said


def test_an_edge_after_a_wrap_is_counted_back(explain):
    lines = hourly(9992, 9994, 9996, None, None, None, 4)
    said = explain(lines, "--window hour", "modulus\nm,10000", hour(4))
    assert "4 - 8 * 3600 s / 14400 s = 2" in said
    said = explain(lines, "--window hour", "modulus\nm,10000", hour(2))
    assert "9996 + 8 * 3600 s / 14400 s = 9998" in said


def test_a_carried_span_has_no_formula(explain):
    said = explain(hourly(10, None, 14), "--window hour --gaps carry", when=hour(1))
    assert "it goes to the window in which it ends | 10" in said


def test_a_meter_with_no_usable_reading_shows_its_rejections(explain):
    said = explain(f"m,{hour(0)},-1,m3\nother,{hour(0)},1,m3\n")
    assert "There is no figure" in said
    assert "-1 | negative" in said


def test_it_lists_a_days_intervals_with_their_fates(command, shell):
    spans = [(-6, 6, 12), (6, 12, 1), (10, 20, 5), (20, 24, -2), (24, 30, 9)]
    lines = "".join(f"m,{hour(start)},{hour(end)},{usage},kWh\n" for start, end, usage in spans)
    shell.save("u.csv", "meter,start,end,usage,unit\n" + lines)
    said = re.sub("  +", " | ", command("explain m 2025-05-01 u.csv"))
    assert "5 | kWh | partial" in said
    assert f"{hour(10)} | {hour(20)} | 5 | rejected: part of its interval is counted" in said
    assert f"{hour(20)} | {hour(24)} | -2 | counted" in said
    assert "21600 s of the 43200 s of a usage of 12 lie before it" in said
    assert hour(30) not in said


def test_each_voided_index_names_its_own_correction(explain, shell):
    voids = "".join(f"m,{hour(1)},void,{index},desk,photo\n" for index in (112, 115))
    shell.save("c.csv", f"meter,at,ruling,index,by,why\n{voids}")
    said = explain(hourly(100, [112, 115, 121], 130), "--corrections c.csv")
    assert "112 | - | rejected, by the correction void 112" in said
    assert "115 | - | rejected, by the correction void 115" in said


def test_it_names_the_correction_that_chose_between_two_indexes(explain, shell):
    shell.save("c.csv", f"meter,at,ruling,index,by,why\nm,{hour(1)},void,112,desk,photo\n")
    said = explain(hourly(100, [112, 121], 130), "--corrections c.csv")
    assert "112 | - | rejected, by the correction void 112" in said
    assert "121 | 21 | good (rule 10)" in said
