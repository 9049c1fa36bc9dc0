"""Calendar windows in a time zone. Instants are milliseconds since the Unix epoch."""

import re
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from typing import Literal, Self, cast
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import polars as pl

from meterstream.metering.errors import BadInputError

Window = Literal["15min", "hour", "day", "month"]

SECOND_MS = 1_000
MINUTE_MS = 60 * SECOND_MS
QUARTER_HOUR_MS = 15 * MINUTE_MS
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS
LONGEST_MS: dict[Window, int] = {
    "15min": QUARTER_HOUR_MS,
    "hour": HOUR_MS,
    "day": DAY_MS + HOUR_MS,
    "month": 31 * DAY_MS + HOUR_MS,
}

# Stand-ins for "always" and "never". They compare and add like instants, but are no dates.
BEGINNING_MS = -(2**61)
END_MS = 2**61

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNIT_MS = {"s": SECOND_MS, "min": MINUTE_MS, "h": HOUR_MS, "d": DAY_MS, "w": 7 * DAY_MS}
_LONGEST_DURATION_MS = 300 * 366 * DAY_MS


def epoch_ms(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(milliseconds=1)


@dataclass(frozen=True)
class Duration:
    """Elapsed time, or a number of calendar months."""

    ms: int = 0
    months: int = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"(\d{1,12}) ?(s|min|h|d|w|mo)|0", text.strip())
        if not match:
            raise BadInputError(f"{text!r} is not a duration such as 90s, 15min, 2h, 45d or 1mo")
        count, unit = int(match[1] or 0), match[2] or "s"
        duration = cls(months=count) if unit == "mo" else cls(ms=count * _UNIT_MS[unit])
        if duration.longest_ms > _LONGEST_DURATION_MS:
            raise BadInputError(f"{text!r} is longer than three hundred years")
        return duration

    @property
    def longest_ms(self) -> int:
        return self.ms + self.months * LONGEST_MS["month"]

    def __str__(self) -> str:
        if self.months:
            return f"{self.months}mo"
        unit = next((u for u in ("d", "h", "min") if self.ms and self.ms % _UNIT_MS[u] == 0), "s")
        return f"{self.ms // _UNIT_MS[unit]}{unit}"


@dataclass(frozen=True)
class Calendar:
    """Windows of one size. Every boundary of a coarser size is one of each finer size too."""

    window: Window = "day"
    timezone: str = "UTC"
    day_start: time = time(0)

    def __post_init__(self) -> None:
        try:
            pl.Series(dtype=pl.Datetime("ms", ZoneInfo(self.timezone).key))
        except (ZoneInfoNotFoundError, ValueError, OSError, pl.exceptions.PolarsError):
            raise BadInputError(
                f"{self.timezone!r} is not a time zone; use a name such as Europe/Madrid or UTC"
            ) from None
        if self.day_start.minute % 15 or self.day_start.second or self.day_start.tzinfo:
            raise BadInputError(f"a day must start on a local quarter hour, not {self.day_start}")

    def boundaries(self, from_ms: int, to_ms: int) -> pl.Series:
        """Ascending boundaries, from the last before `from_ms` to the first after `to_ms`."""
        return pl.Series(self._boundaries(from_ms, to_ms), dtype=pl.Int64)

    def spanning(self, instants_ms: pl.Series) -> pl.Series:
        """The `boundaries` around some instants, of which there must be at least one."""
        return self.boundaries(cast(int, instants_ms.min()), cast(int, instants_ms.max()))

    def floor(self, at_ms: int) -> int:
        """The last boundary at or before an instant."""
        return self._boundaries(at_ms, at_ms)[-2]

    def ceiling(self, at_ms: int) -> int:
        """The first boundary at or after an instant."""
        return self._boundaries(at_ms, at_ms)[1]

    def _boundaries(self, from_ms: int, to_ms: int) -> list[int]:
        first, last = self.day_of(from_ms - 1), self.day_of(to_ms)
        if self.window == "month":
            months = range(_month_number(first), _month_number(last) + 2)
            found = [self.start_of(_first_day(month)) for month in months]
        else:
            days = (first + timedelta(n) for n in range((last - first).days + 3))
            found = [boundary for day in days for boundary in _boundaries_in_day(self, day)]
        return found[bisect_left(found, from_ms) - 1 : bisect_right(found, to_ms) + 1]

    def start_of(self, day: date) -> int:
        return epoch_ms(datetime.combine(day, self.day_start, ZoneInfo(self.timezone)))

    def day_of(self, at_ms: int) -> date:
        """The day that holds an instant, which before `day_start` is the previous date."""
        day = self.local(at_ms).date() + timedelta(1)
        while self.start_of(day) > at_ms:
            day -= timedelta(1)
        return day

    def local(self, at_ms: int) -> datetime:
        return (_EPOCH + timedelta(milliseconds=at_ms)).astimezone(ZoneInfo(self.timezone))

    def later(self, at_ms: int, duration: Duration) -> int:
        """An instant moved on by a duration. The order of instants is kept."""
        if not duration.months:
            return at_ms + duration.ms
        day = self.day_of(at_ms)
        month = _month_number(day) + duration.months
        same_day = _first_day(month) + timedelta(day.day - 1)
        if _month_number(same_day) != month:  # 30 January plus a month is the end of February
            return self.start_of(_first_day(month + 1))
        moved_ms = self.start_of(same_day) + at_ms - self.start_of(day)
        return min(moved_ms, self.start_of(same_day + timedelta(1)))

    def period(self, name: str) -> tuple[int, int] | None:
        """The start and end of a month (`2026-07`) or a day (`2026-07-14`), if it is one."""
        if not re.fullmatch(r"[0-9]{4}-[0-9]{2}(-[0-9]{2})?", name):
            return None
        try:
            first = date.fromisoformat(f"{name}-01"[:10])
            after = first + timedelta(1) if name[7:] else _first_day(_month_number(first) + 1)
            return self.start_of(first), self.start_of(after)
        except (ValueError, OverflowError):
            return None

    def moment(self, at_ms: pl.Expr) -> pl.Expr:
        """Instants as datetimes in this zone."""
        return at_ms.cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(self.timezone)


def moment_text(moment: pl.Expr) -> pl.Expr:
    """ISO 8601 with the zone's offset, and a fraction only where there is one."""
    return moment.dt.to_string("%Y-%m-%dT%H:%M:%S%.f%:z")


def _month_number(day: date) -> int:
    return day.year * 12 + day.month - 1


def _first_day(month_number: int) -> date:
    return date(month_number // 12, month_number % 12 + 1, 1)


@lru_cache(maxsize=4096)
def _boundaries_in_day(calendar: Calendar, day: date) -> tuple[int, ...]:
    start_ms, end_ms = calendar.start_of(day), calendar.start_of(day + timedelta(1))
    if calendar.window == "day":
        return (start_ms,) if start_ms < end_ms else ()  # Samoa skipped a whole day
    if calendar.window == "15min" or end_ms - start_ms == DAY_MS:
        return tuple(range(start_ms, end_ms, LONGEST_MS[calendar.window]))
    # Some clocks change by half an hour, and their hours must still start on the hour.
    return tuple(
        at_ms
        for at_ms in range(start_ms, end_ms, QUARTER_HOUR_MS)
        if at_ms == start_ms or calendar.local(at_ms).minute == calendar.day_start.minute
    )
