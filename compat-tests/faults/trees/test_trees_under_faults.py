"""`KLAMM_SEEDS=20 pytest compat-tests/faults/trees` looks further, with more faults for each."""

import os
from collections import Counter

import pytest

from faults.trees.checker import check
from faults.trees.pipeline import JOINED, SINK, STAGES
from faults.trees.run import FAULTS, SETTINGS, Run

pytestmark = [pytest.mark.klamm_only, pytest.mark.timeout(600)]

SEEDS = int(os.environ.get("KLAMM_SEEDS", 1))
CHOSEN_FAULTS = FAULTS * 2 if SEEDS > 1 else FAULTS[:2]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_root_is_acknowledged_early_and_none_is_left(start_cluster, tmp_path, seed):
    run = Run(start_cluster(SETTINGS | {"min.insync.replicas": 2}), tmp_path / "history", seed)
    run.set_up()
    with run.workers():
        for fault in run.random.sample(CHOSEN_FAULTS, len(CHOSEN_FAULTS)):
            run.inflict(fault)
    events = run.read_everything()

    print(counts := Counter(it.kind for it in events))
    assert check(events) == []
    assert all(counts[kind] for kind in ("died", "repeated", "replayed", "dead letter"))
    acknowledged = {it.value for it in events if (it.kind, it.verdict) == ("outcome", "ack")}
    joins = [
        it for it in events if it.kind == "ack" and len(acknowledged & {*it.value.split()}) > 1
    ]
    assert joins and len(acknowledged) > counts["stored"] / 4


@pytest.mark.long
def test_the_checker_fails_trees_that_do_not_wait_for_a_stage(start_cluster, tmp_path):
    run = Run(start_cluster(SETTINGS, size=1), tmp_path / "history", seed=0)
    run.set_up([stage for stage in STAGES if stage != (JOINED, SINK)])
    with run.workers():
        pass

    assert {"early"} <= {it.kind for it in check(run.read_everything())} <= {"early", "pending"}
