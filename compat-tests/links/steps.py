"""What the tests of links do to either side, and how they compare the two."""

import itertools
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from harness import calls, transactions
from harness.batches import Record, build_batch
from harness.broker import Broker
from harness.cluster import Cluster
from harness.codec import Message
from harness.waiting import WaitedInVainError, wait_for
from harness.wire import Connection
from links.link import Link

Side = Broker | Cluster

# A mirror that compacted itself could not be compared with its source.
DESTINATION = {"klamm.link.sync.interval.ms": 100, "log.cleaner.backoff.ms": 3_600_000}
POLICY_VIOLATION = 44
TOPIC_RESOURCE, DELETE_CONFIG = 2, 1
LEADER_EPOCH_BYTES = slice(12, 16)

_witnesses = itertools.count(1)


def connect(side: Side, topic: str, partition: int = 0) -> Connection:
    """To the partition's leader."""
    return (side.leader(topic, partition) if isinstance(side, Cluster) else side).connect()


def create(
    node: Broker, topic: str, partitions: int = 1, configs: Mapping[str, object] | None = None
) -> None:
    with node.connect() as wire:
        calls.create_topic(wire, topic, partitions, configs)


def delete(node: Broker, topic: str) -> None:
    with node.connect() as wire:
        reply = wire.call("DeleteTopics", 5, topic_names=[topic], timeout_ms=30_000)
        calls.succeeded(reply.responses[0])


def grow(node: Broker, topic: str, partitions: int) -> int:
    """Returns the error code."""
    topics = [{"name": topic, "count": partitions, "assignments": None}]
    with node.connect() as wire:
        (result,) = wire.call("CreatePartitions", 2, topics=topics, timeout_ms=30_000).results
        if not result.error_code:
            calls.wait_until_led(wire, topic, partitions)
    return int(result.error_code)


def trim(node: Broker, topic: str, offset: int, partition: int = 0) -> None:
    topics = [{"name": topic, "partitions": [{"partition_index": partition, "offset": offset}]}]
    with node.connect() as wire:
        reply = wire.call("DeleteRecords", 2, topics=topics, timeout_ms=30_000)
    calls.succeeded(reply.topics[0].partitions[0])


def configure(node: Broker, topic: str, configs: Mapping[str, object]) -> None:
    """None removes a key."""
    changes = [
        {"name": key, "value": str(value), "config_operation": DELETE_CONFIG * (value is None)}
        for key, value in configs.items()
    ]
    resource = {"resource_type": TOPIC_RESOURCE, "resource_name": topic, "configs": changes}
    with node.connect() as wire:
        calls.succeeded(wire.call("IncrementalAlterConfigs", 1, resources=[resource]).responses[0])


def settings(node: Broker, topic: str) -> dict[str, str]:
    resource = {"resource_type": TOPIC_RESOURCE, "resource_name": topic, "configuration_keys": None}
    with node.connect() as wire:
        (result,) = wire.call("DescribeConfigs", 4, resources=[resource]).results
    return {config.name: config.value for config in calls.succeeded(result).configs}


def topics(node: Broker) -> dict[str, int]:
    """The number of partitions of each topic but the internal ones."""
    with node.connect() as wire:
        listed = wire.call("Metadata", 1, topics=None).topics
    return {topic.name: len(topic.partitions) for topic in listed if not topic.is_internal}


def write(side: Side, topic: str, *records: Record | bytes, partition: int = 0) -> int:
    """A batch for each record. Returns the first one's offset."""
    served_end(side, topic, partition)
    with connect(side, topic, partition) as wire:
        return min(calls.produce(wire, topic, [record], partition) for record in records)


def fill(side: Side, topic: str, batches: int, batch_bytes: int = 20_000) -> None:
    write(side, topic, *(os.urandom(batch_bytes) for _ in range(batches)))


def attempt(side: Side, topic: str, value: bytes = b"local", **header: int) -> tuple[int, int]:
    """The error code and the offset that a batch of one record gets."""
    served_end(side, topic)
    with connect(side, topic) as wire:
        result = calls.produce_raw(
            wire, topic, build_batch([value], "none", payload=None, **header)
        )
    return result.error_code, result.base_offset


def offset(side: Side, topic: str, partition: int = 0, at: int = calls.LATEST) -> int:
    """-1 while the partition is not served."""
    with connect(side, topic, partition) as wire:
        (result,) = calls.list_offsets(wire, topic, [partition], at)
    return -1 if result.error_code else int(result.offset)


