"""Finds the arrays of records inside a JSON object."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from meterstream.files import limits
from meterstream.files.columns.headings import Vocabulary
from meterstream.files.formats.content import Content
from meterstream.files.options import AMOUNT_KEYS
from meterstream.metering.errors import BadInputError

Record = dict[str, Any]

PATH = "_path"  # the heading for the keys that lead to a record's array

_BOUNDS = frozenset(("start", "end", "period"))
_TIMES = _BOUNDS | {"at"}
_SERIES = frozenset(("meter", "register", "commodity", "unit"))
_CLOCK = re.compile(r"\s*[0-9]{1,2}(?:[:.][0-9]{2}(?![./]).*)?")  # 23:30, or the hour 24


class _Array(NamedTuple):
    path: tuple[str, ...]
    around: Record  # what the objects around it state, such as the meter and the unit
    items: list[Record]


def wraps_records(record: Record, vocabulary: Vocabulary) -> bool:
    """Whether the readings are in arrays inside this object, and it is not one itself."""
    if not _holds_records(record):
        return False
    names = _names([record])
    if not vocabulary.suits(names):
        return True
    # An object can hold a period's total above an array of its intervals: read the array. If the
    # object has an index, the array is only its history: read the object.
    has_index = any("index" in vocabulary.keys_of(name) for name in names)
    arrays = _arrays(record, (), {}, vocabulary)
    return not has_index and any(vocabulary.suits(_names(a.items[:20])) for a in arrays)


def inner_records(wrapper: Record, content: Content) -> list[Record]:
    """The records in the arrays that have the right keys, each with its enclosing objects' keys."""
    vocabulary = content.vocabulary
    arrays = []
    for path, around, found in _arrays(wrapper, (), {}, vocabulary):
        items = _under_given_paths(path, found, vocabulary)
        arrays.append(_Array(path, _inherited(around, items, vocabulary), items))
    own = [array for array in arrays if vocabulary.fit(_names(array.items[:20]))[0]]
    chosen = [a for a in own if vocabulary.suits(_names([a.around, *a.items[:20]]))]
    paths = list(dict.fromkeys(".".join(array.path) for array in chosen))
    names = {name for array in chosen for name in _names([array.around, array.items[0]])}
    if len(paths) > 1 and not any(
        vocabulary.keys_of(name) & {"meter", "register"} for name in (*names, PATH)
    ):
        raise BadInputError(
            f"{content.name} has records under both {paths[0][:80]!r} and {paths[1][:80]!r}. "
            f"Tell them apart with --column meter=KEY or --column register=KEY. The key {PATH} "
            "holds those two names"
        )
    for array in chosen:
        _refuse_shared_interval(array, content)
    if not chosen and arrays:  # take the likeliest, so that the error can list its keys
        longest = max(arrays, key=lambda array: len(array.items))
        chosen = [array for array in arrays if array.path[-1:] == longest.path[-1:]]
    return [
        outer | item
        for path, around, items in chosen
        if (outer := around | {PATH: ".".join(path)})
        for item in items
    ]


def _inherited(around: Record, items: list[Record], vocabulary: Vocabulary) -> Record:
    """What holds for each of the items. A total of them does not, nor the range that they span."""
    outer = {name: vocabulary.keys_of(name) for name in _names([around])}
    dropped = {name for name, keys in outer.items() if not keys.isdisjoint(AMOUNT_KEYS)}
    if times := {name for name, keys in outer.items() if keys & _TIMES}:
        inner = [n for n in _names(items[:20]) if vocabulary.keys_of(n) & _TIMES]
        own = {key for name in inner for key in vocabulary.keys_of(name)}
        if own & _BOUNDS or (own and _repeats_a_series(items, vocabulary)):
            values = (flat.get(name) for flat in map(_flat, items[:20]) for name in inner)
            if any(_CLOCK.fullmatch(str(value)) for value in values):
                times -= _dates(outer, own, vocabulary).difference(inner)
            elif "at" not in own:
                times = {name for name in times if outer[name] & _BOUNDS}
            dropped |= times
    return _without(around, dropped) if dropped else around


def _dates(outer: dict[str, set[str]], own: set[str], vocabulary: Vocabulary) -> set[str]:
    """The outer names that date a time of day: `date`, else `startDate`, and any of `--column`."""
    days = {name for name, keys in outer.items() if "at" in keys}
    alike = {name for name, keys in outer.items() if keys & own}
    given = {name for name in alike if not outer[name].isdisjoint(vocabulary.given)}
    return given | (days or {name for name in alike if name.lower().endswith("date")})


