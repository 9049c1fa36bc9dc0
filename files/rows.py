"""Parses and checks a sheet's rows. Each becomes a reading, or is rejected with a reason."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import polars as pl

from meterstream.files.cells.dates import at_offset, clock_times, periods
from meterstream.files.cells.local_times import UNDECIDED, instants
from meterstream.files.cells.numbers import micros
from meterstream.files.columns.headings import Layout, stated_offset_ms, unit_at
from meterstream.files.columns.layouts import amount_key
from meterstream.files.intervals.hour_numbers import with_numbered_hours
from meterstream.files.intervals.times import TIMES, UNPLACED, interval_times
from meterstream.files.options import AMOUNT_KEYS, READING_KEYS, TIME_KEYS, ReadOptions
from meterstream.files.sheets import LINE, Sheet, cell_text, excerpt, trimmed
from meterstream.metering.amounts import INDEX_LIMIT_MICRO, amount_from_micro, amount_text
from meterstream.metering.calendar import Calendar, moment_text
from meterstream.metering.inputs import NAME_LIMIT, READINGS, REJECTED, Reason, conform, origin_text
from meterstream.metering.screening import index_problem, with_date_problems
from meterstream.metering.units import canonical_unit

_NAMES = ("meter", "register", "unit", "region", "commodity")
# A topic's mapping takes these words too. There, a word has at most 15 bytes.
_YES = "true t yes y 1 x ja j oui si sí sì sim tak wahr waar vrai"
_NO = "false f no n 0 nein nee nej nei non não nie falsch onwaar faux"
_ESTIMATED = (
    "e estimate estimated substituted geschätzt ersatzwert geschat estimé estimée estimado "
    "estimada stimato stimata"
)
_ACTUAL = "a actual r read real measured gemessen abgelesen gemeten réel réelle mesuré reale"
FLAGS = dict.fromkeys(_YES.split(), "yes") | dict.fromkeys(_NO.split(), "no")
ESTIMATES = dict.fromkeys(_ESTIMATED.split(), "yes") | dict.fromkeys(_ACTUAL.split(), "no")
_WORDS = {"estimated": ("yes", "no"), "replaces": ("yes", "no"), "event": ("removed", "installed")}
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
    """Parsed rows, before the steps that need a meter's other rows: see `reading.settled`."""

    readings: pl.DataFrame = field(default_factory=READINGS.to_frame)
    # Indexes at a clock change: see `local_times.decided`.
    undecided: pl.DataFrame = field(default_factory=UNDECIDED.to_frame)
    intervals: pl.DataFrame = field(default_factory=UNPLACED.to_frame)
    dead_letters: pl.DataFrame = field(default_factory=REJECTED.to_frame)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(
            pl.concat(part.readings for part in parts),
            pl.concat(part.undecided for part in parts),
            pl.concat(part.intervals for part in parts),
            pl.concat(part.dead_letters for part in parts),
        )


class _Problem(NamedTuple):
    applies: pl.Expr
    reason: pl.Expr
    detail: pl.Expr


def keyed_cells(sheet: Sheet, layout: Layout, options: ReadOptions) -> pl.DataFrame:
    """One row for each reading, with its line and a column for each key that the sheet has.

    An interval's usage goes under `index` too, as it does in `READINGS`.
    """
    amount = amount_key(layout)
    columns = {key: _cell(sheet, key, at) for key, at in layout.items() if key != amount}
    indexes = {str(position): sheet.headings[position].strip() for position in layout[amount]}
    units = {name: unit_at(sheet, int(name), amount) or options.unit for name in indexes}
    if "meter" not in layout and options.meter:
        columns["meter"] = pl.lit(options.meter)
    if len(indexes) == 1:
        (unit,) = units.values()
        index = _cell(sheet, amount, layout[amount])
        return sheet.cells.select(LINE, index=index, usual_unit=pl.lit(unit, pl.String), **columns)
    amounts = (joined_cell(sheet, [int(name)]).alias(name) for name in indexes)
    wide = sheet.cells.select(LINE, *amounts, **columns)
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


