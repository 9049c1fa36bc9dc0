"""Real workers on a utility's own topic."""

import asyncio
import json
import secrets
import shlex
import time
from contextlib import closing
from decimal import Decimal

import confluent_kafka as kafka
import pytest
from aiokafka import TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient, topic_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from meterstream.broker.reader import read_to_end
from meterstream.broker.topics import Topics, committed_offsets
from meterstream.jobs.live.translation import unaccounted
from meterstream.jobs.watcher import Watcher
from meterstream.metering.calendar import Calendar
from tests.agents.translation.utility import Utility, expected, index, moment
from tests.broker.translation.registry import StandIn
from tests.side_by_side import Scenarios, outcomes_of

pytestmark = pytest.mark.slow

scenario = Scenarios()

MAPPING = "--column meter=device.id --column at=ts --column index=payload.value --unit m3"
METERS = range(1, 13)


@pytest.fixture(scope="module")
def result(request, connection, tmp_path_factory):
    def run(scenario, folder):
        with closing(Utility(connection, folder)) as utility:
            scenario(utility)

    return outcomes_of(
        request, lambda s: asyncio.to_thread(run, s, tmp_path_factory.mktemp("utility")), at_once=4
    )


def in_json(meters, days, partitions=3, name="value"):
    """One partition after the other, which is the worst order for a backlog."""
    for partition in range(partitions):
        for day in days:
            for meter in (meter for meter in meters if meter % partitions == partition):
                payload = {name: f"{index(meter, day):09.2f}"}
                at_s = int(moment(day).timestamp())
                yield partition, {"device": {"id": meter}, "ts": at_s, "payload": payload}


def history(utility, role, partitions):
    """Every committed value of one of the topology's topics."""

    async def read():
        sources = [TopicPartition(f"{utility.name}-{role}", p) for p in range(partitions)]
        fetches = read_to_end(utility.connection, sources)
        return [json.loads(r.value or b"null") async for _, some in fetches for r in some]

    return asyncio.run(read())


def translated_by(utility):
    offsets = asyncio.run(committed_offsets(utility.connection, utility.name))
    return sum(offset for source, offset in offsets.items() if source.topic == utility.topic)


@scenario
def every_command_works_on_a_topic_that_is_only_read(utility):
    shell, ahead_ms = utility.shell, time.time_ns() // 10**6 + 10**9
    utility.send(in_json(METERS, range(10)))
    bad = [b"\xff{", None, b'{"device":{"id":1},"ts":1735700000,"payload":{"value":"n/a"}}']
    utility.send((1, value, {"timestamp": ahead_ms}) for value in bad)
    refusal = utility.refusal(MAPPING.replace("payload.value", "payload.vaule"))
    assert "have payload.value instead" in refusal
    assert "is a reading as it stands" in utility.refusal("")
    shell.save("more.csv", "meter,at,index,unit\nA,2025-01-01,1,m3\nA,2025-01-02,3,m3\n")
    assert "first start a worker" in shell.run(f"publish more.csv {utility.named}", 2).stderr
    assert list(utility.topics()) == [utility.topic]

    hint = shell.run(f"inspect {utility.named} --unit m3").stdout.splitlines()[-1]
    worker = shell.start(f"{hint.removeprefix('  meterstream ')} --metrics-port 0 --partitions 2")
    utility.until_ready(worker)
    assert utility.exported() == expected(METERS, 10)
    assert sorted(shell.rows("out/rejected.csv", "origin", "reason", "record")) == [
        (f"{utility.topic} partition 1 offset 40", "not_json", "\\xff{"),
        (f"{utility.topic} partition 1 offset 41", "null_record", ""),
        (f"{utility.topic} partition 1 offset 42", "unreadable", bad[2].decode()),
    ]
    assert utility.metric(worker, "untranslated_records_total") == 3
    assert utility.metric(worker, "processed_records_total") == utility.sent

    shell.run(f"publish more.csv {utility.named}")
    shell.run("correct 2 void --at 2025-01-03 --by desk --why test")
    assert f"{utility.topic} partition 1 offset" in shell.run("explain 1 2025-01-02").stdout
    for line in (f"verify {utility.named}", "advise", f"lake ingest {utility.named}"):
        shell.run(line)
    assert "(not `--column" in utility.refusal(MAPPING.replace("m3", "l"))
    assert "started with the mapping `--column meter=device.id" in utility.refusal("")
    assert sum(utility.ends()) == utility.sent

    # Its producer is transactional from here on, and it gains a partition.
    utility.grow(4)
    producer = kafka.Producer(utility.settings | {"transactional.id": utility.name})
    producer.init_transactions(60)
    for days, end in (([10], producer.commit_transaction), ([11], producer.abort_transaction)):
        producer.begin_transaction()
        utility.send(in_json(METERS, days, 4), producer)
        end(60)
    assert utility.exported(f"--open {utility.named}") == expected(METERS, 11) | {("A", 0): 2}
    utility.until(lambda: utility.metric(worker, "lag_records") == 0, worker)

    worker.stop(15)
    utility.send(in_json(METERS, [11], 4))
    assert f"About 12 records of {utility.topic} are unread" in shell.run("export --out o").stderr


