import pytest

from meterstream.files.columns.headings import stated_offset_ms, unit_at
from meterstream.files.sheets import Sheet, cells_of
from tests.files.samples import times


@pytest.mark.parametrize(
    ("heading", "minutes"),
    [
        *((h, 0) for h in ("utc_time", "startUtc", "Date/Time (UTC)", "Time GMT (dd/mm/yy)")),
        ("Start (UTC+01:00)", 60),
        ("End GMT +0530", 330),
        ("Time (UTC-10)", -600),
        *((h, None) for h in ("Time (GMT/BST)", "Time (BST/GMT)", "Start (UTC+1/+2)", "Dutch")),
        *((h, None) for h in ("OUTCOME", "Time with UTC offset", "Time (UTC+01:00) Berlin")),
        *((h, None) for h in ("Time (GMT or BST)", "Time (UTC+01:00 Amsterdam)")),
    ],
)
def test_a_heading_can_state_one_offset(heading, minutes):
    assert stated_offset_ms([heading]) == (minutes and minutes * 60_000)


@pytest.mark.parametrize(
    ("heading", "unit"),
    [("Valeur (en kW)", "kW"), ("Wert [in Wh]", "Wh"), ("Last in W", "W"), ("(ct per kWh)", None)],
)
def test_a_unit_can_follow_a_word_for_in(heading, unit):
    assert unit_at(Sheet("r", [heading], cells_of([], {})), 0, "usage") == unit


@pytest.mark.parametrize(
    ("heading", "day"),
    [("DD.MM.YYYY hh:mm", "06-01"), ("Tag (TT.MM.JJJJ)", "06-01"), ("mm/dd/yy", "01-06")],
)
def test_a_heading_can_state_the_date_order(read, heading, day):
    inputs = read(f"{heading},index\n01.06.2025,5\n", columns={"at": heading}, meter="m", unit="l")
    assert times(inputs) == [f"2025-{day}T00:00"]
