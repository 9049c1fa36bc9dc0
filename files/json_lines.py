"""JSON Lines: one object a line, whose keys are the headings. Nested keys are joined by dots."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from meterstream.files import limits
from meterstream.files.headings import Vocabulary
from meterstream.files.options import ReadOptions
from meterstream.files.receivers import RECEIVERS, Record, receiver_of
from meterstream.files.sheets import Flaw, Sheet, cells_of, typed_number_text
from meterstream.files.sources import Block
from meterstream.metering.inputs import Reason

_DECODER = msgspec.json.Decoder(float_hook=typed_number_text)  # no digit passes through a float
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\[\]{}]')
_UNKNOWN_HEADINGS = 60  # kept only to be listed in a refusal


class _FlawedError(Exception):
    """Carries a `Reason` and a detail."""


def starts_json(text: str) -> bool:
    """Whether the start of a text is JSON Lines, perhaps under a comment or a banner."""
    top = "\n".join(
        text[: limits.RECORD_CHARS].split("\n", limits.HEADING_ROWS)[: limits.HEADING_ROWS]
    )
    return bool(re.search(r'^[ \t]*\{\s*"[^"]', top, re.MULTILINE))


def starts_array(text: str) -> bool:
    return bool(re.match(r"\s*\[\s*[{\]]", text))


class JsonTable:
    """Cuts one source's blocks into sheets. A heading, once seen, stays."""

    def __init__(self, name: str, vocabulary: Vocabulary, options: ReadOptions) -> None:
        self._name = name
        self._vocabulary = vocabulary
        self._format = options.format
        self._fields = [f.strip() for f in options.columns.get("index", "").split(",") if f.strip()]
        self._headings: list[str] = []

    def sheet(self, block: Block) -> Sheet:
        numbers, records, flaws = [], [], []
        for number, line in enumerate(block.text.split("\n"), block.first_line):
            if not line.strip():
                continue
            try:
                for record in self._records(line):
                    numbers.append(number)
                    records.append(record)
            except _FlawedError as flaw:
                flaws.append(Flaw(number, flaw.args[0], flaw.args[1], line))
        for key in dict.fromkeys(key for record in records for key in record):
            room = len(self._headings) < (limits.COLUMNS if self._wants(key) else _UNKNOWN_HEADINGS)
            if room and key not in self._headings:
                self._headings.append(key)
        columns = {
            position: [record.get(heading) for record in records]
            for position, heading in enumerate(self._headings)
        }
        traits = {"format": self._format or "jsonl"}
        return Sheet(self._name, tuple(self._headings), cells_of(numbers, columns), flaws, traits)

    def _wants(self, key: str) -> bool:
        return bool(self._vocabulary.keys_of(key))

    def _records(self, line: str) -> list[Record]:
        record = dict(_flattened(_decoded(line)))
        self._format = self._format or receiver_of(record) or "jsonl"
        if self._format not in RECEIVERS:
            if not record:
                raise _FlawedError(Reason.MISSING_FIELD, "the record is empty")
            return [record]
        if readings := RECEIVERS[self._format](record, self._fields):
            return readings
        raise _FlawedError(Reason.MISSING_FIELD, "the message has no running total")


def _decoded(line: str) -> dict[str, Any]:
    if line.count("{") + line.count("[") > limits.NESTING and _depth(line) > limits.NESTING:
        raise _FlawedError(Reason.TOO_LONG, f"the record is nested over {limits.NESTING} deep")
    try:
        value = _DECODER.decode(line.rstrip(", \t"))
    except (msgspec.DecodeError, ValueError) as error:
        raise _FlawedError(Reason.NOT_JSON, str(error)) from None
    if not isinstance(value, dict):
        raise _FlawedError(Reason.WRONG_TYPE, "the record is not a JSON object")
    return value


def _depth(line: str) -> int:
    depth = deepest = 0
    for token in _STRING_OR_BRACKET.findall(line):
        depth += (token in "[{") - (token in "]}")
        deepest = max(deepest, depth)
    return deepest


def _flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str | None]]:
    for key, value in record.items():
        if value is None or isinstance(value, str):
            yield prefix + key, value
        elif isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key[:200]}.")
        elif not isinstance(value, list):
            yield prefix + key, str(value)
