"""Times as records spell them."""

from datetime import date, datetime
from functools import partial

import polars as pl

from meterstream.metering.calendar import Calendar, epoch_ms
from meterstream.metering.inputs import Reason

_FIRST_MS, _LAST_MS = -62_000_000_000_000, 253_402_300_799_999  # about the years 1 to 9999


def instant_text(at_ms: pl.Expr) -> pl.Expr:
    return at_ms.cast(pl.Datetime("ms")).dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")


def read_instant(text: str, calendar: Calendar) -> int | Reason:
    """Any ISO 8601 date or time. One without an offset is local, and must occur only once."""
    try:
        if len(text) <= len("2026-07-14"):
            return calendar.start_of(date.fromisoformat(text))
        moment = datetime.fromisoformat(text)
        if moment.tzinfo:
            return epoch_ms(moment)
        first, second = (moment.replace(tzinfo=calendar.zone.tzinfo, fold=n) for n in (0, 1))
        return Reason.AMBIGUOUS_TIME if epoch_ms(first) < epoch_ms(second) else epoch_ms(first)
    except (ValueError, OverflowError):
        return Reason.UNREADABLE


def read_instants(texts: pl.Series, calendar: Calendar) -> tuple[pl.Series, dict[str, str]]:
    """The instants, null where there is none, and the reason for each text that gives none."""
    if texts.null_count() == len(texts):
        return texts.cast(pl.Int64), {}
    found = _zoned_ms(texts)
    found = found.set(~found.is_between(_FIRST_MS, _LAST_MS), None)
    if found.null_count() == texts.null_count():
        return found, {}
    others = {
        t: read_instant(t, calendar) for t in texts.filter(found.is_null()).drop_nulls().unique()
    }
    instants = {text: at_ms for text, at_ms in others.items() if isinstance(at_ms, int)}
    reasons = {text: reason.value for text, reason in others.items() if isinstance(reason, Reason)}
    rest = texts.replace_strict(instants, default=None, return_dtype=pl.Int64)
    return found.fill_null(rest), reasons


def _zoned_ms(texts: pl.Series) -> pl.Series:
    """The commonest spelling has a parser that agrees with the general one, in half the time."""
    parse = partial(texts.str.to_datetime, time_unit="ms", strict=False)
    if (texts.str.len_bytes() == len("2026-07-14T00:00:00Z")).all():
        found = parse("%Y-%m-%dT%H:%M:%SZ")
        if found.null_count() == texts.null_count():
            return found.to_physical()
    return parse("%+", time_zone="UTC").to_physical()
