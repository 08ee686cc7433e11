"""The checker names each anomaly, and passes what a correct cluster may do."""

import pytest

from faults.checker import Demands, check
from faults.history import Event

NO_DEMANDS = Demands(0, ())


def found(*parts, demands=NO_DEMANDS):
    flat = [event for part in parts for event in (part if isinstance(part, list) else [part])]
    events = [event._replace(time=time) for time, event in enumerate(flat)]
    return {anomaly.kind for anomaly in check(events, demands)}


def sent(*values, transaction="", partition="t-0", source=""):
    return [Event(v[0], "send", partition, -1, v, transaction, source) for v in values]


def ack(value, offset):
    return Event(value[0], "ack", "t-0", offset, value)


def read(value, offset):
    return Event("r", "read", "t-0", offset, value)


def log(*values, invisible=(), partition="t-0"):
    stored = [Event("test", "stored", partition, at, value) for at, value in enumerate(values)]
    return stored + [it._replace(kind="visible") for it in stored if it.value not in invisible]


def end(transaction, outcome, client="w"):
    kinds = {"aborted": [], "unknown": ["committing"], "committed": ["committing", "committed"]}
    return [Event(client, kind, transaction=transaction) for kind in kinds[outcome]]


def commit(offset, outcome="committed", client="r"):
    name = f"commit-{offset}"
    return [Event(client, "offer", "t-0", offset, transaction=name), *end(name, outcome, client)]


def fetched(offset, client="r"):
    return Event(client, "fetched", "t-0", offset)


ASSIGNED, HEALED = Event("r", "assigned"), Event("test", "healed")
THREE = [*sent("w:0", "w:1", "w:2"), *log("w:0", "w:1", "w:2")]


@pytest.mark.parametrize("stored", [[], ["w:0"]])
def test_a_write_without_an_answer_may_or_may_not_happen(stored):
    assert found(sent("w:0"), log(*stored)) == set()


@pytest.mark.parametrize("witness", [ack("w:0", 0), ack("w:0", -1), read("w:0", 0)])
def test_what_was_acknowledged_or_read_must_stay(witness):
    assert found(sent("w:0"), witness, log("w:0")) == set()
    assert found(sent("w:0"), witness, log()) == {"lost"}


def test_a_record_is_stored_once():
    assert found(sent("w:0"), log("w:0", "w:0")) == {"doubled"}


def test_a_record_comes_from_a_producer_that_sent_it_there():
    assert found(log("w:0")) == {"never sent"}
    assert found(sent("w:0", partition="t-1"), log("w:0")) == {"never sent"}


def test_only_a_producers_own_records_keep_their_order():
    assert found(sent("w:0", "x:0"), log("x:0", "w:0")) == set()
    assert found(sent("w:0", "w:1"), log("w:1", "w:0")) == {"reordered"}


def test_an_offset_has_one_value():
    history = [sent("w:0", "x:0"), read("w:0", 0), ack("x:0", 0), log("x:0")]
    assert found(*history) == {"offset with two values", "lost"}


def test_a_decided_record_is_visible():
    assert found(sent("w:0"), log("w:0", invisible=["w:0"])) == {"hidden"}


@pytest.mark.parametrize(
    ("outcome", "invisible", "anomalies"),
    [
        ("committed", [], set()),
        ("committed", ["w:1"], {"partial transaction", "hidden"}),
        ("committed", ["w:0", "w:1"], {"partial transaction", "hidden"}),
        ("unknown", [], set()),
        ("unknown", ["w:1"], {"partial transaction"}),
        ("unknown", ["w:0", "w:1"], set()),
        ("aborted", [], {"aborted read"}),
        ("aborted", ["w:0", "w:1"], set()),
    ],
)
def test_a_transaction_is_whole_or_absent(outcome, invisible, anomalies):
    history = [sent("w:0", "w:1", transaction="a"), end("a", outcome)]
    assert found(*history, log("w:0", "w:1", invisible=invisible)) == anomalies


@pytest.mark.parametrize(("outcome", "also"), [("aborted", ["aborted read"]), ("unknown", [])])
def test_a_consumer_never_sees_what_ends_up_aborted(outcome, also):
    history = [sent("w:0", transaction="a"), end("a", outcome), read("w:0", 0)]
    assert found(*history, log("w:0", invisible=["w:0"])) == {"hidden", *also}


def test_a_consumer_skips_only_what_is_aborted():
    assert found(THREE, read("w:0", 0), read("w:2", 2)) == {"skipped"}
    assert found(THREE, read("w:1", 1)) == {"skipped"}
    assert found(THREE, read("w:0", 0), ASSIGNED, read("w:2", 2)) == {"skipped"}
    history = [sent("x:0", transaction="a"), sent("w:0"), read("w:0", 1)]
    assert found(*history, log("x:0", "w:0", invisible=["x:0"])) == set()


def test_a_consumer_reads_again_only_what_it_had_not_committed_before_a_rebalance():
    first = read("w:0", 0)
    assert found(THREE, first, ASSIGNED, first) == set()
    assert found(THREE, first, first) == {"read goes back"}
    assert found(THREE, first, commit(1), ASSIGNED, first) == {"commit goes back"}


@pytest.mark.parametrize(
    ("history", "anomalies"),
    [
        ([fetched(-1), commit(1), commit(2), fetched(2)], set()),
        ([commit(1), commit(2), fetched(1)], {"commit goes back"}),
        ([commit(1), fetched(-1)], {"commit goes back"}),
        ([commit(1), commit(2, "unknown"), fetched(1), fetched(2)], set()),
        ([commit(1), commit(2, "unknown"), fetched(2), fetched(1)], {"commit goes back"}),
        ([commit(1, "unknown"), commit(2), fetched(1)], set()),
        ([commit(1), commit(2, "aborted"), fetched(2)], {"commit never made"}),
    ],
)
def test_a_group_has_its_last_commit(history, anomalies):
    assert found(*history) == anomalies


@pytest.mark.parametrize(
    ("sources", "is_exact"), [([0, 1], True), ([0], False), ([0, 1, 1], False), ([0, 1, 2], False)]
)
def test_just_the_records_below_a_copiers_commit_are_copied(sources, is_exact):
    names = [f"c:{number}" for number in range(len(sources))]
    copies = [
        sent(name, transaction="commit-2", partition="u-0", source=f"t-0@{source}")
        for name, source in zip(names, sources, strict=True)
    ]
    ending = [commit(2, client="c"), fetched(2, "c"), log(*names, partition="u-0")]
    assert found(THREE, *copies, *ending) == (set() if is_exact else {"not copied once"})


@pytest.mark.parametrize(("digests", "anomalies"), [("aaa", set()), ("aba", {"replicas differ"})])
def test_replicas_are_equal(digests, anomalies):
    copies = [Event(f"node {n}", "replica", "t-0", value=it) for n, it in enumerate(digests)]
    assert found(copies) == anomalies


def test_a_run_must_do_work_under_faults_and_after_them():
    demands = Demands(1, [("w", "ack", "t-0")])
    first, second = ack("w:0", 0), ack("w:1", 1)
    assert found(THREE, first, HEALED, second, demands=demands) == set()
    assert found(THREE, HEALED, first, second, demands=demands) == {"too little done"}
    assert found(THREE, first, second, HEALED, demands=demands) == {"no progress"}
    assert found(THREE, first, second, demands=demands) == {"no progress"}


def test_only_an_error_that_faults_do_not_excuse_fails_a_run():
    assert found(Event("w", "error", value="timed out")) == set()
    assert found(Event("w", "failed", value="out of order sequence")) == {"failure"}
