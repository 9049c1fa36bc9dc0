"""The faults of a chaos run, drawn from a seed."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice

from meterstream.harness.failpoints import Point

# A fault that is aimed at no step comes up to this long after a commit has begun.
_LONGEST_DELAY_S = 0.1


class Injury(StrEnum):
    KILL = "SIGKILL"
    TERMINATE = "SIGTERM"
    PAUSE = "pause past the session timeout"
    WIPE = "SIGKILL and a wiped disk"
    STALE = "SIGKILL and a stale disk"
    KILL_RESTORING = "SIGKILL during a restore"
    LEAVE = "leaves until it is taken over"
    JOIN = "another worker joins and leaves"
    KILL_BROKER = "a broker is killed"
    PAUSE_BROKER = "a broker is paused"


_OF_BROKERS = (Injury.KILL_BROKER, Injury.PAUSE_BROKER)
_STEPS = (Point.COMPUTED, Point.SENT, Point.OFFSET_SENT, Point.COMMITTED)


@dataclass(frozen=True)
class Fault:
    """With no `point` it strikes `delay_s` into one of the worker's commits."""

    injury: Injury
    worker: str
    point: Point | None = None
    delay_s: float = 0
    node: int = 0

    def __str__(self) -> str:
        what = self.injury.replace("a broker", f"broker {self.node}")
        return f"{what}, {self.point}" if self.point else what


# Faults that strike together, each at a worker of its own. One worker is always spared.
Round = tuple[Fault, ...]


def worker_names(count: int) -> list[str]:
    return [f"worker-{number + 1}" for number in range(count)]


def draw_schedule(seed: int, faults: int, workers: int, brokers: int) -> list[Round]:
    """`brokers` counts those that may get faults. Every kind comes once before any comes again."""
    chance = random.Random(seed)
    rounds: list[Round] = []
    for injury, point in islice(_kinds(chance, brokers), faults):
        last = rounds[-1] if rounds else ()
        clashes = injury in _OF_BROKERS and any(fault.injury in _OF_BROKERS for fault in last)
        if not rounds or clashes or len(last) == workers - 1:
            rounds.append(())
        struck = {fault.worker for fault in rounds[-1]}
        worker = chance.choice([name for name in worker_names(workers) if name not in struck])
        delay_s = 0 if point else round(chance.uniform(0, _LONGEST_DELAY_S), 3)
        rounds[-1] += (Fault(injury, worker, point, delay_s, chance.randrange(max(1, brokers))),)
    return rounds


def _kinds(chance: random.Random, brokers: int) -> Iterator[tuple[Injury, Point | None]]:
    deck: list[tuple[Injury, Point | None]] = [(i, None) for i in Injury if i not in _OF_BROKERS]
    deck += [(injury, point) for injury in (Injury.KILL, Injury.PAUSE) for point in _STEPS]
    deck += [(injury, Point.SENT) for injury in _OF_BROKERS if brokers]
    while True:
        yield from chance.sample(deck, len(deck))
