"""The checks that need only the reading itself. Files and topics share them."""

import polars as pl

from meterstream.metering.amounts import INDEX_LIMIT_MICRO, amount_from_micro, amount_text
from meterstream.metering.calendar import DAY_MS, Calendar, moment_text
from meterstream.metering.inputs import REJECTED, Reason, conform, origin_text

EARLIEST_MS = 315_532_800_000  # 1980-01-01: a reset clock shows 1970
LATEST_MS = 7_258_118_400_000  # 2200-01-01, in case the time of receipt is wrong as well


def index_problem(index_micro: pl.Expr) -> pl.Expr:
    """The reason why a parsed index cannot be used, or null."""
    return (
        pl.when(index_micro.is_null())
        .then(pl.lit(Reason.UNREADABLE.value))
        .when(index_micro < 0)
        .then(pl.lit(Reason.NEGATIVE.value))
        .when(index_micro >= INDEX_LIMIT_MICRO)
        .then(pl.lit(Reason.TOO_LARGE.value))
    )


def with_date_problems(
    readings: pl.DataFrame, calendar: Calendar, receipt_ms: pl.Expr
) -> pl.DataFrame:
    """Date each period at its end, and add a `reason` that is null where the date is credible.

    `receipt_ms` is when we got the reading: now for a file, the Kafka timestamp for a record.
    """
    at_ms = earliest_ms = pl.col("at_ms")
    if readings["period"].null_count() < len(readings):
        names = readings["period"].drop_nulls().unique()
        periods = {name: bounds for name in names if (bounds := calendar.period(name))}
        earliest_ms, at_ms = (
            pl.col("at_ms").fill_null(
                pl.col("period").replace_strict(
                    {name: bounds[edge] for name, bounds in periods.items()},
                    default=None,
                    return_dtype=pl.Int64,
                )
            )
            for edge in (0, 1)
        )
    return readings.with_columns(
        at_ms=at_ms,
        reason=pl.when(at_ms.is_null())
        .then(pl.lit(Reason.UNREADABLE.value))
        .when(at_ms < EARLIEST_MS)
        .then(pl.lit(Reason.TOO_OLD.value))
        .when(earliest_ms > pl.min_horizontal("received_ms", receipt_ms, LATEST_MS) + DAY_MS)
        .then(pl.lit(Reason.FUTURE.value)),
    )


def as_rejected(readings: pl.DataFrame, calendar: Calendar) -> pl.DataFrame:
    """Readings that have a `reason`, as rows of `REJECTED`."""
    rows = readings.with_columns(
        at=moment_text(calendar.moment(pl.col("at_ms"))),
        index=amount_text(amount_from_micro(pl.col("index_micro"))),
        origin=origin_text(),
    )
    return conform(rows, REJECTED)
