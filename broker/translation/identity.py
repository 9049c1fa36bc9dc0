"""Finds the meter and the register: the fewest fields that make the series orderly.

A register that is not needed is as wrong as a missing one. One running total that is split by the
tariff in force gives two series, and each of them counts nearly all of it.
"""

from collections.abc import Collection, Sequence
from itertools import combinations

from meterstream.broker.translation.guessing import Guess
from meterstream.broker.translation.mapping import KEY, path_text
from meterstream.broker.translation.sampled_field import SampledField
from meterstream.broker.translation.series import Behaviour, Series

_MOST_LABELS = 12
_MOST_REGISTERS = 8
_BEYOND_CHANCE = 3


def identify(guess: Guess, series: Series, given: Collection[str], has_register: bool) -> None:
    """Mend the guess's meter, and add a register. `series` are its readings as it stands."""
    labels = sorted(guess.labels(), key=_promise)
    if has_register:
        labels = [f for f in labels if _is_id(f) and "meter" not in given]
    needed: list[SampledField] = []
    while more := _mending(series, needed, [f for f in labels if f not in needed][:_MOST_LABELS]):
        needed += more
    if "meter" not in given:
        _settle_meter(guess, series, needed)
    if not has_register:
        _settle_register(guess, series, needed, labels)


def _mending(
    series: Series, needed: Sequence[SampledField], labels: Sequence[SampledField]
) -> list[SampledField]:
    """The one or two labels that best mend what is still amiss, if any do."""
    before = series.behaviour(needed)
    for size in (1, 2) if before.clashes or before.falls else ():
        tried = {some: series.behaviour([*needed, *some]) for some in combinations(labels, size)}
        if good := [some for some, after in tried.items() if _mends(before, after, some)]:
            return list(min(good, key=lambda some: tried[some].clashes))
    return []


def _mends(before: Behaviour, after: Behaviour, labels: Sequence[SampledField]) -> bool:
    # Any field mends a fault by chance, if it cuts a meter into enough pieces: 8 radio channels
    # for 1 clash. So the faults that it mends must keep up with the series that it adds.
    is_sure = all(f.rank("register") == 0 for f in labels)
    fewest = max(1 if is_sure else _BEYOND_CHANCE, (after.series - before.series) // 2)
    if before.clashes - after.clashes >= fewest:
        return 20 * after.clashes <= before.clashes
    # One fall for each meter, when its `model` changes, is an exchange. Registers take turns.
    is_named = all(f.is_named("register") for f in labels)
    added = after.series - before.series
    fewest = max(1, added) if is_named else max(_BEYOND_CHANCE, 2 * added)
    is_orderly = after.rises >= _BEYOND_CHANCE and not after.often_falls
    is_mended = before.falls - after.falls >= fewest and 4 * after.falls <= before.falls
    return is_orderly and is_mended and 3 * after.steps >= before.steps


def _settle_meter(guess: Guess, series: Series, needed: Sequence[SampledField]) -> None:
    """Take a needed label for the meter, if the guessed one is only a group of those."""
    named, whole = guess.columns.get("meter"), series.behaviour(needed)
    for field in needed:
        is_many = len(field.distinct) > _MOST_REGISTERS and not field.is_named("register")
        if (_is_id(field) or is_many) and series.behaviour(needed, by_meter=False) == whole:
            guess.notes["meter"] = (
                f"Readings with one {named} belong to several series, so {field.text} is taken "
                "for the meter: check it."
            )
            guess.columns["meter"] = field.text
            return
    if guess.meter and guess.meter.rank("meter") > 0:
        # An id that never repeats may be a message's, or the meter's in a sample of many meters.
        taken = {guess.meter.text, *(f.text for f in needed)}
        ids = (f for f in guess.free() if _is_id(f) and f.rank("id") != 1 and f.text not in taken)
        likely = (f for f in ids if f.repeats or not whole.only_rises)
        if rivals := [f.text for f in likely if f.distinct != guess.meter.distinct]:
            guess.notes["meter"] = (
                f"The sample does not show whether the meter is {named} or {' or '.join(rivals)}."
            )


def _settle_register(
    guess: Guess, series: Series, needed: Sequence[SampledField], labels: Sequence[SampledField]
) -> None:
    registers = [f for f in needed if f.text != guess.columns.get("meter")]
    spare = [f for f in labels if f.is_named("register") and f not in needed]
    if unsure := [f.text for f in registers if f.rank("register") > 0]:
        guess.notes["register"] = (
            f"Only {' and '.join(unsure)} tells a meter's readings apart. Check that it names "
            "registers, and not meters or versions of one reading."
        )
    if not registers and spare and spare[0].rank("register") == 0:
        # Its name is enough, unless it would cut up an index that rises as one.
        whole = series.behaviour(needed)
        if series.behaviour([*needed, spare[0]]).series == whole.series or not whole.only_rises:
            registers = [spare.pop(0)]
    if len(registers) > 1:  # + and | cannot be mixed
        guess.columns["register"] = "+".join(path_text(f.path) for f in registers)
    elif registers:
        guess.columns["register"] = registers[0].text
    elif spare:
        guess.notes["register"] = (
            f"The sample's readings need no register, so this leaves out {spare[0].text}. If each "
            f"of its values has an amount of its own, add --column register={spare[0].text}."
        )


def _is_id(field: SampledField) -> bool:
    is_id = field.path[0] == KEY or field.is_named("meter", "id")
    return is_id and not field.is_named("register")


def _promise(field: SampledField) -> tuple[int, bool, int]:
    return field.rank("register", "meter", "id"), field.path[0] != KEY, len(field.distinct)
