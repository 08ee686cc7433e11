"""The source loses, compacts or replaces what a mirror has, or has yet to copy."""

import pytest

from harness.batches import Record
from harness.waiting import wait_for
from links import steps
from links.link import Link
from links.steps import assert_mirrored, values, write

pytestmark = pytest.mark.klamm_only


@pytest.fixture
def link(source, relay, destination):
    """It has copied one record each of `orders` and `refunds`."""
    for topic in ("orders", "refunds"):
        steps.create(source, topic)
        write(source, topic, b"first")
    link = Link(destination).create(relay.address, ".*")
    for topic in ("orders", "refunds"):
        steps.wait_for_end(destination, topic, 1)
    return link


def assert_only_orders_stops(link, source, kept):
    error = link.wait_for_topic("orders", state="stopped")["error"]
    write(source, "refunds", b"goes on")
    assert_mirrored(source, link.node, "refunds")
    assert values(link.node, "orders") == kept
    assert link.metric("topic_stopped", topic="orders") == 1
    assert link.metric("topic_stopped", topic="refunds") == 0
    assert link.metric("error", topic="orders") == 1
    return error


def test_records_deleted_before_they_were_copied_are_jumped_and_counted(
    link, source, relay, destination
):
    relay.cut()
    write(source, "orders", *[b"missed"] * 7, b"next")
    steps.trim(source, "orders", 8)
    relay.heal()

    steps.wait_for_end(destination, "orders", 9)
    assert steps.records(destination, "orders")[-1] == steps.records(source, "orders")[-1]
    assert b"missed" not in values(destination, "orders")
    link.wait_for_warning("orders", "7")
    assert link.metric("missed_records_total") == 7


def test_a_source_that_is_emptied_gives_its_end_to_the_mirror(link, source, relay, destination):
    relay.cut()
    write(source, "orders", *[b"missed"] * 3)
    steps.trim(source, "orders", 4)
    relay.heal()

    link("promote", "--timeout", 20)

    assert write(destination, "orders", b"local") == 4


@pytest.mark.parametrize("regrown", [0, 1, 5], ids=["shorter", "one-shorter", "longer"])
def test_a_log_that_was_cut_back_stops_its_topic_alone(link, source, relay, destination, regrown):
    backup = steps.back_up(source)
    write(source, "orders", b"lost", b"lost")
    steps.wait_for_end(destination, "orders", 3)

    relay.cut()
    steps.restore(source, backup)
    for _ in range(regrown):
        write(source, "orders", b"other")
    relay.heal()

    error = assert_only_orders_stops(link, source, [b"first", b"lost", b"lost"])
    assert "truncated" in error


def test_a_stopped_topic_stays_stopped_through_a_restart_and_is_kept_by_failover(
    link, source, relay, destination
):
    relay.cut()
    steps.delete(source, "orders")
    steps.create(source, "orders")
    write(source, "orders", b"second life", b"second life")
    relay.heal()
    assert "created again" in assert_only_orders_stops(link, source, [b"first"])

    destination.restart(kill=True)
    assert_only_orders_stops(link, source, [b"first"])
    link("resume")
    assert_only_orders_stops(link, source, [b"first"])

    link("failover", "--topics", "orders")
    assert write(destination, "orders", b"local") == 1
    assert steps.attempt(destination, "refunds")[0] == steps.POLICY_VIOLATION


def test_a_stopped_topic_that_is_deleted_here_is_copied_afresh(link, source, destination):
    steps.delete(source, "orders")
    steps.create(source, "orders", 2)
    for partition in (0, 1):
        write(source, "orders", b"second life", b"second life", partition=partition)
    assert_only_orders_stops(link, source, [b"first"])

    steps.delete(destination, "orders")

    assert_mirrored(source, destination, partitions=2)
    link.wait_for_topic("orders", state="copying", error=None)


def test_resume_tries_a_stopped_topic_again(link, source, relay, destination):
    early = steps.back_up(source)
    write(source, "orders", b"second")
    steps.wait_for_end(destination, "orders", 2)
    late = steps.back_up(source)
    steps.restore(source, early)
    link.wait_for_topic("orders", state="stopped")

    steps.restore(source, late)
    write(source, "orders", b"third")
    link("resume")

    assert_mirrored(source, destination)
    link.wait_for_topic("orders", state="copying", error=None)


def test_the_mirror_of_a_deleted_topic_keeps_what_it_has(link, source, destination):
    steps.delete(source, "orders")

    assert "source" in link.wait_for_topic("orders", state="failing")["error"]
    write(source, "refunds", b"goes on")
    assert_mirrored(source, destination, "refunds")
    assert values(destination, "orders") == [b"first"]


def test_compaction_of_the_mirrors_last_batch_is_not_taken_for_a_cut(start_broker, destination):
    source = start_broker({"log.cleaner.backoff.ms": 20})
    compacted = {"cleanup.policy": "compact", "segment.bytes": 1 << 20}
    steps.create(source, "orders", configs=compacted | {"min.cleanable.dirty.ratio": 0})
    write(source, "orders", Record(b"kept", b"a"), Record(b"copied", b"b"))
    link = Link(destination).create(source.address)
    steps.wait_for_end(destination, "orders", 2)

    link("pause")
    link.wait_for_topic("orders", state="paused")
    fillers = [Record(bytes(600_000), key) for key in (b"x", b"y")]
    write(source, "orders", Record(b"passed", b"b"), Record(b"newest", b"b"), *fillers)
    wait_for("compaction", lambda: values(source, "orders")[:2] == [b"kept", b"newest"])
    link("resume")

    steps.wait_for_end(destination, "orders", 6)
    assert [record.offset for record in steps.records(destination, "orders")] == [0, 1, 3, 4, 5]
    assert link.status()["warnings"] == []
    assert link.metric("missed_records_total") == 0


def test_a_compacted_mirror_warns_when_its_lag_nears_the_life_of_a_tombstone(
    source, relay, destination
):
    for topic, configs in {
        "risky": {"cleanup.policy": "compact", "delete.retention.ms": 1_000},
        "safe": {"cleanup.policy": "compact"},
        "plain": {"delete.retention.ms": 1_000},
    }.items():
        steps.create(source, topic, configs=configs)
        write(source, topic, Record(b"value", b"key"))
    link = Link(destination).create(relay.address, ".*")
    link.wait_for_status(lagRecords=0, topicStatus=lambda topics: len(topics) == 3)

    relay.cut()

    link.wait_for_warning("risky", "delete.retention.ms")
    assert len(link.status()["warnings"]) == 1
    assert link.metric("tombstone_risk_ratio", topic="risky") >= 0.5
    assert link.metric("tombstone_risk_ratio", topic="safe") < 0.01
    assert link.metric("tombstone_risk_ratio", topic="plain") is None
