"""Works out the missing time of an interval that has only a start or only an end.

The *usual step* of a series is its commonest gap between times. With steps of 15 minutes, a gap of
45 is one interval and two missing rows. A series with no usual step, such as one of bills, has
intervals that reach from each time to the next.
"""

from typing import Literal

import numpy as np
import polars as pl

from meterstream.metering.calendar import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS, Calendar, Duration
from meterstream.metering.inputs import SERIES
from meterstream.metering.intervals import shifted_ms
from meterstream.metering.native import Numbers
from meterstream.metering.units import summed_unit

Side = Literal["start_ms", "at_ms"]

_SHORTEST_MONTH_MS = 27 * DAY_MS
_STEADY = 8  # this many equal gaps in a row mean a new resolution, not missing rows
_REGULAR_SHARE = 0.8


def with_other_time(
    rows: pl.DataFrame, side: Side, stated: Duration | None, calendar: Calendar
) -> pl.DataFrame:
    """Fill in each row's missing time. All rows must have `side`. It stays null if unknown."""
    other, sign = ("at_ms", 1) if side == "start_ms" else ("start_ms", -1)
    stamps_ms = rows[side].to_numpy()
    may_name_month = rows["ends_on_date"].to_numpy() & (side == "at_ms")
    if stated:
        if stated.months:
            stamps_ms = _after_last_days(stamps_ms, may_name_month, calendar)
        found = pl.Series(shifted_ms(stamps_ms, stated, sign, calendar))
    else:
        stamps_ms, found = _by_usual_step(rows, stamps_ms, may_name_month, sign, calendar)
    is_open = pl.col(other).is_null()
    return rows.with_columns(
        pl.when(is_open).then(pl.Series(stamps_ms)).otherwise(side).alias(side),
        pl.col(other).fill_null(found),
    )


