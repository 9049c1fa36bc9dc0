"""The records of the readings topic, and how we write them. `docs/records.md` describes them."""

import re
from decimal import Decimal
from itertools import accumulate
from typing import Annotated, Any, Literal

import msgspec
import polars as pl
from msgspec import Meta, Struct

from meterstream.broker.times import instant_text
from meterstream.metering.amounts import amount_from_micro, amount_text
from meterstream.metering.calendar import BEGINNING_MS, END_MS
from meterstream.metering.inputs import (
    NAME_LIMIT,
    NUMERIC_FACTS,
    Direction,
    Fact,
    Reason,
    Ruling,
    origin_text,
)

RECORD_LIMIT_BYTES = 64 << 10
# msgspec fails near 1,000 levels, but just where depends on how deep its caller's stack is.
NESTING_LIMIT = 500
PARSE_FAILURES = (msgspec.MsgspecError, UnicodeDecodeError, RecursionError, TypeError)
_STRING_OR_BRACKET = re.compile(rb""""(?:[^"\\]|\\.)*+"?|([][{}])""", re.DOTALL)
_LEVELS = {b"[": 1, b"{": 1, b"]": -1, b"}": -1, b"": 0}

FormatVersion = Literal[1, 2]
Name = Annotated[str, Meta(min_length=1, max_length=NAME_LIMIT)]
OptionalName = Annotated[str, Meta(max_length=NAME_LIMIT)] | None
Origin = Annotated[str, Meta(max_length=NAME_LIMIT + 20)] | None
# On a forwarded copy: the topology that it is for. All others pass it over.
CopyTag = Annotated[str, Meta(max_length=NAME_LIMIT + 20)] | None


class ReadingRecord(Struct, gc=False):
    """A cumulative index at an instant (`at`), or at the end of a `period`."""

    meter: Name
    index: float
    unit: Name
    at: str | None = None
    period: str | None = None
    register: OptionalName = None
    region: OptionalName = None
    received_at: str | None = None
    estimated: bool | None = None
    event: Literal["removed", "installed", ""] | None = None
    origin: Origin = None
    meterstream_copy: CopyTag = None
    record: Literal["reading"] = "reading"
    format_version: FormatVersion = 2


class FactsRecord(Struct, forbid_unknown_fields=True):
    """What holds for a meter, or one register, from `valid_from` until just before `valid_to`.

    Facts left out stay as they are.
    """

    meter: Name
    register: OptionalName = None
    region: OptionalName = None
    modulus: Decimal | None = None
    multiplier: Decimal | None = None
    direction: Direction | None = None
    valid_from: str | None = None
    valid_to: str | None = None
    origin: Origin = None
    meterstream_copy: CopyTag = None
    record: Literal["facts"] = "facts"
    format_version: FormatVersion = 2


class CorrectionRecord(Struct, forbid_unknown_fields=True):
    """An operator's ruling on the readings of a meter at one instant."""

    record: Literal["correction"]
    meter: Name
    at: str
    ruling: Ruling
    by: Name
    why: str
    register: OptionalName = None
    origin: Origin = None
    meterstream_copy: CopyTag = None
    format_version: FormatVersion = 2


class TickRecord(Struct, omit_defaults=True):
    """Brings a partition's figures up to date. It may move the clock, or publish open windows.

    If it names a `topology`, it does those two things only there.
    """

    record: Literal["tick"]
    clock: str | None = None
    flush: bool = False
    topology: str | None = None
    format_version: FormatVersion = 2


class SetAsideRecord(Struct):
    """A row that its sender could not use, sent so that it is listed with the other rejections."""

    record: Literal["set_aside"]
    reason: Reason
    meter: str | None = None
    register: str | None = None
    unit: str | None = None
    at: str | None = None
    index: str | None = None
    origin: str | None = None
    detail: str | None = None
    text: str | None = None
    format_version: FormatVersion = 2


def tick_value(
    clock_ms: int | None = None, *, flush: bool = False, topology: str | None = None
) -> bytes:
    clock = pl.select(instant_text(pl.lit(clock_ms, pl.Int64))).item()
    return msgspec.json.encode(TickRecord("tick", clock, flush, topology))


# Every field that is read from a record about a meter, as the bytes that spell it.
_FIELDS = dict.fromkeys(
    name
    for kind in (ReadingRecord, FactsRecord, CorrectionRecord)
    for name in kind.__struct_fields__
)
_Spelt = msgspec.defstruct("_Spelt", [(name, msgspec.Raw, msgspec.Raw()) for name in _FIELDS])
_SpeltReading = msgspec.defstruct(
    "_SpeltReading",
    [(name, msgspec.Raw, msgspec.Raw()) for name in ReadingRecord.__struct_fields__],
)
_decode_reading = msgspec.json.Decoder(ReadingRecord).decode


