"""The container files, as far as they can be tested without a Docker engine."""

import json
import re
import signal
from contextlib import ExitStack

import pytest
import yaml

from harness import calls
from harness.broker import free_port, http_get
from harness.peers import REPOSITORY, klamm_binary, program
from harness.processes import Background, run
from harness.wire import Connection

pytestmark = pytest.mark.klamm_only

COMPOSE_FILE = REPOSITORY / "docker-compose.yml"
SERVICES = yaml.safe_load(COMPOSE_FILE.read_text())["services"]
SERVICE = SERVICES["klamm"]
NODES = ["klamm-1", "klamm-2", "klamm-3"]


def instructions(name):
    return re.findall(rf"(?m)^{name} (.*)$", (REPOSITORY / "Dockerfile").read_text())


class Container:
    """Runs what the image would, with its ports and paths moved to free local ones."""

    def __init__(self, folder, environment):
        (self.volume,) = instructions("VOLUME")
        self.folder = folder
        self.ports = {}
        self.environment = {key: self.localize(value) for key, value in environment.items()}
        source, target = instructions("COPY")[-1].split()
        settings = folder / "server.properties"
        settings.write_text(self.localize((REPOSITORY / source).read_text()))
        words = json.loads(instructions("ENTRYPOINT")[0]) + json.loads(instructions("CMD")[0])
        self.command = self.local_command(word.replace(target, str(settings)) for word in words)

    def port(self, inner):
        return self.ports.setdefault(int(inner), free_port())

    def localize(self, text):
        text = text.replace("0.0.0.0", "127.0.0.1").replace(
            self.volume, str(self.folder / "volume")
        )
        return re.sub(r"(?<=:)\d+\b", lambda port: str(self.port(port[0])), text)

    def local_command(self, words):
        name, *arguments = words
        assert name == "klamm"
        return [klamm_binary(), *arguments]

    def is_ready(self):
        try:
            return http_get(f"http://127.0.0.1:{self.port(9644)}/readyz")
        except OSError:
            return False

    def start(self):
        return Background(self.command, self.environment)

    def klamm(self, *arguments, stdin=""):
        return run([klamm_binary(), *arguments, "-b", f"127.0.0.1:{self.port(9092)}"], stdin).stdout

    def advertised_on(self, inner_port):
        with Connection("127.0.0.1", self.port(inner_port)) as wire:
            (broker,) = wire.call("Metadata", 12).brokers
        return broker.host, broker.port


class Node(Container):
    """One of the cluster's, which finds the others' names through the `ports` that they share."""

    def __init__(self, folder, name, ports):
        self.name, self.shared_ports = name, ports
        folder.mkdir()
        super().__init__(folder, SERVICES[name]["environment"])

    def port(self, inner, name=None):
        return self.shared_ports.setdefault((name or self.name, int(inner)), free_port())

    def localize(self, text):
        def local(address):
            host, port = address.groups()
            return f"127.0.0.1:{self.port(port, host if host in NODES else None)}"

        text = text.replace(self.volume, str(self.folder / "volume"))
        return re.sub(r"([\w.-]+):(\d+)\b", local, text)

    def published_port(self):
        (mapping,) = SERVICES[self.name]["ports"]
        host, outer, inner = mapping.split(":")
        assert (host, outer) == ("127.0.0.1", inner)
        return self.port(inner)


def test_docker_compose_accepts_the_file():
    command = [program("docker-compose"), "-f", COMPOSE_FILE, "--profile", "cluster"]
    result = run([*command, "config", "--services"])
    assert sorted(result.stdout.split()) == ["klamm", *NODES, "prometheus"]
    assert [name for name, service in SERVICES.items() if "profiles" in service] == NODES


def test_prometheus_is_given_every_node_and_its_rules():
    settings = yaml.safe_load((REPOSITORY / "config/prometheus.yml").read_text())
    targets = [
        it for job in settings["scrape_configs"] for it in job["static_configs"][0]["targets"]
    ]
    assert targets == [f"{name}:9644" for name in ["klamm", *NODES]]
    (rules,) = settings["rule_files"]
    assert f"./config/{rules}:/etc/prometheus/{rules}:ro" in SERVICES["prometheus"]["volumes"]


def test_the_cluster_profile_replicates_and_tells_each_network_its_addresses(tmp_path):
    ports = {}
    nodes = [Node(tmp_path / name, name, ports) for name in NODES]
    with ExitStack() as stack:
        processes = [stack.enter_context(node.start()) for node in nodes]
        for node, process in zip(nodes, processes, strict=True):
            process.wait_for("readiness", node.is_ready)
            assert f"{node.name}-data:{node.volume}" in SERVICES[node.name]["volumes"]
            check = map(node.localize, SERVICES[node.name]["healthcheck"]["test"][1:])
            assert "Produce(0)" in run(node.local_command(check)).stdout

        def listed(port):
            with Connection("127.0.0.1", port) as wire:
                return {broker.port for broker in wire.call("Metadata", 12).brokers}

        outside, inside = [it.published_port() for it in nodes], [it.port(19092) for it in nodes]
        for each in outside, inside:
            processes[0].wait_for("all three", lambda each=each: listed(each[0]) == set(each))
        first, second, _ = (f"--bootstrap-server=127.0.0.1:{port}" for port in outside)
        run([klamm_binary(), "produce", "greetings", first], "hello\n")
        with Connection("127.0.0.1", outside[0]) as wire:
            (partition,) = calls.describe_topic(wire, "greetings").partitions
        assert sorted(partition.isr_nodes) == [1, 2, 3]
        processes[0].finish(by=signal.SIGTERM)
        reading = ["consume", "greetings", "--from-beginning", "-e", second]
        assert run([klamm_binary(), *reading]).stdout == "hello\n"


def test_each_network_is_told_an_address_that_it_can_reach(tmp_path):
    container = Container(tmp_path, SERVICE["environment"])
    with container.start() as broker:
        broker.wait_for("readiness", container.is_ready)

        assert "127.0.0.1:9092:9092" in SERVICE["ports"]
        assert container.advertised_on(9092) == ("127.0.0.1", container.port(9092))
        assert container.advertised_on(19092) == ("klamm", container.port(19092))
        check = map(container.localize, SERVICE["healthcheck"]["test"][1:])
        assert "Produce(0)" in run(container.local_command(check)).stdout


@pytest.mark.parametrize("started_by", ["docker run", "docker compose"])
def test_records_live_in_the_volume_and_outlast_the_container(tmp_path, started_by):
    container = Container(tmp_path, SERVICE["environment"] if "compose" in started_by else {})
    with container.start() as broker:
        broker.wait_for("readiness", container.is_ready)
        container.klamm("produce", "greetings", stdin="hello\n")
        broker.finish(by=signal.SIGTERM)

    assert any((tmp_path / "volume").iterdir())
    assert f"klamm-data:{container.volume}" in SERVICE["volumes"]
    with container.start() as broker:
        broker.wait_for("readiness", container.is_ready)
        assert container.klamm("consume", "greetings", "--from-beginning", "-e") == "hello\n"
