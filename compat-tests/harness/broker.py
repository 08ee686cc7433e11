"""Runs Klamm or Apache Kafka from the same properties file. Needs only the standard library."""

import os
import random
import shutil
import signal
import socket
import subprocess
import urllib.request
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, Self

from . import peers
from .logins import Login
from .security import ADMIN, Security
from .waiting import wait_for
from .wire import Connection

Kind = Literal["klamm", "kafka"]
HOST = "127.0.0.1"
KAFKA_CLUSTER_ID = "a2xhbW0tY29tcGF0LXRlcw"

_ports_given: set[int] = set()


def _own_ports() -> range:
    """Each of pytest's workers has its own, since a port is free until its broker has started."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    share = 12_000 // int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    first = 20_000 + worker * share
    # `scripts/cluster` also takes ports a little above the one it is given.
    return range(first, first + share - 300)


def free_port() -> int:
    """A port below the ephemeral range, so that no client takes it while a broker restarts."""
    while True:
        port = random.SystemRandom().choice(_own_ports())
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def share_state_settings(kind: Kind, copies: int) -> dict[str, object]:
    """For the topic in which Kafka alone keeps share groups' cursors."""
    values = {"replication.factor": copies, "min.isr": min(2, copies), "num.partitions": 3}
    named: dict[str, object] = {f"share.coordinator.state.topic.{k}": v for k, v in values.items()}
    return named if kind == "kafka" else {}


def http_get(url: str, login: Login | None = None) -> str:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.addheaders += [("Authorization", login.http_authorization)] if login else []
    with opener.open(url, timeout=30) as response:
        text: str = response.read().decode()
        return text


