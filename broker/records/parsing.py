"""Notes the fields of each reading as numbers, without the GIL. `decoding` does the rest.

yyjson parses the JSON, and `ReadingRecord` says what each field may hold. A record that does not
plainly fit is put to msgspec, which has the last word on whether it is a reading.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import msgspec
import numpy as np
from aiokafka.errors import CorruptRecordException

from meterstream.broker.fetched import PackedBatch
from meterstream.broker.records.batches import Cursor, Value, find_values
from meterstream.broker.records.distinct import ABSENT, Distinct
from meterstream.broker.records.yyjson import read_members
from meterstream.broker.source_records import RECORD_LIMIT_BYTES, ReadingRecord, plain_reading
from meterstream.metering.amounts import MICRO
from meterstream.metering.core.records import NO_NUMBER, Event, Reading
from meterstream.metering.core.transposed import Transposed
from meterstream.metering.native import (
    Array,
    Bytes,
    Numbers,
    Record,
    compiled,
    gil_released,
    kernel,
)

# msgspec refuses a record that is nested about a thousand deep, or a number beyond a float.
_MOST_VALUES = 500
_LONGEST_NUMBER = 100
_SEPARATOR = 0xFF  # between the parts of a name. UTF-8 never has this byte
_ZERO = ord("0")
_POINT = ord(".")
_FIRST_OF_REMOVED = ord("r")


class Kind(IntEnum):
    """JSON's types, as yyjson numbers them."""

    ABSENT = 0
    NUMBER = 1
    NONE = 2
    BOOLEAN = 3
    TEXT = 5


class Member(Record):
    """A name and its value, as stretches of a record's text."""

    name_start: int
    name_length: int
    kind: int
    is_true: bool
    start: int  # of a text or a number
    length: int


class Rule(Record):
    """What a field of `ReadingRecord` may hold."""

    kinds: int  # a bit for each Kind
    shortest: int
    longest: int
    is_literal: bool


class Stated(IntEnum):
    """The places of `ReadingRecord`'s fields."""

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


class Noted(IntEnum):
    """The places of `Reading`'s fields."""

    SERIES = 0
    AT_MS = 1
    INDEX_MICRO = 2
    ESTIMATED = 5
    EVENT = 6
    ORIGIN_PREFIX = 8
    ORIGIN_NUMBER = 9
    OFFSET = 10


class Times(Record):
    """When some readings in a row say that they were read and received, as places in `texts`."""

    at: int
    period: int
    received_at: int
    timestamp_ms: int


