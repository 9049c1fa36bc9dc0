"""A slow, plain statement of `docs/rules.md`. It shares no code with the product.

Times are whole seconds since the epoch. Amounts go in and come out as fractions of a unit.
In between they are whole millionths, and rates are whole millionths an hour.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from fractions import Fraction
from itertools import groupby, pairwise, takewhile
from zoneinfo import ZoneInfo

HOUR = 3600
DAY = 24 * HOUR
MICRO = 10**6
LOOK_AHEAD = 12
MEMORY = 45 * DAY
LONGEST_SPAN = 1096 * DAY
SHORT_SPAN = 2 * HOUR
LARGEST_SUM = 2**62

# Each unit that converts: the smallest of its kind, and how many of those it holds.
SIZES = {
    "l": ("l", 1),
    "m3": ("l", 1000),
    "Wh": ("Wh", 1),
    "kWh": ("Wh", 1000),
    "MWh": ("Wh", 10**6),
}
REJECTIONS = ("conflict", "too_low", "too_high", "slip")
COUNTED = ("good", "return")


@dataclass(frozen=True)
class Reading:
    meter: str
    at: int
    index: Fraction
    register: str = ""
    region: str | None = None
    received: int | None = None
    estimated: bool = False
    event: str | None = None
    unit: str = "m3"


@dataclass(frozen=True)
class Fact:
    meter: str
    name: str  # region, modulus, multiplier, direction, commodity, role or ruling
    value: str
    since: int | None = None
    register: str | None = None  # None is every register of the meter
    until: int | None = None


@dataclass
class Outcome:
    rows: dict = field(default_factory=dict)  # by meter, register and window start
    rejected: list = field(default_factory=list)  # meter, register, at, index, reason
    breaks: list = field(default_factory=list)  # meter, register, kind, and each side's at, index
    alerts: list = field(default_factory=list)  # meter, register, kind, since, until


def compute(readings, facts, window, zone, *, judging=True, gaps="share"):
    outcome, by_series = Outcome(), defaultdict(list)
    newest = max(reading.at for reading in readings)
    for reading in readings:
        by_series[reading.meter, reading.register, size_of(reading.unit)[0]].append(reading)
    for (meter, register, _), own in by_series.items():
        known = facts_about(meter, register, facts)
        ordered = put_in_order(in_one_unit(own, outcome), known, outcome)
        judge = Judge(ordered, known, judging, outcome)
        spans = judge.run()
        if judging:
            found = [*silences(ordered, newest), *flow_alerts(judge.good, spans, known)]
            outcome.alerts += [(meter, register, *alert) for alert in found]
        rows = allocate(spans, known, window, ZoneInfo(zone), gaps)
        assert not rows.keys() & outcome.rows.keys(), "a register has two kinds of unit at once"
        outcome.rows |= rows
    for found in (outcome.rejected, outcome.breaks, outcome.alerts):
        found.sort()
    return outcome


def reject(outcome, reading, reason):
    index = Fraction(reading.index, MICRO)
    outcome.rejected.append((reading.meter, reading.register, reading.at, index, reason))


# Facts


def facts_about(meter, register, facts):
    """The facts that bear on one register, the weakest first."""
    said, corrections = defaultdict(list), []
    for fact in facts:
        if fact.meter == meter and fact.register in (None, register):
            said[fact.register, fact.name, fact.since].append(fact)
            corrections += [fact] * (fact.name == "ruling")
    last_words = [stated[-1] for stated in said.values() if stated[-1].name != "ruling"]
    return sorted(last_words, key=lambda f: (f.register is not None, f.since or 0)) + corrections


def fact_at(facts, name, at):
    def holds(fact):
        if name == "ruling":
            return fact.since == at
        return (fact.since or 0) <= at and (fact.until is None or at < fact.until)

    return next((f.value for f in reversed(facts) if f.name == name and holds(f)), None)


# Units


def size_of(unit):
    return SIZES.get(unit, (unit, 1))


def in_one_unit(readings, outcome):
    """The readings with their indexes as whole millionths of the series' unit."""

    def size(reading):
        return size_of(reading.unit)[1]

    def millionths(reading, like):
        return Fraction(reading.index) * MICRO * size(reading) / size(like)

    earliest = min(readings, key=lambda r: (r.at, size(r)))
    too_fine = [r for r in readings if millionths(r, earliest).denominator != 1]
    chosen = min(too_fine, key=size, default=earliest)
    converted, too_large = [], set()
    for reading in readings:
        index = int(millionths(reading, chosen))
        if index < 10**12 * MICRO:
            converted.append(replace(reading, index=index, unit=chosen.unit))
        elif (reading.at, index) not in too_large:
            too_large.add((reading.at, index))
            reject(outcome, replace(reading, index=int(reading.index * MICRO)), "too_large")
    return converted


