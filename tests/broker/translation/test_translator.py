import json
import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from meterstream.broker.records.decoding import decode
from meterstream.broker.records.input import LABELS, ReadingRecord, UsageRecord
from meterstream.broker.routing import partition_of
from meterstream.broker.translation.mapping import CONTENTS, VALUE, path_text
from meterstream.broker.translation.regrouping import as_fetched
from meterstream.broker.translation.translator import Translator
from meterstream.files.cells.dates import clock_times
from meterstream.metering.calendar import Calendar
from meterstream.metering.errors import BadInputError
from meterstream.metering.inputs import origin_text
from tests.broker.translation.records import (
    NOW_MS,
    as_dicts,
    fetched,
    mapping_of,
    readings_of,
    translated,
)

PLAIN = {"meter": "007", "at": "2025-07-14T09:00:00Z", "index": 5, "unit": "m3"}
ORIGIN = {"origin": "ami partition 2 offset 0"}


def one(columns="", value=None, **fields):
    (record,) = readings_of(mapping_of(columns), [value or PLAIN | fields])
    return record


def decoded(found):
    return decode(as_fetched([found]), 0, Calendar())


def test_every_field_of_a_reading_can_be_mapped():
    fields = {*ReadingRecord.__struct_fields__, *UsageRecord.__struct_fields__, *LABELS}
    assert fields - CONTENTS.keys() == {"origin", "meterstream_copy", "record", "format_version"}


def test_nested_fields_are_mapped_and_the_others_keep_their_names():
    source = {
        "d": {"id": 7, "x": [{"id": 8}]},
        "p": {"q": {"v": "1.5"}},
        "region": "n",
        "origin": 1,
    }
    mapping = mapping_of("meter=d.id index=p.q.v at=kafka:timestamp", unit="m3")
    expected = {"meter": "7", "index": 1.5, "unit": "m3", "region": "n"}
    assert readings_of(mapping, [source]) == [expected | {"at": "2026-01-01T00:00:00Z"} | ORIGIN]


def test_a_unit_fills_in_only_where_there_is_none():
    values = [PLAIN | {"unit": unit} for unit in ("l", "", " ", None)]
    assert [r["unit"] for r in readings_of(mapping_of("", unit="m3"), values)] == [
        "l",
        "m3",
        "m3",
        "m3",
    ]


def test_fields_are_joined_listed_chosen_and_ignored():
    source = {"site": 4, "id": "a", "d": "2025-07-14", "t": "09:00", "t1": 1, "t3": 3, "event": "x"}
    mapping = mapping_of("meter=site+id at=d+t index=t1,t2,old|t3 event=", unit="kWh")
    shared = {"meter": "4 a", "at": "2025-07-14 09:00", "unit": "kWh"} | ORIGIN
    registers = [{"index": 1, "register": "t1"}, {"index": 3, "register": "old"}]
    assert readings_of(mapping, [source]) == [shared | each for each in registers]


def test_usage_is_mapped_with_its_interval_and_labels():
    source = {"meter": "a", "kwh": "-0.5", "t": 1752483600, "kind": "Power", "fix": "Y", "at": []}
    mapping = mapping_of(
        "usage=kwh end=t commodity=kind replaces=fix", unit="kWh", interval="15min"
    )
    (row,) = decoded(translated(mapping, [source])).readings.to_dicts()
    assert (row["at_ms"] - row["start_ms"], row["index_micro"]) == (900_000, -500_000)
    assert (row["commodity"], row["replaces"]) == ("power", True)


def test_with_only_a_unit_each_record_is_an_index_or_usage():
    usage = {"meter": "a", "usage": 1, "start": "2025-01-01", "end": "2025-01-02"}
    found = readings_of(mapping_of("", unit="m3"), [usage, PLAIN | {"usage": 2}])
    assert found[0] == usage | {"unit": "m3"} | ORIGIN
    assert [record.keys() & {"index", "usage"} for record in found] == [{"usage"}, {"index"}]


@pytest.mark.parametrize(
    ("text", "number"),
    [
        *(("00123.40", "123.40"), (" +5 ", "5"), (".5", "0.5"), ("7.", "7"), ("-000", "0")),
        *(("1E3", "1000"), ("0.1234567891", "0.1234567891"), ("1.e-2", "0.01")),
        *((text, None) for text in ("1,5", "-", ".", "1e", "e5", "NaN", "1 2", "0x1", "1e5.0")),
    ],
)
def test_a_number_can_be_text(text, number):
    record = one(index=text)
    assert (record["index"], record.get("reason")) == (
        (Decimal(number), None) if number else (None, "unreadable")
    )


@pytest.mark.parametrize(
    "stated",
    [
        "1752483600",
        "1752483600.25",
        "1752483600123",
        "1752483600123456",
        "1752483600123456789",
        "999999999",
        "0",
    ],
)
def test_epoch_times_are_read_as_in_files(stated):
    at_ms = clock_times(pl.Series([stated]), None)["clock_ms"].item()
    as_number = json.dumps(PLAIN | {"at": "?"}).replace('"?"', stated).encode()
    for record in (one(at=stated), one(value=as_number)):
        assert datetime.fromisoformat(record["at"]) == datetime.fromtimestamp(at_ms / 1000, UTC)


