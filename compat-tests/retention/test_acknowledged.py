"""`klamm.retention.acked`, on one node."""

import struct

import confluent_kafka
import pytest

from harness import calls
from harness.admin import Admin
from harness.members import Member
from harness.waiting import wait_for
from retention import steps
from retention.steps import ACKED, HASTY, offset_at, secret, values, wait_for_start

pytestmark = pytest.mark.klamm_only


def witness_trimming(wire, name):
    """Returns once all that was due for trimming before the call has been looked at."""
    calls.create_topic(wire, name, configs=ACKED)
    # The slowest cursors are asked for once in eight intervals, and each round takes one.
    for end in range(1, 11):
        calls.produce(wire, name, [b""])
        calls.commit_offsets(wire, name, name, {0: end})
        wait_for_start(wire, name, end)


def test_what_the_slowest_group_has_passed_leaves_the_disk_and_the_rest_stays(broker, wire, name):
    calls.create_topic(wire, name, configs=ACKED)
    for group in ("fast", "slow"):
        calls.commit_offsets(wire, group, name, {0: 0})
    written = [secret() for _ in range(3)]
    for value in written:
        calls.produce(wire, name, [value])

    calls.commit_offsets(wire, "fast", name, {0: 99})
    calls.commit_offsets(wire, "slow", name, {0: 1})
    steps.wait_until_off_disk([broker], written[0])
    assert values(wire, name) == written[1:]

    calls.succeeded(wire.call("DeleteGroups", 2, groups_names=["slow"]).results[0])
    steps.wait_until_off_disk([broker], written[2])
    assert offset_at(wire, name) == 3


def test_a_topic_with_no_subscription_outlasts_the_brokers_retention_but_not_its_own(start_broker):
    brief = HASTY | {"log.retention.ms": 1, "log.retention.check.interval.ms": 20}
    with start_broker(brief).connect() as wire:
        for topic, configs in {
            "kept": ACKED,
            "own": ACKED | {"retention.ms": 1},
            "plain": {},
        }.items():
            calls.create_topic(wire, topic, configs=configs)
            calls.produce(wire, topic, [b"v"])
        wait_for_start(wire, "own", 1)
        wait_for_start(wire, "plain", 1)
        witness_trimming(wire, "witness")
        assert values(wire, "kept") == [b"v"]


def test_a_group_that_has_joined_holds_the_log_until_it_commits(broker, wire, name):
    calls.create_topic(wire, name, 2, ACKED)
    member = Member(broker.connect(), f"{name}-joined")
    member.protocols = {"range": struct.pack(">hih", 0, 1, len(name)) + name.encode() + bytes(4)}
    with member.wire:
        calls.succeeded(member.join())
        calls.succeeded(member.sync())
        for index in (0, 1):
            calls.produce(wire, name, [b"a", b"b"], index)
        calls.commit_offsets(wire, f"{name}-done", name, {0: 2, 1: 2})
        witness_trimming(wire, f"{name}-witness")
        assert offset_at(wire, name) == 0

        assert member.commit(name, 1) == 0
        wait_for_start(wire, name, 1)
        assert offset_at(wire, name, index=1) == 0


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_real_consumer_drains_a_backlog_as_it_commits(broker, wire, name, protocol):
    def stored_bytes():
        return broker.metrics()[
            f'klamm_log_size_bytes{{namespace="public/default",topic="{name}",partition="0"}}'
        ]

    calls.create_topic(wire, name, configs=ACKED)
    for _ in range(8):
        calls.produce(wire, name, [bytes(600_000)])
    settings = {"bootstrap.servers": broker.address, "group.id": name, "group.protocol": protocol}
    settings |= {"auto.offset.reset": "earliest", "enable.auto.commit": False}
    consumer = confluent_kafka.Consumer(settings)
    try:
        consumer.subscribe([name])
        for offset in range(8):
            record = wait_for("a record", lambda: consumer.poll(0.1))
            assert record.offset() == offset
            consumer.commit(record, asynchronous=False)
            wait_for_start(wire, name, offset + 1)
            assert stored_bytes() // 600_000 == 7 - offset
    finally:
        consumer.close()


def test_a_namespace_hands_it_down_and_it_goes_on_after_a_kill(start_broker):
    broker = start_broker(HASTY)
    admin, acked = Admin(broker), secret()
    admin.create_namespace("acme/queues")
    admin("PATCH", "namespaces/acme/queues/settings", ACKED)
    with steps.enter(broker.connect(), "acme/queues") as wire:
        calls.create_topic(wire, "jobs")
        calls.commit_offsets(wire, "slow", "jobs", {0: 1})
        calls.commit_offsets(wire, "fast", "jobs", {0: 3})
        for value in (b"first", acked, b"rest"):
            calls.produce(wire, "jobs", [value])
    with broker.connect() as wire:
        calls.create_topic(wire, "jobs")
        calls.commit_offsets(wire, "namesake", "jobs", {0: 0})
    broker.restart(kill=True)

    with steps.enter(broker.connect(), "acme/queues") as wire:
        calls.wait_until_led(wire, "jobs")
        wait_for_start(wire, "jobs", 1)
        calls.commit_offsets(wire, "slow", "jobs", {0: 2})
        steps.wait_until_off_disk([broker], acked)
        assert values(wire, "jobs") == [b"rest"]
