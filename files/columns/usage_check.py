"""Refuses a column that is read as an index but holds each interval's usage.

Subtracting such values would give plausible but wrong figures.
"""

import re
import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from statistics import median

import numpy as np
import polars as pl

from meterstream.files.options import ReadOptions
from meterstream.metering.calendar import DAY_MS, HOUR_MS
from meterstream.metering.errors import BadInputError
from meterstream.metering.inputs import READINGS, SERIES, Fact

_METERS = 40
_READINGS = 400
_NET_READINGS = 3_000  # two days of a register that is read every minute
_FEWEST = 6
_FORTNIGHT = 14  # daily readings
_SAMPLE_ROWS = 2_000_000
_COLUMNS = (*SERIES, "commodity", "at_ms", "index_micro")
# Words in headings, in the languages of common exports. If both kinds match, `index` wins.
_WORDS = {
    "index": r"ind(?:ex|ice)|stand\b|st[aä]llning|\bstan\b|\bstav\b|reading|lectura|lettura"
    r"|leitura|lukema|counter|register|cumul|kumul|total|gesamt|\bnet\b|\bsum\b",
    "usage": r"usage|\bused?\b|consum|consom|verbrauch|verbruik|f[oö]rbru[kg]|zużycie|spot[rř]eba"
    r"|kulutus|fogyaszt|потреблен|расход",
}


class UsageAsIndexError(BadInputError):
    def __init__(self, name: str, which: str) -> None:
        self.cause = (
            f"the index in {name} rises and falls like each interval's consumption (see {which}). "
            "If the column mixes registers, name what tells them apart with --column "
            "register=HEADING. If the register runs both ways or resets, state its direction in "
            "the meters file. If it is a running total after all, add --trust-index. If it is "
            "usage, name it with --column usage=HEADING, and its time as start= or end=."
        )
        super().__init__(self.cause)


class MeterSample:
    """Collects the readings for `refuse_usage_as_index` from a table that is read in parts.

    For a large table, it picks some meters from the first rows and keeps only their rows.
    """

    def __init__(self) -> None:
        self._parts = [READINGS.to_frame().select(_COLUMNS)]
        self._rows = 0
        self._is_chosen: pl.Expr | None = None

    def add(self, readings: pl.DataFrame) -> None:
        if self._rows > _SAMPLE_ROWS and self._is_chosen is None:
            self._is_chosen = _is_sampled(first := self.readings())
            self._parts, self._rows = [], 0
            self.add(first)
        if self._rows <= _SAMPLE_ROWS:
            some = readings.select(_COLUMNS)
            self._parts.append(some if self._is_chosen is None else some.filter(self._is_chosen))
            self._rows += len(self._parts[-1])

    def readings(self) -> pl.DataFrame:
        return pl.concat(self._parts)


