import pytest

from meterstream.jobs.batch import batch
from meterstream.metering.computation.evaluation import Method
from meterstream.metering.errors import BadInputError
from meterstream.metering.results import KEYS, as_text
from tests.files.samples import HEAD, NOW_MS, indexes, reasons, rows

FULL = "meter,at,index,unit,register,region,received_at,estimated,event\n"


def test_optional_columns(read):
    inputs = read(
        FULL + "m,2025-05-01,1,m3,T1,north,2026-01-01T00:00Z,TRUE,Removed\n"
        "m,2025-05-01,2,m3, ,,NULL,no,installed\nm,2025-05-02,3,m3,,,,,\n"
    )
    optional = ("register", "region", "received_ms", "estimated", "removed", "installed")
    assert inputs.readings.select(optional).rows() == [
        ("T1", "north", NOW_MS, True, True, False),
        ("", None, None, False, False, True),
        ("", None, None, False, False, False),
    ]


@pytest.mark.parametrize(
    ("row", "reason", "words"),
    [
        (",2025-05-02,2,m3", "missing_field", "meter"),
        ("m,,2,m3", "missing_field", "time"),
        ("m,2025-05-02,,m3", "missing_field", "index"),
        ("m,2025-05-02,2,", "missing_field", "unit"),
        ("m,2025-05-02,2,5,m3", "unreadable", "unit '5'"),
        ("m,2025-05-02,-2,m3", "negative", "negative"),
        ("m,2025-05-02,1e12,m3", "too_large", "10^12"),
        ("m,2025-05-02,1e31,m3", "too_large", "10^12"),
        ("m,0,2,m3", "too_old", "1980"),
        ("m,2026-01-03,2,m3", "future", "a day after"),
        ("m,2025-05-05,2,m3,,,2025-05-02", "future", "a day after"),
        ("m,2025-05-02,2,m3,,,never", "unreadable", "'never'"),
        ("m,2025-05-02,2,m3,,,,maybe", "unreadable", "'maybe'"),
        ("m,2025-05-02,2,m3,,,,,swapped", "unreadable", "'swapped'"),
        ("m" * 257 + ",2025-05-02,2,m3", "too_long", "256"),
        ("m," + "9" * 200_000 + ",2,m3", "unreadable", "time"),
        ("1.23457E+11,2025-05-02,2,m3", "unreadable", "rounded"),
        ("Total,,2,m3", "missing_field", "time"),
    ],
    ids=range(18),
)
def test_a_bad_row_is_rejected_and_the_rest_counts(read, row, reason, words):
    inputs = read(f"{FULL}m,2025-05-01,1,m3\n{row}\n{row}\n")
    assert indexes(inputs) == ["1"]
    assert reasons(inputs) == [("r.csv:3", reason), ("r.csv:4", reason)]
    assert words in inputs.dead_letters["detail"][0]
    assert inputs.dead_letters.select(KEYS["rejected"]).is_unique().all()
    assert max(len(text or "") for text in inputs.dead_letters.row(0)) < 400


def test_a_missing_column_lists_the_headings_and_an_option_to_try(read):
    with pytest.raises(BadInputError) as refusal:
        read("Ablesung\nZähler Nr;Datum;Stand\nK1;14.05.2025;12,5\n")
    assert "'Zähler Nr', 'Datum', 'Stand'" in str(refusal.value)
    advice = "--column 'meter=Zähler Nr' --column at=Datum --column index=Stand --unit"
    assert advice in str(refusal.value)


@pytest.mark.parametrize(
    ("head", "columns", "words"),
    [
        ("meter,at,index,unit,x", {"index": "Stand"}, "'Stand'.*'meter', 'at', 'index'"),
        ("meter,at,index,unit,reading", {}, "'index', 'reading'.*--column index=reading"),
        ("meter,at,index,unit,index", {}, "several columns"),
        ("meter,at,A-,unit,x", {"index": "A+"}, r"names 'A\+'"),
    ],
)
def test_a_column_is_never_guessed(read, head, columns, words):
    with pytest.raises(BadInputError, match=words):
        read(f"{head}\nm,2025-05-01,1,m3,2\n", columns=columns)


def test_a_row_can_name_its_commodity_and_replace_another(read):
    inputs = read(
        "meter,at,index,unit,commodity,replaces\nm,2025-05-01,112,m3, Gas ,\n"
        "m,2025-05-01,121,m3,,yes\nm,2025-05-02,130,m3,gas,E\n"
    )
    assert inputs.readings["commodity", "replaces"].rows() == [("gas", False), (None, True)]
    assert reasons(inputs) == [("r.csv:4", "unreadable")]


