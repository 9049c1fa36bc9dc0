"""The option by which a study or a chaos run writes `report.html`, and what goes into that."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from meterstream.cli.options import FOLDER

if TYPE_CHECKING:
    import polars as pl

    from meterstream.harness.chaos import Verdict
    from meterstream.jobs.snapshot import Snapshot


def _checked(_: click.Context, __: click.Parameter, folder: Path | None) -> Path | None:
    if folder:
        from meterstream.jobs.reporting import check_findings_folder

        check_findings_folder(folder)
    return folder


report_option = click.option(
    "--out", type=FOLDER, callback=_checked, help="Also write report.html, into this folder."
)


def write_trials(
    folder: Path, title: str, trials: pl.DataFrame, naming: int, note: str, last: Snapshot
) -> None:
    """The first `naming` columns say which trial a row is. Other numbers are drawn."""
    from meterstream.jobs.reporting import write_findings
    from meterstream.report.findings import Findings, Section

    drawn = [column.name for column in trials[:, naming:] if column.dtype.is_numeric()]
    section = Section("Trials", trials, note, drawn, trials.columns[:naming])
    write_findings(folder, Findings(title, [section], "The last trial's figures"), last)


def write_chaos(folder: Path, verdict: Verdict, seed: int) -> None:
    import polars as pl

    from meterstream.jobs.reporting import write_findings
    from meterstream.report.findings import Findings, Section

    checks = pl.DataFrame(
        [(c.name, c.scope, len(c.problems), next(iter(c.problems), "")) for c in verdict.checks],
        {"check": str, "of": str, "problems": int, "the first": str},
        orient="row",
    )
    resumed = "resumed after (s)"
    hits = pl.DataFrame(
        [(s.at_s, s.fault.worker, str(s.fault), s.source, s.resumed_after_s) for s in verdict.hits],
        {"at (s)": float, "worker": str, "fault": str, "partition": str, resumed: float},
        orient="row",
    ).with_columns(pl.col(pl.Float64).round(1))
    sections = [
        Section("Checks", checks),
        Section("Faults", hits, f"--seed {seed} repeats them.", [resumed], ["at (s)"]),
    ]
    findings = Findings("Chaos", sections, "The figures that came through", verdict.has_passed)
    write_findings(folder, findings, verdict.snapshot)
