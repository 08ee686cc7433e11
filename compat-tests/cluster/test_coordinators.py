"""Coordinators fail over with their partitions, and any broker takes an admin request."""

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from cluster.steps import BRISK, read
from harness import calls
from harness.batches import build_batch
from harness.cluster import TRANSACTION
from harness.members import Member, stabilize
from harness.pipelines import RECONNECT_SOON
from harness.waiting import wait_for

TOPIC_RESOURCE = 2


def test_a_group_keeps_its_members_and_offsets_when_its_coordinator_dies(start_cluster):
    cluster = start_cluster(BRISK)
    cluster.create_topic("orders")
    old = cluster.coordinator("billing")
    with old.connect() as wire:
        member = Member(wire, "billing")
        stabilize(member)
        assert member.commit("orders", 7) == 0

    old.kill()

    with cluster.coordinator("billing").connect() as member.wire:
        if cluster.kind == "kafka":
            # Its new coordinator shows older offsets until its high watermark has caught up.
            wait_for(
                "the commit", lambda: calls.committed_offsets(member.wire, "billing", "orders")
            )
        assert calls.committed_offsets(member.wire, "billing", "orders") == {0: 7}
        assert (member.heartbeat(), member.commit("orders", 8)) == (0, 0)
        (described,) = calls.describe_group(member.wire, "billing").members
        assert (described.member_id, described.member_assignment) == (member.id, b"\0")


@pytest.mark.parametrize("outcome", ["commits", "is taken over"])
def test_an_open_transaction_outlives_its_coordinator(start_cluster, outcome):
    cluster = start_cluster(BRISK)
    cluster.create_topic("orders", [[1, 2, 3], [2, 3, 1], [3, 1, 2]])
    connection = {"bootstrap.servers": cluster.address, **RECONNECT_SOON}

    def begin(value, offset):
        producer = Producer(connection | {"transactional.id": "teller"})
        producer.init_transactions(60)
        producer.begin_transaction()
        for index in range(3):
            producer.produce("orders", value, partition=index)
        offsets = [TopicPartition("orders", 0, offset)]
        producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata(), 60)
        assert producer.flush(60) == 0
        return producer

    with Consumer(connection | {"group.id": "billing", "enable.auto.commit": False}) as consumer:
        first = begin(b"first", 1)

        cluster.coordinator("teller", TRANSACTION).kill()
        (first if outcome == "commits" else begin(b"second", 2)).commit_transaction(60)

        value, offset = (b"first", 1) if outcome == "commits" else (b"second", 2)
        assert consumer.committed([TopicPartition("orders", 0)], 60)[0].offset == offset
        consumer.assign([TopicPartition("orders", index, OFFSET_BEGINNING) for index in range(3)])
        found = [(it.partition(), it.value()) for it in consumer.consume(3, 60)]
    assert sorted(found) == [(index, value) for index in range(3)]


def test_a_new_leader_knows_a_batch_that_is_sent_again(start_cluster):
    cluster = start_cluster(BRISK, size=1, brokers=1)
    cluster.create_topic("orders", [[2, 1]])
    batch = build_batch(
        [b"once"], producer_id=producer_id(cluster, 1), producer_epoch=0, base_sequence=0
    )
    with cluster.connect(2) as wire:
        calls.succeeded(calls.produce_raw(wire, "orders", batch))

    cluster[2].kill()

    with cluster.leader("orders").connect() as wire:
        assert calls.succeeded(calls.produce_raw(wire, "orders", batch)).base_offset == 0
    assert read(cluster, "orders") == [b"once"]


def producer_id(cluster, via):
    def granted():
        reply = cluster.call("InitProducerId", 4, via, transactional_id=None)
        return None if reply.error_code in calls.COORDINATOR_NOT_READY else calls.succeeded(reply)

    return wait_for("a producer id", granted).producer_id


def test_every_broker_takes_admin_requests(start_cluster):
    cluster = start_cluster(BRISK, brokers=1)

    def widths(topic):
        return {sum(name == topic for name, _ in cluster.partitions(it)) for it in cluster.nodes}

    def retentions(resource):
        asked = [resource | {"configuration_keys": ["retention.ms"]}]
        replies = [cluster.call("DescribeConfigs", 4, it, resources=asked) for it in cluster.nodes]
        return {reply.results[0].configs[0].value for reply in replies}

    def administer(wire, topic):
        new = {"name": topic, "num_partitions": 1, "replication_factor": 3}
        calls.succeeded(wire.call("CreateTopics", 5, topics=[new], timeout_ms=30_000).topics[0])
        wider = [{"name": topic, "count": 2, "assignments": None}]
        calls.succeeded(
            wire.call("CreatePartitions", 3, topics=wider, timeout_ms=30_000).results[0]
        )
        wait_for("two partitions everywhere", lambda: widths(topic) == {2})
        resource = {"resource_type": TOPIC_RESOURCE, "resource_name": topic}
        change = [resource | {"configs": [{"name": "retention.ms", "value": "12345"}]}]
        calls.succeeded(wire.call("IncrementalAlterConfigs", 1, resources=change).responses[0])
        wait_for("the setting everywhere", lambda: retentions(resource) == {"12345"})
        reply = wire.call("DeleteTopics", 5, topic_names=[topic], timeout_ms=30_000)
        calls.succeeded(reply.responses[0])
        wait_for("the topic to go everywhere", lambda: widths(topic) == {0})

    for node in cluster:
        with node.connect() as wire:
            administer(wire, f"through-{node.id}")
    assert len({producer_id(cluster, node.id) for node in cluster for _ in range(2)}) == 8
