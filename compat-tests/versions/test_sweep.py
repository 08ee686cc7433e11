"""Every advertised version of every API succeeds once and fails once, in replies that a strict
codec of another make can read."""

import itertools
import time
import uuid

import pytest

from harness import access, calls, shares
from harness.attempts import acl_filter
from harness.batches import Record, build_batch, parse_records
from harness.broker import Broker
from harness.members import Member, stabilize
from harness.messages import build_message_set, message_records
from harness.peers import KAFKA_3
from harness.security import ADMIN, Security, login
from harness.transactions import Transactor
from harness.waiting import wait_for
from harness.wire import api_name

OUT_OF_RANGE, UNKNOWN_TOPIC, INVALID_TOPIC, ILLEGAL_GENERATION = 1, 3, 17, 22
UNKNOWN_MEMBER, INVALID_SESSION_TIMEOUT, UNSUPPORTED_VERSION, TOPIC_EXISTS = 25, 26, 35, 36
INVALID_PARTITIONS, INVALID_CONFIG, INVALID_REQUEST, GROUP_NOT_FOUND = 37, 40, 42, 69
PRODUCER_ID_MAPPING, NOT_ATTEMPTED, INVALID_UPDATE, ID_NOT_FOUND = 49, 55, 95, 105
STALE_PRODUCER, FENCED_MEMBER, MISMATCHED_ENDPOINT, INVALID_REGEX = 47, 110, 114, 128
INVALID_ASSIGNMENT, NOT_NEEDED, NOT_REGISTERED = 39, 84, 102
DUPLICATE_VOTER, VOTER_NOT_FOUND = 126, 127
ILLEGAL_SASL_STATE, SECURITY_DISABLED, NOT_FOUND = 34, 54, 91
TOPIC_RESOURCE = 2
# Without ZooKeeper, Kafka 3.9 advertises these and refuses them.
NEEDING_ZOOKEEPER = {("OffsetCommit", 0), ("OffsetFetch", 0)}
OFF_IN_KAFKA_3 = {"ConsumerGroupHeartbeat", "ConsumerGroupDescribe", "UpdateFeatures"}
OFF_IN_KAFKA_3 |= {"DescribeQuorum", "UnregisterBroker", "AddRaftVoter", "RemoveRaftVoter"}
OFF_IN_KAFKA_3 |= {"ShareGroupHeartbeat", "ShareGroupDescribe", "ShareFetch", "ShareAcknowledge"}
OFF_IN_KAFKA_3 |= {f"{verb}ShareGroupOffsets" for verb in ("Describe", "Alter", "Delete")}
CASES = {}


def sweeps(api):
    """A case is given a connection, a version, and a topic with two records in its one partition.
    The topic's name is free for a group."""
    return lambda case: CASES.setdefault(api, case)


def codes(results):
    return [result.error_code for result in results]


def by_index(results, field="partition_index"):
    return sorted(results, key=lambda result: result[field])


def new_member(wire, group):
    member = Member(wire, group)
    # Kafka 3.9 never answers a consumer whose subscription it cannot read.
    member.protocols["range"] = bytes(10)
    return member


def named(wire, topic):
    return {"name": topic, "topic_id": calls.describe_topic(wire, topic).topic_id}


def in_transaction(wire, topic):
    producer = Transactor(wire, topic, is_implicit=False)
    assert producer.send(topic, b"c") == 0
    return producer


def stable_member(wire, group):
    stabilize(member := new_member(wire, group))
    return member


