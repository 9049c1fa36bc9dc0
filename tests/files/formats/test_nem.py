import pytest

from meterstream.files.sources import paths
from meterstream.jobs.batch import batch
from meterstream.metering.calendar import Calendar
from meterstream.metering.computation.evaluation import Method
from meterstream.metering.errors import BadInputError
from meterstream.metering.results import as_text
from tests.files.samples import details, reasons, spans, zipped

BRISBANE = Calendar(timezone="Australia/Brisbane")


def channel(suffix="E1", unit="kWh", minutes=30, nmi="QB00000001"):
    return f"200,{nmi},E1B1,1,{suffix},N1,SER1,{unit},{minutes},"


def day(value="0.5", quality="A", date="20250303", count=48, updated="20250306031000"):
    return f"300,{date},{','.join([value] * count)},{quality},,,{updated},"


def nem(*records, version="NEM12"):
    return "\r\n".join([f"100,{version},202503060400,MDPX,RETX", *records, "900\r\n"])


def figures(inputs, *columns):
    rows = as_text(batch(inputs, Method(calendar=BRISBANE)).results.consumption)
    return rows.select(*columns, "consumption").rows()


PLAIN = nem(channel(), day())
SAVED_AGAIN = {
    "as it is": PLAIN,
    "zipped": zipped({"NEM12#1#MDPX#RETX.V01": PLAIN}),
    "no 100 and 900 records": f"\n{channel(unit='KWH')}\n{day()}\n",
    "padded by a spreadsheet": PLAIN.replace("\r", ",,,\r").replace("20250306031000", "2.03E+13"),
    "semicolons": PLAIN.replace(",", ";").replace(".", ","),
    "quotes": '"' + PLAIN.replace(",", '","').replace("\r\n", '"\r\n"')[:-1],
    "with a service order": nem(channel(), day(), "500,O,S01009,20250304120000,"),
}


@pytest.mark.parametrize("way", SAVED_AGAIN)
def test_a_day_starts_at_midnight_of_utc_plus_10_in_any_zone(read, way):
    inputs = read(SAVED_AGAIN[way], Calendar(timezone="Australia/Sydney"), decimal=",")
    found = spans(inputs)
    assert (len(found), reasons(inputs)) == (48, [])
    assert found[0] == ("2025-03-02T14:00", "2025-03-02T14:30", 0.5)
    named = inputs.readings["meter", "register", "unit", "commodity", "estimated"].unique()
    assert named.rows() == [("QB00000001", "E1", "kWh", "electricity", False)]


def test_each_suffix_is_a_register_with_its_own_length_and_unit(read):
    text = nem(
        *(channel("B1", "WH", 5), day("10", count=288)),
        *(channel("E1", "MWH", 15), day("0.001", count=96)),
        *(channel("E2", "kW", 30), day("2")),
        *(channel("V1", "V", 30), day("230")),
    )
    inputs = read(text)
    assert figures(inputs, "register", "unit") == [
        ("B1", "Wh", "2880"),
        ("E1", "MWh", "0.096"),
        ("E2", "kWh", "48"),
    ]
    assert [origin for origin, _ in reasons(inputs)] == ["r.csv:8", "r.csv:9"]


@pytest.mark.parametrize("block_chars", [20, 10**6])
def test_400_records_give_each_interval_its_quality(read, monkeypatch, block_chars):
    monkeypatch.setattr(paths, "_BLOCK_CHARS", block_chars)
    events = ("400,1,10,F14,76,", "400,11,40,A,,", "400,41,44,N,,", "400,45,48,S53,9,")
    inputs = read(nem(channel(), day(quality="V"), *events, day("0", "N", "20250304")))
    assert (
        inputs.readings.sort("at_ms")["estimated"].to_list()
        == [True] * 10 + [False] * 30 + [True] * 4
    )
    assert spans(inputs)[40][0] == "2025-03-03T12:00"
    assert reasons(inputs) == [("r.csv:3", "missing_field"), ("r.csv:8", "missing_field")]
    assert "null data in intervals 41 to 44" in details(inputs)


@pytest.mark.parametrize("order", [1, -1])
def test_a_later_update_replaces_an_earlier_one(read, order):
    days = [day("1", "E52", updated="20250101000000"), day("3"), day("2", updated="20250305000000")]
    inputs = read(nem(channel(), *days[::order]))
    assert (figures(inputs), reasons(inputs)) == ([("144",)], [])


