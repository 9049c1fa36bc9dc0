"""Kernels that delta-encode columns of integers, in frames of 128 rows.

A frame holds its first number and then the differences from row to row. A column that does not
change takes nine bytes for the whole frame. Segments and blocks are both stored this way.
"""

from meterstream.metering.native import Array, Bytes, kernel

FRAME_ROWS = 128  # an outlier widens only its own frame
LEAST_FRAME_BYTES = 9
PADDING_BYTES = 8  # must follow the last frame, so that eight bytes can be read at any number
_IN_THOUSANDS = 16
_ONE = 1
_ALL_BUT_SIGN = 2**63 - 1


@kernel
def pack_column(numbers: Array[int], first: int, end: int, content: Bytes) -> None:
    while first < end:
        _pack_frame(numbers, first, min(first + FRAME_ROWS, end), content)
        first += FRAME_ROWS


@kernel
def unpack_column(content: Bytes, place: int, numbers: Array[int], first: int, end: int) -> int:
    """Return where the column that begins at `place` ends. That is -1 if it is cut short."""
    while first < end:
        stop = min(first + FRAME_ROWS, end)
        if not 0 <= place < len(content):
            return -1
        size = LEAST_FRAME_BYTES + content[place] % _IN_THOUSANDS * (stop - first - 1)
        if place + size + PADDING_BYTES > len(content):
            return -1
        _unpack_frame(content, place, numbers, first, stop)
        place, first = place + size, stop
    return place


@kernel
def _pack_frame(numbers: Array[int], first: int, stop: int, content: Bytes) -> None:
    """Write a header byte, the first number, and the zigzag-encoded differences.

    The header says how many bytes each difference has, and whether they count thousands, as times
    in whole seconds do. Differences wrap around at 64 bits.
    """
    differing = 0
    for row in range(first + 1, stop):
        differing |= _zigzag(numbers[row] - numbers[row - 1])
    row = first + 1
    while differing and row < stop and (numbers[row] - numbers[row - 1]) % 1000 == 0:
        row += 1
    is_in_thousands = differing > 0 and row == stop
    size, widest = 0, differing // 1000 + 1 if is_in_thousands else differing
    while size < 8 and widest >> 8 * size:
        size += 1
    content.append(size + _IN_THOUSANDS * is_in_thousands)
    content.append_number(numbers[first], 8)
    for row in range(first + 1, stop if size else 0):
        difference = numbers[row] - numbers[row - 1]
        content.append_number(_zigzag(difference // 1000 if is_in_thousands else difference), size)


@kernel
def _zigzag(number: int) -> int:
    return (number << 1) ^ (number >> 63)


@kernel
def _unpack_frame(content: Bytes, place: int, numbers: Array[int], first: int, stop: int) -> None:
    size, unit = content[place] % _IN_THOUSANDS, 1000 if content[place] >= _IN_THOUSANDS else 1
    mask = -1 if size >= 8 else (_ONE << 8 * size) - 1
    number, place = content.eight_at(place + 1), place + LEAST_FRAME_BYTES
    numbers[first] = number
    for row in range(first + 1, stop):
        if size:
            bits = content.eight_at(place) & mask
            number, place = (
                number + unit * ((bits >> 1 & _ALL_BUT_SIGN) ^ -(bits & 1)),
                place + size,
            )
        numbers[row] = number
