"""Tuple trees, as their workers, their origin and an operator see them."""

import re
import sys
from collections import Counter

import pytest

from harness import calls, shares
from harness.batches import CODECS, Record, build_batch
from harness.commands import Klamm
from harness.peers import REPOSITORY
from harness.processes import run
from harness.routing import ClusterAsBroker
from harness.shares import DELIVERY_LIMIT, LOCK_MS, REJECT, RELEASE, TYPE, Queue, Sharer
from harness.trees import (
    MAX_NODES,
    MAX_OPEN,
    OUTCOME_TOPIC,
    ROOT,
    STAGES,
    TIMEOUT_MS,
    Notice,
    attempt_of,
    attempts_in,
    derived,
)
from harness.waiting import WaitedInVainError, wait_for

pytestmark = [pytest.mark.klamm_only, pytest.mark.also_on_three_nodes]

INVALID_RECORD = 87
BY_ITS_WORKER = "its own consumer did not accept it"


def nodes_of(broker):
    return list(broker.cluster) if isinstance(broker, ClusterAsBroker) else [broker]


class Pipeline:
    """Roots in the topic and group `name`. A stage `a:x` is `name.a` and its group `name.x`."""

    def __init__(self, broker, stack, name, stages, configs=None, *, group=None):
        self.broker, self.stack, self.name, self.group = broker, stack, name, group or name
        self.wire = wire = stack.enter_context(broker.connect())
        self.stages = [[f"{name}.{part}" for part in stage.split(":")] for stage in stages]
        self.outcomes = f"{name}.outcomes"
        for topic in {name, self.outcomes, *(topic for topic, _ in self.stages)}:
            calls.create_topic(wire, topic)
        tree = {STAGES: ",".join(map(":".join, self.stages)), OUTCOME_TOPIC: self.outcomes}
        # No tree ends for its age unless a test says so.
        self.configure(self.group, tree | {TIMEOUT_MS: 600_000} | (configs or {}))
        for topic, group in [(name, self.group), *self.stages]:
            calls.wait_for_coordinator(wire, group)
            calls.succeeded(shares.move_cursors(wire, group, topic, {0: 0}))
        self.source = self.worker()

    def configure(self, group, configs):
        for node in nodes_of(self.broker):
            with node.connect() as wire:
                calls.configure_group(wire, group, configs)

    def worker(self, stage=None):
        names = [f"{self.name}.{part}" for part in stage.split(":")] if stage else None
        topic, group = names or (self.name, self.group)
        return Sharer(self.stack.enter_context(self.broker.connect()), group, topic)

    def write(self, *roots):
        calls.produce(self.wire, self.name, roots or [b"root"])

    def emit(self, topic, *records):
        calls.produce(self.wire, f"{self.name}.{topic}", records)

    def attempt(self, root):
        return attempt_of(self.group, self.name, root)

    def open(self, *topics):
        """Takes a root, derives a record in each topic, and accepts the root. Names the attempt."""
        (root,) = self.source.take(1)
        for topic in topics:
            self.emit(topic, derived(b"child", self.attempt(root)))
        self.source.settle([root])
        return self.attempt(root)

    def trees(self):
        return Klamm(self.broker).json("subscription", "describe", self.group)["trees"]

    def wait_for_pending(self, *expected):
        """Waits until the open trees are these: each a count of records by stage."""

        def pending():
            oldest = sorted(self.trees()["oldest"], key=lambda tree: tree["offset"])
            short = lambda stage: stage.replace(f"{self.name}.", "")  # noqa: E731
            return [{short(k): v for k, v in tree["waits_for"].items()} for tree in oldest]

        try:
            wait_for("the trees", lambda: pending() == list(expected), 20)
        except WaitedInVainError:
            assert pending() == list(expected)

    def lag(self):
        return shares.cursors(self.wire, self.group)[self.name, 0].lag

    def wait_until_done(self):
        wait_for("every root to be done", lambda: self.lag() == 0, 20)

    def notices(self, count=0):
        """Waits for at least so many."""
        wait_for(f"{count} notices", lambda: len(self.read(self.outcomes)) >= count, 20, 0.01)
        return [Notice.of(record) for record in self.read(self.outcomes)]

    def read(self, topic, partition=0):
        return calls.read_records(self.wire, topic, partition)

    def open_dead_letters(self):
        calls.create_topic(self.wire, topic := f"dlq.{self.name}", 1, shares.TAKES_DEAD_LETTERS)
        configs = {shares.DEAD_LETTER_TOPIC: topic, shares.COPIES_RECORDS: "true"}
        self.configure(self.group, configs)

    def dead_letters(self):
        """Once every root is done: the value and the delivery count of each."""
        self.wait_until_done()
        found = wait_for("a dead letter", lambda: self.read(f"dlq.{self.name}"), 20)
        return [(it.value, shares.cause_of_death(it.headers)["delivery.count"]) for it in found]


