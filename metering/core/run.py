"""The arrays that one call of `advance` reads, works in and fills."""

from dataclasses import dataclass, field

import numpy as np

from meterstream.metering.calendar import BEGINNING_MS, END_MS
from meterstream.metering.core.records import Finding, Outcome, Reading, Row, SeriesFact
from meterstream.metering.core.snapshot import Snapshots, State
from meterstream.metering.native import Array, Numbers, Record, Records, compiled, kernel

UNLIMITED = 2**62


@dataclass(frozen=True)
class Work:
    """Some series, with their readings. `series` and `snapshots` ascend."""

    series: Numbers
    snapshots: Snapshots  # at most one for each series
    readings: Records  # those after the snapshots, in any order
    places: Numbers  # of the readings, in order of series
    # These reach from before the oldest reading, also of the snapshots, to after the newest.
    boundaries_ms: Numbers
    zone_starts_ms: Numbers  # from each of these instants on, local time is ahead by ...
    zone_offsets_ms: Numbers  # ... this much
    text_ranks: Numbers  # each numbered text's place in alphabetical order
    water_texts: Numbers  # and 1 for each that names water as a commodity
    judging: bool
    carries_gaps: bool  # a span goes whole into the window in which it ends


@dataclass(frozen=True)
class Known:
    """What counts at one point in a log."""

    facts: Records  # in order of series
    below_offset: int = UNLIMITED  # readings from this offset on are left out
    until_ms: int = END_MS  # and so are windows and findings after this instant
    now_ms: int = BEGINNING_MS  # the newest reading of any meter. Silence is judged against it
    siblings: Numbers = field(default_factory=lambda: np.empty(0, np.int64))  # by series


class Entry(Record):
    """A reading that is lined up to be judged."""

    at_ms: int
    index_micro: int  # in the series' unit
    start_ms: int  # as in `Reading`
    estimated: bool
    event: int
    ruling: int
    on_new_register: bool
    starts_afresh: bool  # it follows a silence of over three years
    is_struck: bool  # a later reading has shown that the step to this one was false
    actual_so_far: int  # how many of the entries up to this one are no estimates
    last_witness: int  # the last entry that can speak of this one
    place: int  # in `readings`, or counted back from -1 in `pending`


class Witness(Record):
    at_ms: int
    index_micro: int


class Cut(Record):
    """A snapshot to be taken."""

    at_ms: int
    newest_ms: int
    entries: int  # how many are lined up by then
    lowest_micro: int
    highest_micro: int


@compiled
class Run:
    readings: Array[Reading]
    places: Array[int]
    states: Array[State]
    pending: Array[Reading]
    facts: Array[SeriesFact]
    boundaries_ms: Array[int]
    zone_starts_ms: Array[int]
    zone_offsets_ms: Array[int]
    text_ranks: Array[int]
    water_texts: Array[int]
    siblings: Array[int]
    cuts_ms: Array[int]
    judging: bool
    carries_gaps: bool
    lists_kept: bool
    below_offset: int
    until_ms: int
    now_ms: int

    # The series in hand.
    series: int
    order: Array[int]
    sorting: Array[int]
    entries: Array[Entry]
    actual: Array[Witness]
    witnesses: Array[Witness]
    cuts: Array[Cut]
    state: Array[State]  # as it is, and as it was at the start
    step_micro: int  # of the entry just judged
    is_surge: bool
    has_new_strike: bool
    first_fact: int
    end_fact: int
    # Its facts at the instant last asked for, and from when until when they hold.
    facts_from_ms: int
    facts_until_ms: int
    region: int
    modulus_micro: int
    direction: int
    commodity: int
    role: int
    report_unit: int  # NO_TEXT if the figures are in the series' own
    numerator: int  # of the factor from the index to the figures
    denominator: int
    has_whole_factor: bool  # a multiplier that is for one unit of the index
    has_unusable_factor: bool  # it would give two series the same rows
    # Where the last search ended. The next one usually ends at the same place, or just after.
    boundary: int
    zone_change: int

    rows: Array[Row]
    findings: Array[Finding]
    outcomes: Array[Outcome]
    new_states: Array[State]
    new_pending: Array[Reading]

    def __init__(self, work: Work, known: Known, cuts_ms: Numbers, lists_kept: bool) -> None:
        self.readings, self.places = Array(Reading, work.readings), Array(int, work.places)
        self.states = Array(State, work.snapshots.states)
        self.pending = Array(Reading, work.snapshots.pending)
        self.facts = Array(SeriesFact, known.facts)
        self.boundaries_ms = Array(int, work.boundaries_ms)
        self.zone_starts_ms = Array(int, work.zone_starts_ms)
        self.zone_offsets_ms = Array(int, work.zone_offsets_ms)
        self.text_ranks, self.cuts_ms = Array(int, work.text_ranks), Array(int, cuts_ms)
        self.judging, self.carries_gaps = work.judging, work.carries_gaps
        self.below_offset, self.until_ms = known.below_offset, known.until_ms
        self.lists_kept, self.now_ms = lists_kept, known.now_ms
        self.water_texts, self.siblings = Array(int, work.water_texts), Array(int, known.siblings)
        self.order, self.sorting = Array(int), Array(int)
        self.entries, self.witnesses, self.cuts = Array(Entry), Array(Witness), Array(Cut)
        self.state, self.rows, self.findings = Array(State), Array(Row), Array(Finding)
        self.outcomes, self.actual = Array(Outcome), Array(Witness)
        self.new_states, self.new_pending = Array(State), Array(Reading)
        self.first_fact = self.end_fact = self.boundary = self.zone_change = 0


@kernel
def reading_of(run: Run, entry: Entry) -> Reading:
    if entry.place < 0:
        return run.pending[-1 - entry.place]
    return run.readings[entry.place]


@kernel
def outcome_of(run: Run) -> Outcome:
    return run.outcomes[len(run.outcomes) - 1]


@kernel
def last_at_or_before(instants_ms: Array[int], at_ms: int, guess: int) -> int:
    """The place of the last of some ascending instants that is not after `at_ms`, or -1."""
    low, high = 0, len(instants_ms)
    if 0 <= guess < high and instants_ms[guess] <= at_ms:
        low = guess + 1
        if guess + 2 < high and instants_ms[guess + 2] > at_ms:
            high = guess + 2
    while low < high:
        middle = (low + high) >> 1
        if instants_ms[middle] <= at_ms:
            low = middle + 1
        else:
            high = middle
    return low - 1
