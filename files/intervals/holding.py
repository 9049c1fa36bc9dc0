"""Holds back a live pipe's intervals until the later rows that they depend on have arrived."""

import polars as pl

from meterstream.files.intervals.clock_changes import nearby_changes
from meterstream.files.intervals.placing import placed
from meterstream.files.intervals.times import UNPLACED, End
from meterstream.files.intervals.unclear_ends import with_closing_midnights
from meterstream.metering.calendar import DAY_MS, Calendar, Duration
from meterstream.metering.errors import BadInputError
from meterstream.metering.inputs import SERIES, Inputs, origin_text


class HeldIntervals:
    def __init__(self, length: Duration | None, calendar: Calendar) -> None:
        self._length, self._calendar = length, calendar
        self._dated = [UNPLACED.to_frame()]  # only the whole input shows if end dates are inclusive
        self._at_change = UNPLACED.to_frame()
        self._recent = UNPLACED.to_frame()  # 23:00 and 23:30 show which midnight 00:00 is

    def passed_on(self, intervals: pl.DataFrame) -> Inputs:
        """Take rows of `UNPLACED`, and return all that can now be given a start and an end."""
        if intervals.is_empty():
            return Inputs()
        has_both = pl.col("start_ms").is_not_null() & pl.col("at_ms").is_not_null()
        if not self._length and len(open_ended := intervals.filter(~has_both)):
            raise BadInputError(
                f"{open_ended.select(origin_text()).item(0, 0)} has only one of its interval's "
                "times, and a pipe cannot look ahead for the usual step. Give --interval, such as "
                "--interval 15min, or save the rows as a file"
            )
        if len(late := intervals.filter(pl.col("end_kind") == End.HOUR_25)):
            raise BadInputError(
                f"{late.select(origin_text()).item(0, 0)} ends at 25:00, which changes what its "
                "day's earlier times mean, and a pipe cannot go back. Save the rows as a file"
            )
        if intervals["start_ms"].has_nulls():
            known = pl.concat([self._recent, intervals])
            self._recent = known.filter(pl.int_range(pl.len(), 0, -1).over(SERIES) <= 3)
            intervals = with_closing_midnights(known, self._calendar).tail(len(intervals))
        is_dated = pl.col("ends_on_date") & has_both
        if not self._length:  # 00:00 to 00:00 may be a day or a minute
            is_long = pl.col("at_ms") - pl.col("start_ms") > DAY_MS // 2
            is_dated |= (pl.col("end_kind") == End.SAME_AS_START) & is_long
        self._dated += [dated] if len(dated := intervals.filter(is_dated)) else []
        rows = pl.concat([self._at_change, intervals.filter(~is_dated)])
        # Rows near a clock change wait until their series has moved on.
        is_near = nearby_changes(rows, self._calendar)["change_ms"].is_not_null()
        waits = rows.with_columns(is_near=is_near).select(
            pl.col("is_near").cum_min(reverse=True).over(SERIES)
        )
        self._at_change = rows.filter(waits.to_series())
        return placed(rows.filter(~waits.to_series()), self._length, self._calendar)

    def rest(self) -> Inputs:
        """Return all that is still held. Call it when the pipe has ended."""
        return placed(pl.concat([*self._dated, self._at_change]), self._length, self._calendar)
