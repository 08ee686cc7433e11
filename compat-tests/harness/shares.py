"""Share groups: a member that is driven one request at a time, and a scene for any member."""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from . import calls
from .batches import Record, parse_records
from .codec import Message
from .waiting import wait_for
from .wire import Connection

GAP, ACCEPT, RELEASE, REJECT, RENEW = range(5)
OPEN, CLOSE = 0, -1
WHOLE_BATCHES, RECORD_LIMIT = 0, 1
INVALID_RECORD_STATE, NO_SUCH_SESSION, WRONG_SESSION_EPOCH = 121, 122, 123

TYPE = "klamm.subscription.type"
LOCK_MS, DELIVERY_LIMIT = "share.record.lock.duration.ms", "share.delivery.count.limit"
DEAD_LETTER_TOPIC = "errors.deadletterqueue.topic.name"
COPIES_RECORDS = "errors.deadletterqueue.copy.record.enable"
TAKES_DEAD_LETTERS = {"errors.deadletterqueue.group.enable": "true"}
# For the broker.
BRISK = {
    "group.share.heartbeat.interval.ms": 200,
    "group.share.min.heartbeat.interval.ms": 100,
    "group.share.min.session.timeout.ms": 1_000,
    "group.share.min.record.lock.duration.ms": 1_000,
    "group.share.assignment.interval.ms": 0,
}

# The first offset, the last, and a verdict for all of them or for each.
Ack = tuple[int, int, int | list[int]]


class Delivery(NamedTuple):
    partition: int
    offset: int
    deliveries: int
    # None for an offset that holds no data.
    record: Record | None


def deliveries(reply: Message) -> list[Delivery]:
    found = []
    for result in partition_results(reply):
        records = {record.offset: record for record in parse_records(result.records or b"")}
        found += [
            Delivery(result.partition_index, offset, span.delivery_count, records.get(offset))
            for span in result.acquired_records
            for offset in range(span.first_offset, span.last_offset + 1)
        ]
    return found


def partition_results(reply: Message) -> list[Message]:
    return [result for topic in reply.responses for result in topic.partitions]


def acknowledged(index: int, acks: Iterable[Ack]) -> dict[str, Any]:
    """A partition's entry in either request."""
    batches = [
        {
            "first_offset": first,
            "last_offset": last,
            "acknowledge_types": verdicts if isinstance(verdicts, list) else [verdicts],
        }
        for first, last, verdicts in acks
    ]
    return {"partition_index": index, "acknowledgement_batches": batches}


def heartbeat(wire: Connection, group: str, member: str, epoch: int, **fields: Any) -> Message:
    who = {"group_id": group, "member_id": member, "member_epoch": epoch}
    return wire.call("ShareGroupHeartbeat", 1, **who | fields)


def join(wire: Connection, group: str, member: str, *topics: str) -> Message:
    """Returns the reply that assigns all the topics, which in Kafka is not the first."""
    calls.wait_for_coordinator(wire, group)

    def assigned() -> Message | None:
        reply = calls.succeeded(heartbeat(wire, group, member, 0, subscribed_topic_names=topics))
        return reply if len(reply.assignment.topic_partitions) == len(topics) else None

    return wait_for(f"{member} to be assigned {topics}", assigned, interval=0.02)


def describe(wire: Connection, group: str) -> Message:
    found: Message = wire.call("ShareGroupDescribe", 1, group_ids=[group]).groups[0]
    return found


def cursors(wire: Connection, group: str) -> dict[tuple[str, int], Message]:
    """Each has a `start_offset`, which Kafka reports late, and a `lag`."""
    asked = [{"group_id": group, "topics": None}]
    (found,) = wire.call("DescribeShareGroupOffsets", 1, groups=asked).groups
    return {(t.topic_name, p.partition_index): p for t in found.topics for p in t.partitions}


def move_cursors(wire: Connection, group: str, topic: str, starts: Mapping[int, int]) -> Message:
    partitions = [{"partition_index": p, "start_offset": start} for p, start in starts.items()]
    topics = [{"topic_name": topic, "partitions": partitions}]
    return wire.call("AlterShareGroupOffsets", 0, group_id=group, topics=topics)