@pytest.mark.parametrize(
    ("minutes", "quality", "row"),
    [
        (30, "F14", ("estimated", "96")),
        (30, "S14", ("estimated", "96")),
        (30, "E52", ("measured", "48")),
        (60, "A", ("measured", "48.24")),
        (15, "A", ("measured", "192")),
    ],
)
def test_all_but_a_forward_estimate_replaces_actual_data(read, minutes, quality, row):
    value = "2.01" if minutes == 60 else "2"
    again = day(value, quality, count=1440 // minutes, updated="20250308000000")
    inputs = read(nem(channel(minutes=minutes), again, channel(), day("1")))
    assert figures(inputs, "quality") == [row]


@pytest.mark.parametrize(
    ("records", "words"),
    [
        ([day(count=47)], "must have 48 values"),
        ([day(count=96)], "must have 48 values"),
        ([day(date="20250230")], "is not a date"),
        ([day("x")], "the usage 'x' is not a number"),
        ([channel(minutes=7), day()], "'7' is not an interval length"),
        (["20,QB00000002,E1,1,E1,N1,S,kWh,30,", day()], "meter is in doubt"),
        (["Page 2,,,,,,,,,"], "not a NEM12 or NEM13 record"),
        (["400,1,49,A,,"], "from 1 to 48"),
    ],
)
def test_a_bad_record_costs_only_what_depends_on_it(read, records, words):
    inputs = read(nem(channel(), day(), *records, channel("B1"), day()))
    assert len(inputs.readings) == 96
    assert words in details(inputs)
    assert inputs.dead_letters.is_unique().all()


def test_a_file_that_is_cut_short_is_refused(read):
    with pytest.raises(BadInputError, match="no 900 record"):
        read(PLAIN.removesuffix("900\r\n"))


@pytest.mark.parametrize(
    ("previous", "current", "quantity", "usage"),
    [
        ("021480.0", "022615.5", "1135.5", 1135.5),
        ("99950", "00070", "120", 120),
        ("99950", "00070", "", 120),
        ("00100", "00110", "400", 400),  # a multiplier of 40
        ("00100", "00090", "", None),
    ],
)
def test_nem13_counts_the_quantity_between_two_reads(read, previous, current, quantity, usage):
    reads = f"{previous},20250107093000,A,,,{current},20250408000000,E64,,,{quantity}"
    record = f"250,QC00000001,11,1,11,11,SER1,E,{reads},kWh,20250708, 20250109080000,"
    if usage is None:
        with pytest.raises(BadInputError, match="falls by too little"):
            read(nem(record, version="NEM13"))
    else:
        inputs = read(nem(record, "550,N,,E,", version="NEM13"))
        assert spans(inputs) == [("2025-01-06T23:30", "2025-04-07T14:00", usage)]
        assert inputs.readings["register", "estimated"].rows() == [("11", True)]


def accumulation(qualities, end, quantity, updated, direction="E"):
    previous, current = qualities.split()
    reads = f"01000,20250101000000,{previous},,,01100,{end}000000,{current},,,{quantity}"
    return f"250,QC00000001,11,1,11,11,SER1,{direction},{reads},kWh,20250708,{updated}000000,"


@pytest.mark.parametrize(
    ("first", "then"),
    [("S62 E64", "S62 A"), ("A E64", "A S62"), ("A A", "A A"), ("A S62", "A A")],
)
@pytest.mark.parametrize("end", ["20250330", "20250401", "20250403"])
def test_a_later_nem13_read_replaces_the_first_whatever_its_date(read, first, then, end):
    records = (
        accumulation(then, end, 500, "20250410"),
        accumulation(first, "20250401", 900, "20250402"),
    )
    inputs = read(nem(*records, version="NEM13"))
    assert batch(inputs, Method(calendar=BRISBANE)).results.consumption["consumption"].sum() == 500


@pytest.mark.parametrize("quantity", ["-100", ""])
def test_what_flows_into_the_grid_is_negative_in_nem13(read, quantity):
    inputs = read(nem(accumulation("A A", "20250401", quantity, "20250402", "I"), version="NEM13"))
    assert inputs.readings["index_micro"].to_list() == [-100_000_000]
