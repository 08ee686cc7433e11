"""Share groups, one request at a time: members, cursors, sessions, locks and dead letters."""

import time
import uuid

import pytest

from harness import calls, shares
from harness.batches import Record
from harness.members import Member
from harness.shares import (
    ACCEPT,
    CLOSE,
    DELIVERY_LIMIT,
    GAP,
    INVALID_RECORD_STATE,
    LOCK_MS,
    NO_SUCH_SESSION,
    OPEN,
    REJECT,
    RELEASE,
    RENEW,
    WRONG_SESSION_EPOCH,
    Queue,
)
from harness.transactions import Transactor
from harness.waiting import wait_for

INCONSISTENT_PROTOCOL, UNKNOWN_MEMBER, INVALID_CONFIG = 23, 25, 40
INVALID_REQUEST, NON_EMPTY_GROUP, GROUP_NOT_FOUND, GROUP_FULL = 42, 68, 69, 81
UNKNOWN_TOPIC_ID, FENCED_MEMBER, TOO_MANY_SESSIONS, UNSUPPORTED_VERSION = 100, 110, 133, 35
FIVE = [b"x"] * 5


def counts(deliveries):
    return {it.offset: it.deliveries for it in deliveries}


def offsets(deliveries):
    return [it.offset for it in deliveries]


# Members and cursors


def test_a_member_joins_is_described_and_leaves(wire, name):
    calls.create_topic(wire, name, 2)
    joined = shares.join(wire, name, "m", name)
    epoch = joined.member_epoch
    assert sorted(joined.assignment.topic_partitions[0].partitions) == [0, 1]
    assert shares.heartbeat(wire, name, "m", epoch).assignment is None
    assert shares.heartbeat(wire, name, "m", epoch + 1).error_code == FENCED_MEMBER
    assert shares.heartbeat(wire, name, "other", epoch).error_code == UNKNOWN_MEMBER

    group = shares.describe(wire, name)
    assert (group.group_state, group.assignor_name) == ("Stable", "simple")
    assert [(m.member_id, m.client_id, m.member_epoch) for m in group.members] == [
        ("m", "wire", epoch)
    ]
    listed = wire.call("ListGroups", 5, types_filter=["Share"]).groups
    assert [(g.protocol_type, g.group_type) for g in listed if g.group_id == name] == [
        ("share", "share")
    ]

    assert shares.heartbeat(wire, name, "m", -1).member_epoch == -1
    assert shares.describe(wire, name).group_state == "Empty"


def test_a_member_is_given_a_topic_that_is_made_later_and_its_new_partitions(wire, name):
    calls.wait_for_coordinator(wire, name)
    last = shares.heartbeat(wire, name, "m", 0, subscribed_topic_names=[name])

    def assigned():
        nonlocal last
        last = calls.succeeded(shares.heartbeat(wire, name, "m", last.member_epoch))
        topics = last.assignment.topic_partitions if last.assignment else []
        return sorted(index for topic in topics for index in topic.partitions)

    calls.create_topic(wire, name)
    assert wait_for("the topic", assigned) == [0]
    more = [{"name": name, "count": 2, "assignments": None}]
    calls.succeeded(wire.call("CreatePartitions", 3, topics=more, timeout_ms=30_000).results[0])
    wait_for("the partition", lambda: assigned() == [0, 1])


def test_a_silent_member_is_removed(wire, name):
    calls.create_topic(wire, name)
    calls.configure_group(wire, name, {"share.session.timeout.ms": 1_000})
    shares.join(wire, name, "m", name)
    wait_for("its session to end", lambda: shares.describe(wire, name).group_state == "Empty", 30)


def test_a_group_keeps_its_kind(wire, name):
    Queue(wire, name)
    assert Member(wire, name).join().error_code == INCONSISTENT_PROTOCOL
    topics = [{"name": name, "partitions": [{"partition_index": 0}]}]
    commit = wire.call("OffsetCommit", 9, group_id=name, topics=topics)
    assert commit.topics[0].partitions[0].error_code == GROUP_NOT_FOUND

    calls.commit_offsets(wire, plain := f"{name}-plain", name, {0: 0})
    refusals = [
        shares.heartbeat(wire, plain, "m", 0, subscribed_topic_names=[name]),
        shares.describe(wire, plain),
        shares.move_cursors(wire, plain, name, {0: 0}),
    ]
    assert [it.error_code for it in refusals] == [GROUP_NOT_FOUND] * 3


