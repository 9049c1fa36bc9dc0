"""A mapping: which field of a source record holds each field of a reading."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from meterstream.files.rows import ESTIMATES, FLAGS
from meterstream.metering.calendar import Duration
from meterstream.metering.errors import BadInputError
from meterstream.metering.inputs import NAME_LIMIT

# The names that lead to a field, after one of the three roots.
FieldPath = tuple[str, ...]
VALUE, KEY, TIMESTAMP = ROOTS = ("kafka:value", "kafka:key", "kafka:timestamp")


class Content(IntEnum):
    """What kind of value a reading's field holds."""

    NAME = 0
    AMOUNT = 1
    TIME = 2
    FLAG = 3
    EVENT = 4


AMOUNTS = ("index", "usage")
CONTENTS = (
    dict.fromkeys(("meter", "unit", "register", "region", "commodity", "interval"), Content.NAME)
    | dict.fromkeys(AMOUNTS, Content.AMOUNT)
    | dict.fromkeys(("period", "start", "end", "at", "received_at"), Content.TIME)
    | {"estimated": Content.FLAG, "replaces": Content.FLAG, "event": Content.EVENT}
)
# What a flag or an event can be, in any case of letters. JSON's true and false count as 1 and 0.
WORDS: dict[Content, dict[str, bool | str]] = {
    Content.FLAG: {word: meaning == "yes" for word, meaning in (FLAGS | ESTIMATES).items()},
    Content.EVENT: {"removed": "removed", "installed": "installed"},
}
_ONLY_WITH = {"index": ("index", "at"), "usage": ("usage", "start", "end", "interval")}
_LONGEST_TOPIC = 200  # characters of a topic's name that an origin keeps
_SEPARATORS = re.compile(r"[.+|,\\]")
_TOKEN = re.compile(r"\\.|.", re.DOTALL)


class Column(NamedTuple):
    """The source of one field: the first of the `paths` with a value, or all of them joined."""

    key: str
    paths: tuple[FieldPath, ...]
    joins: bool = False
    default: str | None = None
    must_be_named: bool = False  # each record must have the field, if only as null
    register: str | None = None  # the one that an amount stands for, if it is in a list


