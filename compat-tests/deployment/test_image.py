"""The image in the place of Kafka's: compose environments, and Testcontainers' ways to start it."""

import json
import os
import re
import signal

import pytest

from harness.image import IS_ROOT, Container, instruction
from harness.peers import kafka_tool
from harness.processes import run

pytestmark = pytest.mark.klamm_only

ID = "Klamm-test-cluster-0001"


def plain(*listeners):
    return ",".join(f"{name}:PLAINTEXT" for name in listeners)


def variables(prefix="KAFKA_", **settings):
    return {prefix + key.upper(): value for key, value in settings.items()}


def quorum(voter):
    roles = {"process_roles": "broker,controller", "controller_listener_names": "CONTROLLER"}
    return roles | {"node_id": voter.split("@")[0], "controller_quorum_voters": voter}


ONE_COPY = {
    "offsets_topic_replication_factor": 1,
    "transaction_state_log_replication_factor": 1,
    "transaction_state_log_min_isr": 1,
    "group_initial_rebalance_delay_ms": 0,
}
TWO_NETWORKS = {
    "advertised_listeners": "PLAINTEXT://kafka:29092,PLAINTEXT_HOST://localhost:9092",
    "listener_security_protocol_map": plain("CONTROLLER", "PLAINTEXT", "PLAINTEXT_HOST"),
    "inter_broker_listener_name": "PLAINTEXT",
}
BOTH = ["kafka:29092", "localhost:9092"]
# For each: the variables, the addresses that clients use, and a health check.
COMPOSED = {
    "nothing set": ({}, ["localhost:9092"], "nc -z kafka 9092"),
    "apache": (
        variables(
            **quorum("1@kafka:29093") | TWO_NETWORKS | ONE_COPY,
            listeners="CONTROLLER://:29093,PLAINTEXT_HOST://:9092,PLAINTEXT://:29092",
            log_dirs="/tmp/kraft-combined-logs",
            share_coordinator_state_topic_replication_factor=1,
        )
        | {"CLUSTER_ID": ID},
        BOTH,
        "/opt/kafka/bin/kafka-broker-api-versions.sh --bootstrap-server localhost:9092",
    ),
    "confluent": (
        variables(
            **quorum("1@kafka:29093") | TWO_NETWORKS | ONE_COPY,
            listeners="PLAINTEXT://kafka:29092,CONTROLLER://kafka:29093,PLAINTEXT_HOST://0.0.0.0:9092",
            jmx_port=9101,
            jmx_hostname="localhost",
        )
        | {"CLUSTER_ID": ID},
        BOTH,
        "kafka-cluster cluster-id --bootstrap-server kafka:29092",
    ),
    "confluent with zookeeper": (
        variables(**TWO_NETWORKS | ONE_COPY, broker_id=7, zookeeper_connect="zookeeper:2181"),
        BOTH,
        "kafka-topics --bootstrap-server PLAINTEXT_HOST://localhost:9092 --list",
    ),
    "bitnami without listeners": (
        variables("KAFKA_CFG_", zookeeper_connect="zookeeper:2181"),
        ["kafka:9092"],
        "kafka-topics.sh --bootstrap-server :9092 --list",
    ),
    "bitnami": (
        variables(
            "KAFKA_CFG_",
            **quorum("0@kafka:9093"),
            listeners="PLAINTEXT://:9092,CONTROLLER://:9093,EXTERNAL://:9094",
            advertised_listeners="PLAINTEXT://kafka:9092,EXTERNAL://localhost:9094",
            listener_security_protocol_map=plain("CONTROLLER", "EXTERNAL", "PLAINTEXT"),
        )
        | {"KAFKA_ENABLE_KRAFT": "yes", "ALLOW_PLAINTEXT_LISTENER": "yes"}
        | {"KAFKA_KRAFT_CLUSTER_ID": ID},
        ["kafka:9092", "localhost:9094"],
        "/opt/bitnami/kafka/bin/kafka-topics.sh --bootstrap-server localhost:9094 --list",
    ),
}


def assert_serves(container, address):
    assert container.advertised_on(address) == [address]
    where = f"--bootstrap-server {address} --topic to-{address.replace(':', '-')}"
    container.shell(f"echo hello | kafka-console-producer.sh {where}")
    reading = f"kafka-console-consumer {where} --from-beginning --max-messages 1"
    assert container.shell(reading) == "hello\n"


