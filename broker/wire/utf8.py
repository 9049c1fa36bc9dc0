"""Checks text in UTF-8, without the GIL."""

from meterstream.broker.wire.distinct import first_bytes
from meterstream.metering.native import Bytes, kernel

_HIGH_BITS = -0x7F7F7F7F7F7F7F80  # 0x80 in each of eight bytes


@kernel
def is_utf8(text: Bytes, start: int, stop: int) -> bool:
    """As strict as Python is. `text` must go on for eight bytes after `stop`."""
    while start < stop and not first_bytes(text, start, stop - start) & _HIGH_BITS:
        start += 8
    while start < stop:
        lead = text[start]
        more = int(lead >= 0xC2) + int(lead >= 0xE0) + int(lead >= 0xF0)
        if 0x80 <= lead < 0xC2 or lead > 0xF4 or start + more >= stop:
            return False
        # These bounds rule out overlong forms, surrogates and all beyond U+10FFFF.
        least = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
        most = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
        for place in range(start + 1, start + 1 + more):
            if not least <= text[place] <= most:
                return False
            least, most = 0x80, 0xBF
        start += 1 + more
    return True


@kernel
def is_longer(text: Bytes, start: int, length: int, most: int) -> bool:
    """Whether a text in UTF-8 has over `most` characters."""
    count = 0
    for place in range(start, start + length if length > most else start):
        count += int(text[place] >> 6 != 2)
    return count > most
