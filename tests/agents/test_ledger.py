import json
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from meterstream.agents.ticking import due_tick
from meterstream.broker.progress import Status
from meterstream.broker.sending import partition_of
from meterstream.broker.source_records import tick_value
from meterstream.broker.topics import Role
from meterstream.metering.calendar import epoch_ms
from meterstream.metering.evaluation import Method
from meterstream.metering.settings import Settings
from tests.agents.partition import Partition, Record

MAY = datetime(2025, 5, 1, tzinfo=UTC)


def at(hours):
    return MAY + timedelta(hours=hours)


def reading(hours, index=None, meter="m"):
    index = 100 + hours if index is None else index
    return json.dumps(
        {"meter": meter, "at": at(hours).isoformat(), "index": index, "unit": "m3"}
    ).encode()


@pytest.fixture
def start(tmp_path):
    def start(partitions=1, **options):
        return Partition(tmp_path, Settings.from_options(Method().options() | options), partitions)

    return start


def history(partition, role=Role.CONSUMPTION):
    return partition.history(role).select("revision", "consumption").rows()


def test_a_window_closes_strictly_after_its_grace_and_before_that_record(start):
    partition = start()
    partition.feed(reading(0), reading(23), reading(26, meter="other"))
    assert history(partition) == []

    partition.feed(reading(26.001))
    assert history(partition) == [(3, 23)]


def test_a_late_reading_revises_at_the_next_tick_and_only_what_changed(start):
    partition = start()
    partition.feed(reading(0), reading(24), reading(47), reading(49), reading(51))
    partition.feed(reading(48, 147.5))
    assert history(partition) == [(4, 24), (4, 24)]
    assert json.loads(due_tick(partition.ledger.head, partition.settings, 2, 0)) == {
        "record": "tick"
    }

    partition.feed(tick_value())
    assert history(partition)[2:] == [(6, 23.5)]
    assert history(partition, Role.TOTALS)[-1][1] == 23.5
    assert due_tick(partition.ledger.head, partition.settings, 100, 0) is None


def test_a_changed_verdict_withdraws_its_row(start):
    partition = start()
    partition.feed(reading(0, 8000), reading(1, 8001), reading(2, 5), tick_value(flush=True))
    assert partition.snapshot().results().rejected["reason"].to_list() == ["too_low"]

    partition.feed(reading(3, 6), tick_value())
    assert partition.topics[Role.REJECTED][-1].value is None
    assert partition.snapshot().results().breaks["kind"].to_list() == ["restart"]


def test_past_the_retention_a_reading_is_too_late_but_a_new_meters_history_is_not(start):
    partition = start(retention="3d")
    partition.feed(*map(reading, range(0, 24 * 20, 6)))
    partition.feed(reading(27, 127.5), *(reading(h, meter="new") for h in (0, 24)), tick_value())
    partition.feed(reading(24 * 18 + 1), tick_value())

    assert partition.snapshot().late.select("index", "offset").rows() == [("127.5", 80)]
    assert "new" in partition.snapshot().results().consumption["meter"]
    assert partition.differences_from_batch() == []


def test_state_stops_growing_at_the_retention(start):
    partition, sizes = start(retention="3d"), []
    for day in range(30):
        partition.feed(*map(reading, range(24 * day, 24 * day + 24, 8)))
        tables = (
            partition.tables[role] for role in (Role.WINDOWS_CHANGELOG, Role.LAST_INDEX_CHANGELOG)
        )
        sizes.append(sum(not key.startswith(b"s") for table in tables for key, _ in table.items()))

    assert max(sizes[15:]) <= max(sizes[:15])


def test_a_fact_that_reaches_past_the_retention_holds_from_there(start):
    partition, moved = start(retention="3d"), b'{"meter":"m","region":"north"}'
    partition.feed(*map(reading, range(0, 24 * 10, 6)))
    partition.feed(moved, tick_value())

    snapshot = partition.snapshot()
    assert snapshot.late.select("what", "applied_from").rows() == [
        ("region", at(24 * 6).isoformat())
    ]
    assert snapshot.results().consumption["region"].to_list() == ["unassigned"] * 6 + ["north"] * 3
    assert partition.differences_from_batch() == []


def test_stating_the_same_facts_again_revises_nothing(start):
    partition, facts = start(retention="3d"), b'{"meter":"m","region":"north","multiplier":2}'
    partition.feed(facts, *map(reading, range(0, 24 * 10, 6)), tick_value())
    partition.feed(facts)

    assert not partition.ledger.head.revisions_waiting
    assert partition.topics[Role.LATE] == []


def test_the_plain_policies_drop_the_late_and_carry_the_gap(start):
    partition = start(late="drop", gaps="carry", judging="off")
    partition.feed(reading(0), reading(24), reading(72), reading(48), tick_value(flush=True))

    assert partition.snapshot().results().consumption["consumption"].to_list() == [24, 48]
    assert partition.snapshot().late["offset"].to_list() == [3]


def test_a_misplaced_record_is_forwarded_and_leaves_the_clock_alone(start):
    partition = start(partitions=2)
    stray = next(name for name in "abcdef" if partition_of(name, 2) == 1)
    (parcel,) = partition.ledger.step([Record(9, reading(0, meter=stray), b"k", 1_790_000_000_000)])

    assert (parcel.role, parcel.partition, parcel.timestamps_ms) == (
        Role.READINGS,
        1,
        [1_790_000_000_000],
    )
    assert json.loads(parcel.values[0]) == json.loads(reading(0, meter=stray)) | {
        "origin": "partition 0 offset 9"
    }
    assert partition.ledger.head.clock_ms < 0


def test_an_idle_tick_moves_the_clock_by_the_time_spent_idle(start):
    partition = start()
    partition.feed(reading(0), reading(24), reading(25.95), tick_value())
    head = partition.ledger.head

    assert due_tick(head, partition.settings, 170, 170) is None
    partition.feed(due_tick(head, partition.settings, 190, 190))
    assert head.clock_ms == epoch_ms(at(25.95)) + 190_000
    assert history(partition) == [(4, 24)]


def test_a_total_is_complete_once_every_partition_has_closed_its_window(start):
    partition = start(partitions=2)
    ours = next(name for name in "abcdef" if partition_of(name, 2) == 0)
    partition.feed(*(reading(hours, meter=ours) for hours in (0, 24, 48, 51)))
    assert partition.history(Role.TOTALS)["complete"].to_list() == [False, False]

    other = Status(partition=1, options=partition.settings.options(), closed_ms=epoch_ms(at(24)))
    totals, _ = partition.adder.step([Record(99, msgspec.json.encode(other))])
    assert [(row["window_end"], row["complete"]) for row in map(json.loads, totals.values)] == [
        (at(24).isoformat(), True)
    ]
