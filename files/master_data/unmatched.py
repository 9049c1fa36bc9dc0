"""Warns of facts that seem to be meant for the readings, but name none of them."""

import logging

import polars as pl

logger = logging.getLogger(__name__)


def warn_of_lost_zeros(facts: pl.DataFrame, read: pl.Series) -> None:
    """Warn if facts name meter 7 and readings name 007: spreadsheets and pandas drop the zeros."""
    ids = facts["meter"].unique().to_frame(), read.unique().to_frame("meter")
    stated, unstated = (
        some.join(others, on="meter", how="anti").with_columns(
            digits=pl.col("meter").str.strip_chars_start("0")
        )
        for some, others in (ids, ids[::-1])
    )
    if len(alike := stated.join(unstated, on="digits").sort("meter", "meter_right")):
        logger.warning(
            "The facts or corrections for meter %r do not apply to the readings of %r, since the "
            "ids differ in their leading zeros. Meters like that: %d. Keep ids as text.",
            *alike.select("meter", "meter_right").row(0),
            len(alike),
        )


def warn_of_unknown_registers(facts: pl.DataFrame, readings: pl.DataFrame) -> None:
    """Warn if a meter's facts name the register `Export`, and all readings say `export`."""
    named = facts.select("meter", "register").drop_nulls().unique()
    if named.is_empty():
        return
    read = readings.select("meter", "register").unique()
    unknown = named.join(read, on="register", how="anti").join(read, on="meter", how="semi")
    for meter, register in unknown.sort("meter", "register").head(1).rows():
        logger.warning(
            "The facts or corrections for register %r of meter %r are not used, since no reading "
            "has that register. The meter's readings have %s.",
            register,
            meter,
            ", ".join(map(repr, read.filter(meter=meter)["register"].sort().head(10))),
        )
