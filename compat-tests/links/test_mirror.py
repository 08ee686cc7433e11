"""What a mirror copies, and from which topics."""

import os
import time

import pytest

from harness import calls
from harness.batches import CODECS, LOG_APPEND_TIME, Record, build_batch
from harness.transactions import Transactor
from harness.waiting import wait_for
from links import steps
from links.link import Link
from links.steps import (
    DESTINATION,
    POLICY_VIOLATION,
    assert_mirrored,
    committed_values,
    values,
    write,
)

pytestmark = pytest.mark.klamm_only

INVALID_PARTITIONS = 37


def test_batches_of_every_codec_keep_their_partitions_offsets_and_bytes(source, destination):
    then = int(time.time() * 1000) - 60_000
    shapes = [
        Record(b"value", b"key", [("twice", b"1"), ("twice", None)], then),
        Record(None, b"tombstone", timestamp=then - 5),
        Record(b"", None, timestamp=then + 5),
    ]

    def write_each_codec():
        with source.connect() as wire:
            for partition, codec in enumerate(CODECS):
                batch = build_batch(shapes, codec)
                calls.succeeded(calls.produce_raw(wire, "orders", batch, partition))

    steps.create(source, "orders", len(CODECS))
    write_each_codec()
    Link(destination).create(source.address)
    assert_mirrored(source, destination, partitions=len(CODECS))

    write_each_codec()
    assert_mirrored(source, destination, partitions=len(CODECS))
    assert [steps.batches(destination, "orders", n)[1].codec for n in range(5)] == list(CODECS)
    assert steps.offset(destination, "orders", at=then + 1) == 2


def test_the_mirrors_own_settings_neither_stamp_recompress_nor_refuse(source, start_broker):
    strict = {"message.max.bytes": 1_000, "compression.type": "gzip"}
    destination = start_broker(DESTINATION | strict)
    stamped = {"message.timestamp.type": "LogAppendTime", "max.message.bytes": 16 << 20}
    steps.create(source, "orders", configs=stamped)
    write(source, "orders", b"small", os.urandom(9 << 20), b"small")
    # What the source took before stays, whatever its limit is now.
    steps.configure(source, "orders", {"max.message.bytes": 1_000})

    Link(destination).create(source.address)

    assert_mirrored(source, destination)
    assert steps.batches(destination, "orders")[0].attributes == LOG_APPEND_TIME


def test_names_and_patterns_match_whole_names_of_old_and_new_topics(source, destination):
    for topic in ("orders", "orders-2", "old-orders", "billing.eu", "billing.test", "billing"):
        steps.create(source, topic)
    Link(destination).create(source.address, r"orders,billing\..*", "--exclude", r".*\.test")
    wait_for("the first topics", lambda: len(steps.topics(destination)) >= 2)

    for topic in ("billing.new.test", "unrelated", "billing.us"):
        steps.create(source, topic, 2)
        write(source, topic, b"late")

    assert_mirrored(source, destination, "billing.us")
    assert steps.topics(destination) == {"orders": 1, "billing.eu": 1, "billing.us": 2}


def test_the_sources_internal_topics_are_left_out(source, destination):
    steps.create(source, "orders")
    with source.connect() as wire:
        producer = Transactor(wire, "writer", is_implicit=True)
        assert producer.send("orders", b"a") == producer.send_offset("billing", "orders", 1) == 0
        producer.finish(commit=True)

    link = Link(destination).create(source.address, ".*")

    steps.wait_for_commit(destination, "billing", {0: 1})
    assert list(link.topics()) == ["orders"]
    assert steps.topics(destination) == {"orders": 1}


def test_a_mirror_takes_no_write_and_gains_partitions_only_from_its_source(source, destination):
    steps.mirror(source, destination, b"a")

    assert steps.attempt(destination, "orders")[0] == POLICY_VIOLATION
    assert steps.grow(destination, "orders", 5) == INVALID_PARTITIONS

    assert steps.grow(source, "orders", 3) == 0
    for partition in range(3):
        write(source, "orders", b"b", partition=partition)
    assert_mirrored(source, destination, partitions=3)
    assert steps.topics(destination) == {"orders": 3}