def test_the_rough_time_of_a_record_is_the_true_one():
    draw, first = random.Random(1), datetime(1981, 1, 1, tzinfo=UTC)
    moments = [first + timedelta(seconds=draw.randrange(44 * 365 * 86_400)) for _ in range(500)]
    zones = [datetime.strptime(z, "%z").tzinfo for z in ("Z", "+0200", "-0330")]
    texts = [each.astimezone(draw.choice(zones)).isoformat() for each in moments]
    texts = [
        draw.choice([text, text[:-3] + text[-2:], text.replace("+00:00", "Z")]) for text in texts
    ]
    found = translated(mapping_of(""), [PLAIN | {"at": text} for text in texts])
    assert found.times_ms.tolist() == [each.timestamp() * 1000 for each in moments]


@pytest.mark.parametrize(
    ("number", "micro"),
    [
        ("1e-05", 10),
        ("1.000000e+06", 10**12),
        ("1.25E+003", 1_250_000_000),
        ("2.2737367544323206e-13", 0),
        ("4.9E-324", 0),
    ],
)
def test_an_exponent_may_have_a_sign_and_leading_zeros(number, micro):
    as_number = json.dumps(PLAIN | {"index": "?"}).replace('"?"', number).encode()
    found = decoded(translated(mapping_of(""), [as_number, PLAIN | {"index": number}]))
    assert found.readings["index_micro"].to_list() == [micro, micro]


@pytest.mark.parametrize(
    ("value", "reason", "detail"),
    [
        (None, "null_record", "no value"),
        (b"[1]", "not_json", "not a JSON object"),
        (b"\0\0\0\0\1abc", "not_json", "needs --schema-registry"),
        (PLAIN | {"meter": " "}, "missing_field", "`meter` is missing"),
        (PLAIN | {"index": None}, "missing_field", "`index` is missing"),
        (PLAIN | {"at": ""}, "missing_field", "the time is missing"),
        (PLAIN | {"index": {"a": 1}}, "wrong_type", "`index` is a group of fields"),
        (PLAIN | {"meter": True}, "wrong_type", "`meter` is true or false"),
        (PLAIN | {"meter": "é" * 257}, "too_long", "over 256 characters"),
        (PLAIN | {"index": "1e999"}, "too_large", "too many digits"),
        (PLAIN | {"event": "read"}, "unreadable", "`event` is none of removed, installed"),
    ],
)
def test_a_record_that_cannot_be_translated_becomes_a_dead_letter_with_its_bytes(
    value, reason, detail
):
    found = decoded(translated(mapping_of(""), [PLAIN, value, PLAIN | {"meter": "é" * 256}]))
    (row,) = found.dead_letters.to_dicts()
    assert (len(found.readings), row["reason"], row["origin"]) == (
        2,
        reason,
        "ami partition 2 offset 1",
    )
    assert detail in row["detail"]
    assert row["record"] == (
        json.dumps(value) if isinstance(value, dict) else value and value.decode()
    )


@pytest.mark.parametrize(
    ("number", "name"),
    [
        *((number, "4711") for number in ("4711", "4711.0", "4.711E3", "471100e-2", "4.7110e+03")),
        *(("1.80", "1.8"), ("-2.50", "-2.5"), ("0.0", "0"), ("1e2", "100"), ("1e-3", "0.001")),
        *((same, same) for same in ("1e999", "9" * 50, "0." + "1" * 50)),
        ('"4711.0"', "4711.0"),
    ],
)
def test_a_number_names_one_meter_however_it_is_written(number, name):
    value = json.dumps(PLAIN | {"meter": "?"}).replace('"?"', number).encode()
    assert one(value=value)["meter"] == name
    assert one("meter=unit+meter", value)["meter"] == f"m3 {name}"


def test_a_count_since_1970_can_have_an_exponent():
    value = json.dumps(PLAIN | {"at": "?"}).replace('"?"', "1.7524836E9").encode()
    assert one(value=value)["at"] == "2025-07-14T09:00:00Z"


def test_a_bad_amount_in_a_list_costs_only_its_own_register():
    source = PLAIN | {"t1": "n/a", "t2": 2, "t3": [], "t4": -4}
    values = [source, source | {"meter": None}]
    found = decoded(translated(mapping_of("index=t1,t2,t3,t4"), values))
    assert found.readings.select("register", "index_micro").rows() == [("t2", 2_000_000)]
    assert sorted(found.dead_letters.select("origin", "reason", "register").rows()) == [
        ("ami partition 2 offset 0", "negative", "t4"),
        ("ami partition 2 offset 0", "unreadable", "t1"),
        ("ami partition 2 offset 0", "wrong_type", "t3"),
        ("ami partition 2 offset 1", "missing_field", None),
    ]


