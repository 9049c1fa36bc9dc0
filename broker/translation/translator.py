"""Turns source records into rows for blocks, without the GIL or a Python object for each.

It checks only that a reading is well-formed, and makes a dead letter of any other record. The
decoder later checks the times and amounts, as it does for any producer's readings.
"""

import time
from collections.abc import Sequence
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from meterstream.broker.fetched import Fetched, PackedBatch, damaged_batch
from meterstream.broker.fetched import Record as KafkaRecord
from meterstream.broker.records.input import SetAsideRecord
from meterstream.broker.records.other_records import quoted
from meterstream.broker.translation.fields import Fields, branch_bit
from meterstream.broker.translation.instants import epoch_ms, rough_ms
from meterstream.broker.translation.mapping import (
    CONTENTS,
    WORDS,
    Column,
    Content,
    FieldMapping,
    FieldPath,
    origin_prefix,
)
from meterstream.broker.translation.problems import Problem, describe_problem
from meterstream.broker.translation.registry import Schema
from meterstream.broker.translation.translated import (
    ROW,
    RowColumn,
    SchemasNeededError,
    Translated,
    times_of,
)
from meterstream.broker.wire.batches import NO_BYTES, Cursor, Value, find_values
from meterstream.broker.wire.digits import NOT_PLAIN, amount_micro, fits_a_float, truncate_to_hour
from meterstream.broker.wire.distinct import ABSENT, Distinct
from meterstream.broker.wire.entries import Stated, write_field, write_text
from meterstream.broker.wire.members import Kind, Member
from meterstream.broker.wire.murmur import key_partition
from meterstream.broker.wire.numerals import append_shortest, is_nan, is_numeral
from meterstream.broker.wire.utf8 import is_longer, is_utf8
from meterstream.metering.calendar import BEGINNING_MS, MINUTE_MS
from meterstream.metering.core.transposed import Transposed
from meterstream.metering.inputs import NAME_LIMIT
from meterstream.metering.native import Array, Bytes, Record, compiled, gil_released, kernel

_SPACE = ord(" ")
_TAB = ord("\t")
_RETURN = ord("\r")
_ZERO = ord("0")
_LETTER_A = ord("a")
_CAPITAL_A = ord("A")
_LONGEST_WORD = 16
# By default Kafka refuses a timestamp that is an hour ahead, whatever the source topic allows.
_MOST_AHEAD_MS = 30 * MINUTE_MS
_USUAL_AFTER_RECORDS = 100  # a field that so many records had is reported when it goes missing


class ColumnPlan(Record):
    """A `Column` for the kernels. Its paths are the `count` `_parts` from `first` on."""

    field: int
    content: int
    default: int  # the number of a constant, or 0 for none
    first: int
    count: int
    bits: int  # its paths, as in `Fields.seen`
    joins: bool
    is_required: bool
    must_be_named: bool
    values: int  # how many it had before a record first lacked it
    was_lacking: bool


class Fault(Record):
    """Why the current record, or one of its amounts, becomes a dead letter."""

    problem: int
    column: int
    kind: int
    is_of_amount: bool


