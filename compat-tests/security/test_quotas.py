"""Kafka's client quotas, and its limits on connections."""

import time

import pytest
from confluent_kafka import Producer

from harness import calls
from harness.batches import build_batch
from harness.broker import Broker
from harness.security import Security, login
from harness.waiting import wait_for
from harness.wire import Connection

# Kafka has the same quotas, but averages them over a longer time, so the delays differ.
pytestmark = pytest.mark.klamm_only

RATE = 100_000
THROTTLED = 'klamm_namespace_throttled_seconds_total{namespace="public/default"}'
PRODUCE, CONSUME = "producer_byte_rate", "consumer_byte_rate"


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    security = Security(users=["ann", "bob", "cat"], authorizer=False)
    with Broker("klamm", tmp_path_factory.mktemp("quotas"), security=security) as shared:
        yield shared


def set_quota(wire, key, value, **entity):
    """A name of None is the default, and a value of None removes the quota."""
    parts = [{"entity_type": k.replace("_", "-"), "entity_name": v} for k, v in entity.items()]
    change = {"key": key, "value": value or 0, "remove": value is None}
    reply = wire.call("AlterClientQuotas", 1, entries=[{"entity": parts, "ops": [change]}])
    calls.succeeded(reply.entries[0])


def throttle_after(wire, topic, size):
    data = [{"name": topic, "partition_data": [{"records": build_batch([bytes(size)])}]}]
    reply = wire.call("Produce", 9, acks=1, topic_data=data)
    calls.succeeded(reply.responses[0].partition_responses[0])
    return reply.throttle_time_ms


def connect(broker, user, client_id):
    wire = broker.connect(login=login(user))
    wire.client_id = client_id
    return wire


def test_a_producer_is_told_its_delay_and_is_not_read_meanwhile(broker, wire, name):
    calls.create_topic(wire, name)
    set_quota(wire, PRODUCE, RATE, client_id=name)

    with connect(broker, "ann", name) as limited, connect(broker, "ann", "other") as free:
        began = time.monotonic()
        assert 0 < throttle_after(limited, name, 2 * RATE) <= 1010
        assert throttle_after(free, name, 5 * RATE) == 0
        limited.call("ApiVersions", 0)
        assert time.monotonic() - began >= 1


def test_reconnecting_does_not_clear_a_debt(broker, wire, name):
    calls.create_topic(wire, name)
    set_quota(wire, PRODUCE, RATE, client_id=name)
    began = time.monotonic()

    for size in (2 * RATE, 1):
        with connect(broker, "ann", name) as limited:
            throttle_after(limited, name, size)

    assert time.monotonic() - began >= 1


