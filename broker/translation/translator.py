"""Spells each record of theirs as records of ours, without the GIL or an object for each.

What it writes is always a well-formed record with an `origin`. The decoder then judges the times
and amounts in it, as it does any producer's.
"""

import time
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from aiokafka.errors import CorruptRecordException

from meterstream.broker.fetched import Fetched, PackedBatch
from meterstream.broker.fetched import Record as KafkaRecord
from meterstream.broker.records.batches import NO_BYTES, Cursor, Strings, Value, find_values
from meterstream.broker.records.digits import fits_a_float
from meterstream.broker.records.distinct import ABSENT, Distinct
from meterstream.broker.records.members import Kind, Member
from meterstream.broker.records.others import quoted
from meterstream.broker.records.spelling import spell_digits
from meterstream.broker.sending import partition_of
from meterstream.broker.source_records import SetAsideRecord
from meterstream.broker.translation.fields import Fields
from meterstream.broker.translation.instants import Style, epoch_ms, rough_ms, spell_instant
from meterstream.broker.translation.mapping import (
    CONTENTS,
    WORDS,
    Column,
    Content,
    FieldMapping,
    FieldPath,
    origin_prefix,
)
from meterstream.broker.translation.numerals import spell_numeral
from meterstream.broker.translation.problems import Problem, worded
from meterstream.broker.translation.registry import Schema
from meterstream.broker.translation.translated import (
    NO_METER,
    Row,
    SchemasNeededError,
    Translated,
    times_of,
)
from meterstream.metering.calendar import BEGINNING_MS, MINUTE_MS
from meterstream.metering.inputs import NAME_LIMIT
from meterstream.metering.native import (
    Array,
    Bytes,
    Numbers,
    Record,
    compiled,
    gil_released,
    kernel,
)

_QUOTE = ord('"')
_BACKSLASH = ord("\\")
_SPACE = ord(" ")
_TAB = ord("\t")
_RETURN = ord("\r")
_OPEN = ord("{")
_CLOSE = ord("}")
_ZERO = ord("0")
_LETTER_A = ord("a")
_CAPITAL_A = ord("A")
_ESCAPE = _BACKSLASH | ord("u") << 8 | _ZERO << 16 | _ZERO << 24
_LONGEST_WORD = 16
# By default Kafka refuses a timestamp that is an hour ahead of it, whatever their topic allows.
_MOST_AHEAD_MS = 30 * MINUTE_MS
_MOST_METERS = 3_000_000


class Slot(Record):
    """A `Column`. Its name and its default are pieces, and its paths are `parts`."""

    content: int
    name: int
    default: int  # 0 for none
    first: int
    count: int
    joins: bool
    is_meter: bool
    is_required: bool
    is_receipt: bool


