import pytest

from meterstream.files.master_data.corrections import read_corrections
from meterstream.files.master_data.meters import read_meters
from meterstream.files.options import ReadOptions
from meterstream.metering.calendar import BEGINNING_MS, END_MS
from meterstream.metering.errors import BadInputError
from meterstream.metering.inputs import FACTS
from tests.files.samples import BERLIN, workbook

STATED = ["meter", "fact", "value", "valid_from_ms"]


@pytest.fixture
def facts(save):
    return lambda content, **options: read_meters(save(content), ReadOptions(**options), BERLIN)


def test_each_stated_cell_is_a_fact(facts):
    found = facts(
        "Meter;Region;Modulus;Multiplier;Valid from\n"
        "007;north;16 777 216;0,0010;\n007;south;;;13.05.2025\n007;;1,6777216e7;;\n8;;;;\n"
    )
    assert found.schema == FACTS
    assert found[STATED].rows() == [
        ("007", "region", "north", BEGINNING_MS),
        ("007", "modulus", "16777216", BEGINNING_MS),
        ("007", "multiplier", "0.001", BEGINNING_MS),
        ("007", "region", "south", 1747087200000),
    ]


@pytest.mark.parametrize("heading", ["meter", "Zähler"])
def test_the_meter_column_is_named_as_usual_or_as_in_the_readings(facts, heading):
    content = workbook(Meters=[[heading, "multiplier"], ["m", 40]])
    found = facts(content, columns={"meter": "Zähler", "index": "Stand"}, format="rtlamr")
    assert found[STATED].rows() == [("m", "multiplier", "40", BEGINNING_MS)]


def test_a_fact_can_be_limited_to_a_register_and_a_time(facts):
    found = facts(
        "meter,register,direction,multiplier,valid_from,Valid to\n"
        "m,net,BOTH,,,\nm,,Forward,10,01/05/2025,13/05/2025\nm,net,,20,01/05/2025,\n"
    )
    assert found["register", "fact", "value", "valid_from_ms", "valid_to_ms"].rows() == [
        ("net", "direction", "both", BEGINNING_MS, END_MS),
        (None, "multiplier", "10", 1746050400000, 1747087200000),
        (None, "direction", "forward", 1746050400000, 1747087200000),
        ("net", "multiplier", "20", 1746050400000, END_MS),
    ]


@pytest.mark.parametrize("end", ["9999-12-31", "99991231", "31.12.9999", "9999-12-31T23:59:59Z"])
def test_the_last_day_of_9999_is_no_end(facts, end):
    assert facts(f"meter,multiplier,valid_to\nm,10,{end}\n")["valid_to_ms"].item() == END_MS


@pytest.mark.parametrize(
    ("given", "heading", "register"),
    [
        ("OBIS", "OBIS", "T1"),
        ("OBIS", "register", "T1"),
        ("OBIS", "note", None),
        ("Direction", "register", "T1"),
        ("Direction", "note", None),
    ],
)
def test_a_heading_given_for_the_register_may_be_the_readings_alone(
    facts, given, heading, register
):
    found = facts(f"meter,{heading},direction\nm,T1,both\n", columns={"register": given})
    assert found["register", "fact", "value"].rows() == [(register, "direction", "both")]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("b,,up,,", "a direction is forward, both or resetting, not 'up'"),
        ("b,,both,,soon", "valid_to 'soon' is not a date"),
        ("b,,both,2025-05-01,2025-05-01", "valid_to is exclusive, and must be after valid_from$"),
        (f"b,{'r' * 257},both,,", "a register has at most 256 characters$"),
        ("a,T1,both,,2025-05-01", "meter 'a' has another valid_to for this direction at .*:2"),
    ],
)
def test_a_bad_direction_or_limit_refuses_the_file(facts, row, words):
    with pytest.raises(BadInputError, match=f"r.csv:3: {words}"):
        facts(f"meter,register,direction,valid_from,valid_to\na,T1,both,,\n{row}\n")


def test_a_commodity_a_report_unit_and_a_role_get_their_usual_spelling(facts):
    found = facts("meter,Commodity,Report unit,Role\nm,Gas,KWH,Inflow\n")
    assert dict(found["fact", "value"].rows()) == {
        "commodity": "gas",
        "report_unit": "kWh",
        "role": "inflow",
    }
    with pytest.raises(BadInputError, match=r"r\.csv:2: a role is .*, not 'boss'"):
        facts("meter,role\nm,boss\n")


@pytest.mark.parametrize(
    ("heading", "key"),
    [
        ("multipler", "multiplier"),
        ("CT ratio", "multiplier"),
        ("Conversion factor", "multiplier"),
        ("Valid until", "valid_to"),
        ("valid_till", "valid_to"),
        ("Medium", "commodity"),
        ("energy_type", "commodity"),
        ("Pulse value", "multiplier"),
        ("unit", "report_unit"),
        ("Address", None),
        ("Customer name", None),
    ],
)
def test_an_unused_column_that_looks_like_a_fact_gets_a_message(facts, caplog, heading, key):
    text = f"meter,region,{heading}\nm,north,\n"
    facts(text)
    assert [f"{heading!r} of r.csv is not used" in said for said in caplog.messages] == [
        True
    ] * bool(key)
    if key:
        assert f"{key}={heading}" in caplog.text
        caplog.clear()
        facts(text, columns={key: heading})
        facts(text, columns={key: ""})
        assert not caplog.messages


@pytest.mark.parametrize("heading", ["index", "Usage (kWh)", "Value"])
def test_a_correction_can_name_the_index_that_it_is_for(save, heading):
    def rulings(*cells):
        rows = "".join(f"m;13.05.2025;{ruling};Ann;typo\n" for ruling in cells)
        path = save(f"meter;at;ruling;{heading};by;why\n{rows}")
        return read_corrections(path, ReadOptions(), BERLIN)["value"].to_list()

    assert rulings("Void;112,50", "accept;1.121", "void;") == ["void 112.5", "accept 1121", "void"]
    with pytest.raises(BadInputError, match=r"r\.csv:2: the index that a ruling names"):
        rulings("void;high")


def test_headings_alone_state_nothing(facts):
    assert facts("meter,region\n").equals(FACTS.to_frame())


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("b,0,", "r.csv:3: a multiplier is .* not '0'"),
        ("b,ten,", "r.csv:3: a multiplier is .* not 'ten'"),
        ("b,0.0000000001,", "r.csv:3: .*9 decimals"),
        (",2,", "r.csv:3: the meter is empty"),
        ("b,2,soon", "r.csv:3: valid_from 'soon'"),
        ("b,2,01/02/2025", "r.csv:3: .*--date-order"),
        ('b,"1,000",', "r.csv:3: .*--decimal"),
        ("b,2,5,", "r.csv:3: the row has 4 cells"),
        ("a,20,", "r.csv:3: meter 'a' has another multiplier .* r.csv:2"),
    ],
)
def test_a_bad_row_refuses_the_file(facts, row, words):
    with pytest.raises(BadInputError, match=words):
        facts(f"meter,multiplier,valid_from\na,10,\n{row}\n")


def test_a_file_that_states_no_facts_is_refused(facts):
    with pytest.raises(BadInputError, match=r"region, modulus, multiplier.*'colour'"):
        facts("meter,colour\nm,blue\n")
