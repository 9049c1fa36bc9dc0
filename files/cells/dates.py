"""Parses dates and times as people write them.

The result is a *clock time*, `clock_ms`: what the clock showed, as milliseconds since 1970.
`local_times.py` turns a local clock time into an instant.
"""

import polars as pl

from meterstream.files.cells.conventions import Convention
from meterstream.files.options import ReadOptions
from meterstream.files.sheets import LINE, Sheet, trimmed
from meterstream.metering.calendar import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS

_WEEKDAY = r"(?i:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Za-z]*[.,]* "
_NUMERIC_DATE = rf"^[\s=\"]*(?:{_WEEKDAY})?(?:[0-9]{{1,2}}[-./, ]+){{2}}(?:[0-9]{{4}}|[0-9]{{2}})"
_FRACTION = r"(?:[.,](?<fraction>[0-9]+))?"
_ZONE = (
    r"(?: ?(?<zone>Z|UTC|GMT|CES?T)?"
    r"(?:(?<sign>[+-])(?<hours>[01]?[0-9]):?(?<minutes>[0-5][0-9])?)?)(?:\[[A-Z_/]+\])?"
)
O_CLOCK = r"(?i:UHR|UUR|HRS?|H)\.?"
_MOMENT = (
    r"^(?<date>.+?)(?:(?:T|,? |_)(?<hour>[0-9]{1,2})[:.](?<minute>[0-5][0-9])"
    rf"(?:[:.](?<second>[0-5][0-9]){_FRACTION})?(?: ?(?<half>[AP])\.?M\.?| ?{O_CLOCK})?"
    rf"{_ZONE})?$"
)
_TIME_OF_DAY = (
    r"^\s*[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?"
    rf"\s*(?i:[AP]\.?M\.?|{O_CLOCK})?\s*$"
)
_DOTTED_DATE = r"[0-9]\.[0-9]{1,2}\.[0-9]{4}"
_COMPACT = r"^((?:19|20)[0-9]{6})T?([0-9]{2})([0-9]{2})([0-9]{2})?([Z+-].*)?$"
# Billing systems write the last day of 9999 for "no end".
_NEVER = r"^(?:9999[-./]?12[-./]?31|(?:31[-./]12|12[-./]31)[-./]9999)(?:$|[T ])"
_YEAR_1000_MS = -30_610_224_000_000
_SERIAL_OF_1970 = 25_569  # spreadsheets count days from 1899-12-30


def date_convention(options: ReadOptions) -> Convention:
    question = (
        "{}: the file's dates do not show whether {!r} has the day or the month first; "
        "say which with --date-order dmy or --date-order mdy (or ymd)"
    )
    return Convention(question, options.date_order)


def learn_date_order(convention: Convention, dates: pl.DataFrame, sheet: Sheet) -> bool:
    """Count the votes of `dates`, which has the columns `LINE` and `text`.

    If nothing votes, 08.03.2025 in a file with semicolons has the day first, as in every country
    that writes such files. Returns whether any date has dots, which hints at decimal commas.
    """
    text = pl.col("text")
    dates = dates.filter(text.str.contains(_NUMERIC_DATE))
    if dates.is_empty():
        return False
    dates = dates.select(LINE, text.str.extract(_NUMERIC_DATE, 0))
    distinct = dates.group_by("text", maintain_order=True).agg(pl.first(LINE), rows=pl.len())
    dmy, mdy = (_date(text.str.replace("^[^0-9]*", ""), order) for order in ("dmy", "mdy"))
    maybe_ymd = _may_start_with_years(text)
    doubtful = distinct.filter(dmy.ne_missing(mdy) | maybe_ymd)
    convention.note_doubt(doubtful.select(LINE, "text"), sheet.origin_prefix)
    has_semicolons = sheet.traits.get("separator") == "semicolon"
    if has_semicolons and len(doubtful) and doubtful["text"].str.contains(_DOTTED_DATE).all():
        convention.default = "dmy"
    votes = distinct.select(
        dmy=pl.col("rows").filter(dmy.is_not_null() & mdy.is_null() & ~maybe_ymd).sum(),
        mdy=pl.col("rows").filter(mdy.is_not_null() & dmy.is_null() & ~maybe_ymd).sum(),
    )
    convention.votes.update(votes.row(0, named=True))
    return bool(distinct["text"].str.contains(r"[0-9]\.").any())


