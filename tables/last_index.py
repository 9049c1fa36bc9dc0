"""The `last_index` table: the facts about a partition's meters, and its series' carries."""

import polars as pl

from meterstream.metering.booking import PIECE
from meterstream.metering.carry import CARRY
from meterstream.metering.facts import STATED_FACTS
from meterstream.tables.shelf import Shelf, Slot
from meterstream.tables.table import Table

# A replay writes a carry again. Of two for one series and cut, the later settlement's holds.
_STORED_CARRY = pl.Schema(
    CARRY
    | {"booked": pl.Struct(PIECE | {"consumption_micro": pl.Decimal(38, 0)})}  # Arrow has no Int128
    | {"settled_offset": pl.Int64()}
)
_CARRIES, _FACTS = b"c", b"f"
_MOST_CUTS_BEHIND_HORIZON = 8


class LastIndex:
    """A series has a carry at each cut that follows readings of its own."""

    def __init__(self, table: Table) -> None:
        self._carries = Shelf(table, _CARRIES, _STORED_CARRY)
        self._facts = Shelf(table, _FACTS, STATED_FACTS)
        self.facts = self._facts.read(Slot()).sort("offset")

    def state(self, facts: pl.DataFrame) -> None:
        self._facts.add(Slot(), facts)
        self.facts = pl.concat([self.facts, facts], rechunk=True)

    def carries(self, bucket: int, wanted: pl.DataFrame) -> pl.DataFrame:
        """For each `series`, its newest carry that was cut before `from_ms`, if it has one."""
        found = [_STORED_CARRY.to_frame()]
        for slot in reversed(self._carries.slots(bucket)):
            if wanted.is_empty():
                break
            asking = wanted["series"].filter(wanted["from_ms"] > slot.at_ms)
            if len(asking):
                rows = self._carries.read(slot).filter(pl.col("series").is_in(asking.implode()))
                found.append(_newest(rows))
                wanted = wanted.filter(~pl.col("series").is_in(rows["series"].implode()))
        return pl.concat(found).select(CARRY.names()).cast(CARRY)

    def keep(self, bucket: int, carries: pl.DataFrame, settled_offset: int) -> None:
        stored = carries.with_columns(settled_offset=settled_offset).cast(_STORED_CARRY)
        for (cut_ms,), rows in stored.partition_by("cut_ms", as_dict=True).items():
            self._carries.add(Slot(bucket, cut_ms), rows)

    def thin_out(self, horizon_ms: int) -> None:
        """Behind the horizon only a series' newest carry is of use. Now and then, drop others."""
        behind: dict[int, list[Slot]] = {}
        for slot in self._carries.slots():
            if slot.at_ms <= horizon_ms:
                behind.setdefault(slot.bucket, []).append(slot)
        for slots in behind.values():
            if len(slots) > _MOST_CUTS_BEHIND_HORIZON:
                newest = _newest(self._carries.read(*slots))
                for slot in slots:
                    self._carries.drop(slot)
                self._carries.add(slots[-1], newest)

    def flush(self) -> None:
        self._carries.flush()
        self._facts.flush()


def _newest(carries: pl.DataFrame) -> pl.DataFrame:
    if carries["series"].is_unique().all():
        return carries
    return carries.sort("cut_ms", "settled_offset").unique("series", keep="last").sort("series")
