"""An outcome as a folder of result files: cut to a range, with who is missing and what changed."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any

import polars as pl

from meterstream.files.writing import OutFormat, check_writable, read_table, write_tables
from meterstream.jobs.outcome import Outcome
from meterstream.metering.calendar import BEGINNING_MS, END_MS, Calendar
from meterstream.metering.core.records import RULES_VERSION
from meterstream.metering.derived.changes import restatements, unbooked_readings
from meterstream.metering.derived.completeness import completeness_of
from meterstream.metering.errors import BadInputError
from meterstream.metering.facts import standing, validity_moments, validity_ms
from meterstream.metering.inputs import SERIES
from meterstream.metering.results import Results, schemas

FOLDER_VERSION = 2
MANIFEST = "manifest.json"

_FACT_TEXTS = ("meter", "register", "fact", "value", "by", "why")
_START_MS, _END_MS = (pl.col(name).to_physical() for name in ("window_start", "window_end"))


@dataclass(frozen=True)
class Destination:
    folder: Path
    out_format: OutFormat = "csv"
    from_day: date | None = None
    to_day: date | None = None  # exclusive
    since: Path | None = None

    def check(self, calendar: Calendar | None = None) -> None:
        """Fail before the work, not after it."""
        check_writable(self.folder)
        if self.from_day and self.to_day and self.from_day >= self.to_day:
            raise BadInputError(
                f"--from {self.from_day} --to {self.to_day} is empty: --to is exclusive"
            )
        if self.since:
            _read_manifest(self.since)
        if calendar:
            self.limits_ms(calendar)

    def limits_ms(self, calendar: Calendar) -> range:
        for day in (self.from_day, self.to_day):
            if day and not 1980 <= day.year < 2200:
                raise BadInputError(f"{day} is not between the years 1980 and 2199")
            if day and calendar.window == "month" and day.day != 1:
                raise BadInputError(f"a range of months starts and ends on a 1st, not on {day}")
        return range(
            calendar.start_of(self.from_day) if self.from_day else BEGINNING_MS,
            calendar.start_of(self.to_day) if self.to_day else END_MS,
        )


@dataclass(frozen=True)
class Delivery:
    outcome: Outcome  # with only the range's results
    tables: Mapping[str, pl.DataFrame]
    span_ms: range  # the windows reported on
    uncovered_meters: int  # those whose first or last window of the span is partial or absent


def deliver(
    outcome: Outcome,
    destination: Destination,
    documents: Callable[[Delivery], Mapping[str, str]] = lambda _: {},
) -> Delivery:
    delivery = prepare(outcome, destination)
    manifest = {
        "format_version": FOLDER_VERSION,
        "meterstream": version("meterstream"),
        "rules_version": RULES_VERSION,
        "settings": outcome.method.options(),
        "zone_fingerprint": outcome.method.calendar.zone.fingerprint(),
        "from": destination.from_day and str(destination.from_day),
        "to": destination.to_day and str(destination.to_day),
        "tables": {name: len(rows) for name, rows in delivery.tables.items()},
        **outcome.provenance,
    }
    texts = {**documents(delivery), MANIFEST: json.dumps(manifest, indent=2) + "\n"}
    write_tables(destination.folder, delivery.tables, destination.out_format, texts)
    if not destination.since:  # one from an earlier result would now be wrong
        (destination.folder / f"changes.{destination.out_format}").unlink(missing_ok=True)
    return delivery


def prepare(outcome: Outcome, destination: Destination) -> Delivery:
    """What `deliver` would write."""
    calendar = outcome.method.calendar
    limits_ms = destination.limits_ms(calendar)
    results = _within(outcome.results, limits_ms)
    span_ms = _span_ms(results.consumption, limits_ms)
    judged_ms = range(span_ms.start, max(span_ms.start, min(span_ms.stop, outcome.complete_ms)))
    completeness = completeness_of(
        replace(outcome.results, totals=results.totals), outcome.facts, calendar, judged_ms
    )
    facts = standing(outcome.facts)
    valid_from, valid_to = validity_moments(calendar)
    tables = {
        "consumption": results.consumption,
        "totals": completeness.totals,
        "rejected": results.rejected,
        "breaks": results.breaks,
        "alerts": results.alerts,
        "missing": completeness.missing,
        "late": outcome.late,
        "facts": facts.select(*_FACT_TEXTS[:4], valid_from, *_FACT_TEXTS[4:], valid_to),
    }
    if destination.since:
        tables["changes"] = _changes(destination.since, outcome, results, facts, limits_ms)
    return Delivery(
        replace(outcome, results=results), tables, span_ms, _uncovered(results.consumption, span_ms)
    )


def _within(results: Results, limits_ms: range) -> Results:
    if limits_ms == range(BEGINNING_MS, END_MS):
        return results
    inside = (limits_ms.start <= _START_MS) & (limits_ms.stop >= _END_MS)
    at = pl.col("at").str.to_datetime("%+", time_unit="ms", time_zone="UTC", strict=False)
    # A rejection with no readable time may belong to any range.
    rejected = at.to_physical().is_between(limits_ms.start, limits_ms.stop).fill_null(True)
    before_ms, after_ms = (pl.col(name).to_physical() for name in ("at_before", "at_after"))
    since_ms, until_ms = (
        pl.col("since").to_physical(),
        pl.col("until").to_physical().fill_null(END_MS),
    )
    return replace(
        results,
        consumption=results.consumption.filter(inside),
        totals=results.totals.filter(inside),
        rejected=results.rejected.filter(rejected),
        breaks=results.breaks.filter(before_ms < limits_ms.stop, after_ms > limits_ms.start),
        alerts=results.alerts.filter(since_ms < limits_ms.stop, until_ms >= limits_ms.start),
    )


def _span_ms(rows: pl.DataFrame, limits_ms: range) -> range:
    """The limits, and the rows' own extent where there is none."""
    first_ms, last_ms = rows.select(_START_MS.min(), _END_MS.max()).row(0)
    start_ms = first_ms if limits_ms.start == BEGINNING_MS else limits_ms.start
    end_ms = last_ms if limits_ms.stop == END_MS else limits_ms.stop
    return range(0) if start_ms is None or end_ms is None else range(start_ms, end_ms)


