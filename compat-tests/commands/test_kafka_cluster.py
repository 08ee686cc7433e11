"""The commands against a cluster of Apache Kafka, whatever `--broker` says."""

import pytest

from harness.cluster import Cluster
from harness.commands import Klamm


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with Cluster("kafka", tmp_path_factory.mktemp("cluster"), size=1, brokers=1) as cluster:
        yield list(cluster)


def test_requests_reach_every_leader_and_coordinator(nodes):
    first, second = map(Klamm, nodes)
    lines = [f"{number}:v" for number in range(200)]
    groups = ["a", "b", "c"]

    first("topic", "create", "spread", "--partitions", 4)
    second("produce", "spread", "-k", ":", stdin="\n".join(lines))

    assert {p["leader"] for p in first.json("topic", "describe", "spread")["partitions"]} == {1, 2}
    for group in groups:
        read = first("consume", "spread", "--from-beginning", "-e", "-k", ":", "--group", group)
        assert sorted(read.split()) == sorted(lines)
        second("group", "reset-offsets", group, "--all-topics", "--shift-by", -1)
        assert first.json("group", "describe", group)["total_lag"] == 4
    assert {group["group"] for group in second.json("group", "list")} >= set(groups)
    trimmed = first.json("topic", "delete-records", "spread", "--all")
    assert sum(row["start_offset"] for row in trimmed) == len(lines)


def test_records_follow_a_leader_that_moves_and_an_outage_can_be_described(nodes):
    klamm = Klamm(nodes[0])
    klamm("topic", "create", "moving", "--partitions", 2, "--replication-factor", 2)
    klamm("topic", "create", "fragile", "--partitions", 2)
    lines = [f"{number}:v" for number in range(2000)]
    reading = ["consume", "moving", "--from-beginning", "-k", ":", "-n", len(lines)]

    with klamm.start(*reading) as consumer, klamm.start("produce", "moving", "-k", ":") as producer:
        producer.write("\n".join(lines[:1000]) + "\n")
        consumer.wait_for_lines(1000)
        nodes[1].stop()
        producer.write("\n".join(lines[1000:]))
        producer.finish()
        consumer.finish()

    assert sorted(consumer.lines) == sorted(lines)
    partitions = klamm.json("topic", "describe", "fragile")["partitions"]
    assert {(p["leader"], p["end_offset"]) for p in partitions} == {(1, 0), (None, None)}
