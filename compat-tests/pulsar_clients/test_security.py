"""Logins, rights and quotas are those of the Kafka side."""

import json
import re
import time

import pulsar
import pytest

from harness import access, calls
from harness.access import acl
from harness.admin import Admin
from harness.broker import Broker
from harness.peers import REPOSITORY
from harness.security import ADMIN, Security, login
from harness.waiting import wait_for
from pulsar_clients.steps import (
    numbers,
    poll,
    read_topic,
    receive,
    send,
    send_all,
    subscribe,
    values,
)

pytestmark = pytest.mark.klamm_only

USERS = ["ann", "ben", "cy", "dee"]
REFUSED_LOGIN = (pulsar.AuthenticationError, pulsar.ConnectError, pulsar.Timeout)


@pytest.fixture(scope="module")
def broker(tmp_path_factory, authority, issuer):
    settings = {
        **authority.settings(authority.issue("broker", host="IP:127.0.0.1,DNS:localhost")),
        **issuer.settings("CLIENT"),
        "klamm.pulsar.tls": "true",
        "listener.name.pulsar.ssl.client.auth": "requested",
        "ssl.principal.mapping.rules": "RULE:CN=(.*)/$1/",
        "sasl.oauthbearer.clock.skew.seconds": 0,
        "connection.failed.authentication.delay.ms": 0,
    }
    folder, security = tmp_path_factory.mktemp("secured"), Security(users=USERS)
    with Broker("klamm", folder, settings, security=security, has_pulsar=True) as own:
        yield own


@pytest.fixture
def log_in(connect, broker, authority):
    """Takes a user's name, or a client's own kind of login."""

    def make(who, **options):
        if isinstance(who, str):
            who = pulsar.AuthenticationBasic(who, login(who).password)
        trust = {"tls_trust_certs_file_path": str(authority.certificate)}
        return connect(broker.pulsar_url, authentication=who, **trust | options)

    return make


def test_the_python_client_logs_in_with_a_password_a_token_or_a_certificate(
    broker, log_in, issuer, authority, name
):
    own = authority.issue("admin")
    for how in [
        "admin",
        pulsar.AuthenticationToken(issuer.token("admin")),
        pulsar.AuthenticationTLS(str(own.certificate), str(own.key)),
    ]:
        send(log_in(how), name, [b"v"])
    failures = 'klamm_logins_total{outcome="failed"}'
    before = broker.metrics().get(failures, 0)
    for how in [
        None,
        pulsar.AuthenticationBasic("admin", "wrong"),
        pulsar.AuthenticationToken(issuer.token("admin", claims={"aud": "another"})),
    ]:
        with pytest.raises(REFUSED_LOGIN):
            log_in(how, operation_timeout_seconds=1).create_producer(name)
    assert broker.metrics()[failures] >= before + 2
    assert len(read_topic(log_in("admin"), name)) == 3


def test_so_does_the_java_client(broker, java, issuer, authority, name):
    own = authority.issue("admin", kind="rsa")

    def basic(user, password):
        return "AuthenticationBasic", json.dumps({"userId": user, "password": password})

    logins = {
        basic("admin", ADMIN.password): "done",
        ("AuthenticationToken", issuer.token("admin")): "done",
        ("AuthenticationTls", f"tlsCertFile:{own.certificate},tlsKeyFile:{own.key}"): "done",
        basic("admin", "wrong"): "AuthenticationException",
        ("AuthenticationToken", "junk"): "AuthenticationException",
        basic("dee", login("dee").password): "AuthorizationException",
    }
    words = [word for pair in logins for word in pair]
    seen = java("logins", broker.pulsar_url, name, authority.certificate, *words)
    assert [it.split()[0] for it in seen.values()] == list(logins.values()), seen


def test_a_token_is_renewed_when_it_expires_and_not_for_another_user(broker, log_in, issuer, name):
    user, renewals = ["admin"], 'klamm_logins_total{outcome="renewed"}'

    def token():
        return issuer.token(user[0], claims={"exp": int(time.time()) + 2})

    client, before = log_in(pulsar.AuthenticationToken(token)), broker.metrics().get(renewals, 0)
    producer = client.create_producer(name)
    wait_for("a renewal", lambda: broker.metrics().get(renewals, 0) > before)
    producer.send(b"v")
    user[0] = "dee"
    wait_for("the connection to end", lambda: "cannot change its user" in broker.log.read_text())


