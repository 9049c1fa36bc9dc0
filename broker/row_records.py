"""The records of the output topics: a result row as JSON, under the key that identifies it."""

import io
from collections.abc import Sequence

import polars as pl

from meterstream.broker.internals import Record
from meterstream.broker.sending import Parcel
from meterstream.broker.topics import Role
from meterstream.metering.errors import MeterstreamError
from meterstream.metering.results import KEYS, as_text, from_text

FORMAT_VERSION = 1

# What came too late: a `reading`, or a fact by its name. A fact still holds from `applied_from`.
LATE = pl.Schema(
    dict.fromkeys(("meter", "register", "unit", "at", "index", "origin"), pl.String())
    | dict.fromkeys(("what", "applied_from", "record"), pl.String())
    | dict.fromkeys(("partition", "offset"), pl.Int64())
)

_KEYS = {**KEYS, Role.LATE: ("partition", "offset", "what")}
_REVISION = "revision"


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
    return buffer.getvalue().splitlines()
