"""Guesses which columns hold a row's times, and which of them is a start or an end."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import polars as pl

from meterstream.files.cells.dates import clock_times, periods
from meterstream.files.columns.candidates import Column, mostly
from meterstream.files.columns.headings import stated_offset_ms
from meterstream.files.rows import joined_cell
from meterstream.files.sheets import Sheet
from meterstream.metering.calendar import DAY_MS, HOUR_MS, MINUTE_MS, Calendar
from meterstream.metering.screening import EARLIEST_MS, LATEST_MS

_DATE = r"[0-9][-./ ][0-9A-Za-z]+[-./, ]+[0-9]|^(?:19|20)[0-9]{6}T|^[A-Za-z]{3,9} [0-9]+, [0-9]"
_DIGITS = r"^1[0-9]{9}|^20[0-9]{6}"
_MONTH = r"^(?:[0-9]{1,2}|[A-Za-z]{3,9})[-./ ]+20[0-9]{2}$|^20[0-9]{2}[-./]?[0-9]{2}$|^[A-Za-z]{3}-"
_CLOCK = r"^(?:1899-12-3[01][T ])?[0-9]{1,2}(?:[:h][0-9]{2}|h?$|h? ?[-\u2013] ?[0-9]{1,2}h?$)"
_RANGE = r"(:[0-9]{2}) ?[-\u2013] ?[0-9]{1,2}:[0-9]{2}$"
_OFFSET = r"(:[0-9]{2}(?:\.[0-9]+)?) ?[+-][0-9]{2}:?[0-9]{2}$"
_ROLES = {
    "end": r"\b(?:end|ending|ende|einde?|stop|to|until|thru|through|bis|tot|till?|fin|fine|hasta)\b"
    r"|^(?:à|au|al|do)\b|^(?:end|eind|slut|loppu)",
    "start": r"start|begin|d[eé]but|inicio|inizio|previous|\b(?:from|von|van|fra|från|desde)\b"
    r"|^(?:de|du|dal|od)\b|^alku",
}
# Times of the paperwork, and lengths, which say nothing of when something was used.
_BESIDE_THE_POINT = re.compile(
    r"\bdue\b|\bpa(?:y|id)|f[aä]llig|zahlbar|[eé]ch[eé]ance|\btermin\b|verval|venc|scaden|förfall|revis|\bnext"
    r"|updated|modified|created|exported|duration|dauer|dur[eé]e|duur|length"
)
_HOURS = re.compile(r"hour|\bh?ora|heure|stunde|uur|p[eé]riod|interval|time|zeit|slot")
_NO_MONTH = re.compile(r"week|woche|\bkw\b|semain|semana|quart|trimest")


@dataclass(frozen=True, eq=False)
class Stamp:
    """A column of times, or a date column and a time column together."""

    columns: tuple[Column, ...]
    text: pl.Series
    order: str  # of day and month
    clock_ms: pl.Series
    role: str | None  # `start`, `end` or `period`, if a heading or the user says so

    @property
    def name(self) -> str:
        return "+".join(column.name for column in self.columns)


def holds_times(column: Column) -> bool:
    """Whether it has dates or times of day, in any form. Those never name a meter or a register."""
    return not column.is_numeric and (column.looks_like(_CLOCK) or _is_dated(column))


def counts_hours(column: Column) -> bool:
    """Whether it numbers the parts of a day, as a `Period` of P1 to P48 does."""
    return column.text.n_unique() > 6 and bool(_HOURS.search(column.words))


def stamps_of(
    sheet: Sheet, columns: Sequence[Column], given: Mapping[str, Sequence[Column]]
) -> list[Stamp]:
    """The times that the user has `given`, or else those that vary most, the earliest first."""
    order = _date_order(columns)
    stated = [
        stamp if key == "at" else replace(stamp, role=key)
        for key, parts in given.items()
        if parts and (stamp := _stamp(sheet, parts, order))
    ]
    if stated:
        return stated
    columns = [c for c in columns if not _BESIDE_THE_POINT.search(c.words)] or columns
    # Try times that are only digits last, since an index or an id can look like one.
    stamps = (
        list(_with_clocks(sheet, columns, _DATE, order))
        or list(_with_clocks(sheet, columns, _DIGITS, order))
        or list(_months(columns, order))[:1]
    )
    most = max((stamp.clock_ms.n_unique() for stamp in stamps), default=0)
    stamps = [stamp for stamp in stamps if 10 * stamp.clock_ms.n_unique() >= 9 * most]
    return sorted(stamps, key=lambda stamp: stamp.clock_ms.drop_nulls()[0])


def interval_stamps(stamps: Sequence[Stamp], calendar: Calendar) -> dict[str, Stamp]:
    """An interval's times, by key. Two are a pair only if their headings or their values say so."""
    named = {stamp.role: stamp for stamp in reversed(stamps) if stamp.role}
    pairs = [(named["start"], named["end"])] if named.keys() >= {"start", "end"} else []
    pairs += [pair for pair in permutations(stamps[:5], 2) if _are_bounds(*pair)]
    for start, end in pairs:
        if not start.clock_ms.equals(end.clock_ms):
            return {"start": start, "end": end}
    lone = next((stamp for stamp in stamps if stamp.role), stamps[0])
    return {lone.role or ("end" if _is_an_end(lone, calendar) else "start"): lone}


def is_range(stamp: Stamp) -> bool:
    """Whether its time of day holds both times, as `00:00-00:15` does."""
    return len(stamp.columns) > 1 and stamp.columns[-1].looks_like(_RANGE)


