"""For every API, requests that reach for someone's belongings, and the rights that each needs."""

import itertools
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from . import access, shares
from .batches import TRANSACTIONAL, build_batch
from .belongings import BROKER, GROUP, HALF_AN_HOUR_MS, SOFTWARE, TOPIC, Belongings
from .codec import Message, versions
from .messages import build_message_set
from .security import login
from .wire import Connection

Fields = dict[str, Any]
TIMEOUT = {"timeout_ms": 30_000}


@dataclass(frozen=True)
class Attempt:
    """The needs are in the order in which they are checked. One such as `Create Topic or Create
    Cluster` is met by either right, and refused with the first one's code."""

    api: str
    variant: str
    needs: Sequence[str]
    fields: Callable[[Belongings, int], Fields] = field(repr=False)
    span: str = "0+"
    # If allowed, it alters what `Belongings.state` shows.
    changes: bool = False
    # Without the last right it succeeds, and leaves out what may not be seen.
    filters: bool = False
    # It concerns the real cluster, which is not a namespace's to see or touch.
    is_physical: bool = False
    # The refusal, where it is not the code of the right that is lacking.
    code: int | None = None
    hangs_up: bool = False
    # What its sender must do first, on the same connection.
    prelude: Callable[[Connection, Belongings], object] = field(default=lambda *_: None, repr=False)

    def __str__(self) -> str:
        return "-".join([self.api, *self.variant.split()])

    def versions(self, offered: Iterable[int]) -> list[int]:
        return [version for version in offered if version in versions(self.span)]

    def send(self, wire: Connection, version: int, target: Belongings) -> Message:
        self.prelude(wire, target)
        return wire.call(self.api, version, **self.fields(target, version))


ATTEMPTS: list[Attempt] = []


def attempt(
    name: str, needs: str, fields: Callable[[Belongings, int], Fields], **traits: Any
) -> None:
    api, _, variant = name.partition(" ")
    ATTEMPTS.append(Attempt(api, variant, needs.split(", ") if needs else [], fields, **traits))


def named(it: Belongings, key: str = "name", *, may_have_id: bool = True) -> Fields:
    """A version has a field for the one or the other. Those that Kafka 4 dropped know of no id."""
    return {key: it.topic} | ({"topic_id": it.topic_id} if may_have_id else {})


def first_partition(it: Belongings, **fields: Any) -> list[Fields]:
    return [{"name": it.topic, "partitions": [{"partition_index": 0} | fields]}]


def indexes(it: Belongings) -> list[Fields]:
    return [{"name": it.topic, "partition_indexes": [0]}]


# Records


def produce(it: Belongings, version: int, records: bytes) -> Fields:
    data = named(it, may_have_id=version >= 3) | {
        "partition_data": [{"index": 0, "records": records}]
    }
    return {"acks": -1, "topic_data": [data]} | TIMEOUT


