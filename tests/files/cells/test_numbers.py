import pytest

from meterstream.files.sources import paths
from meterstream.metering.errors import BadInputError
from tests.files.samples import indexes, times, with_indexes


@pytest.mark.parametrize(
    ("spelling", "value"),
    [
        *((s, "1381.25") for s in ("1381,25", "1.381,250", "1,381.25", "1 381,25", "1'381.25")),
        ("1\N{NO-BREAK SPACE}381", "1381"),
        ("1.234.567", "1234567"),
        ("12,34,567.5", "1234567.5"),
        ("0,125", "0.125"),
        ("00123,456", "123.456"),
        ("2e+05", "200000"),
        ("1,5E3", "1500"),
        (" +7 ", "7"),
        ("412.100", "412.1"),
        ("999999999999.999999", "999999999999.999999"),
        ("0.30000000000000004", "0.3"),
    ],
)
def test_spellings_of_a_number(read, spelling, value):
    assert indexes(read(with_indexes(spelling))) == [value]


@pytest.mark.parametrize(
    "spelling", ["-1381,25", "\N{MINUS SIGN}1381.25", "1.381,25-", "(1,381.25)"]
)
def test_spellings_of_a_negative_usage(read, spelling):
    assert indexes(read(f'meter,month,usage_kwh\nm,2025-05,"{spelling}"')) == ["-1381.25"]


@pytest.mark.parametrize("spelling", ["12 5", "1,23,4", "1.2.3", "NaN", "inf", "5 m3", ",", "0x10"])
def test_what_is_no_number_is_rejected_as_written(read, spelling):
    dead_letters = read(with_indexes("1", spelling)).dead_letters
    assert dead_letters["index", "reason"].rows() == [(spelling, "unreadable")]


@pytest.mark.parametrize(
    ("spellings", "values"),
    [
        (["1,234", "1,235.5"], ["1234", "1235.5"]),
        (["1,234", "1,5"], ["1.234", "1.5"]),
        (["1.234", "1.235,5"], ["1234", "1235.5"]),
        (["1.234", "1.5"], ["1.234", "1.5"]),
    ],
)
@pytest.mark.parametrize("separator", ",;")
def test_a_file_settles_its_own_decimal_mark(read, spellings, values, separator):
    assert indexes(read(with_indexes(*spellings, separator=separator))) == values


def test_semicolons_and_dotted_dates_together_mean_a_decimal_comma(read):
    text = "meter;at;index;unit\nm;13.04.2025;207,000;m3\nm;14.04.2025;207,315;m3\n"
    assert indexes(read(text)) == ["207", "207.315"]
    assert indexes(read(text + "m;15.04.2025;207,640.5;m3\n"))[0] == "207000"
    for other in (text.replace(";", "\t"), text.replace(".", "/"), text.replace(",", ".")):
        with pytest.raises(BadInputError, match="--decimal"):
            read(other)


@pytest.mark.parametrize(
    ("text", "with_point", "with_comma"),
    [
        (with_indexes("1,234"), "1234", "1.234"),
        (with_indexes("1.234", separator=";"), "1.234", "1234"),
        (with_indexes("1.234", "1.5", "1,5"), "1.234", "1234"),
        ("meter,at,index,unit\nm,14.05.2025,1.234,m3\n", "1.234", "1234"),
    ],
)
def test_an_open_decimal_mark_is_asked_for(read, text, with_point, with_comma):
    with pytest.raises(BadInputError, match=r"r\.csv:2.*--decimal"):
        read(text)
    assert indexes(read(text, decimal="."))[0] == with_point
    assert indexes(read(text, decimal=","))[0] == with_comma


@pytest.mark.parametrize("block_chars", [40, 1000])
@pytest.mark.parametrize(
    ("spellings", "price", "is_open"),
    [
        ("850 1.200 990", "", True),
        ("1.200 2.310 1.100 -990", "", True),
        ("1.390 1.480", "70,20 €", True),
        ("1.390 965 0.125", "70,20", False),
        ("1.390 2", "a, b", False),
        ("1.125 45 12.375", "3,4", False),
        ("998.125 999", "", False),
        ("1.390 965 1500", "", False),
    ],
)
def test_a_point_that_may_mark_thousands_is_asked_about(
    read, monkeypatch, block_chars, spellings, price, is_open
):
    monkeypatch.setattr(paths, "_BLOCK_CHARS", block_chars)
    rows = (f'{n},2025-05,{usage},"{price}"\n' for n, usage in enumerate(spellings.split()))
    text = "meter,month,usage_l,price\n" + "".join(rows)
    if is_open:
        with pytest.raises(BadInputError, match=r"r\.csv:[23]: in '1\.[23].*--decimal"):
            read(text)
    else:
        assert list(map(float, indexes(read(text)))) == list(map(float, spellings.split()))


def test_indexes_of_unlike_sizes_leave_the_point_decimal(read):
    text = "meter,month,index,unit\na,2025-05,1.234,MWh\nb,2025-05,612,m3\n"
    assert indexes(read(text)) == ["1.234", "612"]


def test_dotted_dates_among_semicolons_have_the_day_first(read):
    text = "Datum;Stand\n07.03.2025;207,000\n08.03.2025;207,315\n"
    options = {"meter": "w", "unit": "m3", "columns": {"at": "Datum", "index": "Stand"}}
    assert times(read(text, **options)) == ["2025-03-07T00:00", "2025-03-08T00:00"]
    for unclear in (text.replace(".", "/"), text.replace(".2025", ".25")):
        with pytest.raises(BadInputError, match="--date-order"):
            read(unclear, **options)
