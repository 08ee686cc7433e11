"""`klamm cluster`, on a cluster of several nodes."""

import json
from collections import Counter

import pytest

from harness import peers
from harness.broker import KAFKA_CLUSTER_ID
from harness.cluster import Cluster
from harness.commands import Klamm
from harness.processes import run
from harness.waiting import wait_for

TOPIC, BROKER = 2, 4
DYNAMIC_SOURCES = (1, 2)


def loads(cluster):
    return Counter(node for state in cluster.partitions().values() for node in state.replicas)


def leaders(cluster):
    return Counter(state.leader for state in cluster.partitions().values())


def throttles(cluster, topic):
    """The throttles that are set on the topic and on the running brokers."""
    asks = [(None, TOPIC, topic)] + [(n.id, BROKER, str(n.id)) for n in cluster.live_brokers]
    found = {}
    for via, kind, name in asks:
        resource = {"resource_type": kind, "resource_name": name, "configuration_keys": None}
        (result,) = cluster.call("DescribeConfigs", 4, via, resources=[resource]).results
        own = [it for it in result.configs if it.config_source in DYNAMIC_SOURCES]
        found |= {(name, it.name): it.value for it in own if "throttled" in it.name}
    return found


def stop(cluster, node):
    cluster[node].stop()
    live = cluster.live_brokers
    wait_for("it to be fenced", lambda: all(node not in cluster.listed_brokers(n.id) for n in live))


def test_a_rebalance_evens_out_a_cluster_and_keeps_records_and_racks(start_cluster):
    cluster = start_cluster(size=1, brokers=3, racks=["a", "b", "a", "b"])
    klamm = Klamm(cluster[1])
    cluster.create_topic("lopsided", [[1, 2]] * 8)
    lines = [f"{number}:v" for number in range(200)]
    klamm("produce", "lopsided", "-k", ":", stdin="\n".join(lines))

    plan = klamm.json("cluster", "rebalance", "--dry-run")
    assert sum(len(set(move["to"]) - set(move["from"])) for move in plan["moves"]) == 8
    assert "nothing was moved" in klamm("cluster", "rebalance", "--dry-run")
    assert loads(cluster) == {1: 8, 2: 8}

    assert klamm.json("cluster", "rebalance", "--throttle", 10_000_000)["moves"] == plan["moves"]
    assert loads(cluster) == dict.fromkeys([1, 2, 3, 4], 4)
    wait_for("even leaders", lambda: leaders(cluster) == dict.fromkeys([1, 2, 3, 4], 2))
    assert all({n % 2 for n in p.replicas} == {0, 1} for p in cluster.partitions().values())
    wait_for("the throttles to go", lambda: not throttles(cluster, "lopsided"))
    assert klamm("cluster", "rebalance") == "Nothing has to move.\n"
    read = klamm("consume", "lopsided", "--from-beginning", "-e", "-k", ":")
    assert sorted(read.split()) == sorted(lines)


def test_leaders_are_evened_out_by_election_where_no_replica_has_to_move(start_cluster):
    cluster = start_cluster(size=1, brokers=1)
    cluster.create_topic("led-by-one", [[1, 2]] * 6)

    report = Klamm(cluster[1]).json("cluster", "rebalance")

    assert ([move["to"] for move in report["moves"]], report["elected"]) == ([[2, 1]] * 3, 3)
    wait_for("even leaders", lambda: leaders(cluster) == {1: 3, 2: 3})


@pytest.mark.long
def test_an_interrupted_drain_shows_in_the_status_and_a_second_run_ends_it(start_cluster):
    cluster = start_cluster({"replica.fetch.max.bytes": 100_000}, size=1, brokers=2)
    klamm = Klamm(cluster[1])
    cluster.create_topic("heavy", [[2, 1]])
    klamm("produce", "heavy", stdin=("x" * 10_000 + "\n") * 2_000)

    with klamm.start("cluster", "drain", 2, "--throttle", 50_000) as first:
        first.wait_for("the move to start", lambda: klamm.json("cluster", "status")["moves"])

    status = klamm.json("cluster", "status")
    (move,) = status["moves"]
    assert (move["topic"], move["adding"], move["removing"]) == ("heavy", [3], [2])
    assert status["under_replicated"] == []
    left = throttles(cluster, "heavy")
    assert left["heavy", "follower.replication.throttled.replicas"] == "0:3"
    assert left["3", "follower.replication.throttled.rate"] == "50000"
    assert "still has replicas" in klamm.error("cluster", "forget", 2)

    second = klamm.json("cluster", "drain", 2, "--throttle", 1_000_000_000)
    assert (second["moves"], second["under_way"]) == ([], 1)
    assert loads(cluster) == {1: 1, 3: 1}
    wait_for("the throttles to go", lambda: not throttles(cluster, "heavy"))
    assert klamm.error("cluster", "forget", 2) == "error: broker 2 is up; stop it first"


