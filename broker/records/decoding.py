"""Splits a fetch from the readings topic into readings, facts, ticks and dead letters.

Every record ends up in exactly one of these, or is counted as another topology's copy.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from meterstream.broker.fetched import Fetched, Record, records_at
from meterstream.broker.records.input import stated_time
from meterstream.broker.records.other_records import OtherRecords, is_foreign, place_prefix, quoted
from meterstream.broker.records.reading_times import fill_dates
from meterstream.broker.records.usage import UsageKind, complete_intervals
from meterstream.broker.routing import Routing
from meterstream.broker.wire.parsing import Parser
from meterstream.metering.amounts import INDEX_LIMIT_MICRO, micro_from_text
from meterstream.metering.calendar import BEGINNING_MS, Calendar
from meterstream.metering.computation.columns import Texts
from meterstream.metering.computation.numbering import TextNumbers
from meterstream.metering.core.records import NO_NUMBER, Event
from meterstream.metering.core.transposed import Transposed
from meterstream.metering.event_time.watermark import Tick
from meterstream.metering.inputs import (
    NAME_LIMIT,
    READINGS,
    REJECTED,
    SERIES,
    Reason,
    commodity_name,
    conform,
)
from meterstream.metering.intervals import INTERVAL_DETAILS
from meterstream.metering.native import Numbers
from meterstream.metering.screening import as_rejected, date_problems, index_problem, reason_texts
from meterstream.metering.units import canonical, summed_unit

LOGGED_READINGS = pl.Schema(READINGS | {"offset": pl.Int64(), "timestamp_ms": pl.Int64()})
LOGGED_REJECTED = pl.Schema(REJECTED | {"offset": pl.Int64()})

_NAMES = pl.Schema(dict.fromkeys(SERIES, pl.String()))
_NO_DEAD_LETTERS = LOGGED_REJECTED.to_frame()
_BLANK_UNIT, _FOREIGN_COPY = -1, -2
_NEEDS = "a reading needs `unit`, and `at` or `period`"
_USAGE_NEEDS = "usage needs `unit`, and `period` or two of `start`, `end` and `interval` (as 15min)"


class _Name(NamedTuple):
    """The fields that a meter's records repeat. The parser numbers each distinct combination."""

    meter: str
    register: str
    unit: str
    region: str
    amount: str  # the number of the field that holds it, if more fields follow
    copy_tag: str = ""
    commodity: str = ""
    interval: str | None = None  # None for an index


@dataclass(frozen=True)
class Decoded:
    """A fetch as frames, for everything but a worker. Each part ascends by offset."""

    readings: pl.DataFrame  # LOGGED_READINGS, screened
    facts: pl.DataFrame  # STATED_FACTS
    ticks: list[Tick]
    dead_letters: pl.DataFrame  # LOGGED_REJECTED
    foreign_copies: int = 0


@dataclass(frozen=True)
class Parsed:
    """A fetch with its readings as arrays of integers, for a worker."""

    readings: Transposed  # their `series` numbers a `Decoder.name`, and their `unit` is 0
    timestamps_ms: Numbers  # one for each reading
    facts: pl.DataFrame
    ticks: list[Tick]
    dead_letters: pl.DataFrame
    foreign_copies: Numbers  # the offsets of those that were forwarded for another topology
    offsets: Numbers  # of all records


def decode(
    records: Sequence[Record], partition: int, calendar: Calendar, routing: Routing | None = None
) -> Decoded:
    """Decode records as the topology of `routing` would.

    With no `routing`, forwarded copies of readings are skipped. Copies of facts are kept, since
    their offset breaks a tie between two facts.
    """
    return Decoder(partition, calendar, TextNumbers(), routing).decode(records)


