"""`docker-compose.yml`, as far as it can be tested without a Docker engine."""

import signal

import pytest
import yaml

from harness.image import Container, instruction
from harness.peers import REPOSITORY, program
from harness.processes import run
from harness.waiting import wait_for

pytestmark = pytest.mark.klamm_only

COMPOSE_FILE = REPOSITORY / "docker-compose.yml"
SERVICES = yaml.safe_load(COMPOSE_FILE.read_text())["services"]
NODES = ["klamm-1", "klamm-2", "klamm-3"]


def service(network, name):
    assert f"{name}-data:{instruction('VOLUME')}" in SERVICES[name]["volumes"]
    return Container(network, name, SERVICES[name]["environment"])


def published(name):
    host, outer, inner = SERVICES[name]["ports"][0].split(":")
    assert outer == inner
    return f"{host}:{outer}"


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


def test_the_cluster_profile_replicates_and_tells_each_network_its_addresses(network):
    nodes = [service(network, name) for name in NODES]
    for node in nodes:
        node.keep_to_own_address()
        # A published port is reached at 127.0.0.1.
        listeners = node.environment["KAFKA_LISTENERS"]
        node.environment["KAFKA_LISTENERS"] = listeners.replace(node.address, "127.0.0.1", 1)
    processes = [node.launch() for node in nodes]
    wait_for("readiness", lambda: all(node.probe("/readyz") == 200 for node in nodes))

    outside, inside = list(map(published, NODES)), [f"{name}:19092" for name in NODES]
    for each in outside, inside:
        wait_for("all three", lambda each=each: nodes[0].advertised_on(each[0]) == each)
    for node in nodes:
        check = SERVICES[node.host]["healthcheck"]["test"][1:]
        node.run(*(word.replace("127.0.0.1", node.address) for word in check))
    nodes[0].shell(f"echo hello | klamm produce greetings -b {outside[0]}")
    described = nodes[0].shell(f"kafka-topics -b {outside[0]} --describe --topic greetings")
    assert "ReplicationFactor: 3" in described
    processes[0].finish(by=signal.SIGTERM)
    assert (
        nodes[1].shell(f"klamm consume greetings --from-beginning -e -b {outside[1]}") == "hello\n"
    )


def test_each_network_is_told_an_address_that_it_can_reach(network):
    container = service(network, "klamm")
    container.start()

    for address in published("klamm"), "klamm:19092":
        assert container.advertised_on(address) == [address]
    assert "Produce(0)" in container.run(*SERVICES["klamm"]["healthcheck"]["test"][1:]).stdout
