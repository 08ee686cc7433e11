"""The registry's routes and error codes, which are Confluent's."""

import json
import shutil
import socket

import pytest

from harness.admin import Admin
from harness.registry import Registry, draft, record

pytestmark = pytest.mark.klamm_only

ONE, WIDER = record("a:int"), record("a:long")


@pytest.fixture
def own(broker, name):
    """A registry that no other test uses."""
    Admin(broker).create_namespace(f"schemas/{name[-40:]}")
    return Registry(broker, namespace=f"schemas/{name[-40:]}")


def test_a_schema_is_found_by_id_guid_version_and_any_spelling(own):
    made = own("POST", "subjects/a%2Fb%20c/versions", draft(json.dumps(ONE, indent=2)))
    assert (made["subject"], made["version"], made["id"]) == ("a/b c", 1, 1)
    assert own.register("other", dict(reversed(ONE.items()))) == 1
    assert own.register("other", WIDER) == 2

    assert json.loads(own("GET", "schemas/ids/1")["schema"]) == ONE
    assert own("GET", f"schemas/guids/{made['guid']}")["id"] == 1
    assert own("GET", "schemas/ids/2/schema") == own("GET", "subjects/other/versions/-1/schema")
    assert own("GET", "schemas/ids/1/subjects") == ["a/b c", "other"]
    assert own("GET", "schemas/ids/2/versions") == [{"subject": "other", "version": 2}]
    assert own("POST", "subjects/other?normalize=True", draft(ONE))["version"] == 1
    assert own("GET", "subjects/?subjectPrefix=o") == ["other"]
    assert [it["id"] for it in own("GET", "schemas?offset=1&limit=-1")] == [1, 2]
    assert [it["id"] for it in own("GET", "schemas?latestOnly=true&limit=5")] == [1, 2]


def test_errors_have_confluents_codes(own):
    own.register("s", ONE)
    missing = [{"name": "Row", "subject": "none", "version": 1}]
    for code, method, path, body in [
        (40401, "GET", "subjects/none/versions", None),
        (40401, "POST", "subjects/none", draft(ONE)),
        (40402, "GET", "subjects/s/versions/2", None),
        (40403, "GET", "schemas/ids/2", None),
        (40403, "GET", "schemas/ids/x", None),
        (40403, "POST", "subjects/s", draft(WIDER)),
        (40405, "DELETE", "subjects/s?permanent=true", None),
        (40407, "DELETE", "subjects/s/versions/1?permanent=true", None),
        (40408, "GET", "config/s", None),
        (40409, "GET", "mode/s", None),
        (404, "GET", "associations/resources/-/s", None),
        (409, "POST", "subjects/s/versions", draft(record("a:string"))),
        (400, "POST", "subjects/s/versions", b"{"),
        (42201, "POST", "subjects/s/versions", {}),
        (422, "POST", "subjects/s/versions", draft(ONE, schemaType="XML")),
        (413, "POST", "subjects/s/versions", draft(" " * (4 << 20))),
        (42201, "POST", "subjects/s/versions", draft(record("a:nothing"))),
        (42201, "POST", "subjects/s/versions", draft(WIDER, references=missing)),
        (42202, "GET", "subjects/s/versions/0", None),
        (42203, "PUT", "config", {"compatibility": "SIDEWAYS"}),
        (42203, "PUT", "config", {"compatibility": "FULL", "alias": "other"}),
        (42204, "PUT", "mode", {"mode": "WRITEONLY"}),
        (42205, "PUT", "mode", {"mode": "IMPORT"}),
        (42205, "POST", "subjects/s/versions", draft(WIDER, id=7)),
        (42208, "POST", "subjects/a%0Ab/versions", draft(ONE)),
        (42208, "POST", "subjects/:.context:s/versions", draft(ONE)),
    ]:
        assert own.code(method, path, body) == code, (method, path)
    assert own("GET", "subjects/s/versions?deleted=true") == [1]


def test_an_incompatible_schema_is_told_which_field_is_at_fault(own):
    own.register("s", ONE)
    added = draft(record("a:int", "price:int"))

    assert "price" in own.refusal("POST", "subjects/s/versions", added)[1]
    verdict = own("POST", "compatibility/subjects/s/versions/latest?verbose=true", added)
    assert not verdict["is_compatible"] and "price" in verdict["messages"][0]
    assert own("POST", "compatibility/subjects/new/versions/latest", added)["is_compatible"]
    assert own("PUT", "config/s", {"compatibility": "forward"}) == {"compatibility": "FORWARD"}
    assert own("POST", "compatibility/subjects/s/versions", added) == {"is_compatible": True}
    assert own("DELETE", "config/s") == {"compatibilityLevel": "FORWARD"}
    assert own("GET", "config/s?defaultToGlobal=true") == {"compatibilityLevel": "BACKWARD"}


def test_deletion_takes_two_steps_and_consumers_notice_only_the_second(own):
    own.register("s", ONE)
    own.register("s", WIDER)

    assert own("DELETE", "subjects/s/versions/latest") == 2
    assert own.code("DELETE", "subjects/s/versions/2") == 40406
    assert own("GET", "subjects/s/versions?deletedOnly=true") == [2]
    assert own("DELETE", "subjects/s") == [1]
    assert own.code("DELETE", "subjects/s") == 40404
    assert (own("GET", "subjects"), own("GET", "subjects?deleted=true")) == ([], ["s"])
    assert own("GET", "schemas/ids/2/schema") == WIDER
    assert own("DELETE", "subjects/s?permanent=true") == [1, 2]
    assert own.code("GET", "schemas/ids/2") == 40403


