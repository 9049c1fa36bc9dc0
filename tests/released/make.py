"""Writes the fixtures with the release that is installed in a virtual environment.

uv run python -m tests.released.make ENVIRONMENT
"""

import argparse
import lzma
import os
import subprocess
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from aiokafka.partitioner import murmur2
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient

from meterstream.broker.embedded import EmbeddedKafka
from tests import postgres
from tests.commands import Shell
from tests.released import district, kafka, stored
from tests.released.district import DAYS, TIMEZONE, day
from tests.released.release import Release

_PARTITIONS = 2
_SOURCES = ("readings", "subtotals")


class Feed:
    """Sends the district's records, each with its time of sending as its Kafka timestamp."""

    def __init__(self, address):
        self._address, self._waiting = address, district.entries()
        self._producer = Producer(kafka.client_options(address) | {"enable.idempotence": True})

    def send_until(self, number):
        while self._waiting and self._waiting[0].sent <= day(number):
            entry = self._waiting.pop(0)
            key = entry.fields["meter"].encode()
            partition = ((murmur2(key) & 0x7FFFFFFF) + entry.is_mispartitioned) % _PARTITIONS
            self.send(partition, entry.value(), entry.sent, key)

    def tick(self, number):
        for partition in range(_PARTITIONS):
            self.send(partition, b'{"record":"tick"}', day(number))

    def send(self, partition, value, sent, key=None):
        timestamp_ms = round(sent.timestamp() * 1000)
        topic = f"{stored.NAME}-readings"
        self._producer.produce(topic, value, key, partition, timestamp=timestamp_ms)

    def flush(self):
        assert self._producer.flush(kafka.LIMIT_S) == 0

    def await_worker(self):
        self.flush()
        # Twice, since one look can see the subtotals from before the last readings' commit.
        kafka.wait_until(lambda: self._is_read() and self._is_read(), "the worker has read all")

    def _is_read(self):
        return all(
            (partition.group_offset or 0) > partition.records[-1].offset
            for topic in kafka.dump_topics(self._address, stored.NAME, _SOURCES).values()
            for partition in topic.partitions
            if partition.records
        )


def make_results(release):
    folder = release.shell.folder / "results"
    folder.mkdir()
    district.write_files(folder)
    inputs = "readings.csv --meters meters.csv --corrections corrections.csv"
    with closing(Shell(folder)) as shell:
        for kind in ("csv", "parquet"):
            line = f"batch {inputs} --window day --timezone {TIMEZONE} --out {kind}"
            Release(release.command, shell).run(f"{line} --out-format {kind}")
            (folder / kind / "report.html").unlink()  # a megabyte, nearly all of it Chart.js
    stored.pack("results", folder)


def make_topology(release, address):
    """The lake and the database follow the topology: on day 50, and at the end."""
    settings = f"--window day --timezone {TIMEZONE} --partitions {_PARTITIONS}"
    worker = release.start(f"worker {settings} --state state --no-ticks")
    admin, feed = AdminClient(kafka.client_options(address)), Feed(address)
    kafka.wait_until(
        lambda: f"{stored.NAME}-subtotals" in admin.list_topics(timeout=kafka.LIMIT_S).topics,
        "the worker has created its topics",
    )
    for number in (10, 20, 30, 33, 43, 50, 60, 67, DAYS + 0.25):
        feed.send_until(number)
        if number == 43:
            feed.send(0, b'{"meter":"spiky","at":"2026-03-1', day(number), b"spiky")
        feed.await_worker()
        if number == 50:
            _night(release)
    feed.tick(DAYS + 0.25)
    feed.await_worker()
    feed.send_until(DAYS + 0.5)  # into the state, but no window closes and no tick follows
    feed.await_worker()
    worker.stop(30)
    feed.send_until(DAYS + 1)  # never read
    feed.flush()
    _night(release)
    state = release.shell.folder / "state" / stored.NAME
    for diary in list(state.rglob("LOG*")):  # RocksDB's diary, which names this machine's paths
        diary.unlink()
    topics = kafka.dump_topics(address, stored.NAME)
    (state / stored.TOPICS_FILE).write_bytes(msgspec.msgpack.encode(topics))
    stored.pack("topology", state)


def pack_lake(folder):
    for commit in folder.glob("*/_delta_log/*.json"):  # a note says where the table was created
        commit.write_text(commit.read_text().replace(str(folder.resolve()), "/lake"))
    stored.pack("lake", folder)


def _night(release):
    for line in ("lake ingest", "lake build", "load --catch-up"):
        release.run(f"{line} --lake lake")


def dump_database(database):
    postgres.query(database, "UPDATE loads SET host = 'localhost'")
    options = [f"--schema={database.schema}", "--no-owner", "--rows-per-insert=1000"]
    dump = subprocess.check_output(
        [postgres._programs() / "pg_dump", *options, database.address],
        env=os.environ | {"PGPASSWORD": database.password},
    )
    # Lines that start with a backslash are for psql alone.
    lines = [line for line in dump.splitlines(keepends=True) if not line.startswith(b"\\")]
    sql = b"".join(lines).replace(database.schema.encode(), stored.SCHEMA.encode())
    (stored.FOLDER / "database.sql.xz").write_bytes(lzma.compress(sql))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", type=Path)
    program = parser.parse_args().environment.absolute() / "bin" / "meterstream"
    with (
        TemporaryDirectory() as folder,
        EmbeddedKafka() as broker,
        postgres.start_postgres() as server,
        closing(Shell(Path(folder))) as shell,
    ):
        database, release = server.fresh(), Release([program], shell)
        shell.environment = postgres.environment(database)
        shell.environment |= {"METERSTREAM_BROKER": broker.address, "METERSTREAM_NAME": stored.NAME}
        make_results(release)
        make_topology(release, broker.address)
        pack_lake(shell.folder / "lake")
        dump_database(database)


if __name__ == "__main__":
    main()
