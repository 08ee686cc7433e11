"""The state that each run starts in, and what the machine can do without any broker."""

import os
import re
import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

from .probes import Figures, Results, medians

CHUNK = 1 << 20
CHUNKS = 500
FILES = 12
# Fifteen records, as fill a batch of 16 KiB. It is no multiple of a page, which costs more.
BATCH_BYTES = 15_556
# More than is free is read, so that what stays free has just been in use too.
EXTRA_BYTES = 400 << 20

_ballast: list[Callable[[], None]] = []


@contextmanager
def full_page_cache(folder: Path) -> Iterator[None]:
    """Has `settle` fill free memory with the holes of a file, as a day of logs would fill it.

    A hypervisor takes free pages back, and the first touch of one then costs more than all that a
    broker does with it.
    """
    with (folder / "ballast").open("w+b", buffering=0) as file, open(os.devnull, "wb") as null:
        file.truncate(1 << 42)

        def top_up() -> None:
            found = re.search(r"MemFree:\s*(\d+)", Path("/proc/meminfo").read_text())
            assert found
            for _ in range((int(found[1]) * 1024 + EXTRA_BYTES) // CHUNK):
                os.sendfile(null.fileno(), file.fileno(), None, CHUNK)

        _ballast.append(top_up)
        try:
            yield
        finally:
            _ballast.clear()


def settle() -> None:
    """Leaves no dirty pages, so that no run pays for the one before."""
    os.sync()
    for top_up in _ballast:
        top_up()


def forget_cached(folder: Path) -> None:
    os.sync()
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _timed(work: Callable[[], object]) -> Figures:
    """The CPU is the calling thread's."""
    began, cpu, gigabytes = time.perf_counter(), time.thread_time(), CHUNK * CHUNKS / 1e9
    work()
    return {
        "throughput": 1000 * gigabytes / (time.perf_counter() - began),
        "cpu": (time.thread_time() - cpu) / gigabytes,
    }


def _over_loopback(
    ours: Callable[[socket.socket], None], theirs: Callable[[socket.socket], None]
) -> Figures:
    settle()
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as threads:
        client = socket.create_connection(listener.getsockname())
        with client, listener.accept()[0] as server:
            other_end = threads.submit(theirs, client)
            figures = _timed(lambda: ours(server))
            other_end.result()
    return figures


def _send(to: socket.socket) -> None:
    chunk = os.urandom(CHUNK)
    for _ in range(CHUNKS):
        to.sendall(chunk)


def _receive(source: socket.socket, keep: Callable[[int, bytearray], object] | None = None) -> None:
    chunk = bytearray(CHUNK)
    for number in range(CHUNKS):
        assert source.recv_into(chunk, CHUNK, socket.MSG_WAITALL) == CHUNK
        if keep:
            keep(number, chunk)


def _sync_ms(file: int, size: int) -> Figures:
    """Over blocks that the file has already."""
    block, times = os.urandom(size), []
    for number in range(300):
        began = time.perf_counter()
        os.pwrite(file, block, number % 64 * size)
        os.fdatasync(file)
        times.append(1000 * (time.perf_counter() - began))
    return {"ms": median(times)}


def limits(folder: Path) -> Results:
    """All loops but one make a call for each mebibyte, so Python adds next to nothing."""
    with ExitStack() as stack:

        def new_file(name: str) -> int:
            return stack.enter_context((folder / name).open("w+b")).fileno()

        def send_files(to: socket.socket) -> None:
            for number in range(CHUNKS):
                os.sendfile(to.fileno(), logs[number % FILES], number // FILES * CHUNK, CHUNK)

        def store(source: socket.socket) -> None:
            _receive(source, lambda number, chunk: os.write(logs[number % FILES], chunk))

        def write(file: int) -> None:
            for _ in range(CHUNKS):
                os.write(file, chunk)

        def write_batches() -> None:
            batch = chunk[:BATCH_BYTES]
            for number in range(CHUNK * CHUNKS // BATCH_BYTES):
                os.write(logs[number % FILES], batch)

        def write_and_sync(file: int) -> None:
            write(file)
            os.fdatasync(file)

        logs, chunk = [new_file(f"log-{number}") for number in range(FILES)], os.urandom(CHUNK)
        yield "loopback", _over_loopback(_receive, _send)
        yield "bare-produce", medians(lambda: _over_loopback(store, _send))
        yield "bare-consume", medians(lambda: _over_loopback(send_files, _receive))
        settle()
        yield "page-cache", _timed(lambda: write(new_file("cached")))
        settle()
        yield "small-writes", _timed(write_batches)
        settle()
        yield "disk", _timed(lambda: write_and_sync(new_file("synced")))
        yield "small-sync", _sync_ms(logs[0], 4096)
        yield "large-sync", _sync_ms(logs[0], CHUNK)