@pytest.fixture
def pipeline(broker, stack, name):
    return lambda *stages, configs=None, **options: Pipeline(
        broker, stack, name, stages or ["a:x"], configs, **options
    )


def kill_and_start(broker):
    broker.kill()
    broker.start()
    if isinstance(broker, ClusterAsBroker):
        broker.cluster.wait_until_in_sync()


def finish(worker, verdict=shares.ACCEPT, limit=500):
    worker.settle(held := worker.take(limit), verdict)
    return held


# When a root is done


def test_a_root_is_acknowledged_only_after_every_descendant_in_every_group(pipeline):
    tree = pipeline("a:x", "b:y", "b:z")
    tree.write()
    attempt = tree.open("a")
    tree.wait_for_pending({"a:x": 1})

    middle = tree.worker("a:x")
    (child,) = middle.take()
    tree.emit("b", *[derived(b"leaf", *attempts_in(child.record))] * 2)
    middle.settle([child])
    tree.wait_for_pending({"b:y": 2, "b:z": 2})
    finish(tree.worker("b:y"))
    tree.wait_for_pending({"b:z": 2})
    finish(last := tree.worker("b:z"), limit=1)
    tree.wait_for_pending({"b:z": 1})
    assert (tree.lag(), tree.notices(), tree.source.poll()) == (1, [], [])

    finish(last)
    assert tree.notices(1) == [Notice("ack", attempt)]
    tree.wait_until_done()


def test_a_root_that_is_still_held_outlasts_its_descendants(pipeline):
    tree = pipeline()
    tree.write()
    (root,) = tree.source.take()
    tree.emit("a", derived(b"early", tree.attempt(root)))
    finish(stage := tree.worker("a:x"))
    tree.wait_for_pending({f"{tree.name}:{tree.group}": 1})

    tree.emit("a", derived(b"late", tree.attempt(root)))
    tree.source.settle([root])
    tree.wait_for_pending({"a:x": 1})
    assert tree.notices() == []
    finish(stage)
    assert tree.notices(1) == [Notice("ack", tree.attempt(root))]


def test_other_topics_and_other_groups_are_not_waited_for(pipeline):
    tree = pipeline()
    calls.create_topic(tree.wire, f"{tree.name}.audit")
    tree.configure(f"{tree.name}.other", {"share.auto.offset.reset": "earliest"})
    tree.write(b"first", b"second")
    childless, waiting = tree.open("audit"), tree.open("a")
    assert tree.notices(1) == [Notice("ack", childless)]

    calls.wait_for_coordinator(tree.wire, f"{tree.name}.other")
    shares.join(tree.wire, f"{tree.name}.other", "member", f"{tree.name}.a")
    finish(tree.worker("a:other"), REJECT)
    tree.wait_for_pending({"a:x": 1})
    finish(tree.worker("a:x"))
    assert tree.notices(2)[1:] == [Notice("ack", waiting)]


@pytest.mark.parametrize("codec", CODECS)
def test_each_record_of_a_batch_joins_its_own_tree(pipeline, codec):
    tree = pipeline()
    tree.write(b"first", b"second")
    roots = tree.source.take()
    first, second = map(tree.attempt, roots)
    records = [derived(b"1", first), Record(b"nobody's"), *[derived(b"2", second)] * 2]
    calls.succeeded(calls.produce_raw(tree.wire, f"{tree.name}.a", build_batch(records, codec)))
    tree.source.settle(roots)
    tree.wait_for_pending({"a:x": 1}, {"a:x": 2})

    stage = tree.worker("a:x")
    stage.settle(stage.take()[2:])
    assert tree.notices(1) == [Notice("ack", second)]
    tree.wait_for_pending({"a:x": 1})


def test_the_name_of_the_roots_group_may_hold_colons(pipeline, name):
    tree = pipeline(group=f"{name}:eu:1")
    tree.write()
    attempt = tree.open("a")
    tree.wait_for_pending({"a:x": 1})
    finish(tree.worker("a:x"))
    assert tree.notices(1) == [Notice("ack", attempt)]


