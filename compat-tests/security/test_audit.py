"""The audit log: who logged in, who was refused, and who changed what."""

import json
from datetime import datetime

import pytest

from harness import calls
from harness.access import acl, create_user, grant
from harness.admin import Admin
from harness.logins import Login, LoginError
from harness.security import Security, login

pytestmark = pytest.mark.klamm_only


def lines(broker, file):
    """Oldest first, from a broker that has stopped."""
    paths = sorted((broker.data / "audit").glob(f"{file}.log*"), reverse=True)
    return [json.loads(line) for path in paths for line in path.read_text().splitlines()]


def has(entries, **wanted):
    return any(entry.items() >= wanted.items() for entry in entries)


def test_logins_refusals_and_changes_are_recorded_without_secrets(start_broker):
    broker = start_broker(security=Security(users=["alice"]))
    own = login("acme/a/bob", "SCRAM-SHA-256")
    hostile = 'x"}\n{"event":"login","user":"admin"}'
    Admin(broker).create_namespace("acme/a")
    with broker.connect(login=login("acme/a/admin")) as admin:
        create_user(admin, own)
        grant(admin, [acl("bob", "Read", "Topic", "paid")])
        calls.create_topic(admin, "paid", configs={"retention.ms": 5000})
        calls.produce(admin, "paid", [b"first"])
        asked = [{"name": "paid", "partitions": [{"offset": 1}]}]
        admin.call("DeleteRecords", 2, topics=asked, timeout_ms=5000)
        admin.call("CreateTopics", 5, topics=[{"name": "rehearsed"}], validate_only=True)
    with broker.connect(login=own) as bob:
        bob.call("DeleteTopics", 5, topic_names=["paid"])
    with pytest.raises(LoginError):
        broker.connect(login=Login(hostile, "guessed-secret"))
    assert Admin(broker, login("alice")).request("PUT", "tenants/mine", {})[0] == 403
    metrics = broker.metrics()
    broker.stop()

    access, changes = lines(broker, "access"), lines(broker, "changes")
    bob = {"user": "acme/a/bob", "namespace": "acme/a", "host": "127.0.0.1"}
    assert has(access, event="login", how="SCRAM-SHA-256", listener="CLIENT", **bob)
    assert has(access, event="denied", operation="Delete", resource="Topic", name="paid", **bob)
    assert has(access, event="denied", user="alice", resource="Tenant", name="mine")
    assert has(access, event="login_failed", login=hostile, how="PLAIN")
    expected = [
        "tenant acme",
        "namespace acme/a",
        'user "bob"',
        "ACL",
        "topic acme/a/paid",
        "records",
    ]
    assert len(changes) == len(expected)
    for entry, words in zip(changes, expected, strict=True):
        assert words in entry["change"] and entry["user"] == "admin"
        assert datetime.fromisoformat(entry["time"]).tzinfo
    assert "-secret" not in json.dumps(access + changes)
    assert metrics['klamm_logins_total{outcome="failed"}'] == 1
    assert metrics["klamm_denials_total"] == 2


def test_a_flood_of_refusals_is_counted_and_pushes_no_change_out(start_broker):
    broker = start_broker({"klamm.audit.file.bytes": 1024}, security=Security(users=["alice"]))
    with broker.connect() as admin:
        calls.create_topic(admin, "kept")
    with broker.connect(login=login("alice")) as alice:
        alice.call("Metadata", 9, topics=[{"name": f"t{n}"} for n in range(5000)])
    broker.connect().close()
    broker.stop()

    files = sorted(path.name for path in (broker.data / "audit").iterdir())
    assert files == ["access.log", *(f"access.log.{n}" for n in range(1, 5)), "changes.log"]
    assert all(path.stat().st_size < 2048 for path in (broker.data / "audit").iterdir())
    assert "created topic kept" in lines(broker, "changes")[0]["change"]
    assert sum(entry.get("lines", 0) for entry in lines(broker, "access")) > 0


def test_an_audit_log_that_cannot_be_written_stops_the_start(start_broker, tmp_path):
    (tmp_path / "file").touch()

    with pytest.raises(RuntimeError, match=r"audit log in .*file/audit.*klamm\.audit\.dir"):
        start_broker({"klamm.audit.dir": tmp_path / "file/audit"})
