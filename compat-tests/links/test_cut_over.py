"""`promote`, `failover` and `delete`."""

import pytest

from harness import calls
from harness.batches import CONTROL
from harness.transactions import Transactor
from links import steps
from links.link import Link
from links.steps import POLICY_VIOLATION, assert_mirrored, attempt, committed_values, values, write
from links.traffic import Reader, Writer, values_of

pytestmark = pytest.mark.klamm_only

NUMBERED = [f"record {n}".encode() for n in range(20)]


@pytest.mark.parametrize("command", ["promote", "failover"])
def test_a_consumer_moves_and_goes_on_at_the_very_next_record(source, destination, command):
    link = steps.mirror(source, destination, *NUMBERED)
    # So only the cut-over itself can bring the commit.
    destination.settings["klamm.link.sync.interval.ms"] = 60_000
    destination.restart()
    with Reader(source.address, "billing", "orders", limit=13) as before:
        before.wait_for_count(13)

    link(command)

    assert write(destination, "orders", b"local") == 20
    with Reader(destination.address, "billing", "orders") as after:
        after.wait_for("the last record", lambda: b"local" in values_of(after.seen, "orders"))
    assert values_of(before.seen + after.seen, "orders") == [*NUMBERED, b"local"]
    assert link.wait_for_status(state="ended")["topicStatus"][0]["state"] == "promoted"


def test_promote_waits_for_the_lag_and_producers_that_come_meanwhile_get_through(
    source, relay, destination
):
    link = steps.mirror(source, destination, b"a", via=relay.address)
    relay.cut()
    write(source, "orders", b"b", b"c")

    assert "not open" in link.refusal("promote", "--timeout", 1)
    assert link.status()["state"] == link.topics()["orders"]["state"] == "promoting"
    with Writer(destination.address, "orders") as early:
        early.wait_for_more()
        assert values(destination, "orders") == [b"a"]
        relay.heal()
        link.wait_for_status(state="ended")

    assert values(destination, "orders") == [b"a", b"b", b"c", *early.written[0]]


def test_promote_waits_until_the_source_takes_no_more_writes(source, destination):
    link = steps.mirror(source, destination, b"a")
    with Writer(source.address, "orders") as writer:
        steps.wait_for_growth(destination, "orders")
        assert "not open" in link.refusal("promote", "--timeout", 2)
        assert link.topics()["orders"]["state"] == "promoting"

    link.wait_for_status(state="ended")
    assert values(destination, "orders") == [b"a", *writer.written[0]]


def test_promote_waits_for_an_open_transaction_and_resume_calls_it_off(source, destination):
    for topic in ("orders", "quiet"):
        steps.create(source, topic)
    with source.connect() as wire:
        producer = Transactor(wire, "writer", is_implicit=True)
        assert producer.send("orders", b"open") == 0
        link = Link(destination).create(source.address, ".*")
        assert_mirrored(source, destination)

        link("promote", "--no-wait", "--topics", "orders")
        link("promote", "--topics", "quiet")
        assert link.topics()["orders"]["state"] == "promoting"

        link("resume")
        link.wait_for_topic("orders", state="copying")
        assert attempt(destination, "orders")[0] == POLICY_VIOLATION
        assert attempt(destination, "quiet") == (0, 0)

        link("promote", "--no-wait")
        producer.finish(commit=True)
    link.wait_for_status(state="ended")
    assert committed_values(destination) == [b"open"]
    assert write(destination, "orders", b"local") == 2


def test_a_promotion_goes_on_after_a_kill(source, relay, destination):
    link = steps.mirror(source, destination, b"a", via=relay.address)
    relay.cut()
    write(source, "orders", b"b")
    link("promote", "--no-wait")

    destination.restart(kill=True)
    relay.heal()

    link.wait_for_status(state="ended")
    assert write(destination, "orders", b"local") == 2


@pytest.mark.parametrize("loss", ["cut", "black_hole"])
def test_failover_needs_no_source_and_aborts_what_is_open(source, relay, destination, loss):
    link = steps.mirror(source, destination, b"a", via=relay.address)
    with source.connect() as wire:
        for name in ("one", "two"):
            assert Transactor(wire, name, is_implicit=True).send("orders", b"open") == 0
    write(source, "orders", b"behind")
    steps.commit(source, "billing", {0: 1})
    steps.wait_for_commit(destination, "billing", {0: 1})
    assert_mirrored(source, destination)
    getattr(relay, loss)()
    write(source, "orders", b"never copied")

    link("failover")

    relay.heal()
    assert write(destination, "orders", b"local") == 6
    markers = [it for it in steps.batches(destination, "orders") if it.attributes & CONTROL]
    assert [it.base_offset for it in markers if it.records] == [4, 5]
    assert committed_values(destination) == [b"a", b"behind", b"local"]
    assert steps.committed(destination, "billing") == {0: 1}
    destination.restart(kill=True)
    assert committed_values(destination) == [b"a", b"behind", b"local"]


