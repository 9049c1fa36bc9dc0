"""The worked cases of `docs/rules.md`, and the edges of each rule.

Each figure is worked out separately, so that model and product cannot share a mistake.
"""

from dataclasses import dataclass, replace
from fractions import Fraction

import pytest

from tests import model
from tests.model import DAY, HOUR, Fact, Reading
from tests.networks import LARGEST_INDEX, START, as_outcome, batch

DIAL = Fact("m", "modulus", "10000")
FORWARD, BOTH, RESETTING = (Fact("m", "direction", way) for way in ("forward", "both", "resetting"))


@pytest.fixture(params=["model", "product"])
def compute(request):
    def run(readings, facts=(), window="hour", zone="UTC", **policies):
        if request.param == "model":
            return model.compute(readings, facts, window, zone, **policies)
        return as_outcome(batch(readings, facts, window, zone, **policies)[0])

    return run


def hour(number):
    return START + int(number * HOUR)


def read(number, index, **fields):
    """A trailing `e` marks an estimate."""
    text = str(index)
    return Reading("m", hour(number), Fraction(text.rstrip("e")), estimated="e" in text, **fields)


def hourly(*indexes, start=0, every=1):
    return [read(start + n * every, index) for n, index in enumerate(indexes)]


def run_of(first, last, step=1):
    return range(first, last + 1, step)


def correction(number, value):
    return Fact("m", "ruling", value, hour(number))


def column(outcome, name):
    return [row[name] for _, row in sorted(outcome.rows.items())]


@dataclass
class Case:
    readings: list
    total: int | str
    rejected: str = ""  # the reasons, in time order
    breaks: str = ""  # the kinds, in time order
    alerts: tuple = ()  # kind, since and until, in hours
    facts: tuple = ()


BELIEVABLE_MISREAD = (5000, 5001, 5002, *run_of(5093, 5106))
# 29 are counted in 28 hours once the step to 593 is struck, so the limit is then 310.7.
STRUCK = (500, 501, 502, *run_of(593, 606), *run_of(517, 529))
LONG_SLIP = (500, 501, 502, *run_of(5030, 5160, 10), 517)
COUNT_DOWN = hourly(500, 502, 504, 499, 497, 495)
DAY_COUNTER = hourly(100, 110, 120, 2, 12, 22, 1, 11, 21)
TWINS = [*hourly(100, 101, 102, 104, 105), read(2, 103)]

