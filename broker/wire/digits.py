"""Kernels that read the digits in a reading's fields. Each takes a range of the record's text."""

from meterstream.metering.calendar import MINUTE_MS, SECOND_MS
from meterstream.metering.native import Bytes, kernel

_ZERO = ord("0")
_NINE = ord("9")
_POINT = ord(".")
_COLON = ord(":")
_PLUS = ord("+")
_MINUS = ord("-")
_UTC = ord("Z")
_LONGEST_NUMBER = 100
NOT_PLAIN = -(10**18)


@kernel
def digits(text: Bytes, start: int, stop: int) -> int:
    """The number that the digits make, or -1 if there is any other character."""
    number = 0
    for place in range(start, stop):
        if not _ZERO <= text[place] <= _NINE:
            return -1
        number = 10 * number + text[place] - _ZERO
    return number


@kernel
def _plain_micro(text: Bytes, start: int, length: int) -> int:
    """The millionths of a number such as 1234.5: up to 12 digits and 6 decimals. Otherwise -1."""
    point = start
    while point < start + length and text[point] != _POINT:
        point += 1
    decimals = max(start + length - point - 1, 0)
    if not 0 < point - start <= 12 or decimals > 6:
        return -1
    whole, fraction = digits(text, start, point), digits(text, point + 1, start + length)
    for _ in range(6 - decimals):
        fraction *= 10
    return whole * 1_000_000 + fraction if min(whole, fraction) >= 0 else -1


@kernel
def amount_micro(text: Bytes, start: int, length: int, is_usage: bool) -> int:
    """The millionths of an amount in plain digits, or else NOT_PLAIN. Only usage has a sign."""
    sign = is_usage and text[start] == _MINUS
    size_micro = _plain_micro(text, start + sign, length - sign)
    return NOT_PLAIN if size_micro < 0 else -size_micro if sign else size_micro


@kernel
def fits_a_float(text: Bytes, start: int, length: int) -> bool:
    """Whether a number has at most 100 characters, and any exponent is from -999 to 99."""
    stop = start + length
    for place in range(start, stop - 3):
        if text[place] > _NINE:
            first = place + 1 + int(text[place + 1] in (_PLUS, _MINUS))
            most = 999 if text[place + 1] == _MINUS else 99
            if stop - first > 4 or digits(text, first, stop) > most:
                return False
    return length <= _LONGEST_NUMBER


@kernel
def length_before_number(text: Bytes, start: int, length: int) -> int:
    """The length of a text without the number at its end: 8 for `may.csv:17`.

    Leading zeros count as text, and so do all but the last 18 digits.
    """
    found = length
    for place in range(length - 1, max(length - 19, -1), -1):
        if not _ZERO <= text[start + place] <= _NINE:
            break
        if text[start + place] != _ZERO or place == length - 1:
            found = place
    return found


@kernel
def truncate_to_hour(text: Bytes, start: int, length: int) -> int:
    """Turn `2026-07-14T09:23:45.6Z` into `2026-07-14T09:00:00.0Z`, and return the difference.

    Readings at any second then share a few texts, and only those need to be read. A time with no
    offset stays as it is, since the clocks can change within its hour.
    """
    stop = start + length
    if length < 20 or text[start + 13] != _COLON or text[start + 16] != _COLON:
        return 0
    if text[stop - 1] == _UTC:
        stop -= 1
    elif text[stop - 6] in (_PLUS, _MINUS):
        stop -= 6
    else:
        return 0
    minutes, seconds = digits(text, start + 14, start + 16), digits(text, start + 17, start + 19)
    decimals = stop - start - 20
    fraction = digits(text, start + 20, stop) if 0 < decimals <= 9 else 0
    has_fraction = 0 < decimals <= 9 and text[start + 19] == _POINT and fraction >= 0
    if not (0 <= minutes < 60 and 0 <= seconds < 60 and (decimals == -1 or has_fraction)):
        return 0
    for _ in range(decimals, 9):
        fraction *= 10
    text[start + 14] = _ZERO
    text[start + 15] = _ZERO
    text[start + 17] = _ZERO
    text[start + 18] = _ZERO
    for place in range(start + 20, stop):
        text[place] = _ZERO
    return minutes * MINUTE_MS + seconds * SECOND_MS + fraction // 1_000_000
