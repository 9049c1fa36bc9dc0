"""Gives each interval its start and its end, by the other intervals of its series."""

import polars as pl

from meterstream.files.intervals.clock_changes import across_changes
from meterstream.files.intervals.lengths import Side, day_of_month, with_other_time
from meterstream.files.options import ReadOptions
from meterstream.metering.calendar import DAY_MS, MINUTE_MS, SECOND_MS, Calendar, Duration
from meterstream.metering.errors import BadInputError
from meterstream.metering.inputs import READINGS, SERIES, Inputs, Reason
from meterstream.metering.intervals import INTERVAL_DETAILS, screened_intervals, shifted_ms
from meterstream.metering.screening import as_rejected

_LONGEST = Duration(months=36)
_UNBOUNDED = {
    "start_ms": "no later row shows when this interval ends, and its series has no usual step",
    "at_ms": "no earlier row shows when this interval starts, and its series has no usual step",
}
_WAY_OUT = ". To book it, give both its times, or a length with --interval"


def stated_length(options: ReadOptions) -> Duration | None:
    length = Duration.parse(options.interval) if options.interval else None
    if length and not 0 < length.longest_ms <= _LONGEST.longest_ms:
        raise BadInputError(f"--interval must be from 1s to {_LONGEST}, not {options.interval}")
    return length


def placed(intervals: pl.DataFrame, length: Duration | None, calendar: Calendar) -> Inputs:
    """Rows of `UNPLACED` as readings. `length` is for those that have only one time."""
    if intervals.is_empty():
        return Inputs()
    rows, skipped = across_changes(intervals, calendar)
    rejected = [as_rejected(skipped.with_columns(at_ms=pl.coalesce("start_ms", "at_ms")), calendar)]
    rows = _with_inclusive_dates(_with_last_minutes(rows), calendar)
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
    return Inputs(readings=rows.select(READINGS.names()), set_aside=pl.concat(rejected))


def _completed(
    rows: pl.DataFrame, side: Side, other: Side, length: Duration | None, calendar: Calendar
) -> pl.DataFrame:
    if not rows[other].count():
        return with_other_time(rows, side, length, calendar)
    # A series' rows that have both times still show its step.
    matters = rows.select(pl.col(other).is_null().any().over(SERIES) & pl.col(side).is_not_null())
    some = with_other_time(rows.filter(matters.to_series()), side, length, calendar)
    return pl.concat([rows.filter(~matters.to_series()), some])


def _with_last_minutes(rows: pl.DataFrame) -> pl.DataFrame:
    """A file whose ends are all like 00:04 or 23:59:59 names the last minute or second inside."""
    end_ms, grid_ms = pl.col("at_ms"), 5 * MINUTE_MS
    if (rows["at_ms"] % grid_ms == 0).all():
        return rows
    starts_on_grid = (pl.col("start_ms") % grid_ms == 0).fill_null(True)
    for tick_ms in (1, SECOND_MS, MINUTE_MS):
        is_inside = (
            (((end_ms + tick_ms) % grid_ms == 0) & starts_on_grid).all().over("origin_prefix")
        )
        rows = rows.with_columns(end_ms + tick_ms * is_inside.cast(pl.Int64))
    return rows


def _with_inclusive_dates(rows: pl.DataFrame, calendar: Calendar) -> pl.DataFrame:
    """In 1 to 31 January, then 1 to 28 February, each period ends with its last date.

    A file follows one custom, which is seen where one period meets the next.
    """
    is_dated = rows["ends_on_date"] & rows["start_ms"].is_not_null()
    if not is_dated.any():
        return rows
    dated = rows.filter(is_dated)
    start_ms, end_ms = dated["start_ms"].to_numpy(), dated["at_ms"].to_numpy()
    after_ms = shifted_ms(end_ms, Duration(ms=DAY_MS), 1, calendar)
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
    lead = pl.col("vote").sum().over("origin_prefix")
    makes_whole_months = day_of_month(start_ms, calendar) == day_of_month(after_ms, calendar)
    is_inclusive = (lead > 0) | ((lead == 0) & pl.Series(makes_whole_months))
    dated = dated.with_columns(vote=vote).with_columns(
        at_ms=pl.when(is_inclusive).then(pl.Series(after_ms)).otherwise("at_ms")
    )
    return pl.concat([rows.filter(~is_dated), dated.drop("vote")])
