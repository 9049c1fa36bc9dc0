"""A block is read as its JSON is, and a damaged one loses count of no record."""

import json
import random

import cramjam
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from meterstream.agents.meters.intake import copies_of
from meterstream.broker.fetched import Fetched, PackedBatch
from meterstream.broker.outgoing import whole_batch
from meterstream.broker.records.decoding import decode
from meterstream.broker.routing import Routing
from meterstream.broker.translation.regrouping import as_fetched, interleaved
from meterstream.broker.wire.batches import Body
from meterstream.broker.wire.unpacking import BatchRecords
from meterstream.metering.calendar import Calendar
from tests.broker.translation.records import NOW_MS, fetched, mapping_of, translated

TIMES = [1752483600, 1752487200123, "2025-07-14T09:23:45+02:00", "2025-07-14 08:00", "never", None]
TIMES += ["2025-07-14T09:23:45.6Z", "2025-07-14T09:00:00.123456789Z", "2025-13-14T09:59:59Z"]
AMOUNTS = [5, "0012.50", -1.5, "+.5", "1E3", 0.1 + 0.2, 2.5e-07, "1.0e+06", 10**14, 999_999_999_999]
CHOICES = {
    "meter": ["a", 7, 'é"\\\n', "😀" * 256],
    "unit": ["m3", "kW"],
    **dict.fromkeys(("register", "region", "commodity"), (None, "Köln", 1.5)),
    **dict.fromkeys(("at", "start", "end"), TIMES),
    "received_at": [None, None, 1752583600, "2025-07-20T00:00:00Z"],
    "period": [None, "2025-07"],
    "interval": [None, "15min"],
    **dict.fromkeys(("estimated", "replaces"), (None, True, "no")),
    "event": [None, "removed", "Installed"],
}


# These two readings, and the batch that stores them.
SOURCE = [
    {"meter": "007", "unit": "m3", "at": 1752483600, "index": "1381.25", "estimated": "Y"},
    {"meter": "Köln", "unit": "kW", "end": "2025-07-14T09:23:45+02:00", "usage": "-1e3"},
]
STORED = bytes.fromhex(
    "8e030000000180030204041ea202006d338300006801000081000050a202006b57b21900323032352d30372d3134"
    "5430393a30303a30302b30323a30303004002d316533022e616d6920706172746974696f6e2032206f6666736574"
    "20010300000000000000040100000000000000000213d03354520000000003272a148096290898010000fd82e9d0"
    "0000000000000000000000000000000000000000a8da769b01000001000000000000000002000000000000000000"
    "3030374bc3b66c6e0000000000000000000c000002010100"
)


def drawn(draw, count, **choices):
    values = [
        {key: draw.choice(some) for key, some in (CHOICES | choices).items()}
        | {draw.choice(["index", "usage"]): draw.choice(AMOUNTS)}
        for _ in range(count)
    ]
    return [translated(mapping_of(""), values[n : n + 100]) for n in range(0, count, 100)]


def batch_of(body, count, first_offset=0):
    content = whole_batch(Body(count, NOW_MS, NOW_MS, bytes(cramjam.zstd.compress(body))))
    return PackedBatch(first_offset.to_bytes(8) + content[8:])


def assert_read_alike(records):
    whole, one_by_one = (decode(some, 0, Calendar()) for some in (records, list(records)))
    assert_frame_equal(whole.readings, one_by_one.readings)
    assert_frame_equal(whole.dead_letters, one_by_one.dead_letters)
    return whole


def test_a_block_and_any_slice_of_it_are_read_as_their_json_is():
    records = as_fetched(drawn(random.Random(1), 1500))
    found = assert_read_alike(records)
    assert min(len(found.readings), len(found.dead_letters)) > 250
    offsets = [*found.readings["offset"], *found.dead_letters["offset"]]
    assert sorted(offsets) == list(range(1500))
    some = assert_read_alike(records[130:700]).readings
    assert_frame_equal(some, found.readings.filter(pl.col("offset").is_between(130, 699)))


def test_white_space_around_a_default_unit_is_not_stored():
    found = translated(mapping_of("", unit=" " * 2000 + "m3"), [SOURCE[0] | {"unit": None}])
    assert decode(as_fetched([found]), 0, Calendar()).readings["unit"].to_list() == ["m3"]


def test_a_stored_block_keeps_its_meaning_and_its_json():
    records = list(batch_of(STORED, 2, first_offset=70))
    assert [(r.offset, r.timestamp, r.key) for r in records] == [
        (n, NOW_MS, None) for n in (70, 71)
    ]
    assert [record.value.decode() for record in records] == [
        '{"meter":"007","unit":"m3","at":"2025-07-14T09:00:00Z","estimated":true,'
        '"index":1381.25,"origin":"ami partition 2 offset 0"}',
        '{"meter":"Köln","unit":"kW","end":"2025-07-14T09:23:45+02:00","usage":-1E+3,'
        '"origin":"ami partition 2 offset 1"}',
    ]
    (written,) = as_fetched([translated(mapping_of(""), SOURCE)]).batches
    assert bytes(written.body()) == STORED


@pytest.mark.parametrize(
    ("meters", "count"),
    [(["a"], 100_000), ([f"{n}{'é' * 250}" for n in range(3000)], 3000)],
    ids=["many readings", "long meters"],
)
def test_no_batch_is_too_large_for_kafka_even_with_no_compression(meters, count):
    draw, parts = random.Random(5), []
    values = [
        {"meter": meters[n % len(meters)], "at": 1752483600 + n, "index": draw.randrange(10**12)}
        for n in range(count)
    ]
    for first in range(0, count, 250):
        parts.append(translated(mapping_of("", unit="m3"), values[first : first + 250]))
        parts[-1].rows["partition"] = 0
    (outgoing,) = interleaved(parts)
    contents = [whole_batch(body, compression="none") for body in outgoing.bodies]
    assert 950_000 < max(map(len, contents)) < 1_000_000
    readings = decode(Fetched(map(PackedBatch, contents)), 0, Calendar()).readings
    assert readings.select("meter", "index_micro").rows() == [
        (value["meter"], value["index"] * 10**6) for value in values
    ]


def test_a_damaged_block_is_read_or_rejected_and_can_be_forwarded():
    draw, read = random.Random(2), 0
    block = as_fetched(drawn(draw, 12, at=TIMES[:3], meter=["a", "é"])).batches[0]
    body, length = bytes(block.body()), len(block)
    for _ in range(150):
        damaged = bytearray(body)
        damaged[draw.randrange(10, len(body) - 7 * length)] = draw.randrange(256)
        records = Fetched([batch_of(bytes(damaged), length)])
        found = decode(records, 0, Calendar())
        assert len(found.readings) + len(found.dead_letters) == length
        elsewhere = copies_of(records, 1, Routing("a", 1), Calendar())
        assert sum(map(len, elsewhere)) == len(found.readings)
        read += len(found.readings) > 0
    assert 20 < read < 130


def test_a_block_that_lost_its_batch_is_rejected_and_takes_no_other_record_with_it():
    (first,) = BatchRecords(STORED, 2, 0, NOW_MS, True).at([0])
    other = json.dumps(SOURCE[0] | {"at": "2025-07-14", "index": 1, "estimated": True}).encode()
    for values in ([first.value], [first.value, other], [first.value, None, None]):
        found = decode(fetched(values), 0, Calendar())
        assert "has lost its batch" in found.dead_letters["detail"][0]
        assert len(found.readings) == values.count(other)
        assert len(found.readings) + len(found.dead_letters) == len(values)
