"""What the console's routes give, and to whom."""

import base64
import random
import time
from contextlib import closing
from http.client import HTTPConnection

import pytest
from confluent_kafka import Producer

from harness import calls
from harness.access import acl, grant, set_quota
from harness.admin import Admin
from harness.batches import Record, build_batch
from harness.broker import Broker
from harness.console import Routes
from harness.security import ADMIN, Security, login
from harness.waiting import wait_for

pytestmark = pytest.mark.klamm_only


def values(page):
    return [base64.b64decode(record["value"]["base64"]) for record in page["records"]]


def sending(topic, **more):
    return {"topic": topic, "value": "sent", "headers": [], "bySchema": False} | more


def walk(routes, topic, first, step, edge, more):
    pages = [routes("browse", topic=topic, show=first)]
    while pages[-1][more]:
        pages.append(routes("browse", topic=topic, show={step: pages[-1][edge]}))
    return [page["records"] for page in pages]


@pytest.mark.parametrize("partitions", [1, 3, 70])
def test_pages_hold_each_record_once_in_either_direction(broker, wire, name, partitions):
    chance, written = random.Random(partitions), []
    calls.create_topic(wire, name, partitions, {"retention.ms": -1})
    for _ in range(40):
        index, codec = chance.randrange(partitions) // 2, chance.choice(["none", "lz4"])
        records = [
            Record(b"x", timestamp=chance.randrange(1000)) for _ in range(chance.randint(1, 30))
        ]
        base = calls.produce_raw(wire, name, build_batch(records, codec), index).base_offset
        written += [(index, base + n) for n in range(len(records))]

    forwards = walk(Routes(broker), name, {"from": "earliest"}, "after", "ends", "hasNewer")
    backwards = walk(Routes(broker), name, {"tail": {}}, "before", "starts", "hasOlder")

    for pages in (forwards, reversed(backwards)):
        found = [(it["partition"], it["offset"]) for page in pages for it in page]
        assert sorted(found, key=lambda it: it[0]) == sorted(written)


def test_aborted_and_open_transactions_are_not_shown(broker, wire, name):
    calls.create_topic(wire, name)
    producer = Producer({"bootstrap.servers": broker.address, "transactional.id": name})
    producer.init_transactions()
    ends = [producer.commit_transaction, producer.abort_transaction, producer.flush]
    for value, count, end in zip(["kept", "aborted", "open"], [2, 300, 1], ends, strict=True):
        producer.begin_transaction()
        for _ in range(count):
            producer.produce(name, value)
        producer.flush()
        end()

    for show in ({"tail": {}}, {"from": "earliest"}):
        assert values(Routes(broker)("browse", topic=name, show=show)) == [b"kept"] * 2
    producer.abort_transaction()


def test_a_large_value_is_cut_in_a_list_and_whole_by_itself(broker, wire, name):
    calls.create_topic(wire, name)
    value = random.Random(1).randbytes(900_000)
    calls.produce(wire, name, [Record(value, headers=[("h", b"v")] * 5000)])
    routes = Routes(broker)

    listed = routes("browse", topic=name, show={"tail": {}})
    assert values(listed) == [value[:4096]]
    (record,) = listed["records"]
    assert (record["value"]["size"], record["headerCount"]) == (900_000, 5000)
    assert values(routes("browse", topic=name, partition=0, show={"whole": 0})) == [value]
    assert values(routes("browse", topic=name, show={"after": {"0": 2**63 - 1}})) == []


def test_any_node_reads_writes_and_resets_for_the_others(start_cluster):
    cluster = start_cluster()
    cluster.create_topic("spread", [[1], [2], [3]])
    routes = Routes(cluster[1])
    for index in (0, 1, 2, 2):
        routes("send", **sending("spread", partition=index))
    groups = {cluster.coordinator(f"g{n}").id: f"g{n}" for n in range(12)}
    assert len(groups) == 3
    for node, group in groups.items():
        with cluster.connect(node) as wire:
            calls.commit_offsets(wire, group, "spread", {0: 0, 1: 0, 2: 1})

    assert values(routes("browse", topic="spread", show={"tail": {}})) == [b"sent"] * 4
    assert [group["lag"] for group in routes("groups")["rows"]] == [3] * 3
    routes("reset", group=groups[2], topic="spread", to="latest")
    assert routes(f"group?name={groups[2]}")["group"]["lag"] == 0

    cluster[3].pause()
    status, refusal = routes.ask("send", **sending("spread", partition=2))
    assert status == 503 and "may have been written" in refusal["reason"]
    cluster[3].kill()
    page = routes("browse", topic="spread", show={"tail": {}})
    assert (len(page["records"]), list(page["failures"])) == (2, ["2"])


