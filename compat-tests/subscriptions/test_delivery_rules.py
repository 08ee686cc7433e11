"""What Klamm adds to a share group: key order, delays, back-off and a record's time to live."""

import time
from collections import defaultdict

import pytest

from harness import calls, shares
from harness.batches import Record, build_batch, parse_records
from harness.routing import RoutingConnection
from harness.shares import LOCK_MS, REJECT, RELEASE, TYPE, Queue
from harness.waiting import wait_for

pytestmark = pytest.mark.klamm_only

KEY_SHARED = {TYPE: "key_shared"}
ONE_AT_A_TIME = KEY_SHARED | {"klamm.key.max.in.flight": 1}
BACKOFF_MS = "klamm.redelivery.backoff.ms"
HOUR_MS = 3_600_000
INVALID_RECORD = 87


def now_ms():
    return int(time.time() * 1000)


def keyed(*names):
    """`a1` is a record of the key `a`."""
    return [Record(name.encode(), name[0].encode()) for name in names]


def timed(name, *, at=None, ttl=None):
    given = {"klamm-deliver-at": at, "klamm-ttl-ms": ttl}
    headers = [(header, b"%d" % ms) for header, ms in given.items() if ms is not None]
    return Record(name.encode(), name[0].encode(), headers)


def names(deliveries):
    return [it.record.value.decode() for it in deliveries]


def drain(member):
    taken = []
    while held := member.poll():
        member.settle(held)
        taken += held
    return taken


# Keys


def test_members_split_the_keys_of_one_partition_and_are_sent_only_their_own(wire, sharer, name):
    queue = Queue(wire, name, KEY_SHARED)
    members = [sharer() for _ in range(3)]
    for member in members:
        assert member.poll() == []
    queue.write(*[[Record(b"x", b"key-%d" % n) for n in range(100)]] * 3)

    owners, offsets = defaultdict(set), []
    for member in members:
        reply = member.fetch()
        held = shares.deliveries(reply)
        (result,) = shares.partition_results(reply)
        assert parse_records(result.records) == [it.record for it in held]
        for it in held:
            owners[it.record.key].add(member.id)
            offsets.append(it.offset)

    assert sorted(offsets) == list(range(300))
    assert {len(it) for it in owners.values()} == {1}


def test_a_key_moves_to_a_new_member_only_once_the_old_one_holds_none_of_it(wire, sharer, name):
    queue = Queue(wire, name, KEY_SHARED)
    wave = [Record(b"x", b"key-%d" % n) for n in range(50)]
    queue.write(wave)
    old, new = sharer(), sharer()
    held = old.take()
    assert (len(held), new.poll()) == (50, [])

    queue.write(wave)
    kept = old.take()
    assert new.poll() == []
    old.settle(held)

    assert sorted(it.offset for it in kept + new.take()) == list(range(50, 100))


@pytest.mark.parametrize("ending", ["hangs up", "falls silent"])
def test_the_keys_of_a_member_that_is_gone_go_to_the_others(wire, sharer, name, ending):
    queue = Queue(wire, name, KEY_SHARED | {LOCK_MS: 1_000})
    gone, left = sharer(), sharer()
    assert gone.poll() == left.poll() == []
    queue.write([Record(b"x", b"key-%d" % n) for n in range(50)])
    if ending == "hangs up":
        gone.wire.close()

    wait_for("every key to be done", lambda: drain(left) and queue.lag() == 0, 30)


def test_a_member_that_opens_a_new_session_gets_what_it_held_first(wire, sharer, name):
    Queue(wire, name, KEY_SHARED).write(keyed("a1", "a2"))
    lost, again = sharer(), sharer()
    assert names(lost.take(1)) == ["a1"]

    again.id = lost.id

    assert names(again.take()) == ["a1", "a2"]


