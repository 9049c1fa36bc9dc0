"""Files to results, with no broker: the reference."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from meterstream.files.meters import read_meters
from meterstream.files.options import ReadOptions
from meterstream.files.reading import read_readings
from meterstream.jobs.outcome import Outcome
from meterstream.metering.calendar import Calendar
from meterstream.metering.evaluation import Method
from meterstream.metering.facts import stated_in_order
from meterstream.metering.inputs import Inputs
from meterstream.metering.reference import compute


def read_inputs(
    files: Sequence[Path], meters: Path | None, options: ReadOptions, calendar: Calendar
) -> Inputs:
    facts = Inputs(facts=read_meters(meters, options, calendar)) if meters else Inputs()
    if not files:
        return facts
    inputs = read_readings(files, options, calendar, time.time_ns() // 1_000_000)
    return replace(inputs, facts=facts.facts)


def batch(inputs: Inputs, method: Method) -> Outcome:
    facts = stated_in_order(inputs.facts)
    results, tally = compute(inputs.readings, facts, inputs.set_aside, method)
    return Outcome(method, results, facts, tally)
