import json
import random

import pytest

from meterstream.broker.fetched import PackedBatch
from meterstream.broker.outgoing import whole_batch
from meterstream.broker.routing import partition_of
from meterstream.broker.translation.merging import IDLE_WAIT_S, Merge
from meterstream.broker.translation.pending_commit import PendingCommit
from meterstream.broker.translation.regrouping import interleaved
from meterstream.broker.translation.state import Place
from meterstream.metering.calendar import Calendar
from tests.broker.translation.records import NOW_MS, mapping_of, translated

START_S, DAY_S = 1_735_689_600, 86_400


def on_days(*days, meter="a"):
    values = [{"meter": meter, "at": START_S + day * DAY_S, "index": day} for day in days]
    return translated(mapping_of("", unit="m3"), values)


def days_in(taken):
    parts = [part for some in taken.values() for part in some]
    outputs = interleaved(parts) if parts else []
    batches = (PackedBatch(whole_batch(body)) for outgoing in outputs for body in outgoing.bodies)
    return [json.loads(record.value)["index"] for batch in batches for record in batch]


def test_no_partition_runs_ahead_of_one_that_is_behind():
    merge = Merge(2)
    merge.add(0, on_days(1, 2, 3, 4), 0)
    assert days_in(merge.take({1}, 99)) == []
    merge.add(1, on_days(1, 2), 99)
    assert days_in(merge.take({1}, 199)) == [1, 1, 2, 2]
    assert days_in(merge.take(set(), 199)) == [3, 4]


def test_a_partition_at_its_end_is_waited_for_once_in_a_burst():
    merge = Merge(2)
    for began_s in (0, 100):
        merge.add(0, on_days(began_s + 1), began_s)
        assert days_in(merge.take(set(), began_s + IDLE_WAIT_S / 2)) == []
        assert days_in(merge.take({0}, began_s + IDLE_WAIT_S)) == [began_s + 1]
        merge.add(0, on_days(began_s + 2), began_s + IDLE_WAIT_S)
        assert days_in(merge.take(set(), began_s + IDLE_WAIT_S)) == [began_s + 2]
        assert merge.take(set(), began_s + 50) == {}


def test_a_lone_wrong_date_holds_nothing_back_and_a_late_one_keeps_its_place():
    merge = Merge(2)
    merge.add(0, on_days(1, 300, 2, 3, 0, 4, 5), 0)
    merge.add(1, on_days(1, 2, 3), 0)
    assert days_in(merge.take({0, 1}, 0)) == [1, 300, 1, 2, 2, 3, 0, 3]


def test_a_lone_wrong_date_holds_nothing_back_in_a_record_with_several_registers():
    days = (1, 300, 2, 3, 4, 5)
    values = [{"meter": "a", "at": START_S + day * DAY_S, "t1": day, "t2": day} for day in days]
    merge = Merge(2)
    merge.add(0, translated(mapping_of("index=t1,t2", unit="m3"), values), 0)
    merge.add(1, on_days(3), 0)
    assert days_in(merge.take({0, 1}, 0)) == [1, 1, 300, 300, 2, 2, 3, 3, 3]


@pytest.mark.parametrize(
    "change", [{"at": "14.07.2025"}, {"at": "2025-07-14 noon"}, {"index": -1}, {"index": None}]
)
def test_a_new_mapping_would_start_after_the_last_record_that_was_used(change):
    good, place = {"meter": "a", "at": START_S, "index": 1}, Place.starting_at(0)
    found = translated(mapping_of("", unit="m3"), [good, good | change, good, *[good | change] * 4])
    for parts in ([slice(2), slice(2, 4), slice(4, 6)], [slice(6, 7)]):
        pending = PendingCommit(Calendar())
        pending.add({2: [found.part(some) for some in parts]}, is_last=True)
        pending.advance(2, place)
        assert (place.retry_offset, place.next_offset) == (3, parts[-1].stop)


def test_every_record_reaches_its_meters_partition_once_and_in_order():
    draw, merge, found = random.Random(4), Merge(3), []
    unsent = {p: list(range(60)) for p in range(3)}
    for now_s in range(200):
        if days := unsent[partition := draw.randrange(3)][: draw.randrange(1, 9)]:
            merge.add(partition, on_days(*days, meter=f"m{partition}"), now_s)
            del unsent[partition][: len(days)]
        taken = merge.take({p for p in unsent if unsent[p]}, now_s)
        found += sorted(days_in(taken))
        for outgoing in interleaved(sum(taken.values(), [])) if taken else []:  # noqa: RUF017
            for record in PackedBatch(whole_batch(*outgoing.bodies)):
                assert partition_of(json.loads(record.value)["meter"], 4) == outgoing.partition
                assert record.timestamp == NOW_MS
    assert found == sorted([*range(60)] * 3)
