"""Every client's group consumer, as members come and go and the broker crashes."""

from collections import Counter

import pytest

from harness import calls
from harness.choices import mostly_long
from harness.clients import CLIENTS
from harness.groups import GroupScene
from harness.waiting import wait_for

pytestmark = pytest.mark.also_on_three_nodes


def values(*members):
    return sorted(record["value"] for member in members for record in member.records)


@pytest.mark.parametrize("client", CLIENTS, ids=str)
def test_a_group_reads_each_record_once_through_rebalances_and_a_crash(
    pytestconfig, start_broker, client
):
    broker = start_broker()
    scene = GroupScene(broker, "orders")
    with client.consume(broker, "orders", "orders") as first:
        scene.wait_until_shared_by(1)
        scene.pass_wave()

        with client.consume(broker, "orders", "orders") as second:
            scene.wait_until_shared_by(2)
            shared_wave = scene.pass_wave()
            second.wait_for_lines(len(shared_wave) // 2)

            broker.restart(kill=True)
            assert scene.is_caught_up()
            wave_after_crash = scene.pass_wave()
            second.finish()

        scene.wait_until_shared_by(1)
        scene.pass_wave()
        first.finish()

    counts = Counter(values(first, second))
    assert counts.keys() == set(scene.written)
    # Some clients drop a commit that meets a moved coordinator, join again and read it again.
    may_repeat = set(wave_after_crash) if pytestconfig.getoption("nodes") > 1 else set()
    assert {value for value, count in counts.items() if count > 1} <= may_repeat


@pytest.mark.parametrize("client", mostly_long(c for c in CLIENTS if c.cooperative))
def test_cooperative_members_hand_over_partitions_in_two_rounds(broker, wire, name, client):
    scene = GroupScene(broker, name)
    with client.consume(broker, name, name, cooperative=True) as first:
        scene.wait_until_shared_by(1)
        scene.pass_wave()
        alone = scene.generation()

        with client.consume(broker, name, name, cooperative=True) as second:
            scene.wait_until_shared_by(2)
            wave = scene.pass_wave()
            assert calls.describe_group(wire, name).protocol_data == "cooperative-sticky"
            assert scene.generation() >= alone + 2
            second.finish()
        first.finish()

    assert len(second.lines) == len(wave) // 2
    assert values(first, second) == sorted(scene.written)


@pytest.mark.parametrize("client", mostly_long(c for c in CLIENTS if c.static))
def test_a_static_member_returns_to_its_partitions_without_a_rebalance(broker, name, client):
    scene = GroupScene(broker, name)
    with client.consume(broker, name, name, instance="steady") as steady:
        scene.wait_until_shared_by(1)
        with client.consume(broker, name, name, instance="restless") as before:
            shares = scene.wait_until_shared_by(2)
            scene.pass_wave()
            before.wait_for_lines(len(scene.written) // 2)
            generation = scene.generation()

        with client.consume(broker, name, name, instance="restless") as after:
            wait_for("a new member id", lambda: scene.wait_until_shared_by(2) != shares)
            scene.pass_wave()
            assert sorted(scene.wait_until_shared_by(2).values()) == sorted(shares.values())
            assert scene.generation() == generation
            after.finish()
        steady.finish()

    assert values(steady, before, after) == sorted(scene.written)
