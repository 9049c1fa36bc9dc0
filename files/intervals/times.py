"""Parses an interval's start and end from its own row."""

from collections.abc import Mapping
from enum import IntEnum

import polars as pl

from meterstream.files.cells.dates import O_CLOCK, at_offset, clock_times, is_time_of_day
from meterstream.files.cells.local_times import instants
from meterstream.metering.calendar import DAY_MS, MINUTE_MS, Calendar
from meterstream.metering.inputs import READINGS


class End(IntEnum):
    """An end whose meaning only the other rows of its series show: see `unclear_ends.py`."""

    CLEAR = 0
    MIDNIGHT = 1  # 00:00 beside a date, with no start: that date's first or last instant
    LAST_MINUTE = 2  # 23:59, which may stand for 24:00
    SAME_AS_START = 3  # 06:00 to 06:00: a day or a minute
    HOUR_25 = 4  # 25:00, so that its day's other times are not the clock's


# `UNPLACED` holds intervals as their own rows give them, for `placing.py` to complete. `start_ms`
# or `at_ms` may be null, and a time that the clock showed twice is at its first occurrence.
TIMES = {
    "start_clock_ms": pl.Int64(),  # the local clock time. Null for UTC or a stated offset
    "end_clock_ms": pl.Int64(),
    "ends_on_date": pl.Boolean(),  # the end is a date with no time
    "end_kind": pl.Int8(),  # an `End`
}
UNPLACED = pl.Schema({**READINGS, **TIMES})

_CLOCK = r"([0-9]{1,2}):([0-9]{2})$"
_RANGE = (
    r"^(?<start>.* [0-9]{1,2}:[0-9]{2})(?<dash> ?[-\u2013] ?)(?<end>[0-9]{1,2}:[0-9]{2})"
    rf"\s*(?:{O_CLOCK})?\s*$"
)
_DATE = r"[0-9]{1,4}[-./][0-9]{1,2}[-./][0-9]{1,4}"
_DATED_RANGE = rf"^\s*(?<start>{_DATE}.*?) ?(?:[-\u2013/]|to|bis) ?(?<end>{_DATE}.*)$"


def interval_times(
    cells: pl.DataFrame,
    offsets_ms: Mapping[str, int | None],
    order: str | None,
    calendar: Calendar,
    is_end_joined: bool,
) -> pl.DataFrame:
    """`start_ms`, `at_ms` and `TIMES`.

    `offsets_ms` has the offset from UTC that each key's heading states. `is_end_joined` says that
    the end's date and time come from two columns.
    """
    absent = pl.repeat(None, len(cells), dtype=pl.Int64, eager=True)
    start_text, end_text = (cells.get_column(key, default=absent) for key in ("start", "end"))
    # `Start (UTC),End` states the offset of both.
    stated_ms = [ms for key in ("start", "end") if (ms := offsets_ms.get(key)) is not None]
    start_offset_ms, end_offset_ms = (stated_ms[0], stated_ms[-1]) if stated_ms else (None, None)
    if "end" not in cells or "start" not in cells:
        start_text, end_text = (
            _range(start_text, order, calendar)
            or _range(end_text, order, calendar)
            or (start_text, end_text)
        )
    start = at_offset(clock_times(start_text, order), start_offset_ms)
    start = start.hstack(instants(start, calendar))
    if is_dateless := is_time_of_day(end_text):
        end, end_offset_ms = _next_on_the_clock(start, end_text, start_offset_ms), start_offset_ms
    else:
        end = at_offset(clock_times(end_text, order), end_offset_ms)
    end_of_day_ms = (end["clock_ms"] + (end_offset_ms or 0)) % DAY_MS
    is_last = (end_of_day_ms >= DAY_MS - MINUTE_MS).fill_null(False)
    kind = pl.lit(is_last.cast(pl.Int8) * End.LAST_MINUTE.value)
    if is_dateless:
        is_same = (end["clock_ms"] - start["clock_ms"]) % DAY_MS == 0
        kind = pl.when(is_same).then(End.SAME_AS_START).otherwise(kind)
    elif is_end_joined:
        is_midnight = (end_of_day_ms == 0) & ~end["bare"] & start["clock_ms"].is_null()
        kind = pl.when(is_midnight).then(End.MIDNIGHT).otherwise(kind)
    times = start.select(start_ms="at_ms").with_columns(
        instants(end, calendar)["at_ms"],
        ends_on_date=end["bare"].fill_null(False),
        end_kind=kind.cast(pl.Int8),
    )
    local_clock = pl.when(~pl.col("utc") & ~pl.col("bare")).then("clock_ms")
    return times.with_columns(
        pl.lit(None, pl.Int64).alias(name)
        if calendar.timezone == "UTC" or side["utc"].all()
        else side.select(local_clock.alias(name)).to_series()
        for name, side in (("start_clock_ms", start), ("end_clock_ms", end))
    )


