"""Counts and picks rows that come in parts."""

from collections.abc import Callable, Iterable

import polars as pl


def counts_of(parts: Iterable[pl.DataFrame], column: str) -> list[tuple[str, int]]:
    """Each value of a column with its count, the most frequent first."""
    counts = pl.concat(rows.group_by(column).len() for rows in parts).group_by(column).sum()
    return counts.sort("len", column, descending=[True, False]).rows()


def reduced(
    parts: Iterable[pl.DataFrame], reduce: Callable[[pl.DataFrame], pl.DataFrame]
) -> pl.DataFrame:
    """What `reduce` leaves of all parts, of which there is at least one. It must keep the columns.

    Applying it to a part and to what is left so far must do no harm, as with a top ten or a sum.
    """
    left: list[pl.DataFrame] = []
    for rows in parts:
        left = [reduce(pl.concat([*left, rows]))]
    return left[0]
