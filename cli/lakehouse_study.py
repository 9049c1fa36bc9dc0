"""The study of a warehouse, a lake and a lakehouse."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import click

from meterstream.cli.options import FOLDER
from meterstream.metering.errors import BadInputError

if TYPE_CHECKING:
    from meterstream.harness.lakehouse_study import Study


@click.command()
@click.option("--seed", type=int, metavar="N", help="Of the network.")
@click.option("--keep-tables", type=FOLDER, help="Leave the Delta tables in this new folder.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, not tables.")
def lakehouse(seed: int | None, keep_tables: Path | None, as_json: bool) -> None:
    """Where to enforce the schema: six corruptions through a warehouse, a lake and a lakehouse."""
    import msgspec

    from meterstream.cli.terminal import watching
    from meterstream.harness.lakehouse_study import study_lakehouse
    from meterstream.producers.seeded import Network

    if keep_tables and keep_tables.exists() and any(keep_tables.iterdir()):
        raise BadInputError(f"--keep-tables needs an empty folder, and {keep_tables} is not")
    network = Network() if seed is None else Network(seed)
    with TemporaryDirectory() as scratch, watching() as watcher:
        study = study_lakehouse(network, keep_tables or Path(scratch), watcher)
    if as_json:
        fields = {"format_version": 1, **vars(study)}
        click.echo(
            msgspec.json.format(msgspec.json.Encoder(decimal_format="number").encode(fields))
        )
    else:
        _echo_study(study)


def _echo_study(study: Study) -> None:
    catches = [
        (
            catch.corruption,
            catch.rows_touched,
            *(check and f"{check}, {check.stage}" for check in catch.first_checks.values()),
        )
        for catch in study.catches
    ]
    scores = (
        f"{score.caught} of {len(catches)}; "
        + ("undefined" if score.mean_stage is None else f"{score.mean_stage:.2f}")
        for score in study.scores.values()
    )
    _echo(
        "The first check to fire, and its stage:",
        ("corruption", "rows touched", *study.scores),
        [*catches, ("caught; mean stage", "", *scores)],
    )
    _echo(
        "Under the renamed field:",
        ("", "rejected", "raw rows", "consumption rows", "values stored", "if clean"),
        [(name, *astuple(each)) for name, each in study.storage.items()],
    )
    _echo(
        "One month's query:",
        ("layer", "modelled cost", "files", "their bytes"),
        [(name, *astuple(each)) for name, each in study.queries.items()],
    )
    unaware, aware = study.reader_totals
    click.echo(
        f"Two readers of the same raw rows get {unaware:,.0f} and, knowing the new name, "
        f"{aware:,.0f}.\nUnder the changed unit, {study.rows_under_changed_unit:,} consumption "
        "rows fit the schema."
    )


def _echo(title: str, headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    import polars as pl

    from meterstream.cli.terminal import echo_table

    numbers = [name for name, cell in zip(headings, rows[0], strict=True) if isinstance(cell, int)]
    cells = [[None if cell is None else str(cell) for cell in row] for row in rows]
    click.echo(title)
    echo_table(pl.DataFrame(cells, dict.fromkeys(headings, pl.String), orient="row"), numbers)
    click.echo()
