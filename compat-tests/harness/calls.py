"""The everyday requests with which tests set a scene and check its outcome."""

from collections.abc import Mapping, Sequence
from typing import Any

from .batches import Record, build_batch, parse_batches
from .codec import Message
from .waiting import wait_for
from .wire import Connection

EARLIEST, LATEST = -2, -1
COORDINATOR_NOT_READY = (14, 15, 16)
GROUP_RESOURCE = 32


def succeeded(reply: Message) -> Message:
    assert reply.error_code == 0, reply
    return reply


def create_topic(
    wire: Connection,
    name: str,
    partitions: int = 1,
    configs: Mapping[str, object] | None = None,
    timeout: float = 60,
) -> None:
    """Creates a topic with the default replication factor, and waits until it is served."""
    topic = {
        "name": name,
        "num_partitions": partitions,
        "replication_factor": -1,
        "configs": [{"name": key, "value": str(value)} for key, value in (configs or {}).items()],
    }
    succeeded(wire.call("CreateTopics", 5, topics=[topic], timeout_ms=30_000).topics[0])
    wait_until_led(wire, name, partitions, timeout)


def wait_until_led(wire: Connection, topic: str, partitions: int = 1, timeout: float = 60) -> None:
    def is_led() -> bool:
        return not any(p.error_code for p in list_offsets(wire, topic, range(partitions), LATEST))

    wait_for(f"{topic} to have leaders", is_led, timeout)


def describe_topic(wire: Connection, name: str) -> Message:
    reply = wire.call("Metadata", 12, topics=[{"name": name}], allow_auto_topic_creation=False)
    topic: Message = reply.topics[0]
    return topic


def produce_raw(
    wire: Connection, topic: str, records: bytes | None, partition: int = 0, version: int = 9
) -> Message:
    """Sends bytes with acks=all, and returns the partition's result, error or not."""
    data: dict[str, Any] = {
        "name": topic,
        "partition_data": [{"index": partition, "records": records}],
    }
    if version >= 13:
        data["topic_id"] = describe_topic(wire, topic).topic_id
    reply = wire.call("Produce", version, acks=-1, timeout_ms=30_000, topic_data=[data])
    result: Message = reply.responses[0].partition_responses[0]
    return result


def produce(
    wire: Connection, topic: str, records: Sequence[Record | bytes], partition: int = 0
) -> int:
    """Appends one batch, and returns its base offset."""
    return int(succeeded(produce_raw(wire, topic, build_batch(records), partition)).base_offset)


def fetch(wire: Connection, topic: str, offset: int = 0, partition: int = 0) -> Message:
    """One fetch that does not wait; returns the partition's result, error or not."""
    ask = {"partition": partition, "fetch_offset": offset, "partition_max_bytes": 8 << 20}
    reply = wire.call("Fetch", 12, topics=[{"topic": topic, "partitions": [ask]}])
    result: Message = succeeded(reply).responses[0].partitions[0]
    return result


def read_batches(wire: Connection, topic: str, partition: int = 0) -> list[Message]:
    """Every batch in a partition."""
    offset = succeeded(list_offsets(wire, topic, [partition], EARLIEST)[0]).offset
    batches: list[Message] = []
    while more := parse_batches(succeeded(fetch(wire, topic, offset, partition)).records):
        batches += more
        offset = more[-1].base_offset + more[-1].last_offset_delta + 1
    return batches


def read_records(wire: Connection, topic: str, partition: int = 0) -> list[Record]:
    return [record for batch in read_batches(wire, topic, partition) for record in batch.records]


def list_offsets(
    wire: Connection, topic: str, partitions: Sequence[int], timestamp: int
) -> list[Message]:
    asks = [{"partition_index": index, "timestamp": timestamp} for index in partitions]
    reply = wire.call("ListOffsets", 7, replica_id=-1, topics=[{"name": topic, "partitions": asks}])
    return sorted(reply.topics[0].partitions, key=lambda result: result.partition_index)


def wait_for_coordinator(wire: Connection, group: str) -> None:
    def is_ready() -> bool:
        if wire.call("FindCoordinator", 3, key=group).error_code:
            return False
        reply = wire.call("OffsetFetch", 7, group_id=group, topics=None)
        return reply.error_code not in COORDINATOR_NOT_READY

    wait_for(f"the coordinator of {group}", is_ready)


def alter_group(wire: Connection, group: str, configs: Mapping[str, object]) -> Message:
    """Returns the result, error or not."""
    changes = [{"name": key, "value": str(value)} for key, value in configs.items()]
    resource = {"resource_type": GROUP_RESOURCE, "resource_name": group, "configs": changes}
    result: Message = wire.call("IncrementalAlterConfigs", 1, resources=[resource]).responses[0]
    return result


def group_configs(wire: Connection, group: str) -> dict[str, str]:
    resource = {"resource_type": GROUP_RESOURCE, "resource_name": group, "configuration_keys": None}
    (result,) = wire.call("DescribeConfigs", 4, resources=[resource]).results
    return {config.name: config.value for config in succeeded(result).configs}


def configure_group(wire: Connection, group: str, configs: Mapping[str, object]) -> None:
    """Waits until the broker reports the values."""
    if wanted := {key: str(value) for key, value in configs.items()}:
        succeeded(alter_group(wire, group, wanted))
        wait_for(
            f"{group}'s settings", lambda: wanted.items() <= group_configs(wire, group).items()
        )


def commit_offsets(wire: Connection, group: str, topic: str, offsets: Mapping[int, int]) -> None:
    """Commits as a consumer outside any generation does."""
    wait_for_coordinator(wire, group)
    partitions = [{"partition_index": p, "committed_offset": o} for p, o in offsets.items()]
    topics = [{"name": topic, "partitions": partitions}]
    for result in wire.call("OffsetCommit", 8, group_id=group, topics=topics).topics[0].partitions:
        succeeded(result)


def committed_offsets(wire: Connection, group: str, topic: str) -> dict[int, int]:
    wait_for_coordinator(wire, group)
    reply = succeeded(wire.call("OffsetFetch", 7, group_id=group, topics=None))
    results = [p for t in reply.topics if t.name == topic for p in t.partitions]
    return {result.partition_index: result.committed_offset for result in results}


def describe_group(wire: Connection, group: str) -> Message:
    wait_for_coordinator(wire, group)
    return succeeded(wire.call("DescribeGroups", 5, groups=[group]).groups[0])


def wait_for_transaction_coordinator(wire: Connection, transactional_id: str) -> None:
    def is_ready() -> bool:
        if wire.call("FindCoordinator", 3, key=transactional_id, key_type=1).error_code:
            return False
        return not wire.call("ListTransactions", 0).error_code and (
            wire.call("DescribeTransactions", 0, transactional_ids=[transactional_id])
            .transaction_states[0]
            .error_code
            not in COORDINATOR_NOT_READY
        )

    wait_for(f"the coordinator of {transactional_id}", is_ready)
