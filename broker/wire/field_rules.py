"""The names of a reading's fields and what each may hold, taken from the record types."""

import struct
from typing import Any

import msgspec

from meterstream.broker.records.input import RECORD_LIMIT_BYTES, ReadingRecord, UsageRecord
from meterstream.broker.wire.distinct import ABSENT, Distinct, first_bytes
from meterstream.broker.wire.entries import FIELDS, Stated
from meterstream.broker.wire.members import Kind, Member
from meterstream.broker.wire.utf8 import is_longer
from meterstream.metering.native import Array, Bytes, Record, compiled, kernel


class Rule(Record):
    """What a field may hold."""

    name_length: int
    name_head: int  # its first eight bytes
    name_tail: int  # and the rest
    kinds: int  # a bit for each Kind
    shortest: int
    longest: int
    is_literal: bool


@compiled
class FieldRules:
    _rules: Array[Rule]
    _literals: Distinct  # each with its field's number

    def __init__(self) -> None:
        self._rules, self._literals = Array(Rule), Distinct()
        described: Any = msgspec.inspect.multi_type_info([ReadingRecord, UsageRecord])
        types = {field.name: field.type for kind in described for field in kind.fields}
        for name in map(str.lower, Stated.__members__):
            self._add_rule(name.encode(), types.get(name))

    @kernel
    def field_of(self, text: Bytes, start: int, length: int) -> int:
        """The field that has a name, or ABSENT."""
        head = first_bytes(text, start, length)
        for field in range(FIELDS):
            rule = self._rules[field]
            if rule.name_head == head and rule.name_length == length:
                tail = first_bytes(text, start + 8, length - 8) if length > 8 else 0
                if rule.name_tail == tail:
                    return field
        return ABSENT

    @kernel
    def fits(self, text: Bytes, member: Member) -> bool:
        rule = self._rules[member.field]
        if not rule.kinds >> member.kind & 1:
            return member.kind == Kind.WHOLE  # which a block has only where it may
        if member.kind not in (Kind.TEXT, Kind.NUMBER):
            return True
        if rule.is_literal:
            self._literals.append_number(member.field)
            self._literals.append_part(text, member.start, member.length)
            return self._literals.find() != ABSENT
        if member.kind == Kind.NUMBER:
            return True
        return self.fits_length(member.field, text, member.start, member.length)

    @kernel
    def fits_length(self, field: int, text: Bytes, start: int, length: int) -> bool:
        rule = self._rules[field]
        return rule.shortest <= length and not is_longer(text, start, length, rule.longest)

    @compiled
    def _add_rule(self, name: bytes, allowed: Any) -> None:
        """A field with no `allowed` type may hold anything."""
        rule, inspect = self._rules.add(), msgspec.inspect
        rule.name_length = len(name)
        rule.name_head, rule.name_tail = struct.unpack("<qq", name.ljust(16, b"\0"))
        kinds: dict[type, Kind] = {inspect.FloatType: Kind.NUMBER, inspect.NoneType: Kind.NONE}
        kinds |= {inspect.BoolType: Kind.BOOLEAN, inspect.StrType: Kind.TEXT}
        if allowed is None:
            rule.kinds, rule.longest = -1, RECORD_LIMIT_BYTES
            return
        for option in getattr(allowed, "types", [allowed]):
            if isinstance(option, inspect.StrType):
                rule.shortest = option.min_length or 0
                rule.longest = option.max_length or RECORD_LIMIT_BYTES
            if isinstance(option, inspect.LiteralType):
                rule.is_literal = True
                for value in option.values:
                    kind = Kind.TEXT if isinstance(value, str) else Kind.NUMBER
                    rule.kinds |= 1 << kind
                    self._literals.add(
                        [struct.pack("<q", len(self._rules) - 1), str(value).encode()]
                    )
            else:
                rule.kinds |= 1 << kinds[type(option)]
