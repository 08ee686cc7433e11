"""A transactional producer that is driven one request at a time."""

from collections.abc import Sequence
from typing import Any

from . import calls
from .batches import CONTROL, TRANSACTIONAL, Record, build_batch, parse_batches
from .codec import Message
from .waiting import wait_for
from .wire import Connection

CONCURRENT_TRANSACTIONS = 51


class Transactor:
    """With `is_implicit` it follows KIP-890, and otherwise the classic flow."""

    def __init__(
        self, wire: Connection, name: str, is_implicit: bool, timeout_ms: int = 60_000
    ) -> None:
        self.wire, self.name, self.is_implicit = wire, name, is_implicit
        self.sequences: dict[tuple[str, int], int] = {}
        calls.wait_for_transaction_coordinator(wire, name)

        def init() -> Message | None:
            reply = wire.call(
                "InitProducerId", 5, transactional_id=name, transaction_timeout_ms=timeout_ms
            )
            is_passing = reply.error_code in (*calls.COORDINATOR_NOT_READY, CONCURRENT_TRANSACTIONS)
            return None if is_passing else calls.succeeded(reply)

        reply = wait_for(f"{name} to be taken over", init)
        self.id: int = reply.producer_id
        self.epoch: int = reply.producer_epoch

    @property
    def identity(self) -> dict[str, Any]:
        return {"transactional_id": self.name, "producer_id": self.id, "producer_epoch": self.epoch}

    def add(self, topic: str, partitions: Sequence[int], version: int = 3) -> list[int]:
        asked = self.identity | {"topics": [{"name": topic, "partitions": list(partitions)}]}
        plain = {f"v3_and_below_{key}": value for key, value in asked.items()}
        reply = self.wire.call("AddPartitionsToTxn", version, transactions=[asked], **plain)
        topics = (
            reply.results_by_transaction[0].topic_results
            if version > 3
            else reply.results_by_topic_v3_and_below
        )
        results = sorted(topics[0].results_by_partition, key=lambda result: result.partition_index)
        return [result.partition_error_code for result in results]

    def send(
        self, topic: str, record: Record | bytes, partition: int = 0, adds: bool = True
    ) -> int:
        """Returns the error code."""
        if adds and not self.is_implicit and (code := self.add(topic, [partition])[0]):
            return code
        sequence = self.sequences.get((topic, partition), 0)
        stamp = {"producer_id": self.id, "producer_epoch": self.epoch, "base_sequence": sequence}
        batch = build_batch([record], "none", payload=None, attributes=TRANSACTIONAL, **stamp)
        data = [{"name": topic, "partition_data": [{"index": partition, "records": batch}]}]
        fields = {
            "transactional_id": self.name,
            "acks": -1,
            "timeout_ms": 30_000,
            "topic_data": data,
        }
        reply = self.wire.call("Produce", 12 if self.is_implicit else 9, **fields)
        code = int(reply.responses[0].partition_responses[0].error_code)
        self.sequences[topic, partition] = sequence + (code == 0)
        return code

    def send_offset(self, group: str, topic: str, offset: int, version: int | None = None) -> int:
        if not self.is_implicit:
            reply = self.wire.call("AddOffsetsToTxn", 3, group_id=group, **self.identity)
            if reply.error_code:
                return int(reply.error_code)
        named = {"name": topic, "topic_id": calls.describe_topic(self.wire, topic).topic_id}
        topics = [named | {"partitions": [{"committed_offset": offset}]}]
        version = (5 if self.is_implicit else 3) if version is None else version
        reply = self.wire.call(
            "TxnOffsetCommit", version, group_id=group, topics=topics, **self.identity
        )
        return int(reply.topics[0].partitions[0].error_code)

    def end(self, commit: bool) -> int:
        reply = self.wire.call(
            "EndTxn", 5 if self.is_implicit else 3, committed=commit, **self.identity
        )
        if self.is_implicit and not reply.error_code:
            self.id, self.epoch, self.sequences = reply.producer_id, reply.producer_epoch, {}
        return int(reply.error_code)

    def state(self) -> str:
        reply = self.wire.call("DescribeTransactions", 0, transactional_ids=[self.name])
        return str(reply.transaction_states[0].transaction_state)

    def finish(self, commit: bool) -> None:
        """Ends the transaction, and waits for its markers."""
        assert self.end(commit) == 0
        wait_for("the markers", lambda: self.state().startswith("Complete"), interval=0.005)


def fetch_committed(
    wire: Connection, topic: str, offset: int, partition: int = 0, **fields: Any
) -> Message:
    ask = {"partition": partition, "fetch_offset": offset, "partition_max_bytes": 1 << 16}
    reply = wire.call(
        "Fetch", 12, isolation_level=1, topics=[{"topic": topic, "partitions": [ask]}], **fields
    )
    return calls.succeeded(reply.responses[0].partitions[0])


def read_committed(wire: Connection, topic: str, partition: int = 0) -> list[Record]:
    """Filters as a consumer does, with what each reply alone tells it."""
    offset = 0
    records: list[Record] = []
    while batches := parse_batches(
        (result := fetch_committed(wire, topic, offset, partition)).records
    ):
        listed, aborting = result.aborted_transactions or [], set()
        for batch in batches:
            offset = batch.base_offset + batch.last_offset_delta + 1
            aborting |= {it.producer_id for it in listed if it.first_offset < offset}
            listed = [it for it in listed if it.first_offset >= offset]
            if batch.attributes & CONTROL:
                aborting.discard(batch.producer_id)
            elif batch.producer_id not in aborting:
                records += batch.records
    return records