@pytest.mark.parametrize(("verdict", "outcome"), [(shares.ACCEPT, "ack"), (REJECT, "fail")])
def test_a_join_belongs_to_both_of_its_roots(pipeline, verdict, outcome):
    tree = pipeline("a:x", "b:y")
    tree.write(b"left", b"right")
    attempts = [tree.open("a"), tree.open("a")]
    joiner = tree.worker("a:x")
    sides = joiner.take()
    tree.emit("b", derived(b"both", *(it for side in sides for it in attempts_in(side.record))))
    joiner.settle(sides)
    tree.wait_for_pending({"b:y": 1}, {"b:y": 1})

    finish(tree.worker("b:y"), verdict)
    assert sorted(it[:2] for it in tree.notices(2)) == [(outcome, it) for it in attempts]


def test_a_repeated_batch_counts_once_and_stays_done(pipeline):
    tree = pipeline()
    tree.write()
    (root,) = tree.source.take()
    new = {"transactional_id": None, "transaction_timeout_ms": 1}
    producer = calls.succeeded(tree.wire.call("InitProducerId", 4, **new)).producer_id
    sequence = {"producer_id": producer, "producer_epoch": 0, "base_sequence": 0}
    batch = build_batch([derived(b"child", tree.attempt(root))], **sequence)
    held = {f"{tree.name}:{tree.group}": 1}

    def send():
        result = calls.produce_raw(tree.wire, f"{tree.name}.a", batch)
        assert (result.error_code, result.base_offset) == (0, 0)

    send()
    send()
    tree.wait_for_pending(held | {"a:x": 1})
    finish(tree.worker("a:x"))
    tree.wait_for_pending(held)
    send()
    tree.source.settle([root])
    assert tree.notices(1) == [Notice("ack", tree.attempt(root))]


def test_a_stage_with_stages_of_its_own_accepts_when_its_tree_is_done(pipeline):
    outer = pipeline()
    middle, leaves = f"{outer.name}.x", Queue(outer.wire, f"{outer.name}.leaves")
    outer.configure(middle, {STAGES: f"{leaves.name}:{leaves.name}"})
    outer.write()
    attempt = outer.open("a")
    worker = outer.worker("a:x")
    (child,) = worker.take()
    leaves.write([derived(b"leaf", attempt_of(middle, f"{outer.name}.a", child))])
    worker.settle([child])
    leaf = outer.worker("leaves:leaves")
    held = leaf.take()
    outer.wait_for_pending({"a:x": 1})

    leaf.settle(held)
    assert outer.notices(1) == [Notice("ack", attempt)]


# Failures


@pytest.mark.parametrize("ending", ["releases it", "dies"])
def test_only_the_child_comes_again_if_its_worker(pipeline, ending):
    tree = pipeline()
    tree.write()
    attempt = tree.open("a")
    unlucky = tree.worker("a:x")
    held = unlucky.take()
    if ending == "dies":
        unlucky.wire.close()
    else:
        unlucky.settle(held, RELEASE)

    assert [it.deliveries for it in finish(tree.worker("a:x"))] == [2]
    assert tree.notices(1) == [Notice("ack", attempt)]


@pytest.mark.parametrize("verdicts", [[REJECT], [RELEASE, RELEASE]], ids=["rejected", "exhausted"])
def test_a_child_that_is_given_up_replays_the_root(pipeline, verdicts):
    tree = pipeline()
    tree.configure(f"{tree.name}.x", {DELIVERY_LIMIT: 2})
    tree.write()
    first, stage = tree.open("a"), tree.worker("a:x")
    for verdict in verdicts:
        finish(stage, verdict)
    second = tree.open("a")
    finish(stage)

    reason = f"{tree.name}.a:{tree.name}.x has given up offset 0 of partition 0"
    assert tree.notices(2) == [Notice("fail", first, "true", reason), Notice("ack", second)]
    assert (first[-4:], second[-4:]) == (":0:1", ":0:2")


def test_a_tree_that_is_too_old_replays_the_root(pipeline):
    tree = pipeline(configs={TIMEOUT_MS: 300})
    tree.write()
    first = tree.open("a")
    assert tree.notices(1) == [Notice("fail", first, "true", f"{TIMEOUT_MS} has passed")]
    assert [it.deliveries for it in tree.source.take()] == [2]


