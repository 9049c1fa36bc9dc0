"""Hypothesis strategies for meters that misbehave, and bridges between model and product."""

from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from random import Random

import msgspec
import polars as pl
from hypothesis import strategies as st

from meterstream.metering.calendar import BEGINNING_MS, END_MS, Calendar
from meterstream.metering.computation.batch import compute
from meterstream.metering.computation.evaluation import Method
from meterstream.metering.facts import stated_in_order
from meterstream.metering.inputs import FACTS, READINGS, Inputs, conform
from tests.model import DAY, HOUR, MICRO, SIZES, Fact, Outcome, Reading

# Three days before Europe's clocks go back, and a week before the month ends.
START = int(datetime(2025, 10, 23, tzinfo=UTC).timestamp())
DIAL = 1000
LARGEST_INDEX = 10**12 - Fraction(1, MICRO)
STEPS = [0, 0, 1, 1, 2, 2, 3, Fraction(1, 1000), Fraction(333_333, MICRO)]


class Meter:
    """Writes one register's readings. Each name in `EPISODES` is a method that adds a few."""

    def __init__(self, meter, register, random):
        self.random, pick = random, random.choice
        self.readings, self.facts = [], []
        self.at = START + pick([0, 0, 10, 1799])
        self.cadence = pick([HOUR, HOUR, HOUR, 900, 2 * HOUR, 5 * HOUR, DAY])
        self.kind = pick(["forward"] * 4 + ["both", "resetting"])
        self.index = Fraction(pick([0, 3, 500, 960, 990, 40_000, 40_000]))
        self.wraps = self.kind != "resetting" and self.index < DIAL and pick([True, False])
        # The largest scale takes an index of 40,000 to 8 * 10^11, and a spike to the very top.
        self.scale = pick([1] * 4 + [1000, 20_000_000, 20_000_000])
        self.unit = self.shown_unit = pick(["m3", "m3", "l", "kWh", "Wh"])
        self.template = Reading(meter, 0, Fraction(0), register)
        self.has_slept = False
        if self.wraps:
            self.state("modulus", str(DIAL * self.scale))
        if pick([True, False] + [self.kind != "forward"] * 2):
            self.state("direction", self.kind)

    def state(self, name, value, since=None):
        meter, register = self.template.meter, self.template.register or None
        self.facts.append(Fact(meter, name, value, since, register))

    def rule_on_last(self, *rulings):
        """Sometimes an operator has looked at it."""
        if self.random.random() < 0.25:
            self.state("ruling", self.random.choice(rulings), self.at)

    def advance(self):
        """Let one interval pass."""
        step = self.random.choice(STEPS)
        self.at += self.cadence
        if self.kind == "both" and self.at // self.cadence // 5 % 2:
            step = -step - 1
        if self.kind == "resetting" and self.at // self.cadence % 9 == 0:
            self.index = Fraction(0)
        self.index += step + (self.kind == "resetting")
        self.index = self.index % DIAL if self.wraps else abs(self.index)

    def show(self, index, **fields):
        shown = index * self.scale * SIZES[self.unit][1] / Fraction(SIZES[self.shown_unit][1])
        shown = min(max(Fraction(int(shown * MICRO), MICRO), Fraction(0)), LARGEST_INDEX)
        region = self.random.choice([None, "north", "north", "south"])
        fields |= {"at": self.at, "index": shown, "unit": self.shown_unit, "region": region}
        self.readings.append(replace(self.template, **fields))

    def read(self, counts, shown=lambda index: index, **fields):
        for _ in range(self.random.choice(counts)):
            self.advance()
            self.show(shown(self.index), **fields)

    def calm(self):
        self.read([1, 2, 4, 13])

    def zeros(self):
        self.read([1, 1, 2, 14], lambda _: 0)
        self.rule_on_last("void", "accept")

    def spike(self):
        self.read([1, 1, 2, 14], lambda index: index * 70 + 5)
        self.rule_on_last("void", "accept", "baseline")

    def jitter(self):
        error = self.random.choice([4, 1, -1, Fraction(-1, 1000)])
        self.read([1, 1, 2, 3], lambda index: index + error)

    def misread(self):
        """A wrong digit that outlasts the look-ahead, and then the true readings again."""
        error = self.random.choice([40, 90, 90, 300, -300, 9000, -9000])
        self.read([13, 14, 20], lambda index: abs(index + error))
        self.read([2, 13, 14, 16])

    def slip(self):
        if self.index < 100:  # on a young register it cannot be told from chance
            self.at, self.index = self.at + self.cadence, Fraction(600)
            self.show(self.index, event="installed")
        self.read([3])
        if self.random.random() < 0.2:  # the scale changes for good, so the alert may stay open
            self.scale *= 10
        for factor in self.random.sample(
            [10, 100, 1000, Fraction(1, 10), Fraction(1, 100)], self.random.choice([1, 1, 2])
        ):
            self.read([1, 13, 15], lambda index, factor=factor: index * factor)
        self.read([0, 1])
        self.rule_on_last("accept", "baseline")

    def slip_off_the_line(self):
        """A misread that outlasts the look-ahead, and straight after it a slip."""
        error, factor = self.random.choice([9000, -300]), self.random.choice([10, 1000])
        self.read([13, 14], lambda index: abs(index + error))
        self.read([1, 13, 15], lambda index: index * factor)

    def leak(self):
        """Two days or so of hourly readings that all rise, but for a few odd ones."""
        self.state("commodity", "water")
        for _ in range(self.random.choice([47, 50, 70])):
            seconds = self.random.choice([HOUR] * 60 + [900, 2400, 4800, 2 * HOUR, 5 * HOUR])
            self.at, self.index = self.at + seconds, self.index + Fraction(seconds // 900, 8)
            self.index = self.index % DIAL if self.wraps else self.index
            self.show(self.index)

    def empty_home(self):
        for _ in range(self.random.choice([1, 3, 4])):
            self.at += 3 * DAY
            self.show(self.index)

    def dropouts(self):
        for hours in self.random.sample([9, 13, 25, 30, 45], 3):
            self.at += hours * HOUR
            self.read([3])

    def day_counter(self):
        """A new register that starts again from zero every few readings."""
        self.at += self.cadence
        self.show(0, event="installed")
        for _ in range(3):
            self.index = Fraction(0)
            self.read([3, 5, 8])
            self.at += self.cadence
            self.show(0)

    def garbage(self):
        self.read([2, 5, 8], lambda index: self.random.randrange(2 * int(index) + 9))

    def restart(self):
        self.index //= 50
        self.read([1, 4])

    def resets(self):
        """Two falls to zero. The second may come too late to raise the alert."""
        for pause in (0, self.random.choice([0, 0, 0, 45 * DAY - 5 * self.cadence, 45 * DAY])):
            self.at, self.index = self.at + pause + self.cadence, Fraction(0)
            self.show(0)
            self.read([3])
            self.index += 30
            self.read([1])
        self.settle()

    def settle(self):
        """Sometimes a direction is stated in answer to an alert, or time runs out."""
        answer = self.random.choice([None, None, None, "time", "forward", "both", "resetting"])
        if answer == "time":
            self.weeks_later()
        elif answer:
            self.state("direction", answer, self.at + 1)

    def jump(self):
        self.index = self.index * 3 + 900 if self.index < 50_000 else self.index + 20_000
        self.read([1])
        self.rule_on_last("accept", "baseline")

    def burst(self):
        self.index += self.random.choice([12, 150, 500])
        self.read([1])
        self.rule_on_last("accept", "void")

    def stuck(self):
        self.read([5, 13], lambda _, index=self.index: index)

    def count_down(self):
        for _ in range(self.random.choice([3, 4, 6])):
            self.at, self.index = self.at + self.cadence, abs(self.index - 2)
            self.show(self.index)
        self.settle()

    def twins(self):
        """Two values for one instant. The other may be a stale copy of the reading before."""
        before, pick = self.index, self.random.choice
        self.advance()
        other = pick([before, self.index + 1, self.index + pick(STEPS), self.index * 9])
        for index in (self.index, other):
            received = pick([None] * 6 + [self.at + 60, self.at + 120])
            event = pick([None] * 10 + ["removed", "installed"])
            self.show(index, received=received, event=event, estimated=pick([False] * 7 + [True]))
        self.rule_on_last("void", "accept", "baseline")

    def estimates(self):
        error = self.random.choice([0, 1, 7, -2])
        self.read([1, 1, 3], lambda index: index + error, estimated=True)

    def exchange(self):
        self.advance()
        for extra in self.random.choice([[0], [0], [0], [0, 1]]):
            self.show(self.index + extra, event="removed")
        self.index = Fraction(self.random.choice([0, 700]))
        for extra in self.random.choice([[], [0], [0], [0, 1]]):
            self.show(self.index + extra, event="installed")

    def silence(self):
        for _ in range(self.random.randint(2, 9)):
            self.advance()

    def weeks_later(self):
        """About the 45 days for which a mark or a reset is remembered."""
        self.at += 45 * DAY - self.random.choice([0, 1, 2, 20]) * self.cadence
        self.read([2])

    def years_later(self):
        if self.has_slept:
            return
        self.has_slept = True
        if self.kind == "forward" and self.index > 100 and self.random.random() < 0.7:
            # A rejected reading halfway: the span is too long, but the series goes on.
            self.at += 550 * DAY
            self.show(0, estimated=True)
            self.at += 550 * DAY
        else:
            self.at += 1097 * DAY
        self.read([1, 3])

    def other_unit(self):
        kind = SIZES[self.unit][0]
        others = [unit for unit in SIZES if SIZES[unit][0] == kind and unit != self.shown_unit]
        self.shown_unit = self.random.choice(others)
        self.read([1, 3])

    def misdate(self):
        """Give a later reading the earliest date of all."""
        if len(self.readings) > 4:
            later = self.random.choice(self.readings[3:10])
            self.readings.insert(0, replace(later, at=self.readings[0].at - 3 * self.cadence))

    def habit(self):
        """Over a week of readings that follow the time of day, and then gaps to share out."""
        cadence, self.cadence = self.cadence, self.random.choice([HOUR, 7000, 2 * HOUR, 2 * HOUR])
        for _ in range(self.random.choice([168, 180, 200]) * HOUR // self.cadence):
            self.index += 2 * (self.at % DAY > 17 * HOUR)
            self.read([1])
        for _ in range(2):
            self.at += self.random.choice([1, HOUR, 9 * HOUR + 60, 3 * DAY])
            self.index += 11
            self.read([2])
        self.cadence = cadence

    def finished(self):
        """The readings and facts, moved back by whole days if need be, lest they be `future`."""
        back = max(0, (self.at - START) // DAY - 100) * DAY
        readings = [
            replace(r, at=r.at - back, received=r.received and r.received - back)
            for r in self.readings
        ]
        return readings, [replace(f, since=f.since and f.since - back) for f in self.facts]


EPISODES = [
    *("calm", "calm", "zeros", "spike", "jitter", "misread", "misread", "slip", "garbage"),
    *("restart", "jump", "burst", "stuck", "count_down", "twins", "twins", "twins", "estimates"),
    *("exchange", "silence", "weeks_later", "years_later", "other_unit", "misdate", "habit"),
    *("resets", "slip", "other_unit", "habit", "slip_off_the_line", "day_counter"),
    *("leak", "empty_home", "dropouts"),
]


def make_series(meter, register, episodes, random):
    made = Meter(meter, register, random)
    made.read([1, 3, 6])
    for episode in episodes:
        getattr(made, episode)()
        made.read([0, 0, 1, 3])
    if random.random() < 0.1:  # a slip that is still open at the end
        made.read([2], lambda index: index * 1000)
    return made.finished()


def make_facts(readings, random):
    """A few facts that start and end at or just after a reading."""
    values = {
        "region": ["east", "west"],
        "multiplier": ["10", "0.028316847", "1000000", "999999.999999999", "0.000000001"],
        "modulus": [str(DIAL), "40100", "1000000000000"],
        "direction": ["forward", "both", "resetting"],
        "ruling": ["accept", "void", "baseline"],
        "commodity": ["water", "gas"],
        "role": ["inflow", "inflow", "outflow", "customer"],
    }
    facts, pick = [], random.choice
    for _ in range(random.randint(0, 6)):
        near, name = pick(readings), pick([*values, "region", "multiplier", "role"])
        since, until = near.at, None
        if name != "ruling":
            since = pick([None, near.at, near.at, near.at + 7])
            until = pick([None, None, near.at + 8, near.at + 9 * HOUR, near.at + 4 * DAY])
        register = pick([None, near.register or None])
        facts.append(Fact(near.meter, name, pick(values[name]), since, register, until))
    return facts


# Hypothesis draws the episodes, so it can shrink a failure to those that matter. A seed gives
# their details, which would be too many draws.
_RANDOMS = st.integers(0, 2**32).map(Random)


@st.composite
def series(draw, meter, register, most_episodes):
    episodes = draw(st.lists(st.sampled_from(EPISODES), min_size=4, max_size=most_episodes))
    return make_series(meter, register, episodes, draw(_RANDOMS))


@st.composite
def networks(draw, most_episodes=10):
    """Readings in time order, and facts in the order stated."""
    readings, facts = [], []
    for meter, register in [("a", ""), ("b", "T1"), ("b", "T2")][: draw(st.integers(1, 3))]:
        own, known = draw(series(meter, register, most_episodes))
        readings, facts = readings + own, facts + known
    facts += make_facts(readings, draw(_RANDOMS))
    return sorted(readings, key=lambda reading: reading.at), facts


def as_inputs(readings, facts):
    rows = [
        {
            "meter": r.meter,
            "register": r.register,
            "unit": r.unit,
            "at_ms": r.at * 1000,
            "index_micro": int(r.index * MICRO),
            "region": r.region,
            "received_ms": r.received and r.received * 1000,
            "estimated": r.estimated,
            "removed": r.event == "removed",
            "installed": r.event == "installed",
            "origin_prefix": "made:",
            "origin_number": n + 1,
        }
        for n, r in enumerate(readings)
    ]
    stated = [
        {
            "meter": f.meter,
            "fact": f.name,
            "value": f.value,
            "valid_from_ms": f.since * 1000 if f.since else BEGINNING_MS,
            "valid_to_ms": f.until * 1000 if f.until else END_MS,
            "register": f.register,
            **({"by": "operator", "why": "checked"} if f.name == "ruling" else {}),
        }
        for f in facts
    ]
    return Inputs(conform(pl.DataFrame(rows, READINGS), READINGS), pl.DataFrame(stated, FACTS))


def as_record(item):
    """What another client would send for a reading or a fact."""

    def iso(at):
        return datetime.fromtimestamp(at, UTC).isoformat() if at else None

    fields = {"meter": item.meter, "register": item.register}
    if isinstance(item, Reading):
        index = Decimal(int(item.index * MICRO)) / MICRO
        fields |= {"at": iso(item.at), "index": index, "unit": item.unit, "event": item.event}
        fields |= {"region": item.region, "estimated": item.estimated}
        fields |= {"received_at": iso(item.received)}
    elif item.name == "ruling":
        fields |= {"record": "correction", "at": iso(item.since), "ruling": item.value}
        fields |= {"by": "operator", "why": "checked"}
    else:
        value = Decimal(item.value) if item.name in ("modulus", "multiplier") else item.value
        fields |= {item.name: value, "valid_from": iso(item.since), "valid_to": iso(item.until)}
    # A float would lose the last digits of the largest indexes.
    return msgspec.json.Encoder(decimal_format="number").encode(fields)


def as_outcome(results):
    """The product's results in the model's terms."""

    def seconds(moment):
        return int(moment.timestamp())

    outcome = Outcome()
    for row in results.consumption.iter_rows(named=True):
        outcome.rows[row["meter"], row["register"], seconds(row["window_start"])] = {
            "end": seconds(row["window_end"]),
            "covered": Fraction(row["covered_seconds"]),
            "guessed_start": row["estimated_edges"] in ("start", "both"),
            "guessed_end": row["estimated_edges"] in ("end", "both"),
            **{name: row[name] for name in ("unit", "region", "readings", "quality")},
            **{name: Fraction(row[name]) for name in ("consumption", "index_start", "index_end")},
        }
    assert len(outcome.rows) == len(results.consumption)
    outcome.rejected = sorted(
        (meter, register, seconds(datetime.fromisoformat(at)), Fraction(Decimal(index)), reason)
        for meter, register, _, at, index, reason, *_ in results.rejected.rows()
    )
    outcome.breaks = sorted(
        (meter, register, kind, seconds(before), Fraction(low), seconds(after), Fraction(high))
        for meter, register, _, kind, before, low, after, high in results.breaks.rows()
    )
    outcome.alerts = sorted(
        (meter, register, kind, seconds(since), until and seconds(until))
        for meter, register, _, kind, since, until, _ in results.alerts.rows()
    )
    return outcome


def batch(readings, facts, window, zone, *, judging=True, gaps="share"):
    inputs, method = as_inputs(readings, facts), Method(Calendar(window, zone), judging, gaps)
    return compute(inputs.readings, stated_in_order(inputs.facts), inputs.dead_letters, method)
