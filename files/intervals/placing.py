"""Gives each interval its exact start and end, with the help of the other rows of its file."""

from collections.abc import Iterable

import polars as pl

from meterstream.files.intervals.clock_changes import across_changes
from meterstream.files.intervals.lengths import Side, day_of_month, with_other_time
from meterstream.files.intervals.unclear_ends import (
    GRID_MS,
    with_closing_midnights,
    with_counted_hours,
    with_minutes_ended,
    with_single_minutes,
    with_whole_days,
)
from meterstream.files.options import ReadOptions
from meterstream.metering.calendar import DAY_MS, MINUTE_MS, SECOND_MS, Calendar, Duration
from meterstream.metering.errors import BadInputError
from meterstream.metering.inputs import READINGS, SERIES, Inputs, Reason
from meterstream.metering.intervals import INTERVAL_DETAILS, screened_intervals, shifted_ms
from meterstream.metering.screening import as_rejected

_LONGEST = Duration(months=36)
_TICKS_MS = {"not_last_ms": 1, "not_last_second": SECOND_MS, "not_last_minute": MINUTE_MS}
_IS_DATED = pl.col("ends_on_date") & pl.col("start_ms").is_not_null()
_UNBOUNDED = {
    "start_ms": "no later row shows when this interval ends, and its series has no usual step",
    "at_ms": "no earlier row shows when this interval starts, and its series has no usual step",
}
_WAY_OUT = ". To count it, give both its times, or a length with --interval"


def stated_length(options: ReadOptions) -> Duration | None:
    length = Duration.parse(options.interval) if options.interval else None
    if length and not 0 < length.longest_ms <= _LONGEST.longest_ms:
        raise BadInputError(f"--interval must be from 1s to {_LONGEST}, not {options.interval}")
    return length


def placed(
    intervals: pl.DataFrame,
    length: Duration | None,
    calendar: Calendar,
    votes: pl.DataFrame | None = None,
) -> Inputs:
    """Turn rows of `UNPLACED` into readings. `length` is for those that have only one time.

    If the rows are only part of their files, pass the `end_votes` of the whole files.
    """
    if intervals.is_empty():
        return Inputs()
    rows, skipped = _at_instants(intervals, length, calendar)
    rejected = [as_rejected(skipped.with_columns(at_ms=pl.coalesce("start_ms", "at_ms")), calendar)]
    votes = _end_votes(rows, calendar) if votes is None else votes
    if length and length.longest_ms < GRID_MS:  # then 00:04 and 23:59 are ordinary ends
        rows = _with_last_minutes(rows, votes.with_columns(not_last_minute=1))
    else:
        rows = with_whole_days(_with_last_minutes(rows, votes))
    rows = _with_inclusive_dates(rows, votes, calendar)
    sides: tuple[tuple[Side, Side], ...] = (("start_ms", "at_ms"), ("at_ms", "start_ms"))
    for side, other in sides:
        if rows[other].has_nulls():
            rows = _completed(rows, side, other, length, calendar)
            unbounded = rows.filter(pl.col(other).is_null()).with_columns(
                at_ms=side,
                reason=pl.lit(Reason.MISSING_FIELD.value),
                detail=pl.lit(_UNBOUNDED[side] + _WAY_OUT),
            )
            rejected.append(as_rejected(unbounded, calendar))
            rows = rows.drop_nulls(other) if len(unbounded) else rows
    rows = screened_intervals(rows.select(READINGS.names()))
    if rows["reason"].count():
        details = {reason.value: detail for reason, detail in INTERVAL_DETAILS.items()}
        bad = rows.drop_nulls("reason").with_columns(detail=pl.col("reason").replace(details))
        rejected.append(as_rejected(bad, calendar))
        rows = rows.filter(pl.col("reason").is_null())
    return Inputs(readings=rows.select(READINGS.names()), dead_letters=pl.concat(rejected))


def end_votes(intervals: pl.DataFrame, calendar: Calendar) -> pl.DataFrame:
    """Count, for each file, the evidence on how it writes an interval's end.

    An end may be exclusive, or name the last minute, second, millisecond or day inside the
    interval.
    """
    return _end_votes(_at_instants(intervals, None, calendar)[0], calendar)


