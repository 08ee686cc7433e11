"""`klamm subscription` and `klamm consume --subscription`."""

import time

import pytest

from harness import calls
from harness.batches import Record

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