def clock_times(text: pl.Series, order: str | None) -> pl.DataFrame:
    """Parse a column into `clock_ms` (null if unreadable), `utc` and `bare` (a date with no time).

    `utc` is true if the value is an instant already: it has an offset or a zone, or is an integer.
    """
    if text.dtype.is_integer():
        return text.to_frame("clock_ms").with_columns(utc=True, bare=False)
    if isinstance(text.dtype, pl.Datetime):
        clock_ms = text.cast(pl.Datetime("ms", text.dtype.time_zone)).to_physical()
        is_zoned = text.dtype.time_zone is not None
        return clock_ms.to_frame("clock_ms").select(
            clock_ms=pl.when(pl.col("clock_ms") > _YEAR_1000_MS).then("clock_ms"),
            utc=pl.lit(is_zoned),
            bare=False,
        )
    # In a file sorted by time, thousands of consecutive rows have the same text. Parse it once.
    is_first = text.ne_missing(text.shift()).scatter(range(min(len(text), 1)), True)
    return _written_times(text.filter(is_first), order)[is_first.cum_sum() - 1]


def at_offset(times: pl.DataFrame, offset_ms: int | None) -> pl.DataFrame:
    """Put rows of `clock_times` at their heading's offset from UTC, unless they have their own."""
    if offset_ms is None:
        return times
    is_local = ~pl.col("utc") & ~pl.col("bare")
    return times.with_columns(
        pl.col("clock_ms") - offset_ms * is_local.cast(pl.Int64), utc=pl.col("utc") | is_local
    )


def stated_end(text: pl.Expr) -> pl.Expr:
    """The text of an end date, or null if it stands for no end."""
    return pl.when(~text.str.contains(_NEVER)).then(text)


def is_time_of_day(text: pl.Series) -> bool:
    """Whether a column's first cells are mostly times with no date, such as 23:30."""
    if text.dtype != pl.String or (first := text.head(100).drop_nulls()).is_empty():
        return False
    return 2 * first.str.contains(_TIME_OF_DAY).sum() > first.str.contains(r"\S").sum()


def _written_times(text: pl.Series, order: str | None) -> pl.DataFrame:
    if not text.count():  # most meters files state no time
        return text.cast(pl.Int64).to_frame("clock_ms").with_columns(utc=True, bare=False)
    times = _iso_times(text)
    unread = text.filter(times["clock_ms"].is_null()).drop_nulls().unique().to_frame("text")
    if unread.is_empty():
        return times
    others = text.to_frame("text").join(
        unread.hstack(_any_times(unread, order)), on="text", how="left", maintain_order="left"
    )
    return pl.select(
        pl.when(times["clock_ms"].is_null()).then(others[name]).otherwise(times[name]).alias(name)
        for name in times.columns
    )


def periods(text: pl.Series, order: str | None) -> pl.Series:
    """Parse months and days into `2026-07` or `2026-07-14`. Anything else gives null."""
    distinct = text.unique()
    name = _tidied(pl.col("text")).str.replace(r"[T ]0?0:00(:00(\.0+)?)?$", "")
    first_day = _first_match(
        _dashed(name) + "-01",
        {
            r"[0-9]{4}-[0-9]{1,2}-01": "%Y-%m-%d",
            r"[0-9]{1,2}-[0-9]{4}-01": "%m-%Y-%d",
            r"(?:19|20)[0-9]{4}-01": "%Y%m-%d",
            r"[A-Z]+-[0-9]{4}-01": "%B-%Y-%d",
            r"[A-Z]+-[0-9]{2}-01": "%B-%y-%d",
        },
    )
    iso = pl.coalesce(first_day.cast(pl.String).str.head(7), _date(name, order).cast(pl.String))
    names = distinct.to_frame("text").select(iso).to_series()
    return text.replace_strict(distinct, names, default=None, return_dtype=pl.String)