# Ordering


def put_in_order(readings, facts, outcome):
    ordered, stale = [], set()
    for at, group in groupby(sorted(readings, key=lambda r: r.at), lambda r: r.at):
        candidates = list(group)
        declared = {r.index for r in candidates if r.event}
        for event in ("removed", "installed", None):
            alike = without_repeats(
                r for r in candidates if r.event == event and (event or r.index not in declared)
            )
            best = [r for r in alike if rank(r) == rank(alike[0])]
            if not event:
                best = [] if declared else [r for r in best if r.index not in stale] or best
            for reading in alike:
                if fact_at(facts, "ruling", at) == "void":
                    reject(outcome, reading, "voided")
                elif reading in best:
                    ordered.append(reading)
                else:
                    reject(outcome, reading, "superseded")
        stale = {min(r.index for r in candidates), max(r.index for r in candidates)}
    return ordered


def rank(reading):
    return reading.estimated, -(reading.received or 0)


def without_repeats(candidates):
    """The best copy of each index, by rank and then by index."""
    best = {}
    for reading in sorted(candidates, key=lambda r: (rank(r), r.index, r.region is None, r.region)):
        best.setdefault(reading.index, reading)
    return list(best.values())


# Judging


def rate_of(step, seconds):
    return step * HOUR // max(seconds, HOUR)


def amount_at_rate(rate, seconds):
    return rate * max(seconds, HOUR) // HOUR


def lasting_rate(chain):
    """The fastest rise along some readings, once each is lowered to the lowest that follows."""
    lowered = [(r.at, min(later.index for later in chain[n:])) for n, r in enumerate(chain)]
    rises = (rate_of(high - low, end - start) for (start, low), (end, high) in pairwise(lowered))
    return max(rises, default=0)


def is_misdated(first, ahead):
    below = list(takewhile(lambda r: r.index < first.index, ahead))
    rate = lasting_rate(below)
    if rate == 0 or any(after.index < before.index for before, after in pairwise(below)):
        return False
    if len(below) == len(ahead):
        return first.index - below[-1].index <= amount_at_rate(rate, below[0].at - first.at)
    last, passing = below[-1], ahead[len(below)]
    return passing.index - last.index <= 3 * amount_at_rate(rate, passing.at - last.at)


def shorter_way(start, end, modulus):
    """The signed step between two readings. On a dial of 1000, 998 to 3 is 5, and back is -5."""
    step = end.index - start.index
    if not modulus:
        return step
    step %= modulus
    return step if 2 * step < modulus else step - modulus


@dataclass(frozen=True)
class Verdict:
    word: str  # one of REJECTIONS or BOOKED, `baseline`, or the kind of a break
    step: int = 0  # what is counted
    is_surge: bool = False


@dataclass(eq=False)
class Span:
    """The time between two good readings whose step counts."""

    first: Reading
    last: Reading
    step: int
    region: str | None
    profile: "Profile | None"  # None where the span neither teaches nor uses one
    is_return: bool
    is_surge: bool
    is_doubtful: bool


@dataclass
class SuspectStep:
    at: int
    level_before: int
    peak_rate_before: int
    span: Span | None  # the step if it was counted, and None for a break
    counted_after: int = 0
    age_in_readings: int = 0


