"""A delivery as `report.html`: the dashboard's views, in one file of bounded size."""

from dataclasses import asdict
from pathlib import Path

import polars as pl

from meterstream.files.spill import Spill
from meterstream.files.writing import check_writable, write_tables
from meterstream.jobs.delivery import Delivery, prepare
from meterstream.jobs.destination import MANIFEST, Destination
from meterstream.jobs.outcome import Outcome
from meterstream.jobs.snapshot import Snapshot
from meterstream.jobs.watcher import Watcher
from meterstream.metering.amounts import AMOUNT
from meterstream.metering.derived.counting import reduced
from meterstream.metering.errors import BadInputError
from meterstream.metering.inputs import SERIES
from meterstream.metering.results import KEYS
from meterstream.report.attention import attention_view, marks_of
from meterstream.report.findings import Findings, findings_view
from meterstream.report.page import page
from meterstream.report.partitions import lateness_view, partitions_view
from meterstream.report.timelines import View, earliest_drawn_ms, meters_view, totals_view
from meterstream.report.verdicts import alerts_view, breaks_view, rejections_view

REPORT = "report.html"

_TOTALS_CELLS, _METER_CELLS, _MOST_SERIES = 60_000, 40_000, 600
_START_MS = pl.col("window_start").to_physical()
_NO_REVISION = pl.lit(None, AMOUNT).alias("was")


def report(delivery: Delivery) -> dict[str, str]:
    """The `documents` for `deliver`."""
    return {REPORT: page(result_view(delivery))}


def check_findings_folder(folder: Path) -> None:
    check_writable(folder)
    if (folder / MANIFEST).exists():
        raise BadInputError(f"{folder} holds a result and its report; choose another --out")


def write_findings(folder: Path, findings: Findings, snapshot: Snapshot | None) -> None:
    """A report with no result files. The snapshot's figures follow the findings."""
    view: View = {"kind": "result"}
    if snapshot:
        outcome = Outcome.of_stream(snapshot, with_open_windows=True)
        view = result_view(prepare(outcome, Destination(folder), Watcher()))
    write_tables(folder, {}, documents={REPORT: page(view | {"findings": findings_view(findings)})})


def result_view(delivery: Delivery) -> View:
    outcome, tables, changes = delivery.outcome, delivery.tables, delivery.tables.get("changes")
    calendar, progress = outcome.method.calendar, outcome.progress
    marks = pl.concat(map(marks_of, tables["consumption"]))
    totals = _totals_as_they_were(delivery.totals, changes).with_columns(
        complete=pl.col("window_end").to_physical() <= outcome.complete_ms
    )
    view = {
        "kind": "result",
        "settings": progress.options if progress else outcome.method.options(),
        "fates": asdict(outcome.tally) | {"too_late": delivery.too_late},
        "meter_count": marks["meter"].n_unique(),
        "totals": totals_view(totals, calendar, _TOTALS_CELLS),
        "attention": _attention(delivery, marks),
        "rejected": rejections_view(tables["rejected"]),
        "breaks": breaks_view(tables["breaks"]),
        "alerts": alerts_view(tables["alerts"]),
        "lateness": progress and lateness_view(progress),
        "partitions": progress and partitions_view(progress, {}, {}),
    }
    paged = _paged(view, marks)
    is_paged = pl.col("meter").is_in(paged.implode())
    from_ms = earliest_drawn_ms(totals, calendar, _METER_CELLS, len(paged))
    # A line takes its region from its last row, even if that is too old to be drawn.
    is_needed = (from_ms <= _START_MS) | (_START_MS.max().over(SERIES) == _START_MS)
    rows = pl.concat(part.filter(is_paged).filter(is_needed) for part in tables["consumption"])
    rows = _rows_as_they_were(rows, changes)
    return view | {"meters": meters_view(rows, calendar, _METER_CELLS, totals)}


def _attention(delivery: Delivery, marks: pl.DataFrame) -> View | None:
    outcome = delivery.outcome
    until_ms = min(delivery.span_ms.stop, outcome.complete_ms)
    if marks.is_empty() or until_ms <= delivery.span_ms.start:
        return None
    if outcome.progress is None or outcome.progress.complete_ms < until_ms:
        # The input ends within its last window, and nobody is silent for the rest of that.
        lasts = (rows.select(pl.col("last_at").to_physical()) for rows in delivery.silences)
        last_ms = reduced(lasts, pl.DataFrame.max).item()
        until_ms = min(until_ms, last_ms or until_ms)
    # The lists need at most one of each for a series.
    ended = pl.concat(rows.filter(pl.col("resumed_at").is_null()) for rows in delivery.silences)
    unbooked = (rows.filter(pl.col("kind") != "return") for rows in delivery.tables["breaks"])
    breaks = pl.concat(rows.unique(SERIES, keep="last") for rows in unbooked)
    return attention_view(marks, ended, breaks, outcome.method.calendar, until_ms)


def _paged(view: View, marks: pl.DataFrame) -> pl.Series:
    """The meters that get a page: those that a list names, and then the first by id."""
    attention = view["attention"] or {}
    lists = [
        *map(view.get, ("alerts", "rejected", "breaks")),
        *map(attention.get, ("silent", "stuck", "flowing")),
    ]
    named = [row["meter"] for each in lists if each for row in each["rows"] if row["meter"]]
    is_named = pl.col("meter").is_in(pl.Series(named, dtype=pl.String).implode())
    sizes = marks.group_by("meter").len().filter(pl.col("len") <= _MOST_SERIES)
    first = sizes.bottom_k(_MOST_SERIES, by=[~is_named, "meter"]).sort(~is_named, "meter")
    return first.filter(pl.col("len").cum_sum() <= _MOST_SERIES)["meter"]


def _rows_as_they_were(rows: pl.DataFrame, changes: Spill[str] | None) -> pl.DataFrame:
    if changes is None:
        return rows.with_columns(_NO_REVISION)
    keys, differs = KEYS["consumption"], pl.col("old_consumption") != pl.col("new_consumption")
    revised = pl.concat(part.filter(differs).join(rows, on=keys, how="semi") for part in changes)
    return rows.join(revised.select(*keys, was="old_consumption"), on=keys, how="left")


def _totals_as_they_were(totals: pl.DataFrame, changes: Spill[str] | None) -> pl.DataFrame:
    if changes is None:
        return totals.with_columns(_NO_REVISION)
    keys = KEYS["totals"]
    moves = (
        part.select(
            *keys[1:-1],
            region=f"{age}_region",
            commodity=f"{age}_commodity",
            growth=sign
            * pl.col(f"{age}_consumption")
            * (pl.col(f"{age}_role") == "").cast(pl.Int64),
        )
        for part in changes
        for age, sign in (("old", -1), ("new", 1))
    )
    growth = reduced(moves, lambda rows: rows.group_by(keys).sum().select(rows.columns))
    growth = growth.filter(pl.col("growth") != 0)
    was = (pl.col("consumption") - pl.col("growth")).cast(AMOUNT)
    return totals.join(growth, on=keys, how="left").with_columns(was=was).drop("growth")
