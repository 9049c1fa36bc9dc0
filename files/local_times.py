"""From clock times to instants, across the hours that a clock change repeats or skips."""

import polars as pl

from meterstream.metering.calendar import DAY_MS, HOUR_MS, MINUTE_MS, QUARTER_HOUR_MS, Calendar
from meterstream.metering.inputs import READINGS, SERIES

# A reading at a clock change. `repeat_ms` is how much later the clock shows that time again,
# and 0 if it never showed it at all.
UNDECIDED = pl.Schema({**READINGS, "repeat_ms": pl.Int64()})


def instants(times: pl.DataFrame, calendar: Calendar) -> pl.DataFrame:
    """`at_ms` and `repeat_ms` for rows of `dates.clock_times`. A bare date is its day's start.

    A repeated time is put in its first pass, and a skipped one as if the clock had not changed.
    `repeat_ms` is null for all others.
    """
    clock_ms, bare = pl.col("clock_ms"), pl.col("bare")
    if (calendar.timezone == "UTC" and not times["bare"].any()) or times["utc"].all():
        return times.select(at_ms=clock_ms, repeat_ms=pl.lit(None, pl.Int64))
    start_ms = calendar.day_start.hour * HOUR_MS + calendar.day_start.minute * MINUTE_MS
    times = times.with_columns(clock_ms + bare.cast(pl.Int64) * start_ms)

    def zoned(clock_ms: pl.Expr, which: str) -> pl.Expr:
        naive = clock_ms.cast(pl.Datetime("ms")).dt
        return naive.replace_time_zone(
            calendar.timezone, ambiguous=pl.lit(which), non_existent="null"
        ).to_physical()

    # Offsets change only on the minute, and minutes are fewer than rows.
    minute_ms = clock_ms // MINUTE_MS * MINUTE_MS
    first, last = pl.col("first"), pl.col("last")
    minutes = (
        times.select(minute_ms.unique())
        .with_columns(first=zoned(clock_ms, "earliest"), last=zoned(clock_ms, "latest"))
        .select(
            minute_ms=clock_ms,
            offset_ms=clock_ms - first.fill_null(zoned(clock_ms - DAY_MS, "latest") + DAY_MS),
            repeat_ms=pl.when(first.is_null()).then(0).when(last > first).then(last - first),
        )
    )
    rows = times.with_columns(minute_ms=minute_ms)
    return rows.join(minutes, on="minute_ms", how="left", maintain_order="left").select(
        at_ms=pl.when("utc").then(clock_ms).otherwise(clock_ms - pl.col("offset_ms")),
        repeat_ms=pl.when(~pl.col("utc") & ~bare & clock_ms.is_not_null()).then("repeat_ms"),
    )


def decided(undecided: pl.DataFrame, others: pl.DataFrame, calendar: Calendar) -> pl.DataFrame:
    """Rows of `UNDECIDED` as `READINGS`, in the same order. `others` are the remaining readings."""
    if undecided.is_empty():
        return READINGS.to_frame()
    at_ms, index = pl.col("at_ms"), pl.col("index_micro")
    quarter_ms = at_ms // QUARTER_HOUR_MS * QUARTER_HOUR_MS
    quarters = undecided.select(quarter_ms.unique()).to_series()
    changes = {quarter: _change_ms(quarter, calendar) for quarter in quarters}
    rows = undecided.with_columns(
        change_ms=quarter_ms.replace_strict(changes, return_dtype=pl.Int64)
    )
    hour = (*SERIES, "change_ms")

    # The second pass, if the same or a later clock time in that hour shows a lower index.
    rows = rows.with_columns(lowest=index.min().over(*SERIES, "at_ms"))
    lowest_from_here = pl.col("lowest").cum_min(reverse=True).over(hour, order_by="at_ms")
    repeated_ms = at_ms + pl.col("repeat_ms") * (lowest_from_here < index).cast(pl.Int64)

    # A clock that never changed shows the skipped hour and then the next, and both would fall on
    # the same instants. The skipped hour is then pressed into the seconds before the change.
    change_ms = pl.col("change_ms")
    skips = rows.filter(pl.col("repeat_ms") == 0)["change_ms"].unique()
    following = [
        others.select(*SERIES, "at_ms")
        .filter(at_ms.is_between(skip_ms, skip_ms + 2 * HOUR_MS))
        .group_by(SERIES)
        .agg(next_ms=at_ms.min(), change_ms=pl.lit(skip_ms, pl.Int64))
        for skip_ms in skips
    ]
    if following:
        rows = rows.join(pl.concat(following), on=hour, how="left", maintain_order="left")
        overtaken = pl.col("next_ms") <= at_ms.max().over(hour)
        pressed_ms = change_ms + (at_ms - change_ms - 2 * HOUR_MS) // 1000
        repeated_ms = pl.when(overtaken).then(pressed_ms).otherwise(repeated_ms)
    return rows.with_columns(at_ms=repeated_ms).select(READINGS.names())


def _change_ms(near_ms: int, calendar: Calendar) -> int:
    """The first quarter hour on the new offset, for a change within a day of this quarter hour."""
    quarters = range(near_ms - DAY_MS, near_ms + DAY_MS, QUARTER_HOUR_MS)
    old = calendar.local(quarters[0]).utcoffset()
    return next((at for at in quarters if calendar.local(at).utcoffset() != old), near_ms)
