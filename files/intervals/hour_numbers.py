"""Reads an end that is a date and the number of an hour: 1 to 24, or to 23 or 25."""

import polars as pl

from meterstream.files.cells.dates import at_offset, clock_times
from meterstream.files.cells.local_times import instants
from meterstream.files.intervals.times import End
from meterstream.files.sheets import LINE
from meterstream.metering.calendar import DAY_MS, HOUR_MS, Calendar
from meterstream.metering.errors import BadInputError

_NUMBERED = r"^(?<date>.+) (?:(?<hour>[0-9]{1,3})|25:00(?::00)?)$"


def with_numbered_hours(
    times: pl.DataFrame,
    cells: pl.DataFrame,
    offset_ms: int | None,
    order: str | None,
    calendar: Calendar,
    origin_prefix: str,
) -> pl.DataFrame:
    """Fill in the `interval_times` of such ends. Hour 3 is the third hour after midnight."""
    if not times["at_ms"].has_nulls():
        return times
    unread = cells.select(pl.when(times["at_ms"].is_null()).then("end")).to_series()
    texts = unread.drop_nulls().unique()
    parts = texts.str.extract_groups(_NUMBERED).struct.unnest()
    dates = clock_times(parts["date"], order)

    def midnight_ms(later_ms: int) -> pl.Series:
        clock_ms = pl.when("bare").then(pl.col("clock_ms") + later_ms)
        midnights = dates.select(clock_ms=clock_ms, utc=False, bare=False)
        return instants(at_offset(midnights, offset_ms), calendar)["at_ms"]

    days = pl.DataFrame(
        {
            "end": texts,
            "hour": parts["hour"].cast(pl.Int64),
            "date_ms": dates["clock_ms"],
            "midnight_ms": midnight_ms(0),
            "hours": (midnight_ms(DAY_MS) - midnight_ms(0)) // HOUR_MS,
        }
    )
    rows = cells.select(LINE, "end").join(days, on="end", how="left", maintain_order="left")
    hour, hours = pl.col("hour"), pl.col("hours")
    outside = rows.filter(hours.is_not_null() & ~hour.is_between(1, hours))
    for line, text, most in outside.select(LINE, "end", hours).head(1).iter_rows():
        raise BadInputError(
            f"{origin_prefix}{line}: {text[:80]!r} is not one of that day's hours, which are "
            f"numbered 1 to {most}. Check --timezone, or write the time of day, such as 14:00"
        )
    is_25 = hour.is_null() & (hours == 25)
    end_ms = pl.col("midnight_ms") + HOUR_MS * pl.when(is_25).then(25).otherwise(hour)
    found = rows.select(
        start_ms=pl.when(hour.is_not_null()).then(end_ms - HOUR_MS),
        at_ms=end_ms,
        end_clock_ms=pl.when(is_25).then(pl.col("date_ms") + DAY_MS),
        end_kind=pl.when(is_25).then(pl.lit(End.HOUR_25, pl.Int8)),
    )
    return times.with_columns(column.fill_null(times[column.name]) for column in found)
