"""meterstream against Kafka Streams, Quix Streams and stock Faust, and on harder feeds."""

import os
import shlex
import subprocess
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from statistics import median

import click
import jgo

from benchmarks.feed import Feed
from benchmarks.rig import PROGRAM, TOPOLOGY, WORKER, Source, Trial, trial_on
from meterstream.broker.embedded import EmbeddedKafka

_PEERS = Path(__file__).with_name("peers")
_JARS = "org.apache.kafka:kafka-streams:4.4.0+org.slf4j:slf4j-simple:1.7.36"
_SLOW_PEER_CAP_S = 30


def _java() -> str:
    options = ["-Xmx1g", "-XX:+UseParallelGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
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
    "kafka-streams": _java,
    "quix": lambda: _python("quix_job.py"),
    # At its default log level, Faust builds every debug record to turn a spinner.
    "faust": lambda: _python("faust_job.py", "--loop=uvloop", "worker", "-linfo"),
    # Last, since the peers would trip over its ticks.
    "meterstream": lambda: WORKER,
    "hourly": lambda: f"{WORKER} --window hour",
    "rough": lambda: WORKER,
}


def _verify(trial: Trial) -> None:
    check = trial.start(f"{PROGRAM} verify {TOPOLOGY}")
    os.waitid(os.P_PID, check.pid, os.WEXITED | os.WNOWAIT)
    if check.exit_status:
        raise RuntimeError(check.log_tail())


def _race(name: str, source: Source, feed: Feed, rounds: int) -> tuple[float, str]:
    """The first round's output is checked: against the generator, or for a rough feed the batch."""
    command, results = _COMMANDS[name](), []
    for number in range(rounds):
        with trial_on(source) as trial:
            child = trial.start(command)
            results.append(
                trial.watch(child, _SLOW_PEER_CAP_S if name in ("quix", "faust") else 600)
            )
            if number > 0:
                continue
            changelog_bytes = trial.value_sizes("changelog").sum() / min(
                feed.size, sum(trial.committed())
            )
            if feed.rough:
                _verify(trial)
            else:
                expected = feed.expected(1 if name == "hourly" else 24)
                trial.require_rows(expected, all_of_them=results[0].finished)
    per_s, per_cpu_s, rss_mb = (
        median(getattr(r, f) for r in results) for f in ("per_s", "per_cpu_s", "peak_rss_mb")
    )
    spread = " ".join(f"{r.per_s:,.0f}" for r in results)
    return (
        per_s,
        f"{per_s:>9,.0f}/s {per_cpu_s:>9,.0f}/CPU-s {rss_mb:>5,.0f} MB "
        f"{changelog_bytes:>5.1f} B/reading  ({spread})",
    )


@click.command(help=__doc__)
@click.option("--meters", default=20_000)
@click.option("--days", default=15)
@click.option("--rounds", default=3, help="The median of so many is shown.")
@click.option("--only", multiple=True, type=click.Choice(list(_COMMANDS)))
def main(meters: int, days: int, rounds: int, only: tuple[str, ...]) -> None:
    rates = {}
    with EmbeddedKafka() as kafka:
        for rough in (False, True):
            if not (
                names := [
                    n for n in _COMMANDS if n in (only or _COMMANDS) and (n == "rough") == rough
                ]
            ):
                continue
            feed = Feed(meters, days, rough)
            with closing(Source(kafka.address, feed)) as source:
                for name in names:
                    rates[name], line = _race(name, source, feed, rounds)
                    click.echo(f"{name:<14}{line}")
    for one, other in (
        ("meterstream", "kafka-streams"),
        ("rough", "meterstream"),
        ("hourly", "meterstream"),
    ):
        if one in rates and other in rates:
            click.echo(f"{one} / {other}: {rates[one] / rates[other]:.2f}")


if __name__ == "__main__":
    main()