def _may_start_with_years(dates: pl.Expr) -> pl.Expr:
    """Whether two-digit dates could have the year first.

    25-05-13, 25-05-14 are more likely two days of 2025 than one day in each of two years.
    """
    first, second, last = (dates.str.extract_all("[0-9]+").list.get(n).cast(int) for n in range(3))
    last_varies_most = last.n_unique() > pl.max_horizontal(first.n_unique(), second.n_unique())
    first_is_recent = (last.max() < 16) & (first.min() >= 16) & (first.n_unique() <= 3)
    return (last.max() <= 31) & (last_varies_most | first_is_recent)


def _iso_times(text: pl.Series) -> pl.DataFrame:
    """Parse `2025-05-01T00:00:00`, with any fraction and offset after it. Other text gives null.

    A file has few distinct endings, so the slow regular expression sees each only once.
    """
    joint = "T" if "T" in next(iter(text.head(100).drop_nulls()), "T") else " "
    parts = text.to_frame("text").select(
        clock_ms=pl.col("text")
        .str.head(19)
        .str.to_datetime(f"%Y-%m-%d{joint}%H:%M:%S", time_unit="ms", strict=False, cache=False)
        .to_physical(),
        ending=pl.col("text").str.slice(19),
    )
    endings = parts.filter(pl.col("clock_ms").is_not_null()).select(pl.col("ending").unique())
    fields = pl.col("ending").str.extract_groups(f"^(?<whole>{_FRACTION}{_ZONE})$").struct.unnest()
    endings = endings.with_columns(fields).select(
        "ending", shift_ms=pl.when(pl.col("whole").is_not_null()).then(_shift_ms()), utc=_is_zoned()
    )
    if len(endings) == 1 and not parts["clock_ms"].has_nulls():
        parts = parts.with_columns(shift_ms=endings["shift_ms"].first(), utc=endings["utc"].first())
    else:
        parts = parts.join(endings, on="ending", how="left", maintain_order="left")
    clock_ms = pl.col("clock_ms") + pl.col("shift_ms").cast(pl.Int64)
    return parts.select(
        clock_ms=pl.when(clock_ms > _YEAR_1000_MS).then(clock_ms), utc="utc", bare=False
    )


def _any_times(texts: pl.DataFrame, order: str | None) -> pl.DataFrame:
    text = pl.col("text")
    compact = text.str.replace(_COMPACT, "${1}T${2}:${3}:${4}${5}").str.replace(":([Z+-]|$)", "$1")
    fields = (
        texts.select(_tidied(text))
        .with_columns(
            pl.when(text.str.contains(_COMPACT)).then(compact).otherwise(text).alias("text")
        )
        .with_columns(text.str.extract_groups(_MOMENT).struct.unnest())
    )
    days = fields.select(pl.col("date").unique()).with_columns(day=_date(pl.col("date"), order))
    fields = fields.join(days, on="date", how="left", maintain_order="left")
    written_ms = pl.col("day").cast(pl.Int64) * DAY_MS + _time_of_day_ms() + _shift_ms()

    number = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    is_serial = text.str.contains(r"^[0-9]{5}([.,][0-9]+)?$")
    serial_ms = ((number - _SERIAL_OF_1970) * 86_400).round().cast(
        pl.Int64, strict=False
    ) * SECOND_MS
    # Among serial numbers with a time of day, a whole one is midnight.
    whole_days = ~(is_serial & (serial_ms % DAY_MS != 0)).any()
    epoch_ms = _epoch_ms(text)
    return fields.select(
        clock_ms=pl.coalesce(written_ms, pl.when(is_serial).then(serial_ms), epoch_ms),
        utc=_is_zoned() | epoch_ms.is_not_null(),
        bare=(written_ms.is_not_null() & pl.col("hour").is_null()) | (is_serial & whole_days),
    )


