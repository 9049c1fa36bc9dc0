"""The entries of a block (`blocks.py`): some fields of a reading, which many readings share.

A field is one byte for its number (low five bits) and kind (high three), two for its length
(little-endian), and its value. A field of the kind WHOLE is empty: a column holds its numbers.
"""

from enum import IntEnum

from meterstream.broker.wire.digits import fits_a_float
from meterstream.broker.wire.members import Kind, Member
from meterstream.broker.wire.numerals import is_numeral
from meterstream.broker.wire.utf8 import is_utf8
from meterstream.metering.inputs import NAME_LIMIT
from meterstream.metering.native import Array, Bytes, kernel

_HEAD_BYTES = 3
_KIND_SHIFT = 5
_FIELD_BITS = 31
_LONGEST_BYTES = 4 * NAME_LIMIT
_ONE = 1


class Stated(IntEnum):
    """The fields of a reading. These numbers are stored. The commonest come first."""

    METER = 0
    INDEX = 1
    UNIT = 2
    AT = 3
    PERIOD = 4
    REGISTER = 5
    REGION = 6
    RECEIVED_AT = 7
    ESTIMATED = 8
    EVENT = 9
    ORIGIN = 10  # in an entry, without the offset that ends it
    METERSTREAM_COPY = 11
    RECORD = 12
    FORMAT_VERSION = 13
    COMMODITY = 14
    REPLACES = 15
    # These count only in a record that has no index.
    USAGE = 16
    START = 17
    END = 18
    INTERVAL = 19


FIELDS = 20


@kernel
def _is_of_name(field: int) -> bool:
    """Whether a field belongs in a reading's name, which all readings of its series repeat."""
    is_of_series = field in (Stated.METER, Stated.REGISTER, Stated.UNIT, Stated.INTERVAL)
    return is_of_series or field in (Stated.REGION, Stated.COMMODITY)


@kernel
def write_field(
    content: Bytes, field: int, kind: int, text: Bytes, start: int, length: int
) -> None:
    """Append a field in UTF-8, or a number's digits. A boolean is true unless it is empty."""
    content.append_number(field | kind << _KIND_SHIFT | length << 8, _HEAD_BYTES)
    for done in range(0, length, 8):
        content.append_number(text.eight_at(start + done), min(8, length - done))


@kernel
def read_entry(text: Bytes, place: int, end: int, is_name: bool, fields: Array[Member]) -> int:
    """Append an entry's fields.

    Return the field that holds its amount, or -1 if it is damaged. Both a name and the details say
    which that is. `text` must go on for eight bytes after `end`.
    """
    amount, seen = -1, 0
    while place < end:
        head, member = text.eight_at(place), fields.add()
        field = member.field = head & _FIELD_BITS
        member.kind, member.start = head >> _KIND_SHIFT & 7, place + _HEAD_BYTES
        member.length = head >> 8 & 0xFFFF
        member.is_true = member.kind == Kind.BOOLEAN and member.length > 0
        place = member.start + member.length
        if place > end or seen >> field & 1 or not _is_well_formed(text, member):
            return -1
        seen |= _ONE << field
        if field in (Stated.INDEX, Stated.USAGE) and amount < 0:
            amount = field
        elif field in (Stated.INDEX, Stated.USAGE) or _is_of_name(field) != is_name:
            return -1
    return amount


@kernel
def _is_well_formed(text: Bytes, member: Member) -> bool:
    field, start, stop = member.field, member.start, member.start + member.length
    if field >= FIELDS or field in (Stated.METERSTREAM_COPY, Stated.RECORD, Stated.FORMAT_VERSION):
        return False
    if field in (Stated.ESTIMATED, Stated.REPLACES):
        return member.kind == Kind.BOOLEAN
    if field in (Stated.INDEX, Stated.USAGE):
        is_number = member.kind == Kind.NUMBER and is_numeral(text, start, stop)
        return member.kind == Kind.WHOLE or (is_number and fits_a_float(text, start, member.length))
    if member.kind == Kind.WHOLE:
        return field in (Stated.AT, Stated.START, Stated.END, Stated.RECEIVED_AT)
    longest = NAME_LIMIT if field == Stated.ORIGIN else _LONGEST_BYTES
    return member.kind == Kind.TEXT and member.length <= longest and is_utf8(text, start, stop)
