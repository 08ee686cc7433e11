"""What the scenarios share."""

from collections.abc import Sequence

from harness import calls
from harness.batches import Record, build_batch
from harness.broker import Broker
from harness.cluster import PREFERRED, Cluster, Partition
from harness.codec import Message
from harness.peers import kafka_tool
from harness.processes import run
from harness.replicas import stored_batches
from harness.waiting import WaitedInVainError, wait_for

NOT_LEADER_OR_FOLLOWER, REQUEST_TIMED_OUT, NOT_ENOUGH_REPLICAS = 6, 7, 19

# Kafka notices a death as soon as Klamm does, and leaders move only when a test makes them.
BRISK = {
    "broker.session.timeout.ms": 2000,
    "broker.heartbeat.interval.ms": 200,
    "auto.leader.rebalance.enable": "false",
}
# No node is missed while a test runs.
PATIENT = BRISK | {"broker.session.timeout.ms": 600_000, "replica.lag.time.max.ms": 600_000}


def write(cluster: Cluster, topic: str, *records: Record | bytes, index: int = 0) -> None:
    """A batch for each record, with acks=all."""
    with cluster.leader(topic, index).connect() as wire:
        for record in records:
            calls.produce(wire, topic, [record], index)


def attempt(
    node: Broker, topic: str, value: bytes, acks: int = -1, timeout_ms: int = 500
) -> Message:
    """Returns the whole reply, error or not."""
    data = [{"name": topic, "partition_data": [{"records": build_batch([value])}]}]
    with node.connect() as wire:
        return wire.call("Produce", 11, acks=acks, timeout_ms=timeout_ms, topic_data=data)


def error_of(reply: Message) -> int:
    return int(reply.responses[0].partition_responses[0].error_code)


def read(cluster: Cluster, topic: str, index: int = 0) -> list[bytes | None]:
    with cluster.leader(topic, index).connect() as wire:
        return [record.value for record in calls.read_records(wire, topic, index)]


def described(cluster: Cluster, topic: str) -> Message:
    with cluster.connect() as wire:
        return calls.describe_topic(wire, topic)


def on_disk(cluster: Cluster, node: int, topic: str) -> list[bytes | None]:
    batches = stored_batches(cluster[node], described(cluster, topic))
    return [record.value for batch in batches for record in batch.records]


def wait_for_in_sync(cluster: Cluster, topic: str, nodes: set[int]) -> Partition:
    return cluster.wait_for_partition(topic, f"to be on {nodes}", lambda p: p.in_sync == nodes)


def wait_for_leader(cluster: Cluster, topic: str, node: int | None) -> Partition:
    return cluster.wait_for_partition(topic, f"to be led by {node}", lambda p: p.leader == node)


def prefer(cluster: Cluster, topic: str, replicas: Sequence[int]) -> None:
    """Reorders the replicas, and has the first of them lead."""
    assert cluster.reassign(topic, 0, replicas) == 0
    cluster.wait_for_partition(topic, "to be reordered", lambda p: p.replicas == list(replicas))
    cluster.elect(PREFERRED, topic)
    wait_for_leader(cluster, topic, replicas[0])


def wait_for_samples(node: Broker, **expected: float) -> None:
    """Names lack their `klamm_`."""

    def samples() -> dict[str, float]:
        metrics = node.metrics()
        return {name: metrics[f"klamm_{name}"] for name in expected}

    try:
        wait_for("metrics", lambda: samples() == expected, timeout=30)
    except WaitedInVainError:
        raise AssertionError(f"node {node.id} has {samples()}, not {expected}") from None


def tool(cluster: Cluster, name: str, *arguments: object) -> str:
    server = cluster.live_brokers[-1].address
    return run(kafka_tool(name, "--bootstrap-server", server, *arguments)).stdout
