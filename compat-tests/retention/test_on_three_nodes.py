"""Each kind of retention through failovers, rebuilt replicas and restarts."""

import pytest

from cluster.steps import BRISK, prefer, read, wait_for_in_sync, write
from harness import calls
from harness.cluster import Cluster
from retention import steps
from retention.steps import ACKED, HASTY, MEMORY, is_on_disk, now_ms, offset_at, secret

pytestmark = pytest.mark.klamm_only

HOUR_MS = 3_600_000


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with Cluster("klamm", tmp_path_factory.mktemp("three"), BRISK | HASTY) as own:
        yield own


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.start().wait_until_in_sync()
    return shared_cluster


def test_a_rebuilt_replica_knows_when_its_records_were_appended(cluster, name):
    old, new = secret(), secret()
    cluster.create_topic(name, [[1, 2, 3]], {"klamm.ttl.ms": HOUR_MS})
    write(cluster, name, old)
    old_ms = now_ms()
    steps.wait_until(old_ms + 3_000)
    write(cluster, name, new)
    cluster[2].wipe()
    cluster.start().wait_until_in_sync()
    cluster[2].restart(kill=True)
    cluster.wait_until_in_sync()
    cluster[1].kill()
    assert cluster.leader(name).id == 2

    with cluster.connect(2) as wire:
        assert steps.fetched(wire, name) == [old, new]
        calls.succeeded(steps.alter(wire, name, "klamm.ttl.ms", now_ms() - old_ms))
        assert steps.fetched(wire, name) == [new]
        calls.succeeded(steps.alter(wire, name, "klamm.ttl.ms", 1))
    cluster.start()
    for value in (old, new):
        steps.wait_until_off_disk(cluster, value)


def test_acknowledged_records_leave_every_disk_whoever_leads_and_coordinates(cluster, name):
    written = [secret() for _ in range(3)]
    cluster.create_topic(name, [[1, 2, 3]], ACKED)
    groups = {cluster.coordinator(group).id: group for group in (f"g{n}" for n in range(9))}

    def commit(group, offset):
        with cluster.coordinator(group).connect() as wire:
            calls.commit_offsets(wire, group, name, {0: offset})

    slow = groups.pop(max(groups))
    commit(slow, 1)
    commit("fast", 3)
    write(cluster, name, *written)
    steps.wait_until_off_disk(cluster, written[0])

    cluster[1].kill()
    assert read(cluster, name) == written[1:]
    commit(slow, 2)
    cluster.start()
    steps.wait_until_off_disk(cluster, written[1])
    assert all(is_on_disk(node, written[2]) for node in cluster)


def test_a_coordinator_that_cannot_be_reached_holds_the_log(start_cluster):
    cluster = start_cluster(BRISK | HASTY | {"offsets.topic.replication.factor": 1})
    cluster.create_topic("jobs", [[1, 2]], ACKED)
    groups = {cluster.coordinator(group).id: group for group in (f"g{n}" for n in range(9))}
    for node, offset in ((3, 1), (1, 2)):
        with cluster.connect(node) as wire:
            calls.commit_offsets(wire, groups[node], "jobs", {0: offset})
    cluster[3].kill()
    write(cluster, "jobs", b"passed by both", b"passed by one")
    cluster.wait_for_partition(
        "jobs", "to outlast node 3", lambda _: 3 not in cluster.listed_brokers()
    )
    steps.wait_until(now_ms() + 20 * HASTY["klamm.trim.interval.ms"])

    with cluster.connect(1) as wire:
        assert offset_at(wire, "jobs") == 0
        cluster.start()
        steps.wait_for_start(wire, "jobs", 1)


def test_a_memory_topic_outlasts_each_node_in_turn_and_its_offsets_all_at_once(cluster, name):
    written = [secret()]
    cluster.create_topic(name, [[1, 2, 3]], MEMORY | {"min.insync.replicas": 2})
    write(cluster, name, *written)
    for node, kill in ((1, True), (2, False), (3, True)):
        prefer(cluster, name, [node, *({1, 2, 3} - {node})])
        cluster[node].restart(kill=kill)
        written.append(secret())
        write(cluster, name, written[-1])
        wait_for_in_sync(cluster, name, {1, 2, 3})
    with cluster.leader(name).connect() as wire:
        assert [(it.offset, it.value) for it in calls.read_records(wire, name)] == [
            *enumerate(written)
        ]
    assert not any(is_on_disk(node, written[-1]) for node in cluster)

    cluster.kill()
    cluster.start()
    wait_for_in_sync(cluster, name, {1, 2, 3})
    with cluster.leader(name).connect() as wire:
        assert calls.produce(wire, name, [b"after"]) >= len(written)
    cluster.leader(name).kill()
    assert read(cluster, name) == [b"after"]
