"""The difference between two results: what must be published to get from one to the other."""

from dataclasses import dataclass

import polars as pl

from meterstream.metering.results import KEYS, Results
from meterstream.metering.totals import QUALITIES


@dataclass(frozen=True)
class Change:
    written: pl.DataFrame  # rows that are new or different
    withdrawn: pl.DataFrame  # keys that no longer have a row


def change_in(table: str, before: Results, after: Results) -> Change:
    old, new, keys = before.tables()[table], after.tables()[table], KEYS[table]
    if old.is_empty():
        return Change(new, old.select(keys))
    return Change(
        new.join(old, on=new.columns, how="anti", nulls_equal=True),
        old.select(keys).join(new, on=keys, how="anti", nulls_equal=True),
    )


def growth_in_totals(before: Results, after: Results) -> pl.DataFrame:
    """By how much each total moved, for those that did. Amounts are in millionths."""
    figures = pl.col("consumption", *QUALITIES)
    old, new = (r.totals.with_columns(pl.all().to_physical()) for r in (before, after))
    return (
        pl.concat([new, old.with_columns(figures * -1)])
        .group_by(KEYS["totals"])
        .sum()
        .filter(pl.any_horizontal(figures != 0))
    )
