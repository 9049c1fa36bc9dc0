from datetime import UTC, datetime, time, timedelta
from itertools import pairwise

import pytest

from meterstream.files.options import ReadOptions
from meterstream.files.reading import read_readings
from meterstream.metering.calendar import Calendar
from meterstream.metering.errors import BadInputError
from tests.files.samples import BERLIN, NOW_MS, UTC_DAYS, details, reasons, spans, workbook

NEW_YORK = Calendar(timezone="America/New_York")
ONE = {"meter": "m", "unit": "kWh"}


def stamped(side, *stamps):
    return f"{side},usage\n" + "".join(f"{stamp},{n}\n" for n, stamp in enumerate(stamps, 1))


def periods(*pairs):
    return stamped("start,end", *(pair.replace(" to ", ",") for pair in pairs))


def edges(inputs, part=slice(None)):
    return [f"{start[part]} {end[part]}" for start, end, _ in spans(inputs)]


CLOCK, DATE = slice(11, None), slice(5, 10)


def test_a_series_of_one_row_does_not_spoil_a_daily_one(read):
    inputs = read("meter,start,usage\na,2025-05-19,1\na,2025-05-20,2\nb,2025-05-20,2", unit="kWh")
    assert edges(inputs, DATE) == ["05-19 05-20", "05-20 05-21"]
    assert inputs.dead_letters["meter"].to_list() == ["b"]


@pytest.mark.parametrize("headings", ["Start (UTC),End", "Start,End (UTC)"])
def test_the_offset_in_one_heading_holds_for_both_times(read, headings):
    inputs = read(f"{headings},usage\n2025-05-13 09:00,2025-05-13 10:00,1", NEW_YORK, **ONE)
    assert edges(inputs, CLOCK) == ["09:00 10:00"]


def test_intervals_on_the_day_of_a_clock_change_but_far_from_it(read):
    inputs = read(periods("2025-10-26 09:00 to 2025-10-26 09:15"), BERLIN, **ONE)
    assert edges(inputs, CLOCK) == ["08:00 08:15"]


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("Start,End,Usage\n2025-05-13 23:30,2025-05-14 00:00,2", {}),
        ("Consumption,To,From\n2,2025-05-13 24:00,2025-05-13 23:30", {}),
        ("From date,From time,To date,To time,usage\n13.5.2025,23:30,14.5.2025,0:00,2", {}),
        ("Date,Start time,End time,Usage\n2025-05-13,23:30,00:00,2", {}),
        ("Date,Start time,End time,Usage\n5/13/2025,11:30 PM,11:59 PM,2", {}),
        ("Date,Start time,End time,Usage\n2025-05-13,23:30:00,24:00:00,2", {}),
        (
            "Tag,von,bis,Wert\n13.05.2025,23:30,00:00,2",
            {"start": "Tag+von", "end": "Tag+bis", "usage": "Wert"},
        ),
        ("Date,a,b,c\n2025-05-13,23:30,23:59:59,2", {"start": "a", "end": "b", "usage": "c"}),
        ("start,end,index,Load (kW)\n2025-05-13 23:30,2025-05-14,9,4", {"usage": "Load (kW)"}),
        ('{"start": 1747179000, "end": 1747180800000, "usage": "2"}', {}),
    ],
)
def test_spellings_of_one_interval(read, text, columns):
    inputs = read(text, columns=columns, **ONE)
    assert spans(inputs) == [("2025-05-13T23:30", "2025-05-14T00:00", 2)]
    assert inputs.readings["unit"].to_list() == ["kWh"]


@pytest.mark.parametrize(
    ("headings", "cells"),
    [
        ("start", ["00:00-00:05", "00:05-00:10", "00:10-00:15"]),
        ("end", ["00:00 - 00:05", "00:05 - 00:10", "00:10 - 00:15"]),
        ("start,end", ["00:00,00:04", "00:05,00:09", "00:10,00:14"]),
        ("end", ["00:04:59", "00:09:59", "00:14:59"]),
        ("start", ["05:00+05:00", "00:05Z", "00:05-00:05"]),
    ],
)
def test_ranges_and_last_minutes_leave_no_gap(read, headings, cells):
    inputs = read(stamped(headings, *(f"2025-05-13 {cell}" for cell in cells)), **ONE)
    assert edges(inputs, CLOCK) == ["00:00 00:05", "00:05 00:10", "00:10 00:15"]


def test_an_end_with_no_date_is_not_given_its_starts_offset(read):
    with pytest.raises(BadInputError, match="the end '00:30' is not a date"):
        read(periods("2025-05-13T00:00+02:00 to 00:30"), **ONE)