def _repeats_a_series(items: list[Record], vocabulary: Vocabulary) -> bool:
    """Whether two records are of one meter and register, and so cannot share a time."""
    keys = {name: vocabulary.keys_of(name) for name in _names(items[:20])}
    labels = [name for name in keys if keys[name] & _SERIES]
    amounts = [name for name in keys if not keys[name].isdisjoint(AMOUNT_KEYS)]
    seen = set()
    for count, flat in enumerate(map(_flat, items), 1):
        seen.add((*(str(flat.get(name)) for name in labels), *(name in flat for name in amounts)))
        if len(seen) < count:
            return True
    return False


def _refuse_shared_interval(array: _Array, content: Content) -> None:
    """48 amounts that all took the day around them as their interval would count as one."""
    vocabulary, names = content.vocabulary, _names(array.items[:20])
    own = {key for name in names for key in vocabulary.keys_of(name)}
    if "usage" not in own or own & _TIMES:
        return
    keys = own.union(*map(vocabulary.keys_of, _names([array.around])))
    if (content.options.meter or "meter" in keys) and _repeats_a_series(array.items, vocabulary):
        raise BadInputError(
            f"{content.name} has several records under {'.'.join(array.path)[:80]!r} for one meter "
            f"and time. Their keys are {', '.join(repr(name[:80]) for name in names[:60])}. Name "
            "their own time with --column start=KEY or --column end=KEY, or tell them apart with "
            "--column register=KEY"
        )


def _without(record: Record, names: set[str], prefix: str = "") -> Record:
    return {
        key: _without(value, names, f"{prefix}{key}.")
        if isinstance(value, dict) and any(name.startswith(f"{prefix}{key}.") for name in names)
        else value
        for key, value in record.items()
        if prefix + key not in names
    }


def _arrays(
    node: Any, path: tuple[str, ...], around: Record, vocabulary: Vocabulary, depth: int = 0
) -> Iterator[_Array]:
    if depth > limits.NESTING:
        return
    if isinstance(node, dict):
        inner = {key: value for key, value in node.items() if _holds_records(value)}
        around = around | {key: value for key, value in node.items() if key not in inner}
        for key, value in inner.items():
            yield from _arrays(value, (*path, key), around, vocabulary, depth + 1)
    elif isinstance(node, list) and node:
        if any(_is_outer_item(item, vocabulary, depth) for item in node[:20]):
            around = _inherited(around, [i for i in node if isinstance(i, dict)], vocabulary)
            for item in node:
                yield from _arrays(item, path, around, vocabulary, depth + 1)
        else:
            yield _Array(path, around, list(map(_as_record, node)))


def _is_outer_item(item: Any, vocabulary: Vocabulary, depth: int) -> bool:
    if not _holds_records(item, depth):
        return False
    return isinstance(item, list) or not vocabulary.suits(_names([item]))


def _as_record(item: Any) -> Record:
    """A row such as `[1747130400, 12.5]` has its cells numbered from 1."""
    if isinstance(item, dict):
        return item
    return {str(n): cell for n, cell in enumerate(item if isinstance(item, list) else [item], 1)}


def _holds_records(node: Any, depth: int = 0) -> bool:
    if isinstance(node, list):
        return any(isinstance(item, dict | list) for item in node[:20])
    is_open = isinstance(node, dict) and depth < limits.NESTING
    return is_open and any(_holds_records(value, depth + 1) for value in node.values())


def _under_given_paths(
    path: tuple[str, ...], items: list[Record], vocabulary: Vocabulary
) -> list[Record]:
    """Lets `--column index=data.readings.value` name the key `value` of these records."""
    headings = vocabulary.given.values()
    prefixes = [".".join(path[start:]) for start in range(len(path))]
    used = [prefix for prefix in prefixes if any(h.startswith(f"{prefix}.") for h in headings)]
    return [item | dict.fromkeys(used, item) for item in items] if used else items


def _names(records: Iterable[Record]) -> list[str]:
    """The distinct keys of some records."""
    return list({name: None for record in records for name in _flat(record)})


def _flat(record: Record, prefix: str = "", depth: int = 0) -> Record:
    """A record without its arrays. Nested keys become `a.b`."""
    flat: Record = {}
    for key, value in record.items():
        if isinstance(value, dict) and depth < limits.NESTING:
            flat |= _flat(value, f"{prefix}{key[:200]}.", depth + 1)
        elif not isinstance(value, list):
            flat[prefix + key] = value
    return flat
