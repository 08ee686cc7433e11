"""Burrow learns of groups by reading `__consumer_offsets`, never by asking a coordinator.

With `--broker kafka` this uses Kafka 3.9, as Burrow 1.2 sends versions that Kafka 4 removed.
"""

import json
import shutil
import socket

import pytest

from harness import calls
from harness.broker import HOST, free_port, http_get
from harness.clients import JAVA
from harness.groups import GroupScene
from harness.peers import KAFKA_3, java, peer
from harness.processes import Background


@pytest.fixture
def zookeeper(tmp_path):
    """Burrow does not start without one."""
    port, config = free_port(), tmp_path / "zookeeper.properties"
    config.write_text(f"dataDir={tmp_path}\nclientPortAddress={HOST}\nclientPort={port}\n")

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex((HOST, port)) == 0

    main_class = "org.apache.zookeeper.server.ZooKeeperServerMain"
    with Background(java(main_class, config, release="0.10.2.0")) as server:
        server.wait_for("ZooKeeper to listen", listens)
        yield f"{HOST}:{port}"


def start_burrow(broker, zookeeper, address, folder):
    cluster = {"class-name": "kafka", "servers": [broker.address], "client-profile": "default"}
    settings = {
        "general": {"pidfile": str(folder / "burrow.pid")},
        "logging": {"filename": str(folder / "burrow.log")},
        "zookeeper": {"servers": [zookeeper]},
        "httpserver": {"default": {"address": address}},
        "client-profile": {"default": {"kafka-version": "0.11.0"}},
        "cluster": {"local": cluster | {"offset-refresh": 1}},
        "consumer": {"local": cluster | {"cluster": "local"}},
    }
    (folder / "burrow.json").write_text(json.dumps(settings))
    binary = shutil.which("Burrow") or peer("burrow/usr/bin/Burrow")
    return Background([binary, "-config-dir", folder])


def test_burrow_reports_a_groups_lag(start_broker, zookeeper, tmp_path):
    broker = start_broker(release=KAFKA_3)
    scene = GroupScene(broker, "billing")
    address = f"{HOST}:{free_port()}"

    def ask(path):
        try:
            return json.loads(http_get(f"http://{address}/v3/kafka/local/{path}"))
        except OSError:
            return {}

    def lags():
        partitions = ask("consumer/billing").get("topics", {}).get("billing", [])
        return [partition["current-lag"] for partition in partitions]

    with start_burrow(broker, zookeeper, address, tmp_path) as burrow:
        # It drops the commits for a topic whose ends it has not seen yet.
        burrow.wait_for("the topic", lambda: ask("topic/billing").get("offsets") == [0, 0, 0, 0])
        with JAVA.consume(broker, "billing", "billing") as consumer:
            scene.pass_wave()
            burrow.wait_for("no lag", lambda: lags() == [0, 0, 0, 0])
            consumer.finish()

        scene.write_wave()
        burrow.wait_for("a wave of lag", lambda: lags() == [5, 5, 5, 5])
        with broker.connect() as wire:
            calls.commit_offsets(wire, "billing", "billing", {0: 6, 1: 8, 3: 10})
        burrow.wait_for("less lag", lambda: lags() == [4, 2, 5, 0])
