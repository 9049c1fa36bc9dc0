"""The core's windows for a bill: they end at each band's edge, and at each period's."""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from meterstream.metering.calendar import BEGINNING_MS, END_MS, Calendar
from meterstream.metering.core.records import FactKind
from meterstream.metering.evaluation import Method
from meterstream.metering.facts import STATED_FACTS
from meterstream.metering.inputs import Fact, conform
from meterstream.metering.native import Numbers

# A row has one unit and one role, so a change in these must end its window.
_LABELS = (Fact.REPORT_UNIT.value, Fact.ROLE.value)


@dataclass(frozen=True, eq=False)
class _GivenWindows(Calendar):
    edges_ms: Numbers = field(kw_only=True)

    def boundaries_ms(self, from_ms: int, to_ms: int) -> Numbers:
        first, last = (
            self.edges_ms.searchsorted(from_ms),
            self.edges_ms.searchsorted(to_ms, "right"),
        )
        return self.edges_ms[first - 1 : last + 1]


def with_windows(method: Method, edges_ms: Numbers | list[int]) -> Method:
    """The same method, with these edges in place of the calendar's."""
    every_ms = np.union1d(edges_ms, [BEGINNING_MS, END_MS])
    window, timezone = method.calendar.window, method.calendar.timezone
    calendar = _GivenWindows(window, timezone, method.calendar.day_start, edges_ms=every_ms)
    return replace(method, calendar=calendar)


def with_boundaries(facts: pl.DataFrame, periods: pl.DataFrame) -> pl.DataFrame:
    """`STATED_FACTS`, with one more for each instant at which a meter's own window must end."""
    labels = facts.filter(pl.col("fact").is_in(_LABELS))
    edges = [periods.select("meter", valid_from_ms=edge) for edge in ("from_ms", "to_ms")]
    edges += [labels.select("meter", valid_from_ms=e) for e in ("valid_from_ms", "valid_to_ms")]
    boundaries = (
        pl.concat(edges)
        .filter(pl.col("valid_from_ms").is_between(BEGINNING_MS, END_MS, closed="none"))
        .unique()
        .with_columns(
            fact=pl.lit(FactKind.BOUNDARY.name.lower()),
            value=pl.lit(""),
            valid_to_ms=END_MS,
            applies_from_ms=BEGINNING_MS,
        )
    )
    return pl.concat(conform(some, STATED_FACTS) for some in (facts, boundaries))
