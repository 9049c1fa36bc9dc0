"""Which of a series' facts hold at an instant."""

from meterstream.metering.amounts import NANO
from meterstream.metering.calendar import BEGINNING_MS, END_MS
from meterstream.metering.core.records import NO_TEXT, DirectionCode, FactKind
from meterstream.metering.core.run import Run
from meterstream.metering.native import kernel


@kernel
def find_facts(run: Run) -> None:
    """Move on to the facts of the series in hand."""
    run.first_fact = run.end_fact
    while run.first_fact < len(run.facts) and run.facts[run.first_fact].series < run.series:
        run.first_fact += 1
    run.end_fact = run.first_fact
    while run.end_fact < len(run.facts) and run.facts[run.end_fact].series == run.series:
        run.end_fact += 1
    run.facts_from_ms = run.facts_until_ms = END_MS


@kernel
def look_up_facts(run: Run, at_ms: int) -> None:
    """Set the run's region, modulus, multiplier and direction, and until when they all hold."""
    if run.facts_from_ms <= at_ms < run.facts_until_ms:
        return
    run.facts_from_ms, run.facts_until_ms = BEGINNING_MS, END_MS
    run.region, run.modulus_micro, run.multiplier_nano = NO_TEXT, 0, NANO
    run.direction = DirectionCode.UNDECLARED
    for place in range(run.first_fact, run.end_fact):
        fact = run.facts[place]
        if fact.kind >= FactKind.RULING:
            break
        if at_ms < fact.from_ms:
            run.facts_until_ms = min(run.facts_until_ms, fact.from_ms)
        elif at_ms >= fact.until_ms:
            run.facts_from_ms = max(run.facts_from_ms, fact.until_ms)
        else:
            run.facts_from_ms = max(run.facts_from_ms, fact.from_ms)
            run.facts_until_ms = min(run.facts_until_ms, fact.until_ms)
            if fact.kind == FactKind.REGION:
                run.region = fact.value
            elif fact.kind == FactKind.MODULUS:
                run.modulus_micro = fact.value
            elif fact.kind == FactKind.MULTIPLIER:
                run.multiplier_nano = fact.value
            else:
                run.direction = fact.value


@kernel
def stated_at(run: Run, kind: int, at_ms: int) -> int:
    """The value of a fact that holds at one instant only, such as a ruling, or 0.

    Those facts come last, by kind and then by time.
    """
    low, high = run.first_fact, run.end_fact
    while low < high:
        middle = (low + high) >> 1
        fact = run.facts[middle]
        if fact.kind < kind or (fact.kind == kind and fact.from_ms <= at_ms):
            low = middle + 1
        else:
            high = middle
    if low == run.first_fact:
        return 0
    fact = run.facts[low - 1]
    return fact.value if fact.kind == kind and fact.from_ms == at_ms else 0
