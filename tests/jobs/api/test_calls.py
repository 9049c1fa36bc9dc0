"""What `batch` returns, writes, says and raises."""

import io
import json
import subprocess
import sys
from datetime import date, time, timedelta
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import meterstream
from meterstream.files.chunks import spill

INDEXES = {"a": [5, 6, 0, 8, 9, 10], "b": [70, 71, 1, 2, 3], "c": [1, 2]}
READINGS = pl.DataFrame(
    {"meter": meter, "at": f"2026-03-{day:02}", "index": index, "unit": "m3"}
    for meter, indexes in INDEXES.items()
    for day, index in enumerate(indexes, 1)
)
METERS = pl.DataFrame({"meter": ["a", "b"], "region": "north", "role": ["inflow", None]})


@pytest.mark.parametrize("run_rows", [4, 1000])
def test_there_is_an_equal_frame_for_each_file(tmp_path, monkeypatch, run_rows):
    meterstream.batch(READINGS[:9], out=tmp_path / "before")
    choices = {"meters": METERS, "since": tmp_path / "before", "start": date(2026, 3, 2)}
    meterstream.batch(READINGS, out=tmp_path, out_format="parquet", **choices)
    monkeypatch.setattr("meterstream.files.chunks.readings.CHUNK_ROWS", run_rows // 4)
    monkeypatch.setattr(spill, "RUN_ROWS", run_rows)
    result = meterstream.batch(READINGS, **choices)

    files = {path.stem: pl.read_parquet(path) for path in tmp_path.glob("*.parquet")}
    assert sorted(result) == sorted(result.names) == sorted(files)
    assert [name for name in files if not getattr(result, name).equals(files[name])] == []
    assert all(len(result[name]) for name in ("consumption", "rejected", "breaks", "changes"))
    tables = {"readings": None, "meters": None}
    assert json.loads((tmp_path / "manifest.json").read_text())["sha256"] == tables


async def test_it_works_inside_an_event_loop_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = meterstream.batch(READINGS, day_start=time(6), end="2026-03-02")
    assert result.totals["consumption"].to_list() == [3]
    assert not hasattr(result, "changes")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"readings": "absent.csv"}, "cannot read absent.csv"),
        ({"readings": ""}, "readings is an empty path"),
        ({"readings": []}, "readings is an empty list"),
        ({"readings": [{"meter": "a"}]}, r"readings\[0\] must be a path, or .* not dict"),
        ({"readings": READINGS.lazy().select("absent")}, "readings cannot be read as a table"),
        ({"readings": pl.DataFrame()}, "readings has no columns"),
        ({"readings": READINGS.with_columns(index=[1])}, "no row of readings can be read"),
        ({"meters": METERS.with_columns(multiplier=-1)}, "meters:1: "),
        ({"window": "week"}, "window must be one of '15min', 'hour', 'day', 'month', not 'week'"),
        ({"timezone": "Madrid"}, "Madrid"),
        ({"day_start": "six"}, "takes a time such as 06:00"),
        ({"gaps": None}, "gaps must be one of"),
        ({"judging": "off"}, "judging must be True or False"),
        ({"trust_index": "no"}, "trust_index must be True or False"),
        ({"start": "1 March"}, "start takes a date"),
        ({"start": "2026-03-02", "end": "2026-03-02"}, "is empty"),
        ({"out_format": "xlsx"}, "out_format must be one of"),
        ({"date_order": "dym"}, "date_order must be one of"),
        ({"columns": ["at=Date"]}, "columns takes a dict"),
        ({"columns": {"when": "at"}}, "has no key 'when'"),
    ],
)
def test_what_cannot_be_used_is_named(given, message):
    with pytest.raises(meterstream.BadInputError, match=message):
        meterstream.batch(**{"readings": READINGS} | given)


def test_open_files_and_any_collection_of_tables_are_read():
    wanted, text = meterstream.batch(READINGS).consumption, READINGS.write_csv()
    by_meter = READINGS.partition_by("meter", as_dict=True)
    for given in (io.StringIO(text), [io.BytesIO(text.encode("utf-16"))], by_meter.values()):
        assert meterstream.batch(given).consumption.equals(wanted)


def test_arrow_types_that_polars_lacks_and_a_timedelta_are_taken():
    usage = pa.array([Decimal("1.25"), Decimal(0)], pa.decimal256(76, 38))
    meter = pc.run_end_encode(pa.array(["a", "a"]))
    table = pa.table({"meter": meter, "start": ["2026-03-01", "2026-03-02"], "usage": usage})
    result = meterstream.batch(table, unit="m3", interval=timedelta(days=1))
    assert result.consumption["consumption"].to_list() == [Decimal("1.25"), 0]


def test_ids_that_lost_their_zeros_are_pointed_out():
    readings = READINGS.with_columns(pl.col("meter").replace({"a": "007", "b": "08", "c": "8"}))
    meters = pl.DataFrame({"meter": [7, 8, 9], "multiplier": 10})
    [warning] = meterstream.batch(readings, meters=meters).warnings
    assert "'7' do not apply to the readings of '007'" in warning
    assert "like that: 1." in warning


def test_a_register_that_no_reading_has_is_pointed_out():
    readings = READINGS.with_columns(register=pl.lit("export"))
    meters = pl.DataFrame({"meter": ["a", "b"], "register": ["export", "Export"], "multiplier": 10})
    [warning] = meterstream.batch(readings, meters=meters).warnings
    assert "register 'Export' of meter 'b' are not used" in warning
    assert "readings have 'export'" in warning
    assert not meterstream.batch(readings, meters=meters.head(1)).warnings


def test_a_misspelt_argument_is_not_passed_over():
    with pytest.raises(TypeError, match="time_zone"):
        meterstream.batch(READINGS, time_zone="Europe/Madrid")


SCRIPT = """
import sys
import meterstream
assert not {"polars", "numpy", "aiokafka", "click"} & set(sys.modules)
assert all(getattr(meterstream, name) for name in meterstream.__all__)
assert not {"pandas", "pyarrow"} & set(sys.modules)

sys.modules["pyarrow"] = None  # pandas can be installed without it
import pandas as pd
days = pd.date_range("2026-03-01", periods=2, tz="UTC")
readings = pd.DataFrame({"meter": "a", "at": days, "index": [1, 3]})
meters = pd.DataFrame({"meter": ["a"], "region": "north", "factor": 10})
result = meterstream.batch(readings, meters=meters, unit="m3")
assert result.totals["region", "consumption"].rows() == [("north", 2)]
assert "'factor' of meters is not used" in result.warnings[0]
"""


def test_a_new_process_imports_little_and_prints_nothing(tmp_path):
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_every_public_name_can_be_imported():
    assert [getattr(meterstream, name) for name in meterstream.__all__]
