"""Finds the values at some paths of a record, in JSON or in Avro. It runs only compiled."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from meterstream.broker.translation.avro_plan import Plan, Step, UnusableSchemaError, Walk
from meterstream.broker.translation.instants import Style, append_instant
from meterstream.broker.translation.mapping import FieldPath
from meterstream.broker.translation.path_tree import (
    KEY_BRANCH,
    NO_BRANCH,
    TIMESTAMP_BRANCH,
    VALUE_BRANCH,
    Branch,
    branches_of,
)
from meterstream.broker.translation.problems import Problem
from meterstream.broker.translation.registry import FRAME_BYTES, Schema
from meterstream.broker.wire.batches import NO_BYTES, Cursor, Value, read_varint
from meterstream.broker.wire.distinct import Distinct, first_bytes
from meterstream.broker.wire.members import Kind, Member
from meterstream.broker.wire.numerals import append_decimal, append_float, append_scaled
from meterstream.broker.wire.yyjson import (
    first_member,
    member_count,
    name_length,
    name_start,
    next_member,
    read_object,
    read_value,
)
from meterstream.metering.calendar import DAY_MS
from meterstream.metering.native import Array, Bytes, Wide, compiled, kernel

# In place of a schema's first step.
_UNKNOWN = -1
_UNUSABLE = -2
_IS_JSON = -3
# A null takes no bytes, so a record's length alone does not bound the work of walking it.
_STEPS_A_BYTE = 64
_DEEPEST = 500
_SPACE = ord(" ")
_MOST_DAYS = 2**31
_ONE = 1


@kernel
def branch_bit(branch: int) -> int:
    """Branches share a bit if there are over 64. So only a bit that is not set proves anything."""
    return _ONE << (branch & 63)


@compiled
class Fields:
    """Extracts the values at the given paths from one record at a time.

    After `read`, `found` has a member for each of the `branches`, which points into `text`.
    """

    branches: list[FieldPath]
    text: Bytes
    found: Array[Member]
    seen: int  # the `branch_bit` of each that was found
    needed: Array[int]  # the ids of schemas that records use and `learn` has not given
    schema_id: int  # of the last key or value that had one

    _tree: Array[Branch]
    _names: Bytes
    _memory: Bytes
    _has_registry: bool
    _plan: Any
    _ids: Distinct
    _first_steps: Array[int]  # for each of the `_ids`, as a value and as a key
    _steps: Array[Step]
    _links: Array[int]
    _symbols: Bytes
    _cursor: Array[Cursor]
    _steps_left: int

    def __init__(self, paths: Sequence[FieldPath], has_registry: bool) -> None:
        self.branches, self._has_registry = branches_of(paths), has_registry
        self.text, self._names, self._memory = Bytes(), Bytes(), Bytes()
        self.found, self._tree = Array(Member), Array(Branch)
        self.needed, self._first_steps, self._cursor = Array(int), Array(int), Array(Cursor)
        self._plan, self._ids = Plan(self.branches), Distinct()
        self._steps, self._links, self._symbols = Array(Step), Array(int), Bytes()
        self.found.resize(len(self.branches))
        self._cursor.resize(1)
        for path in self.branches:
            name = path[-1].encode()
            onward = [n for n, other in enumerate(self.branches) if other[:-1] == path]
            branch = self._tree.add()
            branch.name_start, branch.name_length = len(self._names), len(name)
            branch.name_head = int.from_bytes(name[:8].ljust(8, b"\0"), "little", signed=True)
            branch.first, branch.count = min(onward, default=0), len(onward)
            branch.is_wanted = path in paths or len(onward) > 0
            self._names.write(name)

    def learn(self, schema_id: int, schema: Schema | None) -> str | None:
        """Register a schema. Return why its records cannot be read, or None if they can."""
        steps, fault = (_UNUSABLE, _UNUSABLE), None
        if schema is None:
            fault = f"the registry has no schema {schema_id}"
        elif schema.kind == "JSON":
            steps = (_IS_JSON, _IS_JSON)
        elif schema.kind != "AVRO":
            fault = f"schema {schema_id} is {schema.kind}, and only AVRO and JSON can be read"
        else:
            try:
                steps = self._plan.add(schema)
            except UnusableSchemaError as error:
                fault = f"schema {schema_id} is not valid Avro: {error}"
            self._steps = Array(Step, self._plan.steps())
            self._links = Array(int, np.array(self._plan.links, np.int64))
            self._symbols = Bytes(bytes(self._plan.symbols))
        place: int = self._place_of(schema_id)
        self._first_steps[place] = steps[0]
        self._first_steps[place + 1] = steps[1]
        return fault

    def forget(self, schema_id: int) -> None:
        place: int = self._place_of(schema_id)
        self._first_steps[place] = _UNKNOWN
        self._first_steps[place + 1] = _UNKNOWN

    @kernel
    def read(self, body: Bytes, record: Value, timestamp_ms: int) -> int:
        """Fill `found`, and return a `Problem`. Eight bytes of padding follow the values."""
        self.text.resize(0)
        self.seen = 0
        for number in range(len(self.found)):
            self.found[number].kind = Kind.ABSENT
        if record.length == NO_BYTES:
            return Problem.NO_VALUE
        problem = self._read_value(body, record.start, record.start + record.length)
        if not problem and self._tree[KEY_BRANCH].is_wanted and record.key_length > 0:
            problem = self._read_key(body, record.key_start, record.key_start + record.key_length)
        if self._tree[TIMESTAMP_BRANCH].is_wanted and timestamp_ms >= 0:
            start = len(self.text)
            append_instant(self.text, timestamp_ms, Style.UTC)
            self._note(TIMESTAMP_BRANCH, Kind.TEXT, start)
        self.text.append_number(0, 8)
        return problem

    @kernel
    def _read_value(self, body: Bytes, start: int, stop: int) -> int:
        if stop - start >= FRAME_BYTES and body[start] == 0:
            if not self._has_registry:
                return Problem.NEEDS_REGISTRY
            first = self._first_step(body, start, VALUE_BRANCH)
            start += FRAME_BYTES
            if first != _IS_JSON:
                return self._read_avro(body, start, stop, first)
        self.text.extend(body, start, stop)
        record = read_object(self.text, self._memory)
        if not record:
            return Problem.NOT_JSON
        self._note_members(record, VALUE_BRANCH)
        return Problem.NONE

    @kernel
    def _read_key(self, body: Bytes, start: int, stop: int) -> int:
        if self._has_registry and stop - start >= FRAME_BYTES and body[start] == 0:
            first = self._first_step(body, start, KEY_BRANCH)
            if first == _IS_JSON:
                return Problem.JSON_KEY
            return self._read_avro(body, start + FRAME_BYTES, stop, first)
        for place in range(start, stop):
            if body[place] < _SPACE:
                return Problem.BINARY_KEY
        first = len(self.text)
        self.text.extend(body, start, stop)
        self._note(KEY_BRANCH, Kind.TEXT, first)
        return Problem.NONE

    @kernel
    def _note_members(self, owner: int, branch: int) -> None:
        member = first_member(owner)
        for _ in range(member_count(owner)):
            onward = self._onward(branch, name_start(self.text, member), name_length(member))
            if onward != NO_BRANCH:
                value = read_value(self.text, member, self.found[onward])
                self.seen |= branch_bit(onward)
                if self.found[onward].kind == Kind.OBJECT and self._tree[onward].count:
                    self._note_members(value, onward)
            member = next_member(member)

    @kernel
    def _onward(self, branch: int, start: int, length: int) -> int:
        """The child of `branch` whose name is at `start` in `text`, or NO_BRANCH."""
        head, first = first_bytes(self.text, start, length), self._tree[branch].first
        for number in range(first, first + self._tree[branch].count):
            other = self._tree[number]
            if other.name_head == head and other.name_length == length:
                same = 8
                while (
                    same < length
                    and self._names[other.name_start + same] == self.text[start + same]
                ):
                    same += 1
                if same >= length:
                    return number
        return NO_BRANCH

    @kernel
    def _note(self, branch: int, kind: int, start: int) -> None:
        """Record that a branch's value runs from `start` to the end of `text`."""
        member = self.found[branch]
        self.seen |= branch_bit(branch)
        member.kind, member.start, member.length = kind, start, len(self.text) - start

    @kernel
    def _first_step(self, body: Bytes, start: int, root: int) -> int:
        self.schema_id = 0
        for place in range(start + 1, start + FRAME_BYTES):
            self.schema_id = self.schema_id << 8 | body[place]
        place = self._place_of(self.schema_id)
        return self._first_steps[place + root]

    @kernel
    def _place_of(self, schema_id: int) -> int:
        self._ids.append_number(schema_id)
        place = 2 * self._ids.number()
        while len(self._first_steps) < place + 2:
            self._first_steps.append(_UNKNOWN)
        return place

    @kernel
    def _read_avro(self, body: Bytes, start: int, stop: int, first: int) -> int:
        if first == _UNKNOWN:
            self.needed.append(self.schema_id)
            return Problem.NEEDS_SCHEMA
        if first < 0:
            return Problem.UNUSABLE_SCHEMA
        cursor = self._cursor[0]
        cursor.place, cursor.end = start, stop
        self._steps_left = _STEPS_A_BYTE * (stop - start) + len(self._links) + 1
        is_whole = self._walk(body, cursor, self._steps[first], 0) and cursor.place == stop
        return Problem.NONE if is_whole else Problem.NOT_AVRO

    @kernel
    def _walk(self, body: Bytes, cursor: Cursor, step: Step, depth: int) -> bool:
        """Read past one value. False if the bytes do not fit the step."""
        self._steps_left -= 1
        if depth > _DEEPEST or self._steps_left < 0:
            return False
        if step.walk < Walk.RECORD:
            return self._walk_leaf(body, cursor, step)
        if step.walk == Walk.UNION:
            choice = read_varint(body, cursor)
            if cursor.place > cursor.end or not 0 <= choice < step.count:
                return False
            return self._walk(body, cursor, self._linked(step, choice), depth + 1)
        if step.branch != NO_BRANCH:
            self._note(step.branch, Kind.ARRAY if step.walk == Walk.ARRAY else Kind.OBJECT, 0)
        if step.walk != Walk.RECORD:
            return self._walk_blocks(body, cursor, step, depth + 1)
        for number in range(step.count):
            if not self._walk(body, cursor, self._linked(step, number), depth + 1):
                return False
        return True

    @kernel
    def _linked(self, step: Step, number: int) -> Step:
        return self._steps[self._links[step.first + number]]

    @kernel
    def _walk_blocks(self, body: Bytes, cursor: Cursor, step: Step, depth: int) -> bool:
        """An array or a map. A negative count of items is followed by their size."""
        while True:
            count = read_varint(body, cursor)
            if count < 0:
                read_varint(body, cursor)
            if cursor.place > cursor.end or not -self._steps_left <= count <= self._steps_left:
                return False
            if count == 0:
                return True
            for _ in range(max(count, -count)):
                choice = self._walk_key(body, cursor, step) if step.walk == Walk.MAP else 0
                if choice < 0 or not self._walk(body, cursor, self._linked(step, choice), depth):
                    return False

    @kernel
    def _walk_key(self, body: Bytes, cursor: Cursor, step: Step) -> int:
        """Which of a map's links leads to the value that follows, or -1 if there is no key."""
        length = read_varint(body, cursor)
        if not 0 <= length <= cursor.end - cursor.place:
            return -1
        cursor.place += length
        if step.count == 1:
            return 0
        start = len(self.text)
        self.text.extend(body, cursor.place - length, cursor.place)
        self.text.append_number(0, 8)
        onward = self._onward(step.branch, start, length)
        self.text.resize(start)
        return 0 if onward == NO_BRANCH else 1 + onward - self._tree[step.branch].first

    @kernel
    def _walk_leaf(self, body: Bytes, cursor: Cursor, step: Step) -> bool:
        number, size_bytes = 0, step.size_bytes
        if step.walk in (Walk.LONG, Walk.TIME, Walk.ENUM):
            number = read_varint(body, cursor)
        elif size_bytes < 0:
            size_bytes = read_varint(body, cursor)
        if not 0 <= size_bytes <= cursor.end - cursor.place:
            return False
        start = cursor.place
        cursor.place += size_bytes
        if step.walk == Walk.ENUM and not 0 <= number < step.count - 1:
            return False
        if step.walk == Walk.BOOLEAN and body[start] > 1:
            return False
        if step.branch != NO_BRANCH:
            first = len(self.text)
            kind = self._append_leaf(step, number, body, start, cursor.place)
            self._note(step.branch, kind, first)
            self.found[step.branch].is_true = kind == Kind.BOOLEAN and body[start] == 1
        return True

    @kernel
    def _append_leaf(self, step: Step, number: int, body: Bytes, start: int, stop: int) -> int:
        """Append a value to `text` as JSON would have it, and return its `Kind`."""
        if step.walk == Walk.NULL:
            return Kind.NONE
        if step.walk == Walk.BOOLEAN:
            return Kind.BOOLEAN
        if step.walk == Walk.TEXT:
            self.text.extend(body, start, stop)
            return Kind.TEXT
        if step.walk == Walk.ENUM:
            place = step.first + number
            self.text.extend(self._symbols, self._links[place], self._links[place + 1])
            return Kind.TEXT
        if step.walk == Walk.TIME:
            days = max(-_MOST_DAYS, min(number, _MOST_DAYS))
            at_ms = days * DAY_MS if step.style == Style.DATE else number // step.scale
            append_instant(self.text, at_ms, step.style)
            return Kind.TEXT
        if step.walk == Walk.LONG:
            append_scaled(self.text, Wide(number), 0)
        elif step.walk == Walk.DECIMAL:
            append_decimal(self.text, body, start, stop, step.scale)
        else:
            for place in range(start, stop):
                number |= body[place] << 8 * (place - start)
            is_double = stop - start == 8
            append_float(self.text, number, 52 if is_double else 23, 11 if is_double else 8)
        return Kind.NUMBER