@compiled
class Parser:
    """After `parse`, some fields of the readings are places, and not yet values.

    `series` numbers a name, `at_ms` is a place in `times`, and `origin_prefix` one in `texts`.
    """

    others: list[int]  # the places of the records that are no well-formed readings

    _fields: Distinct
    _rules: Array[Rule]
    _literals: Distinct  # each after its field's place and its kind
    _names: Distinct
    _texts: Distinct
    _times: Array[Times]
    _odd_indexes: Array[int]  # an offset and a place in `texts`, in turn
    _readings: Array[int]  # transposed, with room for every record
    _room: int
    _count: int
    _offsets: Array[int]
    _values: Array[Value]
    _cursor: Array[Cursor]
    _text: Bytes  # the record in hand
    _members: Array[Member]
    _stated: Array[Member]  # in the order of `ReadingRecord`
    _memory: Bytes
    _key: Bytes

    def __init__(self) -> None:
        self._fields, self._literals, self._names = Distinct(), Distinct(), Distinct()
        self._rules, self._members, self._stated = Array(Rule), Array(Member), Array(Member)
        self._text, self._memory, self._key = Bytes(), Bytes(), Bytes()
        self._values, self._cursor = Array(Value), Array(Cursor)
        self._cursor.resize(1)
        described: Any = msgspec.inspect.type_info(ReadingRecord)
        for field in described.fields:
            self._add_rule(self._fields.add(field.name.encode()), field)

    def parse(self, batches: Sequence[Any]) -> tuple[Transposed, Numbers]:
        """The readings, and every record's offset. A batch is packed, or a list of records."""
        self._room, self._count, self.others = sum(map(len, batches)), 0, []
        width: int = Reading.dtype.itemsize // 8
        self._readings = Array(int, np.zeros(width * self._room, np.int64))
        self._offsets, self._odd_indexes, self._times = Array(int), Array(int), Array(Times)
        self._texts = Distinct()
        for batch in batches:
            if isinstance(batch, PackedBatch):
                self._parse_packed(batch)
            else:
                for record in batch:
                    content: bytes = record.value or b""
                    if not self._take(
                        Bytes(content), 0, len(content), record.offset, record.timestamp
                    ):
                        self._reconsider(content, record.offset, record.timestamp)
        numbers, offsets = self._readings.numpy().reshape(width, -1), self._offsets.numpy()
        self._readings, self._offsets = Array(int), Array(int)
        return Transposed(Reading.dtype, numbers[:, : self._count]), offsets

    def name(self, number: int) -> list[str]:
        """A meter, a register, a unit and a region. One that is not stated is empty."""
        return [part.decode() for part in self._names.string(number).split(b"\xff")]

    def names(self) -> int:
        return self._names.count()

    def texts(self) -> list[str | None]:
        return [None, *(text.decode() for text in self._texts.strings())]

    def times(self) -> Any:
        return self._times.numpy()

    def odd_indexes(self) -> Numbers:
        """The offset and the text of each index that is not plain digits that fit."""
        return self._odd_indexes.numpy().reshape(-1, 2)

    @compiled
    def _add_rule(self, place: int, field: Any) -> None:
        rule, inspect = self._rules.add(), msgspec.inspect
        kinds = {inspect.FloatType: Kind.NUMBER, inspect.NoneType: Kind.NONE}
        kinds |= {inspect.BoolType: Kind.BOOLEAN, inspect.StrType: Kind.TEXT}
        for option in getattr(field.type, "types", [field.type]):
            if isinstance(option, inspect.StrType):
                rule.shortest = option.min_length or 0
                rule.longest = option.max_length or RECORD_LIMIT_BYTES
            if isinstance(option, inspect.LiteralType):
                rule.is_literal = True
                for value in option.values:
                    kind = Kind.TEXT if isinstance(value, str) else Kind.NUMBER
                    rule.kinds |= 1 << kind
                    self._literals.add(bytes([place, kind]) + str(value).encode())
            else:
                rule.kinds |= 1 << kinds[type(option)]

    @compiled
    def _parse_packed(self, batch: Any) -> None:
        body = Bytes(batch.body())
        if not find_values(body, len(batch), self._cursor[0], self._values):
            raise CorruptRecordException(f"the batch at offset {batch.first_offset} is damaged")
        first_offset: int = batch.first_offset
        first_ms: int = batch.first_timestamp_ms
        has_own_times: bool = batch.has_own_timestamps
        number = offset = timestamp_ms = 0
        while number < len(self._values):
            is_taken = True
            with gil_released():
                while is_taken and number < len(self._values):
                    value, number = self._values[number], number + 1
                    offset = first_offset + value.offset_delta
                    timestamp_ms = (
                        first_ms + value.timestamp_delta_ms if has_own_times else first_ms
                    )
                    is_taken = self._take(body, value.start, value.length, offset, timestamp_ms) > 0
            if not is_taken:
                self._reconsider(
                    body.between(value.start, value.start + value.length), offset, timestamp_ms
                )

    @compiled
    def _reconsider(self, content: bytes, offset: int, timestamp_ms: int) -> None:
        plain = plain_reading(content)
        if plain is None:
            self.others.append(len(self._offsets) - 1)
            return
        self._read(Bytes(plain), 0, len(plain))
        assert len(self._members), "yyjson refuses what msgspec has written"
        self._note_reading(offset, timestamp_ms)

    @kernel
    def _take(self, body: Bytes, start: int, length: int, offset: int, timestamp_ms: int) -> bool:
        """Note a record that is plainly a reading."""
        self._offsets.append(offset)
        if length > RECORD_LIMIT_BYTES or not self._read(body, start, length):
            return False
        self._note_reading(offset, timestamp_ms)
        return True

    @kernel
    def _read(self, body: Bytes, start: int, length: int) -> bool:
        """Fill `_stated`, and return whether every field is as it should be."""
        self._text.resize(0)
        self._text.extend(body, start, start + length)
        fits = 0 < read_members(self._text, self._members, self._memory) <= _MOST_VALUES
        self._text.append_number(0, 8)
        self._stated.resize(0)
        self._stated.resize(len(self._rules))
        for number in range(len(self._members)):
            member = self._members[number]
            field = self._fields.find(self._text, member.name_start, member.name_length)
            if field != ABSENT:
                self._stated[field] = member
                fits = fits and self._fits(field, member)
        for field in range(Stated.UNIT + 1):  # these are required
            fits = fits and self._stated[field].kind != Kind.ABSENT
        return fits

    @kernel
    def _fits(self, field: int, member: Member) -> bool:
        rule = self._rules[field]
        if not rule.kinds >> member.kind & 1:
            return False
        if member.kind not in (Kind.TEXT, Kind.NUMBER):
            return True
        if rule.is_literal:
            self._key.resize(0)
            self._key.append_number(field + 256 * member.kind, 2)
            self._key.extend(self._text, member.start, member.start + member.length)
            self._key.append_number(0, 8)
            return self._literals.find(self._key, 0, member.length + 2) != ABSENT
        if member.kind == Kind.TEXT:  # a text with more bytes may still have few enough characters
            return rule.shortest <= member.length <= rule.longest
        return member.length <= _LONGEST_NUMBER and _exponent_length(self._text, member) <= 3

    @kernel
    def _note_reading(self, offset: int, timestamp_ms: int) -> None:
        self._note(Noted.OFFSET, offset)
        self._note(Noted.SERIES, self._name())
        self._note(Noted.AT_MS, self._time(timestamp_ms))
        micro = _plain_micro(self._text, self._stated[Stated.INDEX])
        if micro < 0:
            self._odd_indexes.append(offset)
            self._odd_indexes.append(self._text_of(Stated.INDEX))
        self._note(Noted.INDEX_MICRO, micro)
        if self._stated[Stated.ESTIMATED].is_true:
            self._note(Noted.ESTIMATED, 1)
        event, origin = self._stated[Stated.EVENT], self._stated[Stated.ORIGIN]
        if event.kind == Kind.TEXT and event.length:
            is_removal = self._text[event.start] == _FIRST_OF_REMOVED
            self._note(Noted.EVENT, Event.REMOVED if is_removal else Event.INSTALLED)
        if origin.kind == Kind.TEXT:
            self._note(Noted.ORIGIN_NUMBER, _cut_number_off(self._text, origin))
            self._note(Noted.ORIGIN_PREFIX, self._text_of(Stated.ORIGIN))
        self._count += 1

    @kernel
    def _note(self, field: int, number: int) -> None:
        self._readings[field * self._room + self._count] = number

    @kernel
    def _text_of(self, field: int) -> int:
        member = self._stated[field]
        if member.kind not in (Kind.TEXT, Kind.NUMBER):
            return 0
        return self._texts.number(self._text, member.start, member.length) + 1

    @kernel
    def _time(self, timestamp_ms: int) -> int:
        times = self._times.add()
        times.at, times.period = self._text_of(Stated.AT), self._text_of(Stated.PERIOD)
        times.received_at, times.timestamp_ms = self._text_of(Stated.RECEIVED_AT), timestamp_ms
        last = len(self._times) - 1
        if last and self._times.equal(last, self._times, last - 1):
            self._times.resize(last)
        return len(self._times) - 1

    @kernel
    def _name(self) -> int:
        self._key.resize(0)
        self._add_to_name(Stated.METER)
        self._add_to_name(Stated.REGISTER)
        self._add_to_name(Stated.UNIT)
        self._add_to_name(Stated.REGION)
        length = len(self._key) - 1
        self._key.append_number(0, 8)
        return self._names.number(self._key, 0, length)

    @kernel
    def _add_to_name(self, field: int) -> None:
        member = self._stated[field]
        for place in range(0, member.length if member.kind == Kind.TEXT else 0, 8):
            word = self._text.eight_at(member.start + place)
            self._key.append_number(word, min(8, member.length - place))
        self._key.append(_SEPARATOR)