def test_a_read_only_registry_still_answers_a_serializer_that_registers(own):
    own.register("s", ONE)
    own("PUT", "mode", {"mode": "READONLY"})
    assert own.register("s", ONE) == 1
    assert own.code("POST", "subjects/s/versions", draft(WIDER)) == 42205
    assert own.code("DELETE", "subjects/s") == 42205

    own("PUT", "mode/s", {"mode": "READWRITE"})
    assert own.register("s", WIDER) == 2
    own("PUT", "mode", {"mode": "READONLY_OVERRIDE"})
    assert own.code("POST", "subjects/s/versions", draft(record("a:double"))) == 42205


def test_a_version_is_found_by_its_metadata(own):
    own.register("s", ONE, metadata={"properties": {"major": "1", "team": "x"}})
    own.register("s", WIDER, metadata={"properties": {"major": "2", "team": "x"}})

    assert own("GET", "subjects/s/metadata?key=team&value=x")["version"] == 2
    assert own("GET", "subjects/s/metadata?key=team&key=major&value=x&value=1")["version"] == 1
    assert own.code("GET", "subjects/s/metadata?key=major&value=3") == 40403


def test_a_web_page_cannot_register(own):
    own.headers["Content-Type"] = "text/plain"
    assert own.code("POST", "subjects/s/versions", draft(ONE)) == 415


def test_a_namespace_with_schemas_goes_only_by_force_and_takes_them_along(own, broker):
    admin, path = Admin(broker), f"namespaces/{own.root.removeprefix('/registry/')}"
    own.register("s", ONE)

    status, reply = admin.request("DELETE", path)
    assert status == 409 and "1 schema" in reply["reason"]
    admin("DELETE", f"{path}?force=true")
    admin("PUT", path)
    assert own("GET", "schemas?deleted=true") == []


def test_a_reference_to_an_address_or_a_file_fetches_nothing(own, tmp_path):
    file = tmp_path / "other.json"
    file.write_text('{"type": "string"}')
    (tmp_path / "other.proto").write_text('syntax = "proto3"; message Other {}')
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/other.json"
        for schema in [{"$ref": url}, {"$ref": file.as_uri()}]:
            body = draft(schema, schemaType="JSON")
            assert own.code("POST", "subjects/s/versions", body) == 42201
        own.register("dialect", {"$schema": url}, schemaType="JSON")
        importing = f'syntax = "proto3"; import "{tmp_path}/other.proto"; message M {{}}'
        body = draft(importing, schemaType="PROTOBUF")
        assert own.code("POST", "subjects/s/versions", body) == 42201

        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("kind", "opening", "closing"),
    [
        ("AVRO", '{"type":"array","items":', "}"),
        ("JSON", '{"not":', "}"),
        ("PROTOBUF", "message M {", "}"),
    ],
)
def test_deep_nesting_is_refused(own, kind, opening, closing):
    deep = draft(opening * 30_000 + closing * 30_000, schemaType=kind)
    assert own.code("POST", "subjects/s/versions", deep) == 42201


def test_schemas_survive_a_kill_and_the_loss_of_the_cache(start_broker):
    broker = start_broker()
    registry = Registry(broker)
    for number in range(300):
        registry.register(f"s{number}", record(f"f{number}:int"))
    registry("PUT", "config/s1", {"compatibility": "FULL"})
    cache = broker.data / "metadata" / "cache"

    def survives(kill):
        before = registry("GET", "schemas?deleted=true")
        broker.restart(kill=kill)
        return registry("GET", "schemas?deleted=true") == before

    assert survives(kill=True)
    assert survives(kill=False) and cache.exists()
    registry("DELETE", "subjects/s299")
    registry("DELETE", "subjects/s299?permanent=true")
    registry("DELETE", "subjects/s5")
    assert survives(kill=False)
    broker.stop()
    shutil.rmtree(cache)
    broker.start()

    assert len(registry("GET", "subjects")) == 298
    assert registry("GET", "config/s1") == {"compatibilityLevel": "FULL"}
    assert registry.register("next", ONE) == 301


def test_rules_are_attached_without_a_schema_and_found_in_javas_spelling(own):
    own.register("s", ONE)
    rule = {"name": "encrypt", "kind": "TRANSFORM"}
    added = {"metadata": {"properties": {"major": 2}}, "ruleSet": {"domainRules": [rule]}}
    assert own("POST", "subjects/s/versions", added)["version"] == 2

    rules = {"domainRules": [rule | {"disabled": False}], "migrationRules": []}
    respelled = draft(ONE, metadata={"properties": {"major": "2"}, "tags": {}}, ruleSet=rules)
    assert own("POST", "subjects/s", respelled)["version"] == 2
    assert own.code("POST", "subjects/s/versions", draft(WIDER, metadata="x")) == 422
    assert own("PUT", "config/s", {"normalize": True}) == {"normalize": True}


def test_an_import_cannot_take_another_schemas_guid(own):
    guid = own("POST", "subjects/s/versions", draft(ONE))["guid"]
    own("PUT", "mode/t", {"mode": "IMPORT"})
    assert own.code("POST", "subjects/t/versions", draft(WIDER, id=9, guid=guid)) == 42205
