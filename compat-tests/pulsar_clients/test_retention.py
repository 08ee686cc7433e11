"""Each rule of retention, as both of Pulsar's clients meet it."""

import pulsar
import pytest

from harness import calls
from harness.waiting import wait_for
from pulsar_clients import steps
from pulsar_clients.steps import numbers, poll, receive, send, subscribe, values
from retention.steps import (
    ACKED,
    MEMORY,
    is_on_disk,
    now_ms,
    offset_at,
    secret,
    wait_for_start,
    wait_until,
    wait_until_off_disk,
)

pytestmark = pytest.mark.klamm_only


@pytest.fixture(params=["python", "java"])
def consume(request, java, broker, client):
    """Takes and acknowledges so many messages of the subscription `s`, and closes."""

    def with_java(topic, count):
        seen = java("consume", broker.pulsar_url, topic, "Shared", count)
        return [value.encode() for value, _ in seen["messages"]]

    def with_python(topic, count):
        got = values(receive(consumer := subscribe(client, topic), count))
        consumer.close()
        return got

    return with_java if request.param == "java" else with_python


def test_by_acknowledgement_the_slowest_subscription_decides(broker, wire, client, consume, name):
    calls.create_topic(wire, name, configs=ACKED)
    slow, written = subscribe(client, name, "slow"), [secret() for _ in range(4)]
    consume(name, 0)
    send(client, name, written)
    reader = client.create_reader(name, pulsar.MessageId.earliest)

    assert consume(name, 3) == written[:3]
    held = receive(slow, 4, acknowledge=False)
    for message in (held[0], held[2]):
        slow.acknowledge(message)
    wait_for_start(wire, name, 1)
    slow.unsubscribe()
    wait_for_start(wire, name, 3)
    assert consume(name, 1) == written[3:]
    wait_until_off_disk([broker], written[3])
    assert reader.is_connected()


def test_a_time_to_live_ends_what_was_not_acknowledged(broker, admin, client, consume, name):
    consume(name, 0)
    admin("POST", f"persistent/public/default/{name}/messageTTL?messageTTL=1")
    send(client, name, [old := secret()])
    wait_until(now_ms() + 1_000)
    assert steps.read_topic(client, name) == []
    wait_until_off_disk([broker], old)

    admin("DELETE", f"persistent/public/default/{name}/messageTTL")
    send(client, name, [b"brief"], properties={"klamm-ttl-ms": "1"})
    send(client, name, [b"new"])
    assert consume(name, 1) == [b"new"]


@pytest.mark.parametrize("limit", [{"retention.ms": 3_600_000}, {"retention.bytes": 1}])
def test_time_and_size_move_a_subscription_on(start_broker, connect, java, limit):
    node = start_broker({"log.retention.check.interval.ms": 50}, has_pulsar=True)
    client = connect(node.pulsar_url)
    with node.connect() as wire:
        calls.create_topic(wire, "t", configs={"segment.ms": 1, **limit})
        subscribe(client, "t").close()
        subscribe(client, "t", "python").close()
        send(client, "t", [b"old"], event_timestamp=now_ms() - 7_200_000)
        wait_until(now_ms() + 5)
        send(client, "t", [b"new"])
        wait_for_start(wire, "t", 1)

    assert values(receive(subscribe(client, "t", "python"), 1)) == [b"new"]
    assert java("consume", node.pulsar_url, "t", "Shared", 1)["messages"] == [["new", None]]


def test_a_non_persistent_topic_is_a_ring_in_memory(broker, wire, client, consume, name):
    calls.create_topic(wire, name, configs=MEMORY | {"klamm.memory.bytes": 1 << 20})
    topic, value = f"non-persistent://public/default/{name}", secret()
    consume(topic, 0)
    send(client, topic, (number.ljust(100_000) + value for number in numbers(20)))

    start = offset_at(wire, name)
    assert 0 < start < 20
    assert [it.split()[0] for it in consume(topic, 20 - start)] == numbers(20 - start, start)
    assert not is_on_disk(broker, value)


def test_on_a_non_persistent_topic_a_delivery_needs_no_acknowledgement(wire, client, name):
    topic = f"non-persistent://public/default/{name}"
    calls.wait_for_coordinator(wire, name)
    calls.configure_group(wire, name, {"klamm.pulsar.max.unacked": 2})
    consumer = subscribe(client, topic, name)
    send(client, topic, numbers(5))
    assert values(receive(consumer, 5, acknowledge=False)) == numbers(5)
    consumer.close()
    assert poll(subscribe(client, topic, name)) is None


def test_a_topic_is_made_in_the_domain_that_its_name_has(admin, client, name):
    admin("PUT", f"namespaces/public/{name}", {"settings": MEMORY})
    topics = [f"{it}://public/{name}/{it}" for it in ("non-persistent", "persistent")]
    for topic in topics:
        send(client, topic, [b"v"])
    assert admin("GET", f"namespaces/public/{name}/topics?mode=ALL") == topics


def test_a_consumer_outlives_the_deletion_of_its_topic(admin, client, name):
    consumer = subscribe(client, name, kind="exclusive")
    send(client, name, [b"old"])
    consumer.acknowledge_cumulative(receive(consumer, 1, acknowledge=False)[0])
    admin("DELETE", f"persistent/public/default/{name}?force=true")
    path = f"persistent/public/default/{name}/subscriptions"
    wait_for("it to subscribe again", lambda: admin.request("GET", path) == (200, ["s"]))
    send(client, name, [b"new"])
    assert values(receive(consumer, 1)) == [b"new"]
    assert poll(consumer) is None
