"""Users and ACLs, set with Kafka's own requests."""

import secrets
from collections.abc import Sequence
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
