"""Table values: a version byte, then MessagePack under Zstandard.

Records go column by column, in blocks. A column holds its first number, and then the differences
from row to row: an hourly time is 3600 again and again, which compresses to nearly nothing.
"""

from typing import Any

import cramjam
import msgspec
import numpy as np

from meterstream.metering.errors import MeterstreamError
from meterstream.metering.native import Array, Bytes, Numbers, Records, gil_released, kernel
from meterstream.metering.numbering import TextNumbers

VALUE_LIMIT_BYTES = 512 << 10

_VERSION = b"\x02"
_TEXT_FIELDS = ("region", "origin_prefix", "window_region")
_BLOCK_ROWS = 256  # so many fit in the processor's first cache
_ALL_BUT_SIGN = 2**63 - 1


def dump(content: Any) -> bytes:
    return _VERSION + bytes(cramjam.zstd.compress(msgspec.msgpack.encode(content), level=1))


def load(value: bytes, kind: Any) -> Any:
    if value[:1] != _VERSION:
        raise MeterstreamError("this state was written by a newer meterstream; upgrade this one")
    return msgspec.msgpack.decode(cramjam.zstd.decompress(memoryview(value)[1:]), type=kind)


def pack(records: Records, places: Numbers, texts: TextNumbers) -> tuple[Any, ...]:
    """The records at some places, with the texts that their numbers stand for."""
    width: int = records.itemsize // 8
    numbers = Array(int, records.view(np.int64))
    order = Array(int, places)
    is_text = Array(int, np.isin(np.arange(width), _text_columns(records.dtype)).astype(np.int64))
    block = Array(int)
    used = Array(int)
    content = Bytes()
    with gil_released():
        for first in range(0, len(order), _BLOCK_ROWS):
            block.resize(0)
            for row in range(first, min(first + _BLOCK_ROWS, len(order))):
                block.extend(numbers, order[row] * width, (order[row] + 1) * width)
            for column in range(width):
                _pack_column(block, column, width, content)
                if is_text[column]:
                    _note_changes(block, column, width, used)
    spelt = {number: texts.texts[number] for number in np.unique(used.numpy()).tolist()}
    return len(order), width, spelt, content.between(0, len(content))


def unpack(packed: tuple[Any, ...], dtype: np.dtype[np.void], texts: TextNumbers) -> Records:
    """Fields that were added to the record since are zero."""
    rows: int = packed[0]
    stored_width: int = packed[1]
    width: int = dtype.itemsize // 8
    if stored_width > width:
        raise MeterstreamError("this state was written by a newer meterstream; upgrade this one")
    content = Bytes(packed[3])
    numbers = Array(int)
    place = 0
    with gil_released():
        numbers.resize(rows * width)
        for first in range(0, rows, _BLOCK_ROWS):
            stop = min(first + _BLOCK_ROWS, rows) * width
            for column in range(stored_width):
                place = _unpack_column(content, place, numbers, first * width + column, stop, width)
    matrix = numbers.numpy().reshape(rows, width)
    renumbered = {old: texts.number(text) for old, text in packed[2].items()}
    if list(renumbered) != list(renumbered.values()):
        lookup = np.zeros(max(renumbered) + 1, np.int64)
        lookup[list(renumbered)] = list(renumbered.values())
        matrix[:, _text_columns(dtype)] = lookup[matrix[:, _text_columns(dtype)]]
    return matrix.reshape(-1).view(dtype)


def _text_columns(dtype: Any) -> list[int]:
    return [dtype.fields[name][1] // 8 for name in _TEXT_FIELDS if name in dtype.fields]


@kernel
def _pack_column(block: Array[int], first: int, width: int, content: Bytes) -> None:
    """The first number, the unit of the differences (0 if there are none), and those."""
    differing = remainders = 0
    for row in range(1, len(block) // width):
        difference = block[first + row * width] - block[first + (row - 1) * width]
        differing |= difference
        if not remainders:
            remainders = difference % 1000
    unit = 0 if not differing else 1 if remainders else 1000
    _write(content, block[first])
    _write(content, unit)
    for row in range(1, len(block) // width if unit else 0):
        difference = block[first + row * width] - block[first + (row - 1) * width]
        _write(content, difference if remainders else difference // 1000)


@kernel
def _note_changes(block: Array[int], first: int, width: int, used: Array[int]) -> None:
    used.append(block[first])
    for row in range(1, len(block) // width):
        if block[first + row * width] != block[first + (row - 1) * width]:
            used.append(block[first + row * width])


@kernel
def _write(content: Bytes, number: int) -> None:
    """Seven bits a byte, with the sign in the lowest. Differences wrap around at 64 bits."""
    bits = (number << 1) ^ (number >> 63)
    while bits & -128:
        content.append(bits & 127 | 128)
        bits = (bits >> 1 & _ALL_BUT_SIGN) >> 6
    content.append(bits)


@kernel
def _unpack_column(
    content: Bytes, place: int, numbers: Array[int], first: int, stop: int, width: int
) -> int:
    """Return where the next column starts."""
    number = unit = read = 0
    target = first
    while target < stop:
        if unit or read < 2:
            bits = shift = 0
            while content[place] >= 128:
                bits |= (content[place] & 127) << (shift & 63)
                place, shift = place + 1, shift + 7
            bits |= content[place] << (shift & 63)
            value, place, read = (bits >> 1 & _ALL_BUT_SIGN) ^ -(bits & 1), place + 1, read + 1
            if read == 1:
                number = value
                continue
            if read == 2:
                unit = value
            else:
                number += value * unit
        numbers[target] = number
        target += width
    return place
