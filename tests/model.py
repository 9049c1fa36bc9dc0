"""A slow, plain statement of `docs/rules.md`. It shares no code with the product.

Times are whole seconds since the epoch, and amounts are fractions.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from fractions import Fraction
from itertools import groupby
from math import floor
from zoneinfo import ZoneInfo

HOUR = 3600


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


@dataclass(frozen=True)
class Fact:
    meter: str
    name: str  # region, modulus, multiplier or ruling
    value: str
    since: int | None = None


@dataclass
class Outcome:
    rows: dict = field(default_factory=dict)  # by meter, register and window start
    rejected: list = field(default_factory=list)
    breaks: list = field(default_factory=list)


def compute(readings, facts, window, zone):
    outcome, by_series = Outcome(), defaultdict(list)
    for reading in readings:
        by_series[reading.meter, reading.register].append(reading)
    for (meter, _), own in by_series.items():
        known = [fact for fact in facts if fact.meter == meter]
        spans = judge(line_up(own, known, outcome), known, outcome)
        share_out(spans, known, window, ZoneInfo(zone), outcome)
    outcome.rejected.sort()
    outcome.breaks.sort()
    return outcome


def fact_at(facts, name, at):
    if name == "ruling":
        held = [fact for fact in facts if fact.name == name and fact.since == at]
    else:
        held = [fact for fact in facts if fact.name == name and (fact.since or 0) <= at]
    return sorted(held, key=lambda fact: fact.since or 0)[-1].value if held else None


def reject(outcome, reading, reason):
    outcome.rejected.append((reading.meter, reading.register, reading.at, reading.index, reason))


def line_up(readings, facts, outcome):
    lined = []
    for at, group in groupby(sorted(readings, key=lambda r: r.at), lambda r: r.at):
        rivals = list(group)
        declared = {r.index for r in rivals if r.event}
        for event in ("removed", "installed", None):
            alike = [r for r in rivals if r.event == event and (event or r.index not in declared)]
            alike.sort(key=lambda r: (rank(r), r.index, r.region is None, r.region))
            seen = set()
            for reading in alike:
                if reading.index in seen:
                    continue
                seen.add(reading.index)
                if fact_at(facts, "ruling", at) == "void":
                    reject(outcome, reading, "voided")
                elif rank(reading) != rank(alike[0]) or (declared and not event):
                    reject(outcome, reading, "superseded")
                else:
                    lined.append(reading)
    return lined


def rank(reading):
    return reading.estimated, -(reading.received or 0)


def speed(step, seconds):
    return Fraction(step) * HOUR / max(seconds, HOUR)


def is_on_new_register(lined, n):
    before, this = lined[n - 1], lined[n]
    rival = this.at == before.at and this.event == "removed"
    return this.event == "installed" or (before.event == "removed" and not rival)


def judge(lined, facts, outcome):
    """Return the booked spans: from, to, the step and the region named so far."""
    spans, good, pace, region = [], None, 0, None
    for n, reading in enumerate(lined):
        verdict, step = ("baseline", 0) if n == 0 else verdict_on(lined, n, good, pace, facts)
        if verdict in ("conflict", "too_low", "too_high", "refuted"):
            reject(outcome, reading, "jump" if verdict == "refuted" else verdict)
            continue
        if verdict == "good" and reading.at - good.at > 1096 * 24 * HOUR:
            verdict = "gap"
        if verdict == "good":
            spans.append((good, reading, step, region or reading.region))
            pace = max(pace, speed(step, reading.at - good.at))
        elif verdict != "baseline":
            sides = (good.at, good.index, reading.at, reading.index)
            outcome.breaks.append((reading.meter, reading.register, verdict, *sides))
        good, region = reading, reading.region or region
    return spans


def verdict_on(lined, n, good, pace, facts):
    reading, ruling = lined[n], fact_at(facts, "ruling", lined[n].at)
    if reading.at == good.at and not (is_on_new_register(lined, n) and good.event == "removed"):
        return "conflict", 0
    if is_on_new_register(lined, n):
        return "baseline", 0
    if ruling == "baseline":
        return "ruled", 0
    modulus = Fraction(fact_at(facts, "modulus", reading.at) or 0)

    def unwrapped(other):
        step = other.index + modulus - good.index
        plausible = pace == 0 or speed(step, other.at - good.at) <= 100 * pace
        wraps = other.index < good.index < modulus and step < modulus / 10 and plausible
        return replace(other, index=other.index + modulus) if wraps else other

    witnesses = []
    for later in range(n + 1, min(n + 13, len(lined))):
        if is_on_new_register(lined, later):
            break
        if fact_at(facts, "ruling", lined[later].at) == "baseline":
            break
        if not lined[later].estimated:
            witnesses.append(unwrapped(lined[later]))
    this = unwrapped(reading)
    step = this.index - good.index
    if ruling == "accept":
        return ("good" if step >= 0 else "ruled"), step
    if step < 0:
        return ("restart" if is_restart(this, witnesses, good) else "too_low"), 0
    exchanges = [k for k, w in enumerate(witnesses) if is_restart(w, witnesses[k + 1 :], good)]
    witnesses = [w for w in witnesses[: min(exchanges, default=12)] if w.index >= good.index]
    return weigh(this, witnesses, good, pace, good is lined[0]), step


def is_restart(low, witnesses, good):
    fall = good.index - low.index
    climb = [low.index]
    for witness in witnesses:
        if climb[-1] < good.index:
            climb.append(witness.index)
    return (
        not low.estimated
        and fall > good.index / 1000
        and any(low.index < w.index < good.index for w in witnesses)
        and all(climb[k + 1] - climb[k] < fall / 2 for k in range(len(climb) - 1))
    )


def weigh(this, witnesses, good, pace, good_is_first):
    against, backing = 0, 0 if this.estimated else 1
    for witness in witnesses:
        if witness.index < this.index:
            against += 1
        elif against == 0:
            backing += 1
    if against and against >= backing:
        return "too_high"
    chain, fastest = [this, *witnesses], pace
    for k in range(len(chain) - 1):
        lasting = min(r.index for r in chain[k + 1 :]) - chain[k].index
        fastest = max(fastest, speed(lasting, chain[k + 1].at - chain[k].at))
    if fastest == 0:
        is_sudden = good_is_first and len(witnesses) == 12
    else:
        is_sudden = speed(this.index - good.index, this.at - good.at) > 100 * fastest
    if this.index > 2 * good.index and is_sudden:
        return "refuted" if against else "jump"
    return "good"


def rounded(amount):
    return Fraction(floor(amount * 10**6 + Fraction(1, 2)), 10**6)


def window_around(at, window, zone):
    if window in ("15min", "hour"):  # the zones under test are whole hours from UTC
        length = HOUR if window == "hour" else 900
        return at - at % length, at - at % length + length
    start = datetime.fromtimestamp(at, zone).replace(hour=0, minute=0, second=0, fold=0)
    if window == "month":
        start = start.replace(day=1)
        end = (start + timedelta(days=32)).replace(day=1)
    else:
        end = start + timedelta(days=1)
    return int(start.timestamp()), int(end.timestamp())


def share_out(spans, facts, window, zone, outcome):
    changes = [fact.since for fact in facts if fact.name == "multiplier" and fact.since]
    for first, last, step, region in spans:
        at = first.at
        while at < last.at:
            start, end = window_around(at, window, zone)
            until = min(end, last.at, *(change for change in changes if change > at))
            multiplier = Fraction(fact_at(facts, "multiplier", at) or 1)
            amount = rounded((first.index + step) * multiplier) - rounded(first.index * multiplier)
            gone, reached = (Fraction(t - first.at, last.at - first.at) for t in (at, until))
            index_start, guessed_start = edge(first, last, step, gone)
            row = outcome.rows.setdefault(
                (first.meter, first.register, start),
                {
                    "end": end,
                    "region": fact_at(facts, "region", at) or region or "unassigned",
                    "consumption": 0,
                    "covered": 0,
                    "readings": 0,
                    "index_start": index_start,
                    "guessed_start": guessed_start,
                },
            )
            row["consumption"] += rounded(amount * reached) - rounded(amount * gone)
            row["covered"] += until - at
            row["readings"] += until == last.at
            row["index_end"], row["guessed_end"] = edge(first, last, step, reached)
            guessed = row["guessed_start"] or row["guessed_end"]
            whole = "estimated" if guessed else "measured"
            row["quality"] = whole if row["covered"] == end - start else "partial"
            at = until


def edge(first, last, step, share):
    """The index at a point of a span, and whether that is a guess."""
    if share in (0, 1):
        reading = last if share else first
        return reading.index, reading.estimated
    index, dial = first.index + rounded(step * share), first.index + step - last.index
    guessed = first.estimated or last.estimated or last.at - first.at > 2 * HOUR
    return (index - dial if index >= dial else index), guessed
