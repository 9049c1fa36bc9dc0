"""Which worker owns each partition, and which keeps its standby copy. No I/O."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from aiokafka import TopicPartition


@dataclass
class Share:
    active: set[TopicPartition] = field(default_factory=set)
    standby: set[TopicPartition] = field(default_factory=set)

    def has_state(self, source: TopicPartition) -> bool:
        return source in self.active or source in self.standby


def assign(
    readings: Sequence[TopicPartition],
    totals: TopicPartition,
    before: Mapping[str, Share],
    followers: Collection[str],
) -> dict[str, Share]:
    """A partition stays with its owner, or else goes to its standby, as far as balance allows.

    Workers differ by at most one partition of readings. The totals are light, and move only to a
    worker that would otherwise idle. Only `followers` get standby copies.
    """
    shares = {member: Share() for member in sorted(before)}

    def load(member: str) -> int:
        return len(shares[member].active)

    def place(source: TopicPartition) -> str:
        def rank(member: str) -> tuple[bool, bool, int]:
            was = before[member]
            return source not in was.active, source not in was.standby, load(member)

        shares[owner := min(shares, key=rank)].active.add(source)
        return owner

    def move(source: TopicPartition, giver: str, taker: str) -> None:
        shares[giver].active.remove(source)
        shares[taker].active.add(source)

    # Those with no state anywhere come last, to fill the gaps.
    for source in sorted(readings, key=lambda s: not any(w.has_state(s) for w in before.values())):
        place(source)
    while max(map(load, shares)) > min(map(load, shares)) + 1:
        giver, least = max(shares, key=load), min(map(load, shares))
        # Best is a partition whose state the taker has, and then one that is moving anyway.
        *_, source, taker = min(
            (not before[taker].has_state(source), source in before[giver].active, source, taker)
            for source in shares[giver].active
            for taker in shares
            if load(taker) == least
        )
        move(source, giver, taker)
    owner, idlest = place(totals), min(shares, key=load)
    if load(owner) > 1 and not load(idlest):
        move(totals, owner, idlest)
    for source in (*readings, totals):
        if others := [m for m in shares if m in followers and source not in shares[m].active]:
            *_, follower = min(
                (not before[m].has_state(source), load(m) + len(shares[m].standby), m)
                for m in others
            )
            shares[follower].standby.add(source)
    return shares
