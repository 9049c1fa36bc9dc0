"""A made-up water network that is the same wherever it is generated."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from meterstream.metering.amounts import MICRO
from meterstream.metering.calendar import Calendar
from meterstream.metering.inputs import READINGS, conform

REGIONS = ("dogu", "bati", "kuzey", "guney", "merkez")
KINDS = ("mesken", "isyeri")

_WORD = 2**32
_YEAR = 2026


@dataclass(frozen=True)
class Network:
    seed: int = 20260218
    meters: int = 200

    def register(self) -> pl.DataFrame:
        """Each meter's `number`, id, region, kind and starting index."""
        number = pl.col("number")
        first = _next(_mixed(self.seed % _WORD + 37 * number))
        digits = max(3, len(str(self.meters)))
        return pl.select(number=pl.int_range(self.meters, dtype=pl.UInt64)).with_columns(
            meter="A" + (number + 1).cast(pl.String).str.zfill(digits),
            region=pl.lit(pl.Series(REGIONS)).gather(_below(len(REGIONS), first)),
            kind=pl.lit(pl.Series(KINDS)).gather(_below(len(KINDS), _next(first))),
            index_micro=(10_000 + _below(60_000, _next(_next(first)))) * MICRO,
        )

    def periods(self, calendar: Calendar) -> Iterator[pl.DataFrame]:
        """The `READINGS` at the end of each month, a month at a time."""
        meters, number = self.register(), pl.col("number")
        for month in range(12):
            draw = _next(_mixed(self.seed % _WORD + 101 * number + 7 * month))
            meters = meters.with_columns(pl.col("index_micro") + (4 + _below(46, draw)) * MICRO)
            name = f"{_YEAR}-{month + 1:02}"
            bounds_ms = calendar.period(name)
            assert bounds_ms
            readings = meters.with_columns(
                register=pl.lit(""), unit=pl.lit("m3"), period=pl.lit(name), at_ms=bounds_ms[1]
            )
            yield conform(readings, READINGS)


def _mixed(start: pl.Expr) -> pl.Expr:
    state = start % _WORD
    state = (state ^ (state // 2**16)) * 2246822507 % _WORD
    state = (state ^ (state // 2**13)) * 3266489909 % _WORD
    return state ^ (state // 2**16)


def _next(state: pl.Expr) -> pl.Expr:
    return (state * 1664525 + 1013904223) % _WORD


def _below(limit: int, state: pl.Expr) -> pl.Expr:
    """The floor of `limit` times the draw, in integers."""
    return (state * limit // _WORD).cast(pl.Int64)