def is_too_deep(value: bytes) -> bool:
    if value.count(b"[") + value.count(b"{") <= NESTING_LIMIT:
        return False
    levels = accumulate(map(_LEVELS.__getitem__, _STRING_OR_BRACKET.findall(value)))
    return any(level > NESTING_LIMIT for level in levels)


def plain_reading(value: bytes) -> bytes | None:
    """A reading's own fields and nothing else, or None if the record is no well-formed reading."""
    if len(value) > RECORD_LIMIT_BYTES or is_too_deep(value):
        return None
    try:
        _decode_reading(value)
        return msgspec.json.encode(_decode_spelt(value, _SpeltReading))
    except PARSE_FAILURES:
        return None


def stated_time(value: bytes) -> str | None:
    """A well-formed reading's `at` or `period`, as it is spelt there."""
    reading = _decode_reading(value)
    return reading.period if reading.at is None else reading.at


def meter_key(value: bytes) -> bytes:
    """The key for a usable record. The one that it came with may be too long to send again."""
    return msgspec.json.decode(_decode_spelt(value)["meter"], type=str).encode()


def _decode_spelt(value: bytes, kind: Any = _Spelt) -> dict[str, Any]:
    spelt = msgspec.structs.asdict(msgspec.json.decode(value, type=kind))
    return {name: raw for name, raw in spelt.items() if len(raw)}


def forwarded_copy(value: bytes, origin: str, tag: str) -> bytes:
    """A usable record's copy, which says where it was first seen, unless the record did already.

    The copy must be usable too. It leaves out the ignored fields, which may be long or not UTF-8.
    """
    fields = _decode_spelt(value)
    fields["meterstream_copy"] = tag
    if bytes(fields.get("origin", b"null")) == b"null":
        fields["origin"] = origin
    copy = msgspec.json.encode(fields)
    return copy if len(copy) <= RECORD_LIMIT_BYTES else value


def reading_values(readings: pl.DataFrame) -> pl.Series:
    """`READINGS` as JSON. A field that no reading has is left out."""
    event = pl.when("removed").then(pl.lit("removed")).when("installed").then(pl.lit("installed"))
    fields = readings.select(
        "meter",
        "unit",
        "period",
        "region",
        at=instant_text(pl.when(pl.col("period").is_null()).then("at_ms")),
        register=pl.when(pl.col("register") != "").then("register"),
        received_at=instant_text(pl.col("received_ms")),
        estimated=pl.when("estimated").then(True),
        event=event,
        origin=pl.when(pl.col("origin_prefix").is_not_null()).then(origin_text()),
    )
    stated = [column.name for column in fields if column.null_count() < len(fields)]
    # The index is spliced in, since a JSON writer would make it a float or a string.
    index = readings.select(amount_text(amount_from_micro(pl.col("index_micro")))).to_series()
    head = pl.struct(stated).struct.json_encode().str.strip_suffix("}")
    return fields.select(pl.concat_str(head, pl.lit(',"index":'), index, pl.lit("}"))).to_series()


def fact_values(facts: pl.DataFrame) -> pl.Series:
    """`FACTS` as JSON, a record for each."""
    since = instant_text(pl.col("valid_from_ms").replace(BEGINNING_MS, None))
    until = instant_text(pl.col("valid_to_ms").replace(END_MS, None))
    values = []
    for row in facts.with_columns(since=since, valid_to=until).iter_rows(named=True):
        if row["fact"] == Fact.RULING:
            fields = {"record": "correction", "at": row["since"], "ruling": row["value"]}
            fields |= {name: row[name] for name in ("register", "by", "why")}
        else:
            value = Decimal(row["value"]) if row["fact"] in NUMERIC_FACTS else row["value"]
            fields = {"record": "facts", row["fact"]: value, "valid_from": row["since"]}
            fields |= {name: row[name] for name in ("register", "valid_to") if row[name]}
        values.append(_EXACT.encode({"meter": row["meter"], **fields}).decode())
    return pl.Series(values, dtype=pl.String)


def set_aside_values(set_aside: pl.DataFrame) -> pl.Series:
    fields = set_aside.rename({"record": "text"}).with_columns(record=pl.lit("set_aside"))
    return fields.select(pl.struct(pl.all()).struct.json_encode()).to_series()


_EXACT = msgspec.json.Encoder(decimal_format="number")
