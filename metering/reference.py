"""The batch: every reading at once, with no watermark and no snapshot."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import polars as pl

from meterstream.metering.calendar import BEGINNING_MS, END_MS
from meterstream.metering.core.advance import Advanced, advance
from meterstream.metering.core.records import SeriesFact
from meterstream.metering.core.run import Known
from meterstream.metering.core.snapshot import Snapshots
from meterstream.metering.core.sorting import order_by
from meterstream.metering.derived.totals import totals_of
from meterstream.metering.evaluation import Method, Tally, number_series, reading_records, work_on
from meterstream.metering.facts import series_facts
from meterstream.metering.inputs import SERIES
from meterstream.metering.native import Numbers
from meterstream.metering.numbering import SERIES_NAMES, SeriesNumbers, TextNumbers, siblings_of
from meterstream.metering.outputs import Outputs
from meterstream.metering.results import KEYS, Results

# Series are independent, so taking them a share at a time only bounds the memory.
_READINGS_AT_A_TIME = 250_000
_NAMES_AT_A_TIME = 1_000_000


def compute(
    readings: pl.DataFrame,
    facts: pl.DataFrame,
    set_aside: pl.DataFrame,
    method: Method,
    until_ms: int = END_MS,
    now_ms: int | None = None,
) -> tuple[Results, Tally]:
    """The results of screened `READINGS` under `STATED_FACTS`, in order.

    Silence is judged against `now_ms`, or else against the newest of these readings.
    """
    names, numbered = _numbered(readings)
    known = Known(SeriesFact.none(), until_ms=until_ms, now_ms=_now_ms(readings, now_ms))

    def compute_share(share: tuple[pl.DataFrame, np.ndarray]) -> tuple[Results, Tally]:
        series, rows = share
        advanced, outputs = _advance(series, numbered[rows], facts, method, known)
        counts = (advanced.outcomes[name].sum().item() for name in ("used", "repeated", "rejected"))
        return outputs.results(advanced.rows, advanced.findings), Tally(*counts)

    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        parts = list(pool.map(compute_share, _shares(names, numbered)))
    results = Results.joined([results for results, _ in parts], method.calendar.timezone)
    rejected = pl.concat([results.rejected, set_aside]).unique(KEYS["rejected"], keep="last")
    results = replace(results, totals=totals_of(results.consumption), rejected=rejected)
    return results.ordered(), sum((tally for _, tally in parts), Tally(rejected=len(set_aside)))


def trace(
    readings: pl.DataFrame,
    facts: pl.DataFrame,
    method: Method,
    boundaries_ms: Numbers | None = None,
    lists_kept: bool = True,
    now_ms: int | None = None,
) -> tuple[Advanced, Outputs]:
    """The core's own result, whose findings can also list each reading that it kept.

    `boundaries_ms` take the place of the calendar's, and must reach beyond all readings.
    """
    known = Known(SeriesFact.none(), now_ms=_now_ms(readings, now_ms))
    return _advance(*_numbered(readings), facts, method, known, boundaries_ms, lists_kept)


def _now_ms(readings: pl.DataFrame, given_ms: int | None) -> int:
    return given_ms or readings.select(pl.max("at_ms")).item() or BEGINNING_MS


def _numbered(readings: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The series with their counts of readings, and the readings with `series` for their names."""
    slices = list(readings.select(SERIES).iter_slices(_NAMES_AT_A_TIME)) or [readings]
    counted = pl.concat(some.group_by(SERIES).len() for some in slices).group_by(SERIES).sum()
    names = number_series(counted).cast({"series": pl.UInt32, "power": pl.UInt8})
    numbers = pl.concat(
        some.join(names, on=SERIES, how="left", maintain_order="left").select("series", "power")
        for some in slices
    )
    series = names.group_by("series", *SERIES_NAMES, maintain_order=True).agg(pl.sum("len"))
    return series.with_columns(siblings_of(series)), readings.drop(*SERIES, "period").hstack(
        numbers
    )


def _shares(
    series: pl.DataFrame, readings: pl.DataFrame
) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
    """Some series at a time, and the places of their readings."""
    shares = series["len"].cast(pl.Int64).cum_sum() // _READINGS_AT_A_TIME
    order, start = order_by(shares.to_numpy()[readings["series"].to_numpy()]), 0
    for some in series.with_columns(share=shares).partition_by("share"):
        end = start + int(some["len"].sum())
        yield some, order[start:end]
        start = end


def _advance(
    series: pl.DataFrame,
    readings: pl.DataFrame,
    facts: pl.DataFrame,
    method: Method,
    known: Known,
    boundaries_ms: Numbers | None = None,
    lists_kept: bool = False,
) -> tuple[Advanced, Outputs]:
    """The series' numbers must follow on each other. Here they are counted from 0."""
    from_zero, texts = pl.col("series") - (series["series"].first() or 0), TextNumbers()
    records = reading_records(readings.with_columns(from_zero), texts)
    known = replace(
        known,
        facts=series_facts(facts, series.with_columns(from_zero), texts),
        siblings=series["siblings"].to_numpy(),
    )
    work = work_on(np.arange(len(series)), Snapshots(), records, texts, method)
    if boundaries_ms is not None:
        work = replace(work, boundaries_ms=boundaries_ms)
    numbers = SeriesNumbers(series.select(*SERIES_NAMES).iter_rows())
    advanced = advance(work, known, np.empty(0, np.int64), lists_kept=lists_kept)
    return advanced, Outputs(numbers, texts, method.calendar)
