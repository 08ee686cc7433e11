"""Two transactional ids on one topic and one group, in both of Kafka's flows."""

from dataclasses import dataclass, field
from typing import Any

from harness import calls
from harness.batches import TRANSACTIONAL, Record, build_batch
from harness.waiting import wait_for

from . import logs
from .groups import fetch_offsets
from .side import Side


@dataclass
class Producer:
    name: str
    # Whether it follows KIP-890. A real one keeps to one flow, too.
    is_implicit: bool
    id: int = -1
    epoch: int = -1
    sequences: dict[int, int] = field(default_factory=dict)
    # Elsewhere it sends no wrong sequence, which Kafka would hold against the next batch too.
    open: set[int] = field(default_factory=set)

    def take(self, reply: Any) -> None:
        self.open.clear()
        if reply.error_code == 0 and reply.get("producer_id", -1) >= 0:
            if (self.id, self.epoch) != (reply.producer_id, reply.producer_epoch):
                self.sequences = {}
            self.id, self.epoch = reply.producer_id, reply.producer_epoch


FIRST_IMPLICIT = {"Produce": 12, "TxnOffsetCommit": 5, "EndTxn": 5}


def version(side: Side, api: str, producer: Producer) -> int:
    while ((chosen := side.version(api)) >= FIRST_IMPLICIT[api]) != producer.is_implicit:
        pass
    return chosen


def wait_until_ended(side: Side, producer: Producer) -> None:
    def has_ended() -> bool:
        reply = side.wire.call("DescribeTransactions", 0, transactional_ids=[producer.name])
        state = reply.transaction_states[0]
        is_loading = state.error_code in calls.COORDINATOR_NOT_READY
        return not is_loading and not state.transaction_state.startswith("Prepare")

    wait_for("the markers", has_ended, interval=0.002)


def init(side: Side, producer: Producer, **fields: Any) -> None:
    fields = {"transactional_id": producer.name, "transaction_timeout_ms": 600_000} | fields
    chosen = side.version("InitProducerId")
    # Kafka has the client ask again until it has aborted the open transaction. Klamm waits.
    while (reply := side.call("InitProducerId", chosen, **fields)).error_code == 51:
        side.replies.pop()
        wait_until_ended(side, producer)
    producer.take(reply)


def run(side: Side, name: str) -> None:
    calls.create_topic(side.wire, name, 2)
    calls.wait_for_coordinator(side.wire, name)
    logs.wait_for_producer_id(side)
    producers = [Producer(f"{name}-classic", False), Producer(f"{name}-implicit", True)]
    for producer in producers:
        calls.wait_for_transaction_coordinator(side.wire, producer.name)
        init(side, producer)
    for _ in range(150):
        step(side, name, side.pick(*producers))
    for producer in producers:
        init(side, producer)


def step(side: Side, name: str, producer: Producer) -> None:
    index = side.mostly(side.pick(0, 1), 2)
    usual = {"transactional_id": producer.name, "producer_id": producer.id}
    usual["producer_epoch"] = producer.epoch
    odd: list[dict[str, Any]] = [
        {"producer_epoch": max(producer.epoch - 1, 0)},
        {"producer_epoch": producer.epoch + 1},
        {"producer_id": 1 << 40},
        {"transactional_id": f"{name}-unknown"},
    ]
    who: dict[str, Any] = usual | side.mostly({}, *odd)
    match side.pick(*["add", "produce", "end", "look"] * 3, "group", "offsets", "offsets", "init"):
        case "init":
            claim = {"producer_id": producer.id, "producer_epoch": producer.epoch}
            timeouts = [{"transaction_timeout_ms": ms} for ms in (0, 900_001)]
            init(side, producer, **side.mostly(side.pick({}, claim), *timeouts))
        case "add":
            topics = [
                {
                    "name": side.mostly(name, "absent"),
                    "partitions": [index, 1 - index][: side.pick(1, 2)],
                }
            ]
            batched = [who | {"topics": topics, "verify_only": side.mostly(False, True)}]
            plain = {
                f"v3_and_below_{key}": value for key, value in (who | {"topics": topics}).items()
            }
            side.call("AddPartitionsToTxn", transactions=batched, **plain)
        case "group":
            side.call("AddOffsetsToTxn", group_id=name, **who)
        case "produce":
            sequence = producer.sequences.get(index, 0) + (index in producer.open) * side.mostly(
                0, -1, 3
            )
            stamp = {key: who[key] for key in ("producer_id", "producer_epoch")}
            batch = build_batch(
                [Record(b"v")], attributes=TRANSACTIONAL, base_sequence=sequence, **stamp
            )
            chosen = version(side, "Produce", producer)
            code = logs.produce(
                side, chosen, name, index, batch, transactional_id=who["transactional_id"]
            )
            if code == 0 and sequence == producer.sequences.get(index, 0):
                producer.sequences[index] = sequence + 1
                producer.open.add(index)
        case "offsets":
            partitions = [{"partition_index": index, "committed_offset": side.rng.randrange(99)}]
            topics = [side.topic(name) | {"partitions": partitions}]
            member = side.mostly({}, {"member_id": "stranger", "generation_id_or_member_epoch": 3})
            # Kafka checks the id only with the transaction's first offsets.
            who["transactional_id"] = producer.name
            chosen = version(side, "TxnOffsetCommit", producer)
            side.call("TxnOffsetCommit", chosen, group_id=name, topics=topics, **who, **member)
        case "end":
            chosen = version(side, "EndTxn", producer)
            producer.take(side.call("EndTxn", chosen, committed=side.pick(True, False), **who))
            wait_until_ended(side, producer)
        case _:
            look(side, name, producer, index)


def look(side: Side, name: str, producer: Producer, index: int) -> None:
    match side.rng.randrange(7):
        case 0:
            logs.fetch(side, name, index, side.rng.randrange(4))
        case 1:
            logs.list_offsets(side, name, index, calls.LATEST)
        case 2:
            fetch_offsets(side, name, name, require_stable=side.pick(True, False))
        case 3:
            side.call("DescribeTransactions", transactional_ids=[producer.name, "absent", ""])
        case 4:
            side.call("DescribeProducers", topics=[{"name": name, "partition_indexes": [index]}])
        case 5:
            states = side.pick([], ["Ongoing"], ["Empty", "CompleteAbort", "ongoing", "Dead"])
            pattern = side.mostly(side.pick(None, ".*-classic"), "classic", "(")
            side.call(
                "ListTransactions",
                state_filters=states,
                producer_id_filters=[producer.id],
                transactional_id_pattern=pattern,
                duration_filter=side.pick(-1, 3_600_000),
            )
        case _:
            marker = {"producer_id": 1 << 41, "producer_epoch": side.pick(0, 1)}
            topics = [{"name": side.mostly(name, "absent"), "partition_indexes": [index]}]
            marker["coordinator_epoch"] = side.pick(0, 1)
            side.call("WriteTxnMarkers", markers=[marker | {"topics": topics}])
