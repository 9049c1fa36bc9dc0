"""AEMO's Meter Data File Format: NEM12 for interval meters, NEM13 for accumulation meters."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import NamedTuple

import polars as pl

from meterstream.files.formats.content import Content
from meterstream.files.sheets import LINE, Flaw, Sheet, keyed_sheet
from meterstream.files.sources.paths import Block
from meterstream.metering.calendar import DAY_MS, HOUR_MS, MINUTE_MS
from meterstream.metering.errors import BadInputError
from meterstream.metering.inputs import Reason
from meterstream.metering.units import summed_unit

_MARKET_OFFSET_MS = 10 * HOUR_MS  # UTC+10, in every state and all year
_UNITS = {
    f"{prefix}{unit}".lower(): f"{prefix}{unit}"
    for prefix in ("", "k", "M")
    for unit in ("Wh", "varh", "VAh", "W", "var", "VA")
    if unit.endswith("h") or summed_unit(f"{prefix}{unit}")
}
# Actual, forward estimate, final substitute, null, substitute or variable, and a method's number.
_QUALITY = re.compile(r"[AEFNSV][0-9]{0,2}", re.IGNORECASE)
_DIALS = re.compile(r"[0-9]{1,15}(\.[0-9]{0,15})?")
_NO_READINGS = ("100", "500", "550", "900")
_RUNS = pl.Schema(
    {LINE: pl.Int64, "meter": pl.String, "register": pl.String, "unit": pl.String}
    | {"date": pl.String, "updated": pl.String, "quality": pl.String, "usage": pl.String}
    | {"first": pl.Int64, "length_ms": pl.Int64}
)
_READS = pl.Schema(
    {LINE: pl.Int64}
    | dict.fromkeys(("meter", "register", "unit", "start", "end", "updated"), pl.String)
    | {"quality": pl.String, "usage": pl.String}
)


class _FlawedError(Exception):
    """A record is unusable. The message says why."""


class _Channel(NamedTuple):
    """A 200 record."""

    nmi: str
    suffix: str
    unit: str
    intervals: int  # in a day


@dataclass
class _Day:
    """A 300 record, and the quality of each interval as the 400 records after it give it."""

    line: int
    text: str
    channel: _Channel
    date_text: str
    values: list[str]
    quality: str
    updated: str | None
    events: list[tuple[int, int, str]] = field(default_factory=list)  # first, last and quality

    def runs(self) -> Iterator[tuple[int, int, str]]:
        """Runs of one quality, as slices of `values`."""
        if not self.events:
            yield 0, len(self.values), self.quality
            return
        flags = [self.quality] * len(self.values)
        for first, last, quality in self.events:
            flags[first - 1 : last] = quality * (last - first + 1)
        for run in re.finditer(r"(.)\1*", "".join(flags)):
            yield run.start(), run.end(), run[1]


def recognises(content: Content) -> bool:
    """Distributors' downloads for customers often lack the 100 record."""
    top = "\n".join(content.top_lines).replace('"', "").replace(" ", "")
    header, channel = r"100[,;\t]NEM1[23]\b", r"200([,;\t])\w{10,11}\1.*\n300\1[0-9]{8}\1"
    return bool(re.search(f"^(?:{header}|{channel})", top, re.IGNORECASE | re.MULTILINE))


def sheets(content: Content) -> Iterator[Sheet]:
    records = _Records()
    for block in content.blocks():
        records.add(block)
        yield from records.take(content.name)
    records.close_day()
    if records.is_open:
        raise BadInputError(
            f"{content.name} has a 100 record and no 900 record after it, so it is cut short. "
            "To read what it has, add the line 900 at its end"
        )
    yield from records.take(content.name)