def _cell(sheet: Sheet, key: str, positions: Sequence[int]) -> pl.Expr:
    """Like `joined_cell`, except that a single column of times or amounts keeps its type."""
    if key in TIME_KEYS + AMOUNT_KEYS and len(positions) == 1 and str(positions[0]) in sheet.cells:
        return pl.col(str(positions[0]))
    return joined_cell(sheet, positions)


def joined_cell(sheet: Sheet, positions: Sequence[int]) -> pl.Expr:
    """The text of one column, or of several with spaces between. Null if a part is empty."""
    types = sheet.cells.schema
    cells = [
        cell_text(pl.col(name), types[name]) if name in types else pl.lit(None, pl.String)
        for name in map(str, positions)
    ]
    if len(cells) == 1:
        return cells[0]
    # Databases give a date a time of 0:00, and a time the date on which their calendar starts.
    date = trimmed(cells[0]).str.replace(r"[T ]0?0:00(:00(\.0+)?)?$", "")
    rest = (trimmed(cell).str.replace(r"^1899-12-3[01][T ]", "") for cell in cells[1:])
    return pl.concat_str(date, *rest, separator=" ")


def name_text(text: pl.Expr) -> pl.Expr:
    """Normalise a name's accents and spaces, and strip terminal colours from it."""
    plain = trimmed(text.str.replace_all(r"\x1b\[[0-9;]*m", ""))
    return plain.str.replace_all(r"[\s--[ ]]+", " ").str.normalize("NFC")


def screened_rows(
    cells: pl.DataFrame,
    sheet: Sheet,
    layout: Layout,
    conventions: tuple[str | None, str | None],
    calendar: Calendar,
    now_ms: int,
) -> Rows:
    """Parse and check `keyed_cells`. `conventions` are the date order and the decimal mark."""
    date_order, decimal = conventions
    rows, words = _with_words(cells)
    rows = rows.with_columns(micro=micros(cells["index"], decimal))
    amount = amount_key(layout)
    offsets = {key: stated_offset_ms(sheet.headings[n] for n in at) for key, at in layout.items()}
    if amount == "usage":
        is_joined = len(layout.get("end", ())) > 1
        times = interval_times(cells, offsets, date_order, calendar, is_joined)
        if is_joined and "start" not in layout:
            times = with_numbered_hours(
                times, cells, offsets["end"], date_order, calendar, sheet.origin_prefix
            )
        rows = rows.hstack(times)
    for key, name in (("at", "at_ms"), ("received_at", "received_ms")):
        if key in layout:
            found = instants(at_offset(clock_times(cells[key], date_order), offsets[key]), calendar)
            rows = rows.with_columns(found["at_ms"].alias(name))
            rows = rows.with_columns(found["repeat_ms"]) if key == "at" else rows
    if "period" in layout:
        undated = _text("at").is_null() if "at" in layout else pl.lit(True)
        named = pl.when(undated).then(periods(cells["period"], date_order))
        rows = rows.with_columns(period_text="period", period=named)
    absent = {key: pl.String() for key in (*READING_KEYS, "period_text")} | {
        name: pl.Int64() for name in ("at_ms", "start_ms", "received_ms", "repeat_ms")
    }
    rows = rows.with_columns(
        pl.lit(None, dtype).alias(name) for name, dtype in absent.items() if name not in rows
    )
    dated = _with_interval_problems if amount == "usage" else with_date_problems
    rows = dated(rows, calendar, now_ms).with_columns(origin_prefix=pl.lit(sheet.origin_prefix))

    problems = list(_problems(rows, words, amount))
    is_bad = rows.select(
        pl.any_horizontal(p.applies for p in problems).fill_null(False)
    ).to_series()
    dead_letters = sheet.flawed_rows()
    if is_bad.any():
        bad = _without_blanks(rows.filter(is_bad), sheet)
        dead_letters = pl.concat([dead_letters, _rejected(bad, problems, calendar)])
        rows = rows.filter(~is_bad)
    if amount == "usage":
        intervals = _readings(rows, cells.columns).hstack(rows.select(*TIMES))
        return Rows(intervals=intervals.with_columns(rows["start_ms"]), dead_letters=dead_letters)
    undecided = UNDECIDED.to_frame()
    if rows["repeat_ms"].count():
        at_change = rows.filter(pl.col("repeat_ms").is_not_null())
        undecided = _readings(at_change, cells.columns).with_columns(at_change["repeat_ms"])
        rows = rows.filter(pl.col("repeat_ms").is_null())
    return Rows(_readings(rows, cells.columns), undecided, dead_letters=dead_letters)


