"""FindCoordinator, JoinGroup, SyncGroup, Heartbeat, LeaveGroup, and looking at groups."""

import pytest

from harness import calls
from harness.members import Member, gather, stabilize
from harness.waiting import wait_for

ILLEGAL_GENERATION, INCONSISTENT_PROTOCOL, INVALID_GROUP_ID, UNKNOWN_MEMBER = 22, 23, 24, 25
INVALID_SESSION_TIMEOUT, REBALANCING, NON_EMPTY, NOT_FOUND, FENCED = 26, 27, 68, 69, 82


@pytest.fixture
def member(broker, name):
    """Makes members of the test's own group."""
    made = []

    def make(instance=None):
        made.append(Member(broker.connect(), name, instance))
        return made[-1]

    yield make
    for each in made:
        each.wire.close()


@pytest.mark.parametrize("version", range(7))
def test_find_coordinator(broker, wire, name, version):
    calls.wait_for_coordinator(wire, name)
    reply = wire.call("FindCoordinator", version, key=name, coordinator_keys=[name, "other"])

    if version >= 4:
        assert [c.key for c in reply.coordinators] == [name, "other"]
    found = calls.succeeded(reply.coordinators[0] if version >= 4 else reply)
    assert (found.node_id, f"{found.host}:{found.port}") == (1, broker.address)


@pytest.mark.klamm_only
@pytest.mark.parametrize("version", range(1, 7))
def test_nobody_coordinates_share_groups(wire, version):
    reply = wire.call("FindCoordinator", version, key="t", coordinator_keys=["t"], key_type=2)
    found = reply.coordinators[0] if version >= 4 else reply
    assert (found.error_code, found.node_id, found.host, found.port) == (42, -1, "", -1)


@pytest.mark.parametrize("version", range(10))
def test_join(member, version):
    a = member()
    a.send_join(version)
    reply = a.joined()
    if version >= 4:
        assert (reply.error_code, reply.generation_id, reply.leader) == (79, -1, "")
        reply = a.join(version)

    assert (reply.error_code, reply.generation_id, reply.protocol_name) == (0, 1, "range")
    assert reply.get("protocol_type", "consumer") == "consumer"
    assert reply.leader == a.id and a.id.startswith("wire-")
    assert [(m.member_id, m.metadata) for m in reply.members] == [(a.id, b"\xff opaque")]


@pytest.mark.parametrize("version", range(10))
def test_join_refusals(member, version):
    a = member()
    for fields, code in [
        ({"member_id": "stranger"}, UNKNOWN_MEMBER),
        ({"group_id": ""}, INVALID_GROUP_ID),
        ({"session_timeout_ms": 5_999}, INVALID_SESSION_TIMEOUT),
        ({"session_timeout_ms": -1}, INVALID_SESSION_TIMEOUT),
        ({"protocols": []}, INCONSISTENT_PROTOCOL),
        ({"protocol_type": ""}, INCONSISTENT_PROTOCOL),
    ]:
        reply = a.join(version, **fields)
        assert (reply.error_code, reply.generation_id, reply.members) == (code, -1, []), fields
        assert reply.member_id == fields.get("member_id", "")
        assert not reply.protocol_name


@pytest.mark.parametrize("version", range(6))
def test_sync(member, version):
    a = member()
    assert a.sync(version=version).error_code == UNKNOWN_MEMBER
    a.join()
    stale = a.sync(version=version, generation_id=7)
    assert (stale.error_code, stale.assignment) == (ILLEGAL_GENERATION, b"")
    if version >= 5:
        for wrong in [{"protocol_name": "x"}, {"protocol_type": "x"}, {"protocol_name": None}]:
            assert a.sync(**wrong).error_code == INCONSISTENT_PROTOCOL

    reply = calls.succeeded(a.sync({a.id: b"mine", "nobody": b"theirs"}, version))
    assert (reply.assignment, reply.get("protocol_name", "range")) == (b"mine", "range")
    assert a.sync(version=version).assignment == b"mine"