@dataclass(frozen=True)
class FieldMapping:
    """The user's `--column` options and defaults.

    A key that is not in `columns` is looked for under its own name. One that is mapped to "" is
    ignored.
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    # Defaults, for records that state none.
    unit: str | None = None
    interval: str | None = None
    has_registry: bool = False  # its address is no part of the mapping, since it may move

    def __post_init__(self) -> None:
        for key, text in self.columns.items():
            if key not in CONTENTS:
                raise BadInputError(
                    f"--column has no key {key!r} for a topic; the keys are {', '.join(CONTENTS)}"
                )
            if len(_split(text, ",")) > 1 and key not in AMOUNTS:
                raise BadInputError(f"--column {key} takes one field; only an amount takes a list")
        for text in (self.unit or "", *self.columns.values()):
            if any("\ud800" <= letter <= "\udfff" for letter in text):
                raise BadInputError(f"{text!r} is not valid text in this terminal's encoding")
        if self.unit is not None and not 0 < len(self.unit.strip()) <= NAME_LIMIT:
            raise BadInputError(f"--unit takes a name such as m3, not {self.unit!r}")
        if self.interval is not None and not Duration.parse(self.interval).longest_ms:
            raise BadInputError(f"--interval takes a length such as 15min, not {self.interval!r}")
        if not self._amounts:
            raise BadInputError(
                "the mapping mixes the keys of an index (index, at) with those of interval data "
                "(usage, start, end, interval), or leaves no amount. Give those of one kind."
            )
        if self.is_wide and self.columns.get("register"):
            raise BadInputError("a list of amounts names the registers, so leave out register=")
        for key, stands_in in (("meter", None), ("unit", self.unit)):
            if self.columns.get(key) == "" and not stands_in:
                raise BadInputError(f"--column {key}= leaves the readings with no {key}")
        self.shapes()

    @property
    def is_wide(self) -> bool:
        """Whether a record gives a reading for each of several registers."""
        return any(len(_split(self.columns.get(key, ""), ",")) > 1 for key in AMOUNTS)

    @property
    def reads_keys(self) -> bool:
        return any(p[0] == KEY for shape in self.shapes() for each in shape for p in each.paths)

    def shapes(self) -> list[list[Column]]:
        """The columns of each reading that one source record can give: amount, meter, the rest."""
        shapes = []
        for amount in self._amounts:
            other = _ONLY_WITH[AMOUNTS[1 - AMOUNTS.index(amount)]]
            rest = [key for key in CONTENTS if key != amount and key not in other]
            listed = [
                self._column(amount, t) for t in _split(self.columns.get(amount, amount), ",")
            ]
            if any(not each.paths or each.joins for each in listed):
                raise BadInputError(f"--column {amount} takes a field, or a list such as a,b")
            for column in listed:
                register = _register(column.paths[0], [each.paths[0] for each in listed])
                shape = {amount: column._replace(register=register)}
                shape |= {key: self._column(key, self.columns.get(key, key)) for key in rest}
                if self.is_wide:
                    shape["register"] = Column("register", (), default=register)
                shapes.append([each for each in shape.values() if each.paths or each.default])
        registers = [c.default for shape in shapes for c in shape if c.key == "register"]
        if self.is_wide and len(set(registers)) < len(registers):
            raise BadInputError("the amounts in a list name the registers, so they must differ")
        return shapes

    def arguments(self) -> list[str]:
        """The command-line arguments that give it, apart from the registry's."""
        pairs = [
            ("--column", f"{key}={self.columns[key]}") for key in CONTENTS if key in self.columns
        ]
        pairs += [(f"--{key}", text) for key, text in self._defaults.items()]
        return [word for pair in pairs for word in pair]

    def __str__(self) -> str:
        return shlex.join([*self.arguments(), *["--schema-registry", "URL"] * self.has_registry])

    @property
    def _amounts(self) -> list[str]:
        """`index` or `usage`. Both if the mapping does not say: a record gives the first it has."""
        stated = {**self.columns, **self._defaults}
        named = [a for a in AMOUNTS if any(stated.get(key) for key in _ONLY_WITH[a])]
        possible = [] if len(named) > 1 else named or AMOUNTS
        return [amount for amount in possible if self.columns.get(amount) != ""]

    @property
    def _defaults(self) -> dict[str, str]:
        return {k: text for k, text in (("unit", self.unit), ("interval", self.interval)) if text}

    def _column(self, key: str, text: str) -> Column:
        # A mapped register is required. If its field were renamed and read as "no register", a
        # meter's registers would merge into one series. A trailing `|` makes it optional.
        must_be_named = key == "register" and bool(self.columns.get(key))
        if must_be_named and not _split(text, "|")[-1]:
            text, must_be_named = text.rstrip()[:-1], False
        joined, choices = _split(text, "+"), _split(text, "|")
        if len(joined) > 1 and len(choices) > 1:
            raise BadInputError(f"--column {key}={text} cannot have both + and |")
        paths = tuple(map(_path, joined if len(joined) > 1 else choices)) if text else ()
        for path in paths:
            if len(path) > 1 and path[0] == KEY and not self.has_registry:
                raise BadInputError(
                    f"only a key in Avro has fields; a JSON key is {KEY} as a whole"
                )
        default = self._defaults.get(key, "").strip() or None
        return Column(key, paths, len(joined) > 1, default, must_be_named)


def origin_prefix(topic: str, partition: int) -> str:
    """A translated reading's origin, up to the source record's offset."""
    return f"{topic[:_LONGEST_TOPIC]} partition {partition} offset "


def path_text(path: FieldPath) -> str:
    """A path as `--column` takes it."""
    names = path[1:] if path[0] == VALUE and len(path) > 1 and path[1] not in ROOTS else path
    return ".".join(_SEPARATORS.sub(r"\\\g<0>", name) for name in names)


def _register(path: FieldPath, listed: list[FieldPath]) -> str:
    """The shortest end of a path that no other has: `t1`, or `import.kwh` beside `export.kwh`."""
    length = 1
    while length < len(path) and sum(p[-length:] == path[-length:] for p in listed) > 1:
        length += 1
    return ".".join(path[-length:]).removeprefix(f"{VALUE}.")[:NAME_LIMIT]


def _path(text: str) -> FieldPath:
    names = [re.sub(r"\\(.)", r"\1", name) for name in _split(text, ".")]
    if "" in names or (names[0] == TIMESTAMP and len(names) > 1):
        raise BadInputError(f"{text!r} is not the path of a field, such as payload.value")
    if names[0].startswith("kafka:") and names[0] not in ROOTS:
        raise BadInputError(f"{names[0]!r} is none of {', '.join(ROOTS)}")
    return tuple(names) if names[0] in ROOTS else (VALUE, *names)


def _split(text: str, separator: str) -> list[str]:
    """Split at each separator that no backslash escapes."""
    parts = [""]
    for token in _TOKEN.findall(text):
        if token == separator:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts]
