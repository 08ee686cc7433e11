"""The container files, as far as they can be tested without a Docker engine."""

import json
import re
import signal

import pytest
import yaml

from harness.broker import free_port, http_get
from harness.peers import REPOSITORY, klamm_binary, program
from harness.processes import Background, run
from harness.wire import Connection

pytestmark = pytest.mark.klamm_only

COMPOSE_FILE = REPOSITORY / "docker-compose.yml"
SERVICE = yaml.safe_load(COMPOSE_FILE.read_text())["services"]["klamm"]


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


def test_docker_compose_accepts_the_file():
    result = run([program("docker-compose"), "-f", COMPOSE_FILE, "config", "--services"])
    assert sorted(result.stdout.split()) == ["klamm", "prometheus"]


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
