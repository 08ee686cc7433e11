"""The `/admin/v2` routes."""

import itertools
import re
from dataclasses import replace

import pytest

from harness import access, calls
from harness.admin import Admin
from harness.batches import build_batch
from harness.belongings import BROKER, TOPIC
from harness.broker import Broker
from harness.java_programs import java_program
from harness.logins import LoginError
from harness.peers import REPOSITORY
from harness.processes import run
from harness.security import ADMIN, Security, login

pytestmark = pytest.mark.klamm_only

TOO_LARGE = 10
FROM_TOPIC, FROM_DYNAMIC_DEFAULT = 1, 3
CLUSTER_ID = "cluster-under-test"
RETENTION = {"retentionTimeInMinutes": 90, "retentionSizeInMB": 512}
QUOTA = {"limitSize": 1 << 30, "policy": "producer_exception"}
# The method, the path and a body, with the least that it takes to succeed.
ROUTES = [
    ("GET", "tenants/{tenant}", None, "tenant"),
    ("GET", "tenants/{tenant}/settings", None, "tenant"),
    ("PATCH", "tenants/{tenant}/settings", {"klamm.quota.partitions": 99}, "cluster"),
    ("POST", "tenants/{tenant}", {"adminRoles": ["ann", "ben"]}, "cluster"),
    ("PUT", "tenants/{tenant}-new", {}, "cluster"),
    ("GET", "namespaces/{tenant}", None, "tenant"),
    ("GET", "namespaces/{tenant}/{namespace}", None, "namespace"),
    ("PUT", "namespaces/{tenant}/{namespace}-new", None, "tenant"),
    ("GET", "namespaces/{tenant}/{namespace}/settings", None, "namespace"),
    ("PATCH", "namespaces/{tenant}/{namespace}/settings", {"segment.ms": 99_000}, "tenant"),
    ("POST", "namespaces/{tenant}/{namespace}/retention", RETENTION, "tenant"),
    ("GET", "namespaces/{tenant}/{namespace}/retention", None, "namespace"),
    ("DELETE", "namespaces/{tenant}/{namespace}/retention", None, "tenant"),
    ("POST", "namespaces/{tenant}/{namespace}/messageTTL", 60, "tenant"),
    ("GET", "namespaces/{tenant}/{namespace}/messageTTL", None, "namespace"),
    ("DELETE", "namespaces/{tenant}/{namespace}/messageTTL", None, "tenant"),
    ("POST", "namespaces/{tenant}/{namespace}/backlogQuota", QUOTA, "tenant"),
    ("GET", "namespaces/{tenant}/{namespace}/backlogQuotaMap", None, "namespace"),
    ("DELETE", "namespaces/{tenant}/{namespace}/backlogQuota", None, "tenant"),
    ("POST", "namespaces/{tenant}/{namespace}/permissions/{role}", ["produce"], "namespace"),
    ("GET", "namespaces/{tenant}/{namespace}/permissions", None, "namespace"),
    ("DELETE", "namespaces/{tenant}/{namespace}/permissions/{role}", None, "namespace"),
    ("GET", "namespaces/{tenant}/{namespace}/topics", None, "member"),
    ("GET", "persistent/{tenant}/{namespace}/partitioned", None, "member"),
    ("GET", "non-persistent/{tenant}/{namespace}", None, "member"),
    ("POST", "namespaces/{tenant}/{namespace}/deduplication", True, "tenant"),
    ("GET", "namespaces/{tenant}/{namespace}/deduplication", None, "namespace"),
    ("DELETE", "namespaces/{tenant}/{namespace}/deduplication", None, "tenant"),
    ("POST", "namespaces/{tenant}/{namespace}/replication", [CLUSTER_ID], "tenant"),
    ("GET", "namespaces/{tenant}/{namespace}/replication", None, "namespace"),
    ("DELETE", "namespaces/{tenant}/{namespace}-new", None, "tenant"),
    ("DELETE", "tenants/{tenant}-new", None, "cluster"),
]
_numbers = itertools.count()


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    folder, security = tmp_path_factory.mktemp("admin"), Security(users=["ann", "ben", "cy"])
    settings = {"klamm.cluster.id": CLUSTER_ID, "connection.failed.authentication.delay.ms": 0}
    with Broker("klamm", folder, settings, security=security) as own:
        yield own


@pytest.fixture
def admin(broker):
    return Admin(broker)


@pytest.fixture
def space(admin):
    """A namespace in a new tenant, which ann administers."""
    admin.create_namespace(name := f"tenant{next(_numbers)}/orders", ["ann"])
    return name


def inside(broker, space):
    return broker.connect(login=login(f"{space}/admin"))


