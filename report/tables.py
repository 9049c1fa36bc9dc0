"""The result tables in `report.html`, each up to a size, with a sentence on what is left out."""

from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from meterstream.files.spill import Spill
from meterstream.report.changes import DIFFERENCE
from meterstream.report.packing import first_rows, packed
from meterstream.report.page import View

MOST_LISTED = 300_000

_LONGEST_TEXT = 500  # a rejected record can have 8 KB


def listed(tables: Mapping[str, Spill[Any]]) -> tuple[dict[str, View], dict[str, str]]:
    """The packed tables, and a note for each that is cut short."""
    notes = {
        name: f"The report holds the first {MOST_LISTED:,} of the {len(rows):,} rows of this list, "
        f"in the order of the {name} file. That file has them all."
        for name, rows in tables.items()
        if len(rows) > MOST_LISTED
    }
    return {name: _packed_list(name, rows) for name, rows in tables.items()}, notes


def newest_windows(name: str, parts: Iterable[pl.DataFrame]) -> tuple[View, str | None]:
    """Whole windows only, or the page would add up a part of the regions."""
    rows, note = pl.concat(parts), None
    if len(rows) > MOST_LISTED:
        sizes = rows.group_by("window_start").len().sort("window_start", descending=True)
        kept = sizes.head(max(1, int((sizes["len"].cum_sum() <= MOST_LISTED).sum())))
        rows = rows.join(kept, on="window_start", how="semi", maintain_order="left")
        note = (
            f"The report holds the newest {len(kept):,} of the {len(sizes):,} windows here, "
            f"since it takes at most {MOST_LISTED:,} rows. The {name} file has them all."
        )
    return packed([rows]), note


def _packed_list(name: str, parts: Iterable[pl.DataFrame]) -> View:
    texts = pl.selectors.by_name("record", "detail", "at", "index", require_all=False)
    added = [DIFFERENCE] if name == "changes" else []
    shown = first_rows(parts, MOST_LISTED)
    return packed(rows.with_columns(texts.str.head(_LONGEST_TEXT), *added) for rows in shown)
