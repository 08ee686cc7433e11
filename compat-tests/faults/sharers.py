"""The consumers of one share group, in a process that works until its standard input ends.

Arguments: GROUP BOOTSTRAP HISTORY_FOLDER SEED. Most speak the protocol themselves, because the
checker must know when each request left and in which session, and no client tells.
"""

import itertools
import random
import sys
import threading
import time
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import UUID

from confluent_kafka import AcknowledgeType, KafkaException, ShareConsumer

from harness import shares
from harness.codec import Message
from harness.wire import Connection

from .history import Recorder
from .share_checker import LOCK_SECONDS
from .workload import SHARED, TOPICS

MEMBERS = 3
TIMEOUT_SECONDS = 1.5
VERDICTS = {"accept": shares.ACCEPT, "release": shares.RELEASE, "reject": shares.REJECT}


class Worker:
    def __init__(self, name: str, group: str, bootstrap: str, folder: Path, seed: str) -> None:
        self.name, self.group, self.bootstrap = name, group, bootstrap
        self.record = Recorder(folder, name)
        self.random = random.Random(f"{seed} {name}")
        self._numbers = itertools.count()

    def unique(self) -> str:
        return f"{self.name}:{next(self._numbers)}"

    def take(self, hold: str, partition: str, offset: int, value: bytes) -> str:
        """Gives the verdict. One record in a hundred is poison, which nobody accepts."""
        verdict = self.random.choices(list(VERDICTS), [96, 3, 1])[0]
        verdict = "release" if zlib.crc32(value) % 100 == 0 else verdict
        where = {"group": self.group, "partition": partition, "offset": offset}
        self.record("take", transaction=hold, value=value.decode(), verdict=verdict, **where)
        return verdict


class Life:
    """One member, from its join until it leaves or dies. Any trouble with a node ends the session
    there, as it does for a real client."""

    def __init__(self, worker: Worker) -> None:
        self.worker, self.id = worker, worker.unique()
        self.member_epoch = 0
        self.addresses: dict[int, tuple[str, int]] = {}
        self.topics: dict[UUID, str] = {}
        self.led: dict[int, list[tuple[UUID, int]]] = {}
        self.sessions: dict[int, tuple[Connection, int]] = {}

    def run(self, stopping: threading.Event) -> None:
        pick = self.worker.random
        end, next_heartbeat = time.monotonic() + pick.uniform(3, 12), 0.0
        stalls = [pick.choice([0.3, 0.3, 1.2]) * LOCK_SECONDS]
        while time.monotonic() < end and not stopping.wait(0.05):
            if time.monotonic() > next_heartbeat:
                self._look_around()
                next_heartbeat = time.monotonic() + 1
            for node in self.led:
                self._work(node, stalls)
        if not stopping.is_set() and pick.random() < 0.6:
            for node in list(self.sessions):
                self._fetch(node)
            self.worker.record("died")
        else:
            for node in list(self.sessions):
                self._call(node, "ShareAcknowledge", share_session_epoch=shares.CLOSE)
            self.member_epoch = -1
            self._look_around()
        for wire, _ in self.sessions.values():
            wire.close()

    def _look_around(self) -> None:
        """Finds the leaders, and sends a heartbeat."""
        host, port = self.worker.random.choice(self.worker.bootstrap.split(",")).split(":")
        with suppress(OSError), Connection(host, int(port), TIMEOUT_SECONDS) as wire:
            known = wire.call("Metadata", 12, topics=[{"name": it} for it in TOPICS])
            self.addresses |= {it.node_id: (it.host, it.port) for it in known.brokers}
            self.topics |= {it.topic_id: it.name for it in known.topics}
            self.led = {it.node_id: [] for it in known.brokers}
            for topic in known.topics:
                for it in topic.partitions:
                    self.led.get(it.leader_id, []).append((topic.topic_id, it.partition_index))
            found = wire.call("FindCoordinator", 3, key=self.worker.group)
            if not found.error_code:
                self._heartbeat(found.host, found.port)

    def _heartbeat(self, host: str, port: int) -> None:
        with Connection(host, port, TIMEOUT_SECONDS) as wire:
            group, epoch = self.worker.group, self.member_epoch
            reply = shares.heartbeat(wire, group, self.id, epoch, subscribed_topic_names=TOPICS)
            self.member_epoch = reply.member_epoch

    def _call(self, node: int, api: str, **fields: Any) -> Message | None:
        wire, epoch = self.sessions.pop(node, (None, shares.OPEN))
        session = {"group_id": self.worker.group, "member_id": self.id}
        with suppress(OSError):
            wire = wire or Connection(*self.addresses[node], TIMEOUT_SECONDS)
            reply = wire.call(api, 2, **session | {"share_session_epoch": epoch} | fields)
            if not reply.error_code:
                self.sessions[node] = wire, epoch + 1
                return reply
        if wire:
            wire.close()
        return None

    def _fetch(self, node: int) -> tuple[str, dict[tuple[UUID, int], list[shares.Ack]]]:
        """Gives the name of this hold, and the verdicts on what it covers."""
        hold, began = self.worker.unique(), time.monotonic()
        topics = _by_topic({key: [] for key in self.led.get(node, [])})
        limits = {"max_wait_ms": 10, "min_bytes": 1, "max_records": 500, "batch_size": 500}
        reply = self._call(node, "ShareFetch", topics=topics, **limits)
        acks: dict[tuple[UUID, int], list[shares.Ack]] = {}
        for topic in reply.responses if reply else []:
            for it in shares.deliveries(Message(responses=[topic])):
                verdict = shares.GAP
                # Kafka hands out transactions' markers too, whose keys start with a version.
                if it.record and it.record.value and not (it.record.key or b"").startswith(b"\0"):
                    partition = f"{self.topics[topic.topic_id]}-{it.partition}"
                    verdict = VERDICTS[
                        self.worker.take(hold, partition, it.offset, it.record.value)
                    ]
                ack = (it.offset, it.offset, verdict)
                acks.setdefault((topic.topic_id, it.partition), []).append(ack)
        if acks:
            self.worker.record("asked", transaction=hold, source=f"node {node}", time=began)
        return hold, acks

    def _work(self, node: int, stalls: list[float]) -> None:
        """It may stall, for seconds that it takes off the list."""
        if not self.led[node]:
            return
        hold, acks = self._fetch(node)
        if not acks:
            return
        if stalls and self.worker.random.random() < 0.05:
            self.worker.record("stalled")
            time.sleep(stalls.pop())
        self.worker.record("settling", transaction=hold)
        reply = self._call(node, "ShareAcknowledge", topics=_by_topic(acks))
        for topic in reply.responses if reply else []:
            for it in topic.partitions:
                partition = f"{self.topics[topic.topic_id]}-{it.partition_index}"
                about = {"client": self.worker.group, "transaction": hold, "partition": partition}
                if it.error_code == 0:
                    self.worker.record("settled", **about)
                elif it.error_code == shares.INVALID_RECORD_STATE:
                    self.worker.record("refused", **about)


