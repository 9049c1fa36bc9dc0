"""The balance and the projection, with the same figures in the batch, the stream and the lake."""

import json
from datetime import date, timedelta

import pytest

from meterstream.broker.records.decoding import decode
from meterstream.broker.records.input import tick_value
from meterstream.broker.routing import partition_of
from meterstream.broker.topics import Role
from meterstream.jobs.batch import batch
from meterstream.jobs.results.delivery import deliver, prepare
from meterstream.jobs.results.destination import Destination
from meterstream.jobs.watcher import Watcher
from meterstream.metering.calendar import Duration
from meterstream.metering.computation.evaluation import Method
from meterstream.metering.inputs import FACTS, READINGS, Inputs
from meterstream.metering.results import as_text
from meterstream.metering.settings import Settings
from tests.agents.meters.test_meter_model import FLUSH, reading, stated
from tests.agents.partition import Partition, Record
from tests.lake.lakes import Lake

FIGURES = ("unit", "inflow", "outflow", "consumption", "loss", "loss_percent", "missing")
WHOLE = ("l", "240", "0", "168", "72", "30", 0)


def meter(name, per_hour, hours=range(49), unit="l", **facts):
    """Its facts, and its readings. `register` is for the readings."""
    register = {"register": facts.pop("register")} if "register" in facts else {}
    rows = [reading(name, at, round(900 + per_hour * at, 6), unit, **register) for at in hours]
    return [stated(name, **{"region": "north", "commodity": "water"} | facts), *rows]


INFLOW, A, B = meter("in", 10, role="inflow"), meter("a", 3), meter("b", 4)
CASES = {
    "whole": ([INFLOW, A, B], [WHOLE, WHOLE]),
    "with an outflow": (
        [INFLOW, A, B, meter("out", 2, role="outflow")],
        [("l", "240", "48", "168", "24", "10", 0)] * 2,
    ),
    "a bulk meter in m3": (
        [meter("in", 0.01, unit="m3", role="inflow"), A, B],
        [("m3", "0.24", "0", "0.168", "0.072", "30", 0)] * 2,
    ),
    "two registers": (
        [INFLOW, meter("a", 3, register="1"), meter("a", 4, register="2")],
        [WHOLE] * 2,
    ),
    "export is subtracted, whatever its sign": (
        [
            INFLOW,
            *(meter("a", 9, register="import-export"), meter("a", 1.5, register="kWhExport")),
            meter("b", -0.5, register="water backward", direction="both"),
        ],
        [WHOLE] * 2,
    ),
    "others are left out": (
        [INFLOW, A, B, meter("c", 9, region="south"), meter("d", 9, commodity="gas")],
        [WHOLE] * 2,
    ),
    "a silent customer": (
        [INFLOW, A, meter("b", 4, range(25))],
        [WHOLE, ("l", "240", "0", "72", "168", "70", 1)],
    ),
    "silent from noon": (
        [INFLOW, A, meter("b", 4, range(37))],
        [WHOLE, ("l", "240", "0", "120", "120", "50", 1)],
    ),
    "a customer who never reported": ([INFLOW, A, B, meter("c", 1, [])], [(*WHOLE[:-1], 1)] * 2),
    "one who reports from the second day": (
        [INFLOW, A, meter("b", 4, range(24, 49))],
        [("l", "240", "0", "72", "168", "70", 1), WHOLE],
    ),
    "a customer with no commodity": (
        [INFLOW, A, meter("b", 4, commodity=None)],
        [("l", "240", "0", "72", "168", "70", 1)] * 2,
    ),
    "customers in a unit that does not convert": (
        [INFLOW, meter("a", 1, unit="gal")],
        [("l", "240", "0", "0", "240", "100", 1)] * 2,
    ),
    "one such customer among others": (
        [INFLOW, A, meter("b", 1, unit="gal")],
        [("l", "240", "0", "72", "168", "70", 1)] * 2,
    ),
    "reactive energy is no missing customer": (
        [
            meter("in", 10, unit="kWh", role="inflow", commodity="electricity"),
            meter("a", 7, unit="kWh", commodity="electricity"),
            meter("a", 2, unit="kvarh", commodity="electricity", register="reactive"),
        ],
        [("kWh", *WHOLE[1:])] * 2,
    ),
    "a silent inflow": (
        [meter("in", 10, range(25), role="inflow"), A, B],
        [WHOLE, ("l", None, "0", "168", None, None, 1)],
    ),
    "no role": ([A, B], []),
}


def figures(rows):
    return as_text(rows).select(FIGURES).rows()