@scenario
def kills_during_a_backlog_lose_repeat_and_revise_nothing(utility):
    meters, days = range(1, 61), 60
    for first in range(0, days, 5):
        utility.send(in_json(meters, range(first, first + 5)))
    options = f"{MAPPING} --partitions 2 --retention 3d --no-ticks"
    for step in ("end_transaction", "store"):
        worker = utility.start_dying(step, options)
        assert utility.until(lambda: worker.exit_status) != 1, worker.log_tail()  # noqa: B023
        assert 0 < translated_by(utility) < utility.sent
    utility.start(f"{options} --state another-disk")
    assert utility.exported() == expected(meters, days)
    assert utility.shell.rows("out/late.csv", "meter") == []
    origins = [record.get("origin") for record in history(utility, "translated", 2)]
    assert len(set(origins) - {None}) == len(origins) - origins.count(None) == utility.sent
    # A total that is complete has all its meters, at once and for good.
    whole = sum(meter + 0.25 for meter in meters)
    complete = [total for total in history(utility, "totals", 1) if total["complete"]]
    assert {float(total["consumption"]) for total in complete} == {whole}
    assert len(complete) == days - 2


@scenario
def a_new_mapping_takes_what_the_old_one_rejected(utility):
    shell, options = utility.shell, "--partitions 1 --no-standby"
    worker = utility.start(f"{MAPPING} {options}")
    utility.until_ready(worker)
    utility.send(in_json(METERS, range(3)))
    utility.send(in_json(METERS, range(3, 6), name="reading"))
    assert utility.exported() == expected(METERS, 3)
    worker.stop(15)

    # Meanwhile the retention takes a day of partition 0 that nobody has read.
    utility.send(in_json(METERS, [6], name="reading"))
    utility.expire(utility.topic, 0, utility.ends()[0])
    renamed = (
        f"{MAPPING.replace('payload.value', 'payload.value|payload.reading')} {options} --remap"
    )
    assert "deleted the records from offset 24 to 28" in utility.refusal(renamed)
    worker = utility.start(f"{renamed} --accept-loss")
    assert utility.exported() == expected(METERS, 3) | expected([m for m in METERS if m % 3], 7)
    shell.run("verify")

    # `verify` notices a source record that is there twice, or not at all.
    records = [record for record in history(utility, "translated", 1) if "index" in record]
    utility.producer.produce(f"{utility.name}-translated", json.dumps(records[-1]))
    utility.producer.flush(60)
    utility.expire(f"{utility.name}-translated", 0, 24)
    topics = Topics(utility.name).translating()
    found = asyncio.run(unaccounted(utility.connection, topics, Calendar(), Watcher()))
    assert set(found["column"]) == {"not translated", "translated twice"}

    utility.admin.delete_topics([utility.topic])[utility.topic].result(60)
    utility.until(lambda: worker.exit_status)
    assert f"{utility.topic} was deleted" in worker.log_tail(None)


