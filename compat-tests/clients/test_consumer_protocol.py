"""Real clients in groups that use the consumer protocol of KIP-848, or move to it and back."""

import confluent_kafka
import pytest

from harness import calls
from harness.clients import CLIENTS, MODERN_CLIENTS
from harness.commands import Klamm
from harness.groups import GroupScene
from harness.waiting import wait_for

pytestmark = pytest.mark.also_on_three_nodes

BRISK = {
    "group.consumer.heartbeat.interval.ms": 300,
    "group.consumer.min.heartbeat.interval.ms": 100,
    "group.consumer.min.session.timeout.ms": 1_000,
    "group.consumer.assignment.interval.ms": 0,
}


@pytest.fixture(scope="module")
def broker(new_broker, broker_kind, tmp_path_factory):
    with new_broker(broker_kind, tmp_path_factory.mktemp("modern"), BRISK) as own:
        yield own


def values(*members):
    return sorted(record["value"] for member in members for record in member.records)


def describe(wire, group):
    return wire.call("ConsumerGroupDescribe", 1, group_ids=[group]).groups[0]


def kind_of(wire, group):
    return next(g.group_type for g in wire.call("ListGroups", 5).groups if g.group_id == group)


@pytest.mark.parametrize("client", MODERN_CLIENTS, ids=str)
def test_a_group_reads_each_record_once_through_rebalances_and_a_crash(start_broker, client):
    broker = start_broker(BRISK)
    scene = GroupScene(broker, "orders")
    with client.consume(broker, "orders", "orders") as first:
        scene.wait_until_shared_by(1)
        scene.pass_wave()

        with client.consume(broker, "orders", "orders") as second:
            shares = scene.wait_until_shared_by(2)
            second.wait_for_lines(len(scene.pass_wave()) // 2)

            broker.restart(kill=True)
            scene.pass_wave()
            assert scene.wait_until_shared_by(2) == shares
            second.finish()

        scene.wait_until_shared_by(1)
        scene.pass_wave()
        with broker.connect() as wire:
            assert kind_of(wire, "orders") == "consumer"
        (member,) = Klamm(broker).json("group", "describe", "orders")["members"]
        assert sorted(member["assignment"]["orders"]) == [0, 1, 2, 3]
        first.finish()

    assert values(first, second) == sorted(scene.written)


@pytest.mark.parametrize("client", MODERN_CLIENTS, ids=str)
def test_a_static_member_returns_to_its_partitions_in_the_same_epoch(broker, wire, name, client):
    scene = GroupScene(broker, name)
    with client.consume(broker, name, name, instance="steady") as steady:
        with client.consume(broker, name, name, instance="restless") as before:
            shares = scene.wait_until_shared_by(2)
            scene.pass_wave()
            epoch = describe(wire, name).group_epoch
            before.finish()

        with client.consume(broker, name, name, instance="restless") as after:
            scene.pass_wave()
            assert sorted(scene.wait_until_shared_by(2).values()) == sorted(shares.values())
            assert describe(wire, name).group_epoch == epoch
            after.finish()
        steady.finish()

    assert values(steady, before, after) == sorted(scene.written)


@pytest.mark.parametrize(
    ("classic", "cooperative"),
    [
        ("java", False),
        ("confluent-kafka", False),
        ("franz-go", False),
        ("kafka-python-2.0", False),
        ("java", True),
    ],
)
def test_a_live_group_moves_to_the_consumer_protocol_and_back(
    broker, wire, name, classic, cooperative
):
    old, new = next(c for c in CLIENTS if c.name == classic), MODERN_CLIENTS[1]
    scene = GroupScene(broker, name)
    with old.consume(broker, name, name, cooperative) as stayer:
        scene.wait_until_shared_by(1)
        scene.pass_wave()

        with new.consume(broker, name, name) as visitor:
            scene.wait_until_shared_by(2)
            visitor.wait_for_lines(len(scene.pass_wave()) // 2)
            assert sorted(member.member_type for member in describe(wire, name).members) == [0, 1]
            visitor.finish()

        scene.wait_until_shared_by(1)
        scene.pass_wave()
        assert kind_of(wire, name) == "classic"
        stayer.finish()

    assert values(stayer, visitor) == sorted(scene.written)


def test_a_regular_expression_finds_a_topic_that_is_made_later(broker, wire, name):
    settings = {"bootstrap.servers": broker.address, "group.id": name, "group.protocol": "consumer"}
    with confluent_kafka.Consumer(settings | {"group.remote.assignor": "range"}) as consumer:
        consumer.subscribe([f"^{name}-[0-9]+"])
        for topic in ("1", "x", "22"):
            calls.create_topic(wire, f"{name}-{topic}")

        def topics():
            consumer.poll(0.05)
            return {partition.topic for partition in consumer.assignment()}

        wait_for("both topics", lambda: topics() == {f"{name}-1", f"{name}-22"})
        assert describe(wire, name).assignor_name == "range"


def test_a_groups_own_session_timeout_removes_a_silent_member(broker, wire, name):
    timing = {"consumer.session.timeout.ms": "1000", "consumer.heartbeat.interval.ms": "200"}
    calls.configure_group(wire, name, timing)
    scene = GroupScene(broker, name)

    with MODERN_CLIENTS[1].consume(broker, name, name):
        scene.wait_until_shared_by(1)

    wait_for("the session to end", lambda: describe(wire, name).group_state == "Empty", timeout=30)
