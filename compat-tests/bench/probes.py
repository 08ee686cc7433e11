"""The load, and what Linux tells of a process."""

import json
import re
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Self

from harness import peers

Figures = dict[str, float]
# Figures, under the name that the table's rows know them by.
Results = Iterator[tuple[str, Figures]]

# What Kafka's own start script passes.
KAFKA_JVM = (
    *("-Xms1G", "-Xmx1G", "-server", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20"),
    *("-XX:InitiatingHeapOccupancyPercent=35", "-XX:+ExplicitGCInvokesConcurrent"),
)


def medians(measure: Callable[[], Figures]) -> Figures:
    """Of five passes, for a work that is over too soon to be measured by one."""
    passes = [measure() for _ in range(5)]
    return {figure: median(each[figure] for each in passes) for figure in passes[0]}


def cpu_seconds(pid: int) -> float:
    """User and system time of all the process's threads, living or not."""
    # The id that clock_getcpuclockid gives. The times in /proc are whole hundredths of a second.
    return time.clock_gettime(~pid << 3 | 2)


def memory_mib(pid: int, field: str = "VmRSS") -> float:
    """`VmHWM` is the peak, and `RssAnon` leaves out the pages of files."""
    found = re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    assert found
    return int(found[1]) / 1024


class Load:
    """A Java program that answers each line with figures, in one JVM for all its runs."""

    def __init__(self, program: str, jars: Path | None = None, options: Sequence[str] = ()) -> None:
        """It has Kafka's jars, and those in the folder `jars`."""
        source = str(Path(__file__).with_name(program))
        heap = ["-Xms1g", "-Xmx1g", "-XX:+UseParallelGC", *options]
        more = [jars / "*"] if jars else []
        self._process = subprocess.Popen(
            peers.java(source, jvm_options=heap, class_path=more, log_level="error"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.pid = self._process.pid
        assert self._process.stdout and self._process.stdout.readline() == "ready\n"

    def run(self, *words: object) -> dict[str, float]:
        assert self._process.stdin and self._process.stdout
        print(*words, file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            raise RuntimeError(f"the client failed in: {words}")
        result: dict[str, float] = json.loads(line)
        return result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
