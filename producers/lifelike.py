"""Gives the seeded network a daily rhythm, and some of its meters the troubles of real ones."""

from collections.abc import Iterable, Iterator

import polars as pl

from meterstream.metering.calendar import HOUR_MS, MINUTE_MS, Calendar
from meterstream.metering.inputs import READINGS, Inputs
from meterstream.producers.draws import WORD, advanced, below, mixed

# For each local hour, its use in tenths of the plain network's. A sound home rests at night.
_TENTHS = (3, 1, 0, 0, 0, 3, 12, 22, 20, 14, 11, 10, 12, 11, 9, 9, 11, 14, 19, 20, 16, 11, 7, 5)
_LEAK_TENTHS = 6
# Each meter draws a lot for each spell of two weeks, and each reading draws one too.
_SPELL_HOURS = 14 * 24
_LEAKING, _STUCK, _SILENT, _REPLACED = range(0, 20), range(20, 35), range(35, 55), range(55, 60)
_FALSE_ZERO, _MISREAD = range(0, 40), range(40, 60)
_METER_LOTS, _READING_LOTS = 1_000, 100_000
_MISREAD_BY_MICRO = 900_000_000


def made_lifelike(periods: Iterable[Inputs], seed: int, calendar: Calendar) -> Iterator[Inputs]:
    """`periods` are a `Network`'s, from its first. The same ones always give the same readings."""
    before: pl.DataFrame | None = None
    for inputs in periods:
        rows = inputs.readings.with_columns(plain_micro="index_micro")
        if before is None:
            before = rows
        else:
            before = rows.with_columns(index_micro=_counted_on(before, rows, seed, calendar))
            rows = _as_received(before, seed)
        yield Inputs(rows.select(READINGS.names()))


def _counted_on(before: pl.DataFrame, rows: pl.DataFrame, seed: int, calendar: Calendar) -> pl.Expr:
    start_ms, end_ms = before["at_ms"][0], rows["at_ms"][0]
    usual = _TENTHS[calendar.local(start_ms).hour] if end_ms - start_ms <= HOUR_MS else 10
    lot = _meters_lot(rows, seed, end_ms)
    tenths = usual * ~_among(lot, _STUCK) + _LEAK_TENTHS * _among(lot, _LEAKING)
    step_micro = (pl.col("plain_micro") - before["plain_micro"]) * tenths // 10_000 * 1_000
    is_replaced = _among(lot, _REPLACED) & ~_among(_meters_lot(rows, seed, start_ms), _REPLACED)
    return pl.when(is_replaced).then(0).otherwise(before["index_micro"]) + step_micro


def _as_received(rows: pl.DataFrame, seed: int) -> pl.DataFrame:
    at_ms, index = rows["at_ms"][0], pl.col("index_micro")
    lot = pl.lit(_draws(rows, seed, at_ms // MINUTE_MS, _READING_LOTS))
    misread = index + _MISREAD_BY_MICRO * _among(lot, _MISREAD)
    return rows.with_columns(index_micro=misread * ~_among(lot, _FALSE_ZERO)).filter(
        ~_among(_meters_lot(rows, seed, at_ms), _SILENT)
    )


def _meters_lot(rows: pl.DataFrame, seed: int, at_ms: int) -> pl.Expr:
    """Each meter's spells begin at an hour of its own."""
    hours = _draws(rows, seed, 0, _SPELL_HOURS) + at_ms // HOUR_MS
    return pl.lit(_draws(rows, seed, (hours // _SPELL_HOURS).cast(pl.UInt64), _METER_LOTS))


def _draws(rows: pl.DataFrame, seed: int, occasion: pl.Series | int, lots: int) -> pl.Series:
    number = pl.int_range(len(rows), dtype=pl.UInt64, eager=True)
    return below(lots, advanced(mixed(mixed(number + seed % WORD) + occasion)))


def _among(lot: pl.Expr, lots: range) -> pl.Expr:
    return lot.is_between(lots.start, lots.stop, closed="left")
