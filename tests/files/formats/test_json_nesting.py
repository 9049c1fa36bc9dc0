import json

import pytest

from meterstream.metering.errors import BadInputError
from tests.files.samples import details, spans

ONE = {"meter": "m", "unit": "kWh"}
HOURS = [f"2025-05-19T0{hour}:00" for hour in range(3)]
RANGE = {"start": "2025-05-01", "end": "2025-06-01"}
TWO_HOURS = [(HOURS[0], HOURS[1], 1), (HOURS[1], HOURS[2], 1)]


def test_a_total_does_not_fill_in_for_a_record_without_usage(read):
    values = [{"start": HOURS[0], "end": HOURS[1], "usage": 1}, {"start": HOURS[1]}]
    inputs = read(json.dumps({"usage": 9, "values": values}), **ONE)
    assert (spans(inputs), details(inputs)) == (TWO_HOURS[:1], "the usage is empty")


@pytest.mark.parametrize(
    ("total", "columns"),
    [({"consumption": 2}, {}), ({"sum": {"kwh": 2}}, {"usage": "sum.kwh"})],
)
def test_a_total_is_not_each_records_usage(read, total, columns):
    text = json.dumps(total | {"values": [{"start": at, "value": 1} for at in HOURS]})
    with pytest.raises(BadInputError, match=r"no column for .*usage"):
        read(text, columns=columns, **ONE)


@pytest.mark.parametrize(
    ("document", "columns"),
    [
        (RANGE | {"v": [{"ts": at, "usage": 1} for at in HOURS[:2]]}, {"start": "ts"}),
        (RANGE | {"v": [{"date": at, "usage": 1} for at in HOURS[1:]]}, {"end": "date"}),
        ({"period": RANGE, "v": [{"from": at, "usage": 1} for at in HOURS[:2]]}, {}),
        (RANGE | {"v": [[at, 1] for at in HOURS[:2]]}, {"start": "1", "usage": "2"}),
        (RANGE | {"v": [{"ts": at, "r": [{"usage": 1}]} for at in HOURS[:2]]}, {"start": "ts"}),
        (
            RANGE | {"date": "2025-05-19", "v": [{"to": at[11:], "usage": 1} for at in HOURS[1:]]},
            {},
        ),
        (
            RANGE | {"days": [{"d": "2025-05-19", "v": [{"h": h, "usage": 1} for h in (1, 2)]}]},
            {"end": "d+h"},
        ),
    ],
)
def test_a_range_around_records_is_not_their_other_time(read, document, columns):
    assert spans(read(json.dumps(document), columns=columns, **ONE)) == TWO_HOURS


@pytest.mark.parametrize("key", ["meter", "register"])
def test_only_different_series_share_an_interval(read, key):
    def text(*names):
        values = [{key: name, "usage": 1} for name in names]
        return json.dumps({"start": HOURS[0], "end": HOURS[1], "values": values})

    assert spans(read(text("a", "b"), **ONE)) == TWO_HOURS[:1] * 2
    with pytest.raises(BadInputError, match="under 'values' for one meter and time"):
        read(text("a", "a"), **ONE)