def test_each_step_needs_its_right_and_a_lost_right_ends_a_consumer(wire, log_in, name):
    ann = log_in("ann")

    def refused(step):
        with pytest.raises(pulsar.AuthorizationError):
            step()

    def grant(operation, resource="Topic"):
        access.grant(wire, [acl("ann", operation, resource, name)])

    refused(lambda: ann.get_topic_partitions(name))
    grant("Write")
    refused(lambda: ann.create_producer(name))
    grant("Create")
    send(ann, name, [b"first"])
    refused(lambda: read_topic(ann, name))
    grant("Read")
    assert values(read_topic(ann, name)) == [b"first"]
    refused(lambda: subscribe(ann, name, name))
    grant("Read", "Group")
    consumer, producer = subscribe(ann, name, name), ann.create_producer(name)
    assert values(receive(consumer, 1)) == [b"first"]

    access.grant(wire, [acl("ann", "All", "Topic", name, permission=access.DENY)])
    with pytest.raises(pulsar.PulsarException):
        producer.send(b"refused")
    calls.produce(wire, name, [b"secret"])
    wait_for("the consumer to be dismissed", lambda: not consumer.is_connected())
    assert poll(consumer) is None
    assert [it.value for it in calls.read_records(wire, name)] == [b"first", b"secret"]


def test_a_user_reaches_only_the_namespaces_in_which_it_has_rights(broker, admin, log_in):
    for space in ("acme/orders", "acme/stock", "rival/orders"):
        admin.create_namespace(space)
    for space in ("acme/orders", "acme/stock"):
        admin("POST", f"namespaces/{space}/permissions/ben", ["produce", "consume"])
    with broker.connect(login=login("acme/orders/admin")) as wire:
        access.create_user(wire, login("acme/orders/own", "SCRAM-SHA-256"))
        access.grant(wire, [acl("own", "Read", "Topic", "*")])

        ben, own = log_in("ben"), log_in("acme/orders/own")
        for space in ("acme/orders", "acme/stock"):
            send(ben, f"persistent://{space}/t", [space.encode()])
            consumer = subscribe(ben, f"persistent://{space}/t")
            assert values(receive(consumer, 1)) == [space.encode()]
            consumer.unsubscribe()
        assert [it.value for it in calls.read_records(wire, "t")] == [b"acme/orders"]
    assert values(read_topic(own, "persistent://acme/orders/t")) == [b"acme/orders"]
    for client, space in [(ben, "rival/orders"), (ben, "no/such"), (own, "acme/stock")]:
        with pytest.raises(pulsar.AuthorizationError):
            read_topic(client, f"persistent://{space}/t")


def test_byte_rates_slow_a_producer_and_a_consumer(broker, admin, log_in):
    admin.create_namespace("slow/a")
    rates = {"klamm.quota.producer.byte.rate": 100_000, "klamm.quota.consumer.byte.rate": 100_000}
    admin("PATCH", "namespaces/slow/a/settings", rates)
    client, topic = log_in("admin"), "persistent://slow/a/t"

    def throttled():
        found = [
            it for key, it in broker.metrics().items() if "throttle" in key and "slow/a" in key
        ]
        return sum(found)

    began = time.monotonic()
    send_all(client.create_producer(topic), ((it.ljust(10_000), {}) for it in numbers(35)))
    written, once = time.monotonic(), throttled()
    assert len(read_topic(client, topic)) == 35
    assert min(written - began, time.monotonic() - written) >= 1
    assert 0 < once < throttled()


