"""A delivery as `report.html`: the dashboard's pages, with their tables in the same file."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path

import polars as pl

from meterstream.files.writing import check_writable, write_tables
from meterstream.jobs.delivery import Delivery, prepare
from meterstream.jobs.destination import MANIFEST, Destination
from meterstream.jobs.outcome import Outcome
from meterstream.jobs.snapshot import Snapshot
from meterstream.jobs.watcher import Watcher
from meterstream.metering.errors import BadInputError
from meterstream.metering.results import as_text
from meterstream.report.changes import changed_sums, with_earlier
from meterstream.report.findings import Findings, findings_view
from meterstream.report.meters import meter_tables
from meterstream.report.page import View, page
from meterstream.report.partitions import lateness_view, partitions_view
from meterstream.report.tables import listed, newest_windows
from meterstream.report.verdicts import CORRECTIONS_HEADING, OFFERS, WHY

REPORT = "report.html"

_LISTS = ("alerts", "rejected", "breaks", "missing", "late", "facts", "changes")


def report(delivery: Delivery) -> dict[str, str]:
    """The `documents` for `deliver`."""
    return {REPORT: page(_result_view(delivery))}


def check_findings_folder(folder: Path) -> None:
    check_writable(folder)
    if (folder / MANIFEST).exists():
        raise BadInputError(f"{folder} holds a result and its report; choose another --out")


def write_findings(folder: Path, findings: Findings, snapshot: Snapshot | None) -> None:
    """A report with no result files. The snapshot's figures are on its other pages."""
    view: View = {"kind": "result"}
    if snapshot:
        outcome = Outcome.of_stream(snapshot, with_open_windows=True)
        delivery = prepare(outcome, Destination(folder), Watcher())
        if not outcome.method.judging:  # a study: it holds readings back, and no meter is at fault
            tables = {n: t for n, t in delivery.tables.items() if n not in ("alerts", "missing")}
            delivery = replace(delivery, tables=tables)
        view = _result_view(delivery)
    write_tables(folder, {}, documents={REPORT: page(view | {"findings": findings_view(findings)})})


def _result_view(delivery: Delivery) -> View:
    outcome, tables, progress = delivery.outcome, delivery.tables, delivery.outcome.progress
    packed, notes = listed({name: tables[name] for name in _LISTS if name in tables})
    is_complete = pl.col("window_end").to_physical() <= outcome.complete_ms
    totals, changed = delivery.totals.with_columns(complete=is_complete), None
    if (changes := tables.get("changes")) is not None:
        totals = with_earlier(totals, changes)
        sums = as_text(changed_sums(changes)).to_dicts()
        changed = {"meters": len(changes.counts()), "sums": sums}
    left_out: dict[str, str | None] = dict(notes)
    packed["totals"], left_out["totals"] = newest_windows("totals", [totals])
    if "balance" in tables:
        packed["balance"], left_out["balance"] = newest_windows("balance", tables["balance"])
    meters, left_out["consumption"] = meter_tables(tables)
    counts = {name: len(rows) for name, rows in tables.items()}
    return {
        "kind": "result",
        "settings": {**(progress.options if progress else {}), **outcome.method.options()},
        "as_of": {"complete_until": _end_text(delivery)},
        "fates": asdict(outcome.tally),
        "meter_count": delivery.extents["meter"].n_unique(),
        "window_count": meters["windows"]["count"],
        "counts": counts | {"open_alerts": _count_open(tables.get("alerts", ()))},
        "changed": changed,
        "lateness": progress and lateness_view(progress),
        "partitions": progress and partitions_view(progress, {}, {}),
        "advice": _advice(),
        "left_out": left_out,
        "tables": packed | meters,
    }


def _end_text(delivery: Delivery) -> str | None:
    """Up to here, a meter's chart shows a window without a figure as a gap."""
    end_ms = min(delivery.span_ms.stop, delivery.outcome.complete_ms)
    if end_ms <= delivery.span_ms.start:
        return None
    return delivery.outcome.method.calendar.local(end_ms).isoformat()


def _count_open(alerts: Iterable[pl.DataFrame]) -> int:
    return sum(rows["until"].null_count() for rows in alerts)


def _advice() -> View:
    offers = {
        table: {kind: [offer._asdict() for offer in some] for kind, some in kinds.items()}
        for table, kinds in OFFERS.items()
    }
    return {"why": WHY, "offers": offers, "heading": CORRECTIONS_HEADING}
