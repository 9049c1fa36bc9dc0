"""Who should have had a figure in a window, and had none."""

from dataclasses import dataclass

import polars as pl

from meterstream.metering.calendar import BEGINNING_MS, END_MS, Calendar
from meterstream.metering.facts import timeline
from meterstream.metering.inputs import SERIES, Fact, MeterRole
from meterstream.metering.report_units import reported_unit
from meterstream.metering.results import QUALITIES, UNASSIGNED

MISSING_COLUMNS = (*SERIES, "region", "missing_from", "missing_until", "last_at", "last_index")

_FROM, _UNTIL = pl.col("from_ms"), pl.col("until_ms")
# What decides in which total a series counts.
_LABELS = (Fact.REGION, Fact.COMMODITY, Fact.ROLE, Fact.REPORT_UNIT, Fact.MULTIPLIER)


@dataclass(frozen=True)
class Completeness:
    totals: pl.DataFrame  # with `reported` and `expected`
    missing: pl.DataFrame  # a row for each run of windows


def completeness_of(
    rows: pl.DataFrame,
    silences: pl.DataFrame,
    totals: pl.DataFrame,
    facts: pl.DataFrame,
    calendar: Calendar,
    span_ms: range,
) -> Completeness:
    """Completeness in the windows of a span, which starts and ends on boundaries.

    A series is expected once it has reported, unless it was removed. A meter with `STATED_FACTS`
    is expected from when they hold. Until it reports, its unit is unknown, so it counts in
    every total of its region and commodity. `silences` must hold all that reach into the span.
    Of the consumption `rows`, only the first `window_start` of each `meter` with facts is needed.
    """
    boundaries = calendar.boundaries(calendar.floor(span_ms.start), span_ms.stop)[1:-1]
    runs = pl.concat([_silent(silences), _unheard_of(rows, silences, facts)], how="diagonal")
    runs = runs.with_columns(
        from_ms=_ceiling(_FROM, boundaries), until_ms=_floor(_UNTIL, boundaries)
    )
    runs = _labelled(runs.filter(_FROM < _UNTIL), facts, boundaries)
    totals = totals.with_columns(reported=pl.sum_horizontal(QUALITIES))
    counted = runs.filter(pl.col("role").fill_null(MeterRole.CUSTOMER.value) == MeterRole.CUSTOMER)
    heard = counted.drop_nulls("unit").with_columns(unit=reported_unit())
    absent = _absent(totals, heard, ["region", "register", "unit", "commodity"])
    unheard, has_commodity = counted.filter(pl.col("unit").is_null()), pl.col("commodity") != ""
    absent += _absent(totals, unheard.filter(has_commodity), ["region", "commodity"])
    absent += _absent(totals, unheard.filter(~has_commodity), ["region"])
    missing = runs.with_columns(
        missing_from=calendar.moment(_FROM), missing_until=calendar.moment(_UNTIL)
    )
    return Completeness(
        totals.with_columns(expected=pl.col("reported") + absent),
        missing.select(MISSING_COLUMNS).sort(*SERIES, "missing_from"),
    )


def _silent(silences: pl.DataFrame) -> pl.DataFrame:
    """Two that meet are one: 5 May noon to 6 May noon, and from then on, leave 6 May empty."""
    runs = silences.filter(~pl.col("removed")).with_columns(
        from_ms=pl.col("last_at").to_physical(),
        until_ms=pl.col("resumed_at").to_physical().fill_null(END_MS),
    )
    goes_on = pl.all_horizontal(_UNTIL.shift() == _FROM, pl.col(SERIES).shift() == pl.col(SERIES))
    return (
        runs.sort(*SERIES, "from_ms")
        .group_by(run=(~goes_on.fill_null(False)).cum_sum())
        .agg(pl.exclude("until_ms").first(), _UNTIL.last())
    )


def _unheard_of(rows: pl.DataFrame, silences: pl.DataFrame, facts: pl.DataFrame) -> pl.DataFrame:
    """For each meter with facts, from the first of them to its first sign of life."""
    signs = pl.concat(
        [
            rows.select("meter", until_ms="window_start"),
            silences.select("meter", until_ms="last_at"),
        ]
    )
    stated = facts.filter(pl.col("fact") != Fact.RULING)
    firsts = (
        signs.join(stated, on="meter", how="semi").group_by("meter").agg(_UNTIL.min().to_physical())
    )
    since_ms = pl.max_horizontal("valid_from_ms", "applies_from_ms").min()
    runs = stated.group_by("meter").agg(from_ms=since_ms).join(firsts, on="meter", how="left")
    return runs.with_columns(_UNTIL.fill_null(END_MS))


def _labelled(runs: pl.DataFrame, facts: pl.DataFrame, boundaries: pl.Series) -> pl.DataFrame:
    """Give each run the `_LABELS` that hold, and cut it where the facts change one."""
    runs = runs.rename({"region": "named_region", "commodity": "named_commodity"})
    for fact in _LABELS:
        runs = runs.with_row_index("series")
        value = pl.lit(None, pl.String)
        unstated = runs.select("series", from_ms=pl.lit(BEGINNING_MS, pl.Int64), value=value)
        stays = pl.concat([unstated, timeline(facts, fact, runs)])
        if fact is Fact.MULTIPLIER:  # it matters only beside a report unit
            is_needed = runs["report_unit"].is_not_null().gather(stays["series"])
            stays = stays.filter(is_needed | (pl.int_range(pl.len()) < len(runs)))
        stays = (
            stays.with_columns(since_ms=_ceiling(_FROM, boundaries))
            .with_columns(till_ms=pl.col("since_ms").shift(-1, fill_value=END_MS).over("series"))
            .select("series", "since_ms", "till_ms", pl.col("value").alias(fact))
        )
        runs = (
            runs.join(stays, on="series")
            .with_columns(
                from_ms=pl.max_horizontal(_FROM, "since_ms"),
                until_ms=pl.min_horizontal(_UNTIL, "till_ms"),
            )
            .filter(_FROM < _UNTIL)
            .drop("series", "since_ms", "till_ms")
        )
    return runs.with_columns(
        region=pl.coalesce("region", "named_region", pl.lit(UNASSIGNED)),
        commodity=pl.coalesce("commodity", "named_commodity", pl.lit("")),
    )


def _absent(totals: pl.DataFrame, runs: pl.DataFrame, by: list[str]) -> pl.Series:
    """For each total, how many runs of its group cover its window."""
    moves = pl.concat(
        [runs.select(*by, at_ms=_FROM, move=1), runs.select(*by, at_ms=_UNTIL, move=-1)]
    )
    levels = moves.sort("at_ms").with_columns(absent=pl.col("move").cum_sum().over(by))
    starts = (
        totals.select(*by, at_ms=pl.col("window_start").to_physical())
        .with_row_index()
        .sort("at_ms")
    )
    found = starts.join_asof(levels, on="at_ms", by=by, check_sortedness=False)
    return found.sort("index")["absent"].fill_null(0).cast(pl.Int64)


def _ceiling(at_ms: pl.Expr, boundaries: pl.Series) -> pl.Expr:
    every = pl.lit(boundaries)
    return every.gather(every.search_sorted(at_ms.clip(boundaries[0], boundaries[-1]), "left"))


def _floor(at_ms: pl.Expr, boundaries: pl.Series) -> pl.Expr:
    every = pl.lit(boundaries)
    return every.gather(every.search_sorted(at_ms.clip(boundaries[0], boundaries[-1]), "right") - 1)
