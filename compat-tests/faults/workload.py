"""The topics and the clients of a run, and the signs that each client is getting work done."""

import sys
from pathlib import Path

from harness import peers
from harness.broker import Kind

from .checker import Sign

# Each is named after its durability.
TOPICS = ("sync", "os")
COPIES = "copies"
WIDTH = 3

PARTITIONS = [f"{topic}-{index}" for topic in TOPICS for index in range(WIDTH)]
COPIED = PARTITIONS[:WIDTH]

READERS = ("classic-reader", "modern-reader")
GROUPS = {**dict.fromkeys(READERS, PARTITIONS), "copier": COPIED}

# Each share group is named after its type. Kafka has only the first.
SHARED, KEY_SHARED = "shared", "key_shared"
DEAD_LETTERS = "dlq.all"

WRITES: set[Sign] = {(c, "ack", p) for c in ("writer", "java-writer") for p in PARTITIONS}
_OF_PLAIN_CLIENTS: set[Sign] = {
    *WRITES,
    *((client, "read", name) for client, names in GROUPS.items() for name in names),
    *((client, "committed", "") for client in (*GROUPS, "transactor", "java-transactor")),
}


def share_groups(kind: Kind) -> list[str]:
    return [SHARED, KEY_SHARED] if kind == "klamm" else [SHARED]


def all_work(kind: Kind) -> set[Sign]:
    return _OF_PLAIN_CLIENTS | {(g, "settled", it) for g in share_groups(kind) for it in PARTITIONS}


def split(partition: str) -> tuple[str, int]:
    topic, _, index = partition.rpartition("-")
    return topic, int(index)


def commands(kind: Kind, bootstrap: str, history: Path, seed: int) -> dict[str, list[str]]:
    arguments = [bootstrap, str(history), str(seed)]
    java = peers.java(str(Path(__file__).with_name("Writers.java")), *arguments, *PARTITIONS)
    names = ["writer", "transactor", *GROUPS]
    python = {name: [sys.executable, "-m", "faults.clients", name, *arguments] for name in names}
    sharers = {
        g: [sys.executable, "-m", "faults.sharers", g, *arguments] for g in share_groups(kind)
    }
    return python | {"java": java} | sharers
