"""Tables with typed columns, as the sheets that a file of the same rows would give."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import polars as pl

from meterstream.files import limits
from meterstream.files.headings import Vocabulary
from meterstream.files.options import AMOUNT_KEYS, TIME_KEYS
from meterstream.files.sheets import LINE, Sheet, spelt
from meterstream.metering.errors import BadInputError

_ROWS_AT_ONCE = 500_000
_UNREAD_TYPES = (pl.Object, pl.Duration)


@dataclass(frozen=True)
class Frame:
    """A table whose columns are fetched only if they are needed, some rows at a time."""

    headings: Sequence[str]
    height: int
    fetch: Callable[[Sequence[int], slice], Mapping[int, pl.Series]]  # columns by position
    format_name: str = "table"
    # The last column is a pandas index of times that has no name. Any other time goes before it.
    has_spare_time: bool = False

    @classmethod
    def of(cls, table: pl.LazyFrame, format_name: str = "table") -> Self:
        def fetch(positions: Sequence[int], rows: slice) -> dict[int, pl.Series]:
            some = table.select(pl.nth(positions)).slice(rows.start, rows.stop - rows.start)
            return dict(zip(positions, some.collect(), strict=True))

        height = table.select(pl.len()).collect().item()
        return cls(table.collect_schema().names(), height, fetch, format_name)

    def sheets(self, name: str, vocabulary: Vocabulary) -> Iterator[Sheet]:
        """Rows are numbered from 1."""
        headings = self.headings
        if not headings:
            raise BadInputError(f"{name} has no columns")
        if len(headings) > limits.COLUMNS:
            raise BadInputError(f"{name} has more than {limits.COLUMNS:,} columns")
        if self.has_spare_time and vocabulary.fit(headings)[0] == vocabulary.fit(headings[:-1])[0]:
            headings = headings[:-1]
        keys = [vocabulary.keys_of(heading) for heading in headings]
        is_known = vocabulary.suits(headings)  # if not, a hint needs every column
        positions = [position for position, named in enumerate(keys) if named or not is_known]
        for start in range(0, self.height or 1, _ROWS_AT_ONCE):
            stop = min(start + _ROWS_AT_ONCE, self.height)
            lines = pl.int_range(start + 1, stop + 1, dtype=pl.Int64, eager=True).alias(LINE)
            columns = self.fetch(positions, slice(start, stop))
            cells = pl.DataFrame([lines, *(c.alias(str(n)) for n, c in columns.items())]).select(
                LINE,
                *(
                    _cell(pl.col(str(position)), column.dtype, keys[position])
                    for position, column in columns.items()
                    if not column.dtype.is_nested() and column.dtype not in _UNREAD_TYPES
                ),
            )
            yield Sheet(name, headings, cells, (), {"format": self.format_name})


@contextmanager
def reading_frame(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise BadInputError(f"{name} cannot be read as {kind}: {cause}") from None


def _cell(column: pl.Expr, dtype: pl.DataType, keys: set[str]) -> pl.Expr:
    """Times and amounts keep their type, since spelling them and reading them again is slow."""
    if isinstance(dtype, pl.Datetime):  # an instant needs no zone rules
        column = column.to_physical().cast(pl.Datetime(dtype.time_unit, dtype.time_zone and "UTC"))
    if dtype.is_float():
        column = column.fill_nan(None)  # it is how pandas says "empty"
    typed_keys = TIME_KEYS if dtype == pl.Datetime else AMOUNT_KEYS if dtype.is_numeric() else ()
    return column if keys and keys.issubset(typed_keys) else spelt(column, dtype)
