"""`klamm subscription`, `klamm consume --subscription`, and the metrics of subscriptions."""

import time

import pytest

from harness import calls, shares
from harness.batches import Record
from harness.waiting import wait_for

pytestmark = pytest.mark.klamm_only

TYPES = ["exclusive", "failover", "shared", "key_shared"]


@pytest.fixture
def topic(wire, name):
    """Its records are the numbers 0 to 9, each with a key of its own, from a minute ago."""
    calls.create_topic(wire, name)
    then = int(time.time() * 1000) - 60_000
    records = [Record(b"%d" % n, key=b"%d" % n, timestamp=then) for n in range(10)]
    calls.produce(wire, name, records)
    return name


@pytest.mark.parametrize("kind", TYPES)
def test_a_subscription_is_created_consumed_described_moved_and_deleted(klamm, topic, kind):
    def consume(*options):
        return klamm("consume", topic, "--subscription", topic, *options).split()

    klamm("subscription", "create", topic, "-t", topic, "--type", kind.upper(), "--from-beginning")
    listed = {"subscription": topic, "type": kind, "state": "Empty"}
    assert listed in klamm.json("subscription", "list")

    assert [consume("-n", 1) for _ in range(6)] == [[str(n)] for n in range(6)]
    found = klamm.json("subscription", "describe", topic)
    assert (found["type"], found["backlog"], found["consumers"]) == (kind, 4, [])
    (partition,) = found["partitions"]
    assert partition["cursor"] == 6 and partition["oldest_age_ms"] >= 60_000
    rows = [line.split() for line in klamm("subscription", "describe", topic).splitlines()]
    assert [topic, kind, "Empty", "0", "4", "0"] in rows
    assert consume("--type", kind, "--until-end") == ["6", "7", "8", "9"]

    klamm("subscription", "seek", topic, "--all-topics", "--shift-by", -2)
    assert consume("--until-end") == ["8", "9"]

    assert klamm("subscription", "delete", topic) == f"Deleted subscription {topic}.\n"
    for action in ("describe", "delete"):
        assert "does not exist" in klamm.error("subscription", action, topic)


def test_consume_creates_a_subscription_and_keeps_to_its_type(klamm, topic):
    options = ("consume", topic, "--subscription", topic, "--from-beginning", "-n", 2)

    assert klamm(*options, "--type", "key-shared").split() == ["0", "1"]
    assert klamm(*options).split() == ["2", "3"]

    assert "is key_shared, and not failover" in klamm.error(*options, "--type", "failover")
    assert "exists already" in klamm.error("subscription", "create", topic, "-t", topic)
    assert klamm.json("group", "describe", topic)["total_lag"] == 6


def test_a_consumer_shows_and_keeps_a_second_out_of_an_exclusive_subscription(klamm, topic):
    options = ("consume", topic, "--subscription", topic, "--from-beginning")
    with klamm.start(*options) as first:
        first.wait_for_lines(10)

        found = klamm.json("subscription", "describe", topic)
        assert (found["type"], len(found["consumers"])) == ("exclusive", 1)
        assert "exclusive and has a consumer" in klamm.error(*options)
        assert "stop its consumers" in klamm.error("subscription", "delete", topic)


def test_a_bad_setting_or_topic_creates_nothing(klamm, topic):
    create = ("subscription", "create", topic, "--type", "shared", "-t")

    assert "Did you mean" in klamm.error(*create, topic, "-c", "klamm.key.max.inflight=1")
    assert "does not exist" in klamm.error(*create, f"{topic}-missing")
    assert "does not exist" in klamm.error("subscription", "delete", topic)


def test_what_is_in_flight_delayed_expired_and_dead_is_described_and_counted(
    klamm, broker, wire, topic
):
    tomorrow = b"%d" % (time.time() * 1000 + 86_400_000)
    headers = [[("klamm-deliver-at", tomorrow)], [("klamm-ttl-ms", b"0")]]
    calls.produce(wire, topic, [Record(b"x", headers=it) for it in headers])
    klamm("subscription", "create", topic, "-t", topic, "--type", "shared", "--from-beginning")
    member = shares.Sharer(wire, topic, topic)

    def metrics():
        labels = f'{{namespace="public/default",group="{topic}"}}'
        own = {name: it for name, it in broker.metrics().items() if name.endswith(labels)}
        return {name[len("klamm_subscription_") : -len(labels)]: it for name, it in own.items()}

    held = member.take(6)
    member.settle(held[:1], shares.REJECT)
    klamm("subscription", "alter", topic, "-c", f"{shares.DEAD_LETTER_TOPIC}=dlq.{topic}")
    for index, verdict in enumerate([shares.ACCEPT, shares.REJECT, shares.RELEASE], 1):
        member.settle([held[index]], verdict)
    assert [it.offset for it in member.take(1)] == [3]
    assert metrics()["unwritten_dead_letters"] == 1
    klamm("topic", "create", f"dlq.{topic}", "-c", "errors.deadletterqueue.group.enable=true")

    def described():
        return klamm.json("subscription", "describe", topic)["partitions"][0]

    wait_for("the dead letter", lambda: described()["cursor"] == 3)
    assert described().items() >= {"backlog": 8, "in_flight": 3, "delayed": 1}.items()
    counted = {"deliveries": 7, "redeliveries": 1, "acceptances": 1}
    counted |= {"expiries": 1, "dead_letters": 1, "discards": 1, "failed_trees": 0}
    present = {"in_flight_records": 3, "delayed_records": 1, "unwritten_dead_letters": 0}
    present |= {"open_trees": 0, "unwritten_notices": 0}
    assert metrics() == {f"{name}_total": it for name, it in counted.items()} | present
    place = f'namespace="public/default",group="{topic}",topic="{topic}",partition="0"'
    assert broker.metrics()[f"klamm_group_lag_records{{{place}}}"] == 8


def test_the_beginning_includes_a_delayed_record_whose_neighbours_have_expired(klamm, wire, name):
    calls.create_topic(wire, name, configs={"klamm.ttl.ms": 1000})
    due = [("klamm-deliver-at", b"%d" % (time.time() * 1000 + 3000))]
    calls.produce(wire, name, [Record(b"now"), Record(b"later", headers=due)])
    wait_for("their life to end", lambda: calls.list_offsets(wire, name, [0], -2)[0].offset == 2)
    calls.configure_group(wire, f"{name}-reset", {"share.auto.offset.reset": "earliest"})
    shares.join(wire, f"{name}-reset", "member", name)
    member = shares.Sharer(wire, f"{name}-reset", name)

    options = ("--subscription", name, "--type", "shared", "--from-beginning", "-n", 1)
    with klamm.start("consume", name, *options) as consumer:
        assert [it.record.value for it in member.take()] == [b"later"]
        consumer.wait_for_lines(1)
        assert consumer.lines == ["later"]


def test_a_shared_subscription_refuses_a_readers_own_isolation(klamm, topic, tmp_path):
    (config := tmp_path / "client.properties").write_text("isolation.level=read_committed")
    reading = ("consume", topic, "--subscription", topic, "--type", "shared", "--until-end")
    for wish in ("--read-committed",), ("--command-config", config):
        assert "share.isolation.level" in klamm.error(*reading, *wish)
