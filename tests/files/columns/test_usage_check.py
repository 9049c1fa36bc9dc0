import math
import random
from itertools import accumulate

import pytest

from meterstream.files.options import FactFiles, ReadOptions
from meterstream.jobs.batch import read_inputs
from meterstream.metering.errors import BadInputError
from tests.files.samples import HEAD, UTC_DAYS

DAY, MONTH = 24, 30 * 24
SEASONS = [31, 28, 25, 18, 14, 12, 13, 11, 16, 22, 27, 33]
NET = [0, 10, 21, 30, 16, 0, -9, -20, -7, 4]


def every(hours, values):
    lines = (
        f"m,{1_600_000_000 + int(3600 * hours * n)},{v:.4f},kWh\n" for n, v in enumerate(values)
    )
    return HEAD + "".join(lines)


def sunshine(hours, days):
    draw = random.Random(2)
    strengths = [draw.uniform(0.5, 3.5) for _ in range(days)]
    times = (n * hours for n in range(int(days * 24 / hours)))
    return [max(0, math.sin((t % 24 - 6) / 12 * math.pi)) * strengths[int(t // 24)] for t in times]


def behind_solar_panels(hours, days, lowest):
    draw = random.Random(3)
    net = list(accumulate((draw.uniform(0.3, 0.9) - sun) * hours for sun in sunshine(hours, days)))
    return [value - min(net) + lowest for value in net]


def heating(days):
    """It follows the weather, which keeps its course for some days."""
    draw = random.Random(1)
    cold = list(accumulate((draw.gauss(0, 2) for _ in range(days + 1)), lambda a, b: 0.6 * a + b))
    return [24 + sum(cold[day : day + 3]) for day in range(days)]


def steady_load(days):
    draw = random.Random(1)
    return [draw.gauss(1000 + 30 * math.sin(n * math.pi / 12), 3) for n in range(24 * days)]


def even_days(days, seed):
    draw = random.Random(seed)
    steps = (draw.gauss(math.sin(n * math.pi / 12), 0.2) for n in range(24 * days))
    return list(accumulate(steps, initial=40_000))


def balanced(days):
    draw = random.Random(1)
    return list(
        accumulate((draw.gauss(0, 6) + 4 * math.sin(n / 9) for n in range(days)), initial=60)
    )


USAGE = {
    "heating by the day": (DAY, heating(120)),
    "a smooth load, for a day": (1, [500 + abs(12 - hour) * 30 for hour in range(24)]),
    "a year of months": (MONTH, SEASONS),
    "water by the hour": (1, random.Random(1).choices([0, 0, 0, 2, 5, 9, 14, 40, 120], k=200)),
    "mostly zero": (0.25, random.Random(1).choices([0, 5, 20, 60, 75], [30, 1, 1, 1, 1], k=300)),
    "whole pulses": (1, random.Random(1).choices([1, 2, 3, 4], [48, 46, 4, 2], k=200)),
    "a smooth load": (1, [500 + abs(12 - hour % 24) * 9 for hour in range(96)]),
    "a smooth load on a high base": (1, steady_load(4)),
    "a flat load": (1, random.Random(1).choices([99, 100, 101, 102], k=48)),
    "a week of days": (DAY, [12.1, 9.8, 14.3, 11.0, 16.2, 10.4, 8.9]),
    "a charger's hours": (1, [0, 2100, 7180, 7195, 7210, 3050, 0, 0, 0, 1500, 7100, 900] * 3),
    "a solar yield": (1, sunshine(1, 5)),
}
REGISTERS = {
    "zeros": (1, [value for n in range(50) for value in (5000 + n, 0)]),
    "wobble": (1, [20_005 - n % 2 for n in range(50)]),
    "misreads": (1, [(5000 + n) * (1000 if n % 3 == 1 else 1) for n in range(60)]),
    "idle with strays": (1, [17 if n % 4 == 1 else 5000 for n in range(60)]),
    "exchanges": (1, [7000, 7010, 7022, 250, 261, 270, 283, 5, 9]),
    "wraps": (1, [n * 700 % 10_000 for n in range(200)]),
    "two lines, briefly": (1, [7 + n / 10 + 9000 * (n % 2) for n in range(11)]),
    "two lines that overlap": (1, [100 + n + 20 * (n % 2) for n in range(200)]),
    "two lines, one idle": (0.25, [8000 + n if n % 2 else 34 for n in range(100)]),
    "net by the day": (DAY, [900 + value for value in NET]),
    "net by the month": (MONTH, [900 + value for value in NET]),
    "net by the month, through the seasons": (
        MONTH,
        [5000, 5278, 5443, 5548, 5623, 5570, 5348, 5010, 4720, 4512, 4449, 4527],
    ),
    "net by the day, near zero": (DAY, [22 + value for value in NET]),
    "solar by the hour": (1, behind_solar_panels(1, 3, 150)),
    **{f"in balance each day, draw {n}": (1, even_days(3, n)) for n in range(10)},
    "solar by the hour, on an old register": (1, behind_solar_panels(1, 7, 40_000)),
    "solar by the hour, near zero": (1, behind_solar_panels(1, 7, 0.5)),
    "solar by the quarter, near zero": (0.25, behind_solar_panels(0.25, 4, 0.5)),
    "solar for a day, near zero": (0.25, behind_solar_panels(0.25, 1, 0.5)),
    "sun and use in balance, by the day": (DAY, balanced(90)),
    "short sessions": (1, [v for n in range(8) for v in (0, 1700 - 90 * n, 2900 - 200 * n)]),
    "a day's counter": (6, [v * (9 - day) for day in range(6) for v in (1, 4, 7, 11)] + [2]),
}


@pytest.mark.parametrize(("hours", "values"), USAGE.values(), ids=USAGE)
def test_interval_consumption_is_refused(read, hours, values):
    with pytest.raises(BadInputError, match=r"consumption.*direction.*--trust-index"):
        read(every(hours, values))
    assert len(read(every(hours, values), trust_index=True).readings) == len(values)


@pytest.mark.parametrize(("hours", "values"), REGISTERS.values(), ids=REGISTERS)
def test_a_register_is_not_taken_for_interval_consumption(read, hours, values):
    assert len(read(every(hours, values)).readings) == len(values)


BILLS = [390, 365, 480, 660, 705]
BURSTS = [0, 2100, 7180, 7195, 7210, 3050, *[0] * 40, 5400, 7185, 7200, 900, *[0] * 20]


@pytest.mark.parametrize(
    ("heading", "hours", "values"),
    [
        ("Electric Usage (kWh)", MONTH, BILLS),
        ("Verbrauch", MONTH, BILLS[::-1]),
        ("Consommation", MONTH, [52, 47, 61]),
        ("Strom", MONTH, BILLS),
        ("Verbrauch", MONTH, [1048, 701, 703, 790, 846, 1045, 1113, 1453]),
        ("Usage", MONTH, [545, 642, 700, 687]),
        ("Usage", MONTH, [69, 64, 63]),
        ("Energy", 1, [v for n in (7100, 3050, 5400, 6900) for v in (n, *[0] * 11)]),
        ("Water", 0.25, [v for burst in ([75], [20, 60], [90]) for v in (*[0] * 20, *burst)]),
        ("Energy", 1, BURSTS),
        ("index", 1, BURSTS[:20]),
    ],
)
def test_a_few_readings_are_enough_where_they_are_plainly_usage(read, heading, hours, values):
    with pytest.raises(BadInputError, match=r"Try .*usage="):
        read(every(hours, values).replace("index", heading), columns={"index": heading})


@pytest.mark.parametrize(
    ("heading", "hours", "values"),
    [
        ("Stand", MONTH, BILLS),
        ("Total consumption", MONTH, BILLS),
        ("Consumption", MONTH, [5000, 5100, 4800, 5300, 5400]),
        ("Consumption", MONTH, [100, 140, 190, 3, 50]),
        ("Consumption", DAY, [100, 101, 950, 103, 104]),
        ("Usage today", 6, [v * (9 - day) for day in range(6) for v in (1, 4, 7, 11)]),
        ("Usage today", 8, [0, 18, 36, 0, 17, 29]),
        ("Usage today", 6, [20, 25, 31, 40, 22, 30, 38, 51]),
        ("kWh", MONTH, REGISTERS["net by the month, through the seasons"][1]),
        ("kWh", DAY, [100, 110, 96, 80, 93]),
        ("Session", 1, [0, 2100, 9000, 16000, *[0] * 30, 5400, 9100, *[0] * 20]),
        ("Energy", 1, [*[0] * 30, 100, 101, 950, 103]),
        ("Energy", 1, [v for n in range(9) for v in (5000 + n, 0, 0, 0)]),
    ],
)
def test_a_heading_alone_does_not_make_a_register_usage(read, heading, hours, values):
    inputs = read(every(hours, values).replace("index", heading), columns={"index": heading})
    assert len(inputs.readings) == len(values)


def test_a_stated_direction_exempts_its_own_register(save):
    def read_under(statement):
        facts = FactFiles(save(f"meter,register,direction\n{statement}\n", "m.csv"))
        return read_inputs([save(every(MONTH, SEASONS))], facts, ReadOptions(), UTC_DAYS)

    assert len(read_under("m,,both").readings) == len(SEASONS)
    for statement in ("m,T2,both", "other,,both"):
        with pytest.raises(BadInputError, match="consumption"):
            read_under(statement)
