"""What a silent meter has probably used. It is offered beside the figures, never in them."""

import polars as pl

from meterstream.metering.amounts import amount_from_micro
from meterstream.metering.calendar import DAY_MS, HOUR_MS

LONGEST_PROJECTED_MS = 45 * DAY_MS

_LAST_MS = pl.col("last_at").to_physical()


def is_projected(period_end_ms: pl.Expr | int) -> pl.Expr:
    """Whether a row of `silences` gets a projection in a period that ends then."""
    is_recent = (period_end_ms - _LAST_MS).is_between(1, LONGEST_PROJECTED_MS)
    return pl.col("projected_per_hour").is_not_null() & is_recent


def projected(from_ms: pl.Expr, until_ms: pl.Expr) -> pl.Expr:
    """For a row of `silences`, the amount in some stretch: 48 for a silent day at 2 an hour.

    It is the difference of two amounts since the last reading, so stretches add up exactly.
    """

    def micro_by(at_ms: pl.Expr) -> pl.Expr:
        silent_ms = (at_ms - _LAST_MS).clip(0).cast(pl.Int128)
        return pl.col("projected_per_hour").to_physical() * silent_ms // HOUR_MS

    return amount_from_micro(micro_by(until_ms) - micro_by(from_ms))