CASES = {
    # Ordering
    "an actual reading outranks an estimate": Case(
        [*hourly(500, 502), read(1, "501e")], 2, "superseded"
    ),
    "the later delivery wins": Case(
        [read(0, 500), read(1, 501, received=hour(2)), read(1, 502, received=hour(3))],
        2,
        "superseded",
    ),
    "a stale copy loses": Case([*hourly(100, 101, 101), read(2, 103)], 3, "superseded"),
    "two believable values": Case(TWINS, 5, "conflict", alerts=[("conflict", 2, 2)]),
    "a wild conflicting reading raises no alert": Case(
        [*hourly(100, 101, 102), read(2, 9000)], 2, "conflict"
    ),
    "a correction settles two believable values": Case(
        TWINS, 5, "conflict", facts=[correction(2, "accept")]
    ),
    "an instant has one conflict alert": Case(
        [
            read(0, 500),
            *(read(1, index, event="removed") for index in (501, 502)),
            *(read(1, index, event="installed") for index in (10, 11)),
        ],
        1,
        "conflict " * 2,
        alerts=[("conflict", 1, 1)],
    ),
    # The first reading, and rules 1 and 2
    "a misdated first reading": Case(hourly(105, *run_of(100, 106)), 6, "too_high"),
    "a declared exchange": Case(
        [read(0, 8000), read(1, 8002, event="removed"), read(1, 0, event="installed"), read(2, 3)],
        5,
    ),
    "a dial wraps": Case(hourly(9990, 9995, 3, 8), 18, facts=[DIAL]),
    "a wrap is never guessed": Case(hourly(9990, 9995, 3, 8), 10, breaks="restart"),
    "a stray zero is no wrap": Case(hourly(4000, 4001, 0, 4002), 2, "too_low", facts=[DIAL]),
    "a wrap of over 100 full steps": Case(hourly(9500, 9501, 9502, 3), 2, "too_low", facts=[DIAL]),
    # Rules 3 and 4
    "a dip": Case(hourly(8000, 8002, 4, 6, 8005), 5, "too_low " * 2),
    "a dip that climbs back too fast": Case(
        hourly(8000, 8001, 8002, *run_of(7900, 8020, 30)), 20, "too_low " * 4
    ),
    "a run of zeros costs nothing": Case(hourly(500, 501, *[0] * 20, 503), 3, "too_low " * 20),
    "jitter counts once": Case(hourly(700, "699.999", 700, 701), 1, "too_low"),
    "a spike is taken back": Case(hourly(100, 101, 950, 103), 3, "too_high"),
    "a tenth of the step is jitter": Case(hourly(9300, 9340, 9336), 40, "too_low"),
    "over a tenth takes the step back": Case(hourly(9300, 9340, "9335.9"), "35.9", "too_high"),
    "an ordinary step is not blamed for a big fall": Case(
        hourly(100, 102, 104, 106, 108, 103, 110), 10, "too_low"
    ),
    "one actual beats many estimates": Case(
        hourly(950, "960e", "970e", "980e", 955), 5, "too_high " * 3
    ),
    # Rule 5
    "a return after a jump": Case(
        hourly(500, 501, 502, *run_of(9503, 9516), 517), 17, breaks="jump return"
    ),
    "a return strikes a counted step": Case(
        hourly(*BELIEVABLE_MISREAD, *run_of(5017, 5029)), 29, breaks="jump return"
    ),
    "a strike waits for twelve more readings": Case(
        hourly(*BELIEVABLE_MISREAD, *run_of(5017, 5028)),
        106,
        "too_low " * 12,
        alerts=[("surge", 2, 3)],
    ),
    "a strike on the 45th day": Case(
        hourly(*BELIEVABLE_MISREAD) + hourly(*[5017] * 13, start=3 + 45 * 24),
        17,
        breaks="jump return",
    ),
    "no strike after 45 days": Case(
        hourly(*BELIEVABLE_MISREAD) + hourly(*[5017] * 13, start=4 + 45 * 24),
        106,
        "too_low " * 13,
        alerts=[("surge", 2, 3)],
    ),
    "an accepted step is never struck": Case(
        hourly(*BELIEVABLE_MISREAD, *[5017] * 13),
        106,
        "too_low " * 13,
        facts=[correction(3, "accept")],
    ),
    "a break is remembered for 60 readings, however old": Case(
        hourly(500, 501, 502, *run_of(90503, 90562), 563, every=24), 63, breaks="jump return"
    ),
    "a break is forgotten after 60 readings and 45 days": Case(
        hourly(500, 501, 502, *run_of(90503, 90563), 564, every=24), 62, "too_low", "jump"
    ),
    "a struck span's time leaves the average": Case(
        hourly(*STRUCK, 529 + 310), 29 + 310, breaks="jump return", alerts=[("surge", 29, 30)]
    ),
    "a struck span's amount leaves the average": Case(
        hourly(*STRUCK, 529 + 311), 29, breaks="jump return jump"
    ),
    "nothing returns to a level of zero": Case(hourly(0, *[900] * 13, 2), 0, "too_low", "jump"),
    "a wrap clears the suspect step": Case(
        hourly(100, 101, 102, *run_of(9986, 9999), 0, 1, 118),
        2 + 15 + 117,
        breaks="jump",
        alerts=[("surge", 18, 19)],
        facts=[DIAL],
    ),
    # Rules 6 to 10
    "a restart": Case(hourly(8000, 8002, 4, 6, 9), 7, breaks="restart"),
    "low readings that do not count on": Case(hourly(500, 501, 502, 470, 470), 2, "too_low " * 2),
    "a slip": Case(hourly(500, 501, 502, 5030, 5040), 2, "slip " * 2, alerts=[("slip", 3, None)]),
    "a slip ends": Case(hourly(*LONG_SLIP), 17, "slip " * 14, alerts=[("slip", 3, 17)]),
    "a slip down": Case(
        hourly(5020, 5040, 5060, 508, 510), 40, "slip " * 2, alerts=[("slip", 3, None)]
    ),
    "a slip down that drops the last digit": Case(
        hourly(5003, 5023, 5043, 504, 506), 40, "slip " * 2, alerts=[("slip", 3, None)]
    ),
    "litres that turn into whole cubic metres": Case(
        hourly(512_900, 512_940, 512_980, 512, 513), 80, "slip " * 2, alerts=[("slip", 3, None)]
    ),
    "a slip down by 1,000 ends": Case(
        hourly(5000, 5001, 5002, *(n / 1000 for n in run_of(5003, 5016)), 5017),
        17,
        "slip " * 14,
        alerts=[("slip", 3, 17)],
    ),
    **{
        f"{what} does not end a slip {way}": Case(
            hourly(5020, 5040, 5060, *slipped[:14], between, *slipped[14:]),
            40,
            "slip " * 18,
            alerts=[("slip", 3, None)],
        )
        for what, between in (("an estimate", "5200e"), ("a stale copy", 5060))
        for way, slipped in (("down", run_of(508, 540, 2)), ("up", run_of(50_800, 54_000, 200)))
    },
    "a slip ends on a meter that has used nothing": Case(
        hourly(500, 501, 502, *[5020] * 14, 502, 502), 2, "slip " * 14, alerts=[("slip", 3, 17)]
    ),
    "a slip down for good, once its scale is stated": Case(
        hourly(5020, 5040, 5060, 508, 510, 513),
        40 + 50,
        breaks="ruled",
        facts=[correction(3, "baseline"), Fact("m", "multiplier", "10", hour(3))],
    ),
    "a new meter that starts at a tenth runs at the old rate": Case(
        hourly(5020, 5040, 5060, 508, 528), 60, breaks="restart"
    ),
    "a tenth of a young register may be chance": Case(
        hourly(100, 120, 140, 16, 18), 42, breaks="restart"
    ),
    "a slip by 1,000 on a young register": Case(
        hourly(10, 11, 12, 13000, 14000), 2, "slip " * 2, alerts=[("slip", 3, None)]
    ),
    "ten times a young register may be chance": Case(
        hourly(10, 11, 12, 130, 131), 121, alerts=[("surge", 2, 3)]
    ),
    "a long slip on a register that stood still": Case(
        hourly(500, 500, *run_of(500_000, 513_000, 1000), 514),
        14,
        "slip " * 14,
        alerts=[("slip", 2, 16), ("surge", 1, 16)],
    ),
    "a lone first reading may be the one that slipped": Case(
        hourly(500, 500_000, 500_001), 1, breaks="jump"
    ),
    "a slip from the old line": Case(
        hourly(500, 501, 502, *run_of(303, 316), *run_of(5170, 5300, 10), 531),
        31,
        "slip " * 14,
        "restart return",
        [("slip", 17, 31)],
    ),
    "a leap far past the old line is no return": Case(
        hourly(500, 501, 502, *run_of(4, 17), 90_000), 2 + 13, breaks="restart jump"
    ),
    "a jump": Case(hourly(60, 61, 62, 9000, 9001), 3, breaks="jump"),
    "a step at the limit": Case(hourly(60, 61, 62, 362), 302, alerts=[("surge", 2, 3)]),
    "a step just over the limit": Case(hourly(60, 61, 62, "362.000001"), 2, breaks="jump"),
    "a like rate afterwards clears a jump": Case(hourly(1, "1.001", 40, 80), 79),
    "a first step has no rate to go by": Case(hourly(0, 900, 900), 900, alerts=[("surge", 0, 1)]),
    "a false first zero": Case(hourly(0, *[900] * 13), 0, breaks="jump"),
    "a stuck transmitter catches up": Case(hourly(100, 101, *[101] * 40, 142), 42),
    "a surge": Case(hourly(700, 701, 702, 742, 743), 43, alerts=[("surge", 2, 3)]),
    # Gaps of years
    "a clock reset spoils nothing": Case(
        [read(-1097 * 24, 9000), *hourly(600, 601)], 1, breaks="gap"
    ),
    "a fresh start ends an alert": Case(
        [*hourly(500, 501, 502, 5030, start=-1100 * 24), *hourly(5040, 5050)],
        12,
        "slip",
        "gap",
        [("slip", 3 - 1100 * 24, 0)],
    ),
    "a span of over three years": Case(
        [read(-1097 * 24, 500), read(-500 * 24, 0), *hourly(506, 507)], 1, "too_low", "gap"
    ),
    # Direction
    "a count-down, undeclared": Case(
        COUNT_DOWN, 4, "too_low " * 3, alerts=[("backwards", 2, None)]
    ),
    "a count-down, declared forward": Case(COUNT_DOWN, 4, "too_low " * 3, facts=[FORWARD]),
    "a count-down, declared both": Case(COUNT_DOWN, -5, facts=[BOTH]),
    "a direction ends the alert": Case(
        COUNT_DOWN,
        -5,
        "too_low " * 2,
        alerts=[("backwards", 2, 5)],
        facts=[replace(BOTH, since=hour(5))],
    ),
    "a net register's spike": Case(hourly(500, 502, 900, 501), 1, "too_high", facts=[BOTH]),
    "a net register's dip": Case(hourly(500, 502, 0, 501), 1, "too_low", facts=[BOTH]),
    "a net register's jump": Case(hourly(500, 502, 900, 899), 1, breaks="jump", facts=[BOTH]),
    "a net register wraps downwards": Case(hourly(3, 1, 9998), -5, facts=[BOTH, DIAL]),
    "a day counter, declared": Case(DAY_COUNTER, 63, facts=[RESETTING]),
    "a day counter, undeclared": Case(
        DAY_COUNTER, 60, breaks="restart restart", alerts=[("resetting", 6, None)]
    ),
    "a day counter from zero, undeclared": Case(
        hourly(0, 2, 4, 6, 8, 0, 1, 2, 3, 4, 0, 1, 2, 3),
        8 + 4 + 3,
        breaks="restart restart",
        alerts=[("resetting", 10, None)],
    ),
    "garbage that climbs is no day counter": Case(
        hourly(100, 101, 600, 1100, 1600, 105), 5, "too_high " * 3
    ),
    "a day counter's dip": Case(hourly(100, 110, 120, 0, 140), 40, "too_low", facts=[RESETTING]),
    "a day counter's spike": Case(hourly(10, 20, 900, 40), 30, "too_high", facts=[RESETTING]),
    "a reset to zero takes nothing back": Case(
        hourly(10, 20, 0, 0, 200, 0), 210, facts=[RESETTING]
    ),
    # Facts
    "a multiplier": Case(hourly(5, 6, 8), 120, facts=[Fact("m", "multiplier", "40")]),
    "a multiplier from mid-span": Case(
        hourly(5000, 5010), 20, facts=[Fact("m", "multiplier", "3", hour(0.5))]
    ),
    "an earlier fact holds again when a later one ends": Case(
        hourly(0, 1, 2, 3),
        10 + 40 + 10,
        facts=[
            Fact("m", "multiplier", "10"),
            Fact("m", "multiplier", "40", hour(1), until=hour(2)),
        ],
    ),
    "a fact holds again past those that ended before it": Case(
        hourly(*run_of(0, 7)),
        2 + 3 + 5 + 3 + 7 + 3 + 2,
        facts=[
            Fact("m", "multiplier", "2"),
            Fact("m", "multiplier", "3", hour(1), until=hour(6)),
            Fact("m", "multiplier", "5", hour(2), until=hour(3)),
            Fact("m", "multiplier", "7", hour(4), until=hour(5)),
        ],
    ),
    "a restated fact replaces the earlier one whole": Case(
        hourly(0, 1, 2),
        40 + 1,
        facts=[Fact("m", "multiplier", "10"), Fact("m", "multiplier", "40", until=hour(1))],
    ),
    "a fact for the register outranks a later one for the meter": Case(
        [read(0, 500, register="T1"), read(1, 501, register="T1")],
        10,
        facts=[
            Fact("m", "multiplier", "10", register="T1"),
            Fact("m", "multiplier", "20", register="T2"),
            Fact("m", "multiplier", "40", hour(0)),
        ],
    ),
    # Corrections
    "a pool fill is a jump": Case(hourly(2, "2.01", 42, "42.01"), "0.02", breaks="jump"),
    "accept counts it": Case(
        hourly(2, "2.01", 42, "42.01"), "40.01", facts=[correction(2, "accept")]
    ),
    "accept cannot count a fall": Case(
        hourly(500, 501, 20, 20), 1, breaks="ruled", facts=[correction(2, "accept")]
    ),
    "void takes a reading out": Case(
        hourly(510, 511, 519), 1, "voided", facts=[correction(2, "void")]
    ),
    "void the first": Case(hourly(0, 700, 701), 1, "voided", facts=[correction(0, "void")]),
    "baseline counts on from there": Case(
        hourly(510, 511, 519, 520), 2, breaks="ruled", facts=[correction(2, "baseline")]
    ),
    "a later correction replaces one that names the register": Case(
        [read(0, 500, register="T1"), read(1, 501, register="T1")],
        1,
        facts=[replace(correction(1, "void"), register="T1"), correction(1, "accept")],
    ),
    "a later correction replaces": Case(
        hourly(510, 511, 519), 9, facts=[correction(2, "void"), correction(2, "accept")]
    ),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_rule(compute, case):
    outcome = compute(case.readings, case.facts)

    assert sum(column(outcome, "consumption")) == Fraction(case.total)
    assert [reason for *_, reason in outcome.rejected] == case.rejected.split()
    assert [found[2] for found in sorted(outcome.breaks, key=lambda b: b[3])] == case.breaks.split()
    assert [alert[2:] for alert in outcome.alerts if alert[2] != "silent"] == [
        (kind, hour(since), None if until is None else hour(until))
        for kind, since, until in case.alerts
    ]


@pytest.mark.parametrize(
    ("shown", "unit", "steps", "rejected"),
    [
        (["100000 l", "112000 l", "124 m3", "125 m3"], "l", [12000, 12000, 1000], []),
        (["5 m3", "6000 l"], "m3", [1], []),
        (["5 m3", "6000.0001 l"], "l", ["1000.0001"], []),
        (["1 MWh", "2000.0001 kWh", "3000000 Wh"], "kWh", ["1000.0001", "999.9999"], []),
        (["1 l", "2 l", "1000000000 m3"], "l", [1], [(10**9, "too_large")]),
    ],
)
def test_units_that_convert_are_one_series(compute, shown, unit, steps, rejected):
    pairs = [text.split() for text in shown]
    outcome = compute([read(n, index, unit=own) for n, (index, own) in enumerate(pairs)])

    assert set(column(outcome, "unit")) == {unit}
    assert column(outcome, "consumption") == [Fraction(step) for step in steps]
    assert [found[3:] for found in outcome.rejected] == rejected


@pytest.mark.parametrize(
    ("readings", "qualities"),
    [
        (hourly(100, 101, 950, 103), ["measured"] * 3),
        (hourly(100, 101, 0, 0, 104), ["measured", *["estimated"] * 3]),
        (hourly(100, "101e", 102), ["estimated"] * 2),
        (hourly(100, 101, 102, start=0.5), ["partial", "measured", "partial"]),
        (TWINS, ["measured", "doubtful", "doubtful", "measured"]),
        (COUNT_DOWN, ["measured", "doubtful"]),
        (DAY_COUNTER, ["measured"] * 4 + ["doubtful"] * 2),
        (hourly(*LONG_SLIP, 518), ["measured"] * 2 + ["doubtful"] * 15 + ["measured"]),
        (hourly(700, 701, 702, 742), ["measured"] * 3),
        (hourly(500, 501, 502, *run_of(9503, 9516), 517), ["measured"] * 15 + ["estimated"]),
    ],
)
def test_the_quality_of_each_hour(compute, readings, qualities):
    assert column(compute(readings), "quality") == qualities


def test_a_span_is_shared_out_by_time(compute):
    overnight = compute([read(22, 100), read(28, 112)], window="day")
    thirds = compute([read(0, 0), read(3, 1)])

    assert column(overnight, "consumption") == [4, 8]
    assert [part * 10**6 for part in column(thirds, "consumption")] == [333_333, 333_334, 333_333]


def evening_use(days):
    """2.16 in each hour from 18:00 UTC and none otherwise, and then a day with no readings."""
    hours = [*run_of(0, days * 24), (days + 1) * 24]
    return [read(n, 1000 + Fraction("2.16") * ((n + 5) // 24)) for n in hours]


def test_a_gap_is_shared_out_by_the_profile_after_seven_days(compute):
    def last_day(*arguments):
        return [round(float(x), 3) for x in column(compute(*arguments), "consumption")[-24:]]

    assert last_day(evening_use(7)) == [0.01] * 18 + [1.93] + [0.01] * 5
    assert last_day(evening_use(6)) == [0.09] * 24
    assert last_day(evening_use(7), [BOTH]) == [0.09] * 24


def test_the_index_inside_a_span_follows_the_dial(compute):
    upwards = compute([read(0, 9996), read(4, 4)], [DIAL])
    downwards = compute([read(0, 4), read(4, 9996)], [DIAL, BOTH])

    assert column(upwards, "index_end") == [9998, 0, 2, 4]
    assert column(downwards, "index_end") == [2, 0, 9998, 9996]


def test_the_plain_policies(compute):
    unjudged = compute(hourly(100, 101, 950, 103), judging=False)
    carried = compute([read(22, 100), read(28, 112)], window="day", gaps="carry")

    assert column(unjudged, "consumption") == [1, 849, -847]
    assert unjudged.rejected == unjudged.alerts == []
    assert {start: row["consumption"] for (*_, start), row in carried.rows.items()} == {
        START + DAY: 12
    }


def test_a_carried_span_casts_doubt_only_on_the_window_that_gets_it(compute):
    readings = [*hourly(500, 501, 502, start=0.5), read(2.5, 503)]

    assert column(compute(readings, gaps="carry"), "quality") == ["partial", "doubtful"]


def test_the_largest_figures_stay_exact(compute):
    readings = [read(-1000 * 24, 0), read(0, LARGEST_INDEX)]
    outcome = compute(readings, [Fact("m", "multiplier", "1000000")], "month")

    assert sum(column(outcome, "consumption")) == 999_999_999_999_999_999
