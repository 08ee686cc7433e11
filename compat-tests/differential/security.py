"""Refusals, ACLs and what they allow, users, client quotas and logins."""

from typing import Any

from harness import access, calls, cast
from harness.attempts import ATTEMPTS, acl_filter
from harness.belongings import Belongings
from harness.codec import OWN_APIS
from harness.security import login

from .logs import wait_for_producer_id
from .side import Side

APIS = ["SaslHandshake", "SaslAuthenticate", "DescribeAcls", "CreateAcls", "DeleteAcls"]
APIS += [
    how + what for how in ("Describe", "Alter") for what in ("ClientQuotas", "UserScramCredentials")
]
USERS = [*cast.USERS, "alice", "bob"]
SHARE_SESSION_APIS = ("ShareFetch", "ShareAcknowledge")
NOT_FOUND, DUPLICATE = 91, 92
RATES = ["producer_byte_rate", "consumer_byte_rate", "request_percentage"]


def run_refusals(side: Side, name: str) -> None:
    """Every attempt at every version, on what exists and on what does not."""
    # Some refusals give 0 for a producer's id, which must not be a real one's.
    wait_for_producer_id(side)
    targets = [Belongings(name).make(side.wire), Belongings(f"{name}-absent")]
    cast.grant_rights(side.wire)
    side.settle()
    for attempt in ATTEMPTS:
        if attempt.api in OWN_APIS or not attempt.needs:
            continue
        for user in [cast.NOBODY, *map(cast.lacking, attempt.needs)]:
            with side.logged_in(login(user)):
                for version in attempt.versions(side.versions[attempt.api]):
                    # Kafka fails the whole of these on a topic id that it does not know.
                    for target in targets[: 1 if attempt.api in SHARE_SESSION_APIS else 2]:
                        attempt.prelude(side.wire, target)
                        side.call(attempt.api, version, **attempt.fields(target, version))
                        if attempt.api == "AlterShareGroupOffsets":
                            # Kafka tells the id of a topic that it refuses.
                            for topic in side.amend()["responses"]:
                                del topic["topic_id"]


def some_acl(side: Side, name: str) -> access.Acl:
    resource = side.pick("Topic", "Topic", "Group", "TransactionalId", "Cluster")
    pattern, suffix = side.pick(("literal", "-ab"), ("literal", "-a"), ("prefixed", "-a"), ("", ""))
    chosen = name + suffix if pattern else "*"
    return access.acl(
        side.pick("alice", "alice", "bob", "*"),
        side.pick(*list(access.OPERATIONS)[1:]),
        resource,
        access.CLUSTER if resource == "Cluster" else chosen,
        pattern=pattern if pattern and resource != "Cluster" else "literal",
        permission=side.pick(access.ALLOW, access.ALLOW, access.ALLOW, access.DENY),
        host=side.pick("*", "*", "*", "127.0.0.1", "127.0.0.0/8", "192.0.2.1", "192.0.2.0/24"),
    )


def some_filter(side: Side, name: str) -> dict[str, Any]:
    """Never without a principal, since other sequences share the broker."""
    like = some_acl(side, name)
    narrowings = {
        "resource_type_filter": like["resource_type"],
        "resource_name_filter": like["resource_name"],
        "pattern_type_filter": side.pick(*access.PATTERNS.values()),
        "host_filter": like["host"],
        "operation": like["operation"],
        "permission_type": like["permission_type"],
    }
    chosen = side.rng.sample(list(narrowings.items()), side.pick(0, 1, 2, 2, 3))
    return acl_filter(None) | {"principal_filter": like["principal"]} | dict(chosen)


def run_acls(side: Side, name: str) -> None:
    names = [f"{name}-{suffix}" for suffix in ("a", "ab", "b")]
    for it in names:
        calls.create_topic(side.wire, it)
        calls.commit_offsets(side.wire, it, it, {0: 0})
        calls.wait_for_transaction_coordinator(side.wire, it)
    wait_for_producer_id(side)
    faults: list[dict[str, Any]] = [
        {"resource_type": 9},
        {"resource_name": ""},
        {"resource_pattern_type": 9},
        {"principal": "alice"},
        {"host": ""},
        {"host": "192.0.2.0/40"},
        {"operation": 99},
        {"permission_type": 9},
        {"resource_type": access.RESOURCES["Cluster"], "resource_name": "another"},
    ]
    for _ in range(40):
        match side.pick("create", "create", "delete", "describe"):
            case "create":
                acls = [some_acl(side, name) | side.mostly({}, *faults) for _ in range(3)]
                side.call("CreateAcls", creations=acls)
            case "delete":
                side.call("DeleteAcls", filters=[some_filter(side, name) for _ in range(2)])
                list_each_acl_once(side.amend())
            case _:
                side.call("DescribeAcls", **some_filter(side, name))
        side.settle()
        with side.logged_in(login("alice")):
            see_what_is_allowed(side, names)
    everyone = [acl_filter(None) | {"principal_filter": f"User:{u}"} for u in ("alice", "bob", "*")]
    side.call("DeleteAcls", filters=everyone)
    side.settle()


def list_each_acl_once(reply: dict[str, Any]) -> None:
    """Kafka lists one under every filter that matches it, and Klamm under the first."""
    found = [acl for result in reply["filter_results"] for acl in result.pop("matching_acls")]
    reply["matching_acls"] = sorted(set(map(repr, found)))
    reply["filter_results"].sort(key=repr)


