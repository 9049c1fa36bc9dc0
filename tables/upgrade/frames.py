"""Values of format 1: a version byte, then a `_Packed` frame in MessagePack under Zstandard."""

from typing import Any

import cramjam
import msgspec
import numpy as np
import polars as pl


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


def decode(value: bytes, schema: pl.Schema) -> pl.DataFrame:
    packed = msgspec.msgpack.decode(cramjam.zstd.decompress(memoryview(value)[1:]), type=_Packed)
    return _unpack(packed, schema)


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
    )[schema.names()].cast(schema)


def _lists(lengths: pl.Series, flat: _Packed, dtype: Any) -> pl.Series:
    items = _unpack(flat, pl.Schema(dtype.inner.to_schema())).to_struct(lengths.name)
    rows = pl.DataFrame({"row": np.arange(len(lengths))})
    owners = rows["row"].gather(np.repeat(rows["row"].to_numpy(), lengths.fill_null(0).to_numpy()))
    lists = pl.DataFrame([owners, items]).group_by("row").agg(lengths.name)
    return rows.join(lists, on="row", how="left", maintain_order="left")[lengths.name]
