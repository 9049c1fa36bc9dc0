"""Puts what release 0.1 stored where a test can use it."""

import json
import lzma
import time
from dataclasses import dataclass

from msgspec.structs import replace
from rocksdict import Options, Rdict

from tests.released import kafka, stored
from tests.released.district import TIMEZONE

# What a worker must be given to go on with the loaded topology.
WORKER_SETTINGS = f"--window day --timezone {TIMEZONE}"

_POSITION, _SYNC = b"#position", b"~sync"


@dataclass(frozen=True)
class LoadedTopology:
    address: str
    name: str
    topics: dict[str, stored.Topic]  # as they were loaded

    def unpack_state(self, folder):
        """Make `folder` the `--state` of the worker that wrote the topics."""
        stored.unpack("topology", folder / self.name, leaving_out=stored.TOPICS_FILE)
        for current in folder.glob(f"{self.name}/**/CURRENT"):  # each RocksDB has one
            _adapt_store(current.parent, self.name)
        return folder

    def delete_readings(self, before):
        """Delete the readings topic up to that Kafka timestamp, and return the new starts."""
        starts = [
            next(
                (r.offset for r in partition.records if r.timestamp_ms >= before.timestamp() * 1e3),
                partition.end_offset,
            )
            for partition in self.topics["readings"].partitions
        ]
        kafka.delete_records(self.address, f"{self.name}-readings", starts)
        return starts

    def dump(self, *suffixes):
        """The topics as they are now: all of them, or those such as `consumption`."""
        return kafka.dump_topics(self.address, self.name, suffixes)


def load_topology(address, name):
    """Create the topics and the group's offsets, under a name that is not in use."""
    topics = stored.read_topics()
    for topic in topics.values():
        for partition in topic.partitions:
            partition.records = [
                replace(record, value=_renamed(record.value, name))
                if record.key == _POSITION
                else record
                for record in partition.records
            ]
    kafka.restore_topics(address, name, topics)
    return LoadedTopology(address, name, topics)


def unpack_lake(folder):
    return stored.unpack("lake", folder)


def unpack_results(folder):
    """The three input files, and `batch`'s results in the folders `csv` and `parquet`."""
    return stored.unpack("results", folder)


def load_database(database):
    """Fill a `Database` whose schema does not exist yet."""
    sql = lzma.decompress((stored.FOLDER / "database.sql.xz").read_bytes()).decode()
    with database.connect() as session:
        session.execute(sql.replace(stored.SCHEMA, database.schema))
    return database


def _renamed(position, name):
    """A position names its source topic. Nothing else in the state holds the topology's name."""
    return position.replace(f'"{stored.NAME}-'.encode(), f'"{name}-'.encode())


def _adapt_store(path, name):
    store = Rdict(str(path), Options(raw_mode=True))
    try:
        if position := store.get(_POSITION):
            store[_POSITION] = _renamed(position, name)
        # A worker discards a store that was last in step with its changelog over 12 hours ago.
        if sync := store.get(_SYNC):
            store[_SYNC] = json.dumps([json.loads(sync)[0], time.time()]).encode()
    finally:
        store.close()
