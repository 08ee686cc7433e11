"""Rolling upgrades and rollbacks. A node that is kept to format 1 is the earlier release."""

import itertools

import pytest
from confluent_kafka import Producer

from cluster.steps import BRISK
from harness import calls
from harness.batches import Record
from harness.clients import JAVA
from harness.commands import Klamm
from harness.pipelines import RECONNECT_SOON, Feeder
from harness.waiting import wait_for

pytestmark = pytest.mark.klamm_only

LIMIT = "klamm.cluster.format.max"
OLD, NEW = 1, None
TOPIC_RESOURCE = 2
SNAPSHOT = "metadata/snapshot"
LACKS = "has format 2, which this node lacks: run a newer Klamm"


def swap(cluster, node, release):
    node.stop()
    node.settings[LIMIT] = release
    cluster.start().wait_until_in_sync()


def versions(klamm):
    """The cluster's format, and each node's newest."""
    shown = klamm.json("cluster", "versions")
    return shown["format"], [
        it["newest_format"] if it["is_up"] else "down" for it in shown["nodes"]
    ]


def format_of(snapshot):
    return int.from_bytes(snapshot[8:12])


def stored_formats(cluster):
    """Changes the metadata until every node has written a new snapshot."""
    paths, rounds = [node.data / SNAPSHOT for node in cluster], itertools.count(2)

    def snapshots():
        return [path.read_bytes() if path.exists() else None for path in paths]

    def have_changed():
        long_value = ",".join(f"{n}:1" for n in range(4000)) + f",0:{next(rounds)}"
        configs = [{"name": "leader.replication.throttled.replicas", "value": long_value}]
        resource = {"resource_type": TOPIC_RESOURCE, "resource_name": "ballast", "configs": configs}
        reply = cluster.call("IncrementalAlterConfigs", 1, resources=[resource])
        calls.succeeded(reply.responses[0])
        return all(now != then for now, then in zip(snapshots(), before, strict=True))

    before = snapshots()
    wait_for("new snapshots", have_changed)
    return {format_of(it) for it in snapshots()}


def test_clients_notice_neither_an_upgrade_nor_a_rollback(start_cluster):
    cluster = start_cluster(BRISK | {LIMIT: OLD, "min.insync.replicas": 2}, brokers=1)
    for topic, partitions in [("orders", 4), ("ledger", 4), ("ballast", 1)]:
        cluster.create_topic(topic, partitions)
    klamm, committed = Klamm(cluster[1]), []
    clerk = Producer(
        {"bootstrap.servers": cluster.address, "transactional.id": "clerk"} | RECONNECT_SOON
    )
    clerk.init_transactions(60)

    def roll(release):
        """A transaction is open across each restart, and each node passes on a change after it."""
        for node in cluster:
            clerk.begin_transaction()
            for partition in range(4):
                committed.append(b"%d" % len(committed))
                clerk.produce("ledger", committed[-1], partition=partition)
            assert clerk.flush(60) == 0
            swap(cluster, node, release)
            clerk.commit_transaction(60)
            for via in cluster:
                Klamm(via)("cluster", "log-level", "info" if via.id % 2 else "default")
            consumer.wait_for_lines(len(feeder.written) + 20)
            yield versions(klamm)

    with (
        Feeder(cluster, "orders", lambda n: Record(b"%d" % n, b"%d" % n)) as feeder,
        JAVA.consume(cluster, "orders", "billing") as consumer,
    ):
        consumer.wait_for_lines(1)
        assert list(roll(NEW)) == [(1, [2] * n + [1] * (4 - n)) for n in range(1, 5)]
        assert stored_formats(cluster) == {1}
        assert list(roll(OLD)) == [(1, [1] * n + [2] * (4 - n)) for n in range(1, 5)]
        assert list(roll(NEW))[-1] == (1, [2, 2, 2, 2])
        assert "moved from format 1 to format 2" in klamm("cluster", "finalize")
        assert stored_formats(cluster) == {2}

        # It gets the new kind of snapshot from the leader.
        cluster[2].stop()
        cluster[2].wipe()
        cluster.start().wait_until_in_sync()
        assert format_of((cluster[2].data / SNAPSHOT).read_bytes()) == 2
        written = feeder.finish()
        consumer.wait_for_lines(len(written))
        consumer.finish()

    assert sorted(int(it["value"]) for it in consumer.records) == list(range(len(written)))
    assert versions(klamm) == (2, [2, 2, 2, 2])
    ledger = klamm("consume", "ledger", "--from-beginning", "--until-end", "--read-committed")
    assert sorted(ledger.encode().split()) == sorted(committed)


def test_finalizing_needs_every_node_and_ends_the_way_back(start_cluster):
    limits = {3: {"environment": {"KAFKA_KLAMM_CLUSTER_FORMAT_MAX": "1"}}}
    cluster = start_cluster(BRISK, size=2, controllers=1, place=lambda node: limits.get(node, {}))
    klamm, controller = Klamm(cluster[1]), cluster[3]
    # A new cluster takes the format that all its founders have.
    assert versions(klamm) == (1, [2, 2, 1])
    assert "finalize" not in klamm("cluster", "versions")
    assert "Node 3 lacks format 2: upgrade it first" in klamm.error("cluster", "finalize")

    controller.environment = {}
    controller.restart()
    assert "run `klamm cluster finalize`" in klamm("cluster", "versions")
    broker = cluster.add()
    broker.start().stop()
    assert versions(klamm) == (1, [2, 2, 2, "down"])
    assert "Node 4 is down" in klamm.error("cluster", "finalize")
    klamm("cluster", "forget", 4)
    assert klamm.json("cluster", "finalize")["format"] == 2
    assert klamm("cluster", "finalize").endswith("The cluster has format 2.\n")

    cluster.wait_for_voters({1, 2, 3})
    controller.stop()
    for node, where in [(controller, "metadata/log"), (broker, "the cluster")]:
        node.settings[LIMIT] = OLD
        with pytest.raises(RuntimeError, match=f"{where} {LACKS}"):
            node.start()
        node.settings[LIMIT] = NEW
        node.start()
    assert versions(klamm) == (2, [2, 2, 2, 2])


def test_a_new_node_needs_no_finalizing(broker):
    assert versions(Klamm(broker)) == (2, [2])
