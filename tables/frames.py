"""Frames as table values: a version byte, then an Arrow IPC stream under Zstandard."""

import io
from collections.abc import Iterator

import cramjam
import polars as pl

from meterstream.metering.errors import MeterstreamError
from meterstream.metering.inputs import conform

VALUE_LIMIT_BYTES = 512 << 10

_VERSION = b"\x01"
# Marks a column that holds the difference from the row before, which compresses far better.
_DIFFERENCES = "+"


def encode(frame: pl.DataFrame) -> Iterator[bytes]:
    """One value, or several if one would outgrow the limit."""
    columns = [_packed(column) for column in frame if column.null_count() < len(frame)]
    buffer = io.BytesIO()
    pl.DataFrame(columns).write_ipc_stream(buffer, compat_level=pl.CompatLevel.oldest())
    value = _VERSION + bytes(cramjam.zstd.compress(buffer.getbuffer(), level=1))
    if len(value) <= VALUE_LIMIT_BYTES:
        yield value
        return
    parts = len(value) // VALUE_LIMIT_BYTES + 1
    for part in frame.iter_slices(-(-len(frame) // parts)):
        yield from encode(part)


def decode(value: bytes, schema: pl.Schema) -> pl.DataFrame:
    if value[:1] != _VERSION:
        raise MeterstreamError("this state was written by a newer meterstream; upgrade this one")
    packed = pl.read_ipc_stream(bytes(cramjam.zstd.decompress(memoryview(value)[1:])))
    return conform(pl.DataFrame([_unpacked(column) for column in packed]), schema)


def _packed(column: pl.Series) -> pl.Series:
    if column.dtype != pl.Int64 or column.has_nulls():
        return column
    return column.diff().fill_null(column[0]).alias(_DIFFERENCES + column.name)


def _unpacked(column: pl.Series) -> pl.Series:
    if not column.name.startswith(_DIFFERENCES):
        return column
    return column.cum_sum().alias(column.name.removeprefix(_DIFFERENCES))
