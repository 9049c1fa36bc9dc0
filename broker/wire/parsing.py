"""Parses readings into columns of integers, without the GIL. `records/decoding.py` does the rest.

A record is JSON, which yyjson parses, or is part of a block. `field_rules.py` says what each field
may hold. A record that does not clearly fit goes to msgspec, which decides whether it is a reading.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from meterstream.broker.fetched import PackedBatch, damaged_batch
from meterstream.broker.records.input import (
    NESTING_LIMIT,
    RECORD_LIMIT_BYTES,
    plain_reading,
)
from meterstream.broker.wire.batches import Cursor, Value, find_values
from meterstream.broker.wire.blocks import Block, BlockColumn, Entry
from meterstream.broker.wire.digits import (
    NOT_PLAIN,
    amount_micro,
    digits,
    fits_a_float,
    length_before_number,
    truncate_to_hour,
)
from meterstream.broker.wire.distinct import ABSENT, Distinct
from meterstream.broker.wire.entries import FIELDS, Stated
from meterstream.broker.wire.field_rules import FieldRules
from meterstream.broker.wire.members import Kind, Member
from meterstream.broker.wire.yyjson import (
    first_member,
    member_count,
    name_length,
    name_start,
    nested_count,
    next_member,
    read_object,
    read_value,
)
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

_FIRST_OF_REMOVED = ord("r")
_EPOCH = 1  # its place in `texts`


class Noted(IntEnum):
    """The parser's output columns: the fields of `Reading`, and then those of `Times`."""

    SERIES = 0
    AT_MS = 1
    INDEX_MICRO = 2
    RECEIVED_MS = 4
    ESTIMATED = 5
    EVENT = 6
    ORIGIN_PREFIX = 8
    ORIGIN_NUMBER = 9
    OFFSET = 10
    START_MS = 11
    REPLACES = 13
    AT = 14
    PERIOD = 15
    RECEIVED_AT = 16
    START = 17
    TIMESTAMP_MS = 18


class Times(Record):
    """A reading's times as it wrote them, each as an index into `Parser.texts`."""

    at: int
    period: int
    received_at: int
    start: int
    timestamp_ms: int


class Details(Record):
    """All that a reading states besides its name. A text is an index into `Parser.texts`."""

    amount_micro: int
    odd_amount: int  # the text of one that is not in plain digits
    at: int  # or an interval's end
    at_ms: int
    start: int
    start_ms: int
    received_at: int
    received_ms: int
    period: int
    estimated: bool
    replaces: bool
    event: int
    origin_prefix: int
    origin_number: int


