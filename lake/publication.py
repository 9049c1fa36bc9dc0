"""Puts revised figures in the curated tables, or in `drafts` for a date that must wait."""

from collections.abc import Set
from dataclasses import dataclass, replace
from datetime import date

import polars as pl

from meterstream.lake.manifest import Manifest
from meterstream.lake.replay import Revision, applied
from meterstream.lake.statements import Statements
from meterstream.lake.table import on
from meterstream.lake.workspace import Workspace
from meterstream.metering.calendar import Calendar
from meterstream.metering.changes import Change
from meterstream.metering.derived.changes import restatements
from meterstream.metering.derived.completeness import completeness_of
from meterstream.metering.derived.totals import totals_of
from meterstream.metering.facts import standing
from meterstream.metering.results import KEYS, Results


@dataclass(frozen=True)
class Published:
    changed: Set[date]  # built for the first time, or with other figures
    drafted: frozenset[date]
    restated: int  # consumption rows


class Publication:
    def __init__(
        self, workspace: Workspace, manifest: Manifest, revision: Revision, facts: Statements
    ) -> None:
        self._workspace, self._manifest = workspace, manifest
        self._revision, self._facts, self._dates = revision, facts, workspace.dates
        written, withdrawn = map(self._dates.dated, vars(revision.consumption).values())
        self._change = Change(written, withdrawn)
        self._revised = _dates_of(written, withdrawn)

    def due(self, wanted: range | None) -> set[date]:
        """Those of the `wanted` date numbers that are not built, and any built one that is stale.

        Nothing is known of a date before the first figure or after the last, so it is never due.
        """
        built, stale = self._manifest.built.keys(), self._revised | self._manifest.drafted
        if not (known := built | stale):
            return set()
        numbers = range(self._dates.number(min(known)), self._dates.number(max(known)) + 1)
        asked = {self._dates.day(n) for n in numbers if wanted is None or n in wanted}
        return (asked - built) | (stale & built)

    def publish(self, days: Set[date]) -> Published:
        workspace, drafted = self._workspace, self._manifest.drafted
        touched = self._revised | days
        old = workspace.consumption.read(on(touched))
        base = pl.concat(
            [old.filter(~_among(drafted)), workspace.drafts.read(on(touched & drafted))]
        )
        rows = applied(base, self._change, KEYS["consumption"])
        if redrafted := (touched - days) | (touched & drafted):
            workspace.drafts.replace(rows.filter(~_among(days)), on(redrafted))
        old, new = old.filter(_among(days)), rows.filter(_among(days))
        gone, come = _only_in(old, new), _only_in(new, old)
        changed = _dates_of(gone, come)
        if changed:
            workspace.consumption.replace(
                new.filter(_among(changed)).sort(KEYS["consumption"]), on(changed)
            )
        waiting = frozenset((drafted | touched) - days)
        changed |= self._publish_totals(new, days, waiting)
        changed |= days - self._manifest.built.keys()
        return Published(changed, waiting, self._record_restatements(gone, come))

    def _publish_totals(self, rows: pl.DataFrame, days: Set[date], waiting: Set[date]) -> set[date]:
        """Who was expected can change on dates whose consumption does not."""
        dates, since_ms = self._dates, self._revision.attendance_from_ms
        others = {
            day
            for day in self._manifest.built.keys() - days - waiting
            if dates.end_ms(dates.number(day)) > since_ms
        }
        if not (every := others | days):
            return set()
        old, fresh = self._workspace.totals.read(on(every)), totals_of(rows)
        totals = pl.concat([fresh, old.filter(_among(others)).select(fresh.columns)])
        first, last = dates.number(min(every)), dates.number(max(every))
        span_ms = range(dates.start_ms(first), dates.end_ms(last))
        series, silences = self._revision.series, self._revision.silences
        new = dates.dated(
            attended(totals, series, silences, self._facts.after, dates.calendar, span_ms)
        )
        if changed := _dates_of(_only_in(old, new), _only_in(new, old)):
            self._workspace.totals.replace(new.filter(_among(changed)), on(changed))
        return changed

    def _record_restatements(self, gone: pl.DataFrame, come: pl.DataFrame) -> int:
        """A window that was still running at the last build is filled in, not restated."""
        was_final = _among(self._manifest.built.keys()) & (
            pl.col("window_end").to_physical() <= self._manifest.built_ms
        )
        old, new = (rows.filter(was_final).drop("date") for rows in (gone, come))
        if old.is_empty() and new.is_empty():
            return 0
        rows = restatements(old, new, standing(self._facts.before), standing(self._facts.after))
        self._workspace.restatements.append(rows.with_columns(build=self._workspace.build))
        return len(rows)


def attended(
    totals: pl.DataFrame,
    series: pl.DataFrame,
    silences: pl.DataFrame,
    facts: pl.DataFrame,
    calendar: Calendar,
    span_ms: range,
) -> pl.DataFrame:
    """Totals with attendance. Of all consumption, that needs only where each series' starts."""
    firsts = series.drop_nulls("first_sign_ms").select(
        "meter", window_start=calendar.moment(pl.col("first_sign_ms"))
    )
    empty = Results.joined([], calendar.timezone)
    results = replace(empty, consumption=firsts, totals=totals, silences=silences)
    return completeness_of(results, facts, calendar, span_ms).totals


def _among(days: Set[date]) -> pl.Expr:
    return pl.col("date").is_in(pl.Series(list(days), dtype=pl.Date).implode())


def _dates_of(*frames: pl.DataFrame) -> set[date]:
    return {day for rows in frames for day in rows["date"].unique()}


def _only_in(rows: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
    return rows.join(others, on=rows.columns, how="anti", nulls_equal=True)
