"""Records that can be read in several ways, of which only one gives the right figures."""

import json

import pytest

from meterstream.broker.translation.doubts import doubts
from meterstream.broker.translation.registry import Schema
from meterstream.broker.translation.sampling import Sample
from meterstream.broker.translation.suggestion import require_fit, suggest
from meterstream.metering.calendar import Calendar
from meterstream.metering.errors import BadInputError
from tests.broker.translation.records import fetched, mapping_of, readings_of
from tests.broker.translation.test_avro import framed, record_of
from tests.broker.translation.test_suggestion import START_S, iso

HOUR_S = 3600


def sample_of(shape, schemas=None):
    """`shape` gets a meter, an hour, its time and a running total. A pair has the key first."""
    made = [
        shape(m, n, START_S + HOUR_S * n, 1000 * m + 1.5 * n) for n in range(48) for m in (1, 2, 3)
    ]
    records = [one for each in made for one in (each if isinstance(each, list) else [each])]
    keys, values = zip(*(r if isinstance(r, tuple) else (None, r) for r in records), strict=True)
    return Sample("ami", len(values), {0: list(fetched(values, list(keys)))}, schemas or {})


def suggested(sample, **more):
    found = suggest(sample, mapping_of("", unit="kWh", **more), Calendar())
    notes = [*found.notes, *doubts(sample, found.mapping, found.trial)]
    return found.mapping.columns, " ".join(notes)


def plain(m, t, x, **more):
    return {"meter_id": f"m{m}", "ts": t, "value": x} | more


def use(m, n):
    return (n * n * 7 + n * m) % 13 / 4 + 0.1


def band(n):
    return "low" if n % 24 < 7 else "high"


