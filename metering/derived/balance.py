"""For each district with boundary meters: what went in, what customers used, and the loss."""

from collections.abc import Iterable
from decimal import Decimal

import polars as pl

from meterstream.metering.amounts import AMOUNT, MICRO, amount_from_micro, scaled
from meterstream.metering.calendar import Calendar
from meterstream.metering.derived.absences import absences_of, absent_in, counted
from meterstream.metering.inputs import MeterRole
from meterstream.metering.results import BALANCE_KEY, QUALITIES, balance_schema
from meterstream.metering.units import family, size

_WINDOW = ("window_start", "window_end")
_GROUP = ["region", "commodity", "unit", "role"]
_AMOUNTS = ("inflow", "outflow", "consumption")
# Beside kWh, these meters often count kvarh or m3 of hot water. That is not more energy, so such a
# register is not `missing`.
_WITH_EXTRA_REGISTERS = ("electricity", "heat")
_IS_BOUNDARY = pl.col("role") != ""
# Registers that count what flows back into the network, by the names that users and our readers
# give them. B1 is NEM's, and 2.8.0 is the OBIS code.
_REGISTER = pl.col("register").str.to_lowercase()
_IS_EXPORT = (
    _REGISTER.str.contains("export|injection|feed.?in|reverse|backward")
    & ~_REGISTER.str.contains(r"import|(?:^|[^a-z])net(?:$|[^a-z])")
) | (
    _REGISTER.str.contains(
        r"^electricity production|^netidm generation$|^b[0-9a-z]$|(?:^|:)2\.8\.[0-9]"
    )
    & (pl.col("commodity") == "electricity")
)


def compute_balance(
    totals: pl.DataFrame,
    boundary_sums: pl.DataFrame,
    chunks: Iterable[Iterable[pl.DataFrame]],
    calendar: Calendar,
) -> pl.DataFrame:
    """The balance in each window of `totals` and `boundary_sums`, with the absent meters counted.

    Each chunk holds the `starts`, `silences` and facts of some meters, as `absences_of` takes them.
    There must be at least one. A caller that has a `Completeness` can call `balance_of` instead.
    """
    windows = pl.concat(rows.select(_WINDOW) for rows in (totals, boundary_sums))
    if windows.is_empty():
        return balance_schema(calendar.timezone).to_frame()
    edges = pl.min("window_start").to_physical(), pl.max("window_end").to_physical()
    span_ms = range(*windows.select(edges).row(0))
    absences = pl.concat(
        counted(absences_of(starts, silences, facts, calendar, span_ms))
        for starts, silences, facts in chunks
    )
    return balance_of(totals, boundary_sums, absences, calendar)


def balance_of(
    totals: pl.DataFrame, boundary_sums: pl.DataFrame, absences: pl.DataFrame, calendar: Calendar
) -> pl.DataFrame:
    """The balance from totals, and the `boundary_sums_of` and `counted` absences beside them.

    With an inflow of 100, an outflow of 10 and customers who used 70, the loss is 20, or 20%.
    `missing` counts the series whose use is not fully in that sum, and so may be part of the loss.
    """
    districts = pl.concat([boundary_sums["region"], absences.filter(_IS_BOUNDARY)["region"]])
    if districts.is_empty():
        return balance_schema(calendar.timezone).to_frame()
    # Some sources give export a minus sign, and others do not.
    net = pl.when(_IS_EXPORT).then(-pl.col("consumption").abs()).otherwise("consumption")
    customers = totals.with_columns(net, role=pl.lit("")).select(boundary_sums.columns)
    is_wanted = pl.col("region").is_in(districts.unique().implode())
    lines = _lines(pl.concat([boundary_sums, customers.filter(is_wanted)]), absences)
    # A district's row is in the largest unit of its boundary meters.
    rows = (
        lines.filter(_IS_BOUNDARY)
        .drop_nulls("unit")
        .group_by("region", "commodity", "family", *_WINDOW)
        .agg(pl.col("unit", "size").sort_by("size").last())
    )
    pairs = rows.join(lines, on=["region", *_WINDOW], suffix="_of_line")
    return _with_loss(pairs.group_by(BALANCE_KEY).agg(**_figures()))


