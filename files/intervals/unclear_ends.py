"""Settles the ends that `times.End` marks. Each takes all rows of a series, in the file's order."""

import numpy as np
import polars as pl

from meterstream.files.intervals.times import End
from meterstream.metering.calendar import DAY_MS, HOUR_MS, MINUTE_MS, Calendar, Duration
from meterstream.metering.inputs import SERIES
from meterstream.metering.intervals import shifted_ms

GRID_MS = 5 * MINUTE_MS

_SERIES_IN_FILE = ("origin_prefix", *SERIES)
_KIND, _START, _END = pl.col("end_kind"), pl.col("start_ms"), pl.col("at_ms")
_IN_ORDER_SHARE = 0.75  # of a series' steps go one way, or its order shows nothing


def with_closing_midnights(rows: pl.DataFrame, calendar: Calendar) -> pl.DataFrame:
    """Move 00:00 on by a day where it follows its date's other rows: 23:00, 23:30, 00:00."""
    is_marked = (rows["end_kind"] == End.MIDNIGHT).to_numpy()
    if not is_marked.any():
        return rows
    ends = rows.select(*_SERIES_IN_FILE, "at_ms").with_row_index().drop_nulls("at_ms")
    groups = ends.group_by(_SERIES_IN_FILE).agg("index")["index"]
    series = np.repeat(np.arange(len(groups)), groups.list.len().to_numpy())
    order = groups.explode().to_numpy()
    at_ms, is_midnight = rows["at_ms"].fill_null(0).to_numpy()[order], is_marked[order]

    others = series[~is_midnight]
    steps = np.sign(np.diff(at_ms[~is_midnight])) * (np.diff(others) == 0)
    ups, downs = (np.bincount(others[1:][steps == s], minlength=len(groups)) for s in (1, -1))
    direction = np.sign(ups - downs) * (np.maximum(ups, downs) >= _IN_ORDER_SHARE * (ups + downs))

    places = np.flatnonzero(is_midnight)
    next_ms = shifted_ms(at_ms[places], Duration(ms=DAY_MS), 1, calendar)
    lead = np.zeros(len(groups))  # of the midnights below their date's rows over those above
    for side in (-1, 1):
        beside = (places + side).clip(0, len(order) - 1)
        has_its_date = (at_ms[places] < at_ms[beside]) & (at_ms[beside] < next_ms)
        np.add.at(lead, series[places], -side * (has_its_date & (series[beside] == series[places])))
    closes = (lead * direction > 0)[series[places]]
    moves_ms = np.zeros(len(rows), np.int64)
    moves_ms[order[places]] = (next_ms - at_ms[places]) * closes
    return rows.with_columns(
        _END + pl.Series(moves_ms),
        pl.col("end_clock_ms") + pl.Series((moves_ms > 0) * DAY_MS),
        end_kind=_KIND.replace(End.MIDNIGHT, End.CLEAR),
    )


def with_counted_hours(rows: pl.DataFrame) -> pl.DataFrame:
    """On a day that runs to 25:00, 05:00 is five hours after midnight, whatever the clock shows."""
    is_25, clock_ms = _KIND == End.HOUR_25, pl.col("end_clock_ms")
    if not (rows["end_kind"] == End.HOUR_25).any():
        return rows
    day = (*_SERIES_IN_FILE, (clock_ms - 1) // DAY_MS)
    midnights_offset_ms = pl.when(is_25).then(clock_ms + HOUR_MS - _END).max().over(day)
    is_counted = midnights_offset_ms.is_not_null()
    return rows.with_columns(
        at_ms=pl.when(is_counted & ~is_25).then(clock_ms - midnights_offset_ms).otherwise(_END),
        end_clock_ms=pl.when(~is_counted).then(clock_ms),
    )


def with_single_minutes(rows: pl.DataFrame, length: Duration | None) -> pl.DataFrame:
    """Tell minutes (00:07 to 00:07, 00:08 to 00:08) from days (06:00 to 06:00) by their starts.

    A minute loses its end, since a clock change may yet move its start. At any other step under a
    day, the interval is left empty, and so is rejected.
    """
    if not (rows["end_kind"] == End.SAME_AS_START).any():
        return rows
    is_same = _KIND == End.SAME_AS_START
    step_ms = _START.filter(is_same).unique().sort().diff().min().over(_SERIES_IN_FILE)
    is_minute = (pl.col("step_ms") == MINUTE_MS) | (length == Duration(ms=MINUTE_MS))
    is_minute, is_empty = is_same & is_minute, is_same & (pl.col("step_ms") < DAY_MS - HOUR_MS)
    return (
        rows.with_columns(step_ms=step_ms)
        .with_columns(
            at_ms=pl.when(is_minute).then(None).when(is_empty).then(_START).otherwise(_END),
            end_clock_ms=pl.when(is_minute | is_empty).then(None).otherwise("end_clock_ms"),
        )
        .drop("step_ms")
    )


def with_minutes_ended(rows: pl.DataFrame) -> pl.DataFrame:
    """Give back the ends that `with_single_minutes` took."""
    if not (rows["end_kind"] == End.SAME_AS_START).any():
        return rows
    minute_ms = pl.when(_KIND == End.SAME_AS_START).then(_START + MINUTE_MS)
    return rows.with_columns(_END.fill_null(minute_ms))


def with_whole_days(rows: pl.DataFrame) -> pl.DataFrame:
    """Read 23:59 as 24:00 among times such as 23:00 and 23:30, but not beside 23:57 and 23:58."""
    if not (rows["end_kind"] == End.LAST_MINUTE).any():
        return rows
    is_last = (_KIND == End.LAST_MINUTE) & (_END % GRID_MS != 0)
    is_odd = ((_END % GRID_MS != 0) & ~is_last) | (_START % GRID_MS != 0)
    stands_out = (is_last.sum() > 2 * is_odd.sum()).over(_SERIES_IN_FILE)
    return rows.with_columns(
        at_ms=pl.when(is_last & stands_out).then(_END + -_END % GRID_MS).otherwise(_END)
    )
