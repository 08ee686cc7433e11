"""Tuple trees whose root loses its leader. Node 1 leads the roots, and node 2 the children."""

import select
from contextlib import ExitStack

import pytest

from cluster.steps import BRISK
from harness import calls, shares
from harness.batches import build_batch
from harness.routing import RoutingConnection
from harness.trees import OUTCOME_TOPIC, STAGES, TIMEOUT_MS, Notice, attempt_of, derived
from harness.waiting import wait_for

pytestmark = pytest.mark.klamm_only

NOT_ENOUGH_REPLICAS_AFTER_APPEND = 20
CONTROLLER = 4


class Tree:
    """Its root is held."""

    def __init__(self, cluster, stack):
        self.cluster, self.stack = cluster, stack
        cluster.create_topic("roots", [[1, 3, 2]])
        for topic in "children", "outcomes":
            cluster.create_topic(topic, [[2, 3]])
        with RoutingConnection(cluster) as wire:
            names = (f"group-{number}" for number in range(100))
            self.group, self.stage = (
                next(it for it in names if cluster.coordinator(it).id != 1) for _ in range(2)
            )
            for group, topic in (self.group, "roots"), (self.stage, "children"):
                calls.wait_for_coordinator(wire, group)
                calls.succeeded(shares.move_cursors(wire, group, topic, {0: 0}))
            configs = {STAGES: f"children:{self.stage}", OUTCOME_TOPIC: "outcomes"}
            wire.configure_group(self.group, configs | {TIMEOUT_MS: 600_000})
            calls.produce(wire, "roots", [b"root"])
        self.holder = self.worker(1, self.group, "roots")
        (self.root,) = self.holder.take()

    def worker(self, node, group, topic):
        return shares.Sharer(self.stack.enter_context(self.cluster.connect(node)), group, topic)

    def derive(self, root):
        batch = build_batch([derived(b"child", attempt_of(self.group, "roots", root))])
        with self.cluster.connect(2) as wire:
            return calls.produce_raw(wire, "children", batch).error_code

    def notices(self):
        with self.cluster.connect(2) as wire:
            return [Notice.of(it) for it in calls.read_records(wire, "outcomes")]

    def finish_by_a_replay(self):
        """The first attempt's children are accepted, and the second's last."""
        worker = self.worker(self.cluster.leader("roots").id, self.group, "roots")
        (root,) = worker.take()
        assert root.deliveries == 2
        wait_for("a child to join", lambda: self.derive(root) == 0)
        worker.settle([root])
        stage = self.worker(2, self.stage, "children")
        *old, new = stage.take()
        stage.settle(old)
        assert old and self.notices() == []
        stage.settle([new])
        assert wait_for("a notice", self.notices) == [Notice("ack", f"{self.group}:roots:0:0:2")]


@pytest.fixture
def tree(start_cluster):
    with ExitStack() as stack:
        yield Tree(start_cluster(BRISK, size=0, brokers=3, controllers=1), stack)


def test_a_child_is_refused_until_its_root_has_a_new_leader_which_replays_it(tree):
    tree.cluster[1].kill()
    assert tree.derive(tree.root) == NOT_ENOUGH_REPLICAS_AFTER_APPEND
    wait_for("the new leader to answer", lambda: tree.derive(tree.root) == 0)
    tree.finish_by_a_replay()


def test_a_deposed_leader_acknowledges_no_root_whose_child_it_has_not_heard_of(tree):
    cluster = tree.cluster
    cluster[1].pause()
    cluster.leader("roots")
    wait_for("the new leader to answer", lambda: tree.derive(tree.root) == 0)
    # The old leader wakes to this request, and for a second nobody tells it of its successor.
    cluster[CONTROLLER].pause()
    tree.holder.wire.send("ShareAcknowledge", 2, **tree.holder.request([(0, 0, shares.ACCEPT)]))
    cluster[1].resume()
    select.select([tree.holder.wire.socket], [], [], 1)
    cluster[CONTROLLER].resume()
    tree.holder.wire.receive()

    cluster.wait_until_in_sync()
    with cluster.coordinator(tree.group).connect() as wire:
        assert (shares.cursors(wire, tree.group)["roots", 0].lag, tree.notices()) == (1, [])
    tree.finish_by_a_replay()
