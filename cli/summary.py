"""The few lines that end `batch`, `run` and `export`."""

from collections.abc import Iterable

import click
import polars as pl

from meterstream.cli.terminal import echo_table, printable
from meterstream.files.spill import Spill
from meterstream.jobs.delivery import Delivery
from meterstream.jobs.destination import Destination
from meterstream.metering.calendar import moment_text
from meterstream.metering.derived.counting import counts_of
from meterstream.metering.results import QUALITIES, as_text

_MOST_LISTED, _MOST_NAMED = 50, 10
_UNDECLARED = {
    "backwards": ("Running backwards", "both"),
    "resetting": ("Starting again from zero", "resetting"),
}


def echo_summary(delivery: Delivery, destination: Destination) -> None:
    first, end = destination.from_day, destination.to_day
    outcome, tables = delivery.outcome, delivery.tables
    tally, too_late = outcome.tally, delivery.too_late
    fates = f"{tally.used:,} used, {tally.repeated:,} repeated, {tally.rejected:,} rejected"
    fates += f", {too_late:,} too late" if too_late else ""
    if first or end:
        _line("Readings", f"{fates}, in the whole input")
        edges = [f"from {first}"] * bool(first) + [f"until before {end}"] * bool(end)
        _line("Range", f"{' '.join(edges)}: the lines below are for this range only")
    else:
        _line("Readings", fates)
    if len(tables["rejected"]):
        _line("Rejected", _spelt(counts_of(tables["rejected"], "reason")))
    breaks = dict(counts_of(tables["breaks"], "kind"))
    returns = breaks.pop("return", 0)
    if unbooked := sum(breaks.values()):
        _line("Breaks", f"{unbooked:,}, whose spans are not booked: {_spelt(breaks.items())}")
    if returns:
        _line("Returns", f"{returns:,} to an earlier line, which put the total right")
    _echo_alerts(tables["alerts"])
    _echo_figures(delivery)
    meters = delivery.extents["meter"].n_unique()
    if uncovered := delivery.uncovered_meters:
        _line("Edges", f"{uncovered:,} of {meters:,} meters are not covered from start to end")
    if missing := len(tables["missing"].counts()):
        _line("Missing", f"meters with no figure for some window: {missing:,}")
    if outcome.idle_corrections:
        _line("Unused", f"{outcome.idle_corrections:,} of the corrections name no reading here")
    if "changes" in tables:
        _line("Changed", f"{len(tables['changes']):,} rows since the earlier result")
    _line("Written", f"to {destination.folder}")


def echo_differences(differences: pl.DataFrame, count: int) -> None:
    """The first few of so many."""
    echo_table(differences.head(_MOST_LISTED).rename({"found": "stream", "expected": "batch"}))
    if count > _MOST_LISTED:
        click.echo(f"... and {count - _MOST_LISTED:,} more")


def _echo_figures(delivery: Delivery) -> None:
    calendar, totals, extent = delivery.outcome.method.calendar, delivery.totals, ""
    if len(delivery.extents):
        edges = (pl.min("start_ms"), pl.max("end_ms"))
        first, last = delivery.extents.select(moment_text(calendar.moment(e)) for e in edges).row(0)
        extent = f", from {first} to {last}"
    _line("Windows", f"by {calendar.window} in {calendar.timezone}{extent}")
    rows, meters = len(delivery.tables["consumption"]), delivery.extents["meter"].n_unique()
    counts = {name: int(totals[name].sum()) for name in QUALITIES}
    if uncounted := rows - sum(counts.values()):
        counts["of inflow or outflow meters, in no total"] = uncounted
    _line("Rows", f"{rows:,} for {meters:,} meters: {_spelt(counts.items())}")
    kinds = ("commodity", "register", "unit")
    sums = totals.group_by(kinds).agg(pl.sum("consumption")).sort(kinds)
    for commodity, register, unit, amount in as_text(sums).head(_MOST_LISTED).rows():
        named = f" of {commodity}" * bool(commodity) + f" on {register}" * bool(register)
        _line("Consumed", f"{amount} {unit}{named}")


def _echo_alerts(alerts: Spill[str]) -> None:
    if len(alerts):
        _line("Alerts", _spelt(counts_of(alerts, "kind")))
    for kind, (habit, direction) in _UNDECLARED.items():
        # A register that ran backwards until a direction was stated needs nothing more.
        lasting = pl.col("until").is_null() | (kind != "backwards")
        theirs = (rows.filter(pl.col("kind") == kind, lasting)["meter"] for rows in alerts)
        meters = pl.concat(some.unique() for some in theirs).sort()
        if len(meters):
            more = f" and {len(meters) - _MOST_NAMED:,} more" * (len(meters) > _MOST_NAMED)
            _line("", f"{habit}: {', '.join(meters.head(_MOST_NAMED))}{more}")
            advice = f"In the --meters file, set direction to {direction}"
            _line("", f"  {advice}, or to forward if the falls are faults.")


def _spelt(counts: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts)


def _line(label: str, text: str) -> None:
    click.echo(f"{label:<9} {printable(text)}")