@pytest.mark.parametrize("image", COMPOSED)
def test_a_compose_environment_starts_unchanged(network, capfd, image):
    environment, addresses, health_check = COMPOSED[image]
    container = Container(network, "kafka", environment)
    container.start()

    container.shell(health_check)
    for address in addresses:
        assert_serves(container, address)
    named = container.shell(f"kafka-cluster.sh cluster-id -b {addresses[0]}")
    assert (named == f"Cluster ID: {ID}\n") == (ID in environment.values())
    warned = re.findall(r"WARN (\S+)", capfd.readouterr().err)
    assert warned == ["zookeeper.connect"] * any("ZOOKEEPER" in it for it in environment)


def test_init_containers_wait_for_a_broker_whose_port_is_mapped(network):
    mapped = variables(
        listeners="PLAINTEXT://:9092", advertised_listeners="PLAINTEXT://localhost:19092"
    )
    container = Container(network, "kafka", mapped)
    container.run("cub", "kafka-ready", "-b", "kafka:9092", 1, 1, status=1)
    waiting = container.launch("cub", "kafka-ready", "-b", "kafka:9092", 1, 60)
    asking = container.launch("kafka-cluster", "cluster-id", "--bootstrap-server", "kafka:9092")

    container.start()
    waiting.finish()
    asking.finish()
    assert "-> ERROR: " in container.shell("kafka-broker-api-versions -b kafka:9092")
    container.run("cub", "kafka-ready", "-b", "kafka:9092", 2, 1, status=1)


@pytest.mark.parametrize(
    ("volume", "data"), [("/var/lib/kafka/data", ""), ("/bitnami", "kafka/data")]
)
def test_records_live_in_the_volume_and_outlast_the_container(network, volume, data):
    container = Container(network, "kafka")
    container.add_volume(volume)
    (container.path(volume) / "lost+found").mkdir(mode=0o700)
    process = container.start()
    container.shell("echo hello | klamm produce greetings")
    process.finish(by=signal.SIGTERM)

    (segment,) = (container.path(volume) / data / "logs" / "topics").rglob("*.log")
    assert segment.stat().st_uid == (1000 if IS_ROOT else os.geteuid())
    container.start()
    assert container.shell("klamm consume greetings --from-beginning -e") == "hello\n"


def test_a_volume_with_kafkas_data_is_refused_and_left_alone(network):
    container = Container(network, "kafka")
    (container.volume / "meta.properties").write_text(f"version=1\ncluster.id={ID}\nnode.id=1\n")

    said = container.run(*json.loads(instruction("CMD")), status=1).stderr
    assert re.search("error: .*/var/lib/kafka/data.*Kafka", said)
    assert [it.name for it in container.volume.iterdir()] == ["meta.properties"]