@pytest.mark.parametrize(
    ("reset", "first"), [("earliest", 0), ("by_duration:PT1H", 1), ("latest", 2)]
)
def test_a_new_group_starts_where_its_setting_says(wire, sharer, name, reset, first):
    calls.create_topic(wire, name)
    calls.produce(wire, name, [Record(b"old", timestamp=int(time.time() - 7200) * 1000)])
    calls.produce(wire, name, [b"recent"])
    calls.configure_group(wire, name, {"share.auto.offset.reset": reset})
    shares.join(wire, name, "m", name)

    member = sharer()
    taken = member.poll(max_wait_ms=500)
    calls.produce(wire, name, [b"new"])
    while 2 not in offsets(taken):
        taken += member.take()
    assert offsets(taken) == list(range(first, 3))


def test_only_an_empty_group_has_its_cursor_moved_or_deleted(wire, sharer, name):
    def delete():
        topics = [{"topic_name": name}]
        return wire.call("DeleteShareGroupOffsets", 0, group_id=name, topics=topics)

    queue = Queue(wire, name)
    queue.write([b"a"], [b"b"], [b"c"])
    shares.join(wire, name, "m", name)
    member = sharer()
    member.take()
    assert member.acknowledge((0, 2, [ACCEPT, ACCEPT, RELEASE])) == 0
    refusals = [
        shares.move_cursors(wire, name, name, {0: 1}),
        delete(),
        wire.call("DeleteGroups", 2, groups_names=[name]).results[0],
    ]
    assert [it.error_code for it in refusals] == [NON_EMPTY_GROUP] * 3

    member.wire.close()
    shares.heartbeat(wire, name, "m", -1)
    calls.succeeded(shares.move_cursors(wire, name, name, {0: 1}))
    assert queue.lag() == 2
    shares.join(wire, name, "m", name)
    assert counts(sharer().take()) == {1: 1, 2: 1}

    shares.heartbeat(wire, name, "m", -1)
    calls.succeeded(calls.succeeded(delete()).responses[0])
    assert shares.cursors(wire, name) == {}


def test_a_group_that_is_deleted_and_made_again_starts_afresh(wire, sharer, name):
    queue = Queue(wire, name, {"share.auto.offset.reset": "earliest"})
    queue.write(FIVE)
    shares.join(wire, name, "m", name)
    member = sharer()
    member.settle(member.take())
    member.wire.close()
    shares.heartbeat(wire, name, "m", -1)

    calls.succeeded(wire.call("DeleteGroups", 2, groups_names=[name]).results[0])

    assert shares.describe(wire, name).error_code == GROUP_NOT_FOUND
    shares.join(wire, name, "m", name)
    assert counts(sharer().take()) == dict.fromkeys(range(5), 1)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        (DELIVERY_LIMIT, 1),
        (DELIVERY_LIMIT, 11),
        (LOCK_MS, 999),
        (LOCK_MS, 60_001),
        ("share.partition.max.record.locks", 99),
        ("share.auto.offset.reset", "none"),
        ("share.isolation.level", "serializable"),
        (shares.DEAD_LETTER_TOPIC, "__consumer_offsets"),
    ],
)
def test_a_bad_setting_is_refused_by_name(wire, name, key, value):
    result = calls.alter_group(wire, name, {key: value})
    assert result.error_code == INVALID_CONFIG and key in result.error_message


def test_members_and_sessions_are_limited(start_broker):
    limits = {"group.share.max.size": 1, "group.share.max.share.sessions": 1}
    with start_broker(shares.BRISK | limits).connect() as wire:
        Queue(wire, "jobs")
        shares.join(wire, "jobs", "first", "jobs")
        refusal = shares.heartbeat(wire, "jobs", "second", 0, subscribed_topic_names=["jobs"])
        assert refusal.error_code == GROUP_FULL

        first, second = (shares.Sharer(wire, "jobs", "jobs") for _ in range(2))
        assert [first.fetch().error_code, second.fetch().error_code] == [0, TOO_MANY_SESSIONS]
        first.close()
        assert second.fetch().error_code == 0


