"""Restarts, elections and moves with Kafka's own tools, and what the metrics show of them."""

import json

import pytest

from cluster.steps import (
    BRISK,
    PATIENT,
    described,
    on_disk,
    read,
    tool,
    wait_for_leader,
    wait_for_samples,
    write,
)
from harness import calls
from harness.batches import Record
from harness.clients import JAVA
from harness.pipelines import Feeder
from harness.replicas import stored_batches
from harness.waiting import wait_for

BULK = [bytes([number]) * 900_000 for number in range(12)]
TOPIC_RESOURCE, BROKER_RESOURCE = 2, 4


def test_a_rolling_restart_shows_clients_no_error(start_cluster, broker_kind):
    """No session of Klamm's ends here, so only a controlled shutdown can move a leader. Kafka's
    must, since a new controller makes even a broker that has stopped wait one out."""
    timing = PATIENT if broker_kind == "klamm" else BRISK
    cluster = start_cluster(timing | {"min.insync.replicas": 2})
    cluster.create_topic("orders", 6)

    def numbered(number):
        return Record(b"%d" % number, b"%d" % number)

    with (
        Feeder(cluster, "orders", numbered) as feeder,
        JAVA.consume(cluster, "orders", "billing") as consumer,
    ):
        consumer.wait_for_lines(1)
        for node in cluster:
            node.stop()
            consumer.wait_for_lines(len(feeder.written) + 50)
            assert all(node.id not in p.in_sync for p in cluster.partitions().values())
            cluster.start().wait_until_in_sync()
        written = feeder.finish()
        consumer.wait_for_lines(len(written))
        consumer.finish()

    assert sorted(int(it["value"]) for it in consumer.records) == list(range(len(written)))


@pytest.mark.parametrize("by_itself", [True, False], ids=["by itself", "through the tool"])
def test_a_preferred_leader_comes_back(start_cluster, by_itself):
    balancing = {"auto.leader.rebalance.enable": str(by_itself).lower()}
    often = {"leader.imbalance.check.interval.seconds": 1}
    cluster = start_cluster(BRISK | balancing | often, size=1, brokers=1)
    cluster.create_topic("orders", [[2, 1]])
    cluster[2].stop()
    write(cluster, "orders", b"meanwhile")

    cluster.start().wait_until_in_sync()
    if not by_itself:
        arguments = ["--election-type", "preferred", "--all-topic-partitions"]
        assert "Successfully completed" in tool(cluster, "leader-election", *arguments)

    wait_for_leader(cluster, "orders", 2)
    assert read(cluster, "orders") == [b"meanwhile"]


@pytest.fixture
def moving(start_cluster, tmp_path):
    """A cluster in which the tool has begun to move a partition too slowly ever to finish."""
    cluster = start_cluster(BRISK, size=1, brokers=2)
    cluster.create_topic("orders", [[1, 2]])
    write(cluster, "orders", *BULK)
    plan = {"version": 1, "partitions": [{"topic": "orders", "partition": 0, "replicas": [3, 2]}]}
    (tmp_path / "plan.json").write_text(json.dumps(plan))

    def reassign(*arguments):
        file = ["--reassignment-json-file", tmp_path / "plan.json"]
        return tool(cluster, "reassign-partitions", *file, *arguments)

    assert "Successfully started" in reassign("--execute", "--throttle", 1000)
    assert "still in progress" in reassign("--verify")
    return cluster, reassign


def throttles(cluster):
    """The keys that are set, on the topic and on each broker."""
    resources = [
        (1, TOPIC_RESOURCE, "orders"),
        *((n, BROKER_RESOURCE, str(n)) for n in cluster.nodes),
    ]
    found = set()
    for via, kind, name in resources:
        asked = [{"resource_type": kind, "resource_name": name, "configuration_keys": None}]
        configs = cluster.call("DescribeConfigs", 4, via, resources=asked).results[0].configs
        found |= {it.name for it in configs if "throttled" in it.name and it.config_source <= 2}
    return found


def wait_until_gone_from(cluster, node):
    topic = described(cluster, "orders")
    wait_for(f"node {node} to drop its copy", lambda: not stored_batches(cluster[node], topic))


