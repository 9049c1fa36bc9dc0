"""A worker's rate with other windows, and with other shapes of record and batch."""

from dataclasses import replace
from functools import cache
from itertools import product
from statistics import median

import click

from benchmarks.feed import Feed
from benchmarks.rig import WORKER, Source, trial_on
from meterstream.broker.embedded import EmbeddedKafka

_PLAIN = Feed(20_000, 6)
_SHAPES = {
    "plain": (_PLAIN, ""),
    "15min": (_PLAIN, "--window 15min"),
    "month": (_PLAIN, "--window month"),
    "zone": (_PLAIN, "--timezone Europe/Madrid"),
    "long-ids": (replace(_PLAIN, id_length=64), ""),
    "extra-fields": (replace(_PLAIN, extra_fields=True), ""),
    "small-batches": (replace(_PLAIN, small_batches=True), ""),
}


@click.command(help=__doc__)
@click.option("--rounds", default=3, help="The median of so many is shown.")
@click.option("--only", multiple=True, type=click.Choice(list(_SHAPES)))
def main(rounds: int, only: tuple[str, ...]) -> None:
    rates = {name: list[float]() for name in ("plain", *(only or _SHAPES))}
    with EmbeddedKafka() as kafka:
        filled = cache(lambda feed: Source(kafka.address, feed))
        for _, name in product(range(rounds), rates):
            feed, options = _SHAPES[name]
            with trial_on(filled(feed)) as trial:
                rates[name].append(trial.watch(trial.start(f"{WORKER} {options}")).per_s)
    for name, runs in rates.items():
        share = median(runs) / median(rates["plain"])
        click.echo(f"{name:<14}{median(runs):>10,.0f}/s {share:>5.0%}")


if __name__ == "__main__":
    main()
