"""The lake's curated figures into PostgreSQL."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import accumulate, groupby
from pathlib import Path

import polars as pl

from meterstream.lake.curated import Curated, NotBuiltError, open_curated
from meterstream.lake.dates import Dates
from meterstream.warehouse.database import Database
from meterstream.warehouse.loading import Loaded, Part, logged_run
from meterstream.warehouse.schema import prepare

_DAY = timedelta(1)
# Only to bound the memory. A date is never split.
_ROWS_AT_A_TIME = 500_000


@dataclass(frozen=True)
class Request:
    days: tuple[date, date] | None = None  # the end is exclusive; None is yesterday
    catch_up: bool = True  # also the dates that were missed or restated


def load(
    lake: str | Path, given: Mapping[str, str], database: Database, request: Request
) -> Loaded:
    """Load every date of the request, or nothing. `given` are settings that the lake must have."""
    with database.locked() as session:
        # Opened under the lock, or an older state of the lake could overwrite a newer one.
        curated = open_curated(lake, given)
        if not curated.versions:  # and so its settings may still change
            raise NotBuiltError("the lake has built nothing yet: run `lake build`")
        prepare(session, database.schema, curated.method)
        with logged_run(session) as run:
            dates = _due(curated, request, run.versions())
            return run.write(_parts(curated, dates), curated.method.calendar)


def _due(curated: Curated, request: Request, loaded: Mapping[date, str]) -> list[date]:
    today = curated.method.calendar.day_of(time.time_ns() // 1_000_000)
    asked = curated.dates_in(*(request.days or (today - _DAY, today)))
    if absent := [day for day in asked if day not in curated.versions]:
        more = f" and {len(absent) - 1} later date(s)" if absent[1:] else ""
        raise NotBuiltError(
            f"the lake has not built {absent[0]}{more}, so nothing was loaded: run `lake build`"
        )
    behind = [
        day
        for day, version in curated.versions.items()
        if request.catch_up and version != loaded.get(day) and (day < today or day in loaded)
    ]
    return sorted({*asked, *behind})


def _parts(curated: Curated, wanted: Sequence[date]) -> Iterator[Part]:
    dates = Dates(curated.method.calendar)
    for run in _grouped(wanted, [dates.number(day) - n for n, day in enumerate(wanted)]):
        totals = dates.dated(curated.totals(run[0], run[-1] + _DAY))
        rows = dict(totals.group_by("date").agg(pl.sum("reported")).rows())
        so_far = accumulate(rows.get(day, 0) for day in run)
        for some in _grouped(run, [count // _ROWS_AT_A_TIME for count in so_far]):
            yield Part(
                {day: curated.versions[day] for day in some},
                dates.dated(curated.consumption(some[0], some[-1] + _DAY)),
                totals.filter(pl.col("date").is_between(some[0], some[-1])),
            )


def _grouped(days: Sequence[date], labels: Sequence[int]) -> list[list[date]]:
    """Neighbours with the same label go together."""
    return [list(some) for _, some in groupby(days, dict(zip(days, labels, strict=True)).get)]
