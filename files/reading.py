"""Reads users' files into screened readings. Every command that takes a file reads it here.

A reader in `formats/` turns a file into `Sheet`s of text. `tables.py` finds the columns, the date
order and the decimal mark. `rows.py` parses and checks each row. `settled` then resolves what
depends on a meter's other rows.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby
from pathlib import Path

import polars as pl

from meterstream.files.cells.local_times import decided
from meterstream.files.columns.headings import stated_date_order
from meterstream.files.columns.hints import hinting
from meterstream.files.columns.layouts import readings_vocabulary
from meterstream.files.columns.usage_check import MeterSample, refuse_usage_as_index
from meterstream.files.commodities import with_own_registers
from meterstream.files.formats import sheets_of
from meterstream.files.intervals.placing import placed, stated_length
from meterstream.files.options import ReadOptions
from meterstream.files.rows import Rows
from meterstream.files.sheets import Sheet
from meterstream.files.sources.paths import Source, find_sources
from meterstream.files.tables import TableReader
from meterstream.metering.calendar import Calendar, Duration
from meterstream.metering.errors import BadInputError
from meterstream.metering.inputs import Inputs, Reason

_UNDERSTOOD = (Reason.NEGATIVE, Reason.TOO_LARGE, Reason.TOO_OLD, Reason.FUTURE)


@dataclass(frozen=True)
class Table:
    """The parsed rows of one file or worksheet."""

    name: str
    traits: Mapping[str, str]
    rows: Rows
    interval: Duration | None  # the stated length of intervals that have only one time


def read_readings(
    paths: Sequence[Path | Source], options: ReadOptions, calendar: Calendar, now_ms: int
) -> Inputs:
    """Read files, folders, or `-` for standard input. The readings come in no particular order.

    A bad row is rejected. A file that cannot be used at all raises `BadInputError`.
    """
    return inputs_of(read_tables(find_sources(paths), options, calendar, now_ms), calendar)


def read_tables(
    sources: Iterable[Source], options: ReadOptions, calendar: Calendar, now_ms: int
) -> list[Table]:
    """Read all rows into memory, table by table."""
    tables = []
    for name, sheets, reader in _tables_in(sources, options, calendar):
        rows = Rows.joined(list(_rows(name, sheets, reader, options, calendar, now_ms)))
        tables.append(Table(name, reader.traits, rows, stated_length(options)))
    return tables


def read_rows(
    sources: Iterable[Source], options: ReadOptions, calendar: Calendar, now_ms: int
) -> Iterator[Rows]:
    """Yield the rows a part at a time. A file may still be refused after its last part."""
    for name, sheets, reader in _tables_in(sources, options, calendar):
        yield from _rows(name, sheets, reader, options, calendar, now_ms)


def inputs_of(tables: Sequence[Table], calendar: Calendar) -> Inputs:
    if not tables:
        return Inputs()
    return settled(Rows.joined([table.rows for table in tables]), tables[0].interval, calendar)


def settled(
    rows: Rows, interval: Duration | None, calendar: Calendar, votes: pl.DataFrame | None = None
) -> Inputs:
    """Resolve mixed commodities, repeated hours and intervals' missing times.

    These depend on a meter's other readings, so `rows` must hold all of them, from every file.
    """
    readings, undecided, intervals = with_own_registers(
        [rows.readings, rows.undecided, rows.intervals]
    )
    if len(undecided):
        readings = pl.concat([readings, decided(undecided, readings, calendar)])
    indexes = Inputs(readings=readings, dead_letters=rows.dead_letters)
    return Inputs.joined([indexes, placed(intervals, interval, calendar, votes)])


def _tables_in(
    sources: Iterable[Source], options: ReadOptions, calendar: Calendar
) -> Iterator[tuple[str, Iterable[Sheet], TableReader]]:
    vocabulary = readings_vocabulary(options)
    for source in sources:
        for name, sheets in groupby(sheets_of(source, vocabulary, options), lambda s: s.name):
            first = next(sheets)
            order = options.date_order or stated_date_order(first.headings)
            reader = TableReader(replace(options, date_order=order), calendar)
            yield name, chain([first], sheets), reader  # noqa: B031


def _rows(
    name: str,
    sheets: Iterable[Sheet],
    reader: TableReader,
    options: ReadOptions,
    calendar: Calendar,
    now_ms: int,
) -> Iterator[Rows]:
    stated_length(options)  # a bad one is refused before the file is read
    sample, first_problem, is_understood = MeterSample(), None, False
    with hinting(reader, options, calendar, now_ms):
        for rows in reader.rows_of(sheets, now_ms):
            rejected = rows.dead_letters
            if len(rows.readings) or len(rows.undecided) or len(rows.intervals):
                is_understood = True
            elif len(rejected):
                is_understood |= rejected["reason"].is_in(_UNDERSTOOD).any()
                first_problem = first_problem or rejected.select("origin", "detail").row(0)
            sample.add(rows.readings)
            yield rows
        refuse_usage_as_index(sample.readings(), name, reader.index_headings, options)
    if first_problem and not is_understood:
        origin, detail = first_problem
        raise BadInputError(f"no row of {name} can be read. At {origin}, {detail}")