def test_usage_with_a_plain_time_is_not_guessed_to_start_or_end_there(read):
    with pytest.raises(BadInputError, match="no column for start or end"):
        read(stamped("timestamp", "2025-05-13 10:00", "2025-05-13 11:00"), **ONE)


def test_usage_of_a_period_fills_that_period(read):
    inputs = read(stamped("month", "2025-01", "2025-03"), **ONE)
    assert edges(inputs, DATE) == ["01-01 02-01", "03-01 04-01"]


def test_a_wide_file_has_a_register_for_each_column_of_usage(read):
    text = (
        "end,In (kW),Out (Wh)\n2025-05-13 10:00,4,-7\n2025-05-13 10:30,6,\n2025-05-13 11:00,2,1\n"
    )
    found = read(text, meter="m", columns={"usage": "In (kW),Out (Wh)"}).readings
    assert found["register", "unit", "index_micro"].rows() == [
        *(("In (kW)", "kWh", micro) for micro in (2_000_000, 3_000_000, 1_000_000)),
        *(("Out (Wh)", "Wh", micro) for micro in (-7_000_000, 1_000_000)),
    ]


@pytest.mark.parametrize("first", [0, 1])
def test_a_day_can_be_a_row_with_a_column_for_each_interval(read, first):
    headings = ",".join(f"{hour + first:02}:00" for hour in range(24))
    values = ",".join(str(hour) * (hour != 5) for hour in range(24))
    found = spans(read(f"Date,{headings},Usage\n2025-05-13,{values},271\n", **ONE))
    assert [(int(start[11:13]), usage) for start, _, usage in found] == [
        (hour, hour) for hour in range(24) if hour != 5
    ]
    assert found[-1][1] == "2025-05-14T00:00"


def test_every_worksheet_of_such_days_is_read(read):
    headings = ["Meter", "Date", *(time(hour) for hour in range(24))]
    book = workbook(**{m: [headings, [m, "2025-05-13", *range(24)]] for m in "ab"})
    assert len(read(book, unit="kWh").readings) == 48


def test_one_file_can_hold_indexes_and_intervals(read):
    inputs = read(
        '{"meter": "a", "at": "2025-05-13T10:00Z", "index": 7, "unit": "l"}\n'
        '{"meter": "b", "start": "2025-05-13T10:00Z", "end": "2025-05-13T11:00Z", "usage": 2}\n',
        unit="l",
    )
    assert inputs.readings["meter", "start_ms"].rows() == [("a", None), ("b", 1747130400000)]
    assert inputs.dead_letters.is_empty()


@pytest.mark.parametrize(
    ("row", "reason", "words"),
    [
        ("2025-05-13 11:00,2025-05-13 12:00,", "missing_field", "the usage is empty"),
        ("2025-05-13 11:00,2025-05-13 12:00,x", "unreadable", "the usage 'x'"),
        ("2025-05-13 11:00,2025-05-13 12:00,-1e12", "too_large", "10^12"),
        ("2025-05-13 11:00,later,1", "unreadable", "the end 'later'"),
        ("soon,2025-05-13 12:00,1", "unreadable", "the start 'soon'"),
        (",,1", "missing_field", "the time is empty"),
        ("2025-05-13 11:00,2025-05-13 10:00,1", "unreadable", "must end after"),
        ("2025-05-13 11:00,2029-01-01 00:00,1", "too_long", "three years"),
        ("1970-01-01 00:00,2025-05-13 10:00,1", "too_old", "1980"),
        ("2031-01-01 00:00,2031-01-01 01:00,1", "future", "a day after"),
    ],
)
def test_a_bad_interval_is_rejected(read, row, reason, words):
    inputs = read(f"{periods('2025-05-13 10:00 to 2025-05-13 11:00')}{row}\n", BERLIN, **ONE)
    assert (len(inputs.readings), reasons(inputs)) == (1, [("r.csv:3", reason)])
    assert words in details(inputs)


