"""A meter that changes between convertible units stays one series."""

import polars as pl

from meterstream.metering.amounts import INDEX_LIMIT_MICRO
from meterstream.metering.calendar import Calendar
from meterstream.metering.inputs import READINGS, REJECTED, Reason
from meterstream.metering.screening import as_rejected

_UNITS = pl.DataFrame(
    [
        ("l", "volume", 1),
        ("m3", "volume", 1_000),
        ("Wh", "energy", 1),
        ("kWh", "energy", 1_000),
        ("MWh", "energy", 1_000_000),
    ],
    schema=("unit", "quantity", "size"),
    orient="row",
)
_REGISTER = ("meter", "register", "quantity")

# The unit that each register is read in, and that unit's size.
TARGETS = pl.Schema(
    dict.fromkeys((*_REGISTER, "target"), pl.String()) | {"target_size": pl.Int64()}
)


def target_units(readings: pl.DataFrame) -> pl.DataFrame:
    """For each register, its earliest unit; or its smallest, if the earliest would lose digits."""
    rows = readings.select("meter", "register", "unit", "at_ms", "index_micro").join(
        _UNITS, on="unit"
    )
    size = pl.col("size")
    first_size = size.sort_by("at_ms", "size").first().over(_REGISTER)
    exact = (pl.col("index_micro").cast(pl.Int128) * size % pl.col("first_size") == 0).all()
    return (
        rows.with_columns(first_size=first_size)
        .group_by(_REGISTER)
        .agg(size=pl.when(exact).then(pl.first("first_size")).otherwise(size.min()))
        .join(_UNITS, on=("quantity", "size"))
        .select(*_REGISTER, target="unit", target_size="size")
    )


def with_new_targets(targets: pl.DataFrame, readings: pl.DataFrame) -> pl.DataFrame:
    """A register that has a target keeps it."""
    return pl.concat([targets, target_units(readings)]).unique(_REGISTER, keep="first")


def may_change_unit(readings: pl.DataFrame) -> bool:
    """A quick test: whether two units of one quantity occur at all."""
    units = _UNITS.filter(pl.col("unit").is_in(readings["unit"].unique().implode()))
    return units["quantity"].n_unique() < len(units)


def converted(
    readings: pl.DataFrame, targets: pl.DataFrame, calendar: Calendar
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Readings in their target units, and those set aside because they do not fit exactly."""
    rows = readings.join(_UNITS, on="unit", how="left", maintain_order="left")
    rows = rows.join(targets, on=_REGISTER, how="left", maintain_order="left")
    smallest = pl.col("index_micro").cast(pl.Int128) * pl.col("size")
    micro = smallest // pl.col("target_size")
    rows = rows.with_columns(
        reason=pl.when(micro >= INDEX_LIMIT_MICRO)
        .then(pl.lit(Reason.TOO_LARGE.value))
        .when(smallest % pl.col("target_size") != 0)
        .then(pl.lit(Reason.UNREADABLE.value))
    )
    unfit = rows.filter(pl.col("reason").is_not_null()).with_columns(
        detail=pl.format("the index cannot be stated exactly in {}, this meter's unit", "target")
    )
    fit = rows.filter(pl.col("reason").is_null()).with_columns(
        index_micro=pl.coalesce(micro.cast(pl.Int64), "index_micro"),
        unit=pl.coalesce("target", "unit"),
    )
    return fit.select(READINGS.names()), as_rejected(unfit, calendar).cast(REJECTED)
