"""The batch: computes results from files, with no broker. The stream is checked against it."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from meterstream.broker.records.times import present_or_before
from meterstream.files.chunks.readings import InputChunks, RowsByMeter
from meterstream.files.chunks.stash import Stash
from meterstream.files.columns.usage_check import trusting
from meterstream.files.intervals.placing import stated_length
from meterstream.files.master_data.corrections import read_corrections
from meterstream.files.master_data.meters import read_meters
from meterstream.files.master_data.unmatched import warn_of_lost_zeros, warn_of_unknown_registers
from meterstream.files.options import FactFiles, ReadOptions
from meterstream.files.reading import read_readings, read_rows
from meterstream.files.sources.paths import Source, find_sources
from meterstream.jobs.results.outcome import Outcome, ResultChunk
from meterstream.jobs.watcher import Watcher
from meterstream.metering.calendar import BEGINNING_MS, Calendar
from meterstream.metering.computation.batch import compute_parts
from meterstream.metering.computation.evaluation import Method, Tally
from meterstream.metering.facts import corrections_without_reading, stated_in_order
from meterstream.metering.inputs import FACTS, Inputs
from meterstream.metering.report_units import require_distinct_units
from meterstream.metering.results import Results


def read_inputs(
    files: Sequence[Path | Source],
    fact_files: FactFiles | None,
    options: ReadOptions,
    calendar: Calendar,
) -> Inputs:
    """Read all readings and facts into memory."""
    facts = read_facts(fact_files or FactFiles(), options, calendar)
    now_ms, options = time.time_ns() // 1_000_000, trusting(options, facts)
    inputs = read_readings(files, options, calendar, now_ms) if files else Inputs()
    require_distinct_units(facts, inputs.readings)
    if len(facts):
        warn_of_lost_zeros(facts, inputs.readings["meter"])
        warn_of_unknown_registers(facts, inputs.readings)
    return replace(inputs, facts=facts)


def read_chunks(
    files: Sequence[Path | Source],
    fact_files: FactFiles | None,
    options: ReadOptions,
    calendar: Calendar,
    watcher: Watcher | None = None,
) -> InputChunks:
    """Like `read_inputs`, but as chunks of meters, so that memory stays bounded."""
    facts = read_facts(fact_files or FactFiles(), options, calendar)
    now_ms, options = time.time_ns() // 1_000_000, trusting(options, facts)
    sources = find_sources(files)
    by_meter, watcher = RowsByMeter(sources), watcher or Watcher()
    parts = read_rows(sources, options, calendar, now_ms)
    by_meter.add_all(parts, lambda done: watcher.show("Reading", done, None))
    if len(facts):
        warn_of_lost_zeros(facts, by_meter.meters())
    return by_meter.chunks(facts, stated_length(options), calendar)


def read_facts(fact_files: FactFiles, options: ReadOptions, calendar: Calendar) -> pl.DataFrame:
    facts = [FACTS.to_frame()]
    if fact_files.meters:
        facts.append(read_meters(fact_files.meters, options, calendar))
    if fact_files.corrections:
        facts.append(read_corrections(fact_files.corrections, options, calendar))
    return pl.concat(facts)


def batch(inputs: Inputs | InputChunks, method: Method, watcher: Watcher | None = None) -> Outcome:
    """Compute every chunk. The results wait on the disk, unless the input is small."""
    chunks = InputChunks.of(inputs) if isinstance(inputs, Inputs) else inputs
    stash, watcher = Stash(held_rows=0), watcher or Watcher()
    loaders, tally, unmatched_corrections = list[Callable[[], ResultChunk]](), Tally(), 0
    now_ms, done = present_or_before(chunks.newest_ms or BEGINNING_MS), 0
    for some in chunks:
        watcher.show("Computing", done, len(chunks))
        facts, done = stated_in_order(some.facts), done + 1
        for part in compute_parts(some.readings, facts, some.dead_letters, method, now_ms=now_ms):
            tables = part.results.tables() | {"facts": facts.filter(part.holds)}
            is_all = len(chunks) == 1 and part.is_only
            loaders.append(partial(_result_chunk, tables.copy if is_all else stash.put(tables)))
            tally += part.tally
            del part, tables  # or two would be held while the next is computed
        unmatched_corrections += len(corrections_without_reading(some.facts, some.readings))
        del some
    return Outcome(method, loaders, tally, unmatched_corrections=unmatched_corrections)


def _result_chunk(stashed: Callable[[], Mapping[str, pl.DataFrame]]) -> ResultChunk:
    tables = dict(stashed())
    facts = tables.pop("facts")
    return ResultChunk(Results(**tables), facts)
