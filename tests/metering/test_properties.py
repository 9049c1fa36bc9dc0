from collections import Counter

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from meterstream.metering.calendar import Calendar
from meterstream.metering.evaluation import Method
from meterstream.metering.facts import stated_in_order
from meterstream.metering.reference import compute
from tests import model
from tests.networks import as_inputs, as_outcome, networks

ZONES = st.sampled_from(["UTC", "Europe/Berlin", "America/Havana"])


def batch(readings, facts, window, zone):
    inputs, method = as_inputs(readings, facts), Method(Calendar(window, zone))
    return compute(inputs.readings, stated_in_order(inputs.facts), inputs.set_aside, method)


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
        coarse = as_outcome(batch(*network, window, zone)[0]).rows
        assert dict(added) == {
            (*key, name): row[name] for key, row in coarse.items() for name in ADDITIVE
        }


ADDITIVE = ("consumption", "covered", "readings")
