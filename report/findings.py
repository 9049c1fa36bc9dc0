"""What a study or a chaos run found: a question, its answer, and the tables behind that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from meterstream.metering.results import as_text
from meterstream.report.page import View


@dataclass(frozen=True)
class Section:
    title: str
    rows: pl.DataFrame
    terms: Mapping[str, str]  # what the columns mean, and any other word that needs it
    note: str = ""
    drawn: Sequence[str] = ()  # columns of numbers, each of which gets a chart
    labels: Sequence[str] = ()  # the columns that name a row in those


@dataclass(frozen=True)
class Findings:
    title: str
    question: str
    answer: str
    sections: Sequence[Section]
    figures_title: str = ""  # of the run whose figures the other pages show
    has_passed: bool | None = None


def findings_view(findings: Findings) -> View:
    return vars(findings) | {"sections": [_section_view(each) for each in findings.sections]}


def _section_view(section: Section) -> View:
    texts = as_text(section.rows).cast(pl.String)
    labels = [" / ".join(row) for row in texts.select(section.labels).fill_null("").rows()]
    return {
        "title": section.title,
        "note": section.note,
        "terms": list(section.terms.items()),
        "columns": [(name, dtype.is_numeric()) for name, dtype in section.rows.schema.items()],
        "rows": texts.rows(),
        "charts": [texts.columns.index(name) for name in section.drawn],
        "labels": labels,
        "labelled_by": " / ".join(section.labels),
    }
