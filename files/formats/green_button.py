"""Green Button XML: an Atom feed of the resources of NAESB's ESPI standard."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser
from xml.parsers import expat

import polars as pl

from meterstream.files import limits
from meterstream.files.formats.content import Content
from meterstream.files.sheets import LINE, Flaw, Sheet, keyed_sheet
from meterstream.metering.calendar import SECOND_MS
from meterstream.metering.errors import BadInputError
from meterstream.metering.inputs import Reason

_CHUNK_BYTES = 1 << 16
_READINGS_AT_ONCE = 250_000

# ESPI's codes: UnitSymbolKind, CommodityKind, ServiceKind, FlowDirectionKind and PhaseCodeKind.
_UNITS = {31: "J", 42: "m3", 71: "VAh", 72: "Wh", 73: "varh", 119: "ft3", 128: "gal"}
_UNITS |= {130: "imperial gal", 132: "Btu", 134: "l", 169: "therm", 38: "W"}
_COMMODITIES = {1: "electricity", 2: "electricity", 7: "gas", 8: "propane", 9: "water", 10: "steam"}
_COMMODITIES |= {11: "waste water", 12: "heat", 13: "cooling", 14: "non-potable water"}
_SERVICES = {0: "electricity", 1: "gas", 2: "water"}  # the editions disagree on the other codes
_DIRECTIONS = {0: "forward", 1: "forward", 4: "net", 19: "reverse", 20: "total"}
_PHASES = {128: "A", 129: "A", 64: "B", 65: "B", 32: "C", 33: "C"}
_RUNNING_TOTALS = (1, 2, 3, 9)  # AccumulationKind: bulk quantity, the two cumulatives, summation
_AMOUNTS = (0, 4)  # not stated, or delta data
_EXTREMES = (8, 9)  # DataQualifierKind: maximum and minimum
# QualityOfReading: edited, two kinds of estimate, questionable, projected, mixed, weather-corrected
_ESTIMATES = frozenset(("7", "8", "9", "10", "12", "13", "15"))
_VALUES = pl.Schema(
    {"block": pl.Int64, "place": pl.Int64}
    | dict.fromkeys(("start", "duration", "value", "estimated"), pl.String)
)


class _Resource(NamedTuple):
    kind: str
    title: str
    own_link: str
    parent_link: str
    related_links: frozenset[str]
    codes: Mapping[str, int]  # the whole numbers in it, by their element's name


@dataclass(frozen=True)
class _Channel:
    """What the readings of an IntervalBlock measure."""

    meter: str | None
    register: str
    unit: str
    commodity: str | None
    key: str  # index or usage
    exponent: int
    length_s: int | None
    estimated: str


class _UnusableError(Exception):
    """A block's readings cannot be used as consumption. The message says why."""


class _RootFoundError(Exception):
    pass


def recognises(content: Content) -> bool:
    return bool(
        re.match(
            r"\s*<(?:\?xml|!--|!DOCTYPE|(?:\w+:)?(?:feed|entry)\b)", "".join(content.top_lines[:1])
        )
    )


def sheets(content: Content) -> Iterator[Sheet]:
    """Readings are numbered from 1, in the file's order."""
    feed = _Feed()
    with content.source.opened() as file:
        try:
            _refuse_doctype(file, content.name)
            file.seek(0)
            for entry in _entries(file):
                feed.add(entry)
        except (ParseError, expat.ExpatError, ValueError, LookupError) as error:
            raise BadInputError(
                f"{content.name} cannot be read as Green Button XML: {error}"
            ) from None
    if not feed.blocks:
        raise BadInputError(f"{content.name} is XML, but has no Green Button IntervalBlock")
    return _sheets(feed, content)


def _refuse_doctype(file: BinaryIO, name: str) -> None:
    """Guard against entity attacks. Only a DOCTYPE, before the root, can declare an entity."""

    def refuse(*_: object) -> None:
        raise BadInputError(f"{name} has a DOCTYPE, which Green Button XML does not allow")

    def stop(*_: object) -> None:
        raise _RootFoundError

    parser = expat.ParserCreate()
    parser.StartDoctypeDeclHandler, parser.StartElementHandler = refuse, stop
    try:
        parser.Parse(file.read(limits.RECORD_CHARS).lstrip(b" \t\r\n"), True)
    except _RootFoundError:
        return


def _entries(file: BinaryIO) -> Iterator[Element]:
    """Yield each entry once it is complete, and then drop it, so that the tree stays small."""
    builder = TreeBuilder()
    document = builder.start("document", {})
    parser = XMLParser(target=builder)
    chunk = file.read(limits.RECORD_CHARS).lstrip(b" \t\r\n")
    while chunk:
        parser.feed(chunk)
        chunk = file.read(_CHUNK_BYTES)
        if not chunk:
            parser.close()
        for root in document:
            if _name(root) == "entry":
                yield from [root] * (not chunk)
            else:
                complete = root[:-1] if chunk else root[:]
                del root[: len(complete)]
                yield from (child for child in complete if _name(child) == "entry")