class Sharer:
    """Its session ends with its connection. It sends no heartbeats, which a leader never checks."""

    def __init__(self, wire: Connection, group: str, topic: str, member: str = "") -> None:
        self.wire, self.group, self.id = wire, group, member or str(uuid.uuid4())
        self.topic_id = calls.describe_topic(wire, topic).topic_id
        self.epoch = OPEN

    def request(self, acks: Iterable[Ack] = (), partition: int = 0) -> dict[str, Any]:
        topics = [{"topic_id": self.topic_id, "partitions": [acknowledged(partition, acks)]}]
        session = {"group_id": self.group, "member_id": self.id, "share_session_epoch": self.epoch}
        return session | {"topics": topics}

    def call(self, api: str, version: int, fields: Mapping[str, Any]) -> Message:
        reply = self.wire.call(api, version, **fields)
        if not reply.error_code:
            self.epoch = fields["share_session_epoch"] + 1
        return reply

    def fetch(self, *acks: Ack, partition: int = 0, version: int = 2, **fields: Any) -> Message:
        usual = {"max_wait_ms": 100, "min_bytes": 1, "max_records": 500, "batch_size": 500}
        return self.call("ShareFetch", version, self.request(acks, partition) | usual | fields)

    def poll(self, limit: int = 500, **fields: Any) -> list[Delivery]:
        """One fetch, of no more than `limit` records."""
        strict = {"max_records": limit, "share_acquire_mode": RECORD_LIMIT}
        return deliveries(calls.succeeded(self.fetch(**strict | fields)))

    def take(self, limit: int = 500, **fields: Any) -> list[Delivery]:
        """Waits for records."""
        return wait_for("a delivery", lambda: self.poll(limit, **fields), 30, interval=0.01)

    def acknowledge(self, *acks: Ack, partition: int = 0, version: int = 2, **fields: Any) -> int:
        """Returns the error code, of the request or else of the partition."""
        reply = self.call("ShareAcknowledge", version, self.request(acks, partition) | fields)
        return int(reply.error_code or max([0, *(p.error_code for p in partition_results(reply))]))

    def settle(self, held: Iterable[Delivery], verdict: int = ACCEPT) -> None:
        """They are all of one partition."""
        if held := sorted(held, key=lambda it: it.offset):
            acks = [(it.offset, it.offset, verdict) for it in held]
            assert self.acknowledge(*acks, partition=held[0].partition) == 0

    def close(self) -> None:
        assert self.acknowledge(share_session_epoch=CLOSE) == 0


class Queue:
    """A topic and a share group, both called `name`. The group starts at the topic's beginning."""

    def __init__(
        self,
        wire: Connection,
        name: str,
        configs: Mapping[str, object] | None = None,
        partitions: int = 1,
    ) -> None:
        self.wire, self.name, self.partitions = wire, name, partitions
        calls.create_topic(wire, name, partitions)
        calls.wait_for_coordinator(wire, name)
        calls.configure_group(wire, name, configs or {})
        calls.succeeded(move_cursors(wire, name, name, dict.fromkeys(range(partitions), 0)))

    def write(self, *batches: Sequence[Record | bytes], partition: int = 0) -> None:
        for batch in batches:
            calls.produce(self.wire, self.name, batch, partition)

    def lag(self) -> int | None:
        """None while that of some partition is not known."""
        lags = [it.lag for it in cursors(self.wire, self.name).values()]
        return sum(lags) if len(lags) == self.partitions and min(lags) >= 0 else None

    def wait_for_lag(self, lag: int = 0) -> None:
        wait_for(f"{self.name} to lag by {lag}", lambda: self.lag() == lag)

    def open_dead_letters(self, partitions: int = 1, *, copies: bool = True) -> str:
        calls.create_topic(self.wire, topic := f"dlq.{self.name}", partitions, TAKES_DEAD_LETTERS)
        configs = {DEAD_LETTER_TOPIC: topic, COPIES_RECORDS: str(copies).lower()}
        calls.configure_group(self.wire, self.name, configs)
        return topic

    def dead_letters(self, count: int, partition: int = 0) -> list[Record]:
        """Waits for at least so many."""

        def enough() -> list[Record] | None:
            found = calls.read_records(self.wire, f"dlq.{self.name}", partition)
            return found if len(found) >= count else None

        return wait_for(f"{count} dead letters", enough)


def cause_of_death(headers: Iterable[tuple[str, bytes | None]]) -> dict[str, str]:
    return {name.removeprefix("__dlq.errors."): (text or b"").decode() for name, text in headers}