def test_failover_keeps_a_group_that_was_ahead_of_the_copy_within_the_log(source, destination):
    link = steps.mirror(source, destination, b"a", b"b")
    link("pause")
    link.wait_for_topic("orders", state="paused")
    write(source, "orders", b"c", b"d")
    steps.commit(source, "billing", {0: 4})

    link("failover")

    assert steps.committed(destination, "billing") == {0: 2}
    assert write(destination, "orders", b"local") == 2


@pytest.mark.parametrize("restart", [None, "SIGTERM", "SIGKILL"])
def test_a_local_producer_with_a_mirrored_ones_id_is_no_repeat(source, destination, restart):
    first = {"producer_id": 0, "producer_epoch": 0, "base_sequence": 0}
    newer = {"producer_id": 1, "producer_epoch": 9, "base_sequence": 0}
    steps.create(source, "orders")
    assert [attempt(source, "orders", b"theirs", **it) for it in (first, newer)] == [(0, 0), (0, 1)]
    link = Link(destination).create(source.address)
    assert_mirrored(source, destination)
    link("failover")

    def restart_if_asked():
        if restart:
            destination.restart(kill=restart == "SIGKILL")

    restart_if_asked()
    assert attempt(destination, "orders", b"ours", **first) == (0, 2)
    assert attempt(destination, "orders", b"older", **newer | {"producer_epoch": 0}) == (0, 3)
    restart_if_asked()
    assert attempt(destination, "orders", b"ours", **first) == (0, 2)
    assert values(destination, "orders") == [b"theirs", b"theirs", b"ours", b"older"]


def test_a_local_transaction_with_the_id_of_an_aborted_one_commits_alone(source, destination):
    link = steps.mirror(source, destination, b"a")
    with source.connect() as there, destination.connect() as here:
        theirs, ours = (Transactor(wire, "writer", is_implicit=False) for wire in (there, here))
        assert (ours.id, ours.epoch) == (theirs.id, theirs.epoch)
        assert theirs.send("orders", b"left open") == 0
        assert_mirrored(source, destination)
        link("failover")

        assert ours.send("orders", b"local") == 0
        ours.finish(commit=True)

    assert committed_values(destination) == [b"a", b"local"]


def test_one_topic_is_promoted_while_the_others_go_on(source, destination):
    for topic in ("orders", "refunds"):
        steps.create(source, topic)
        write(source, topic, b"a")
    link = Link(destination).create(source.address, ".*")
    assert_mirrored(source, destination, "refunds")
    assert "None of the link's mirrors" in link.refusal("promote", "--topics", "absent")

    link("promote", "--topics", "ord.*")

    for topic in ("orders", "refunds"):
        write(source, topic, b"late")
        steps.commit(source, "billing", {0: 2}, topic)
    assert write(destination, "orders", b"local") == 1
    assert_mirrored(source, destination, "refunds")
    steps.witness_syncing(source, destination, "refunds")
    assert values(destination, "orders") == [b"a", b"local"]
    assert steps.committed(destination, "billing") == {}
    assert attempt(destination, "refunds")[0] == POLICY_VIOLATION
    assert link.status()["state"] == "running"
    states = {topic: it["state"] for topic, it in link.topics().items()}
    assert states == {"orders": "promoted", "refunds": "copying"}


def test_delete_keeps_the_topics_and_they_cannot_become_mirrors_again(source, destination):
    link = steps.mirror(source, destination, b"a")
    assert "--force" in link.refusal("delete")
    assert link.admin.request("DELETE", link.path)[0] == 409
    assert attempt(destination, "orders")[0] == POLICY_VIOLATION

    link("delete", "--force")

    assert link.admin.request("GET", link.path)[0] == 404
    assert link.klamm.json("link", "list") == []
    assert write(destination, "orders", b"local") == 1
    assert steps.grow(destination, "orders", 2) == 0
    link.wait_for("its metrics to go", lambda: not link.samples("lag_records"))

    write(source, "orders", b"b", b"c")
    assert "orders" in link.warning("create", "--source", source.address, "--topics", "orders")
    link.wait_for_topic("orders", state="failing")
    assert values(destination, "orders") == [b"a", b"local"]
    link("delete")
    with destination.connect() as wire:
        assert calls.produce(wire, "orders", [b"local"]) == 2
