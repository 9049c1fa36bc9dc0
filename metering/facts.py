"""Dated facts about a meter, and which of them is in force when."""

import polars as pl

from meterstream.metering.amounts import INDEX_LIMIT_MICRO, NANO, micro_from_text
from meterstream.metering.inputs import NAME_LIMIT, Fact

_MULTIPLIER_LIMIT = 10**6


def multiplier_nano(value: pl.Expr) -> pl.Expr:
    return value.cast(pl.Decimal(38, 9), strict=False).to_physical()


def fact_problem() -> pl.Expr:
    """What is wrong with a row of `FACTS`, in words, or null."""
    fact, value = pl.col("fact"), pl.col("value")
    modulus_fits = micro_from_text(value).is_between(1, INDEX_LIMIT_MICRO)
    finer = value.cast(pl.Decimal(38, 24), strict=False).to_physical() % 10**15
    multiplier_fits = multiplier_nano(value).is_between(1, _MULTIPLIER_LIMIT * NANO) & (finer == 0)
    return (
        pl.when((fact == Fact.REGION) & (value.str.len_chars() > NAME_LIMIT))
        .then(pl.lit(f"a region has at most {NAME_LIMIT} characters"))
        .when((fact == Fact.MODULUS) & ~modulus_fits.fill_null(False))
        .then(pl.lit("a modulus is a number above 0 and up to 10^12"))
        .when((fact == Fact.MULTIPLIER) & ~multiplier_fits.fill_null(False))
        .then(pl.lit("a multiplier is a number above 0 and up to 10^6, with at most 9 decimals"))
    )
