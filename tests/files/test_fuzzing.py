"""Damaged files give sound rows or a refusal, and never a traceback."""

import gzip
import io
import random
import re
from contextlib import suppress
from datetime import datetime, timedelta

import polars as pl
import pytest

from meterstream.files.inspection import inspect_files
from meterstream.files.master_data.meters import read_meters
from meterstream.files.options import ReadOptions
from meterstream.files.reading import read_readings
from meterstream.files.sources.pipes import stream_readings
from meterstream.metering.amounts import INDEX_LIMIT_MICRO
from meterstream.metering.errors import BadInputError
from meterstream.metering.inputs import FACTS, READINGS, REJECTED, Inputs
from meterstream.metering.results import KEYS
from meterstream.metering.screening import EARLIEST_MS
from tests.files.samples import BERLIN, FIELD_FILES, NOW_MS, UTC_DAYS, workbook

HEADINGS = ("meter", "at", "period", "index", "unit", "region", "received_at", "estimated", "event")
TABLE = [
    [*HEADINGS, "multiplier", "valid_from"],
    ["007", "2025-10-26 02:30:00", "", "1381.25", "m3", "Süd", "2025-11-01", "no", "", "1", ""],
    ["007", "26.10.2025 02:30", "", "1381900", "l", "Süd", "", "yes", "removed", "", ""],
    ["b", "2025-03-30T02:30:00", "", "5", "kWh", "", "", "", "installed", "2", "2025-01-01"],
    ["c", "", "2025-07", "1.234,5", "MWh", "", "1760000000", "", "", "", ""],
]
ODD = [
    *" \"',;\t\n\r\0\\{}[]:-*.\ufeffé٣\N{FULLWIDTH DIGIT ONE}😀",
    *("", "{}", "^.*$", "null", "true", "NaN", "=1", "index", "Date", "Time", "\\ud800"),
    *("0", "-0", "1e400", "1e-400", "e5", "1,234", "99999"),
    *("9" * 19, "9" * 32, "-" + "9" * 32, "9" * 5000),
    *("0000-00-00", "0001-01-01T00:00:00Z", "9999-12-31T23:59:59-19:00", "2999-12"),
    *("1000-01-01 00:00", "+262142-1-1T0:0:0", "2025-06-30T23:59:60Z", "1893-04-01 00:03"),
    *("01/02/03", "31/31/31"),
]
OPTIONS = [
    *[ReadOptions()] * 4,
    ReadOptions(date_order="ymd", decimal=",", meter="m", unit="l"),
    ReadOptions(columns={"index": "index,multiplier", "at": "at+period"}, date_order="dmy"),
    ReadOptions(format="wmbusmeters"),
]


def damaged_file(chance):
    table = [list(row) for row in TABLE]
    for _ in range(chance.randrange(6)):
        row = chance.choice(table + table[1:] * 2)
        row[chance.randrange(len(row))] = chance.choice(ODD)
    kind = chance.choice(["csv", "csv", "csv", "jsonl", "jsonl", "parquet", "xlsx"])
    file = io.BytesIO()
    if kind == "xlsx":
        file.write(workbook(Data=[[cell.strip("\0") for cell in row] for row in table]))
    else:
        frame = pl.DataFrame({heading: cells for heading, *cells in zip(*table, strict=True)})
        {"csv": frame.write_csv, "jsonl": frame.write_ndjson, "parquet": frame.write_parquet}[kind](
            file
        )
    content = bytearray(file.getvalue())
    content = bytearray(gzip.compress(content, mtime=0)) if chance.random() < 0.05 else content
    for _ in range(chance.choice([0, 0, 1, 3, 10])):
        start = chance.randrange(len(content) + 1)
        insert = chance.choice([chance.randbytes(1), chance.choice(ODD).encode()])
        content[start : start + chance.choice([0, 1, 1, 9, 200])] = insert
    return bytes(content)