def _uncovered(rows: pl.DataFrame, span_ms: range) -> int:
    is_whole = pl.col("covered_seconds").to_physical() == (_END_MS - _START_MS) * 1000
    edges = rows.group_by(SERIES).agg(
        covered=(is_whole & (span_ms.start == _START_MS)).any()
        & (is_whole & (span_ms.stop == _END_MS)).any()
    )
    return edges.filter(~pl.col("covered"))["meter"].n_unique()


def _read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format_version"] > FOLDER_VERSION:
            raise BadInputError(f"{folder} was written by a newer meterstream")
        needed = {name: manifest[name] for name in ("settings", "from", "to", "rules_version")}
        return needed | {"zone_fingerprint": manifest.get("zone_fingerprint")}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise BadInputError(
            f"--since needs a result folder, and {folder / MANIFEST} is unreadable: {error}"
        ) from None


def _changes(
    since: Path, outcome: Outcome, results: Results, facts: pl.DataFrame, limits_ms: range
) -> pl.DataFrame:
    """Only windows that both results report on can have changed."""
    manifest, calendar = _read_manifest(since), outcome.method.calendar
    if manifest["settings"] != outcome.method.options():
        theirs = " ".join(f"{name}={value}" for name, value in manifest["settings"].items())
        raise BadInputError(f"{since} cannot be compared: it was made with {theirs}")
    wanted = schemas(calendar.timezone)
    old = read_table(since, "consumption", wanted["consumption"])
    first, end = (manifest[k] and date.fromisoformat(manifest[k]) for k in ("from", "to"))
    reported_ms = _span_ms(old, Destination(since, "csv", first, end).limits_ms(calendar))
    # By its middle, so that a window still counts if new zone rules have moved it by an hour.
    inside = ((_START_MS + _END_MS) // 2).is_between(
        max(reported_ms.start, limits_ms.start), min(reported_ms.stop, limits_ms.stop)
    )
    stored = pl.Schema(
        dict.fromkeys(_FACT_TEXTS, pl.String())
        | dict.fromkeys(("valid_from", "valid_to"), calendar.zone.dtype)
    )
    old_facts = read_table(since, "facts", stored, optional=["valid_to"]).with_columns(
        pl.col("register").replace("", None), *validity_ms()
    )
    unbooked = []
    if manifest["rules_version"] != RULES_VERSION:
        earlier = (read_table(since, name, wanted[name]) for name in ("rejected", "breaks"))
        unbooked = [
            unbooked_readings(*earlier),
            unbooked_readings(results.rejected, results.breaks),
        ]
    # Release 0.1 recorded no fingerprint, so its zone rules may differ too.
    is_same_zone = manifest["zone_fingerprint"] == calendar.zone.fingerprint()
    return restatements(
        old.filter(inside),
        results.consumption.filter(inside),
        old_facts.select(facts.columns),
        facts,
        unbooked=unbooked,
        new_calendar=None if is_same_zone else calendar,
    )
