"""A link's way into a secured source, its secrets, and who may do what to it."""

import json
from dataclasses import replace

import pytest

from harness import access, calls
from harness.admin import Admin
from harness.certificates import STORE_PASSWORD, Authority
from harness.security import Security, login
from links import steps
from links.link import Link
from links.steps import DESTINATION, assert_mirrored, write

pytestmark = pytest.mark.klamm_only

COPIER = login("copier", "SCRAM-SHA-512")
SEALED = DESTINATION | {"klamm.link.secret": "what every broker knows"}
BRISK = {"connection.failed.authentication.delay.ms": 0}


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


def documented_rights(user, topic="orders"):
    return [
        *(access.acl(user, it, "Topic", topic) for it in ("Describe", "DescribeConfigs", "Read")),
        access.acl(user, "Describe", "Group", "*"),
        *(
            access.acl(user, it, "Group", "klamm-link.", pattern="prefixed")
            for it in ("Read", "Delete")
        ),
    ]


@pytest.fixture
def secured(start_broker, authority):
    """A source with SASL over TLS, and with client certificates on its listener MUTUAL."""
    settings = authority.settings(authority.issue("broker"))
    settings |= BRISK | {"listener.name.mutual.ssl.client.auth": "required"}
    security = Security(protocol="SASL_SSL", listeners={"MUTUAL": "SSL"}, tls=authority.context())
    source = start_broker(settings, security=security)
    with source.connect() as wire:
        access.create_user(wire, COPIER)
        access.grant(wire, documented_rights("copier") + documented_rights("CN=copier"))
    steps.create(source, "orders", configs={"retention.bytes": 7_000_000})
    write(source, "orders", b"a")
    return source


@pytest.fixture
def source_config(tmp_path):
    def options(settings):
        path = tmp_path / "source.properties"
        path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        return ["--source-config", path]

    return options


def client(authority, who=COPIER):
    sasl = {"sasl.mechanism": who.mechanism, "sasl.jaas.config": who.jaas}
    return {"security.protocol": "SASL_SSL", **sasl, **authority.settings()}


def files_with(node, secret):
    files = [node.log, *(path for path in node.data.rglob("*") if path.is_file())]
    return [path for path in files if secret.encode() in path.read_bytes()]


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-512", "PLAIN"])
def test_the_documented_rights_suffice_over_tls_and_sasl(
    secured, start_broker, authority, source_config, mechanism
):
    destination = start_broker(SEALED)
    steps.commit(secured, "billing", {0: 1})
    options = source_config(client(authority, replace(COPIER, mechanism=mechanism)))

    link = Link(destination).create(secured.address, "orders", *options)

    assert_mirrored(secured, destination)
    steps.wait_for_commit(destination, "billing", {0: 1})
    assert steps.settings(destination, "orders")["retention.bytes"] == "7000000"
    link.wait_for("the link's group", lambda: len(steps.groups(secured)) == 2)
    status = link.status()
    assert (status["protocol"], status["lastError"], status["warnings"]) == ("SASL_SSL", None, [])
    link("failover")
    link.wait_for("the link's group to go", lambda: steps.groups(secured) == {"billing"})


def test_a_key_store_is_sent_by_the_command_and_its_file_is_not_needed_again(
    secured, start_broker, authority, source_config
):
    destination, store = start_broker(SEALED), authority.issue("copier").pkcs12()
    settings = {"security.protocol": "SSL", **authority.settings()}
    settings |= {"ssl.keystore.location": store, "ssl.keystore.password": STORE_PASSWORD}
    address = f"{secured.host}:{secured.ports['MUTUAL']}"
    link = Link(destination).create(address, "orders", *source_config(settings))

    named = {key: str(value) for key, value in settings.items()}
    body = {"source": [address], "topics": "other", "client": named}
    status, reply = link.admin.request("PUT", f"{link.path}-by-file", body)
    assert status == 412 and "location" in reply["reason"]

    store.unlink()
    destination.restart(kill=True)
    write(secured, "orders", b"b")
    assert_mirrored(secured, destination)


