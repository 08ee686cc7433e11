"""`klamm cluster recover`, and log levels that change at run time."""

import json

import pytest

from cluster.steps import BRISK, wait_for_in_sync
from harness.cluster import COMBINED
from harness.commands import Klamm
from harness.peers import klamm_binary
from harness.processes import run
from harness.waiting import wait_for
from links import steps

pytestmark = pytest.mark.klamm_only


def recover(node, *options, status=0):
    command = [klamm_binary(), "cluster", "recover", node.data, "--json", *options]
    result = run(command, status=status)
    return result.stderr if status else json.loads(result.stdout)


def test_one_voter_of_three_brings_the_cluster_back(start_cluster):
    cluster = start_cluster(BRISK | {"min.insync.replicas": 2}, brokers=1)
    cluster.create_topic("orders", [[1, 2, 3]])
    cluster.create_topic("beside", [[4]])
    for topic in "orders", "beside":
        steps.write(cluster, topic, b"a", b"b")
    steps.commit(cluster.coordinator("billing"), "billing", {0: 1})
    survivor, broker = cluster[3], cluster[4]
    assert "stop its node" in recover(survivor, status=1)
    cluster.kill()
    cluster[1].wipe()
    cluster[2].wipe()

    plan, other = recover(survivor), recover(broker)
    assert (plan["voters"], plan["recovered"]) == ([1, 2, 3], False)
    assert {"topic": "beside", "partition": 0, "nodes": [4]} in plan["elsewhere"]
    assert (plan["term"], plan["index"]) >= (other["term"], other["index"])
    recover(survivor, "--execute")

    survivor.start()
    cluster.wait_for_voters({3})
    cluster.start(1, 2, 4).wait_until_in_sync()
    cluster.wait_for_voters({1, 2, 3})
    survivor.kill()
    for topic in "orders", "beside":
        assert steps.write(cluster, topic, b"c") == 2
        assert steps.values(cluster, topic) == [b"a", b"b", b"c"]
    assert steps.committed(cluster.coordinator("billing"), "billing") == {0: 1}


def test_a_broker_that_knows_more_than_the_last_voter_brings_it_back(start_cluster):
    cluster = start_cluster(BRISK, brokers=1)
    cluster.create_topic("orders", [[3, 4]])
    steps.write(cluster, "orders", b"a")
    stale, broker = cluster[3], cluster[4]
    stale.kill()
    wait_for_in_sync(cluster, "orders", {4})
    steps.write(cluster, "orders", b"b")
    cluster.kill()
    cluster[1].wipe()
    cluster[2].wipe()

    behind, ahead = ((plan["term"], plan["index"]) for plan in map(recover, [stale, broker]))
    assert behind < ahead
    assert not recover(broker, "--execute")["is_controller"]
    listeners = broker.listeners("broker", "controller")
    broker.settings |= {"process.roles": COMBINED, "listeners": listeners}
    cluster.list_voters()

    broker.start()
    cluster.start().wait_until_in_sync()
    cluster.wait_for_voters({1, 2, 3, 4})
    broker.kill()
    assert steps.values(cluster, "orders") == [b"a", b"b"]


def test_the_log_level_changes_while_a_node_runs(start_broker):
    node = start_broker({"klamm.log.level": "warn"})
    klamm = Klamm(node)

    def logs_the_creation_of(topic):
        steps.create(node, topic)
        return f"created topic {topic}" in node.log.read_text()

    assert not logs_the_creation_of("first")
    klamm("cluster", "log-level", "INFO")
    wait_for("the change", lambda: "log level is now Info" in node.log.read_text())
    assert logs_the_creation_of("second")
    klamm("cluster", "log-level", "error", "--node", 1)
    node.restart()
    assert not logs_the_creation_of("third")
    klamm("cluster", "log-level", "default", "--node", 1)
    wait_for("the change", lambda: node.log.read_text().count("log level is now Info") == 2)
