"""One run: a cluster, its clients, and the final reads. A script supplies the faults."""

import hashlib
import math
import subprocess
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

from harness import calls, shares
from harness.broker import Kind
from harness.cluster import Cluster
from harness.codec import Message
from harness.replicas import stored_batches
from harness.waiting import WaitedInVainError, wait_for

from . import checker, history, share_checker, workload
from .checker import Sign
from .network import Network

SETTINGS = {
    "min.insync.replicas": 2,
    "auto.create.topics.enable": "false",
    # Klamm's default, so that a fault of a few seconds moves leaders in Kafka too.
    "broker.session.timeout.ms": 2000,
    "replica.lag.time.max.ms": 3000,
    "leader.imbalance.check.interval.seconds": 10,
    **shares.BRISK,
    "group.share.heartbeat.interval.ms": 1000,
}
KAFKA_SETTINGS = {"broker.heartbeat.interval.ms": 300, "replica.socket.timeout.ms": 3000}
PATIENCE_SECONDS = 90


class Trial:
    """Three voters, and a fourth broker that gives reassignments somewhere to go."""

    def __init__(self, kind: Kind, folder: Path, seed: int) -> None:
        self.folder, self.seed = folder, seed
        self.network = Network()
        self.all_work = workload.all_work(kind)
        self._share_groups = workload.share_groups(kind)
        settings = SETTINGS | (KAFKA_SETTINGS if kind == "kafka" else {})
        self.cluster = Cluster(
            kind, folder / "nodes", settings, brokers=1, place=self.network.place
        )
        self._events = folder / "history"
        self._events.mkdir()
        self.history = history.History(self._events)
        self.record = history.Recorder(self._events, "test")
        self._clients: dict[str, subprocess.Popen[bytes]] = {}

    def set_up(self, min_in_sync: int = 2) -> None:
        """Each node starts as the leader of something."""
        self.cluster.start()
        for shift, topic in enumerate([*workload.TOPICS, workload.COPIES]):
            configs: dict[str, object] = {
                "min.insync.replicas": min_in_sync,
                "segment.bytes": 1 << 20,
            }
            if self.cluster.kind == "klamm" and topic in workload.TOPICS:
                configs["klamm.durability"] = topic
            firsts = range(shift, shift + workload.WIDTH)
            replicas = [[(first + step) % 4 + 1 for step in range(3)] for first in firsts]
            self.cluster.create_topic(topic, replicas, configs)
        self.cluster.create_topic(workload.DEAD_LETTERS, 2, shares.TAKES_DEAD_LETTERS)

    def _subscribe(self, group: str) -> None:
        kind = group if self.cluster.kind == "klamm" else ""
        configs = {
            "share.auto.offset.reset": "earliest",
            "share.isolation.level": "read_committed",
            shares.LOCK_MS: share_checker.LOCK_SECONDS * 1000,
            shares.DELIVERY_LIMIT: share_checker.DELIVERY_LIMIT,
            shares.DEAD_LETTER_TOPIC: workload.DEAD_LETTERS,
            shares.COPIES_RECORDS: "true",
        }
        configs |= {shares.TYPE: kind, "klamm.key.max.in.flight": 1} if kind else {}
        for node in self.cluster:
            with node.connect() as wire:
                calls.configure_group(wire, group, configs)
        for partition in workload.PARTITIONS:
            self.record("subscribed", group=group, partition=partition, value=kind)

    @contextmanager
    def clients(self, only: str | None = None) -> Iterator[None]:
        """They are at work before the block begins."""
        commands = workload.commands(
            self.cluster.kind, self.cluster.address, self._events, self.seed
        )
        for name in [only] if only else commands:
            if name in self._share_groups:
                self._subscribe(name)
            with (self.folder / f"{name}.log").open("ab") as log:
                self._clients[name] = subprocess.Popen(
                    commands[name], stdin=subprocess.PIPE, stdout=log, stderr=log
                )
        try:
            self.wait_for_work([sign for sign in self.all_work if only in (None, sign[0])])
            yield
            self._stop_clients()
        finally:
            for client in self._clients.values():
                client.kill()

    def _stop_clients(self) -> None:
        """The share consumers first finish all that was written."""
        groups = [name for name in self._clients if name in self._share_groups]
        self._stop([name for name in self._clients if name not in groups])
        for group in groups:
            self._wait_until_finished(group)
        self._stop(groups)

    def _stop(self, names: list[str]) -> None:
        for name in names:
            stdin = self._clients[name].stdin
            assert stdin
            stdin.close()
        for name in names:
            if status := self._clients[name].wait(PATIENCE_SECONDS):
                self.record("failed", value=f"{name} exited with status {status}")

    def _wait_until_finished(self, group: str) -> None:
        """However slowly it gains: a record's last delivery takes a fetch of its own."""
        least = math.inf

        def has_gained() -> bool:
            nonlocal least
            with self.cluster.coordinator(group).connect() as wire:
                lags = [cursor.lag for cursor in shares.cursors(wire, group).values()]
            if len(lags) < len(workload.PARTITIONS) or min(lags) < 0 or sum(lags) >= least:
                return False
            least = sum(lags)
            return True

        while least:
            wait_for(f"{group} to lag by less than {least}", has_gained, PATIENCE_SECONDS, 0.2)
            time.sleep(0.1)

    def wait_for_work(self, wanted: Collection[Sign]) -> None:
        """Waits until each of these has happened anew."""
        missing, since = set(wanted), time.monotonic()

        def is_done() -> bool:
            self._expect_no_exits()
            missing.difference_update(
                checker.signs(e for e in self.history.news() if e.time > since)
            )
            return not missing

        try:
            wait_for("work", is_done, PATIENCE_SECONDS)
        except WaitedInVainError:
            raise TimeoutError(f"for {PATIENCE_SECONDS} s there was no {sorted(missing)}") from None

    def _expect_no_exits(self) -> None:
        nodes = {f"node {node.id}": node.process for node in self.cluster if node.process}
        for name, process in (nodes | self._clients).items():
            if (status := process.poll()) is not None:
                raise RuntimeError(f"{name} exited by itself, with status {status}")

    def settle(self) -> None:
        """Waits until every partition, and the quorum, has all its members back."""
        self.cluster.wait_until_in_sync(PATIENCE_SECONDS)
        self.cluster.wait_for_voters({1, 2, 3})

    def read_everything(self) -> None:
        self.network.heal()
        self.cluster.start()
        wait_for("reassignments to end", lambda: not self.cluster.reassignments())
        self.settle()
        for group, names in workload.GROUPS.items():
            self._read_commits(group, names)
        self._read_records("stored", "read_uncommitted")
        self._read_records("visible", "read_committed")
        self._read_dead_letters()
        self._read_replicas()

    def _read_dead_letters(self) -> None:
        for index in range(2):
            with self.cluster.leader(workload.DEAD_LETTERS, index).connect() as wire:
                letters = calls.read_records(wire, workload.DEAD_LETTERS, index)
            for letter in letters:
                cause = shares.cause_of_death(letter.headers)
                self.record(
                    "dead letter",
                    group=cause["group"],
                    partition=f"{cause['topic']}-{cause['partition']}",
                    offset=int(cause["offset"]),
                    deliveries=int(cause["delivery.count"]),
                    value=(letter.value or b"").decode(),
                )

    def _consumer(self, settings: dict[str, Any]) -> Consumer:
        usual = {"enable.auto.commit": False, "fetch.wait.max.ms": 10}
        return Consumer({"bootstrap.servers": self.cluster.address} | usual | settings)

    def _read_commits(self, group: str, names: list[str]) -> None:
        with self._consumer({"group.id": group}) as consumer:
            asked = [TopicPartition(*workload.split(name)) for name in names]
            for it in consumer.committed(asked, PATIENCE_SECONDS):
                assert not it.error, it
                partition, offset = f"{it.topic}-{it.partition}", max(it.offset, -1)
                self.record("fetched", client=group, partition=partition, offset=offset)

    def _read_records(self, kind: history.Kind, isolation: str) -> None:
        """Reads up to the high watermarks, so it outwaits any open transaction."""
        written = (*workload.TOPICS, workload.COPIES)
        ends = {key: self._end(*key) for key in self.cluster.partitions() if key[0] in written}
        settings = {"group.id": "final", "enable.partition.eof": True, "isolation.level": isolation}
        with self._consumer(settings) as consumer:
            consumer.assign([TopicPartition(*key, OFFSET_BEGINNING) for key in ends])
            while ends:
                message: Any = consumer.poll(PATIENCE_SECONDS)
                if message is None:
                    self.record("failed", value=f"{isolation} did not reach {ends}")
                    return
                key, offset = (message.topic(), message.partition()), message.offset()
                if not (error := message.error()):
                    value = message.value().decode()
                    self.record(kind, partition=f"{key[0]}-{key[1]}", offset=offset, value=value)
                elif error.code() != KafkaError._PARTITION_EOF:
                    self.record("error", value=str(error))
                elif key in ends and offset >= ends[key]:
                    del ends[key]

    def _end(self, topic: str, index: int) -> int:
        def answer() -> Any:
            with self.cluster.leader(topic, index).connect() as wire:
                (result,) = calls.list_offsets(wire, topic, [index], calls.LATEST)
            return None if result.error_code else result

        return int(wait_for(f"the end of {topic}-{index}", answer).offset)

    def _read_replicas(self) -> None:
        """Below the high watermark, replicas in sync hold the same bytes."""
        partitions = self.cluster.partitions()
        ends = {key: self._end(*key) for key in partitions}
        with self.cluster.connect() as wire:
            topics = {name: calls.describe_topic(wire, name) for name, _ in partitions}
        self.cluster.kill()
        for (topic, index), end in ends.items():
            name, copies = f"{topic}-{index}", {}
            for node in partitions[topic, index].replicas:
                stored = stored_batches(self.cluster[node], topics[topic], index)
                copies[node] = [batch for batch in stored if batch.base_offset < end]
                if end and not copies[node]:
                    self.record("failed", value=f"node {node} has no file of {name}")
            for node, pieces in _comparable(copies, topics[topic].is_internal).items():
                digest = f"{len(pieces)} pieces, {hashlib.sha256(b''.join(pieces)).hexdigest()}"
                self.record("replica", client=f"node {node}", partition=name, value=digest)


def _comparable(copies: dict[int, list[Message]], is_compacted: bool) -> dict[int, list[bytes]]:
    """Each replica compacts when it likes, so then only the records that all still have count."""
    if not is_compacted:
        return {node: [batch.raw for batch in batches] for node, batches in copies.items()}
    records = {
        node: {it.offset: repr(it).encode() for batch in batches for it in batch.records}
        for node, batches in copies.items()
    }
    shared = sorted(set.intersection(*map(set, records.values())))
    return {node: [own[offset] for offset in shared] for node, own in records.items()}
