"""Copies topics out of Kafka and into it, with every offset as it was.

It uses librdkafka, so that it does not change with the code under test.
"""

import time
import uuid
from contextlib import closing
from itertools import zip_longest

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, ConfigSource, NewTopic, OffsetSpec

from tests.released.stored import Partition, Record, Topic

LIMIT_S = 120
# The records' timestamps are fixed. Without these, what Kafka does would depend on today's date.
_TIMELESS = dict.fromkeys(("min.compaction.lag.ms", "message.timestamp.after.max.ms"), str(2**62))


def client_options(address):
    return {"bootstrap.servers": address, "retry.backoff.ms": 10, "log_level": 3}


def wait_until(condition, what):
    deadline_s = time.monotonic() + LIMIT_S
    while not condition():
        if time.monotonic() > deadline_s:
            raise TimeoutError(f"waited {LIMIT_S} s until {what}")
        time.sleep(0.01)


def dump_topics(address, name, suffixes=None):
    """A topology's topics, or some of them, as `stored.read_topics` gives them."""
    admin, prefix = AdminClient(client_options(address)), f"{name}-"
    counts = {
        topic: len(found.partitions)
        for topic, found in sorted(admin.list_topics(timeout=LIMIT_S).topics.items())
        if topic.startswith(prefix) and (not suffixes or topic.removeprefix(prefix) in suffixes)
    }
    places = [TopicPartition(topic, n) for topic, count in counts.items() for n in range(count)]
    with closing(_consumer(address, name)) as consumer:
        partitions = _read(consumer, places)
    return {
        topic.removeprefix(prefix): Topic(
            _settings(admin, topic), [partitions[topic, n] for n in range(count)]
        )
        for topic, count in counts.items()
    }


def restore_topics(address, name, topics):
    topics = {f"{name}-{suffix}": topic for suffix, topic in topics.items()}
    admin = AdminClient(client_options(address))
    wanted = [
        NewTopic(topic, len(stored.partitions), config=stored.settings | _TIMELESS)
        for topic, stored in topics.items()
    ]
    for creation in admin.create_topics(wanted).values():
        creation.result()
    wait_until(
        lambda: topics.keys() <= admin.list_topics(timeout=LIMIT_S).topics.keys(),
        "the topics exist",
    )
    partitions = {
        (topic, number): partition
        for topic, stored in topics.items()
        for number, partition in enumerate(stored.partitions)
    }
    _write(address, admin, partitions)
    offsets = [
        TopicPartition(*place, partition.group_offset)
        for place, partition in partitions.items()
        if partition.group_offset is not None
    ]
    with closing(_consumer(address, name)) as consumer:
        consumer.commit(offsets=offsets, asynchronous=False)


def delete_records(address, topic, offsets):
    """Delete what comes before each partition's offset, as Kafka's retention would."""
    admin = AdminClient(client_options(address))
    starts = [TopicPartition(topic, number, offset) for number, offset in enumerate(offsets)]
    for deletion in admin.delete_records(starts).values():
        deletion.result()


def _consumer(address, group):
    """It never joins the group."""
    options = {"group.id": group, "enable.auto.commit": False, "enable.partition.eof": True}
    options |= {"auto.offset.reset": "earliest", "fetch.wait.max.ms": 10}
    return Consumer(client_options(address) | options)


def _settings(admin, topic):
    [described] = admin.describe_configs([ConfigResource("topic", topic)]).values()
    return {
        key: entry.value
        for key, entry in sorted(described.result().items())
        if ConfigSource(entry.source) is ConfigSource.DYNAMIC_TOPIC_CONFIG
    }


def _read(consumer, places):
    partitions = {
        (place.topic, place.partition): Partition([], 0, None if place.offset < 0 else place.offset)
        for place in consumer.committed(places, LIMIT_S)
    }
    consumer.assign([TopicPartition(*place, 0) for place in partitions])
    unfinished = set(partitions)
    while unfinished:
        if (message := consumer.poll(LIMIT_S)) is None:
            raise TimeoutError(f"could not read {sorted(unfinished)}")
        place, offset = (message.topic(), message.partition()), message.offset()
        if message.error() is None:
            content = message.key(), message.value(), message.headers() or []
            partitions[place].records.append(Record(offset, message.timestamp()[1], *content))
        elif message.error().code() == KafkaError._PARTITION_EOF:
            partitions[place].end_offset = offset
            unfinished.discard(place)
        else:
            raise KafkaException(message.error())
    return partitions


def _write(address, admin, partitions):
    """Write each run of consecutive records, and then use up the offsets of the hole after it.

    A hole of one is the marker of a transaction that commits the run. A hole of four is three
    aborted records and their marker. All partitions share the transactions, which saves time.
    """
    options = client_options(address) | {"linger.ms": 1, "compression.type": "zstd"}
    plain = Producer(options | {"enable.idempotence": True})
    transactional = Producer(options | {"transactional.id": f"restore-{uuid.uuid4().hex}"})
    transactional.init_transactions(LIMIT_S)
    for producer in (plain, transactional):
        producer.list_topics(timeout=LIMIT_S)  # or it looks each topic up a second later
    for turn in zip_longest(*(_runs(place, stored) for place, stored in partitions.items())):
        runs = [run for run in turn if run]
        _send(plain, {place: records for place, records, hole in runs if len(hole) != 1})
        if committed := {place: records for place, records, hole in runs if len(hole) == 1}:
            transactional.begin_transaction()
            _send(transactional, committed)
            transactional.commit_transaction(LIMIT_S)
        if aborted := {place: _padding(hole) for place, _, hole in runs if len(hole) > 1}:
            transactional.begin_transaction()
            _send(transactional, aborted)
            transactional.abort_transaction(LIMIT_S)
        _await_markers(admin, {place: hole.stop for place, _, hole in runs if hole})


def _await_markers(admin, end_offsets):
    """Kafka answers a commit before it writes the markers, so a record could overtake them."""
    latest = {TopicPartition(*place): OffsetSpec.latest() for place in end_offsets}

    def are_written():
        found = admin.list_offsets(latest) if latest else {}
        return end_offsets == {(p.topic, p.partition): f.result().offset for p, f in found.items()}

    wait_until(are_written, "the transaction markers are written")


def _runs(place, partition):
    run, next_offset = [], 0
    for record in partition.records:
        if record.offset > next_offset:
            yield place, run, range(next_offset, record.offset)
            run = []
        run.append(record)
        next_offset = record.offset + 1
    yield place, run, range(next_offset, partition.end_offset)


def _padding(hole):
    return [Record(offset, 0, b"padding", b"", []) for offset in hole[:-1]]


def _send(producer, runs):
    faults = []
    for (topic, number), records in runs.items():
        for record in records:

            def check(error, message, offset=record.offset):
                if error or message.offset() != offset:
                    faults.append(f"{message.topic()} at {offset}: {error or message.offset()}")

            producer.produce(
                topic,
                record.value,
                record.key,
                number,
                on_delivery=check,
                timestamp=record.timestamp_ms,
                headers=record.headers,
            )
    assert producer.flush(LIMIT_S) == 0
    assert not faults, f"records did not get their offsets: {faults[:3]}"