@pytest.mark.parametrize(
    ("path", "last"),
    [("ch", "the record has no field for register (`ch`)"), ("ch|", None), ("ch|channel", "t2")],
)
def test_a_mapped_register_may_be_null_but_not_absent(path, last):
    values = [PLAIN | more for more in ({"ch": "t1"}, {"ch": None}, {"channel": "t2"})]
    found = readings_of(mapping_of(f"register={path}"), values)
    assert [record.get("detail") or record.get("register") for record in found] == [
        "t1",
        None,
        last,
    ]


def test_a_field_that_every_record_had_is_missed_once():
    translator = Translator(mapping_of("region=area estimated=guess"), "ami", 1)
    translator.translate(fetched([PLAIN | {"area": "n", "guess": True}] * 200), 0)
    translator.translate(fetched([PLAIN | {"area": "n", "guess": None}]), 0)
    assert translator.newly_dropped() == []
    for expected in (["region"], []):
        translator.translate(fetched([PLAIN | {"zone": "n", "guess": False}]), 0)
        assert [column.key for column in translator.newly_dropped()] == expected


def test_the_key_can_be_the_meter_if_it_is_text():
    keys = ['a"\\é'.encode(), None, b"\xff", (65).to_bytes(8)]
    found = readings_of(mapping_of("meter=kafka:key"), [PLAIN] * 4, keys=keys)
    outcomes = [record.get("reason") or record["meter"] for record in found]
    assert outcomes == ['a"\\é', "missing_field", "unreadable", "wrong_type"]


@pytest.mark.parametrize(("timestamp_ms", "is_kept"), [(5, True), (-1, False), (2**60, False)])
def test_a_timestamp_is_kept_unless_kafka_would_refuse_it(timestamp_ms, is_kept):
    (kept_ms,) = translated(mapping_of(""), [PLAIN], timestamp_ms=timestamp_ms).rows["timestamp_ms"]
    assert kept_ms == timestamp_ms if is_kept else NOW_MS < kept_ms < 2 * NOW_MS


NAMES = st.text(st.characters(codec="utf-8"), min_size=1, max_size=20).filter(
    lambda t: t == t.strip()
)


@given(st.lists(NAMES, min_size=1, max_size=3), NAMES)
def test_any_name_can_be_a_path_and_any_text_a_meter(names, meter):
    nested = meter
    for name in reversed(["top", *names]):
        nested = {name[:-1]: "near", name + "x": "near", name: nested}
    mapping = type(mapping_of(""))({"meter": path_text((VALUE, "top", *names))})
    found = translated(mapping, [PLAIN | nested])
    assert decoded(found).readings["meter"].to_list() == [meter]
    assert found.rows["partition"].tolist() == [partition_of(meter, 4)]


def test_whatever_comes_has_one_outcome_under_its_origin():
    draw = random.Random(2)
    odd = [
        None,
        True,
        1,
        -1.5,
        1e300,
        "",
        "1",
        "yes",
        "removed",
        "2025-07",
        "\0\n",
        "x" * 300,
        [],
        {},
    ]
    odd += ["2025-07-14T09:00:00", 1752483600, "15min", "9" * 120, "1e-400"]
    values = []
    for _ in range(1500):
        stated = PLAIN | {
            draw.choice(list(CONTENTS)): draw.choice(odd) for _ in range(draw.randrange(4))
        }
        value = bytearray(json.dumps(stated).encode())
        if draw.random() < 0.2:
            value[draw.randrange(len(value))] = draw.randrange(256)
        values.append(bytes(value))
    mapping, records = mapping_of("", unit="m3"), fetched(values)
    found = Translator(mapping, "ami", 4).translate(records, 2)
    assert as_dicts(found) == as_dicts(Translator(mapping, "ami", 4).translate(list(records), 2))
    outcome = decoded(found)
    origins = [*outcome.readings.select(origin_text()).to_series(), *outcome.dead_letters["origin"]]
    assert sorted(origins) == sorted(f"ami partition 2 offset {n}" for n in range(len(values)))
    assert min(len(outcome.readings), len(outcome.dead_letters)) > 300


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ("modulus=a", "no key 'modulus'"),
        ("index=a..b", "not the path"),
        ("meter=kafka:offset", "none of kafka:value"),
        ("meter=kafka:key.id", "only a key in Avro"),
        ("usage=a at=b", "mixes the keys"),
        ("meter=a,b", "only an amount takes a list"),
        ("index=a.v,a.v", "must differ"),
        ("index=a,b register=c", "leave out register="),
        ("at=a+b|c", "both + and |"),
        ("meter=", "no meter"),
    ],
)
def test_a_mapping_that_makes_no_sense_is_refused(columns, words):
    with pytest.raises(BadInputError) as refusal:
        mapping_of(columns)
    assert words in str(refusal.value)


def test_nested_fields_are_found_whatever_the_length_of_the_record():
    """yyjson points into the record's buffer, which must not grow and move while it is read."""
    mapping, translators = mapping_of("meter=d.id", unit="m3"), []
    for length in range(1, 140):
        values = [{"d": {"id": meter}, "at": 0, "index": 1} for meter in ("a", "b" * length)]
        translators.append(Translator(mapping, "ami", 4))  # kept, so that memory is not reused
        found = as_dicts(translators[-1].translate(fetched(values), 0))
        assert [record.get("meter") for record in found] == ["a", "b" * length]