def _name(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"\s*[+-]?[0-9]{1,15}\s*", text) else None


def _estimated(flags: Sequence[Element]) -> str:
    codes = ("".join(flag.itertext()).strip() for flag in flags)
    return "no" if _ESTIMATES.isdisjoint(codes) else "yes"


class _Feed:
    """A feed's resources. They can come in any order, so links are followed only at the end."""

    def __init__(self) -> None:
        self.blocks: list[tuple[_Resource, int]] = []  # each with its number of readings
        self._resources: dict[str, list[_Resource]] = {}
        self._by_link: dict[tuple[str, str], _Resource] = {}
        self._frames: list[pl.DataFrame] = []
        self._values: dict[str, list[int | str | None]] = {name: [] for name in _VALUES}

    def add(self, entry: Element) -> None:
        links: dict[str, list[str]] = {}
        for link in entry.findall("{*}link"):
            links.setdefault(link.get("rel", ""), []).append(
                link.get("href", "").strip().rstrip("/")
            )
        own, parent = (links.get(rel, [""])[0] for rel in ("self", "up"))
        title, related = entry.findtext("{*}title", "").strip(), frozenset(links.get("related", ()))
        for element in entry.findall("{*}content/*"):
            kind = _name(element)
            scope = element.findall("{*}interval/*") if kind == "IntervalBlock" else element.iter()
            codes = {_name(e): code for e in scope if (code := _number(e.text)) is not None}
            resource = _Resource(kind, title, own, parent, related, codes)
            if kind == "IntervalBlock":
                self.blocks.append((resource, self._add_values(element)))
            else:
                self._resources.setdefault(kind, []).append(resource)
                if (
                    kind == "ReadingType"
                    and self._by_link.get((kind, own), resource).codes != codes
                ):
                    raise ValueError(f"two different ReadingTypes have the link {own[:200]!r}")
                # A related link to a collection of children stands for their parent.
                self._by_link |= {(kind, link): resource for link in (own, *related) if link}

    def _add_values(self, block: Element) -> int:
        names = ("IntervalReading", "timePeriod", "start", "duration", "value", "ReadingQuality")
        space = block.tag.removesuffix("IntervalBlock")
        reading_tag, period_tag, start, duration, value, quality = (space + name for name in names)
        readings, values = block.findall(reading_tag), self._values
        periods = [
            reading if (period := reading.find(period_tag)) is None else period
            for reading in readings
        ]
        values["block"] += [len(self.blocks)] * len(readings)
        values["place"] += range(len(readings))
        values["start"] += [period.findtext(start) for period in periods]
        values["duration"] += [period.findtext(duration) for period in periods]
        values["value"] += [reading.findtext(value) for reading in readings]
        values["estimated"] += [
            _estimated(flags) if (flags := reading.findall(quality)) else None
            for reading in readings
        ]
        if len(values["block"]) >= _READINGS_AT_ONCE:
            self._store_values()
        return len(readings)

    def _store_values(self) -> None:
        self._frames.append(pl.DataFrame(self._values, _VALUES))
        self._values = {name: [] for name in _VALUES}

    def values(self) -> list[pl.DataFrame]:
        self._store_values()
        return self._frames

    def count(self, kind: str) -> int:
        return len(
            {resource.own_link or id(resource) for resource in self._resources.get(kind, ())}
        )

    def linked(self, kind: str, links: Sequence[str]) -> _Resource | None:
        """The resource that one of the links names or lies under, or else the only one."""
        for link in links:
            while link:
                if found := self._by_link.get((kind, link)):
                    return found
                link = link[: limits.QUOTED_CHARS * 4].rpartition("/")[0]
        known = self._resources.get(kind, [])
        if len(known) > 1 and self.count(kind) > 1:
            raise _UnusableError(f"no link says which {kind} they belong to")
        return known[0] if known else None


def _channel(block: _Resource, feed: _Feed, content: Content) -> _Channel:
    links = [block.parent_link, block.own_link]
    reading = feed.linked("MeterReading", links)
    point = feed.linked(
        "UsagePoint", [*([reading.parent_link, reading.own_link] if reading else ()), *links]
    )
    reading_type = feed.linked("ReadingType", sorted(reading.related_links) if reading else ())
    if not reading_type:
        raise _UnusableError("the file has no ReadingType to give their unit")
    codes = reading_type.codes
    uom, behaviour = codes.get("uom"), codes.get("accumulationBehaviour", 0)
    if not (unit := _UNITS.get(uom) if uom else content.options.unit):
        raise _UnusableError(
            f"uom {uom} is not a unit of consumption" if uom else "they have no unit; give --unit"
        )
    is_usage = behaviour in _AMOUNTS or bool(content.options.columns.get("usage"))
    if codes.get("dataQualifier") in _EXTREMES or not (
        is_usage or (behaviour in _RUNNING_TOTALS and unit != "W")
    ):
        raise _UnusableError("their ReadingType is a peak or a momentary value")
    exponent = codes.get("powerOfTenMultiplier", 0)
    if abs(exponent) > 12:
        raise _UnusableError(f"powerOfTenMultiplier {exponent} is out of range")
    meter = _meter(point) if point else None
    if content.options.meter and (not meter or feed.count("UsagePoint") == 1):
        meter = content.options.meter
    return _Channel(
        meter,
        _register(codes, is_usage, unit),
        unit,
        _COMMODITIES.get(codes.get("commodity", 0)) or _service(point),
        "usage" if is_usage else "index",
        exponent,
        codes.get("intervalLength"),
        "yes" if str(codes.get("defaultQuality")) in _ESTIMATES else "no",
    )


