"""The faults. A seed decides their order, victims and lengths; what they hit is up to timing."""

import random
import time
from collections.abc import Callable, Iterator, Sequence

from harness.broker import Broker
from harness.cluster import PREFERRED
from harness.waiting import wait_for

from . import workload
from .network import CLIENTS, Cut, both_ways
from .trial import Trial


class Nemesis:
    def __init__(self, trial: Trial) -> None:
        self.trial, self.cluster = trial, trial.cluster
        self.random = random.Random(trial.seed)

    def run(self, count: int) -> None:
        for number, kind in zip(range(1, count + 1), self._shuffled(), strict=False):
            print(f"fault {number} of {count}: {kind}", flush=True)
            self.trial.record("fault", value=kind)
            FAULTS[kind](self)
            # Otherwise the next fault hits a cluster that is still recovering.
            if self.random.random() < 0.5:
                self.trial.settle()
                self.trial.wait_for_work(workload.WRITES)
            time.sleep(self.random.uniform(0, 0.5))
        self.trial.settle()
        self.trial.record("healed")
        self.trial.wait_for_work(self.trial.all_work)

    def _shuffled(self) -> Iterator[str]:
        """Every kind comes once before any comes again."""
        while True:
            yield from self.random.sample(list(FAULTS), len(FAULTS))

    def _victims(self, count: int) -> list[Broker]:
        """The quorum's leader comes first more often than chance would have it."""
        nodes = self.random.sample(list(self.cluster), len(self.cluster.nodes))
        if self.random.random() < 0.3:
            leader = self.cluster.quorum_leader()
            nodes.sort(key=lambda node: node is not leader)
        print("  nodes", *(node.id for node in nodes[:count]), flush=True)
        return nodes[:count]

    def _victim_and_others(self) -> tuple[int, list[int]]:
        (victim,) = self._victims(1)
        return victim.id, [node.id for node in self.cluster if node is not victim]

    def _hold(self) -> None:
        """Mostly for longer than a broker's session."""
        time.sleep(self.random.uniform(1.5, 5.5))

    def _cut(self, cuts: Sequence[Cut]) -> None:
        self.trial.network.cut(cuts)
        self._hold()
        self.trial.network.heal()

    def kill(self, count: int) -> None:
        for node in self._victims(count):
            node.kill()
        # A node that is back before its session ends takes another path than one that is fenced.
        time.sleep(self.random.choice([0, 0.5, 3]))
        self.cluster.start()

    def pause(self) -> None:
        (node,) = self._victims(1)
        node.pause()
        self._hold()
        node.resume()

    def isolate(self) -> None:
        victim, others = self._victim_and_others()
        self._cut(both_ways(victim, [*others, CLIENTS]))

    def cut_from_nodes(self) -> None:
        self._cut(both_ways(*self._victim_and_others()))

    def cut_one_way(self) -> None:
        victim, others = self._victim_and_others()
        is_inward, only_calls = self.random.random() < 0.5, self.random.random() < 0.7
        pairs = [(other, victim) if is_inward else (victim, other) for other in others]
        self._cut([Cut(source, target, only_calls) for source, target in pairs])

    def cut_one_link(self) -> None:
        first, second = self._victims(2)
        self._cut(both_ways(first.id, [second.id]))

    def wipe(self) -> None:
        """No system survives the loss of the last good copy, so the others are whole."""
        self.trial.settle()
        self._victims(1)[0].wipe()
        self.cluster.start()
        self.trial.settle()

    def restart(self) -> None:
        (node,) = self._victims(1)
        if (status := node.stop()) and node.kind == "klamm":
            self.trial.record("failed", value=f"node {node.id} stopped with status {status}")
        self.cluster.start()

    def reassign(self) -> None:
        """Coordinators' partitions move too. The moves go on under the next fault."""
        for topic, index in self.random.sample(sorted(self.cluster.partitions()), 4):
            self._move(topic, index, self.random.sample(list(self.cluster.nodes), 3))

    def _move(self, topic: str, index: int, replicas: list[int]) -> None:
        wait_for("a move to start", lambda: self.cluster.reassign(topic, index, replicas) == 0)

    def elect(self) -> None:
        for topic in sorted({topic for topic, _ in self.cluster.partitions()}):
            self.cluster.elect(PREFERRED, topic, range(workload.WIDTH))


FAULTS: dict[str, Callable[[Nemesis], None]] = {
    "kill one": lambda nemesis: nemesis.kill(1),
    "kill two": lambda nemesis: nemesis.kill(2),
    "kill all": lambda nemesis: nemesis.kill(len(nemesis.cluster.nodes)),
    "pause": Nemesis.pause,
    "cut from all": Nemesis.isolate,
    "cut from nodes": Nemesis.cut_from_nodes,
    "cut one way": Nemesis.cut_one_way,
    "cut one link": Nemesis.cut_one_link,
    "wipe": Nemesis.wipe,
    "restart": Nemesis.restart,
    "reassign": Nemesis.reassign,
    "elect": Nemesis.elect,
}
