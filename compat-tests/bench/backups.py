"""Backup and restore, beside a bare copy of as many bytes on the same disk."""

import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from harness.commands import Klamm

from .machine import forget_cached
from .probes import Figures, memory_mib
from .works import LARGE_BATCHES, Rig

FILLS = 2
CHUNK = 4 << 20


def bare_copy(source: Path, target: Path) -> float:
    """In MB/s, until the copy is synced."""
    forget_cached(source)
    began, buffer, size = time.perf_counter(), memoryview(bytearray(CHUNK)), 0
    with target.open("wb", buffering=0) as out:
        for path in sorted(source.rglob("*.log")):
            with path.open("rb", buffering=0) as file:
                while count := file.readinto(buffer):
                    size += out.write(buffer[:count])
        os.fsync(out.fileno())
    elapsed = time.perf_counter() - began
    target.unlink()
    return size / 1e6 / elapsed


def timed(command: list[str], source: Path) -> tuple[float, float]:
    """Its seconds, and its peak memory in MiB."""
    forget_cached(source)
    began, peak = time.perf_counter(), 0.0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            if "VmHWM" in status:
                peak = int(status.split("VmHWM:")[1].split()[0]) / 1024
            time.sleep(0.02)
    assert process.returncode == 0
    return time.perf_counter() - began, peak


def run(rig: Rig) -> Iterator[tuple[str, Figures]]:
    broker, topic = rig.broker, rig.new_topic(12)
    for _ in range(FILLS):
        rig.move("produce", topic, *LARGE_BATCHES)
    klamm, place, logs = Klamm(broker), broker.folder / "backups", broker.data / "logs" / "topics"
    megabytes = sum(path.stat().st_size for path in logs.rglob("*.log")) / 1e6
    disk = bare_copy(logs, broker.folder / "copy")
    yield "bare-copy", {"throughput": disk}
    # Restarted for its peak memory, and so that it syncs as by default.
    broker.settings["klamm.durability"] = "sync"
    restoring = ["--topic", topic, "--as", "restored"]
    for work, options, source in [("backup", [], logs), ("restore", restoring, place)]:
        broker.restart()
        seconds, memory = timed(klamm.command(work, place, *options), source)
        rate, used = megabytes / seconds, memory_mib(broker.pid, "VmHWM")
        figures = {"throughput": rate, "percent": 100 * rate / disk}
        yield work, figures | {"memory": memory, "broker_memory": used}
