"""meterstream against Kafka Streams, Quix Streams and stock Faust, and on harder feeds."""

import os
import shlex
import subprocess
from collections.abc import Callable
from functools import cache
from itertools import product
from pathlib import Path
from statistics import median

import click
import jgo

from benchmarks.feed import Feed
from benchmarks.rig import PROGRAM, TOPOLOGY, WORKER, Result, Source, Trial, trial_on
from meterstream.broker.embedded import EmbeddedKafka

_PEERS = Path(__file__).with_name("peers")
_JARS = "org.apache.kafka:kafka-streams:4.4.0+org.slf4j:slf4j-simple:1.7.36"
_SLOW_PEER_CAP_S = 30


def _java(threads: int) -> str:
    options = ["-Xmx1g", "-XX:+UseParallelGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    options.append(f"-Dthreads={threads}")
    class_path = os.pathsep.join(map(str, jgo.build(_JARS).all_jars))
    return shlex.join(["java", *options, "-cp", class_path, str(_PEERS / "KafkaStreamsJob.java")])


def _python(name: str, *arguments: str) -> str:
    """Its dependencies are installed first, so that uv itself is not measured."""
    script, plain = str(_PEERS / name), {k: v for k, v in os.environ.items() if k != "VIRTUAL_ENV"}
    subprocess.run(["uv", "sync", "--quiet", "--script", script], check=True, env=plain)
    python = subprocess.check_output(
        ["uv", "python", "find", "--script", script], text=True, env=plain
    )
    return shlex.join([python.strip(), script, *arguments])


_COMMANDS: dict[str, Callable[[], str]] = {
    "kafka-streams-2": lambda: _java(2),
    "kafka-streams": lambda: _java(1),
    "meterstream": lambda: WORKER,
    "rough": lambda: WORKER,
    "hourly": lambda: f"{WORKER} --window hour",
    "quix": lambda: _python("quix_job.py"),
    # At its default log level, Faust builds every debug record to turn a spinner.
    "faust": lambda: _python("faust_job.py", "--loop=uvloop", "worker", "-linfo"),
}


def _verify(trial: Trial) -> None:
    check = trial.start(f"{PROGRAM} verify {TOPOLOGY}")
    os.waitid(os.P_PID, check.pid, os.WEXITED | os.WNOWAIT)
    if check.exit_status:
        raise RuntimeError(check.log_tail())


def _check(name: str, trial: Trial, feed: Feed, result: Result) -> float:
    """Compare the output with the generator or the batch. Returns changelog bytes a reading."""
    readings = min(feed.size, sum(trial.committed()))
    changelog_bytes = trial.value_sizes("changelog").sum()
    if feed.rough:
        _verify(trial)
    else:
        expected = feed.expected(1 if name == "hourly" else 24)
        trial.require_rows(expected, all_of_them=result.finished)
    return changelog_bytes / readings


def _line(results: list[Result]) -> str:
    per_s, per_cpu_s, rss_mb = (
        median(getattr(r, f) for r in results) for f in ("per_s", "per_cpu_s", "peak_rss_mb")
    )
    spread = " ".join(f"{r.per_s:,.0f}" for r in results)
    return f"{per_s:>9,.0f}/s {per_cpu_s:>9,.0f}/CPU-s {rss_mb:>5,.0f} MB  ({spread})"


@click.command(help=__doc__)
@click.option("--meters", default=20_000)
@click.option("--days", default=30)
@click.option("--rounds", default=3, help="The median of so many is shown.")
@click.option("--only", multiple=True, type=click.Choice(list(_COMMANDS)))
def main(meters: int, days: int, rounds: int, only: tuple[str, ...]) -> None:
    commands = {name: command() for name, command in _COMMANDS.items() if name in only or not only}
    results, changelog_bytes = {name: list[Result]() for name in commands}, {}
    with EmbeddedKafka() as kafka:

        @cache
        def filled(feed: Feed, for_peers: bool) -> Source:
            """Peers get a topic of their own, since they would trip over our ticks."""
            return Source(kafka.address, feed)

        # In turns, so that a machine whose speed drifts treats all alike.
        for number, (name, command) in product(range(rounds), commands.items()):
            feed = Feed(meters, days, rough=name == "rough")
            with trial_on(filled(feed, not command.startswith(WORKER))) as trial:
                cap_s = _SLOW_PEER_CAP_S if name in ("quix", "faust") else 600
                results[name].append(trial.watch(trial.start(command), cap_s))
                if number == 0:
                    changelog_bytes[name] = _check(name, trial, feed, results[name][0])
    for name in commands:
        click.echo(f"{name:<16}{changelog_bytes[name]:>6.1f} B/reading {_line(results[name])}")
    rates = {name: median(r.per_s for r in results[name]) for name in commands}
    for one, other in (
        ("meterstream", "kafka-streams-2"),
        ("rough", "meterstream"),
        ("hourly", "meterstream"),
    ):
        if one in rates and other in rates:
            click.echo(f"{one} / {other}: {rates[one] / rates[other]:.2f}")


if __name__ == "__main__":
    main()