@pytest.mark.parametrize(("limit", "budget"), [("max", 512 << 20), (1 << 30, (512 << 20) // 5)])
def test_the_budgets_follow_the_cgroups_limit_unless_they_are_set(network, limit, budget):
    container = Container(network, "kafka", {"KAFKA_KLAMM_GROUPS_MAX_BYTES": 1 << 40})
    container.path("sys/fs/cgroup/memory.max").write_text(f"{limit}\n")
    container.start()

    shown = run(
        [
            *container.enter,
            *kafka_tool(
                "configs",
                "--bootstrap-server",
                "localhost:9092",
                "--describe",
                "--broker",
                1,
                "--all",
            ),
        ]
    ).stdout
    assert f" klamm.memory.max.bytes={budget} " in shown
    assert f" klamm.groups.max.bytes={1 << 40} " in shown


CONFLUENT = "/etc/confluent/docker"
WITHOUT_ZOOKEEPER = f"""
sed -i /KAFKA_ZOOKEEPER_CONNECT/d {CONFLUENT}/configure
echo kafka-storage format -t {ID} -c /etc/kafka/kafka.properties >> {CONFLUENT}/configure
"""
WITH_ZOOKEEPER = """
echo clientPort=2181 > zookeeper.properties
zookeeper-server-start zookeeper.properties &
export KAFKA_ZOOKEEPER_CONNECT=localhost:2181
"""
IN_STEPS = f". {CONFLUENT}/bash-config; {CONFLUENT}/configure; {CONFLUENT}/launch"
NO_CHECKS = f"echo > {CONFLUENT}/ensure\n"
RECOVERED, STARTED = "Transitioning from RECOVERY to RUNNING", "Kafka Server started"
NUMBERED = r"\[KafkaServer id=\d+\] started"
BALANCING = "Checking need to trigger auto leader balancing"
# For each module: the clients' port, the shell, what its script runs, and the line that it awaits.
MODULES = {
    "java": (9092, "bash", "/etc/kafka/docker/run", RECOVERED),
    "java, confluent": (9092, "bash", f"{CONFLUENT}/run", RECOVERED),
    "java, old": (9093, "bash", f"{NO_CHECKS}{WITH_ZOOKEEPER}{CONFLUENT}/run", NUMBERED),
    "python": (9093, "sh", WITH_ZOOKEEPER + IN_STEPS, NUMBERED),
    "python, kraft": (9093, "sh", WITHOUT_ZOOKEEPER + IN_STEPS, STARTED),
    "go": (9093, "bash", WITHOUT_ZOOKEEPER + NO_CHECKS + IN_STEPS, RECOVERED),
    "rust": (9092, "bash", "touch /opt/kafka/start.sh; /etc/kafka/docker/run", STARTED),
}


@pytest.mark.parametrize("module", MODULES)
def test_testcontainers_starts_it(network, module):
    port, shell, script, line = MODULES[module]
    inner, has_zookeeper = 9092 + 9093 - port, line == NUMBERED
    listeners = f"PLAINTEXT://0.0.0.0:{port},BROKER://0.0.0.0:{inner}"
    environment = variables(
        **ONE_COPY | ({} if has_zookeeper else quorum("1@localhost:9094")),
        listeners=listeners + ("" if has_zookeeper else ",CONTROLLER://0.0.0.0:9094"),
        listener_security_protocol_map=plain("BROKER", "PLAINTEXT", "CONTROLLER"),
        inter_broker_listener_name="BROKER",
        broker_id=1,
        offsets_topic_num_partitions=1,
        log_flush_interval_messages=2**63 - 1,
        rest_bootstrap_servers=listeners,
    )
    container = Container(network, "kafka", environment | {"CLUSTER_ID": ID})
    advertised = f"PLAINTEXT://localhost:{port},BROKER://$(hostname -i):{inner}"

    process = container.launch(
        shell, "-ec", f"export KAFKA_ADVERTISED_LISTENERS={advertised}\n{script}"
    )
    process.wait_for("the line", lambda: any(re.search(line, it) for it in process.lines))
    assert_serves(container, f"localhost:{port}")
    assert_serves(container, f"{container.address}:{inner}")


def test_testcontainers_starts_it_and_then_tells_it_the_mapped_port(network):
    """As Rust's Confluent module does, which does not wait for its command to end."""
    environment = variables(
        zookeeper_connect="localhost:2181",
        listeners="PLAINTEXT://0.0.0.0:9093,BROKER://0.0.0.0:9092",
        advertised_listeners="PLAINTEXT://localhost:9093,BROKER://localhost:9092",
        listener_security_protocol_map=plain("BROKER", "PLAINTEXT"),
        inter_broker_listener_name="BROKER",
        broker_id=1,
    )
    container = Container(network, "kafka", environment)
    process = container.launch("bash", "-c", WITH_ZOOKEEPER + IN_STEPS)

    def has_said(phrase):
        return any(phrase in line for line in process.lines)

    process.wait_for("the first line", lambda: has_said("Creating new log file"))
    assert_serves(container, "localhost:9093")
    assert not has_said(BALANCING)
    change = "advertised.listeners=[PLAINTEXT://127.0.0.1:9093,BROKER://localhost:9092]"
    words = "--alter --bootstrap-server 0.0.0.0:9092 --entity-type brokers --entity-name 1"
    changing = container.launch("kafka-configs", *words.split(), "--add-config", change)

    process.wait_for("the second line", lambda: has_said(BALANCING))
    assert_serves(container, "127.0.0.1:9093")
    changing.finish()