def test_a_row_that_lacks_its_end_gets_the_step_of_the_others(read):
    hours = (f"2025-05-13 1{n}:00 to 2025-05-13 1{n + 1}:00" for n in range(2))
    inputs = read(periods(*hours, "2025-05-13 14:00 to ", "2025-05-13 17:00 to "), **ONE)
    assert edges(inputs, CLOCK)[2:] == ["14:00 15:00", "17:00 18:00"]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("side", "clocks", "expected"),
    [
        ("start", "10:00 10:30 11:00 12:30", "10:00 10:30,10:30 11:00,11:00 11:30,12:30 13:00"),
        ("end", "10:00 10:30 11:00 12:30", "09:30 10:00,10:00 10:30,10:30 11:00,12:00 12:30"),
        ("end", "10:00 11:00 13:00 15:00", "09:00 10:00,10:00 11:00,12:00 13:00,14:00 15:00"),
        ("start", "10:00 10:00 11:00", "10:00 11:00,10:00 11:00,11:00 12:00"),
        (
            "end",
            "10:00:02 10:15:00 10:30:03 11:00:01",
            "09:45:02 10:00:02,10:00:02 10:15,10:15 10:30:03,10:45:01 11:00:01",
        ),
    ],
)
def test_one_time_is_completed_by_the_usual_step(read, order, side, clocks, expected):
    inputs = read(stamped(side, *(f"2025-05-13 {c}" for c in clocks.split()[::order])), **ONE)
    assert (edges(inputs, CLOCK), reasons(inputs)) == (expected.split(","), [])


@pytest.mark.parametrize("side", ["start", "end"])
def test_a_change_of_resolution_leaves_no_gap_and_no_overlap(read, side):
    minutes = [*range(0, 600, 60), *range(600, 1200, 15)]
    stamps = (f"2025-05-13 {minute // 60:02}:{minute % 60:02}" for minute in minutes)
    found = spans(read(stamped(side, *stamps), **ONE))
    assert all(before[1] == after[0] for before, after in pairwise(found))
    assert (found[0][0], found[-1][1][11:]) == {
        "start": ("2025-05-13T00:00", "20:00"),
        "end": ("2025-05-12T23:00", "19:45"),
    }[side]


def test_each_series_has_its_own_step_across_all_files(save):
    head = "meter,start,usage_l\n"
    paths = [
        save(f"{head}a,2025-05-13 1{n}:00,1\nb,2025-05-13 10:{n}0,1\n", f"{n}.csv") for n in (1, 0)
    ]
    inputs = read_readings(paths, ReadOptions(), UTC_DAYS, NOW_MS)
    assert edges(inputs, CLOCK) == ["10:00 10:10", "10:00 11:00", "10:10 10:20", "11:00 12:00"]


def test_days_keep_their_clock_time_across_a_clock_change(read):
    gas_days = Calendar(timezone="Europe/Berlin", day_start=time(6))
    inputs = read(stamped("start", "2025-03-27", "2025-03-28", "2025-03-29"), gas_days, **ONE)
    assert edges(inputs)[-1] == "2025-03-29T05:00 2025-03-30T04:00"


@pytest.mark.parametrize(
    ("side", "dates", "expected", "left_out"),
    [
        ("end", "04-22 05-21 06-20", "04-22 05-21,05-21 06-20", [2]),
        ("start", "04-22 05-21 06-20", "04-22 05-21,05-21 06-20", [4]),
        ("end", "04-21 05-21 06-21 07-21", "04-21 05-21,05-21 06-21,06-21 07-21", [2]),
        ("end", "04-22 05-21", "04-22 05-21", [2]),
        ("end", "04-22", "", [2]),
        ("start", "01-01 02-01 04-01", "01-01 02-01,02-01 03-01,04-01 05-01", []),
        ("end", "01-31 02-28 03-31", "01-01 02-01,02-01 03-01,03-01 04-01", []),
        ("end", "05-01 05-08 05-22", "04-24 05-01,05-01 05-08,05-15 05-22", []),
    ],
)
def test_bills_run_from_stamp_to_stamp_and_months_are_whole(read, side, dates, expected, left_out):
    inputs = read(stamped(side, *(f"2025-{date}" for date in dates.split())), **ONE)
    assert ",".join(edges(inputs, DATE)) == expected
    assert reasons(inputs) == [(f"r.csv:{line}", "missing_field") for line in left_out]
    assert ("--interval" in details(inputs)) == bool(left_out)


def test_a_stated_length_comes_before_the_usual_step(read):
    text = stamped("end", "2025-04-22", "2025-06-22")
    assert edges(read(text, interval="1mo", **ONE), DATE) == ["03-22 04-22", "05-22 06-22"]
    for length in ("0", "soon", "999w"):
        with pytest.raises(BadInputError, match=r"--interval|not a duration"):
            read(text, interval=length, **ONE)


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ("01-01 01-31,02-01 02-28", "01-01 02-01,02-01 03-01"),
        ("01-10 02-07,02-08 03-11,05-02 05-30", "01-10 02-08,02-08 03-12,05-02 05-31"),
        ("01-10 02-08,02-08 03-12", "01-10 02-08,02-08 03-12"),
        ("01-01 01-02,01-02 01-03,01-03 01-04,01-05 01-06", None),
        ("01-01 01-01,01-02 01-02", "01-01 01-02,01-02 01-03"),
        ("01-01 01-31", "01-01 02-01"),
        ("01-01 02-01", None),
    ],
)
def test_a_file_shows_whether_its_end_dates_are_inclusive(read, stated, expected):
    pairs = (f"2025-{pair[:5]} to 2025-{pair[6:]}" for pair in stated.split(",")[::-1])
    assert ",".join(edges(read(periods(*pairs), **ONE), DATE)) == (expected or stated)


