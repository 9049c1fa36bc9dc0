"""The entries of a block (`blocks.py`): the fields that many readings share, such as a unit.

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
    ORIGIN = 10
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
def write_field(
    content: Bytes, field: int, kind: int, text: Bytes, start: int, length: int
) -> None:
    """Append a field in UTF-8, or a number's digits. A boolean is true unless it is empty."""
    content.append_number(field | kind << _KIND_SHIFT | length << 8, _HEAD_BYTES)
    write_text(content, text, start, length)


@kernel
def write_text(content: Bytes, text: Bytes, start: int, length: int) -> None:
    """Append a short text. `text` must go on for eight bytes after it."""
    for done in range(0, length, 8):
        content.append_number(text.eight_at(start + done), min(8, length - done))


@kernel
def read_entry(text: Bytes, place: int, end: int, fields: Array[Member]) -> int:
    """Append an entry's fields.

    Return the field that holds its amount, or -1 if it is damaged. `text` must go on for eight
    bytes after `end`.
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
        if field in (Stated.INDEX, Stated.USAGE):
            if amount >= 0:
                return -1
            amount = field
    return amount


@kernel
def _is_well_formed(text: Bytes, member: Member) -> bool:
    field, start, stop = member.field, member.start, member.start + member.length
    if field >= FIELDS or field in (Stated.METERSTREAM_COPY, Stated.RECORD, Stated.FORMAT_VERSION):
        return False
    if field in (Stated.METER, Stated.ORIGIN):  # a block has these apart from its entries
        return False
    if field in (Stated.ESTIMATED, Stated.REPLACES):
        return member.kind == Kind.BOOLEAN
    if field in (Stated.INDEX, Stated.USAGE):
        is_number = member.kind == Kind.NUMBER and is_numeral(text, start, stop)
        return member.kind == Kind.WHOLE or (is_number and fits_a_float(text, start, member.length))
    if member.kind == Kind.WHOLE:
        return field in (Stated.AT, Stated.START, Stated.END, Stated.RECEIVED_AT)
    return member.kind == Kind.TEXT and is_text(text, start, member.length)


@kernel
def is_text(text: Bytes, start: int, length: int) -> bool:
    """Whether it is UTF-8, and no longer than a field can be."""
    return length <= _LONGEST_BYTES and is_utf8(text, start, start + length)
