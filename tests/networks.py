"""Hypothesis strategies for meters that misbehave, and bridges between model and product."""

import json
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction

import polars as pl
from hypothesis import strategies as st

from meterstream.metering.calendar import BEGINNING_MS, END_MS, Calendar
from meterstream.metering.evaluation import Method
from meterstream.metering.facts import stated_in_order
from meterstream.metering.inputs import FACTS, READINGS, Inputs, conform
from meterstream.metering.reference import compute
from tests.model import HOUR, Fact, Outcome, Reading

# Three days before Europe's clocks go back, and a week before the month ends.
START = int(datetime(2025, 10, 23, tzinfo=UTC).timestamp())
DIAL = 1000

FAULTS = [None] * 14 + [
    *("zero", "spike", "high", "wobble", "restart", "jump", "burst"),
    *("rival", "estimate", "exchange", "removal", "silence", "stuck"),
]


@st.composite
def series(draw, meter, register, most):
    cadence = draw(st.sampled_from([HOUR, HOUR, 900, 5 * HOUR, 24 * HOUR]))
    at = START + draw(st.sampled_from([0, 0, 10, 1799]))
    index = Fraction(draw(st.sampled_from([0, 3, 500, 960, 40_000])))
    wraps, readings = index < DIAL and draw(st.booleans()), []
    steps = st.sampled_from([0, 0, 1, 1, 2, 7, Fraction(1, 1000), Fraction(333_333, 10**6)])
    for _ in range(draw(st.integers(1, most))):
        fault, step = draw(st.sampled_from(FAULTS)), draw(steps)
        at += cadence * (draw(st.integers(2, 9)) if fault == "silence" else 1)
        index = {"restart": index // 50, "jump": index * 3 + 900, "burst": index + 150}.get(
            fault, index + step
        )
        index = index % DIAL if wraps else index % 10**9
        region = draw(st.sampled_from([None, "north", "north", "south"]))
        read = Reading(meter, at, Fraction(index), register, region)
        wrong = {
            "zero": 0,
            "spike": index * 100 + 5,
            "high": index + 4,
            "wobble": max(index - Fraction(1, 1000), 0),
        }
        if fault in wrong:
            run = draw(st.sampled_from([1, 1, 1, 2, 3, 14]))
            readings += [
                replace(read, at=at + n * cadence, index=Fraction(wrong[fault])) for n in range(run)
            ]
            at += (run - 1) * cadence
        elif fault == "stuck":
            readings += [replace(read, at=at + n * cadence) for n in range(13)]
            at += 12 * cadence
        elif fault == "rival":
            other = replace(read, index=index + draw(steps), estimated=draw(st.booleans()))
            received = st.sampled_from([None, None, at + 60, at + 120])
            event = draw(st.sampled_from([None, None, None, "removed", "installed"]))
            readings += [
                replace(read, received=draw(received), event=event),
                replace(other, received=draw(received)),
            ]
        elif fault == "estimate":
            readings.append(replace(read, index=index + draw(steps), estimated=True))
        elif fault in ("exchange", "removal"):
            index = Fraction(draw(st.sampled_from([0, 700])))
            readings.append(replace(read, event="removed"))
            readings += [replace(read, index=index, event="installed")] * (fault == "exchange")
        else:
            readings.append(read)
    return readings, [Fact(meter, "modulus", str(DIAL))] * wraps


@st.composite
def networks(draw, most_readings=40):
    """Readings in time order, and facts in the order stated."""
    readings, facts = [], []
    for meter, register in [("a", ""), ("b", "T1"), ("b", "T2")][: draw(st.integers(1, 3))]:
        own, known = draw(series(meter, register, most_readings))
        readings, facts = readings + own, facts + known
    values = {
        "region": ["east", "west"],
        "multiplier": ["10", "0.028316847"],
        "ruling": ["accept", "void", "baseline"],
    }
    for _ in range(draw(st.integers(0, 4))):
        near, name = draw(st.sampled_from(readings)), draw(st.sampled_from(list(values)))
        since = near.at if name == "ruling" else draw(st.sampled_from([None, near.at, near.at + 7]))
        facts.append(Fact(near.meter, name, draw(st.sampled_from(values[name])), since))
    return sorted(readings, key=lambda reading: reading.at), facts


def as_inputs(readings, facts):
    rows = [
        {
            "meter": r.meter,
            "register": r.register,
            "unit": "m3",
            "at_ms": r.at * 1000,
            "index_micro": int(r.index * 10**6),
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
            "valid_to_ms": END_MS,
            **({"by": "operator", "why": "checked"} if f.name == "ruling" else {}),
        }
        for f in facts
    ]
    return Inputs(conform(pl.DataFrame(rows, READINGS), READINGS), pl.DataFrame(stated, FACTS))


def as_record(item):
    """What another client would send for a reading or a fact."""

    def iso(at):
        return datetime.fromtimestamp(at, UTC).isoformat() if at else None

    if isinstance(item, Reading):
        fields = {"at": iso(item.at), "index": float(item.index), "unit": "m3", "event": item.event}
        fields |= {"register": item.register, "region": item.region, "estimated": item.estimated}
        fields |= {"received_at": iso(item.received)}
    elif item.name == "ruling":
        fields = {"record": "correction", "at": iso(item.since), "ruling": item.value}
        fields |= {"by": "operator", "why": "checked"}
    else:
        value = item.value if item.name == "region" else float(item.value)
        fields = {item.name: value, "valid_from": iso(item.since)}
    return json.dumps({"meter": item.meter, **fields}).encode()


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
            **{name: row[name] for name in ("region", "readings", "quality")},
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
    return outcome


def batch(readings, facts, window, zone):
    inputs, method = as_inputs(readings, facts), Method(Calendar(window, zone))
    return compute(inputs.readings, stated_in_order(inputs.facts), inputs.set_aside, method)
