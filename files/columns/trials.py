"""Reads a table's first rows as a run with some options would, and judges each series by itself."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product

import polars as pl

from meterstream.files.columns.usage_check import is_usage, refuse_usage_as_index
from meterstream.files.commodities import with_own_registers
from meterstream.files.intervals.placing import placed, stated_length
from meterstream.files.options import DateOrder, DecimalMark, ReadOptions
from meterstream.files.rows import Rows
from meterstream.files.sheets import Sheet
from meterstream.files.tables import TableReader
from meterstream.metering.calendar import Calendar
from meterstream.metering.errors import BadInputError
from meterstream.metering.inputs import SERIES
from meterstream.metering.units import summed_unit

_ORDERS: tuple[DateOrder, ...] = ("dmy", "mdy")
_MARKS: tuple[DecimalMark, ...] = (".", ",")
_LONG_CLIMB = 20  # rises
_SAMPLE_SERIES = 40


@dataclass(frozen=True)
class Trial:
    fits: bool = False
    is_sure: bool = False  # the values could not as well be the other of index and usage
    restarts: bool = False  # an index falls back, as a counter of the day does
    # If only some series climb: one that does, and one that does not.
    unlike: tuple[str, str] | None = None
    unsettled: tuple[str, ...] = ()  # options whose values the rows do not show


def tried(
    sheet: Sheet, options: ReadOptions, named_as: str | None, calendar: Calendar, now_ms: int
) -> Trial:
    """Whether the options give plausible readings. `named_as` is what the heading says."""
    trial = Trial()
    with suppress(BadInputError):
        for reader, unsettled in _readers(sheet, options, calendar):
            with suppress(BadInputError):
                rows = Rows.joined(reader.take(now_ms))
                refuse_usage_as_index(rows.readings, sheet.name, reader.index_headings, options)
                if len(readings := _sound_readings(rows, options, calendar)):
                    judge = _as_index if len(rows.readings) else _as_usage
                    trial = replace(judge(_shapes(readings), named_as), unsettled=unsettled)
            if trial.fits:
                break
    return trial


def _readers(
    sheet: Sheet, options: ReadOptions, calendar: Calendar
) -> Iterator[tuple[TableReader, tuple[str, ...]]]:
    """A reader for each date order and decimal mark that the rows allow, and what is open."""

    def reader(order: DateOrder | None, mark: DecimalMark | None) -> TableReader:
        found = TableReader(replace(options, date_order=order, decimal=mark), calendar)
        found.add(sheet)
        return found

    order, mark = options.date_order, options.decimal
    if (plain := reader(order, mark)).is_settled:
        yield plain, ()
        return
    orders = [order] if reader(order, ".").is_settled else _ORDERS
    marks = [mark] if reader("dmy", mark).is_settled else _MARKS
    unsettled = ("--date-order",) * (len(orders) > 1) + ("--decimal",) * (len(marks) > 1)
    yield from ((reader(*choice), unsettled) for choice in product(orders, marks))


def _sound_readings(rows: Rows, options: ReadOptions, calendar: Calendar) -> pl.DataFrame:
    """The readings by time. Empty unless nearly all rows are usable, and few overlap."""
    indexes, unplaced = with_own_registers([rows.readings, rows.intervals])
    intervals = placed(unplaced, stated_length(options), calendar)
    readings = pl.concat([indexes, intervals.readings]).sort("at_ms")
    # With irregular periods, one row of each series has no length. That is expected.
    unbounded = len(intervals.dead_letters) - intervals.readings.select(SERIES).n_unique()
    at_ms = pl.col("at_ms")
    clashes = (
        pl.when(at_ms.diff() == 0)
        .then((pl.col("index_micro").diff() != 0) | (pl.col("start_ms").diff() != 0))
        .otherwise(pl.col("start_ms") < at_ms.shift())
    )
    is_sound = len(rows.dead_letters) + max(unbounded, 0) <= 1 + len(readings) // 10 and (
        20 * readings.select(clashes.over(SERIES).sum()).item() <= len(readings)
    )
    return readings if is_sound else readings.clear()


def _shapes(readings: pl.DataFrame) -> pl.DataFrame:
    """How each series moves. It `climbs` if it could be an index, and `surely` if only that."""
    value = pl.col("index_micro").cast(pl.Float64)
    step = value.diff()
    rises, falls, drops = pl.col("rises"), pl.col("falls"), pl.col("drops")
    return (
        readings.group_by(SERIES, maintain_order=True)
        .agg(
            "at_ms",
            "index_micro",
            rises=(step > 0).sum(),
            falls=(step < 0).sum(),
            drops=(2 * value < value.shift()).sum(),
            creeps=((step > 0) & (50 * step < value)).sum(),
        )
        .with_columns(
            name=pl.concat_str("meter", "register", separator=" ").str.strip_chars(),
            moves=rises + falls > 0,
            # One deep fall is an exchange: 4100, 4112, 4125, 3, 14.
            climbs=(rises > falls) & (5 * (falls - drops.clip(0, 1)) <= rises),
            is_long=(rises >= _LONG_CLIMB) & (20 * falls <= rises),
        )
        # Usage can rise a few times by chance, but hardly by under 2% each time.
        .with_columns(
            surely=pl.col("is_long")
            | (pl.col("climbs") & (pl.col("creeps") >= 2) & (2 * pl.col("creeps") >= rises))
        )
    )


def _as_index(series: pl.DataFrame, named_as: str | None) -> Trial:
    moving = series.filter("moves")
    climbing = moving.filter("climbs")
    is_idle = moving.is_empty() and (series["at_ms"].list.len() > 1).any()
    if is_idle or 5 * len(climbing) < 4 * len(moving) or any(map(summed_unit, series["unit"])):
        return Trial()
    if named_as == "usage" and 2 * moving["is_long"].sum() <= len(moving):
        return Trial()
    return Trial(
        fits=True,
        is_sure=named_as == "index" or 2 * moving["surely"].sum() > len(moving),
        restarts=2 * (moving["drops"] > 0).sum() > len(moving),
        unlike=_unlike(moving, "climbs"),
    )


def _as_usage(series: pl.DataFrame, named_as: str | None) -> Trial:
    moving = series.filter("moves")
    if moving["is_long"].any() or (
        named_as != "usage" and 10 * moving["surely"].sum() > len(moving)
    ):
        return Trial(unlike=_unlike(moving, "surely"))
    some = moving.head(_SAMPLE_SERIES)
    wandering = sum(
        is_usage(at_ms.to_numpy(), values.to_numpy(), named_as or "usage")
        for at_ms, values in zip(some["at_ms"], some["index_micro"], strict=True)
    )
    is_plain = 2 * wandering > len(some) or all(map(summed_unit, series["unit"]))
    if named_as == "usage":
        return Trial(fits=True, is_sure=2 * moving["surely"].sum() <= len(moving))
    # Among series that wander, 5, 6, 8, 9, 11 may still be a counter.
    has_counters = 10 * (moving["climbs"] & (moving["rises"] > 3)).sum() > len(moving)
    return Trial(fits=is_plain or named_as != "index", is_sure=is_plain and not has_counters)


def _unlike(moving: pl.DataFrame, sign: str) -> tuple[str, str] | None:
    indexes, others = moving.filter(sign)["name"], moving.filter(~pl.col("climbs"))["name"]
    return (indexes[0], others[0]) if len(indexes) and len(others) else None