def _by_topic(acks: dict[tuple[UUID, int], list[shares.Ack]]) -> Sequence[dict[str, Any]]:
    topics: dict[UUID, list[dict[str, Any]]] = {}
    for (topic_id, index), own in acks.items():
        topics.setdefault(topic_id, []).append(shares.acknowledged(index, own))
    return [{"topic_id": it, "partitions": partitions} for it, partitions in topics.items()]


def live_and_die(worker: Worker, stopping: threading.Event) -> None:
    while not stopping.is_set():
        Life(worker).run(stopping)


def use_librdkafka(worker: Worker, stopping: threading.Event) -> None:
    settings = {
        "bootstrap.servers": worker.bootstrap,
        "group.id": worker.group,
        "share.acknowledgement.mode": "explicit",
        "socket.timeout.ms": 3000,
        "socket.connection.setup.timeout.ms": 2000,
        "topic.metadata.refresh.interval.ms": 1000,
        "metadata.max.age.ms": 300_000,
    }
    with ShareConsumer(settings) as consumer:
        consumer.subscribe(list(TOPICS))
        # Its fetches wait at the broker, and would leave the others nothing.
        while not stopping.wait(0.2):
            try:
                hold = worker.unique()
                messages: Any = consumer.poll(0.1)
                for it in messages:
                    partition = f"{it.topic()}-{it.partition()}"
                    verdict = worker.take(hold, partition, it.offset(), it.value())
                    consumer.acknowledge(it, AcknowledgeType[verdict.upper()])
                worker.record("settling", transaction=hold)
                consumer.commit_sync(3)
            except KafkaException as failure:
                worker.record("error", value=str(failure))


def main() -> None:
    group, bootstrap, folder, seed = sys.argv[1:]
    stopping = threading.Event()
    roles: dict[str, Callable[[Worker, threading.Event], None]] = {
        f"{group}-{number}": live_and_die for number in range(MEMBERS)
    }
    roles |= {f"{group}-librdkafka": use_librdkafka} if group == SHARED else {}

    def watch() -> None:
        sys.stdin.read()
        stopping.set()

    def play(name: str) -> None:
        try:
            roles[name](Worker(name, group, bootstrap, Path(folder), seed), stopping)
        finally:
            stopping.set()

    threading.Thread(target=watch, daemon=True).start()
    with ThreadPoolExecutor(len(roles)) as pool:
        list(pool.map(play, roles))


if __name__ == "__main__":
    main()
