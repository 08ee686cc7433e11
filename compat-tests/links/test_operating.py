"""Status, metrics, the throttle, and the commands that change a link."""

import time

import pytest

from harness.admin import Admin
from harness.batches import Record
from harness.broker import HOST, free_port
from links import steps
from links.link import Link
from links.steps import assert_mirrored, values, write

pytestmark = pytest.mark.klamm_only


def test_status_and_list_show_a_link_that_has_caught_up(source, destination):
    steps.create(source, "orders", 2)
    write(source, "orders", b"a", b"b")
    options = ["--exclude", "x.*", "--groups", "bill.*", "--rename", "orders,paid"]
    link = Link(destination).create(source.address, "orders,x1", *options, "--throttle", 500_000)
    link.wait_for_topic("paid", lagRecords=0, state="copying")

    status = link.klamm.json("link", "status", "old")

    (listed,) = link.klamm.json("link", "list")
    assert [listed] == link.admin("GET", "namespaces/public/default/links")
    assert listed.items() <= status.items() and "lagRecords" not in listed
    assert listed == listed | {
        "name": "old",
        "mode": "mirror",
        "source": [source.address],
        "state": "running",
        "topics": "orders,x1",
        "exclude": "x.*",
        "groups": "bill.*",
        "throttle": 500_000,
        "protocol": "PLAINTEXT",
    }
    well = {"lagRecords": 0, "progress": 1, "error": None}
    assert status == status | well | {"lastError": None, "lastErrorAt": None, "warnings": []}
    (topic,) = status["topicStatus"]
    assert topic == topic | well | {"topic": "paid", "sourceTopic": "orders", "partitions": 2}
    assert any(
        {"old", "running"} <= set(it.split()) for it in link.klamm("link", "list").split("\n")
    )
    assert any({"paid", "copying"} <= set(it.split()) for it in link("status").splitlines())
    assert link.metric("lag_records", topic="paid") == link.metric("paused") == 0
    assert link.metric("progress_ratio", topic="paid") == 1
    assert link.metric("copied_bytes_total") >= sum(
        len(it.raw) for it in steps.batches(source, "orders")
    )
    assert link.samples("error") == []


def test_lag_and_progress_are_shown_while_catching_up(source, destination):
    an_hour_ago = int(time.time() * 1000) - 3_600_000
    steps.create(source, "orders")
    write(source, "orders", *[Record(bytes(20_000), timestamp=an_hour_ago)] * 100)
    link = Link(destination).create(source.address, "orders", "--throttle", 50_000)

    first = link.wait_for_topic("orders", progress=lambda share: share and share > 0)
    later = link.wait_for_topic("orders", progress=lambda share: share > first["progress"])

    assert 0 < later["lagRecords"] < first["lagRecords"] < 100
    assert later["progress"] == pytest.approx(1 - later["lagRecords"] / 100, abs=0.011)
    assert later["state"] == "catching-up"
    assert 3_600 <= later["lagSeconds"] < 3_700
    whole = link.status()
    assert 0 < whole["lagRecords"] <= later["lagRecords"] and whole["lagSeconds"] >= 3_600
    assert 0 < link.metric("lag_records", topic="orders") <= later["lagRecords"]
    assert later["progress"] <= link.metric("progress_ratio", topic="orders") < 1
    assert link.metric("lag_seconds", topic="orders") >= 3_600

    link("alter", "--throttle", 0)
    link.wait_for_topic(
        "orders", state="copying", lagRecords=0, progress=1, lagSeconds=lambda s: s < 5
    )
    assert_mirrored(source, destination)


def test_a_throttled_link_is_no_faster_than_allowed(source, destination):
    rate, batch_bytes = 400_000, 20_000
    for topic in ("orders", "refunds"):
        steps.create(source, topic)
        steps.fill(source, topic, 30, batch_bytes)
    began = time.monotonic()
    link = Link(destination).create(source.address, ".*", "--throttle", rate)

    def is_copied():
        copied = sum(max(0, steps.offset(destination, it)) for it in ("orders", "refunds"))
        # A second's worth may come at once.
        assert copied * batch_bytes <= rate * (time.monotonic() - began + 1) + batch_bytes
        return copied == 60

    link.wait_for("the copy", is_copied)
    assert_mirrored(source, destination)


def test_a_lost_source_is_named_and_the_lag_grows_until_it_is_back(source, destination):
    link = steps.mirror(source, destination, b"a")
    link.wait_for_status(lagRecords=0, error=None)
    lost_ms = time.time() * 1000

    source.kill()

    failing = link.wait_for_status(error=bool, lagSeconds=lambda seconds: seconds >= 1)
    assert source.address in failing["error"]
    assert source.address in link("status")
    assert any(source.address in labels["error"] for labels, _ in link.samples("error"))
    assert link.metric("lag_seconds", topic="orders") >= 1

    source.start()
    write(source, "orders", b"b")
    assert_mirrored(source, destination)
    link.wait_for_topic("orders", state="copying", error=None)
    well = link.wait_for_status(error=None, lagRecords=0, lagSeconds=lambda seconds: seconds < 1)
    assert well["lastError"] and lost_ms - 1 <= well["lastErrorAt"] <= time.time() * 1000
    link.wait_for("the error's metric to go", lambda: link.samples("error") == [])


