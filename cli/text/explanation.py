"""The answers of `explain` and `advise`, as text."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import click
import polars as pl

from meterstream.cli.text.terminal import echo_table, printable
from meterstream.jobs.bills.explain import BillTrace
from meterstream.jobs.explain import Trace
from meterstream.metering.amounts import amount_from_micro, amount_text
from meterstream.metering.calendar import HOUR_MS, Calendar, moment_text
from meterstream.metering.computation.evaluation import Gaps, Method
from meterstream.metering.core.records import Verdict
from meterstream.metering.derived.explain import Stage
from meterstream.metering.event_time.advice import Prospect
from meterstream.metering.facts import validity_moments
from meterstream.metering.inputs import Direction, Fact, Ruling
from meterstream.metering.results import as_text

# Each verdict, and the rule of `docs/rules.md` that gives it to a register that only counts up.
_VERDICTS = {
    Verdict.GOOD: ("good", "rule 10"),
    Verdict.RETURN: ("counted: a return to the old line", "rule 5"),
    Verdict.FIRST: ("baseline: the first reading", None),
    Verdict.EXCHANGE: ("baseline: declared exchange (rule 1)", None),
    Verdict.RESTART: ("baseline: restart", "rule 6"),
    Verdict.JUMP: ("baseline: jump", "rule 9"),
    Verdict.GAP: ("baseline: over three years since the last", None),
    Verdict.RULED: ("baseline", None),
    Verdict.CONFLICT: ("rejected: another was kept at this instant", None),
    Verdict.TOO_LOW: ("rejected: too low", "rule 3, 5 or 7"),
    Verdict.TOO_HIGH: ("rejected: too high", "rule 4"),
    Verdict.SLIP: ("rejected: the decimal point has slipped", "rule 8"),
    Verdict.SUPERSEDED: ("rejected: a better one takes its place", None),
    Verdict.VOIDED: ("rejected", None),
    Verdict.TOO_LARGE: ("rejected: too large in the series' unit", None),
    Verdict.OVERLAP: ("rejected: part of its interval is counted already", None),
}
_DOUBTS = {
    "slip": "a span bridges readings whose decimal point had slipped",
    "conflict": "a span starts or ends at an instant with two believable indexes",
    "backwards": "the register counts down, and no direction is stated",
    "resetting": "the counter keeps starting from zero, and no direction is stated",
}
_FIGURES = ("register", "region", "commodity", "role", "consumption", "unit", "quality")


def echo_trace(trace: Trace) -> None:
    found, calendar = trace.explanation, trace.method.calendar
    start, end = (
        _time_of(at_ms, calendar) for at_ms in (found.window_ms.start, found.window_ms.stop)
    )
    click.echo(printable(f"Meter {trace.meter}, from {start} to {end}"))
    _section(
        "Figure",
        as_text(found.rows).select(*_FIGURES, "index_start", "index_end", "covered_seconds"),
    )
    if found.rows.is_empty():
        click.echo("\nThere is no figure: no counted span reaches into this window.")
    doubted = found.rows.filter(pl.col("quality") == "doubtful")
    for kind in found.alerts.join(doubted, on="series", how="semi")["kind"].unique().sort():
        if kind in _DOUBTS:
            click.echo(f"\nDoubtful: {_DOUBTS[kind]}.")
    _section("Alerts", _alerts(found.alerts))
    _section("Readings", _readings(found.verdicts, trace.method))
    _section("Interpolation", _interpolation(found.edges, trace.method))
    _section("Facts and corrections", _facts(trace.facts, calendar))
    _section(
        "Rejected before judging, at any time",
        trace.dead_letters.select("at", "index", "reason", "origin").tail(20),
    )
    if trace.late is not None:
        _section(
            "Too late for the stream", trace.late.select("what", "at", "index", "origin").tail(20)
        )
    _section("Revisions", _revisions(trace))
    if trace.published is not None:
        _section("In the consumption topic", as_text(trace.published).select("revision", *_FIGURES))


def echo_bill_trace(found: BillTrace) -> None:
    (account, cycle), workings = found.billed.select("account", "cycle").row(0), found.workings
    click.echo(printable(f"{f'Account {account}' if account else 'No account'}, cycle {cycle}"))
    figures = ("register", "band", "consumption", "projected", "unit", "quality")
    billed, now = (as_text(rows).sort(figures) for rows in (found.billed, workings.lines))
    _section("As billed", billed.select(*figures, "review"))
    if not billed.select(figures).equals(now.select(figures)):
        _section("From the readings as they are now", now.select(*figures, "review"))
    formula = pl.format(
        "{} an hour, from the last good reading at {}", "projected_per_hour", "last_at"
    )
    _section(
        "Projection", as_text(workings.projections).select("register", "projected", speed=formula)
    )
    if workings.windows["band"].n_unique() > 1:
        windows = as_text(workings.windows).rename({"window_start": "from", "window_end": "to"})
        shown = ("index_start", "index_end", "consumption", "quality")
        _section("Bands", windows.select("register", "band", "from", "to", *shown))
    click.echo()
    echo_trace(found.trace)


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


def _number(micro: int) -> str:
    return f"{Decimal(micro).scaleb(-6).normalize():f}"


def _alerts(alerts: pl.DataFrame) -> pl.DataFrame:
    until = pl.col("until").fill_null("still open")
    return as_text(alerts).select("register", "kind", "since", until, "detail")


def _readings(verdicts: pl.DataFrame, method: Method) -> pl.DataFrame:
    has_step = (pl.col("verdict") <= Verdict.RETURN) | pl.col("is_struck")
    is_converted = pl.col("read_unit") != pl.col("unit")
    has_namesake = pl.col("series").n_unique().over("register") > 1
    marks = (
        pl.when(name).then(pl.lit(name))
        for name in ("estimated", "removed", "installed", "replaces")
    )
    words = [_verdict(row, method.judging) for row in verdicts.iter_rows(named=True)]
    is_index = pl.col("start_ms").is_null()
    return verdicts.select(
        "register",
        start=_time("start_ms", method.calendar),
        at=_time("at_ms", method.calendar),
        index=pl.when(is_index).then(_amount("index_micro")),
        usage=pl.when(~is_index).then(_amount("index_micro")),
        unit=pl.when(is_converted.any() | has_namesake.any()).then("unit"),
        read_as=pl.when(is_converted).then(pl.format("{} {}", _amount("read_micro"), "read_unit")),
        step=pl.when(has_step & is_index).then(_amount("step_micro")),
        marked=pl.concat_str(marks, separator=" ", ignore_nulls=True),
        verdict=pl.Series(words, dtype=pl.String),
        origin="origin",
    )


def _verdict(reading: Mapping[str, Any], is_judged: bool) -> str:
    verdict, direction = reading["verdict"], reading["direction"]
    words, rule = _VERDICTS[verdict]
    if reading["start_ms"] and verdict == Verdict.GOOD:
        words, rule = "counted", None
    elif verdict == Verdict.FIRST and reading["before_ms"]:
        words = "baseline: the time before it is left to intervals"
    elif reading["is_struck"]:
        words, rule = "baseline: its step was struck out by a later return", "rule 5"
    elif reading["is_stale"]:
        words = "rejected: a stale copy of the index before"
    elif verdict == Verdict.TOO_HIGH and reading["before_ms"] is None:
        words, rule = "rejected: too high for a first reading", None
    elif (
        verdict == Verdict.GOOD
        and reading["before_micro"] + reading["step_micro"] != reading["index_micro"]
    ):
        is_reset = direction == Direction.RESETTING
        words, rule = "good: counted from zero" if is_reset else "good: the dial wrapped", "rule 2"
    is_ruled = reading["ruling"] and verdict in (Verdict.GOOD, Verdict.RULED, Verdict.VOIDED)
    if is_ruled and (verdict == Verdict.VOIDED or not reading["ruling"].startswith(Ruling.VOID)):
        return f"{words}, by the correction {reading['ruling']}"
    if rule and direction in (Direction.BOTH, Direction.RESETTING):
        rule = f"direction {direction}"
    return f"{words} ({rule})" if rule and is_judged else words


def _interpolation(edges: pl.DataFrame, method: Method) -> pl.DataFrame:
    shares = [_share(edge, method.gaps) for edge in edges.iter_rows(named=True)]
    how = pl.DataFrame(shares, {"shared": pl.String, "index": pl.String}, orient="row")
    return edges.select("register", "edge", at=_time("edge_ms", method.calendar)).hstack(how)


def _share(edge: Mapping[str, Any], gaps: Gaps) -> tuple[str, str]:
    """Describe how a span was split at a window's edge, and the sum that gives the index there."""
    before, after, step = edge["before_micro"], edge["index_micro"], edge["step_micro"]
    index = edge["edge_micro"]
    if edge["start_ms"]:
        return _usage_share(edge, gaps)
    if gaps == "carry":
        return "not at all: it goes to the window in which it ends", _number(index)
    part_ms, whole_ms = edge["edge_ms"] - edge["before_ms"], edge["at_ms"] - edge["before_ms"]
    # Across a wrap, a reset or a return, the index may be counted back from the span's end.
    is_counted_back = before + step != after and min(0, step) <= after - index <= max(0, step)
    start, sign, moved = before, "+", index - before
    if is_counted_back:
        start, sign, moved, part_ms = after, "-", after - index, whole_ms - part_ms
    # If the index differs from the share by time by more than rounding, the profile placed it.
    if 2 * abs(moved * whole_ms - step * part_ms) > whole_ms:
        how, amount = "by the daily profile", f"{_number(moved)} (of the step of {_number(step)})"
    else:
        part_s, whole_s = _number(part_ms * 1000), _number(whole_ms * 1000)
        how, amount = "by time", f"{_number(step)} * {part_s} s / {whole_s} s"
    return how, f"{_number(start)} {sign} {amount} = {_number(index)}"