def around_a_change(change, minutes):
    """The true intervals of eight hours, in UTC."""
    first = datetime.fromisoformat(change).replace(tzinfo=UTC) - timedelta(hours=4)
    return list(pairwise(first + timedelta(minutes=n) for n in range(0, 481, minutes)))


def clock(moment, calendar, offset_of=None):
    offset = (offset_of or moment).astimezone(calendar.zone.tzinfo).utcoffset()
    return f"{moment + offset:%Y-%m-%d %H:%M}"


MINUTE = timedelta(minutes=1)
WAYS = {
    "start": lambda a, b, zone: clock(a, zone),
    "end": lambda a, b, zone: clock(b, zone),
    "End": lambda a, b, zone: clock(b, zone, offset_of=a),
    "start,end": lambda a, b, zone: f"{clock(a, zone)},{clock(b, zone)}",
    "start,End": lambda a, b, zone: f"{clock(a, zone)},{clock(b, zone, offset_of=a)}",
    "start,end time": lambda a, b, zone: f"{clock(a, zone)},{clock(b, zone)[11:]}",
    "start,End time": lambda a, b, zone: f"{clock(a, zone)},{clock(b - MINUTE, zone)[11:]}",
}


@pytest.mark.parametrize("headings", WAYS)
@pytest.mark.parametrize(
    ("calendar", "change", "minutes"),
    [
        (BERLIN, "2025-10-26 01:00", 15),
        (NEW_YORK, "2025-11-02 06:00", 60),
        (BERLIN, "2025-03-30 01:00", 30),
    ],
)
def test_local_times_cover_a_clock_change_exactly_once(read, headings, calendar, change, minutes):
    true = around_a_change(change, minutes)
    lines = [f"{WAYS[headings](a, b, calendar)},{n}" for n, (a, b) in enumerate(true)]
    expected = [(f"{a:%FT%R}", f"{b:%FT%R}", n) for n, (a, b) in enumerate(true)]
    by_clock = sorted(lines, key=lambda line: line[:16])
    # Each meter has the rows in another order, and the last has them all twice.
    orders = {"a": lines, "b": lines[::-1], "c": by_clock, "d": by_clock[::-1], "e": lines * 2}
    text = "".join(f"{meter},{line}\n" for meter, order in orders.items() for line in order)
    inputs = read(f"meter,{headings},usage_l\n{text}", calendar)
    assert (spans(inputs), reasons(inputs)) == (sorted(expected * 6), [])


def test_equal_usage_in_both_passes_is_not_taken_for_a_repeat(read):
    text = "start,usage\n" + "".join(f"2025-10-26 0{hour}:00,5\n" for hour in (1, 2, 2, 3))
    assert [start[11:13] for start, _, _ in spans(read(text, BERLIN, **ONE))] == [
        "23",
        "00",
        "01",
        "02",
    ]


def test_a_row_missing_from_the_first_pass_is_a_gap_there(read):
    clocks = ("01:30", "02:00", "02:15", "02:30", "02:00", "02:15", "02:30", "02:45", "03:00")
    inputs = read(stamped("start", *(f"2025-10-26 {c}" for c in clocks)), BERLIN, **ONE)
    assert edges(inputs, CLOCK)[3:5] == ["00:30 00:45", "01:00 01:15"]
    assert edges(inputs, CLOCK)[7] == "01:45 02:00"


@pytest.mark.parametrize(("side", "line"), [("start", 3), ("end", 4)])
def test_a_row_for_the_skipped_hour_never_displaces_a_true_one(read, side, line):
    inputs = read(stamped(side, *(f"2025-03-30 0{hour}:00" for hour in range(1, 6))), BERLIN, **ONE)
    assert reasons(inputs) == [(f"r.csv:{line}", "ambiguous_time")]
    assert all(before[1] == after[0] for before, after in pairwise(spans(inputs)))


