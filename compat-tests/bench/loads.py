"""The two loads of the main rows: `klamm bench`, and Kafka's own perf tools."""

import json
import os
import random
import resource
import string
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from harness import peers

from .machine import settle
from .probes import Figures, Load, cpu_seconds

EVENT_BYTES = 100
POOL_BYTES = 4 << 20


@dataclass(frozen=True)
class Shape:
    """What a producer sends, always idempotent and with acks=all."""

    records: int = 500_000
    partitions: int = 12
    batch_bytes: int = 16 << 10
    is_keyed: bool = False
    # With a codec the values are JSON events, and else random capital letters.
    codec: str | None = None
    # So many connections each send one record, and wait for its answer.
    connections: int | None = None

    @property
    def record_bytes(self) -> int:
        return EVENT_BYTES if self.codec else 1024


class Generator(Protocol):
    """Its works return the seconds that the tool itself reports."""

    name: str

    def can_send(self, shape: Shape) -> bool: ...
    def produce(self, server: str, topic: str, shape: Shape) -> float: ...
    def consume(self, server: str, topic: str, records: int) -> float: ...
    def cpu_seconds(self) -> float: ...


def bench_command(server: str, *words: object) -> list[str]:
    return [str(word) for word in (peers.klamm_binary(), "bench", *words, "-b", server, "--json")]


def klamm_bench(server: str, *words: object) -> Any:
    return json.loads(subprocess.check_output(bench_command(server, *words)))


@dataclass
class KlammBench:
    events: Path
    name: str = "bench"

    def can_send(self, _: Shape) -> bool:
        return True

    def produce(self, server: str, topic: str, shape: Shape) -> float:
        options: list[object] = ["-n", shape.records, "--batch-size", shape.batch_bytes]
        options += ["--keyed"] if shape.is_keyed else []
        # Java's limit, which leaves room for one.
        options += ["--request-size", 1 << 20] if shape.batch_bytes > Shape.batch_bytes else []
        options += ["-z", shape.codec, "--values", self.events] if shape.codec else []
        if shape.connections:
            options += ["--connections", shape.connections, "--request-size", 1, "--in-flight", 1]
        report = klamm_bench(server, "produce", topic, *options)
        assert report["bytes"] == shape.records * shape.record_bytes, report
        return float(report["seconds"])

    def consume(self, server: str, topic: str, records: int) -> float:
        report = klamm_bench(server, "consume", topic)
        assert report["records"] == records, report
        return float(report["seconds"])

    def cpu_seconds(self) -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return children.ru_utime + children.ru_stime


@dataclass
class PerfTools:
    jvm: Load
    events: Path
    # Making up each value, as the tool does without a file, would be most of its work.
    letters: Path
    name: str = "tools"

    def can_send(self, shape: Shape) -> bool:
        """It has one producer."""
        return shape.connections is None

    def produce(self, server: str, topic: str, shape: Shape) -> float:
        options: list[object] = ["--num-records", shape.records, "--throughput", -1]
        options += ["--payload-file", self.events if shape.codec else self.letters]
        if shape.is_keyed:
            options += ["--key-distribution", "range", "--record-key-range", shape.records]
        options += ["--command-property", f"batch.size={shape.batch_bytes}"]
        options += [f"compression.type={shape.codec or 'none'}"]
        options += ["linger.ms=20"] if shape.batch_bytes > Shape.batch_bytes else []
        return self._run("produce", server, topic, shape.records, options)

    def consume(self, server: str, topic: str, records: int) -> float:
        options = ["--num-records", records, "--group", f"reader-{random.getrandbits(64)}"]
        return self._run("consume", server, topic, records, options)

    def _run(
        self, work: str, server: str, topic: str, records: int, options: Sequence[object]
    ) -> float:
        report = self.jvm.run(work, "--bootstrap-server", server, "--topic", topic, *options)
        assert report["records"] == records, report
        return report["seconds"]

    def cpu_seconds(self) -> float:
        return cpu_seconds(self.jvm.pid)


def _event(chance: random.Random) -> str:
    action = chance.choice(["view", "click", "add-to-cart", "checkout", "search"])
    fields = f'"at":{1_790_000_000_000 + chance.randrange(10**7)},"user":{chance.randrange(10**6)}'
    start = f'{{{fields},"action":"{action}","page":"/items/{chance.randrange(5000)}","id":"'
    return start + chance.randbytes(EVENT_BYTES).hex()[: EVENT_BYTES - len(start) - 2] + '"}'


@contextmanager
def generators(folder: Path) -> Iterator[list[Generator]]:
    chance, events, letters = random.Random(1), folder / "events", folder / "letters"
    events.write_text("\n".join(_event(chance) for _ in range(POOL_BYTES // EVENT_BYTES)))
    lines = (chance.choices(string.ascii_uppercase, k=1024) for _ in range(POOL_BYTES // 1024))
    letters.write_text("\n".join(map("".join, lines)))
    with Load("PerfTools.java") as jvm:
        yield [KlammBench(events), PerfTools(jvm, events, letters)]


def measure(
    pids: Sequence[int], generator: Generator, shape: Shape, work: Callable[[], float]
) -> Figures:
    settle()
    brokers, client = sum(map(cpu_seconds, pids)), generator.cpu_seconds()
    seconds = work()
    client = generator.cpu_seconds() - client
    # What a broker still has to do for these bytes once the client is done counts too.
    os.sync()
    gigabytes = shape.records * shape.record_bytes / 1e9
    return {
        "throughput": 1000 * gigabytes / seconds,
        "cpu": (sum(map(cpu_seconds, pids)) - brokers) / gigabytes,
        "client_cpu": client / gigabytes,
    }
