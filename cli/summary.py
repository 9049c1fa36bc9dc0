"""The few lines that end `batch`, `run` and `export`."""

from pathlib import Path

import click
import polars as pl

from meterstream.cli.terminal import echo_table, printable
from meterstream.jobs.delivery import Delivery
from meterstream.metering.calendar import moment_text
from meterstream.metering.results import QUALITIES, as_text

_MOST_LISTED, _MOST_NAMED = 50, 10
_UNDECLARED = {
    "backwards": ("Running backwards", "both"),
    "resetting": ("Starting again from zero", "resetting"),
}


def echo_summary(delivery: Delivery, folder: Path) -> None:
    outcome = delivery.outcome
    results, tally, calendar = outcome.results, outcome.tally, outcome.method.calendar
    rows, too_late = results.consumption, (outcome.late["what"] == "reading").sum()
    fates = f"{tally.used:,} used, {tally.repeated:,} repeated, {tally.rejected:,} rejected"
    _line("Readings", fates + (f", {too_late:,} too late" if too_late else ""))
    if len(results.rejected):
        _line("Rejected", _counted(results.rejected["reason"]))
    is_return = results.breaks["kind"] == "return"
    if len(unbooked := results.breaks["kind"].filter(~is_return)):
        _line("Breaks", f"{len(unbooked):,}, whose spans are not booked: {_counted(unbooked)}")
    if is_return.any():
        _line("Returns", f"{is_return.sum():,} to an earlier line, which put the total right")
    _echo_alerts(results.alerts)
    extent = ""
    if len(rows):
        first, last = rows.select(
            moment_text(pl.min("window_start")), moment_text(pl.max("window_end"))
        ).row(0)
        extent = f", from {first} to {last}"
    _line("Windows", f"by {calendar.window} in {calendar.timezone}{extent}")
    meters = rows["meter"].n_unique()
    qualities = ", ".join(f"{results.totals[name].sum():,} {name}" for name in QUALITIES)
    _line("Rows", f"{len(rows):,} for {meters:,} meters: {qualities}")
    sums = (
        results.totals.group_by("register", "unit")
        .agg(pl.sum("consumption"))
        .sort("register", "unit")
    )
    for register, unit, amount in as_text(sums).head(_MOST_LISTED).rows():
        _line("Consumed", f"{amount} {unit}" + (f" on {register}" if register else ""))
    if uncovered := delivery.uncovered_meters:
        _line("Edges", f"{uncovered:,} of {meters:,} meters are not covered from start to end")
    if missing := delivery.tables["missing"]["meter"].n_unique():
        _line("Missing", f"meters with no figure for some window: {missing:,}")
    if outcome.idle_corrections:
        _line("Unused", f"{outcome.idle_corrections:,} of the corrections name no reading here")
    if "changes" in delivery.tables:
        _line("Changed", f"{len(delivery.tables['changes']):,} rows since the earlier result")
    _line("Written", f"to {folder}")


def echo_differences(differences: pl.DataFrame) -> None:
    echo_table(differences.head(_MOST_LISTED).rename({"found": "stream", "expected": "batch"}))
    if len(differences) > _MOST_LISTED:
        click.echo(f"... and {len(differences) - _MOST_LISTED:,} more")


def _echo_alerts(alerts: pl.DataFrame) -> None:
    if len(alerts):
        _line("Alerts", _counted(alerts["kind"]))
    for kind, (habit, direction) in _UNDECLARED.items():
        # A register that ran backwards until a direction was stated needs nothing more.
        lasting = pl.col("until").is_null() | (kind != "backwards")
        meters = alerts.filter(pl.col("kind") == kind, lasting)["meter"].unique().sort()
        if len(meters):
            more = f" and {len(meters) - _MOST_NAMED:,} more" * (len(meters) > _MOST_NAMED)
            _line("", f"{habit}: {', '.join(meters.head(_MOST_NAMED))}{more}")
            advice = f"In the --meters file, set direction to {direction}"
            _line("", f"  {advice}, or to forward if the falls are faults.")


def _counted(names: pl.Series) -> str:
    counts = names.alias("name").value_counts().sort("count", "name", descending=[True, False])
    return ", ".join(f"{count:,} {name}" for name, count in counts.rows())


def _line(label: str, text: str) -> None:
    click.echo(f"{label:<9} {printable(text)}")
