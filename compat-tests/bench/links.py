"""One Kafka's compressed topic, copied by a link into Klamm and by MirrorMaker 2 into Kafka.

All of it runs in a child with network namespaces of its own, so that packets can be delayed.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from faults.network import Network, in_new_namespaces
from harness import calls
from harness.admin import Admin
from harness.batches import parse_batches
from harness.broker import Broker, Kind, free_port
from harness.mirror_maker import for_each, start_mirror_maker
from harness.waiting import wait_for
from harness.wire import Connection

from .long_line import FAR_END, long_line
from .probes import KAFKA_JVM, Figures, Load, cpu_seconds

WORKS = ("link", "link-far")
TOPIC, PARTITIONS, RECORDS = "events", 16, 4_000_000
ROUND_TRIP_SECONDS = 0.1
PATIENCE_SECONDS = 180
# The kernel then grows a buffer as the line needs, where Kafka's default fixes it at 100 KiB.
GROWING_BUFFERS = {"socket.send.buffer.bytes": -1, "socket.receive.buffer.bytes": -1}

MIRROR_MAKER_JVM = ("-Xms2G", "-Xmx2G", "-XX:+UseParallelGC", "-XX:+AlwaysPreTouch")
MIRROR_MAKER = {
    "topics": TOPIC,
    # As many connections as a link has. More tasks only share the same cores.
    "tasks.max": 4,
    # It is spared nearly all but the records. By default it notes every hundredth offset.
    "offset.lag.max": 1_000_000,
    "emit.heartbeats.enabled": "false",
    "sync.topic.acls.enabled": "false",
    **for_each(
        ["source.consumer"],
        {
            "receive.buffer.bytes": -1,
            "max.partition.fetch.bytes": 8 << 20,
            "max.poll.records": 2000,
        },
    ),
    **for_each(
        ["target.producer"],
        {
            "compression.type": "lz4",
            "batch.size": 512 << 10,
            "linger.ms": 100,
            "send.buffer.bytes": -1,
        },
    ),
}


@dataclass
class Source:
    """`addresses` are by work, and the rest is what a copy must have."""

    addresses: dict[str, str]
    stored_bytes: int
    ends: list[int]
    digest: dict[str, float]


@dataclass
class Copy:
    """`copier` is the process that fetches: MirrorMaker, or the target itself."""

    target: Broker
    topic: str
    copier: int


def ends(wire: Connection, topic: str) -> list[int]:
    found = calls.list_offsets(wire, topic, range(PARTITIONS), calls.LATEST)
    return [0 if it.error_code else it.offset for it in found]


def round_trip_seconds(port: int) -> float:
    with Connection(FAR_END, port) as wire:
        began = time.perf_counter()
        wire.call("ApiVersions", 0)
        return time.perf_counter() - began


@contextmanager
def filled_source(folder: Path, events: Load) -> Iterator[Source]:
    """It has one listener behind a veth pair, and one behind the long line."""
    broker = Broker("kafka", folder, GROWING_BUFFERS, jvm_options=KAFKA_JVM, **Network().place(1))
    far_port = free_port()
    broker.settings |= {
        "listeners": f"{broker.settings['listeners']},FAR://0.0.0.0:{far_port}",
        "advertised.listeners": f"{broker.listeners('broker')},FAR://{FAR_END}:{far_port}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,FAR:PLAINTEXT",
    }
    with broker, long_line(broker.pid, ROUND_TRIP_SECONDS), broker.connect() as wire:
        calls.create_topic(wire, TOPIC, PARTITIONS)
        written = events.run("fill", broker.address, TOPIC, RECORDS)["bytes"]
        stored = sum(file.stat().st_size for file in broker.data.glob(f"{TOPIC}-*/*.log"))
        round_trip = min(round_trip_seconds(far_port) for _ in range(3))
        assert round_trip >= ROUND_TRIP_SECONDS, round_trip
        print(
            f"the source has {written / 1e6:,.0f} MB of values in {stored / 1e6:,.0f} MB,",
            f"and its far listener answers in {round_trip * 1000:.0f} ms",
            file=sys.stderr,
        )
        addresses = {"link": broker.address, "link-far": f"{FAR_END}:{far_port}"}
        digest = events.run("digest", broker.address, TOPIC, RECORDS)
        yield Source(addresses, stored, ends(wire, TOPIC), digest)


@contextmanager
def by_link(folder: Path, address: str) -> Iterator[Copy]:
    with Broker("klamm", folder, {"klamm.durability": "os"}) as target:
        link = {"source": [address], "topics": TOPIC}
        Admin(target)("PUT", "namespaces/public/default/links/bench", link)
        yield Copy(target, TOPIC, target.pid)


@contextmanager
def by_mirror_maker(folder: Path, address: str) -> Iterator[Copy]:
    with Broker("kafka", folder, GROWING_BUFFERS, jvm_options=KAFKA_JVM) as target:
        addresses = {"source": address, "target": target.address}
        with start_mirror_maker(
            addresses, ["source->target"], folder, MIRROR_MAKER, jvm_options=MIRROR_MAKER_JVM
        ) as mirror_maker:
            yield Copy(target, f"source.{TOPIC}", mirror_maker.process.pid)


def measure(copy: Copy, source: Source, events: Load) -> Figures:
    """Only the second half of the records counts. The first is for starting and warming up."""

    def used() -> dict[int, float]:
        return {pid: cpu_seconds(pid) for pid in (copy.copier, copy.target.pid)}

    with copy.target.connect() as wire:

        def wait_for_records(count: int) -> int:
            def arrived() -> int | None:
                return total if (total := sum(ends(wire, copy.topic))) >= count else None

            return wait_for(f"{count} records", arrived, PATIENCE_SECONDS, interval=0.02)

        uncounted = wait_for_records(RECORDS // 2)
        began, before = time.perf_counter(), used()
        wait_for_records(RECORDS)
        seconds = time.perf_counter() - began
        os.sync()
        spent = {pid: after - before[pid] for pid, after in used().items()}
        assert ends(wire, copy.topic) == source.ends
        # MirrorMaker ignores a property that it does not know, and would then not compress.
        middle = calls.fetch(wire, copy.topic, source.ends[0] // 2).records
        assert parse_batches(middle[: 2 << 20])[0].codec == "lz4"
    assert events.run("digest", copy.target.address, copy.topic, RECORDS) == source.digest
    assert uncounted < 0.6 * RECORDS, "too little was left to measure"
    gigabytes = source.stored_bytes * (1 - uncounted / RECORDS) / 1e9
    return {
        "throughput": gigabytes * 1000 / seconds,
        "cpu": spent[copy.copier] / gigabytes,
        "cpu_with_target": sum(spent.values()) / gigabytes,
    }


def run(turns: Sequence[tuple[Kind, str]], parent: Path) -> Iterator[tuple[Kind, str, Figures]]:
    """Each turn is a target's kind and a work."""
    with tempfile.TemporaryDirectory(prefix="bench-", dir=parent.resolve()) as folder:
        command = in_new_namespaces([sys.executable, "-m", __name__, folder, json.dumps(turns)])
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
            for (kind, work), line in zip(turns, child.stdout or [], strict=True):
                yield kind, work, json.loads(line)
        assert child.returncode == 0


def _run_inside(turns: Sequence[tuple[Kind, str]], parent: Path) -> None:
    with Load("Events.java") as events, filled_source(parent / "source", events) as source:
        for kind, work in turns:
            start = by_link if kind == "klamm" else by_mirror_maker
            os.sync()
            with (
                tempfile.TemporaryDirectory(dir=parent) as folder,
                start(Path(folder), source.addresses[work]) as copy,
            ):
                print(json.dumps(measure(copy, source, events)), flush=True)


if __name__ == "__main__":
    _run_inside(json.loads(sys.argv[2]), Path(sys.argv[1]))
