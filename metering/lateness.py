"""How long after the end of their window readings arrive, by their partition's clock."""

from collections.abc import Sequence
from itertools import zip_longest

import polars as pl

from meterstream.metering.calendar import LONGEST_MS, Duration
from meterstream.metering.settings import Settings

_LADDER = ("0", "1min", "5min", "15min", "30min", "1h", "2h", "4h", "8h", "1d", "2d", "7d", "45d")


def bin_edges(grace: Duration) -> list[Duration]:
    """Each bin's inclusive upper edge. The grace is one of them, and a last bin has none."""
    edges = {edge.longest_ms: edge for edge in (*map(Duration.parse, _LADDER), grace)}
    return [edges[ms] for ms in sorted(edges)]


def count_arrivals(at_ms: pl.Series, clocks_ms: pl.Series, settings: Settings) -> list[int]:
    """The histogram of some readings, at least one, given the clock as each was admitted."""
    edges_ms = pl.Series([edge.longest_ms for edge in bin_edges(settings.grace)])
    # Holding a wrong date within reach keeps its bin, and spares us years of boundaries.
    reach_ms = edges_ms[-1] + 2 * LONGEST_MS[settings.calendar.window]
    at_ms = pl.select(pl.lit(at_ms).clip(clocks_ms - reach_ms, clocks_ms)).to_series()
    boundaries = settings.calendar.spanning(at_ms)
    ends_ms = boundaries.gather(boundaries.search_sorted(at_ms, "left"))
    counts = dict(edges_ms.search_sorted(clocks_ms - ends_ms, "left").value_counts().iter_rows())
    return [counts.get(number, 0) for number in range(len(edges_ms) + 1)]


def summed(*histograms: Sequence[int]) -> tuple[int, ...]:
    return tuple(map(sum, zip_longest(*histograms, fillvalue=0)))