def test_a_child_that_expires_lets_its_tree_time_out(pipeline):
    tree = pipeline(configs={TIMEOUT_MS: 500})
    tree.write()
    (root,) = tree.source.take()
    child = derived(b"child", tree.attempt(root))
    child.headers.append(("klamm-ttl-ms", b"1"))
    tree.emit("a", child)
    tree.source.settle([root])
    tree.emit("a", b"lasting")

    assert [it.record.value for it in finish(tree.worker("a:x"))] == [b"lasting"]
    assert [it[:3] for it in tree.notices(1)] == [("fail", tree.attempt(root), "true")]


def test_a_tree_may_have_just_max_nodes_records_each_counted_for_each_group(pipeline):
    tree = pipeline("a:x", "a:y", "b:z", configs={MAX_NODES: 4})
    tree.write()
    too_large = tree.open("a", "a", "b")
    reason = f"it has more records than {MAX_NODES}"
    assert tree.notices(1) == [Notice("fail", too_large, "true", reason)]

    fitting = tree.open("a", "a")
    tree.wait_for_pending({"a:x": 2, "a:y": 2})
    finish(tree.worker("a:x"))
    finish(tree.worker("a:y"))
    assert tree.notices(2)[1:] == [Notice("ack", fitting)]


@pytest.mark.parametrize("verdict", [shares.ACCEPT, REJECT], ids=["accepted", "rejected"])
def test_records_of_a_failed_attempt_are_delivered_and_change_nothing(pipeline, verdict):
    tree = pipeline()
    tree.write()
    (root,) = tree.source.take()
    failed = tree.attempt(root)
    tree.emit("a", derived(b"before", failed))
    tree.source.settle([root], RELEASE)
    replay = tree.open("a")
    tree.emit("a", derived(b"after", failed))

    stage = tree.worker("a:x")
    before, current, after = stage.take()
    stage.settle([before], verdict)
    tree.wait_for_pending({"a:x": 1})
    stage.settle([current])
    assert after.record.value == b"after"
    assert tree.notices(2) == [Notice("fail", failed, "true", BY_ITS_WORKER), Notice("ack", replay)]


@pytest.mark.parametrize("ending", ["dies", "stalls"])
def test_the_root_comes_again_if_its_worker(pipeline, ending):
    tree = pipeline(configs={LOCK_MS: 1_000} if ending == "stalls" else {})
    tree.write()
    (root,) = tree.source.take()
    if ending == "dies":
        tree.source.wire.close()

    assert tree.notices(1) == [Notice("fail", tree.attempt(root), "true", BY_ITS_WORKER)]
    assert [it.deliveries for it in tree.worker().take()] == [2]


def test_a_tree_that_fails_while_its_root_is_held_ends_with_the_holders_verdict(pipeline):
    tree = pipeline()
    tree.write(b"unlucky", b"neighbour")
    roots = tree.source.take()
    unlucky, neighbour = map(tree.attempt, roots)
    tree.emit("a", derived(b"1", unlucky), derived(b"2", neighbour))
    stage = tree.worker("a:x")
    finish(stage, REJECT, limit=1)
    # The news of one partition arrives in order, so the rejection is known after this.
    finish(stage)
    wait_for("the news", lambda: tree.trees()["stages"][":".join(tree.stages[0])]["trees"] < 2)
    assert (tree.worker().poll(), tree.notices()) == ([], [])

    tree.source.settle(roots)
    assert sorted(it[:2] for it in tree.notices(2)) == [("ack", neighbour), ("fail", unlucky)]
    assert [(it.offset, it.deliveries) for it in tree.source.take()] == [(0, 2)]


def test_a_replay_waits_for_the_back_off(pipeline):
    hour = {f"klamm.redelivery.backoff{part}.ms": 3_600_000 for part in ("", ".max")}
    tree = pipeline(configs=hour)
    tree.write()
    tree.open("a")
    finish(tree.worker("a:x"), REJECT)
    assert tree.notices(1)[0].replayed == "true"
    assert (tree.source.poll(), tree.lag()) == ([], 1)


def test_a_root_becomes_a_dead_letter_at_its_delivery_limit(pipeline):
    tree = pipeline(configs={DELIVERY_LIMIT: 2})
    tree.open_dead_letters()
    tree.write(b"poison")
    stage, attempts = tree.worker("a:x"), []
    for _ in range(2):
        attempts.append(tree.open("a"))
        finish(stage, REJECT)

    assert tree.dead_letters() == [(b"poison", "2")]
    assert [it[:3] for it in tree.notices(2)] == [
        ("fail", attempts[0], "true"),
        ("fail", attempts[1], "false"),
    ]


