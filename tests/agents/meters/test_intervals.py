"""Usage records on the topic. Every case also holds the stream against the batch."""

import json
from collections import Counter
from random import Random

import polars as pl
import pytest

from meterstream.broker.records.input import tick_value
from meterstream.broker.topics import Role
from meterstream.metering.calendar import Calendar
from meterstream.metering.computation.evaluation import Method
from meterstream.metering.derived.comparison import differences
from meterstream.metering.derived.rollup import roll_up
from meterstream.metering.settings import Settings
from tests.agents.partition import MAY, Partition, at, reading

FLUSH = tick_value(flush=True)


def record(**fields):
    return json.dumps({"meter": "m", "unit": "m3"} | fields).encode()


def usage(start, end, amount, **fields):
    return record(start=at(start).isoformat(), end=at(end).isoformat(), usage=amount, **fields)


def hours(first, last, amount=1):
    return [usage(hour, hour + 1, amount) for hour in range(first, last)]


@pytest.fixture
def results(tmp_path):
    def of(*values, window="day", zone="UTC"):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        partition = Partition(folder, Settings.of(Method(Calendar(window, zone))))
        for value in values:
            partition.feed(*(value if isinstance(value, list) else [value]))
        partition.feed(FLUSH)
        assert partition.differences_from_batch() == []
        return partition.snapshot().results()

    return of


def figures(results, *more):
    rows = results.consumption.with_columns(pl.col("consumption").cast(pl.Float64))
    return rows.select("consumption", "quality", *more).rows()


def reasons(results):
    return Counter(results.rejected["reason"])


def test_hours_add_up_to_their_day_which_has_no_index(results):
    found = results(hours(0, 48, 0.5))
    assert figures(found, "readings", "index_start", "index_end") == 2 * [
        (12, "measured", 24, None, None)
    ]
    assert found.totals["consumption"].to_list() == [12, 12]


def test_a_missing_interval_is_a_gap_until_it_comes(results):
    around = [*hours(0, 5), *hours(7, 72)]
    found = results(around)
    assert figures(found)[0] == (22, "partial")
    assert found.silences.select("last_at", "resumed_at").rows()[0] == (at(5), at(7))
    assert len(results(around, window="hour").consumption) == 70
    assert figures(results(around, hours(5, 7)))[0] == (24, "measured")


def test_a_repeat_counts_once_and_a_rival_casts_doubt(results):
    assert figures(results(hours(0, 24), hours(3, 9))) == [(24, "measured")]
    found = results(hours(0, 48), usage(3, 4, 5))
    assert figures(found) == [(24, "doubtful"), (24, "measured")]
    assert (reasons(found), found.alerts["kind"].to_list()) == ({"conflict": 1}, ["conflict"])


@pytest.mark.parametrize("better", [{"replaces": True}, {"received_at": "2025-05-03T00:00:00Z"}])
def test_a_later_word_on_an_interval_takes_its_place(results, better):
    for order in (1, -1):
        found = results(*[hours(0, 24), usage(3, 4, 5, **better)][::order])
        assert (figures(found), reasons(found)) == ([(28, "measured")], {"superseded": 1})


def test_an_estimate_shows_on_its_figure_until_the_actual_comes(results):
    sent = [*hours(0, 5), usage(5, 6, 3, estimated=True), *hours(6, 24)]
    assert figures(results(sent), "estimated_edges") == [(26, "estimated", "usage")]
    by_hour = results(sent, window="hour")
    assert differences(roll_up(by_hour, Calendar("day")), results(sent)).rows() == []
    assert figures(results(sent, usage(5, 6, 1))) == [(24, "measured")]


def test_estimates_give_way_to_an_actual_interval_that_holds_them(results):
    estimates = [usage(0, 12, 5, estimated=True), usage(12, 24, 5, estimated=True)]
    found = results(estimates, usage(0, 48, 60))
    assert (figures(found), reasons(found)) == ([(30, "estimated")] * 2, {"superseded": 2})
    found = results(estimates[0], usage(12, 24, 7), usage(0, 24, 60))
    assert (figures(found), reasons(found)) == ([(12, "estimated")], {"overlap": 1})


@pytest.mark.parametrize("order", [1, -1])
def test_a_replacement_takes_the_place_of_the_intervals_in_it(results, order):
    def replacing(start, end, amount, day, **fields):
        return usage(start, end, amount, replaces=True, received_at=f"2025-05-0{day}", **fields)

    found = results(*[hours(0, 48), replacing(3, 6, 10, 3)][::order])
    assert (figures(found)[0], reasons(found)) == ((31, "measured"), {"superseded": 3})
    later = replacing(2, 6, 20, 4, estimated=True)
    found = results(*[hours(0, 48), replacing(3, 6, 10, 3), later][::order])
    assert (figures(found)[0], reasons(found)) == ((40, "estimated"), {"superseded": 5})
    # An hour inside it has been replaced since, and so it cannot count.
    found = results(*[hours(0, 48), replacing(3, 6, 10, 3), replacing(4, 5, 2, 4)][::order])
    assert (figures(found)[0], reasons(found)) == (
        (25, "measured"),
        {"superseded": 1, "overlap": 1},
    )


def test_an_interval_is_not_superseded_by_one_that_cannot_count(results):
    sent = usage(6, 12, 6), usage(0, 18, 999, estimated=True), usage(6, 24, 18, replaces=True)
    found = results(*sent)
    assert ([row[0] for row in figures(found)], reasons(found)) == ([6], {"overlap": 2})