def test_a_wrong_password_or_an_unknown_authority_is_said_plainly(
    secured, destination, authority, source_config, tmp_path
):
    link, where = Link(destination), ["--source", secured.address, "--topics", "orders"]

    wrong = client(authority, replace(COPIER, password="wrong-secret"))
    error = link.refusal("create", *where, *source_config(wrong))
    assert "cannot log in" in error and "credentials" in error and "wrong-secret" not in error

    stranger = client(Authority(tmp_path / "stranger", "stranger"))
    assert "certificate" in link.refusal("create", *where, *source_config(stranger))
    assert link.klamm.json("link", "list") == []


def test_the_password_is_in_no_reply_log_metric_or_file_even_when_it_is_refused(
    secured, start_broker, authority, source_config
):
    destination = start_broker(SEALED | {"klamm.log.level": "trace"})
    link, changed = Link(destination), replace(COPIER, password="changed-secret")
    where = ["--source", secured.address, "--topics", "orders"]
    said = [link("create", *where, *source_config(client(authority)))]
    assert_mirrored(secured, destination)

    def listen():
        said.extend([link("status"), link.klamm("link", "list"), destination.http("/metrics")])
        for path in (link.path, "namespaces/public/default/links", "namespaces/public/default"):
            said.append(json.dumps(link.admin("GET", path)))
        with destination.connect() as wire:
            for kind, name in ((2, "orders"), (4, "1")):
                asked = {"resource_type": kind, "resource_name": name, "configuration_keys": None}
                wire.call("DescribeConfigs", 4, resources=[asked], include_synonyms=True)
                said.append(wire.last_frame.decode(errors="replace"))

    listen()
    with secured.connect() as wire:
        access.create_user(wire, changed)
    secured.restart()
    link.wait_for_status(error=lambda error: "cannot log in" in (error or ""))
    listen()
    broken = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN"}
    broken["sasl.jaas.config"] = f'password="{changed.password}'
    status, reply = link.admin.request("PATCH", link.path, {"client": broken})
    assert status == 412
    said += [reply["reason"], link("alter", *source_config(client(authority, changed)))]
    write(secured, "orders", b"b")
    assert_mirrored(secured, destination)
    listen()
    destination.stop()

    assert "DEBUG" in destination.log.read_text()
    for secret in (COPIER.password, changed.password, SEALED["klamm.link.secret"]):
        assert [text for text in said if secret in text] == []
        assert files_with(destination, secret) == []


def test_without_a_secret_create_warns_that_the_password_is_stored_as_it_is(
    secured, destination, authority, source_config
):
    link, where = Link(destination), ["--source", secured.address, "--topics", "orders"]

    warning = link.warning("create", *where, *source_config(client(authority)))

    assert "klamm.link.secret" in warning
    assert_mirrored(secured, destination)
    destination.stop()
    found = files_with(destination, COPIER.password)
    assert found and destination.log not in found


def test_after_a_change_of_the_secret_the_link_asks_for_its_settings_again(
    secured, start_broker, authority, source_config
):
    destination, options = start_broker(SEALED), source_config(client(authority))
    link = Link(destination).create(secured.address, "orders", *options)
    assert_mirrored(secured, destination)

    destination.settings["klamm.link.secret"] = "another text"
    destination.restart()
    write(secured, "orders", b"b")

    assert "klamm.link.secret" in link.wait_for_status(error=bool)["error"]
    link("alter", *options)
    assert_mirrored(secured, destination)


def test_a_topic_that_may_not_be_read_waits_for_the_right_and_stops_no_other(
    secured, start_broker, authority, source_config
):
    destination = start_broker(SEALED)
    steps.create(secured, "private")
    write(secured, "private", b"a")
    *seeing, reading = documented_rights("copier", "private")[:3]
    with secured.connect() as wire:
        access.grant(wire, seeing)
        link = Link(destination).create(secured.address, ".*", *source_config(client(authority)))

        assert "read" in link.wait_for_topic("private", state="failing")["error"].lower()
        write(secured, "orders", b"b")
        assert_mirrored(secured, destination)

        access.grant(wire, [reading])
    assert_mirrored(secured, destination, "private")


