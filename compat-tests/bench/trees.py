"""A pipeline of three stages, with tuple trees and without: see Stages.java."""

import itertools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median

from harness import calls, shares
from harness.broker import Broker
from harness.trees import MAX_OPEN, OUTCOME_TOPIC, STAGES, TIMEOUT_MS
from harness.waiting import wait_for

from .coordinators import UNSYNCED
from .probes import Figures, Load, cpu_seconds, memory_mib
from .subscriptions import HEARTBEATS, Results

ROOTS, PARTITIONS = 300_000, 4
PASSES = 4
SETTINGS = {**UNSYNCED["klamm"], **HEARTBEATS}

_serial_numbers = itertools.count()


@dataclass
class Pipeline:
    """`stages` are topics with their groups, from the roots' on."""

    broker: Broker
    workers: Load
    stages: list[tuple[str, str]]
    is_tracked: bool

    def fill(self) -> None:
        self.workers.run("fill", self.broker.address, ROOTS, self.stages[0][0])

    def run(self, stages: int = 3) -> Figures:
        pids, kind = (self.broker.pid, self.workers.pid), "anchored" if self.is_tracked else "plain"
        os.sync()
        before = list(map(cpu_seconds, pids))
        names = map(":".join, self.stages)
        result = self.workers.run(kind, self.broker.address, ROOTS, stages, *names)
        assert self.total("redeliveries_total") == self.total("failed_trees_total") == 0
        if stages == len(self.stages):
            wait_for("every record to be done", self._is_done, timeout=10)
        spent = (
            (cpu_seconds(pid) - it) / ROOTS * 1e6 for pid, it in zip(pids, before, strict=True)
        )
        return result | dict(zip(["cpu", "client_cpu"], spent, strict=True))

    def _is_done(self) -> bool:
        with self.broker.connect() as wire:
            cursors = (shares.cursors(wire, group).values() for _, group in self.stages)
            return {it.lag for some in cursors for it in some} == {0}

    def total(self, metric: str) -> float:
        """Over the three groups."""
        own = [f'group="{group}"' for _, group in self.stages]
        found = [
            value
            for name, value in self.broker.metrics().items()
            if name.startswith(f"klamm_subscription_{metric}{{") and any(it in name for it in own)
        ]
        assert found, metric
        return sum(found)


def filled_pipeline(broker: Broker, workers: Load, tree: Mapping[str, object] | None) -> Pipeline:
    """With no `tree` it is not tracked."""
    number = next(_serial_numbers)
    stages = [(f"{it}-{number}", f"{it}-{number}") for it in ("roots", "pairs", "values")]
    with broker.connect() as wire:
        for topic, group in stages:
            calls.create_topic(wire, topic, PARTITIONS)
            calls.wait_for_coordinator(wire, group)
            starts = dict.fromkeys(range(PARTITIONS), 0)
            calls.succeeded(shares.move_cursors(wire, group, topic, starts))
        if tree is not None:
            later = ",".join(map(":".join, stages[1:]))
            calls.configure_group(wire, stages[0][1], {STAGES: later, TIMEOUT_MS: 600_000, **tree})
    (pipeline := Pipeline(broker, workers, stages, tree is not None)).fill()
    return pipeline


def rates(broker: Broker, workers: Load) -> Results:
    """The three kinds take turns. Each has one run to warm up, and three that count."""
    kinds: dict[str, Mapping[str, object] | None] = {
        "trees-untracked": None,
        "trees": {},
        "trees-told": {OUTCOME_TOPIC: "outcomes"},
    }
    with broker.connect() as wire:
        calls.create_topic(wire, "outcomes", PARTITIONS)
    turns = [
        {work: filled_pipeline(broker, workers, tree).run() for work, tree in kinds.items()}
        for _ in range(4)
    ][1:]
    for work in kinds:
        percents = (
            100 * it[work]["per_second"] / it["trees-untracked"]["per_second"] for it in turns
        )
        figures = {name: median(turn[work][name] for turn in turns) for name in turns[0][work]}
        yield work, figures | {"percent": median(percents)}


def memory(broker: Broker, workers: Load) -> Results:
    """Each figure has a new process, so that no memory which the other has freed hides growth."""

    def bytes_for_each(count: int, before: float) -> float:
        return (memory_mib(broker.pid) - before) * 2**20 / count

    def growth(pipeline: Pipeline) -> float:
        """The first two passes fill the broker's buffers."""
        pipeline.run()
        sizes = []
        for _ in range(1 + PASSES):
            pipeline.fill()
            pipeline.run()
            sizes.append(memory_mib(broker.pid))
        assert pipeline.total("open_trees") == 0
        return bytes_for_each(PASSES * ROOTS, sizes[0])

    figures = {"untracked": growth(filled_pipeline(broker, workers, None))}
    broker.restart()
    figures["ended"] = growth(filled_pipeline(broker, workers, {OUTCOME_TOPIC: "outcomes"}))
    broker.restart()
    filled_pipeline(broker, workers, None).run(stages=1)
    waiting = filled_pipeline(broker, workers, {MAX_OPEN: ROOTS})
    before = memory_mib(broker.pid)
    waiting.run(stages=1)
    assert waiting.total("open_trees") == ROOTS
    yield "tree-memory", figures | {"open": bytes_for_each(ROOTS, before)}


WORKS: dict[str, Callable[[Broker, Load], Results]] = {"trees": rates, "tree-memory": memory}