def test_a_disk_quota_holds_or_refuses_and_connections_are_counted(admin, log_in):
    admin.create_namespace("full/a")
    client, topic, path = log_in("admin"), "persistent://full/a/t", "namespaces/full/a/backlogQuota"
    producer, results = client.create_producer(topic), []

    admin("POST", path, {"limitSize": 0, "policy": "producer_exception"})
    with pytest.raises(pulsar.ProducerBlockedQuotaExceededException):
        client.create_producer(topic)
    admin("POST", path, {"limitSize": 0, "policy": "producer_request_hold"})
    for value in numbers(3):
        producer.send_async(value, lambda result, _: results.append(result))
    wait_for("the producer to be dismissed", lambda: not producer.is_connected())
    assert read_topic(client, topic) == results == []
    admin("DELETE", path)
    wait_for("the receipts", lambda: len(results) == 3)
    assert values(read_topic(client, topic)) == numbers(3)

    admin("PATCH", "namespaces/full/a/settings", {"klamm.quota.connections": 1})
    with pytest.raises(pulsar.NotAllowedError):
        read_topic(log_in("admin"), topic)


ID = {"ledgerId": -1, "entryId": -1}
# Each with the right on the topic that it takes, and that on the group.
ROUTES = [
    ("PUT", "-plain", None, "Create", None),
    ("GET", "-plain/lastMessageId", None, "Describe", None),
    ("GET", "-plain/stats", None, "Describe", None),
    ("DELETE", "-plain", None, "Delete", None),
    ("PUT", "/partitions", 2, "Create", None),
    ("GET", "/partitions", None, "Describe", None),
    ("POST", "/partitions", 3, "Alter", None),
    *(
        route
        for path, body in [
            ("/retention", {"retentionTimeInMinutes": 1, "retentionSizeInMB": 1}),
            ("/messageTTL?messageTTL=60", None),
            ("/deduplicationEnabled", True),
        ]
        for route in [
            ("POST", path, body, "AlterConfigs", None),
            ("GET", path, None, "DescribeConfigs", None),
            ("DELETE", path, None, "AlterConfigs", None),
        ]
    ),
    ("PUT", "/subscription/GROUP", ID, "Read", "Read"),
    ("GET", "/subscriptions", None, "Describe", None),
    ("GET", "/partitioned-stats", None, "Describe", None),
    ("POST", "/subscription/GROUP/resetcursor", ID, "Read", "Read"),
    ("POST", "/subscription/GROUP/resetcursor/5", None, "Read", "Read"),
    ("POST", "/subscription/GROUP/skip_all", None, "Read", "Read"),
    ("DELETE", "/subscription/GROUP", None, "Read", "Delete"),
    ("DELETE", "/partitions", None, "Delete", None),
]


@pytest.mark.parametrize("domain", ["persistent", "non-persistent"])
def test_each_route_of_a_topic_needs_its_rights(broker, wire, name, domain):
    source = (
        (REPOSITORY / "crates/web/src/admin/mod.rs").read_text().partition("fn topic_routes")[2]
    )
    # tenants/test_admin.py has the two lists.
    assert len(re.findall(r"\b(?:get|put|post|patch|delete)\(", source)) == len(ROUTES) + 2
    cy, form = Admin(broker, login("cy")), Admin(broker)
    form.headers["Content-Type"] = "text/plain"

    for method, rest, body, on_topic, on_group in ROUTES:
        path = f"{domain}/public/default/{name}{rest}".replace("GROUP", name)
        rights = [acl("cy", on_topic, "Topic", name, pattern="prefixed")]
        rights += [acl("cy", on_group, "Group", name)] if on_group else []
        assert Admin(broker, None).request(method, path, body)[0] == 401, path
        assert method != "POST" or form.request(method, path, body)[0] == 415, path
        for right in rights:
            assert cy.request(method, path, body)[0] == 403, (method, path)
            access.grant(wire, [right])
        reply = cy(method, path, body)
        assert not (rest.endswith("subscriptions") and reply), "it may not describe the group"
        everything = {"resource_type_filter": 1, "pattern_type_filter": 1, "operation": 1}
        own = {"principal_filter": "User:cy", "permission_type": 1}
        nulls = {"resource_name_filter": None, "host_filter": None}
        wire.call("DeleteAcls", 2, filters=[everything | own | nulls])