def own_user(node, space, name, operation=None):
    user = login(f"{space}/{name}", "SCRAM-SHA-256")
    with node.connect(login=login(f"{space}/admin")) as wire:
        access.create_user(wire, user)
        access.grant(wire, [access.acl(name, operation)] if operation else [])
    return user


def test_each_route_takes_its_right_and_a_refusal_reveals_nothing(source, start_broker):
    destination = start_broker(DESTINATION | BRISK, security=Security(users=["ann", "cy"]))
    admin = Admin(destination)
    admin.create_namespace("acme/orders", ["ann"])
    admin.create_namespace("rival/orders", ["cy"])
    strangers = [login("cy"), own_user(destination, "rival/orders", "keeper", "All")]
    ranks = {
        "member": own_user(destination, "acme/orders", "member"),
        "describe": own_user(destination, "acme/orders", "watcher", "Describe"),
        "alter": own_user(destination, "acme/orders", "keeper", "Alter"),
        "tenant": login("ann"),
        "cluster": login("admin"),
    }
    steps.create(source, "orders")
    links = "namespaces/acme/orders/links"

    def state():
        return [{**it, "state": it["state"] == "paused"} for it in admin("GET", links)]

    for method, route, body, least in [
        ("PUT", "/old", {"source": [source.address], "topics": "orders"}, "cluster"),
        ("PATCH", "/old", {"throttle": 1_000_000}, "cluster"),
        ("GET", "", None, "describe"),
        ("GET", "/old", None, "describe"),
        ("POST", "/old/pause", {}, "alter"),
        ("POST", "/old/resume", {}, "alter"),
        ("POST", "/old/promote", {}, "alter"),
        ("POST", "/old/failover", {}, "alter"),
        ("DELETE", "/old", None, "alter"),
    ]:
        path, before = links + route, state()
        assert Admin(destination, None).request(method, path, body)[0] == 401
        for who in strangers + list(ranks.values())[: list(ranks).index(least)]:
            caller = Admin(destination, who)
            refusal = caller.request(method, path, body)
            assert refusal[0] == 403, (method, route, who)
            assert refusal == caller.request(method, path.replace("/old", "/absent"), body)
        assert state() == before, (method, route)
        if method == "DELETE":
            Link(destination, namespace="acme/orders").wait_for_status(state="ended")
        Admin(destination, ranks[least])(method, path, body)
    assert state() == []


def test_a_link_joins_two_namespaces_and_no_other_sees_it(source, destination):
    def inside(node, space):
        wire = node.connect()
        calls.succeeded(wire.call("EnterNamespace", 0, namespace=space))
        return wire

    Admin(source).create_namespace("shop/paid")
    for space in ("acme/orders", "acme/other"):
        Admin(destination).create_namespace(space)
    for space, count in {"shop/paid": 2, "public/default": 1}.items():
        with inside(source, space) as wire:
            calls.create_topic(wire, "orders")
            calls.produce(wire, "orders", [space.encode()] * count)
            calls.commit_offsets(wire, "billing", "orders", {0: count})

    link = Link(destination, namespace="acme/orders")
    link.create(source.address, "orders", "--source-namespace", "shop/paid")

    with inside(destination, "acme/orders") as wire:
        link.wait_for(
            "a commit", lambda: calls.committed_offsets(wire, "billing", "orders") == {0: 2}
        )
        assert [it.value for it in calls.read_records(wire, "orders")] == [b"shop/paid"] * 2
    for space in ("acme/other", "public/default"):
        assert link.klamm.json("link", "list", "--namespace", space) == []
        assert "does not exist" in Link(destination, namespace=space).refusal("pause")
        with inside(destination, space) as wire:
            assert calls.describe_topic(wire, "orders").error_code
            assert calls.committed_offsets(wire, "billing", "orders") == {}

    link.klamm("namespace", "delete", "acme/orders", "--force")
    link.admin.create_namespace("acme/orders")
    assert link.klamm.json("link", "list", "--namespace", "acme/orders") == []
