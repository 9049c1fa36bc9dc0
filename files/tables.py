"""One table of readings, sheet by sheet: what it must have, and what it says about itself."""

from dataclasses import replace

import polars as pl

from meterstream.files.dates import date_convention, learn_date_order
from meterstream.files.headings import Layout, Vocabulary, missing_columns, unit_in
from meterstream.files.local_times import UNDECIDED
from meterstream.files.numbers import decimal_convention, learn_decimal
from meterstream.files.options import READING_KEYS, ReadOptions
from meterstream.files.receivers import RECEIVERS
from meterstream.files.rows import Rows, keyed_cells, screened_rows
from meterstream.files.sheets import LINE, Sheet
from meterstream.metering.calendar import Calendar
from meterstream.metering.inputs import READINGS


def readings_vocabulary(options: ReadOptions) -> Vocabulary:
    given = {key: heading for key, heading in options.columns.items() if key in READING_KEYS}
    return Vocabulary(READING_KEYS, given, essential=(("at", "period"), ("index",)))


class TableReader:
    """Give it a table's sheets with `add`, and get their rows with `take`."""

    def __init__(self, options: ReadOptions, calendar: Calendar) -> None:
        self._options = options
        self._calendar = calendar
        self._dates = date_convention(options)
        self._decimal = decimal_convention(options)
        self._waiting: list[tuple[Sheet, Layout, pl.DataFrame | None]] = []
        self._traits: dict[str, str] = {}

    @property
    def is_settled(self) -> bool:
        """Whether `take` has all the evidence it needs. If not, a later sheet may bring it."""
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
            self._waiting.append((sheet, {}, None))
            return
        layout = self._layout(sheet)
        for key, positions in layout.items():
            names = (repr(sheet.headings[position].strip()) for position in positions)
            self._traits[f"column for {key}"] = (", " if key == "index" else " + ").join(names)
        cells = keyed_cells(sheet, layout, self._options)
        dotted = [
            learn_date_order(self._dates, cells.select(LINE, text=key), sheet.origin_prefix)
            for key in ("at", "period", "received_at")
            if key in layout
        ]
        learn_decimal(self._decimal, cells.select(LINE, text="index"), sheet, any(dotted))
        self._waiting.append((sheet, layout, cells))

    def take(self, now_ms: int) -> list[Rows]:
        """The rows of the sheets added since the last call. Refuses to guess a convention."""
        spelling = self._dates.settled(), self._decimal.settled()
        waiting, self._waiting = self._waiting, []
        return [
            Rows(READINGS.to_frame(), UNDECIDED.to_frame(), sheet.flawed_rows())
            if cells is None or cells.is_empty()
            else screened_rows(cells, sheet, layout, spelling, self._calendar, now_ms)
            for sheet, layout, cells in waiting
        ]

    def _layout(self, sheet: Sheet) -> Layout:
        options = self._options
        if sheet.traits["format"] in RECEIVERS:  # its readings come under the usual names
            options = replace(options, columns={})
        layout = readings_vocabulary(options).layout(sheet)
        indexes = [sheet.headings[position] for position in layout.get("index", ())]
        supplied = {
            "meter": options.meter or len(indexes) > 1,
            "at": "period" in layout,
            "index": False,
            "unit": options.unit or (indexes and all(map(unit_in, indexes))),
        }
        if missing := [key for key in supplied if key not in layout and not supplied[key]]:
            raise missing_columns(sheet, layout, missing)
        return layout