def test_a_throttled_move_ends_once_its_throttle_is_raised(moving):
    cluster, reassign = moving
    listing = tool(cluster, "reassign-partitions", "--list")
    assert "orders-0: replicas: 3,2,1. adding: 3. removing: 1." in listing
    assert len(throttles(cluster)) == 4
    write(cluster, "orders", b"meanwhile")
    assert len(on_disk(cluster, 3, "orders")) < len(BULK)

    reassign("--execute", "--additional", "--throttle", 1_000_000_000)

    state = cluster.wait_for_partition("orders", "to move", lambda p: p.replicas == [3, 2])
    assert (state.leader, state.in_sync) == (3, {2, 3})
    assert read(cluster, "orders") == [*BULK, b"meanwhile"]
    assert "orders-0 is completed" in reassign("--verify")
    wait_for("the throttles to go", lambda: not throttles(cluster))
    wait_until_gone_from(cluster, 1)


def test_a_cancelled_move_leaves_the_partition_where_it_was(moving):
    cluster, reassign = moving
    if cluster.kind == "klamm":
        wait_for_samples(cluster[1], reassigning_partitions=1)

    assert "Successfully cancelled" in reassign("--cancel")

    state = cluster.wait_for_partition("orders", "to stay", lambda p: 3 not in p.replicas)
    assert (state.leader, state.in_sync, cluster.reassignments()) == (1, {1, 2}, set())
    assert read(cluster, "orders") == BULK
    wait_for("the throttles to go", lambda: not throttles(cluster))
    wait_until_gone_from(cluster, 3)


@pytest.mark.klamm_only
def test_the_metrics_follow_a_nodes_death_and_return(start_cluster):
    cluster = start_cluster(BRISK)
    leader = cluster.quorum_leader()
    victim, other = (node for node in cluster if node is not leader)
    cluster.create_topic("shared", [[victim.id, leader.id]], {"min.insync.replicas": 2})
    cluster.create_topic("steady", [[leader.id, victim.id, other.id]])
    cluster.create_topic("lonely", [[victim.id]])
    write(cluster, "steady", bytes(1000))
    healthy = {
        "under_replicated_partitions": 0,
        "under_min_in_sync_partitions": 0,
        "leaderless_partitions": 0,
        "offline_partitions": 0,
        'brokers{state="active"}': 3,
        'brokers{state="fenced"}': 0,
        "quorum_in_touch": 1,
        "quorum_voters": 3,
    }
    for node, led in (leader, 1), (victim, 2), (other, 0):
        own = {"led_partitions": led, "quorum_is_leader": int(node is leader)}
        wait_for_samples(node, **healthy, **own, leader_changes_total=0)
    assert other.metrics()["klamm_replicated_bytes_total"] > 1000
    before = leader.metrics()
    assert before["klamm_quorum_term"] == cluster.quorum().leader_epoch

    victim.kill()

    everywhere = {"leaderless_partitions": 1, 'brokers{state="fenced"}': 1}
    wait_for_samples(other, **everywhere, under_replicated_partitions=0)
    wait_for_samples(
        leader,
        **everywhere,
        under_replicated_partitions=2,
        under_min_in_sync_partitions=1,
        leader_changes_total=1,
        quorum_voters_in_touch=2,
    )
    cluster.start()
    wait_for_samples(leader, **healthy, quorum_voters_in_touch=3, in_sync_expands_total=2)
    assert leader.metrics()["klamm_metadata_version"] > before["klamm_metadata_version"]


@pytest.mark.klamm_only
def test_a_groups_lag_is_exported_once_wherever_its_partitions_are_led(start_cluster):
    cluster = start_cluster(BRISK)
    cluster.create_topic("orders", [[1], [2], [3]])
    for index in range(3):
        write(cluster, "orders", *[b"record"] * (index + 2), index=index)
    with cluster.coordinator("billing").connect() as wire:
        calls.commit_offsets(wire, "billing", "orders", dict.fromkeys(range(3), 1))

    def lags():
        samples = [sample for node in cluster for sample in node.metrics().items()]
        return sorted(lag for name, lag in samples if name.startswith("klamm_group_lag_records{"))

    wait_for("the lag of each partition", lambda: lags() == [1, 2, 3])
