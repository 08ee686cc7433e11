"""Works for three nodes with replication factor 3. Each has a cluster of its own."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from harness import calls
from harness.broker import Broker
from harness.cluster import PREFERRED, Cluster
from harness.routing import RoutingConnection
from harness.waiting import wait_for

from .loads import Generator, Shape, measure
from .probes import Figures, Load, Results, memory_mib
from .works import SYNCED

# Each is stored three times.
RECORDS = 300_000
# Kafka refuses to make 10,000 partitions at once.
PARTITIONS_AT_ONCE = 5000
SECONDS_BEFORE_A_KILL = 5
PATIENCE_SECONDS = 600


def new_topic(cluster: Cluster, name: str, partitions: int, configs: Mapping[str, str]) -> str:
    with RoutingConnection(cluster) as wire:
        width = min(partitions, PARTITIONS_AT_ONCE)
        calls.create_topic(wire, name, width, configs, PATIENCE_SECONDS)
        while width < partitions:
            width = min(partitions, width + PARTITIONS_AT_ONCE)
            wider = [{"name": name, "count": width, "assignments": None}]
            reply = wire.call("CreatePartitions", 3, topics=wider, timeout_ms=60_000)
            calls.succeeded(reply.results[0])
            calls.wait_until_led(wire, name, width, PATIENCE_SECONDS)
    cluster.wait_until_in_sync(PATIENCE_SECONDS)
    return name


def elections(cluster: Cluster) -> int:
    """A count that rises with each change of a partition's leader, or of the quorum's."""
    epochs = [partition.leader_epoch for partition in cluster.partitions().values()]
    return sum(epochs) + int(cluster.quorum().leader_epoch)


def produce(cluster: Cluster, generators: Sequence[Generator]) -> Results:
    pids = [node.pid for node in cluster]
    unsynced = {"klamm.durability": "os"} if cluster.kind == "klamm" else {}
    plain = new_topic(cluster, "plain", 12, unsynced)
    synced = new_topic(cluster, "synced", 12, SYNCED[cluster.kind])
    before = elections(cluster)

    def run(generator: Generator, topic: str, records: int) -> Figures:
        shape = Shape(records=records)
        return measure(
            pids, generator, shape, lambda: generator.produce(cluster.address, topic, shape)
        )

    for generator in generators:
        run(generator, plain, RECORDS)
    for generator in generators:
        yield f"{generator.name}-cluster", run(generator, plain, RECORDS)
    yield "cluster", {"memory": sum(memory_mib(pid, "VmHWM") for pid in pids)}
    records = RECORDS if cluster.kind == "klamm" else RECORDS // 10
    yield f"{generators[0].name}-cluster-sync", run(generators[0], synced, records)
    yield "cluster", {"changes": elections(cluster) - before}


def fail_over(partitions: int, cluster: Cluster, load: Load) -> Results:
    topic = new_topic(cluster, "orders", partitions, {})

    def run(victim: Broker | None) -> float:
        os.sync()
        # The default buffer fills during an outage, or with a batch for each of many partitions.
        settings = ["buffer.memory=500000000", *([f"victim={victim.pid}"] if victim else [])]
        result = load.run("outage", cluster.address, topic, 0, SECONDS_BEFORE_A_KILL, *settings)
        if victim:
            victim.kill()
        return result["seconds"]

    def leads(node: Broker) -> bool:
        cluster.elect(PREFERRED, topic, range(12))
        return any(partition.leader == node.id for partition in cluster.partitions().values())

    before = elections(cluster)
    run(None)
    figures: Figures = {"changes": elections(cluster) - before}
    controller = cluster.quorum_leader()
    figures["broker"] = run(next(it for it in cluster if it is not controller and leads(it)))
    cluster.start().wait_until_in_sync(PATIENCE_SECONDS)
    wait_for("the controller to lead a partition", lambda: leads(cluster.quorum_leader()))
    figures["controller"] = run(cluster.quorum_leader())
    yield f"failover-{partitions}", figures


FAILOVERS: dict[str, Callable[[Cluster, Load], Results]] = {
    "failover": partial(fail_over, 12),
    "failover-wide": partial(fail_over, 10_000),
}
# On two cores, the client fails against Kafka under this load before any node is killed.
KLAMM_ONLY = {"failover-wide"}
