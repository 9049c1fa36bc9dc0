"""One partition's ledger and the totals agent on real RocksDB, fed without Kafka."""

from collections import defaultdict
from typing import NamedTuple

import polars as pl
from rocksdict import Options, Rdict

from meterstream.agents.adding import Adder
from meterstream.agents.ledger import Ledger
from meterstream.broker.decoding import decode
from meterstream.broker.row_records import output_schemas, read_history
from meterstream.broker.topics import Role
from meterstream.jobs.snapshot import Snapshot
from meterstream.jobs.source import at_home
from meterstream.jobs.verify import expected_of
from meterstream.metering.derived.comparison import differences
from meterstream.tables.table import Sync, Table

NOW_MS = 1_800_000_000_000
TABLES = (Role.WINDOWS_CHANGELOG, Role.LAST_INDEX_CHANGELOG, Role.TOTALS_CHANGELOG)


class Record(NamedTuple):
    offset: int
    value: bytes | None
    key: bytes | None = None
    timestamp: int = NOW_MS
    headers: tuple = ()


class Partition:
    def __init__(self, folder, settings, partitions=1):
        self.settings, self.partitions = settings, partitions
        self.tables = {
            role: Table(Rdict(str(folder / role), Options(raw_mode=True))) for role in TABLES
        }
        self.topics = defaultdict(list)
        self.log = []
        self.reload()

    def reload(self):
        """Forget all that is not in the tables, as a new claim does."""
        self.ledger = Ledger(self.tables, 0, self.partitions, self.settings)
        self.adder = Adder(self.tables, self.partitions, self.settings)

    def feed(self, *values):
        """One fetch."""
        records = [Record(len(self.log) + n, value) for n, value in enumerate(values)]
        self.log += records
        reported = len(self.topics[Role.SUBTOTALS])
        self._commit(self.ledger.step(records))
        if subtotals := self.topics[Role.SUBTOTALS][reported:]:
            self._commit(self.adder.step(subtotals))

    @property
    def status(self):
        return self.ledger.head.status

    def history(self, role):
        return read_history(
            self.topics[role], output_schemas(self.settings.calendar.timezone)[role]
        )

    def snapshot(self):
        rows = {}
        for role in output_schemas("UTC"):
            history = self.history(role).filter(pl.col("revision") <= self._bound(role))
            newest = history.unique("key", keep="last").filter(~pl.col("withdrawn"))
            rows[role] = newest.with_columns(partition=pl.lit(0, pl.Int64))
        return Snapshot(self.adder._totals.progress, rows)

    def differences_from_batch(self):
        """What `verify` would list."""
        if not self.topics[Role.PROGRESS]:
            return []
        snapshot, settled = self.snapshot(), self.log[: self.status.settled_offset]
        logged = at_home(
            [decode(settled, 0, self.settings.calendar)], len(settled), 0, self.partitions
        )
        expected, miscounts = expected_of(logged, snapshot.late, self.status, self.settings)
        return pl.concat([differences(snapshot.results(), expected), miscounts]).rows()

    def _bound(self, role):
        if role is Role.TOTALS:
            return len(self.topics[Role.SUBTOTALS])
        return self.status.settled_offset - (role is Role.LATE)

    def _commit(self, parcels):
        for parcel in parcels:
            topic = self.topics[parcel.role]
            for key, value in zip(parcel.keys, parcel.values, strict=True):
                topic.append(Record(len(topic), value, key, headers=parcel.headers))
        for table in self.tables.values():
            table.apply(table.writes.items(), Sync(0, 0))
            table.writes.clear()
