import hashlib
from datetime import date
from itertools import islice
from pathlib import Path

import polars as pl
import pytest

from meterstream.metering.amounts import MICRO
from meterstream.metering.calendar import DAY_MS, Calendar, Duration
from meterstream.producers.seeded import Network

REFERENCE = Path(__file__).parents[3] / "shared" / "reference" / "readings.csv"
REFERENCE_SHA256 = "f81017549045dbebf8deaeb407632f5821b787740d88a83f9a24dcb61b3745bb"


def usual_network_as_csv():
    network = Network()
    readings = pl.concat(network.periods(Calendar()))
    rows = readings.join(network.register().select("meter", "kind"), on="meter")
    index = pl.col("index_micro") // MICRO
    rows = rows.select("meter", "period", "region", "kind", index.alias("index"), "unit")
    return rows.sort("meter", "period").write_csv()


def test_the_usual_network_has_not_changed():
    assert hashlib.sha256(usual_network_as_csv().encode()).hexdigest() == REFERENCE_SHA256


@pytest.mark.skipif(not REFERENCE.exists(), reason="the reference readings are not beside us")
def test_the_usual_network_is_the_reference_case():
    assert usual_network_as_csv() == REFERENCE.read_text()


@pytest.mark.parametrize(("cadence", "periods"), [("day", 2), ("hour", 47), ("15min", 188)])
def test_periods_follow_the_zone_through_a_change_of_clocks(cadence, periods):
    network = Network(
        meters=3, cadence=cadence, start=date(2026, 3, 28), span=Duration(47 * 3600_000)
    )
    readings = pl.concat(network.periods(Calendar(timezone="Europe/Madrid")))
    assert readings["at_ms"].n_unique() == periods
    assert readings["origin_number"].to_list() == list(range(1, 3 * periods + 1))
    assert readings.select((pl.col("index_micro").diff().over("meter") > 0).all()).item()


def test_another_seed_gives_other_readings():
    one, other = (next(Network(seed).periods(Calendar())) for seed in (1, 2))
    assert (one["index_micro"] != other["index_micro"]).mean() > 0.9


def test_an_endless_network_of_a_million_meters_comes_a_period_at_a_time():
    periods = Network(meters=1_000_000, cadence="day", span=None).periods(Calendar())
    first, second = islice(periods, 2)
    assert first["meter"].n_unique() == len(second) == 1_000_000
    assert second["at_ms"][0] - first["at_ms"][0] == DAY_MS
