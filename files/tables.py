"""Reads one table sheet by sheet, holding rows back until its dates and numbers are unambiguous."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

import polars as pl

from meterstream.files.cells.dates import date_convention, learn_date_order
from meterstream.files.cells.numbers import decimal_convention, learn_decimal
from meterstream.files.chunks.stash import Stash
from meterstream.files.columns.headings import Layout
from meterstream.files.columns.layouts import layouts_of
from meterstream.files.intervals.day_rows import with_row_per_interval
from meterstream.files.options import AMOUNT_KEYS, ReadOptions
from meterstream.files.rows import Rows, joined_cell, keyed_cells, screened_rows
from meterstream.files.sheets import LINE, Sheet, trimmed
from meterstream.metering.calendar import Calendar

_SAMPLE_ROWS = 20_000
_UNSETTLED_ROWS = 4_000_000  # held in memory. A row counts twice: as read, and by key


class TableReader:
    """Give it a table's sheets with `add`, and get their rows with `take`."""

    def __init__(self, options: ReadOptions, calendar: Calendar) -> None:
        self._options = options
        self._calendar = calendar
        self._dates = date_convention(options)
        self._decimal = decimal_convention(options)
        self._waiting = deque[tuple[Sheet, Layout, Callable[[], Mapping[str, pl.DataFrame]]]]()
        # Rows may wait long: in a month of readings, only the 13th shows if 01/02 has the day
        # first.
        self._unsettled = Stash(_UNSETTLED_ROWS)
        self._traits: dict[str, str] = {}
        self.sample: Sheet | None = None  # the first rows, to try other options on
        self.index_headings: set[str] = set()

    @property
    def is_settled(self) -> bool:
        """Whether every date and number so far is unambiguous. If not, a later sheet may decide."""
        return not (self._dates.is_open or self._decimal.is_open)

    @property
    def traits(self) -> dict[str, str]:
        """How the table was understood, in words."""
        conventions = {"date order": self._dates, "decimal mark": self._decimal}
        return self._traits | {
            name: known.choice
            for name, known in conventions.items()
            if known.choice and (known.doubt or known.votes.total())
        }

    def add(self, sheet: Sheet) -> None:
        self._traits |= sheet.traits
        if not sheet.headings:  # JSON without one object so far
            self._wait(sheet, {}, pl.DataFrame())
            return
        sheet = with_row_per_interval(sheet, self._options)
        if not (self.sample and len(self.sample.cells)):
            self.sample = replace(sheet, cells=sheet.cells.head(_SAMPLE_ROWS), flaws=())
        layouts = layouts_of(sheet, self._options)
        for layout, part in zip(layouts, _parts(sheet, layouts), strict=True):
            if len(part.cells) or layout is layouts[0]:
                self._add_rows(part, layout)

    def _add_rows(self, sheet: Sheet, layout: Layout) -> None:
        cells = keyed_cells(sheet, layout, self._options)
        if not sheet.is_keyed:
            self._learn(sheet, layout, cells)
        self._wait(sheet, layout, cells)

    def _learn(self, sheet: Sheet, layout: Layout, cells: pl.DataFrame) -> None:
        for key, positions in layout.items():
            names = (repr(sheet.headings[position].strip()) for position in positions)
            self._traits[f"column for {key}"] = (", " if key in AMOUNT_KEYS else " + ").join(names)
        self.index_headings |= {sheet.headings[n].strip() for n in layout.get("index", ())}
        dotted = [
            learn_date_order(self._dates, cells.select(LINE, text=key), sheet)
            for key in ("at", "start", "end", "period", "received_at")
            if key in layout and cells[key].dtype == pl.String
        ]
        amounts = cells.select(LINE, text="index")
        learn_decimal(self._decimal, amounts, sheet, any(dotted), is_usage="usage" in layout)

    def rows_of(self, sheets: Iterable[Sheet], now_ms: int) -> Iterator[Rows]:
        """The rows of a whole table, each part as soon as it is clear how to read it."""
        for sheet in sheets:
            self.add(sheet)
            if self.is_settled:
                yield from self._taken(now_ms)
        yield from self._taken(now_ms)

    def take(self, now_ms: int) -> list[Rows]:
        """The rows of the sheets added since the last call. Raises if some are still ambiguous."""
        return list(self._taken(now_ms))

    def _wait(self, sheet: Sheet, layout: Layout, cells: pl.DataFrame) -> None:
        stash = Stash(math.inf) if self.is_settled else self._unsettled
        frames = stash.put({"sheet": sheet.cells, "keyed": cells})
        self._waiting.append((replace(sheet, cells=pl.DataFrame()), layout, frames))

    def _taken(self, now_ms: int) -> Iterator[Rows]:
        conventions = self._dates.settled(), self._decimal.settled()
        while self._waiting:
            sheet, layout, stashed = self._waiting.popleft()
            frames = stashed()
            if frames["keyed"].is_empty():
                yield Rows(dead_letters=sheet.flawed_rows())
            else:
                yield screened_rows(
                    frames["keyed"],
                    replace(sheet, cells=frames["sheet"]),
                    layout,
                    (None, ".") if sheet.is_keyed else conventions,
                    self._calendar,
                    now_ms,
                )


def _parts(sheet: Sheet, layouts: list[Layout]) -> list[Sheet]:
    """Split a sheet by layout. A row is an interval if it has usage, and no index or time."""
    if len(layouts) == 1:
        return [sheet]

    def states(layout: Layout, *keys: str) -> pl.Expr:
        cells = (joined_cell(sheet, [n]) for key in keys for n in layout.get(key, ()))
        return pl.any_horizontal(trimmed(cell).is_not_null() for cell in cells)

    of_indexes, of_intervals = layouts
    is_interval = states(of_intervals, "usage") & ~states(of_indexes, "index", "at", "period")
    return [
        replace(sheet, cells=sheet.cells.filter(~is_interval)),
        replace(sheet, cells=sheet.cells.filter(is_interval), flaws=()),
    ]
