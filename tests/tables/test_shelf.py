import random

import polars as pl
import pytest
from rocksdict import Options, Rdict

from meterstream.metering.errors import MeterstreamError
from meterstream.tables import frames
from meterstream.tables.shelf import Shelf, Slot
from meterstream.tables.table import Sync, Table

SCHEMA = pl.Schema({"number": pl.Int64(), "name": pl.String()})


@pytest.fixture
def table(tmp_path):
    return Table(Rdict(str(tmp_path), Options(raw_mode=True)))


def commit(shelf, table):
    shelf.flush()
    table.apply(table.writes.items(), Sync(0, 0))
    table.writes.clear()


def test_no_value_outgrows_the_limit(table):
    draw, shelf = random.Random(1), Shelf(table, b"x", SCHEMA)
    rows = pl.DataFrame(
        {"number": [draw.getrandbits(60) for _ in range(200_000)], "name": None}, SCHEMA
    )
    shelf.add(Slot(), rows)
    commit(shelf, table)

    sizes = [len(value) for _, value in table.items()]
    assert len(sizes) > 2
    assert max(sizes) <= 512 << 10
    assert Shelf(table, b"x", SCHEMA).read(Slot()).sort("number").equals(rows.sort("number"))


def test_a_trickle_does_not_pile_up_values(table):
    shelf = Shelf(table, b"x", SCHEMA)
    for number in range(200):
        shelf.add(Slot(3, -5), pl.DataFrame([(number, f"n{number}")], SCHEMA, orient="row"))
        commit(shelf, table)

    reopened = Shelf(table, b"x", SCHEMA)
    assert len(list(table.items())) <= 17
    assert reopened.slots() == [Slot(3, -5)]
    assert sorted(reopened.read(Slot(3, -5))["number"]) == list(range(200))


@pytest.mark.parametrize(
    "columns",
    [
        {"a": [5, 5, 5], "b": ["x", "x", "x"]},
        {"a": [5, None, 5], "b": ["x", "y", "x"]},
        {"a": [-(2**61), 2**61, 0], "b": [True, False, None]},
        {"a": pl.Series([2**32 - 1, 0, 200, 7], dtype=pl.UInt32), "b": [None, None, "", None]},
        {"a": [3000, -2000, 1000], "b": [0.1, 0.1, 0.1]},
        {"a": [[{"n": 1, "s": "x"}, {"n": 2, "s": None}], None, [{"n": 7, "s": "x"}]]},
    ],
)
def test_a_frame_comes_back_as_it_went_in(columns):
    frame = pl.DataFrame(columns)
    for rows in (frame, frame[1:2]):
        (value,) = frames.encode(rows)
        decoded = frames.decode(value, frame.schema)
        assert (decoded.schema, decoded.rows()) == (rows.schema, rows.rows())


def test_a_value_of_a_later_format_is_refused():
    with pytest.raises(MeterstreamError, match="newer meterstream"):
        frames.decode(b"\x02...", SCHEMA)