def test_share_version_turns_off_dead_letters_and_then_share_groups(start_broker):
    def downgrade(level):
        update = {"feature": "share.version", "max_version_level": level, "upgrade_type": 2}
        calls.succeeded(wire.call("UpdateFeatures", 2, feature_updates=[update], timeout_ms=9_000))
        # A later change is seen only after this one.
        calls.configure_group(wire, "jobs", {LOCK_MS: 30_000 + level})

    with start_broker(shares.BRISK).connect() as wire:
        queue = Queue(wire, "jobs")
        letters = queue.open_dead_letters()
        queue.write([b"x"])
        downgrade(1)
        member = shares.Sharer(wire, "jobs", "jobs")
        member.settle(member.take(), REJECT)
        queue.wait_for_lag(0)
        assert calls.read_records(wire, letters) == []

        downgrade(0)
        joining = shares.heartbeat(wire, "jobs", "m", 0, subscribed_topic_names=["jobs"])
        assert [joining.error_code, member.fetch().error_code] == [UNSUPPORTED_VERSION] * 2


# Sessions


def test_a_session_counts_its_requests(wire, sharer, name):
    Queue(wire, name)
    member = sharer()
    assert member.fetch(share_session_epoch=1).error_code == NO_SUCH_SESSION
    assert member.fetch((0, 0, ACCEPT)).error_code == INVALID_REQUEST
    assert member.acknowledge() == WRONG_SESSION_EPOCH

    assert len(shares.partition_results(member.fetch())) == 1
    assert shares.partition_results(member.fetch()) == []
    assert member.fetch(share_session_epoch=1).error_code == WRONG_SESSION_EPOCH
    assert member.acknowledge() == 0
    member.close()
    assert member.fetch(share_session_epoch=4).error_code == NO_SUCH_SESSION


def test_a_session_remembers_its_partitions_until_it_forgets_them(wire, sharer, name):
    queue = Queue(wire, name, partitions=2)
    member = sharer()
    member.fetch(partition=1)
    queue.write([b"x"], partition=1)
    assert [it.partition for it in member.take(topics=[])] == [1]

    forgotten = [{"topic_id": member.topic_id, "partitions": [1]}]
    member.fetch(forgotten_topics_data=forgotten)
    queue.write([b"y"], partition=1)
    assert member.poll() == []
    assert member.acknowledge((0, 0, ACCEPT), partition=1) == 0


@pytest.mark.parametrize("ending", ["fetch", "acknowledge", "hang up"])
def test_the_end_of_a_session_frees_its_records(wire, sharer, name, ending):
    Queue(wire, name).write([b"a", b"b"])
    first, second = sharer(), sharer()
    first.take()
    assert second.poll() == []

    if ending == "fetch":
        assert shares.deliveries(first.fetch((0, 0, ACCEPT), share_session_epoch=CLOSE)) == []
    elif ending == "acknowledge":
        assert first.acknowledge((0, 0, ACCEPT), share_session_epoch=CLOSE) == 0
    else:
        assert first.acknowledge((0, 0, ACCEPT)) == 0
        first.wire.close()

    assert counts(second.take()) == {1: 2}


def test_a_session_that_is_opened_again_keeps_its_records(wire, sharer, name):
    Queue(wire, name).write(FIVE)
    member = sharer()
    held = member.take()
    assert member.poll(share_session_epoch=OPEN) == []
    member.settle(held)


