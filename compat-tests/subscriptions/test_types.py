"""Exclusive and failover subscriptions with ordinary consumers, and who fits which type."""

import re

import pytest

from harness import calls, shares
from harness.admin import Admin
from harness.choices import MAIN_CLIENTS, mostly_long
from harness.clients import CLIENTS, MODERN_CLIENTS
from harness.groups import GroupScene
from harness.members import Member, stabilize
from harness.security import Security, login
from harness.shares import TYPE
from harness.waiting import wait_for

pytestmark = pytest.mark.klamm_only

INCONSISTENT_PROTOCOL, INVALID_CONFIG, GROUP_NOT_FOUND, GROUP_FULL = 23, 40, 69, 81
MODERN = [pytest.param(client, id=f"{client}-kip-848") for client in MODERN_CLIENTS]
# One version of each client is enough.
CLASSIC = mostly_long(it for it in CLIENTS if not it.name[-1].isdigit())


def scene_of(broker, name, kind):
    with broker.connect() as wire:
        calls.configure_group(wire, name, {TYPE: kind})
    return GroupScene(broker, name)


def values(consumer):
    return sorted(record["value"] for record in consumer.records)


def join_as_consumer(wire, group, topic, member="modern"):
    calls.wait_for_coordinator(wire, group)
    fields = {"subscribed_topic_names": [topic], "topic_partitions": [], "member_id": member}
    return wire.call("ConsumerGroupHeartbeat", 1, group_id=group, rebalance_timeout_ms=9, **fields)


@pytest.mark.parametrize("client", CLASSIC + MODERN)
def test_a_standby_gets_nothing_until_the_active_consumer_leaves(broker, name, client):
    scene = scene_of(broker, name, "failover")
    with client.consume(broker, name, name) as active:
        scene.wait_until_led_by_one_of(1)
        with client.consume(broker, name, name) as standby:
            scene.wait_until_led_by_one_of(2)
            first = scene.pass_wave()
            active.finish()

            scene.wait_until_led_by_one_of(1)
            second = scene.pass_wave()
            standby.finish()

    assert (values(active), values(standby)) == (sorted(first), sorted(second))


@pytest.mark.also_on_three_nodes
@pytest.mark.parametrize(
    "client", [CLIENTS[1], MODERN_CLIENTS[1]], ids=["confluent", "confluent-kip-848"]
)
def test_standbys_take_over_in_order_of_arrival_even_after_a_kill(start_broker, stack, client):
    brisk = {f"group.consumer.{it}heartbeat.interval.ms": 300 for it in ("", "min.")}
    broker = start_broker(brisk)
    scene, consumers, arrivals = scene_of(broker, "orders", "failover"), [], []
    for count in range(1, 5):
        consumers.append(stack.enter_context(client.consume(broker, "orders", "orders")))
        arrivals += scene.wait_until_led_by_one_of(count).keys() - arrivals

    broker.restart(kill=True)

    for consumer in consumers:
        assert scene.wait_until_led_by_one_of(len(arrivals))[arrivals.pop(0)]
        wave = scene.pass_wave()
        consumer.finish()
        assert values(consumer) == sorted(wave)


@pytest.mark.parametrize("client", [it for it in CLASSIC if it.id in MAIN_CLIENTS] + MODERN)
def test_a_second_exclusive_consumer_is_told_that_the_place_is_taken(broker, name, client, capfd):
    scene, errors = scene_of(broker, name, "exclusive"), []

    def is_told():
        errors.append(capfd.readouterr().err)
        return re.search(r"(?i)max(imum)?.?size", "".join(errors))

    with client.consume(broker, name, name) as owner:
        place = scene.wait_until_shared_by(1)
        with client.consume(broker, name, name) as second:
            wait_for("the refusal", is_told)
            wave = scene.pass_wave()
            assert scene.wait_until_shared_by(1) == place
        owner.finish()

    assert (values(owner), values(second)) == (sorted(wave), [])


