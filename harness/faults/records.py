"""Bad records in the readings topic, and what became of each."""

import json
from dataclasses import dataclass, replace

import polars as pl
from aiokafka import TopicPartition

from meterstream.broker.log import open_log
from meterstream.broker.outgoing import Outgoing
from meterstream.broker.records.others import place_prefix
from meterstream.broker.sending import partition_of
from meterstream.broker.source_records import NESTING_LIMIT, RECORD_LIMIT_BYTES, reading_values
from meterstream.broker.topics import Role
from meterstream.harness.failpoints import Aim
from meterstream.harness.fleet import Fleet, Recovery
from meterstream.harness.schedule import Fault
from meterstream.jobs.snapshot import Snapshot
from meterstream.jobs.source import decoded_source
from meterstream.jobs.topology import Topology
from meterstream.jobs.watcher import Watcher
from meterstream.metering.inputs import Reason, origin_text

_HUGE_KEY = b"k" * 500_000
_READING = {"meter": "bad", "at": "2020-01-01T00:00:00Z", "index": 1, "unit": "m3"}
_DEEP = b"[" * 4 * NESTING_LIMIT + b"]" * 4 * NESTING_LIMIT


def _reading_with(**fields: object) -> bytes:
    return json.dumps(_READING | fields, ensure_ascii=False).encode("latin-1")


# Each with its key, and the reason that it must be rejected for.
_UNUSABLE: list[tuple[bytes | None, bytes | None, Reason]] = [
    (b"bad", b"bad;2020-01-01;1;m3", Reason.NOT_JSON),
    (b"bad", _reading_with()[:-9], Reason.NOT_JSON),
    (b"bad", _reading_with(meter="Z\xe4hler"), Reason.NOT_JSON),
    (b"bad", None, Reason.NULL_RECORD),
    (None, b"null", Reason.NULL_RECORD),
    (b"bad", _reading_with(index="1"), Reason.WRONG_TYPE),
    (b"bad", _reading_with(meter=7), Reason.WRONG_TYPE),
    (_HUGE_KEY, b"[]", Reason.WRONG_TYPE),
    (b"bad", b'%s,"deep":%s}' % (_reading_with()[:-1], _DEEP), Reason.TOO_LONG),
    (b"bad", _reading_with(note="x" * RECORD_LIMIT_BYTES), Reason.TOO_LONG),
]


@dataclass(frozen=True)
class _Sent:
    origin: str
    reason: Reason | None  # None for one that must be forwarded


class BadRecords:
    """It remembers what it has sent, for a check at the end of the run."""

    def __init__(self) -> None:
        self._sent: list[_Sent] = []

    def __len__(self) -> int:
        return len(self._sent)

    async def send(self, fleet: Fleet, fault: Fault) -> Recovery:
        hit = await fleet.fire(fault.worker, replace(fault.failpoint(), aim=Aim.READINGS))
        topology, struck = fleet.topology, int(hit.source.rpartition("-")[2])
        # A repeat of a real reading, so that the figures stay those of the input.
        reading = await fleet.until("a reading is sent", lambda: _last_reading(fleet.feed.sent))
        meter = json.loads(reading)["meter"]
        is_home = partition_of(meter, topology.partitions) == struck
        wrong = (struck + is_home) % topology.partitions
        records = [
            *((wrong, key, reading, None) for key in (meter.encode(), _HUGE_KEY)),
            *((struck, *unusable) for unusable in _UNUSABLE),
        ]
        offsets = await topology.publisher.deliver(
            [Outgoing.of(Role.READINGS, p, [key], [value]) for p, key, value, _ in records]
        )
        self._sent += [
            _Sent(f"{place_prefix(partition)}{offset}", reason)
            for (partition, *_, reason), offset in zip(records, offsets, strict=True)
        ]
        return Recovery(hit, await fleet.next_commit(hit.source, hit.at_s, past_offset=offsets[-1]))

    async def unaccounted(self, topology: Topology, snapshot: Snapshot) -> list[str]:
        """Those that were neither rejected for their reason nor forwarded."""
        if not self._sent:
            return []
        fates = set(snapshot.rows[Role.REJECTED].select("origin", "reason").rows())
        fates |= {(origin, None) for origin in await self._forwarded(topology)}
        return [
            f"the bad record at {sent.origin} was not "
            + (f"rejected as {sent.reason}" if sent.reason else "forwarded")
            for sent in self._sent
            if (sent.origin, sent.reason) not in fates
        ]

    async def _forwarded(self, topology: Topology) -> set[str]:
        """Ours that have a copy on another partition. A copy names its first place."""
        origins, calendar = set[str](), topology.options.settings.calendar
        async with open_log(topology.connection) as log:
            for partition in range(topology.partitions):
                source = TopicPartition(topology.topics[Role.READINGS], partition)
                async for decoded, _ in decoded_source(log, source, None, calendar, Watcher()):
                    named = decoded.readings.select(origin_text()).to_series()
                    ours = named.filter(named.is_in([sent.origin for sent in self._sent]))
                    origins |= {o for o in ours if not o.startswith(place_prefix(partition))}
        return origins


def _last_reading(sent: pl.DataFrame) -> bytes | None:
    anonymous = sent.tail(1).with_columns(origin_prefix=pl.lit(None, pl.String))
    return str(reading_values(anonymous).item()).encode() if len(anonymous) else None