def _service(point: _Resource | None) -> str | None:
    """A kind that we cannot name, such as heat or cooling, must still be kept from the others."""
    kind = point.codes.get("kind") if point else None
    return None if kind is None else _SERVICES.get(kind, f"service {kind}")


def _meter(point: _Resource) -> str | None:
    """The id in a usage point's link, such as `RetailCustomer/7/UsagePoint/1`.

    A short one is not unique, and gets the title and the customer's id in front: `Home/7/1`.
    """
    *above, number = point.own_link.split("/")
    if len(number) >= 5 and number != "UsagePoint":
        return number
    is_owned = "".join(above[-3:-2]).endswith(("Customer", "Subscription", "User"))
    owner = "".join(above[-2:-1]) if is_owned or not point.title else ""
    return "/".join(filter(None, (point.title, owner, number))) or None


def _register(codes: Mapping[str, int], is_usage: bool, unit: str) -> str:
    """A register name made of all that can distinguish two series of one usage point."""
    direction = codes.get("flowDirection", 0)
    words = [_DIRECTIONS.get(direction, f"direction {direction}")]
    for code, word in (("tou", "tou"), ("consumptionTier", "tier"), ("cpp", "cpp")):
        words += [f"{word} {codes[code]}"] if codes.get(code) else []
    words += [f"phase {_PHASES[codes['phase']]}"] if codes.get("phase") in _PHASES else []
    return " ".join(words + ["demand"] * (unit == "W") + ["index"] * (not is_usage))


def _sheets(feed: _Feed, content: Content) -> Iterator[Sheet]:
    described, flaws, first = [], [], 1
    known: dict[tuple[str, str], _Channel] = {}
    for number, (block, count) in enumerate(feed.blocks):
        place = block.parent_link, block.own_link.rpartition("/")[0]
        try:
            known[place] = known.get(place) or _channel(block, feed, content)
            described.append(
                (number, first, block.codes.get("start"), *vars(known[place]).values())
            )
        except _UnusableError as why:
            detail = f"a block of {count:,} readings is not used: {why}"
            flaws += [Flaw(first, Reason.UNREADABLE, detail, block.own_link)] * bool(count)
        first += count
    schema = dict.fromkeys(("block", "first", "block_start_s"), pl.Int64()) | {
        **dict.fromkeys(("meter", "register", "unit", "commodity", "key"), pl.String()),
        **dict.fromkeys(("exponent", "length_s"), pl.Int64()),
        "usually_estimated": pl.String(),
    }
    blocks = pl.DataFrame(described, schema, orient="row")
    for values in feed.values():
        rows = _with_times(values.join(blocks, on="block", maintain_order="left"))
        for key, times in (("usage", {"start": "start", "end": "end"}), ("index", {"at": "end"})):
            value = pl.col("value").str.strip_chars().replace("", None)
            cells = rows.filter(pl.col("key") == key).select(
                (pl.col("first") + pl.col("place")).alias(LINE),
                *("meter", "register", "unit", "commodity"),
                pl.when(pl.col("exponent") == 0)
                .then(value)
                .otherwise(pl.format("{}e{}", value, "exponent"))
                .alias(key),
                estimated=pl.coalesce("estimated", "usually_estimated"),
                **times,
            )
            yield keyed_sheet(content.name, cells, flaws, "green-button")
            flaws = []


def _with_times(rows: pl.DataFrame) -> pl.DataFrame:
    """Add `start` and `end`. Readings with no timePeriod run on from the block's start."""

    def seconds(name: str, unstated_s: pl.Expr) -> pl.Expr:
        stated_s = pl.col(name).str.strip_chars().cast(pl.Float64, strict=False)
        found_s = pl.when(pl.col(name).is_null()).then(unstated_s).otherwise(stated_s)
        return (pl.when(found_s.abs() < 1e12).then(found_s) * SECOND_MS).cast(pl.Int64)

    start_ms = seconds("start", pl.col("block_start_s") + pl.col("place") * pl.col("length_s"))
    is_index = pl.col("key") == "index"
    length_ms = seconds("duration", pl.when(is_index).then(0).otherwise("length_s"))
    return rows.with_columns(start=start_ms, end=start_ms + length_ms)
