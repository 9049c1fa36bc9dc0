"""The Python interface: its import, a small call, and a large frame against the same CSV."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from subprocess import check_output
from tempfile import TemporaryDirectory

import click
import polars as pl

import meterstream
from benchmarks.feed import Feed
from benchmarks.rig import PROGRAM, measure

_IMPORT = "import time; t = time.perf_counter(); import meterstream; print(time.perf_counter() - t)"


def _frame(feed: Feed) -> pl.DataFrame:
    at = pl.col("at_ms").cast(pl.Datetime("ms", "UTC"))
    rows = pl.concat(feed.rounds(), rechunk=True)
    return rows.select("meter", "region", at=at, index=pl.col("milli") / 1000, unit=pl.lit("m3"))


def _compute(readings: meterstream.Data, meters: meterstream.Data | None = None) -> None:
    result = meterstream.batch(readings, meters=meters)
    assert sum(len(result[name]) for name in result.names)


def _timed(work: Callable[..., object], *arguments: object) -> tuple[float, float]:
    """Seconds, and seconds of CPU with those of child processes."""
    began_s, cpu_s = time.perf_counter(), sum(os.times()[:4])
    work(*arguments)
    return time.perf_counter() - began_s, sum(os.times()[:4]) - cpu_s


@click.command(help=__doc__)
@click.option("--rounds", default=3, help="The median of so many is shown.")
def main(rounds: int) -> None:
    import_s = median(float(check_output([sys.executable, "-c", _IMPORT])) for _ in range(rounds))
    click.echo(f"import meterstream: {import_s * 1000:.0f} ms")
    small = _frame(Feed(meters=4, days=2))
    first_s, *later_s = (_timed(_compute, small)[0] for _ in range(1 + 10 * rounds))
    click.echo(f"{len(small)} rows: {first_s * 1000:.0f} ms, then {median(later_s) * 1000:.0f} ms")
    meters = small.select(pl.col("meter").unique(), multiplier=10, region=pl.lit("north"))
    with_meters_s = median(_timed(_compute, small, meters)[0] for _ in range(10 * rounds))
    click.echo(f"  with meters=: {with_meters_s * 1000:.0f} ms")

    large = _frame(Feed(meters=20_000, days=21))
    with TemporaryDirectory() as folder:
        large.write_csv(file := Path(folder, "readings.csv"), datetime_format="%FT%TZ")
        ways = {
            "the command": (measure, f"{PROGRAM} batch {file} --out {folder}/out"),
            "polars": (_compute, large),
            "pandas": (_compute, large.to_pandas()),
        }
        turns = [[_timed(*way) for way in ways.values()] for _ in range(rounds)]
    click.echo(f"{len(large):,} rows, and the ratio to the command:")
    for place, name in enumerate(ways):
        figures = [
            f"{median(turn[place][kind] for turn in turns):6.2f} {unit} "
            f"({median(turn[place][kind] / turn[0][kind] for turn in turns):.2f})"
            for kind, unit in enumerate(("s", "CPU-s"))
        ]
        click.echo(f"  {name:<12}{'  '.join(figures)}")


if __name__ == "__main__":
    main()
