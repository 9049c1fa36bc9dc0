"""`batch` against plain polars and on ten rows, `publish` against a worker, and `--help`."""

import shlex
import sys
from contextlib import closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import click
import polars as pl

from benchmarks.feed import Feed
from benchmarks.rig import PROGRAM, WORKER, Source, measure, trial_on
from meterstream.broker.embedded import EmbeddedKafka

_PLAIN = """
import sys, polars as pl
rows = pl.read_csv(sys.argv[1]).with_columns(pl.col("at").str.to_datetime("%Y-%m-%dT%H:%M:%SZ"))
rows.sort("meter", "at").with_columns(used=pl.col("index").diff().over("meter"))
"""


def save_csv(feed: Feed, path: Path) -> None:
    at = pl.col("at_ms").cast(pl.Datetime("ms")).dt.to_string("%Y-%m-%dT%H:%M:%SZ")
    with path.open("wb") as file:
        for number, rows in enumerate(feed.rounds()):
            rows = rows.select(
                "meter", "region", at=at, index=pl.col("milli") / 1000, unit=pl.lit("m3")
            )
            rows.write_csv(file, include_header=number == 0, float_precision=3)


def _publish_and_work(file: Path, size: int, broker: str) -> tuple[float, float]:
    """Readings a second for each."""
    with closing(Source(broker)) as source, trial_on(source) as trial:
        took_s, _ = measure(
            f"{PROGRAM} publish {file} --broker {broker} --topic readings={source.topic}"
        )
        source.require_size(size)
        return size / took_s, trial.watch(trial.start(WORKER)).per_s


@click.command(help=__doc__)
@click.option("--rounds", default=3, help="The median of so many is shown.")
def main(rounds: int) -> None:
    feed = Feed(meters=20_000, days=21)
    with TemporaryDirectory() as folder:
        save_csv(feed, file := Path(folder, "readings.csv"))
        save_csv(Feed(meters=2, days=0), ten_rows := Path(folder, "ten.csv"))
        commands = {
            "plain polars": shlex.join([sys.executable, "-c", _PLAIN, str(file)]),
            "batch": f"{PROGRAM} batch {file} --out {folder}/out",
            "ten rows": f"{PROGRAM} batch {ten_rows} --out {folder}/ten",
            "--help": f"{PROGRAM} --help",
        }
        turns = [[measure(command) for command in commands.values()] for _ in range(rounds)]
        seconds = {}
        for name, runs in zip(commands, zip(*turns, strict=True), strict=True):
            seconds[name], peak_mb = map(median, zip(*runs, strict=True))
            click.echo(f"{name:<13}{seconds[name]:>6.2f} s {peak_mb:>6,.0f} MB")
        ratio = seconds["batch"] / seconds["plain polars"]
        click.echo(f"batch / plain polars, on {feed.size:,} rows: {ratio:.2f}")
        with EmbeddedKafka() as kafka:
            turns = [_publish_and_work(file, feed.size, kafka.address) for _ in range(rounds)]
        sent_per_s, worked_per_s = map(median, zip(*turns, strict=True))
        click.echo(
            f"publish, reading included: {sent_per_s:,.0f}/s; a worker: {worked_per_s:,.0f}/s; "
            f"ratio {sent_per_s / worked_per_s:.2f}"
        )


if __name__ == "__main__":
    main()