def test_a_root_that_its_worker_rejects_is_a_dead_letter_at_once(pipeline):
    tree = pipeline()
    tree.open_dead_letters()
    tree.write(b"poison")
    (root,) = tree.source.take()
    tree.emit("a", derived(b"child", tree.attempt(root)))
    tree.source.settle([root], REJECT)

    assert tree.dead_letters() == [(b"poison", "1")]
    assert tree.notices(1) == [Notice("fail", tree.attempt(root), "false", BY_ITS_WORKER)]


@pytest.mark.parametrize(
    "value",
    [None, b"", b"g:t:0:0", b"g:t:0:0:0", b"g:t:-1:0:1", b"g:t:0:one:1", b"\xff:t:0:0:1"],
    ids=repr,
)
def test_a_malformed_header_refuses_its_batch(wire, name, value):
    calls.create_topic(wire, name)
    records = [derived(b"good", "g:t:0:0:1"), Record(b"bad", headers=[(ROOT, value)])]
    result = calls.produce_raw(wire, name, build_batch(records))
    assert result.error_code == INVALID_RECORD and ROOT in repr(result)
    assert calls.produce(wire, name, records[:1]) == 0


def test_a_restart_replays_the_open_trees_and_no_others(start_broker, stack):
    broker = start_broker()
    tree = Pipeline(broker, stack, "jobs", ["a:x"])
    tree.write(b"done", b"open")
    done, interrupted = tree.open("a"), tree.open("a")
    finish(tree.worker("a:x"), limit=1)
    wait_for("the first root to be done", lambda: tree.lag() == 1)

    kill_and_start(broker)
    tree.wire = stack.enter_context(broker.connect())
    calls.wait_for_coordinator(tree.wire, "jobs")
    tree.source, stage = tree.worker(), tree.worker("a:x")
    replay = tree.open("a")
    assert (interrupted, replay) == ("jobs:jobs:0:1:1", "jobs:jobs:0:1:2")
    old, new = stage.take()
    stage.settle([old])
    tree.wait_for_pending({"a:x": 1})
    stage.settle([new])

    tree.wait_until_done()
    assert {it.attempt for it in tree.notices() if it.outcome == "ack"} == {done, replay}


# Limits and keys


def test_roots_wait_while_max_open_trees_are_open(pipeline):
    tree = pipeline(configs={MAX_OPEN: 2})
    tree.write(b"1", b"2", b"3", b"4")
    tree.open("a"), tree.open("a")
    assert tree.source.poll() == []

    finish(tree.worker("a:x"), limit=1)
    assert [it.offset for it in tree.source.take()] == [2]


def test_a_tree_may_have_256_stages(wire, name):
    def error_with(count):
        stages = ",".join(f"topic:group-{number}" for number in range(count))
        return calls.alter_group(wire, name, {STAGES: stages})

    assert error_with(256).error_code == 0
    assert "256" in error_with(257).error_message


def test_a_key_waits_for_the_tree_of_its_last_root(pipeline):
    tree = pipeline(configs={TYPE: "key_shared", "klamm.key.max.in.flight": 1})
    tree.write(Record(b"1", b"key"), Record(b"2", b"key"))
    tree.open("a")
    assert tree.source.poll() == []

    finish(tree.worker("a:x"))
    assert [it.offset for it in tree.source.take()] == [1]


# Notices


def test_notices_repeat_the_message_id_in_the_partition_of_their_task(pipeline, broker, name):
    tree, outcomes, tasks = pipeline(), f"{name}.wide", [f"task-{n}" for n in range(6)]
    calls.create_topic(tree.wire, outcomes, 3)
    tree.configure(name, {OUTCOME_TOPIC: outcomes})
    ids = {task.encode(): b"\xff\0" + task.encode() for task in tasks}
    headers = [[("klamm-task", task), ("klamm-message-id", it)] for task, it in ids.items()]
    tree.write(*(Record(b"root", headers=own) for own in headers))
    finish(tree.source, RELEASE)
    finish(tree.source)
    tree.wait_until_done()
    keyed = "".join(f"{task}:mark\n" for task in tasks)
    run(["kcat", "-b", broker.address, "-P", "-t", outcomes, "-K:", "-Xpartitioner=murmur2"], keyed)

    partitions = [tree.read(outcomes, index) for index in range(3)]
    for task, message_id in ids.items():
        (own,) = filter(None, ([it for it in all if it.key == task] for all in partitions))
        assert [it.value for it in own] == [b"fail", b"ack", b"mark"]
        assert [dict(it.headers)["klamm-message-id"] for it in own[:2]] == [message_id] * 2


