"""Recognise each interval's consumption passed off as an index."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl

from meterstream.files.options import ReadOptions
from meterstream.metering.calendar import DAY_MS
from meterstream.metering.errors import BadInputError
from meterstream.metering.inputs import SERIES, Fact

_METERS = 40
_READINGS = 400
_NET_READINGS = 3_000  # two days of a register that is read every minute
_FEWEST = 6


def trusting(options: ReadOptions, facts: pl.DataFrame) -> ReadOptions:
    """The options, with every register exempt for which `FACTS` state a direction."""
    directed = facts.filter(pl.col("fact") == Fact.DIRECTION).select("meter", "register")
    return replace(options, directed=options.directed | frozenset(directed.iter_rows()))


def refuse_interval_consumption(readings: pl.DataFrame, name: str, options: ReadOptions) -> None:
    """Refuse if most of a register's series, in a sample of meters, look like no register."""
    if options.trust_index:
        return
    meters = readings["meter"].unique().sort()
    sample = (
        readings.select(*SERIES, "at_ms", "index_micro")
        .filter(pl.col("meter").is_in(meters.gather_every(len(meters) // _METERS + 1).implode()))
        .group_by(*SERIES, "at_ms")
        .agg(pl.max("index_micro"))
        .filter((pl.col("index_micro") > 0).sum().over(SERIES) >= _FEWEST)
        .group_by(SERIES)
        .agg(pl.col("at_ms", "index_micro").sort_by("at_ms"))
        .sort(SERIES)
    )
    for (register,), series in sample.group_by("register", maintain_order=True):
        suspects = [
            meter
            for meter, at_ms, values in zip(*series["meter", "at_ms", "index_micro"], strict=True)
            if options.directed.isdisjoint([(meter, None), (meter, register)])
            and is_usage(at_ms.to_numpy(), values.to_numpy())
        ]
        if 2 * len(suspects) > len(series):
            which = f"meter {suspects[0]!r}" + (f", register {register!r}" if register else "")
            raise BadInputError(
                f"the index in {name} rises and falls like each interval's consumption (see "
                f"{which}), but it must be the register's running total. Name that column with "
                "--column index=HEADING, or any that tells registers apart with --column "
                "register=HEADING. If the register runs both ways or resets, state its direction "
                "in the meters file. If it is a running total after all, add --trust-index"
            )


def is_usage(at_ms: np.ndarray, values: np.ndarray) -> bool:
    """It rises and falls all the time, and not as any kind of register does."""
    places = np.flatnonzero(values)[:_READINGS]  # a failed poll shows 0, and so does an idle hour
    shown = values[places].tolist()
    return _wanders(shown) and not (
        _has_two_lines(shown)
        or _resets(values[: places[-1] + 1].tolist())
        or _runs_both_ways(at_ms[:_NET_READINGS], values[:_NET_READINGS])
    )


def _wanders(values: Sequence[int]) -> bool:
    """A faulty index falls too, but seldom, or by very little, or beside a line that never does."""
    falls = sum(after * 1000 < before * 999 for before, after in pairwise(values))
    often = falls >= 3 and 4 * falls >= len(values) - 1
    return often and 5 * _on_climbs(values, 1) < 3 * len(values)


def _on_climbs(values: Sequence[int], lines: int) -> int:
    """The most values that so many lines can hold between them, if no line ever falls.

    This is the size of the first rows of the Robinson-Schensted tableau, by Greene's theorem.
    """
    rows: list[list[int]] = [[] for _ in range(lines)]
    for value in values:
        moving = [value]
        for row in rows:
            if moving:
                place = bisect_right(row, moving[0])
                moving, row[place : place + 1] = row[place : place + 1], moving
    return sum(map(len, rows))


def _has_two_lines(values: Sequence[int]) -> bool:
    """As in 34.1, 5404, 34.2, 5409: the readings take turns on two lines that both climb."""
    # Usage in whole pulses, such as 1, 2, 1, 1, 2, also lies on two lines, but they are flat.
    if len(set(values)) < 4 or 10 * _on_climbs(values, 2) < 9 * len(values):
        return False
    commonest = sum(count for _, count in Counter(values).most_common(2))
    if len(values) >= 20 and 2 * commonest <= len(values):
        return True
    # A few values can do so by chance, so then the lines must also lie far apart.
    below, above = max(pairwise(sorted(values)), key=lambda pair: pair[1] - pair[0])
    sides = [v for v in values if v <= below], [v for v in values if v >= above]
    return above - below > 2 * (below - min(values) + max(values) - above) and all(
        len(side) >= 3 and 10 * _on_climbs(side, 1) >= 9 * len(side) for side in sides
    )


def _resets(values: Sequence[int]) -> bool:
    """As in 0, 18, 36, 0, 17, 29: a counter climbs, and drops most of the way in one step."""
    steps = [(before, after) for before, after in pairwise(values) if before != after]
    falls = [(before, after) for before, after in steps if after < before]
    climbs = sum(0 < before < after for before, after in steps)
    shallow = sum(2 * after > before for before, after in falls)
    repeated = sum(top > middle > end for (top, middle), (_, end) in pairwise(steps))
    # A fall to above zero hides the first rise, so it takes two more to make a climb.
    needed = len(falls) + sum(after > 0 for _, after in falls)
    return climbs >= max(4, needed - 1) and 8 * (shallow + repeated) <= len(falls)


def _runs_both_ways(at_ms: np.ndarray, values: np.ndarray) -> bool:
    """A net register keeps what it has counted, where usage starts afresh in each interval."""
    is_shown = values > 0
    if is_shown.sum() < _FEWEST:
        return False
    at_ms, levels = at_ms[is_shown], values[is_shown].astype(float)
    stray = len(levels) // 20
    low, high = np.sort(levels)[[stray, -1 - stray]]
    inside = levels.clip(low, high)
    # As in 900, 910, 896, 880: it moves little for its size, and is no noise around a mean.
    is_smooth = np.mean(np.diff(inside) ** 2) < 1.3 * inside.var()
    if 10 * (high - low) < high and (is_smooth or (len(levels) < 20 and 20 * (high - low) < high)):
        return True
    cadence_ms = np.median(np.diff(at_ms))
    # Near zero, size tells nothing. Neither does smoothness by the month: seasons are smooth too.
    if is_shown.mean() < 0.9 or cadence_ms > 7 * DAY_MS:
        return False
    if 2 * cadence_ms > DAY_MS:  # it goes on the way it went, where usage swings back
        steps = np.diff(levels)
        return len(levels) >= 8 and bool(steps[1:] @ steps[:-1] > 0.35 * (steps @ steps))
    # Both swing with the time of day. Only a register carries one day's balance through the next.
    has_day_before = at_ms - DAY_MS >= at_ms[0]
    balances = (levels - np.interp(at_ms - DAY_MS, at_ms, levels))[has_day_before]
    changes, steps_a_day = np.diff(balances), DAY_MS / cadence_ms
    return len(balances) >= _FEWEST and bool(
        steps_a_day * (changes @ changes) < 2.5 * (balances @ balances)
    )
