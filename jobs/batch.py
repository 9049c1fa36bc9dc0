"""Files to results, with no broker: the reference."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from meterstream.files.corrections import read_corrections
from meterstream.files.meters import read_meters
from meterstream.files.options import FactFiles, ReadOptions
from meterstream.files.reading import read_readings
from meterstream.files.sources import digests
from meterstream.files.usage_check import trusting
from meterstream.jobs.outcome import Outcome, Share
from meterstream.metering.calendar import Calendar
from meterstream.metering.evaluation import Method
from meterstream.metering.facts import stated_in_order, unmatched_rulings
from meterstream.metering.inputs import FACTS, Inputs
from meterstream.metering.reference import compute
from meterstream.metering.report_units import require_distinct_units


def read_inputs(
    files: Sequence[Path], fact_files: FactFiles | None, options: ReadOptions, calendar: Calendar
) -> Inputs:
    facts = read_facts(fact_files or FactFiles(), options, calendar)
    now_ms, options = time.time_ns() // 1_000_000, trusting(options, facts)
    inputs = read_readings(files, options, calendar, now_ms) if files else Inputs()
    require_distinct_units(facts, inputs.readings)
    return replace(inputs, facts=facts)


def read_facts(fact_files: FactFiles, options: ReadOptions, calendar: Calendar) -> pl.DataFrame:
    facts = [FACTS.to_frame()]
    if fact_files.meters:
        facts.append(read_meters(fact_files.meters, options, calendar))
    if fact_files.corrections:
        facts.append(read_corrections(fact_files.corrections, options, calendar))
    return pl.concat(facts)


def with_sources(outcome: Outcome, inputs: Inputs, paths: Sequence[Path]) -> Outcome:
    """An outcome that says which files it came from, and which corrections named no reading."""
    return replace(
        outcome,
        provenance={**outcome.provenance, "sha256": digests(paths)},
        idle_corrections=len(unmatched_rulings(inputs.facts, inputs.readings)),
    )


def batch(inputs: Inputs, method: Method) -> Outcome:
    facts = stated_in_order(inputs.facts)
    results, tally = compute(inputs.readings, facts, inputs.set_aside, method)
    return Outcome(method, [lambda: Share(results, facts)], tally)
