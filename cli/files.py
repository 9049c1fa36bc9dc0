"""The commands that turn files into result files."""

from pathlib import Path
from typing import Any

import click

from meterstream.broker.connection import Connection
from meterstream.cli.connecting import connection_options
from meterstream.cli.options import (
    FOLDER,
    Choices,
    meters_option,
    partitions_option,
    settings_options,
)
from meterstream.cli.reading import reading_options
from meterstream.files.options import ReadOptions

files_argument = click.argument(
    "files", nargs=-1, required=True, type=click.Path(path_type=Path, allow_dash=True)
)
out_option = click.option(
    "--out", type=FOLDER, required=True, help="The folder for the result files."
)
format_option = click.option(
    "--out-format", type=click.Choice(("csv", "parquet")), default="csv", show_default=True
)


@click.command()
@files_argument
@out_option
@format_option
@settings_options
@meters_option
@reading_options
def batch(
    files: tuple[Path, ...],
    out: Path,
    out_format: Any,
    choices: Choices,
    meters: Path | None,
    read_options: ReadOptions,
) -> None:
    """Compute consumption from files, with no broker: the reference.

    It takes the options of `run`. Those about lateness have no effect, since nothing is late.
    """
    from meterstream.cli.summary import echo_summary
    from meterstream.files.writing import check_writable, write_tables
    from meterstream.jobs import batch as job

    method = choices.settings().method
    check_writable(out)
    outcome = job.batch(job.read_inputs(files, meters, read_options, method.calendar), method)
    write_tables(out, outcome.tables(), out_format)
    echo_summary(outcome, out)


@click.command()
@files_argument
@out_option
@format_option
@settings_options
@meters_option
@reading_options
@partitions_option
@connection_options(required=False)
def run(
    files: tuple[Path, ...],
    out: Path,
    out_format: Any,
    choices: Choices,
    meters: Path | None,
    read_options: ReadOptions,
    partitions: int | None,
    connection: Connection | None,
) -> None:
    """Compute consumption from files, through Kafka and a worker."""
    from meterstream.cli.summary import echo_summary
    from meterstream.cli.terminal import watched
    from meterstream.files.writing import check_writable, write_tables
    from meterstream.jobs import run as job
    from meterstream.jobs.batch import read_inputs

    settings = choices.settings()
    check_writable(out)
    inputs = read_inputs(files, meters, read_options, settings.calendar)
    if "retention" not in choices.given:
        settings = job.outlasting(settings, inputs)
    outcome = watched(lambda watcher: job.run(inputs, settings, connection, partitions, watcher))
    write_tables(out, outcome.tables(), out_format)
    echo_summary(outcome, out)


COMMANDS = (run, batch)
