"""What one protocol writes the other reads, and Klamm's own tools see Pulsar's subscriptions."""

import base64
import time

import pulsar
import pytest
from confluent_kafka import Consumer, Producer

from harness import calls, shares
from harness.batches import CODECS, Record, build_batch
from harness.commands import Klamm
from harness.registry import Registry, envelope, record
from harness.transactions import Transactor
from harness.waiting import wait_for
from pulsar_clients.steps import (
    PATIENCE_MS,
    TYPES,
    numbers,
    poll,
    read_topic,
    receive,
    send,
    send_all,
    subscribe,
    values,
)

pytestmark = pytest.mark.klamm_only

STORED_AS = {"NONE": "none", "LZ4": "lz4", "ZLib": "gzip", "ZSTD": "zstd", "SNAPPY": "snappy"}


@pytest.mark.parametrize("codec", STORED_AS)
def test_a_kafka_client_reads_what_a_pulsar_client_wrote(broker, wire, client, name, codec):
    calls.create_topic(wire, name, configs={"klamm.pulsar.deduplication": "true"})
    compression = getattr(pulsar.CompressionType, codec)
    producer = client.create_producer(name, compression_type=compression, batching_enabled=True)
    full = {"partition_key": "k", "properties": {"a": "b"}, "event_timestamp": 1_234}
    send_all(producer, [(b"full", full), (b"bare", {})])
    published = [it.publish_timestamp() for it in read_topic(client, name)]

    consumer = Consumer(
        {"bootstrap.servers": broker.address, "group.id": name, "auto.offset.reset": "earliest"}
    )
    consumer.subscribe([name])
    got = [wait_for("a record", lambda: consumer.poll(0.1)) for _ in range(2)]
    consumer.close()
    headers = [("a", b"b"), ("klamm-publish-time", str(published[0]).encode())]
    assert [(it.offset(), it.key(), it.value(), it.headers(), it.timestamp()[1]) for it in got] == [
        (0, b"k", b"full", headers, 1_234),
        (1, None, b"bare", None, published[1]),
    ]
    assert {it.codec for it in calls.read_batches(wire, name)} == {STORED_AS[codec]}


@pytest.mark.parametrize("codec", CODECS)
def test_a_pulsar_client_reads_what_a_kafka_client_wrote(broker, client, name, codec):
    producer = Producer({"bootstrap.servers": broker.address, "compression.type": codec})
    headers = [("text", "é".encode()), ("binary", b"\xff"), ("null", None)]
    producer.produce(name, b"v" * 500, b"key", headers=headers, timestamp=1_234)
    producer.produce(name, None, b"\xff\0")
    assert producer.flush(30) == 0

    full, bare = receive(subscribe(client, name), 2)
    assert (full.data(), full.partition_key(), full.publish_timestamp()) == (
        b"v" * 500,
        "key",
        1_234,
    )
    assert full.properties() == {"text": "é", "binary.base64": "/w==", "null": ""}
    assert (bare.has_null_value(), base64.b64decode(bare.partition_key())) == (True, b"\xff\0")
    assert [it.message_id().entry_id() for it in (full, bare)] == [0, 1]


def test_only_committed_transactions_are_delivered_and_a_reader_finds_their_end(wire, client, name):
    calls.create_topic(wire, name)
    writer = Transactor(wire, name, is_implicit=False)
    for value, commits in [(b"kept", True), (b"aborted", False)]:
        assert writer.send(name, value) == 0
        writer.finish(commits)
    assert writer.send(name, b"open") == 0

    consumer = subscribe(client, name)
    assert values(read_topic(client, name)) == values(receive(consumer, 1)) == [b"kept"]
    assert poll(consumer) is None
    writer.finish(True)
    assert values(receive(consumer, 1)) == [b"open"]


def test_a_topics_rules_hold_for_pulsars_producers(broker, wire, client, name, caplog):
    configs = {"cleanup.policy": "compact", "klamm.schema.validation": "payload"}
    calls.create_topic(wire, name, configs=configs)
    fitting = envelope(Registry(broker).register(f"{name}-value", record("n:long")), b"\2")
    producer = client.create_producer(name)
    for value, key, cause in [(fitting, None, "has no key"), (b"junk", "k", "record 0")]:
        with pytest.raises(pulsar.ChecksumError):
            producer.send(value, partition_key=key)
        assert cause in caplog.text
        caplog.clear()
    producer.send(fitting, partition_key="k")
    assert [it.value for it in calls.read_records(wire, name)] == [fitting]
    # The first subscription makes the internal topic.
    subscribe(client, name).close()
    with pytest.raises(pulsar.NotAllowedError):
        client.create_producer("__consumer_offsets")


