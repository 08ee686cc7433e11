"""The checker of trees names each anomaly, and passes what a correct broker may do."""

import itertools

from faults.history import Event
from faults.trees.checker import check
from faults.trees.pipeline import DELIVERY_LIMIT

_holds = itertools.count()
DEAD = [Event("test", "dead letter", "roots-0", 0)]


def found(*parts):
    return {
        it.kind for it in check([Event("test", "stored", "roots-0", 0), *itertools.chain(*parts)])
    }


def held(group, place, at, verdict="accept", *, child=None, attempt=1, refused=False):
    """It is taken at `at`, derives `child` 0.1 s later, and gets any verdict after 0.2 s."""
    hold, name = f"hold-{next(_holds)}", f"split:roots:0:0:{attempt}"
    events = [Event("w", "take", *place, name, hold, time=at, group=group)]
    events += [Event("w", "ack", *child, name, source=hold, time=at + 0.1)] if child else []
    events += [Event("w", "settling", transaction=hold, time=at + 0.2, verdict=verdict)] * bool(
        verdict
    )
    return events + [Event("w", "refused", transaction=hold)] * refused


def outcome(at, verdict="ack", attempt=1):
    return [Event("t", "outcome", *ROOT, f"split:roots:0:0:{attempt}", time=at, verdict=verdict)]


ROOT, PART, LEAF, COPY = ("roots-0", 0), ("parts-0", 0), ("joined-0", 0), ("joined-0", 1)
SPLIT, AUDIT = held("split", ROOT, 1, child=PART), held("audit", PART, 2)
JOIN, SINK = held("join", PART, 3, child=LEAF), held("sink", LEAF, 4)
TREE = [SPLIT, AUDIT, JOIN, SINK]


def test_every_record_is_accepted_by_every_group_before_the_notice():
    assert found(*TREE, outcome(5)) == found(*TREE, outcome(5), outcome(6)) == set()
    assert found(*TREE, outcome(4.1)) == {"early"}
    for missing in TREE:
        assert found(*(it for it in TREE if it is not missing), outcome(5)) == {"early"}


def test_only_an_acceptance_that_may_have_counted_does():
    for sink in held("sink", LEAF, 4, "release"), held("sink", LEAF, 4, refused=True):
        assert found(SPLIT, AUDIT, JOIN, sink, outcome(5)) == {"early"}
    assert found(*TREE, held("sink", LEAF, 6), outcome(5)) == {"pending"}


def test_a_dead_workers_record_counts_only_if_the_tree_was_open():
    assert found(*TREE, held("join", PART, 2, None, child=COPY), outcome(5)) == {"early"}
    assert found(*TREE, held("join", PART, 4.5, None, child=COPY), outcome(5)) == set()


def test_a_root_has_one_fate():
    assert found(*TREE) == {"unfinished"}
    assert found(*TREE, outcome(5), DEAD) == {"wrong dead letter"}
    assert found(*TREE, outcome(5), outcome(6, "fail")) == {"two fates"}
    assert found(*TREE, outcome(5), held("split", ROOT, 6, attempt=2)) == {"came back"}
    assert found(*TREE, outcome(5), held("split", ROOT, 0, None)) == {"attempt repeated"}


def test_a_root_is_given_up_when_rejected_or_at_its_limit():
    rejected, last = held("split", ROOT, 1, "reject"), outcome(2, "fail", DELIVERY_LIMIT)
    assert found(rejected, outcome(2, "fail"), DEAD) == found(last, DEAD) == set()
    assert found(SPLIT, outcome(2, "fail"), DEAD) == {"given up early"}
    assert found(last) == {"dead letter missing"}
