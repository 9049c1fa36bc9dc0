"""The tables that users get from `bill`: their columns and their order."""

import polars as pl

from meterstream.metering.calendar import Calendar
from meterstream.metering.results import KEYS

ORDER = {
    "bills": ("account", "meter", "from", "register", "unit", "band", "to"),
    "unassigned": ("meter", "from", "register", "unit", "band", "to"),
    "ledger": ("meter", "from_ms", "register", "unit", "band"),
} | {name: KEYS[name] for name in ("rejected", "breaks", "alerts")}

_IS_VACANT = pl.col("account").is_null()


def bills_of(lines: pl.DataFrame, calendar: Calendar, is_adjusted: bool) -> pl.DataFrame:
    return _shown(lines.filter(~_IS_VACANT), calendar, is_adjusted)


def unassigned_of(lines: pl.DataFrame, calendar: Calendar, is_adjusted: bool) -> pl.DataFrame:
    """What was used while a meter had no account."""
    is_used = (pl.col("consumption") != 0) | (pl.col("due") != 0)
    shown = _shown(lines.filter(_IS_VACANT, is_used), calendar, is_adjusted)
    return shown.drop("account", "projected")


def _shown(lines: pl.DataFrame, calendar: Calendar, is_adjusted: bool) -> pl.DataFrame:
    return lines.select(
        *("account", "meter", "register", "unit", "band"),
        *(calendar.moment(pl.col(f"{edge}_ms")).alias(edge) for edge in ("from", "to")),
        *("index_start", "index_end", "consumption", "projected", "quality"),
        *(("previously_billed", "adjustment", "due") if is_adjusted else ()),
        *("commodity", "review"),
    )