@compiled
class Parser:
    """Parses fetched batches. Some fields of the resulting readings are indexes, not yet values.

    `series` is the argument for `name`, and `origin_prefix` an index into `texts`. `at_ms`,
    `start_ms` and `received_ms` hold what must be added to the instants that their `Times` give.
    """

    others: list[int]  # the indexes of the records that are not well-formed readings

    _rules: FieldRules
    _numbers: Bytes  # each field's number as a byte, for use in a key
    _names: Distinct
    _texts: Distinct
    _odd_indexes: Array[int]  # an offset and a place in `texts`, in turn
    _readings: Array[int]  # transposed, with room for every record
    _room: int
    _count: int
    _offsets: Array[int]
    _values: Array[Value]  # of the current batch
    _first_offset: int
    _first_ms: int
    _has_own_times: bool
    _cursor: Array[Cursor]
    _text: Bytes  # the current record
    _members: Array[Member]
    _places: Array[int]  # for each field, the member that states it
    _amount: int  # the field that holds it: an index, or usage
    _amount_micro: int
    _details: Array[Details]  # of the current record, or of all in the current block
    _block: Block
    _name_tails: Array[int]  # for each of its entries, the parts of a name that follow the meter
    _name_tail_starts: Array[int]
    _block_origins: Array[int]
    _memory: Bytes
    _timestamp_ms: int

    def __init__(self) -> None:
        self._names = Distinct()
        self._rules, self._members, self._places = FieldRules(), Array(Member), Array(int)
        self._places.resize(FIELDS)
        self._text, self._memory, self._numbers = Bytes(), Bytes(), Bytes(bytes(range(FIELDS + 8)))
        self._values, self._cursor = Array(Value), Array(Cursor)
        self._cursor.resize(1)
        self._details, self._block, self._block_origins = Array(Details), Block(), Array(int)
        self._name_tails, self._name_tail_starts = Array(int), Array(int)

    def parse(self, batches: Sequence[Any]) -> tuple[Transposed, Transposed, Numbers]:
        """The readings, their `Times`, and every offset. A batch is packed, or a list."""
        self._room, self._count, self.others = sum(map(len, batches)), 0, []
        width: int = Reading.dtype.itemsize // 8
        self._readings = Array(int, np.zeros((Noted.TIMESTAMP_MS + 1) * self._room, np.int64))
        self._offsets, self._odd_indexes = Array(int), Array(int)
        self._texts = Distinct()
        self._texts.add([b"1970-01-01T00:00:00Z"])
        for batch in batches:
            if isinstance(batch, PackedBatch):
                self._parse_packed(batch)
            else:
                self._parse_records(batch)
        numbers, offsets = (
            self._readings.numpy().reshape(Noted.TIMESTAMP_MS + 1, -1),
            self._offsets.numpy(),
        )
        self._readings, self._offsets = Array(int), Array(int)
        readings, times = numbers[:width, : self._count], numbers[width:, : self._count]
        return Transposed(Reading.dtype, readings), Transposed(Times.dtype, times), offsets

    def name(self, number: int) -> list[str]:
        """The fields of a decoder's `_Name`, or its first few. One that is not stated is empty."""
        return [part.decode() for part in self._names.strings(number)]

    def names(self) -> int:
        return self._names.count()

    def texts(self) -> list[str | None]:
        return [None, *[self._texts.strings(n)[0].decode() for n in range(self._texts.count())]]

    def odd_indexes(self) -> Numbers:
        """The offset and the text of each index that is not plain digits that fit."""
        return self._odd_indexes.numpy().reshape(-1, 2)

    @compiled
    def _parse_records(self, records: Any) -> None:
        for record in records:
            content: bytes = record.value or b""
            if not self._take(Bytes(content), 0, len(content), record.offset, record.timestamp):
                self._reconsider(content)

    @compiled
    def _parse_packed(self, batch: Any) -> None:
        body = Bytes(batch.body())
        count: int = batch.records
        number: int = batch.places.start
        end: int = batch.places.stop
        self._first_offset, self._first_ms = batch.first_offset, batch.first_timestamp_ms
        self._has_own_times = batch.has_own_timestamps
        with gil_released():
            is_block: bool = self._is_block(body, count)
            is_taken: bool = is_block and self._take_block(number, end)
        if is_block:
            if not is_taken:
                self._parse_records(batch)
            return
        if not find_values(body, count, self._cursor[0], self._values):
            raise damaged_batch(batch.first_offset)
        self._values.resize(end)
        while True:
            with gil_released():
                number = self._take_from(body, number)
            if number == end:
                return
            value, number = self._values[number], number + 1
            self._reconsider(body.between(value.start, value.start + value.length))

    @kernel
    def _is_block(self, body: Bytes, count: int) -> bool:
        return self._block.open(body, count)

    @kernel
    def _take_block(self, first: int, end: int) -> bool:
        """Store some readings of the open block. False, and none, unless all clearly are ones."""
        if not self._read_tables():
            return False
        for place in range(first, end):
            entry = self._block.number(BlockColumn.ENTRY, place)
            details = self._details[entry]
            details.amount_micro = self._block.number(BlockColumn.AMOUNT_MICRO, place)
            details.at_ms = self._block.number(BlockColumn.AT_MS, place)
            details.start_ms = self._block.number(BlockColumn.START_MS, place)
            details.received_ms = self._block.number(BlockColumn.RECEIVED_MS, place)
            details.origin_prefix = self._block_origins[
                self._block.number(BlockColumn.ORIGIN, place)
            ]
            details.origin_number = self._block.number(BlockColumn.OFFSET, place)
            self._offsets.append(self._first_offset + place)
            self._timestamp_ms = self._block.number(BlockColumn.TIMESTAMP_MS, place)
            start, stop = self._block.meter_starts[place], self._block.meter_starts[place + 1]
            self._names.append_part(self._block.text, start, stop - start)
            start, stop = self._name_tail_starts[entry], self._name_tail_starts[entry + 1]
            self._names.append_parts(self._name_tails, start, stop)
            self._note_reading(self._names.number(), details)
        return True

    @kernel
    def _read_tables(self) -> bool:
        """Read what the open block's readings share. False if a field or a meter does not fit."""
        self._text.resize(0)
        self._text.extend(self._block.text, 0, self._block.origins[0].start)
        self._text.append_number(0, 8)
        self._details.resize(0)
        self._name_tails.resize(0)
        self._name_tail_starts.resize(1)
        for number in range(len(self._block.entries)):
            if not self._read_entry(self._block.entries[number]):
                return False
            self._read_details(self._details.add())
            self._add_name_tail()
            self._names.set_aside(self._name_tails)
            self._name_tail_starts.append(len(self._name_tails))
        self._block_origins.resize(0)
        for number in range(len(self._block.origins)):
            origin = self._block.origins[number]
            self._texts.append_part(self._block.text, origin.start, origin.length)
            self._block_origins.append(self._texts.number() + 1)
        for place in range(self._block.count):
            start, stop = self._block.meter_starts[place], self._block.meter_starts[place + 1]
            if not self._rules.fits_length(Stated.METER, self._block.text, start, stop - start):
                return False
        return True

    @kernel
    def _read_entry(self, entry: Entry) -> bool:
        self._members.resize(0)
        self._members.extend(self._block.fields, entry.first, entry.end)
        fits = self._place_fields() and self._stated(Stated.UNIT).kind != Kind.ABSENT
        is_odd = self._stated(self._amount).kind == Kind.NUMBER
        self._amount_micro = NOT_PLAIN if is_odd else 0
        return fits

    @kernel
    def _take_from(self, body: Bytes, first: int) -> int:
        """Parse from `first` on. Return the index of the first unclear record, or the count."""
        for number in range(first, len(self._values)):
            value = self._values[number]
            timestamp_ms = self._first_ms + value.timestamp_delta_ms * self._has_own_times
            offset = self._first_offset + value.offset_delta
            if not self._take(body, value.start, value.length, offset, timestamp_ms):
                return number
        return len(self._values)

    @compiled
    def _reconsider(self, content: bytes) -> None:
        """Let msgspec decide on a record. If it is a reading, parse msgspec's plain form of it."""
        plain = plain_reading(content)
        if plain is None:
            self.others.append(len(self._offsets) - 1)
            return
        self._read(Bytes(plain), 0, len(plain))
        assert len(self._members) > 1, "yyjson refuses what msgspec has written"
        self._note_record()

    @kernel
    def _take(self, body: Bytes, start: int, length: int, offset: int, timestamp_ms: int) -> bool:
        """Store a record that is clearly a reading. False for any other."""
        self._offsets.append(offset)
        self._timestamp_ms = timestamp_ms
        if length > RECORD_LIMIT_BYTES or not self._read(body, start, length):
            return False
        self._note_record()
        return True

    @kernel
    def _read(self, body: Bytes, start: int, length: int) -> bool:
        """Find the record's fields, and return whether every field is as it should be."""
        self._text.resize(0)
        self._text.extend(body, start, start + length)
        self._members.resize(0)
        record = read_object(self._text, self._memory)
        if not record:
            return False
        member = first_member(record)
        for _ in range(member_count(record)):
            field = self._rules.field_of(
                self._text, name_start(self._text, member), name_length(member)
            )
            if field != ABSENT:
                value = self._members.add()
                value.field = field
                read_value(self._text, member, value)
            member = next_member(member)
        # A record with no more values than that cannot be nested any deeper.
        fits = self._place_fields() and self._is_named() and nested_count(record) <= NESTING_LIMIT
        amount, is_usage = self._stated(self._amount), self._amount == Stated.USAGE
        if amount.kind != Kind.NUMBER:
            return False
        self._amount_micro = amount_micro(self._text, amount.start, amount.length, is_usage)
        is_plain = self._amount_micro != NOT_PLAIN
        return fits and (is_plain or fits_a_float(self._text, amount.start, amount.length))

    @kernel
    def _place_fields(self) -> bool:
        """Fill `_places` from the `_members`. False if one does not fit."""
        for field in range(FIELDS):
            self._places[field] = len(self._members)
        fits = fits_as_usage = True
        for number in range(len(self._members)):
            member = self._members[number]
            is_first = self._places[member.field] == len(self._members)
            if not (is_first and self._rules.fits(self._text, member)):
                fits, fits_as_usage = fits and member.field >= Stated.USAGE, False
            self._places[member.field] = number
        self._members.add()  # it stands for every field that is absent
        if self._stated(Stated.INDEX).kind == Kind.ABSENT:
            self._amount = Stated.USAGE
            return fits_as_usage
        self._amount = Stated.INDEX
        return fits

    @kernel
    def _is_named(self) -> bool:
        return Kind.ABSENT not in (self._stated(Stated.METER).kind, self._stated(Stated.UNIT).kind)

    @kernel
    def _stated(self, field: int) -> Member:
        return self._members[self._places[field]]

    @kernel
    def _note_record(self) -> None:
        self._details.resize(0)
        self._read_details(self._details.add())
        self._add_to_name(Stated.METER)
        self._add_name_tail()
        self._note_reading(self._names.number(), self._details[0])

    @kernel
    def _read_details(self, details: Details) -> None:
        details.amount_micro = self._amount_micro
        if self._amount_micro == NOT_PLAIN:
            details.odd_amount = self._text_of(self._amount)
        if self._amount == Stated.INDEX:
            details.at_ms, details.at = self._since_hour_ms(Stated.AT), self._text_of(Stated.AT)
        else:
            details.at_ms, details.at = self._since_hour_ms(Stated.END), self._text_of(Stated.END)
            details.start_ms = self._since_hour_ms(Stated.START)
            details.start = self._text_of(Stated.START)
        details.received_ms = self._since_hour_ms(Stated.RECEIVED_AT)
        details.received_at = self._text_of(Stated.RECEIVED_AT)
        details.period = self._text_of(Stated.PERIOD)
        details.replaces = self._stated(Stated.REPLACES).is_true
        details.estimated = self._stated(Stated.ESTIMATED).is_true
        event, origin = self._stated(Stated.EVENT), self._stated(Stated.ORIGIN)
        if event.kind == Kind.TEXT and event.length:
            is_removal = self._text[event.start] == _FIRST_OF_REMOVED
            details.event = Event.REMOVED if is_removal else Event.INSTALLED
        if origin.kind == Kind.TEXT:
            details.origin_number = self._split_off_number(origin)
            details.origin_prefix = self._text_of(Stated.ORIGIN)

    @kernel
    def _note_reading(self, name: int, details: Details) -> None:
        offset = self._offsets[len(self._offsets) - 1]
        self._note(Noted.OFFSET, offset)
        self._note(Noted.SERIES, name)
        self._note(Noted.TIMESTAMP_MS, self._timestamp_ms)
        self._note(Noted.INDEX_MICRO, details.amount_micro)
        self._note(Noted.AT, details.at)
        self._note(Noted.AT_MS, details.at_ms)
        self._note(Noted.START, details.start)
        self._note(Noted.START_MS, details.start_ms)
        self._note(Noted.RECEIVED_AT, details.received_at)
        self._note(Noted.RECEIVED_MS, details.received_ms)
        self._note(Noted.PERIOD, details.period)
        self._note(Noted.REPLACES, details.replaces)
        self._note(Noted.ESTIMATED, details.estimated)
        self._note(Noted.EVENT, details.event)
        self._note(Noted.ORIGIN_PREFIX, details.origin_prefix)
        self._note(Noted.ORIGIN_NUMBER, details.origin_number)
        if details.odd_amount:
            self._odd_indexes.append(offset)
            self._odd_indexes.append(details.odd_amount)
        self._count += 1

    @kernel
    def _split_off_number(self, origin: Member) -> int:
        """Remove the number from the end of an origin, and return it."""
        end = origin.start + origin.length
        origin.length = length_before_number(self._text, origin.start, origin.length)
        start = origin.start + origin.length
        return digits(self._text, start, end) if start < end else NO_NUMBER

    @kernel
    def _note(self, field: int, number: int) -> None:
        if number:  # most columns are all zero, and their memory need not be touched
            self._readings[field * self._room + self._count] = number

    @kernel
    def _text_of(self, field: int) -> int:
        member = self._stated(field)
        if member.kind not in (Kind.TEXT, Kind.NUMBER):
            return _EPOCH if member.kind == Kind.WHOLE else 0
        self._texts.append_part(self._text, member.start, member.length)
        return self._texts.number() + 1

    @kernel
    def _since_hour_ms(self, field: int) -> int:
        """Call it before `_text_of`, which then gives the hour."""
        member = self._stated(field)
        is_text = member.kind == Kind.TEXT
        return truncate_to_hour(self._text, member.start, member.length) if is_text else 0

    @kernel
    def _add_name_tail(self) -> None:
        self._add_to_name(Stated.REGISTER)
        self._add_to_name(Stated.UNIT)
        self._add_to_name(Stated.REGION)
        tag, commodity = self._stated(Stated.METERSTREAM_COPY), self._stated(Stated.COMMODITY)
        is_usage = self._amount == Stated.USAGE
        has_more = is_usage or Kind.TEXT in (tag.kind, commodity.kind)
        # This part tells how many follow, so that no name is the beginning of another.
        self._names.append_part(self._numbers, self._amount, int(has_more))
        if has_more:
            self._add_to_name(Stated.METERSTREAM_COPY)
            self._add_to_name(Stated.COMMODITY)
        if is_usage:
            self._add_to_name(Stated.INTERVAL)

    @kernel
    def _add_to_name(self, field: int) -> None:
        member = self._stated(field)
        self._names.append_part(
            self._text, member.start, member.length if member.kind == Kind.TEXT else 0
        )
