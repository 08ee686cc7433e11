"""Pulsar's Python client as a producer. Where Pulsar differs, a test says how."""

import time

import pulsar
import pytest

from harness.waiting import wait_for
from pulsar_clients.steps import (
    numbers,
    poll,
    read_topic,
    receive,
    send,
    send_all,
    subscribe,
    values,
)

pytestmark = [pytest.mark.klamm_only, pytest.mark.also_on_pulsar]

CODECS = ["NONE", "LZ4", "ZLib", "ZSTD", "SNAPPY"]


@pytest.mark.parametrize("is_batched", [False, True])
@pytest.mark.parametrize("codec", CODECS)
def test_messages_arrive_whole_and_in_order(client, name, codec, is_batched):
    consumer, began_ms = subscribe(client, name, kind="exclusive"), time.time() * 1000
    compression = getattr(pulsar.CompressionType, codec)
    producer = client.create_producer(
        name, compression_type=compression, batching_enabled=is_batched, batching_max_messages=7
    )

    def message(n):
        own = {"partition_key": f"clé-{n}", "properties": {"n": str(n), "ü": ""}}
        return b"\0\xff" * n, own | {"event_timestamp": 1_000 + n} if n % 3 else {}

    sent = [message(n) for n in range(1, 50)]
    send_all(producer, sent)

    got = receive(consumer, len(sent))
    assert [(it.data(), it.properties(), it.event_timestamp()) for it in got] == [
        (value, own.get("properties", {}), own.get("event_timestamp", 0)) for value, own in sent
    ]
    keyed = [(it, own) for it, (_, own) in zip(got, sent, strict=True) if own]
    assert all(it.partition_key() == own["partition_key"] for it, own in keyed)
    assert all(began_ms - 1 <= it.publish_timestamp() <= time.time() * 1000 for it in got)


def test_a_receipt_has_the_id_that_a_consumer_sees(client, name):
    consumer = subscribe(client, name, kind="exclusive")
    ids = send_all(client.create_producer(name), ((it, {}) for it in numbers(200)))
    assert [str(it.message_id()) for it in receive(consumer, 200)] == [str(it) for it in ids]


def test_a_batched_message_has_an_entry_of_its_own(client, name, is_klamm):
    consumer = subscribe(client, name, kind="exclusive")
    producer = client.create_producer(
        name, "p", batching_enabled=True, batching_max_publish_delay_ms=60_000
    )
    ids = send_all(producer, ((it, {}) for it in numbers(3)))

    got = receive(consumer, 3)
    assert [(it.entry_id(), it.batch_index()) for it in ids] == [(0, 0), (0, 1), (0, 2)]
    places = [(it.message_id().entry_id(), it.message_id().batch_index()) for it in got]
    assert places == ([(0, -1), (1, -1), (2, -1)] if is_klamm else [(0, 0), (0, 1), (0, 2)])
    assert got[0].producer_name() == ("" if is_klamm else "p")


def test_a_partitioned_topic_keeps_each_key_in_one_place(client, admin, name):
    admin("PUT", f"persistent/public/default/{name}/partitions", 3)
    consumer = subscribe(client, name, kind="exclusive")
    sent = [(value, {"partition_key": f"k{n % 10}"}) for n, value in enumerate(numbers(100))]
    send_all(client.create_producer(name), sent)

    by_key = {}
    for it in receive(consumer, 100):
        by_key.setdefault(it.partition_key(), []).append((it.topic_name(), int(it.data())))
    names = [f"persistent://public/default/{name}-partition-{index}" for index in range(3)]
    assert client.get_topic_partitions(name) == names
    assert {topic for got in by_key.values() for topic, _ in got} == set(names)
    for key, got in by_key.items():
        assert got == [(got[0][0], n) for n in range(int(key[1:]), 100, 10)]


