"""Gives each node a network namespace, routed through the one that the test and clients are in.

No namespace has a name, so each goes when its last process does, however the run ends.
"""

import json
import os
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from harness.peers import MissingPeerError, program

CLIENTS = 254
FIRST_EPHEMERAL_PORT = 32_768


def in_new_namespaces(command: Sequence[str]) -> list[str]:
    """The command as process 1 of its own, so that nothing that it starts can outlive it."""
    as_root = [] if os.geteuid() == 0 else ["--user", "--map-root-user"]
    wrapper = [program("unshare"), *as_root, "--net", "--pid", "--mount-proc", "--kill-child"]
    rules = "add table ip probe"
    for probe in [program("ip"), "link", "add", "type", "veth"], [program("nft"), rules]:
        result = subprocess.run([*wrapper, *probe], capture_output=True, text=True, check=False)
        if result.returncode:
            raise MissingPeerError(
                "the fault test needs Linux with veth and nftables, and either root or "
                f"unprivileged user namespaces: {result.stderr.strip()}"
            )
    return [*wrapper, *command]


def address(party: int) -> str:
    return f"10.0.0.{party}"


@dataclass(frozen=True)
class Cut:
    """Drops the packets from one party, a node or `CLIENTS`, to another."""

    source: int
    target: int
    # Spares the source's replies, so that connections which the target opens still work.
    only_calls: bool = False

    def rule(self) -> str:
        ports = f"tcp dport < {FIRST_EPHEMERAL_PORT}" if self.only_calls else ""
        return f"ip saddr {address(self.source)} ip daddr {address(self.target)} {ports} drop"


def both_ways(party: int, others: Iterable[int]) -> list[Cut]:
    return [cut for other in others for cut in (Cut(party, other), Cut(other, party))]


def _ip(*lines: str, wrapper: Sequence[str] = ()) -> None:
    command = [*wrapper, program("ip"), "-batch", "-"]
    subprocess.run(command, input="\n".join(lines), text=True, check=True)


class Network:
    def __init__(self) -> None:
        links = json.loads(subprocess.check_output([program("ip"), "-json", "address"]))
        if any(link["addr_info"] for link in links):
            raise RuntimeError("this network namespace is in use, and so is left alone")
        _ip("link set lo up")
        with open("/proc/sys/net/ipv4/ip_forward", "w") as forwarding:
            forwarding.write("1")
        self._holders: list[subprocess.Popen[bytes]] = []

    def place(self, node: int) -> dict[str, Any]:
        """Makes a node's namespace, and returns the options that put a `Broker` in it."""
        holder = subprocess.Popen(
            [program("unshare"), "--net", "sh", "-c", "echo; exec sleep infinity"],
            stdout=subprocess.PIPE,
        )
        self._holders.append(holder)
        assert holder.stdout and holder.stdout.readline(), "no namespace was made"
        wrapper = [program("nsenter"), f"--net=/proc/{holder.pid}/ns/net"]
        own, router = address(node), address(CLIENTS)
        _ip(
            f"link add name node{node} type veth peer name eth0 netns {holder.pid}",
            f"address add {router} peer {own} dev node{node}",
            f"link set node{node} up",
        )
        _ip(
            "link set lo up",
            f"address add {own} peer {router} dev eth0",
            "link set eth0 up",
            f"route add default via {router}",
            wrapper=wrapper,
        )
        return {"host": own, "wrapper": wrapper}

    def cut(self, cuts: Sequence[Cut]) -> None:
        """Replaces the cuts before, all at once."""
        rules = "".join(f"{cut.rule()}\n" for cut in cuts)
        chains = "".join(
            f"chain on_{hook} {{\ntype filter hook {hook} priority 0\n{rules}}}\n"
            for hook in ("input", "forward", "output")
        )
        script = f"table ip cuts\ndelete table ip cuts\ntable ip cuts {{\n{chains}}}\n"
        subprocess.run([program("nft"), "--file", "-"], input=script, text=True, check=True)

    def heal(self) -> None:
        self.cut([])
