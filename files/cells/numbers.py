"""Parses numbers as people write them: 1,234.5 or 1.234,5 or 1 234,5."""

import math
from dataclasses import dataclass

import polars as pl

from meterstream.files.cells.conventions import Convention
from meterstream.files.options import ReadOptions
from meterstream.files.sheets import LINE, Sheet, trimmed
from meterstream.metering.amounts import micro_from_text

_TWO_MEANINGS = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_DECIMAL_COMMA = r"^[\s\p{Sc}+-]*[0-9][0-9.]*,(?:[0-9]{2}|[0-9]{4,6})\s*(?:\p{Sc}|[A-Z]{3})?\s*$"
_SAMPLE_ROWS = 1_000


@dataclass
class DecimalConvention(Convention):
    """Also keeps the signs that the point in a usage of 1.390 is not decimal.

    They count only if no number votes. Two meters' indexes can well be 1.390 and 965.
    """

    has_decimal_commas: bool = False  # in any column, such as a price of 70,20
    least_with_point: float = math.inf
    most_without_point: float = 0

    @property
    def choice(self) -> str | None:
        # 965 fits 1,390 far better than 1.39. 45 does not, and 1500 would have had a point.
        fits_thousands = 100 * self.least_with_point < self.most_without_point < 1000
        is_assumed = not self.stated and not self.votes.total() and self.default == "."
        is_doubted = fits_thousands or self.has_decimal_commas
        return None if is_assumed and is_doubted else super().choice


def decimal_convention(options: ReadOptions) -> DecimalConvention:
    question = "{}: in {!r} the mark could be decimal or thousands; give the decimal mark as "
    return DecimalConvention(question + "--decimal . or --decimal ,", options.decimal, default=".")


def learn_decimal(
    convention: DecimalConvention,
    numbers: pl.DataFrame,
    sheet: Sheet,
    dotted_dates: bool,
    *,
    is_usage: bool = False,
) -> None:
    """Count the votes of `numbers`, which has the columns `LINE` and `text`.

    If nothing votes, 1.234 is read with a decimal point, unless the file has semicolons or dotted
    dates, as countries with decimal commas write, or a sign of `DecimalConvention`. If it has both
    semicolons and dotted dates, 1,234 is read with a decimal comma. Any other ambiguous number
    makes the file ask for `--decimal`.
    """
    text = pl.col("text")
    if convention.stated or numbers["text"].dtype != pl.String:
        return
    # Casting is faster than the search, and what it accepts has no comma and only one point.
    values = numbers["text"].cast(pl.Float32, strict=False)
    odd = numbers["text"].filter(values.is_null()).str.contains(r",|\..*\.")
    if not convention.votes.total():
        has_point = numbers["text"].str.contains(".", literal=True)
        if is_usage:
            _note_signs(convention, numbers["text"], values, has_point, sheet)
        numbers = numbers if odd.any() else numbers.filter(has_point)  # the others show nothing
    has_semicolons = sheet.traits.get("separator") == "semicolon"
    if dotted_dates or has_semicolons:
        convention.default = None if convention.default == "." else convention.default
    elif not odd.any() and convention.choice == ".":
        numbers = numbers.head(_SAMPLE_ROWS)  # the rest could only agree
    numbers = numbers.select(LINE, _with_plain_sign(text))
    doubtful = numbers.filter(text.str.contains(_TWO_MEANINGS))
    if len(with_comma := doubtful.filter(text.str.contains(",", literal=True))):
        convention.default = "," if dotted_dates and has_semicolons else None
        convention.note_doubt(with_comma, sheet.origin_prefix)
    convention.note_doubt(doubtful, sheet.origin_prefix)
    point, comma = text.str.contains(_written_with(".")), text.str.contains(_written_with(","))
    votes = numbers.select((point & ~comma).sum().alias("."), (comma & ~point).sum().alias(","))
    convention.votes.update(votes.row(0, named=True))


def _note_signs(
    convention: DecimalConvention,
    text: pl.Series,
    values: pl.Series,
    has_point: pl.Series,
    sheet: Sheet,
) -> None:
    if values.null_count() > text.null_count():
        values = pl.select(trimmed(pl.lit(text))).to_series().cast(pl.Float32, strict=False)
    least, most = values.filter(has_point).abs().min(), values.filter(~has_point).abs().max()
    if isinstance(most, float):
        convention.most_without_point = max(convention.most_without_point, most)
    if isinstance(least, float):
        convention.least_with_point = min(convention.least_with_point, least)
        convention.has_decimal_commas |= any(
            column.filter(column.str.contains(",", literal=True)).str.contains(_DECIMAL_COMMA).any()
            for column in sheet.cells.select(pl.col(pl.String))
        )


def plain_number(text: pl.Expr, mark: str | None) -> pl.Expr:
    """Rewrite a number as `1234.5`, or give null. `mark` matters only for an ambiguous one."""
    text = _with_plain_sign(text)
    first, second = (",", ".") if mark == "," else (".", ",")
    return pl.coalesce(
        pl.when(text.str.contains(_written_with(decimal))).then(
            text.str.replace_all(_thousands_marks(decimal), "").str.replace(",", ".", literal=True)
        )
        for decimal in (first, second)
    )


def micros(text: pl.Series, mark: str | None) -> pl.Series:
    """Parse text or typed numbers into millionths, as 128-bit integers, or null."""
    frame, column = text.cast(pl.String).to_frame("text"), pl.col("text")
    mark = mark if text.dtype == pl.String else "."
    if mark != ",":
        plain = frame.select(micro_from_text(column)).to_series()
        if plain.null_count() == text.null_count():
            return plain
    return frame.select(micro_from_text(plain_number(column, mark))).to_series()


def _with_plain_sign(text: pl.Expr) -> pl.Expr:
    """Billing systems write an export of 3 as `3-` or `(3)`."""
    signs = "^\N{MINUS SIGN}(.+)|^([0-9].*)-$|^\\(([0-9].*)\\)$"
    return trimmed(text).str.replace(signs, "-${1}${2}${3}")


def _thousands_marks(decimal: str) -> str:
    return rf"[{',' if decimal == '.' else '.'}'\u2019\p{{Zs}}]"


def _written_with(decimal: str) -> str:
    mark = _thousands_marks(decimal)
    lakhs = "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if decimal == "." else ""
    whole = f"[0-9]*|[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{3}})+{lakhs}"
    return f"^[+-]?(?:{whole})(?:[{decimal}][0-9]*)?(?:[eE][+-]?[0-9]+)?$"
