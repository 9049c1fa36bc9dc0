"""The WHERE of a statement, with its values kept apart."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from meterstream.jobs.dashboard.tables import folded, marks


@dataclass(frozen=True)
class Where:
    text: str = "TRUE"
    values: tuple[object, ...] = ()

    def __and__(self, other: Self) -> Self:
        return type(self)(f"{self.text} AND {other.text}", (*self.values, *other.values))


def among(filters: Mapping[str, Sequence[object]]) -> Where:
    """Each column has one of its values."""
    where = Where()
    for column, values in filters.items():
        where &= Where(f'"{column}" IN ({marks(len(values))})', tuple(values))
    return where


def of_meters(meters: Sequence[str]) -> Where:
    """For consumption, where only the meter's number leads straight to its rows."""
    named = among({"meter": meters})
    return Where(f"meter_id IN (SELECT id FROM main.meters WHERE {named.text})", named.values)


def searched(text: str | None) -> Where:
    if not (part := folded(text or "")):
        return Where()
    return Where("meter IN (SELECT meter FROM main.meters WHERE instr(folded, ?))", (part,))


def windows_in(span_ms: range) -> Where:
    """Those that lie wholly inside it."""
    limits = (span_ms.start, span_ms.stop, span_ms.stop)
    return Where("window_start_ms >= ? AND window_start_ms < ? AND window_end_ms <= ?", limits)
