"""One of everything that a namespace can hold, for others to reach for."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from . import access, calls, shares
from .members import Member, stabilize
from .security import login
from .transactions import Transactor
from .waiting import wait_for
from .wire import Connection

TOPIC, BROKER, GROUP = 2, 4, 32
# Only the owner sends this, so a reply to anyone else that holds it has given something away.
SECRET = "confidential"
SECRET_NUMBER = 987_654_321
NO_TOPIC = uuid.UUID(int=77)
HALF_AN_HOUR_MS = 1_800_000
SOFTWARE = {"client_software_name": "walk", "client_software_version": "1"}
# For the broker, so that the members stay without heartbeats.
SETTINGS = {
    "group.consumer.session.timeout.ms": HALF_AN_HOUR_MS,
    "group.consumer.max.session.timeout.ms": HALF_AN_HOUR_MS,
    "group.consumer.assignment.interval.ms": 0,
    "group.share.session.timeout.ms": HALF_AN_HOUR_MS,
    "group.share.max.session.timeout.ms": HALF_AN_HOUR_MS,
    "group.share.assignment.interval.ms": 0,
}


@dataclass
class Belongings:
    """All are named from `name`. Until `make` is called, none of them exists."""

    name: str
    topic_id: uuid.UUID = NO_TOPIC
    member_id: str = "nobody"
    producer_id: int = 1 << 40
    producer_epoch: int = 0
    namespace: str = "absent/absent"

    @property
    def topic(self) -> str:
        return f"{self.name}-topic"

    @property
    def classic_group(self) -> str:
        return f"{self.name}-classic"

    @property
    def consumer_group(self) -> str:
        return f"{self.name}-consumer"

    @property
    def idle_group(self) -> str:
        return f"{self.name}-idle"

    @property
    def share_group(self) -> str:
        return f"{self.name}-share"

    @property
    def idle_share_group(self) -> str:
        return f"{self.name}-idle-share"

    @property
    def transactional_id(self) -> str:
        return f"{self.name}-transaction"

    @property
    def user(self) -> str:
        return f"{self.name}-user"

    @property
    def unused(self) -> str:
        """For whatever a request would create."""
        return f"{self.name}-unused"

    @property
    def producer(self) -> dict[str, Any]:
        stamp = {"producer_id": self.producer_id, "producer_epoch": self.producer_epoch}
        return {"transactional_id": self.transactional_id} | stamp

    def make(self, wire: Connection) -> Self:
        wire.client_id = SECRET
        calls.create_topic(wire, self.topic, 2, {"retention.ms": SECRET_NUMBER})
        self.topic_id = calls.describe_topic(wire, self.topic).topic_id
        calls.produce(wire, self.topic, [SECRET.encode()] * 2)
        self._make_groups(wire)
        self._make_share_groups(wire)
        producer = Transactor(wire, self.transactional_id, is_implicit=False, timeout_ms=900_000)
        self.producer_id, self.producer_epoch = producer.id, producer.epoch
        assert producer.send(self.topic, SECRET.encode()) == 0
        assert producer.send_offset(self.idle_group, self.topic, SECRET_NUMBER) == 0
        rate = {"producer_byte_rate": SECRET_NUMBER}
        access.set_quota(wire, {"user": self.user}, rate)
        access.create_user(wire, login(self.user, "SCRAM-SHA-256"))
        access.grant(wire, [access.acl(SECRET, "Read", "Topic", self.topic)])
        return self

    def _make_groups(self, wire: Connection) -> None:
        member = Member(wire, self.classic_group, session_timeout_ms=HALF_AN_HOUR_MS)
        # Kafka reads the subscription, to see which offsets may be deleted.
        member.protocols["range"] = bytes(10)
        stabilize(member)
        self.member_id = member.id
        calls.commit_offsets(wire, self.idle_group, self.topic, {1: SECRET_NUMBER})
        calls.wait_for_coordinator(wire, self.consumer_group)
        joining = {"topic_partitions": [], "rebalance_timeout_ms": HALF_AN_HOUR_MS}
        joining |= {"member_id": "member", "subscribed_topic_names": [self.topic]}
        calls.succeeded(
            wire.call("ConsumerGroupHeartbeat", 1, group_id=self.consumer_group, **joining)
        )

    def _make_share_groups(self, wire: Connection) -> None:
        starts = {0: 0, 1: SECRET_NUMBER}
        for group in (self.share_group, self.idle_share_group):
            calls.wait_for_coordinator(wire, group)
            calls.succeeded(shares.move_cursors(wire, group, self.topic, starts))
        shares.join(wire, self.share_group, "member", self.topic)

    def state(self, wire: Connection) -> dict[str, Any]:
        """Everything that can be asked about them, and about the cluster's own settings."""
        topics = [self.topic, self.unused]
        groups = [self.classic_group, self.consumer_group, self.idle_group, self.unused]
        share_groups = [self.share_group, self.idle_share_group, self.unused]
        described = wire.call(
            "Metadata", 12, topics=[{"name": it} for it in topics], allow_auto_topic_creation=False
        )
        offsets = wire.call(
            "OffsetFetch", 8, groups=[{"group_id": g, "topics": None} for g in groups]
        )
        ids = [self.transactional_id, self.unused]
        users = [{"name": self.user}, {"name": self.unused}]
        return {
            "topics": described.topics,
            "ends": [calls.list_offsets(wire, self.topic, [0, 1], at) for at in (-2, -1)],
            "topic configs": _config(wire, TOPIC, self.topic, "retention.ms"),
            "group configs": _config(
                wire, GROUP, self.consumer_group, "consumer.session.timeout.ms"
            ),
            "broker configs": _config(wire, BROKER, "1", "log.cleaner.backoff.ms"),
            "classic groups": wire.call("DescribeGroups", 5, groups=groups).groups,
            "consumer groups": wire.call("ConsumerGroupDescribe", 1, group_ids=groups).groups,
            "share groups": _unordered(
                wire.call("ShareGroupDescribe", 1, group_ids=share_groups).groups
            ),
            "cursors": [shares.cursors(wire, group) for group in share_groups[:2]],
            "offsets": offsets.groups,
            "pending offsets": wire.call(
                "OffsetFetch",
                7,
                group_id=self.idle_group,
                topics=[{"name": self.topic, "partition_indexes": [0, 1]}],
                require_stable=True,
            ).topics,
            "transactions": wire.call("DescribeTransactions", 0, transactional_ids=ids),
            "acls": [it for it in access.list_acls(wire) if it["resource_name"] in topics],
            "users": _unordered(wire.call("DescribeUserScramCredentials", 0, users=users).results),
            "quotas": [access.quota(wire, {"user": it["name"]}) for it in users],
            "features": _unordered(wire.call("ApiVersions", 3, **SOFTWARE).finalized_features),
        }

    def wait_until_changed(self, wire: Connection, before: dict[str, Any]) -> None:
        wait_for("the request to take effect", lambda: self.state(wire) != before, 10, 0.005)


def _unordered(items: Sequence[object]) -> list[str]:
    return sorted(map(repr, items))


def _config(wire: Connection, kind: int, name: str, key: str) -> list[str]:
    resource = {"resource_type": kind, "resource_name": name, "configuration_keys": [key]}
    (result,) = wire.call("DescribeConfigs", 4, resources=[resource]).results
    return [config.value for config in result.configs]
