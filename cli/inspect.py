"""`meterstream inspect`."""

import time
from pathlib import Path

import click

from meterstream.cli.options import Choices, zone_options
from meterstream.cli.reading import reading_options
from meterstream.files.options import ReadOptions


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(allow_dash=True, path_type=Path))
@zone_options
@reading_options
def inspect(files: tuple[Path, ...], choices: Choices, read_options: ReadOptions) -> None:
    """Show how files are read, and the command that runs them."""
    from meterstream.files.inspection import inspect_files

    now_ms = time.time_ns() // 1_000_000
    click.echo(inspect_files(files, read_options, choices.method().calendar, now_ms))
