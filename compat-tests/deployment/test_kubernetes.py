"""`config/kubernetes.yml`: its schema, and its pods' settings and probes on real nodes."""

import copy
import re
import signal

import kubernetes_validate
import pytest
import yaml

from harness.image import Container, instruction
from harness.peers import REPOSITORY
from harness.waiting import wait_for

pytestmark = pytest.mark.klamm_only

OBJECTS = list(yaml.safe_load_all((REPOSITORY / "config/kubernetes.yml").read_text()))
STATEFUL_SET = OBJECTS[-1]
(TEMPLATE,) = STATEFUL_SET["spec"]["template"]["spec"]["containers"]
ALIVE, READY = (TEMPLATE[it]["httpGet"]["path"] for it in ("livenessProbe", "readinessProbe"))
THROTTLED = "follower.replication.throttled.replicas"
# What Kubernetes sets in every pod of a namespace that has a service called kafka.
SERVICE_LINKS = {
    "KAFKA_PORT": "tcp://10.96.0.7:9092",
    "KAFKA_PORT_9092_TCP_PORT": "9092",
    "KAFKA_SERVICE_HOST": "10.96.0.7",
    "KAFKA_SERVICE_PORT_CLIENTS": "9092",
}


def pod(network, ordinal):
    fields = {
        "metadata.labels['apps.kubernetes.io/pod-index']": str(ordinal),
        "metadata.name": f"klamm-{ordinal}",
        "metadata.namespace": "shop",
    }
    values = dict(SERVICE_LINKS)
    for it in TEMPLATE["env"]:
        text = it.get("value") or fields[it["valueFrom"]["fieldRef"]["fieldPath"]]
        values[it["name"]] = re.sub(r"\$\((\w+)\)", lambda name: values[name[1]], text)
    host = f"klamm-{ordinal}.{STATEFUL_SET['spec']['serviceName']}.shop.svc"
    container = Container(network, host, values)
    container.keep_to_own_address()
    return container


def test_each_object_fits_its_schema():
    for it in OBJECTS:
        kubernetes_validate.validate(it, "1.34", strict=True)
    misspelt = copy.deepcopy(STATEFUL_SET)
    misspelt["spec"]["replica"] = 3
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(misspelt, "1.34", strict=True)
    assert [it["mountPath"] for it in TEMPLATE["volumeMounts"]] == [instruction("VOLUME")]


def test_pods_form_a_cluster_and_one_returns_at_another_address(network, capfd):
    first, second, last = pods = [pod(network, ordinal) for ordinal in range(3)]
    first.launch()
    wait_for("health", lambda: first.probe(ALIVE) == 200)
    assert first.probe(READY) == 503
    second.launch()
    process = last.launch()
    wait_for("readiness", lambda: all(it.probe(READY) == 200 for it in pods))
    addresses = [f"{it.host}:9092" for it in pods]
    wait_for("all three", lambda: first.advertised_on(addresses[0]) == addresses)
    topics = f"kafka-topics -b {addresses[0]} --topic orders"
    first.shell(f"{topics} --create --config '{THROTTLED}=*'")
    assert "unknown setting" not in capfd.readouterr().err

    process.finish(by=signal.SIGTERM)
    first.shell(f"klamm bench produce orders --records 20000 -b {addresses[0]}")
    last.move("127.0.0.99")
    last.keep_to_own_address()
    last.environment["KAFKA_FOLLOWER_REPLICATION_THROTTLED_RATE"] = "1000"
    last.launch()
    wait_for("its return", lambda: first.advertised_on(addresses[0]) == addresses)
    wait_for("its start", lambda: "catching up" in last.shell(f"curl -s {last.host}:9644{READY}"))
    assert (last.probe(ALIVE), last.probe(READY)) == (200, 503)

    first.shell(f"klamm topic alter orders -b {addresses[0]} --delete-config {THROTTLED}")
    wait_for("readiness", lambda: last.probe(READY) == 200)
    assert (
        last.shell(f"kafka-topics -b {addresses[2]} --describe --under-replicated-partitions") == ""
    )