def _is_sampled(readings: pl.DataFrame) -> pl.Expr:
    meters = readings["meter"].unique().sort()
    return pl.col("meter").is_in(meters.gather_every(len(meters) // _METERS + 1).implode())


def trusting(options: ReadOptions, facts: pl.DataFrame) -> ReadOptions:
    """The options, with the check turned off for each register whose direction `facts` state."""
    directed = facts.filter(pl.col("fact") == Fact.DIRECTION).select("meter", "register")
    return replace(options, directed=options.directed | frozenset(directed.iter_rows()))


def heading_kind(heading: str) -> str | None:
    """`index` or `usage`, if a heading's words say which its column holds."""
    words = unicodedata.normalize("NFKC", heading).casefold()
    return next((kind for kind, shape in _WORDS.items() if re.search(shape, words)), None)


def refuse_usage_as_index(
    readings: pl.DataFrame, name: str, headings: Collection[str], options: ReadOptions
) -> None:
    """Raise if, in a sample of meters, most series of any one register look like usage."""
    if options.trust_index or readings.is_empty():
        return
    keys = (*SERIES, "commodity")
    sample = (
        readings.select(_COLUMNS)
        .filter(_is_sampled(readings))
        .group_by(*keys, "at_ms")
        .agg(pl.max("index_micro"))
        .group_by(keys)
        .agg(
            pl.col("at_ms", "index_micro").sort_by("at_ms"), shown=(pl.col("index_micro") > 0).sum()
        )
        .filter(pl.col("shown") >= 3)
        .sort(keys)
    )
    for (register,), series in sample.group_by("register", maintain_order=True):
        if (series["shown"] >= _FEWEST).any():
            series = series.filter(pl.col("shown") >= _FEWEST)
        kinds = set(map(heading_kind, [register] if register in headings else headings))
        kind = kinds.pop() if len(kinds) == 1 else "index"
        suspects = [
            meter
            for meter, at_ms, values in zip(*series["meter", "at_ms", "index_micro"], strict=True)
            if options.directed.isdisjoint([(meter, None), (meter, register)])
            and is_usage(at_ms.to_numpy(), values.to_numpy(), kind)
        ]
        if 2 * len(suspects) > len(series):
            which = f"meter {suspects[0]!r}" + (f", register {register!r}" if register else "")
            raise UsageAsIndexError(name, which)


def is_usage(at_ms: np.ndarray, values: np.ndarray, named_as: str | None) -> bool:
    """Whether a series rises and falls in a way that no kind of register does.

    `named_as` is the column's `heading_kind`. With few readings, the verdict depends on it.
    """
    places = np.flatnonzero(values)[:_READINGS]  # a failed poll shows 0, and so does an idle hour
    shown, with_zeros = values[places].tolist(), values[: places[-1] + 1].tolist()
    is_mostly_idle = 2 * len(places) < len(values)
    if is_mostly_idle and _comes_in_bursts(values[: places[-1] + 2].tolist()):
        return True
    cadence_days = np.median(np.diff(at_ms)) / DAY_MS
    are_bills = not named_as and len(shown) > 3 and cadence_days > 25
    # Read several times a day, a few values could as well be the day's counter.
    swings = (are_bills or (named_as == "usage" and cadence_days > 0.9)) and _swings(with_zeros)
    swings |= named_as == "usage" and cadence_days > 25 and _has_a_lower_bill(shown)
    return (swings or (len(shown) >= _FEWEST and _wanders(shown))) and not (
        _has_two_lines(shown)
        or _resets(with_zeros)
        or _runs_both_ways(at_ms[:_NET_READINGS], values[:_NET_READINGS], named_as)
    )


def _comes_in_bursts(values: Sequence[int]) -> bool:
    """Whether use comes in bursts that tail off, as in 0, 2100, 7180, 3050, 0, or in single values.

    A charging session's counter looks similar, but never falls before it is reset. An index among
    failed polls does not fall from one burst to the next, as 0, 75, 0, 0, 20, 0, 60 does.
    """
    bursts = [list(run) for is_busy, run in groupby(values, bool) if is_busy]
    ended = bursts[:-1] if values[-1] else bursts
    tailing_off = sum(10 * burst[-1] < 9 * max(burst) for burst in ended if len(burst) < 100)
    falls = sum(10 * after[0] < 9 * before[-1] for before, after in pairwise(bursts))
    are_brief = 2 * sum(len(burst) <= 2 for burst in bursts) > len(bursts) > 2
    return 2 * tailing_off >= max(len(bursts), 2) or (are_brief and 5 * falls >= len(bursts))


def _has_a_lower_bill(values: Sequence[int]) -> bool:
    """Whether a value falls, and the usual step is large, as in 1048, 701, 703, 790, 846, 1045.

    An index with one misreading has small steps, and an exchange falls much further.
    """
    steps, falls = _steps_and_falls(values)
    return falls > 0 and median(map(abs, steps)) > 0.04


def _swings(values: Sequence[int]) -> bool:
    """Whether most steps are large and some are moderate falls, as in 390, 365, 480, 660, 705."""
    steps, falls = _steps_and_falls(values)
    is_often = 6 * falls >= max(len(steps), 1)
    # One misread index makes one large fall and one large rise, but leaves the other steps small.
    return is_often and 3 * sum(abs(step) > 0.03 for step in steps) > 2 * len(steps)


def _steps_and_falls(values: Sequence[int]) -> tuple[list[float], int]:
    """Each step as a share of its larger end, and how many are moderate falls. Zeros have none."""
    steps = [(b - a) / max(a, b) for a, b in pairwise(values) if a and b]
    return steps, sum(-0.75 < step < -0.01 for step in steps)


def _wanders(values: Sequence[int]) -> bool:
    """Whether the values fall often, and no rising line runs through most of them.

    A faulty index falls too, but seldom, or by very little, or only in outliers.
    """
    falls = sum(after * 1000 < before * 999 for before, after in pairwise(values))
    often = falls >= 3 and 4 * falls >= len(values) - 1
    return often and 5 * _on_climbs(values, 1) < 3 * len(values)


def _on_climbs(values: Sequence[int], lines: int) -> int:
    """How many of the values can be covered by `lines` non-decreasing subsequences.

    By Greene's theorem, that is the size of the first rows of the Robinson-Schensted tableau.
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
    """Whether two rising registers are mixed in one column, as in 34.1, 5404, 34.2, 5409."""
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
    """Whether it is a counter that climbs and then resets, as in 0, 18, 36, 0, 17, 29."""
    steps = [(before, after) for before, after in pairwise(values) if before != after]
    falls = [(before, after) for before, after in steps if after < before]
    climbs = sum(0 < before < after for before, after in steps)
    shallow = sum(2 * after > before for before, after in falls)
    repeated = sum(top > middle > end for (top, middle), (_, end) in pairwise(steps))
    # A fall to above zero hides the first rise, so it takes two more to make a climb.
    needed = len(falls) + sum(after > 0 for _, after in falls)
    return climbs >= max(4, needed - 1) and 8 * (shallow + repeated) <= len(falls)


def _runs_both_ways(at_ms: np.ndarray, values: np.ndarray, named_as: str | None) -> bool:
    """Whether it is a net register, which goes on from its last value.

    Usage starts afresh each time.
    """
    is_shown = values > 0
    if is_shown.sum() < _FEWEST:
        return False
    at_ms, levels = at_ms[is_shown], values[is_shown].astype(float)
    outliers = len(levels) // 20
    low, high = np.sort(levels)[[outliers, -1 - outliers]]
    inside = levels.clip(low, high)
    # As in 900, 910, 896, 880: it moves little for its size, and is no noise around a mean.
    roughness, cadence_ms = np.mean(np.diff(inside) ** 2), np.median(np.diff(at_ms))
    is_smooth = roughness < 1.3 * inside.var()
    # Through the seasons it moves further. Bills do too, but seldom as smoothly.
    is_likely = named_as == "index" or (not named_as and roughness < 0.5 * inside.var())
    is_narrow = (3 if is_likely and 2 * cadence_ms > DAY_MS else 10) * (high - low) < high
    if is_narrow and (is_smooth or (len(levels) < 20 and 20 * (high - low) < high)):
        return not _repeats_each_day(at_ms, inside)
    # Near zero, the test by size fails. Monthly usage is smooth too, since it follows the seasons.
    if is_shown.mean() < 0.9 or cadence_ms > 7 * DAY_MS:
        return False
    steps = np.diff(levels)
    # Successive steps of a register tend to have the same sign. Those of usage tend to alternate.
    persistence = steps[1:] @ steps[:-1] / max(steps @ steps, 1)
    if 2 * cadence_ms > DAY_MS:
        if cadence_ms > 2 * DAY_MS or len(levels) < 2 * _FORTNIGHT:
            return len(levels) >= 8 and bool(persistence > 0.35)
        # A register's daily steps add up over a fortnight. Usage turns sooner, with the weather.
        drifts = levels[_FORTNIGHT:] - levels[:-_FORTNIGHT]
        return bool(np.mean(drifts**2) > 12 * np.mean(steps**2))
    # Both vary with the time of day. Only in a register does the change over 24 hours stay steady.
    balances = _daily_balances(at_ms, levels)
    changes, steps_a_day = np.diff(balances), DAY_MS / cadence_ms
    if len(balances) >= _FEWEST:
        return bool(steps_a_day * (changes @ changes) < 2.5 * (balances @ balances))
    # After one day, usage is back where it began.
    is_a_day = at_ms[-1] - at_ms[0] + cadence_ms >= DAY_MS and cadence_ms <= HOUR_MS
    return bool(is_a_day and persistence > 0.7 and 3 * abs(levels[-1] - levels[0]) > high - low)


def _repeats_each_day(at_ms: np.ndarray, levels: np.ndarray) -> bool:
    """Whether it is a steady load, such as a factory's 970 at night and 1,030 by day.

    Its change over 24 hours is only noise, which is new at each reading. In a register that change
    is the sum of a day's steps, and the next reading replaces only one of them.
    """
    steps_a_day, balances = DAY_MS / np.median(np.diff(at_ms)), _daily_balances(at_ms, levels)
    if steps_a_day < 12 or len(balances) < steps_a_day:
        return False
    # Medians, so that a few false readings do not count.
    change, balance = np.median(abs(np.diff(balances))), np.median(abs(balances))
    # In few days a register's can be small by chance. One in a thousand gets past this limit.
    limit = 4 + 50 * steps_a_day / len(balances)
    return bool(steps_a_day * change**2 > limit * balance**2)


def _daily_balances(at_ms: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The change since 24 hours before, for each reading after the first day."""
    first = at_ms.searchsorted(at_ms[0] + DAY_MS)
    balances: np.ndarray = levels[first:] - np.interp(at_ms[first:] - DAY_MS, at_ms, levels)
    return balances
