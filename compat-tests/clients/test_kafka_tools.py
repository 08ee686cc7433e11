"""Apache Kafka's own command-line tools."""

import json
import re

import pytest

from harness import calls
from harness.batches import Record
from harness.peers import kafka_tool
from harness.processes import run
from harness.waiting import wait_for


@pytest.fixture
def tool(broker):
    def run_tool(name, *arguments, stdin=""):
        return run(kafka_tool(name, *arguments, "--bootstrap-server", broker.address), stdin).stdout

    return run_tool


def rows(output, first_word):
    return [line.split() for line in output.splitlines() if line.startswith(first_word)]


def test_topics_creates_grows_describes_and_deletes(tool, wire, name):
    tool("topics", "--create", "--topic", name, "--partitions", 2, "--config", "retention.ms=9000")
    assert name in tool("topics", "--list").split()

    tool("topics", "--alter", "--topic", name, "--partitions", 3)
    description = tool("topics", "--describe", "--topic", name)
    assert re.search(r"PartitionCount: 3\s+ReplicationFactor: 1.*retention.ms=9000", description)
    assert re.findall(r"Partition: (\d)\s+Leader: 1", description) == ["0", "1", "2"]

    tool("topics", "--delete", "--topic", name)
    wait_for("the deletion", lambda: calls.describe_topic(wire, name).error_code == 3)


def test_configs_sets_and_removes_a_topic_override(tool, wire, name):
    calls.create_topic(wire, name, configs={"segment.ms": 60_000})
    change = ["--add-config", "cleanup.policy=[compact,delete]", "--delete-config", "segment.ms"]

    tool("configs", "--alter", "--topic", name, *change)

    overrides = [row[0] for row in rows(tool("configs", "--describe", "--topic", name), "  ")]
    assert overrides == ["cleanup.policy=compact,delete"]


def test_configs_describes_the_broker(tool):
    settings = tool("configs", "--describe", "--broker", 1, "--all")
    assert "offsets.topic.num.partitions=3 sensitive=false synonyms={STATIC_BROKER" in settings


def test_consumer_groups_shows_lag_resets_and_deletes(tool, wire, name):
    calls.create_topic(wire, name)
    calls.produce(wire, name, [b"x"] * 10)
    calls.commit_offsets(wire, name, name, {0: 4})

    assert name in tool("consumer-groups", "--list").split()
    (row,) = rows(tool("consumer-groups", "--describe", "--group", name), name)
    assert row[:6] == [name, name, "0", "4", "10", "6"]

    reset = ["--reset-offsets", "--shift-by", 3, "--all-topics", "--execute"]
    tool("consumer-groups", "--group", name, *reset)
    assert calls.committed_offsets(wire, name, name) == {0: 7}

    assert "successful" in tool("consumer-groups", "--delete", "--group", name)
    assert calls.committed_offsets(wire, name, name) == {}


def test_get_offsets_follows_time_and_delete_records(tool, wire, name, tmp_path):
    calls.create_topic(wire, name, configs={"retention.ms": -1})
    calls.produce(wire, name, [Record(b"x", timestamp=time) for time in (1000, 2000, 9000, 3000)])
    plan = tmp_path / "delete.json"
    plan.write_text(json.dumps({"partitions": [{"topic": name, "partition": 0, "offset": 1}]}))

    assert "low_watermark: 1" in tool("delete-records", "--offset-json-file", plan)

    for time, offset in {"earliest": 1, "latest": 4, "max-timestamp": 2, 1500: 1}.items():
        assert tool("get-offsets", "--topic", name, "--time", time) == f"{name}:0:{offset}\n"


def test_the_console_consumer_reads_what_the_console_producer_wrote(tool, name):
    lines = "apple\tred\nbanana\tyellow\n"
    tool("console-producer", "--topic", name, "--reader-property", "parse.key=true", stdin=lines)

    reading = ["--from-beginning", "--max-messages", 2, "--formatter-property", "print.key=true"]
    assert tool("console-consumer", "--topic", name, *reading) == lines


def test_cluster_prints_the_id_and_the_endpoints(tool, broker, wire):
    assert wire.call("Metadata", 12).cluster_id in tool("cluster", "cluster-id")
    (row,) = rows(tool("cluster", "list-endpoints"), "1")
    assert row[:3] == ["1", "127.0.0.1", str(broker.port)]


def test_broker_api_versions_lists_what_is_usable(tool, broker, wire):
    output = tool("broker-api-versions")
    assert output.startswith(f"{broker.address} (id: 1 rack: null")
    newest = wire.advertised()["Produce"][-1]
    assert f"Produce(0): 0 to {newest} [usable: {newest}]" in output


def test_the_performance_tools_move_every_record(tool, wire, name):
    calls.create_topic(wire, name, partitions=3)
    load = ["--num-records", 5000, "--record-size", 200, "--throughput", -1]

    assert "5000 records sent" in tool("producer-perf-test", "--topic", name, *load)
    assert sum(p.offset for p in calls.list_offsets(wire, name, range(3), calls.LATEST)) == 5000

    header, figures = tool(
        "consumer-perf-test", "--topic", name, "--num-records", 5000
    ).splitlines()
    assert figures.split(", ")[header.split(", ").index("data.consumed.in.nMsg")] == "5000"

    echo = ["--num-records", 20, "--producer-acks", "all", "--record-size", 100]
    assert "Percentiles" in tool("e2e-latency", "--topic", name, *echo)
