"""Groups' offsets follow a mirror, and the link has a group of its own on the source."""

import pytest

from harness import calls, shares
from harness.members import Member, stabilize
from harness.waiting import wait_for
from links import steps
from links.link import Link
from links.steps import commit, committed, wait_for_commit, witness_syncing, write

pytestmark = pytest.mark.klamm_only


def own_groups(node):
    return [group for group in steps.groups(node) if group.startswith("klamm-link.")]


def test_offsets_follow_with_their_metadata_and_without_the_sources_epoch(source, destination):
    steps.mirror(source, destination, b"a", b"b", b"c")
    steps.create(source, "unlinked")
    commit(source, "billing", {0: 0}, "unlinked")
    position = {"committed_offset": 2, "committed_leader_epoch": 7, "committed_metadata": "note"}
    with source.connect() as wire:
        topics = [{"name": "orders", "partitions": [position]}]
        reply = wire.call("OffsetCommit", 8, group_id="billing", topics=topics)
        calls.succeeded(reply.topics[0].partitions[0])

    wait_for_commit(destination, "billing", {0: 2})

    with destination.connect() as wire:
        (topic,) = wire.call("OffsetFetch", 7, group_id="billing", topics=None).topics
    (ours,) = topic.partitions
    assert (ours.metadata, ours.committed_leader_epoch) == ("note", -1)
    commit(source, "billing", {0: 3})
    wait_for_commit(destination, "billing", {0: 3})


def test_an_offset_never_passes_the_mirrors_end(source, destination):
    steps.mirror(source, destination, b"a", b"b")

    commit(source, "billing", {0: 4})
    wait_for_commit(destination, "billing", {0: 2})

    write(source, "orders", b"c", b"d", b"e")
    wait_for_commit(destination, "billing", {0: 4})


def test_a_group_that_has_members_or_has_got_further_here_is_left_alone(source, destination):
    steps.mirror(source, destination, b"a", b"b", b"c")
    commit(destination, "ahead", {0: 3})
    with destination.connect() as wire:
        stabilize(member := Member(wire, "active"))
        assert member.commit("orders", 1) == 0

        for group in ("ahead", "active"):
            commit(source, group, {0: 2})
        witness_syncing(source, destination)
        assert committed(destination, "ahead") == {0: 3}
        assert committed(destination, "active") == {0: 1}

        calls.succeeded(member.leave())
    wait_for_commit(destination, "active", {0: 2})


def test_only_the_chosen_groups_follow(source, destination):
    for topic in ("orders", "refunds"):
        steps.create(source, topic)
        write(source, topic, b"a")
        for group in ("billing", "billing-test"):
            commit(source, group, {0: 1}, topic)
    Link(destination, "none").create(source.address, "refunds", "--groups", "")
    steps.wait_for_end(destination, "refunds", 1)
    link = Link(destination).create(source.address, "orders", "--groups", "billing,witness-.*")

    witness_syncing(source, destination)
    assert committed(destination, "billing") == {0: 1}
    assert committed(destination, "billing", "refunds") == {}
    assert "billing-test" not in steps.groups(destination)

    link("alter", "--groups", ".*")
    wait_for_commit(destination, "billing-test", {0: 1})
    witness_syncing(source, destination)
    assert own_groups(source) and not own_groups(destination)


def test_a_share_group_goes_on_from_its_start_offset(source, destination):
    def start_here():
        with destination.connect() as wire:
            calls.wait_for_coordinator(wire, "jobs")
            return [it.start_offset for it in shares.cursors(wire, "jobs").values()]

    with source.connect() as wire:
        shares.Queue(wire, "jobs").write([b"a"], [b"b"], [b"c"], [b"d"])
        link = Link(destination).create(source.address, "jobs")
        worker = shares.Sharer(wire, "jobs", "jobs")
        worker.settle(worker.take(2))
        link.wait_for("the start offset to follow", lambda: start_here() == [2])
        worker.settle(worker.take(1))
        link("promote")

    with destination.connect() as wire:
        assert [it.record.value for it in shares.Sharer(wire, "jobs", "jobs").take()] == [b"d"]


@pytest.mark.parametrize("ending", [["promote"], ["delete", "--force"]], ids=["promote", "delete"])
def test_the_link_commits_its_position_on_the_source_until_it_ends(source, destination, ending):
    link = steps.mirror(source, destination, b"a", b"b")

    (group,) = wait_for("the link's group", lambda: own_groups(source))
    assert group.startswith("klamm-link.old.")
    wait_for_commit(source, group, {0: 2})

    link(*ending)
    wait_for("the link's group to go", lambda: not own_groups(source), 20)


def test_retention_by_acknowledgement_on_the_source_waits_for_the_link(source, relay, destination):
    for topic in ("orders", "witness"):
        steps.create(source, topic, configs={"klamm.retention.acked": "true"})
    commit(source, "billing", {0: 0})
    write(source, "orders", b"a")
    link = Link(destination).create(relay.address, "orders", "--groups", "")
    (group,) = wait_for("the link's group", lambda: own_groups(source))
    wait_for_commit(source, group, {0: 1})

    relay.cut()
    write(source, "orders", b"b", b"c")
    commit(source, "billing", {0: 3})
    # The slowest cursors are asked for once in eight intervals, and each round takes one.
    for end in range(1, 11):
        write(source, "witness", b"")
        commit(source, "witness", {0: end}, "witness")
        wait_for("a round", lambda at=end: steps.start(source, "witness") == at, interval=0.01)
    assert steps.start(source, "orders") == 1

    relay.heal()
    wait_for("the source to let go", lambda: steps.start(source, "orders") == 3)
    assert steps.values(destination, "orders") == [b"a", b"b", b"c"]
    assert link.metric("missed_records_total") == 0