@pytest.mark.parametrize("version", range(5))
def test_heartbeat(member, version):
    a = member()
    assert a.heartbeat(version) == UNKNOWN_MEMBER
    a.join()
    assert a.heartbeat(version) == 0
    assert a.heartbeat(version, generation_id=7) == ILLEGAL_GENERATION
    assert a.heartbeat(version, member_id="stranger", generation_id=7) == UNKNOWN_MEMBER
    assert a.heartbeat(version, group_id="") == INVALID_GROUP_ID


@pytest.mark.parametrize("version", range(6))
def test_leave(wire, name, member, version):
    def leave():
        reply = a.leave(version)
        if version >= 3:
            assert [m.member_id for m in calls.succeeded(reply).members] == [a.id]
        return (reply.members[0] if version >= 3 else reply).error_code

    a = member()
    a.id = "early"
    assert leave() == UNKNOWN_MEMBER
    a.id = ""
    stabilize(a)
    assert (leave(), leave()) == (0, UNKNOWN_MEMBER)
    assert calls.describe_group(wire, name).group_state == "Empty"


def test_the_vote_is_among_the_protocols_that_all_members_list(member):
    members = [member() for _ in range(3)]
    for each, names in zip(members, ["xy", "zyx", "yxz"], strict=True):
        each.protocols = {n: n.encode() for n in names}

    leader, follower, _ = gather(members)
    assert (leader.protocol_name, [m.metadata for m in leader.members]) == ("y", [b"y"] * 3)
    assert (follower.leader, follower.members) == (members[0].id, [])

    late = member()
    late.protocols = {"z": b""}
    assert late.join().error_code == INCONSISTENT_PROTOCOL
    late.protocols = {"y": b""}
    assert late.join(protocol_type="connect").error_code == INCONSISTENT_PROTOCOL


@pytest.mark.parametrize("cause", ["leader", "metadata"])
def test_what_rebalances_a_stable_group(member, cause):
    leader, follower = member(), member()
    stabilize(leader, follower)
    generation = leader.generation
    assert follower.join().generation_id == generation
    assert leader.heartbeat() == 0

    first, second = (leader, follower) if cause == "leader" else (follower, leader)
    if cause == "metadata":
        follower.protocols = {"range": b"gave up a partition"}
    first.send_join()
    second.notice_rebalance()
    assert second.sync().error_code == REBALANCING
    assert second.join().generation_id == first.joined().generation_id == generation + 1


def test_a_member_that_the_leader_left_out_gets_empty_bytes(member):
    leader, follower = member(), member()
    gather([leader, follower])
    leader.sync({leader.id: b"everything"})
    assert calls.succeeded(follower.sync()).assignment == b""


def test_commits_go_on_until_the_assignment_is_awaited(wire, name, member):
    calls.create_topic(wire, name)
    a, b = member(), member()
    stabilize(a, b)
    a.send_join()
    b.notice_rebalance()
    assert b.commit(name, 1) == 0

    b.join()
    assert b.commit(name, 2) == REBALANCING
    assert b.commit(name, 3, generation_id_or_member_epoch=b.generation - 1) == ILLEGAL_GENERATION
    assert b.commit(name, 4, member_id="stranger") == UNKNOWN_MEMBER
    assert member().commit(name, 5) == UNKNOWN_MEMBER
    assert calls.committed_offsets(wire, name, name) == {0: 1}


def test_a_returning_instance_keeps_its_share_and_fences_its_old_self(wire, name, member):
    calls.create_topic(wire, name)
    a, old, new = member("a"), member("b"), member("b")
    stabilize(a, old)

    assert new.join(5).generation_id == old.generation
    assert new.id != old.id and new.sync().assignment == b"\x01"
    assert a.heartbeat() == 0
    codes = [old.heartbeat(), old.commit(name, 1), old.sync().error_code, old.join().error_code]
    assert codes == [FENCED] * 4
    assert old.leave().members[0].error_code == FENCED

    assert member("b").leave().members[0].error_code == 0
    assert a.heartbeat() == REBALANCING


