"""The meter processor: one partition's records in, outputs and table writes out. No I/O."""

from bisect import bisect_left
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace

import msgspec
import numpy as np
import polars as pl

from meterstream.agents.meters.emit import Emitter
from meterstream.agents.meters.intake import Intake, Mispartitioned
from meterstream.agents.meters.loss import OpenRows
from meterstream.agents.meters.too_late import late_readings, with_late_dates
from meterstream.broker.fetched import Record, records_at
from meterstream.broker.outgoing import Outgoing
from meterstream.broker.records.decoding import Parsed
from meterstream.broker.records.other_records import place_prefix, quoted
from meterstream.broker.records.output import LATE, fact_rows, row_records
from meterstream.broker.records.progress import Status
from meterstream.broker.routing import Routing
from meterstream.broker.topics import Role
from meterstream.metering.calendar import BEGINNING_MS
from meterstream.metering.computation.columns import (
    Amounts,
    Columns,
    Instants,
    as_columns,
    as_frame,
)
from meterstream.metering.computation.outputs import Outputs
from meterstream.metering.computation.replay import SnapshotTimes
from meterstream.metering.core.transposed import Transposed
from meterstream.metering.event_time.lateness import count_arrivals, summed
from meterstream.metering.event_time.watermark import Watermarks, event_times_ms
from meterstream.metering.facts import WIDER_SUBJECT, without_repeats
from meterstream.metering.inputs import REJECTED, SERIES, Fact, conform
from meterstream.metering.native import Numbers
from meterstream.metering.results import as_text
from meterstream.metering.settings import Settings
from meterstream.tables.partition import PartitionState
from meterstream.tables.table import Table

# What one commit publishes, and the last record that it covers. None leaves the offset as it is.
Commit = tuple[list[Outgoing], Record | None]

# A record takes some 300 bytes of memory while its step is computed.
MOST_RECORDS_A_STEP = 200_000
_FEW_SERIES = 20_000
# Numbered texts pile up if each record has a new origin. Past this many, the state is reloaded.
_MOST_TEXTS = 200_000


