"""Parses a fetch, numbers its series, and forwards the records that are on the wrong partition."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from meterstream.broker.fetched import Record, records_at
from meterstream.broker.outgoing import Outgoing
from meterstream.broker.records.decoding import Decoder, Parsed
from meterstream.broker.records.input import forwarded_copy, meter_key
from meterstream.broker.records.other_records import place_prefix
from meterstream.broker.routing import Routing, meter_partitions, partition_of
from meterstream.broker.topics import Role
from meterstream.metering.calendar import Calendar
from meterstream.metering.computation.numbering import TextNumbers
from meterstream.metering.native import Numbers
from meterstream.metering.units import base_and_power

_UNKNOWN, _ELSEWHERE = -1, -2


@dataclass(frozen=True)
class Mispartitioned:
    """Records whose meter belongs to another partition, in order."""

    offsets: Numbers
    partitions: Numbers


def copies_of(
    records: Sequence[Record], partition: int, routing: Routing, calendar: Calendar
) -> list[Outgoing]:
    """The forwarded copies of the mispartitioned records among these. Others are ignored."""
    intake = Intake(partition, routing, calendar, TextNumbers(), lambda *_: 0)
    return intake.forwarded(records, intake.take(records)[1])


class Intake:
    """`series_of` gives the number for a meter, a register and a base unit."""

    def __init__(
        self,
        partition: int,
        routing: Routing,
        calendar: Calendar,
        texts: TextNumbers,
        series_of: Callable[[str, str, str], int],
    ) -> None:
        self._partition, self._partitions = partition, routing.partitions
        self._tag, self._series_of = routing.copy_tag, series_of
        self._decoder = Decoder(partition, calendar, texts, routing)
        # For each of the decoder's names: its series, its unit's power, and its meter's partition.
        self._known = np.empty((3, 0), np.int64)

    @property
    def remembered(self) -> int:
        return self._decoder.names

    def take(self, records: Sequence[Record]) -> tuple[Parsed, Mispartitioned]:
        """Return this partition's own records, and the offsets of the mispartitioned ones."""
        parsed = self._decoder.parse(records)
        # Until now `series` has held the number of a name, as the record has it.
        readings, names = parsed.readings, parsed.readings["series"].copy()
        self._learn(names)
        readings["series"] = series = self._known[0][names]
        readings["unit"] = self._known[1][names]
        is_ours = series != _ELSEWHERE
        offsets, partitions = readings["offset"][~is_ours], self._known[2][names[~is_ours]]
        if len(offsets):
            ours = readings.compress(is_ours)
            parsed = replace(parsed, readings=ours, timestamps_ms=parsed.timestamps_ms[is_ours])
        if len(facts := parsed.facts):
            owners = meter_partitions(facts["meter"], self._partitions)
            is_elsewhere = owners != self._partition
            parsed = replace(parsed, facts=facts.filter(~is_elsewhere))
            offsets = np.append(offsets, facts["offset"].filter(is_elsewhere).to_numpy())
            partitions = np.append(partitions, owners.filter(is_elsewhere).to_numpy())
        offsets, firsts = np.unique(offsets, return_index=True)
        return parsed, Mispartitioned(offsets, partitions[firsts])

    def forwarded(
        self, records: Sequence[Record], mispartitioned: Mispartitioned
    ) -> list[Outgoing]:
        """Copies for the meters' own partitions. Each copy names the original's offset."""
        outputs, prefix = [], place_prefix(self._partition)
        for partition in np.unique(mispartitioned.partitions).tolist():
            offsets = mispartitioned.offsets[mispartitioned.partitions == partition]
            some = records_at(records, offsets.tolist())
            values = [
                forwarded_copy(r.value or b"", f"{prefix}{r.offset}", self._tag) for r in some
            ]
            keys, timestamps_ms = list(map(meter_key, values)), [r.timestamp for r in some]
            outputs.append(Outgoing.of(Role.READINGS, partition, keys, values, timestamps_ms))
        return outputs

    def _learn(self, names: Numbers) -> None:
        """Look up new names. A series is numbered only once it has a usable reading."""
        if new := self._decoder.names - self._known.shape[1]:
            self._known = np.hstack([self._known, np.full((3, new), _UNKNOWN)])
        for name in np.unique(names[self._known[0][names] == _UNKNOWN]).tolist():
            meter, register, unit = self._decoder.name(name)
            base_unit, power = base_and_power(unit)
            partition, series = partition_of(meter, self._partitions), _ELSEWHERE
            if partition == self._partition:
                series = self._series_of(meter, register, base_unit)
            self._known[:, name] = series, power, partition