@kernel
def _exponent_length(text: Bytes, number: Member) -> int:
    """With its letter: 3 for 1e99, and 0 for 12.5."""
    for place in range(number.length):
        if text[number.start + place] > _ZERO + 9:
            return number.length - place
    return 0


@kernel
def _plain_micro(text: Bytes, number: Member) -> int:
    """The millionths of a number such as 1234.5: up to 12 digits and 6 decimals. Otherwise -1."""
    micro, scale, point = 0, MICRO, number.length
    for place in range(number.length):
        digit = text[number.start + place] - _ZERO
        if digit + _ZERO == _POINT:
            point = place
        elif not 0 <= digit <= 9 or place >= (12 if place < point else point + 7):
            return -1
        else:
            micro, scale = 10 * micro + digit, scale // 10 if place > point else scale
    return micro * scale


@kernel
def _cut_number_off(text: Bytes, origin: Member) -> int:
    """Shorten `may.csv:17` to `may.csv:`, and return 17. Leading zeros stay with the text."""
    number, end, power = NO_NUMBER, origin.length, 1
    total = 0
    for place in range(origin.length - 1, max(origin.length - 19, -1), -1):
        digit = text[origin.start + place] - _ZERO
        if not 0 <= digit <= 9:
            break
        total, power = total + digit * power, 10 * power
        if digit:
            number, end = total, place
    origin.length = end
    return number
