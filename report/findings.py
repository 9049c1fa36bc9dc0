"""What a study or a chaos run found: tables, some of whose columns are drawn too."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from meterstream.metering.results import as_text
from meterstream.report.timelines import View

_MOST_ROWS = 500


@dataclass(frozen=True)
class Section:
    title: str
    rows: pl.DataFrame
    note: str = ""
    drawn: Sequence[str] = ()  # columns of numbers, each of which gets a chart
    labels: Sequence[str] = ()  # the columns that name a row in those


@dataclass(frozen=True)
class Findings:
    title: str
    sections: Sequence[Section]
    figures_title: str  # of the run whose figures follow
    has_passed: bool | None = None


def findings_view(findings: Findings) -> View:
    return vars(findings) | {"sections": [_section_view(each) for each in findings.sections]}


def _section_view(section: Section) -> View:
    texts = as_text(section.rows.head(_MOST_ROWS)).cast(pl.String)
    labels = [" / ".join(row) for row in texts.select(section.labels).fill_null("").rows()]
    return {
        "title": section.title,
        "note": section.note,
        "columns": [(n.replace("_", " "), t.is_numeric()) for n, t in section.rows.schema.items()],
        "count": len(section.rows),
        "rows": texts.rows(),
        "charts": [texts.columns.index(name) for name in section.drawn],
        "labels": labels,
        "labelled_by": " / ".join(section.labels),
    }