class _Records:
    """Parses a file's lines in order, since a record depends on those above it."""

    def __init__(self) -> None:
        self.is_open = False
        self._channel: _Channel | str = "no 200 record stands above this one"  # or what is wrong
        self._day: _Day | None = None
        self._runs: list[tuple[object, ...]] = []
        self._reads: list[tuple[object, ...]] = []
        self._flaws: list[Flaw] = []

    def add(self, block: Block) -> None:
        for line, text in enumerate(block.text.split("\n"), block.first_line):
            plain = text.replace('"', "").replace(" ", "")
            # A spreadsheet may have saved it again with semicolons, and then decimal commas.
            separator = plain[3] if plain[3:4] in (";", "\t") else ","
            cells = (plain if separator == "," else plain.replace(",", ".")).split(separator)
            try:
                if cells[0] != "400" and plain.strip(",;\t\x1a"):
                    self.close_day()
                self._add_record(line, text, cells)
            except _FlawedError as flaw:
                self._flaws.append(Flaw(line, Reason.UNREADABLE, flaw.args[0], text))

    def _add_record(self, line: int, text: str, cells: list[str]) -> None:
        kind = cells[0]
        if kind == "250":
            self._reads.append((line, *_accumulation(cells)))
        elif kind == "300":
            if isinstance(self._channel, str):
                raise _FlawedError(self._channel)
            self._day = _day(line, text, cells, self._channel)
        elif kind == "400":
            self._add_event(cells)
        elif kind == "200":
            self._channel = f"the 200 record on line {line} cannot be used"
            self._channel = _channel(cells)
        elif kind in _NO_READINGS:
            self.is_open = kind == "100" or (self.is_open and kind != "900")
        elif "".join(cells).strip(",;.\t\x1a"):
            # This may be a damaged 200 record. The days below it would then be another meter's.
            if 5 <= sum(map(bool, cells)) <= 10:
                self._channel = f"line {line} is unreadable, so this day's meter is in doubt"
            raise _FlawedError("the line is not a NEM12 or NEM13 record")

    def _add_event(self, cells: Sequence[str]) -> None:
        if not self._day:
            raise _FlawedError("no usable 300 record stands above this 400 record")
        first, last, quality = [*cells, "", "", ""][1:4]
        count = len(self._day.values)
        if not (_is_count(first) and _is_count(last) and 1 <= int(first) <= int(last) <= count):
            raise _FlawedError(f"a 400 record must name intervals from 1 to {count}")
        if not _QUALITY.fullmatch(quality):
            raise _FlawedError(f"{quality[:20]!r} is not a quality flag")
        self._day.events.append((int(first), int(last), quality[0].upper()))

    def close_day(self) -> None:
        day, self._day = self._day, None
        if not day:
            return
        nmi, suffix, unit, intervals = day.channel
        nulls = []
        for first, end, quality in day.runs():
            if quality == "N":  # its zeros are no measurements
                nulls.append(f"{first + 1} to {end}")
            else:
                usage = ",".join(day.values[first:end])
                row = (day.line, nmi, suffix, unit, day.date_text, day.updated, quality, usage)
                self._runs.append((*row, first, DAY_MS // intervals))
        if nulls:
            detail = f"{nmi[:20]} {suffix[:20]} has null data in intervals {', '.join(nulls)}"
            self._flaws.append(Flaw(day.line, Reason.MISSING_FIELD, detail, day.text))

    def take(self, name: str) -> Iterator[Sheet]:
        days = _intervals(pl.DataFrame(self._runs, _RUNS, orient="row"))
        reads = pl.DataFrame(self._reads, _READS, orient="row")
        reads = reads.with_columns(_market_time_ms(pl.col(key)) for key in ("start", "end"))
        flaws, self._runs, self._reads, self._flaws = self._flaws, [], [], []
        rows = pl.concat(map(_readings, (days, _with_receipt(reads, pl.col("end")))))
        yield keyed_sheet(name, rows, sorted(flaws), "nem")


def _is_count(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 9


def _is_date(text: str) -> bool:
    with suppress(ValueError):
        return _is_count(text) and len(text) == 8 and bool(date.fromisoformat(text))
    return False


def _unit(text: str) -> str:
    if text.lower() not in _UNITS:
        raise _FlawedError(f"the unit {text[:20]!r} does not add up to consumption")
    return _UNITS[text.lower()]


def _channel(cells: Sequence[str]) -> _Channel:
    if len(cells) < 9:
        raise _FlawedError(f"a 200 record has 10 fields, and this has {len(cells)}")
    minutes = int(cells[8]) if _is_count(cells[8]) else 0
    if not minutes or DAY_MS % (minutes * MINUTE_MS):
        raise _FlawedError(f"{cells[8][:20]!r} is not an interval length such as 5, 15 or 30")
    return _Channel(cells[1], cells[4] or cells[3], _unit(cells[7]), DAY_MS // MINUTE_MS // minutes)


def _day(line: int, text: str, cells: list[str], channel: _Channel) -> _Day:
    end = 2 + channel.intervals
    if len(cells) <= end or not _QUALITY.fullmatch(cells[end]):
        raise _FlawedError(f"the day must have {channel.intervals} values and then a quality flag")
    if not _is_date(cells[1]):
        raise _FlawedError(f"{cells[1][:20]!r} is not a date such as 20250303")
    # A reason's description is free text, so commas in it can move the update time on.
    updated = next((cell for cell in cells[end + 3 :] if len(cell) >= 12 and cell.isdigit()), None)
    return _Day(line, text, channel, cells[1], cells[2:end], cells[end][0].upper(), updated)


def _accumulation(cells: Sequence[str]) -> tuple[str | None, ...]:
    """Read a 250 record as the interval between its two reads.

    Its stated quantity is used if it has one, since that allows for a multiplier and a rollover.
    """
    if len(cells) < 20:
        raise _FlawedError(f"a 250 record has 23 fields, and this has {len(cells)}")
    if not (_QUALITY.fullmatch(cells[10]) and _QUALITY.fullmatch(cells[15])):
        raise _FlawedError("each of the two reads must have a quality flag")
    previous, quality = cells[10][0].upper(), cells[15][0].upper()
    quality = "S" if quality == "A" and previous != "A" else quality
    # What flows into the grid, in the direction I, has a negative quantity.
    usage = cells[18] or "-" * (cells[7].upper() == "I") + _advance(cells[8], cells[13])
    updated = cells[21] if len(cells) > 21 else None
    return (
        cells[1],
        cells[4] or cells[3],
        _unit(cells[19]),
        cells[9],
        cells[14],
        updated,
        quality,
        usage,
    )


def _advance(previous: str, current: str) -> str:
    """The difference of two reads. Their length gives the dials: from 99950 to 00070 is 120."""
    if not (_DIALS.fullmatch(previous) and _DIALS.fullmatch(current)):
        raise _FlawedError("the record has neither a quantity nor two reads")
    advance, modulus = Decimal(current) - Decimal(previous), 10 ** len(previous.partition(".")[0])
    if -modulus < 2 * advance < 0:
        raise _FlawedError(
            "the record has no quantity, and its read falls by too little to roll over"
        )
    return str(advance + modulus * (advance < 0))


def _market_time_ms(text: pl.Expr) -> pl.Expr:
    """From a date of 8 digits, or a time of 12 or 14."""
    digits = pl.when(text.str.contains("^(?:[0-9]{8}|[0-9]{12}|[0-9]{14})$")).then(text)
    clock = digits.str.pad_end(14, "0").str.to_datetime(
        "%Y%m%d%H%M%S", time_unit="ms", strict=False
    )
    return clock.to_physical() - _MARKET_OFFSET_MS


def _with_receipt(rows: pl.DataFrame, earliest_ms: pl.Expr) -> pl.DataFrame:
    """Add `received_at`: the update time, but not before `earliest_ms`.

    A forward estimate is made before its time, and would otherwise be rejected as `future`.
    """
    updated_ms = _market_time_ms(pl.col("updated"))
    return rows.with_columns(received_at=updated_ms.clip(lower_bound=earliest_ms))


def _intervals(runs: pl.DataFrame) -> pl.DataFrame:
    usage, length_ms = pl.col("usage"), pl.col("length_ms")
    days = runs.with_columns(usage.str.split(","), day_ms=_market_time_ms(pl.col("date")))
    return (
        _with_receipt(days, pl.col("day_ms"))
        .drop("date", "updated")
        .with_columns(number=pl.int_ranges("first", pl.col("first") + usage.list.len()))
        .explode("usage", "number")
        .with_columns(start=pl.col("day_ms") + pl.col("number") * length_ms)
        .with_columns(end=pl.col("start") + length_ms)
    )


def _readings(rows: pl.DataFrame) -> pl.DataFrame:
    def unless(quality: str) -> pl.Expr:
        return pl.when(pl.col("quality") == quality).then(pl.lit("no")).otherwise(pl.lit("yes"))

    return rows.select(
        *(LINE, "meter", "register", "unit", "start", "end", "usage", "received_at"),
        estimated=unless("A"),
        replaces=unless("E"),  # a substitute corrects actual data, but a forward estimate cannot
        commodity=pl.lit("electricity"),
    )