class Judge:
    """Goes through one series' ordered readings, and gives each a verdict."""

    def __init__(self, readings, facts, judging, outcome):
        self.readings, self.facts, self.judging, self.outcome = readings, facts, judging, outcome
        self.good, self.good_has_conflict = None, False
        self.spans, self.conflicts, self.ended_alerts = [], set(), []
        self.open_alerts = {}  # since when, by kind
        self.forget()

    def forget(self):
        self.peak_rate = self.amount_counted = self.time_counted = 0
        self.moved_at = self.suspect = self.has_slipped = self.last_fall_at = self.region = None
        self.profile = Profile()

    def run(self):
        """Note the rejections, breaks and alerts, and return the counted spans."""
        for n, reading in enumerate(self.readings):
            if self.starts_afresh(n):
                self.forget()
                self.end_alerts(reading, *self.open_alerts)
            elif self.judging:
                self.watch_direction(n)
            verdict = self.verdict_on(n)
            if verdict.word in COUNTED and self.span_to(reading) > LONGEST_SPAN:
                verdict = Verdict("gap")
            if verdict.word in REJECTIONS:
                reject(self.outcome, reading, verdict.word)
            else:
                self.keep(n, verdict)
            self.age_suspect(reading)
        self.list_alerts()
        return self.spans

    # What is known of the reading at position n

    def stated(self, name, n):
        return fact_at(self.facts, name, self.readings[n].at)

    def starts_afresh(self, n):
        return n > 0 and self.readings[n].at - self.readings[n - 1].at > LONGEST_SPAN

    def is_on_new_register(self, n):
        before, this = self.readings[n - 1], self.readings[n]
        is_conflicting = this.at == before.at and this.event == "removed"
        return this.event == "installed" or (before.event == "removed" and not is_conflicting)

    def conflicts_with_good(self, n):
        is_exchange = self.is_on_new_register(n) and self.good.event == "removed"
        return self.readings[n].at == self.good.at and not is_exchange

    def is_settled(self, n):
        return n + LOOK_AHEAD < len(self.readings)

    def look_ahead(self, n):
        ahead = []
        for k in range(n + 1, min(n + 1 + LOOK_AHEAD, len(self.readings))):
            is_corrected = self.stated("ruling", k) == "baseline"
            if is_corrected or self.is_on_new_register(k) or self.starts_afresh(k):
                break
            if not self.readings[k].estimated and self.readings[k].at > self.readings[n].at:
                ahead.append(self.readings[k])
        return ahead

    # The level, the rates and the limit

    @property
    def level(self):
        return self.good.index

    @property
    def average_rate(self):
        return rate_of(self.amount_counted, self.time_counted)

    def span_to(self, reading):
        return reading.at - self.good.at

    def full_step(self, reading):
        return amount_at_rate(self.peak_rate, self.span_to(reading))

    def limit(self, reading, rate):
        return self.limit_from(self.level, self.span_to(reading), rate)

    def limit_from(self, index, span, rate):
        stood_still = self.good.at - self.moved_at
        return max(
            10 * amount_at_rate(rate, span) + rate * stood_still // HOUR,
            300 * amount_at_rate(self.average_rate, span),
            index // 10 if self.amount_counted else index,
        )

    def not_below_level(self, ahead):
        return [r for r in ahead if r.index >= self.level]

    def later_rate(self, this, ahead):
        return lasting_rate([this, *self.not_below_level(ahead)])

    # The rules

    def verdict_on(self, n):
        this, ahead = self.readings[n], self.look_ahead(n)
        ruling, direction = self.stated("ruling", n), self.stated("direction", n)
        if self.good is None:
            is_tested = self.judging and not (this.event or ruling)
            if is_tested and direction in (None, "forward") and is_misdated(this, ahead):
                return Verdict("too_high")
            return Verdict("baseline")
        if self.conflicts_with_good(n):
            return Verdict("conflict")
        if self.is_on_new_register(n):
            return Verdict("baseline")
        if ruling == "baseline":
            return Verdict("ruled")
        if self.starts_afresh(n):
            return Verdict("gap")
        if not self.judging:
            return Verdict("good", this.index - self.level)

        modulus = int(Fraction(self.stated("modulus", n) or 0) * MICRO)
        is_accepted = ruling == "accept"
        if direction == "both":
            return self.verdict_both_ways(this, ahead, modulus, is_accepted)
        if direction == "resetting":
            return self.verdict_resetting(this, ahead, is_accepted)
        this, *ahead = (self.unwrapped(reading, modulus) for reading in (this, *ahead))
        if is_accepted:
            step = this.index - self.level
            return Verdict("good", step) if step >= 0 else Verdict("ruled")
        if direction is None and self.counts_down(this, ahead):
            self.open_alerts.setdefault("backwards", this.at)
        return self.verdict_forward(this, ahead, self.is_settled(n))

    def unwrapped(self, reading, modulus):
        """Rule 2."""
        step = reading.index + modulus - self.level
        is_believable = self.peak_rate == 0 or step <= 100 * self.full_step(reading)
        if reading.index < self.level < modulus and 10 * step < modulus and is_believable:
            return replace(reading, index=reading.index + modulus)
        return reading

    def verdict_forward(self, this, ahead, is_settled):
        """Rules 3 to 10."""
        step = this.index - self.level
        doubted = [this, *ahead] if step == 0 else [this]
        if self.has_slipped and (this.estimated or any(self.has_slipped(r.index) for r in doubted)):
            return Verdict("slip")
        if step < 0 and self.is_dip(this, ahead):
            return Verdict("too_low")
        if step >= 0 and self.is_taken_back(this, ahead):
            return Verdict("too_high")
        is_off_line = self.suspect is not None and self.suspect.span is None
        if is_off_line and this.index > 2 * self.level and self.slips(this, ahead, self.old_line):
            return Verdict("slip")
        if self.is_back_on_old_line(this, ahead):
            beyond = this.index - self.old_line
            must_wait = self.suspect.span is not None and not is_settled
            return Verdict("too_low") if beyond < 0 or must_wait else Verdict("return", beyond)
        if step < 0:
            counts_on = any(this.index < r.index < self.level for r in ahead)
            if counts_on and -step > self.full_step(this):
                return Verdict("slip" if self.slips_down(this, ahead) else "restart")
            return Verdict("too_low")
        if self.slips(this, ahead, self.level):
            return Verdict("slip")
        if self.is_jump(this, ahead):
            return Verdict("jump")
        return Verdict("good", step, self.is_surge(this, ahead))

    def is_dip(self, this, ahead):
        """Rule 3."""
        if this.estimated or "backwards" in self.open_alerts:
            return True
        fall = self.level - this.index
        for before, after in pairwise([this, *ahead]):
            if 2 * (after.index - before.index) >= fall:
                return True
            if after.index >= self.level:
                regained_rate = Fraction(fall * HOUR, max(after.at - this.at, HOUR))
                return 0 < 10 * self.peak_rate < regained_rate
        return False

    def is_taken_back(self, this, ahead):
        """Rule 4."""
        step = this.index - self.level
        jitter = 0 if this.estimated else Fraction(step, 10)
        is_ordinary = not this.estimated and step <= 2 * self.full_step(this)
        for before, after in pairwise([this, *ahead]):
            lies_between = self.level <= after.index < this.index - jitter
            could_be_the_cause = 0 < before.index - after.index <= step
            if lies_between and (could_be_the_cause or not is_ordinary):
                return not self.climbs_to_a_reset(this, ahead)
        return False

    def climbs_to_a_reset(self, this, ahead):
        chain = [this, *ahead]
        fall = next(n for n in range(1, len(chain)) if chain[n].index < chain[n - 1].index)
        climb = chain[:fall]
        return (
            self.level <= self.amount_counted
            and len(climb) >= 3
            and 10 * chain[fall].index < climb[-1].index
            and this.index - self.level
            <= 3 * amount_at_rate(lasting_rate(climb), self.span_to(this))
        )

    @property
    def old_line(self):
        return self.suspect.level_before + self.suspect.counted_after

    def is_back_on_old_line(self, this, ahead):
        """Rule 5."""
        suspect = self.suspect
        if suspect is None or this.index < suspect.level_before:
            return False
        if suspect.span and not (this.index < self.level and this.at - suspect.at <= MEMORY):
            return False
        beyond = this.index - self.old_line
        if beyond < 0 and self.last_fall_at == this.at:
            return False
        rate = max(self.peak_rate, self.later_rate(this, ahead))
        limit = self.limit_from(self.old_line, this.at - suspect.at, rate)
        if this.index >= self.level and beyond > limit:
            return False
        return abs(beyond) < abs(this.index - self.level)

    def slips_down(self, this, ahead):
        """Rule 8, in place of a restart."""
        margin = 2 * self.full_step(this)
        if 10 * margin < self.level and any(
            -min(factor * 10**6, self.level // 100) <= factor * this.index - self.level <= margin
            and slower * lasting_rate([this, *ahead]) <= self.peak_rate
            for factor, slower in ((10, 3), (100, 9), (1000, 27))
        ):
            self.has_slipped = lambda index: index < self.level
            self.open_alerts.setdefault("slip", this.at)
            return True
        return False

    def slips(self, this, ahead, line):
        """Rule 8, against the level or the old line. A slip opens the alert."""
        for factor in (10, 100, 1000):
            rate = max(self.peak_rate, self.later_rate(this, ahead) // factor)
            margin = 2 * amount_at_rate(rate, self.span_to(this))
            if self.amount_counted:
                fits = factor * line <= this.index <= factor * (line + margin)
                is_no_chance = margin < (line if factor == 1000 else Fraction(line, 10))
            else:
                fits = 0 < factor * line == this.index
                is_no_chance = factor == 1000 and self.good.at > self.moved_at
            if fits and is_no_chance:
                self.has_slipped = lambda index, floor=factor * line: index >= floor
                self.open_alerts.setdefault("slip", this.at)
                return True
        return False

    def is_jump(self, this, ahead):
        """Rule 9."""
        step, rate = this.index - self.level, max(self.peak_rate, self.later_rate(this, ahead))
        has_yardstick = rate > 0 or len(self.not_below_level(ahead)) == LOOK_AHEAD
        return has_yardstick and step > max(3 * self.full_step(this), self.limit(this, rate))

    def is_surge(self, this, ahead):
        rate = max(self.peak_rate, self.later_rate(this, ahead))
        return this.index - self.level > max(
            self.level // 100,
            3 * self.full_step(this),
            3 * amount_at_rate(rate, this.at - self.moved_at),
        )

    def verdict_both_ways(self, this, ahead, modulus, is_accepted):
        step = shorter_way(self.good, this, modulus)
        rates = sorted(
            rate_of(abs(shorter_way(before, after, modulus)), after.at - before.at)
            for before, after in pairwise([this, *ahead])
        )
        median = rates[(len(rates) - 1) // 2] if len(rates) >= 3 else 0
        rate = max(self.peak_rate, median)
        if is_accepted or rate == 0 or abs(step) <= 10 * amount_at_rate(rate, self.span_to(this)):
            return Verdict("good", step)
        if any(2 * abs(shorter_way(self.good, r, modulus)) < abs(step) for r in ahead):
            return Verdict("too_high" if step > 0 else "too_low")
        return Verdict("jump" if step > 0 else "restart")

    def verdict_resetting(self, this, ahead, is_accepted):
        step = this.index - self.level
        if is_accepted:
            return Verdict("good", step if step >= 0 else this.index)
        if step < 0:
            is_dip = any(
                r.index >= self.level
                and r.index - this.index > 3 * amount_at_rate(self.peak_rate, r.at - this.at)
                for r in ahead[:1]
            )
            return Verdict("too_low") if is_dip else Verdict("good", this.index)
        lower = next((r for r in ahead if 2 * (this.index - r.index) > step), None)
        if lower and lower.index > 0 and lower.index >= self.level:
            rate = max(self.peak_rate, rate_of(lower.index - self.level, self.span_to(lower)))
            if rate > 0 and step > 10 * amount_at_rate(rate, self.span_to(this)):
                return Verdict("too_high")
        return Verdict("jump") if self.is_jump(this, ahead) else Verdict("good", step)

    # Keeping the state

    def keep(self, n, verdict):
        this, before, word = self.readings[n], self.good, verdict.word
        is_accepted = self.stated("ruling", n) == "accept"
        direction = self.stated("direction", n)
        span = None
        if word not in ("good", "baseline"):
            self.note_break(word, before, this)
        if word in COUNTED:
            span = Span(
                before,
                this,
                verdict.step,
                region=self.region or this.region,
                profile=self.profile if self.judging and direction != "both" else None,
                is_return=word == "return",
                is_surge=verdict.is_surge,
                is_doubtful=self.good_has_conflict
                or "backwards" in self.open_alerts
                or "resetting" in self.open_alerts
                or ("slip" in self.open_alerts and not is_accepted),
            )
            self.count(span)
        if word == "return":
            self.peak_rate = self.suspect.peak_rate_before
            if self.suspect.span:
                self.strike(self.suspect.span)

        if is_accepted or direction in ("both", "resetting"):
            self.suspect = None
        else:
            self.update_suspect(this, word, span)
        if word == "good":
            self.peak_rate = max(self.peak_rate, rate_of(abs(span.step), self.span_to(this)))
        if word != "good" or span.step:
            self.moved_at = this.at
        self.good, self.region, self.has_slipped = this, this.region or self.region, None
        self.end_alerts(this, "slip")

        self.good_has_conflict = self.has_believable_conflict(n)
        if self.good_has_conflict:
            self.conflicts.add(this.at)
            if span:
                span.is_doubtful = True

    def count(self, span):
        self.spans.append(span)
        self.amount_counted = min(self.amount_counted + abs(span.step), LARGEST_SUM)
        self.time_counted += span.last.at - span.first.at

    def strike(self, span):
        self.spans.remove(span)
        self.amount_counted -= span.step
        self.time_counted -= span.last.at - span.first.at
        self.note_break("jump", span.first, span.last)

    def update_suspect(self, this, word, span):
        suspect = self.suspect
        is_unanswered_break = suspect is not None and suspect.span is None
        if word in ("jump", "restart"):
            if not is_unanswered_break:
                self.suspect = (
                    SuspectStep(this.at, self.level, self.peak_rate, None) if self.level else None
                )
        elif word != "good" or this.index != self.level + span.step:  # the latter is a wrap
            self.suspect = None
        elif not is_unanswered_break and span.step > (suspect.span.step if suspect else 0):
            self.suspect = SuspectStep(this.at, self.level, self.peak_rate, span)
        elif suspect:
            suspect.counted_after += span.step

    def age_suspect(self, reading):
        if self.suspect:
            self.suspect.age_in_readings += 1
            if self.suspect.age_in_readings > 60 and reading.at - self.suspect.at > MEMORY:
                self.suspect = None

    def note_break(self, kind, before, after):
        sides = (before.at, Fraction(before.index, MICRO), after.at, Fraction(after.index, MICRO))
        self.outcome.breaks.append((after.meter, after.register, kind, *sides))

    # Alerts

    def counts_down(self, this, ahead):
        run = [this, *ahead[:3]]
        if len(run) < 4 or any(after.index >= before.index for before, after in pairwise(run)):
            return False
        is_gentle = all(
            abs(r.index - self.level) <= self.limit(run[-1], self.peak_rate) for r in run
        )
        return is_gentle and this.index - run[-1].index > self.average_rate

    def watch_direction(self, n):
        """End the alerts that a stated direction or time has settled, and look for a reset."""
        this = self.readings[n]
        if self.stated("direction", n):
            self.end_alerts(this, "backwards", "resetting")
            return
        has_fallen_lately = self.last_fall_at is not None and this.at - self.last_fall_at <= MEMORY
        if not has_fallen_lately:
            self.end_alerts(this, "resetting")
        if this.event or self.good is None:
            return
        top = self.readings[n - 1].index
        following = self.readings[n + 1 : n + 1 + LOOK_AHEAD]
        counting_on = [r for r in following if Fraction(3, 2) * this.index < r.index < top]
        if 10 * this.index < top and len(counting_on) >= 2:
            self.last_fall_at = this.at
            if has_fallen_lately:
                self.open_alerts.setdefault("resetting", this.at)

    def has_believable_conflict(self, n):
        """Asked of a reading that has just been kept."""
        if not self.judging or self.stated("ruling", n) or n + 1 == len(self.readings):
            return False
        other = self.readings[n + 1]
        highest = self.level + self.limit(self.good, self.peak_rate)
        return self.conflicts_with_good(n + 1) and self.level < other.index <= highest

    def end_alerts(self, reading, *kinds):
        for kind in kinds:
            if kind in self.open_alerts:
                self.ended_alerts.append((kind, self.open_alerts.pop(kind), reading.at))

    def list_alerts(self):
        alerts = [
            *self.ended_alerts,
            *((kind, since, None) for kind, since in self.open_alerts.items()),
            *(("conflict", at, at) for at in self.conflicts),
            *(("surge", span.first.at, span.last.at) for span in self.spans if span.is_surge),
        ]
        self.outcome.alerts += [(self.good.meter, self.good.register, *alert) for alert in alerts]


# Silent, stuck and leaking meters


def silences(readings, newest):
    contacts, dropouts, heard, last_dropout_at = [], [], None, 0

    def usual_gap():
        gaps = sorted(after - before for before, after in pairwise(contacts[-4:]))
        return gaps[1] if len(gaps) == 3 else max(gaps, default=None)

    def is_silence(length):
        if usual_gap() is None:
            return length > 400 * DAY
        habit = sorted([0, 0, *dropouts])[-2]
        return length > max(DAY, 3 * usual_gap(), min(3 * habit, 7 * DAY))

    for before, this in pairwise([None, *readings]):
        if before and this.at - before.at > LONGEST_SPAN:
            contacts, heard = [], None
        if this.estimated and not this.event:
            continue
        if heard and is_silence(this.at - heard):
            yield "silent", heard, this.at
        if heard and usual_gap() and this.at - heard > 3 * usual_gap():
            dropouts, last_dropout_at = [*dropouts, this.at - heard], this.at
        elif this.at - last_dropout_at > 14 * DAY:
            dropouts = []
        heard = None if this.event == "removed" else this.at
        if not contacts or this.at - contacts[-1] >= HOUR:
            contacts.append(this.at)
    if heard and is_silence(newest - heard):
        yield "silent", heard, None


def flow_alerts(last_good, spans, facts):
    """Each unbroken chain of spans is looked at alone."""
    chains = []
    for span in spans:
        if not chains or chains[-1][-1].last is not span.first:
            chains.append([])
        chains[-1].append(span)
    for chain in chains:
        last = chain[-1].last
        end = None if last is last_good and last.event != "removed" else last.at
        yield from stuck_periods(chain, end)
        yield from leaks(chain, end, facts)


def stuck_periods(chain, end):
    still = []
    for span in [*chain, None]:
        if span and not span.step:
            still.append(span)
            continue
        if len(still) >= 2 and still[-1].last.at - still[0].first.at >= 7 * DAY:
            yield "stuck", still[0].first.at, span.last.at if span else end
        still = []


def leaks(chain, end, facts):
    certain, longest_hour = 48 * HOUR - 300, 90 * 60
    hours, gathered = [], []  # of the flow so far: start, end, and the rate if it is proved

    def proved():
        return sum(stop - start for start, stop, rate in hours if rate)

    for span in chain:
        first, last = span.first, span.last
        commodity, role = (fact_at(facts, name, last.at - 1) for name in ("commodity", "role"))
        if commodity == "water" and role in (None, "customer") and span.step >= 0:
            gathered.append(span)
            start, length = gathered[0].first.at, last.at - first.at
            if 12 * (last.at - start) + length < 12 * HOUR:
                continue
            rate = share(sum(each.step for each in gathered), HOUR, last.at - start)
            gathered, lowest = [], min((rate for *_, rate in hours if rate), default=None)
            if rate and length <= longest_hour and not (first.estimated or last.estimated):
                hours.append((start, last.at, rate))
                continue
            may_be_missed = proved() >= certain or length <= longest_hour + HOUR
            if lowest and may_be_missed and rate > lowest // 2:
                hours.append((start, last.at, None))
                continue
        if proved() >= certain:
            yield "leak", hours[0][0], hours[-1][1]
        hours, gathered = [], []
    if proved() >= certain:
        yield "leak", hours[0][0], end


# Allocation


def offset_at(at, zone):
    return int(datetime.fromtimestamp(at, zone).utcoffset().total_seconds())


def clock_hours(start, end, zone):
    """Split a period at each local full hour and change of offset: (hour of the day, seconds)."""
    while start < end:
        offset = offset_at(start, zone)
        hours, into_hour = divmod(start + offset, HOUR)
        stop = min(end, start - into_hour + HOUR)
        if offset_at(stop - 1, zone) != offset:
            stop = next(at for at in range(start, stop) if offset_at(at, zone) != offset)
        yield hours % 24, stop - start
        start = stop


class Profile:
    """A meter's usual rate in each hour of the local day."""

    def __init__(self):
        self.values, self.halvings, self.seconds_learnt = [0] * 24, 0, 0

    def learn(self, span, zone):
        length = span.last.at - span.first.at
        rate = span.step * HOUR // length // 2**self.halvings
        while rate >= 2**32:
            rate, self.values = rate // 2, [value // 2 for value in self.values]
            self.halvings += 1
        for hour, seconds in clock_hours(span.first.at, span.last.at, zone):
            self.values[hour] += (rate - self.values[hour]) * seconds // (32 * HOUR)
        self.seconds_learnt += length

    def weight(self, start, end, zone):
        floor = sum(self.values) // 24 // 8 + 1
        hours = clock_hours(start, end, zone)
        return sum((self.values[hour] + floor) * seconds for hour, seconds in hours)


def share(amount, part, whole):
    """Rounded to a whole number, halves up."""
    return (2 * amount * part + whole) // (2 * whole)


def window_around(at, window, zone):
    if window in ("15min", "hour"):  # no zone under test moves its clocks by part of an hour
        length = HOUR if window == "hour" else 900
        start = at - (at + offset_at(at, zone)) % length
        return start, start + length
    start = datetime.fromtimestamp(at, zone).replace(hour=0, minute=0, second=0, fold=0)
    if window == "month":
        start = start.replace(day=1)
        end = (start + timedelta(days=32)).replace(day=1)
    else:
        end = start + timedelta(days=1)
    return int(start.timestamp()), int(end.timestamp())


def allocate(spans, facts, window, zone, gaps):
    rows = {}
    for span in spans:
        if gaps == "carry":
            span = moved_into_last_window(span, window, zone)
        allocate_span(span, rows, facts, window, zone)
        if span.profile and not (is_guesswork(span) or span.is_return or span.is_surge):
            span.profile.learn(span, zone)
    return {key: finished(row, key[-1]) for key, row in rows.items()}


def moved_into_last_window(span, window, zone):
    opening, _ = window_around(span.last.at - 1, window, zone)
    first = span.first
    if first.at < opening:
        first = replace(first, at=opening, estimated=True)
    return replace(span, first=first, profile=None)


def is_guesswork(span):
    """Whether an index inside the span is only an estimate."""
    return span.first.estimated or span.last.estimated or span.last.at - span.first.at > SHORT_SPAN


def allocate_span(span, rows, facts, window, zone):
    first, last, profile = span.first, span.last, span.profile
    is_shaped = profile and profile.seconds_learnt >= 7 * DAY and last.at - first.at > SHORT_SPAN

    def weight(start, end):
        return profile.weight(start, end, zone) if is_shaped else end - start

    changes = [t for f in facts if f.name == "multiplier" for t in (f.since, f.until) if t]
    at, gone, whole = first.at, 0, weight(first.at, last.at)
    while at < last.at:
        start, end = window_around(at, window, zone)
        until = min(end, last.at, *(change for change in changes if change > at))
        reached = gone + weight(at, until)
        # Rounding both indexes, not the step, makes a run of spans add up to the movement.
        multiplier = Fraction(fact_at(facts, "multiplier", at) or 1).as_integer_ratio()
        amount = share(first.index + span.step, *multiplier) - share(first.index, *multiplier)
        key = (first.meter, first.register, start)
        if key not in rows:
            rows[key] = {
                "end": end,
                "unit": first.unit,
                "region": fact_at(facts, "region", at) or span.region or "unassigned",
                "consumption": 0,
                "covered": 0,
                "readings": 0,
                "spans": [],
            }
            rows[key]["index_start"], rows[key]["guessed_start"] = edge(span, gone, whole)
        row = rows[key]
        row["consumption"] += share(amount, reached, whole) - share(amount, gone, whole)
        row["covered"] += until - at
        row["readings"] += until == last.at
        row["spans"].append(span)
        row["index_end"], row["guessed_end"] = edge(span, reached, whole)
        at, gone = until, reached


def edge(span, part, whole):
    """The index at a point of a span, and whether that is a guess."""
    if part in (0, whole):
        reading = span.last if part else span.first
        return reading.index, reading.estimated
    # The two differ only across a wrap, a reset or a return.
    counted = share(span.step, part, whole)
    forward, back = span.first.index + counted, span.last.index - (span.step - counted)
    counts_back = back >= 0 if span.step >= 0 else forward < 0
    return (back if counts_back else forward), is_guesswork(span)


def finished(row, start):
    spans = row.pop("spans")
    if any(span.is_doubtful for span in spans):
        quality = "doubtful"
    elif row["covered"] < row["end"] - start:
        quality = "partial"
    elif row["guessed_start"] or row["guessed_end"] or any(span.is_return for span in spans):
        quality = "estimated"
    else:
        quality = "measured"
    amounts = ("consumption", "index_start", "index_end")
    return row | {name: Fraction(row[name], MICRO) for name in amounts} | {"quality": quality}
