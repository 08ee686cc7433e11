"""`klamm tenant`, `klamm namespace`, and the other commands inside a namespace."""

import pytest

from harness.broker import free_port
from harness.commands import Klamm
from harness.logins import Login
from harness.processes import run
from harness.security import Security, login
from harness.waiting import wait_for

pytestmark = pytest.mark.klamm_only


@pytest.fixture
def space(klamm, name):
    klamm("tenant", "create", name)
    klamm("namespace", "create", f"{name}/orders")
    return f"{name}/orders"


def rows(text):
    return [line.split() for line in text.splitlines()]


def test_a_tenant_and_a_namespace_are_made_changed_and_described(klamm, name):
    space, quota = f"{name}/orders", {"klamm.quota.bytes": "1000000"}
    created = klamm("tenant", "create", name, "--admin", "ann", "-c", "klamm.quota.bytes=1000000")
    assert created == f"Created tenant {name}.\n"
    klamm("namespace", "create", space, "-c", "retention.ms=90000", "-c", "segment.ms=9000")
    for kind, it in (("tenant", name), ("namespace", space)):
        assert "already exists" in klamm.error(kind, "create", it)
        assert klamm.json(kind, "create", it, "--if-not-exists") == {kind: it, "created": False}
        assert it in klamm.json(kind, "list") and [it] in rows(klamm(kind, "list"))
    assert klamm.json("namespace", "list", name) == [space]

    klamm("tenant", "alter", name, "--add-admin", "ben", "--remove-admin", "ann")
    klamm("namespace", "alter", space, "-c", "retention.ms=5", "--delete-config", "segment.ms")
    assert "Did you mean" in klamm.error(
        "tenant", "alter", name, "-c", "retention.mss=1", "--add-admin", "cy"
    )
    assert "no administrator" in klamm.error("tenant", "alter", name, "--remove-admin", "ann")
    klamm("topic", "create", f"persistent://{space}/paid")

    assert klamm.json("tenant", "describe", name) == {
        "tenant": name,
        "admins": ["ben"],
        "namespaces": [space],
        "stored_bytes": 0,
        "configs": quota,
    }
    assert [space] in rows(klamm("tenant", "describe", name))
    assert rows(klamm("namespace", "describe", space)) == [
        ["NAMESPACE", "TOPICS", "STORED-BYTES"],
        [space, "1", "0"],
        [],
        ["CONFIG", "VALUE", "SET-ON"],
        ["retention.ms", "5", "namespace"],
        ["klamm.quota.bytes", "1000000", "tenant"],
    ]


def test_what_holds_data_is_deleted_only_by_force(klamm, name, space):
    paid = f"persistent://{space}/paid"
    klamm("produce", paid, stdin="kept")

    for kind, it in (("namespace", space), ("tenant", name)):
        assert "--force deletes them" in klamm.error(kind, "delete", it)
    assert klamm("consume", paid, "--from-beginning", "-e") == "kept\n"

    assert klamm("namespace", "delete", space, "--force") == f"Deleted namespace {space}.\n"
    assert "namespace does not exist" in klamm.error("produce", paid, stdin="lost")
    assert "does not exist" in klamm.error("namespace", "delete", space)
    assert not klamm.json("namespace", "delete", space, "--if-exists")["deleted"]
    klamm("tenant", "delete", name)
    assert name not in klamm.json("tenant", "list")