def _lines(sums: pl.DataFrame, absences: pl.DataFrame) -> pl.DataFrame:
    """Sum up each `_GROUP` and window.

    A line has its amount, the number of `series` with a row, and the number `lacking`: those whose
    row is partial or absent.
    """
    present = sums.select(
        *_GROUP, *_WINDOW, "consumption", series=pl.sum_horizontal(QUALITIES), lacking="partial"
    )
    absences = absences.with_columns(pl.col("unit").fill_null(""))  # a join does not match null
    windows = sums.select("region", *_WINDOW).unique()
    absent = absences.select(_GROUP).unique().join(windows, on="region")
    absent = absent.with_columns(lacking=absent_in(absent, absences, _GROUP))
    lines = pl.concat([present, absent.filter(pl.col("lacking") > 0)], how="diagonal")
    unit, units = pl.col("unit"), lines["unit"].unique().to_list()
    return lines.with_columns(
        pl.col("series").fill_null(0),
        unit.replace("", None),
        family=unit.replace_strict(units, list(map(family, units)), return_dtype=pl.String),
        size=unit.replace_strict(units, list(map(size, units)), return_dtype=pl.Int128),
    )


def _figures() -> dict[str, pl.Expr]:
    """Aggregations that give one row of the balance from all lines of its district and window."""
    commodity, of_line = pl.col("commodity"), pl.col("commodity_of_line")
    is_same, converts = commodity == of_line, pl.col("family") == pl.col("family_of_line")
    may_be_same = is_same | (commodity == "") | (of_line == "")
    is_added, is_unheard = is_same & converts, may_be_same & pl.col("unit_of_line").is_null()
    # A customer whose commodity or unit does not match may still draw the same water. Count them as
    # `missing`, so that their use is not taken for a true loss.
    is_unlabelled = may_be_same & ~is_same & converts
    is_extra = commodity.is_in(_WITH_EXTRA_REGISTERS) & (is_added & ~_IS_BOUNDARY).any()
    has_other_unit = is_same & (commodity != "") & ~converts & ~is_extra
    is_left_out = ~_IS_BOUNDARY & (is_unlabelled | has_other_unit)
    micro = scaled(pl.col("consumption").to_physical(), pl.col("size_of_line"), pl.col("size"))

    def flow(role: str) -> pl.Expr:
        """The sum for a role. It is null if there are such meters, but none has a figure."""
        has_role = pl.col("role") == role
        is_known = (has_role & is_added & (pl.col("series") > 0)).any()
        is_due = (has_role & (is_added | is_unheard)).any()
        total = amount_from_micro(micro.filter(has_role & is_added).sum())
        return pl.when(is_known | ~is_due).then(total)

    absent = pl.when(pl.col("series") == 0).then("lacking").otherwise("series")
    missing = pl.when(is_added | is_unheard).then("lacking").when(is_left_out).then(absent)
    return {
        "inflow": flow(MeterRole.INFLOW.value),
        "outflow": flow(MeterRole.OUTFLOW.value),
        "consumption": flow("").fill_null(Decimal(0)),
        "missing": missing.sum(),
    }


def _with_loss(rows: pl.DataFrame) -> pl.DataFrame:
    inflow = pl.col("inflow").to_physical()
    loss = (pl.col("inflow") - pl.col("outflow") - pl.col("consumption")).cast(AMOUNT)
    percent = scaled(loss.to_physical(), pl.lit(100 * MICRO), pl.when(inflow > 0).then(inflow))
    return rows.select(
        *BALANCE_KEY,
        pl.col(_AMOUNTS).cast(AMOUNT),
        loss.alias("loss"),
        amount_from_micro(percent).alias("loss_percent"),
        "missing",
    ).sort(BALANCE_KEY)
