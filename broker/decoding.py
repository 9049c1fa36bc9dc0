"""Turns a fetch from the readings topic into columns. Every record ends up in exactly one place."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice
from threading import Lock
from typing import Any

import msgspec
import polars as pl

from meterstream.broker.fetched import Record, record_at
from meterstream.broker.source_records import (
    RECORD_LIMIT_BYTES,
    CorrectionRecord,
    FactsRecord,
    ReadingRecord,
    SetAsideRecord,
    TickRecord,
)
from meterstream.broker.times import read_instant, read_instants
from meterstream.metering.amounts import MICRO, micro_from_text
from meterstream.metering.calendar import BEGINNING_MS, END_MS, Calendar
from meterstream.metering.facts import STATED_FACTS, fact_problem
from meterstream.metering.inputs import (
    METER_FACTS,
    NAME_LIMIT,
    READINGS,
    REJECTED,
    Fact,
    Reason,
    conform,
)
from meterstream.metering.screening import as_rejected, index_problem, with_date_problems
from meterstream.metering.units import canonical_unit
from meterstream.metering.watermark import Tick

LOGGED_READINGS = pl.Schema(READINGS | {"offset": pl.Int64(), "timestamp_ms": pl.Int64()})
LOGGED_REJECTED = pl.Schema(REJECTED | {"offset": pl.Int64()})

_QUOTED_BYTES = 8 << 10
_FAILURES = (msgspec.MsgspecError, UnicodeDecodeError, RecursionError, TypeError)
_OTHER_KINDS: dict[str, Any] = {
    "facts": FactsRecord,
    "correction": CorrectionRecord,
    "tick": TickRecord,
    "set_aside": SetAsideRecord,
}
_FIELDS = pl.Schema(
    dict.fromkeys(("meter", "unit", "at", "period", "register", "region"), pl.String())
    | dict.fromkeys(("received_at", "event", "origin"), pl.String())
    | {"index": pl.Float64(), "estimated": pl.Boolean()}
    | dict.fromkeys(("offset", "timestamp_ms"), pl.Int64())
)
# Spelt out, since the interpreter then reads a field in a third of `attrgetter`'s time.
_STATED: dict[str, Callable[[list[ReadingRecord]], list[Any]]] = {
    "meter": lambda readings: [reading.meter for reading in readings],
    "unit": lambda readings: [reading.unit for reading in readings],
    "at": lambda readings: [reading.at for reading in readings],
    "period": lambda readings: [reading.period for reading in readings],
    "register": lambda readings: [reading.register for reading in readings],
    "region": lambda readings: [reading.region for reading in readings],
    "received_at": lambda readings: [reading.received_at for reading in readings],
    "event": lambda readings: [reading.event for reading in readings],
    "origin": lambda readings: [reading.origin for reading in readings],
    "index": lambda readings: [reading.index for reading in readings],
    "estimated": lambda readings: [reading.estimated for reading in readings],
}
_RECORDS_AT_A_TIME = 1024


class _ExactIndex(msgspec.Struct):
    index: msgspec.Raw


class _Heading(msgspec.Struct):
    record: str | None = None
    meter: Any = None
    index: Any = msgspec.UNSET
    unit: Any = msgspec.UNSET
    at: Any = msgspec.UNSET
    period: Any = msgspec.UNSET


class _RefusalError(Exception):
    def __init__(self, reason: Reason, detail: str) -> None:
        self.reason, self.detail = reason, detail


# Parsing holds the interpreter's lock. Two threads that did it together would both crawl, and
# then both compute together. Taking turns lets one compute while the other parses.
_parsing = Lock()
_decode_reading = msgspec.json.Decoder(ReadingRecord).decode


@dataclass(frozen=True)
class Decoded:
    """Each part ascends in offset."""

    readings: pl.DataFrame  # LOGGED_READINGS, screened
    facts: pl.DataFrame  # STATED_FACTS
    ticks: list[Tick]
    set_aside: pl.DataFrame  # LOGGED_REJECTED


def place_prefix(partition: int) -> str:
    return f"partition {partition} offset "


def quoted(value: bytes | None) -> str | None:
    """The start of a record's bytes as text, with escapes for those that are not UTF-8."""
    return None if value is None else value[:_QUOTED_BYTES].decode(errors="backslashreplace")


def decode(records: Sequence[Record], partition: int, calendar: Calendar) -> Decoded:
    """What a record becomes depends on that record alone, never on the rest of its fetch."""
    others = _Others(partition, calendar)
    # A few thousand at a time, the parsed objects stay in the processor's cache.
    unread, parts = iter(records), []
    with _parsing:
        while stretch := list(islice(unread, _RECORDS_AT_A_TIME)):
            parts.append(_fields(stretch, others))
    fields = pl.concat(parts, how="diagonal", rechunk=True) if parts else _FIELDS.to_frame()
    readings, refused = _screened(conform(fields, _FIELDS), records, partition, calendar)
    facts = others.checked_facts()
    set_aside = pl.DataFrame(others.set_aside, LOGGED_REJECTED)
    return Decoded(readings, facts, others.ticks, pl.concat([set_aside, refused]).sort("offset"))


