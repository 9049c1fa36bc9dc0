"""Who was expected and had no figure for a whole month, which finer totals cannot tell."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import date

import polars as pl

from meterstream.lake.curated import Curated
from meterstream.lake.dates import Dates
from meterstream.lake.statements import Statements
from meterstream.lake.table import on
from meterstream.lake.workspace import Workspace
from meterstream.metering.attendance import take_attendance
from meterstream.metering.results import Results
from meterstream.metering.totals import QUALITIES

_GROUP = ("region", "register", "unit")


def monthly_absences(curated: Curated, days: Iterable[date]) -> pl.DataFrame:
    """`month`, `region`, `register`, `unit` and `absent`, for each total in those days' months."""
    calendar = replace(curated.method.calendar, window="month")
    months, firsts = Dates(calendar), sorted({day.replace(day=1) for day in days})
    workspace = Workspace(curated.location, curated.manifest)
    finer = workspace.totals.read(on([d for d in curated.versions if d.replace(day=1) in firsts]))
    groups = months.dated(finer).select(*_GROUP, month="date").unique()
    if groups.is_empty():
        return groups.select("month", *_GROUP, absent=0)
    starts_ms = {first: calendar.start_of(first) for first in firsts}
    nobody = groups.with_columns(
        window_start=calendar.moment(pl.col("month").replace_strict(starts_ms)),
        **dict.fromkeys(QUALITIES, 0),
    )
    signs = workspace.series.read().drop_nulls("first_sign_ms")
    results = replace(
        Results.joined([], calendar.timezone),
        consumption=signs.select("meter", window_start=calendar.moment(pl.col("first_sign_ms"))),
        totals=nobody,
        silences=workspace.silences.read(),
    )
    facts = Statements(workspace.facts.read(), workspace.build).after
    span_ms = range(starts_ms[firsts[0]], months.end_ms(months.number(firsts[-1])))
    attendance = take_attendance(results, facts, calendar, span_ms)
    return attendance.totals.select("month", *_GROUP, absent="expected")