@compiled
class Translator:
    """For one thread at a time."""

    _mapping: Any
    _topic: str
    _columns: list[Column]  # one for each slot
    _faults: dict[int, str | None]  # by schema id
    _partition_count: int
    _partitions: Array[int]  # by a meter's number

    _fields: Fields
    _slots: Array[Slot]
    _shape_ends: Array[int]
    _is_wide: bool
    _parts: Array[int]
    _pieces: Bytes
    _piece_ends: Array[int]
    _vocabulary: Distinct
    _spellings: Array[int]  # a piece for each of the words
    _word: Bytes
    _meters: Distinct

    _origin: Bytes
    _now_ms: int
    _values: Array[Value]  # of the batch in hand
    _cursor: Array[Cursor]
    _first_offset: int
    _first_ms: int
    _has_own_times: bool
    _content: Bytes
    _rows: Array[Row]
    _stated: Array[Member]  # the value in hand
    _is_ascii: bool
    _slot: int  # the one in hand
    _problem: int

    def __init__(self, mapping: FieldMapping, topic: str, partitions: int) -> None:
        """`partitions` are those of our topic."""
        self._mapping, self._topic, self._partition_count = mapping, topic, partitions
        self._columns, self._faults, self._is_wide = [], {}, mapping.is_wide
        self._slots, self._shape_ends, self._parts = Array(Slot), Array(int), Array(int)
        self._pieces, self._piece_ends, self._word = Bytes(), Array(int), Bytes()
        self._vocabulary, self._spellings = Distinct(), Array(int)
        self._meters, self._partitions = Distinct(), Array(int)
        self._values, self._cursor, self._stated = Array(Value), Array(Cursor), Array(Member)
        self._cursor.resize(1)
        self._stated.resize(1)
        self._piece_ends.append(0)
        shapes = mapping.shapes()
        paths = [path for shape in shapes for column in shape for path in column.paths]
        self._fields = Fields(paths, mapping.has_registry)
        for shape in shapes:
            for column in shape:
                self._add_slot(column)
            self._shape_ends.append(len(self._slots))
        for content, words in WORDS.items():
            for word, meaning in words.items():
                self._vocabulary.add([bytes([content]) + word.encode()])
                self._spellings.append(self._add_piece(msgspec.json.encode(meaning)))

    def learn(self, schema_id: int, schema: Schema | None) -> None:
        """None, for one that the registry lacks, holds until the next records are translated."""
        self._faults[schema_id] = self._fields.learn(schema_id, schema)

    def translate(self, records: Sequence[KafkaRecord], partition: int) -> Translated:
        self._origin = Bytes(b',"origin":"' + origin_prefix(self._topic, partition).encode())
        self._now_ms = time.time_ns() // 1_000_000
        self._content, self._rows = Bytes(), Array(Row)
        if self._meters.count() > _MOST_METERS:  # ids that never come again
            self._meters, self._partitions = Distinct(), Array(int)
        for batch in records.batches if isinstance(records, Fetched) else [records]:
            self._take_batch(batch, partition)
        _require_schemas(self._fields)
        for schema_id in [schema_id for schema_id, fault in self._faults.items() if fault]:
            self._fields.forget(schema_id)
        self._faults.clear()
        for number in range(len(self._partitions), self._meters.count()):
            meter = self._meters.strings(number)[0].decode(errors="replace")
            self._partitions.append(partition_of(meter, self._partition_count))
        rows = self._rows.numpy()
        homes = np.append(self._partitions.numpy(), partition % self._partition_count)
        return Translated(
            records, self._content.numpy(), rows, homes[rows["meter"]], times_of(rows)
        )

    @compiled
    def _add_piece(self, piece: bytes) -> int:
        """Return its number, which is that of its end."""
        self._pieces.write(piece)
        self._piece_ends.append(len(self._pieces))
        return len(self._piece_ends) - 1

    @compiled
    def _add_slot(self, column: Any) -> None:
        self._columns.append(column)
        slot = self._slots.add()
        slot.content, slot.joins = CONTENTS[column.key], column.joins
        slot.name = self._add_piece(f',"{column.key}":'.encode())
        slot.default = self._add_piece(msgspec.json.encode(column.default)) if column.default else 0
        slot.first, slot.count = len(self._parts), len(column.paths)
        slot.is_meter, slot.is_receipt = column.key == "meter", column.key == "received_at"
        slot.is_required = column.key in ("meter", "unit") or slot.content == Content.AMOUNT
        for path in column.paths:
            self._parts.append(self._fields.branches.index(path))

    @compiled
    def _take_batch(self, batch: Any, partition: int) -> None:
        body = _located(batch, self._cursor[0], self._values)
        self._first_offset, self._first_ms, self._has_own_times = 0, 0, True
        if isinstance(batch, PackedBatch):
            self._first_offset, self._first_ms = batch.first_offset, batch.first_timestamp_ms
            self._has_own_times = batch.has_own_timestamps
        number: int = 0
        while True:
            with gil_released():
                number = self._take_from(body, number)
            if number == len(self._values):
                return
            self._set_aside(body, self._values[number], partition)
            number += 1

    @compiled
    def _set_aside(self, body: Bytes, value: Value, partition: int) -> None:
        row = self._add_row(value)
        schema_id: int = self._fields.schema_id
        reason, detail = worded(
            Problem(self._problem),
            self._columns,
            self._slot,
            Kind(self._stated[0].kind),
            self._faults.get(schema_id) or f"schema {schema_id}",
        )
        theirs = body.between(value.start, value.start + value.length)
        record = SetAsideRecord(
            "set_aside",
            reason,
            origin=f"{origin_prefix(self._topic, partition)}{row.offset}",
            detail=detail,
            text=quoted(None if value.length == NO_BYTES else theirs),
        )
        self._content.write(msgspec.json.encode(record))
        row.length = len(self._content) - row.start

    @kernel
    def _take_from(self, body: Bytes, first: int) -> int:
        """Return the first record that must be set aside, or else the count."""
        for number in range(first, len(self._values)):
            value, rows, length = self._values[number], len(self._rows), len(self._content)
            self._problem = self._fields.read(body, value, self._timestamp_ms(value))
            if not self._problem:
                self._problem = self._spell_record(value)
            if self._problem > Problem.NEEDS_SCHEMA:
                self._rows.resize(rows)
                self._content.resize(length)
                return number
        return len(self._values)

    @kernel
    def _timestamp_ms(self, value: Value) -> int:
        return self._first_ms + value.timestamp_delta_ms * self._has_own_times

    @kernel
    def _add_row(self, value: Value) -> Row:
        row, timestamp_ms = self._rows.add(), self._timestamp_ms(value)
        is_usable = 0 <= timestamp_ms <= self._now_ms + _MOST_AHEAD_MS
        row.timestamp_ms = timestamp_ms if is_usable else self._now_ms
        row.offset, row.start = self._first_offset + value.offset_delta, len(self._content)
        row.at_ms, row.received_ms, row.meter = BEGINNING_MS, BEGINNING_MS, NO_METER
        return row

    @kernel
    def _spell_record(self, value: Value) -> int:
        rows, first = len(self._rows), 0
        self._is_ascii = True
        for shape in range(len(self._shape_ends)):
            if self._find(self._slots[first]) and (self._is_wide or len(self._rows) == rows):
                problem = self._spell_row(self._add_row(value), first, self._shape_ends[shape])
                if problem:
                    return problem
            first = self._shape_ends[shape]
        if len(self._rows) == rows:
            self._slot = 0
            return Problem.MISSING
        # Avro's texts and a key are bytes that no parser has seen yet.
        for number in range(len(self._rows) if self._is_ascii else rows, len(self._rows)):
            row = self._rows[number]
            if not self._fields.is_json(self._content, row.start, row.start + row.length):
                return Problem.NOT_UTF8
        return Problem.NONE

    @kernel
    def _spell_row(self, row: Row, first: int, end: int) -> int:
        """The value of its first slot is in hand."""
        is_dated = False
        for number in range(first, end):
            self._slot, slot = number, self._slots[number]
            if number == first or self._find(slot):
                self._spell_piece(slot.name)
                problem = self._spell_value(slot, self._stated[0], row)
                if problem:
                    return problem
                is_dated = is_dated or (slot.content == Content.TIME and not slot.is_receipt)
            elif slot.default:
                self._spell_piece(slot.name)
                self._spell_piece(slot.default)
            elif slot.is_required:
                return Problem.MISSING
        self._content[row.start] = _OPEN  # in place of the first field's comma
        self._content.extend(self._origin, 0, len(self._origin))
        spell_digits(self._content, row.offset, 1)
        self._content.append_number(_QUOTE | _CLOSE << 8, 2)
        row.length = len(self._content) - row.start
        return Problem.NONE if is_dated else Problem.NO_TIME

    @kernel
    def _spell_piece(self, piece: int) -> None:
        self._content.extend(self._pieces, self._piece_ends[piece - 1], self._piece_ends[piece])

    @kernel
    def _find(self, slot: Slot) -> bool:
        """Take a slot's value in hand, if it has one."""
        if slot.joins:
            return self._join(slot)
        for part in range(slot.first, slot.first + slot.count):  # noqa: SIM110
            if self._take_part(part):
                return True
        return False

    @kernel
    def _take_part(self, part: int) -> bool:
        """As in a file, white space around a text is dropped, and an empty one is no value."""
        found = self._fields.found[self._parts[part]]
        if found.kind in (Kind.ABSENT, Kind.NONE):
            return False
        self._stated[0] = found
        stated = self._stated[0]
        if stated.kind != Kind.TEXT:
            return True
        while stated.length and _is_space(self._fields.text[stated.start]):
            stated.start, stated.length = stated.start + 1, stated.length - 1
        while stated.length and _is_space(self._fields.text[stated.start + stated.length - 1]):
            stated.length -= 1
        return stated.length > 0

    @kernel
    def _join(self, slot: Slot) -> bool:
        start, stated = len(self._fields.text), self._stated[0]
        for part in range(slot.first, slot.first + slot.count):
            if not self._take_part(part):
                return False
            if stated.kind not in (Kind.TEXT, Kind.NUMBER):
                return True  # to be refused for its type
            self._fields.text.extend(self._fields.text, stated.start, stated.start + stated.length)
            self._fields.text.append(_SPACE)
        stated.kind, stated.start = Kind.TEXT, start
        stated.length = len(self._fields.text) - 1 - start
        self._fields.text.append_number(0, 8)
        return True

    @kernel
    def _spell_value(self, slot: Slot, stated: Member, row: Row) -> int:
        if slot.content >= Content.FLAG:
            return self._spell_word(slot, stated)
        if stated.kind not in (Kind.TEXT, Kind.NUMBER):
            return Problem.WRONG_TYPE
        start, stop, first = stated.start, stated.start + stated.length, len(self._content)
        if slot.content == Content.AMOUNT:
            if not spell_numeral(self._content, self._fields.text, start, stop):
                return Problem.NOT_A_NUMBER
            fits = fits_a_float(self._content, first, len(self._content) - first)
            return Problem.NONE if fits else Problem.TOO_LARGE
        if stated.length > NAME_LIMIT and self._characters(start, stop) > NAME_LIMIT:
            return Problem.TOO_LONG
        self._content.append(_QUOTE)
        if slot.content == Content.TIME:
            self._spell_time(slot, stated, row)
        else:
            self._spell_text(start, stop)
        self._content.append(_QUOTE)
        if slot.is_meter:
            self._meters.spell(self._fields.text, start, stated.length)
            row.meter = self._meters.number()
        return Problem.NONE

    @kernel
    def _spell_time(self, slot: Slot, stated: Member, row: Row) -> None:
        at_ms = epoch_ms(self._fields.text, stated.start, stated.length)
        if at_ms == BEGINNING_MS:
            self._spell_text(stated.start, stated.start + stated.length)
            at_ms = rough_ms(self._fields.text, stated.start, stated.length)
        else:
            spell_instant(self._content, at_ms, Style.UTC)
        if slot.is_receipt:
            row.received_ms = at_ms
        else:
            row.at_ms = max(row.at_ms, at_ms)

    @kernel
    def _characters(self, start: int, stop: int) -> int:
        count = 0
        for place in range(start, stop):
            count += int(self._fields.text[place] >> 6 != 2)
        return count

    @kernel
    def _spell_text(self, start: int, stop: int) -> None:
        for place in range(start, stop):
            byte = self._fields.text[place]
            if byte > 127:
                self._is_ascii = False
            elif byte < _SPACE or byte in (_QUOTE, _BACKSLASH):
                self._content.extend(self._fields.text, start, place)
                self._content.append_number(_ESCAPE, 4)
                self._content.append(_ZERO + (byte >> 4))
                self._content.append((byte & 15) + (_ZERO if byte & 15 < 10 else _LETTER_A - 10))
                start = place + 1
        self._content.extend(self._fields.text, start, stop)

    @kernel
    def _spell_word(self, slot: Slot, stated: Member) -> int:
        self._word.resize(0)
        self._word.append(slot.content)
        if stated.kind == Kind.BOOLEAN:
            self._word.append(_ZERO + stated.is_true)
        elif stated.kind in (Kind.TEXT, Kind.NUMBER):
            for place in range(stated.start, stated.start + min(stated.length, _LONGEST_WORD)):
                byte = self._fields.text[place]
                self._word.append(byte + (0 <= byte - _CAPITAL_A < 26) * (_LETTER_A - _CAPITAL_A))
        else:
            return Problem.WRONG_TYPE
        self._word.append_number(0, 8)
        self._vocabulary.spell(self._word, 0, len(self._word) - 8)
        word = self._vocabulary.find()
        if word == ABSENT:
            return Problem.UNKNOWN_WORD
        self._spell_piece(self._spellings[word])
        return Problem.NONE