def test_every_command_takes_a_topics_full_name(klamm, name, space):
    full, there = f"persistent://{space}/{name}", ["--namespace", space]
    klamm("produce", name, stdin="namesake")

    klamm("topic", "create", full)
    klamm("topic", "alter", full, "--partitions", 2)
    klamm("produce", full, "-p", 0, stdin="a\nb\nc")
    klamm("topic", "delete-records", full, "-p", 0, "--before-offset", 1)
    assert klamm("consume", full, "--group", name, "--from-beginning", "-e") == "b\nc\n"
    klamm("group", "reset-offsets", name, "--topic", full, "--to-offset", 2)
    assert klamm("consume", name, "--group", name, "-e", *there) == "c\n"
    assert [it["group"] for it in klamm.json("group", "list", *there)] == [name]
    assert name not in klamm("group", "list")
    assert [it["topic"] for it in klamm.json("topic", "list", *there)] == [name]

    klamm("bench", "produce", full, "-n", 10)
    klamm("bench", "latency", full, "-n", 2)
    assert klamm.json("bench", "consume", full)["records"] >= 14
    assert len(klamm.json("topic", "describe", f"{space}/{name}")["partitions"]) == 2
    klamm("topic", "delete", full)
    assert klamm("consume", name, "--from-beginning", "-e") == "namesake\n"


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("topic describe persistent://acme/paid", "write TOPIC or persistent://TENANT/NAMESPACE"),
        ("topic delete non-persistent://a/b", "is not a topic's name"),
        ("topic delete persistent://a/b/c --namespace a/d", "names both a/d and a/b"),
        ("group reset-offsets g --to-latest -t a/b/c -t d", '"d" names no namespace'),
        ("cluster drain 1 --namespace a/b", "leave out --namespace"),
    ],
)
def test_a_name_that_is_ambiguous_is_refused(klamm, command, reason):
    assert reason in klamm.error(*command.split())


def test_a_wrong_address_is_named(klamm, broker):
    for port in (free_port(), broker.port):
        klamm.admin_url = f"127.0.0.1:{port}"
        assert f"no answer from an HTTP listener at http://{klamm.admin_url}" in klamm.error(
            "tenant", "list"
        )
    assert "tenant/namespace" in run(klamm.command("namespace", "create", "x"), status=2).stderr


def test_each_layer_hands_rights_to_the_next(start_broker):
    broker = start_broker(security=Security(users=["ann"]))
    admin, ann = Klamm(broker), Klamm(broker, login("ann"))
    app, paid = Login("acme/orders/app", "word", "SCRAM-SHA-512"), "persistent://acme/orders/paid"
    assert "administrator of the cluster" in ann.error("tenant", "create", "acme")
    admin("tenant", "create", "acme", "--admin", "ann")

    ann("namespace", "create", "acme/orders")
    ann("user", "create", app.user, stdin=app.password)
    ann("acl", "add", "app", "--producer", "--topic", paid)
    Klamm(broker, app)("produce", "paid", stdin="x")

    assert ann("consume", paid, "--from-beginning", "-e") == "x\n"
    assert admin.json("user", "list") == admin.json("acl", "list") == []
    assert len(ann.json("acl", "list", app.user)) == 3
    assert "no rights in it" in Klamm(broker, app).error(
        "topic", "list", "--namespace", "public/default"
    )
    assert "cannot list the clients" in Klamm(broker, app).error("clients")
    admin.options = []
    assert "asks for a login" in admin.error("tenant", "list")


def test_a_drain_empties_a_broker_of_every_namespace(start_cluster):
    cluster = start_cluster({"default.replication.factor": 2}, size=1, brokers=2)
    klamm = Klamm(cluster[1])
    klamm("tenant", "create", "acme")
    topics = ["paid", "persistent://acme/a/paid", "persistent://acme/b/paid"]
    for namespace in ("acme/a", "acme/b", "acme/empty"):
        klamm("namespace", "create", namespace)
    for topic in topics:
        klamm("topic", "create", topic, "--partitions", 3)
        klamm("produce", topic, stdin=topic)

    def replicas():
        return [it["replicas"] for it in klamm.json("cluster", "status")["brokers"]]

    assert replicas() == [6, 6, 6]
    assert klamm.json("cluster", "status", "--namespace", "acme/a")["partitions"] == 3

    report = klamm.json("cluster", "drain", 3, "--throttle", 10_000_000)
    assert {move["topic"] for move in report["moves"]} == set(topics)
    assert replicas() == [9, 9, 0]
    for topic in topics:
        assert klamm("consume", topic, "--from-beginning", "-e") == f"{topic}\n"
        wait_for("no throttle", lambda it=topic: not klamm.json("topic", "describe", it)["configs"])

    klamm("cluster", "rebalance", "--namespace", "acme/b")
    assert replicas() == [8, 8, 2]
    assert "still has replicas (2)" in klamm.error("cluster", "forget", 3)