def _epoch_ms(text: pl.Expr) -> pl.Expr:
    """Seconds, milli-, micro- or nanoseconds since 1970, told apart by their count of digits."""
    whole = text.str.extract(r"^(0|[0-9]{9,10}|[0-9]{13}|[0-9]{16}|[0-9]{19})(?:[.,][0-9]+)?$")
    fraction = text.str.extract(r"[.,]([0-9]+)$").fill_null("")
    return (whole.str.pad_start(10, "0") + fraction + "000").str.head(13).cast(pl.Int64)


def _tidied(text: pl.Expr) -> pl.Expr:
    words = trimmed(text).str.head(100).str.normalize("NFKC").str.to_uppercase()
    return words.str.replace_all(r"\s+", " ").str.replace(f"^{_WEEKDAY}", "")


def _dashed(date: pl.Expr) -> pl.Expr:
    bare = date.str.replace(r"([0-9])(?:ST|ND|RD|TH)\b", "$1").str.replace(r"SEPT\b", "SEP")
    return bare.str.replace_all(r"[-./, ]+", "-").str.strip_chars_end("-")


def _date(date: pl.Expr, order: str | None) -> pl.Expr:
    if order is None:
        return pl.when(_date(date, "dmy") == _date(date, "mdy")).then(_date(date, "dmy"))
    two = "[0-9]{1,2}"
    day_and_month = "%m-%d" if order == "mdy" else "%d-%m"
    return _first_match(
        _dashed(date),
        {
            f"[12][0-9]{{3}}-{two}-{two}": "%Y-%m-%d",
            "[12][0-9]{7}": "%Y%m%d",
            f"{two}-{two}-[12][0-9]{{3}}": f"{day_and_month}-%Y",
            f"{two}-{two}-[0-9]{{2}}": "%y-%m-%d" if order == "ymd" else f"{day_and_month}-%y",
            f"{two}-[A-Z]+-[12][0-9]{{3}}": "%d-%B-%Y",
            f"{two}-[A-Z]+-[0-9]{{2}}": "%y-%B-%d" if order == "ymd" else "%d-%B-%y",
            f"[A-Z]+-{two}-[12][0-9]{{3}}": "%B-%d-%Y",
            f"[12][0-9]{{3}}-[A-Z]+-{two}": "%Y-%B-%d",
        },
    )


def _first_match(text: pl.Expr, formats: dict[str, str]) -> pl.Expr:
    """Parse by the format whose pattern matches. Without the patterns, `%Y` would accept 25."""
    return pl.coalesce(
        pl.when(text.str.contains(f"^{shape}$")).then(text).str.to_date(time_format, strict=False)
        for shape, time_format in formats.items()
    )


def _number(name: str) -> pl.Expr:
    return pl.col(name).cast(pl.Int64).fill_null(0)


def _time_of_day_ms() -> pl.Expr:
    half, hour = pl.col("half"), _number("hour")
    hours = (
        pl.when(half.is_null())
        .then(hour)
        .when(hour <= 12)
        .then(hour % 12 + (half == "P").cast(pl.Int64) * 12)
    )
    elapsed_ms = hours * HOUR_MS + _number("minute") * MINUTE_MS + _number("second") * SECOND_MS
    return pl.when(elapsed_ms <= DAY_MS).then(elapsed_ms)  # 24:00 ends the day


def _shift_ms() -> pl.Expr:
    """The fraction of a second, less the offset from UTC."""
    fraction_ms = (pl.col("fraction").fill_null("") + "000").str.head(3).cast(pl.Int64)
    sign = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    named_hours = pl.col("zone").replace_strict({"CET": 1, "CEST": 2}, default=0).fill_null(0)
    stated_ms = sign * (_number("hours") * HOUR_MS + _number("minutes") * MINUTE_MS)
    return fraction_ms - pl.when(pl.col("sign").is_null()).then(named_hours * HOUR_MS).otherwise(
        stated_ms
    )


def _is_zoned() -> pl.Expr:
    return pl.col("zone").is_not_null() | pl.col("sign").is_not_null()
