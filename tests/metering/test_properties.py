from collections import Counter

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from meterstream.metering.derived.completeness import completeness_of
from meterstream.metering.calendar import Calendar
from meterstream.metering.derived.comparison import differences
from meterstream.metering.facts import stated_in_order
from meterstream.metering.derived.rollup import roll_up
from tests import model
from tests.networks import as_inputs, as_outcome, batch, networks

ZONES = st.sampled_from(["UTC", "Europe/Berlin", "America/Havana"])
ADDITIVE = ("consumption", "covered", "readings")


@given(
    networks(), st.sampled_from(["hour", "day", "month"]), ZONES, st.randoms(use_true_random=False)
)
def test_the_batch_equals_the_model_in_any_order_and_with_repeats(network, window, zone, random):
    readings, facts = network
    sent = readings + random.sample(readings, len(readings) // 3)
    random.shuffle(sent)

    results, tally = batch(sent, facts, window, zone)

    assert as_outcome(results) == model.compute(readings, facts, window, zone)
    assert tally.used + tally.repeated + tally.rejected == len(sent)
    assert tally.rejected == len(results.rejected)


@given(networks(), ZONES)
def test_hours_add_up_to_days_and_months_and_meters_to_regions(network, zone):
    hours = batch(*network, "hour", zone)[0]
    assert hours.totals["consumption"].sum() == hours.consumption["consumption"].sum()
    counted = hours.totals.select(pl.sum_horizontal("measured", "estimated", "partial").sum())
    assert counted.item() == len(hours.consumption)

    for window in ("day", "month"):
        added = Counter()
        for (meter, register, start), row in as_outcome(hours).rows.items():
            outer = model.window_around(start, window, model.ZoneInfo(zone))[0]
            added.update({(meter, register, outer, name): row[name] for name in ADDITIVE})
        direct = batch(*network, window, zone)[0]
        assert differences(roll_up(hours, Calendar(window, zone)), direct).rows() == []
        coarse = as_outcome(direct).rows
        assert dict(added) == {
            (*key, name): row[name] for key, row in coarse.items() for name in ADDITIVE
        }


@given(networks(), ZONES)
def test_each_expected_meter_has_a_row_or_is_named_as_missing(network, zone):
    calendar, (results, _) = Calendar("day", zone), batch(*network, "day", zone)
    facts = stated_in_order(
        as_inputs(network[0], [*network[1], model.Fact("c", "region", "north")]).facts
    )
    days_ms = calendar.boundaries(network[0][0].at * 1000, network[0][-1].at * 1000)

    found = completeness_of(results, facts, calendar, range(days_ms[0], days_ms[-1]))

    for total in found.totals.iter_rows(named=True):
        start = total["window_start"]
        absent = found.missing.filter(
            pl.col("missing_from") <= start, pl.col("missing_until") > start
        )
        present = results.consumption.filter(pl.col("window_start") == start)
        assert absent.join(present, on=("meter", "register")).is_empty()
        assert "c" in absent["meter"]
        is_ours = (pl.col("region") == total["region"]) & (
            pl.col("register") == total["register"]
        ).fill_null(True)
        assert total["reported"] == len(present.filter(is_ours))
        assert total["expected"] == total["reported"] + len(absent.filter(is_ours))
        earlier = results.consumption.filter(pl.col("window_start") < start).select(
            "meter", "register"
        )
        removed = results.silences.filter("removed").select("meter", "register")
        named = {
            *absent.select("meter", "register").rows(),
            *present.select("meter", "register").rows(),
        }
        assert set(earlier.rows()) - set(removed.rows()) <= named