def test_a_topic_that_is_here_already_is_left_alone(source, destination):
    for topic in ("orders", "refunds"):
        steps.create(source, topic, 2)
        write(source, topic, b"theirs", b"theirs")
    steps.create(destination, "orders")
    write(destination, "orders", b"ours")

    link = Link(destination)
    assert "orders is here" in link.warning("create", "--source", source.address, "--topics", ".*")

    assert "already" in link.wait_for_topic("orders", state="failing")["error"]
    assert_mirrored(source, destination, "refunds")
    assert write(destination, "orders", b"still ours") == 1
    assert steps.topics(destination)["orders"] == 1

    steps.delete(destination, "orders")
    assert_mirrored(source, destination)


def test_open_and_aborted_transactions_are_hidden_as_on_the_source(source, destination):
    steps.create(source, "orders")
    with source.connect() as wire:
        slow, quick = (Transactor(wire, name, is_implicit=True) for name in ("slow", "quick"))
        for value, commits in ((b"kept", True), (b"aborted", False)):
            assert quick.send("orders", value) == 0
            quick.finish(commits)
        assert slow.send("orders", b"open") == 0
        write(source, "orders", b"behind")
        Link(destination).create(source.address)

        assert_mirrored(source, destination)
        assert committed_values(destination) == [b"kept"]
        destination.restart(kill=True)
        assert committed_values(destination) == [b"kept"]

        slow.finish(commit=False)
    assert_mirrored(source, destination)
    assert committed_values(destination) == [b"kept", b"behind"]


@pytest.mark.parametrize("commits", [True, False], ids=["commit", "abort"])
def test_a_local_transactions_marker_takes_no_offset_and_ends_nothing(source, destination, commits):
    steps.mirror(source, destination, b"a")
    with source.connect() as there, destination.connect() as here:
        theirs, ours = (Transactor(wire, "writer", is_implicit=False) for wire in (there, here))
        assert (ours.id, ours.epoch) == (theirs.id, theirs.epoch)
        assert theirs.send("orders", b"open") == 0
        assert_mirrored(source, destination)

        assert ours.add("orders", [0]) == [0]
        assert ours.send("orders", b"local") == POLICY_VIOLATION
        ours.finish(commits)

        assert steps.offset(destination, "orders") == 2
        assert committed_values(destination) == [b"a"]
        theirs.finish(not commits)
    assert_mirrored(source, destination)
    assert committed_values(destination) == committed_values(source)


def test_batches_carry_the_mirrors_leader_epoch(source, destination):
    def epoch(node):
        steps.served_end(node, "orders")
        with node.connect() as wire:
            return calls.describe_topic(wire, "orders").partitions[0].leader_epoch

    steps.create(source, "orders")
    for _ in range(3):
        source.restart()
    write(source, "orders", b"a")
    Link(destination).create(source.address)
    assert_mirrored(source, destination)
    first = epoch(destination)
    destination.restart()
    write(source, "orders", b"b")
    assert_mirrored(source, destination)

    assert first < epoch(destination) < epoch(source)
    stamped = [batch.partition_leader_epoch for batch in steps.batches(destination, "orders")]
    assert stamped == [first, epoch(destination)]


def test_the_start_follows_the_sources_unless_it_waits_for_acknowledgements(source, destination):
    for topic in ("orders", "jobs"):
        steps.create(source, topic)
        write(source, topic, b"a", b"b", b"c")
    Link(destination).create(source.address, ".*")
    assert_mirrored(source, destination, "jobs")
    steps.configure(destination, "jobs", {"klamm.retention.acked": "true"})

    for start in (1, 2):
        for topic in ("jobs", "orders"):
            steps.trim(source, topic, start)
        wait_for("the start to follow", lambda at=start: steps.start(destination, "orders") == at)

    assert values(destination, "orders") == [b"c"]
    assert values(destination, "jobs") == [b"a", b"b", b"c"]