# Kafka may let a fetch wait on beside a record that was released.
@pytest.mark.parametrize("event", ["write", pytest.param("release", marks=pytest.mark.klamm_only)])
def test_a_waiting_fetch_is_woken(wire, sharer, name, event):
    queue = Queue(wire, name)
    queue.write([b"a"])
    holder, waiter = sharer(), sharer()
    held = holder.take()
    waiter.wire.socket.settimeout(20)
    patient = {"max_wait_ms": 25_000, "min_bytes": 1, "max_records": 9, "batch_size": 9}
    waiter.wire.send("ShareFetch", 2, **waiter.request() | patient)
    assert holder.poll() == []

    if event == "write":
        queue.write([b"b"])
    else:
        holder.settle(held, RELEASE)

    assert counts(shares.deliveries(waiter.wire.receive())) == {"write": {1: 1}}.get(event, {0: 2})


@pytest.mark.klamm_only
def test_a_deleted_topic_is_an_error_of_its_partitions_alone(wire, sharer, name):
    Queue(wire, name).write(FIVE)
    member, stranger = sharer(), sharer()
    member.take()
    stranger.topic_id = uuid.uuid4()
    calls.succeeded(wire.call("DeleteTopics", 5, topic_names=[name], timeout_ms=9_000).responses[0])

    for it in (member, stranger):
        (result,) = shares.partition_results(calls.succeeded(it.fetch()))
        assert result.error_code == UNKNOWN_TOPIC_ID
    assert shares.cursors(wire, name) == {}


# Locks


def test_a_limit_is_rounded_up_to_a_batch_unless_it_is_strict(wire, sharer, name):
    Queue(wire, name).write(FIVE, FIVE, FIVE)
    member = sharer()
    whole = {"share_acquire_mode": shares.WHOLE_BATCHES}
    assert offsets(member.take(2, **whole)) == [0, 1, 2, 3, 4]
    assert offsets(member.take(2)) == [5, 6]
    assert offsets(member.take(max_bytes=1, **whole)) == [7, 8, 9]
    assert member.poll(0) == []


def test_a_partition_has_only_so_many_locks(wire, sharer, name):
    Queue(wire, name, {"share.partition.max.record.locks": 100}).write(*[[b"x"] * 50] * 3)
    first, second = sharer(), sharer()
    held = first.take()
    assert (len(held), second.poll()) == (100, [])
    first.settle(held[:50])
    assert offsets(second.take()) == list(range(100, 150))


def test_each_verdict_has_its_effect(wire, sharer, name):
    queue = Queue(wire, name)
    queue.write(FIVE)
    first, second = sharer(), sharer()
    first.take()
    assert first.acknowledge((1, 4, [ACCEPT, RELEASE, REJECT, GAP])) == 0
    assert queue.lag() == 2
    assert counts(second.take()) == {2: 2}
    assert counts(shares.deliveries(first.fetch((0, 0, RELEASE)))) == {0: 2}


@pytest.mark.parametrize(
    ("bad", "code"),
    [
        ((2, 2, ACCEPT), INVALID_RECORD_STATE),
        ((3, 3, ACCEPT), INVALID_RECORD_STATE),
        ((9, 9, ACCEPT), INVALID_REQUEST),
        ((1, 1 << 62, [ACCEPT, ACCEPT]), INVALID_REQUEST),
        ((2, 1, ACCEPT), INVALID_REQUEST),
        ((1, 1, []), INVALID_REQUEST),
        ((1, 1, 5), INVALID_REQUEST),
        ((1, 1, RENEW), INVALID_REQUEST),
    ],
    ids=str,
)
def test_one_bad_acknowledgement_undoes_its_partitions_others(wire, sharer, name, bad, code):
    queue = Queue(wire, name)
    queue.write(FIVE)
    member, other = sharer(), sharer()
    member.take(3)
    other.take()
    assert member.acknowledge((2, 2, ACCEPT)) == 0

    assert member.acknowledge((0, 0, ACCEPT), bad) == code
    (result,) = shares.partition_results(member.fetch((0, 0, ACCEPT), bad))

    assert (result.error_code, result.acknowledge_error_code, queue.lag()) == (0, code, 4)


@pytest.mark.klamm_only
def test_acknowledgements_may_come_in_any_order(wire, sharer, name):
    queue = Queue(wire, name)
    queue.write(FIVE)
    member = sharer()
    member.take()
    assert member.acknowledge((3, 4, ACCEPT), (2, 3, ACCEPT)) == INVALID_REQUEST
    assert (member.acknowledge((3, 4, ACCEPT), (0, 2, ACCEPT)), queue.lag()) == (0, 0)


