import io
from datetime import datetime, timedelta
from itertools import pairwise

import pytest

from meterstream.files.options import ReadOptions
from meterstream.files.sources import paths, pipes
from meterstream.metering.errors import BadInputError
from meterstream.metering.inputs import Inputs
from tests.files.samples import BERLIN, NOW_MS, UTC_DAYS, details, spans

ONE = {"meter": "m", "unit": "kWh"}


def steps(first, minutes, count):
    start = datetime.fromisoformat(first)
    return list(pairwise(start + timedelta(minutes=minutes * n) for n in range(count + 1)))


def in_utc(intervals):
    return [(f"{a:%FT%R}", f"{b:%FT%R}", 1) for a, b in intervals]


def local(moment):
    return datetime.fromisoformat(f"{moment}Z").astimezone(BERLIN.zone.tzinfo)


@pytest.mark.parametrize("dated_by", [0, 1])
@pytest.mark.parametrize("first", ["2025-05-18 22:00", "2025-10-24 22:00"])
def test_the_order_of_rows_shows_which_midnight_is_meant(read, monkeypatch, dated_by, first):
    monkeypatch.setattr(paths, "_BLOCK_CHARS", 2000)
    true = steps(first, 60, 49)
    lines = [f"{local(pair[dated_by]):%F},{local(pair[1]):%R},1\n" for pair in true]
    text = "".join(f"a,{up}b,{down}" for up, down in zip(lines, lines[::-1], strict=True))
    inputs = read(f"meter,Date,End time,usage_l\n{text}", BERLIN)
    assert spans(inputs) == sorted(in_utc(true) * 2)


@pytest.mark.parametrize(
    ("lines", "minutes", "first"),
    [
        ("Date,End,usage 2025-05-19,23:00,1 2025-05-19,23:30,1 2025-05-19,00:00,1", 30, "22:30"),
        ("Date,Start,End,usage 2025-05-19,23:58,23:58,1 2025-05-19,23:59,23:59,1", 1, "23:58"),
        ("End,usage 2025-05-19T23:58,1 2025-05-19T23:59,1", 1, "23:57"),
    ],
)
def test_a_pipe_reads_such_ends_line_by_line(monkeypatch, lines, minutes, first):
    monkeypatch.setattr(pipes, "_READ_BYTES", 10)
    pipe = io.BytesIO(lines.replace(" ", "\n").encode())
    options = ReadOptions(interval=f"{minutes}min", **ONE)
    inputs = Inputs.joined(list(pipes.stream_readings(pipe, options, UTC_DAYS, lambda: NOW_MS)))
    assert spans(inputs) == in_utc(steps(f"2025-05-19 {first}", minutes, lines.count(" ")))


@pytest.mark.parametrize(("minutes", "last"), [(30, "23:59"), (15, "23:59:59"), (1, None)])
@pytest.mark.parametrize("headings", ["x,end", "start,end"])
def test_2359_ends_the_day_unless_it_is_one_of_many_minutes(read, headings, minutes, last):
    true = steps("2025-05-19 21:00", minutes, 120 // minutes)
    text = "".join(f"{local(a):%F %R},{local(b):%F %R},1\n" for a, b in true)
    text = text.replace("20 00:00,1", f"19 {last},1") if last else text
    assert spans(read(f"{headings},usage\n{text}", BERLIN, **ONE)) == in_utc(true)


@pytest.mark.parametrize(
    "true",
    [
        steps("2025-05-19 21:55", 1, 10),
        steps("2025-10-25 23:50", 1, 140),
        steps("2025-05-19 04:00", 24 * 60, 3),
    ],
)
def test_equal_times_are_a_minute_or_a_day(read, true):
    text = "".join(f"{local(start):%F,%R,%R},1\n" for start, _ in true)
    assert spans(read(f"Date,Start,End,usage\n{text}", BERLIN, **ONE)) == in_utc(true)


def test_equal_times_at_another_step_are_rejected(read):
    inputs = read("Date,Start,End,usage\n2025-05-19,10:00,10:00,1\n2025-05-19,10:30,10:30,1", **ONE)
    assert (spans(inputs), details(inputs).count("must end after")) == ([], 2)


def numbered(day, hours, shape="{}"):
    return "Hora;Fecha;usage\n" + "".join(f"{shape.format(hour)};{day};1\n" for hour in hours)


@pytest.mark.parametrize(
    ("day", "first", "hours", "shape"),
    [
        ("19/05/2025", "2025-05-18 22:00", 24, "{}"),
        ("30.03.2025", "2025-03-29 23:00", 23, "{:02}"),
        ("20251026", "2025-10-25 22:00", 25, "{}"),
        ("2025/10/26", "2025-10-25 22:00", 25, "{:02}:00"),
    ],
)
def test_hours_are_numbered_from_midnight(read, day, first, hours, shape):
    text = numbered(day, range(hours, 0, -1), shape)
    inputs = read(text, BERLIN, columns={"end": "Fecha+Hora"}, **ONE)
    assert spans(inputs) == in_utc(steps(first, 60, hours))


@pytest.mark.parametrize(("day", "hour"), [("05-19", 0), ("05-19", 25), ("03-30", 24)])
def test_an_hour_that_its_day_lacks_refuses_the_file(read, day, hour):
    with pytest.raises(BadInputError, match=f"r.csv:3: '2025-{day} {hour}' is not one of"):
        read(numbered(f"2025-{day}", [1, hour]), BERLIN, columns={"end": "Fecha+Hora"}, **ONE)
