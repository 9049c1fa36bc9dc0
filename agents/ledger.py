"""The meter agent's work on one partition: records in, outputs and table writes out. No I/O."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence

import msgspec
import polars as pl

from meterstream.agents.lateness import news_among, reading_is_too_late
from meterstream.agents.settling import Revision, Settling
from meterstream.broker.decoding import Decoded, decode, place_prefix, quoted
from meterstream.broker.fetched import Record, count_before, record_at
from meterstream.broker.progress import Figures, Status, Subtotal, TotalKey
from meterstream.broker.row_records import LATE, fact_rows, row_parcels, withdrawal_parcels
from meterstream.broker.sending import Parcel, partition_of
from meterstream.broker.source_records import with_origin
from meterstream.broker.topics import Role
from meterstream.metering.calendar import BEGINNING_MS
from meterstream.metering.changes import change_in, growth_in_totals
from meterstream.metering.inputs import REJECTED, SERIES, Fact, conform
from meterstream.metering.lateness import count_arrivals, summed
from meterstream.metering.results import as_text
from meterstream.metering.screening import as_rejected
from meterstream.metering.settings import Settings
from meterstream.metering.watermark import Passage, Settlement, newest_cut_ms
from meterstream.tables.last_index import LastIndex
from meterstream.tables.table import Table
from meterstream.tables.windows import Windows


class Ledger:
    """After `step` the tables' writes must be committed, or the ledger thrown away."""

    def __init__(
        self, tables: Mapping[Role, Table], partition: int, partitions: int, settings: Settings
    ) -> None:
        self._partition, self._partitions, self._settings = partition, partitions, settings
        blank = Status(partition=partition, options=settings.options())
        self._windows = Windows(tables[Role.WINDOWS_CHANGELOG], settings.calendar, blank)
        self._last_index = LastIndex(tables[Role.LAST_INDEX_CHANGELOG])
        self.head = self._windows.head
        self._records: Sequence[Record] = ()
        self._outputs: list[Parcel] = []

    def step(self, records: Sequence[Record]) -> list[Parcel]:
        """Take in the partition's next records, and return what is to be published."""
        self._records, self._outputs = records, []
        decoded, forwarded = self._route(decode(records, self._partition, self._settings.calendar))
        head = self.head
        passage = Passage(
            decoded.readings, decoded.ticks, head.clock_ms, head.status.closed_ms, self._settings
        )
        dated = pl.concat(
            [
                decoded.readings.select("offset", "at_ms"),
                decoded.facts.select("offset", at_ms="valid_from_ms"),
            ]
        )
        start = records[0].offset
        for point in passage.settlements(dated):
            self._admit(decoded, forwarded, passage, range(start, point.offset))
            self._settle(point)
            start = point.offset
        self._admit(decoded, forwarded, passage, range(start, records[-1].offset + 1))
        head.clock_ms = passage.clock_ms
        self._windows.flush()
        self._last_index.flush()
        outputs, self._records, self._outputs = self._outputs, (), []
        return outputs

    def accept_loss(self, last_known: Status | None) -> None:
        """Go on without carries. Nothing that was closed can be replayed, so it must stand."""
        head = self.head
        if head.status.settled_offset == 0 and last_known:
            head.status, head.counts = last_known, msgspec.structs.replace(last_known.counts)
            head.clock_ms = last_known.clock_ms
        if head.status.closed_ms != BEGINNING_MS:
            head.lost_until_ms = newest_cut_ms(head.status.closed_ms, self._settings)
            self._windows.forget_readings(head.lost_until_ms)
        head.revisions_waiting = True

    def _route(self, decoded: Decoded) -> tuple[Decoded, list[int]]:
        """Number the readings' series, and forward the records of other partitions' meters."""
        readings, facts = self._windows.number(decoded.readings), decoded.facts
        if not readings["series"].has_nulls() and facts.is_empty():
            return Decoded(readings, facts, decoded.ticks, decoded.set_aside), []
        unknown = readings.filter(pl.col("series").is_null())
        meters = pl.concat([unknown["meter"], facts["meter"]]).unique()
        homes = {meter: partition_of(meter, self._partitions) for meter in meters}
        away = {meter: home for meter, home in homes.items() if home != self._partition}
        is_away = pl.col("meter").is_in(list(away))
        strays = pl.concat(
            rows.filter(is_away).select("offset", "meter") for rows in (unknown, facts)
        )
        strays = strays.unique().sort("offset")
        self._forward(
            strays.select(
                "offset", home=pl.col("meter").replace_strict(away, return_dtype=pl.Int64)
            )
        )
        self._windows.enrol(unknown.filter(~is_away).select(SERIES).unique(maintain_order=True))
        readings = self._windows.number(readings.filter(~is_away))
        routed = Decoded(readings, facts.filter(~is_away), decoded.ticks, decoded.set_aside)
        return routed, strays["offset"].to_list()

    def _forward(self, strays: pl.DataFrame) -> None:
        prefix = place_prefix(self._partition)
        for (home,), some in strays.group_by("home"):
            records = [record_at(self._records, offset) for offset in some["offset"]]
            values = [with_origin(r.value or b"", f"{prefix}{r.offset}") for r in records]
            keys, timestamps_ms = [r.key for r in records], [r.timestamp for r in records]
            self._outputs.append(Parcel(Role.READINGS, home, keys, values, timestamps_ms))

    def _admit(
        self, decoded: Decoded, forwarded: Sequence[int], passage: Passage, offsets: range
    ) -> None:
        counts = self.head.counts
        first, end = (count_before(self._records, o) for o in (offsets.start, offsets.stop))
        counts.records += end - first
        counts.ticks += sum(tick.offset in offsets for tick in decoded.ticks)
        counts.forwarded += bisect_left(forwarded, offsets.stop) - bisect_left(
            forwarded, offsets.start
        )
        if len(set_aside := _within(decoded.set_aside, offsets)):
            counts.set_aside += len(set_aside)
            rows = set_aside.select(*REJECTED, revision="offset")
            self._outputs += row_parcels(Role.REJECTED, self._partition, rows, "revision")
        if len(readings := _within(decoded.readings, offsets)):
            self._admit_readings(readings, passage)
        if len(facts := _within(decoded.facts, offsets)):
            self._admit_facts(facts)

    def _admit_readings(self, readings: pl.DataFrame, passage: Passage) -> None:
        head = self.head
        at_ms, clocks_ms = readings.select("at_ms", clock_ms=passage.clock_at(pl.col("offset")))
        arrivals = count_arrivals(at_ms, clocks_ms, self._settings)
        head.counts.lateness = summed(head.counts.lateness, arrivals)
        if self._settings.late == "drop":
            is_late = readings.select(
                pl.col("at_ms") <= passage.closed_ms(pl.col("offset"))
            ).to_series()
        else:
            is_late = reading_is_too_late(readings, self._windows, self._last_index)
        if is_late.any():
            late, readings = readings.filter(is_late), readings.filter(~is_late)
            head.counts.too_late += len(late)
            rows = as_rejected(late, self._settings.calendar)
            self._report_late(rows.with_columns(late["offset"], what=pl.lit("reading")))
        if len(readings):
            self._windows.hold(readings)
            earliest_ms, newest_ms = readings.select(pl.min("at_ms"), last=pl.max("at_ms")).row(0)
            head.newest_ms = max(head.newest_ms, newest_ms)
            head.revisions_waiting |= earliest_ms <= head.status.published_ms

    def _admit_facts(self, facts: pl.DataFrame) -> None:
        news = news_among(facts, self._windows, self._last_index)
        self._last_index.state(news)
        self.head.counts.facts += facts["offset"].n_unique()
        self.head.revisions_waiting |= not news.is_empty()
        rows = fact_rows(news, self._settings.calendar)
        self._outputs += row_parcels(Role.FACTS, self._partition, rows, "offset")
        late = as_text(rows.drop_nulls("applies_from")).with_columns(
            what="fact",
            at="valid_from",
            applied_from=pl.when(pl.col("fact") != Fact.RULING).then("applies_from"),
            origin=place_prefix(self._partition) + pl.col("offset").cast(pl.String),
        )
        self._report_late(late)

    def _report_late(self, rows: pl.DataFrame) -> None:
        texts = pl.Series(
            [quoted(record_at(self._records, o).value) for o in rows["offset"]], dtype=pl.String
        )
        rows = conform(rows.with_columns(partition=self._partition, record=texts), LATE)
        self._outputs += row_parcels(Role.LATE, self._partition, rows, "offset")

    def _settle(self, point: Settlement) -> None:
        subtotals: dict[TotalKey, Figures] = {}
        for revision in Settling(
            self._windows, self._last_index, self._settings, point
        ).revisions():
            self._publish(revision, point.offset)
            for row in growth_in_totals(revision.before, revision.after).iter_rows():
                total = TotalKey(*row[:5])
                subtotals[total] = self._windows.grow_subtotal(total, Figures(*row[5:]))
        status, partition = self.head.status, self._partition
        status.counts = msgspec.structs.replace(self.head.counts)
        keys = [*([partition, *total] for total in subtotals), [partition]]
        values = [*(Subtotal(partition, *subtotal) for subtotal in subtotals.items()), status]
        encode = msgspec.json.encode
        self._outputs.append(
            Parcel(Role.SUBTOTALS, 0, [*map(encode, keys)], [*map(encode, values)])
        )

    def _publish(self, revision: Revision, offset: int) -> None:
        for role in (Role.CONSUMPTION, Role.REJECTED, Role.BREAKS, Role.SILENCES):
            change = change_in(role, revision.before, revision.after)
            self._outputs += withdrawal_parcels(role, self._partition, change.withdrawn, offset)
            self._outputs += row_parcels(role, self._partition, change.written, offset)


def _within(rows: pl.DataFrame, offsets: range) -> pl.DataFrame:
    first, end = (bisect_left(rows["offset"], o) for o in (offsets.start, offsets.stop))
    return rows.slice(first, end - first)