@pytest.mark.parametrize("kind", TYPES)
def test_the_commands_and_the_metrics_show_a_subscription(broker, client, name, kind):
    klamm, labels = Klamm(broker), f'{{namespace="public/default",group="{name}"'
    consumer = subscribe(client, name, name, kind, consumer_name="ann")
    send(client, name, numbers(5))
    consumer.acknowledge(receive(consumer, 5, acknowledge=False)[0])

    def described():
        found = klamm.json("subscription", "describe", name)
        return found if found["backlog"] == 4 else None

    found = wait_for("the acknowledgement", described)
    assert (found["type"], found["state"], found["in_flight"]) == (kind, "Stable", 4)
    assert [(it["client_id"], it["assignment"]) for it in found["consumers"]] == [
        ("ann", {name: [0]})
    ]
    assert {"subscription": name, "type": kind, "state": "Stable"} in klamm.json(
        "subscription", "list"
    )
    metrics = broker.metrics()
    assert metrics[f"klamm_subscription_deliveries_total{labels}}}"] == 5
    assert [
        it for key, it in metrics.items() if key.startswith(f"klamm_group_lag_records{labels}")
    ] == [4]
    assert metrics["klamm_pulsar_consumers"] >= 1
    assert metrics['klamm_pulsar_commands_total{command="send"}'] >= 5
    assert "Pulsar-CPP" in klamm("clients")

    assert "has members" in klamm.error("subscription", "delete", name)
    consumer.close()
    klamm("subscription", "seek", name, "--to-earliest", "--all-topics")
    consumer = subscribe(client, name, name, kind)
    assert values(receive(consumer, 5)) == numbers(5)
    consumer.close()
    klamm("subscription", "delete", name)


def test_a_subscription_passes_between_the_protocols_but_serves_one_at_a_time(
    broker, wire, client, name
):
    queue = shares.Queue(wire, name)
    queue.write(numbers(4))
    consumer = subscribe(client, name, name)
    for message in receive(consumer, 4, acknowledge=False)[:2]:
        consumer.acknowledge(message)

    with broker.connect() as own:
        shares.join(own, name, "kafka", name)
        sharer = shares.Sharer(own, name, name, "kafka")
        assert sharer.poll() == []
        consumer.close()
        held = sharer.take()
        assert [it.offset for it in held] == [2, 3]
        sharer.settle(held[:1])
        with pytest.raises(pulsar.ConsumerBusy):
            subscribe(client, name, name)
        sharer.close()
        calls.succeeded(shares.heartbeat(own, name, "kafka", -1))
    assert values(receive(subscribe(client, name, name), 1)) == [b"3"]


def test_a_consumer_group_keeps_its_name(wire, client, admin, name, caplog):
    calls.create_topic(wire, name)
    calls.commit_offsets(wire, name, name, {0: 0})
    with pytest.raises(pulsar.NotAllowedError):
        subscribe(client, name, name)
    assert "ordinary Kafka consumers" in caplog.text
    assert admin("GET", f"persistent/public/default/{name}/subscriptions") == [name]


def test_a_groups_settings_hold_for_pulsars_consumers(wire, client, name):
    settings = {shares.TYPE: "shared", "share.delivery.count.limit": 2}
    queue = shares.Queue(wire, name, settings | {"klamm.pulsar.max.unacked": 1})
    queue.open_dead_letters()
    queue.write([b"poison", b"next"])
    with pytest.raises(pulsar.NotAllowedError):
        subscribe(client, name, name, "key_shared")

    consumer = subscribe(client, name, name)
    for _ in range(2):
        message = consumer.receive(PATIENCE_MS)
        assert message.data() == b"poison"
        consumer.negative_acknowledge(message)
    assert [it.value for it in queue.dead_letters(1)] == [b"poison"]
    assert values(receive(consumer, 1)) == [b"next"]


def test_a_kafka_producer_delays_a_message(wire, client, name):
    consumer, due_ms = subscribe(client, name), int(time.time() * 1000) + 700
    late = Record(b"late", headers=[("klamm-deliver-at", str(due_ms).encode())])
    calls.produce(wire, name, [late, b"soon"])
    assert values(receive(consumer, 2)) == [b"soon", b"late"]
    assert time.time() * 1000 >= due_ms


def test_a_partition_that_is_added_is_read_from_its_beginning(wire, client, name):
    latest = {"initial_position": pulsar.InitialPosition.Latest}
    subscribe(client, name, **latest).close()
    calls.succeeded(
        wire.call(
            "CreatePartitions", 2, topics=[{"name": name, "count": 2, "assignments": None}]
        ).results[0]
    )
    calls.produce(wire, name, [b"early"], 1)
    assert values(receive(subscribe(client, name, **latest), 1)) == [b"early"]


def test_a_kafka_client_cannot_pose_as_a_pulsar_producer(wire, name):
    calls.create_topic(wire, name)
    batch = build_batch([b"v"], producer_id=0x50 << 56, producer_epoch=0, base_sequence=0)
    assert "Pulsar's producers" in calls.produce_raw(wire, name, batch).error_message