def test_an_exclusive_place_holds_against_both_protocols_until_it_is_left(broker, wire, name):
    scene_of(broker, name, "exclusive")
    owner = Member(wire, name)
    owner.protocols["range"] = bytes(10)
    stabilize(owner)
    assert Member(wire, name).join().error_code == GROUP_FULL
    assert join_as_consumer(wire, name, name).error_code == GROUP_FULL

    owner.leave()
    assert join_as_consumer(wire, name, name).error_code == 0
    assert join_as_consumer(wire, name, name, "second").error_code == GROUP_FULL
    owner.id = ""
    assert owner.join().error_code == GROUP_FULL


@pytest.mark.parametrize("kind", ["shared", "key_shared"])
def test_an_ordinary_consumer_is_refused_by_a_shared_type(broker, wire, name, kind):
    scene_of(broker, name, kind)
    assert Member(wire, name).join().error_code == INCONSISTENT_PROTOCOL
    refusal = join_as_consumer(wire, name, name)
    assert refusal.error_code == GROUP_NOT_FOUND and f"type is {kind}," in refusal.error_message
    logged = broker.log_tail().splitlines()
    assert any(name in line and f"type is {kind}," in line for line in logged)
    shares.join(wire, name, "m", name)


@pytest.mark.parametrize("kind", ["exclusive", "failover"])
def test_a_share_consumer_is_refused_by_the_other_types(broker, wire, sharer, name, kind):
    scene_of(broker, name, kind).write_wave()
    calls.configure_group(wire, name, {"share.auto.offset.reset": "earliest"})
    refusal = shares.heartbeat(wire, name, "m", 0, subscribed_topic_names=[name])
    assert refusal.error_code == GROUP_NOT_FOUND and f"type is {kind}," in refusal.error_message
    assert shares.move_cursors(wire, name, name, {0: 0}).error_code == GROUP_NOT_FOUND
    assert sharer().poll() == []


def test_an_unknown_type_is_refused_with_the_known_ones(wire, name):
    result = calls.alter_group(wire, name, {TYPE: "round_robin"})
    assert result.error_code == INVALID_CONFIG and "key_shared" in result.error_message


def test_a_group_inherits_its_type_from_its_namespace_unless_it_has_its_own(start_broker):
    broker = start_broker(security=Security())
    admin = Admin(broker)
    admin.create_namespace("acme/orders")
    admin("PATCH", "namespaces/acme/orders/settings", {TYPE: "exclusive"})

    def second_join(wire, group):
        calls.succeeded(join_as_consumer(wire, group, "paid", "first"))
        return join_as_consumer(wire, group, "paid", "second").error_code

    with broker.connect(login=login("acme/orders/admin")) as inside, broker.connect() as outside:
        calls.configure_group(inside, "own", {TYPE: "failover"})
        assert calls.group_configs(inside, "plain")[TYPE] == "exclusive"
        assert second_join(inside, "plain") == GROUP_FULL
        assert second_join(inside, "own") == second_join(outside, "plain") == 0


def test_four_types_read_one_topic_each_with_a_cursor_that_survives_a_kill(start_broker):
    broker = start_broker(shares.BRISK)
    wanted = {"exclusive": 1, "failover": 2, "shared": 3, "key_shared": 4}
    with broker.connect() as wire:
        calls.create_topic(wire, "events")
        calls.produce(wire, "events", [b"x"] * 9)
        for kind, done in wanted.items():
            calls.configure_group(wire, kind, {TYPE: kind, "share.auto.offset.reset": "earliest"})
            if "shared" in kind:
                shares.join(wire, kind, "m", "events")
                member = shares.Sharer(wire, kind, "events")
                member.settle(member.take(done))
            else:
                stabilize(member := Member(wire, kind))
                assert member.commit("events", done) == 0

    broker.restart(kill=True)

    with broker.connect() as wire:
        found = {
            kind: shares.Sharer(wire, kind, "events").take()[0].offset
            if "shared" in kind
            else calls.committed_offsets(wire, kind, "events")[0]
            for kind in wanted
        }
    assert found == wanted
