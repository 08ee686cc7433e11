"""Groups of either protocol, and their offsets."""

from dataclasses import dataclass, field
from typing import Any

from harness import calls
from harness.codec import Codec

from .side import Side

GROUP = 32


def fetch_offsets(
    side: Side, group: str, topic: str, require_stable: bool = False, **who: Any
) -> None:
    version = side.version("OffsetFetch")
    named = side.topic(side.mostly(topic, "absent"))
    is_whole = side.pick(True, False) and version >= 2
    ask = {"partition_indexes": [0, 1, 7]}
    side.call(
        "OffsetFetch",
        version,
        group_id=group,
        topics=None if is_whole else [{"name": named["name"]} | ask],
        groups=[{"group_id": group, "topics": None if is_whole else [named | ask]} | who],
        require_stable=require_stable,
    )


def administer(side: Side, name: str, member: str, epoch: int) -> None:
    """What anyone may ask of a group, whichever protocol it uses."""
    group = side.mostly(name, f"{name}-absent")
    match side.rng.randrange(10):
        case 0 | 1 | 2:
            ask = {
                "partition_index": side.mostly(0, 1, 9),
                "committed_offset": side.rng.randrange(99),
            }
            # A refused commit can leave an empty group behind in Kafka, so only a member's is.
            metadata = side.mostly(
                side.pick(None, "note"), "x" * (5_000 if group == name and epoch > 0 else 5)
            )
            topics = [
                side.topic(side.mostly(name, "absent"))
                | {"partitions": [ask | {"committed_metadata": metadata}]}
            ]
            member, epoch = side.mostly(
                (member, epoch),
                ("", -1),
                (member, epoch + 1),
                ("stranger", epoch),
                (member, epoch - 1),
            )
            side.call(
                "OffsetCommit",
                group_id=group,
                member_id=member,
                generation_id_or_member_epoch=epoch,
                topics=topics,
            )
        case 3 | 4:
            who = side.pick(
                {}, {"member_id": member, "member_epoch": side.mostly(epoch, epoch + 1)}
            )
            fetch_offsets(side, group, name, False, **who)
        case 5:
            side.call(
                "DescribeGroups",
                groups=[group],
                include_authorized_operations=side.pick(True, False),
            )
        case 6:
            side.call(
                "ConsumerGroupDescribe",
                group_ids=[group],
                include_authorized_operations=side.pick(True, False),
            )
        case 7:
            states = side.pick([], ["Stable"], ["empty", "RECONCILING"], ["unheard of"])
            side.call(
                "ListGroups",
                states_filter=states,
                types_filter=side.pick([], ["Classic"], ["consumer"]),
            )
            side.amend()["groups"] = [g for g in side.amend()["groups"] if g["group_id"] == name]
        case 8:
            topics = [
                {
                    "name": side.mostly(name, "absent"),
                    "partitions": [{"partition_index": side.mostly(0, 9)}],
                }
            ]
            side.call("OffsetDelete", group_id=group, topics=topics)
        case _ if side.pick(True, False):
            side.call("DeleteGroups", groups_names=[group])
        case _:
            side.call(
                "FindCoordinator", key=group, coordinator_keys=[group], key_type=side.mostly(0, 1)
            )


def prepare(side: Side, name: str) -> None:
    for topic, partitions in ((name, 3), (f"{name}-more", 2)):
        calls.create_topic(side.wire, topic, partitions)
    for group in (name, f"{name}-absent"):
        calls.wait_for_coordinator(side.wire, group)
        calls.wait_for_transaction_coordinator(side.wire, group)
    side.settle()


def subscription(topic: str) -> bytes:
    return b"\0\1" + Codec("ConsumerProtocolSubscription", 1).encode({"topics": [topic]})


def run_classic(side: Side, name: str) -> None:
    """With one member at a time, since a second one's join would wait for the first."""
    prepare(side, name)
    member, generation = "", -1
    usual = [{"name": "range", "metadata": subscription(name)}]
    for _ in range(120):
        who = {
            "group_id": side.mostly(name, "", f"{name}-absent"),
            "member_id": side.mostly(member, "stranger"),
        }
        stamp = who | {"generation_id": side.mostly(generation, generation + 1)}
        match side.pick("join", "sync", "sync", "beat", "leave", *["other"] * 5):
            case "join":
                fields = who | {
                    "group_id": side.mostly(name, ""),
                    "session_timeout_ms": side.mostly(300_000, 1),
                    "rebalance_timeout_ms": 300_000,
                    "protocol_type": side.mostly("consumer", ""),
                    "protocols": side.mostly(usual, []),
                }
                if not member:
                    # A refused join can leave an empty group behind in Kafka.
                    fields |= {"protocol_type": "consumer", "protocols": usual}
                reply = side.call("JoinGroup", **fields)
                if reply.error_code == 79:
                    reply = side.call("JoinGroup", **fields | {"member_id": reply.member_id})
                if reply.error_code == 0:
                    member, generation = reply.member_id, reply.generation_id
            case "sync":
                shares = [{"member_id": member, "assignment": bytes(10)}]
                protocol = {
                    "protocol_type": "consumer",
                    "protocol_name": side.mostly("range", "other"),
                }
                side.call("SyncGroup", assignments=shares, **stamp, **protocol)
            case "beat":
                side.call("Heartbeat", **stamp)
            case "leave":
                side.call("LeaveGroup", members=[{"member_id": who["member_id"]}], **who)
                if who == {"group_id": name, "member_id": member}:
                    member, generation = "", -1
            case _:
                administer(side, name, member, generation)


@dataclass
class Member:
    id: str
    instance: str | None
    epoch: int = 0
    owned: list[Any] = field(default_factory=list)


def run_consumer(side: Side, name: str) -> None:
    """With the range assignor, the only one whose result the protocol fixes."""
    prepare(side, name)
    members = [Member("a", None), Member("b", None), Member("c", "fixed"), Member("d", "fixed")]
    for _ in range(150):
        member = side.pick(*members)
        if side.rng.random() < 0.4:
            administer(side, name, member.id, member.epoch)
            continue
        fields: dict[str, Any] = {
            "group_id": name,
            "member_id": member.id,
            "instance_id": member.instance,
        }
        fields |= {"member_epoch": member.epoch, "topic_partitions": member.owned}
        if member.epoch == 0 or side.rng.random() < 0.15:
            topics = side.pick([name], [name, f"{name}-more"], ["absent"])
            fields |= {
                "subscribed_topic_names": topics,
                "rebalance_timeout_ms": 300_000,
                "server_assignor": "range",
            }
        odd: list[dict[str, Any]] = [
            {"member_epoch": -1},
            {"member_epoch": -1},
            {"member_epoch": -2},
            {"member_epoch": -3},
            {"member_epoch": member.epoch + 1},
            {"topic_partitions": None},
            {"server_assignor": "unheard of"},
            {"rebalance_timeout_ms": -1},
            {"group_id": ""},
            {"rack_id": ""},
        ]
        reply = side.call(
            "ConsumerGroupHeartbeat", **fields | side.mostly(side.mostly({}, *odd), *odd)
        )
        # Klamm asks a member that waits for partitions back sooner.
        side.amend()["heartbeat_interval_ms"] = reply.heartbeat_interval_ms > 0
        if reply.error_code == 0:
            member.epoch = max(reply.member_epoch, 0)
            member.owned = reply.assignment.topic_partitions if reply.assignment else member.owned
        if member.epoch == 0:
            member.owned = []
