"""Apache Kafka 4.4 as the source."""

import pytest

from cluster.steps import BRISK
from harness import calls, shares
from harness.batches import CODECS, CONTROL, Record, build_batch
from harness.broker import Broker
from harness.relay import Relay
from harness.transactions import Transactor
from harness.waiting import wait_for
from links import steps
from links.link import Link
from links.steps import assert_mirrored, committed_values, wait_for_growth, write
from links.traffic import Reader, Writer, values_of

pytestmark = pytest.mark.klamm_only


@pytest.fixture(scope="module")
def kafka_and_relay(tmp_path_factory):
    hasty = {"log.cleaner.backoff.ms": 50, "log.initial.task.delay.ms": 0}
    node = Broker("kafka", tmp_path_factory.mktemp("kafka"), BRISK | hasty | shares.BRISK)
    with Relay(node) as relay, node:
        yield node, relay


@pytest.fixture
def kafka(kafka_and_relay):
    return kafka_and_relay[0]


@pytest.fixture
def relay(kafka_and_relay):
    yield kafka_and_relay[1]
    kafka_and_relay[1].heal()


def create_compacted(kafka, topic):
    """It has a gap, a thinned batch, an empty one and a tombstone, and is cleaned no further."""
    configs = {
        "cleanup.policy": "compact",
        "segment.bytes": 1 << 20,
        "min.cleanable.dirty.ratio": 0,
    }
    steps.create(kafka, topic, configs=configs)
    # Kafka keeps a producer's last batch, even when none of its records is left.
    stamp = {"producer_id": 7_000, "producer_epoch": 0, "base_sequence": 0}
    thinned = [Record(b"old", b"a"), Record(b"kept", b"b"), Record(b"old", b"c")]
    with kafka.connect() as wire:
        for batch in (
            build_batch(thinned, "zstd"),
            build_batch([Record(b"old", b"a")]),
            build_batch([Record(b"old", b"c")], **stamp),
            build_batch([Record(b"new", b"a"), Record(None, b"c")]),
        ):
            calls.succeeded(calls.produce_raw(wire, topic, batch))
    write(kafka, topic, *(Record(bytes(600_000), key) for key in (b"x", b"y")))

    def shape():
        return [(it.base_offset, it.record_count) for it in steps.batches(kafka, topic)]

    wait_for("compaction", lambda: shape() == [(0, 1), (4, 0), (5, 2), (7, 1), (8, 1)])


def create_trimmed(kafka, topic):
    """Partition 0 starts inside a batch, 1 at a batch, and 2 at its end."""
    steps.create(kafka, topic, 3, {"retention.ms": 999_000_000})
    with kafka.connect() as wire:
        for partition, start in enumerate((4, 6, 15)):
            for codec in CODECS:
                batch = build_batch([f"{codec} {n}".encode() for n in range(3)], codec)
                calls.succeeded(calls.produce_raw(wire, topic, batch, partition))
            steps.trim(kafka, topic, start, partition)


def test_a_live_kafka_moves_to_klamm_and_its_group_resumes_without_a_repeat(kafka, destination):
    create_compacted(kafka, "prices")
    create_trimmed(kafka, "trimmed")
    steps.create(kafka, "payments", 2)
    topics = ["payments", "prices", "trimmed"]

    with Writer(kafka.address, "payments", 2, in_transactions=True) as writer:
        with Reader(kafka.address, "billing", *topics) as before:
            before.wait_for_count(50)
            link = Link(destination).create(kafka.address, ",".join(topics))
            wait_for_growth(destination, "payments")
            link.wait_for("a commit", lambda: steps.committed(destination, "billing", "payments"))
            before.wait_for_count(len(before.seen) + 10)
        writer.wait_for_more()
    link("promote")

    assert_mirrored(kafka, destination, "payments", 2)
    assert_mirrored(kafka, destination, "prices")
    assert_mirrored(kafka, destination, "trimmed", 2)
    assert any(it.attributes & CONTROL for it in steps.batches(destination, "payments"))
    assert [steps.start(destination, "trimmed", n) for n in range(3)] == [4, 6, 15]
    assert steps.settings(destination, "prices")["cleanup.policy"] == "compact"
    assert steps.settings(destination, "trimmed")["retention.ms"] == "999000000"
    assert link.status()["warnings"] == []

    expected = {("payments", n): written for n, written in enumerate(writer.written)}
    expected["prices", 0] = steps.values(kafka, "prices")
    for n, start in enumerate((4, 6, 15)):
        kept = steps.records(kafka, "trimmed", n)
        expected["trimmed", n] = [it.value for it in kept if it.offset >= start]
    for (topic, n), values in expected.items():
        end = steps.offset(kafka, topic, n)
        assert write(destination, topic, Record(b"local", b"local"), partition=n) == end
        values.append(b"local")
    with Reader(destination.address, "billing", *topics) as after:
        after.wait_for("each end", lambda: sum(it.value == b"local" for it in after.seen) == 6)
    assert values_of(before.seen, "payments") and len(values_of(after.seen, "payments")) > 1
    assert {it: values_of(before.seen + after.seen, *it) for it in expected} == expected


def test_a_share_groups_start_offset_follows_from_kafka(kafka, destination):
    with kafka.connect() as wire:
        shares.Queue(wire, "jobs").write([b"a"], [b"b"], [b"c"])
        calls.succeeded(shares.move_cursors(wire, "jobs", "jobs", {0: 2}))
    link = Link(destination).create(kafka.address, "jobs")
    assert_mirrored(kafka, destination, "jobs")

    link("failover")

    with destination.connect() as wire:
        calls.wait_for_coordinator(wire, "jobs")
        assert [it.record.value for it in shares.Sharer(wire, "jobs", "jobs").take()] == [b"c"]


def test_kafkas_committed_records_are_merged(kafka, destination):
    steps.create(kafka, "merged")
    with kafka.connect() as wire:
        producer = Transactor(wire, "merged", is_implicit=True)
        for value, commits in ((b"a", True), (b"aborted", False), (b"b", True)):
            assert producer.send("merged", value) == 0
            producer.finish(commits)

    link = Link(destination).create(kafka.address, "merged", "--mode", "merge")

    link.wait_for_topic("merged", lagRecords=0, progress=1)
    steps.wait_for_end(destination, "merged", 2)
    assert committed_values(destination, "merged") == [b"a", b"b"]


def test_either_side_is_killed_and_the_link_cut_and_delayed_in_mid_copy(kafka, relay, destination):
    steps.create(kafka, "orders", 2)
    steps.fill(kafka, "orders", 500)
    link = Link(destination).create(relay.address, "orders", "--throttle", 200_000)

    def cut():
        relay.cut()
        link.wait_for_status(error=bool)
        relay.heal()

    with Writer(kafka.address, "orders", 2) as writer:
        for fault in (
            cut,
            lambda: relay.delay(0.05),
            lambda: destination.restart(kill=True),
            lambda: kafka.restart(kill=True),
        ):
            wait_for_growth(destination, "orders")
            assert steps.offset(destination, "orders") < 500
            fault()
        wait_for_growth(destination, "orders")
        relay.heal()
    link("alter", "--throttle", 0)

    assert_mirrored(kafka, destination, partitions=2)
    assert steps.values(destination, "orders")[500:] == writer.written[0]
    assert steps.values(destination, "orders", 1) == writer.written[1]
    link.wait_for_status(lagRecords=0, error=None, warnings=[])
