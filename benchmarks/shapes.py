"""A worker's rate with other windows, and with other shapes of record and batch."""

import json
from dataclasses import replace
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import product
from statistics import median
from threading import Thread

import click

from benchmarks.feed import AVRO_SCHEMA, MAPPING, Feed
from benchmarks.rig import WORKER, Result, Source, trial_on
from meterstream.broker.embedded import EmbeddedKafka

_PLAIN = Feed(20_000)
_SHAPES = {
    "plain": (_PLAIN, ""),
    "15min": (_PLAIN, "--window 15min"),
    "month": (_PLAIN, "--window month"),
    "zone": (_PLAIN, "--timezone Europe/Madrid"),
    "long-ids": (replace(_PLAIN, id_length=64), ""),
    "extra-fields": (replace(_PLAIN, extra_fields=True), ""),
    "small-batches": (replace(_PLAIN, small_batches=True), ""),
    "districts": (replace(_PLAIN, districts=True), ""),
    "intervals": (replace(_PLAIN, intervals=True), ""),
    "mapped": (replace(_PLAIN, shape="mapped"), MAPPING),
    "mapped-text": (replace(_PLAIN, shape="mapped-text"), MAPPING),
    "avro": (replace(_PLAIN, shape="avro"), f"{MAPPING} --schema-registry {{registry}}"),
}


class _Registry(BaseHTTPRequestHandler):
    """It has the feed's schema under every id."""

    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"schema": json.dumps(AVRO_SCHEMA)}).encode())

    def log_message(self, *_: object) -> None:
        pass


@click.command(help=__doc__)
@click.option("--rounds", default=3, help="The median of so many is shown.")
@click.option("--only", multiple=True, type=click.Choice(list(_SHAPES)))
@click.option("--meters", default=_PLAIN.meters)
@click.option("--days", default=15, help="Of readings. Fewer make too few commits to measure.")
def main(rounds: int, meters: int, days: int, only: tuple[str, ...]) -> None:
    results = {name: list[Result]() for name in ("plain", *(only or _SHAPES))}
    with EmbeddedKafka() as kafka, ThreadingHTTPServer(("127.0.0.1", 0), _Registry) as registry:
        Thread(target=registry.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{registry.server_port}"
        filled = cache(lambda feed: Source(kafka.address, feed))
        for _, name in product(range(rounds), results):
            feed, options = _SHAPES[name]
            with trial_on(filled(replace(feed, meters=meters, days=days))) as trial:
                worker = trial.start(f"{WORKER} {options.format(registry=url)}")
                results[name].append(trial.whole_run(worker, translates=feed.shape != "ours"))
    per_s = {name: median(run.per_s for run in runs) for name, runs in results.items()}
    cpu_ns = {name: median(1e9 / run.per_cpu_s for run in runs) for name, runs in results.items()}
    for name in results:
        share, cost = per_s[name] / per_s["plain"], cpu_ns[name] / cpu_ns["plain"]
        rate = f"{name:<14}{per_s[name]:>10,.0f}/s {share:>5.0%}"
        click.echo(f"{rate} {cpu_ns[name]:>7,.0f} ns of CPU {cost:>5.2f}x")


if __name__ == "__main__":
    main()
