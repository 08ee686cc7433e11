"""Writing, reading and trimming partitions."""

import time
from typing import Any

from harness import calls
from harness.batches import CODECS, Record, build_batch
from harness.messages import OLD_CODECS, build_message_set

from .side import Side

RECENT = int(time.time()) * 1000 - 600_000


def some_records(side: Side) -> list[Record]:
    return [
        Record(
            side.pick(b"value", b"", None, bytes(300)),
            side.mostly(side.pick(b"a", b"b"), None),
            side.pick([], [("trace", b"1")]),
            side.mostly(RECENT + side.rng.randrange(100), 2 * RECENT),
        )
        for _ in range(side.pick(1, 1, 3))
    ]


def produce(side: Side, version: int, topic: str, index: int, batch: bytes, **fields: Any) -> int:
    data = side.topic(topic) | {"partition_data": [{"index": index, "records": batch}]}
    fields = {"acks": -1, "timeout_ms": 30_000, "topic_data": [data]} | fields
    reply = side.call("Produce", version, **fields)
    # Kafka gives the log's start beside some errors and not others.
    for result in side.amend()["responses"][0]["partition_responses"]:
        if result["error_code"]:
            result.pop("log_start_offset", None)
            result.pop("record_errors", None)
        # Kafka gives one for a repeated batch, whatever the topic's type of timestamp.
        result.pop("log_append_time_ms", None)
    return int(reply.responses[0].partition_responses[0].error_code)


def fetch(side: Side, topic: str, index: int, offset: int) -> None:
    named = side.topic(topic)
    ask = {"partition": index, "fetch_offset": offset, "partition_max_bytes": 1 << 20}
    ask["current_leader_epoch"] = side.mostly(-1, 0, 5)
    topics = [{"topic": topic, "topic_id": named["topic_id"], "partitions": [ask]}]
    side.call("Fetch", topics=topics, isolation_level=side.pick(0, 1))
    for result in side.amend()["responses"][0]["partitions"]:
        # Clients take null and empty alike here.
        result["aborted_transactions"] = result.get("aborted_transactions") or []
        if side.replies[-1][1] < 4:
            result["records"] = [record for record in result["records"] if record[0] >= offset]


def list_offsets(side: Side, topic: str, index: int, timestamp: int) -> None:
    ask = {"partition_index": index, "timestamp": timestamp}
    ask["current_leader_epoch"] = side.mostly(-1, 0, 5)
    topics = [{"name": topic, "partitions": [ask]}]
    side.call("ListOffsets", replica_id=-1, topics=topics, isolation_level=side.pick(0, 1))


def run(side: Side, name: str) -> None:
    configs = side.pick({}, {"cleanup.policy": "compact,delete"}, {"compression.type": "gzip"})
    calls.create_topic(side.wire, name, 2, configs | {"message.timestamp.after.max.ms": 3_600_000})
    producer = wait_for_producer_id(side)
    sequences, is_trimmed = [0, 0], False
    for _ in range(120):
        topic, index = side.mostly(name, "absent"), side.mostly(side.pick(0, 1), 2, -1)
        match side.pick("produce", "produce", "produce", "fetch", "fetch", "list", "list", "other"):
            case "produce":
                version, records = side.version("Produce"), some_records(side)
                stamp = {}
                if side.pick(True, False) and version >= 3:
                    sequence = sequences[index % 2] and sequences[index % 2] + side.mostly(0, -1, 2)
                    stamp = {
                        "producer_id": producer,
                        "producer_epoch": 0,
                        "base_sequence": sequence,
                    }
                faults = side.mostly({}, {"crc": 1}, {"record_count": 9}, {"base_offset": 4})
                batch = build_batch(records, side.pick(*CODECS), payload=None, **stamp | faults)
                if version < 3:
                    batch = build_message_set(version // 2, records, side.pick(*OLD_CODECS))
                code = produce(side, version, topic, index, batch, acks=side.mostly(-1, 1, 7))
                if stamp and code == 0 and sequence == sequences[index]:
                    sequences[index] += len(records)
            case "fetch":
                fetch(side, topic, index, side.mostly(side.rng.randrange(8), -3, 10_000))
            case "list":
                at = side.pick(RECENT + side.rng.randrange(120), side.rng.randrange(-7, 1))
                # Kafka would find the highest timestamp among deleted records too.
                list_offsets(side, topic, index, calls.LATEST if at == -3 and is_trimmed else at)
            case _ if side.pick(True, False):
                ask = {"partition": index, "leader_epoch": side.mostly(0, -1, 3)}
                ask["current_leader_epoch"] = side.mostly(-1, 0, 5)
                side.call("OffsetForLeaderEpoch", topics=[{"topic": topic, "partitions": [ask]}])
            case _:
                ask = {"partition_index": index, "offset": side.mostly(side.pick(0, 1), -2, 10_000)}
                topics = [{"name": topic, "partitions": [ask]}]
                is_trimmed = True
                side.call("DeleteRecords", topics=topics, timeout_ms=30_000)


def wait_for_producer_id(side: Side) -> int:
    while (reply := side.wire.call("InitProducerId", 4, transactional_id=None)).error_code:
        assert reply.error_code in calls.COORDINATOR_NOT_READY
    return int(reply.producer_id)