@pytest.mark.parametrize("codec", ["none", "zstd"])
def test_a_batch_of_more_records_than_a_page_holds_is_delivered_whole(wire, sharer, name, codec):
    queue, member, count = Queue(wire, name), sharer(), 70_000
    batch = build_batch([b"%x" % (n % 16) for n in range(count)], codec=codec)
    calls.succeeded(calls.produce_raw(wire, name, batch))

    taken = []
    while held := member.poll(2000):
        assert member.acknowledge((held[0].offset, held[-1].offset, shares.ACCEPT)) == 0
        taken += names(held)

    assert taken == [f"{n % 16:x}" for n in range(count)]
    queue.wait_for_lag(0)


def test_a_cursor_that_is_larger_than_the_memory_for_it_still_delivers(start_broker):
    broker = start_broker()
    with broker.connect() as wire:
        far_off = [timed("x", at=now_ms() + HOUR_MS)] * 12_000
        Queue(wire, "jobs").write(far_off, keyed("a1", "b1"))
        member = shares.Sharer(wire, "jobs", "jobs")
        member.settle(member.take(1))
    broker.settings["klamm.subscriptions.max.bytes"] = 1000
    broker.restart()

    with broker.connect() as wire:
        assert names(shares.Sharer(wire, "jobs", "jobs").take()) == ["b1"]


def test_records_without_a_key_go_to_anyone(wire, sharer, name):
    queue = Queue(wire, name, ONE_AT_A_TIME)
    first, second = sharer(), sharer()
    assert first.poll() == second.poll() == []
    queue.write([b"x"] * 20)
    assert (len(first.take(15)), len(second.take())) == (15, 5)


def test_one_record_in_flight_keeps_a_key_in_order_whatever_befalls_it(wire, sharer, name):
    Queue(wire, name, ONE_AT_A_TIME).write(keyed("a1", "a2", "b1", "a3", "b2"))
    member = sharer()
    a1, b1 = member.take()
    assert (names([a1, b1]), member.poll()) == (["a1", "b1"], [])

    member.settle([a1], RELEASE)
    held = member.take()
    assert names(held) == ["a1"]
    member.settle(held, REJECT)
    assert names(member.take()) == ["a2"]

    member.close()
    assert names(drain(sharer())) == ["a2", "b1", "a3", "b2"]


def test_a_stuck_key_stalls_no_other_until_the_look_ahead_is_full(wire, sharer, name):
    limits = {"klamm.subscription.look.ahead": 250, "share.partition.max.record.locks": 100}
    queue = Queue(wire, name, ONE_AT_A_TIME | limits)
    queue.write(keyed("stuck"))
    member = sharer()
    stuck = member.take()

    def pass_hundred():
        others = [Record(b"other", b"%d" % number) for number in range(100)]
        queue.write([it for other in others for it in (other, *keyed("stuck"))])
        return len(drain(member))

    assert [pass_hundred() for _ in range(4)] == [100, 100, 100, 0]

    member.settle(stuck, REJECT)
    assert names(drain(member)).count("other") == 100
    assert queue.lag() == 0


# Delays


def test_later_records_pass_a_delayed_one_which_wakes_a_fetch_when_due(wire, sharer, name):
    queue, member, due = Queue(wire, name), sharer(), now_ms() + 1_000
    queue.write([timed("never", at=due + HOUR_MS), timed("soon", at=due), timed("now", at=1)])

    arrivals = []
    while len(arrivals) < 2:
        held = member.poll(max_wait_ms=30_000)
        assert held
        arrivals += [(it, now_ms()) for it in names(held)]

    assert sorted(dict(arrivals)) == ["now", "soon"]
    assert due <= dict(arrivals)["soon"] < due + 20_000


def test_delayed_records_use_up_neither_the_locks_nor_the_look_ahead(wire, sharer, name):
    limits = {"klamm.subscription.look.ahead": 100, "share.partition.max.record.locks": 100}
    queue = Queue(wire, name, limits)
    queue.write(*[[timed("later", at=now_ms() + HOUR_MS)] * 500] * 10, [b"due"])
    member = sharer()
    held = member.take()
    assert names(held) == ["due"]
    member.settle(held)
    assert queue.lag() == 5_000


