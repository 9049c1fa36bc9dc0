"""Commodities, roles, report units and corrected readings, in the stream and its batch alike."""

import json
from decimal import Decimal
from itertools import permutations

import pytest

from meterstream.broker.records.input import tick_value
from meterstream.broker.topics import Role
from meterstream.metering.calendar import epoch_ms
from meterstream.metering.computation.evaluation import Method
from meterstream.metering.derived.completeness import completeness_of
from meterstream.metering.settings import Settings
from tests.agents.partition import Partition, at
from tests.lake.lakes import Lake

FLUSH = tick_value(flush=True)


def reading(meter, hours, index, unit="m3", **fields):
    fields |= {"meter": meter, "at": at(hours).isoformat(), "index": index, "unit": unit}
    return json.dumps(fields).encode()


def day_of(meter, amount, **fields):
    return [reading(meter, 0, 100, **fields), reading(meter, 24, 100 + amount, **fields)]


def stated(meter, **fields):
    return json.dumps({"meter": meter, **fields}).encode()


def ruled(ruling, index):
    signed = {"by": "desk", "why": "photo", "at": at(24).isoformat()}
    return stated("m", record="correction", ruling=ruling, index=index, **signed)


def results(partition, *values):
    partition.feed(*values, FLUSH, crashes=True)
    assert partition.differences_from_batch() == []
    return partition.snapshot().results()


def test_commodities_are_never_added_and_a_total_without_one_keeps_its_key(start):
    partition = start()
    sent = [*day_of("g", 10, commodity=" Gas"), *day_of("w", 1), *day_of("x", 5)]
    totals = results(partition, *sent).totals
    assert totals.select("commodity", "consumption").rows() == [("", 6), ("gas", 10)]
    totals = results(partition, stated("w", commodity="Water"), stated("g", commodity="lpg")).totals
    assert totals.select("commodity", "consumption").rows() == [("", 5), ("lpg", 10), ("water", 1)]
    keys = {tuple(json.loads(record.key))[4:] for record in partition.topics[Role.TOTALS]}
    assert keys == {("window_end",), ("window_end", "commodity")}


def test_a_boundary_meter_has_rows_and_counts_in_no_total(start):
    partition = start()
    assert results(partition, *day_of("bulk", 9), *day_of("a", 7)).totals["consumption"][0] == 16
    found = results(partition, stated("bulk", role="inflow"))
    assert found.consumption.select("meter", "role").rows() == [("a", ""), ("bulk", "inflow")]
    assert found.totals.select("consumption", "measured").rows() == [(7, 1)]
    assert results(partition, stated("bulk", role="customer")).totals["consumption"][0] == 16


@pytest.mark.parametrize(
    ("unit", "facts", "figure"),
    [
        ("l", {"report_unit": "m³"}, ("0.036", "m3")),
        ("MWh", {"report_unit": "kwh"}, ("36000", "kWh")),
        ("GJ", {"report_unit": "kWh"}, ("10000", "kWh")),
        ("kWh", {"report_unit": "MJ"}, ("129.6", "MJ")),
        ("ft3", {"report_unit": "l"}, ("1019.406478", "l")),
        ("m3", {"report_unit": "kWh", "multiplier": 11.2}, ("403.2", "kWh")),
        ("l", {"report_unit": "m3", "multiplier": 2}, ("72", "m3")),
        ("m3", {"report_unit": "kWh"}, ("36", "m3")),
        ("m3", {"report_unit": "m3"}, ("36", "m3")),
        ("mWh", {"register": "other", "report_unit": "Wh"}, ("36", "mWh")),
    ],
)
def test_a_report_unit_converts_alone_or_by_the_multiplier(start, unit, facts, figure):
    partition = start()
    results(partition, *day_of("m", 36, unit=unit))
    found = results(partition, stated("m", **facts))
    for rows in (found.consumption, found.totals):
        assert rows.select("consumption", "unit").rows() == [(Decimal(figure[0]), figure[1])]
    assert found.consumption["index_end"][0] == 136


def test_a_unit_that_changes_within_a_window_takes_effect_with_the_next(start):
    fact = stated("m", report_unit="kWh", multiplier=10, valid_from=at(12).isoformat())
    found = results(start(), fact, *(reading("m", hour, hour) for hour in range(49)))
    assert found.consumption.select("consumption", "unit").rows() == [(240, "kWh"), (24, "m3")]


def test_a_silent_meter_is_expected_in_its_own_total_only(start):
    partition = start()
    facts = {
        "gas": {"commodity": "gas", "report_unit": "kWh", "multiplier": 10},
        "water": {"commodity": "water"},
        "bulk": {"commodity": "water", "role": "inflow"},
    }
    sent = [stated("new", commodity="gas")]
    for name, known in facts.items():
        sent += [stated(name, **known), stated(f"silent {name}", **known)]
        sent += [*day_of(name, 1), reading(name, 48, 102), *day_of(f"silent {name}", 1)]
    found, span_ms = results(partition, *sent), range(epoch_ms(at(24)), epoch_ms(at(48)))
    known, calendar = partition.snapshot(), partition.settings.calendar
    facts = known.published(*known.chunks()).facts
    tables = found.starts, found.silences, found.totals
    completeness = completeness_of(*tables, facts, calendar, span_ms)
    totals = completeness.totals.filter(window_start=at(24))
    assert totals.select("commodity", "reported", "expected").rows() == [
        ("gas", 1, 3),
        ("water", 1, 2),
    ]
    assert len(completeness.missing) == 4