def see_what_is_allowed(side: Side, names: list[str]) -> None:
    topics = [{"name": it} for it in names]
    wanted = {f"include_{it}_authorized_operations": True for it in ("cluster", "topic")}
    side.call("Metadata", side.pick(8, 10, 13), topics=topics, **wanted)
    side.call("DescribeTopicPartitions", topics=topics)
    side.call("DescribeCluster", include_cluster_authorized_operations=True)
    side.call("DescribeGroups", groups=names, include_authorized_operations=True)
    side.call("OffsetFetch", 8, groups=[{"group_id": it, "topics": None} for it in names])
    side.call("DescribeTransactions", transactional_ids=names)
    side.call("InitProducerId", transactional_id=None)
    side.call("ListGroups")
    side.amend()["groups"] = [it for it in side.amend()["groups"] if it["group_id"] in names]


def run_users(side: Side, name: str) -> None:
    names = [f"{name}-{letter}" for letter in "abc"]

    def credential() -> dict[str, Any]:
        return {"name": side.pick(*names), "mechanism": side.pick(1, 2)}

    def upsertion() -> dict[str, Any]:
        chosen = credential()
        length = 32 * chosen["mechanism"]
        usual = {
            "iterations": side.pick(4096, 16384),
            "salt": b"s",
            "salted_password": bytes(length),
        }
        return chosen | usual

    faults: list[dict[str, Any]] = [{"name": ""}, {"mechanism": 0}, {"mechanism": 9}]
    for _ in range(30):
        changes = {
            "deletions": [credential() for _ in range(side.pick(0, 0, 1, 2))],
            "upsertions": [upsertion() for _ in range(side.pick(0, 1, 1, 2))],
        }
        if len(both := [*changes["deletions"], *changes["upsertions"]]) == 1:
            counts = [{"iterations": it} for it in (4095, 16385) if changes["upsertions"]]
            both[0] |= side.pick({}, side.pick(*faults, *counts))
        side.call("AlterUserScramCredentials", **changes)
        # Of two faults, the brokers may name different ones.
        for result in side.amend()["results"]:
            if (
                result["error_code"] == NOT_FOUND
                and [it["name"] for it in both].count(result["user"]) > 1
            ):
                result["error_code"] = DUPLICATE
        side.amend()["results"].sort(key=repr)
        side.settle()
        asked = side.pick(None, [{"name": side.pick(*names)} for _ in range(side.pick(0, 1, 3))])
        side.call("DescribeUserScramCredentials", users=asked)
        side.amend()["results"] = [it for it in side.amend()["results"] if it["user"] in names]


def run_quotas(side: Side, name: str) -> None:
    """Every rate is too high to be reached."""
    names = [f"{name}-a", f"{name}-b", None]

    def entity() -> dict[str, str | None]:
        kinds = side.pick(["user"], ["client-id"], ["user", "client-id"])
        address = {"ip": side.pick("192.0.2.1", None)}
        usual = side.pick(*[{kind: side.pick(*names) for kind in kinds}] * 3, address)
        return side.mostly(usual, {}, {"user": ""}, {"unheard of": "x"}, address | {"user": "x"})

    def change(parts: dict[str, str | None]) -> dict[str, Any]:
        usual = "connection_creation_rate" if "ip" in parts else side.pick(*RATES)
        key = side.mostly(usual, "unheard_of", "connection_creation_rate", RATES[0])
        value = side.mostly(side.pick(1e9, 2e9), 0, -1, 1e9 + 0.5, float("nan"))
        return {"key": key, "value": value, "remove": side.pick(False, False, False, True)}

    def component(kind: str) -> dict[str, Any]:
        how, match = side.mostly(
            side.pick((0, names[0]), (1, None), (2, None)), (0, None), (1, "x"), (9, None)
        )
        return {"entity_type": kind, "match_type": how, "match": match}

    for _ in range(50):
        parts = entity()
        entries = [{"entity": access.entity(parts), "ops": [change(parts)]}]
        side.call("AlterClientQuotas", entries=entries, validate_only=side.mostly(False, True))
        side.settle()
        kinds = side.mostly(
            side.pick([], ["user"], ["client-id"], ["user", "client-id"], ["ip"]),
            ["user", "user"],
            ["user", "ip"],
        )
        components = [component(kind) for kind in kinds]
        side.call("DescribeClientQuotas", components=components, strict=side.pick(True, False))
    side.call(
        "DescribeClientQuotas",
        components=[{"entity_type": "unheard of", "match_type": 2, "match": None}],
    )


def run_logins(side: Side, _name: str) -> None:
    for _ in range(12):
        with side.logged_in(None):
            mechanism = side.mostly("PLAIN", "plain", "UNHEARD-OF")
            version = side.version("SaslHandshake")
            if side.call("SaslHandshake", version, mechanism=mechanism).error_code or not version:
                continue
            good = "\0alice\0alice-secret"
            bad = ["\0alice\0wrong", "\0stranger\0wrong", f"bob{good}", "\0alice\0", "alice"]
            token = side.pick(good, f"alice{good}", side.pick(*bad))
            if not side.call("SaslAuthenticate", auth_bytes=token).error_code:
                side.call("SaslAuthenticate", auth_bytes=token)