class MeterProcessor:
    def __init__(
        self, tables: Mapping[Role, Table], partition: int, routing: Routing, settings: Settings
    ) -> None:
        self._tables, self._partition, self._routing = tables, partition, routing
        self._settings = settings
        self._load()

    @property
    def most_records(self) -> int:
        """How many records one step may take.

        Each emit judges about 15 readings of every series again, so fewer and longer steps are
        faster. With few series there is memory to spare for steps twice as long.
        """
        return MOST_RECORDS_A_STEP * (2 if len(self.state.series.names) < _FEW_SERIES else 1)

    def step(self, records: Sequence[Record]) -> Iterator[Commit]:
        """Process the partition's next records. Most steps yield only one commit.

        The caller must commit each, with the tables' writes, before it asks for the next.
        """
        state, head = self.state, self.head
        if head.emitting:  # the previous owner was stopped in the middle of an emit
            for outputs in self._emitter.run():
                state.flush()
                yield outputs, None
        # The last outputs are returned, not yielded, so that the parsed records are freed before
        # the commit.
        outputs = yield from self._take_in(records)
        state.flush()
        yield outputs, records[-1]
        remembered = len(state.texts.texts) + self._intake.remembered
        if remembered > _MOST_TEXTS + 4 * len(state.series.names):
            self._load()

    def _take_in(self, records: Sequence[Record]) -> Generator[Commit, None, list[Outgoing]]:
        """Store the records up to each emit point, emit, and go on to the next.

        Yield the commits within a large emit, and return the outputs that are left for the last.
        """
        state, head = self.state, self.head
        parsed, mispartitioned = self._intake.take(records)
        readings = parsed.readings
        times_ms = event_times_ms(readings["at_ms"], readings["received_ms"], parsed.timestamps_ms)
        so_far = (head.watermark_ms, head.status.closed_ms)
        watermarks = Watermarks(readings["offset"], times_ms, parsed.ticks, self._settings, *so_far)
        outputs, start = [], int(parsed.offsets[0])
        for point in watermarks.emit_points():
            outputs += self._admit(
                records, parsed, mispartitioned, watermarks, range(start, point.offset)
            )
            start, taken = point.offset, int(parsed.offsets.searchsorted(point.offset))
            self._emitter.begin(point)
            for emitted in self._emitter.run():
                outputs += emitted
                if head.emitting:
                    state.flush()
                    yield outputs, records[taken - 1] if taken else None
                    outputs = []
        rest = range(start, int(parsed.offsets[-1]) + 1)
        return outputs + self._admit(records, parsed, mispartitioned, watermarks, rest)

    def accept_loss(self, last_known: Status | None, open_rows: OpenRows) -> None:
        """Go on after the state was lost. Closed windows stay as they were published."""
        head = self.head
        if head.status.emitted_offset == 0 and last_known:
            last_known = last_known.under(head.status)
            head.status, head.counts = last_known, msgspec.structs.replace(last_known.counts)
            head.watermark_ms = last_known.watermark_ms
        if head.status.closed_ms != BEGINNING_MS:
            snapshot_times = SnapshotTimes.closed_until(
                head.status.closed_ms, self._settings.calendar, head.expired_ms
            )
            head.lost_until_ms = snapshot_times.newest_ms
            self.state.expire_readings(snapshot_times.newest_ms)
            open_rows.store(self.state.windows)
        head.revisions_waiting = True

    def _load(self) -> None:
        partition, routing, settings = self._partition, self._routing, self._settings
        blank = Status.blank(partition, settings, routing.added_partitions)
        self.state = state = PartitionState(self._tables, settings.calendar, blank)
        self.head, self._emitter = state.head, Emitter(state, settings, routing)
        self._intake = Intake(
            partition, routing, settings.calendar, state.texts, state.series.names.number
        )

    def _admit(
        self,
        records: Sequence[Record],
        parsed: Parsed,
        mispartitioned: Mispartitioned,
        watermarks: Watermarks,
        offsets: range,
    ) -> list[Outgoing]:
        """Count the records in a range of offsets, and store, forward or reject each."""
        counts, forwarded = self.head.counts, _within(mispartitioned.offsets, offsets)
        counts.records += len(parsed.offsets[_within(parsed.offsets, offsets)])
        counts.ticks += sum(tick.offset in offsets for tick in parsed.ticks)
        mispartitioned = replace(
            mispartitioned,
            offsets=mispartitioned.offsets[forwarded],
            partitions=mispartitioned.partitions[forwarded],
        )
        foreign = parsed.foreign_copies[_within(parsed.foreign_copies, offsets)]
        counts.forwarded += len(mispartitioned.offsets) + len(foreign)
        outputs = self._intake.forwarded(records, mispartitioned)
        if len(dead_letters := _rows_within(parsed.dead_letters, offsets)):
            counts.dead_letters += len(dead_letters)
            outputs += self._records(
                Role.REJECTED, dead_letters.select(*REJECTED), dead_letters["offset"]
            )
        if len(readings := parsed.readings.part(_within(parsed.readings["offset"], offsets))):
            outputs += self._admit_readings(readings, watermarks, records)
        if len(facts := _rows_within(parsed.facts, offsets)):
            outputs += self._admit_facts(facts, watermarks, records)
        self.head.watermark_ms = watermarks.watermark.at_one(offsets.stop - 1)
        return outputs

    def _admit_readings(
        self, readings: Transposed, watermarks: Watermarks, records: Sequence[Record]
    ) -> list[Outgoing]:
        head, outputs = self.head, []
        offsets, at_ms = readings["offset"], readings["at_ms"]
        arrivals = count_arrivals(at_ms, watermarks.watermark.at(offsets), self._settings)
        head.counts.lateness = summed(head.counts.lateness, arrivals)
        if self._settings.late == "drop":
            is_late = at_ms <= watermarks.closed.at(offsets)
        else:
            is_late = late_readings(readings, watermarks.horizon(head.expired_ms), self.state)
        if is_late.any():
            head.counts.too_late += int(is_late.sum())
            outputs = self._late_records(self._late_rows(readings.compress(is_late)), records)
            readings, at_ms = readings.compress(~is_late), at_ms[~is_late]
        if len(readings):
            head.unemitted_days_ms = sorted(
                self.state.segments.add(readings) | {*head.unemitted_days_ms}
            )
            self.state.series.note(readings)
            head.newest_ms = max(head.newest_ms, int(at_ms.max()))
            head.revisions_waiting |= bool(at_ms.min() <= head.status.published_ms)
        return outputs

    def _admit_facts(
        self, facts: pl.DataFrame, watermarks: Watermarks, records: Sequence[Record]
    ) -> list[Outgoing]:
        self.head.counts.facts += facts["offset"].n_unique()
        known = self.state.facts.stated.join(facts, on=WIDER_SUBJECT, how="semi", nulls_equal=True)
        added = without_repeats(pl.concat([known, facts])).filter(
            pl.col("offset") >= facts["offset"][0]
        )
        if added.is_empty():
            return []
        added = with_late_dates(added, watermarks.horizon(self.head.expired_ms), self.state)
        self.state.facts.add(added)
        self.head.revisions_waiting = True
        rows = fact_rows(added, self._settings.calendar)
        late = as_text(rows.drop_nulls("applies_from")).with_columns(
            what="fact",
            at="valid_from",
            applied_from=pl.when(pl.col("fact") != Fact.RULING).then("applies_from"),
            origin=place_prefix(self._partition) + pl.col("offset").cast(pl.String),
        )
        routed = self._routing.outputs_of_rows(
            self._partition, rows["meter"].to_list(), np.arange(len(rows))
        )
        outputs = self._late_records(late, records)
        for output in self._routing.outputs(Role.FACTS, self._partition):
            some = rows.filter(routed == output)
            outputs += self._records(Role.FACTS, some, some["offset"], output)
        return outputs

    def _late_rows(self, readings: Transposed) -> pl.DataFrame:
        names, calendar = self.state.series.names, self._settings.calendar
        columns: Columns = {
            **names.columns(readings["series"], readings["unit"]),
            "at": Instants(readings["at_ms"]),
            "index": Amounts.of(readings["index_micro"]),
            "origin": Outputs(names, self.state.texts, calendar).origins(readings.records()),
        }
        schema = dict.fromkeys((*SERIES, "index", "origin"), pl.String) | {
            "at": calendar.zone.dtype
        }
        rows = as_text(as_frame(columns, schema))
        return rows.with_columns(offset=readings["offset"], what=pl.lit("reading"))

    def _late_records(self, rows: pl.DataFrame, records: Sequence[Record]) -> list[Outgoing]:
        texts = pl.Series(
            [quoted(record.value) for record in records_at(records, rows["offset"])],
            dtype=pl.String,
        )
        rows = conform(rows.with_columns(partition=self._partition, record=texts), LATE)
        return self._records(Role.LATE, rows, rows["offset"])

    def _records(
        self, role: Role, rows: pl.DataFrame, offsets: pl.Series, output: int | None = None
    ) -> list[Outgoing]:
        partition = self._partition if output is None else output
        revisions = offsets.to_numpy() + self._routing.revision(0)
        return row_records(
            role, partition, as_columns(rows), revisions, self._settings.calendar.zone
        )


def _within(ascending: Numbers, offsets: range) -> slice:
    return slice(*(bisect_left(ascending, offset) for offset in (offsets.start, offsets.stop)))


def _rows_within(rows: pl.DataFrame, offsets: range) -> pl.DataFrame:
    return rows[_within(rows["offset"].to_numpy(), offsets)] if len(rows) else rows
