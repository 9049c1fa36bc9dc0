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
    # Text columns, by the text of each run. Their place in `arrow` marks where a run starts.
    runs: dict[str, list[str | None]] = {}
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
    packed, columns = _Packed(len(frame)), []
    for column in frame:
        if isinstance(column.dtype, pl.List):
            packed.lists[column.name] = _pack(column.drop_nulls().explode().struct.unnest())
            columns.append(column.list.len())
        elif _is_constant(column):
            packed.constants[column.name] = column.first()
        elif column.dtype in (pl.Int64, pl.UInt32) and not column.has_nulls():
            whole = column.cast(pl.Int64)
            unit = packed.units[column.name] = 1000 if (whole % 1000 == 0).all() else 1
            columns.append((whole // unit).diff().scatter(0, whole[0] // unit).shrink_dtype())
        elif column.dtype == pl.String:
            starts = column.ne_missing(column.shift()).scatter(0, True)
            packed.runs[column.name] = column.filter(starts).to_list()
            columns.append(starts)
        else:
            columns.append(column)
    if columns:
        buffer = io.BytesIO()
        pl.DataFrame(columns).write_ipc_stream(buffer, compat_level=pl.CompatLevel.oldest())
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
    return stored.with_columns_seq(
        *(pl.lit(value, schema[name]).alias(name) for name, value in packed.constants.items()),
        *(
            (pl.col(name).cast(pl.Int64).cum_sum() * unit).cast(schema[name])
            for name, unit in packed.units.items()
        ),
        *(
            pl.lit(pl.Series(name, texts, pl.String)).gather(pl.col(name).cum_sum() - 1)
            for name, texts in packed.runs.items()
        ),
        *(_lists(stored[name], flat, schema[name]) for name, flat in packed.lists.items()),
    )[schema.names()]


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
