"""The topics and the clients of a run, and the signs that each client is getting work done."""

import sys
from pathlib import Path

from harness import peers

from .checker import Sign

# Each is named after its durability.
TOPICS = ("sync", "os")
COPIES = "copies"
WIDTH = 3

PARTITIONS = [f"{topic}-{index}" for topic in TOPICS for index in range(WIDTH)]
COPIED = PARTITIONS[:WIDTH]

READERS = ("classic-reader", "modern-reader")
GROUPS = {**dict.fromkeys(READERS, PARTITIONS), "copier": COPIED}

WRITES: set[Sign] = {(c, "ack", p) for c in ("writer", "java-writer") for p in PARTITIONS}
ALL_WORK: set[Sign] = {
    *WRITES,
    *((client, "read", name) for client, names in GROUPS.items() for name in names),
    *((client, "committed", "") for client in (*GROUPS, "transactor", "java-transactor")),
}


def split(partition: str) -> tuple[str, int]:
    topic, _, index = partition.rpartition("-")
    return topic, int(index)


def commands(bootstrap: str, history: Path, seed: int) -> dict[str, list[str]]:
    arguments = [bootstrap, str(history), str(seed)]
    java = peers.java(str(Path(__file__).with_name("Writers.java")), *arguments, *PARTITIONS)
    names = ["writer", "transactor", *GROUPS]
    python = {name: [sys.executable, "-m", "faults.clients", name, *arguments] for name in names}
    return python | {"java": java}