def _usage_share(edge: Mapping[str, Any], gaps: Gaps) -> tuple[str, str]:
    length_ms, usage = edge["at_ms"] - edge["start_ms"], _number(edge["step_micro"])
    if gaps == "carry":
        return f"not at all: the usage of {usage} goes to the window in which it ends", ""
    how = "by time" if length_ms <= 2 * HOUR_MS else "by the daily profile, if known, or by time"
    part_s, whole_s = (
        _number((edge["edge_ms"] - edge["start_ms"]) * 1000),
        _number(length_ms * 1000),
    )
    return f"{how}: {part_s} s of the {whole_s} s of a usage of {usage} lie before it", ""


def _facts(facts: pl.DataFrame, calendar: Calendar) -> pl.DataFrame:
    dated = as_text(facts.sort("valid_from_ms").with_columns(validity_moments(calendar)))
    return dated.select(
        pl.col("fact").replace(Fact.RULING.value, "correction"),
        "register",
        "value",
        pl.col("valid_from").fill_null("always").alias("from"),
        pl.col("valid_to").alias("until"),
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
            else _time_of(stage.arrival // 1000 * 1000, trace.method.calendar)
        )
        figures = [
            " ".join(filter(None, row)) for row in as_text(stage.rows).select(_FIGURES).rows()
        ]
        lines.append((when, "; ".join(figures) or "no figure", _cause(stage, trace)))
    return pl.DataFrame(lines, ["when", "figure", "cause"], orient="row")


def _cause(stage: Stage, trace: Trace) -> str:
    is_late = pl.col("at_ms") <= trace.explanation.window_ms.stop
    kind = pl.when(is_late).then(pl.lit("a late")).otherwise(pl.lit("a later"))
    readings = pl.format("{} reading, of {}", kind, _time("at_ms", trace.method.calendar))
    facts = (
        pl.when(pl.col("fact") == Fact.RULING)
        .then(pl.format("the correction {} by {}", "value", "by"))
        .otherwise(pl.format("changed facts: {} {}", "fact", "value"))
    )
    causes = [*stage.readings.select(readings).to_series(), *stage.facts.select(facts).to_series()]
    more = f" and {len(causes) - 2} more" if len(causes) > 2 else ""
    return "; ".join(causes[:2]) + more or "the window closed"
