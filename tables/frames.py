"""Frames as table values: a version byte, then a `_Packed` in MessagePack under Zstandard."""

import io
from collections.abc import Iterator
from typing import Any

import cramjam
import msgspec
import polars as pl

from meterstream.metering.errors import MeterstreamError

VALUE_LIMIT_BYTES = 512 << 10

_VERSION = b"\x01"


class _Packed(msgspec.Struct, array_like=True):
    height: int
    constants: dict[str, Any] = {}  # columns with one value throughout
    # Integer columns held as differences from the row before, in multiples of this unit.
    units: dict[str, int] = {}
    # Columns of lists of structs, flattened. Their place in `arrow` has the lists' lengths.
    lists: dict[str, "_Packed"] = {}
    arrow: bytes = b""  # an Arrow IPC stream


def encode(frame: pl.DataFrame) -> Iterator[bytes]:
    """One value, or several if one would outgrow the limit."""
    value = _VERSION + bytes(cramjam.zstd.compress(msgspec.msgpack.encode(_pack(frame)), level=1))
    if len(value) <= VALUE_LIMIT_BYTES:
        yield value
        return
    parts = len(value) // VALUE_LIMIT_BYTES + 1
    for part in frame.iter_slices(-(-len(frame) // parts)):
        yield from encode(part)


def decode(value: bytes, schema: pl.Schema) -> pl.DataFrame:
    if value[:1] != _VERSION:
        raise MeterstreamError("this state was written by a newer meterstream; upgrade this one")
    packed = msgspec.msgpack.decode(cramjam.zstd.decompress(memoryview(value)[1:]), type=_Packed)
    return _unpack(packed, schema)


def _pack(frame: pl.DataFrame) -> _Packed:
    packed, columns = _Packed(len(frame)), {}
    for name, dtype in frame.schema.items():
        column, values = frame[name], pl.col(name)
        if isinstance(dtype, pl.List):
            packed.lists[name] = _pack(column.drop_nulls().explode().struct.unnest())
            columns[name] = values.list.len()
        elif _is_constant(column):
            packed.constants[name] = column.first()
        elif dtype == pl.Int64 and not column.has_nulls():
            unit = packed.units[name] = 1000 if (column % 1000 == 0).all() else 1
            columns[name] = (values - values.shift(fill_value=0)) // unit
        else:
            columns[name] = values
    if columns:
        buffer = io.BytesIO()
        frame.select(**columns).write_ipc_stream(buffer, compat_level=pl.CompatLevel.oldest())
        packed.arrow = buffer.getvalue()
    return packed


def _is_constant(column: pl.Series) -> bool:
    if column.has_nulls() or column.is_empty():
        return column.null_count() == len(column)
    return not column.dtype.is_nested() and column[0] == column[-1] and (column == column[:1]).all()


def _unpack(packed: _Packed, schema: pl.Schema) -> pl.DataFrame:
    stored = (
        pl.read_ipc_stream(packed.arrow) if packed.arrow else pl.DataFrame(height=packed.height)
    )
    return stored.with_columns(
        *(pl.lit(value, schema[name]).alias(name) for name, value in packed.constants.items()),
        *(pl.col(name).cum_sum() * unit for name, unit in packed.units.items()),
        *(_lists(stored[name], flat, schema[name]) for name, flat in packed.lists.items()),
    ).select(schema.names())


def _lists(lengths: pl.Series, flat: _Packed, dtype: Any) -> pl.Series:
    items = _unpack(flat, pl.Schema(dtype.inner.to_schema())).to_struct(lengths.name)
    rows = pl.int_range(len(lengths), dtype=pl.UInt32)
    owners = pl.select(row=rows.repeat_by(pl.lit(lengths))).drop_nulls().explode("row")["row"]
    lists = (
        pl.DataFrame([owners.set_sorted(), items])
        .group_by("row", maintain_order=True)
        .agg(lengths.name)
    )
    return pl.select(row=rows).join(lists, on="row", how="left", maintain_order="left")[
        lengths.name
    ]
