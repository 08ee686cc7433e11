"""A network line that holds each IP packet back, as netem would on a kernel that has it.

TCP runs from end to end over it, so windows and slow start count. It loses nothing, and has no
limit of its own on the rate.
"""

import fcntl
import multiprocessing
import os
import select
import struct
import subprocess
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from harness.peers import program

NEAR_END, FAR_END = "10.0.1.1", "10.0.1.2"

# From linux/if_tun.h.
TUNSETIFF, TUNSETOFFLOAD = 0x400454CA, 0x400454D0
IFF_TUN, IFF_NO_PI, IFF_VNET_HDR = 0x1, 0x1000, 0x4000
TUN_F_CSUM, TUN_F_TSO4 = 0x1, 0x2
LARGEST_READ = 1 << 17


def _new_device(name: str) -> int:
    device = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", name.encode(), flags))
    # Segments then pass in runs of up to 64 KiB, as on a veth pair. Singly they would take a core.
    fcntl.ioctl(device, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4)
    return device


def _forward(near: int, far: int, delay_seconds: float) -> None:
    on_the_way: deque[tuple[float, int, bytes]] = deque()
    while True:
        wait = max(0, on_the_way[0][0] - time.monotonic()) if on_the_way else None
        for device in select.select([near, far], [], [], wait)[0]:
            other = far if device == near else near
            with suppress(BlockingIOError):
                while packet := os.read(device, LARGEST_READ):
                    on_the_way.append((time.monotonic() + delay_seconds, other, packet))
        while on_the_way and on_the_way[0][0] <= time.monotonic():
            os.write(*on_the_way.popleft()[1:])


@contextmanager
def long_line(far_pid: int, round_trip_seconds: float) -> Iterator[None]:
    """Joins this process's network namespace, which must be the run's own, to another's."""
    near, far = _new_device("near"), _new_device("far")
    ip, there = program("ip"), [program("nsenter"), f"--net=/proc/{far_pid}/ns/net"]
    subprocess.run([ip, "link", "set", "far", "netns", str(far_pid)], check=True)
    for wrapper, name, own, peer in (
        ([], "near", NEAR_END, FAR_END),
        (there, "far", FAR_END, NEAR_END),
    ):
        lines = f"address add {own} peer {peer} dev {name}\nlink set {name} txqueuelen 10000 up"
        subprocess.run([*wrapper, ip, "-batch", "-"], input=lines, text=True, check=True)
    forwarder = multiprocessing.get_context("fork").Process(
        target=_forward, args=(near, far, round_trip_seconds / 2)
    )
    forwarder.start()
    try:
        yield
    finally:
        forwarder.kill()
        forwarder.join()
        os.close(near)
        os.close(far)