def found_at(
    paths: Sequence[FieldPath], records: Sequence[KafkaRecord], schemas: dict[int, Schema | None]
) -> list[dict[FieldPath, tuple[Kind, str]]]:
    """What each record has at these paths, as a mapping would find it. Nulls are left out."""
    fields: Fields = Fields(paths, len(schemas) > 0)
    for schema_id, schema in schemas.items():
        fields.learn(schema_id, schema)
    values = Array(Value)
    cursors = Array(Cursor)
    body = _located(records, cursors.add(), values)
    every = []
    for number in range(len(values)):
        found = {}
        problem = _read_one(fields, body, values[number])
        for place in range(0 if problem else len(fields.branches)):
            member, text = fields.found[place], "true" if fields.found[place].is_true else "false"
            if member.kind != Kind.BOOLEAN:
                text = ""
            if member.kind in (Kind.TEXT, Kind.NUMBER):
                spelt = fields.text.between(member.start, member.start + member.length)
                text = spelt.decode(errors="backslashreplace")
            if member.kind not in (Kind.ABSENT, Kind.NONE):
                found[fields.branches[place]] = (Kind(member.kind), text)
        every.append(found)
    return every


@kernel
def _is_space(byte: int) -> bool:
    return byte == _SPACE or _TAB <= byte <= _RETURN


