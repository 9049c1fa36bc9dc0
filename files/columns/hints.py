"""Adds working options to an error about columns, after trying them on the first rows."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import polars as pl

from meterstream.files.columns.amount_guesses import as_registers, named_as
from meterstream.files.columns.candidates import MOST_COLUMNS, Column
from meterstream.files.columns.guessing import Guesses
from meterstream.files.columns.heading_rows import has_time
from meterstream.files.columns.headings import MissingColumnsError
from meterstream.files.columns.trials import Trial, tried
from meterstream.files.columns.usage_check import UsageAsIndexError
from meterstream.files.options import ReadOptions
from meterstream.files.sheets import LINE, Sheet
from meterstream.files.tables import TableReader
from meterstream.metering.calendar import Calendar
from meterstream.metering.errors import BadInputError

_LISTED = 6
_MEANINGS = {"index": "a running total", "usage": "what was used in each interval"}


@contextmanager
def hinting(
    reader: TableReader, options: ReadOptions, calendar: Calendar, now_ms: int
) -> Iterator[None]:
    """Append `Try ...` to an error about the reader's columns, if some options work."""
    try:
        yield
    except (MissingColumnsError, UsageAsIndexError) as refusal:
        sheet = reader.sample
        if not sheet or sheet.is_keyed:
            raise
        if isinstance(refusal, UsageAsIndexError):
            index = ",".join(sorted(reader.index_headings))
            options = replace(options, columns={**options.columns, "index": index})
        elif sheet.traits["format"] in ("csv", "xlsx") and has_time(sheet.headings):
            sheet, options = _numbered(sheet), replace(options, no_headings=True)
        if advice := _Search(sheet, options, calendar, now_ms).advice():
            raise BadInputError(f"{refusal.cause} {advice}") from None
        raise


def _numbered(sheet: Sheet) -> Sheet:
    """The sheet as `--no-headings` would read it: its supposed headings become its first row."""
    first = {str(position): cell for position, cell in enumerate(sheet.headings)}
    cells = pl.concat([pl.DataFrame(first | {LINE: 0}), sheet.cells], how="diagonal")
    return replace(sheet, headings=[str(n) for n in range(1, len(first) + 1)], cells=cells)


class _Search:
    """Tries each likely column by itself, and proposes those that pass."""

    def __init__(self, sheet: Sheet, options: ReadOptions, calendar: Calendar, now_ms: int) -> None:
        self._sheet, self._options, self._calendar, self._now_ms = sheet, options, calendar, now_ms
        self._guesses = Guesses(sheet, options, calendar)

    def advice(self) -> str | None:
        """What to check and what to try, or else why no options can be right."""
        mixed = None
        for key, choices in self._guesses.attempts():
            for split in [{}, *self._guesses.splits()] if key == "index" else [{}]:
                trials = [(choice, self._trial(key, choice, split)) for choice in choices]
                if chosen := self._chosen(key, trials):
                    trial = next((t for choice, t in trials if choice == chosen), None)
                    trial = trial or self._trial(key, chosen, split)
                    if trial.fits and (options := self._guesses.options(key, chosen, split)):
                        checks = self._checks(key, chosen, options, trial)
                        return " ".join([*checks, f"Try {_as_arguments(options)}"])
                mixed = mixed or next((t.unlike for _, t in trials if t.unlike), None)
        return mixed and (
            f"The values of {mixed[0]!r} climb like an index, but those of {mixed[1]!r} do not. "
            "Put each kind in a file of its own, and name its columns with --column KEY=HEADING"
        )

    def _trial(self, key: str, amounts: Sequence[Column], split: dict[str, str]) -> Trial:
        if not (options := self._guesses.options(key, amounts, split)):
            return Trial()
        kinds = {named_as(column) for column in amounts}
        kind = kinds.pop() if len(kinds) == 1 else None
        return tried(self._sheet, options, kind, self._calendar, self._now_ms)

    def _chosen(self, key: str, trials: Sequence[tuple[list[Column], Trial]]) -> list[Column]:
        passed = [(choice, trial) for choice, trial in trials if trial.fits]
        if key == "index":
            # Among columns that wander, a short one can climb by chance.
            if len(passed) < len(trials) and not any(trial.is_sure for _, trial in passed):
                return []
            # The day's yield counts again what the total yield does.
            passed = [pair for pair in passed if not pair[1].restarts] or passed
        if len(passed) == 1:
            return passed[0][0]
        return as_registers(self._sheet, [column for choice, _ in passed for column in choice])

    def _checks(
        self, key: str, chosen: Sequence[Column], options: ReadOptions, trial: Trial
    ) -> Iterator[str]:
        """What the rows do not settle, so that the user must."""
        left = [column.name for column in self._guesses.amounts if column not in chosen]
        left += list(filter(None, self._sheet.headings))[MOST_COLUMNS:]
        if left:
            names = ", ".join(map(repr, left[:_LISTED])) + " and more" * (len(left) > _LISTED)
            yield f"The options below leave out {names}."
        # A start and an end speak for usage, whatever the values do.
        is_odd = key == "index" and self._guesses.has_two_times and not any(map(named_as, chosen))
        if is_odd or not trial.is_sure:
            (other,) = _MEANINGS.keys() - {key}
            yield f"Check that each value is {_MEANINGS[key]}, and not {_MEANINGS[other]}."
        if trial.unlike:
            yield f"Check {trial.unlike[1]!r}, which does not climb like the others."
        if self._options.unit not in (None, options.unit):
            yield f"The file states its unit as {options.unit}."
        if key == "usage" and options.unit == "UNIT":
            yield "If the values are mean power, UNIT is W or kW."
        if trial.unsettled:
            yield f"Add {' and '.join(trial.unsettled)}, which the first rows leave open."
        if key == "usage" and self._guesses.doubt_of_times:
            yield f"Check that {self._guesses.doubt_of_times}."


def _as_arguments(options: ReadOptions) -> str:
    shown = ReadOptions(
        options.columns, options.meter, options.unit, no_headings=options.no_headings
    )
    return shlex.join(shown.arguments())