def test_a_memory_topics_mirror_is_on_disk(source, destination):
    steps.create(source, "orders", configs={"klamm.storage": "memory"})
    write(source, "orders", b"a")
    Link(destination).create(source.address)
    assert_mirrored(source, destination)

    source.kill()
    destination.restart(kill=True)

    assert values(destination, "orders") == [b"a"]
    assert steps.settings(destination, "orders")["klamm.storage"] == "disk"


def test_settings_follow_and_a_change_here_stays_until_the_source_changes_that_key(
    start_broker, destination
):
    source = start_broker({"log.retention.ms": 999_000_000, "log.index.interval.bytes": 999})
    own = {"retention.bytes": "7000000", "segment.ms": "8000000", "max.message.bytes": "90000"}
    left_out = {
        "leader.replication.throttled.replicas": "0:1",
        "unclean.leader.election.enable": "true",
        "flush.messages": "5",
    }
    steps.create(source, "orders", configs=own | left_out)
    steps.create(destination, "plain")
    usual = steps.settings(destination, "plain")

    def wait_for_settings(expected):
        wait_for(f"{expected}", lambda: steps.settings(destination, "orders") == expected, 20)

    Link(destination).create(source.address)
    steps.wait_for_end(destination, "orders", 0)
    expected = usual | own | {"retention.ms": "999000000"}
    assert steps.settings(destination, "orders") == expected

    steps.configure(destination, "orders", {"retention.bytes": 1 << 40})
    steps.configure(source, "orders", {"segment.ms": 9_000_000, "max.message.bytes": None})
    expected |= {"segment.ms": "9000000", "max.message.bytes": usual["max.message.bytes"]}
    wait_for_settings(expected | {"retention.bytes": str(1 << 40)})

    steps.configure(source, "orders", {"retention.bytes": 6_000_000})
    wait_for_settings(expected | {"retention.bytes": "6000000"})


def test_renamed_topics_keep_their_batches_and_groups_even_when_swapped(source, destination):
    for topic, count in {"a": 1, "b": 2, "c": 3, "same": 4}.items():
        steps.create(source, topic)
        write(source, topic, *[topic.encode()] * count)
        steps.commit(source, "billing", {0: count}, topic)

    link = Link(destination).create(source.address, ".*", "--rename", "a,b;b,a;c,d")

    names = {"b": "a", "a": "b", "d": "c", "same": "same"}
    for ours, theirs in names.items():
        assert_mirrored(source, destination, theirs, named=ours)
        steps.wait_for_commit(destination, "billing", {0: steps.offset(source, theirs)}, ours)
    assert {topic: it["sourceTopic"] for topic, it in link.topics().items()} == names

    steps.create(source, "d")
    write(source, "d", *[b"would collide"] * 5)
    write(source, "c", b"c")
    link.wait_for_warning(" d ", "left out")
    assert_mirrored(source, destination, "c", named="d")


def test_a_malformed_or_colliding_map_of_names_is_refused(source, destination):
    for topic in ("a", "b", "left-out"):
        steps.create(source, topic)
    steps.create(destination, "taken")
    link = Link(destination)

    for rename, reason in {
        **{it: f'"{it}" is not a pair of names' for it in ("a", "a,x,y", "a,", ",x", "a,no/slash")},
        "a,x;a,y": "a is renamed twice",
        "a,__consumer_offsets": "__consumer_offsets is an internal topic",
        "left-out,x": "left-out is renamed, but is not among the link's topics",
        "a,twice;b,twice": "a and b would collide under the name twice",
        "a,b": "a would collide, as b, with the source's b",
        "a,taken": "a would collide, as taken, with a topic that is here",
    }.items():
        options = ["--source", source.address, "--topics", "a,b", "--rename", rename]
        assert reason in link.refusal("create", *options), rename

    assert link.klamm.json("link", "list") == []
    assert steps.topics(destination) == {"taken": 1}