def _range(
    text: pl.Series, order: str | None, calendar: Calendar
) -> tuple[pl.Series, pl.Series] | None:
    """Split cells such as `2025-05-13 00:00-00:15`. None if `-00:15` is an offset from UTC."""
    if text.dtype != pl.String:
        return None
    if text.head(200).str.contains(_DATED_RANGE).any():
        parts = text.str.extract_groups(_DATED_RANGE).struct.unnest()
        return parts["start"], parts["end"]
    if not text.head(200).str.contains(_RANGE).any():
        return None
    parts = text.str.extract_groups(_RANGE).struct.unnest()
    is_range = _are_ranges(parts.drop_nulls().unique(maintain_order=True), order, calendar)
    return (parts["start"], parts["end"]) if is_range else None


def _are_ranges(parts: pl.DataFrame, order: str | None, calendar: Calendar) -> bool:
    """Whether the text after the dash is an end time, and not an offset.

    An offset is at most 12 hours, and occurs with many start times. An end occurs with only one.
    """

    def minutes(name: str) -> pl.Expr:
        hour, minute = (pl.col(name).str.extract(_CLOCK, n).cast(pl.Int64) for n in (1, 2))
        return (60 * hour + minute).alias(name)

    pairs = parts.select(minutes("start"), minutes("end")).unique()
    if (parts["dash"] != "-").any() or (pairs["end"] > 12 * 60).any():
        return True
    if pairs["start"].n_unique() > 1:
        return 2 * len(pairs) < 3 * pairs["end"].n_unique()
    # With only one start time, it must give a short interval and not be the zone's own offset.
    start_minute, end_minute = pairs.row(0)
    clock_ms = clock_times(parts["start"].head(1), order)["clock_ms"].fill_null(0).to_numpy()
    is_local = (
        calendar.zone.offsets_at(clock_ms + end_minute * MINUTE_MS) == -end_minute * MINUTE_MS
    ).all()
    return len(pairs) == 1 and 0 < (end_minute - start_minute) % (24 * 60) <= 60 and not is_local


def _next_on_the_clock(
    start: pl.DataFrame, end_text: pl.Series, offset_ms: int | None
) -> pl.DataFrame:
    """Date an end that is only a time of day: 23:30 to 00:00 ends on the next day.

    If the start has an offset, the end is unreadable, since its own offset is unknown.
    """
    start_ms, end_ms = pl.col("clock_ms"), pl.col("end_ms")
    time_of_day_ms = clock_times("1970-01-01 " + end_text.str.strip_chars(), None)["clock_ms"]
    # In the repeated hour, 02:45 to 02:00 is a quarter of an hour.
    is_next_day = end_ms + pl.col("repeat_ms").fill_null(0) <= start_ms
    midnight_ms = start_ms - (start_ms + (offset_ms or 0)) % DAY_MS
    return start.with_columns(end_ms=midnight_ms + time_of_day_ms).select(
        clock_ms=pl.when(~pl.col("utc") | (offset_ms is not None)).then(
            end_ms + DAY_MS * is_next_day.cast(pl.Int64)
        ),
        utc="utc",
        bare=False,
    )
