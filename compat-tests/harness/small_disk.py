"""A real file system that can fill up: a small tmpfs in a mount namespace of the broker's own."""

import shlex
from pathlib import Path

from . import calls, peers
from .batches import build_batch
from .wire import Connection

STORAGE_ERROR = 56
BATCH = build_batch([bytes(300_000)])


def cramped_binary(disk: Path) -> Path:
    """Stands in for the binary, which then sees 128 MiB at `disk`."""
    disk.mkdir()
    inside = f'mount -t tmpfs -o size=128m tmpfs {shlex.quote(str(disk))} && exec "$0" "$@"'
    command = [peers.program("unshare"), "-Urm", "sh", "-c", inside, str(peers.klamm_binary())]
    wrapper = disk.with_name("cramped-klamm")
    wrapper.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    wrapper.chmod(0o755)
    return wrapper


def fill(wire: Connection, topic: str) -> int:
    """Produces until refused, and returns how many batches were taken."""
    for taken in range(1_000):
        result = calls.produce_raw(wire, topic, BATCH)
        if result.error_code:
            assert result.error_code == STORAGE_ERROR and "disk is full" in result.error_message
            return taken
    raise AssertionError("the disk never filled")


def takes_writes(wire: Connection, topic: str) -> bool:
    return bool(calls.produce_raw(wire, topic, BATCH).error_code == 0)