def assert_sound(inputs):
    readings, dead_letters = inputs.readings, inputs.dead_letters
    assert (readings.schema, dead_letters.schema) == (READINGS, REJECTED)
    optional = ("period", "region", "received_ms", "start_ms", "commodity")
    assert not any(readings.drop(optional).null_count().row(0))
    assert (readings["index_micro"].abs() < INDEX_LIMIT_MICRO).all()
    assert ((readings["index_micro"] >= 0) | readings["start_ms"].is_not_null()).all()
    assert (readings["start_ms"] < readings["at_ms"]).all()
    assert (readings["at_ms"] >= EARLIEST_MS).all()
    assert (readings["meter"] != "").all()
    assert dead_letters.select(KEYS["rejected"]).is_unique().all()
    assert not any(dead_letters["reason", "detail", "origin"].null_count().row(0))


@pytest.mark.parametrize(
    "seed", [*range(40), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(40, 100))]
)
def test_a_damaged_file_is_read_or_refused(save, seed):
    chance = random.Random(seed)
    content = damaged_file(chance)
    path, options, calendar = (
        save(content),
        chance.choice(OPTIONS),
        chance.choice([UTC_DAYS, BERLIN]),
    )
    with suppress(BadInputError):
        assert_sound(read_readings([path], options, calendar, NOW_MS))
        assert "meterstream batch" in inspect_files([path], options, calendar, NOW_MS)
    with suppress(BadInputError):
        assert_sound(Inputs.joined(stream_readings(io.BytesIO(content), options, calendar)))
    with suppress(BadInputError):
        assert read_meters(path, options, calendar).schema == FACTS


SAMPLES = {
    "nem12.csv": {},
    "nem13.csv": {},
    "greenbutton.xml": {},
    "nested.json": {},
    "sma.csv": {},
    "bills.csv": {"meter": "m", "columns": {"end": "Bill Date", "usage": "Electric Usage (kWh)"}},
    "opower.csv": {"meter": "m"},
    "fluvius.csv": {"columns": {"usage": "Volume"}},
    "influx.csv": {"unit": "l", "columns": {"meter": "entity_id", "index": "_value"}},
}


@pytest.mark.parametrize(
    "seed", [*range(18), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(18, 72))]
)
def test_a_damaged_export_is_read_or_refused(save, seed):
    chance = random.Random(seed)
    name, options = list(SAMPLES.items())[seed % len(SAMPLES)]
    parts = re.split(r"([,;<>\n\"])", (FIELD_FILES / name).read_text()[:9000])
    for _ in range(chance.choice([1, 2, 5, 20])):
        parts[chance.randrange(0, len(parts), chance.choice([1, 2, 2, 2]))] = chance.choice(ODD)
    path, options = save("".join(parts)), ReadOptions(**options)
    with suppress(BadInputError):
        assert_sound(read_readings([path], options, BERLIN, NOW_MS))
        assert "meterstream batch" in inspect_files([path], options, BERLIN, NOW_MS)
    with suppress(BadInputError), path.open("rb") as pipe:
        assert_sound(Inputs.joined(stream_readings(pipe, options, BERLIN)))


def short_intervals(chance):
    """A few rows of a few meters, each at its own step, and often near a clock change."""
    sides = chance.choice([["start"], ["end"], ["start", "end"]])
    shape = chance.choice(["%Y-%m-%d %H:%M", "%Y-%m-%d %H:%M", "%Y-%m-%d", "%Y-%m-%dT%H:%MZ"])
    day, rows = datetime.fromisoformat(chance.choice(["2025-03-30", "2025-10-26"])), []
    for meter in "abc"[: chance.randint(1, 3)]:
        step = timedelta(minutes=chance.choice([1, 15, 60, 1440, 7 * 1440, 31 * 1440]))
        first = day + timedelta(hours=chance.choice([-30, -2, 0, 1, 2, 3, 9, 24]))
        for number in chance.choices(range(6), k=chance.randint(1, 6)):
            times = {"start": first + number * step, "end": first + (number + 1) * step}
            rows.append([meter, *(times[side].strftime(shape) for side in sides), str(number)])
    rows.sort(reverse=chance.random() < 0.3)
    return "\n".join(map(",".join, [["meter", *sides, "usage"], *rows])), len(rows)


def test_every_row_of_a_short_file_of_intervals_is_accounted_for(read):
    chance = random.Random(1)
    for _ in range(60):
        text, count = short_intervals(chance)
        inputs = read(text, BERLIN, unit=chance.choice(["kWh", "kW"]))
        assert len(inputs.readings) + len(inputs.dead_letters) == count, text
