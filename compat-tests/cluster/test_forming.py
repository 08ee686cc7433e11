"""How a cluster forms, grows and keeps strangers out."""

import base64
import re
from urllib.error import HTTPError

import pytest

from cluster.steps import BRISK, on_disk, prefer, read, tool, write
from harness import calls
from harness.broker import Broker
from harness.cluster import COMBINED, Cluster
from harness.waiting import wait_for


def cluster_ids(cluster):
    return {cluster.call("Metadata", 12, n.id, topics=[]).cluster_id for n in cluster.live_brokers}


def status_of(node, path):
    try:
        node.http(path)
    except HTTPError as error:
        return error.code
    except OSError:
        return None
    return 200


def last_words(node):
    """Starts a node that must refuse to run."""
    node.launch()
    assert node.process.wait(60) != 0
    node.kill()
    return node.log_tail()


def observers(cluster):
    return {observer.replica_id for observer in cluster.quorum().observers}


def test_three_voters_form_a_cluster_that_a_broker_joins_without_a_vote(start_cluster):
    cluster = start_cluster(BRISK)
    cluster.add("broker")
    cluster.start()
    cluster.create_topic("orders", [[4, 1, 2]])
    write(cluster, "orders", b"first")

    assert len(cluster_ids(cluster)) == 1
    assert on_disk(cluster, 4, "orders") == [b"first"]
    cluster.wait_for_voters({1, 2, 3})
    wait_for("an observer", lambda: observers(cluster) == {4})
    leader = cluster.quorum_leader().id
    status = dict(
        re.findall(r"(?m)^(\w+):\s+(.*)$", tool(cluster, "metadata-quorum", "describe", "--status"))
    )
    assert ({status["ClusterId"]}, status["LeaderId"]) == (cluster_ids(cluster), str(leader))
    assert sorted(re.findall(r'"id": (\d+)', status["CurrentVoters"])) == ["1", "2", "3"]
    assert all(cluster[it].controller_address in status["CurrentVoters"] for it in (1, 2, 3))
    _, *rows = map(
        str.split, tool(cluster, "metadata-quorum", "describe", "--replication").splitlines()
    )
    roles = dict.fromkeys([1, 2, 3], "Follower") | {leader: "Leader", 4: "Observer"}
    assert {int(row[0]): row[-1] for row in rows} == roles


@pytest.mark.klamm_only
def test_a_new_cluster_waits_for_all_its_voters(tmp_path):
    cluster = Cluster("klamm", tmp_path)
    try:
        for node in cluster[1], cluster[2]:
            node.launch()
            wait_for("health", lambda node=node: status_of(node, "/healthz") == 200)
        assert [status_of(cluster[it], "/readyz") for it in (1, 2)] == [503, 503]

        cluster[3].launch()

        wait_for("readiness", lambda: all(status_of(node, "/readyz") == 200 for node in cluster))
        assert len(cluster_ids(cluster)) == 1
    finally:
        cluster.kill()


def test_controllers_that_are_no_brokers_hold_no_partition_and_replace_their_leader(start_cluster):
    cluster = start_cluster(BRISK, size=0, brokers=2, controllers=3)
    assert (cluster.listed_brokers(), cluster.voters()) == ({1, 2}, {3, 4, 5})
    first = cluster.quorum_leader()

    first.kill()

    wait_for("another leader", lambda: cluster.quorum_leader() is not first)
    cluster.create_topic("orders", 4)
    assert {node for p in cluster.partitions().values() for node in p.replicas} == {1, 2}
    write(cluster, "orders", b"first")
    assert read(cluster, "orders") == [b"first"]