@kernel
def _read_one(fields: Fields, body: Bytes, value: Value) -> int:
    return fields.read(body, value, value.timestamp_delta_ms)


@compiled
def _require_schemas(fields: Fields) -> None:
    needed = np.unique(fields.needed.numpy()).tolist()
    fields.needed.resize(0)
    if needed:
        raise SchemasNeededError(needed)


@compiled
def _located(batch: Any, cursor: Cursor, values: Array[Value]) -> Bytes:
    """A batch's bytes, with `values` filled. In a list, the deltas count from 0."""
    if isinstance(batch, PackedBatch):
        body = Bytes(batch.body())
        if not find_values(body, len(batch), cursor, values):
            raise CorruptRecordException(f"the batch at offset {batch.first_offset} is damaged")
        return body
    body = Bytes()
    values.resize(0)
    for record in batch:
        value = values.add()
        value.offset_delta = record.offset
        value.timestamp_delta_ms = -1 if record.timestamp is None else record.timestamp
        value.key_start, value.key_length = len(body), len(record.key or b"")
        body.write(record.key or b"")
        value.start = len(body)
        value.length = NO_BYTES if record.value is None else len(record.value)
        body.write(record.value or b"")
    return body


def gathered(content: Any, starts: Numbers, lengths: Numbers) -> Strings:
    """Stretches of a buffer, laid end to end."""
    laid = Bytes()
    source = Bytes(content)
    firsts = Array(int, starts)
    sizes = Array(int, lengths)
    with gil_released():
        _gather(laid, source, firsts, sizes)
    return Strings(laid.numpy(), lengths)


@kernel
def _gather(laid: Bytes, source: Bytes, starts: Array[int], lengths: Array[int]) -> None:
    for number in range(len(starts)):
        laid.extend(source, starts[number], starts[number] + lengths[number])
