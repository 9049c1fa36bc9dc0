"""Recognise each interval's consumption passed off as an index."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise

import polars as pl

from meterstream.metering.errors import BadInputError
from meterstream.metering.inputs import SERIES

_METERS = 40
_READINGS = 400
_FEWEST = 6


def refuse_interval_consumption(readings: pl.DataFrame, name: str) -> None:
    """Refuse if most of a register's series, in a sample of meters, rise and fall all the time."""
    meters = readings["meter"].unique().sort()
    sample = (
        readings.select(*SERIES, "at_ms", "index_micro")
        .filter(pl.col("meter").is_in(meters.gather_every(len(meters) // _METERS + 1).implode()))
        .filter(pl.col("index_micro") > 0)  # a failed poll shows 0, and so does an idle hour
        .group_by(*SERIES, "at_ms")
        .agg(pl.max("index_micro"))
        .group_by(SERIES)
        .agg(pl.col("index_micro").sort_by("at_ms").head(_READINGS))
        .filter(pl.col("index_micro").list.len() >= _FEWEST)
        .sort(SERIES)
    )
    for (register,), series in sample.group_by("register", maintain_order=True):
        suspects = [meter for meter, *_, values in series.iter_rows() if _wanders(values)]
        if 2 * len(suspects) > len(series):
            which = f"meter {suspects[0]!r}" + (f", register {register!r}" if register else "")
            raise BadInputError(
                f"the index in {name} rises and falls like each interval's consumption (see "
                f"{which}), but it must be the register's running total. Name that column with "
                "--column index=HEADING, or any that tells registers apart with --column "
                "register=HEADING. If it is a running total after all, add --trust-index"
            )


def _wanders(values: Sequence[int]) -> bool:
    """A faulty index falls too, but seldom, or by very little, or beside a line that never does."""
    falls = sum(after * 1000 < before * 999 for before, after in pairwise(values))
    often = falls >= 3 and 4 * falls >= len(values) - 1
    return often and 5 * _longest_climb(values) < 3 * len(values)


def _longest_climb(values: Sequence[int]) -> int:
    """The length of the longest subsequence that never falls."""
    lowest_ends: list[int] = []
    for value in values:
        place = bisect_right(lowest_ends, value)
        lowest_ends[place : place + 1] = [value]
    return len(lowest_ends)
