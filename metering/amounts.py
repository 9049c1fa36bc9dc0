"""Fixed-point amounts: integers of millionths inside, exact decimals outside."""

from decimal import Decimal

import polars as pl

MICRO = 10**6
NANO = 10**9
AMOUNT = pl.Decimal(38, 6)

# Meters send error codes in this range, and millionths of it would not fit 64 bits for long.
INDEX_LIMIT_MICRO = 10**12 * MICRO


def micro_from_text(text: pl.Expr) -> pl.Expr:
    """Millionths, as 128-bit integers, of a plain or scientific number. Null if it is none."""
    return text.cast(AMOUNT, strict=False).to_physical()


def amount_from_micro(micro: pl.Expr) -> pl.Expr:
    return (micro.cast(pl.Decimal(38, 0)) * pl.lit(Decimal("0.000001"), AMOUNT)).cast(AMOUNT)


def amount_text(amount: pl.Expr) -> pl.Expr:
    """The shortest exact spelling of a decimal with a fraction part: `3`, `0.6`."""
    return amount.cast(pl.String).str.strip_chars_end("0").str.strip_chars_end(".")


def scaled(value: pl.Expr, numerator: pl.Expr, denominator: pl.Expr) -> pl.Expr:
    """`value * numerator / denominator` in 128 bits, with halves rounded up."""
    divisor = denominator.cast(pl.Int128)
    return (value.cast(pl.Int128) * numerator.cast(pl.Int128) * 2 + divisor) // (divisor * 2)
