"""The accounts file: who has which meter, from when and until when."""

import logging
import re
import shlex
from pathlib import Path

import polars as pl

from meterstream.files.cells.dates import (
    at_offset,
    clock_times,
    date_convention,
    learn_date_order,
    stated_end,
)
from meterstream.files.cells.local_times import instants
from meterstream.files.columns.headings import Vocabulary, stated_offset_ms
from meterstream.files.master_data.keyed import keyed_rows, keyed_sheets
from meterstream.files.options import ACCOUNT_KEYS, ReadOptions
from meterstream.files.sheets import LINE, Sheet, excerpt, refuse_first
from meterstream.files.sources.paths import Source
from meterstream.metering.calendar import BEGINNING_MS, END_MS, Calendar
from meterstream.metering.derived.bills.periods import ACCOUNTS
from meterstream.metering.errors import BadInputError
from meterstream.metering.inputs import NAME_LIMIT
from meterstream.metering.screening import LATEST_MS

_REQUIRED = ("account", "meter", "from", "to")
_HINT = "Name a column with --column KEY=HEADING"
_YEAR_1899_MS = -2_240_524_800_000
_DATABASE_NULLS = ["NULL", "null", r"\N"]
_MOST_NAMED = 10
_FROM, _TO = pl.col("from_ms"), pl.col("to_ms")


def read_accounts(
    path: Path | Source, options: ReadOptions, calendar: Calendar, *, has_cycle: bool
) -> pl.DataFrame:
    """Return rows of `ACCOUNTS`. One bad row refuses the whole file, or a bill would be wrong."""
    given = {key: heading for key, heading in options.columns.items() if key in ACCOUNT_KEYS}
    # A heading given for the meter may be meant for the readings alone.
    vocabulary = Vocabulary(ACCOUNT_KEYS, given, (("account",), ("meter",)), ("meter",))
    sheets = keyed_sheets(path, vocabulary, options)
    rows = keyed_rows(sheets, vocabulary, _REQUIRED, _HINT)
    if rows.is_empty():
        raise BadInputError(f"{sheets[0].name} lists no account")
    layout = vocabulary.layout(sheets[0])
    if has_cycle and "cycle_day" not in layout and "cycle_day" not in given:
        _warn_of_unused_cycle(sheets[0])
    number = pl.col("cycle_day").str.replace(",", ".").str.replace(r"(?:st|nd|rd|th)$", "")
    day = number.cast(pl.Float64, strict=False)
    rows = rows.with_columns(pl.col("to", "cycle_day").replace(_DATABASE_NULLS, None)).with_columns(
        to=stated_end(pl.col("to")), day=pl.when(day % 1 == 0).then(day.cast(int, strict=False))
    )
    dates = date_convention(options)
    stated = pl.concat(rows.select(LINE, text=key) for key in ("from", "to"))
    learn_date_order(dates, stated, sheets[0])
    for key in ("from", "to"):
        offset_ms = stated_offset_ms(sheets[0].headings[place] for place in layout[key])
        times = instants(at_offset(clock_times(rows[key], dates.settled()), offset_ms), calendar)
        rows = rows.with_columns(times["at_ms"].alias(f"{key}_ms"), times["repeat_ms"])
        refuse_first(rows, _time_problem(key, has_cycle))
    rows = rows.with_columns(_FROM.fill_null(BEGINNING_MS), _TO.fill_null(END_MS))
    refuse_first(rows, _problem())
    # Someone who moved in and out at one instant has nothing to pay.
    rows = rows.filter(_FROM < _TO).with_columns(cycle_day="day")
    rows = rows.unique(ACCOUNTS.names(), keep="first", maintain_order=True)
    rows = rows.sort("meter", "from_ms", maintain_order=True)
    _refuse_overlaps(rows)
    return rows.select(ACCOUNTS.names())


def _time_problem(key: str, has_cycle: bool) -> pl.Expr:
    text, at_ms = excerpt(pl.col(key)), pl.col(f"{key}_ms")
    problem = (
        pl.when(text.is_not_null() & at_ms.is_null())
        .then(pl.format(f"{key} '{{}}' is not a date or a time", text))
        .when(pl.col("repeat_ms") > 0)
        .then(pl.format("{} occurs twice; add its offset, as in +01:00", text))
    )
    if has_cycle:
        return problem
    return (
        problem.when(text.is_null())
        .then(pl.lit(f"'{key}' has no date. Give one, or bill a cycle, as in --cycle 2026-12"))
        .when(~at_ms.is_between(_YEAR_1899_MS, LATEST_MS))
        .then(pl.format(f"{key} '{{}}' is not between the years 1900 and 2199", text))
    )


def _problem() -> pl.Expr:
    account, meter = (pl.col(key).str.len_chars().fill_null(0) for key in ("account", "meter"))
    day = excerpt(pl.col("cycle_day"))
    return (
        pl.when(account == 0)
        .then(pl.lit("the row names no account. Leave a vacant meter out"))
        .when(meter == 0)
        .then(pl.lit("the row names no meter"))
        .when(pl.max_horizontal(account, meter) > NAME_LIMIT)
        .then(pl.lit(f"an account or a meter has at most {NAME_LIMIT} characters"))
        .when(day.is_not_null() & ~pl.col("day").is_between(1, 31).fill_null(False))
        .then(pl.format("a cycle_day is a number from 1 to 31, not '{}'", day))
        .when(_TO < _FROM)
        .then(pl.format("to '{}' is before from '{}'", "to", "from"))
    )


def _refuse_overlaps(rows: pl.DataFrame) -> None:
    """Raise if a meter has two accounts at once. The rows must be sorted by meter and start."""
    meter, account = pl.col("meter"), pl.col("account")
    words = pl.format(
        "meter '{}' belongs to '{}' ({}) and to '{}' ({}) at the same time",
        meter,
        account.shift(),
        pl.col("origin").shift(),
        account,
        "origin",
    )
    overlaps = rows.select(words.filter(meter == meter.shift(), _TO.shift() > _FROM)).to_series()
    if len(overlaps):
        more = [f"and {len(overlaps) - _MOST_NAMED:,} more"] * (len(overlaps) > _MOST_NAMED)
        advice = "One row's 'to' is exclusive, so it may equal the next row's 'from'."
        raise BadInputError("\n".join([*overlaps.head(_MOST_NAMED), *more, advice]))


def _warn_of_unused_cycle(sheet: Sheet) -> None:
    """Warn of a column that looks like the cycle day. Without it, cycles are calendar months."""
    for heading in sheet.headings:
        if re.search(r"(?i)cycle|(?<![a-z])day|day$", heading[:80]):
            shown = "".join(filter(str.isprintable, heading.strip()[:80]))
            logging.getLogger(__name__).warning(
                "Warning: the column %r of %s is not used. If it holds the cycle day, give %s",
                shown,
                sheet.name,
                shlex.join(["--column", f"cycle_day={shown}"]),
            )
