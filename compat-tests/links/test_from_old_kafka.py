"""A real Kafka 0.10.0 as the source, and Klamm posing as the releases since."""

import os
import time
from dataclasses import replace

import pytest

from harness import calls
from harness.batches import Record
from harness.broker import ZooKeeperKafka
from harness.commands import Klamm
from harness.messages import OLD_CODECS, build_message_set, message_records, parse_message_set
from harness.peers import java
from harness.processes import run
from harness.waiting import wait_for
from links import steps
from links.link import Link
from links.steps import DESTINATION, wait_for_end
from links.traffic import Reader

pytestmark = pytest.mark.klamm_only


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    node = ZooKeeperKafka(tmp_path_factory.mktemp("kafka"), "0.10.0.1")
    node.settings |= {"num.partitions": 2, "message.max.bytes": 32 << 20}
    node.settings |= {"replica.fetch.max.bytes": 32 << 20}
    with node:
        yield node


def store_in_format_0(kafka, topic):
    """This release can only be told through ZooKeeper."""
    where = ["--zookeeper", kafka.settings["zookeeper.connect"], "--topic", topic]
    shape = ["--partitions", 2, "--replication-factor", 1]
    setting = ["--config", "message.format.version=0.9.0"]
    run(
        java(
            "kafka.admin.TopicCommand", "--create", *where, *shape, *setting, release=kafka.release
        )
    )


def send(node, topic, records, codec="none", magic=1, partition=0):
    """The topic is made on first use."""
    messages = build_message_set(magic, records, codec)
    with node.connect() as wire:

        def is_taken():
            wire.call("Metadata", 1, topics=[{"name": topic}])
            code = calls.produce_raw(wire, topic, messages, partition, version=2).error_code
            assert code in (0, 3, 5, 6)
            return code == 0

        wait_for(f"{topic} to take a write", is_taken)


def stored(node, topic, partition=0):
    ask = {"partition": partition, "partition_max_bytes": 32 << 20}
    with node.connect() as wire:
        reply = wire.call("Fetch", 2, topics=[{"topic": topic, "partitions": [ask]}])
    return calls.succeeded(reply.responses[0].partitions[0]).records


def assert_converted(kafka, destination, topic, partition=0):
    theirs = message_records(stored(kafka, topic, partition))
    wait_for_end(destination, topic, len(theirs), partition)
    expected = [replace(it, timestamp=-1) if it.timestamp is None else it for it in theirs]
    assert expected and steps.records(destination, topic, partition) == expected


def commit(node, group, topic, offset):
    topics = [{"name": topic, "partitions": [{"committed_offset": offset}]}]
    with node.connect() as wire:

        def is_taken():
            wire.call("FindCoordinator", 0, key=group)
            reply = wire.call("OffsetCommit", 2, group_id=group, topics=topics)
            return reply.topics[0].partitions[0].error_code == 0

        wait_for(f"{group} to commit", is_taken)


@pytest.mark.parametrize("magic", [0, 1])
def test_messages_of_every_codec_become_batches_at_the_same_offsets(kafka, destination, magic):
    topic, now = f"format-{magic}", int(time.time() * 1000)
    if magic == 0:
        store_in_format_0(kafka, topic)
    shapes = [
        Record(b"value" * 50, b"key", timestamp=now),
        Record(None, b"tombstone", timestamp=now - 5),
        Record(b"", None, timestamp=now + 5),
    ]

    def send_each_codec():
        for partition in (0, 1):
            for codec in OLD_CODECS:
                send(kafka, topic, shapes, codec, magic, partition)

    send_each_codec()
    link = Link(destination).create(kafka.address, topic)
    assert_converted(kafka, destination, topic)
    # The last batch is compared with messages, which it does not equal byte for byte.
    destination.restart(kill=True)
    send_each_codec()

    for partition in (0, 1):
        assert_converted(kafka, destination, topic, partition)
    kinds = {(it.magic, it.codec) for it in parse_message_set(stored(kafka, topic))}
    assert kinds == {(magic, codec) for codec in OLD_CODECS}
    assert {it.codec for it in steps.batches(destination, topic)} == set(OLD_CODECS)
    assert steps.settings(destination, topic)["retention.ms"] == "-1"
    link.wait_for_topic(topic, state="copying", lagRecords=0, error=None)


def test_a_message_larger_than_a_fetch_is_copied(kafka, destination):
    for value in (b"before", os.urandom(20 << 20), b"after"):
        send(kafka, "large", [value])

    Link(destination).create(kafka.address, "large")

    assert_converted(kafka, destination, "large")


def listed_groups(kafka):
    with kafka.connect() as wire:
        return {group.group_id for group in wire.call("ListGroups", 0).groups}


def test_a_group_moves_although_this_release_stops_listing_it_with_its_last_member(
    kafka, start_broker
):
    # So the last commit falls between two intervals.
    destination = start_broker(DESTINATION | {"klamm.link.sync.interval.ms": 1_000})
    send(kafka, "moved", [b"a", b"b"], "gzip")
    link = Link(destination).create(kafka.address, "moved")
    with Reader(kafka.address, "billing", "moved", limit=3) as before:
        steps.wait_for_commit(destination, "billing", {0: 2}, "moved")
        send(kafka, "moved", [b"c", b"d"], "gzip")
        before.wait_for_count(3)
    assert "billing" not in listed_groups(kafka)

    link("promote")

    assert steps.write(destination, "moved", b"local") == 4
    assert Klamm(destination)("consume", "moved", "--group", "billing", "-e") == "d\nlocal\n"


def test_a_group_that_this_release_has_never_listed_follows_if_it_is_named(kafka, destination):
    send(kafka, "idle", [b"a", b"b"])
    commit(kafka, "idle", "idle", 1)
    assert "idle" not in listed_groups(kafka)

    Link(destination).create(kafka.address, "idle", "--groups", "idle,other-.*")

    steps.wait_for_commit(destination, "idle", {0: 1}, "idle")


def test_old_messages_are_merged(kafka, destination):
    send(kafka, "merged", [b"a", b"b"], "snappy")

    Link(destination).create(kafka.address, "merged", "--mode", "merge")

    wait_for_end(destination, "merged", 2)
    merged = [(it.value, it.headers) for it in steps.records(destination, "merged")]
    assert merged == [(value, [("klamm-origin", b"old")]) for value in (b"a", b"b")]


@pytest.mark.parametrize("release", ["0.10.1", "0.10.2", "0.11", "1.1", "2.3", "2.8", "3.9"])
def test_each_later_release_is_mirrored_with_its_groups(start_broker, destination, release):
    source = start_broker({"klamm.protocol.release": release, "log.retention.ms": 999_000_000})
    send(source, "orders", [Record(b"a", timestamp=int(time.time() * 1000))] * 3, "lz4")
    commit(source, "billing", "orders", 2)

    link = Link(destination).create(source.address)

    assert_converted(source, destination, "orders")
    steps.wait_for_commit(destination, "billing", {0: 2})
    retention = "-1" if release.startswith("0.10") else "999000000"
    assert steps.settings(destination, "orders")["retention.ms"] == retention
    link.wait_for_status(lagRecords=0, lastError=None)