def own_user(broker, space, name, operation=None):
    user = login(f"{space}/{name}", "SCRAM-SHA-256")
    with inside(broker, space) as wire:
        access.create_user(wire, user)
        access.grant(wire, [access.acl(name, operation)] if operation else [])
    return user


def described(wire, topic, key):
    resource = {"resource_type": TOPIC, "resource_name": topic, "configuration_keys": [key]}
    return wire.call("DescribeConfigs", 4, resources=[resource]).results[0].configs[0]


def topic_setting(wire, topic, key):
    return described(wire, topic, key).value


def test_pulsars_own_admin_client_works(broker, admin, tmp_path):
    admin.create_namespace("busy/orders")
    with inside(broker, "busy/orders") as wire:
        calls.create_topic(wire, "paid", 2)
        calls.commit_offsets(wire, "billing", "paid", {0: 0})
    arguments = [f"http://{broker.host}:{broker.http_port}", ADMIN.user, ADMIN.password]

    result = run(java_program("pulsar-admin", "PulsarAdministration", *arguments, scratch=tmp_path))

    paid = "persistent://busy/orders/paid"
    assert dict(line.split(": ", 1) for line in result.stdout.splitlines()) == {
        "clusters": f"[{CLUSTER_ID}]",
        "twice": "ConflictException Tenant pulsar already exists.",
        "listed": "true",
        "admins": "[ben]",
        "unknown": "PreconditionFailedException "
        'A new namespace cannot have the policy "max_producers_per_topic".',
        "namespaces": "[pulsar/bundled, pulsar/kept, pulsar/placed, pulsar/plain]",
        "kept": "5 7",
        "ttl": "60",
        "no ttl": "null",
        "retention": "90 512",
        "no retention": "null",
        "quota": "1000 consumer_backlog_eviction",
        "no quota": "{}",
        "permissions": "[cy] [produce, consume]",
        "no permissions": "{}",
        "topics": f"[{paid}-partition-0, {paid}-partition-1]",
        "partitioned": f"[{paid}]",
        "not empty": "ConflictException Namespace busy/orders has 1 topic(s).",
        "has namespaces": "ConflictException Tenant pulsar has 3 namespace(s).",
        "gone": "NotFoundException The tenant does not exist.",
    }


def test_no_route_is_left_out():
    source = (REPOSITORY / "crates/web/src/admin/mod.rs").read_text()
    # pulsar_clients/test_security.py has those of a single topic.
    source = source.partition('.route(&topic("")')[0]
    served = re.findall(r"\b(?:get|put|post|patch|delete)\(([\w:]+)", source)
    open_to_all = ["clusters", "tenants::list"]
    # links/test_security.py has these.
    of_links = [f"links::{it}" for it in ("list", "status", "create", "alter", "delete", "order")]
    assert len([it for it in served if it not in open_to_all + of_links]) == len(ROUTES)


def test_rights_narrow_by_layer_and_a_refusal_changes_and_reveals_nothing(broker, admin, space):
    tenant, namespace = space.split("/")
    admin.create_namespace(f"{tenant}/other")
    admin.create_namespace(f"{tenant}-rival/orders", ["cy"])
    ranks = {
        "member": own_user(broker, space, "member"),
        "namespace": own_user(broker, space, "keeper", "All"),
        "tenant": login("ann"),
        "cluster": ADMIN,
    }
    # Another tenant's administrator, the keeper of another namespace, and ann's namesake there.
    strangers = [
        login("cy"),
        *(own_user(broker, f"{tenant}/other", u, "All") for u in ("k", "ann")),
    ]
    wrong = [None, replace(ADMIN, password="wrong")]

    def state():
        paths = [path for method, path, _, _ in ROUTES if method == "GET"] + ["tenants"]
        return [admin("GET", it.format(tenant=tenant, namespace=namespace)) for it in paths]

    for method, pattern, body, least in ROUTES:
        path, absent = (
            pattern.format(tenant=it, namespace=namespace, role="r") for it in (tenant, "absent")
        )
        before = state()
        for who in wrong:
            assert Admin(broker, who).request(method, path, body)[0] == 401, (method, path)
        for who in strangers:
            reply = Admin(broker, who).request(method, path, body)
            assert reply[0] == 403, (method, path, who)
            assert reply == Admin(broker, who).request(method, absent, body), (method, path, who)
        for rank in itertools.takewhile(least.__ne__, ranks):
            assert Admin(broker, ranks[rank]).request(method, path, body)[0] == 403, (path, rank)
        assert state() == before

        Admin(broker, ranks[least])(method, path, body)
        # The only list of clusters that can be set is the one that there is.
        is_change = method != "GET" and not path.endswith("replication")
        assert (state() != before) == is_change, (method, path)

    assert Admin(broker, login("cy"))("GET", "tenants") == [f"{tenant}-rival"]
    assert Admin(broker, ranks["namespace"])("GET", "tenants") == []
    assert Admin(broker, None).request("GET", "clusters")[0] == 401


