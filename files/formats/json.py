"""JSON Lines, and JSON documents that hold arrays of records. Keys are the headings."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import polars as pl

from meterstream.files import limits
from meterstream.files.columns.headings import Vocabulary
from meterstream.files.formats.content import Content
from meterstream.files.formats.json_nesting import Record, inner_records, wraps_records
from meterstream.files.sheets import LINE, Flaw, Sheet, typed_number_text, typed_number_texts
from meterstream.files.sources.paths import Block
from meterstream.metering.errors import BadInputError
from meterstream.metering.inputs import Reason

_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\[\]{}]')
_UNKNOWN_HEADINGS = 60  # kept only to be listed in a refusal
_RECORDS_AT_ONCE = 100_000
# Decode a fractional number as the bytes of its text, so that no digit is lost in a float.
_DECODER = msgspec.json.Decoder(float_hook=str.encode)
_SPLITTER = msgspec.json.Decoder(msgspec.Raw)


class Batch(NamedTuple):
    lines: Sequence[int]  # or places in an array
    records: list[Record]
    flaws: list[Flaw]
    texts: Sequence[str] = ()  # each record as it was written


class _FlawedError(Exception):
    """A line is unusable. The arguments are a `Reason` and a detail."""


def recognises(content: Content) -> bool:
    """A document, or JSON Lines, which may come after a comment or a banner."""
    lines = content.top_lines
    return is_document(content) or any(re.match(r'[ \t]*\{\s*"[^"]', line) for line in lines)


def is_document(content: Content) -> bool:
    """Whether it starts with an array, or with an object that its first line does not finish."""
    lines = content.top_lines
    if content.options.format == "csv" or not lines:
        return False
    if re.match(r"\s*\[\s*[{\[\]]", "".join(lines[:2])):
        return True
    first = lines[0].strip()
    is_cut = len(content.start) == limits.RECORD_CHARS and len(lines) == 1
    stays_open = first.endswith(("{", "[", ",")) and first.count("{") > first.count("}")
    return first.startswith("{") and (is_cut or stays_open)


def first_record(content: Content) -> Record:
    """The first object near the start of the file. Empty if there is none."""
    lines = content.top_lines
    for text in ["".join(lines).lstrip("[ \t"), *lines]:
        with suppress(ValueError, RecursionError):
            if text.lstrip().startswith("{"):
                return dict(json.JSONDecoder().raw_decode(text.lstrip())[0])
    return {}


def sheets(content: Content) -> Iterator[Sheet]:
    vocabulary = content.vocabulary
    headings: dict[str, None] = {}  # a heading, once seen, stays
    for batch in batches(content):
        for lines, records, flaws, _ in _unnested(batch, content):
            columns = fields(records, lambda name: _may_hold_a_key(name, vocabulary))
            for name in columns:
                room = limits.COLUMNS if vocabulary.keys_of(name) else _UNKNOWN_HEADINGS
                if len(headings) < room:
                    headings[name] = None
            texts = (columns[h].alias(str(n)) for n, h in enumerate(headings) if h in columns)
            cells = pl.DataFrame([pl.Series(LINE, lines, pl.Int64), *texts])
            yield Sheet(content.name, tuple(headings), cells, flaws, {"format": "jsonl"})


def batches(content: Content) -> Iterator[Batch]:
    """The objects in a row or in the outer array. Any other document is one record."""
    if content.arriving or not is_document(content):
        return map(_batch, content.blocks())
    with content.source.opened() as file:
        data = file.read()
    try:
        text = data.decode(content.encoding).lstrip("\ufeff")
        if re.match(r"\s*\[\s*[{\]]", text):
            return _items(msgspec.json.decode(text, type=list[msgspec.Raw]))
        if len(objects := _SPLITTER.decode_lines(text)) > 1:  # indented ones in a row, as from jq
            return _items(objects)
        document = _DECODER.decode(text)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        if any(line.startswith("{") for line in content.top_lines[1:]):
            return map(_batch, content.blocks())  # JSON Lines whose first line was cut short
        raise BadInputError(f"{content.name} cannot be read as JSON: {error}") from None
    record = document if isinstance(document, dict) else {"": document}
    return iter([Batch([1], [record], [], [text])])


def fields(
    records: Sequence[Record], wanted: Callable[[str], bool], prefix: str = "", depth: int = 0
) -> dict[str, pl.Series]:
    """A text column for each wanted key, and for the first few others. Nested keys become `a.b`."""
    columns: dict[str, pl.Series] = {}
    for place, key in enumerate(dict.fromkeys(chain.from_iterable(records))):
        name = prefix + key[:200]
        if len(columns) >= limits.COLUMNS or (place >= _UNKNOWN_HEADINGS and not wanted(name)):
            continue
        values = [record.get(key) for record in records]
        kinds = set(map(type, values))
        if dict in kinds and depth < limits.NESTING:
            inner = [value if type(value) is dict else {} for value in values]
            columns |= fields(inner, wanted, f"{name}.", depth + 1)
        if kinds.isdisjoint((dict, list)) or kinds - {dict, list, type(None)}:
            columns[name] = _texts(values, kinds - {type(None)})
    return columns


def _texts(values: list[Any], kinds: set[type]) -> pl.Series:
    if kinds <= {str}:
        return pl.Series(values, dtype=pl.String)
    if kinds == {bytes}:
        texts = pl.Series(values, dtype=pl.Binary).cast(pl.String)
        return pl.select(typed_number_texts(pl.lit(texts))).to_series()
    if kinds == {int}:
        return pl.Series(
            [None if value is None else str(value) for value in values], dtype=pl.String
        )
    return pl.Series(list(map(_text, values)), dtype=pl.String)


def _text(value: Any) -> str | None:
    if value is None or isinstance(value, dict | list):
        return None
    return typed_number_text(value.decode()) if isinstance(value, bytes) else str(value)


def _may_hold_a_key(name: str, vocabulary: Vocabulary) -> bool:
    return bool(vocabulary.keys_of(name)) or any(f"{name}." in h for h in vocabulary.given.values())


def _items(items: Sequence[msgspec.Raw]) -> Iterator[Batch]:
    for start in range(0, len(items) or 1, _RECORDS_AT_ONCE):
        texts = [str(item, "utf-8") for item in items[start : start + _RECORDS_AT_ONCE]]
        yield _decoded_lines(start + 1, texts)


def _batch(block: Block) -> Batch:
    return _decoded_lines(block.first_line, block.text.removesuffix("\n").split("\n"))


def _decoded_lines(first_line: int, lines: Sequence[str]) -> Batch:
    brackets = pl.Series(lines, dtype=pl.String).str.count_matches(r"[\[{]")
    if (brackets <= limits.NESTING).all():
        with suppress(msgspec.DecodeError, ValueError):  # try all lines at once first
            records = list(map(_DECODER.decode, lines))
            if set(map(type, records)) == {dict} and all(records):
                return Batch(range(first_line, first_line + len(lines)), records, [], lines)
    numbers, records, flaws = [], [], []
    for number, line in enumerate(lines, first_line):
        try:
            if line.strip():
                records.append(_decoded(line))
                numbers.append(number)
        except _FlawedError as flaw:
            flaws.append(Flaw(number, flaw.args[0], flaw.args[1], line))
    return Batch(numbers, records, flaws, [lines[n - first_line] for n in numbers])


def _decoded(line: str) -> Record:
    if line.count("{") + line.count("[") > limits.NESTING and _depth(line) > limits.NESTING:
        raise _FlawedError(Reason.TOO_LONG, f"the record is nested over {limits.NESTING} deep")
    try:
        value = _DECODER.decode(line.rstrip(", \t"))
    except (msgspec.DecodeError, ValueError) as error:
        raise _FlawedError(Reason.NOT_JSON, str(error)) from None
    if not isinstance(value, dict):
        raise _FlawedError(Reason.WRONG_TYPE, "the record is not a JSON object")
    if not value:
        raise _FlawedError(Reason.MISSING_FIELD, "the record is empty")
    return value


def _depth(line: str) -> int:
    depth = deepest = 0
    for token in _STRING_OR_BRACKET.findall(line):
        depth += (token in "[{") - (token in "]}")
        deepest = max(deepest, depth)
    return deepest


def _unnested(batch: Batch, content: Content) -> Iterator[Batch]:
    """Replace each object that only wraps arrays of records by those records."""
    vocabulary = content.vocabulary
    if not any(wraps_records(record, vocabulary) for record in batch.records[:20]):
        yield batch
        return
    lines: list[int] = []
    records: list[Record] = []
    for line, wrapper in zip(batch.lines, batch.records, strict=True):
        inner = inner_records(wrapper, content) or [wrapper]
        lines += [line] * len(inner)
        records += inner
    if len(batch.records) == 1 and batch.lines[0] == 1 and not content.arriving:
        lines = list(range(1, len(records) + 1))
    for start in range(0, len(records), _RECORDS_AT_ONCE):
        part = slice(start, start + _RECORDS_AT_ONCE)
        yield Batch(lines[part], records[part], [] if start else batch.flaws)
