"""Guesses from a table's first rows which column holds what.

A guess is never used to read a file. It only becomes the `Try ...` of an error: see `hints.py`.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import polars as pl

from meterstream.files.columns.amount_guesses import (
    amounts_among,
    is_named,
    likely_amounts,
    stated_unit,
)
from meterstream.files.columns.candidates import Column, columns_of
from meterstream.files.columns.headings import Vocabulary, bare_unit, unit_at
from meterstream.files.columns.layouts import readings_vocabulary
from meterstream.files.columns.time_guesses import (
    counts_hours,
    holds_times,
    interval_stamps,
    is_range,
    stamps_of,
)
from meterstream.files.options import AMOUNT_KEYS, READING_KEYS, ReadOptions
from meterstream.files.sheets import Sheet
from meterstream.metering.calendar import Calendar
from meterstream.metering.errors import BadInputError

_TIME_KEYS = ("at", "start", "end")


class Guesses:
    """A table's times and series, and the columns that are left to try as its amounts."""

    def __init__(self, sheet: Sheet, options: ReadOptions, calendar: Calendar) -> None:
        self._sheet, self._options = sheet, options
        # `day_rows.py` has blanked the headings of the times of day, and added three of its own.
        self._has_day_rows = list(sheet.headings[-3:]) == ["usage", "start", "end"] and (
            sheet.headings.count("") >= 12
        )
        given = {
            key: name
            for key, name in options.columns.items()
            if _is_present(sheet, key, name) and not (self._has_day_rows and key in _TIME_KEYS)
        }
        vocabulary = readings_vocabulary(replace(options, columns=given))
        columns = columns_of(sheet)
        self._known = {
            key: [column for n in at for column in columns if column.position == n]
            for key in READING_KEYS
            if (at := _positions(sheet, vocabulary, key))
        }
        self._given = given
        kept = [key for key in self._known if key not in (*_TIME_KEYS, *AMOUNT_KEYS)]
        columns = [c for c in columns if not any(c in self._known[key] for key in kept)]
        stated = {key: self._known.get(key, []) for key in _TIME_KEYS if key in given}
        stamps = stamps_of(sheet, columns, stated)
        self._times = interval_stamps(stamps, calendar) if stamps else {}
        timed = [column for stamp in stamps for column in stamp.columns]
        self._rest = [c for c in columns if c not in timed and not holds_times(c)]
        times = [stamp.clock_ms for stamp in self._times.values()]
        times = times or [column.text for column in self._known.get("period", [])]
        self._named = self._series_columns(times[-1]) if times else {}
        self._rest = [column for column in self._rest if column not in self._named.values()]
        if "unit" not in self._known and (holder := next(filter(_holds_units, self._rest), None)):
            self._named["unit"] = holder
        self._is_timed = bool(stamps if self._has_day_rows else times)
        self.amounts = [] if self._has_day_rows else amounts_among(sheet, self._rest)

    @property
    def has_two_times(self) -> bool:
        """Whether each row states a whole interval."""
        keys = self._times.keys() - {"period"}
        return len(keys) != 1 or any(map(is_range, self._times.values()))

    @property
    def doubt_of_times(self) -> str | None:
        """What no trial shows about the times of intervals."""
        if not self.has_two_times:
            return f"each time is its interval's {next(iter(self._times))}"
        names = [repr(stamp.name) for stamp in self._times.values() if not stamp.role]
        return f"each interval runs from {' to '.join(names)}" if len(names) == 2 else None

    def attempts(self) -> list[tuple[str, list[list[Column]]]]:
        """`index` or `usage`, each with the sets of columns to try for it, the likeliest first."""
        if not self._is_timed:
            return []
        for key in AMOUNT_KEYS:
            if known := self._known.get(key):
                keys = ["index", "usage"] if key == "index" and key in self._given else [key]
                return [(key, [known]) for key in keys]
        return [
            (key, [[column] for column in columns])
            for key, columns in likely_amounts(self._sheet, self.amounts, self.has_two_times)
        ]

    def splits(self) -> list[dict[str, str]]:
        """Ways to tell series apart. Mixed in one column, they do not rise like an index."""
        free = [key for key in self._free_keys() if key not in self._named]
        labels = [
            column
            for column in self._rest
            if 1 < column.text.n_unique() <= len(column.text) // 10 and not column.is_numeric
        ]
        return [{key: label.name} for key in free[:1] for label in labels[:2]]

    def options(
        self, key: str, amounts: Sequence[Column], split: dict[str, str]
    ) -> ReadOptions | None:
        """The user's options with the rest filled in. None if no one `--unit` would be right."""
        unit = self._options.unit
        bare = [column for column in amounts if not unit_at(self._sheet, column.position, key)]
        if bare and "unit" not in self._known | self._named:
            units = {stated_unit(self._sheet, column) for column in bare} - {None}
            units = units or self._units_in_cells()
            if len(units) > 1:
                return None
            unit = next(iter(units), None) or unit or "UNIT"
        chosen = {name: column.name for name, column in self._named.items()} | split
        chosen |= {k: v for k, v in self._given.items() if k not in (*_TIME_KEYS, *AMOUNT_KEYS)}
        if self._has_day_rows:
            chosen["at"] = next(iter(self._times.values())).columns[0].name
        else:
            chosen |= self._time_columns(key) | {key: ",".join(c.name for c in amounts)}
        return replace(
            self._options,
            columns=dict(sorted(chosen.items(), key=lambda pair: pair[0] != "meter")),
            meter=self._options.meter or (None if "meter" in {*self._known, *chosen} else "METER"),
            unit=unit,
        )

    def _time_columns(self, key: str) -> dict[str, str]:
        names = {role: stamp.name for role, stamp in self._times.items()}
        if key == "index" and names.keys() & {"start", "end"}:
            return {"at": names.get("end") or names["start"]}
        # Beside `end=date`, a column headed `start` would be read too, even if it is the export's.
        used = [column for stamp in self._times.values() for column in stamp.columns]
        return names | {
            role: ""
            for role in ("start", "end")
            if role not in names and any(c not in used for c in self._known.get(role, []))
        }

    def _units_in_cells(self) -> set[str | None]:
        """The units in a column of descriptions, such as `Active Import Interval (kW)`."""
        for column in [*self._rest, *self._named.values(), *self._known.get("register", [])]:
            texts = column.text.drop_nulls().unique().head(100)
            endings = texts.str.extract(r"(?:[(\[]|\b[ie]n )([^(\[ ]+)$").fill_null("")
            if any(units := set(map(bare_unit, endings))):
                return units
        return set()

    def _free_keys(self) -> list[str]:
        keys = ("register",) if self._options.meter else ("meter", "register")
        return [key for key in keys if key not in self._known]

    def _series_columns(self, times: pl.Series) -> dict[str, Column]:
        """Guess the meter's column, and a register's if a meter has several rows for one time."""
        rows = len(times)
        keys = [c.text for key in ("meter", "register", "unit") for c in self._known.get(key, [])]

        def distinct(*more: Column) -> int:
            parts = [times, *keys, *(column.text for column in more)]
            return pl.DataFrame({str(n): part for n, part in enumerate(parts)}).n_unique()

        def tells_apart(column: Column) -> bool:
            return 10 * distinct(column) > 11 * distinct()

        def is_serial(column: Column) -> bool:
            """1000123 in row after row. Many such numbers in turn are rather a slow index."""
            count = column.text.n_unique()
            is_long = column.looks_like("^[0-9]{6}") and 5 * count <= rows
            return is_long and (count < 4 or tells_apart(column))

        codes = self._codes()
        ids = [
            column
            for column in self._rest
            if column.is_id or (column in codes and is_serial(column))
        ]
        labels = [
            column
            for column in self._rest
            if column in ids
            or not (column.is_numeric or _holds_units(column))
            or (column in codes and distinct(column) == rows)
            if not counts_hours(column)
            if rows < 4 or 2 * column.text.n_unique() <= rows or times.n_unique() == 1
        ]
        named = {}
        for key in self._free_keys():
            useful = [c for c in labels if (key == "meter" and c in ids) or tells_apart(c)]
            if useful:
                named[key] = max(
                    useful,
                    key=lambda c: (key == "meter" and c in ids, c not in codes, distinct(c)),
                )
                keys.append(named[key].text)
                labels.remove(named[key])
        self._rest = [c for c in self._rest if not (c in codes and c in ids)]
        return named

    def _codes(self) -> list[Column]:
        """Columns of whole numbers that could name meters, while another holds the amounts."""
        numbers = [column for column in self._rest if column.is_numeric]
        return [
            column
            for column in numbers
            if len(numbers) > 1 and not is_named(self._sheet, column)
            if column.looks_like("^[0-9]+$") and column.text.n_unique() > 1
            # Beside a date, 1, 2, 3 or 30, 100, 130 are its hours.
            if column.text.n_unique() < 5 or (column.numbers > 2400 * 10**6).all()
        ]


def _is_present(sheet: Sheet, key: str, name: str) -> bool:
    alone = Vocabulary([key], {key: name}, ())
    return not name or key not in READING_KEYS or bool(_positions(sheet, alone, key))


def _positions(sheet: Sheet, vocabulary: Vocabulary, key: str) -> tuple[int, ...]:
    """The columns whose headings stand for a key. Empty if there is none, or it is ambiguous."""
    with suppress(BadInputError):
        return (
            vocabulary.without(*(k for k in vocabulary.keys if k != key)).layout(sheet).get(key, ())
        )
    return ()


def _holds_units(column: Column) -> bool:
    names = column.text.drop_nulls().unique()
    return len(names) <= 10 and all(map(bare_unit, names))
