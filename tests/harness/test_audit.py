import polars as pl
import pytest

from meterstream.broker.topics import Role
from meterstream.harness.audit import faults_in_history


@pytest.mark.parametrize(
    ("records", "found"),
    [
        ([(1, 5), (2, 6), (3, 5)], []),
        ([(1, 5), (1, 6)], ["revision 1 follows 1"]),
        ([(2, 5), (1, 6)], ["revision 1 follows 2"]),
        ([(1, 5), (9, 5)], ["revision 9 repeats 1"]),
        ([(1, None), (9, None)], ["revision 9 repeats 1"]),
    ],
)
def test_each_record_of_a_row_must_be_newer_and_different(records, found):
    row = pl.DataFrame(records, {"revision": pl.Int64, "consumption": pl.Int64}, orient="row")
    history = pl.concat([row.with_columns(key=b"a"), row[:1].with_columns(key=b"b")])
    problems = faults_in_history(Role.CONSUMPTION, history.with_columns(partition=0))
    assert problems == [f"consumption, a: {problem}" for problem in found]