def produce_plainly(it: Belongings, version: int) -> Fields:
    old = build_message_set(min(version // 2, 1), [b"x"])
    return produce(it, version, build_batch([b"x"]) if version >= 3 else old)


def produce_in_transaction(it: Belongings, version: int) -> Fields:
    stamp: Fields = {"producer_id": it.producer_id, "producer_epoch": it.producer_epoch}
    batch = build_batch([b"x"], attributes=TRANSACTIONAL, base_sequence=1, **stamp)
    return produce(it, version, batch) | {"transactional_id": it.transactional_id}


def fetch(it: Belongings, _version: int) -> Fields:
    partitions = [{"partition": 0, "fetch_offset": 0, "partition_max_bytes": 9_999}]
    return {"topics": [named(it, "topic") | {"partitions": partitions}]}


attempt("Produce", "Write Topic", produce_plainly, changes=True)
attempt(
    "Produce in a transaction",
    "Write TransactionalId, Write Topic",
    produce_in_transaction,
    span="3+",
    changes=True,
)
attempt("Fetch", "Read Topic", fetch)
attempt(
    "Fetch opening a session",
    "Read Topic",
    lambda it, v: fetch(it, v) | {"session_epoch": 0},
    span="7+",
)
attempt(
    "Fetch as a follower",
    "ClusterAction Cluster",
    lambda it, v: fetch(it, v) | {"replica_state": {"replica_id": 2, "replica_epoch": 5}},
    span="15+",
    code=29,
    is_physical=True,
)
attempt(
    "ListOffsets",
    "Describe Topic",
    lambda it, _: {"replica_id": -1, "topics": first_partition(it, timestamp=-1)},
)
attempt(
    "OffsetForLeaderEpoch",
    "Describe Topic or ClusterAction Cluster",
    lambda it, _: {"topics": [{"topic": it.topic, "partitions": [{"partition": 0}]}]},
)
attempt(
    "DeleteRecords",
    "Delete Topic",
    lambda it, _: {"topics": first_partition(it, offset=1)} | TIMEOUT,
    changes=True,
)
attempt("DescribeProducers", "Read Topic", lambda it, _: {"topics": indexes(it)})

# Topics

LOOK_ONLY = {"allow_auto_topic_creation": False, "include_topic_authorized_operations": True}
attempt("Metadata", "Describe Topic", lambda it, _: {"topics": [{"name": it.topic}]} | LOOK_ONLY)
attempt(
    "Metadata by id",
    "Describe Topic",
    lambda it, _: {"topics": [{"name": None, "topic_id": it.topic_id}]} | LOOK_ONLY,
    span="12+",
)
attempt(
    "Metadata of all",
    "Describe Topic",
    lambda _, version: {"topics": None if version else []},
    filters=True,
)
attempt(
    "Metadata creating",
    "Describe Topic, Create Topic or Create Cluster",
    lambda it, _: {"topics": [{"name": it.unused}]},
    changes=True,
)
attempt("DescribeTopicPartitions", "Describe Topic", lambda it, _: {"topics": [{"name": it.topic}]})
attempt("DescribeTopicPartitions of all", "Describe Topic", lambda *_: {}, filters=True)


def create_topic(name: str) -> Fields:
    return {"topics": [{"name": name, "num_partitions": 1, "replication_factor": 1}]} | TIMEOUT


CREATE, DELETE = "Create Topic or Create Cluster", "Delete Topic or Delete Cluster"
attempt("CreateTopics", CREATE, lambda it, _: create_topic(it.unused), changes=True)
attempt("CreateTopics that exists", CREATE, lambda it, _: create_topic(it.topic))
attempt(
    "CreatePartitions",
    "Alter Topic",
    lambda it, _: {"topics": [{"name": it.topic, "count": 3, "assignments": None}]} | TIMEOUT,
    changes=True,
)
attempt(
    "DeleteTopics",
    DELETE,
    lambda it, _: {"topic_names": [it.topic], "topics": [{"name": it.topic}]} | TIMEOUT,
    changes=True,
)
attempt(
    "DeleteTopics by id",
    DELETE,
    lambda it, _: {"topics": [{"name": None, "topic_id": it.topic_id}]} | TIMEOUT,
    span="6+",
    changes=True,
)

# Configs

_new_values = itertools.count(50_000)


def configs(owner: str, kind: int, name: Callable[[Belongings], str], key: str) -> None:
    def resource(it: Belongings, **fields: Any) -> Fields:
        return {"resources": [{"resource_type": kind, "resource_name": name(it)} | fields]}

    def alter(it: Belongings, _version: int) -> Fields:
        # The broker is shared, so only a new value is a change.
        return resource(it, configs=[{"name": key, "value": str(next(_new_values))}])

    variant = "of a " + {"Cluster": "broker"}.get(owner, owner.lower())
    attempt(
        f"DescribeConfigs {variant}",
        f"DescribeConfigs {owner}",
        lambda it, _: resource(it, configuration_keys=[key]),
    )
    for api in ("AlterConfigs", "IncrementalAlterConfigs"):
        needs = f"AlterConfigs {owner}"
        attempt(f"{api} {variant}", needs, alter, changes=True, is_physical=kind == BROKER)


configs("Topic", TOPIC, lambda it: it.topic, "retention.ms")
configs("Group", GROUP, lambda it: it.consumer_group, "consumer.session.timeout.ms")
configs("Cluster", BROKER, lambda _: "1", "log.cleaner.backoff.ms")
attempt("ListConfigResources", "DescribeConfigs Cluster", lambda *_: {})

# Groups


def member(it: Belongings) -> Fields:
    return {"group_id": it.classic_group, "member_id": it.member_id}


def join(it: Belongings, _version: int) -> Fields:
    """As the leader, whose join starts a new generation at once."""
    return member(it) | {
        "session_timeout_ms": HALF_AN_HOUR_MS,
        "rebalance_timeout_ms": 30_000,
        "protocol_type": "consumer",
        "protocols": [{"name": "range", "metadata": bytes(10)}],
    }


def commit(it: Belongings, version: int) -> Fields:
    partitions = [{"partition_index": 1, "committed_offset": 1}]
    topic = named(it, may_have_id=version >= 2) | {"partitions": partitions}
    return {"group_id": it.idle_group, "topics": [topic]}


def fetch_offsets(it: Belongings, _version: int) -> Fields:
    ask = {"partition_indexes": [1]}
    group = {"group_id": it.idle_group, "topics": [named(it) | ask]}
    return {"groups": [group]} | group | {"topics": [{"name": it.topic} | ask]}


def fetch_all_offsets(it: Belongings, _version: int) -> Fields:
    group = {"group_id": it.idle_group, "topics": None}
    return {"groups": [group]} | group


def find(key: str, kind: int) -> Fields:
    return {"key": key, "coordinator_keys": [key], "key_type": kind}


def join_as_consumer(it: Belongings, _version: int) -> Fields:
    fields = {"group_id": it.consumer_group, "member_id": "intruder", "topic_partitions": []}
    return fields | {"subscribed_topic_names": [it.topic], "rebalance_timeout_ms": 30_000}


attempt("FindCoordinator", "Describe Group", lambda it, _: find(it.classic_group, 0))
attempt("JoinGroup", "Read Group", join, changes=True)
attempt(
    "SyncGroup",
    "Read Group",
    lambda it, _: (
        member(it) | {"generation_id": 1, "protocol_type": "consumer", "protocol_name": "range"}
    ),
)
attempt("Heartbeat", "Read Group", lambda it, _: member(it) | {"generation_id": 1})
attempt(
    "LeaveGroup",
    "Read Group",
    lambda it, _: member(it) | {"members": [{"member_id": it.member_id}]},
    changes=True,
)
attempt("OffsetCommit", "Read Group, Read Topic", commit, changes=True)
attempt("OffsetFetch", "Describe Group, Describe Topic", fetch_offsets)
attempt(
    "OffsetFetch of all",
    "Describe Group, Describe Topic",
    fetch_all_offsets,
    span="2+",
    filters=True,
)
attempt(
    "OffsetDelete",
    "Delete Group, Read Topic",
    lambda it, _: {"group_id": it.idle_group, "topics": first_partition(it, partition_index=1)},
    changes=True,
)
attempt(
    "DescribeGroups",
    "Describe Group",
    lambda it, _: {"groups": [it.classic_group], "include_authorized_operations": True},
)
attempt("ListGroups", "Describe Group or Describe Cluster", lambda *_: {}, filters=True)
attempt(
    "DeleteGroups", "Delete Group", lambda it, _: {"groups_names": [it.idle_group]}, changes=True
)
attempt("ConsumerGroupHeartbeat", "Read Group, Describe Topic", join_as_consumer, changes=True)
attempt(
    "ConsumerGroupDescribe",
    "Describe Group, Describe Topic",
    lambda it, _: {"group_ids": [it.consumer_group], "include_authorized_operations": True},
)

# Share groups


def share_session(it: Belongings, epoch: int, *acks: shares.Ack) -> Fields:
    topics = [{"topic_id": it.topic_id, "partitions": [shares.acknowledged(0, acks)]}]
    session = {"group_id": it.share_group, "member_id": "intruder", "share_session_epoch": epoch}
    return session | {"topics": topics}


def share_fetch(it: Belongings, _version: int = 2) -> Fields:
    limits = {"max_wait_ms": 2_000, "min_bytes": 1, "max_records": 1, "batch_size": 1}
    return share_session(it, shares.OPEN) | limits


def share_cursors(it: Belongings, **fields: Any) -> Fields:
    return {"group_id": it.idle_share_group, "topics": [{"topic_name": it.topic} | fields]}


attempt(
    "ShareGroupHeartbeat",
    "Read Group, Describe Topic",
    lambda it, _: (
        {"group_id": it.share_group, "member_id": "intruder", "subscribed_topic_names": [it.topic]}
    ),
    changes=True,
)
attempt(
    "ShareGroupDescribe",
    "Describe Group, Describe Topic",
    lambda it, _: {"group_ids": [it.share_group], "include_authorized_operations": True},
)
attempt("ShareFetch", "Read Group, Read Topic", share_fetch)
attempt(
    "ShareAcknowledge",
    "Read Group, Read Topic",
    lambda it, _: share_session(it, 1, (0, 0, shares.ACCEPT)),
    changes=True,
    prelude=lambda wire, it: wire.call("ShareFetch", 2, **share_fetch(it)),
)
attempt(
    "DescribeShareGroupOffsets",
    "Describe Group, Describe Topic",
    lambda it, _: {"groups": [share_cursors(it, partitions=[1])]},
)
attempt(
    "DescribeShareGroupOffsets of all",
    "Describe Group, Describe Topic",
    lambda it, _: {"groups": [{"group_id": it.idle_share_group, "topics": None}]},
    filters=True,
)
attempt(
    "AlterShareGroupOffsets",
    "Read Group, Read Topic",
    lambda it, _: share_cursors(it, partitions=[{"partition_index": 0, "start_offset": 1}]),
    changes=True,
)
attempt(
    "DeleteShareGroupOffsets",
    "Delete Group, Read Topic",
    lambda it, _: share_cursors(it),
    changes=True,
)

# Transactions


def add_partitions(it: Belongings, version: int) -> Fields:
    asked = it.producer | {"topics": [{"name": it.topic, "partitions": [1]}]}
    plain = {f"v3_and_below_{key}": value for key, value in asked.items()}
    return {"transactions": [asked]} if version > 3 else plain


def write_marker(it: Belongings, _version: int) -> Fields:
    stamp = {"producer_id": it.producer_id, "producer_epoch": it.producer_epoch}
    return {"markers": [stamp | {"topics": indexes(it), "coordinator_epoch": 1 << 20}]}


attempt(
    "FindCoordinator of a transaction",
    "Describe TransactionalId",
    lambda it, _: find(it.transactional_id, 1),
    span="1+",
)
attempt(
    "InitProducerId",
    "IdempotentWrite Cluster or Write Topic",
    lambda *_: {"transactional_id": None},
)
attempt(
    "InitProducerId for a transaction",
    "Write TransactionalId",
    lambda it, _: {"transactional_id": it.transactional_id, "transaction_timeout_ms": 60_000},
    changes=True,
)
attempt(
    "AddPartitionsToTxn",
    "Write TransactionalId, Write Topic",
    add_partitions,
    span="0-3",
    changes=True,
)
attempt(
    "AddPartitionsToTxn as a broker",
    "ClusterAction Cluster",
    add_partitions,
    span="4+",
    changes=True,
    is_physical=True,
)
attempt(
    "AddOffsetsToTxn",
    "Write TransactionalId, Read Group",
    lambda it, _: it.producer | {"group_id": it.idle_group},
)
attempt(
    "TxnOffsetCommit",
    "Write TransactionalId, Read Group, Read Topic",
    lambda it, version: it.producer | commit(it, version),
    changes=True,
)
attempt(
    "EndTxn", "Write TransactionalId", lambda it, _: it.producer | {"committed": True}, changes=True
)
attempt("WriteTxnMarkers", "Alter Cluster or ClusterAction Cluster", write_marker, changes=True)
attempt(
    "DescribeTransactions",
    "Describe TransactionalId",
    lambda it, _: {"transactional_ids": [it.transactional_id]},
)
attempt("ListTransactions", "Describe TransactionalId", lambda *_: {}, filters=True)

# Users, rights and quotas


def acl_filter(name: str | None) -> Fields:
    anything = ["resource_type_filter", "pattern_type_filter", "operation", "permission_type"]
    unset = {"resource_name_filter": name, "principal_filter": None, "host_filter": None}
    return dict.fromkeys(anything, access.ANY) | unset


def alter_quota(it: Belongings, _version: int) -> Fields:
    ops = [{"key": "producer_byte_rate", "value": 1e9}]
    return {"entries": [{"entity": access.entity({"user": it.user}), "ops": ops}]}


def alter_users(it: Belongings, _version: int) -> Fields:
    new = access.upsertion(login(it.unused, "SCRAM-SHA-256"))
    return {"deletions": [{"name": it.user, "mechanism": 1}], "upsertions": [new]}


attempt("DescribeAcls", "Describe Cluster", lambda *_: acl_filter(None))
attempt(
    "CreateAcls",
    "Alter Cluster",
    lambda it, _: {"creations": [access.acl("intruder", "All", "Topic", it.topic)]},
    changes=True,
)
attempt(
    "DeleteAcls", "Alter Cluster", lambda it, _: {"filters": [acl_filter(it.topic)]}, changes=True
)
attempt("DescribeClientQuotas", "DescribeConfigs Cluster", lambda *_: {})
attempt("AlterClientQuotas", "AlterConfigs Cluster", alter_quota, changes=True)
attempt(
    "DescribeUserScramCredentials", "Describe Cluster", lambda it, _: {"users": [{"name": it.user}]}
)
# Null means the same, but Kafka never answers one that it refuses.
attempt("DescribeUserScramCredentials of all", "Describe Cluster", lambda *_: {"users": []})
attempt("AlterUserScramCredentials", "Alter Cluster", alter_users, changes=True)

# The cluster


def physical(name: str, needs: str, fields: Callable[[Belongings], Fields]) -> None:
    attempt(name, needs, lambda it, _: fields(it), is_physical=True)


def voter(_: Belongings) -> Fields:
    return {"cluster_id": None, "voter_id": 1, "voter_directory_id": uuid.UUID(int=5)}


METADATA_LOG = [{"topic_name": "__cluster_metadata", "partitions": [{"partition_index": 0}]}]
attempt("DescribeLogDirs", "Describe Cluster", lambda *_: {"topics": None})
physical(
    "ElectLeaders",
    "Alter Cluster",
    lambda it: {"topic_partitions": [{"topic": it.topic, "partitions": [0]}]},
)
physical("ElectLeaders of all", "Alter Cluster", lambda _: {"topic_partitions": None})
physical(
    "AlterPartitionReassignments",
    "Alter Cluster",
    lambda it: {"topics": first_partition(it, replicas=[1])},
)
attempt("ListPartitionReassignments", "Describe Cluster", lambda it, _: {"topics": indexes(it)})
physical("DescribeQuorum", "Describe Cluster", lambda _: {"topics": METADATA_LOG})
physical(
    "UpdateFeatures",
    "Alter Cluster",
    lambda _: {"feature_updates": [{"feature": "transaction.version", "max_version_level": 2}]},
)
physical("UnregisterBroker", "Alter Cluster", lambda _: {"broker_id": 7})
physical("AddRaftVoter", "Alter Cluster", voter)
physical("RemoveRaftVoter", "Alter Cluster", voter)

# What anyone may ask who has logged in

attempt("ApiVersions", "", lambda *_: SOFTWARE)
attempt("DescribeCluster", "", lambda *_: {"include_cluster_authorized_operations": True})

# Klamm's own

LEADERS_OF_NOTHING = bytes([2, 0])

attempt("ListClients", "Describe Cluster", lambda *_: {}, filters=True)
attempt("EnterNamespace", "", lambda it, _: {"namespace": it.namespace})
attempt("EnterNamespace listing", "", lambda *_: {})
attempt("Backup", "Alter Cluster", lambda *_: {"ask": LEADERS_OF_NOTHING}, is_physical=True)
physical("Upgrade", "Describe Cluster", lambda _: {"finalize": False})
physical("Upgrade finalizing", "Alter Cluster", lambda _: {"finalize": True})
attempt("Peer", "ClusterAction Cluster", lambda *_: {}, is_physical=True, hangs_up=True)
