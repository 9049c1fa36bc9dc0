"""Reorders records in linear time: by series or another small number, and by row or by field."""

import numpy as np

from meterstream.metering.native import Array, Numbers, Records, gil_released, kernel

_BLOCK_ROWS = 64  # so many records stay in the processor's first cache


def order_by(keys: Numbers) -> Numbers:
    """Like a stable `argsort`, but it counts. It needs memory for the keys' whole range."""
    unsorted = Array(int, np.ascontiguousarray(keys, np.int64))
    starts = Array(int)
    order = Array(int)
    with gil_released():
        _count_and_place(unsorted, starts, order)
    return order.numpy()


def by_series(records: Records) -> Records:
    return records.take(order_by(records["series"]))


def gather_columns(records: Records, places: Numbers) -> Numbers:
    """The records at some places, as a row of numbers for each of their fields."""
    width: int = records.itemsize // 8
    source = Array(int, records.view(np.int64))
    order = Array(int, places)
    found = np.empty((width, len(order)), np.int64)
    target = Array(int, found)
    with gil_released():
        for first in range(0, len(order), _BLOCK_ROWS):
            for field in range(width):
                for row in range(first, min(first + _BLOCK_ROWS, len(order))):
                    target[field * len(order) + row] = source[order[row] * width + field]
    return target.numpy().reshape(found.shape)


def gather_rows(fields: Numbers, places: Numbers) -> Numbers:
    """The inverse of `gather_columns`, as one run of numbers."""
    width: int = fields.shape[0]
    height: int = fields.shape[1]
    source = Array(int, fields)
    order = Array(int, places)
    target = Array(int, np.empty(width * len(order), np.int64))
    with gil_released():
        for first in range(0, len(order), _BLOCK_ROWS):
            for field in range(width):
                for row in range(first, min(first + _BLOCK_ROWS, len(order))):
                    target[row * width + field] = source[field * height + order[row]]
    return target.numpy()


@kernel
def _count_and_place(keys: Array[int], starts: Array[int], order: Array[int]) -> None:
    if not len(keys):
        return
    lowest = highest = keys[0]
    for place in range(len(keys)):
        lowest, highest = min(lowest, keys[place]), max(highest, keys[place])
    starts.resize(highest - lowest + 2)
    for place in range(len(keys)):
        starts[keys[place] - lowest + 1] += 1
    for key in range(1, len(starts)):
        starts[key] += starts[key - 1]
    order.resize(len(keys))
    for place in range(len(keys)):
        key = keys[place] - lowest
        order[starts[key]] = place
        starts[key] += 1
