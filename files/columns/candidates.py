"""The columns of a table's first rows, among which a hint chooses."""

import re
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from meterstream.files.cells.numbers import micros
from meterstream.files.rows import joined_cell
from meterstream.files.sheets import Sheet, trimmed

MOST_COLUMNS = 60
_ID = re.compile(r"\b(?:id|key|no|nr|ean|nmi|mprn|mpan|pod|prm|cups)\b|number|nummer|serial")


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    position: int
    text: pl.Series

    @cached_property
    def words(self) -> str:
        """The heading in plain words: `dateFin_UTC` is `date fin utc`."""
        return re.sub(r"_|(?<=[a-z]{2})(?=[A-Z])", " ", self.name).casefold()

    @property
    def is_id(self) -> bool:
        return bool(_ID.search(self.words))

    @cached_property
    def is_numeric(self) -> bool:
        return mostly(micros(self.text, None), self.text)

    @cached_property
    def numbers(self) -> pl.Series:
        """The values in millionths, to compare with other columns."""
        mark = "," if self.text.str.contains(r",[0-9]*$").any() else "."
        return micros(self.text, mark).cast(pl.Float64)

    def looks_like(self, shape: str) -> bool:
        return mostly(self.text.filter(self.text.str.contains(shape)), self.text)


def columns_of(sheet: Sheet) -> list[Column]:
    """The columns that have values, and a heading that `--column` can name."""
    named = [
        (heading.strip(), position)
        for position, heading in enumerate(sheet.headings)
        if 0 < len(heading.strip()) <= 200 and heading.strip().isprintable()
        if str(position) in sheet.cells
    ]
    columns = (
        Column(name, n, sheet.cells.select(trimmed(joined_cell(sheet, [n]))).to_series())
        for name, n in named[:MOST_COLUMNS]
    )
    return [column for column in columns if column.text.count()]


def mostly(found: pl.Series, text: pl.Series) -> bool:
    return text.count() > 0 and 10 * found.count() >= 8 * text.count()