def test_the_nearest_layer_that_has_a_setting_decides(broker, admin, space):
    key, tenant = "max.message.bytes", space.partition("/")[0]
    admin.create_namespace(f"{tenant}/sibling")

    def alter(kind, name, key, value):
        config = {"name": key, "value": value, "config_operation": int(value is None)}
        resource = {"resource_type": kind, "resource_name": name, "configs": [config]}
        calls.succeeded(wire.call("IncrementalAlterConfigs", 1, resources=[resource]).responses[0])

    def assert_limit(wire, size, source=FROM_DYNAMIC_DEFAULT):
        config = described(wire, "paid", key)
        assert (config.value, config.config_source) == (str(size), source)
        batches = [build_batch([bytes(length)]) for length in (size - 100, size)]
        assert [calls.produce_raw(wire, "paid", it).error_code for it in batches] == [0, TOO_LARGE]

    layers = {
        1000: lambda to: alter(BROKER, "", "message.max.bytes", to),
        4000: lambda to: admin("PATCH", f"tenants/{tenant}/settings", {key: to}),
        2000: lambda to: admin("PATCH", f"namespaces/{space}/settings", {key: to}),
    }
    with inside(broker, space) as wire, inside(broker, f"{tenant}/sibling") as sibling:
        for it in (wire, sibling):
            calls.create_topic(it, "paid")
        for size, change in layers.items():
            change(str(size))
            assert_limit(wire, size)
        alter(TOPIC, "paid", key, "3000")
        assert_limit(wire, 3000, FROM_TOPIC)
        assert_limit(sibling, 4000)

        alter(TOPIC, "paid", key, None)
        for size, change in reversed(layers.items()):
            assert_limit(wire, size)
            change(None)


def test_retention_and_quota_are_settings_that_topics_inherit(broker, admin, space):
    tenant = space.partition("/")[0]
    admin("PATCH", f"tenants/{tenant}/settings", {"retention.bytes": 1000, "flush.ms": "5"})
    with inside(broker, space) as wire:
        calls.create_topic(wire, "paid")
        assert topic_setting(wire, "paid", "retention.bytes") == "1000"

        admin("POST", f"namespaces/{space}/retention", RETENTION)
        admin("POST", f"namespaces/{space}/backlogQuota", QUOTA)
        assert topic_setting(wire, "paid", "retention.ms") == "5400000"
        assert topic_setting(wire, "paid", "retention.bytes") == str(512 << 20)

    admin("PATCH", f"namespaces/{space}/settings", {"retention.bytes": None})
    assert admin("GET", f"namespaces/{space}/retention") == RETENTION | {"retentionSizeInMB": 1}
    assert admin("GET", f"namespaces/{space}/settings") == {
        "settings": {
            "klamm.quota.action": "refuse",
            "klamm.quota.bytes": str(1 << 30),
            "retention.ms": "5400000",
        },
        "tenantSettings": {"flush.ms": "5", "retention.bytes": "1000"},
        "storedBytes": 0,
    }


def test_a_permission_lets_a_user_of_the_cluster_in(broker, admin, space):
    path, visitor = f"namespaces/{space}/permissions/ben", login(f"{space}/ben")
    with pytest.raises(LoginError):
        broker.connect(login=visitor)
    with inside(broker, space) as wire:
        calls.create_topic(wire, "hidden")
        access.grant(wire, [hide := access.acl("*", "All", "Topic", "hidden", permission=2)])

    admin("POST", path, ["produce"])
    with broker.connect(login=visitor) as wire:
        calls.create_topic(wire, "paid")
        calls.produce(wire, "paid", [b"x"])
        assert calls.fetch(wire, "paid").error_code == 29

        admin("POST", path, ["consume"])
        assert calls.produce_raw(wire, "paid", b"").error_code == 29
        assert len(calls.read_records(wire, "paid")) == 1
        calls.commit_offsets(wire, "billing", "paid", {0: 1})
    listed = Admin(broker, login("ben"))("GET", f"persistent/{space}")
    assert listed == [f"persistent://{space}/paid"]

    admin("DELETE", path)
    with inside(broker, space) as wire:
        assert access.list_acls(wire) == [hide]