@pytest.mark.parametrize(
    ("cells", "meters", "expected"),
    [
        (
            ["00:00-01:00", "01:00-02:00", "02:00-03:00"],
            300,
            ["00:00 01:00", "01:00 02:00", "02:00 03:00"],
        ),
        (["06:00-22:00", "22:00-06:00"], 1, ["06:00 22:00", "22:00 06:00"]),
        (["04:00-05:00"], 300, ["04:00 05:00"]),
        (
            [f"0{hour}:00-0{offset}:00" for offset in (4, 6, 8) for hour in (0, 1)],
            1,
            [f"0{hour}:00 {hour + 1:02}:00" for hour in range(4, 10)],
        ),
    ],
)
def test_a_range_of_times_is_told_from_an_offset(read, cells, meters, expected):
    lines = "".join(f"m{n},2025-05-13 {cell},1\n" for cell in cells for n in range(meters))
    inputs = read("meter,start,usage\n" + lines, unit="kWh", interval="1h")
    assert (sorted(set(edges(inputs, CLOCK))), len(inputs.dead_letters)) == (expected, 0)


@pytest.mark.parametrize(("first", "is_usage"), [(5000, False), (0, False), (None, True)])
def test_a_day_in_each_row_is_refused_if_it_holds_indexes(read, first, is_usage):
    lines = ["Date," + ",".join(f"{hour:02}:00" for hour in range(24))]
    for day in range(3):
        start = 1 if first is None else first + 24 * day
        lines.append(f"2025-05-1{day}," + ",".join(str(start + hour) for hour in range(24)))
    if is_usage:
        assert len(read("\n".join(lines), **ONE).readings) == 72
    else:
        with pytest.raises(BadInputError, match="only climb"):
            read("\n".join(lines), **ONE)


def test_a_mean_power_is_not_stretched_over_an_outage(read):
    stamps = ["13 08:00", "13 08:07", "13 08:20", "13 08:24", "13 08:41", "16 09:00", "16 09:11"]
    text = "end,usage\n" + "".join(f"2025-05-{stamp},4\n" for stamp in stamps)
    assert edges(read(text, meter="m", unit="kW"), slice(8, None))[-2] == "16T08:56 16T09:00"
    assert edges(read(text, **ONE), slice(8, None))[-2] == "13T08:41 16T09:00"


def test_ends_at_the_last_millisecond_are_whole_hours(read):
    text = stamped("end", *(f"2025-05-13T0{hour}:59:59.999Z" for hour in range(3)))
    assert edges(read(text, **ONE), CLOCK) == ["00:00 01:00", "01:00 02:00", "02:00 03:00"]


@pytest.mark.parametrize(
    ("heading", "key"), [("Tag", "start"), ("Tag", "end"), ("Tag", "at"), ("Start date", None)]
)
def test_the_day_of_a_row_can_be_named_by_any_key_for_a_time(read, heading, key):
    text = f"{heading},{','.join(f'{hour:02}:00' for hour in range(24))}\n2025-05-13{',1,2' * 12}"
    inputs = read(text, columns={key: heading} if key else {}, **ONE)
    assert edges(inputs, CLOCK) == [f"{hour:02}:00 {(hour + 1) % 24:02}:00" for hour in range(24)]
    if key:
        with pytest.raises(BadInputError, match="--column at=Tag"):
            read(text, **ONE)


@pytest.mark.parametrize(
    ("headings", "cells"),
    [
        ("UTC Start,UTC End", "2025-05-13 21:30,2025-05-13 22:00"),
        ("Start,End,utcStart,utcEnd", "x,x,2025-05-13 21:30,2025-05-13 22:00"),
        ("Start (UTC+1),End (UTC+1)", "2025-05-13 22:30,2025-05-13 23:00"),
        ("Date,From [GMT-03:30],To [GMT-03:30]", "2025-05-13,18:00,18:30"),
        ("Date,From UTC+2,To UTC+2", "2025-05-13,23:30,00:00"),
        ("End (UTC)", "2025-05-13 21:30 - 22:00"),
        ("start", "13.05.2025 23:30 - 14.05.2025 00:00"),
        ("end", "2025-05-13T21:30Z/2025-05-13T22:00Z"),
        ("start", "13.05.2025 23:30 - 24:00 Uhr"),
        ("Date,From,To", "13.05.2025,23:30 Uhr,00:00 Uhr"),
    ],
)
def test_zones_in_headings_and_words_in_times(read, headings, cells):
    inputs = read(f"{headings},usage\n{cells},2", BERLIN, **ONE)
    assert spans(inputs) == [("2025-05-13T21:30", "2025-05-13T22:00", 2)]
