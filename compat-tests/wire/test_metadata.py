"""Metadata and DescribeCluster."""

from uuid import UUID, uuid4

import pytest

from harness import calls
from harness.broker import HOST, free_port
from harness.waiting import wait_for
from harness.wire import Connection

UNKNOWN_TOPIC, INVALID_TOPIC, INVALID_REQUEST, UNKNOWN_TOPIC_ID = 3, 17, 42, 100


def names(reply):
    return [topic.name for topic in reply.topics]


def test_an_empty_list_means_all_topics_only_in_version_0(wire, name):
    calls.create_topic(wire, name)
    assert name in names(wire.call("Metadata", 0, topics=[]))
    assert name in names(wire.call("Metadata", 1, topics=None))
    assert names(wire.call("Metadata", 1, topics=[])) == []


def test_every_version_describes_topics_and_their_errors(broker, wire, name):
    calls.create_topic(wire, name, partitions=2)
    for version in wire.advertised()["Metadata"]:
        asked = [{"name": name}, {"name": "no spaces"}, {"name": name}]
        reply = wire.call("Metadata", version, topics=asked)
        assert [(b.node_id, b.host, b.port) for b in reply.brokers] == [(1, HOST, broker.port)]
        topics = {topic.name: topic for topic in reply.topics}
        assert len(reply.topics) == 2
        assert (topics["no spaces"].error_code, topics[name].error_code) == (INVALID_TOPIC, 0)
        assert sorted(
            (p.partition_index, p.leader_id, p.replica_nodes, p.isr_nodes)
            for p in topics[name].partitions
        ) == [(0, 1, [1], [1]), (1, 1, [1], [1])]


def test_a_topic_is_made_on_first_use_only_if_the_client_allows_it(wire, name):
    assert calls.describe_topic(wire, name).error_code == UNKNOWN_TOPIC
    wire.call("Metadata", 12, topics=[{"name": name}], allow_auto_topic_creation=True)
    wait_for("the topic", lambda: calls.describe_topic(wire, name).partitions)


def test_an_unknown_id_is_echoed(wire, name):
    calls.create_topic(wire, name)
    known, unknown = calls.describe_topic(wire, name).topic_id, uuid4()
    asked = [{"topic_id": known, "name": None}, {"topic_id": unknown, "name": None}]

    reply = wire.call("Metadata", 12, topics=asked)

    found = {topic.topic_id: (topic.error_code, topic.name) for topic in reply.topics}
    assert found == {known: (0, name), unknown: (UNKNOWN_TOPIC_ID, None)}
    assert {t.error_code for t in wire.call("Metadata", 11, topics=asked).topics} == {
        INVALID_REQUEST
    }


def test_operations_are_listed_when_asked_for(wire, name):
    calls.create_topic(wire, name)
    both = {
        "include_topic_authorized_operations": True,
        "include_cluster_authorized_operations": True,
    }
    asked = wire.call("Metadata", 10, topics=[{"name": name}], **both)
    plain = wire.call("Metadata", 10, topics=[{"name": name}])
    assert (asked.topics[0].topic_authorized_operations, asked.cluster_authorized_operations) == (
        3576,
        8096,
    )
    assert (
        plain.topics[0].topic_authorized_operations
        == plain.cluster_authorized_operations
        == -(2**31)
    )


def test_describe_cluster_agrees_with_metadata(wire):
    metadata = wire.call("Metadata", 12, topics=[])
    for version in wire.advertised()["DescribeCluster"]:
        cluster = calls.succeeded(wire.call("DescribeCluster", version))
        assert (cluster.cluster_id, cluster.controller_id) == (metadata.cluster_id, 1)
        assert [(b.broker_id, b.port) for b in cluster.brokers] == [(1, metadata.brokers[0].port)]
    assert [wire.call("DescribeCluster", 1, endpoint_type=t).error_code for t in (2, 9)] == [
        114,
        115,
    ]


def test_an_id_outlives_a_restart_but_not_its_topic(start_broker):
    broker = start_broker({"auto.create.topics.enable": "false"})
    with broker.connect() as wire:
        calls.create_topic(wire, "orders")
        first = calls.describe_topic(wire, "orders").topic_id
        assert (
            wire.call("Metadata", 1, topics=[{"name": "other"}]).topics[0].error_code
            == UNKNOWN_TOPIC
        )
    broker.restart(kill=True)
    with broker.connect() as wire:
        assert calls.describe_topic(wire, "orders").topic_id == first != UUID(int=0)
        wire.call("DeleteTopics", 5, topic_names=["orders"], timeout_ms=30_000)
        calls.create_topic(wire, "orders")
        wait_for("a new id", lambda: calls.describe_topic(wire, "orders").topic_id != first)


@pytest.mark.klamm_only
def test_each_listener_gives_its_own_address_and_never_a_wildcard(start_broker):
    broker = start_broker()
    inside, everywhere = free_port(), free_port()
    broker.settings["listeners"] += f",INSIDE://{HOST}:{inside},ANY://0.0.0.0:{everywhere}"
    broker.settings["advertised.listeners"] += ",INSIDE://broker.example:29092"
    broker.settings["listener.security.protocol.map"] = ",".join(
        f"{listener}:PLAINTEXT" for listener in ("PLAINTEXT", "CONTROLLER", "INSIDE", "ANY")
    )
    broker.restart()

    def address(port):
        with Connection(HOST, port) as wire:
            (found,) = wire.call("Metadata", 1, topics=[]).brokers
            return found.host, found.port

    assert address(broker.port) == (HOST, broker.port)
    assert address(inside) == ("broker.example", 29092)
    assert address(everywhere)[0] not in ("", "0.0.0.0")

    def advertise(value, on="1"):
        change = {"name": "advertised.listeners", "value": value, "config_operation": value is None}
        resources = [{"resource_type": 4, "resource_name": on, "configs": [change]}]
        with broker.connect() as wire:
            return wire.call("IncrementalAlterConfigs", 1, resources=resources).responses[0]

    assert advertise("inside://mapped.example:1234").error_code == 0
    for value, on, reason in [
        ("INSIDE://other.example:1", "", "for one of the brokers"),
        ("CONTROLLER://other.example:1", "1", "no listener for clients called CONTROLLER"),
        ("INSIDE://:1", "1", "a host and a port"),
        ("INSIDE://other.example:0", "1", "a host and a port"),
        ("other.example:1", "1", "is not NAME://host:port"),
    ]:
        assert reason in advertise(value, on).error_message
    assert address(inside) == ("mapped.example", 1234)
    broker.restart()
    assert [address(inside), address(broker.port)] == [
        ("mapped.example", 1234),
        (HOST, broker.port),
    ]
    assert advertise(None).error_code == 0
    assert address(inside) == ("broker.example", 29092)
