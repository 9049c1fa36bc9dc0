"""Random numbers in columns, in 32-bit integers, so that a seed means the same everywhere."""

import polars as pl

WORD = 2**32


def mixed(start: pl.Series) -> pl.Series:
    """The state of a stream that is started from an unsigned number."""
    state = start % WORD
    state = (state ^ (state // 2**16)) * 2246822507 % WORD
    state = (state ^ (state // 2**13)) * 3266489909 % WORD
    return state ^ (state // 2**16)


def advanced(state: pl.Series) -> pl.Series:
    return (state * 1664525 + 1013904223) % WORD


def below(limit: int, state: pl.Series) -> pl.Series:
    """The floor of `limit` times the draw."""
    return (state * limit // WORD).cast(pl.Int64)