def test_the_lag_is_unknown_until_the_source_has_answered(source, destination):
    link = steps.mirror(source, destination, b"a")
    source.kill()
    destination.restart()

    assert link.wait_for_status(error=bool)["lagRecords"] is None


def test_a_paused_link_copies_nothing_even_after_a_restart(source, destination):
    link = steps.mirror(source, destination, b"a")
    steps.create(source, "witness")
    write(source, "witness", b"a")
    Link(destination, "other").create(source.address, "witness")

    link("pause")
    link.wait_for_topic("orders", state="paused")
    write(source, "orders", b"b")
    for _ in range(2):
        steps.witness_syncing(source, destination, "witness")
        assert values(destination, "orders") == [b"a"]
        assert (link.status()["state"], link.metric("paused")) == ("paused", 1)
        destination.restart(kill=True)

    link("resume")
    assert_mirrored(source, destination)
    assert (link.status()["state"], link.metric("paused")) == ("running", 0)


def test_alter_changes_the_address_and_the_topics_but_mirrors_stay(source, relay, destination):
    link = steps.mirror(source, destination, b"a", via=relay.address)
    relay.cut()
    for topic in ("refunds-test", "refunds"):
        steps.create(source, topic)
    for topic in ("orders", "refunds"):
        write(source, topic, b"b")

    link("alter", "--source", source.address, "--topics", "ref.*", "--exclude", ".*-test")

    for topic in ("orders", "refunds"):
        assert_mirrored(source, destination, topic)
    assert set(steps.topics(destination)) == {"orders", "refunds"}
    link("alter", "--throttle", "10M")
    status = link.status()
    assert (status["source"], status["topics"]) == ([source.address], "ref.*")
    assert status["throttle"] == 10_000_000


def test_a_link_that_cannot_work_is_refused_and_not_stored(source, destination):
    link, nobody = Link(destination), f"{HOST}:{free_port()}"
    assert nobody in link.refusal("create", "--source", nobody, "--topics", "orders")
    good = {"source": [source.address], "topics": "orders"}

    for change in (
        {"source": []},
        {"source": ["no-port"]},
        {"topics": "("},
        {"topics": "a" * 4_001},
        {"exclude": "("},
        {"groups": "("},
        {"mode": "copy"},
        {"throttle": -1},
        {"mode": "merge", "rename": "orders,paid"},
        {"client": {"security.protocol": "PIGEON"}},
        {"sourceNamespace": "absent/orders"},
    ):
        status, reply = link.admin.request("PUT", link.path, good | change)
        assert status in (400, 412) and reply["reason"], change

    assert link.klamm.json("link", "list") == []
    steps.create(source, "orders")
    assert link.admin("PUT", link.path, good)["warnings"] == []
    assert link.admin.request("PUT", link.path, good)[0] == 409
    assert link.admin.request("PATCH", link.path, {"topics": "("})[0] == 412
    assert link.status()["topics"] == "orders"


def test_a_topic_is_never_its_own_source(destination):
    steps.create(destination, "orders")
    write(destination, "orders", b"a")
    link, options = Link(destination), ["--source", destination.address, "--topics", "orders"]

    assert "its own source" in link.warning("create", *options, "--mode", "merge")

    link.wait_for_topic("orders", state="failing")
    Link(destination, "copy").create(destination.address, "orders", "--rename", "orders,copy")
    assert_mirrored(destination, destination, named="copy")
    assert values(destination, "orders") == [b"a"]


def test_what_does_not_exist_is_not_found(source, destination):
    link = Link(destination, "absent")
    for command in ("status", "pause", "resume", "promote", "failover", "delete"):
        assert "does not exist" in link.refusal(command)
    assert link.admin.request("PATCH", link.path, {"throttle": 1})[0] == 404
    body = {"source": [source.address], "topics": "orders"}
    assert link.admin.request("PUT", "namespaces/public/absent/links/old", body)[0] == 404


def test_a_namespace_has_at_most_100_links(source, destination):
    admin, body = Admin(destination), {"source": [source.address], "topics": "absent"}
    destination.settings["klamm.link.sync.interval.ms"] = 60_000
    destination.restart()
    paths = [f"namespaces/public/default/links/link-{n}" for n in range(101)]

    assert [admin.request("PUT", path, body)[0] for path in paths] == [200] * 100 + [412]