def _with_interval_problems(rows: pl.DataFrame, calendar: Calendar, now_ms: int) -> pl.DataFrame:
    """`with_date_problems` for intervals. It checks the start, or the end if there is no start."""
    if rows["period"].count():
        known = {name: calendar.period(name) for name in rows["period"].drop_nulls().unique()}
        rows = rows.with_columns(
            pl.col("period")
            .replace_strict(
                {n: b[edge] for n, b in known.items() if b}, default=None, return_dtype=pl.Int64
            )
            .alias(name)
            for edge, name in enumerate(("start_ms", "at_ms"))
        )
    rows = rows.with_columns(period=pl.lit(None, pl.String))
    first = rows.select("period", "received_ms", at_ms=pl.coalesce("start_ms", "at_ms"))
    return rows.with_columns(with_date_problems(first, calendar, now_ms)["reason"])


def _with_words(cells: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, pl.Series]]:
    """Normalise names and keywords. Also return the distinct values of each such column."""

    def unit(text: pl.Expr) -> pl.Expr:
        return canonical_unit(name_text(text.str.normalize("NFKC").str.strip_chars_end(". ")))

    def keyword(text: pl.Expr) -> pl.Expr:
        word = trimmed(text.str.normalize("NFKC")).str.to_lowercase().str.replace(r"\.0?$", "")
        return pl.when(~word.is_in(_NO_VALUE)).then(word)

    def stated(text: pl.Expr) -> pl.Expr:
        return pl.when(keyword(text).is_not_null()).then(text)

    normalisers: dict[str, Callable[[pl.Expr], pl.Expr]] = dict.fromkeys(_NAMES, name_text)
    normalisers |= {"unit": unit, "usual_unit": unit, "event": keyword, "received_at": stated}
    normalisers["estimated"] = lambda text: keyword(text).replace(FLAGS | ESTIMATES)
    normalisers["replaces"] = lambda text: keyword(text).replace(FLAGS)
    normalisers["commodity"] = lambda text: name_text(stated(text)).str.to_lowercase()
    words = dict.fromkeys(normalisers, pl.Series(dtype=pl.String))
    for key in normalisers.keys() & cells.select(pl.col(pl.String)).columns:
        written = cells.select(pl.col(key).unique())
        words[key] = written.select(normalisers[key](pl.col(key))).to_series()
        if not written[key].equals(words[key]):
            cells = cells.with_columns(pl.col(key).replace_strict(written[key], words[key]))
    if "unit" not in cells or cells["unit"].has_nulls():
        cells = cells.with_columns(unit=pl.coalesce(pl.col("^unit$"), "usual_unit"))
        words["unit"] = cells["unit"].unique()
    return cells, words