def test_the_outcome_topic_is_created_on_first_use(pipeline, name):
    tree = pipeline()
    tree.configure(name, {OUTCOME_TOPIC: f"{name}.new"})
    tree.write()
    attempt = tree.open()
    calls.wait_until_led(tree.wire, f"{name}.new")
    (notice,) = wait_for("a notice", lambda: tree.read(f"{name}.new"))
    assert (notice.key, notice.headers) == (None, [("klamm-tree-attempt", attempt.encode())])


def test_a_last_notice_waits_for_its_topic_even_through_a_kill(start_broker, stack):
    def has_logged(node):
        return any("missing" in it and "WARN" in it for it in node.log.read_text().splitlines())

    broker = start_broker({"auto.create.topics.enable": "false"})
    tree = Pipeline(broker, stack, "jobs", ["a:x"], {OUTCOME_TOPIC: "missing", MAX_OPEN: 1})
    tree.write(b"1", b"2")
    attempt = tree.open()
    wait_for("the reason in the log", lambda: any(map(has_logged, nodes_of(broker))))
    assert (samples(broker, "jobs")["unwritten_notices"], tree.source.poll()) == (1, [])

    kill_and_start(broker)
    tree.wire, tree.outcomes = stack.enter_context(broker.connect()), "missing"
    calls.create_topic(tree.wire, "missing")
    assert [it.offset for it in tree.worker().take()] == [1]
    assert tree.notices(1) == [Notice("ack", attempt)]


# Watching


def samples(broker, group):
    pattern = rf'klamm_subscription_(\w+){{.*group="{re.escape(group)}".*'
    totals = Counter()
    for node in nodes_of(broker):
        found = ((re.fullmatch(pattern, key), value) for key, value in node.metrics().items())
        totals.update({match[1]: value for match, value in found if match})
    return dict(totals)


def test_describe_shows_the_stages_and_the_ten_oldest_trees(pipeline, broker, name):
    tree = pipeline("a:x", "b:y", "c:z")
    tree.write(*[b"root"] * 12)
    tree.open("a", "b", "b")
    for _ in range(11):
        tree.open("a")

    text = Klamm(broker)("subscription", "describe", name).replace(f"{name}.", "")
    rows = [line.split() for line in text.splitlines()]
    at = rows.index(["STAGE", "TREES-WAITING", "RECORDS"])
    assert rows[at + 1 : at + 4] == [["a:x", "12", "12"], ["b:y", "1", "2"], ["c:z", "0", "0"]]
    assert "12 open tree(s)" in text
    oldest = [row[1:4] + row[5:] for row in rows if row[:1] == [name] and "(" in row[-1]]
    assert oldest[0] == ["0", "0", "1", "a:x(1),b:y(2)"]
    assert oldest[1:] == [["0", str(offset), "1", "a:x(1)"] for offset in range(1, 10)]


def test_metrics_count_open_and_failed_trees(pipeline, broker, name):
    def counts():
        found = samples(broker, name)
        return [found[it] for it in ("open_trees", "failed_trees_total", "acceptances_total")]

    tree = pipeline()
    tree.write(b"1", b"2", b"3")
    for _ in range(3):
        tree.open("a")
    assert counts() == [3, 0, 0]

    stage = tree.worker("a:x")
    finish(stage, REJECT, limit=1)
    finish(stage, limit=1)
    tree.notices(2)
    assert counts() == [1, 1, 1]


def test_the_example_replays_the_number_whose_triple_fails(broker):
    example = REPOSITORY / "examples/tuple_tree/pipeline.py"
    *lines, collected = run([sys.executable, "-B", example, broker.address]).stdout.splitlines()

    outcomes = [tuple(line.split()[:2]) for line in lines]
    assert sorted(outcomes) == sorted([("3", "fail"), *((it, "ack") for it in "12345")])
    assert outcomes.index(("3", "fail")) < outcomes.index(("3", "ack"))
    assert collected == "collected 2 3 4 6 8 9 10 12 15"
