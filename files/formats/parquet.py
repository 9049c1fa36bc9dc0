"""Parquet: typed columns, spelt without loss as the text that the other formats hold."""

from collections.abc import Iterator

import polars as pl

from meterstream.files.formats.content import Content
from meterstream.files.sheets import LINE, Sheet, typed_number_texts
from meterstream.metering.errors import BadInputError

_ROWS_AT_ONCE = 250_000


def recognises(content: Content) -> bool:
    return content.start.startswith(b"PAR1")


def sheets(content: Content) -> Iterator[Sheet]:
    """Rows are numbered from 1."""
    name, vocabulary = content.name, content.vocabulary
    try:
        with content.source.opened() as file:
            table = pl.scan_parquet(file.read())
        schema = table.collect_schema()
        headings = schema.names()
        flat = [
            position
            for position, (heading, dtype) in enumerate(schema.items())
            if not dtype.is_nested()
            and (vocabulary.keys_of(heading) or not vocabulary.suits(headings))
        ]
        rows = table.select(pl.nth(position).alias(str(position)) for position in flat).collect()
        for start in range(0, len(rows) or 1, _ROWS_AT_ONCE):
            cells = rows.slice(start, _ROWS_AT_ONCE).select(
                pl.int_range(start + 1, start + 1 + pl.len(), dtype=pl.Int64).alias(LINE),
                *(_text(pl.col(column), dtype) for column, dtype in rows.schema.items()),
            )
            yield Sheet(name, headings, cells, (), {"format": "parquet"})
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise BadInputError(f"{name} cannot be read as Parquet: {cause}") from None


def _text(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:  # an instant needs no zone rules
        column = column.cast(pl.Datetime(dtype.time_unit, "UTC"))
    text = column.cast(pl.String)
    return typed_number_texts(text) if dtype.is_float() or dtype.is_decimal() else text
