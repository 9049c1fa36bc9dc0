"""A snapshot: all that is needed of a series' past to go on as if from its first reading.

A verdict depends on the next 12 readings. So a snapshot holds the newest 12 as *pending* readings,
which are judged again when the series goes on, and the state after the reading before them, which
is the last *settled* one. After 100 readings, that is the state after number 88.
"""

from dataclasses import dataclass, field
from typing import Annotated, Self

import numpy as np

from meterstream.metering.core.records import Reading
from meterstream.metering.native import Numbers, Record, Records, Wide


class State(Record):
    """What the rules know about a series. A time of 0 means "never".

    The fields are stored in this order, in RocksDB and in the lake. Do not reorder them.
    """

    series: int
    snapshot_ms: int  # the snapshot stands for the readings up to this instant
    newest_ms: int  # the last of them
    pending: int  # how many of them are pending

    first_unit: int  # that of the earliest reading
    unit: int  # that of the figures
    # The newest instant's lowest and highest index, to recognise a stale copy.
    lowest_micro: int
    highest_micro: int

    # The last settled reading, whatever its verdict.
    last_ms: int
    last_micro: int
    last_event: int

    # The last good reading. Its index is the level.
    good_ms: int
    level_micro: int
    good_estimated: bool
    good_event: int
    good_contested: bool  # another believable index was given for its instant
    region: int  # the last that a good reading named

    moved_ms: int  # the last good reading that rose, or was a baseline
    peak_micro_per_hour: int  # the fastest step that has counted
    # All the steps that have counted, and their spans. The one over the other is the average.
    counted_micro: int
    counted_ms: int

    # The suspect step, at which the readings may have left their line (rule 5).
    suspect_ms: int  # when it ended
    suspect_before_micro: int  # the level before it
    suspect_after_micro: int  # the sum of the steps since
    suspect_step_micro: int  # this and its span are 0 if it is a break, and so did not count
    suspect_span_ms: int
    suspect_peak_micro_per_hour: int  # the peak rate before it
    suspect_readings: int  # its age in readings

    # Since when each alert is open.
    slip_ms: int
    slip_factor: int  # -10 if the indexes are ten times too low
    backwards_ms: int
    resetting_ms: int
    fall_ms: int  # the last fall that looked like a reset

    # The mean rate in each hour of the local day, halved `profile_shift` times.
    profile: Annotated[list[int], 24]
    profile_shift: int
    profile_learnt_ms: int
    # The mean rate of about the last week, and how much time has gone into it.
    recent_micro_per_hour: int
    recent_ms: int

    # The partial window: the last one that any span has reached.
    window_start_ms: int
    window_end_ms: int
    window_region: int
    window_micro: Annotated[Wide, "wide"]
    window_covered_ms: int
    window_readings: int
    window_index_start_micro: int
    window_index_end_micro: int
    window_start_estimated: bool
    window_end_estimated: bool
    window_has_return: bool
    window_doubtful: bool

    slip_floor_micro: int  # during a slip upwards, an index from here up has slipped too

    allocated_until_ms: int  # the end of the last span or interval that was allocated
    commodity: int  # the last that a good reading named
    window_commodity: int
    window_role: int
    window_has_estimated_usage: bool
    window_report_unit: int
    # The factor from the index to the figures, as last used in this window.
    window_numerator: int
    window_denominator: int

    has_started: bool  # a reading has been kept

    # The last sign of life, unless the meter was removed then.
    heard_ms: int
    # The last contact, and the gaps between the last four.
    contact_ms: int
    gap_ms: int
    gap_before_ms: int
    third_gap_ms: int
    # The two longest of the recent gaps that were far over the usual, and when the last one ended.
    longest_dropout_ms: int
    second_dropout_ms: int
    dropout_end_ms: int

    # The newest run of spans in which the register has not moved, for `stuck`.
    still_from_ms: int
    still_until_ms: int
    still_spans: int

    # The newest run of hours with a flow, for `leak`. `flow_ms` is the part that was measured.
    flow_from_ms: int
    flow_until_ms: int
    flow_ms: int
    lowest_micro_per_hour: int
    hour_micro: int  # what has flowed since, in less than an hour


# These fields hold a text's number, which only this process knows. Store the text instead.
STATE_TEXTS = ("region", "window_region", "commodity", "window_commodity", "window_report_unit")
READING_TEXTS = ("region", "commodity")  # and `origin_prefix`


@dataclass(frozen=True)
class Snapshots:
    """Several snapshots. `pending` holds the pending readings of each state in turn."""

    states: Records = field(default_factory=State.none)
    pending: Records = field(default_factory=Reading.none)

    def __len__(self) -> int:
        return len(self.states)

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        parts = [part for part in parts if len(part)] or [cls()]
        if len(parts) == 1:
            return parts[0]
        return cls(*(join([getattr(p, name) for p in parts]) for name in ("states", "pending")))

    def take(self, places: Numbers) -> Self:
        """The snapshots at some places, in that order."""
        if len(places) == len(self) and (places == np.arange(len(self))).all():
            return self
        return type(self)(self.states.take(places), self.pending.take(self.pending_of(places)))

    def pending_of(self, places: Numbers) -> Numbers:
        """Where the pending readings of some snapshots are."""
        lengths = self.states["pending"]
        starts, wanted = (np.cumsum(lengths) - lengths)[places], lengths[places]
        shifts: Numbers = np.repeat(starts - (np.cumsum(wanted) - wanted), wanted)
        return shifts + np.arange(len(shifts))

    def newest(self) -> Self:
        """The last snapshot of each series, in order of series."""
        _, from_end = np.unique(self.states["series"][::-1], return_index=True)
        return self.take(len(self) - 1 - from_end)


def join(parts: list[Records]) -> Records:
    """Concatenate as bytes. numpy would copy records field by field, which is ten times slower."""
    if len(parts) == 1:
        return parts[0]
    return np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)
