"""The functions that need no broker."""

from collections.abc import Iterable
from datetime import date, time
from typing import Unpack

from meterstream.files.writing import OutFormat
from meterstream.jobs import batch as job
from meterstream.jobs.api import arguments
from meterstream.jobs.api.arguments import Data, Place, ReadingOptions
from meterstream.jobs.api.calls import calling
from meterstream.jobs.api.results import Result
from meterstream.jobs.watcher import Watcher
from meterstream.metering.calendar import Window
from meterstream.metering.evaluation import Gaps


def batch(
    readings: Data | Iterable[Data],
    *,
    window: Window = "day",
    timezone: str = "UTC",
    day_start: str | time = "00:00",
    gaps: Gaps = "share",
    judging: bool = True,
    meters: Data | None = None,
    corrections: Data | None = None,
    start: date | str | None = None,
    end: date | str | None = None,
    since: Place | None = None,
    out: Place | None = None,
    out_format: OutFormat = "csv",
    watcher: Watcher | None = None,
    **reading: Unpack[ReadingOptions],
) -> Result:
    """Consumption per meter and region, in calendar windows.

    `readings` is a file, a folder, a polars, pandas or Arrow table, or a list of them. Times with
    no zone are local to `timezone`. `meters` and `corrections` are files or tables too.
    `start` and `end` (exclusive) are the local dates to report. `since` is an earlier result
    folder, and adds `changes`. With `out`, the result files and the report are also written.
    The other arguments are the options of `meterstream batch`.

    A bad row is listed in `rejected`. Input that cannot be used at all raises `BadInputError`.

    >>> import meterstream, polars as pl
    >>> days = ["2026-03-01", "2026-03-02", "2026-03-03"]
    >>> readings = pl.DataFrame({"meter": "007", "at": days, "index": [99.5, 102.0, 105.5]})
    >>> meterstream.batch(readings, unit="m3").consumption["consumption"].to_list()
    [Decimal('2.500000'), Decimal('3.500000')]
    """
    with calling(watcher, []) as call:
        options = arguments.read_options(reading)
        method = arguments.method_of(window, timezone, day_start, gaps, judging)
        destination = arguments.destination_of(start, end, since, out, out_format)
        destination.check(method.calendar)
        files = arguments.sources_of("readings", readings)
        facts = arguments.fact_files(meters, corrections)
        shares = job.read_shares(files, facts, options, method.calendar, call)
        outcome = job.batch(shares, method, call)
        del shares
        if destination.folder:
            outcome = job.with_sources(outcome, [*files, *facts.paths])
        return Result(outcome, destination, call)
