"""The answers of `explain` and `advise`, as text."""

from collections.abc import Sequence

import click
import polars as pl

from meterstream.cli.terminal import echo_table, printable
from meterstream.jobs.explain import Trace
from meterstream.metering.advice import Prospect
from meterstream.metering.amounts import amount_from_micro, amount_text
from meterstream.metering.calendar import BEGINNING_MS, Calendar, moment_text
from meterstream.metering.core.records import Verdict
from meterstream.metering.derived.explain import Stage
from meterstream.metering.inputs import Fact, Reason, origin_text
from meterstream.metering.results import as_text

_VERDICTS = {
    Verdict.GOOD.value: "good (rule 7)",
    Verdict.FIRST.value: "baseline: the first reading",
    Verdict.EXCHANGE.value: "baseline: declared exchange (rule 1)",
    Verdict.RESTART.value: "baseline: restart (rule 4)",
    Verdict.JUMP.value: "baseline: jump (rule 6)",
    Verdict.GAP.value: "baseline: over three years since the last",
    Verdict.RULED.value: "baseline",
    Verdict.CONFLICT.value: "rejected: another was kept at this instant",
    Verdict.TOO_LOW.value: "rejected: too low (rule 3)",
    Verdict.TOO_HIGH.value: "rejected: too high (rule 5)",
    Verdict.REFUTED_JUMP.value: "rejected: jump (rule 6)",
}
_DROPPED = {
    Reason.SUPERSEDED.value: "rejected: a better one has this instant",
    Reason.VOIDED.value: "rejected",
}
_FIGURES = ("register", "region", "consumption", "unit", "quality")


def echo_trace(trace: Trace) -> None:
    found, calendar = trace.explanation, trace.calendar
    start, end = (
        _time_of(at_ms, calendar) for at_ms in (found.window_ms.start, found.window_ms.stop)
    )
    click.echo(printable(f"Meter {trace.meter}, from {start} to {end}"))
    _section(
        "Figure",
        as_text(found.rows).select(*_FIGURES, "index_start", "index_end", "covered_seconds"),
    )
    if found.rows.is_empty():
        click.echo("\nThere is no figure: no booked span reaches into this window.")
    _section("Readings", _readings(found.findings, calendar))
    _section("Interpolation", _interpolation(found.edges, calendar))
    _section("Facts and corrections", _facts(trace.facts, calendar))
    _section(
        "Set aside, at any time", trace.set_aside.select("at", "index", "reason", "origin").tail(20)
    )
    if trace.late is not None:
        _section(
            "Too late for the stream", trace.late.select("what", "at", "index", "origin").tail(20)
        )
    _section("Revisions", _revisions(trace))
    if trace.published is not None:
        _section("In the consumption topic", as_text(trace.published).select("revision", *_FIGURES))


def echo_advice(found: Sequence[Prospect], chosen: Prospect, calendar: Calendar) -> None:
    rows = [
        (
            str(p.grace),
            f"{p.revised_rows:,}",
            f"{p.revised_share:.2%}",
            f"{p.grace} after its end",
            f"{p.held:,}",
        )
        for p in found
    ]
    names = ["grace", "rows revised", "share", "a window is written", "state held"]
    click.echo(f"{chosen.rows:,} rows by {calendar.window} in {calendar.timezone}\n")
    echo_table(pl.DataFrame(rows, names, orient="row"), right=names)
    click.echo(
        f"\nChoose --grace {chosen.grace}: {chosen.revised_share:.2%} of the rows would be revised."
    )


def _section(title: str, rows: pl.DataFrame) -> None:
    if len(rows):
        click.echo(f"\n{title}")
        shown = rows.cast(pl.String).with_columns(pl.all().replace("", None))
        echo_table(
            shown.select(column.name for column in shown if column.null_count() < len(shown))
        )


def _time(name: str, calendar: Calendar) -> pl.Expr:
    return moment_text(calendar.moment(pl.col(name)))


