"""How a worker's cost, memory and restore grow with the meters and the days."""

import json
import time
from contextlib import closing
from datetime import datetime

import click

from benchmarks.feed import PARTITIONS, Feed
from benchmarks.rig import WORKER, Source, Trial, trial_on
from meterstream.broker.embedded import EmbeddedKafka

_FEEDS = {
    "base": Feed(20_000, 4),
    "meters": Feed(200_000, 4),
    "days": Feed(20_000, 40),
    "million": Feed(1_000_000, 2, every_hours=12),
}


def _restore_s(trial: Trial) -> float:
    """From the first claim's start to the last one's end, on an empty disk."""
    worker = trial.start(WORKER)
    claim = f"claimed {trial.source.topic}"
    while (
        len(claims := [line for line in worker.log_tail(None).splitlines() if claim in line])
        < PARTITIONS
    ):
        if worker.exit_status is not None:
            raise RuntimeError(worker.log_tail())
        time.sleep(0.05)
    ends_s = [datetime.fromisoformat(json.loads(line)["time"]).timestamp() for line in claims]
    took_s = [json.loads(line)["claim_s"] for line in claims]
    return max(ends_s) - min(end - took for end, took in zip(ends_s, took_s, strict=True))


@click.command(help=__doc__)
@click.option("--only", multiple=True, type=click.Choice(list(_FEEDS)))
def main(only: tuple[str, ...]) -> None:
    base_per_s = None
    with EmbeddedKafka() as kafka:
        for name in only or _FEEDS:
            feed = _FEEDS[name]
            with closing(Source(kafka.address, feed)) as source, trial_on(source) as trial:
                worker = trial.start(WORKER)
                result = trial.watch(worker)
                worker.stop(15)
                claims = worker.log_tail(None).count(f"claimed {source.topic}")
                speedup = feed.size / result.per_s / _restore_s(trial)
                trial.require_rows(feed.expected(24), all_of_them=True)
                sizes, base_per_s = trial.value_sizes("changelog"), base_per_s or result.per_s
                click.echo(
                    f"{feed.meters:>9,} meters, {feed.days:>2} days: {result.per_s:>7,.0f}/s "
                    f"(cost {base_per_s / result.per_s:.2f} of the first), "
                    f"{result.peak_rss_mb:,.0f} MB, "
                    f"changelog {sizes.sum() / feed.size:.1f} B/reading, "
                    f"largest value {sizes.max():,} B, "
                    f"restore {speedup:.0f} times faster, {claims - PARTITIONS} claims lost"
                )


if __name__ == "__main__":
    main()