# How the mapping differs from that of `plain`, what a note says, and the records.
CASES = {
    "nothing odd": ("", "", lambda m, n, t, x: plain(m, t, x, multiplier=1, scaler=0)),
    "the tariff in force": (
        "",
        "leaves out tariff",
        lambda m, n, t, x: plain(m, t, x, tariff=band(n)),
    ),
    "a radio channel": (
        "",
        "leaves out Channel",
        lambda m, n, t, x: plain(m, t, x, Channel=n * n % 7),
    ),
    "a radio channel, and a reset": (
        "",
        "leaves out channel",
        lambda m, n, t, x: plain(m, t, n % 30, channel=n % 5),
    ),
    "a label called register": (
        "register=",
        "leaves out register",
        lambda m, n, t, x: plain(m, t, x, register=band(n)),
    ),
    "a total for each tariff": (
        "register=tariff",
        "Only tariff",
        lambda m, n, t, x: plain(m, t, x + 500 * (band(n) == "low"), tariff=band(n)),
    ),
    "a second total": (
        "index=out_1",
        "out_2",
        lambda m, n, t, x: {"meter_id": m, "ts": t, "now": use(m, n), "out_1": x, "out_2": x / 2},
    ),
    "import and export": (
        "at index usage=value register=direction",
        "",
        lambda m, n, t, x: [
            {"meter_id": m, "direction": d, "start": t, "end": t + HOUR_S, "value": use(m, n) * k}
            for d, k in (("in", 1), ("out", 0.5))
        ],
    ),
    "import or export": (
        "at index usage=value register=direction",
        "",
        lambda m, n, t, x: {
            "meter_id": m,
            "direction": band(n),
            "start": t,
            "end": t + HOUR_S,
            "value": use(m, n),
        },
    ),
    "a register of any name": (
        "register=art",
        "Only art",
        lambda m, n, t, x: [plain(m, t, x / k, hop=(n + k) % 5 // 2, art=f"A{k}") for k in (1, 2)],
    ),
    "numbered registers": (
        "register=register",
        "",
        lambda m, n, t, x: [{"register": k} | plain(m, t, x / k) for k in (1, 2)],
    ),
    "a register in two fields": (
        "register=direction+tariff",
        "Only tariff",
        lambda m, n, t, x: [
            plain(m, t, x / (k + j), tariff=k, direction=f"d{j}") for k in (1, 2) for j in (0, 2)
        ],
    ),
    "corrections": (
        "",
        "one time, in 144 of 288",
        lambda m, n, t, x: [plain(m, t, x + k / 10, version=k) for k in (1, 2)],
    ),
    "an exchange": (
        "",
        "",
        lambda m, n, t, x: plain(m, t, x if n < 30 else n, model=f"v{n // 30}"),
    ),
    "a gateway": (
        "meter=kafka:key",
        "taken for the meter",
        lambda m, n, t, x: (b"m%d" % m, {"deviceId": "gw", "ts": t, "value": x}),
    ),
    "a gateway, and registers": (
        "meter=sn register=obis",
        "taken for the meter",
        lambda m, n, t, x: [
            {"deviceId": "gw", "sn": m, "obis": f"{k}.8.0", "ts": t, "value": x / k} for k in (1, 2)
        ],
    ),
    "a driver": (
        "meter=id",
        "taken for the meter",
        lambda m, n, t, x: {
            "meter": "multical21",
            "name": f"Tap{m}",
            "id": f"763{m}",
            "ts": t + m,
            "value": x,
        },
    ),
    "a driver each": (
        "meter",
        "meter or id",
        lambda m, n, t, x: {"meter": f"make{m}", "id": f"763{m}", "ts": t, "value": x},
    ),
    "a row's time": (
        "",
        "not created_at",
        lambda m, n, t, x: {"created_at": iso(t + 30 * HOUR_S)} | plain(m, t, x),
    ),
    "a later time": (
        "",
        "not spooled_at",
        lambda m, n, t, x: {"spooled_at": iso(t + 90)} | plain(m, t, x),
    ),
    "the reading before": (
        "",
        "prevReading",
        lambda m, n, t, x: (
            {"prevReadDate": iso(t - HOUR_S), "prevReading": x - 1.5} | plain(m, t, x)
        ),
    ),
    "the next reading's time": (
        "",
        "",
        lambda m, n, t, x: {"next_reading": t + HOUR_S} | plain(m, t, x),
    ),
    "an index like a time": ("", "", lambda m, n, t, x: plain(m, t, 1_500_000_000 + x)),
    "a constant": (
        "index=v",
        "check v",
        lambda m, n, t, x: {"meter_id": m, "ts": t, "build": m, "v": x},
    ),
    "a frame counter": (
        "",
        "leaves out: counter",
        lambda m, n, t, x: {"counter": n} | plain(m, t, x),
    ),
    "a renamed amount": (
        "index=reading|value",
        "renamed",
        lambda m, n, t, x: {"meter_id": m, "ts": t, "value" if n < 9 * m else "reading": x},
    ),
    "all renamed": (
        "meter=meter_id|zp at=ts|when index=value|v",
        "renamed",
        lambda m, n, t, x: plain(m, t, x) if n > 9 else {"zp": f"m{m}", "when": iso(t), "v": x},
    ),
    "another unit": (
        "index=total_kwh",
        "leaves out: value_wh",
        lambda m, n, t, x: (
            {"meter_id": m, "ts": t} | ({"total_kwh": x} if n > 9 else {"value_wh": x * 1000})
        ),
    ),
    "amounts that take turns": (
        "index=a1",
        "leaves out: a2",
        lambda m, n, t, x: [{"meter_id": m, "ts": t, f"a{k}": x / k} for k in (1, 2)],
    ),
    "a scaler": ("", "scaler (such as -2)", lambda m, n, t, x: plain(m, t, x, scaler=-2)),
    "a multiplier": ("", "ctRatio (such as 40)", lambda m, n, t, x: plain(m, t, x, ctRatio=40)),
}


@pytest.mark.parametrize(("changes", "note", "shape"), CASES.values(), ids=CASES)
def test_the_series_decide_the_mapping(changes, note, shape):
    expected = {"meter": "meter_id", "at": "ts", "index": "value"}
    for key, is_mapped, text in (change.partition("=") for change in changes.split()):
        expected[key] = text if is_mapped else None
    columns, notes = suggested(sample_of(shape))
    assert columns == {key: text for key, text in expected.items() if text is not None}
    assert note in notes if note else not notes


def avro(*fields):
    named = [("meter_id", "int"), ("ts", "long")]
    return record_of(*({"name": name, "type": kind} for name, kind in named), *fields)


def test_the_keys_of_an_avro_map_are_found_even_beside_damaged_records():
    schema = avro(
        {"name": "flags", "type": {"type": "array", "items": ["null", "string"]}},
        {"name": "values", "type": {"type": "map", "values": "double"}},
    )

    def shape(m, n, t, x):
        datum = {"meter_id": m, "ts": t, "flags": ["a", None], "values": {"1.8.0": x, "2.8.0": n}}
        return framed(schema, datum)[: n + 5 if m == 3 else None]

    sample = sample_of(shape, {1: Schema("AVRO", json.dumps(schema))})
    columns, notes = suggested(sample, has_registry=True)
    assert columns["index"] == r"values.1\.8\.0"
    assert r"leaves out: values.2\.8\.0" in notes


def test_a_field_that_was_renamed_in_avro_is_read_under_both_names():
    old = avro({"name": "value", "type": "double"})
    new = avro({"name": "total", "type": "double", "aliases": ["value"]})

    def shape(m, n, t, x):
        datum = {"meter_id": m, "ts": t, "value": x, "total": x}
        return framed(old, datum, 1) if n < 9 else framed(new, datum, 2)

    schemas = {n: Schema("AVRO", json.dumps(each)) for n, each in ((1, old), (2, new))}
    columns, _ = suggested(sample_of(shape, schemas), has_registry=True)
    assert columns["index"] == "total|value"


def test_a_worker_warns_of_two_values_at_one_time():
    sample = sample_of(CASES["numbered registers"][2])
    mapping = mapping_of("meter=meter_id at=ts index=value register=", unit="kWh")
    assert "one time, in 144 of 288" in require_fit(sample, mapping, Calendar())[0]


def test_the_placeholder_is_no_unit_even_for_an_empty_topic():
    with pytest.raises(BadInputError, match="placeholder"):
        require_fit(Sample("ami", 0, {}, {}), mapping_of("", unit="UNIT"), Calendar())


def test_registers_take_as_much_of_their_paths_as_tells_them_apart():
    amounts = {"in": {"kwh": 1}, "out": {"kwh": 2}, "t1": 3}
    mapping = mapping_of("index=e.in.kwh,e.out.kwh,e.t1,kwh", unit="kWh")
    readings = readings_of(mapping, [{"meter": "a", "at": START_S, "e": amounts, "kwh": 4}])
    registers = {each["register"]: each["index"] for each in readings}
    assert registers == {"in.kwh": 1, "out.kwh": 2, "t1": 3, "kwh": 4}
