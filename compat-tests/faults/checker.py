"""Finds what a history shows that a correct cluster cannot do, as Jepsen's queue workload does.

A write that was neither acknowledged nor refused may or may not have happened, and so may a
transaction whose commit was asked for and not confirmed.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from .history import Anomaly, Event, Kind
from .share_checker import check_shares

# A client, a kind of event, and its partition if it has one.
Sign = tuple[str, Kind, str]


@dataclass(frozen=True)
class Demands:
    """Without these, a cluster that did nothing would pass."""

    min_acknowledged: int
    after_healing: Collection[Sign]


def signs(events: Iterable[Event]) -> set[Sign]:
    return {(event.client, event.kind, event.partition) for event in events}


def check(events: Sequence[Event], demands: Demands) -> list[Anomaly]:
    """`events` are in the order of time."""
    facts = _Facts(events)
    checks = [_offsets, _losses, _order, _transactions, _consumers, _commits, _copies, _replicas]
    found = [anomaly for each in checks for anomaly in each(facts)]
    return [*found, *check_shares(events), *_progress(facts, demands)]


class _Facts:
    def __init__(self, events: Sequence[Event]) -> None:
        self.events = events
        self._by_kind: defaultdict[Kind, list[Event]] = defaultdict(list)
        for event in events:
            self._by_kind[event.kind].append(event)
        self.sends = {event.value: event for event in self.of("send")}
        self.stored = {(e.partition, e.offset): e.value for e in self.of("stored")}
        self.visible = {event.value for event in self.of("visible")}
        self.visible_offsets: defaultdict[str, list[int]] = defaultdict(list)
        for event in sorted(self.of("visible"), key=lambda event: event.offset):
            self.visible_offsets[event.partition].append(event.offset)
        self.committing = {event.transaction for event in self.of("committing")}
        self.committed = {event.transaction for event in self.of("committed")}

    def of(self, *kinds: Kind) -> Iterator[Event]:
        return (event for kind in kinds for event in self._by_kind[kind])


def _at(event: Event) -> str:
    return f"{event.value} at {event.partition}@{event.offset}"


def _offsets(facts: _Facts) -> Iterator[Anomaly]:
    """Offsets and values pair off one to one, whoever reports them."""
    values: dict[tuple[str, int], str] = {}
    offsets: dict[str, int] = {}
    for event in facts.of("stored", "visible", "ack", "read"):
        sent = facts.sends.get(event.value)
        if not sent or sent.partition != event.partition:
            yield Anomaly("never sent", f"{event.client} saw {_at(event)}")
        if event.offset < 0:
            continue
        if (
            value := values.setdefault((event.partition, event.offset), event.value)
        ) != event.value:
            yield Anomaly("offset with two values", f"{event.client} saw {_at(event)}, not {value}")
        if (offset := offsets.setdefault(event.value, event.offset)) != event.offset:
            yield Anomaly("doubled", f"{event.client} saw {_at(event)}, which is at {offset} too")


def _losses(facts: _Facts) -> Iterator[Anomaly]:
    offsets = {value: offset for (_, offset), value in facts.stored.items()}
    for event in facts.of("ack", "read"):
        offset = event.offset if event.offset >= 0 else offsets.get(event.value, -1)
        if facts.stored.get((event.partition, offset)) != event.value:
            yield Anomaly("lost", f"{_at(event)}, after its {event.kind} at {event.client}")
    shown = {event.value for event in facts.of("read")}
    for value in facts.stored.values():
        sent = facts.sends.get(value)
        is_decided = sent and (not sent.transaction or sent.transaction in facts.committed)
        if (is_decided or value in shown) and value not in facts.visible:
            yield Anomaly("hidden", f"{value} is stored, but read_committed does not find it")


def _order(facts: _Facts) -> Iterator[Anomaly]:
    ranks = {value: rank for rank, value in enumerate(facts.sends)}
    latest: dict[tuple[str, str], str] = {}
    for (partition, offset), value in sorted(facts.stored.items()):
        if value in ranks:
            stream = partition, value.rpartition(":")[0]
            if ranks[value] < ranks[before := latest.get(stream, value)]:
                yield Anomaly("reordered", f"{value} at {partition}@{offset} follows {before}")
            latest[stream] = value


def _transactions(facts: _Facts) -> Iterator[Anomaly]:
    for event in facts.of("read", "visible"):
        sent = facts.sends.get(event.value)
        if sent and sent.transaction and sent.transaction not in facts.committing:
            yield Anomaly("aborted read", f"{event.client} saw {_at(event)}")
    sent_in = [event for event in facts.sends.values() if event.transaction]
    sizes = Counter(event.transaction for event in sent_in)
    found = Counter(event.transaction for event in sent_in if event.value in facts.visible)
    for transaction, size in sizes.items():
        if found[transaction] < size and (found[transaction] or transaction in facts.committed):
            detail = f"{found[transaction]} of the {size} records of {transaction} are visible"
            yield Anomaly("partial transaction", detail)


def _consumers(facts: _Facts) -> Iterator[Anomaly]:
    """Each consumer is alone in its group, and starts at the beginning."""
    furthest: dict[tuple[str, str], int] = {}
    previous: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for event in facts.events:
        if event.kind == "assigned":
            previous[event.client].clear()
        elif event.kind == "read":
            if event.offset <= (last := previous[event.client].get(event.partition, -1)):
                yield Anomaly("read goes back", f"{event.client} read {_at(event)} after {last}")
            previous[event.client][event.partition] = event.offset
            reached = furthest.get((event.client, event.partition), -1)
            offsets = facts.visible_offsets[event.partition]
            if (count := bisect_left(offsets, event.offset) - bisect_right(offsets, reached)) > 0:
                yield Anomaly("skipped", f"{event.client} missed {count} before {_at(event)}")
            furthest[event.client, event.partition] = max(reached, event.offset)


def _commits(facts: _Facts) -> Iterator[Anomaly]:
    """A group's offset is the last that it confirmed or showed, or one whose fate is unknown."""
    offers: defaultdict[str, list[Event]] = defaultdict(list)
    known: dict[tuple[str, str], int] = {}
    # Such a commit may even arrive after later ones.
    unknown: defaultdict[tuple[str, str], set[int]] = defaultdict(set)
    for event in facts.events:
        key = event.client, event.partition
        if event.kind == "offer":
            offers[event.transaction].append(event)
            if event.transaction in facts.committing and event.transaction not in facts.committed:
                unknown[key].add(event.offset)
        elif event.kind == "committed":
            for offer in offers.pop(event.transaction, []):
                known[offer.client, offer.partition] = offer.offset
        elif event.kind == "fetched":
            if (
                event.offset != (expected := known.get(key, -1))
                and event.offset not in unknown[key]
            ):
                kind = "commit goes back" if event.offset < expected else "commit never made"
                detail = f"{event.client} has {event.offset} in {event.partition}, not {expected}"
                yield Anomaly(kind, detail)
            known[key] = event.offset
            unknown[key].discard(event.offset)
        elif event.kind == "read" and event.offset < min([known.get(key, -1), *unknown[key]]):
            yield Anomaly("commit goes back", f"{event.client} read {_at(event)} again")