def served_end(side: Side, topic: str, partition: int = 0) -> int:
    """Waits for the partition, as after a restart."""
    what = f"{topic}-{partition} to be served"
    wait_for(what, lambda: offset(side, topic, partition) >= 0, 30, interval=0.01)
    return offset(side, topic, partition)


def start(side: Side, topic: str, partition: int = 0) -> int:
    return offset(side, topic, partition, calls.EARLIEST)


def batches(side: Side, topic: str, partition: int = 0) -> list[Message]:
    served_end(side, topic, partition)
    with connect(side, topic, partition) as wire:
        return calls.read_batches(wire, topic, partition)


def records(side: Side, topic: str, partition: int = 0) -> list[Record]:
    return [record for batch in batches(side, topic, partition) for record in batch.records]


def values(side: Side, topic: str, partition: int = 0) -> list[bytes | None]:
    return [record.value for record in records(side, topic, partition)]


def committed_values(side: Side, topic: str = "orders", partition: int = 0) -> list[bytes | None]:
    served_end(side, topic, partition)
    with connect(side, topic, partition) as wire:
        return [record.value for record in transactions.read_committed(wire, topic, partition)]


def wait_for_end(side: Side, topic: str, end: int, partition: int = 0) -> None:
    def has_reached() -> bool:
        return offset(side, topic, partition) >= end

    wait_for(f"{topic}-{partition} to reach {end}", has_reached, 30, interval=0.01)
    assert offset(side, topic, partition) == end


def wait_for_growth(side: Side, topic: str, partition: int = 0) -> None:
    end = served_end(side, topic, partition)
    wait_for(f"{topic} to grow", lambda: offset(side, topic, partition) > end, 30, interval=0.01)


def _but_for_the_epoch(batch: Message) -> tuple[int, bytes]:
    raw = bytearray(batch.raw)
    del raw[LEADER_EPOCH_BYTES]
    return batch.base_offset, bytes(raw)


def assert_mirrored(
    source: Side, destination: Side, topic: str = "orders", partitions: int = 1, named: str = ""
) -> None:
    """Waits until the mirror ends where its source does, and compares every byte."""
    for index in range(partitions):
        wait_for_end(destination, named or topic, served_end(source, topic, index), index)
        theirs = list(map(_but_for_the_epoch, batches(source, topic, index)))
        ours = list(map(_but_for_the_epoch, batches(destination, named or topic, index)))
        assert theirs, f"{topic}-{index} has nothing to compare"
        assert [base for base, _ in ours] == [base for base, _ in theirs]
        assert [mine[0] for mine, other in zip(ours, theirs, strict=True) if mine != other] == []


def mirror(source: Broker, destination: Broker, *written: bytes, via: str = "") -> Link:
    """The link `old`, which has copied the new topic `orders` with these records."""
    create(source, "orders")
    write(source, "orders", *written)
    link = Link(destination).create(via or source.address)
    wait_for_end(destination, "orders", len(written))
    return link


def committed(node: Broker, group: str, topic: str = "orders") -> dict[int, int]:
    with node.connect() as wire:
        return calls.committed_offsets(wire, group, topic)


def commit(node: Broker, group: str, offsets: Mapping[int, int], topic: str = "orders") -> None:
    with node.connect() as wire:
        calls.commit_offsets(wire, group, topic, offsets)


def wait_for_commit(
    node: Broker, group: str, offsets: Mapping[int, int], topic: str = "orders"
) -> None:
    try:
        wait_for("a commit", lambda: committed(node, group, topic) == offsets, 30, interval=0.02)
    except WaitedInVainError:
        raise AssertionError(
            f"{group} has {committed(node, group, topic)}, not {offsets}"
        ) from None


def groups(node: Broker) -> set[str]:
    with node.connect() as wire:
        return {group.group_id for group in wire.call("ListGroups", 3).groups}


def witness_syncing(source: Broker, destination: Broker, topic: str = "orders") -> None:
    """Returns once a whole interval's work has been done since the call."""
    for _ in range(2):
        commit(source, group := f"witness-{next(_witnesses)}", {0: 1}, topic)
        wait_for_commit(destination, group, {0: 1}, topic)


def back_up(node: Broker) -> Path:
    """Copies the disk, with a restart."""
    node.stop()
    copy = Path(shutil.copytree(node.data, tempfile.mkdtemp(dir=node.folder), dirs_exist_ok=True))
    node.start()
    return copy


def restore(node: Broker, backup: Path) -> None:
    """Cuts every log back to what it was, with a restart."""
    node.wipe()
    shutil.copytree(backup, node.data)
    node.start()