def _is_dated(column: Column) -> bool:
    first = column.text.drop_nulls().head(5)
    return any(
        (
            clock_times(first.filter(first.str.contains(_DATE)), order)["clock_ms"] > EARLIEST_MS
        ).any()
        for order in ("dmy", "mdy")
    )


def _date_order(columns: Sequence[Column]) -> str:
    """One order for all columns: beside an end of 02/28, a start of 02/01 is in February too."""
    texts = pl.concat([pl.Series(dtype=pl.String), *(column.text for column in columns)])
    dates = texts.str.extract(r"^[0-9]{1,2}[-./][0-9]{1,2}[-./][0-9]{2,4}", 0).unique()
    return max(("dmy", "mdy"), key=lambda order: clock_times(dates, order)["clock_ms"].count())


def _role(column: Column) -> str | None:
    return next((role for role, shape in _ROLES.items() if re.search(shape, column.words)), None)


def _stamp(sheet: Sheet, columns: Sequence[Column], order: str) -> Stamp | None:
    text = sheet.cells.with_columns(text=joined_cell(sheet, [c.position for c in columns]))["text"]
    role = _role(columns[-1]) or _role(columns[0])
    if len(columns) > 1 and columns[-1].looks_like(_RANGE):
        text, role = text.str.replace(_RANGE, "$1"), "start"
    clock_ms = clock_times(text, order)["clock_ms"]
    if mostly(clock_ms.filter(clock_ms.is_between(EARLIEST_MS, LATEST_MS)), text):
        return Stamp(tuple(columns), text, order, clock_ms, role)
    return None


def _with_clocks(
    sheet: Sheet, columns: Sequence[Column], shape: str, order: str
) -> Iterator[Stamp]:
    """Each column of dates, and each time of day joined to its date."""
    likely = (c for c in columns if c.text.drop_nulls().head(5).str.contains(shape).any())
    dates = [stamp for column in likely if (stamp := _stamp(sheet, [column], order))]
    for clock in (c for c in columns if not c.is_numeric and c.looks_like(_CLOCK)):
        ranked = sorted(dates, key=lambda date: _distance(date, clock))
        joined = (_stamp(sheet, [*date.columns, clock], order) for date in ranked)
        if stamp := next(filter(None, joined), None):
            yield stamp
    yield from dates


def _distance(date: Stamp, clock: Column) -> tuple[int, bool, int]:
    """A time of day goes with the date whose heading is most like its own, or the one before."""
    (column,) = date.columns
    shared = set(re.findall(r"\w+", column.words)) & set(re.findall(r"\w+", clock.words))
    likeness = len(shared) + (date.role is not None and date.role == _role(clock))
    return -likeness, column.position > clock.position, abs(column.position - clock.position)


def _months(columns: Sequence[Column], order: str) -> Iterator[Stamp]:
    for column in columns:
        if column.looks_like(_MONTH) and not _NO_MONTH.search(column.words):
            clock_ms = clock_times(periods(column.text, order) + "-01", order)["clock_ms"]
            if mostly(clock_ms, column.text):
                yield Stamp((column,), column.text, order, clock_ms, "period")


def _are_bounds(start: Stamp, end: Stamp) -> bool:
    """Whether the rows are sessions, or most end where another starts or a tick before that.

    Bills of 22 April and 21 May that are due on 13 May and 11 June are neither.
    """
    is_backward = 2 * (end.clock_ms < start.clock_ms).sum() > len(end.clock_ms)
    offsets_ms = {stated_offset_ms([stamp.name]) for stamp in (start, end)}
    if is_backward or len(offsets_ms) > 1:  # 09:00 UTC beside 10:00 local
        return False
    starts_ms, ends_ms = (stamp.clock_ms.drop_nulls().unique() for stamp in (start, end))
    are_dates = (starts_ms % DAY_MS == 0).all() or (ends_ms % DAY_MS == 0).all()
    lengths_ms = (end.clock_ms - start.clock_ms).drop_nulls().unique()
    if not are_dates and 2 * (lengths_ms > 10 * MINUTE_MS).sum() > max(len(starts_ms), 2):
        return True
    ticks_ms = (0, DAY_MS) if are_dates else (0, 1, 1000, MINUTE_MS)
    met = max((ends_ms + tick_ms).is_in(starts_ms.implode()).sum() for tick_ms in ticks_ms)
    return 2 * met > len(ends_ms) - 1


def _is_an_end(stamp: Stamp, calendar: Calendar) -> bool:
    # Midnight is that of the offset in the text. For times in UTC it may be the user's, or UTC's.
    written = clock_times(stamp.text.str.replace(_OFFSET, "$1"), stamp.order).drop_nulls("clock_ms")
    written_ms = written["clock_ms"].unique().sort()
    clocks_ms = written_ms
    if written["utc"].all():
        clocks_ms = written_ms + pl.Series(calendar.zone.offsets_at(written_ms.to_numpy()))
    gaps_ms = written_ms.diff().drop_nulls()
    if len(gaps_ms) and (gaps_ms > 7 * DAY_MS).all():  # a bill is dated after its period
        days = (c.cast(pl.Datetime("ms")).cast(pl.String) for c in (clocks_ms, written_ms))
        return not any((day.str.slice(8, 2) == "01").all() for day in days)
    if (clocks_ms % MINUTE_MS != 0).any():  # a logger writes the time after it has counted
        return True
    # Ends run from 00:30 to midnight, and starts from midnight to 23:30.
    for times_ms in (clocks_ms, written_ms):
        if times_ms[0] % DAY_MS == 0 or times_ms[-1] % DAY_MS == 0:
            return bool(times_ms[0] % DAY_MS)
    return bool(len(gaps_ms) and clocks_ms[0] % HOUR_MS == gaps_ms[0])