def _copies(facts: _Facts) -> Iterator[Anomaly]:
    """Offsets commit with their transaction: just the records below them are copied, once."""
    copies = [event for event in facts.sends.values() if event.source]
    copiers = {event.client for event in copies}
    found = Counter((e.client, e.source) for e in copies if e.value in facts.visible)
    ends = {(e.client, e.partition): e.offset for e in facts.of("fetched") if e.client in copiers}
    expected = {
        (client, f"{partition}@{offset}")
        for (client, partition), end in ends.items()
        for offset in facts.visible_offsets[partition]
        if offset < end
    }
    for client, source in sorted(expected | set(found)):
        if (count := found[client, source]) != (due := int((client, source) in expected)):
            yield Anomaly("not copied once", f"{source} has {count} copies, and {due} is due")


def _replicas(facts: _Facts) -> Iterator[Anomaly]:
    digests: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for event in facts.of("replica"):
        digests[event.partition][event.client] = event.value
    for partition, copies in digests.items():
        if len(set(copies.values())) > 1:
            yield Anomaly("replicas differ", f"{partition}: {copies}")


def _progress(facts: _Facts, demands: Demands) -> Iterator[Anomaly]:
    for event in facts.of("failed"):
        yield Anomaly("failure", f"{event.client}: {event.value}")
    healed = max((event.time for event in facts.of("healed")), default=float("inf"))
    if (count := sum(e.time <= healed for e in facts.of("ack"))) < demands.min_acknowledged:
        detail = f"{count} records were acknowledged, and {demands.min_acknowledged} are needed"
        yield Anomaly("too little done", detail)
    seen = signs(event for event in facts.events if event.time > healed)
    for client, kind, partition in sorted(set(demands.after_healing) - seen):
        yield Anomaly("no progress", f"{client} has no {kind} after the last fault {partition}")