def day_of_month(at_ms: Numbers, calendar: Calendar, later_days: int = 0) -> Numbers:
    """The local day of the month, counted from 0."""
    days = ((at_ms + calendar.zone.offsets_at(at_ms)) // DAY_MS + later_days).view("datetime64[D]")
    return np.asarray(days - days.astype("datetime64[M]"), np.int64)


def _after_last_days(at_ms: Numbers, is_date: np.ndarray, calendar: Calendar) -> Numbers:
    """Move a month's last date to the next day: a month that ends on `31 January` includes it."""
    is_last = is_date & (day_of_month(at_ms, calendar, later_days=1) == 0)
    return np.where(is_last, shifted_ms(at_ms, Duration(ms=DAY_MS), 1, calendar), at_ms)


def _by_usual_step(
    rows: pl.DataFrame,
    stamps_ms: Numbers,
    may_name_month: np.ndarray,
    sign: int,
    calendar: Calendar,
) -> tuple[Numbers, pl.Series]:
    """Return each row's given time (moved if it is a month's last date), and its missing time."""
    order, series = _in_order(rows, stamps_ms, sign)
    sorted_ms = stamps_ms[order]
    # The gap to the neighbouring row on the side of the missing time. 0 where there is none.
    gaps_ms = np.abs(np.diff(sorted_ms, prepend=0))
    is_first = np.diff(series, prepend=-1) != 0
    gaps_ms[is_first] = 0
    is_new = is_first | (gaps_ms != 0)
    if not is_new.all():  # a repeated time gets the same length as its first row
        gaps_ms, distinct_series = gaps_ms[is_new], series[is_new]
    else:
        distinct_series = series
    edges = np.flatnonzero(np.diff(gaps_ms, prepend=-1) | (gaps_ms == 0))
    counts = np.diff(edges, append=len(gaps_ms))
    firsts, units = np.flatnonzero(is_new)[edges], rows["unit"]
    is_rate = units.gather(order[firsts]).is_in([u for u in units.unique() if summed_unit(u)])
    runs = pl.DataFrame({"series": distinct_series[edges], "gap": gaps_ms[edges], "count": counts})
    runs = _judged(runs.with_columns(is_rate=is_rate))
    rows_in_run = np.diff(firsts, append=len(order))
    lengths_ms = np.repeat(runs["length"].fill_null(0).to_numpy(), rows_in_run)
    other_ms, is_known = sorted_ms + sign * lengths_ms, lengths_ms != 0

    is_by_days = (runs["is_step"] & (runs["length"] % DAY_MS == 0)).fill_null(False)
    for length_ms in runs["length"].filter(is_by_days).unique():
        some = np.repeat((is_by_days & (runs["length"] == length_ms)).to_numpy(), rows_in_run)
        other_ms[some] = shifted_ms(sorted_ms[some], Duration(ms=length_ms), sign, calendar)
    if runs["is_long"].any():
        months = np.repeat(runs["months"].to_numpy(), rows_in_run)
        moved_ms = _after_last_days(sorted_ms, may_name_month[order], calendar)
        months[np.isin(series, series[day_of_month(moved_ms, calendar) != 0])] = 0
        for count in np.unique(months[months > 0]).tolist():
            some = months == count
            sorted_ms[some], is_known[some] = moved_ms[some], True
            other_ms[some] = shifted_ms(moved_ms[some], Duration(months=count), sign, calendar)

    own_ms, found_ms = np.empty_like(stamps_ms), np.empty_like(stamps_ms)
    own_ms[order], found_ms[order] = sorted_ms, other_ms
    return own_ms, pl.Series(found_ms).scatter(np.sort(order[~is_known]), None)


def _in_order(rows: pl.DataFrame, stamps_ms: Numbers, sign: int) -> tuple[Numbers, Numbers]:
    """Sort the rows, and return their positions and a number for each one's series.

    Within a series, a row comes after its neighbour on the side of the missing time.
    """
    groups = rows.select(SERIES).with_row_index().group_by(SERIES).agg("index")["index"]
    series = np.repeat(np.arange(len(groups)), groups.list.len().to_numpy())
    order = groups.explode().to_numpy().astype(np.int64)
    steps_ms = np.diff(stamps_ms[order])[np.diff(series) == 0] * -sign
    if (steps_ms >= 0).all():
        return order, series
    if (steps_ms <= 0).all():
        return order[::-1], series[-1] - series[::-1]
    return order[np.lexsort((stamps_ms[order] * -sign, series))], series


def _judged(runs: pl.DataFrame) -> pl.DataFrame:
    """For each run of equal gaps, add the `length` of its intervals, or null.

    `is_step` is true where that length is the usual step, and not the gap to the neighbour.
    """
    gap, count, step, usual = (pl.col(name) for name in ("gap", "count", "step", "usual"))
    runs = runs.with_columns(rounded=_rounded(gap))
    runs = runs.join(_usual_steps(runs), on="series", how="left", maintain_order="left")
    is_steady, is_long = count >= _STEADY, pl.col("is_long")
    steady = pl.when(is_steady).then("rounded").forward_fill().backward_fill().over("series")
    slack = pl.when(step < DAY_MS).then(step // 10).otherwise(2 * HOUR_MS)
    fits = (gap >= step - slack) & ((gap + slack) % step <= 2 * slack)
    share = ((count * (fits | is_steady)).sum() / (count * (gap > 0)).sum()).over("series")
    runs = runs.with_columns(step=steady.fill_null(usual), is_long=is_long.fill_null(False))
    # Bills are only roughly a month apart, so a long step counts only if every gap fits it.
    is_exact = (share == 1) & (pl.col("usual_count") > 1)
    is_regular = pl.when(is_long).then(is_exact).otherwise(share >= _REGULAR_SHARE)
    is_step = (is_regular & ((gap == 0) | (gap > step + slack))).fill_null(False)
    # An amount after an outage may include the outage's use. A mean power does not.
    is_step |= (pl.col("is_rate") & (gap > 10 * step) & (gap > 2 * HOUR_MS)).fill_null(False)
    return runs.with_columns(is_step=is_step).with_columns(
        length=pl.when("is_step").then(step).when(gap > 0).then(gap),
        months=(pl.col("shortest") / (30.4 * DAY_MS)).round().cast(pl.Int64).fill_null(0) * is_long,
    )


def _rounded(gap_ms: pl.Expr) -> pl.Expr:
    """Round away a logger's jitter, and the hour that a clock change adds to a day."""

    def nearest(unit_ms: int) -> pl.Expr:
        return (gap_ms + unit_ms // 2) // unit_ms * unit_ms

    return (
        pl.when((gap_ms > DAY_MS // 2) & ((gap_ms - nearest(DAY_MS)).abs() <= HOUR_MS))
        .then(nearest(DAY_MS))
        .when(gap_ms > 55 * SECOND_MS, (gap_ms - nearest(MINUTE_MS)).abs() * 10 < gap_ms)
        .then(nearest(MINUTE_MS))
        .when(gap_ms >= SECOND_MS)
        .then(nearest(SECOND_MS))
        .otherwise(gap_ms)
    )


def _usual_steps(runs: pl.DataFrame) -> pl.DataFrame:
    """Each series' commonest gap, or its shortest if that is common and divides all others."""
    gap, count = pl.col("rounded"), pl.col("count")
    tally = runs.filter(gap > 0).group_by("series", "rounded").agg(count.sum()).sort("rounded")
    divides_all = (gap % gap.first() == 0).all() & (5 * count.first() >= count.max())
    return tally.group_by("series").agg(
        usual=pl.when(divides_all).then(gap.first()).otherwise(gap.get(count.arg_max())),
        usual_count=pl.when(divides_all).then(count.first()).otherwise(count.max()),
        shortest=gap.first(),
        is_long=2 * count.filter(gap >= _SHORTEST_MONTH_MS).sum() >= count.sum(),
    )