def _fields(records: Sequence[Record], others: "_Others") -> pl.DataFrame:
    """The readings' fields as they were sent. The other records go to `others`."""
    try:
        names, parsed = _parse_alike([record.value for record in records])
    except _FAILURES:
        pairs = [(record, reading) for record in records if (reading := others.sort_out(record))]
        records, parsed = [record for record, _ in pairs], [reading for _, reading in pairs]
        names = tuple(_STATED)
    columns = {name: _STATED[name](parsed) for name in names}
    columns["offset"] = [record.offset for record in records]
    columns["timestamp_ms"] = [record.timestamp for record in records]
    return pl.DataFrame(
        [pl.Series(name, column, _FIELDS[name]) for name, column in columns.items()]
    )


def _parse_alike(values: list[Any]) -> tuple[tuple[str, ...], list[ReadingRecord]]:
    """The fields that the first value states, and the readings. Fails if one states another."""
    if max(map(len, values)) > RECORD_LIMIT_BYTES:
        raise msgspec.DecodeError("too long")
    first = _decode_reading(values[0])
    names = tuple(name for name in _STATED if getattr(first, name) is not None)
    return names, list(map(_decoder_of(names), values))


@cache
def _decoder_of(names: tuple[str, ...]) -> Callable[[bytes], Any]:
    unstated = [(name, None, None) for name in _STATED if name not in names]
    narrowed = msgspec.defstruct("Narrowed", unstated, bases=(ReadingRecord,))
    return msgspec.json.Decoder(narrowed).decode


def _screened(
    fields: pl.DataFrame, records: Sequence[Record], partition: int, calendar: Calendar
) -> tuple[pl.DataFrame, pl.DataFrame]:
    at_ms, at_reasons = read_instants(fields["at"], calendar)
    received_ms, received_reasons = read_instants(fields["received_at"], calendar)
    readings = fields.with_columns(
        **_origin(fields["origin"], partition),
        register=pl.col("register").fill_null(""),
        unit=canonical_unit(pl.col("unit")),
        region=pl.when(pl.col("region") != "").then("region"),
        at_ms=at_ms,
        received_ms=received_ms,
        index_micro=_index_micro(fields, records),
        estimated=pl.col("estimated").fill_null(False),
        removed=pl.col("event").eq_missing("removed"),
        installed=pl.col("event").eq_missing("installed"),
    )
    readings = with_date_problems(readings, calendar, pl.col("timestamp_ms"))
    undated = pl.col("at").is_null() & pl.col("period").is_null()
    unread = [
        pl.col(name).replace_strict(reasons, default=None, return_dtype=pl.String)
        for name, reasons in (("at", at_reasons), ("received_at", received_reasons))
        if reasons
    ]
    reason = pl.coalesce(
        pl.when(undated).then(pl.lit(Reason.MISSING_FIELD.value)),
        pl.when(pl.col("unit") == "").then(pl.lit(Reason.MISSING_FIELD.value)),
        *unread,
        index_problem(pl.col("index_micro")),
        "reason",
    )
    readings = readings.with_columns(reason=reason)
    bad = readings["reason"].is_not_null()
    refused = LOGGED_REJECTED.to_frame()
    if bad.any():
        refused = _refused(readings.filter(bad), records, calendar)
        readings = readings.filter(~bad)
    return readings.select(LOGGED_READINGS.names()).cast(LOGGED_READINGS), refused


def _origin(origins: pl.Series, partition: int) -> dict[str, pl.Expr]:
    prefix, number = pl.lit(place_prefix(partition)), pl.col("offset")
    if origins.null_count() < len(origins):
        stated = pl.col("origin")
        digits = stated.str.extract(r"([1-9][0-9]{0,17})$")
        prefix = stated.str.strip_suffix(digits.fill_null("")).fill_null(prefix)
        number = pl.when(stated.is_null()).then(number).otherwise(digits.cast(pl.Int64))
    return {"origin_prefix": prefix, "origin_number": number}


def _index_micro(fields: pl.DataFrame, records: Sequence[Record]) -> pl.Series:
    """Exact millionths. A float holds them below 10^9; other numbers are read again as text."""
    index = pl.col("index")
    scaled = index * MICRO
    is_exact = (index.abs() < 1e9) & ((scaled - scaled.round()).abs() < 0.25)
    micro, exact = fields.select(scaled.round().cast(pl.Int64, strict=False), exact=is_exact)
    if exact.all():
        return micro
    rows = (~exact).arg_true()
    values = (record_at(records, offset).value or b"" for offset in fields["offset"].gather(rows))
    raws = (msgspec.json.decode(value, type=_ExactIndex).index for value in values)
    texts = pl.Series([bytes(raw).decode() for raw in raws])
    return micro.cast(pl.Int128).scatter(
        rows, pl.select(micro_from_text(pl.lit(texts))).to_series()
    )


