"""A field of a sample, and what its name and its values look like."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from meterstream.broker.translation.mapping import TIMESTAMP, FieldPath, path_text
from meterstream.broker.translation.sampling import Sample
from meterstream.broker.wire.members import Kind
from meterstream.files.columns.headings import unit_in

NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d\d?)?"
TIME = r"\d{4}-\d\d-\d\d.*|[12]\d{9}(\d{3}){0,3}(\.\d+)?"

# Patterns to search in a path's words, such as `payload meter id`. Earlier ones are surer.
_NAMES = {
    "meter": (
        r"\b(meter ?(id|no|nr|number|serial|m ?rid)|"
        r"(mpan|mprn|nmi|ean|pod|cups|usage point)( ?(id|no|nr|number|serial|m ?rid))?)$",
        r"\bmeter$",
        r"\b(serial( no| number)?|dev ?eui|(device|sensor|endpoint)( ?(id|no|serial))?)$",
    ),
    "id": (r"\b(id|sn|eui|mac|addr|address)$", r"\bname$"),
    "unit": (r"\b(unit|units|uom|unit of measure(ment)?)$",),
    "register": (
        r"\b(register|obis|direction|suffix|reading type)( ?(id|code|name|no|number))?$",
        # These can as well be a radio's channel, or the tariff that is in force.
        r"\b(channel|tariff|rate|phase)( ?(id|code|name|no|number))?$",
    ),
    "region": (r"\b(region|district|area|dma)( ?(id|code|name))?$", r"(?<!time )\bzone$"),
    "commodity": (r"\b(commodity|medium|media|fuel)( type)?$",),
    "estimated": (r"\bestimated?$",),
    "received_at": (r"\b(receiv|ingest|arriv)",),
    "start": (r"\b(start|begin|from)\b",),
    "end": (r"\b(end|to|until|stop)\b",),
    "at": (
        r"\b(read|reading|measure|observ|sampl|taken)\w* (at|on|time|timestamp|ts|date)\b|^at$",
        r"\b(time|timestamp|datetime|ts|date|at|epoch)\b",
    ),
    "index": (r"\b(index|total|cumulative|reading|register)\b", r"\bcounter\b"),
    "usage": (r"\b(usage|used|consumption|consumed|delta)\b",),
    "amount": (r"\b(values?|val|volume|energy|quantity|qty|amount|[km]?wh|m3|lit(re|er)s?)\b",),
    "scale": (
        r"\b(scaler?|scalar|scaling|exp|exponent|decimals|decimal places|"
        r"power of ten( multiplier)?)$",
        r"\b(mult|multiplier|(?<!power )(?<!spreading )factor|divisor|divider|ratio|constant)$",
    ),
    # It is about another reading, or about what became of this one.
    "aside": (
        r"\b(next|prev|previous|prior|last|old|before|target|due|expir\w+|install\w*|creat\w+|"
        r"updated?|modified|insert\w*|stored|sent|publish\w*|process\w*|upload\w*)\b",
    ),
    # It is about the device, the radio link or the reading's standing.
    "diagnostic": (
        r"\b(battery|rssi|snr|temp|temperature|fw|firmware|version|revision|seq|sequence|cnt|"
        r"uptime|status|quality|lat|lon)$",
    ),
}
_MOST = 0.8


@dataclass(frozen=True, eq=False)
class SampledField:
    paths: tuple[FieldPath, ...]  # several if it was renamed
    values: Mapping[int, tuple[Kind, str]]  # by the records' places in the sample

    @property
    def path(self) -> FieldPath:
        return self.paths[0]

    @cached_property
    def text(self) -> str:
        """As `--column` takes it."""
        return "|".join(map(path_text, self.paths))

    @cached_property
    def words(self) -> str:
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", " ".join(self.path[1:]))
        return re.sub(r"[\W_]+", " ", spaced).lower().strip()

    @cached_property
    def texts(self) -> dict[int, str]:
        return {place: text.strip() for place, (_, text) in self.values.items()}

    @cached_property
    def distinct(self) -> set[str]:
        return set(self.texts.values())

    @cached_property
    def numbers(self) -> dict[int, float]:
        return {n: float(text) for n, text in self.texts.items() if re.fullmatch(NUMBER, text)}

    @cached_property
    def typical_s(self) -> float:
        """The median of its times, in seconds since 1970."""
        times_s = sorted(map(_seconds, self.texts.values()))
        return times_s[len(times_s) // 2]

    @property
    def unit(self) -> str | None:
        """The unit in its name."""
        # totalKwh has two words, and kWh has one.
        return unit_in(re.sub(r"(?<=[a-jln-z])(?=[A-Z])", "_", self.path[-1]))

    @cached_property
    def is_name(self) -> bool:
        return all(kind in (Kind.TEXT, Kind.NUMBER) for kind, _ in self.values.values())

    @property
    def repeats(self) -> bool:
        """The id of a meter repeats, and the id of a message does not."""
        return 1 < len(self.distinct) < _MOST * len(self.values)

    def looks(self, pattern: str) -> bool:
        matches = re.compile(pattern).fullmatch
        return sum(bool(matches(text)) for text in self.texts.values()) >= _MOST * len(self.values)

    def rank(self, *keys: str) -> int:
        """How surely its name stands for one of these. 0 is surest."""
        patterns = [pattern for key in keys for pattern in _NAMES[key]]
        found = (n for n, pattern in enumerate(patterns) if re.search(pattern, self.words))
        return next(found, len(patterns))

    def is_named(self, *keys: str) -> bool:
        return any(re.search(pattern, self.words) for key in keys for pattern in _NAMES[key])

    def or_else(self, other: "SampledField") -> "SampledField":
        return SampledField(self.paths + other.paths, {**other.values, **self.values})


def fields_of(sample: Sample) -> list[SampledField]:
    return [SampledField((p,), values) for p, values in sample.fields.items() if p[0] != TIMESTAMP]


def _seconds(text: str) -> float:
    if re.fullmatch(r"\d{10,19}(\.\d+)?", text):
        return float(text[:10])
    with suppress(ValueError):
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return 0