def _time_of(at_ms: int, calendar: Calendar) -> str:
    return str(pl.DataFrame({"at": [at_ms]}).select(_time("at", calendar)).item())


def _amount(name: str) -> pl.Expr:
    return amount_text(amount_from_micro(pl.col(name)))


def _readings(findings: pl.DataFrame, calendar: Calendar) -> pl.DataFrame:
    is_good = pl.col("verdict") == Verdict.GOOD.value
    wraps = is_good & (pl.col("step_micro") > pl.col("index_micro"))
    verdict = pl.coalesce(
        pl.when(is_good & pl.col("ruling").is_not_null()).then(pl.lit("good")),
        pl.when(wraps).then(pl.lit("good: the dial wrapped (rule 2)")),
        pl.col("verdict").replace_strict(_VERDICTS, default=None),
        pl.col("reason").replace_strict(_DROPPED, default=None),
    )
    marks = (pl.when(name).then(pl.lit(name)) for name in ("estimated", "removed", "installed"))
    return findings.select(
        "register",
        at=_time("at_ms", calendar),
        index=_amount("index_micro"),
        step=pl.when(is_good).then(_amount("step_micro")),
        marked=pl.concat_str(marks, separator=" ", ignore_nulls=True),
        verdict=pl.concat_str(
            verdict, ", by the correction " + pl.col("ruling"), ignore_nulls=True
        ),
        origin=origin_text(),
    )


def _interpolation(edges: pl.DataFrame, calendar: Calendar) -> pl.DataFrame:
    def seconds(name: str) -> pl.Expr:
        return amount_text(amount_from_micro((pl.col(name) - pl.col("before_ms")) * 1000))

    return edges.select(
        "register",
        "edge",
        at=_time("edge_ms", calendar),
        index=pl.format(
            "{} + {} * {} s / {} s = {}",
            _amount("before_micro"),
            _amount("step_micro"),
            seconds("edge_ms"),
            seconds("at_ms"),
            amount_text(pl.col("index")),
        ),
    )


def _facts(facts: pl.DataFrame, calendar: Calendar) -> pl.DataFrame:
    dated = facts.sort("valid_from_ms").with_columns(
        pl.col("valid_from_ms").replace(BEGINNING_MS, None)
    )
    return dated.select(
        pl.col("fact").replace(Fact.RULING.value, "correction"),
        "register",
        "value",
        _time("valid_from_ms", calendar).fill_null("always").alias("from"),
        "by",
        "why",
    )


def _revisions(trace: Trace) -> pl.DataFrame:
    lines = []
    for stage in trace.explanation.stages:
        is_offset = trace.published is not None
        when = (
            f"offset {stage.arrival}"
            if is_offset
            else _time_of(stage.arrival // 1000 * 1000, trace.calendar)
        )
        figures = [
            " ".join(filter(None, row)) for row in as_text(stage.rows).select(_FIGURES).rows()
        ]
        lines.append((when, "; ".join(figures) or "no figure", _cause(stage, trace)))
    return pl.DataFrame(lines, ["when", "figure", "cause"], orient="row")


def _cause(stage: Stage, trace: Trace) -> str:
    is_late = pl.col("at_ms") <= trace.explanation.window_ms.stop
    kind = pl.when(is_late).then(pl.lit("a late")).otherwise(pl.lit("a later"))
    readings = pl.format("{} reading, of {}", kind, _time("at_ms", trace.calendar))
    facts = (
        pl.when(pl.col("fact") == Fact.RULING)
        .then(pl.format("the correction {} by {}", "value", "by"))
        .otherwise(pl.format("changed facts: {} {}", "fact", "value"))
    )
    causes = [*stage.readings.select(readings).to_series(), *stage.facts.select(facts).to_series()]
    more = f" and {len(causes) - 2} more" if len(causes) > 2 else ""
    return "; ".join(causes[:2]) + more or "the window closed"