def test_a_delayed_record_holds_back_its_own_key_alone(wire, sharer, name):
    queue = Queue(wire, name, KEY_SHARED)
    queue.write([timed("a1", at=now_ms() + HOUR_MS), *keyed("a2", "b1")])
    assert names(drain(sharer())) == ["b1"]


@pytest.mark.parametrize("header", ["klamm-deliver-at", "klamm-ttl-ms"])
@pytest.mark.parametrize("value", [b"tomorrow", b"-1", None])
def test_a_time_that_is_no_number_is_refused(wire, name, header, value):
    calls.create_topic(wire, name)
    result = calls.produce_raw(wire, name, build_batch([Record(b"x", headers=[(header, value)])]))
    assert result.error_code == INVALID_RECORD and header in repr(result)


def test_the_back_off_doubles_up_to_its_limit(wire, sharer, name):
    limits = {BACKOFF_MS: 200, "klamm.redelivery.backoff.max.ms": 500}
    Queue(wire, name, limits).write([b"x"])
    member = sharer()
    held = member.take()
    for wait_ms in (200, 400, 500):
        released = now_ms()
        member.settle(held, RELEASE)
        held = member.take()
        assert now_ms() - released >= wait_ms

    calls.configure_group(wire, name, {BACKOFF_MS: HOUR_MS})
    member.settle(held, RELEASE)
    assert [it.deliveries for it in member.take()] == [5]


def test_delays_back_offs_and_key_order_survive_the_loss_of_any_node(start_cluster):
    cluster = start_cluster(shares.BRISK)
    with RoutingConnection(cluster) as wire:
        waits = {BACKOFF_MS: HOUR_MS, "klamm.redelivery.backoff.max.ms": HOUR_MS}
        queue = Queue(wire, "jobs", ONE_AT_A_TIME | waits)
        queue.write(
            [timed("a1", at=now_ms() + HOUR_MS), *keyed("a2", "b1", "b2", "c1", "c2", "c3")]
        )
    with cluster.leader("jobs").connect() as wire:
        member = shares.Sharer(wire, "jobs", "jobs")
        b1, c1 = member.take()
        member.settle([b1], RELEASE)
        member.settle([c1])

    for find_victim, expected in ((cluster.leader, "c2"), (cluster.coordinator, "c3")):
        find_victim("jobs").kill()
        with cluster.leader("jobs").connect() as wire:
            member = shares.Sharer(wire, "jobs", "jobs")
            held = member.take() + member.poll()
            assert names(held) == [expected]
            member.settle(held)
        cluster.start().wait_until_in_sync()


# Time to live


def test_an_expired_record_is_never_delivered_and_frees_its_key(wire, sharer, name):
    queue = Queue(wire, name, ONE_AT_A_TIME)
    queue.write([timed("a1", ttl=1), timed("a2", ttl=HOUR_MS)])
    expired = now_ms() + 50
    wait_for("the time to pass", lambda: now_ms() > expired)

    assert names(drain(sharer())) == ["a2"]
    queue.wait_for_lag(0)


def test_a_record_that_expires_while_it_is_held_does_not_come_back(wire, sharer, name):
    queue, member = Queue(wire, name), sharer()
    assert member.poll() == []
    queue.write([timed("a", ttl=1_500)])
    expired = now_ms() + 1_550
    held = member.take()
    wait_for("the time to pass", lambda: now_ms() > expired)

    member.settle(held, RELEASE)
    assert member.poll() == []
    queue.wait_for_lag(0)


def test_a_delayed_records_life_starts_when_it_is_due(wire, sharer, name):
    Queue(wire, name).write([timed("a", at=now_ms() + 1_600, ttl=1_500)])
    assert names(sharer().take()) == ["a"]
