"""Rejections, breaks and alerts, each with the command that overrules it.

The rows come in parts, which are read twice.
"""

import shlex
from collections.abc import Iterable, Sequence
from decimal import Decimal

import polars as pl

from meterstream.metering.derived.counting import counts_of, reduced
from meterstream.metering.inputs import Reason, Ruling
from meterstream.metering.results import as_text
from meterstream.report.attention import MOST_LISTED
from meterstream.report.timelines import View

REJECTION_COLUMNS = ("meter", "register", "unit", "at", "index", "reason", "origin", "detail")

# A ruling cannot mend a record that was set aside.
_OVERRULED = {Reason.TOO_LOW, Reason.TOO_HIGH, Reason.JUMP, Reason.VOIDED}
# A return has none: voiding its reading would only make the next one the return.
_BREAK_RULINGS = {"jump": Ruling.ACCEPT, "ruled": Ruling.ACCEPT, "restart": Ruling.VOID}
# The reading to count on from, if a slip's new scale is for good, or a surge was an exchange.
_NEW_BASELINES = {"slip": "since", "surge": "until"}
_LONGEST_TEXT = 300


def overruling(
    meter: str, register: str | None, at: str, ruling: Ruling, options: Sequence[str] = ()
) -> str | None:
    """A line for a POSIX shell. None if a name holds a NUL, which no command line can."""
    named = [f"--register={register}"] if register else []
    signed = [*named, *options, "--by", "WHO", "--why", "TEXT"]
    if meter.startswith("-"):
        words = ["--at", at, *signed, "--", meter, ruling]
    else:
        words = [meter, "--at", at, ruling, *signed]
    command = shlex.join(["meterstream", "correct", *words])
    return None if "\0" in command else command


def rejections_view(rejected: Iterable[pl.DataFrame], options: Sequence[str] = ()) -> View:
    """The newest few, first those that an operator can overrule. `options` are for `correct`."""
    is_judged = pl.col("reason").is_in([reason.value for reason in _OVERRULED])
    order = [is_judged, pl.col("at").fill_null(""), pl.col("meter", "origin").fill_null("")]
    shown = (rows.select(REJECTION_COLUMNS) for rows in rejected)
    newest = reduced(shown, lambda rows: rows.top_k(MOST_LISTED, by=order))
    newest = newest.sort(order, descending=True)
    rows = newest.with_columns(pl.all().str.head(_LONGEST_TEXT)).to_dicts()
    for row in rows:
        if row["reason"] in _OVERRULED:
            place = row["meter"], row["register"], row["at"]
            row["command"] = overruling(*place, Ruling.ACCEPT, options)
    return _counts(rejected, "reason") | {"rows": rows}


def breaks_view(breaks: Iterable[pl.DataFrame], options: Sequence[str] = ()) -> View:
    rows = as_text(_highest(breaks, ["at_after", "meter", "register"])).to_dicts()
    for row in rows:
        # An accepted fall is a ruled break already.
        is_fall = Decimal(row["index_after"]) < Decimal(row["index_before"])
        if (ruling := _BREAK_RULINGS.get(row["kind"])) and not (row["kind"] == "ruled" and is_fall):
            place = row["meter"], row["register"], row["at_after"]
            row["command"] = overruling(*place, ruling, options)
    return {"count": sum(map(len, breaks)), "rows": rows}


def alerts_view(alerts: Iterable[pl.DataFrame], options: Sequence[str] = ()) -> View:
    """The newest few, first those that are still open."""
    order: list[pl.Expr | str] = [pl.col("until").is_null(), "since", "meter", "register", "kind"]
    rows = as_text(_highest(alerts, order)).to_dicts()
    for row in rows:
        has_mended = row["kind"] == "slip" and row["until"]
        if (at := _NEW_BASELINES.get(row["kind"])) and not has_mended:
            place = row["meter"], row["register"], row[at]
            row["command"] = overruling(*place, Ruling.BASELINE, options)
    return _counts(alerts, "kind") | {"rows": rows}


def _highest(parts: Iterable[pl.DataFrame], order: Sequence[pl.Expr | str]) -> pl.DataFrame:
    return reduced(parts, lambda rows: rows.sort(order, descending=True).head(MOST_LISTED))


def _counts(parts: Iterable[pl.DataFrame], column: str) -> View:
    reasons = counts_of(parts, column)
    return {"count": sum(count for _, count in reasons), "reasons": reasons}