def avro_schema(*more, amount=None):
    decimal = {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 3}
    payload = {
        "type": "record",
        "name": "Payload",
        "fields": [amount or {"name": "value", "type": decimal}],
    }
    fields = [
        {"name": "ts", "type": {"type": "long", "logicalType": "timestamp-micros"}},
        {"name": "payload", "type": ["null", payload]},
    ]
    return json.dumps(
        {"type": "record", "name": "Read", "namespace": "ami", "fields": [*more, *fields]}
    )


@scenario
def avro_evolves_and_waits_for_its_registry(utility):
    password, shell = secrets.token_hex(12), utility.shell
    with StandIn(f"billing:{password}") as registry:
        client = SchemaRegistryClient(
            {"url": registry.url, "basic.auth.user.info": f"billing:{password}"}
        )

        def serializer(schema, part=MessageField.VALUE):
            serialize = AvroSerializer(
                client, schema, conf={"subject.name.strategy": topic_subject_name_strategy}
            )
            return lambda value: serialize(value, SerializationContext(utility.topic, part))

        def records(days, serialize, name, number, **more):
            key_of = serializer('"string"', MessageField.KEY)
            return [
                (
                    m % 3,
                    serialize(
                        {"ts": moment(day), "payload": {name: number(index(m, day))}, **more}
                    ),
                    {"key": key_of(str(m))},
                )
                for day in days
                for m in METERS
            ]

        utility.send(records(range(5), serializer(avro_schema()), "value", Decimal))
        renamed = {"name": "reading", "aliases": ["value"], "type": ["null", "float", "string"]}
        evolved = avro_schema(
            {"name": "tags", "type": {"type": "map", "values": "int"}}, amount=renamed
        )
        later = records(range(5, 10), serializer(evolved), "reading", float, tags={"a": 1})
        registry.stop()
        shell.environment |= {"METERSTREAM_SCHEMA_REGISTRY_PASSWORD": password}
        worker = utility.start(
            f"--schema-registry {registry.url} --schema-registry-user billing --partitions 1 "
            "--column meter=kafka:key --column at=ts --column index=payload.value --unit m3"
        )
        waiting = f"waiting for the schema registry: {registry.url} cannot be reached"
        utility.until(lambda: waiting in utility.page(worker, "readyz"), worker)
        registry.start()
        utility.until_ready(worker)
        assert utility.exported() == expected(METERS, 5)

        registry.status = 503
        utility.send([*later, (0, b"\0\0\0\0\x63abc"), (0, later[0][1][:-1])])
        utility.until(lambda: "HTTP 503" in utility.page(worker, "readyz"), worker)
        assert utility.metric(worker, "lag_records") > 0
        assert utility.metric(worker, "untranslated_records_total") == 0
        # The partition is idle, but its watermark must not move while its readings wait.
        again = {"meter": "1", "at": "2025-01-08", "index": index(1, 7), "unit": "m3"}
        utility.producer.produce(f"{utility.name}-translated", json.dumps(again))
        utility.until(lambda: "holding the watermark" in worker.log_tail(None), worker)
        log = history(utility, "translated", 1)
        assert not any("clock" in record for record in log[log.index(again) :])
        registry.status = None
        assert utility.exported() == expected(METERS, 10)
        assert utility.page(worker, "readyz") == "ready\n"
    assert sorted(shell.rows("out/rejected.csv", "detail")) == [
        ("the bytes do not fit schema 3",),
        ("the registry has no schema 99",),
    ]
    shell.run("verify")
    shown = worker.log_tail(None) + json.dumps(history(utility, "translated", 1))
    assert password not in shown + shlex.join(map(str, history(utility, "progress", 1)))


@pytest.mark.parametrize("scenario", scenario)
def test_existing_topics(result, scenario):
    result(scenario)