def test_two_commodities_of_one_register_are_kept_apart(read):
    text = "meter,at,index,unit,commodity\n" + "".join(
        f"{meter},2025-05-0{day},{first + rate * day},{unit},{commodity}\n"
        for day in (1, 2)
        for meter, first, rate, unit, commodity in (
            ("house", 100, 10, "m3", "gas"),
            ("house", 50_000, 1000, "l", "water"),
            ("house", 7, 3, "kWh", "electricity"),
            ("shed", 5, 2, "m3", "water"),
        )
    )
    figures = as_text(batch(read(text), Method()).results.consumption)
    assert sorted(figures["meter", "register", "commodity", "consumption"].rows()) == [
        ("house", "", "electricity", "3"),
        ("house", "gas", "gas", "10"),
        ("house", "water", "water", "1000"),
        ("shed", "", "water", "2"),
    ]
    named = read(text, columns={"register": "commodity"}).readings
    assert named["register"].to_list() == named["commodity"].to_list()


def test_a_column_can_be_ignored(read):
    inputs = read(HEAD + "m,2025-05-01,1,Flat 4\n", columns={"unit": ""}, unit="M3")
    assert rows(inputs) == [("m", "2025-05-01T00:00", "1", "m3")]


@pytest.mark.parametrize(
    ("heading", "unit"),
    [("Stand (m³)", "m3"), ("total_kwh", "kWh"), ("A+, total [Wh]", "Wh"), ("in 100 m3", "x")],
)
def test_a_heading_can_state_the_unit(read, heading, unit):
    text = f"meter;at;{heading}\nm;2025-05-01;1\n"
    assert rows(read(text, columns={"index": heading}, unit="x"))[0][3] == unit


WIDE = "site,at,Import T1 (kWh),Gas\ns,2025-05-01,1,10\ns,2025-05-02,,ERROR\n"


@pytest.mark.parametrize(
    ("options", "series"),
    [
        ({"meter": "site"}, [("s", "Import T1 (kWh)", "kWh"), ("s", "Gas", "m3")]),
        ({}, [("Import T1 (kWh)", "", "kWh"), ("Gas", "", "m3")]),
    ],
)
def test_a_wide_file_has_a_column_per_register_or_per_meter(read, options, series):
    inputs = read(WIDE, columns={"index": "import t1 (kwh), Gas", **options}, unit="m3")
    assert inputs.readings["meter", "register", "unit"].rows() == series
    assert indexes(inputs) == ["1", "10"]
    assert reasons(inputs) == [("r.csv:3", "unreadable")]


@pytest.mark.parametrize(
    ("readings", "expected"),
    [
        (["1.5,m3", "1600,l", "1.7,M3"], [("1.5", "m3"), ("1.6", "m3"), ("1.7", "m3")]),
        (["900,Wh", "1,kWh", "0.5,MWh"], [("900", "Wh"), ("1000", "Wh"), ("500000", "Wh")]),
        (["1,MWh", "1000000.5,Wh"], [("1000000", "Wh"), ("1000000.5", "Wh")]),
        (["1,m3", "2,kWh", "3,ft3"], [("1", "m3"), ("2", "kWh"), ("3", "ft3")]),
    ],
)
def test_a_change_of_unit_is_converted_without_losing_digits(read, readings, expected):
    lines = "".join(f"m,2025-05-0{day},{text}\n" for day, text in enumerate(readings, 1))
    results = batch(read(f"{HEAD}{lines}other,2025-05-09,7,l\n"), Method(judging=False)).results
    # Each series' last index is in its silence, and each earlier one starts a day.
    found = [
        *as_text(results.consumption)["index_start", "unit"].rows(),
        *as_text(results.silences.sort("last_at"))["last_index", "unit"].rows(),
    ]
    assert found == [*expected, ("7", "l")]


def test_a_reading_too_large_once_converted_is_rejected(read):
    inputs = read(HEAD + "m,2025-05-01,1,Wh\nm,2025-05-02,99999999999,MWh\n")
    rejected = batch(inputs, Method()).results.rejected
    assert rejected["origin", "reason"].rows() == [("r.csv:3", "too_large")]


def test_status_words_mark_estimates(read):
    words = ["Estimated", "Ja", "SÍ", "geschätzt", "Read", "Nee", "Non", "Réel"]
    lines = (f"{n},2025-05-01,1,m3,{word}\n" for n, word in enumerate(words))
    inputs = read("meter,at,index,unit,estimated\n" + "".join(lines))
    assert inputs.readings["estimated"].to_list() == [True] * 4 + [False] * 4
