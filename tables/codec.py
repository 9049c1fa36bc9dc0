"""Encodes table values: a version byte, a checksum, then MessagePack compressed with Zstandard.

Arrays of records are first delta-encoded, one field at a time, by `broker/wire/deltas.py`.
"""

import zlib
from typing import Any

import cramjam
import msgspec
import numpy as np

from meterstream.broker.wire.deltas import (
    FRAME_ROWS,
    LEAST_FRAME_BYTES,
    PADDING_BYTES,
    pack_column,
    unpack_column,
)
from meterstream.metering.computation.numbering import TextNumbers
from meterstream.metering.core.snapshot import READING_TEXTS, STATE_TEXTS
from meterstream.metering.core.transposed import Transposed
from meterstream.metering.errors import MeterstreamError
from meterstream.metering.native import Array, Bytes, gil_released

VALUE_LIMIT_BYTES = 512 << 10

_VERSION = b"\x02"
_NEWER = "this state was written by a newer meterstream; upgrade this one"
_DAMAGED = "a stored value is damaged. Delete the worker's --state folder, and start it again"
_TEXT_FIELDS = tuple(dict.fromkeys((*STATE_TEXTS, *READING_TEXTS, "origin_prefix")))


def dump(content: Any) -> bytes:
    frame = bytes(cramjam.zstd.compress(msgspec.msgpack.encode(content), level=1))
    return _VERSION + zlib.crc32(frame).to_bytes(4) + frame


def load(value: bytes, kind: Any) -> Any:
    if value[:1] > _VERSION:
        raise MeterstreamError(_NEWER)
    frame = memoryview(value)[5:]
    if value[:5] != _VERSION + zlib.crc32(frame).to_bytes(4):
        raise MeterstreamError(_DAMAGED)
    return msgspec.msgpack.decode(cramjam.zstd.decompress(frame), type=kind)


def pack(records: Transposed, texts: TextNumbers) -> tuple[Any, ...]:
    """Delta-encode records. The texts that their numbers stand for are stored with them."""
    rows: int = len(records)
    width: int = len(records.numbers)
    numbers = Array(int, np.ascontiguousarray(records.numbers))
    content = Bytes()
    with gil_released():
        for field in range(width):
            pack_column(numbers, field * rows, (field + 1) * rows, content)
        content.append_number(0, PADDING_BYTES)
    used = np.flatnonzero(np.bincount(records.numbers[_text_fields(records.dtype)].ravel()))
    used_texts = {number: texts.texts[number] for number in used.tolist()}
    return rows, width, used_texts, content.between(0, len(content))


def unpack(packed: tuple[Any, ...], dtype: np.dtype[np.void], texts: TextNumbers) -> Transposed:
    """The inverse of `pack`. Fields that were added to the record type since then are zero."""
    rows: int = packed[0]
    width: int = packed[1]
    if width > dtype.itemsize // 8:
        raise MeterstreamError(_NEWER)
    content = Bytes(packed[3])
    # The content bounds what is allocated.
    if width < 1 or not 0 <= rows <= len(content) // (LEAST_FRAME_BYTES * width) * FRAME_ROWS:
        raise MeterstreamError(_DAMAGED)
    numbers = Array(int, np.empty(rows * dtype.itemsize // 8, np.int64))
    place: int = 0
    with gil_released():
        for field in range(width):
            place = unpack_column(content, place, numbers, field * rows, (field + 1) * rows)
    if place + PADDING_BYTES != len(content):
        raise MeterstreamError(_DAMAGED)
    fields = numbers.numpy().reshape(dtype.itemsize // 8, rows)
    fields[width:] = 0
    renumbered = {old: texts.number(text) for old, text in packed[2].items()}
    if list(renumbered) != list(renumbered.values()):
        lookup = np.zeros(max(renumbered) + 1, np.int64)
        lookup[list(renumbered)] = list(renumbered.values())
        fields[_text_fields(dtype)] = lookup[fields[_text_fields(dtype)]]
    return Transposed(dtype, fields)


def _text_fields(dtype: Any) -> list[int]:
    return [dtype.fields[name][1] // 8 for name in _TEXT_FIELDS if name in dtype.fields]
