"""The command that fills PostgreSQL."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import click

from meterstream.cli.connecting import secret
from meterstream.cli.lake import lake_option
from meterstream.cli.options import DATE, FILE, Choices, gathered, zone_options
from meterstream.metering.errors import BadInputError

if TYPE_CHECKING:
    from meterstream.warehouse.database import Database
    from meterstream.warehouse.loading import Loaded

_DATES_LISTED = 5


def _database(address: str, schema: str, database_password_file: Path | None) -> Database:
    from meterstream.warehouse.database import Database

    return Database(address, schema, secret("database_password", database_password_file))


database_options = gathered(
    "database",
    _database,
    {
        "address": click.option(
            "--database",
            "address",
            required=True,
            metavar="URL",
            help="postgresql://USER@HOST:PORT/DATABASE, with no password.",
        ),
        "database_password_file": click.option(
            "--database-password-file",
            type=FILE,
            help="Holds the user's password. Or set METERSTREAM_DATABASE_PASSWORD.",
        ),
        "schema": click.option(
            "--schema", default="meterstream", show_default=True, help="Where the tables are."
        ),
    },
)


def _days(
    day: datetime | None, first: datetime | None, end: datetime | None
) -> tuple[date, date] | None:
    for each in (day, first, end):
        if each and not 1980 <= each.year < 2200:
            raise BadInputError(f"{each.date()} is not between the years 1980 and 2199")
    if not first and not end:
        return (day.date(), day.date() + timedelta(1)) if day else None
    if day or not first or not end:
        raise click.UsageError("Give --date, or both --from and --to.")
    if first >= end:
        raise BadInputError(f"--from {first.date()} --to {end.date()} is empty: --to is exclusive")
    return first.date(), end.date()


days_options = gathered(
    "days",
    _days,
    {
        "day": click.option("--date", "day", type=DATE, metavar="DATE", help="One local date."),
        "first": click.option(
            "--from", "first", type=DATE, metavar="DATE", help="The first local date."
        ),
        "end": click.option(
            "--to", "end", type=DATE, metavar="DATE", help="The local date after the last."
        ),
    },
)


@click.command()
@lake_option
@database_options
@days_options
@click.option(
    "--catch-up", is_flag=True, help="Beside the dates given, those that were missed or restated."
)
@zone_options
def load(
    lake: str, database: Database, days: tuple[date, date] | None, catch_up: bool, choices: Choices
) -> None:
    """Make PostgreSQL's figures for some dates equal to the lake's, in one transaction.

    With no date, that is yesterday and every date that was missed or restated since the last
    load. Exits with 75 if another load is running.
    """
    from meterstream.jobs import load as job

    _echo(job.load(lake, choices.given, database, job.Request(days, catch_up or days is None)))


def _echo(loaded: Loaded) -> None:
    click.echo(f"Load {loaded.load_id}: {_listed(loaded.dates)}")
    for table, change in loaded.changes.items():
        click.echo(f"  {table}: {change.inserted:,} inserted, {change.deleted:,} moved to history")


def _listed(dates: Sequence[date]) -> str:
    if len(dates) > _DATES_LISTED:
        return f"{len(dates):,} dates between {dates[0]} and {dates[-1]}"
    return ", ".join(map(str, dates))


COMMANDS = (load,)
