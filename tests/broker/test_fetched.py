import pytest
from aiokafka.record.default_records import DefaultRecordBatchBuilder

from meterstream.agents import task
from meterstream.broker.fetched import Fetched, PackedBatch, count_before, records_at

# With an empty batch and gaps, as compaction and transaction markers leave them.
BATCHES = [[0, 1, 2], [], [4], [6, 9, 10, 11]]
OFFSETS = [offset for batch in BATCHES for offset in batch]


def packed(offsets):
    builder = DefaultRecordBatchBuilder(2, 3, 0, -1, -1, -1, 1 << 20)
    for offset in offsets:
        builder.append(offset - offsets[0], 0, None, b"value %d" % offset, [])
    first = offsets[0] if offsets else 3
    return PackedBatch(first.to_bytes(8) + bytes(builder.build())[8:])


@pytest.fixture
def records():
    return Fetched(map(packed, BATCHES))


def offsets(records):
    return [record.offset for record in records]


def test_it_can_be_read_again_and_from_either_end(records):
    assert offsets(records) == offsets(records) == OFFSETS
    assert [records[place].offset for place in range(-8, 8)] == OFFSETS * 2
    assert [r.value for r in records_at(records, [9])] == [b"value 9"]
    for wanted in ([], [4, 0, 11, 2, 4], OFFSETS):
        assert offsets(records_at(records, wanted)) == wanted
    assert offsets(records_at(records[2:6], [2, 6, 9])) == [2, 6, 9]
    with pytest.raises(IndexError):
        records[8]


def test_it_slices_as_a_list_does():
    for start in range(10):
        for stop in range(10):
            part = Fetched(map(packed, BATCHES))[start:stop]
            assert (offsets(part), len(part)) == (OFFSETS[start:stop], len(OFFSETS[start:stop]))


def test_records_are_counted_up_to_any_offset(records):
    for limit in range(14):
        assert count_before(records, limit) == sum(offset < limit for offset in OFFSETS)
        assert count_before(records[1:6], limit) == sum(offset < limit for offset in OFFSETS[1:6])


def test_a_fetch_is_cut_into_bounded_steps_and_where_a_replay_ends(records, monkeypatch):
    assert [offsets(step) for step in task.in_steps(records, 0, 4)] == [
        [0, 1, 2, 4],
        [6, 9, 10, 11],
    ]
    assert [offsets(step) for step in task.in_steps(records, 2, 4)] == [
        [0, 1],
        [2, 4, 6],
        [9, 10, 11],
    ]
    assert not list(task.in_steps(records[:0], 2, 4))
