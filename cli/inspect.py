"""`meterstream inspect`."""

import time
from pathlib import Path

import click

from meterstream.cli.options import Choices, fact_files_options, zone_options
from meterstream.cli.reading import reading_options
from meterstream.files.options import FactFiles, ReadOptions


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(allow_dash=True, path_type=Path))
@zone_options
@fact_files_options
@reading_options
def inspect(
    files: tuple[Path, ...], choices: Choices, fact_files: FactFiles, read_options: ReadOptions
) -> None:
    """Show how files are read, and the command that runs them."""
    from meterstream.files.inspection import inspect_files
    from meterstream.files.usage_check import trusting
    from meterstream.jobs.batch import read_facts

    calendar, now_ms = choices.method().calendar, time.time_ns() // 1_000_000
    options = trusting(read_options, read_facts(fact_files, read_options, calendar))
    click.echo(inspect_files(files, options, calendar, now_ms, fact_files.arguments()))
