"""A mirror that brings its source's registry along."""

import pytest

from harness.certificates import Authority
from harness.commands import Klamm
from harness.peers import klamm_binary
from harness.processes import run
from harness.registry import Registry, draft, record
from harness.security import ADMIN, Security
from links import steps
from links.link import Link

pytestmark = pytest.mark.klamm_only

ROW, WIDER = record("n:int"), record("n:long")


def listed(registry):
    return registry("GET", "schemas?deleted=true")


def test_schemas_keep_their_ids_and_the_registry_opens_with_the_promotion(source, destination):
    there, here = Registry(source), Registry(destination)
    there("PUT", "mode/money", {"mode": "IMPORT"})
    there.register("money", record("cents:int", name="Money"), id=40, version=3)
    money = [{"name": "Money", "subject": "money", "version": 3}]
    there.register("orders-value", record("price:Money"), references=money)
    there.register("a%2Fb", 'syntax = "proto3"; message M {}', schemaType="PROTOBUF")
    there("PUT", "config/a%2Fb", {"compatibility": "FULL"})
    for number in range(210):
        there.register(f"many-{number}", ROW)
    steps.create(source, "orders", configs={"klamm.schema.validation": "payload"})
    Klamm(source)("produce", "orders", stdin='[{"cents": 5}]')

    link = Link(destination).create(source.address, "orders", "--source-registry", there.url)
    link.wait_for("the schemas", lambda: listed(here) == listed(there))
    assert here.register("many-1", ROW) == there.register("many-1", ROW)
    code, message = here.refusal("POST", "subjects/many-1/versions", draft(WIDER))
    assert code == 42205 and "link old" in message
    there("DELETE", "subjects/many-2")
    link.wait_for("the deletion", lambda: listed(here) == listed(there))

    link("pause")
    there("DELETE", "subjects/many-3")
    there("DELETE", "subjects/many-3?permanent=true")
    newest = there.register("many-1", WIDER)
    there("PUT", "config", {"compatibility": "FORWARD"})
    link("promote")
    link.wait_for_status(state="ended")
    assert here("GET", "schemas") == there("GET", "schemas")
    assert here("GET", "config/a%2Fb") == {"compatibilityLevel": "FULL"}
    assert here("GET", "config") == {"compatibilityLevel": "FORWARD"}
    assert here.register("own", record("x:int")) == newest + 1
    printed = Klamm(destination)("consume", "orders", "--from-beginning", "-e")
    assert printed == '{"price":{"cents":5}}\n'


def test_a_clash_is_shown_holds_up_a_promotion_and_overwrites_nothing(source, destination):
    there, here = Registry(source), Registry(destination)
    here.register("own", WIDER)
    there.register("orders-value", ROW)
    steps.create(source, "orders")
    options = ["--source-registry", there.url, "--rename", "orders,sales"]
    link = Link(destination).create(source.address, "orders", *options)

    link.wait_for_status(error=lambda it: it and "id 1 is another schema's" in it)
    link("promote", "--no-wait")
    link.wait_for_warning("sales", "schemas do not follow")
    assert here("GET", "schemas/ids/1/schema") == WIDER
    here("DELETE", "subjects/own")
    here("DELETE", "subjects/own?permanent=true")
    link.wait_for_status(state="ended")
    assert here("GET", "subjects/sales-value/versions/1/schema") == ROW


def test_the_registrys_login_is_used_and_never_shown(start_broker, source, tmp_path):
    authority = Authority(tmp_path / "certificates")
    https = authority.settings(authority.issue("broker")) | {"klamm.http.tls": "true"}
    guarded = start_broker(https, security=Security())
    url, file = f"https://{guarded.host}:{guarded.http_port}", tmp_path / "registry.properties"
    trust = [f"{key}={value}" for key, value in authority.settings().items()]
    file.write_text("\n".join([*trust, Security().client_properties()]))
    declaring = ["schema", "declare", "orders", "n:int", "--admin-url", url]
    run([klamm_binary(), *declaring, "--command-config", file])
    destination = start_broker({**steps.DESTINATION, "klamm.link.secret": "between-brokers"})
    steps.create(source, "orders")
    link = Link(destination)
    creating = ["create", "--source", source.address, "--topics", "orders", "--source-registry"]

    assert "401" in link.refusal(*creating, url, "--source-registry-config", file)
    assert "hunter2" not in link.refusal(*creating, url.replace("//", "//admin:hunter2@"))
    assert "Only a mirror" in link.refusal(*creating, url, "--mode", "merge")
    lines = [*trust, f"basic.auth.user.info={ADMIN.user}:{ADMIN.password}"]
    file.write_text("".join(f"schema.registry.{line}\r\n" for line in lines), "utf-8-sig")
    link(*creating, url, "--source-registry-config", file)

    link.wait_for("the schema", lambda: listed(Registry(destination)))
    assert link.status()["sourceRegistry"] == url
    stored = [it.read_bytes() for it in destination.folder.rglob("*") if it.is_file()]
    assert not any(ADMIN.password.encode() in it for it in stored)
    guarded.kill()
    link.wait_for_status(error=lambda it: it and "schemas do not follow" in it)
    link("alter", "--source-registry", "")
    assert Registry(destination).register("own", WIDER) == 2
