"""Users' files to screened readings. Every command that takes a file reads it here."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import polars as pl

from meterstream.files.commodities import with_own_registers
from meterstream.files.formats import sheets_of
from meterstream.files.hints import hinting
from meterstream.files.intervals.placing import placed, stated_length
from meterstream.files.layouts import readings_vocabulary
from meterstream.files.local_times import decided
from meterstream.files.options import ReadOptions
from meterstream.files.rows import Rows
from meterstream.files.sheets import Sheet
from meterstream.files.sources import Source, find_sources
from meterstream.files.tables import TableReader
from meterstream.files.usage_check import refuse_usage_as_index
from meterstream.metering.calendar import Calendar, Duration
from meterstream.metering.errors import BadInputError
from meterstream.metering.inputs import Inputs, Reason

_UNDERSTOOD = (Reason.NEGATIVE, Reason.TOO_LARGE, Reason.TOO_OLD, Reason.FUTURE)


@dataclass(frozen=True)
class Table:
    """A file or a worksheet, read."""

    name: str
    traits: Mapping[str, str]
    rows: Rows
    interval: Duration | None  # the stated length of intervals that have only one time


def read_readings(
    paths: Sequence[Path], options: ReadOptions, calendar: Calendar, now_ms: int
) -> Inputs:
    """Files, folders, or `-` for standard input. A bad row is set aside; a bad file is refused.

    The readings come in no particular order.
    """
    return inputs_of(read_tables(find_sources(paths), options, calendar, now_ms), calendar)


def read_tables(
    sources: Iterable[Source], options: ReadOptions, calendar: Calendar, now_ms: int
) -> list[Table]:
    vocabulary = readings_vocabulary(options)
    return [
        _table(name, sheets, options, calendar, now_ms)
        for source in sources
        for name, sheets in groupby(sheets_of(source, vocabulary, options), lambda s: s.name)
    ]


def inputs_of(tables: Sequence[Table], calendar: Calendar) -> Inputs:
    """Settle what depends on a meter's other readings, in whichever file they stand."""
    if not tables:
        return Inputs()
    rows = Rows.joined([table.rows for table in tables])
    readings, undecided, intervals = with_own_registers(
        [rows.readings, rows.undecided, rows.intervals]
    )
    if len(undecided):
        readings = pl.concat([readings, decided(undecided, readings, calendar)])
    indexes = Inputs(readings=readings, set_aside=rows.set_aside)
    return Inputs.joined([indexes, placed(intervals, tables[0].interval, calendar)])


def _table(
    name: str, sheets: Iterable[Sheet], options: ReadOptions, calendar: Calendar, now_ms: int
) -> Table:
    reader, interval = TableReader(options, calendar), stated_length(options)
    parts = []
    with hinting(reader, options, calendar, now_ms):
        for sheet in sheets:
            reader.add(sheet)
            if reader.is_settled:
                parts += reader.take(now_ms)
        rows = Rows.joined(parts + reader.take(now_ms))
        refuse_usage_as_index(rows.readings, name, reader.index_headings, options)
    aside = rows.set_aside
    usable = len(rows.readings) + len(rows.undecided) + len(rows.intervals)
    if len(aside) and not usable and not aside["reason"].is_in(_UNDERSTOOD).any():
        origin, detail = aside.select("origin", "detail").row(0)
        raise BadInputError(f"no row of {name} can be read. At {origin}, {detail}")
    return Table(name, reader.traits, rows, interval)
