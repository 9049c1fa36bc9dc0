"""Parses the records that the compiled parser passes over: facts, ticks and dead letters."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
import polars as pl

from meterstream.broker.fetched import Record
from meterstream.broker.records.input import (
    NESTING_LIMIT,
    PARSE_FAILURES,
    RECORD_LIMIT_BYTES,
    CorrectionRecord,
    FactsRecord,
    SetAsideRecord,
    TickRecord,
    is_too_deep,
    reading_kind,
)
from meterstream.broker.records.times import read_instant
from meterstream.broker.routing import Routing
from meterstream.broker.wire import blocks
from meterstream.metering.calendar import BEGINNING_MS, END_MS, Calendar
from meterstream.metering.event_time.watermark import Tick
from meterstream.metering.facts import STATED_FACTS, fact_problem, ruling_value
from meterstream.metering.inputs import (
    METER_FACTS,
    NAME_LIMIT,
    RULES_REASONS,
    Fact,
    Reason,
    commodity_name,
)
from meterstream.metering.units import canonical

_QUOTED_BYTES = 8 << 10
_BROKEN_BLOCK = (
    "it starts like a block of translated readings, but is damaged or has lost its batch"
)
_NO_FACTS = STATED_FACTS.to_frame()
_OTHER_KINDS: dict[str, Any] = {
    "facts": FactsRecord,
    "correction": CorrectionRecord,
    "tick": TickRecord,
    "set_aside": SetAsideRecord,
}
_NORMALISERS: dict[Fact, Callable[[Any], str]] = {
    Fact.COMMODITY: commodity_name,
    Fact.REPORT_UNIT: canonical,
}


class _TellingFields(msgspec.Struct):
    """The fields that show what kind of record this is."""

    record: str | None = None
    meter: Any = None
    index: Any = msgspec.UNSET
    usage: msgspec.Raw = msgspec.Raw()
    unit: Any = msgspec.UNSET
    at: Any = msgspec.UNSET
    period: Any = msgspec.UNSET


class _RefusalError(Exception):
    def __init__(self, reason: Reason, detail: str) -> None:
        self.reason, self.detail = reason, detail


def place_prefix(partition: int) -> str:
    return f"partition {partition} offset "


def quoted(value: bytes | None) -> str | None:
    """The start of a record's bytes as text, with escapes for those that are not UTF-8."""
    if value is None:
        return None
    return value[:_QUOTED_BYTES].decode(errors="backslashreplace")


def is_foreign(copy_tag: str | None, routing: Routing | None) -> bool:
    """Whether a record is a copy for another topology. We use its original instead."""
    return bool(copy_tag) and (routing is None or copy_tag != routing.copy_tag)


