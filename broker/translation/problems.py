"""Why a record cannot be translated: the kernels' codes, and their text in `rejected`."""

from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache

from meterstream.broker.translation.mapping import CONTENTS, Column, Content, path_text
from meterstream.broker.wire.members import Kind
from meterstream.metering.inputs import NAME_LIMIT, Reason


class Problem(IntEnum):
    NONE = 0
    NEEDS_SCHEMA = 1  # not a fault: the record is tried again
    NO_VALUE = 2
    NOT_JSON = 3
    NEEDS_REGISTRY = 4
    UNUSABLE_SCHEMA = 5
    NOT_AVRO = 6
    NOT_UTF8 = 7
    MISSING = 8
    NO_TIME = 9
    WRONG_TYPE = 10
    TOO_LONG = 11
    NOT_A_NUMBER = 12
    TOO_LARGE = 13
    UNKNOWN_WORD = 14
    BINARY_KEY = 15
    NOT_NAMED = 16
    JSON_KEY = 17


# `field` is the key with its path, and `schema` says what is known of the record's schema.
_MESSAGES = {
    Problem.NO_VALUE: (Reason.NULL_RECORD, "the record has no value"),
    Problem.NOT_JSON: (Reason.NOT_JSON, "the record is not a JSON object in UTF-8"),
    Problem.NEEDS_REGISTRY: (
        Reason.NOT_JSON,
        "the record starts as one in Confluent's wire format does, which needs --schema-registry",
    ),
    Problem.UNUSABLE_SCHEMA: (Reason.UNREADABLE, "{schema}"),
    Problem.NOT_AVRO: (Reason.UNREADABLE, "the bytes do not fit {schema}"),
    Problem.NOT_UTF8: (Reason.UNREADABLE, "{field} is not UTF-8"),
    Problem.BINARY_KEY: (Reason.WRONG_TYPE, "the key is not text"),
    Problem.JSON_KEY: (
        Reason.WRONG_TYPE,
        "the key's {schema} is of the type JSON, and a key must be text or Avro",
    ),
    Problem.MISSING: (Reason.MISSING_FIELD, "{field} is missing or empty"),
    Problem.NOT_NAMED: (Reason.MISSING_FIELD, "the record has no field for {field}"),
    Problem.NO_TIME: (Reason.MISSING_FIELD, "the time is missing or empty: {times}"),
    Problem.WRONG_TYPE: (Reason.WRONG_TYPE, "{field} is {kind}"),
    Problem.TOO_LONG: (Reason.TOO_LONG, f"{{field}} has over {NAME_LIMIT} characters"),
    Problem.NOT_A_NUMBER: (Reason.UNREADABLE, "{field} is not a number"),
    Problem.TOO_LARGE: (Reason.TOO_LARGE, "{field} has too many digits"),
    Problem.UNKNOWN_WORD: (Reason.UNREADABLE, "{field} is none of {words}"),
}
_CHOICES = {Content.FLAG: "true, false, yes, no and the like", Content.EVENT: "removed, installed"}
_KINDS = {Kind.BOOLEAN: "true or false", Kind.ARRAY: "a list", Kind.OBJECT: "a group of fields"}


def describe_problem(
    problem: Problem, columns: Sequence[Column], place: int, kind: Kind, schema: str
) -> tuple[Reason, str]:
    """The reason and the detail. `place` and `kind` are of the column that was being read."""
    reason, message = _MESSAGES[problem]
    if "{" not in message:
        return reason, message
    column = columns[place]
    times = (c for c in columns if CONTENTS[c.key] is Content.TIME and c.key != "received_at")
    detail = message.format(
        schema=schema,
        field=named(column),
        kind=_KINDS.get(kind),
        words=_CHOICES.get(CONTENTS[column.key]),
        times=", ".join(dict.fromkeys(map(named, times))) if problem is Problem.NO_TIME else "",
    )
    return reason, detail[: 2 * NAME_LIMIT]


@lru_cache(256)
def named(column: Column) -> str:
    """A column as messages name it, such as meter (`device.id`)."""
    paths = ("+" if column.joins else "|").join(map(path_text, column.paths))
    return f"`{paths}`" if paths == column.key else f"{column.key} (`{paths}`)"
