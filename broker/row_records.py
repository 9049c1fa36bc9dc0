"""The records of the output topics: a result row as JSON, under the key that identifies it."""

import io
from collections.abc import Sequence

import polars as pl

from meterstream.broker.fetched import Record
from meterstream.broker.sending import Parcel
from meterstream.broker.topics import Role
from meterstream.metering.calendar import BEGINNING_MS, Calendar
from meterstream.metering.errors import MeterstreamError
from meterstream.metering.facts import STATED_FACTS, validity_moments, validity_ms
from meterstream.metering.results import KEYS, as_text, from_text, schemas

FORMAT_VERSION = 1

# What came too late: a `reading`, or a fact by its name. A fact still holds from `applied_from`.
LATE = pl.Schema(
    dict.fromkeys(("meter", "register", "unit", "at", "index", "origin"), pl.String())
    | dict.fromkeys(("what", "applied_from", "record"), pl.String())
    | dict.fromkeys(("partition", "offset"), pl.Int64())
)

_KEYS = {
    **KEYS,
    Role.LATE: ("partition", "offset", "what"),
    Role.FACTS: ("meter", "offset", "fact"),
}
_REVISION = "revision"


def fact_schema(timezone: str) -> pl.Schema:
    """A fact or a correction that a worker has taken in. A null time is no limit."""
    texts = dict.fromkeys(("meter", "register", "fact", "value", "by", "why"), pl.String())
    moments = dict.fromkeys(("valid_from", "valid_to", "applies_from"), pl.Datetime("ms", timezone))
    return pl.Schema(texts | moments | {"stated_ms": pl.Int64(), "offset": pl.Int64()})


def output_schemas(timezone: str) -> dict[Role, pl.Schema]:
    outputs = {Role(name): schema for name, schema in schemas(timezone).items()}
    totals = pl.Schema(outputs[Role.TOTALS] | {"complete": pl.Boolean()})
    return outputs | {Role.TOTALS: totals, Role.LATE: LATE, Role.FACTS: fact_schema(timezone)}


def fact_rows(facts: pl.DataFrame, calendar: Calendar) -> pl.DataFrame:
    """`STATED_FACTS` in the shape of `fact_schema`."""
    applies_from = calendar.moment(pl.col("applies_from_ms").replace(BEGINNING_MS, None))
    rows = facts.with_columns(validity_moments(calendar), applies_from=applies_from)
    return rows.select(fact_schema(calendar.timezone).names())


def stated_facts(rows: pl.DataFrame) -> pl.DataFrame:
    """The inverse of `fact_rows`."""
    applies_from_ms = pl.col("applies_from").to_physical().fill_null(BEGINNING_MS)
    return rows.with_columns(validity_ms(), applies_from_ms=applies_from_ms).select(
        STATED_FACTS.names()
    )


def row_parcels(
    role: Role, partition: int, rows: pl.DataFrame, revision: int | str
) -> list[Parcel]:
    """Records for rows. `revision` is one offset for all, or the column that holds each row's."""
    if rows.is_empty():
        return []
    stamp = pl.col(revision) if isinstance(revision, str) else pl.lit(revision, pl.Int64)
    texts = as_text(rows).with_columns(revision=stamp, format_version=FORMAT_VERSION)
    return [Parcel(role, partition, _json(texts.select(_KEYS[role])), _json(texts))]


def withdrawal_parcels(
    role: Role, partition: int, keys: pl.DataFrame, revision: int
) -> list[Parcel]:
    if keys.is_empty():
        return []
    headers = [(_REVISION, str(revision).encode())]
    return [Parcel(role, partition, _json(as_text(keys)), [None] * len(keys), headers=headers)]


def read_history(records: Sequence[Record], schema: pl.Schema) -> pl.DataFrame:
    """A row for each record: its `key`, `revision`, whether it is `withdrawn`, and `schema`."""
    lines = [
        record.value or b'{"revision":%s}' % dict(record.headers)[_REVISION] for record in records
    ]
    spelt = {name: t if t in (pl.Int64, pl.Boolean) else pl.String() for name, t in schema.items()}
    stamps = {_REVISION: pl.Int64(), "format_version": pl.Int64()}
    texts = pl.Schema(spelt | stamps).to_frame()
    if lines:
        texts = pl.read_ndjson(io.BytesIO(b"\n".join(lines)), schema=texts.schema)
    if (texts["format_version"] > FORMAT_VERSION).any():
        raise MeterstreamError("these topics were written by a newer meterstream; upgrade this one")
    return from_text(texts, schema).with_columns(
        texts[_REVISION],
        key=pl.Series([record.key for record in records], dtype=pl.Binary),
        withdrawn=texts["format_version"].is_null(),
    )


def _json(rows: pl.DataFrame) -> list[bytes]:
    buffer = io.BytesIO()
    rows.write_ndjson(buffer)
    return buffer.getvalue().split(b"\n")[:-1]