@pytest.mark.parametrize("is_on", [True, False])
def test_sequence_ids_drop_repeats_where_deduplication_is_on(client, admin, name, is_on):
    admin("PUT", f"namespaces/public/{name}")
    admin("POST", f"namespaces/public/{name}/deduplication", is_on)
    topic = f"persistent://public/{name}/t"
    consumer = subscribe(client, topic, kind="exclusive")
    first = client.create_producer(topic, "p")
    send_all(first, ((f"a{n}".encode(), {"sequence_id": n}) for n in (5, 10, 20)))
    first.close()

    again = client.create_producer(topic, "p")
    assert again.last_sequence_id() == (20 if is_on else -1)
    ids = [again.send(f"b{n}".encode(), sequence_id=n) for n in (10, 20, 21)]
    send(client, topic, [b"other"], sequence_id=5)

    repeats = [] if is_on else [b"b10", b"b20"]
    expected = [b"a5", b"a10", b"a20", *repeats, b"b21", b"other"]
    assert values(receive(consumer, len(expected))) == expected
    assert [it.entry_id() < 0 for it in ids] == [is_on, is_on, False]


def test_batches_by_key_interleave_their_sequence_ids_and_lose_nothing(client, admin, name):
    admin("PUT", f"namespaces/public/{name}", {"deduplicationEnabled": True})
    topic, by_key = f"persistent://public/{name}/t", pulsar.BatchingType.KeyBased
    consumer = subscribe(client, topic)
    producer = client.create_producer(
        topic, batching_enabled=True, batching_type=by_key, batching_max_publish_delay_ms=60_000
    )
    send_all(
        producer,
        ((it, {"partition_key": key}) for it, key in zip(numbers(5), "abbaa", strict=True)),
    )
    assert sorted(values(receive(consumer, 5))) == numbers(5)


def test_a_producers_name_is_its_own_until_it_closes(client, name):
    first = client.create_producer(name, "p")
    with pytest.raises(pulsar.ProducerBusy):
        client.create_producer(name, "p")
    first.close()
    assert client.create_producer(name, "p").producer_name() == "p"


@pytest.mark.parametrize("kind", ["shared", "key_shared", "exclusive"])
def test_a_delay_holds_a_message_back_only_where_consumers_share(client, name, kind):
    consumer, due_ms = subscribe(client, name, kind=kind), int(time.time() * 1000) + 1_500
    send(client, name, [b"late"], deliver_at=due_ms, partition_key="a")
    send(client, name, [b"soon"], partition_key="b")

    got = receive(consumer, 2)
    assert values(got) == ([b"late", b"soon"] if kind == "exclusive" else [b"soon", b"late"])
    assert got[0].properties() == got[1].properties() == {}
    # Pulsar's timer ticks once a second, and may be that early.
    assert kind == "exclusive" or time.time() * 1000 >= due_ms - 1_000


def test_a_message_over_a_mebibyte_needs_a_larger_limit(client, name, is_klamm, caplog):
    subscribe(client, name).close()
    producer, large = client.create_producer(name), b"x" * (2 << 20)
    results = []
    for value in (b"before", large, b"after"):
        producer.send_async(value, lambda result, _: results.append(result))
    wait_for("three answers", lambda: len(results) == 3)

    refusal = pulsar.Result.ChecksumError if is_klamm else pulsar.Result.Ok
    assert results == [pulsar.Result.Ok, refusal, pulsar.Result.Ok]
    assert ("max.message.bytes" in caplog.text) == is_klamm
    assert values(read_topic(client, name)) == [b"before", *[large][is_klamm:], b"after"]


def test_a_non_persistent_topic_serves_its_consumers(client, name, is_klamm):
    topic = f"non-persistent://public/default/{name}"
    send(client, topic, [b"before"])
    consumer = subscribe(client, topic, kind="exclusive")
    send(client, topic, [b"after"])

    expected = [b"before", b"after"] if is_klamm else [b"after"]
    assert values(receive(consumer, len(expected))) == expected
    assert poll(consumer) is None