class Broker:
    """One node. `settings` may be changed between starts; a value of None leaves the key out."""

    def __init__(
        self,
        kind: Kind,
        folder: Path,
        settings: Mapping[str, object] | None = None,
        *,
        jvm_options: Sequence[str] = peers.QUICK_JVM,
        environment: Mapping[str, str] | None = None,
        release: str | None = None,
        host: str = HOST,
        wrapper: Sequence[str] = (),
        security: Security | None = None,
        has_pulsar: bool = False,
    ) -> None:
        """`wrapper` is a command that execs the broker's, such as `nsenter`."""
        self.kind = kind
        self.host = host
        self.wrapper = wrapper
        self.security = security
        self.release = release
        self.folder = folder
        self.jvm_options = jvm_options
        self.environment = dict(environment or {})
        self.port, self.controller_port, self.http_port = free_port(), free_port(), free_port()
        self.pulsar_port = free_port() if has_pulsar else None
        self.listener = "CLIENT" if security else "PLAINTEXT"
        self.ports = {self.listener: self.port, "CONTROLLER": self.controller_port}
        self.ports |= {name: free_port() for name in (security.listeners if security else ())}
        self.address = f"{host}:{self.port}"
        self.controller_address = f"{host}:{self.controller_port}"
        self.data = folder / "data"
        self.log = folder / "broker.log"
        self.properties = folder / "server.properties"
        self.settings = self._single_node_settings() | dict(settings or {})
        self.process: subprocess.Popen[bytes] | None = None
        self.is_paused = False

    def _single_node_settings(self) -> dict[str, object]:
        controller = self.controller_address
        return {
            "node.id": 1,
            "process.roles": "broker,controller",
            "listeners": self.listeners("broker", "controller"),
            "advertised.listeners": self.listeners("broker"),
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": self.data,
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 3,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 3,
            "group.initial.rebalance.delay.ms": 0,
            "klamm.http.listener": f"{self.host}:{self.http_port}",
            "klamm.pulsar.listener": self.pulsar_port and f"{self.host}:{self.pulsar_port}",
            **share_state_settings(self.kind, copies=1),
            **(self.security.settings() if self.security else {}),
        }

    def listeners(self, *roles: str) -> str:
        return ",".join(
            f"{name}://{self.host}:{port}"
            for name, port in self.ports.items()
            if ("controller" if name == "CONTROLLER" else "broker") in roles
        )

    @property
    def id(self) -> int:
        return int(str(self.settings["node.id"]))

    @property
    def pulsar_url(self) -> str:
        scheme = "pulsar+ssl" if self.settings.get("klamm.pulsar.tls") else "pulsar"
        return f"{scheme}://{self.host}:{self.pulsar_port}"

    @property
    def roles(self) -> list[str]:
        return str(self.settings.get("process.roles") or "broker").split(",")

    @property
    def pid(self) -> int:
        assert self.process, "the broker is not running"
        return self.process.pid

    def start(self) -> Self:
        self.launch()
        self.wait_until_serving()
        return self

    def launch(self) -> None:
        """Starts the process without waiting, as the nodes of a cluster need."""
        assert self.process is None, "the broker is already running"
        self.prepare()
        if self.kind == "klamm":
            command = [str(peers.klamm_binary()), "serve", str(self.properties)]
        else:
            command = self._java("kafka.Kafka", self.properties)
        # Klamm reads KAFKA_* variables as settings; a developer's own must not leak in.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("KAFKA_")}
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [*self.wrapper, *command],
                cwd=self.folder,
                env=inherited | self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _java(self, main_class: str, *arguments: object) -> list[str]:
        options = self.jvm_options
        return peers.java(
            main_class, *arguments, jvm_options=options, log_level="info", release=self.release
        )

    def prepare(self) -> None:
        """Writes the properties file and, for Kafka, formats a new data directory."""
        self.folder.mkdir(parents=True, exist_ok=True)
        lines = [f"{key}={value}\n" for key, value in self.settings.items() if value is not None]
        self.properties.write_text("".join(lines))
        needs_format = self.kind == "kafka" and "zookeeper.connect" not in self.settings
        if needs_format and not (self.data / "meta.properties").exists():
            arguments = ["format", "-t", KAFKA_CLUSTER_ID, "-c", self.properties]
            command = peers.java("kafka.tools.StorageTool", *arguments, release=self.release)
            result = subprocess.run(command, capture_output=True, text=True, check=False)
            if result.returncode:
                raise RuntimeError(f"Kafka refused its settings:\n{result.stdout}{result.stderr}")

    def wait_until_serving(self, interval: float = 0.02) -> None:
        wait_for(f"{self.kind} to serve (see {self.log})", self._serves, 120, interval)

    def _serves(self) -> bool:
        assert self.process
        if (status := self.process.poll()) is not None:
            self.process = None
            raise RuntimeError(f"{self.kind} exited with status {status}:\n{self.log_tail()}")
        try:
            if "broker" not in self.roles:
                return self.kind == "kafka" or self.http("/readyz") is not None
            # A node may listen before it has joined, and must be seen to exit if it cannot.
            with self.connect(timeout=5) as connection:
                return bool(connection.call("Metadata", 1, topics=[]).brokers)
        except OSError:
            return False

    def stop(self) -> int:
        """Sends SIGTERM, and returns the exit status."""
        assert self.process, "the broker is not running"
        self.process.terminate()
        try:
            return self.process.wait(60)
        finally:
            self.kill()

    def kill(self) -> None:
        """Sends SIGKILL, if the broker is running."""
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None
            self.is_paused = False

    def restart(self, *, kill: bool = False) -> None:
        if kill:
            self.kill()
        else:
            self.stop()
        self.start()

    def pause(self) -> None:
        os.kill(self.pid, signal.SIGSTOP)
        self.is_paused = True

    def resume(self) -> None:
        os.kill(self.pid, signal.SIGCONT)
        self.is_paused = False

    def wipe(self) -> None:
        """Kills the broker and takes its disk away."""
        self.kill()
        shutil.rmtree(self.data)

    def connect(
        self, timeout: float = 60, *, login: Login | None = ADMIN, listener: str | None = None
    ) -> Connection:
        """Uses TLS and `login` where the listener asks for them."""
        listener = listener or self.listener
        protocol = self.security.protocols[listener] if self.security else "PLAINTEXT"
        tls = self.security.tls if self.security and "SSL" in protocol else None
        login = login if "SASL" in protocol else None
        return Connection(self.host, self.ports[listener], timeout, tls=tls, login=login)

    def http(self, path: str) -> str:
        login = ADMIN if self.security else None
        return http_get(f"http://{self.host}:{self.http_port}{path}", login)

    def metrics(self) -> dict[str, float]:
        """Klamm's samples, by their names and labels as it prints them."""
        lines = [line for line in self.http("/metrics").splitlines() if line[:1] not in "#"]
        return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines)}

    def log_tail(self, lines: int = 40) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-lines:])

    def panics(self) -> list[str]:
        """The lines of the log that tell of one."""
        lines = self.log.read_text(errors="replace").splitlines() if self.log.exists() else []
        return [f"{self.log}: {line}" for line in lines if "panicked at" in line]

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, failed: type[BaseException] | None, *_: object) -> None:
        self.kill()
        assert failed or not self.panics(), self.panics()


class ZooKeeperKafka(Broker):
    """Kafka 0.10, with a ZooKeeper of its own on the controller's port."""

    def __init__(self, folder: Path, release: str) -> None:
        super().__init__("kafka", folder, release=release)
        self.zookeeper: subprocess.Popen[bytes] | None = None
        self.settings = {
            "broker.id": 1,
            "listeners": f"PLAINTEXT://{self.address}",
            "log.dirs": self.data,
            "zookeeper.connect": f"{HOST}:{self.controller_port}",
            "zookeeper.connection.timeout.ms": 60_000,
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 3,
            "delete.topic.enable": "true",
            "log.cleaner.enable": "false",
        }

    def launch(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        config = self.folder / "zookeeper.properties"
        config.write_text(
            f"dataDir={self.folder / 'zookeeper'}\n"
            f"clientPortAddress={HOST}\nclientPort={self.controller_port}\n"
        )
        command = self._java("org.apache.zookeeper.server.ZooKeeperServerMain", config)
        with self.log.open("ab") as log:
            self.zookeeper = subprocess.Popen(command, stdout=log, stderr=log)
        super().launch()

    def kill(self) -> None:
        super().kill()
        if self.zookeeper:
            self.zookeeper.kill()
            self.zookeeper.wait()
            self.zookeeper = None
