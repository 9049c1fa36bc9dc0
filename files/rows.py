"""From a sheet's rows to screened readings, and rows set aside with their reasons."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import polars as pl

from meterstream.files.dates import clock_times, periods
from meterstream.files.headings import Layout, says_utc, unit_in
from meterstream.files.local_times import UNDECIDED, instants
from meterstream.files.numbers import micros
from meterstream.files.options import READING_KEYS, ReadOptions
from meterstream.files.sheets import LINE, Sheet, excerpt, trimmed
from meterstream.metering.amounts import amount_from_micro, amount_text
from meterstream.metering.calendar import Calendar, moment_text
from meterstream.metering.inputs import NAME_LIMIT, READINGS, REJECTED, Reason, conform, origin_text
from meterstream.metering.screening import index_problem, with_date_problems
from meterstream.metering.units import canonical_unit

_NAMES = ("meter", "register", "unit", "region")
_FLAGS = dict.fromkeys(("true", "t", "yes", "y", "1", "x", "e", "estimate", "estimated"), "yes")
_FLAGS |= dict.fromkeys(("false", "f", "no", "n", "0", "a", "actual"), "no")
_NO_VALUE = ("-", "null", "none", "nan", "na", "n/a", "\\n")
_MANGLED = {
    "meter": (r"^[0-9][.,][0-9]+[Ee]\+[0-9]+$", "a spreadsheet has rounded the meter's id to '{}'"),
    "unit": (r"^[0-9.,]+$", "the unit '{}' is a number"),
}
_DETAILS = {
    Reason.NEGATIVE: "the index is negative",
    Reason.TOO_LARGE: "the index is 10^12 or more",
    Reason.TOO_OLD: "the time is before 1980",
    Reason.FUTURE: "the time is over a day after the reading was received",
    Reason.UNREADABLE: "the time is not a date",
}


@dataclass(frozen=True)
class Rows:
    readings: pl.DataFrame
    undecided: pl.DataFrame  # at a clock change: see `local_times.decided`
    set_aside: pl.DataFrame

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(
            pl.concat(part.readings for part in parts),
            pl.concat(part.undecided for part in parts),
            pl.concat(part.set_aside for part in parts),
        )


class _Problem(NamedTuple):
    applies: pl.Expr
    reason: pl.Expr
    detail: pl.Expr


def keyed_cells(sheet: Sheet, layout: Layout, options: ReadOptions) -> pl.DataFrame:
    """One row for each reading, with its line and the text for each key that has any."""
    columns = {key: joined_cell(sheet, at) for key, at in layout.items() if key != "index"}
    indexes = {str(position): sheet.headings[position].strip() for position in layout["index"]}
    units = {name: unit_in(heading) or options.unit for name, heading in indexes.items()}
    if "meter" not in layout and options.meter:
        columns["meter"] = pl.lit(options.meter)
    if len(indexes) == 1:
        (unit,) = units.values()
        index = joined_cell(sheet, layout["index"])
        return sheet.cells.select(LINE, index=index, usual_unit=pl.lit(unit, pl.String), **columns)
    wide = sheet.cells.select(LINE, *indexes, **columns)
    rows = wide.unpivot(list(indexes), index=[LINE, *columns], value_name="index")
    heading = pl.col("variable").replace_strict(indexes)
    if "register" in layout and "meter" in columns:
        heading = pl.concat_str(
            trimmed(pl.col("register")), heading, separator=" ", ignore_nulls=True
        )
    return (
        rows.filter(trimmed(pl.col("index")).is_not_null())  # not every column is read every time
        .with_columns(
            heading.alias("register" if "meter" in columns else "meter"),
            usual_unit=pl.col("variable").replace_strict(units, return_dtype=pl.String),
        )
        .drop("variable")
    )


def joined_cell(sheet: Sheet, positions: Sequence[int]) -> pl.Expr:
    """The text of one column, or of several with spaces between. Null if a part is empty."""
    cells = [
        pl.col(name) if (name := str(position)) in sheet.cells else pl.lit(None, pl.String)
        for position in positions
    ]
    if len(cells) == 1:
        return cells[0]
    # Databases give a date a time of 0:00, and a time the date on which their calendar starts.
    date = trimmed(cells[0]).str.replace(r"[T ]0?0:00(:00(\.0+)?)?$", "")
    rest = (trimmed(cell).str.replace(r"^1899-12-3[01][T ]", "") for cell in cells[1:])
    return pl.concat_str(date, *rest, separator=" ")


def name_text(text: pl.Expr) -> pl.Expr:
    """One spelling of names that look the same: in accents, kinds of space and terminal colours."""
    plain = trimmed(text.str.replace_all(r"\x1b\[[0-9;]*m", ""))
    return plain.str.replace_all(r"[\s--[ ]]+", " ").str.normalize("NFC")


def screened_rows(
    cells: pl.DataFrame,
    sheet: Sheet,
    layout: Layout,
    spelling: tuple[str | None, str | None],
    calendar: Calendar,
    now_ms: int,
) -> Rows:
    """`cells` are `keyed_cells`, and `spelling` is the date order and the decimal mark."""
    date_order, decimal = spelling
    rows = _with_words(cells).with_columns(micro=micros(cells["index"], decimal))
    for key, name in (("at", "at_ms"), ("received_at", "received_ms")):
        if key in layout:
            times = clock_times(cells[key], date_order)
            if any(says_utc(sheet.headings[position]) for position in layout[key]):
                times = times.with_columns(utc=~pl.col("bare") | pl.col("utc"))
            found = instants(times, calendar)
            rows = rows.with_columns(found["at_ms"].alias(name))
            rows = rows.with_columns(found["repeat_ms"]) if key == "at" else rows
    if "period" in layout:
        undated = trimmed(pl.col("at")).is_null() if "at" in layout else pl.lit(True)
        named = pl.when(undated).then(periods(cells["period"], date_order))
        rows = rows.with_columns(period_text="period", period=named)
    absent = {key: pl.String() for key in (*READING_KEYS, "period_text")} | {
        name: pl.Int64() for name in ("at_ms", "received_ms", "repeat_ms")
    }
    rows = rows.with_columns(
        pl.lit(None, dtype).alias(name) for name, dtype in absent.items() if name not in rows
    )
    rows = with_date_problems(rows, calendar, now_ms).with_columns(
        origin_prefix=pl.lit(sheet.origin_prefix)
    )

    problems = list(_problems(rows))
    is_bad = rows.select(
        pl.any_horizontal(p.applies for p in problems).fill_null(False)
    ).to_series()
    set_aside = sheet.flawed_rows()
    if is_bad.any():
        bad = _without_blanks(rows.filter(is_bad), sheet)
        set_aside = pl.concat([set_aside, _set_aside(bad, problems, calendar)])
        rows = rows.filter(~is_bad)
    undecided = UNDECIDED.to_frame()
    if rows["repeat_ms"].count():
        at_change = rows.filter(pl.col("repeat_ms").is_not_null())
        undecided = _readings(at_change, cells.columns).with_columns(at_change["repeat_ms"])
        rows = rows.filter(pl.col("repeat_ms").is_null())
    return Rows(_readings(rows, cells.columns), undecided, set_aside)


def _with_words(cells: pl.DataFrame) -> pl.DataFrame:
    """Names and keywords in their usual spelling. Each distinct text is looked at once."""

    def unit(text: pl.Expr) -> pl.Expr:
        return canonical_unit(name_text(text.str.normalize("NFKC").str.strip_chars_end(". ")))

    def keyword(text: pl.Expr) -> pl.Expr:
        word = trimmed(text.str.normalize("NFKC")).str.to_lowercase().str.replace(r"\.0?$", "")
        return pl.when(~word.is_in(_NO_VALUE)).then(word)

    def time(text: pl.Expr) -> pl.Expr:
        return pl.when(keyword(text).is_not_null()).then(text)

    spellings: dict[str, Callable[[pl.Expr], pl.Expr]] = dict.fromkeys(_NAMES, name_text)
    spellings |= {"unit": unit, "usual_unit": unit, "event": keyword, "received_at": time}
    spellings["estimated"] = lambda text: keyword(text).replace(_FLAGS)
    for key in spellings.keys() & cells.columns:
        distinct = cells.select(pl.col(key).unique()).with_columns(
            spelt=spellings[key](pl.col(key))
        )
        if not distinct[key].equals(distinct["spelt"]):
            cells = cells.with_columns(pl.col(key).replace_strict(distinct[key], distinct["spelt"]))
    if "unit" in cells and not cells["unit"].has_nulls():
        return cells
    return cells.with_columns(unit=pl.coalesce(pl.col("^unit$"), "usual_unit"))


def _problems(rows: pl.DataFrame) -> Iterator[_Problem]:
    """What can be wrong with a row. The first that applies is reported."""

    def problem(applies: pl.Expr, reason: Reason, detail: str, *texts: str) -> _Problem:
        quoted = (excerpt(pl.col(text)) for text in texts)
        return _Problem(applies, pl.lit(reason.value), pl.format(detail, *quoted))

    def screening(reason: pl.Expr) -> _Problem:
        details = {known.value: detail for known, detail in _DETAILS.items()}
        return _Problem(reason.is_not_null(), reason, reason.replace(details))

    yield problem(pl.col("meter").is_null(), Reason.MISSING_FIELD, "the meter is empty")
    yield problem(pl.col("unit").is_null(), Reason.MISSING_FIELD, "the unit is empty; see --unit")
    for key in _NAMES:
        if (rows[key].str.len_bytes() > NAME_LIMIT).any():
            detail = f"the {key} has over {NAME_LIMIT} characters"
            yield problem(pl.col(key).str.len_chars() > NAME_LIMIT, Reason.TOO_LONG, detail)
    for key, (pattern, detail) in _MANGLED.items():
        names = rows[key].unique()
        if len(mangled := names.filter(names.str.contains(pattern))):
            yield problem(pl.col(key).is_in(mangled.implode()), Reason.UNREADABLE, detail, key)
    if rows["at_ms"].has_nulls():
        undated, at, period = pl.col("at_ms").is_null(), pl.col("at"), pl.col("period_text")
        detail = "the time '{}' is not a date"
        yield problem(undated & trimmed(at).is_not_null(), Reason.UNREADABLE, detail, "at")
        detail = "the period '{}' is neither a month nor a day"
        yield problem(
            undated & trimmed(period).is_not_null(), Reason.UNREADABLE, detail, "period_text"
        )
        yield problem(undated, Reason.MISSING_FIELD, "the time is empty")
    if rows["micro"].has_nulls():
        yield problem(
            trimmed(pl.col("index")).is_null(), Reason.MISSING_FIELD, "the index is empty"
        )
        detail = "the index '{}' is not a number"
        yield problem(pl.col("micro").is_null(), Reason.UNREADABLE, detail, "index")
    yield screening(index_problem(pl.col("micro")))
    unreceived = pl.col("received_at").is_not_null() & pl.col("received_ms").is_null()
    yield problem(unreceived, Reason.UNREADABLE, "received_at '{}' is not a date", "received_at")
    yield screening(pl.col("reason"))
    for key, words in (("estimated", ("yes", "no")), ("event", ("removed", "installed"))):
        detail = f"{key} is '{{}}', not {' or '.join(words)}"
        yield problem(~pl.col(key).is_in(words), Reason.UNREADABLE, detail, key)


def _without_blanks(rows: pl.DataFrame, sheet: Sheet) -> pl.DataFrame:
    cells = sheet.cells.join(rows, on=LINE, how="semi")
    filled = cells.filter(pl.any_horizontal(trimmed(pl.exclude(LINE)).is_not_null()))
    return rows.join(filled, on=LINE, how="semi", maintain_order="left")


def _set_aside(
    rows: pl.DataFrame, problems: Sequence[_Problem], calendar: Calendar
) -> pl.DataFrame:
    time = pl.coalesce(trimmed(pl.col("at")), trimmed(pl.col("period_text")))
    index = trimmed(pl.col("index"))
    micro = pl.when(pl.col("micro").abs() < 10**30).then("micro")
    return conform(
        rows.select(
            excerpt(pl.col("meter", "unit")),
            excerpt(pl.col("register").fill_null("")),
            at=pl.coalesce(moment_text(calendar.moment(pl.col("at_ms"))), excerpt(time)),
            index=pl.coalesce(amount_text(amount_from_micro(micro)), excerpt(index)),
            reason=pl.coalesce(pl.when(p.applies).then(p.reason) for p in problems),
            detail=pl.coalesce(pl.when(p.applies).then(p.detail) for p in problems),
            origin=origin_text(),
        ),
        REJECTED,
    )


def _readings(rows: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """A key that the file lacks becomes a constant, which takes no memory."""
    stated = {
        "register": ("register", pl.col("register").fill_null("")),
        "region": ("region", pl.col("region")),
        "period": ("period", pl.col("period")),
        "received_ms": ("received_at", pl.col("received_ms")),
        "estimated": ("estimated", pl.col("estimated").eq_missing("yes")),
        "removed": ("event", pl.col("event").eq_missing("removed")),
        "installed": ("event", pl.col("event").eq_missing("installed")),
    }
    columns = {"register": pl.lit("")} | {
        name: value for name, (key, value) in stated.items() if key in keys
    }
    chosen = ("meter", "unit", "at_ms", "origin_prefix", LINE)
    return conform(rows.select(*chosen, index_micro="micro", **columns), READINGS)
