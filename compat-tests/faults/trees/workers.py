"""Keeps two workers alive for each partition of each group, and one that writes roots.

Arguments: BOOTSTRAP HISTORY_FOLDER SEED. A line on standard input stops the roots. Each worker is
a process, which speaks the protocol itself because the checker must know when each request left.
"""

import itertools
import multiprocessing
import os
import random
import select
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from harness import calls, shares
from harness.batches import Record, build_batch
from harness.codec import Message, definitions
from harness.trees import attempt_of, attempts_in, derived
from harness.wire import Connection

from ..history import Recorder
from .pipeline import AUDIT, JOIN, JOINED, LOCK_SECONDS, PARTS, POISON, READS, ROOTS, SPLIT, WIDTH

PATIENCE_SECONDS = 2
# An unknown topic, no leader or another one, a timeout, and too few replicas, before and after.
RETRIABLE = {3, 5, 6, 7, 19, 20}
VERDICTS = {"accept": shares.ACCEPT, "release": shares.RELEASE, "reject": shares.REJECT}

# By partition, in memory that all the processes share.
_last_roots_taken = multiprocessing.RawArray("q", WIDTH)


class Taken(NamedTuple):
    hold: str
    offset: int
    value: bytes
    attempts: list[str]


class Client:
    def __init__(self, name: str, bootstrap: str, folder: Path, seed: str) -> None:
        self.name, self.bootstrap = name, bootstrap
        self.record = Recorder(folder, name)
        self.random = random.Random(f"{seed} {name}")
        self._producer_id = -1
        self._sequences = [0] * WIDTH
        self._leaders: dict[int, Connection] = {}

    def connect_to_leader(self, topic: str, index: int) -> Connection:
        host, port = self.random.choice(self.bootstrap.split(",")).split(":")
        with Connection(host, int(port), PATIENCE_SECONDS) as wire:
            known = wire.call("Metadata", 12, topics=[{"name": topic}])
        leaders = [p.leader_id for p in known.topics[0].partitions if p.partition_index == index]
        for node in known.brokers:
            if node.node_id in leaders:
                return Connection(node.host, node.port, PATIENCE_SECONDS)
        raise ConnectionError(f"{topic}-{index} has no leader")

    def produce(self, topic: str, index: int, records: Sequence[Record | bytes]) -> int:
        """As an idempotent producer of one topic. It may repeat a batch that needs no repeating."""
        offset = self._insist(topic, index, records)
        if self.random.random() < 0.15:
            self.record("repeated")
            assert self._insist(topic, index, records) == offset
        self._sequences[index] += len(records)
        return offset

    def _insist(self, topic: str, index: int, records: Sequence[Record | bytes]) -> int:
        while True:
            with suppress(OSError):
                if result := self._send(topic, index, records):
                    if result.error_code not in RETRIABLE:
                        return int(calls.succeeded(result).base_offset)
                    self.record("error", value=f"Produce {result.error_code}")
            if wire := self._leaders.pop(index, None):
                wire.close()
            time.sleep(0.1)

    def _send(self, topic: str, index: int, records: Sequence[Record | bytes]) -> Message | None:
        wire = self._leaders.get(index) or self.connect_to_leader(topic, index)
        self._leaders[index] = wire
        if self._producer_id < 0:
            reply = wire.call("InitProducerId", 4, transactional_id=None, transaction_timeout_ms=1)
            if reply.error_code:
                return None
            self._producer_id = reply.producer_id
        identity = {"producer_id": self._producer_id, "producer_epoch": 0}
        batch = build_batch(
            records, "none", payload=None, base_sequence=self._sequences[index], **identity
        )
        return calls.produce_raw(wire, topic, batch, index)

    def write_roots(self) -> None:
        """No faster than they are taken, so that a busy machine builds up no backlog."""
        ends, batches = [0] * WIDTH, itertools.count()
        while True:
            index = self.random.randrange(WIDTH)
            if ends[index] - _last_roots_taken[index] < 6:
                values = [POISON if next(batches) % 20 == 0 else b"root", b"root", b"root"]
                ends[index] = self.produce(ROOTS, index, values) + len(values)
            time.sleep(0.05)

    def work(self, group: str, index: int) -> None:
        while True:
            with suppress(OSError), self.connect_to_leader(READS[group], index) as wire:
                Session(self, shares.Sharer(wire, group, READS[group]), index).run()
            time.sleep(0.1)


