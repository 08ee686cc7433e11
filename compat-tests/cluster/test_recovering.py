"""States that a cluster has to find its own way out of."""

import time

import pytest

from cluster.steps import (
    BRISK,
    NOT_ENOUGH_REPLICAS,
    error_of,
    on_disk,
    read,
    wait_for_in_sync,
    write,
)
from harness.batches import build_batch
from harness.cluster import COMBINED, TRANSACTION
from harness.transactions import Transactor
from harness.waiting import wait_for

pytestmark = pytest.mark.klamm_only


def test_a_damaged_replica_is_copied_afresh_though_too_few_are_in_sync_without_it(start_cluster):
    cluster = start_cluster(BRISK, size=1, brokers=1)
    cluster.create_topic("orders", [[2, 1]], {"min.insync.replicas": 2})
    write(cluster, "orders", b"first")
    cluster[2].stop()
    (segment,) = cluster[2].data.glob("logs/topics/*/*.log")
    segment.unlink()

    cluster.start()
    wait_for_in_sync(cluster, "orders", {1, 2})
    write(cluster, "orders", b"second")
    assert on_disk(cluster, 2, "orders") == [b"first", b"second"]


def test_a_broker_that_returns_as_a_controller_is_reached_there_and_votes(start_cluster):
    cluster = start_cluster(BRISK, size=2, brokers=1)
    node = cluster[3]
    node.stop()
    listeners = f"PLAINTEXT://{node.address},CONTROLLER://{node.controller_address}"
    node.settings |= {"process.roles": COMBINED, "listeners": listeners}
    cluster.list_voters()

    cluster.start()
    cluster.wait_for_voters({1, 2, 3})


def test_a_coordinator_that_cannot_commit_waits_and_then_aborts_what_timed_out(start_cluster):
    cluster = start_cluster(BRISK, size=0, brokers=2, controllers=1)
    own = cluster.coordinator("slow", TRANSACTION)
    (other,) = (node for node in cluster.brokers if node is not own)
    cluster.create_topic("orders", [[own.id]])
    cluster.wait_until_in_sync()
    with own.connect() as wire:
        assert (
            Transactor(wire, "slow", is_implicit=False, timeout_ms=1500).send("orders", b"a") == 0
        )
    other.stop()

    def attempts():
        return own.log.read_text().count("aborting a transaction")

    wait_for("a first attempt", attempts)
    began = time.monotonic()
    wait_for("a third attempt", lambda: attempts() >= 3)
    assert attempts() <= 3 + time.monotonic() - began
    cluster.start()

    def stable_offset():
        metrics = own.metrics()
        return [v for k, v in metrics.items() if "last_stable" in k and '"orders"' in k]

    wait_for("the marker", lambda: stable_offset() == [2])


def test_a_producers_second_batch_does_not_overtake_a_refused_first(start_cluster):
    cluster = start_cluster(BRISK, size=1, brokers=1)
    cluster.create_topic("orders", [[1, 2]], {"min.insync.replicas": 2})
    cluster[2].stop()
    stamp = {"producer_id": 7, "producer_epoch": 0}
    first, second = (build_batch([b"%d" % n], **stamp, base_sequence=n) for n in range(2))

    with cluster[1].connect() as wire:

        def send_both(acks_of_first):
            for batch, acks in (first, acks_of_first), (second, 1):
                data = [{"name": "orders", "partition_data": [{"records": batch}]}]
                wire.send("Produce", 11, acks=acks, timeout_ms=1000, topic_data=data)
            return [error_of(wire.receive()) for _ in range(2)]

        # With acks=1, the cause of the first refusal does not hold for the second batch.
        assert send_both(-1) == [NOT_ENOUGH_REPLICAS] * 2
        assert send_both(1) == [0, 0]
    cluster.start().wait_until_in_sync()
    assert read(cluster, "orders") == [b"0", b"1"]