def test_a_lock_runs_out_unless_it_is_renewed(wire, sharer, name):
    Queue(wire, name, {LOCK_MS: 2_000}).write([b"renewed", b"forgotten"])
    first, second = sharer(), sharer()
    began = time.monotonic()
    first.take()

    def renew_and_look():
        assert first.acknowledge((0, 0, RENEW), is_renew_ack=True) == 0
        return second.poll()

    assert counts(wait_for("the lock to run out", renew_and_look)) == {1: 2}
    assert time.monotonic() - began >= 2
    assert first.acknowledge((1, 1, ACCEPT)) == INVALID_RECORD_STATE
    assert (first.acknowledge((0, 0, ACCEPT)), second.acknowledge((1, 1, ACCEPT))) == (0, 0)


def test_a_group_may_forbid_renewals(wire, sharer, name):
    Queue(wire, name, {"share.renew.acknowledge.enable": "false"}).write(FIVE)
    member = sharer()
    member.take()
    assert member.acknowledge((0, 0, RENEW), is_renew_ack=True) == INVALID_RECORD_STATE


def test_a_last_delivery_comes_alone_so_that_one_bad_record_takes_no_other_along(
    wire, sharer, name
):
    queue = Queue(wire, name)
    queue.write(FIVE)
    member, last = sharer(), []
    while queue.lag():
        member.settle(held := member.take(), RELEASE)
        last += [offsets(held)] * any(it.deliveries == 5 for it in held)
    assert sorted(last) == [[0], [1], [2], [3], [4]]


@pytest.mark.parametrize(
    ("isolation", "expected"),
    [("read_committed", [b"kept"]), ("read_uncommitted", [b"aborted", b"kept", b"open"])],
)
def test_the_broker_filters_transactions(wire, sharer, name, isolation, expected):
    Queue(wire, name, {"share.isolation.level": isolation})
    producer = Transactor(wire, name, is_implicit=True)
    for value in (b"aborted", b"kept"):
        assert producer.send(name, value) == 0
        producer.finish(commit=value == b"kept")
    assert producer.send(name, b"open") == 0

    member = sharer()
    taken = member.take() + member.poll()
    # Kafka hands out the markers too, and they alone have keys.
    assert [it.record.value for it in taken if it.record and not it.record.key] == expected


def test_a_cursor_follows_the_start_of_the_log(wire, sharer, name):
    Queue(wire, name).write(FIVE, FIVE, FIVE)
    member = sharer()
    held = member.take(5)
    topics = [{"name": name, "partitions": [{"offset": 10}]}]
    wire.call("DeleteRecords", 2, topics=topics, timeout_ms=30_000)

    assert offsets(member.take()) == [10, 11, 12, 13, 14]
    member.settle(held)


def test_verdicts_and_counts_survive_a_kill(start_broker):
    broker = start_broker(shares.BRISK)
    with broker.connect() as wire:
        Queue(wire, "jobs").write(FIVE)
        member = shares.Sharer(wire, "jobs", "jobs")
        member.take()
        assert member.acknowledge((1, 3, [ACCEPT, RELEASE, REJECT])) == 0
        epoch = shares.join(wire, "jobs", "m", "jobs").member_epoch
        broker.restart(kill=True)

    with broker.connect() as wire:
        calls.wait_for_coordinator(wire, "jobs")
        assert shares.heartbeat(wire, "jobs", "m", epoch).error_code == 0
        found = counts(shares.Sharer(wire, "jobs", "jobs").take())
    assert (sorted(found), found[2]) == ([0, 2, 4], 2)


# Dead letters


