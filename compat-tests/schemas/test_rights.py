"""The registry has the broker's users, and a subject the rights of its topic."""

import pytest

from harness.access import acl, create_user, grant
from harness.admin import Admin
from harness.broker import Broker
from harness.commands import Klamm
from harness.logins import Login
from harness.registry import Registry, draft, record
from harness.security import Security, login

pytestmark = pytest.mark.klamm_only

DENIED = 40301
ROW = record("n:int")


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    security = Security(["writer", "reader", "stranger"])
    with Broker("klamm", tmp_path_factory.mktemp("rights"), security=security) as broker:
        with broker.connect() as wire:
            topic = ("Topic", "orders")
            grant(wire, [acl("writer", "Write", *topic), acl("reader", "Read", *topic)])
        assert Registry(broker).register("payroll-value", record("salary:int", name="Pay")) == 1
        assert Registry(broker, login("writer")).register("orders-value", ROW) == 2
        yield broker


def test_a_login_is_needed(guarded):
    assert Registry(guarded, None).code("GET", "subjects") == 401
    assert Registry(guarded, Login("reader", "wrong")).code("GET", "schemas/types") == 401


def test_a_reader_sees_only_its_topics_schemas(guarded):
    reader = Registry(guarded, login("reader"))
    assert reader("GET", "subjects") == ["orders-value"]
    assert [it["id"] for it in reader("GET", "schemas")] == [2]
    assert reader("GET", "schemas/ids/2/schema") == ROW
    assert reader.code("GET", "schemas/ids/1") == reader.code("GET", "schemas/ids/99") == 40403


@pytest.mark.parametrize("subject", ["orders-value", "orders-key", "missing"])
def test_every_route_of_a_subject_refuses_a_stranger(guarded, subject):
    stranger, body = Registry(guarded, login("stranger")), draft(ROW)
    for method, path in [
        *(("GET", f"subjects/S/versions{it}") for it in ("", "/1", "/1/schema", "/1/referencedby")),
        ("GET", "subjects/S/metadata"),
        ("POST", "subjects/S"),
        ("POST", "subjects/S/versions"),
        ("POST", "compatibility/subjects/S/versions"),
        ("POST", "compatibility/subjects/S/versions/1"),
        ("DELETE", "subjects/S"),
        ("DELETE", "subjects/S/versions/1"),
        *((it, path) for it in ("GET", "PUT", "DELETE") for path in ("config/S", "mode/S")),
    ]:
        assert stranger.code(method, path.replace("S", subject), body) == DENIED, (method, path)


def test_a_writer_registers_and_nothing_more(guarded):
    reader, writer = (Registry(guarded, login(user)) for user in ("reader", "writer"))
    assert reader.code("POST", "subjects/orders-value/versions", draft(ROW)) == DENIED
    assert writer.code("DELETE", "subjects/orders-value") == DENIED
    for path in ("config", "config/orders-value"):
        assert writer.code("PUT", path, {"compatibility": "NONE"}) == DENIED
    assert writer.code("PUT", "mode", {"mode": "READONLY"}) == DENIED

    secret = [{"name": "Pay", "subject": "payroll-value", "version": 1}]
    peeking = draft(record("it:Pay"), references=secret)
    for path in ("subjects/orders-key/versions", "compatibility/subjects/orders-key/versions"):
        assert writer.code("POST", path, peeking) == DENIED


def test_produce_needs_no_more_than_its_topics_rights(guarded):
    Klamm(guarded)("topic", "create", "orders")
    Klamm(guarded, login("writer"))("produce", "orders", stdin="[5]")
    reader = Klamm(guarded, login("reader"))
    assert reader("consume", "orders", "--from-beginning", "-e") == '{"n":5}\n'


def test_a_login_leads_to_its_own_namespace_and_no_other(guarded):
    Admin(guarded).create_namespace("acme/shop")
    app = login("acme/shop/app", "SCRAM-SHA-256")
    with guarded.connect(login=login("acme/shop/admin")) as wire:
        create_user(wire, app)
        grant(wire, [acl("app", "All", "Topic", "*")])

    assert Registry(guarded, app).register("orders-value", record("own:int")) == 1
    assert Registry(guarded, namespace="acme/shop")("GET", "subjects") == ["orders-value"]
    for elsewhere in ("public/default", "acme/missing"):
        assert Registry(guarded, app, elsewhere).code("GET", "subjects") == DENIED


def test_a_reader_gets_what_its_schema_refers_to_and_only_the_admin_imports(guarded):
    Admin(guarded).create_namespace("acme/parts")
    with guarded.connect(login=login("acme/parts/admin")) as wire:
        grant(wire, [acl("reader", "All", "Topic", "orders")])
    admin, reader = (Registry(guarded, login(it), "acme/parts") for it in ("admin", "reader"))
    for subject, name, inner in [
        ("cent", "A", ""),
        ("money", "B", "A"),
        ("orders-value", "C", "B"),
    ]:
        target = {"A": "cent", "B": "money"}.get(inner)
        references = [{"name": inner, "subject": target, "version": 1}] if inner else []
        admin.register(subject, record(f"it:{inner or 'int'}", name=name), references=references)
    admin.register("cent", record("it:long", name="A"))

    assert reader("GET", "subjects/cent/versions/1")["id"] == 1
    assert reader.code("GET", "subjects/cent/versions/2") == DENIED
    assert reader.code("PUT", "mode/orders-key", {"mode": "IMPORT"}) == DENIED
