"""The checker of share groups names each anomaly, and passes what a correct group may do."""

import itertools

import pytest

from faults.history import Event
from faults.share_checker import DELIVERY_LIMIT, LOCK_SECONDS, check_shares

_holds = itertools.count()


def found(*parts, kind="shared"):
    events = [Event("test", "subscribed", "t-0", value=kind, group="g"), *itertools.chain(*parts)]
    return {it.kind for it in check_shares(sorted(events, key=lambda event: event.time))}


def record(offset=0, **marks):
    where = ("t-0", offset, f"w:{offset}")
    sent = Event("w", "send", *where, **marks)
    return [sent, Event("w", "ack", *where), Event("test", "visible", *where)]


def held(at, until, verdict="accept", answer="settled", offset=0, node="node 1"):
    """`until` is None for a consumer that dies, and `answer` for one that hears nothing."""
    own = {"transaction": f"hold-{next(_holds)}", "group": "g"}
    events = [
        Event("c", "asked", source=node, time=at - 0.01, **own),
        Event("c", "take", "t-0", offset, f"w:{offset}", verdict=verdict, time=at, **own),
    ]
    events += [Event("c", "settling", time=until, **own)] if until else []
    return events + ([Event("c", answer, "t-0", time=until, **own)] if until and answer else [])


def letter(deliveries=1, value="w:0"):
    return [Event("test", "dead letter", "t-0", 0, value, group="g", deliveries=deliveries)]


def test_every_record_is_acknowledged_dead_or_expired():
    assert found(record(), held(1, 2)) == found(record(), held(1, 2, answer=None)) == set()
    assert found(record(), letter(DELIVERY_LIMIT)) == found(record(ttl=1)) == set()
    assert found(record()) == found(record(), held(1, None)) == {"unfinished"}
    assert found(record(), held(1, 2, "release")) == {"unfinished"}


def test_nothing_expires_in_kafka():
    assert found(record(ttl=1), kind="") == {"unfinished"}


def test_a_rejected_record_is_a_dead_letter():
    assert found(record(), held(1, 2, "reject"), letter()) == set()
    assert found(record(), held(1, 2, "reject")) == {"dead letter missing"}


@pytest.mark.parametrize(
    "history",
    [
        held(1, 2) + letter(DELIVERY_LIMIT),
        held(1, 2, answer=None) + letter(),
        held(1, 2, "reject") + letter(value="w:9"),
    ],
)
def test_no_other_record_is_a_dead_letter(history):
    assert found(record(), history) == {"wrong dead letter"}


def test_only_committed_records_are_delivered():
    assert found(record()[:2], held(1, 2)) == {"wrong delivery"}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (held(1, 2, "release"), held(1.5, 2.5, node="node 2")),
        (held(1, 2), held(1.5, None)),
        (held(1, 2, answer="refused"), held(1.5, 1.6)),
    ],
)
def test_no_record_is_held_by_two(first, second):
    assert found(record(), first, second) == {"held twice"}


@pytest.mark.parametrize(
    "first",
    [
        held(1, 1.4, "release"),
        held(1, None),
        held(1, 2, answer=None),
        held(1, 2, answer="refused", node="node 2"),
        held(1.4 - LOCK_SECONDS, 2),
    ],
    ids=["released", "died", "cut off", "old leader", "stalled"],
)
def test_a_record_may_pass_to_another(first):
    assert found(record(delay=-LOCK_SECONDS), first, held(1.5, 1.6)) == set()


def test_an_accepted_record_stays_accepted():
    assert found(record(), held(1, 2), held(3, 4)) == {"came back"}


@pytest.mark.parametrize(
    "first", [held(3, 4), held(1, 2.5), held(1, 1.5, "release") + held(3, 4)], ids=range(3)
)
def test_a_key_waits_for_its_earlier_record(first):
    def history(key):
        return record(0, key="k"), record(1, key=key), first, held(2, 2.1, offset=1)

    assert found(*history("k"), kind="key_shared") == {"key out of order"}
    assert found(*history("other"), kind="key_shared") == found(*history("k")) == set()


def test_a_key_may_start_again_from_a_verdict_that_was_lost():
    unconfirmed = held(1, 2, answer=None) + held(3, 4, answer=None, offset=1)
    again = held(5, 6) + held(7, 8, offset=1)
    records = record(0, key="k") + record(1, key="k")
    assert found(records, unconfirmed, again, kind="key_shared") == set()


def test_a_record_comes_neither_early_nor_after_its_time():
    assert found(record(delay=1), held(1, 2)) == found(record(ttl=1), held(1, 2)) == set()
    assert found(record(delay=2), held(1, 2)) == {"delivered early"}
    assert found(record(ttl=1), held(9, 10)) == {"delivered expired"}