class Session:
    """Any error ends it, as it does for a real client."""

    _numbers = itertools.count()

    def __init__(self, client: Client, sharer: shares.Sharer, index: int) -> None:
        self.client, self.sharer, self.index = client, sharer, index
        self.record, self.random, self.group = client.record, client.random, sharer.group

    def run(self) -> None:
        while True:
            if not (held := self._fetch(wait_ms=500)):
                continue
            self._risk_death()
            # A root that is acknowledged too early shows only while its descendants take time.
            time.sleep(self.random.uniform(0, 0.15))
            if self.random.random() < 0.01:
                self.record("stalled")
                time.sleep(1.2 * LOCK_SECONDS)
            if self.group == SPLIT:
                counts = (self.random.randint(it.value == POISON, 3) for it in held)
                parents = [[it] for it, n in zip(held, counts, strict=True) for _ in range(n)]
                self._derive(PARTS, parents)
            elif self.group == JOIN:
                held += self._fetch(wait_ms=0)
                mixed = self.random.sample(held, len(held))
                self._derive(JOINED, [mixed[at : at + 2] for at in range(0, len(mixed), 2)])
            self._settle(held)

    def _risk_death(self) -> None:
        if self.random.random() < 0.02:
            self.record("died")
            os.kill(os.getpid(), signal.SIGKILL)

    def _fetch(self, wait_ms: int) -> list[Taken]:
        asked, topic, held = time.monotonic(), READS[self.group], []
        reply = self.sharer.fetch(partition=self.index, max_wait_ms=wait_ms)
        if reply.error_code or any(it.error_code for it in shares.partition_results(reply)):
            raise ConnectionError("the session or the leader has gone")
        for it in shares.deliveries(reply):
            assert it.record and it.record.value, it
            attempts = attempts_in(it.record) or [attempt_of(SPLIT, ROOTS, it)]
            hold = f"{self.client.name}:{next(self._numbers)}"
            where = {"group": self.group, "partition": f"{topic}-{self.index}", "offset": it.offset}
            self.record("take", transaction=hold, time=asked, value=" ".join(attempts), **where)
            if self.group == SPLIT:
                _last_roots_taken[self.index] = max(_last_roots_taken[self.index], it.offset)
            held.append(Taken(hold, it.offset, it.record.value, attempts))
        return held

    def _derive(self, topic: str, families: Sequence[Sequence[Taken]]) -> None:
        """A record for each list of parents, in two batches, so that a death may come between."""
        half = len(families) // 2
        for some in filter(None, [families[:half], families[half:]]):
            # Two parts of one root make a record that has the same header twice.
            anchors = [[attempt for it in parents for attempt in it.attempts] for parents in some]
            records = [derived(p[0].value, *own) for p, own in zip(some, anchors, strict=True)]
            index = self.random.randrange(WIDTH)
            base = self.client.produce(topic, index, records)
            for offset, (parents, own) in enumerate(zip(some, anchors, strict=True), base):
                about = {"source": " ".join(it.hold for it in parents), "value": " ".join(own)}
                self.record("ack", partition=f"{topic}-{index}", offset=offset, **about)
            self._risk_death()

    def _settle(self, held: Sequence[Taken]) -> None:
        acks: list[shares.Ack] = []
        for it in sorted(held, key=lambda it: it.offset):
            verdict = self.random.choices(list(VERDICTS), [96.5, 3, 0.5])[0]
            verdict = "reject" if (self.group, it.value) == (AUDIT, POISON) else verdict
            self.record("settling", transaction=it.hold, verdict=verdict)
            acks.append((it.offset, it.offset, VERDICTS[verdict]))
        error = self.sharer.acknowledge(*acks, partition=self.index)
        if error == shares.INVALID_RECORD_STATE:
            for it in held:
                self.record("refused", transaction=it.hold)
        elif error:
            raise ConnectionError("the session or the leader has gone")


def main() -> None:
    bootstrap, folder, seed = sys.argv[1:]
    # Forks start at once, and with the messages' definitions already read.
    definitions()
    lives = itertools.count()

    def live(name: str, group: str | None, index: int) -> None:
        client = Client(name, bootstrap, Path(folder), seed)
        client.work(group, index) if group else client.write_roots()

    def start(group: str | None = None, index: int = 0) -> multiprocessing.process.BaseProcess:
        life = partial(live, f"{group or 'origin'}-{next(lives)}", group, index)
        (process := multiprocessing.get_context("fork").Process(target=life, daemon=True)).start()
        return process

    places = [(group, index) for group in READS for index in range(WIDTH)] * 2
    workers, origin = [start(*place) for place in places], start()
    while True:
        if select.select([sys.stdin], [], [], 0.05)[0]:
            if not sys.stdin.readline():
                return
            origin.kill()
            origin.join()
            print("stopped", flush=True)
        if {it.exitcode for it in [origin, *workers]} - {None, -signal.SIGKILL}:
            sys.exit("a worker has failed")
        for number, place in enumerate(places):
            if workers[number].exitcode == -signal.SIGKILL:
                workers[number] = start(*place)


if __name__ == "__main__":
    main()