@pytest.mark.klamm_only
def test_a_single_node_with_data_grows_into_a_cluster_that_outlives_it(start_cluster):
    cluster = start_cluster(BRISK | {"offsets.topic.replication.factor": 3}, size=1)
    cluster.create_topic("orders")
    write(cluster, "orders", b"early")
    with cluster.connect() as wire:
        calls.commit_offsets(wire, "billing", "orders", {0: 1})
    identity = cluster_ids(cluster)

    assert cluster[1].stop() == 0
    cluster.add(COMBINED)
    cluster.add(COMBINED)
    cluster.list_voters()
    cluster.start()

    cluster.wait_for_voters({1, 2, 3})
    assert cluster.reassign("orders", 0, [1, 2, 3]) == 0
    wait_for("replicas", lambda: all(len(p.in_sync) == 3 for p in cluster.partitions().values()))
    cluster[1].kill()
    assert (read(cluster, "orders"), cluster_ids(cluster)) == ([b"early"], identity)
    with cluster.coordinator("billing").connect() as wire:
        assert calls.committed_offsets(wire, "billing", "orders") == {0: 1}


def test_a_wiped_node_takes_back_its_replicas_and_its_vote(start_cluster):
    cluster = start_cluster(BRISK)
    cluster.create_topic("orders", [[1, 2, 3]])
    write(cluster, "orders", b"first", b"second")
    cluster.wait_for_voters({1, 2, 3})

    cluster[1].wipe()
    cluster.start()

    cluster.wait_until_in_sync()
    cluster.wait_for_voters({1, 2, 3})
    prefer(cluster, "orders", [1, 2, 3])
    assert read(cluster, "orders") == [b"first", b"second"]
    cluster[2].kill()
    # The quorum can decide this only with the vote of the node that was wiped.
    cluster.wait_for_partition("orders", "to drop node 2", lambda p: p.in_sync == {1, 3})


@pytest.mark.klamm_only
def test_a_node_with_another_clusters_disk_is_refused_and_harms_neither(start_cluster, tmp_path):
    cluster = start_cluster(BRISK)
    cluster.create_topic("ours", [[3, 1, 2]])
    write(cluster, "ours", b"ours")
    stranger = Broker("klamm", tmp_path / "stranger")
    stranger.settings |= {"node.id": 3, "controller.quorum.voters": None}
    with stranger, stranger.connect() as wire:
        calls.create_topic(wire, "theirs")
        calls.produce(wire, "theirs", [b"theirs"])
    cluster[3].kill()
    cluster[3].settings["log.dirs"] = stranger.data

    assert "belongs to cluster" in last_words(cluster[3])

    assert (read(cluster, "ours"), set(cluster.partitions())) == ([b"ours"], {("ours", 0)})
    with stranger, stranger.connect() as wire:
        assert [record.value for record in calls.read_records(wire, "theirs")] == [b"theirs"]


@pytest.mark.klamm_only
def test_a_second_node_with_a_live_nodes_id_is_refused(start_cluster):
    cluster = start_cluster(BRISK, size=1, brokers=1)
    cluster.create_topic("orders", [[2]])
    write(cluster, "orders", b"first")
    before = cluster.partitions()
    twin = cluster.add("broker")
    twin.settings["node.id"] = 2

    assert "already has node" in last_words(twin)

    listed = cluster.call("Metadata", 12, topics=[]).brokers
    assert {it.node_id: it.port for it in listed} == {1: cluster[1].port, 2: cluster[2].port}
    assert (read(cluster, "orders"), cluster.partitions()) == ([b"first"], before)


@pytest.mark.klamm_only  # Kafka's voters are fixed when controller.quorum.voters lists them.
def test_kafkas_tool_replaces_a_voter(start_cluster):
    cluster = start_cluster(BRISK)
    newcomer = cluster.add(COMBINED)
    cluster.start()
    wait_for("an observer", lambda: observers(cluster) == {4})

    tool(cluster, "metadata-quorum", "--command-config", newcomer.properties, "add-controller")
    cluster.wait_for_voters({1, 2, 3, 4})
    (leaver,) = [it for it in cluster.quorum().current_voters if it.replica_id == 1]
    directory = base64.urlsafe_b64encode(leaver.replica_directory_id.bytes).decode().rstrip("=")
    removal = ["--controller-id=1", f"--controller-directory-id={directory}"]
    tool(cluster, "metadata-quorum", "remove-controller", *removal)

    cluster.wait_for_voters({2, 3, 4})
    cluster[1].kill()
    cluster[2].kill()
    wait_for("the last two voters to decide", lambda: cluster.listed_brokers() == {3, 4})
