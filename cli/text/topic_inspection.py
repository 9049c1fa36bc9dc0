"""What `meterstream inspect --broker` prints."""

import shlex
from collections.abc import Sequence

import click
import polars as pl

from meterstream.broker.connection import Connection
from meterstream.broker.topics import Topics
from meterstream.broker.translation.doubts import disorder, doubts
from meterstream.broker.translation.mapping import FieldMapping, path_text
from meterstream.broker.translation.registry import Registry
from meterstream.broker.translation.sampling import Sample, Trial
from meterstream.broker.translation.suggestion import (
    ANY_UNIT,
    absent_paths,
    describe_faults,
    suggest,
)
from meterstream.broker.wire.members import Kind
from meterstream.cli.options.mapping import is_typed
from meterstream.cli.options.settings import Choices
from meterstream.cli.text.terminal import echo_table, printable, watched
from meterstream.files.options import ReadOptions
from meterstream.jobs.inspect import sample_topic
from meterstream.metering.amounts import amount_from_micro, amount_text
from meterstream.metering.calendar import Calendar, moment_text
from meterstream.metering.errors import BadInputError
from meterstream.metering.inputs import origin_text

_KINDS = {Kind.NUMBER: "number", Kind.BOOLEAN: "boolean", Kind.TEXT: "text", Kind.ARRAY: "list"}
_SHOWN = 5


def inspect_topic(
    connection: Connection,
    topics: Topics,
    registry: Registry | None,
    options: ReadOptions,
    choices: Choices,
) -> None:
    unit = None if options.unit == ANY_UNIT else options.unit
    given = FieldMapping(options.columns, unit, options.interval, registry is not None)
    calendar = choices.method().calendar
    sample = watched(lambda _: sample_topic(connection, topics, registry))
    command = ["meterstream", "worker", "--broker", connection.address]
    command += _typed("name", "tls", "sasl", "schema_registry")
    command += ["--topic", f"readings={sample.topic}"]
    command += [word for name, value in choices.given.items() for word in (f"--{name}", value)]
    _echo_inspection(sample, given, calendar, command)


def _typed(*prefixes: str) -> list[str]:
    """The options with these prefixes that were on the command line. None holds a password."""
    words = []
    for name, value in click.get_current_context().params.items():
        if name.startswith(prefixes) and is_typed(name):
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    return words


def _echo_inspection(
    sample: Sample, given: FieldMapping, calendar: Calendar, command: Sequence[str]
) -> None:
    """Print the sample and the best mapping. `command` is the worker's, without the mapping."""
    if not sample.records:
        raise BadInputError(f"{sample.topic} has no records to look at")
    encodings = ", ".join(f"{n:,} {name}" for name, n in sample.encodings().most_common(_SHOWN))
    click.echo(f"{sample.topic}: {len(sample.partitions)} partitions, {sample.offsets:,} offsets.")
    click.echo(printable(f"Of {len(sample.records):,} oldest and newest records: {encodings}."))
    _echo_fields(sample)
    if "Confluent's wire format" in sample.encodings():
        raise BadInputError("records in Confluent's wire format need --schema-registry URL")
    mapping, trial, notes = given, sample.tried(given, calendar), list[str]()
    found, is_stated = suggest(sample, given, calendar), bool(given.arguments())
    amiss = disorder(sample, given, trial)
    is_mended = found and len(disorder(sample, found.mapping, found.trial)) < len(amiss)
    fits = trial.usable and not absent_paths(sample, given) and not is_mended
    if found and not (is_stated and fits and trial.usable >= found.trial.usable):
        if is_stated:
            click.echo("\n" + printable(f"With `{given}`:"))
            _echo_outcome(sample, trial)
            for line in amiss:
                click.echo(f"  {line}")
        mapping, trial, notes = found.mapping, found.trial, found.notes
    click.echo("\n" + printable(f"With `{mapping}`:" if str(mapping) else "With no mapping:"))
    _echo_outcome(sample, trial)
    if not trial.usable:
        raise BadInputError(
            "no mapping was found for these records: give one with --column KEY=PATH"
        )
    _echo_readings(trial, calendar)
    for note in [*notes, *doubts(sample, mapping, trial)]:
        click.echo("\n" + printable(note))
    click.echo(f"\nRun it with:\n  {printable(shlex.join([*command, *mapping.arguments()]))}")


def _echo_fields(sample: Sample) -> None:
    rows = [
        (
            path_text(path),
            " or ".join(sorted({_KINDS.get(kind, "group") for kind, _ in values.values()})),
            f"{len(values):,}",
            next(iter(values.values()))[1][:40],
        )
        for path, values in sample.fields.items()
    ]
    if rows:
        click.echo()
        echo_table(
            pl.DataFrame(rows, ("field", "type", "records", "example"), orient="row"), ["records"]
        )


def _echo_outcome(sample: Sample, trial: Trial) -> None:
    meters = trial.readings["meter"].n_unique()
    click.echo(
        f"  {trial.usable:,} of {len(sample.records):,} records are read, of {meters:,} meters."
    )
    for fault in describe_faults(trial)[:_SHOWN]:
        click.echo(printable(f"  {fault}"))


def _echo_readings(trial: Trial, calendar: Calendar) -> None:
    is_usage = pl.col("start_ms").is_not_null()
    at = moment_text(calendar.moment(pl.col("at_ms")))
    amount = amount_text(amount_from_micro(pl.col("index_micro")))
    rows = trial.readings.head(_SHOWN).select(
        "meter",
        pl.col("register").replace("", None),
        "region",
        "commodity",
        at=pl.when(~is_usage).then(at),
        index=pl.when(~is_usage).then(amount),
        start=moment_text(calendar.moment(pl.col("start_ms"))),
        end=pl.when(is_usage).then(at),
        usage=pl.when(is_usage).then(amount),
        unit="unit",
        origin=origin_text(),
    )
    click.echo()
    echo_table(rows.select(c.name for c in rows if c.null_count() < len(c)), ["index", "usage"])
