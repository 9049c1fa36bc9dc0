import polars as pl
import pytest

from meterstream.metering.calendar import BEGINNING_MS, END_MS
from meterstream.metering.errors import BadInputError
from meterstream.metering.inputs import FACTS
from meterstream.metering.report_units import require_distinct_units


def check(units, **stated):
    rows = [("m", *fact, BEGINNING_MS, END_MS, None, None, None) for fact in stated.items()]
    readings = pl.DataFrame({"meter": "m", "register": "", "unit": units})
    require_distinct_units(pl.DataFrame(rows, FACTS, orient="row"), readings)


def test_two_series_of_one_register_may_not_end_up_in_one_unit():
    check(["l", "m3"], report_unit="m3")
    check(["m3", "kWh"], report_unit="MWh")
    with pytest.raises(BadInputError, match="both in kWh"):
        check(["m3", "kWh"], report_unit="kWh", multiplier="11.2")
    with pytest.raises(BadInputError, match="both in m3"):
        check(["ft3", "l"], report_unit="m3")