def test_a_group_with_consumers_is_not_reset_and_a_subscription_is(broker, wire, name):
    calls.create_topic(wire, name)
    calls.produce(wire, name, [b"x"] * 4)
    calls.commit_offsets(wire, name, name, {0: 4})
    joining = {"subscribed_topic_names": [name], "topic_partitions": [], "member_id": "m"}
    calls.succeeded(
        wire.call("ConsumerGroupHeartbeat", 1, group_id=name, rebalance_timeout_ms=9000, **joining)
    )
    routes = Routes(broker)

    status, reply = routes.ask("reset", group=name, topic=name, to="earliest")
    assert (status, reply["reason"]) == (412, "The group has consumers. Stop them first.")
    assert calls.committed_offsets(wire, name, name) == {0: 4}
    assert routes.ask("reset", group=f"no-{name}", topic=name, to="earliest")[0] == 404

    Admin(broker)("PUT", f"persistent/public/default/{name}/subscription/{name}-queue")
    routes("reset", group=f"{name}-queue", topic=name, to={"offset": 1})
    found = routes(f"group?name={name}-queue")["group"]
    assert (found["protocol"], found["lag"]) == ("share", 3)


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    users = ["nobody", "slow", *(f"user{n}" for n in range(len(RIGHTS)))]
    with Broker("klamm", tmp_path_factory.mktemp("guarded"), security=Security(users)) as broker:
        with broker.connect() as wire:
            calls.create_topic(wire, "orders")
            calls.commit_offsets(wire, "billing", "orders", {0: 0})
        Admin(broker).create_namespace("acme/shop")
        yield broker


ORDERS, BILLING = ("Topic", "orders"), ("Group", "billing")
RIGHTS = [
    ("topics", {"name": "new", "settings": {}}, [("Create", "Topic", "new")]),
    ("topic?name=orders", {}, [("Describe", *ORDERS)]),
    ("browse", {"topic": "orders", "show": {"tail": {}}}, [("Read", *ORDERS)]),
    ("send", sending("orders"), [("Write", *ORDERS)]),
    ("group?name=billing", {}, [("Describe", *BILLING)]),
    (
        "reset",
        {"group": "billing", "topic": "orders", "to": "latest"},
        [("Read", *BILLING), ("Read", *ORDERS)],
    ),
    (
        "reset",
        {"group": "billing", "topic": "orders", "to": "latest"},
        [("Read", *ORDERS), ("Read", *BILLING)],
    ),
    ("clients", {}, [("Describe",)]),
    ("links", {}, [("Describe",)]),
]


@pytest.mark.parametrize("number", range(len(RIGHTS)))
def test_a_route_needs_a_login_and_each_of_its_rights(guarded, number):
    (path, body, rights), user = RIGHTS[number], f"user{number}"
    assert Routes(guarded).ask(path, **body)[0] == 401
    routes = Routes(guarded, login(user))
    for right in rights:
        assert routes.ask(path, **body)[0] == 403
        with guarded.connect() as wire:
            grant(wire, [acl(user, *right)])
    routes(path, **body)
    assert routes.ask(path, "acme/shop", **body)[0] == 403


def test_lists_leave_out_what_a_user_may_not_see(guarded):
    for who, sees in [(ADMIN, True), (login("nobody"), False)]:
        routes = Routes(guarded, who)
        assert bool(routes("topics")["rows"]) == bool(routes("groups")["rows"]) == sees
        assert bool(routes.request("GET", "namespaces")[1]["rows"]) == sees
        assert ("acme/shop" in routes.request("GET", "session")[1]["namespaces"]) == sees
        assert routes.request("GET", "brokers")[0] == (200 if sees else 403)


def test_a_quota_holds_for_the_console(guarded):
    with guarded.connect() as wire:
        grant(wire, [acl("slow", "Write", *ORDERS), acl("slow", "Read", *ORDERS)])
        set_quota(wire, {"user": "slow"}, {"producer_byte_rate": 1000, "consumer_byte_rate": 5000})
    routes = Routes(guarded, login("slow"))
    routes("send", **sending("orders", value="x" * 500_000))
    assert routes.ask("send", **sending("orders"))[0] == 429
    # The page shows 4 KiB of it.
    routes("browse", topic="orders", show={"tail": {}})
    assert routes.ask("browse", topic="orders", show={"tail": {}})[0] == 429


def test_a_ticket_ends_with_signing_out_and_with_its_token(start_broker, issuer):
    broker = start_broker(issuer.settings("CLIENT"), security=Security())
    routes = Routes(broker, ADMIN)
    routes("topics")
    assert routes.request("DELETE", "session")[0] == 204
    assert routes.ask("topics")[0] == 401

    token = issuer.token("admin", claims={"exp": int(time.time()) + 5})
    routes.ticket = routes.request("POST", "session", {}, {"Authorization": f"Bearer {token}"})[1][
        "ticket"
    ]
    routes("topics")
    wait_for("the ticket to end", lambda: routes.ask("topics")[0] == 401)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Sec-Fetch-Site": "same-origin", "Origin": "https://proxy.example"}, 200),
        ({"Host": "klamm:9644", "Origin": "http://klamm:9644"}, 200),
        ({"Host": "[::1]:9644"}, 200),
        ({"Host": "Listed.Example:9644"}, 200),
        ({"Host": "unlisted.example"}, 421),
        ({"Content-Type": "text/plain"}, 415),
    ],
)
def test_only_the_consoles_own_page_gets_a_ticket(named, headers, status):
    assert Routes(named).request("POST", "session", {}, headers)[0] == status


@pytest.mark.parametrize(("more", "status"), [({}, 200), ({"Accept-Language": "en"}, 421)])
def test_a_browser_is_known_whatever_its_user_agent(named, more, status):
    with closing(HTTPConnection(named.host, named.http_port)) as http:
        headers = {"Host": "unlisted.example", "User-Agent": "program"} | more
        http.request("GET", "/admin/v2/tenants", headers=headers)
        assert http.getresponse().status == status


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    settings = {"klamm.http.hosts": "listed.example"}
    with Broker("klamm", tmp_path_factory.mktemp("named"), settings) as broker:
        yield broker
