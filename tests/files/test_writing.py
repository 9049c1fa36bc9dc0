import csv
from datetime import UTC, datetime
from decimal import Decimal

import polars as pl
import pytest

from meterstream.files import writing
from meterstream.files.writing import check_writable, read_table, write_tables
from meterstream.metering.errors import BadInputError
from meterstream.metering.results import schemas

SCHEMA = schemas("Europe/Berlin")["breaks"]
FORMULAS = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", " =1", "\t1", "'=1", "''-5"]
PLAIN = ["007", "-5", "+4.5", "'quoted'", 'a,"b"\nc', " padded ", "NA", "Süd"]
AT = datetime(2025, 10, 26, 1, 0, 0, 250_000, tzinfo=UTC)


def breaks(meters):
    amounts = (Decimal("999999999999.999999"), Decimal(100))
    rows = [(meter, "", "m3", None, AT, amounts[0], None, amounts[1]) for meter in meters]
    return pl.DataFrame(rows, SCHEMA, orient="row")


@pytest.mark.parametrize("out_format", ["csv", "parquet"])
@pytest.mark.parametrize("meters", [FORMULAS + PLAIN, []])
def test_a_table_reads_back_exactly(tmp_path, out_format, meters):
    folder = tmp_path / "new" / "out[1]"
    write_tables(folder, {"breaks": [breaks(meters)]}, out_format, {"manifest.json": "{}"})
    found = pl.concat(read_table(folder, "breaks", SCHEMA))
    assert found.schema == SCHEMA
    assert found.equals(breaks(meters))
    assert {path.name for path in folder.iterdir()} == {f"breaks.{out_format}", "manifest.json"}


def test_no_text_becomes_a_formula(tmp_path):
    write_tables(tmp_path, {"breaks": [breaks(FORMULAS + PLAIN)]})
    with (tmp_path / "breaks.csv").open(newline="", encoding="utf-8") as file:
        meters = [row["meter"] for row in csv.DictReader(file)]
    assert meters == [f"'{formula}" for formula in FORMULAS] + PLAIN


def test_empty_and_unknown_are_empty_cells(tmp_path):
    write_tables(tmp_path, {"breaks": [breaks(["m"])]})
    line = (tmp_path / "breaks.csv").read_text().splitlines()[1]
    assert line == "m,,m3,,2025-10-26T02:00:00.250+01:00,999999999999.999999,,100"


def test_a_failure_leaves_the_earlier_results_alone(tmp_path):
    write_tables(tmp_path, {"breaks": [breaks(["old"])]})
    with pytest.raises(BadInputError, match="cannot write"):
        write_tables(tmp_path, {"breaks": [breaks(["new"])]}, documents={"n" * 300: ""})
    assert [path.name for path in tmp_path.iterdir()] == ["breaks.csv"]
    assert pl.concat(read_table(tmp_path, "breaks", SCHEMA))["meter"].to_list() == ["old"]


def test_a_folder_is_checked_without_a_trace(tmp_path):
    check_writable(tmp_path / "new" / "out")
    assert not list(tmp_path.iterdir())
    (tmp_path / "file").touch()
    with pytest.raises(BadInputError, match="cannot write"):
        check_writable(tmp_path / "file" / "out")


def test_an_absent_or_foreign_table_is_refused(tmp_path):
    with pytest.raises(BadInputError, match=r"neither breaks\.csv"):
        pl.concat(read_table(tmp_path, "breaks", SCHEMA))
    (tmp_path / "breaks.csv").write_text("a,b\n1,2\n")
    with pytest.raises(BadInputError, match="cannot be read"):
        pl.concat(read_table(tmp_path, "breaks", SCHEMA))


@pytest.mark.parametrize("out_format", ["csv", "parquet"])
def test_parts_do_not_show_in_a_file_or_in_what_is_read(tmp_path, monkeypatch, out_format):
    monkeypatch.setattr(writing, "_BYTES_AT_ONCE", 50)
    monkeypatch.setattr(writing, "_ROW_GROUP", 7)
    rows = breaks([f'a "{number}"\n\n,\n' * number + "z" for number in range(40)])
    write_tables(tmp_path, {"whole": [rows], "cut": rows.iter_slices(3)}, out_format)
    whole, cut = (tmp_path / f"{name}.{out_format}" for name in ("whole", "cut"))
    assert whole.read_bytes() == cut.read_bytes()
    parts = list(read_table(tmp_path, "cut", SCHEMA))
    assert len(parts) > 5
    assert pl.concat(parts).equals(rows)
