"""Finds what a history shows that a correct share group cannot do.

A verdict that was sent and not confirmed may or may not count. A leader that has been replaced may
still hand records out, so a delivery alone proves nothing against a consumer on another node.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

from .history import Anomaly, Event

LOCK_SECONDS = 2
DELIVERY_LIMIT = 6
# A broker's clock counts whole milliseconds, and its time of an append may be a coarse one.
CLOCK_SECONDS, APPEND_SECONDS = 0.01, 1.5

# The group, the partition and the offset.
Place = tuple[str, str, int]


@dataclass
class Hold:
    """One delivery of one record. The broker granted it between `asked` and `taken`."""

    client: str
    node: str
    verdict: str
    asked: float
    taken: float
    settling: float
    # Both are answers within the session and in time. A later one proves nothing, since a verdict
    # on a record that the cursor has passed is accepted from anyone.
    is_confirmed: bool
    is_refused: bool

    @property
    def is_final(self) -> bool:
        return self.verdict != "release" and self.settling < math.inf


def check_shares(events: Sequence[Event]) -> Iterator[Anomaly]:
    facts = _Facts(events)
    for each in (_fates, _holders, _key_order, _timing):
        yield from each(facts)


class _Facts:
    def __init__(self, events: Sequence[Event]) -> None:
        of: defaultdict[str, list[Event]] = defaultdict(list)
        for event in events:
            of[event.kind].append(event)
        self.types = {event.group: event.value for event in of["subscribed"]}
        self.subscribed = {(event.group, event.partition) for event in of["subscribed"]}
        self.sends = {event.value: event for event in of["send"]}
        self.acknowledged = {event.value: event.time for event in of["ack"]}
        self.visible = dict(sorted(((e.partition, e.offset), e.value) for e in of["visible"]))
        self.takes = of["take"]
        self.letters = {(e.group, e.partition, e.offset): e for e in of["dead letter"]}

        asked = {event.transaction: event for event in of["asked"]}
        settling = {event.transaction: event.time for event in of["settling"]}
        answers = {(e.transaction, e.partition): e for e in of["settled"] + of["refused"]}
        self.holds: defaultdict[Place, list[Hold]] = defaultdict(list)
        for take in self.takes:
            ask = asked.get(take.transaction, Event(take.client, "asked", time=-math.inf))
            answer = answers.get((take.transaction, take.partition))
            in_time = answer and answer.time < ask.time + LOCK_SECONDS - CLOCK_SECONDS
            outcome = answer.kind if answer and in_time else None
            self.holds[take.group, take.partition, take.offset].append(
                Hold(
                    *(take.client, ask.source, take.verdict),
                    *(ask.time, take.time, settling.get(take.transaction, math.inf)),
                    *(outcome == "settled", outcome == "refused"),
                )
            )

    def records(self) -> Iterator[tuple[Place, Event]]:
        """What each group had to deal with, in the order of offsets, and how it was sent."""
        for group in self.types:
            for (partition, offset), value in self.visible.items():
                if (group, partition) in self.subscribed and (sent := self.sends.get(value)):
                    yield (group, partition, offset), sent

    def earliest_end(self, place: Place, sent: Event) -> float:
        """Before this, the record cannot have been finished. It is infinite if it never was."""
        holds = self.holds[place]
        ends = [hold.settling for hold in holds if hold.is_final]
        if (letter := self.letters.get(place)) and letter.deliveries >= DELIVERY_LIMIT:
            # Its last delivery may have reached nobody, but came after any that was confirmed.
            ends.append(max([sent.time, *(it.settling for it in holds if it.is_confirmed)]))
        if sent.ttl and self.types[place[0]]:
            ends.append(sent.time + sent.ttl - APPEND_SECONDS)
        return min(ends, default=math.inf)


def _named(place: Place) -> str:
    return f"{place[1]}@{place[2]} in {place[0]}"


def _fates(facts: _Facts) -> Iterator[Anomaly]:
    """The consumers have worked until no group had a lag."""
    for place, sent in facts.records():
        if facts.earliest_end(place, sent) == math.inf:
            yield Anomaly("unfinished", f"{_named(place)} is not acknowledged, dead or expired")
        rejected = any(it.is_confirmed and it.verdict == "reject" for it in facts.holds[place])
        if rejected and place not in facts.letters:
            yield Anomaly("dead letter missing", f"{_named(place)} was rejected")
    for place, letter in facts.letters.items():
        holds = facts.holds[place]
        rejected = any(it.is_final and it.verdict == "reject" for it in holds)
        accepted = any(it.is_confirmed and it.verdict == "accept" for it in holds)
        is_due = rejected or letter.deliveries >= DELIVERY_LIMIT
        if accepted or not is_due or facts.visible.get(place[1:]) != letter.value:
            yield Anomaly("wrong dead letter", f"{letter.value} for {_named(place)}")
    for take in facts.takes:
        if facts.visible.get((take.partition, take.offset)) != take.value:
            detail = f"{take.client} got {take.value} at {take.partition}@{take.offset}"
            yield Anomaly("wrong delivery", detail)


def _holders(facts: _Facts) -> Iterator[Anomaly]:
    for place, holds in facts.holds.items():
        for one, other in permutations(holds, 2):
            both = one.is_confirmed and other.is_confirmed
            is_same_node = bool(one.node) and one.node == other.node
            overlaps = both and one.taken <= other.taken < one.settling
            is_inside = one.taken < other.asked and other.taken < one.settling
            if overlaps or (is_same_node and is_inside and (one.is_confirmed or one.is_refused)):
                yield Anomaly("held twice", f"{_named(place)} by {one.client} and {other.client}")
            elif both and one.is_final and one.settling <= other.taken:
                yield Anomaly("came back", f"{_named(place)} after {one.client}'s {one.verdict}")


def _key_order(facts: _Facts) -> Iterator[Anomaly]:
    """With one record in flight, a record waits until its key's earlier ones are finished."""
    barriers: dict[tuple[str, str, str], tuple[float, int]] = {}
    for place, sent in facts.records():
        group, partition, offset = place
        if facts.types[group] != "key_shared" or not sent.key:
            continue
        free_at, earlier = barriers.get(key := (group, partition, sent.key), (-math.inf, -1))
        if any(hold.taken < free_at for hold in facts.holds[place]):
            yield Anomaly("key out of order", f"{_named(place)} overtook offset {earlier}")
        barriers[key] = max((free_at, earlier), (facts.earliest_end(place, sent), offset))


def _timing(facts: _Facts) -> Iterator[Anomaly]:
    for place, sent in facts.records():
        written = facts.acknowledged.get(sent.value, math.inf)
        for hold in facts.holds[place] if facts.types[place[0]] else []:
            if hold.taken < sent.time + sent.delay - CLOCK_SECONDS:
                yield Anomaly("delivered early", f"{_named(place)} to {hold.client}")
            if sent.ttl and hold.asked > written + sent.ttl + APPEND_SECONDS:
                yield Anomaly("delivered expired", f"{_named(place)} to {hold.client}")
