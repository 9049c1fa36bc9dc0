"""The values in a record, as kernels hold them."""

from enum import IntEnum

from meterstream.metering.native import Record


class Kind(IntEnum):
    """JSON's types, as yyjson numbers them."""

    ABSENT = 0
    NUMBER = 1
    NONE = 2
    BOOLEAN = 3
    WHOLE = 4  # only in a block: a number that is in one of its columns
    TEXT = 5
    ARRAY = 6
    OBJECT = 7


class Member(Record):
    """A value in a record."""

    field: int  # of a reading, where that is known
    kind: int
    is_true: bool
    start: int  # of a text or a number, in the record's text
    length: int