def _problems(
    rows: pl.DataFrame, distinct: Mapping[str, pl.Series], amount: str
) -> Iterator[_Problem]:
    """The checks on a row, in order. The first that applies gives its reason."""

    def problem(applies: pl.Expr, reason: Reason, detail: str, *texts: str) -> _Problem:
        quoted = (excerpt(pl.col(text).cast(pl.String)) for text in texts)
        return _Problem(applies, pl.lit(reason.value), pl.format(detail, *quoted))

    def screening(reason: pl.Expr) -> _Problem:
        details = {known.value: detail for known, detail in _DETAILS.items()}
        return _Problem(reason.is_not_null(), reason, reason.replace(details))

    yield problem(pl.col("meter").is_null(), Reason.MISSING_FIELD, "the meter is empty")
    yield problem(pl.col("unit").is_null(), Reason.MISSING_FIELD, "the unit is empty; see --unit")
    for key in _NAMES:
        if (distinct[key].str.len_bytes() > NAME_LIMIT).any():
            detail = f"the {key} has over {NAME_LIMIT} characters"
            yield problem(pl.col(key).str.len_chars() > NAME_LIMIT, Reason.TOO_LONG, detail)
    for key, (pattern, detail) in _MANGLED.items():
        names = distinct[key]
        if len(mangled := names.filter(names.str.contains(pattern))):
            yield problem(pl.col(key).is_in(mangled.implode()), Reason.UNREADABLE, detail, key)
    for key, name, word in (
        ("start", "start_ms", "start"),
        ("end", "at_ms", "end"),
        ("at", "at_ms", "time"),
    ):
        if rows[name].has_nulls() and rows[key].count():
            unread = pl.col(name).is_null() & _text(key).is_not_null()
            yield problem(unread, Reason.UNREADABLE, f"the {word} '{{}}' is not a date", key)
    if rows["at_ms"].has_nulls() and rows["start_ms"].has_nulls():
        undated, period = pl.coalesce("start_ms", "at_ms").is_null(), pl.col("period_text")
        detail = "the period '{}' is neither a month nor a day"
        yield problem(
            undated & trimmed(period).is_not_null(), Reason.UNREADABLE, detail, "period_text"
        )
        yield problem(undated, Reason.MISSING_FIELD, "the time is empty")
    if rows["micro"].has_nulls():
        is_empty = _text("index").is_null()
        yield problem(is_empty, Reason.MISSING_FIELD, f"the {amount} is empty")
        detail = f"the {amount} '{{}}' is not a number"
        yield problem(pl.col("micro").is_null(), Reason.UNREADABLE, detail, "index")
    if amount == "usage":
        is_huge = pl.col("micro").abs() >= INDEX_LIMIT_MICRO
        yield problem(is_huge, Reason.TOO_LARGE, "the usage is 10^12 or more")
    else:
        yield screening(index_problem(pl.col("micro")))
    unreceived = pl.col("received_at").is_not_null() & pl.col("received_ms").is_null()
    yield problem(unreceived, Reason.UNREADABLE, "received_at '{}' is not a date", "received_at")
    yield screening(pl.col("reason"))
    for key, words in _WORDS.items():
        if rows[key].count():
            detail = f"{key} is '{{}}', not {' or '.join(words)}"
            yield problem(~pl.col(key).is_in(words), Reason.UNREADABLE, detail, key)


def _text(key: str) -> pl.Expr:
    return trimmed(pl.col(key).cast(pl.String))


def _without_blanks(rows: pl.DataFrame, sheet: Sheet) -> pl.DataFrame:
    cells = sheet.cells.join(rows, on=LINE, how="semi")
    filled = cells.filter(
        pl.any_horizontal(trimmed(pl.exclude(LINE).cast(pl.String)).is_not_null())
    )
    return rows.join(filled, on=LINE, how="semi", maintain_order="left")


def _rejected(rows: pl.DataFrame, problems: Sequence[_Problem], calendar: Calendar) -> pl.DataFrame:
    time = pl.coalesce(map(_text, ("at", "end", "start", "period_text")))
    at_ms = pl.coalesce("at_ms", "start_ms")
    index = _text("index")
    micro = pl.when(pl.col("micro").abs() < 10**30).then("micro")
    return conform(
        rows.select(
            excerpt(pl.col("meter", "unit")),
            excerpt(pl.col("register").fill_null("")),
            at=pl.coalesce(moment_text(calendar.moment(at_ms)), excerpt(time)),
            index=pl.coalesce(amount_text(amount_from_micro(micro)), excerpt(index)),
            reason=pl.coalesce(pl.when(p.applies).then(p.reason) for p in problems),
            detail=pl.coalesce(pl.when(p.applies).then(p.detail) for p in problems),
            origin=origin_text(),
        ),
        REJECTED,
    )


def _readings(rows: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """The rows as `READINGS`. A column that the file lacks is a constant, which takes no memory."""
    stated = {
        "register": ("register", pl.col("register").fill_null("")),
        "region": ("region", pl.col("region")),
        "commodity": ("commodity", pl.col("commodity")),
        "replaces": ("replaces", pl.col("replaces").eq_missing("yes")),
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
