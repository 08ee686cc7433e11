"""One run: the pipeline, its faults, and the final reads. A seed fixes choices, but not timing."""

import math
import random
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from harness import calls, shares, trees
from harness.batches import Record
from harness.cluster import PREFERRED, Cluster
from harness.peers import REPOSITORY
from harness.processes import Background
from harness.routing import RoutingConnection
from harness.waiting import wait_for

from ..history import Event, History, Recorder
from . import pipeline
from .pipeline import DEAD_LETTERS, OUTCOMES, READS, ROOTS, SPLIT, TOPICS, WIDTH

SETTINGS = shares.BRISK | {"auto.leader.rebalance.enable": "false"}
FAULTS = ("kill one", "kill one for long", "kill all", "pause")


class Run:
    def __init__(self, cluster: Cluster, folder: Path, seed: int) -> None:
        self.cluster, self.folder, self.seed = cluster, folder, seed
        self.random = random.Random(seed)
        folder.mkdir()
        self.history, self.record = History(folder), Recorder(folder, "test")

    def set_up(self, stages: Sequence[tuple[str, str]] = pipeline.STAGES) -> None:
        """Each node leads a partition of each topic."""
        nodes = list(self.cluster.nodes)
        replicas = [nodes[first:] + nodes[:first] for first in range(WIDTH)]
        for topic in TOPICS:
            self.cluster.create_topic(topic, replicas)
        self.cluster.create_topic(OUTCOMES, replicas)
        self.cluster.create_topic(DEAD_LETTERS, 1, shares.TAKES_DEAD_LETTERS)
        tree = {
            trees.STAGES: ",".join(map(":".join, stages)),
            trees.OUTCOME_TOPIC: OUTCOMES,
            trees.TIMEOUT_MS: pipeline.TIMEOUT_SECONDS * 1000,
            # Or on a busy machine the backlog of an outage would only time out.
            trees.MAX_OPEN: 15,
            shares.DELIVERY_LIMIT: pipeline.DELIVERY_LIMIT,
            shares.DEAD_LETTER_TOPIC: DEAD_LETTERS,
        }
        with RoutingConnection(self.cluster) as wire:
            for group, topic in READS.items():
                calls.wait_for_coordinator(wire, group)
                starts = dict.fromkeys(range(WIDTH), 0)
                calls.succeeded(shares.move_cursors(wire, group, topic, starts))
                configs = {shares.LOCK_MS: pipeline.LOCK_SECONDS * 1000}
                wire.configure_group(group, configs | (tree if group == SPLIT else {}))

    @contextmanager
    def workers(self) -> Iterator[None]:
        """They are at work before the block begins, and finish every root after it."""
        command = [sys.executable, "-m", "faults.trees.workers", self.cluster.address]
        path = {"PYTHONPATH": str(REPOSITORY / "compat-tests")}
        with Background([*command, self.folder, self.seed], path) as self._crew:
            self.wait_for_work()
            yield
            self._crew.write("stop\n")
            self._crew.wait_for_lines(1)
            self._wait_until_done()

    def _wait_until_done(self) -> None:
        """However slowly it gains: a root's last delivery takes a fetch of its own."""
        least = math.inf

        def has_gained() -> bool:
            nonlocal least
            with self.cluster.coordinator(SPLIT).connect() as wire:
                lags = [it.lag for it in shares.cursors(wire, SPLIT).values()]
            if gained := len(lags) == WIDTH and min(lags) >= 0 and sum(lags) < least:
                least = sum(lags)
            return gained

        while least:
            self._crew.wait_for("a root to be done", has_gained)

    def wait_for_work(self, records: int = 5) -> None:
        """Until every group has had so many more from each of its partitions."""
        self.history.news()
        left = {(g, f"{t}-{index}"): records for g, t in READS.items() for index in range(WIDTH)}

        def has_worked() -> bool:
            for it in self.history.news():
                if it.kind == "take":
                    left[it.group, it.partition] -= 1
            return max(left.values()) <= 0

        self._crew.wait_for("every worker to get records", has_worked)

    def inflict(self, fault: str) -> None:
        """Leaders then move back, while the workers go on."""
        self.record("fault", value=fault)
        victim = self.random.choice(list(self.cluster))
        if fault == "pause":
            victim.pause()
        else:
            (self.cluster if fault == "kill all" else victim).kill()
        if fault in ("pause", "kill one for long"):
            other = next(node.id for node in self.cluster if node is not victim)
            wait_for("a failover", lambda: victim.id not in self.cluster.listed_brokers(other))
            self.wait_for_work(records=1)
        if victim.is_paused:
            victim.resume()
        self.cluster.start().wait_until_in_sync()
        for topic in TOPICS:
            self.cluster.elect(PREFERRED, topic, range(WIDTH))
        self.wait_for_work()

    def read_everything(self) -> list[Event]:
        for index, root in self._read(ROOTS, WIDTH):
            self.record("stored", partition=f"{ROOTS}-{index}", offset=root.offset)
        for _, letter in self._read(DEAD_LETTERS, 1):
            cause = shares.cause_of_death(letter.headers)
            partition = f"{cause['topic']}-{cause['partition']}"
            self.record("dead letter", partition=partition, offset=int(cause["offset"]))
        boot = time.time() - time.monotonic()
        for _, record in self._read(OUTCOMES, WIDTH):
            notice = trees.Notice.of(record)
            _, topic, partition, offset, _ = notice.attempt.split(":")
            self.record(
                "replayed" if notice.replayed == "true" else "outcome",
                partition=f"{topic}-{partition}",
                offset=int(offset),
                value=notice.attempt,
                verdict=notice.outcome,
                source=notice.failure or "",
                # The broker rounds its clock down.
                time=((record.timestamp or 0) + 1) / 1000 - boot,
            )
        return self.history.whole()

    def _read(self, topic: str, width: int) -> Iterator[tuple[int, Record]]:
        for index in range(width):
            with self.cluster.leader(topic, index).connect() as wire:
                yield from ((index, it) for it in calls.read_records(wire, topic, index))