@pytest.mark.parametrize("end", [1, 2])
def test_an_accepted_interval_is_not_superseded(results, end):
    accept = {"record": "correction", "meter": "m", "ruling": "accept", "by": "desk", "why": "seen"}
    correction = json.dumps(accept | {"at": at(end).isoformat(), "index": 1}).encode()
    found = results(hours(0, 24), usage(0, 3, 9, replaces=True), correction)
    assert (figures(found), reasons(found)) == ([(24, "measured")], {"overlap": 1})


def test_no_hour_is_counted_twice(results):
    found = results(usage(0, 24, 100), hours(0, 24))
    assert (figures(found), reasons(found)) == ([(24, "measured")], {"overlap": 1})
    found = results(usage(0, 13, 13), usage(12, 24, 12))
    assert (figures(found), reasons(found)) == ([(13, "partial")], {"overlap": 1})


def test_export_is_negative_and_a_long_interval_is_shared_out(results):
    assert figures(results(hours(0, 12, 1), hours(12, 24, -1.25))) == [(-3, "measured")]
    assert figures(results(usage(12, 60, -4.8e1))) == [
        (-12, "partial"),
        (-24, "estimated"),
        (-12, "partial"),
    ]


def test_indexes_book_only_the_time_that_intervals_leave(results):
    indexes = [reading(hour) for hour in (0, 24, 30.25, 48, 72, 96)]
    found = results(indexes, hours(24, 48, 2))
    assert [row[:2] for row in figures(found)] == [(n, "measured") for n in (24, 48, 24, 24)]
    assert (reasons(found), len(found.silences)) == ({}, 1)


def test_a_mean_power_becomes_energy(results):
    found = results(usage(0, 0.5, 3, unit="kW"), usage(0.5, 24, 1000, unit="W"))
    assert figures(found, "unit") == [(25, "measured", "kWh")]


@pytest.mark.parametrize("end", ["00:59", "00:59:59", "00:59:59.999", "01:00"])
def test_an_end_may_name_the_last_moment_inside(results, end):
    found = results(
        record(start="2025-05-01T00:00", end=f"2025-05-01T{end}", usage=2), window="hour"
    )
    assert figures(found) == [(2, "measured")]


def test_quarter_hours_that_give_only_their_end(results):
    sent = [record(end=at(n / 4).isoformat(), interval="15min", usage=1) for n in range(1, 97)]
    assert figures(results(sent)) == [(96, "measured")]


def test_one_time_is_enough_with_an_interval_even_across_a_clock_change(results):
    for sent in (
        [record(start=f"2025-03-{day}T00:00", interval="1d", usage=day) for day in (29, 30, 31)],
        [record(period=f"2025-03-{day}", usage=day) for day in (29, 30, 31)],
        [
            record(end=f"2025-{end}T00:00", interval="1d", usage=day)
            for day, end in ((29, "03-30"), (30, "03-31"), (31, "04-01"))
        ],
    ):
        found = results(sent, zone="Europe/Berlin")
        assert figures(found) == [(day, "measured") for day in (29, 30, 31)]


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (record(end=MAY.isoformat(), usage=1), "missing_field"),
        (record(end=MAY.isoformat(), interval="soon", usage=1), "missing_field"),
        (record(usage=1), "missing_field"),
        (record(start="yesterday", end=MAY.isoformat(), interval="1h", usage=1), "unreadable"),
        (usage(2, 1, 1), "unreadable"),
        (usage(1, 1, 1), "unreadable"),
        (usage(-24 * 1200, 1, 1), "too_long"),
        (usage(0, 1, -1e12), "too_large"),
        (usage(0, 1, 1e40), "too_large"),
        (usage(0, 24, 1e11, unit="kW"), "too_large"),
        (usage(0, 1, "1"), "wrong_type"),
        (usage(24 * 9000, 24 * 9001, 1), "future"),
    ],
)
def test_an_unusable_interval_is_rejected_and_its_neighbours_are_not(results, value, reason):
    found = results([*hours(0, 12), value, *hours(12, 24)])
    assert (figures(found), reasons(found)) == ([(24, "measured")], {reason: 1})


def test_beside_an_index_the_fields_of_usage_are_ignored_whatever_they_hold(results):
    odd = {"usage": "n/a", "start": 7, "end": [], "interval": 900, "commodity": 2, "replaces": "x"}
    sent = [record(at=at(hour).isoformat(), index=hour, **odd) for hour in (0, 24)]
    assert figures(results(sent), "commodity") == [(24, "measured", "")]


def booked_by_day(intervals):
    """The rule in plain words: by their end, the shorter first, each if its time is still free."""
    days, until = Counter(), 0
    for start, end in sorted(intervals, key=lambda pair: (pair[1], -pair[0])):
        if start >= until:
            until = end
            for hour in range(start, end):
                days[at(hour // 24 * 24)] += intervals[start, end]
    return days


@pytest.mark.parametrize("seed", range(6))
def test_any_intervals_in_any_order_with_crashes_give_the_same_days(tmp_path, seed):
    random, intervals = Random(seed), {}
    for _ in range(150):  # six days, so that no daily profile is learnt
        start = random.randrange(6 * 24)
        intervals[start, start + random.choice([1, 1, 1, 2, 5, 30])] = random.randrange(-3, 9)
    sent = [usage(start, end, rate * (end - start)) for (start, end), rate in intervals.items()]
    sent += random.sample(sent, 20)
    random.shuffle(sent)
    partition = Partition(tmp_path, Settings.of(Method()))
    for first in range(0, len(sent), 17):
        partition.feed(*sent[first : first + 17], tick_value(), crashes=bool(seed % 2))
        assert partition.differences_from_batch() == []
    partition.feed(FLUSH)
    rows = partition.snapshot().results().consumption
    assert dict(rows.select("window_start", "consumption").rows()) == booked_by_day(intervals)
    assert partition.history(Role.REJECTED)["reason"].drop_nulls().unique().to_list() == ["overlap"]
