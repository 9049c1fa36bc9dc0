"""The rules by which one reading is judged. They are numbered as in `docs/rules.md`."""

from collections.abc import Sequence
from enum import IntEnum
from itertools import accumulate, pairwise
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from meterstream.metering.calendar import DAY_MS, HOUR_MS
from meterstream.metering.inputs import Ruling

# Raise this when the same readings would give other figures: state cannot cross such a change.
RULES_VERSION = 1

WITNESSES = 12
LONGEST_SPAN_MS = 1096 * DAY_MS
# Speeds are floats. The margin keeps "exactly a hundred times" from hanging on their last bit.
_HUNDRED_TIMES = 100 * (1 + 1e-12)


class Verdict(IntEnum):
    # Kept, and the span from the last good reading is booked.
    GOOD = 0
    # Kept as a baseline, as expected.
    FIRST = 1
    EXCHANGE = 2
    # Kept as a baseline, which leaves a break to report.
    RESTART = 3
    JUMP = 4
    GAP = 5
    RULED = 6
    # Rejected.
    CONFLICT = 7
    TOO_LOW = 8
    TOO_HIGH = 9
    REFUTED_JUMP = 10


class Reading(Struct, frozen=True, gc=False):
    at_ms: int
    index_micro: int
    estimated: bool
    removed: bool
    installed: bool
    ruling: str | None
    modulus_micro: int | None


class Standing(NamedTuple):
    """What the readings before this one leave behind."""

    good: Reading
    good_is_first: bool
    pace_micro_per_hour: float


def speed_micro_per_hour(step_micro: int, span_ms: int) -> float:
    return float(step_micro) * HOUR_MS / max(span_ms, HOUR_MS)


def judge(reading: Reading, following: Sequence[Reading], past: Standing) -> tuple[Verdict, int]:
    """The verdict on a reading, given up to `WITNESSES` after it, and the step to book."""
    if declared := declared_verdict(reading, past.good):
        return declared, 0
    level_micro = past.good.index_micro
    judged = _unwrapped(reading, reading.modulus_micro, past)
    witnesses = _witnesses(following)
    if reading.modulus_micro:
        witnesses = [_unwrapped(later, reading.modulus_micro, past) for later in witnesses]
    step_micro = judged.index_micro - level_micro
    if reading.ruling == Ruling.ACCEPT:
        verdict = Verdict.GOOD if step_micro >= 0 else Verdict.RULED
    elif step_micro < 0:  # rule 3
        restarts = not reading.estimated and _restarts(judged, witnesses, level_micro)
        verdict = Verdict.RESTART if restarts else Verdict.TOO_LOW
    else:
        verdict = _weigh(judged, reading.estimated, _until_restart(witnesses, level_micro), past)
    return _within_reach(verdict, step_micro, reading.at_ms - past.good.at_ms)


def take_as_read(reading: Reading, _: Sequence[Reading], past: Standing) -> tuple[Verdict, int]:
    """The plain policy: book every step, also one that falls."""
    if declared := declared_verdict(reading, past.good):
        return declared, 0
    step_micro = reading.index_micro - past.good.index_micro
    return _within_reach(Verdict.GOOD, step_micro, reading.at_ms - past.good.at_ms)


def declared_verdict(reading: Reading, good: Reading) -> Verdict | None:
    """Rule 1, and the other verdicts that need no look at the index."""
    if reading.at_ms == good.at_ms and not (reading.installed and good.removed):
        return Verdict.CONFLICT
    if reading.installed:
        return Verdict.EXCHANGE
    return Verdict.RULED if reading.ruling == Ruling.BASELINE else None


def _witnesses(following: Sequence[Reading]) -> list[Reading]:
    """The actual readings on the same register."""
    witnesses = []
    for later in following:
        if later.installed or (later.ruling and later.ruling == Ruling.BASELINE):
            break
        if not later.estimated:
            witnesses.append(later)
    return witnesses


def _unwrapped(reading: Reading, modulus_micro: int | None, past: Standing) -> Reading:
    """Rule 2."""
    good, pace = past.good, past.pace_micro_per_hour
    if modulus_micro and reading.index_micro < good.index_micro < modulus_micro:
        step_micro = reading.index_micro + modulus_micro - good.index_micro
        speed = speed_micro_per_hour(step_micro, reading.at_ms - good.at_ms)
        if 10 * step_micro < modulus_micro and (not pace or speed <= _HUNDRED_TIMES * pace):
            return replace(reading, index_micro=reading.index_micro + modulus_micro)
    return reading


def _restarts(low: Reading, witnesses: Sequence[Reading], level_micro: int) -> bool:
    """Rule 4."""
    fall_micro = level_micro - low.index_micro
    if 1000 * fall_micro <= level_micro:
        return False
    for before, after in pairwise([low, *witnesses]):
        if 2 * (after.index_micro - before.index_micro) >= fall_micro:
            return False
        if after.index_micro >= level_micro:
            break
    return any(low.index_micro < later.index_micro < level_micro for later in witnesses)


def _until_restart(witnesses: Sequence[Reading], level_micro: int) -> Sequence[Reading]:
    for number, witness in enumerate(witnesses):
        is_low = witness.index_micro < level_micro
        if is_low and _restarts(witness, witnesses[number + 1 :], level_micro):
            return witnesses[:number]
    return witnesses


def _weigh(
    judged: Reading, estimated: bool, witnesses: Sequence[Reading], past: Standing
) -> Verdict:
    """Rules 5 to 7, for a reading at or above the last good one."""
    credible = [later for later in witnesses if later.index_micro >= past.good.index_micro]
    objects = [later.index_micro < judged.index_micro for later in credible]
    if any(objects) and sum(objects) >= objects.index(True) + (not estimated):
        return Verdict.TOO_HIGH
    if _jumps(judged, credible, past):
        return Verdict.REFUTED_JUMP if any(objects) else Verdict.JUMP
    return Verdict.GOOD


def _jumps(judged: Reading, witnesses: Sequence[Reading], past: Standing) -> bool:
    """Rule 6."""
    step_micro = judged.index_micro - past.good.index_micro
    if step_micro <= past.good.index_micro:
        return False
    yardstick = max([past.pace_micro_per_hour, *_lasting_speeds([judged, *witnesses])])
    if not yardstick:
        return past.good_is_first and len(witnesses) == WITNESSES
    speed = speed_micro_per_hour(step_micro, judged.at_ms - past.good.at_ms)
    return speed > _HUNDRED_TIMES * yardstick


def _lasting_speeds(chain: Sequence[Reading]) -> list[float]:
    """The speed of each rise, less what a later reading takes back."""
    floors = list(accumulate((link.index_micro for link in reversed(chain)), min))[::-1]
    return [
        speed_micro_per_hour(high - low, after.at_ms - before.at_ms)
        for (low, high), (before, after) in zip(pairwise(floors), pairwise(chain), strict=True)
    ]


def _within_reach(verdict: Verdict, step_micro: int, span_ms: int) -> tuple[Verdict, int]:
    if verdict is not Verdict.GOOD:
        return verdict, 0
    return (Verdict.GAP, 0) if span_ms > LONGEST_SPAN_MS else (verdict, step_micro)
