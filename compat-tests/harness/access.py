"""Users, ACLs and client quotas, set with Kafka's own requests."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from .calls import succeeded
from .logins import SCRAM_HASHES, Login, salted_password
from .waiting import wait_for
from .wire import Connection

RESOURCES = {"Any": 1, "Topic": 2, "Group": 3, "Cluster": 4, "TransactionalId": 5, "User": 7}
PATTERNS = {"any": 1, "match": 2, "literal": 3, "prefixed": 4}
OPERATIONS = {
    name: code
    for code, name in enumerate(
        ["Any", "All", "Read", "Write", "Create", "Delete", "Alter", "Describe", "ClusterAction"], 1
    )
} | {"DescribeConfigs": 10, "AlterConfigs": 11, "IdempotentWrite": 12, "TwoPhaseCommit": 15}
ANY, DENY, ALLOW = 1, 2, 3
CLUSTER = "kafka-cluster"

Acl = dict[str, Any]


def acl(
    user: str,
    operation: str,
    resource: str = "Cluster",
    name: str = CLUSTER,
    *,
    pattern: str = "literal",
    permission: int = ALLOW,
    host: str = "*",
) -> Acl:
    """One of the creations of CreateAcls: `acl("alice", "Read", "Topic", "orders")`."""
    return {
        "resource_type": RESOURCES[resource],
        "resource_name": name,
        "resource_pattern_type": PATTERNS[pattern],
        "principal": f"User:{user}",
        "host": host,
        "operation": OPERATIONS[operation],
        "permission_type": permission,
    }


def list_acls(wire: Connection) -> list[Acl]:
    reply = wire.call(
        "DescribeAcls",
        3,
        resource_type_filter=ANY,
        resource_name_filter=None,
        pattern_type_filter=ANY,
        principal_filter=None,
        host_filter=None,
        operation=ANY,
        permission_type=ANY,
    )
    return [
        {
            "resource_type": it.resource_type,
            "resource_name": it.resource_name,
            "resource_pattern_type": it.pattern_type,
            **entry,
        }
        for it in succeeded(reply).resources
        for entry in it.acls
    ]


def grant(wire: Connection, acls: Sequence[Acl]) -> None:
    """Waits until this broker has them: Kafka applies ACLs after its reply."""
    for result in wire.call("CreateAcls", 3, creations=acls).results:
        succeeded(result)

    def are_listed() -> bool:
        listed = list_acls(wire)
        return all(it in listed for it in acls)

    wait_for("the ACLs to be applied", are_listed, interval=0.005)


def upsertion(login: Login, iterations: int = 4096) -> dict[str, Any]:
    """For AlterUserScramCredentials. The user is made in the connection's namespace."""
    salt = secrets.token_bytes(16)
    return {
        "name": login.user.rpartition("/")[2],
        "mechanism": list(SCRAM_HASHES).index(login.mechanism) + 1,
        "iterations": iterations,
        "salt": salt,
        "salted_password": salted_password(login.mechanism, login.password, salt, iterations),
    }


def create_user(wire: Connection, login: Login) -> None:
    """Stores a credential of the login's SCRAM mechanism, and waits until this broker has it."""
    new = upsertion(login)
    succeeded(wire.call("AlterUserScramCredentials", 0, upsertions=[new]).results[0])

    def is_listed() -> bool:
        reply = wire.call("DescribeUserScramCredentials", 0, users=[{"name": new["name"]}])
        return any(it.mechanism == new["mechanism"] for it in reply.results[0].credential_infos)

    wait_for(f"{login.user} to be stored", is_listed, interval=0.005)


def entity(parts: Mapping[str, str | None]) -> list[dict[str, Any]]:
    """What a quota is for: `{"user": "alice", "client-id": None}`, where None is the default."""
    return [{"entity_type": kind, "entity_name": name} for kind, name in parts.items()]


def quota(wire: Connection, parts: Mapping[str, str | None]) -> dict[str, float]:
    components = [
        {"entity_type": kind, "match_type": int(name is None), "match": name}
        for kind, name in parts.items()
    ]
    reply = succeeded(wire.call("DescribeClientQuotas", 1, components=components, strict=True))
    return {it.key: it.value for entry in reply.entries for it in entry["values"]}


def set_quota(
    wire: Connection, parts: Mapping[str, str | None], values: Mapping[str, float | None]
) -> None:
    """None removes a value. Waits until this broker has the change."""
    ops = [{"key": key, "value": to or 0, "remove": to is None} for key, to in values.items()]
    reply = wire.call("AlterClientQuotas", 1, entries=[{"entity": entity(parts), "ops": ops}])
    succeeded(reply.entries[0])

    def is_applied() -> bool:
        found = quota(wire, parts)
        return all(found.get(key) == to for key, to in values.items())

    wait_for("the quota to be applied", is_applied, interval=0.005)