@compiled
class Translator:
    """Translates the fetches of one source topic. Only one thread may use it at a time."""

    _topic: str
    _columns: list[Column]  # one for each plan
    _schema_faults: dict[int, str | None]  # by id
    _partition_count: int
    _source_partition: int

    _fields: Fields
    _plans: Array[ColumnPlan]
    _shape_ends: Array[int]
    _is_wide: bool
    _parts: Array[int]
    _constants: Bytes
    _constant_ends: Array[int]
    _vocabulary: Distinct
    _meanings: Array[int]  # for each word, the constant that it stands for
    _word: Bytes

    _now_ms: int
    _values: Array[Value]  # of the current batch
    _cursor: Array[Cursor]
    _first_offset: int
    _first_ms: int
    _has_own_times: bool
    _content: Bytes
    _rows: Array[int]  # transposed, with room for a row of each shape from each record
    _room: int
    _count: int
    _spare: Array[Member]  # an absent member, and one to hold a joined value
    _amount_micro: int  # or NOT_PLAIN
    _kind: int  # of the current value
    _column: int  # the current one
    _faults: Array[Fault]

    def __init__(self, mapping: FieldMapping, topic: str, partitions: int) -> None:
        """`partitions` is the partition count of the translated topic."""
        self._topic, self._partition_count = topic, partitions
        self._columns, self._schema_faults, self._is_wide = [], {}, mapping.is_wide
        self._plans, self._shape_ends, self._parts = Array(ColumnPlan), Array(int), Array(int)
        self._constants, self._constant_ends, self._word = Bytes(), Array(int), Bytes()
        self._vocabulary, self._meanings = Distinct(), Array(int)
        self._values, self._cursor, self._spare = Array(Value), Array(Cursor), Array(Member)
        self._faults = Array(Fault)
        self._cursor.resize(1)
        self._spare.resize(2)
        self._constant_ends.append(0)
        shapes = mapping.shapes()
        # The fields that the user names are likelier to be there, so they are looked for first.
        columns = sorted(chain(*shapes), key=lambda column: column.key not in mapping.columns)
        paths = [path for column in columns for path in column.paths]
        self._fields = Fields(paths, mapping.has_registry)
        for shape in shapes:
            for column in shape:
                self._add_plan(column)
            self._shape_ends.append(len(self._plans))
        for content, words in WORDS.items():
            for word, meaning in words.items():
                self._vocabulary.add([bytes([content]) + word.encode()])
                # In an entry, True is one byte and False is none.
                stored = meaning.encode() if isinstance(meaning, str) else bytes(meaning)
                self._meanings.append(self._add_constant(stored))
        self._constants.append_number(0, 8)

    def learn(self, schema_id: int, schema: Schema | None) -> None:
        """Register a schema. An unusable or missing one (None) is asked for again next fetch."""
        self._schema_faults[schema_id] = self._fields.learn(schema_id, schema)

    def newly_dropped(self) -> list[Column]:
        """The optional columns that all records had until one did not. Each is returned once."""
        dropped = []
        for number in range(len(self._plans)):
            if (
                self._plans[number].was_lacking
                and self._plans[number].values >= _USUAL_AFTER_RECORDS
            ):
                self._plans[number].values = 0
                dropped.append(self._columns[number])
        return dropped

    def translate(self, records: Sequence[KafkaRecord], partition: int) -> Translated:
        """Give each record at least one row. Raises `SchemasNeededError` for unknown schemas."""
        self._now_ms, self._source_partition = time.time_ns() // 1_000_000, partition
        self._room, self._count = len(records) * (len(self._shape_ends) if self._is_wide else 1), 0
        numbers = np.empty((len(RowColumn), self._room), np.int64)
        self._content, self._rows = Bytes(), Array(int, numbers)
        for batch in records.batches if isinstance(records, Fetched) else [records]:
            self._take_batch(batch)
        _require_schemas(self._fields)
        for schema_id in [schema_id for schema_id, fault in self._schema_faults.items() if fault]:
            self._fields.forget(schema_id)
        self._schema_faults.clear()
        times_ms = times_of(Transposed(ROW, numbers[:, : self._count]))
        origin = origin_prefix(self._topic, partition)
        return Translated(records, origin, self._content.numpy(), numbers, 0, times_ms)

    @compiled
    def _add_constant(self, constant: bytes) -> int:
        """Store a default or a word's meaning, and return its number, which is never 0."""
        self._constants.write(constant)
        self._constant_ends.append(len(self._constants))
        return len(self._constant_ends) - 1

    @compiled
    def _add_plan(self, column: Any) -> None:
        self._columns.append(column)
        plan = self._plans.add()
        plan.content, plan.joins = CONTENTS[column.key], column.joins
        plan.field, plan.must_be_named = Stated[column.key.upper()], column.must_be_named
        plan.default = self._add_constant(column.default.encode()) if column.default else 0
        plan.first, plan.count = len(self._parts), len(column.paths)
        plan.is_required = column.key in ("meter", "unit") or plan.content == Content.AMOUNT
        for path in column.paths:
            branch: int = self._fields.branches.index(path)
            self._parts.append(branch)
            plan.bits |= branch_bit(branch)

    @compiled
    def _take_batch(self, batch: Any) -> None:
        body = _batch_body(batch, self._cursor[0], self._values)
        self._first_offset, self._first_ms, self._has_own_times = 0, 0, True
        number: int = 0
        if isinstance(batch, PackedBatch):
            self._first_offset, self._first_ms = batch.first_offset, batch.first_timestamp_ms
            self._has_own_times, number = batch.has_own_timestamps, batch.places.start
        while True:
            with gil_released():
                number = self._take_from(body, number)
            if number == len(self._values):
                return
            for fault in range(len(self._faults)):
                self._add_dead_letter(body, self._values[number], self._faults[fault])
            number += 1

    @compiled
    def _add_dead_letter(self, body: Bytes, value: Value, fault: Fault) -> None:
        self._begin_row(value)
        self._note(RowColumn.PARTITION, self._source_partition % self._partition_count)
        offset: int = self._first_offset + value.offset_delta
        schema_id: int = self._fields.schema_id
        reason, detail = describe_problem(
            Problem(fault.problem),
            self._columns,
            fault.column,
            Kind(fault.kind),
            self._schema_faults.get(schema_id) or f"schema {schema_id}",
        )
        source_bytes = body.between(value.start, value.start + value.length)
        record = SetAsideRecord(
            "set_aside",
            reason,
            register=self._columns[fault.column].register if fault.is_of_amount else None,
            origin=f"{origin_prefix(self._topic, self._source_partition)}{offset}",
            detail=detail,
            text=quoted(None if value.length == NO_BYTES else source_bytes),
        )
        self._content.write(msgspec.json.encode(record))
        self._end_row()

    @kernel
    def _take_from(self, body: Bytes, first: int) -> int:
        """Translate from `first` on. Return the index of the first faulty record, or the count."""
        self._faults.resize(0)
        for number in range(first, len(self._values)):
            value, rows, length = self._values[number], self._count, len(self._content)
            problem = self._fields.read(body, value, self._timestamp_ms(value))
            if not problem:
                problem = self._pack_record(value)
            if problem > Problem.NEEDS_SCHEMA:
                self._count = rows
                self._content.resize(length)
                self._faults.resize(0)
                self._add_fault(problem, False)
            if len(self._faults):
                return number
        return len(self._values)

    @kernel
    def _add_fault(self, problem: int, is_of_amount: bool) -> None:
        fault = self._faults.add()
        fault.problem, fault.column, fault.kind = problem, self._column, self._kind
        fault.is_of_amount = is_of_amount

    @kernel
    def _timestamp_ms(self, value: Value) -> int:
        return self._first_ms + value.timestamp_delta_ms * self._has_own_times

    @kernel
    def _begin_row(self, value: Value) -> None:
        timestamp_ms = self._timestamp_ms(value)
        is_usable = 0 <= timestamp_ms <= self._now_ms + _MOST_AHEAD_MS
        for column in range(RowColumn.AMOUNT_MICRO, RowColumn.TIMESTAMP_MS):
            self._note(column, 0)
        self._note(RowColumn.START, len(self._content))
        self._note(RowColumn.METER_END, 0)
        self._note(RowColumn.TIMESTAMP_MS, timestamp_ms if is_usable else self._now_ms)
        self._note(RowColumn.OFFSET, self._first_offset + value.offset_delta)
        self._note(RowColumn.ROUGH_AT_MS, BEGINNING_MS)
        self._note(RowColumn.ROUGH_RECEIVED_MS, BEGINNING_MS)

    @kernel
    def _end_row(self) -> None:
        self._note(RowColumn.END, len(self._content))
        self._count += 1

    @kernel
    def _note(self, column: int, number: int) -> None:
        self._rows[column * self._room + self._count] = number

    @kernel
    def _pack_record(self, value: Value) -> int:
        """In a list of amounts, a bad one is a fault of its own, and the others are read."""
        first, has_amount = 0, False
        for shape in range(len(self._shape_ends)):
            amount, end = self._find(self._plans[first]), self._shape_ends[shape]
            if amount.kind != Kind.ABSENT and (self._is_wide or not has_amount):
                self._column, self._kind, has_amount = first, amount.kind, True
                problem = self._amount_problem(amount, self._plans[first].field)
                if not problem:
                    self._begin_row(value)
                    problem = self._pack_row(first, end, amount)
                    if problem:
                        return problem
                elif self._is_wide:
                    self._add_fault(problem, True)
                else:
                    return problem
            first = end
        self._column = 0
        return Problem.NONE if has_amount else Problem.MISSING

    @kernel
    def _amount_problem(self, amount: Member, field: int) -> int:
        if amount.kind not in (Kind.TEXT, Kind.NUMBER):
            return Problem.WRONG_TYPE
        self._amount_micro = amount_micro(
            self._fields.text, amount.start, amount.length, field == Stated.USAGE
        )
        if self._amount_micro != NOT_PLAIN:
            return Problem.NONE
        if not is_numeral(self._fields.text, amount.start, amount.start + amount.length):
            return Problem.NOT_A_NUMBER
        fits = fits_a_float(self._fields.text, amount.start, amount.length)
        return Problem.NONE if fits else Problem.TOO_LARGE

    @kernel
    def _pack_row(self, first: int, end: int, amount: Member) -> int:
        """The plan `first` is the amount's, and the next is the meter's."""
        is_dated = False
        for number in range(first + 1, end):
            plan = self._plans[number]
            if plan.was_lacking and not plan.default and not plan.bits & self._fields.seen:
                continue  # an optional field, such as `event`, which this record lacks too
            stated = self._find(plan)
            if stated.kind != Kind.ABSENT:
                problem = self._pack_value(plan, stated)
                plan.values += int(not plan.was_lacking)
                is_dated |= plan.content == Content.TIME and plan.field != Stated.RECEIVED_AT
            else:
                problem = self._pack_default(plan)
            if problem:
                self._column, self._kind = number, stated.kind
                return problem
        if self._amount_micro == NOT_PLAIN:
            self._pack_text(self._plans[first], Kind.NUMBER, amount)
        else:
            self._pack_whole(self._plans[first])
            self._note(RowColumn.AMOUNT_MICRO, self._amount_micro)
        self._end_row()
        return Problem.NONE if is_dated else Problem.NO_TIME

    @kernel
    def _pack_default(self, plan: ColumnPlan) -> int:
        if plan.default:
            self._pack_constant(plan, Kind.TEXT, plan.default)
        elif plan.is_required:
            return Problem.MISSING
        if not plan.was_lacking and not self._is_named(plan):
            if plan.must_be_named:
                return Problem.NOT_NAMED
            plan.was_lacking = True
        return Problem.NONE

    @kernel
    def _pack_text(self, plan: ColumnPlan, kind: int, stated: Member) -> None:
        write_field(self._content, plan.field, kind, self._fields.text, stated.start, stated.length)

    @kernel
    def _pack_whole(self, plan: ColumnPlan) -> None:
        write_field(self._content, plan.field, Kind.WHOLE, self._constants, 0, 0)

    @kernel
    def _pack_constant(self, plan: ColumnPlan, kind: int, constant: int) -> None:
        start, stop = self._constant_ends[constant - 1], self._constant_ends[constant]
        write_field(self._content, plan.field, kind, self._constants, start, stop - start)

    @kernel
    def _is_named(self, plan: ColumnPlan) -> bool:
        """Whether the record has the plan's field, if only with a null."""
        named = 0
        for part in range(plan.first, plan.first + plan.count):
            named += int(self._fields.found[self._parts[part]].kind != Kind.ABSENT)
        return named == plan.count if plan.joins else named > 0

    @kernel
    def _find(self, plan: ColumnPlan) -> Member:
        """A column's value in the current record. Its kind is ABSENT if there is none."""
        if plan.joins:
            return self._join(plan)
        for part in range(plan.first, plan.first + plan.count):
            found = self._fields.found[self._parts[part]]
            if found.kind != Kind.ABSENT and self._has_value(found):
                return found
        return self._spare[0]

    @kernel
    def _has_value(self, found: Member) -> bool:
        """Trim the white space around a text, as in files. An empty text or a null is no value."""
        if found.kind != Kind.TEXT:
            return found.kind not in (Kind.ABSENT, Kind.NONE)
        while found.length and _is_space(self._fields.text[found.start]):
            found.start, found.length = found.start + 1, found.length - 1
        while found.length and _is_space(self._fields.text[found.start + found.length - 1]):
            found.length -= 1
        return found.length > 0

    @kernel
    def _join(self, plan: ColumnPlan) -> Member:
        start, joined = len(self._fields.text), self._spare[1]
        for part in range(plan.first, plan.first + plan.count):
            found = self._fields.found[self._parts[part]]
            if not self._has_value(found):
                return self._spare[0]
            if found.kind == Kind.NUMBER and not is_nan(self._fields.text, found.start):
                append_shortest(self._fields.text, found.start, found.start + found.length)
            elif found.kind == Kind.TEXT:
                self._fields.text.extend(self._fields.text, found.start, found.start + found.length)
            else:
                return found  # the caller rejects it: a wrong type, or NaN
            self._fields.text.append(_SPACE)
        joined.kind, joined.start = Kind.TEXT, start
        joined.length = len(self._fields.text) - 1 - start
        self._fields.text.append_number(0, 8)
        return joined

    @kernel
    def _pack_value(self, plan: ColumnPlan, stated: Member) -> int:
        if plan.content >= Content.FLAG:
            return self._pack_word(plan, stated)
        if stated.kind not in (Kind.TEXT, Kind.NUMBER):
            return Problem.WRONG_TYPE
        if plan.content == Content.TIME and self._pack_instant(plan, stated):
            return Problem.NONE
        if stated.kind == Kind.NUMBER:  # the meter 4711.0 is the meter 4711
            if is_nan(self._fields.text, stated.start):
                return Problem.NOT_A_NUMBER
            start = len(self._fields.text)
            append_shortest(self._fields.text, stated.start, stated.start + stated.length)
            stated.start, stated.length = start, len(self._fields.text) - start
            self._fields.text.append_number(0, 8)
            if plan.content == Content.TIME and self._pack_instant(plan, stated):
                return Problem.NONE  # as Java writes a double: 1.7524836E9
        start, stop = stated.start, stated.start + stated.length
        if not is_utf8(self._fields.text, start, stop):
            return Problem.NOT_UTF8
        if is_longer(self._fields.text, start, stated.length, NAME_LIMIT):
            return Problem.TOO_LONG
        if plan.content == Content.TIME and plan.field != Stated.PERIOD:
            self._pack_hour(plan, stated)
        elif plan.field == Stated.METER:
            self._pack_meter(start, stated.length)
        else:
            self._pack_text(plan, Kind.TEXT, stated)
        return Problem.NONE

    @kernel
    def _pack_meter(self, start: int, length: int) -> None:
        write_text(self._content, self._fields.text, start, length)
        self._note(RowColumn.METER_END, len(self._content))
        partition = key_partition(self._fields.text, start, length, self._partition_count)
        self._note(RowColumn.PARTITION, partition)

    @kernel
    def _pack_instant(self, plan: ColumnPlan, stated: Member) -> bool:
        """Note a time for the merge. If it is an epoch time, also pack it and return True.

        Any other time is packed as text, since a rebuild in another zone must read a local time
        anew.
        """
        at_ms = epoch_ms(self._fields.text, stated.start, stated.length)
        is_count = at_ms != BEGINNING_MS and plan.field != Stated.PERIOD
        if is_count:
            self._pack_whole(plan)
            self._note(_time_column(plan.field), at_ms)
        else:
            at_ms = rough_ms(self._fields.text, stated.start, stated.length)
        if plan.field == Stated.RECEIVED_AT:
            self._note(RowColumn.ROUGH_RECEIVED_MS, at_ms)
        else:
            latest_ms = self._rows[RowColumn.ROUGH_AT_MS * self._room + self._count]
            self._note(RowColumn.ROUGH_AT_MS, max(latest_ms, at_ms))
        return is_count

    @kernel
    def _pack_hour(self, plan: ColumnPlan, stated: Member) -> None:
        """Only the copy is cut to its hour, since another column may read the same field."""
        self._pack_text(plan, Kind.TEXT, stated)
        since_ms = truncate_to_hour(
            self._content, len(self._content) - stated.length, stated.length
        )
        self._note(_time_column(plan.field), since_ms)

    @kernel
    def _pack_word(self, plan: ColumnPlan, stated: Member) -> int:
        self._word.resize(0)
        self._word.append(plan.content)
        if stated.kind == Kind.BOOLEAN:
            self._word.append(_ZERO + stated.is_true)
        elif stated.kind in (Kind.TEXT, Kind.NUMBER):
            for place in range(stated.start, stated.start + min(stated.length, _LONGEST_WORD)):
                byte = self._fields.text[place]
                self._word.append(byte + (0 <= byte - _CAPITAL_A < 26) * (_LETTER_A - _CAPITAL_A))
        else:
            return Problem.WRONG_TYPE
        self._word.append_number(0, 8)
        self._vocabulary.append_part(self._word, 0, len(self._word) - 8)
        word = self._vocabulary.find()
        if word == ABSENT:
            return Problem.UNKNOWN_WORD
        kind = Kind.BOOLEAN if plan.content == Content.FLAG else Kind.TEXT
        self._pack_constant(plan, kind, self._meanings[word])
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
    body = _batch_body(records, cursors.add(), values)
    every = []
    for number in range(len(values)):
        found = {}
        problem = _read_one(fields, body, values[number])
        for place in range(0 if problem else len(fields.branches)):
            member, text = fields.found[place], "true" if fields.found[place].is_true else "false"
            if member.kind != Kind.BOOLEAN:
                text = ""
            if member.kind in (Kind.TEXT, Kind.NUMBER):
                content = fields.text.between(member.start, member.start + member.length)
                text = content.decode(errors="backslashreplace")
            if member.kind not in (Kind.ABSENT, Kind.NONE):
                found[fields.branches[place]] = (Kind(member.kind), text)
        every.append(found)
    return every


@kernel
def _time_column(field: int) -> int:
    if field == Stated.RECEIVED_AT:
        return RowColumn.RECEIVED_MS
    return RowColumn.START_MS if field == Stated.START else RowColumn.AT_MS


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
def _batch_body(batch: Any, cursor: Cursor, values: Array[Value]) -> Bytes:
    """Return a batch's bytes, and fill `values`. For a list of records, the deltas count from 0."""
    if isinstance(batch, PackedBatch):
        body = Bytes(batch.body())
        if not find_values(body, batch.records, cursor, values):
            raise damaged_batch(batch.first_offset)
        values.resize(batch.places.stop)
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