def summed_votes(parts: Iterable[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(parts).group_by("origin_prefix").sum()


def _at_instants(
    intervals: pl.DataFrame, length: Duration | None, calendar: Calendar
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """`across_changes`, once it is clear which day and hour each end means."""
    rows = with_counted_hours(with_closing_midnights(intervals, calendar))
    rows, skipped = across_changes(with_single_minutes(rows, length), calendar)
    return with_minutes_ended(rows), skipped


def _completed(
    rows: pl.DataFrame, side: Side, other: Side, length: Duration | None, calendar: Calendar
) -> pl.DataFrame:
    if not rows[other].count():
        return with_other_time(rows, side, length, calendar)
    # A series' rows that have both times still show its step.
    matters = rows.select(pl.col(other).is_null().any().over(SERIES) & pl.col(side).is_not_null())
    some = with_other_time(rows.filter(matters.to_series()), side, length, calendar)
    return pl.concat([rows.filter(~matters.to_series()), some])


def _end_votes(rows: pl.DataFrame, calendar: Calendar) -> pl.DataFrame:
    starts_on_grid = (pl.col("start_ms") % GRID_MS == 0).fill_null(True)
    against = {
        name: (~(((pl.col("at_ms") + tick_ms) % GRID_MS == 0) & starts_on_grid)).cast(int).sum()
        for name, tick_ms in _TICKS_MS.items()
    }
    ticks = rows.group_by("origin_prefix").agg(**against)
    inclusive = _inclusive_votes(rows, calendar).group_by("origin_prefix").sum()
    return ticks.join(inclusive, on="origin_prefix", how="left").fill_null(0)


def _of_file(votes: pl.DataFrame, value: pl.Expr) -> pl.Expr:
    values = votes.select(value).to_series()
    return pl.col("origin_prefix").replace_strict(votes["origin_prefix"], values)


def _with_last_minutes(rows: pl.DataFrame, votes: pl.DataFrame) -> pl.DataFrame:
    """Make the ends exclusive in a file whose ends are all like 00:04 or 23:59:59."""
    if (rows["at_ms"] % GRID_MS == 0).all():
        return rows
    tick_ms = pl.coalesce(*(pl.when(pl.col(n) == 0).then(ms) for n, ms in _TICKS_MS.items()), 0)
    return rows.with_columns(pl.col("at_ms") + _of_file(votes, tick_ms))


def _inclusive_votes(rows: pl.DataFrame, calendar: Calendar) -> pl.DataFrame:
    """Vote on whether end dates are inclusive (1) or not (-1), by where the next period starts."""
    dated = rows.filter(_IS_DATED)
    if dated.is_empty():
        return dated.select("origin_prefix", inclusive="at_ms")
    after_ms = shifted_ms(dated["at_ms"].to_numpy(), Duration(ms=DAY_MS), 1, calendar)
    starts = rows.select(*SERIES, stamp_ms="start_ms").unique().with_columns(found=True)

    def starts_another(stamps_ms: pl.Series) -> pl.Expr:
        stamps = dated.select(*SERIES, stamp_ms=stamps_ms)
        joined = stamps.join(starts, on=stamps.columns, how="left", maintain_order="left")
        return pl.lit(joined["found"].is_not_null())

    vote = (
        pl.when(pl.col("start_ms") == pl.col("at_ms"))
        .then(1)
        .when(starts_another(dated["at_ms"]))
        .then(-1)
        .otherwise(starts_another(pl.Series(after_ms)).cast(pl.Int32))
    )
    return dated.select("origin_prefix", inclusive=vote.cast(pl.Int64))


def _with_inclusive_dates(
    rows: pl.DataFrame, votes: pl.DataFrame, calendar: Calendar
) -> pl.DataFrame:
    """Move inclusive end dates on by a day, as in 1 to 31 January, then 1 to 28 February."""
    dated = rows.filter(_IS_DATED)
    if dated.is_empty():
        return rows
    start_ms, end_ms = dated["start_ms"].to_numpy(), dated["at_ms"].to_numpy()
    after_ms = shifted_ms(end_ms, Duration(ms=DAY_MS), 1, calendar)
    lead = _of_file(votes, pl.col("inclusive"))
    makes_whole_months = day_of_month(start_ms, calendar) == day_of_month(after_ms, calendar)
    is_inclusive = (lead > 0) | ((lead == 0) & pl.Series(makes_whole_months))
    dated = dated.with_columns(
        at_ms=pl.when(is_inclusive).then(pl.Series(after_ms)).otherwise("at_ms")
    )
    return pl.concat([rows.filter(~_IS_DATED), dated])