@sweeps("Produce")
def produce(wire, version, topic):
    records = build_batch([b"c"]) if version >= 3 else build_message_set(version // 2, [b"c"])
    assert calls.produce_raw(wire, topic, records, 0, version).base_offset == 2
    assert calls.produce_raw(wire, topic, records, 9, version).error_code == UNKNOWN_TOPIC


@sweeps("Fetch")
def fetch(wire, version, topic):
    def ask(partition, offset):
        wanted = [{"partition": partition, "fetch_offset": offset, "partition_max_bytes": 9_999}]
        named = {"topic": topic, "topic_id": calls.describe_topic(wire, topic).topic_id}
        reply = wire.call("Fetch", version, topics=[named | {"partitions": wanted}])
        return reply.responses[0].partitions[0]

    parse = parse_records if version >= 4 else message_records
    assert [record.value for record in parse(ask(0, 0).records)] == [b"a", b"b"]
    assert codes([ask(0, 9), ask(9, 0)]) == [OUT_OF_RANGE, UNKNOWN_TOPIC]


@sweeps("ListOffsets")
def list_offsets(wire, version, topic):
    asks = [{"partition_index": index, "timestamp": calls.LATEST} for index in (0, 9)]
    topics = [{"name": topic, "partitions": asks}]
    reply = wire.call("ListOffsets", version, replica_id=-1, topics=topics)
    found, unknown = by_index(reply.topics[0].partitions)
    assert ([found.offset] if version else found.old_style_offsets) == [2]
    assert unknown.error_code == UNKNOWN_TOPIC


@sweeps("Metadata")
def metadata(wire, version, topic):
    reply = wire.call("Metadata", version, topics=[{"name": topic}, {"name": "not valid"}])
    found = {result.name: result for result in reply.topics}
    assert found[topic].partitions[0].leader_id == reply.brokers[0].node_id
    assert found["not valid"].error_code == INVALID_TOPIC


@sweeps("OffsetCommit")
def offset_commit(wire, version, topic):
    calls.wait_for_coordinator(wire, topic)
    asks = [{"partition_index": index, "committed_offset": 1} for index in (0, 9)]
    topics = [(named(wire, topic) if version >= 10 else {"name": topic}) | {"partitions": asks}]
    reply = wire.call("OffsetCommit", version, group_id=topic, topics=topics)
    assert codes(by_index(p for t in reply.topics for p in t.partitions)) == [0, UNKNOWN_TOPIC]
    assert calls.committed_offsets(wire, topic, topic) == {0: 1}


@sweeps("OffsetFetch")
def offset_fetch(wire, version, topic):
    calls.commit_offsets(wire, topic, topic, {0: 1})
    ask = {"partition_indexes": [0, 9]}
    groups = [{"group_id": topic, "topics": [named(wire, topic) | ask]}]
    asked = {"groups": groups} if version >= 8 else {"topics": [{"name": topic} | ask]}
    reply = wire.call("OffsetFetch", version, group_id=topic, **asked)
    found = by_index((reply.groups[0] if version >= 8 else reply).topics[0].partitions)
    assert [result.committed_offset for result in found] == [1, -1]


@sweeps("FindCoordinator")
def find_coordinator(wire, version, topic):
    def ask(kind):
        fields = {"key": topic, "coordinator_keys": [topic], "key_type": kind}
        reply = wire.call("FindCoordinator", version, **fields)
        return reply.coordinators[0] if version >= 4 else reply

    calls.wait_for_coordinator(wire, topic)
    assert ask(0).port == wire.socket.getpeername()[1]
    assert version == 0 or ask(9).error_code == INVALID_REQUEST


@sweeps("JoinGroup")
def join_group(wire, version, topic):
    member = new_member(wire, topic)
    assert member.join(version, session_timeout_ms=1).error_code == INVALID_SESSION_TIMEOUT
    reply = calls.succeeded(member.join(version))
    assert (reply.leader, reply.members[0].metadata) == (member.id, member.protocols["range"])


@sweeps("Heartbeat")
def heartbeat(wire, version, topic):
    member = stable_member(wire, topic)
    assert member.heartbeat(version) == 0
    assert member.heartbeat(version, generation_id=9) == ILLEGAL_GENERATION


@sweeps("LeaveGroup")
def leave_group(wire, version, topic):
    member = stable_member(wire, topic)
    replies = [member.leave(version), member.leave(version)]
    assert codes(r.members[0] if version >= 3 else r for r in replies) == [0, UNKNOWN_MEMBER]


@sweeps("SyncGroup")
def sync_group(wire, version, topic):
    member = new_member(wire, topic)
    member.join()
    assert member.sync({}, version, member_id="stranger").error_code == UNKNOWN_MEMBER
    assert member.sync({member.id: b"share"}, version).assignment == b"share"


@sweeps("DescribeGroups")
def describe_groups(wire, version, topic):
    member = stable_member(wire, topic)
    calls.wait_for_coordinator(wire, "absent")
    reply = wire.call("DescribeGroups", version, groups=[topic, "absent"])
    found = {group.group_id: group for group in reply.groups}
    assert [described.member_id for described in found[topic].members] == [member.id]
    refusal = GROUP_NOT_FOUND if version >= 6 else 0
    assert (found["absent"].error_code, found["absent"].group_state) == (refusal, "Dead")


@sweeps("ListGroups")
def list_groups(wire, version, topic):
    def listed(**fields):
        return [group.group_id for group in wire.call("ListGroups", version, **fields).groups]

    stable_member(wire, topic)
    assert topic in listed()
    assert version < 4 or listed(states_filter=["Unheard of"]) == []


@sweeps("ApiVersions")
def api_versions(wire, version, _topic):
    def ask(name):
        fields = {"client_software_name": name, "client_software_version": "1"}
        return wire.call("ApiVersions", version, **fields)

    assert "Fetch" in [api_name(api.api_key) for api in ask("sweep").api_keys]
    assert version < 3 or ask("not valid").error_code == INVALID_REQUEST


@sweeps("CreateTopics")
def create_topics(wire, version, topic):
    def create(name):
        configs = [{"name": "retention.ms", "value": "90000"}]
        new = {"name": name, "num_partitions": 2, "replication_factor": 1, "configs": configs}
        return wire.call("CreateTopics", version, topics=[new], timeout_ms=30_000).topics[0]

    assert codes([create(f"{topic}-new"), create(topic)]) == [0, TOPIC_EXISTS]
    calls.wait_until_led(wire, f"{topic}-new", 2)


@sweeps("DeleteTopics")
def delete_topics(wire, version, topic):
    fields = {"topic_names": [topic], "topics": [{"name": topic}], "timeout_ms": 30_000}
    replies = [wire.call("DeleteTopics", version, **fields) for _ in range(2)]
    assert codes(reply.responses[0] for reply in replies) == [0, UNKNOWN_TOPIC]


@sweeps("DeleteRecords")
def delete_records(wire, version, topic):
    def delete(offset):
        topics = [{"name": topic, "partitions": [{"offset": offset}]}]
        reply = wire.call("DeleteRecords", version, topics=topics, timeout_ms=30_000)
        return reply.topics[0].partitions[0]

    assert (delete(1).low_watermark, delete(9).error_code) == (1, OUT_OF_RANGE)


@sweeps("InitProducerId")
def init_producer_id(wire, version, _topic):
    def ask(transactional_id):
        return wire.call("InitProducerId", version, transactional_id=transactional_id)

    wait_for("a producer id", lambda: ask(None).producer_id >= 0)
    assert ask("").error_code == INVALID_REQUEST


@sweeps("OffsetForLeaderEpoch")
def offset_for_leader_epoch(wire, version, topic):
    topics = [{"topic": topic, "partitions": [{"partition": 0}, {"partition": 9}]}]
    reply = wire.call("OffsetForLeaderEpoch", version, topics=topics)
    found = by_index(reply.topics[0].partitions, "partition")
    assert [(p.error_code, p.end_offset) for p in found] == [(0, 2), (UNKNOWN_TOPIC, -1)]


def describe_retention(wire, topic, version=4):
    resource = {"resource_type": TOPIC_RESOURCE, "resource_name": topic}
    resource["configuration_keys"] = ["retention.ms"]
    return wire.call(
        "DescribeConfigs", version, resources=[resource], include_synonyms=True
    ).results[0]


@sweeps("DescribeConfigs")
def describe_configs(wire, version, topic):
    assert [c.value for c in describe_retention(wire, topic, version).configs] == ["604800000"]
    assert describe_retention(wire, "absent", version).error_code == UNKNOWN_TOPIC


def alters_configs(api):
    def case(wire, version, topic):
        def alter(value):
            resource = {"resource_type": TOPIC_RESOURCE, "resource_name": topic}
            resource["configs"] = [{"name": "retention.ms", "value": value}]
            return wire.call(api, version, resources=[resource]).responses[0]

        assert codes([alter("90000"), alter("soon")]) == [0, INVALID_CONFIG]
        wait_for("the value", lambda: describe_retention(wire, topic).configs[0].value == "90000")

    sweeps(api)(case)


alters_configs("AlterConfigs")
alters_configs("IncrementalAlterConfigs")


@sweeps("CreatePartitions")
def create_partitions(wire, version, topic):
    fields = {"topics": [{"name": topic, "count": 2, "assignments": None}], "timeout_ms": 30_000}
    replies = [wire.call("CreatePartitions", version, **fields) for _ in range(2)]
    assert codes(reply.results[0] for reply in replies) == [0, INVALID_PARTITIONS]


@sweeps("DeleteGroups")
def delete_groups(wire, version, topic):
    calls.commit_offsets(wire, topic, topic, {0: 1})
    calls.wait_for_coordinator(wire, "absent")
    replies = [wire.call("DeleteGroups", version, groups_names=[g]) for g in (topic, "absent")]
    assert codes(reply.results[0] for reply in replies) == [0, GROUP_NOT_FOUND]


@sweeps("DescribeCluster")
def describe_cluster(wire, version, _topic):
    assert wire.call("DescribeCluster", version).brokers[0].port == wire.socket.getpeername()[1]
    refusal = wire.call("DescribeCluster", version, endpoint_type=2).error_code
    assert refusal == (MISMATCHED_ENDPOINT if version else 0)


@sweeps("AddPartitionsToTxn")
def add_partitions_to_txn(wire, version, topic):
    producer = Transactor(wire, topic, is_implicit=False)
    assert producer.add(topic, [0, 9], version) == [NOT_ATTEMPTED, UNKNOWN_TOPIC]
    assert (producer.add(topic, [0], version), producer.state()) == ([0], "Ongoing")


@sweeps("AddOffsetsToTxn")
def add_offsets_to_txn(wire, version, topic):
    fields = Transactor(wire, topic, is_implicit=False).identity | {"group_id": topic}
    calls.wait_for_coordinator(wire, topic)
    replies = [
        wire.call("AddOffsetsToTxn", version, **fields | odd)
        for odd in ({}, {"producer_id": 1 << 40})
    ]
    assert codes(replies) == [0, PRODUCER_ID_MAPPING]


@sweeps("EndTxn")
def end_txn(wire, version, topic):
    fields = in_transaction(wire, topic).identity
    replies = [
        wire.call("EndTxn", version, **fields | odd) for odd in ({"producer_id": 1 << 40}, {})
    ]
    assert codes(replies) == [PRODUCER_ID_MAPPING, 0]


@sweeps("WriteTxnMarkers")
def write_txn_markers(wire, version, topic):
    def write(epoch):
        topics = [{"name": topic, "partition_indexes": [0]}]
        marker = {"producer_id": 1 << 40, "producer_epoch": epoch, "topics": topics}
        return (
            wire.call("WriteTxnMarkers", version, markers=[marker])
            .markers[0]
            .topics[0]
            .partitions[0]
        )

    assert codes([write(5), write(4)]) == [0, STALE_PRODUCER]


@sweeps("TxnOffsetCommit")
def txn_offset_commit(wire, version, topic):
    producer = Transactor(wire, topic, is_implicit=False)
    calls.wait_for_coordinator(wire, topic)
    assert producer.send_offset(topic, "absent", 1, version) == (
        100 if version >= 6 else UNKNOWN_TOPIC
    )
    assert producer.send_offset(topic, topic, 1, version) == 0
    producer.finish(commit=True)
    assert calls.committed_offsets(wire, topic, topic) == {0: 1}


@sweeps("DescribeProducers")
def describe_producers(wire, version, topic):
    producer = in_transaction(wire, topic)
    reply = wire.call(
        "DescribeProducers", version, topics=[{"name": topic, "partition_indexes": [0, 9]}]
    )
    found, unknown = by_index(reply.topics[0].partitions)
    assert [(p.producer_id, p.current_txn_start_offset) for p in found.active_producers] == [
        (producer.id, 2)
    ]
    assert unknown.error_code == UNKNOWN_TOPIC


@sweeps("DescribeTransactions")
def describe_transactions(wire, version, topic):
    in_transaction(wire, topic)
    reply = wire.call("DescribeTransactions", version, transactional_ids=[topic, "absent"])
    assert [(s.error_code, len(s.topics)) for s in reply.transaction_states] == [
        (0, 1),
        (ID_NOT_FOUND, 0),
    ]


@sweeps("ListTransactions")
def list_transactions(wire, version, topic):
    ids = [in_transaction(wire, topic).id]
    reply = wire.call(
        "ListTransactions", version, producer_id_filters=ids, state_filters=["Ongoing", "Odd"]
    )
    assert (
        [s.transactional_id for s in reply.transaction_states],
        reply.unknown_state_filters,
    ) == ([topic], ["Odd"])
    refusal = wire.call("ListTransactions", version, transactional_id_pattern="(").error_code
    assert refusal == (INVALID_REGEX if version >= 2 else 0)


def join_as_consumer(wire, topic, version=1):
    calls.wait_for_coordinator(wire, topic)
    fields = {"subscribed_topic_names": [topic], "topic_partitions": [], "rebalance_timeout_ms": 9}
    return wire.call("ConsumerGroupHeartbeat", version, group_id=topic, member_id="m", **fields)


@sweeps("ConsumerGroupHeartbeat")
def consumer_group_heartbeat(wire, version, topic):
    assert join_as_consumer(wire, topic, version).assignment.topic_partitions[0].partitions == [0]
    reply = wire.call(
        "ConsumerGroupHeartbeat", version, group_id=topic, member_id="m", member_epoch=9
    )
    assert reply.error_code == FENCED_MEMBER


@sweeps("ConsumerGroupDescribe")
def consumer_group_describe(wire, version, topic):
    join_as_consumer(wire, topic)
    found, unknown = wire.call("ConsumerGroupDescribe", version, group_ids=[topic, "absent"]).groups
    assert (found.members[0].subscribed_topic_names, unknown.error_code) == (
        [topic],
        GROUP_NOT_FOUND,
    )


@sweeps("ShareGroupHeartbeat")
def share_group_heartbeat(wire, _version, topic):
    assert shares.join(wire, topic, "m", topic).assignment.topic_partitions[0].partitions == [0]
    assert shares.heartbeat(wire, topic, "m", 9).error_code == FENCED_MEMBER


@sweeps("ShareGroupDescribe")
def share_group_describe(wire, version, topic):
    shares.join(wire, topic, "m", topic)
    reply = wire.call("ShareGroupDescribe", version, group_ids=[topic, "absent"])
    assert codes(reply.groups) == [0, GROUP_NOT_FOUND]
    assert reply.groups[0].members[0].subscribed_topic_names == [topic]


def share_from(wire, topic, start):
    calls.wait_for_coordinator(wire, topic)
    calls.succeeded(shares.move_cursors(wire, topic, topic, {0: start}))
    return shares.Sharer(wire, topic, topic)


@sweeps("ShareFetch")
def share_fetch(wire, version, topic):
    member = share_from(wire, topic, 0)
    assert [it.record.value for it in member.take(version=version)] == [b"a", b"b"]
    (unknown,) = shares.partition_results(member.fetch(partition=9, version=version))
    assert unknown.error_code == UNKNOWN_TOPIC
    refusal = member.fetch(version=version, share_session_epoch=99).error_code
    assert refusal == shares.WRONG_SESSION_EPOCH


@sweeps("ShareAcknowledge")
def share_acknowledge(wire, version, topic):
    member = share_from(wire, topic, 0)
    member.take()
    twice = [member.acknowledge((1, 1, shares.ACCEPT), version=version) for _ in range(2)]
    assert twice == [0, shares.INVALID_RECORD_STATE]


@sweeps("DescribeShareGroupOffsets")
def describe_share_group_offsets(wire, version, topic):
    share_from(wire, topic, 1)
    topics = [{"topic_name": name, "partitions": [0]} for name in (topic, "absent")]
    groups = [{"group_id": topic, "topics": topics}]
    (group,) = wire.call("DescribeShareGroupOffsets", version, groups=groups).groups
    found = {it.topic_name: it.partitions[0] for it in group.topics}
    assert (found[topic].start_offset, found["absent"].start_offset) == (1, -1)
    assert version == 0 or found[topic].lag == 1


@sweeps("AlterShareGroupOffsets")
def alter_share_group_offsets(wire, _version, topic):
    calls.wait_for_coordinator(wire, topic)
    (result,) = shares.move_cursors(wire, topic, topic, {0: 1, 9: 1}).responses
    assert codes(by_index(result.partitions)) == [0, UNKNOWN_TOPIC]


@sweeps("DeleteShareGroupOffsets")
def delete_share_group_offsets(wire, version, topic):
    share_from(wire, topic, 1)
    fields = {"group_id": topic, "topics": [{"topic_name": topic}]}
    replies = [wire.call("DeleteShareGroupOffsets", version, **fields) for _ in range(2)]
    assert codes(reply.responses[0] for reply in replies) == [0, UNKNOWN_TOPIC]


@sweeps("OffsetDelete")
def offset_delete(wire, version, topic):
    calls.commit_offsets(wire, topic, topic, {0: 1})
    topics = [{"name": topic, "partitions": [{"partition_index": 0}, {"partition_index": 9}]}]
    reply = wire.call("OffsetDelete", version, group_id=topic, topics=topics)
    assert codes(by_index(reply.topics[0].partitions)) == [0, UNKNOWN_TOPIC]
    assert calls.committed_offsets(wire, topic, topic) == {}


@sweeps("DescribeLogDirs")
def describe_log_dirs(wire, version, topic):
    (found,) = wire.call(
        "DescribeLogDirs", version, topics=[{"topic": topic, "partitions": [0, 9]}]
    ).results
    sizes = [p.partition_size for t in found.topics for p in t.partitions]
    assert sizes == [len(calls.fetch(wire, topic).records)]


@sweeps("DescribeTopicPartitions")
def describe_topic_partitions(wire, version, topic):
    reply = wire.call(
        "DescribeTopicPartitions", version, topics=[{"name": "absent"}, {"name": topic}]
    )
    assert [(t.error_code, len(t.partitions)) for t in reply.topics] == [(UNKNOWN_TOPIC, 0), (0, 1)]


@sweeps("ListConfigResources")
def list_config_resources(wire, version, topic):
    reply = wire.call("ListConfigResources", version, resource_types=[TOPIC_RESOURCE])
    assert (topic in [found.resource_name for found in reply.config_resources]) == (version > 0)
    refusal = wire.call("ListConfigResources", version, resource_types=[7]).error_code
    assert refusal == (UNSUPPORTED_VERSION if version else 0)


@sweeps("UpdateFeatures")
def update_features(wire, version, _topic):
    def update(level):
        updates = [{"feature": "transaction.version", "max_version_level": level}]
        return wire.call("UpdateFeatures", version, feature_updates=updates)

    assert codes([update(2), update(9)]) == [0, INVALID_UPDATE]


@sweeps("ElectLeaders")
def elect_leaders(wire, version, topic):
    asked = [{"topic": topic, "partitions": [0, 9]}]
    (result,) = wire.call("ElectLeaders", version, topic_partitions=asked).replica_election_results
    assert codes(by_index(result.partition_result, "partition_id")) == [NOT_NEEDED, UNKNOWN_TOPIC]


@sweeps("AlterPartitionReassignments")
def alter_partition_reassignments(wire, version, topic):
    def move(replicas):
        topics = [{"name": topic, "partitions": [{"replicas": replicas}]}]
        return wire.call("AlterPartitionReassignments", version, topics=topics).responses[0]

    assert codes([move(to).partitions[0] for to in ([1], [7])]) == [0, INVALID_ASSIGNMENT]


@sweeps("ListPartitionReassignments")
def list_partition_reassignments(wire, version, topic):
    asked = [{"name": name, "partition_indexes": [0]} for name in (topic, "absent")]
    reply = wire.call("ListPartitionReassignments", version, topics=asked)
    assert (reply.error_code, reply.topics) == (0, [])


@sweeps("DescribeQuorum")
def describe_quorum(wire, version, topic):
    def ask(name):
        topics = [{"topic_name": name, "partitions": [{"partition_index": 0}]}]
        return wire.call("DescribeQuorum", version, topics=topics).topics[0].partitions[0]

    assert [voter.replica_id for voter in ask("__cluster_metadata").current_voters] == [1]
    assert ask(topic).error_code == UNKNOWN_TOPIC


# One node can only refuse these three. The tests of a cluster see them succeed.
@sweeps("UnregisterBroker")
def unregister_broker(wire, version, _topic):
    refusals = [wire.call("UnregisterBroker", version, broker_id=id) for id in (1, 7)]
    assert codes(refusals) == [INVALID_REQUEST, NOT_REGISTERED]


@sweeps("AddRaftVoter")
def add_raft_voter(wire, version, _topic):
    voter = {"cluster_id": None, "voter_id": 1, "voter_directory_id": uuid.uuid4()}
    assert wire.call("AddRaftVoter", version, **voter).error_code == DUPLICATE_VOTER


@sweeps("RemoveRaftVoter")
def remove_raft_voter(wire, version, _topic):
    voter = {"cluster_id": None, "voter_id": 1, "voter_directory_id": uuid.uuid4()}
    assert wire.call("RemoveRaftVoter", version, **voter).error_code == VOTER_NOT_FOUND


@sweeps("AlterClientQuotas")
def alter_client_quotas(wire, version, topic):
    def alter(rate):
        ops = [{"key": "producer_byte_rate", "value": rate}]
        entries = [{"entity": access.entity({"user": topic}), "ops": ops}]
        return wire.call("AlterClientQuotas", version, entries=entries).entries[0]

    assert codes([alter(5), alter(-1)]) == [0, INVALID_REQUEST]
    wait_for("the quota", lambda: access.quota(wire, {"user": topic}) == {"producer_byte_rate": 5})


@sweeps("DescribeClientQuotas")
def describe_client_quotas(wire, version, topic):
    def describe(match):
        components = [{"entity_type": "user", "match": match}]
        return wire.call("DescribeClientQuotas", version, components=components)

    access.set_quota(wire, {"user": topic}, {"producer_byte_rate": 5})
    assert describe(topic).entries[0]["values"] == [{"key": "producer_byte_rate", "value": 5}]
    assert describe(None).error_code == INVALID_REQUEST


@sweeps("AlterUserScramCredentials")
def alter_user_scram_credentials(wire, version, topic):
    access.create_user(wire, login(topic, "SCRAM-SHA-256"))
    deletions = [{"name": topic, "mechanism": 1}]
    replies = [wire.call("AlterUserScramCredentials", version, deletions=deletions) for _ in "ab"]
    assert codes(reply.results[0] for reply in replies) == [0, NOT_FOUND]


@sweeps("DescribeUserScramCredentials")
def describe_user_scram_credentials(wire, version, topic):
    def describe(user):
        return wire.call("DescribeUserScramCredentials", version, users=[{"name": user}]).results[0]

    access.create_user(wire, login(topic, "SCRAM-SHA-512"))
    assert describe(topic).credential_infos == [{"mechanism": 2, "iterations": 4096}]
    assert describe("absent").error_code == NOT_FOUND


# Without logins and an authorizer a broker can only refuse these five. A test below has both.
@sweeps("SaslHandshake")
def sasl_handshake(wire, version, _topic):
    assert wire.call("SaslHandshake", version, mechanism="PLAIN").error_code == ILLEGAL_SASL_STATE


@sweeps("SaslAuthenticate")
def sasl_authenticate(wire, version, _topic):
    assert wire.call("SaslAuthenticate", version).error_code == ILLEGAL_SASL_STATE


@sweeps("DescribeAcls")
def describe_acls(wire, version, _topic):
    assert wire.call("DescribeAcls", version, **acl_filter(None)).error_code == SECURITY_DISABLED


@sweeps("CreateAcls")
def create_acls(wire, version, topic):
    reply = wire.call("CreateAcls", version, creations=[access.acl("a", "Read", "Topic", topic)])
    assert codes(reply.results) == [SECURITY_DISABLED]


@sweeps("DeleteAcls")
def delete_acls(wire, version, _topic):
    reply = wire.call("DeleteAcls", version, filters=[acl_filter(None)])
    assert codes(reply.filter_results) == [SECURITY_DISABLED]


@pytest.mark.klamm_only
def test_every_advertised_api_is_swept(wire):
    assert wire.advertised().keys() == CASES.keys()


@pytest.mark.parametrize(
    "api",
    [pytest.param(api, marks=[pytest.mark.klamm_only] * (api in OFF_IN_KAFKA_3)) for api in CASES],
)
def test_every_version_succeeds_and_fails_readably(broker_kind, wire, name, api):
    for version in wire.advertised()[api]:
        if broker_kind == "kafka" and (api, version) in NEEDING_ZOOKEEPER:
            continue
        print(api, version)
        calls.create_topic(wire, topic := f"{name}-v{version}")
        calls.produce(wire, topic, [b"a", b"b"])
        CASES[api](wire, version, topic)


def test_every_version_of_logins_and_acls_succeeds_on_a_secured_broker(broker_kind, tmp_path):
    with Broker(broker_kind, tmp_path, release=KAFKA_3, security=Security()) as secured:
        with secured.connect() as wire:
            offered = wire.advertised()
        for pair in itertools.product(offered["SaslHandshake"], offered["SaslAuthenticate"]):
            with secured.connect(login=None) as wire:
                wire.log_in(ADMIN, *pair)
                assert access.list_acls(wire) == [], pair
        assert offered["CreateAcls"] == offered["DescribeAcls"] == offered["DeleteAcls"]
        for version in offered["CreateAcls"]:
            with secured.connect() as wire:
                sweep_acls(wire, version)


def sweep_acls(wire, version):
    """Version 0 has no patterns, and must not pass a prefix off as a name."""
    by_name = access.acl("a", "Read", "Topic", "name")
    by_prefix = access.acl("a", "Read", "Topic", "prefix", pattern="prefixed")
    access.grant(wire, [by_prefix])
    visible = ["name", "prefix"] if version else ["name"]

    assert codes(wire.call("CreateAcls", version, creations=[by_name]).results) == [0]
    wait_for("the ACL", lambda: by_name in access.list_acls(wire))
    listed = wire.call("DescribeAcls", version, **acl_filter(None)).resources
    assert sorted(it.resource_name for it in listed) == visible
    (deleted,) = wire.call("DeleteAcls", version, filters=[acl_filter(None)]).filter_results
    assert sorted(it.resource_name for it in deleted.matching_acls) == visible
    wait_for("it to go", lambda: access.list_acls(wire) == ([] if version else [by_prefix]))


def test_list_offsets_0_gives_where_segments_begin(wire, name):
    def ask(timestamp, count=9):
        topics = [
            {"name": name, "partitions": [{"timestamp": timestamp, "max_num_offsets": count}]}
        ]
        (found,) = wire.call("ListOffsets", 0, replica_id=-1, topics=topics).topics[0].partitions
        return found.error_code or found.old_style_offsets

    calls.create_topic(wire, name, configs={"segment.bytes": 1 << 20})
    assert ask(calls.LATEST) == ask(calls.EARLIEST) == [0]
    for _ in range(3):
        calls.produce(wire, name, [Record(bytes(300_000))] * 2)

    assert ask(calls.LATEST) == ask(int(time.time() * 2000)) == [6, 4, 2, 0]
    assert (ask(calls.LATEST, 2), ask(calls.EARLIEST), ask(1)) == ([6, 4], [0], [])
    assert ask(-3) == UNSUPPORTED_VERSION


@pytest.mark.klamm_only
def test_describe_configs_0_tells_a_topics_own_values_from_defaults(wire, name):
    calls.create_topic(wire, name, configs={"retention.ms": 90_000})
    resource = {"resource_type": TOPIC_RESOURCE, "resource_name": name, "configuration_keys": None}
    configs = wire.call("DescribeConfigs", 0, resources=[resource]).results[0].configs
    assert [config.name for config in configs if not config.is_default] == ["retention.ms"]
