"""A mirror goes on with no gap and no repeat, whatever happens to either side or between them."""

from contextlib import ExitStack

import pytest

from cluster.steps import BRISK
from harness import calls
from harness.broker import Broker
from harness.cluster import Cluster
from harness.relay import Relay
from harness.replicas import stored_batches
from harness.transactions import Transactor
from harness.waiting import wait_for
from links import steps
from links.link import Link
from links.steps import DESTINATION, assert_mirrored, attempt, committed_values, wait_for_growth
from links.traffic import Writer

pytestmark = pytest.mark.klamm_only

QUICK_FAILOVER = BRISK | {"broker.session.timeout.ms": 1_000}


@pytest.fixture(scope="module", autouse=True)
def silenced(tmp_path_factory):
    """A link whose connections have fallen silent. Its timeout passes while the other tests run."""
    source = Broker("klamm", tmp_path_factory.mktemp("silent"))
    destination = Broker("klamm", tmp_path_factory.mktemp("waiting"), DESTINATION)
    with Relay(source) as relay, source, destination:
        link = steps.mirror(source, destination, b"a", via=relay.address)
        relay.forget()
        steps.write(source, "orders", b"b")
        yield source, link


def test_either_side_is_killed_again_and_again_while_a_backlog_is_copied(source, destination):
    steps.create(source, "orders")
    steps.fill(source, "orders", 400)
    link = Link(destination).create(source.address, "orders", "--throttle", 200_000)

    for victim in (destination, source) * 2:
        wait_for_growth(destination, "orders")
        assert steps.offset(destination, "orders") < 400
        victim.restart(kill=True)

    link("alter", "--throttle", 0)
    assert_mirrored(source, destination)


def test_live_writes_arrive_once_through_cuts_delays_silence_and_kills(source, relay, destination):
    steps.create(source, "orders", 3)
    link = Link(destination).create(relay.address)

    def tear():
        torn = relay.torn_replies
        relay.black_hole()
        writer.wait_for_more(20)
        relay.tear(over_bytes=2_000)
        relay.heal()
        wait_for("a reply to be torn", lambda: relay.torn_replies > torn)

    def delay():
        relay.delay(0.15)
        for _ in range(2):
            wait_for_growth(destination, "orders")

    def kill_with_a_reply_on_its_way():
        delay()
        destination.restart(kill=True)

    with Writer(source.address, "orders", 3, in_transactions=True) as writer:
        for fault in (relay.cut, relay.black_hole, tear, delay, kill_with_a_reply_on_its_way):
            wait_for_growth(destination, "orders")
            fault()
            writer.wait_for_more()
            relay.heal()

    wait_for("the last markers", lambda: committed_values(source, "orders", 2) == writer.written[2])
    assert_mirrored(source, destination, partitions=3)
    assert [committed_values(destination, "orders", n) for n in range(3)] == writer.written
    link.wait_for_status(lagRecords=0, error=None, warnings=[])


def test_a_destination_of_three_nodes_loses_its_leaders(source, start_cluster):
    destination = start_cluster(DESTINATION | QUICK_FAILOVER)
    steps.create(source, "orders", 3)
    Link(destination[1]).create(source.address)

    with Writer(source.address, "orders", 3) as writer:
        for choose in (lambda: destination.leader("orders"), destination.quorum_leader):
            wait_for_growth(destination, "orders")
            choose().kill()
            for partition in range(3):
                wait_for_growth(destination, "orders", partition)
            destination.start().wait_until_in_sync()
    steps.commit(source, "billing", {0: 3, 1: 4, 2: 5})

    assert_mirrored(source, destination, partitions=3)
    assert [steps.values(destination, "orders", n) for n in range(3)] == writer.written
    steps.wait_for_commit(destination.coordinator("billing"), "billing", {0: 3, 1: 4, 2: 5})
    with destination.connect() as wire:
        topic = calls.describe_topic(wire, "orders")
    for node in destination:
        held = [it.value for batch in stored_batches(node, topic) for it in batch.records]
        assert held == writer.written[0]
        Link(node).wait_for_topic("orders", partitions=3, lagRecords=0, state="copying")


def test_a_follower_that_takes_over_has_forgotten_the_sources_producers(source, start_cluster):
    destination = start_cluster(DESTINATION | QUICK_FAILOVER)
    early, late = ({"producer_id": n, "producer_epoch": 0, "base_sequence": 0} for n in (70, 71))
    steps.create(source, "orders")
    assert [attempt(source, "orders", b"theirs", **it) for it in (early, late)] == [(0, 0), (0, 1)]
    with source.connect() as wire:
        assert Transactor(wire, "writer", is_implicit=True).send("orders", b"open") == 0
    link = Link(destination[1]).create(source.address)
    assert_mirrored(source, destination)
    link("failover")
    assert attempt(destination, "orders", b"early", **early) == (0, 4)

    destination.leader("orders").kill()

    assert attempt(destination, "orders", b"early", **early) == (0, 4)
    for _ in range(2):
        assert attempt(destination, "orders", b"late", **late) == (0, 5)
    assert committed_values(destination) == [b"theirs", b"theirs", b"early", b"late"]


def test_a_source_of_three_nodes_loses_a_leader(destination, tmp_path):
    source = Cluster("klamm", tmp_path / "source", QUICK_FAILOVER | {"min.insync.replicas": 2})
    with ExitStack() as stack:
        relays = {node.id: stack.enter_context(Relay(node)) for node in source}
        stack.enter_context(source).create_topic("orders", 3)
        # The one broker that the link was told of is the one that dies.
        first = source.leader("orders")
        link = Link(destination).create(relays[first.id].address)

        with Writer(source.address, "orders", 3) as writer:
            wait_for_growth(destination, "orders")
            first.kill()
            for partition in range(3):
                wait_for_growth(source, "orders", partition)
                wait_for_growth(destination, "orders", partition)
        steps.commit(source.coordinator("billing"), "billing", {0: 3})

        assert_mirrored(source, destination, partitions=3)
        assert [steps.values(destination, "orders", n) for n in range(3)] == writer.written
        steps.wait_for_commit(destination, "billing", {0: 3})
        link.wait_for_status(lagRecords=0, error=None, warnings=[])


def test_connections_that_fall_silent_for_good_are_replaced(silenced):
    source, link = silenced

    link.wait_for("the copy", lambda: steps.offset(link.node, "orders") == 2, timeout=60)

    assert_mirrored(source, link.node)
    assert link.status()["lastError"]
