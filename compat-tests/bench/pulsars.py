"""The Pulsar listener beside a standalone Pulsar, with Pulsar's Java client. Both brokers sync."""

import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import peers
from harness.broker import Broker
from harness.standalone import OPENED_PACKAGES, Standalone

from .machine import settle
from .probes import KAFKA_JVM, Figures, Load, cpu_seconds, memory_mib
from .table import Row

MESSAGES = {"batched": 500_000, "single": 200_000}
# Pulsar's own script gives it twice the heap, and 4 GB beside that.
PULSAR_JVM = (*KAFKA_JVM, "-XX:MaxDirectMemorySize=1G")

_serial_numbers = itertools.count()


def _rows(label: str, work: str) -> list[Row]:
    return [
        Row(f"{label}: messages a second", work, "per_second", min_ratio=1),
        Row("&emsp;broker CPU, s for a million", work, "cpu", max_ratio=0.5),
        Row("&emsp;client CPU, s for a million", work, "client_cpu"),
    ]


ROWS = [
    *(
        row
        for writing, how in [("batched", "in batches"), ("single", "one by one")]
        for work, label in [
            ("produce", f"Produce {how}"),
            ("Exclusive", "Consume those, Exclusive"),
            ("Shared", "Consume those, 4 Shared"),
            ("both", f"Produce {how} and consume at once"),
        ]
        for row in _rows(label, f"{writing}-{work}")
    ),
    Row("Memory, idle: MiB", "pulsar-idle", "memory", max_ratio=0.1),
    Row("Memory, peak under load: MiB", "pulsar-peak", "memory", max_ratio=0.1),
]


def _works(broker: Broker, load: Load) -> Iterator[tuple[str, Figures]]:
    def measure(topic: str, count: int, writing: str, reading: str) -> Figures:
        settle()
        before = cpu_seconds(broker.pid), cpu_seconds(load.pid)
        figures = load.run(broker.pulsar_url, topic, count, writing, reading)
        return figures | {
            "cpu": (cpu_seconds(broker.pid) - before[0]) * 1e6 / count,
            "client_cpu": (cpu_seconds(load.pid) - before[1]) * 1e6 / count,
        }

    for writing, count in MESSAGES.items():
        topic = f"bench-{next(_serial_numbers)}"
        yield f"{writing}-produce", measure(topic, count, writing, "-")
        for kind in ("Exclusive", "Shared"):
            yield f"{writing}-{kind}", measure(topic, count, "-", kind)
        yield f"{writing}-both", measure(f"{topic}-both", count, writing, "Exclusive")


def run(rounds: int, parent: Path) -> Iterator[tuple[str, str, Figures]]:
    """Each round has a fresh broker, which first does all the works once to warm up."""
    turns = [it for n in range(rounds) for it in ["klamm", "pulsar"][:: -1 if n % 2 else 1]]
    with Load("PulsarLoad.java", peers.peer("pulsar-admin"), OPENED_PACKAGES) as load:
        for kind in turns:
            with tempfile.TemporaryDirectory(prefix="bench-", dir=parent) as name:
                folder = Path(name).resolve()
                own = Broker("klamm", folder, has_pulsar=True)
                with own if kind == "klamm" else Standalone(folder, PULSAR_JVM) as broker:
                    yield kind, "pulsar-idle", {"memory": memory_mib(broker.pid)}
                    list(_works(broker, load))
                    yield from ((kind, *result) for result in _works(broker, load))
                    yield kind, "pulsar-peak", {"memory": memory_mib(broker.pid, "VmHWM")}