def outcome_of(values, method):
    decoded = decode([Record(*each) for each in enumerate(values)], 0, method.calendar)
    readings, facts = decoded.readings.select(READINGS.names()), decoded.facts.select(FACTS.names())
    return batch(Inputs(readings, facts), method)


@pytest.mark.parametrize(("meters", "expected"), CASES.values(), ids=CASES)
def test_the_balance_of_a_district(tmp_path, meters, expected):
    """The stream gets one meter after the other, and so revises the balance for each."""
    values, out = [value for each in meters for value in each], tmp_path / "out"
    partition = Partition(tmp_path, Settings.of(Method()))

    delivery = deliver(outcome_of(values, Method()), Destination(out))
    for each in meters:
        partition.feed(*each, FLUSH)

    assert [row for rows in delivery.tables["balance"] for row in figures(rows)] == expected
    assert (out / "balance.csv").exists() == bool(expected)
    assert figures(partition.snapshot().balance()) == expected
    assert partition.differences_from_batch() == []


def test_a_late_customer_revises_the_balance_on_the_topic_and_in_the_lake(tmp_path):
    partition, lake = Partition(tmp_path, Settings.of(Method())), Lake(tmp_path / "lake")
    moves = stated("in", region="south", valid_from="2025-05-02T00:00:00Z")

    for news in ([*INFLOW, *A, *B[:26]], B[26:], [stated("c", region="north")], [moves]):
        partition.reload()
        partition.feed(*news, FLUSH)
        lake.ingest(news)
        lake.build()
        lake.assert_equals_batch()

    second_day = [r for r in partition.topics[Role.BALANCE] if b'start":"2025-05-02' in r.key]
    north = [r.value and json.loads(r.value) for r in second_day if b"north" in r.key]
    assert [row and (row["loss"], row["missing"]) for row in north] == [
        ("168", 1),
        ("72", 0),
        ("72", 1),
        None,
    ]
    assert figures(lake.table("balance").sort("date", "region").drop("date")) == [
        (*WHOLE[:-1], 1),
        ("l", "240", "0", "0", "240", "100", 0),
    ]


def test_verify_finds_a_wrong_balance(tmp_path):
    partition = Partition(tmp_path, Settings.of(Method()))
    partition.feed(*INFLOW, *A, *B, FLUSH)
    last = partition.topics[Role.BALANCE].pop()
    partition.topics[Role.BALANCE].append(last._replace(value=last.value.replace(b'"72"', b'"7"')))

    [(table, _, *cell)] = partition.differences_from_batch()

    assert (table, *cell) == ("balance", "loss", "7", "72")


def test_no_balance_is_published_before_every_partition_has_reported(tmp_path):
    partition = Partition(tmp_path, Settings.of(Method()), partitions=2)
    ours = next(name for name in "abcdef" if not partition_of(name, 2))

    partition.feed(*meter(ours, 10, role="inflow"), FLUSH)

    assert partition.topics[Role.CONSUMPTION]
    assert not partition.topics[Role.BALANCE]


def test_under_a_retention_every_window_gets_its_balance_before_it_is_forgotten(tmp_path):
    partition = Partition(tmp_path, Settings.of(Method(), retention=Duration(3 * 86_400_000)))
    facts, *readings = zip(
        meter("in", 10, range(245), role="inflow"), meter("a", 7, range(245)), strict=True
    )

    partition.feed(*facts, *(value for both in readings for value in both), tick_value())

    assert partition.totals.progress.expired_ms > 0
    assert figures(partition.snapshot().balance()) == [WHOLE] * 10


@pytest.mark.parametrize(
    ("hours", "facts", "last_day", "in_missing", "in_totals"),
    [
        (240, {}, 14, "144", ["48"] * 3),
        (252, {}, 14, "120", ["24", "48", "48"]),  # silent from noon
        (240, {"multiplier": 10}, 12, "480", ["480"]),
        (144, {}, 9, None, []),  # six days are too few to go by
        (240, {"direction": "both"}, 12, None, []),
        (240, {}, 56, "2160", ["48"] * 45),
        (240, {}, 57, None, []),
    ],
)
def test_a_silent_meter_gets_a_projection_beside_the_figures(
    hours, facts, last_day, in_missing, in_totals
):
    values = [*meter("a", 2, range(hours + 1), **facts), *meter("b", 1, range(0, 1500, 12))]
    destination = Destination(None, to_day=date(2025, 4, 30) + timedelta(last_day))

    delivery = prepare(outcome_of(values, Method()), destination, Watcher())

    [missing], totals = delivery.tables["missing"], as_text(delivery.totals)
    assert as_text(missing)["projected"].to_list() == [in_missing]
    assert totals["projected"].drop_nulls().to_list() == in_totals
    assert totals["consumption"][-1] == "24"