@pytest.mark.parametrize("copies", [False, True])
def test_a_dead_letter_says_where_it_came_from(wire, sharer, name, copies):
    queue = Queue(wire, name, partitions=4)
    queue.open_dead_letters(2, copies=copies)
    queue.write([b"gap", Record(b"value", b"key", [("own", b"header")], 1_000)], partition=3)
    member = sharer()
    member.take(partition=3)

    assert member.acknowledge((0, 1, [GAP, REJECT]), partition=3) == 0

    (letter,) = queue.dead_letters(1, partition=1)
    assert (letter.key, letter.value) == ((b"key", b"value") if copies else (None, None))
    assert letter.timestamp > 1_000
    assert list(shares.cause_of_death(letter.headers).items()) == [
        ("topic", name),
        ("partition", "3"),
        ("offset", "1"),
        ("group", name),
        ("delivery.count", "1"),
        ("message", "Offset rejected by client."),
    ]
    queue.wait_for_lag(0)


@pytest.mark.parametrize("ending", ["release", "timeout", "close"])
def test_a_record_that_is_delivered_too_often_is_a_dead_letter(wire, sharer, name, ending):
    queue = Queue(wire, name, {DELIVERY_LIMIT: 2})
    queue.open_dead_letters()
    queue.write([b"poison"])
    member = sharer()
    member.settle(member.take(), RELEASE)
    if ending == "timeout":
        calls.configure_group(wire, name, {LOCK_MS: 1_000})
    held = member.take()
    if ending == "release":
        member.settle(held, RELEASE)
    elif ending == "close":
        member.close()

    (letter,) = queue.dead_letters(1)
    cause = shares.cause_of_death(letter.headers)
    assert (letter.value, cause["delivery.count"]) == (b"poison", "2")
    assert cause["message"] == "Offset delivery count exceeded the threshold."
    queue.wait_for_lag(0)


@pytest.mark.parametrize(
    ("prefix", "configs"), [("dlq.", {}), ("other.", shares.TAKES_DEAD_LETTERS)]
)
def test_a_group_cannot_write_to_just_any_topic(broker, wire, sharer, name, prefix, configs):
    calls.create_topic(wire, closed := f"{prefix}{name}-closed", configs=configs)
    queue = Queue(wire, name, {shares.DEAD_LETTER_TOPIC: closed})
    queue.write([b"a", b"b"])
    member = sharer()
    member.take()
    assert member.acknowledge((0, 0, REJECT)) == 0
    assert member.poll(max_wait_ms=500) == []

    queue.open_dead_letters()
    assert member.acknowledge((1, 1, REJECT)) == 0
    queue.wait_for_lag(0)
    assert calls.read_records(wire, closed) == []
    # Kafka drops what it cannot write.
    expected = [b"a", b"b"] if broker.kind == "klamm" else [b"b"]
    assert [letter.value for letter in queue.dead_letters(len(expected))] == expected


def test_a_broker_may_create_the_dead_letter_topic(wire, sharer, name):
    queue = Queue(wire, name, {shares.DEAD_LETTER_TOPIC: f"dlq.{name}"})
    queue.write([b"x"])
    member = sharer()
    member.settle(member.take(), REJECT)

    calls.wait_until_led(wire, f"dlq.{name}")
    assert len(queue.dead_letters(1)) == 1


# On a cluster


def test_locks_outlast_all_but_a_change_of_their_leader(start_cluster, stack):
    cluster = start_cluster(shares.BRISK, brokers=1)
    coordinator = cluster.coordinator("jobs")
    leader, follower, spare = (node for node in cluster if node is not coordinator)
    cluster.create_topic("jobs", [[leader.id, follower.id]])
    with coordinator.connect() as wire:
        calls.wait_for_coordinator(wire, "jobs")
        calls.succeeded(shares.move_cursors(wire, "jobs", "jobs", {0: 0}))
    wire = stack.enter_context(leader.connect())
    calls.produce(wire, "jobs", [b"a", b"b"])
    holder, other = (shares.Sharer(wire, "jobs", "jobs") for _ in range(2))
    first, second = holder.take()

    assert cluster.reassign("jobs", 0, [leader.id, spare.id]) == 0
    cluster.wait_for_partition("jobs", "to move", lambda it: it.replicas == [leader.id, spare.id])
    assert other.poll() == []
    holder.settle([first])

    coordinator.stop()
    assert other.poll() == []
    holder.settle([second])