@pytest.mark.parametrize("version", [5, 8, 9])
def test_a_returning_leader_does_not_assign_again(member, version):
    old, new = member("a"), member("a")
    stabilize(old, member("b"))

    reply = calls.succeeded(new.join(version))
    if version >= 9:
        assert (reply.skip_assignment, reply.leader) == (True, new.id)
        assert sorted(m.group_instance_id for m in reply.members) == ["a", "b"]
    else:
        assert (reply.leader, reply.members) == (old.id, [])


@pytest.mark.parametrize("version", range(7))
def test_describe(wire, name, member, version):
    def describe():
        fields = {"groups": [name], "include_authorized_operations": True}
        return wire.call("DescribeGroups", version, **fields).groups[0]

    a = member("instance")
    missing = describe()
    assert (missing.error_code, missing.group_state) == (NOT_FOUND if version >= 6 else 0, "Dead")

    a.join()
    group = describe()
    assert (group.group_state, group.protocol_data) == ("CompletingRebalance", "")
    assert group.members[0].member_metadata == b""

    a.sync({a.id: b"share"})
    group = calls.succeeded(describe())
    assert (group.group_id, group.group_state) == (name, "Stable")
    assert (group.protocol_type, group.protocol_data) == ("consumer", "range")
    assert group.get("error_message") is None
    assert group.get("authorized_operations", 0xD48) == 0xD48
    (one,) = group.members
    assert (one.member_id, one.client_id, one.client_host) == (a.id, "wire", "/127.0.0.1")
    assert (one.member_metadata, one.member_assignment) == (b"\xff opaque", b"share")
    assert one.get("group_instance_id", "instance") == "instance"


@pytest.mark.parametrize("version", range(6))
def test_list(wire, name, member, version):
    def listed(**filters):
        groups = calls.succeeded(wire.call("ListGroups", version, **filters)).groups
        return [group for group in groups if group.group_id == name]

    stabilize(member())
    (group,) = listed()
    assert group.protocol_type == "consumer"
    if version >= 4:
        assert group.group_state == "Stable"
        assert listed(states_filter=["Empty", "sTABLE"]) and not listed(states_filter=["Empty"])
    if version >= 5:
        assert group.group_type == "classic"
        assert listed(types_filter=["Classic"]) and not listed(types_filter=["consumer"])


@pytest.mark.parametrize("version", range(3))
def test_delete(wire, name, member, version):
    def delete():
        results = wire.call("DeleteGroups", version, groups_names=[name, name]).results
        assert [result.group_id for result in results] == [name]
        return results[0].error_code

    a = member()
    assert delete() == NOT_FOUND
    stabilize(a)
    assert delete() == NON_EMPTY
    a.leave()
    assert (delete(), delete()) == (0, NOT_FOUND)


@pytest.mark.klamm_only
def test_a_group_that_is_named_many_times_is_described_once(wire, name, member):
    stabilize(member())
    assert len(wire.call("DescribeGroups", 5, groups=[name] * 20_000).groups) == 1


def test_groups_outlive_a_kill_and_sessions_still_end(start_broker):
    broker = start_broker({"group.min.session.timeout.ms": 1, "group.max.size": 2})
    a, old, new = (Member(broker.connect(), "billing", instance) for instance in "abb")
    stabilize(a, old)
    assert Member(broker.connect(), "billing").join().error_code == 81
    new.protocols = {"range": b"same vote"}
    # Kafka would count the returning instance against the limit.
    old.leave()
    new.send_join()
    wait_for("the join", lambda: len(calls.describe_group(a.wire, "billing").members) == 2)
    a.join()
    new.joined()
    a.sync({new.id: b"share"})

    broker.restart(kill=True)

    a.wire = old.wire = new.wire = broker.connect()
    calls.wait_for_coordinator(a.wire, "billing")
    assert (a.heartbeat(), old.heartbeat(), new.sync().assignment) == (0, FENCED, b"share")

    brief = Member(a.wire, "brief")
    calls.succeeded(brief.join(session_timeout_ms=300))
    wait_for("an eviction", lambda: calls.describe_group(a.wire, "brief").group_state == "Empty")
