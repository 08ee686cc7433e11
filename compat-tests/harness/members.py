"""A member of a classic group that is driven one request at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

from . import calls
from .codec import Message
from .waiting import wait_for
from .wire import Connection

REBALANCE_IN_PROGRESS, MEMBER_ID_REQUIRED = 27, 79


class Member:
    """It has a connection of its own, since a join blocks whatever follows it."""

    def __init__(
        self,
        wire: Connection,
        group: str,
        instance: str | None = None,
        session_timeout_ms: int = 30_000,
    ) -> None:
        self.wire, self.group, self.instance = wire, group, instance
        self.session_timeout_ms = session_timeout_ms
        self.id, self.generation = "", -1
        self.protocols = {"range": b"\xff opaque"}
        calls.wait_for_coordinator(wire, group)

    def _identity(self) -> dict[str, Any]:
        return {"group_id": self.group, "member_id": self.id, "group_instance_id": self.instance}

    def send_join(self, version: int = 9, **fields: Any) -> None:
        """Leaves the reply to `joined`."""
        usual = {
            "session_timeout_ms": self.session_timeout_ms,
            "rebalance_timeout_ms": 30_000,
            "protocol_type": "consumer",
            "protocols": [{"name": n, "metadata": m} for n, m in self.protocols.items()],
        }
        self.wire.send("JoinGroup", version, **self._identity() | usual | fields)

    def joined(self) -> Message:
        reply = self.wire.receive()
        if reply.error_code in (0, MEMBER_ID_REQUIRED):
            self.id, self.generation = reply.member_id, reply.generation_id
        return reply

    def join(self, version: int = 9, **fields: Any) -> Message:
        """Joins, fetching an id first if the broker demands it."""
        self.send_join(version, **fields)
        reply = self.joined()
        return self.join(version, **fields) if reply.error_code == MEMBER_ID_REQUIRED else reply

    def sync(
        self, shares: Mapping[str, bytes] | None = None, version: int = 5, **fields: Any
    ) -> Message:
        usual = {
            "generation_id": self.generation,
            "protocol_type": "consumer",
            "protocol_name": "range",
            "assignments": [{"member_id": m, "assignment": a} for m, a in (shares or {}).items()],
        }
        return self.wire.call("SyncGroup", version, **self._identity() | usual | fields)

    def heartbeat(self, version: int = 4, **fields: Any) -> int:
        fields = self._identity() | {"generation_id": self.generation} | fields
        return int(self.wire.call("Heartbeat", version, **fields).error_code)

    def notice_rebalance(self) -> None:
        wait_for("a rebalance", lambda: self.heartbeat() == REBALANCE_IN_PROGRESS)

    def leave(self, version: int = 5) -> Message:
        members = [{"member_id": self.id, "group_instance_id": self.instance}]
        fields = {"group_id": self.group, "member_id": self.id, "members": members}
        return self.wire.call("LeaveGroup", version, **fields)

    def commit(self, topic: str, offset: int, version: int = 9, **fields: Any) -> int:
        partitions = [{"partition_index": 0, "committed_offset": offset}]
        usual = {
            "generation_id_or_member_epoch": self.generation,
            "topics": [{"name": topic, "partitions": partitions}],
        }
        reply = self.wire.call("OffsetCommit", version, **self._identity() | usual | fields)
        return int(reply.topics[0].partitions[0].error_code)


def gather(members: Sequence[Member]) -> list[Message]:
    """Takes new members through a join, led by the first, and returns their replies."""
    leader, *followers = members
    calls.succeeded(leader.join())
    for follower in followers:
        # Version 3 needs no round trip for an id, and version 5 is the first with instances.
        follower.send_join(9 if follower.instance else 3)
    count = len(members)
    wait_for("joins", lambda: len(calls.describe_group(leader.wire, leader.group).members) == count)
    return [calls.succeeded(leader.join())] + [calls.succeeded(f.joined()) for f in followers]


def stabilize(*members: Member) -> None:
    """Forms a stable group in which member n is assigned the single byte n."""
    gather(members)
    shares = {member.id: bytes([n]) for n, member in enumerate(members)}
    for member in members:
        calls.succeeded(member.sync(shares))