def test_the_most_specific_quota_decides_and_a_default_is_not_shared(broker, wire, name):
    calls.create_topic(wire, name)

    def is_throttled(user, client_id, size=5 * RATE):
        with connect(broker, user, client_id) as limited:
            return throttle_after(limited, name, size) > 0

    set_quota(wire, PRODUCE, 1, client_id="busy")
    set_quota(wire, PRODUCE, RATE, user=None)
    set_quota(wire, PRODUCE, 100 * RATE, user="bob", client_id="busy")
    try:
        assert not is_throttled("bob", "busy")
        assert is_throttled("bob", "quiet")
        assert not is_throttled("cat", "busy", RATE // 2)
    finally:
        set_quota(wire, PRODUCE, None, user=None)
    assert not is_throttled("bob", "quiet")


def test_a_consumer_gets_a_seconds_worth_at_a_time(broker, wire, name):
    calls.create_topic(wire, name)
    for _ in range(10):
        calls.produce(wire, name, [bytes(RATE // 4)])
    set_quota(wire, CONSUME, RATE, client_id=name)

    with connect(broker, "ann", name) as limited:
        began = time.monotonic()
        assert RATE // 2 < len(calls.fetch(limited, name).records) <= RATE
        assert len(calls.read_records(limited, name)) == 10
        # Three and a quarter seconds' worth, of which one second's passes at once.
        assert time.monotonic() - began >= 2
    assert broker.metrics()[THROTTLED] > 0


def test_time_spent_on_requests_is_limited_and_waiting_is_free(broker, wire, name):
    calls.create_topic(wire, name)
    calls.create_topic(wire, f"{name}-wide", partitions=200)
    set_quota(wire, "request_percentage", 5, client_id=name)
    ask = [{"topic": name, "partitions": [{"partition_max_bytes": 1}]}]

    with connect(broker, "ann", name) as limited:
        before = broker.metrics().get(THROTTLED, 0)
        limited.call("ApiVersions", 0)
        limited.call("Fetch", 12, max_wait_ms=1000, min_bytes=1, topics=ask)
        # Had the wait been counted, it would have earned 19 seconds.
        assert broker.metrics().get(THROTTLED, 0) - before < 10
        set_quota(wire, "request_percentage", 0.1, client_id=name)
        wait_for(
            "a delay", lambda: limited.call("Metadata", 9, topics=None).throttle_time_ms, 60, 0
        )


def test_a_real_producer_loses_nothing_and_keeps_to_its_rate(broker, wire, name):
    calls.create_topic(wire, name)
    set_quota(wire, PRODUCE, 4 * RATE, client_id=name)
    throttles, values = [], [b"%09999d" % number for number in range(120)]
    producer = Producer(
        {
            "bootstrap.servers": broker.address,
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "PLAIN",
            "sasl.username": "ann",
            "sasl.password": login("ann").password,
            "client.id": name,
            "enable.idempotence": True,
            "batch.size": RATE // 2,
            "throttle_cb": throttles.append,
        }
    )
    began = time.monotonic()

    for value in values:
        producer.produce(name, value)

    assert producer.flush(60) == 0
    assert time.monotonic() - began >= 1.8
    assert any(event.throttle_time > 0 for event in throttles)
    assert [record.value for record in calls.read_records(wire, name)] == values


def from_address(broker, address):
    """A connection that the broker has answered on, or None if it hung up."""
    wire = Connection(broker.host, broker.port, source=address)
    try:
        wire.call("ApiVersions", 0)
    except ConnectionError:
        wire.close()
        return None
    return wire


def test_an_address_has_as_many_connections_as_its_limit(start_broker):
    limits = {"max.connections.per.ip": 1, "max.connections.per.ip.overrides": "127.0.0.1:9"}
    broker = start_broker(limits)

    with from_address(broker, "127.0.0.2") as first, from_address(broker, "127.0.0.3"):
        assert from_address(broker, "127.0.0.2") is None
        change = {"name": "max.connections.per.ip.overrides", "value": "127.0.0.2:2"}
        resource = {"resource_type": 4, "resource_name": "", "configs": [change]}
        reply = first.call("IncrementalAlterConfigs", 1, resources=[resource])
        calls.succeeded(reply.responses[0])
        with from_address(broker, "127.0.0.2"):
            assert from_address(broker, "127.0.0.2") is None
    wait_for("the seat to be free", lambda: from_address(broker, "127.0.0.3")).close()


def test_an_address_that_connects_too_fast_waits_and_is_then_turned_away(broker, wire):
    set_quota(wire, "connection_creation_rate", 2, ip="127.0.0.4")
    burst = [Connection(broker.host, broker.port, source="127.0.0.4") for _ in range(40)]

    def is_served(connection):
        with connection:
            try:
                return bool(connection.call("ApiVersions", 0))
            except ConnectionError:
                return False

    assert 4 <= sum(map(is_served, burst)) < 30
    wait_for("another try to succeed", lambda: from_address(broker, "127.0.0.4")).close()


def test_connections_past_the_brokers_rate_wait_and_are_all_served(start_broker):
    broker = start_broker({"max.connection.creation.rate": 10})
    began = time.monotonic()

    for _ in range(22):
        from_address(broker, "127.0.0.1").close()

    assert time.monotonic() - began >= 1
