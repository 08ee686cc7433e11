"""Finds what a history of tuple trees must not hold.

In a `take` and an `ack`, `value` lists the record's attempts. A `take` has the time at which its
fetch left, and an `ack` lists the holds of its parents in `source`. A verdict that got no answer
may have counted, so the checker reckons with the earliest moment at which a tree could be done.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..history import Anomaly, Event
from .pipeline import DELIVERY_LIMIT, SPLIT, STAGES

Place = tuple[str, int]


def _place(event: Event) -> Place:
    return event.partition, event.offset


def _groups(record: Event) -> list[str]:
    return [group for topic, group in STAGES if topic == record.partition.rpartition("-")[0]]


class Forest:
    def __init__(self, events: Sequence[Event]) -> None:
        self.of_kind: dict[str, list[Event]] = defaultdict(list)
        for event in sorted(events, key=lambda it: it.time):
            self.of_kind[event.kind].append(event)
        refused = {it.transaction for it in self.of_kind["refused"]}
        self.verdicts = {
            it.transaction: it for it in self.of_kind["settling"] if it.transaction not in refused
        }
        self.takes: dict[tuple[str, Place], list[Event]] = defaultdict(list)
        for take in self.of_kind["take"]:
            self.takes[take.group, _place(take)].append(take)
        self.children: dict[str, list[Event]] = defaultdict(list)
        self.descendants: dict[str, list[Event]] = defaultdict(list)
        for record in self.of_kind["ack"]:
            for hold in record.source.split():
                self.children[hold].append(record)
            for attempt in set(record.value.split()):
                self.descendants[attempt].append(record)

    def verdict(self, take: Event) -> str:
        return found.verdict if (found := self.verdicts.get(take.transaction)) else ""

    def earliest_end(self, takes: Sequence[Event]) -> float:
        """When one of these deliveries of a record was accepted, with all that it derived."""
        ends = (
            max([self.verdicts[hold].time, *map(self._earliest_end_for_all, self.children[hold])])
            for hold in (take.transaction for take in takes if self.verdict(take) == "accept")
        )
        return min(ends, default=math.inf)

    def _earliest_end_for_all(self, record: Event) -> float:
        return max(self.earliest_end(self.takes[it, _place(record)]) for it in _groups(record))

    def check_acknowledgement(self, notice: Event) -> Iterator[Anomaly]:
        attempt = notice.value
        takes = [it for it in self.takes[SPLIT, _place(notice)] if it.value == attempt]
        end = self.earliest_end(takes)
        # What a worker wrote before it died counts too, if the tree was surely still open.
        for record in self.descendants[attempt]:
            if record.time > end:
                break
            end = max(end, self._earliest_end_for_all(record))
            for group in _groups(record):
                if any(it.time > notice.time for it in self.takes[group, _place(record)]):
                    yield Anomaly("pending", f"{group} got {_place(record)} after {attempt}")
        if end > notice.time:
            yield Anomaly("early", f"{attempt} was acknowledged {end - notice.time:.3f} s early")

    def check_root(self, root: Place, notices: Sequence[Event], is_dead: bool) -> Iterator[Anomaly]:
        """`notices` are its last ones, in order."""
        takes = self.takes[SPLIT, root]
        if len({it.value for it in takes}) < len(takes):
            yield Anomaly("attempt repeated", f"{root}: {[it.value for it in takes]}")
        if not notices:
            yield Anomaly("unfinished", f"{root} has no last notice")
            return
        last = notices[0]
        if len(fates := {(it.verdict, it.value) for it in notices}) > 1:
            yield Anomaly("two fates", f"{root}: {fates}")
        if any(it.time > last.time for it in takes):
            yield Anomaly("came back", f"{root} was delivered after its last notice")
        if last.verdict == "ack":
            yield from self.check_acknowledgement(last)
        elif int(last.value.rpartition(":")[2]) < DELIVERY_LIMIT and not any(
            self.verdict(it) == "reject" for it in takes
        ):
            yield Anomaly("given up early", last.value)
        if is_dead != (last.verdict == "fail"):
            yield Anomaly("wrong dead letter" if is_dead else "dead letter missing", last.value)


def check(events: Sequence[Event]) -> list[Anomaly]:
    forest = Forest(events)
    dead = {_place(it) for it in forest.of_kind["dead letter"]}
    notices = defaultdict(list)
    for notice in forest.of_kind["outcome"]:
        notices[_place(notice)].append(notice)
    roots = map(_place, forest.of_kind["stored"])
    return [it for root in roots for it in forest.check_root(root, notices[root], root in dead)]
