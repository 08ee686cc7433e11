"""OffsetCommit, OffsetFetch, and what `__consumer_offsets` shows of them."""

import struct

import pytest

from harness import calls
from harness.members import Member
from harness.waiting import wait_for

OFFSETS_TOPIC = "__consumer_offsets"


def commit(wire, group, partitions, version=9, topic=None, **fields):
    calls.wait_for_coordinator(wire, group)
    topics = [{"name": topic or group, "partitions": partitions}]
    reply = wire.call("OffsetCommit", version, group_id=group, topics=topics, **fields)
    return {p.partition_index: p.error_code for t in reply.topics for p in t.partitions}


def fetch(wire, group, topics, version=9):
    """Each result by (topic, partition)."""
    calls.wait_for_coordinator(wire, group)
    ask = {"group_id": group, "topics": topics}
    reply = wire.call("OffsetFetch", version, **ask, groups=[ask])
    result = reply.groups[0] if version >= 8 else reply
    assert result.get("error_code", 0) == 0
    return {(t.name, p.partition_index): p for t in result.topics for p in t.partitions}


def delete_topic(wire, topic):
    calls.succeeded(
        wire.call("DeleteTopics", 5, topic_names=[topic], timeout_ms=30_000).responses[0]
    )


@pytest.mark.parametrize("version", range(2, 10))
def test_commit(wire, name, version):
    calls.create_topic(wire, name, 3)
    metadata = {0: None, 1: "é" * 4096, 2: "x" * 4097, 3: "", -1: ""}
    partitions = [
        {"partition_index": n, "committed_offset": 7, "committed_leader_epoch": 5}
        | {"committed_metadata": text}
        for n, text in metadata.items()
    ]

    assert commit(wire, name, partitions, version) == {0: 0, 1: 0, 2: 12, 3: 3, -1: 3}
    assert commit(wire, name, partitions[:1], version, topic="no-such-topic") == {0: 3}

    epoch = 5 if version >= 6 else -1
    stored = fetch(wire, name, None).values()
    found = sorted((p.metadata, p.committed_offset, p.committed_leader_epoch) for p in stored)
    assert found == [("", 7, epoch), ("é" * 4096, 7, epoch)]


@pytest.mark.parametrize("version", [8, 9])
def test_a_member_of_a_group_that_does_not_exist_cannot_commit(wire, name, version):
    calls.create_topic(wire, name)
    fields = {"member_id": "m", "generation_id_or_member_epoch": 1}
    assert Member(wire, name).commit(name, 1, version, **fields) == (69 if version >= 9 else 22)


@pytest.mark.parametrize("version", range(1, 10))
def test_fetch(wire, name, version):
    calls.create_topic(wire, name, 2)
    topics = [{"name": name, "partition_indexes": [0, 1, 9]}]
    topics += [{"name": "no-such-topic", "partition_indexes": [0]}]

    def offsets(topics):
        results = fetch(wire, name, topics, version)
        assert all((p.error_code, p.metadata) == (0, "") for p in results.values())
        return {key: p.committed_offset for key, p in results.items()}

    nothing = dict.fromkeys([(name, 0), (name, 1), (name, 9), ("no-such-topic", 0)], -1)
    assert offsets(topics) == nothing
    calls.commit_offsets(wire, name, name, {1: 42})
    assert offsets(topics) == nothing | {(name, 1): 42}
    assert offsets([]) == {}
    if version >= 2:
        assert offsets(None) == {(name, 1): 42}


def test_one_fetch_serves_many_groups_even_the_nameless_one(wire, name):
    calls.create_topic(wire, name)
    groups = {f"{name}-{n}": n for n in range(5)} | {"": 5}
    for group, offset in groups.items():
        calls.commit_offsets(wire, group, name, {0: offset})

    topics = [{"name": name, "partition_indexes": [0]}]
    reply = wire.call("OffsetFetch", 8, groups=[{"group_id": g, "topics": topics} for g in groups])
    assert {g.group_id: g.topics[0].partitions[0].committed_offset for g in reply.groups} == groups


@pytest.mark.klamm_only
def test_an_offset_that_is_asked_for_many_times_is_sent_once(wire, name):
    calls.create_topic(wire, name)
    commit(wire, name, [{"partition_index": 0, "committed_metadata": "x" * 4096}])
    ask = {"group_id": name, "topics": [{"name": name, "partition_indexes": [0] * 30}] * 30}

    reply = wire.call("OffsetFetch", 8, groups=[ask] * 30)
    assert [len(t.partitions) for g in reply.groups for t in g.topics] == [1]


def test_a_topic_that_is_created_again_starts_without_offsets(wire, name):
    calls.create_topic(wire, name)
    calls.commit_offsets(wire, name, name, {0: 5})
    delete_topic(wire, name)
    calls.create_topic(wire, name)
    wait_for("the offsets to go", lambda: calls.committed_offsets(wire, name, name) == {})


def test_lag_monitors_find_a_commit_where_kafka_puts_it(wire, name):
    calls.create_topic(wire, name)
    calls.commit_offsets(wire, "hello-ü", name, {0: 77})
    topic = calls.describe_topic(wire, OFFSETS_TOPIC)
    assert (topic.is_internal, len(topic.partitions)) == (True, 3)

    java_hash = 0
    for char in "hello-ü":
        java_hash = (java_hash * 31 + ord(char) + 2**31) % 2**32 - 2**31
    key = b"\0\x01\0\x08" + "hello-ü".encode() + struct.pack(">h", len(name)) + name.encode()
    records = calls.read_records(wire, OFFSETS_TOPIC, abs(java_hash) % 3)
    (value,) = [record.value for record in records if record.key == key + bytes(4)]
    assert struct.unpack_from(">hqi", value) in [(3, 77, -1), (4, 77, -1)]

    ask = {"resource_type": 2, "resource_name": OFFSETS_TOPIC}
    ask["configuration_keys"] = ["cleanup.policy"]
    assert wire.call("DescribeConfigs", 4, resources=[ask]).results[0].configs[0].value == "compact"


def test_deletions_outlive_a_kill_and_offsets_expire(start_broker):
    broker = start_broker({"offsets.retention.check.interval.ms": 100})
    with broker.connect() as wire:
        for topic in ["kept", "dropped"]:
            calls.create_topic(wire, topic)
            for group in ["billing", "deleted"]:
                calls.commit_offsets(wire, group, topic, {0: 3})
        calls.succeeded(wire.call("DeleteGroups", 2, groups_names=["deleted"]).results[0])
        delete_topic(wire, "dropped")
        wait_for("the offsets to go", lambda: len(fetch(wire, "billing", None)) == 1)

    broker.restart(kill=True)

    with broker.connect() as wire:
        assert fetch(wire, "deleted", None) == {}
        assert list(fetch(wire, "billing", None)) == [("kept", 0)]
        brief = commit(wire, "brief", [{"partition_index": 0}], 2, "kept", retention_time_ms=200)
        assert brief == {0: 0}
        wait_for("the offset to expire", lambda: fetch(wire, "brief", None) == {})
        assert calls.committed_offsets(wire, "billing", "kept") == {0: 3}
