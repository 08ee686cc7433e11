"""Runs the image's files without a container engine.

They are the root of a process in namespaces of its own. This machine's /usr stands in for the base
image, and each container has an address on one private loopback network.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from .peers import REPOSITORY, klamm_binary, program
from .processes import Background, run

IS_ROOT = os.geteuid() == 0
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def instruction(name: str) -> str:
    """Its last argument in the Dockerfile."""
    return str(re.findall(rf"(?m)^{name} (.*)$", (REPOSITORY / "Dockerfile").read_text())[-1])


def _holder(stack: ExitStack, start: Sequence[str], setup: str) -> list[str]:
    """The command that enters the namespaces which `start` makes."""
    script = f"{setup}\necho\nexec cat"
    holder = stack.enter_context(Background([*start, program("bash"), "-euc", script]))
    holder.wait_for_lines(1)
    user = [] if IS_ROOT else ["--user", "--preserve-credentials"]
    return [
        program("nsenter"),
        f"--target={holder.process.pid}",
        *user,
        "--net",
        "--mount",
        "--uts",
    ]


class Network:
    def __init__(self, folder: Path) -> None:
        self.folder, self.stack, self.hosts = folder, ExitStack(), folder / "hosts"
        self.addresses = {"localhost": "127.0.0.1"}
        user = [] if IS_ROOT else ["--user", "--map-root-user"]
        start = [program("unshare"), *user, "--net", "--mount", "--uts"]
        self.enter = _holder(self.stack, start, f"{program('ip')} link set lo up")

    def name(self, host: str, address: str) -> None:
        self.addresses[host] = address
        self.hosts.write_text("".join(f"{ip} {it}\n" for it, ip in self.addresses.items()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stack.close()


class Container:
    def __init__(
        self, network: Network, host: str, environment: Mapping[str, object] | None = None
    ) -> None:
        self.network, self.host, self.root = network, host, network.folder / host
        self.environment = {key: str(value) for key, value in (environment or {}).items()}
        self.volume = self.path(instruction("VOLUME"))
        self.move(f"127.0.0.{len(network.addresses) + 1}")
        self.root.mkdir()
        run([REPOSITORY / "scripts/image-files", self.root])
        for folder in "dev", "proc", "tmp", "local", "etc/alternatives", "sys/fs/cgroup":
            self.path(folder).mkdir(parents=True)
        self.path("tmp").chmod(0o1777)
        for link in "bin", "sbin", "lib", "lib64":
            self.path(link).symlink_to(f"usr/{link}")
        shutil.copy("/etc/nsswitch.conf", self.path("etc"))
        setup = f"""
            cd {shlex.quote(str(self.root))}
            hostname {shlex.quote(host)}
            touch usr/local/bin/klamm etc/hosts
            mount --bind {shlex.quote(str(klamm_binary()))} usr/local/bin/klamm
            mount --bind {shlex.quote(str(network.hosts))} etc/hosts
            mount --rbind usr/local local
            for folder in usr dev proc etc/alternatives; do mount --rbind /$folder $folder; done
            mount --rbind local usr/local
        """
        start = [*network.enter, program("unshare"), "--mount", "--uts"]
        self.enter = _holder(network.stack, start, setup)

    def path(self, inside: str) -> Path:
        return self.root / inside.lstrip("/")

    def add_volume(self, inside: str) -> None:
        run([*self.enter, "mount", "--bind", self.path(inside), self.path(inside)])

    def move(self, address: str) -> None:
        self.address = address
        self.network.name(self.host, address)

    def keep_to_own_address(self) -> None:
        """For one of several on the network, which cannot all have every interface."""
        listeners = re.sub(r"//[\d.]+", f"//{self.address}", self.environment["KAFKA_LISTENERS"])
        self.environment["KAFKA_LISTENERS"] = listeners
        self.environment["KAFKA_KLAMM_HTTP_LISTENER"] = f"{self.address}:9644"

    def command(self, *words: object) -> list[str]:
        user, group = instruction("USER").split(":")
        become = [f"--setuid={user}", f"--setgid={group}"]
        if not IS_ROOT:
            become = [f"--map-user={user}", f"--map-group={group}"]
        place = [f"--root={self.root}", f"--wd={instruction('WORKDIR')}"]
        variables = (f"{key}={it}" for key, it in ({"PATH": PATH} | self.environment).items())
        inside = ["/usr/bin/env", "-i", *variables, *map(str, words)]
        return [*self.enter, program("unshare"), *place, *become, *inside]

    def run(self, *words: object, status: int | None = 0) -> subprocess.CompletedProcess[str]:
        return run(self.command(*words), status=status)

    def shell(self, script: str) -> str:
        return self.run("bash", "-euc", script).stdout

    def launch(self, *words: object) -> Background:
        command = self.command(*(words or json.loads(instruction("CMD"))))
        return self.network.stack.enter_context(Background(command))

    def start(self) -> Background:
        process = self.launch()
        process.wait_for("readiness", lambda: self.probe("/readyz") == 200)
        return process

    def probe(self, route: str) -> int:
        """The status, or 0 if nothing answers."""
        url = f"http://{self.address}:9644{route}"
        curl = ["curl", "--silent", "--output", "/dev/null", "--write-out", "%{http_code}", url]
        return int(self.run(*curl, status=None).stdout)

    def advertised_on(self, address: str) -> list[str]:
        """Each of them has been connected to."""
        shown = self.run("kafka-broker-api-versions", "--bootstrap-server", address).stdout
        return re.findall(r"(?m)^(\S+) \(id: .* -> \(", shown)
