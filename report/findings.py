"""The page of a study or a chaos run: tables, some of whose columns are drawn too."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from meterstream.metering.results import as_text
from meterstream.report.page import page
from meterstream.report.timelines import View

_MOST_ROWS = 500


@dataclass(frozen=True)
class Section:
    title: str
    rows: pl.DataFrame
    note: str = ""
    drawn: Sequence[str] = ()  # columns of numbers, each of which gets a chart
    labels: Sequence[str] = ()  # the columns that name a row in those


def findings_page(title: str, sections: Sequence[Section], verdict: str, *, holds: bool) -> str:
    view = {"kind": "findings", "title": title, "verdict": {"text": verdict, "holds": holds}}
    return page(view | {"sections": [_section_view(section) for section in sections]})


def _section_view(section: Section) -> View:
    texts = as_text(section.rows.head(_MOST_ROWS)).cast(pl.String)
    names = texts.select(section.labels).fill_null("").rows()
    labels = [" ".join(row) for row in names]
    return {
        "title": section.title,
        "note": section.note,
        "columns": [(n.replace("_", " "), t.is_numeric()) for n, t in section.rows.schema.items()],
        "count": len(section.rows),
        "rows": texts.rows(),
        "charts": [{"column": texts.columns.index(n), "labels": labels} for n in section.drawn],
    }