class Decoder:
    """Each record's result depends on that record alone, never on the rest of its fetch."""

    def __init__(
        self, partition: int, calendar: Calendar, texts: TextNumbers, routing: Routing | None
    ) -> None:
        self._partition, self._calendar, self._texts = partition, calendar, texts
        self._parser, self._routing = Parser(), routing
        # For each name: the numbers of its region, commodity and usage kind. A negative region
        # marks a name whose readings are not used.
        self._labels = np.zeros((3, 0), np.int64)
        self._usage_kinds: dict[UsageKind, int] = {}  # from 1
        self._named = _NAMES.to_frame()  # those that `decode` has met

    @property
    def names(self) -> int:
        """How many distinct names it has seen."""
        return int(self._labels.shape[1])

    def name(self, number: int) -> tuple[str, str, str]:
        """A meter, a register and a canonical unit."""
        name = _Name(*self._parser.name(number))
        unit = canonical(name.unit)
        return name.meter, name.register, (name.interval is not None and summed_unit(unit)) or unit

    def decode(self, records: Sequence[Record]) -> Decoded:
        parsed = self.parse(records)
        if new := range(len(self._named), self.names):
            self._named = pl.concat([self._named, self._name_frame(new)], rechunk=True)
        readings = self.frame(parsed.readings).with_columns(timestamp_ms=parsed.timestamps_ms)
        others = (parsed.facts, parsed.ticks, parsed.dead_letters, len(parsed.foreign_copies))
        return Decoded(conform(readings, LOGGED_READINGS), *others)

    def parse(self, records: Sequence[Record]) -> Parsed:
        parser, others = self._parser, OtherRecords(self._partition, self._calendar, self._routing)
        batches = records.batches if isinstance(records, Fetched) else [records]
        readings, times, offsets = parser.parse(batches)
        for place in parser.others:
            others.parse(records[place])
        facts, dead_letters = others.checked_facts(), _NO_DEAD_LETTERS
        self._note_new_names()
        readings["region"] = regions = self._labels[0][readings["series"]]
        if self._labels[1].any():
            readings["commodity"] = self._labels[1][readings["series"]]
        foreign = np.append(readings["offset"][regions == _FOREIGN_COPY], others.foreign_copies)
        readings, timestamps_ms, refused = self._screened(readings, times, records)
        if others.dead_letters or len(refused):
            unparsed = pl.DataFrame(others.dead_letters, LOGGED_REJECTED)
            dead_letters = pl.concat([unparsed, refused]).sort("offset")
        return Parsed(
            readings, timestamps_ms, facts, others.ticks, dead_letters, np.sort(foreign), offsets
        )

    def frame(self, readings: Transposed) -> pl.DataFrame:
        """Readings whose `series` numbers a `name`, as `READINGS` with their `offset`."""
        if len(self._named) == self.names:
            named = self._named[readings["series"]]
        else:  # a worker does this only for rejected readings, so it keeps no frame of all names
            used, names = np.unique(readings["series"], return_inverse=True)
            named = self._name_frame(used.tolist())[names]
        numbers: tuple[str, ...] = (
            "at_ms",
            "index_micro",
            "received_ms",
            "origin_number",
            "offset",
            "estimated",
        )
        numbers += ("start_ms", "replaces")
        rows = named.with_columns(
            *(pl.Series(name, readings[name]) for name in numbers),
            region=Texts(np.maximum(readings["region"], 0), self._texts.texts).series(),
            commodity=Texts(readings["commodity"], self._texts.texts).series(),
            origin_prefix=Texts(readings["origin_prefix"], self._texts.texts).series(),
            removed=readings["event"] == Event.REMOVED,
            installed=readings["event"] == Event.INSTALLED,
        )
        return rows.with_columns(
            pl.col("received_ms").replace(BEGINNING_MS, None),
            pl.col("origin_number").replace(NO_NUMBER, None),
            pl.col("start_ms").replace(0, None),
            pl.col("estimated", "replaces").cast(pl.Boolean),
        )

    def _name_frame(self, names: Iterable[int]) -> pl.DataFrame:
        return pl.DataFrame(list(map(self.name, names)), _NAMES, orient="row")

    def _screened(
        self, readings: Transposed, times: Transposed, records: Sequence[Record]
    ) -> tuple[Transposed, Numbers, pl.DataFrame]:
        """Resolve the times and origins that the parser left as text, and reject bad readings."""
        if not len(readings):
            return readings, np.zeros(0, np.int64), _NO_DEAD_LETTERS
        texts, timestamps_ms = self._parser.texts(), times["timestamp_ms"]
        start_ms, unread = fill_dates(readings, times, texts, self._calendar)
        self._fill_origins(readings, texts)
        regions, stated_micro = readings["region"], self._fill_odd_indexes(readings, texts)
        kinds = self._labels[2][readings["series"]] if self._usage_kinds else np.zeros(1, np.int64)
        unusable = complete_intervals(readings, kinds, list(self._usage_kinds), self._calendar)
        if self._usage_kinds:
            start_ms = np.where(kinds, readings["start_ms"], start_ms)
        readings["start_ms"] = np.where(kinds, start_ms, 0) if self._usage_kinds else 0
        problems = date_problems(
            start_ms, readings["at_ms"], readings["received_ms"], timestamps_ms
        )
        is_bad = (unread > 0) | (unusable > 0) | (problems > 0) | (regions < 0)
        if stated_micro is not None:
            index_micro = readings["index_micro"]
            is_bad |= (kinds == 0) & ((index_micro < 0) | (index_micro >= INDEX_LIMIT_MICRO))
        if not is_bad.any():
            return readings, timestamps_ms, _NO_DEAD_LETTERS
        refused = _NO_DEAD_LETTERS
        if (is_refused := is_bad & (regions != _FOREIGN_COPY)).any():
            rows = self.frame(readings.compress(is_refused)).with_columns(
                pl.col("at_ms").replace(BEGINNING_MS, None),
                is_usage=np.broadcast_to(kinds > 0, len(readings))[is_refused],
                unread=reason_texts(unread[is_refused]),
                unusable=reason_texts(unusable[is_refused]),
                reason=reason_texts(problems[is_refused]),
            )
            refused = self._refused(rows, stated_micro, records)
        return readings.compress(~is_bad), timestamps_ms[~is_bad], refused

    def _note_new_names(self) -> None:
        names = (_Name(*self._parser.name(n)) for n in range(self.names, self._parser.names()))
        if labels := list(map(self._labels_of, names)):
            self._labels = np.hstack([self._labels, np.array(labels).T])

    def _labels_of(self, name: _Name) -> tuple[int, int, int]:
        if is_foreign(name.copy_tag, self._routing):
            return _FOREIGN_COPY, 0, 0
        unit, kind, kinds = canonical(name.unit), 0, self._usage_kinds
        if name.interval is not None:
            usage = UsageKind.of(name.interval, is_rate=bool(summed_unit(unit)))
            kind = kinds.setdefault(usage, len(kinds) + 1)
        region = self._texts.number(name.region or None) if unit else _BLANK_UNIT
        return region, self._texts.number(commodity_name(name.commodity) or None), kind

    def _fill_origins(self, readings: Transposed, texts: list[str | None]) -> None:
        """A reading that states no origin gets its partition and offset as one."""
        places, numbers = readings["origin_prefix"], np.zeros(len(texts), np.int64)
        np.copyto(readings["origin_number"], readings["offset"], where=places == 0)
        for place in np.flatnonzero(np.bincount(places)).tolist() if places.any() else [0]:
            numbers[place] = self._texts.number(
                texts[place] if place else place_prefix(self._partition)
            )
        readings["origin_prefix"] = numbers[places]

    def _fill_odd_indexes(
        self, readings: Transposed, texts: list[str | None]
    ) -> pl.DataFrame | None:
        """Convert the indexes that are not plain digits, such as 1e3, capped at the limit.

        Return the uncapped values by offset, for the rejection's text.
        """
        if not len(self._parser.odd_indexes()):
            return None
        offsets, places = self._parser.odd_indexes().T.copy()
        micro = pl.select(micro_from_text(pl.lit(Texts(places, texts).series()))).to_series()
        capped = micro.clip(-INDEX_LIMIT_MICRO, INDEX_LIMIT_MICRO).fill_null(INDEX_LIMIT_MICRO)
        odd = readings["offset"].searchsorted(offsets)
        readings["index_micro"][odd] = capped.cast(pl.Int64).to_numpy()
        return pl.DataFrame({"offset": offsets, "index_micro": micro})

    def _refused(
        self, rows: pl.DataFrame, stated_micro: pl.DataFrame | None, records: Sequence[Record]
    ) -> pl.DataFrame:
        rows = rows.cast({"index_micro": pl.Int128})
        if stated_micro is not None:
            stated_micro = stated_micro.join(rows.filter("is_usage"), on="offset", how="anti")
            rows = rows.update(stated_micro, on="offset", include_nulls=True)
        is_blank = pl.when(pl.col("unit") == "").then(pl.lit(Reason.MISSING_FIELD.value))
        of_index = pl.when(~pl.col("is_usage")).then(index_problem(pl.col("index_micro")))
        rows = rows.with_columns(
            reason=pl.coalesce(is_blank, "unread", of_index, "unusable", "reason")
        )
        values = [record.value or b"" for record in records_at(records, rows["offset"])]
        stated_at = pl.Series(map(stated_time, values), dtype=pl.String).str.head(NAME_LIMIT)
        lacks_field = pl.col("reason") == Reason.MISSING_FIELD.value
        return as_rejected(rows, self._calendar).with_columns(
            at=pl.col("at").fill_null(stated_at),
            detail=pl.when(lacks_field)
            .then(pl.when(rows["is_usage"]).then(pl.lit(_USAGE_NEEDS)).otherwise(pl.lit(_NEEDS)))
            .when(rows["unread"].is_null())
            .then(rows["unusable"].replace({r.value: d for r, d in INTERVAL_DETAILS.items()})),
            record=pl.Series(map(quoted, values)),
            offset=rows["offset"],
        )
