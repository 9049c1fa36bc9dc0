"""The batch: every reading at once, with no clock and no carry."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from meterstream.metering.calendar import END_MS
from meterstream.metering.carry import CARRY
from meterstream.metering.evaluation import Evaluation, Method, Tally
from meterstream.metering.facts import without_repeats
from meterstream.metering.inputs import SERIES
from meterstream.metering.results import KEYS, Results
from meterstream.metering.totals import totals_of

# Series are independent, so taking them a share at a time only bounds the memory.
_READINGS_AT_A_TIME = 500_000


def compute(
    readings: pl.DataFrame,
    facts: pl.DataFrame,
    set_aside: pl.DataFrame,
    method: Method,
    until_ms: int = END_MS,
) -> tuple[Results, Tally]:
    """The results of screened `READINGS` under `STATED_FACTS`, in order."""
    parts, tally = [], Tally(rejected=len(set_aside))
    for evaluation in evaluations(readings, facts, method):
        parts.append(evaluation.results(until_ms))
        tally += evaluation.tally()
    results = Results.joined(parts, method.calendar.timezone)
    rejected = pl.concat([results.rejected, set_aside]).unique(KEYS["rejected"], keep="last")
    totals = totals_of(results.consumption)
    return replace(results, totals=totals, rejected=rejected).ordered(), tally


def evaluations(
    readings: pl.DataFrame, facts: pl.DataFrame, method: Method
) -> Iterator[Evaluation]:
    facts = without_repeats(facts)
    names = list(readings.select(SERIES).iter_slices(_READINGS_AT_A_TIME))
    if not names:
        return
    series = (
        pl.concat(some.group_by(SERIES).len() for some in names)
        .group_by(SERIES)
        .sum()
        .sort(SERIES)
        .with_row_index("series")
        .with_columns(share=pl.col("len").cast(pl.Int64).cum_sum() // _READINGS_AT_A_TIME)
    )
    numbers = pl.concat(
        some.join(series, on=SERIES, how="left", maintain_order="left").select("series", "share")
        for some in names
    )
    numbered = readings.drop(*SERIES, "period").with_columns(numbers["series"])
    for (share,), some in series.group_by("share", maintain_order=True):
        theirs = numbered.filter(numbers["share"] == share)
        yield Evaluation(some, theirs, facts, CARRY.to_frame(), method)