def _refused(readings: pl.DataFrame, records: Sequence[Record], calendar: Calendar) -> pl.DataFrame:
    stated_at = pl.coalesce("at", "period").str.head(NAME_LIMIT).alias("stated_at")
    lacks_field = pl.col("reason") == Reason.MISSING_FIELD.value
    return as_rejected(readings, calendar).with_columns(
        at=pl.col("at").fill_null(readings.select(stated_at).to_series()),
        detail=pl.when(lacks_field).then(pl.lit("a reading needs `unit`, and `at` or `period`")),
        record=pl.Series(
            [quoted(record_at(records, offset).value) for offset in readings["offset"]]
        ),
        offset=readings["offset"],
    )


class _Others:
    """Collects the records that are not well-formed readings."""

    def __init__(self, partition: int, calendar: Calendar) -> None:
        self._partition, self._calendar = partition, calendar
        self.ticks: list[Tick] = []
        self.set_aside: list[dict[str, Any]] = []
        self._facts: list[dict[str, Any]] = []
        self._stated_by: dict[int, Record] = {}

    def sort_out(self, record: Record) -> ReadingRecord | None:
        """Return a reading, and keep anything else."""
        value = record.value
        if value and len(value) <= RECORD_LIMIT_BYTES:
            try:
                return _decode_reading(value)
            except _FAILURES:
                pass
        try:
            self._keep(_parse_other(value), record)
        except _RefusalError as refusal:
            self._refuse(record, refusal.reason, refusal.detail)
        return None

    def checked_facts(self) -> pl.DataFrame:
        facts = pl.DataFrame(self._facts, STATED_FACTS)
        if facts.is_empty():
            return facts
        faulty = facts.select("offset", problem=fact_problem()).drop_nulls()
        for offset, problem in faulty.unique("offset", keep="first").rows():
            self._refuse(self._stated_by[offset], Reason.UNREADABLE, problem)
        return facts.join(faulty, on="offset", how="anti", maintain_order="left")

    def _keep(self, parsed: object, record: Record) -> None:
        match parsed:
            case TickRecord(clock=clock, flush=flush):
                clock_ms = min(self._instant(clock), record.timestamp) if clock else None
                self.ticks.append(Tick(record.offset, clock_ms, flush))
            case SetAsideRecord():
                row = msgspec.structs.asdict(parsed) | {
                    "record": parsed.text,
                    "offset": record.offset,
                }
                row["origin"] = parsed.origin or f"{place_prefix(self._partition)}{record.offset}"
                self.set_aside.append(row | {"reason": parsed.reason.value})
            case CorrectionRecord():
                ruling = {"register": parsed.register, "by": parsed.by, "why": parsed.why}
                ruling |= {"fact": Fact.RULING.value, "value": parsed.ruling.value}
                self._state(record, parsed.meter, self._instant(parsed.at), END_MS, [ruling])
            case FactsRecord():
                stated = [
                    {"fact": fact.value, "value": str(value), "register": parsed.register or None}
                    for fact in METER_FACTS
                    if (value := getattr(parsed, fact)) not in (None, "")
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
        with suppress(*_FAILURES):
            meter = msgspec.json.decode(record.value or b"", type=_Heading).meter
            row |= {"meter": meter[:NAME_LIMIT]} if isinstance(meter, str) else {}
        self.set_aside.append(row | {"record": quoted(record.value)})


def _parse_other(value: bytes | None) -> object:
    if value is None or value.strip() == b"null":
        raise _RefusalError(Reason.NULL_RECORD, "the record has no value")
    if len(value) > RECORD_LIMIT_BYTES:
        raise _RefusalError(Reason.TOO_LONG, f"a record has at most {RECORD_LIMIT_BYTES} bytes")
    try:
        return msgspec.json.decode(value, type=_kind(msgspec.json.decode(value, type=_Heading)))
    except msgspec.ValidationError as error:
        raise _RefusalError(_reason(str(error)), str(error)) from None
    except RecursionError:
        raise _RefusalError(Reason.TOO_LONG, "the record is nested too deeply") from None
    except _FAILURES as error:
        raise _RefusalError(Reason.NOT_JSON, str(error)) from None


def _kind(heading: _Heading) -> Any:
    if heading.record is not None:
        return _OTHER_KINDS.get(heading.record, ReadingRecord)
    of_reading = (heading.index, heading.unit, heading.at, heading.period)
    return FactsRecord if all(field is msgspec.UNSET for field in of_reading) else ReadingRecord


def _reason(complaint: str) -> Reason:
    if "missing required" in complaint or "length >= 1" in complaint or "got `null`" in complaint:
        return Reason.MISSING_FIELD
    return Reason.TOO_LONG if "length <=" in complaint else Reason.WRONG_TYPE
