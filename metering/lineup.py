"""Puts each series' readings in the order in which they are judged."""

from dataclasses import dataclass

import polars as pl

from meterstream.metering.inputs import Reason, Ruling

# A reading as the judge and a carry know it.
LINED = pl.Schema(
    {
        "at_ms": pl.Int64(),
        "index_micro": pl.Int64(),
        "estimated": pl.Boolean(),
        "removed": pl.Boolean(),
        "installed": pl.Boolean(),
        "ruling": pl.String(),
        "region": pl.String(),
        "origin_prefix": pl.String(),
        "origin_number": pl.Int64(),
    }
)

_INSTANT = ("series", "at_ms")


@dataclass(frozen=True)
class Lineup:
    rows: pl.DataFrame  # `series`, `LINED` and `carried`, by series and time
    dropped: pl.DataFrame  # the same, with a `reason`
    repeated: int


def starts_series() -> pl.Expr:
    return pl.col("series").ne_missing(pl.col("series").shift())


def line_up(carried: pl.DataFrame, readings: pl.DataFrame, rulings: pl.DataFrame) -> Lineup:
    """Continue carried rows, which are lined up already, with readings that follow all of them."""
    if rulings.is_empty():
        readings = readings.with_columns(ruling=pl.lit(None, pl.String))
    else:
        readings = readings.join(rulings, on=_INSTANT, how="left")
    rows = pl.concat(
        [
            carried.with_columns(received_ms=pl.lit(None, pl.Int64), carried=True),
            readings.select("series", *LINED, "received_ms", carried=False),
        ]
    ).rechunk()
    rows = rows[rows.select(pl.arg_sort_by(_INSTANT, maintain_order=True)).to_series()]
    same_instant = ~starts_series() & (pl.col("at_ms") == pl.col("at_ms").shift())
    contested = same_instant | same_instant.shift(-1, fill_value=False)
    voided = pl.col("ruling").eq_missing(Ruling.VOID.value)
    doubtful = rows.select((contested | voided) & ~pl.col("carried")).to_series()
    dropped, repeated = rows.clear().with_columns(reason=pl.lit(None, pl.String)), 0
    if doubtful.any():
        rows = rows.with_row_index("position")
        sifted = _sift(rows.filter(doubtful))
        repeated = int(doubtful.sum()) - len(sifted)
        dropped = sifted.filter(pl.col("reason").is_not_null())
        standing = sifted.filter(pl.col("reason").is_null()).drop("reason")
        rows = rows.filter(~doubtful).merge_sorted(standing, "position").drop("position")
    # Whatever follows `removed` is on a new register, whether it says so or not.
    follows_removal = pl.col("removed").shift(fill_value=False) & ~starts_series()
    rival_removal = same_instant & pl.col("removed")
    installed = pl.col("installed") | (follows_removal & ~rival_removal)
    return Lineup(rows.with_columns(installed=installed).drop("received_ms"), dropped, repeated)


def _sift(rivals: pl.DataFrame) -> pl.DataFrame:
    """Order readings that share an instant, drop repeats, and give the losers a `reason`."""
    declared = pl.col("removed") | pl.col("installed")
    event = (*_INSTANT, "removed", "installed")
    # The best first. The last keys only make the choice between repeats independent of arrival.
    order = {
        "series": False,
        "at_ms": False,
        "removed": True,
        "installed": True,
        "estimated": False,
        "received_ms": True,
        "index_micro": False,
        "region": False,
        "origin_prefix": False,
        "origin_number": False,
    }
    standing = pl.struct("estimated", "received_ms")
    outranked = standing.ne_missing(standing.first().over(event))
    repeats_declared = ~declared & declared.any().over(*_INSTANT, "index_micro")
    return (
        rivals.sort(list(order), descending=list(order.values()), nulls_last=True)
        .with_columns(position=rivals["position"])
        .unique([*event, "index_micro"], keep="first", maintain_order=True)
        .filter(~repeats_declared)
        .with_columns(
            reason=pl.when(pl.col("ruling") == Ruling.VOID.value)
            .then(pl.lit(Reason.VOIDED.value))
            .when(outranked | (~declared & declared.any().over(_INSTANT)))
            .then(pl.lit(Reason.SUPERSEDED.value))
        )
    )