def test_a_namespace_that_is_made_again_has_nothing_of_the_old_one(broker, admin, space):
    user = own_user(broker, space, "keeper", "All")
    with inside(broker, space) as old:
        calls.create_topic(old, "paid")
        calls.commit_offsets(old, "billing", "paid", {0: 0})
        assert admin.request("DELETE", f"namespaces/{space}")[0] == 409
        assert calls.produce(old, "paid", [b"still there"]) == 0

    admin("DELETE", f"namespaces/{space}?force=true")
    admin("PUT", f"namespaces/{space}")

    with pytest.raises(LoginError):
        broker.connect(login=user)
    with inside(broker, space) as new:
        assert new.call("Metadata", 12, topics=None).topics == access.list_acls(new) == []
        calls.create_topic(new, "paid")
        assert calls.committed_offsets(new, "billing", "paid") == {}


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "reason"),
    [
        ("PUT", "tenants/a%20b", None, 412, "ASCII letters"),
        ("PUT", "tenants/a%2Fb", None, 412, "ASCII letters"),
        ("PUT", "namespaces/public/a%0Ab", None, 412, "ASCII letters"),
        ("PUT", "namespaces/public/" + "x" * 101, None, 412, "1 to 100"),
        ("PUT", "namespaces/absent/orders", None, 404, "tenant does not exist"),
        ("PUT", "namespaces/SPACE", None, 409, "already exists"),
        ("PUT", "tenants/new", {"allowedClusters": ["standalone"]}, 412, CLUSTER_ID),
        ("PUT", "tenants/new", {"adminRoles": ["acme/orders/ann"]}, 412, "user of the cluster"),
        ("PUT", "tenants/new", {"adminroles": ["ann"]}, 400, "adminRoles"),
        ("PUT", "tenants/new", {"settings": {"retention.ms": "soon"}}, 412, "retention.ms"),
        ("PUT", "tenants/new", b"{", 400, "line 1"),
        ("PUT", "namespaces/public/new", b'{"a":' + b"[" * 9_999, 400, "recursion limit"),
        ("PUT", "tenants/new", b" " * ((1 << 20) + 1), 413, "limit"),
        ("DELETE", "namespaces/public/default?force=true", None, 412, "cannot be deleted"),
        ("DELETE", "tenants/public?force=true", None, 412, "cannot be deleted"),
        ("DELETE", "namespaces/SPACE?force=please", None, 400, "force"),
        ("GET", "namespaces/public/absent/retention", None, 404, "does not exist"),
        ("GET", "namespaces/SPACE/dispatchRate", None, 404, "does not serve"),
        ("POST", "namespaces/SPACE/messageTTL", -1, 412, "0 for no limit"),
        ("POST", "namespaces/SPACE/messageTTL", "soon", 400, "soon"),
        ("PATCH", "namespaces/SPACE/settings", {"flush.ms": 5, "retention.mss": 5}, 412, "mean"),
        ("PATCH", "namespaces/SPACE/settings", {"cleanup.policy": []}, 400, "cleanup.policy"),
        ("POST", "namespaces/SPACE/retention", dict.fromkeys(RETENTION, 0), 412, "above 0"),
        ("POST", "namespaces/SPACE/retention", {"retentionSizeInMB": 1}, 400, "InMinutes"),
        ("POST", "namespaces/SPACE/backlogQuota", QUOTA | {"limitTime": 5}, 412, "limits bytes"),
        ("POST", "namespaces/SPACE/backlogQuota?backlogQuotaType=message_age", QUOTA, 412, "age"),
        ("POST", "namespaces/SPACE/permissions/ben", ["functions"], 400, "produce"),
        ("POST", "namespaces/SPACE/permissions/a%2Fb%2Fc", ["produce"], 412, "without its"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_named_and_changes_nothing(admin, space, method, path, body, status, reason):
    def state():
        paths = ["tenants", "namespaces/public", f"namespaces/{space}"]
        return [admin("GET", it) for it in [*paths, f"namespaces/{space}/settings"]]

    before = state()
    answer, reply = admin.request(method, path.replace("SPACE", space), body)
    assert answer == status and reason in reply["reason"], reply
    assert state() == before


def test_a_body_must_say_that_it_is_json_and_may_come_from_windows(admin, space):
    path = f"namespaces/{space}/retention"
    body = '{"retentionTimeInMinutes": 90,\r\n"retentionSizeInMB": 512}\r\n'.encode("utf-8-sig")
    admin.headers["Content-Type"] = "text/plain"
    assert admin.request("POST", path, body)[0] == 415

    admin.headers["Content-Type"] = "Application/JSON; charset=utf-8"
    admin("POST", path, body)
    assert admin("GET", path) == RETENTION


def test_without_an_authorizer_no_permission_is_promised(start_broker):
    admin = Admin(start_broker())
    admin.create_namespace("acme/orders")
    assert admin.request("POST", "namespaces/acme/orders/permissions/ben", ["produce"])[0] == 501