def test_a_dead_broker_is_reported_drained_and_forgotten(start_cluster):
    cluster = start_cluster(size=1, brokers=2, racks=["a", "b", "b"])
    klamm = Klamm(cluster[1])
    cluster.create_topic("lax", [[3, 1]], {"min.insync.replicas": 1})
    cluster.create_topic("strict", [[1, 3]], {"min.insync.replicas": 2})
    cluster.create_topic("lone", [[3]])
    cluster.create_topic("wide", [[1, 2, 3]], {"min.insync.replicas": 2})
    stop(cluster, 3)

    status = klamm.json("cluster", "status")
    rows = [[b[key] for key in ("id", "rack", "state", "replicas")] for b in status["brokers"]]
    assert rows == [[1, "a", "up", 3], [2, "b", "up", 1], [3, "b", "fenced", 4]]
    assert [broker["leaders"] for broker in status["brokers"]] == [3, 0, 0]
    assert status["cluster_id"] == cluster.call("Metadata", 12, topics=[]).cluster_id
    assert status["quorum"]["voters"] == [{"id": 1, "lag": 0}]
    assert 2 in [observer["id"] for observer in status["quorum"]["observers"]]
    assert [p["topic"] for p in status["offline"]] == ["lone"]
    assert [p["topic"] for p in status["under_min_in_sync"]] == ["lone", "strict"]
    assert {p["topic"] for p in status["under_replicated"]} >= {"lax", "strict", "wide"}
    table = [line.split() for line in klamm("cluster", "status").splitlines()]
    assert ["strict-0", "under-min-in-sync", "1", "1,3", "1"] in table

    assert "there is no broker 9" in klamm.error("cluster", "drain", 9)
    assert "too few brokers to drain 3: wide-0" in klamm.error("cluster", "drain", 3)
    assert loads(cluster)[3] == 4
    klamm("topic", "delete", "wide")
    assert "no leader to copy from (1, such as lone-0)" in klamm.error("cluster", "drain", 3)
    assert loads(cluster) == {1: 2, 2: 2, 3: 1}
    klamm("topic", "delete", "lone")

    assert klamm("cluster", "forget", 3) == "Forgot broker 3.\n"
    wait_for("it to go", lambda: len(klamm.json("cluster", "status")["brokers"]) == 2)
    assert "BROKER_ID_NOT_REGISTERED" in klamm.error("cluster", "forget", 3)


def test_a_move_to_a_dead_broker_is_named_and_a_drain_redirects_it(start_cluster, tmp_path):
    cluster = start_cluster(size=1, brokers=2)
    klamm = Klamm(cluster[1])
    cluster.create_topic("stuck", [[1]])
    stop(cluster, 3)
    assert cluster.reassign("stuck", 0, [3]) == 0
    impatient = tmp_path / "client.properties"
    impatient.write_text("default.api.timeout.ms=3000")

    refusal = klamm.error("cluster", "drain", 2, "--command-config", impatient)
    assert "stuck-0 needs broker 3, which is down" in refusal

    klamm("cluster", "drain", 3)
    assert cluster.reassignments() == set()
    assert cluster.partition("stuck").replicas in ([1], [2])


def test_the_status_shows_the_brokers_of_a_cluster_without_a_controller(start_cluster):
    cluster = start_cluster(size=0, brokers=1, controllers=1)
    klamm = Klamm(cluster[1])
    assert "is the only voter" in klamm.error("cluster", "remove-voter", 2)
    assert "the voters are 2" in klamm.error("cluster", "remove-voter", 1)
    assert "does not follow the quorum" in klamm.error("cluster", "add-voter", 9)
    assert klamm("cluster", "add-voter", 2) == "Node 2 is a voter already.\n"
    cluster[2].kill()

    result = run(klamm.command("cluster", "status", "--json"))

    status = json.loads(result.stdout)
    assert (status["quorum"], [broker["id"] for broker in status["brokers"]]) == (None, [1])
    assert "cannot show the quorum" in result.stderr


def format_for_changing_voters(node, first):
    """Kafka's voters can change only in a quorum that was not listed in the settings."""
    node.settings["controller.quorum.voters"] = None
    node.settings["controller.quorum.bootstrap.servers"] = first.controller_address
    node.folder.mkdir(parents=True, exist_ok=True)
    lines = [f"{key}={value}\n" for key, value in node.settings.items() if value is not None]
    node.properties.write_text("".join(lines))
    mode = "--standalone" if node is first else "--no-initial-controllers"
    arguments = ["format", "-t", KAFKA_CLUSTER_ID, "-c", node.properties, mode]
    run(peers.java("kafka.tools.StorageTool", *arguments))


def test_a_controller_gets_a_vote_and_loses_it(broker_kind, tmp_path):
    cluster = Cluster(broker_kind, tmp_path, size=1)
    joiner, listener = cluster.add("broker,controller"), []
    if broker_kind == "kafka":
        listener = ["--listener", f"CONTROLLER://{joiner.controller_address}"]
        for node in cluster:
            format_for_changing_voters(node, cluster[1])

    with cluster:
        klamm = Klamm(cluster[1])
        assert klamm.json("cluster", "add-voter", 2, *listener) == {"node": 2, "added": True}
        cluster.wait_for_voters({1, 2})
        assert klamm("cluster", "remove-voter", 2) == "Node 2 is no longer a voter.\n"
        cluster.wait_for_voters({1})