class OtherRecords:
    """Collects the records that are not well-formed readings."""

    def __init__(self, partition: int, calendar: Calendar, routing: Routing | None) -> None:
        self._partition, self._calendar, self._routing = partition, calendar, routing
        self.foreign_copies: list[int] = []  # their offsets
        self.ticks: list[Tick] = []
        self.dead_letters: list[dict[str, Any]] = []
        self._facts: list[dict[str, Any]] = []
        self._stated_by: dict[int, Record] = {}

    def parse(self, record: Record) -> None:
        try:
            self._keep(_parse_other(record.value), record)
        except _RefusalError as refusal:
            self._refuse(record, refusal.reason, refusal.detail)

    def checked_facts(self) -> pl.DataFrame:
        if not self._facts:
            return _NO_FACTS
        facts = pl.DataFrame(self._facts, STATED_FACTS)
        faulty = facts.select("offset", problem=fact_problem()).drop_nulls()
        for offset, problem in faulty.unique("offset", keep="first").rows():
            self._refuse(self._stated_by[offset], Reason.UNREADABLE, problem)
        return facts.join(faulty, on="offset", how="anti", maintain_order="left")

    def _keep(self, parsed: object, record: Record) -> None:
        routing = self._routing
        match parsed:
            case TickRecord(topology=str(name)) if not routing or name != routing.name:
                # Another topology's tick causes an emit and nothing else. Without that emit, each
                # of two topologies would keep answering the other's ticks.
                self.ticks.append(Tick(record.offset))
            case FactsRecord() | CorrectionRecord() if routing and is_foreign(
                parsed.meterstream_copy, routing
            ):
                self.foreign_copies.append(record.offset)
            case SetAsideRecord(reason=reason) if reason in RULES_REASONS:
                raise _RefusalError(
                    Reason.WRONG_TYPE, f"only the rules can find a reading {reason}"
                )
            case TickRecord(clock=clock, flush=flush, newest=newest):
                watermark_ms = min(self._instant(clock), record.timestamp) if clock else None
                newest_ms = min(self._instant(newest), record.timestamp) if newest else BEGINNING_MS
                self.ticks.append(Tick(record.offset, watermark_ms, flush, newest_ms))
            case SetAsideRecord():
                row = msgspec.structs.asdict(parsed) | {
                    "record": parsed.text,
                    "offset": record.offset,
                }
                row["origin"] = parsed.origin or f"{place_prefix(self._partition)}{record.offset}"
                self.dead_letters.append(row | {"reason": parsed.reason.value})
            case CorrectionRecord():
                correction = {"register": parsed.register, "by": parsed.by, "why": parsed.why}
                index = pl.lit(None if parsed.index is None else str(parsed.index), pl.String)
                value = pl.select(ruling_value(pl.lit(parsed.ruling.value), index)).item()
                correction |= {"fact": Fact.RULING.value, "value": value}
                self._state(record, parsed.meter, self._instant(parsed.at), END_MS, [correction])
            case FactsRecord():
                stated = [
                    {"fact": fact.value, "value": value, "register": parsed.register or None}
                    for fact in METER_FACTS
                    if (given := getattr(parsed, fact)) is not None
                    and (value := _NORMALISERS.get(fact, str)(given))
                ]
                if not stated:
                    raise _RefusalError(
                        Reason.MISSING_FIELD, "it has neither an `index` nor a fact"
                    )
                since_ms = self._instant(parsed.valid_from) if parsed.valid_from else BEGINNING_MS
                until_ms = self._instant(parsed.valid_to) if parsed.valid_to else END_MS
                self._state(record, parsed.meter, since_ms, until_ms, stated)

    def _state(
        self, record: Record, meter: str, since_ms: int, until_ms: int, facts: list[dict[str, Any]]
    ) -> None:
        self._stated_by[record.offset] = record
        shared = {"meter": meter, "valid_from_ms": since_ms, "valid_to_ms": until_ms}
        shared |= {"stated_ms": record.timestamp, "offset": record.offset}
        shared |= {"applies_from_ms": BEGINNING_MS}
        self._facts += [shared | fact for fact in facts]

    def _instant(self, text: str) -> int:
        at_ms = read_instant(text, self._calendar)
        if isinstance(at_ms, Reason):
            raise _RefusalError(at_ms, f"{text[:NAME_LIMIT]!r} names no single instant")
        return at_ms

    def _refuse(self, record: Record, reason: Reason, detail: str) -> None:
        row = {"reason": reason.value, "detail": detail[: 2 * NAME_LIMIT], "offset": record.offset}
        row |= {"origin": f"{place_prefix(self._partition)}{record.offset}"}
        with suppress(*PARSE_FAILURES):
            value = b"" if is_too_deep(record.value or b"") else record.value or b""
            meter = msgspec.json.decode(value, type=_TellingFields).meter
            row |= {"meter": meter[:NAME_LIMIT]} if isinstance(meter, str) else {}
        self.dead_letters.append(row | {"record": quoted(record.value)})


def _parse_other(value: bytes | None) -> object:
    if value is None or value.strip() == b"null":
        raise _RefusalError(Reason.NULL_RECORD, "the record has no value")
    if value[:1] == bytes([blocks.VERSION]):
        raise _RefusalError(Reason.NOT_JSON, _BROKEN_BLOCK)
    if len(value) > RECORD_LIMIT_BYTES:
        raise _RefusalError(Reason.TOO_LONG, f"a record has at most {RECORD_LIMIT_BYTES} bytes")
    if is_too_deep(value):
        raise _RefusalError(Reason.TOO_LONG, f"a record is nested at most {NESTING_LIMIT} deep")
    try:
        return msgspec.json.decode(value, type=_kind(value))
    except msgspec.ValidationError as error:
        raise _RefusalError(_reason(str(error)), str(error)) from None
    except PARSE_FAILURES as error:
        raise _RefusalError(Reason.NOT_JSON, str(error)) from None


def _kind(value: bytes) -> Any:
    fields = msgspec.json.decode(value, type=_TellingFields)
    if fields.record is not None:
        return _OTHER_KINDS.get(fields.record) or reading_kind(value)
    of_reading = (fields.index, fields.unit, fields.at, fields.period)
    is_reading = len(fields.usage) or any(field is not msgspec.UNSET for field in of_reading)
    return reading_kind(value) if is_reading else FactsRecord


def _reason(complaint: str) -> Reason:
    if "missing required" in complaint or "length >= 1" in complaint or "got `null`" in complaint:
        return Reason.MISSING_FIELD
    return Reason.TOO_LONG if "length <=" in complaint else Reason.WRONG_TYPE