@pytest.mark.parametrize(
    ("second", "ruling", "day", "rejected"),
    [
        ({}, [], (12, "doubtful"), [("121", "conflict")]),
        ({"replaces": True}, [], (21, "measured"), [("112", "superseded")]),
        ({}, [ruled("void", 112)], (21, "measured"), [("112", "voided")]),
        ({}, [ruled("accept", 121.0)], (21, "measured"), [("112", "voided")]),
        ({"replaces": True}, [ruled("accept", 112)], (12, "measured"), [("121", "voided")]),
        ({}, [ruled("accept", 999)], (12, "doubtful"), [("121", "conflict")]),
    ],
)
def test_a_corrected_reading_in_any_order(tmp_path, second, ruling, day, rejected):
    rivals = [reading("m", 24, 112), reading("m", 24, 121, **second), *ruling]
    later = [reading("m", 24 * n, 100 + 20 * n) for n in (0, *range(2, 20))]
    for number, order in enumerate(permutations(rivals)):
        partition = Partition(tmp_path / str(number), Settings.of(Method()))
        results(partition, order[0], *later)
        found = results(partition, *order[1:])
        assert found.consumption.select("consumption", "quality").row(0) == day
        assert found.rejected.select("index", "reason").rows() == rejected


def test_voids_that_name_an_index_add_up_until_another_correction(start):
    partition = start()
    sent = [reading("m", 24 * n, 100 + 25 * n) for n in (0, *range(2, 20))]
    results(partition, *sent, *(reading("m", 24, index) for index in (112, 115, 121)))
    for correction, first_day, voided in [
        (ruled("void", 112), 15, ["112"]),
        (ruled("void", 115), 21, ["112", "115"]),
        (ruled("void", 112), 21, ["112", "115"]),
        (ruled("accept", 115), 15, ["112", "121"]),
        (ruled("void", 115), 12, ["115"]),
    ]:
        found = results(partition, correction)
        assert found.consumption["consumption"][0] == first_day
        assert sorted(found.rejected.filter(reason="voided")["index"]) == voided


@pytest.mark.parametrize(
    ("corrections", "first_day"),
    [
        ([("void", 112, "a"), ("withdraw", None, None), ("void", 115, None)], 12),
        ([("void", 112, None), ("accept", 112, "a"), ("void", 115, "a")], 12),
        ([("void", 112, None), ("accept", 112, "a"), ("void", 112, None)], 15),
        ([("void", 112, None), ("void", 115, "a")], 21),
    ],
)
def test_corrections_for_one_register_and_for_all_count_in_their_order(
    start, corrections, first_day
):
    partition = start()
    points = [(0, 100), (24, 112), (24, 115), (24, 121), (48, 150), (72, 175)]
    results(partition, *(reading("m", *point, register="a") for point in points))
    for ruling, index, register in corrections:
        stated = json.loads(ruled(ruling, index)) | {"register": register}
        found = results(partition, json.dumps(stated).encode())
    assert found.consumption["consumption"][0] == first_day


@pytest.mark.parametrize(
    ("fact", "row"),
    [
        ({"report_unit": "kWh", "multiplier": 11}, (264, "kWh", "doubtful")),
        ({"report_unit": "l"}, (24_000, "l", "measured")),
    ],
)
def test_a_multiplier_that_is_used_past_its_end_is_doubted(start, fact, row):
    sent = [reading("m", hour, 100 + hour) for hour in range(49)]
    found = results(start(), stated("m", **fact, valid_to=at(12).isoformat()), *sent)
    rows = found.consumption.select("consumption", "unit", "quality").rows()
    assert rows == [row, (24, "m3", "measured")]


def test_a_series_that_changes_its_unit_keeps_its_corrections_and_doubts_its_factor(start):
    partition, fact = start(), stated("m", report_unit="kWh", multiplier=11.2)
    sent = [reading("m", 24 * day, 100 + day) for day in range(30)]
    found = results(partition, fact, *sent, reading("m", 24, 100.5), ruled("void", 100.5))
    assert set(found.consumption["quality"]) == {"measured"}
    for late in (reading("m", -24, 99_000, "l"), reading("m", 24 * 30, 130)):
        found = results(partition, late)
        assert set(found.consumption["quality"]) == {"doubtful"}
        assert found.rejected.select("index", "reason").rows() == [("100500", "voided")]


def test_a_row_whose_readings_name_two_commodities_is_doubtful(start):
    named = {0: "gas", 12: "gas", 24: "water", 48: "water"}
    sent = [reading("m", hour, hour, commodity=commodity) for hour, commodity in named.items()]
    assert results(start(), *sent).consumption.select("commodity", "quality").rows() == [
        ("gas", "doubtful"),
        ("water", "measured"),
    ]


@pytest.mark.parametrize(
    ("fact", "second_unit", "expected"),
    [
        ({}, "GJ", [("GJ", "doubtful"), ("kWh", "doubtful")]),
        ({"multiplier": 11.2}, "m3", [("kWh", "doubtful"), ("m3", "doubtful")]),
        ({}, "m3", [("MJ", "measured"), ("m3", "measured")]),
    ],
)
def test_two_series_never_share_a_row(tmp_path, fact, second_unit, expected):
    def a_day_in(unit):
        return [reading("m", hours, 100 + hours, unit) for hours in range(25)]

    partition, lake = Partition(tmp_path, Settings.of(Method())), Lake(tmp_path / "lake")
    first = stated("m", report_unit="MJ", **fact)
    for news in ([first, *a_day_in("kWh")], a_day_in(second_unit)):
        partition.reload()
        partition.feed(*news, FLUSH)
        assert partition.differences_from_batch() == []
        lake.ingest(news)
        lake.build()
        lake.assert_equals_batch()

    rows = partition.snapshot().results().consumption
    assert rows.select("unit", "quality").rows() == expected
    assert rows["consumption"][-1] == 24
