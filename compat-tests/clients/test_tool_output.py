"""Apache Kafka's administrative tools print for Klamm what they print for Kafka."""

import json
import re
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import calls
from harness.batches import Record
from harness.broker import KAFKA_CLUSTER_ID, Broker
from harness.codec import Codec
from harness.peers import kafka_tool
from harness.processes import run
from harness.transactions import Transactor, read_committed
from harness.waiting import wait_for

pytestmark = pytest.mark.klamm_only

OFFSETS = "__consumer_offsets"
SETTINGS = {
    "klamm.cluster.id": KAFKA_CLUSTER_ID,
    "transaction.partition.verification.enable": "false",
    "group.consumer.session.timeout.ms": 900_000,
    "group.consumer.max.session.timeout.ms": 900_000,
}
# Kafka reports its cluster's own default for this beside a topic's overrides.
KAFKAS_OWN_DEFAULT = r"min\.insync\.replicas=1,?"
LACKING_FEATURES = r"^Feature: (kraft|streams|eligible).*\n"


def set_scene(broker):
    with broker.connect() as wire:
        calls.create_topic(wire, "orders", 2, {"retention.ms": -1})
        calls.produce(wire, "orders", [Record(b"x", timestamp=1000 * n) for n in range(1, 6)])
        for group in ("billing", "modern"):
            calls.commit_offsets(wire, group, "orders", {0: 2, 1: 0})
        join = {
            "subscribed_topic_names": ["orders"],
            "topic_partitions": [],
            "rebalance_timeout_ms": 9,
        }
        calls.succeeded(
            wire.call("ConsumerGroupHeartbeat", 1, group_id="modern", member_id="m", **join)
        )
        calls.create_topic(wire, "ledger")
        producer = Transactor(wire, "payments", is_implicit=True)
        producer.send("ledger", Record(b"x", timestamp=1000))
        producer.finish(commit=True)


@pytest.fixture(scope="module")
def brokers(tmp_path_factory):
    with (
        Broker("klamm", tmp_path_factory.mktemp("klamm"), SETTINGS) as klamm,
        Broker("kafka", tmp_path_factory.mktemp("kafka"), SETTINGS) as kafka,
    ):
        for broker in (klamm, kafka):
            set_scene(broker)
        yield klamm, kafka


def output(broker, command):
    tool, *arguments = shlex.split(command)
    at = 1 if tool == "cluster" else 0
    arguments[at:at] = ["--bootstrap-server", broker.address]
    text = run(kafka_tool(tool, *arguments)).stdout
    text = text.replace(str(broker.port), "PORT").replace(str(broker.data), "DIR")
    text = re.sub(r"TopicId: \S+|Epoch: \d+$|\b\d{13}\b", "VARIES", text, flags=re.M)
    text = re.sub(r"SupportedMinVersion: \d\.\d-IV\d", "", text)
    text = re.sub(f"{KAFKAS_OWN_DEFAULT}|{LACKING_FEATURES}", "", text, flags=re.M)
    return sorted(" ".join(line.split()) for line in text.splitlines())


@pytest.mark.parametrize(
    "commands",
    [
        ["topics --describe --topic orders", "topics --list"],
        [
            "configs --alter --group modern --add-config consumer.heartbeat.interval.ms=6000",
            "configs --alter --broker-defaults --add-config log.cleaner.backoff.ms=9000",
            "configs --describe --entity-type groups",
            "configs --describe --broker 1",
        ],
        [
            "consumer-groups --list --type --state",
            "consumer-groups --describe --all-groups",
            "consumer-groups --describe --group modern --members --verbose",
            "consumer-groups --describe --group modern --state --verbose",
            "consumer-groups --delete-offsets --group billing --topic orders:1",
            "groups --list",
        ],
        ["get-offsets --topic orders --time 2500", "delete-records --offset-json-file PLAN"],
        ["features describe", "features downgrade --feature group.version=0 --dry-run"],
        ["cluster cluster-id", "cluster list-endpoints"],
        [
            "transactions list",
            "transactions describe-producers --topic ledger --partition 0",
        ],
    ],
    ids=lambda commands: commands[0].split()[0],
)
def test_a_tool_prints_the_same(brokers, commands, tmp_path):
    plan = tmp_path / "plan.json"
    plan.write_text(json.dumps({"partitions": [{"topic": "orders", "partition": 0, "offset": 1}]}))
    for command in commands:
        with ThreadPoolExecutor() as pool:
            ours, theirs = pool.map(output, brokers, [command.replace("PLAN", str(plan))] * 2)
        assert ours and ours == theirs, command


def test_log_dirs_gives_the_same_sizes(brokers):
    def partitions(broker):
        (report,) = [
            line
            for line in output(broker, "log-dirs --describe --topic-list orders")
            if line[0] == "{"
        ]
        (folder,) = json.loads(report)["brokers"][0]["logDirs"]
        return folder["logDir"], sorted(folder["partitions"], key=str)

    ours, theirs = map(partitions, brokers)
    assert ours == theirs and len(ours[1]) == 2


def test_kafkas_formatter_reads_the_transaction_log(brokers):
    formatter = "--formatter org.apache.kafka.tools.consumer.TransactionLogMessageFormatter"
    read = "console-consumer --topic __transaction_state --from-beginning --timeout-ms 3000"
    assert '"transactionalId":"payments"' in "".join(output(brokers[0], f"{read} {formatter}"))


@pytest.mark.parametrize(
    "kind, name",
    [
        (3, "Metadata"),
        (5, "MemberMetadata"),
        (6, "TargetAssignmentMetadata"),
        (7, "TargetAssignmentMember"),
        (8, "CurrentMemberAssignment"),
    ],
)
def test_a_consumer_groups_records_are_kafkas(brokers, kind, name):
    def decode(part, version, data):
        return Codec(f"ConsumerGroup{name}{part}", version, "group-coordinator").decode(data[2:])

    def newest(broker):
        with broker.connect() as wire:
            partitions = len(calls.describe_topic(wire, OFFSETS).partitions)
            records = [r for n in range(partitions) for r in calls.read_records(wire, OFFSETS, n)]
        record = [r for r in records if int.from_bytes(r.key[:2]) == kind][-1]
        value = decode("Value", int.from_bytes(record.value[:2]), record.value)
        # Topic ids, their hash and the time differ.
        text = re.sub(r"UUID\(.*?\)|-?\d{12,}", "VARIES", repr(value))
        return decode("Key", 0, record.key), text

    ours, theirs = map(newest, brokers)
    assert ours == theirs


def test_transactions_finds_and_aborts_a_hanging_one(brokers):
    klamm = brokers[0]
    with klamm.connect() as wire:
        calls.create_topic(wire, "stuck")
        faulty = Transactor(wire, "faulty", is_implicit=False)
        assert faulty.send("stuck", Record(b"hanging", timestamp=1000), adds=False) == 0
        calls.produce(wire, "stuck", [b"behind"])
        assert read_committed(wire, "stuck") == []

        (found,) = [
            line
            for line in output(klamm, "transactions find-hanging --broker-id 1")
            if "stuck" in line
        ]
        assert found.split()[:3] == ["stuck", "0", str(faulty.id)]
        output(klamm, "transactions abort --topic stuck --partition 0 --start-offset 0")

        assert [r.value for r in wait_for("the abort", lambda: read_committed(wire, "stuck"))] == [
            b"behind"
        ]


def test_consoles_find_a_version_where_they_look(brokers):
    with brokers[0].connect() as wire:
        ask = {"resource_type": 4, "resource_name": "1", "configuration_keys": None}
        configs = wire.call("DescribeConfigs", 4, resources=[ask]).results[0].configs
    (version,) = [c.value for c in configs if c.name == "inter.broker.protocol.version"]
    assert f"FinalizedVersionLevel: {version}" in "".join(output(brokers[1], "features describe"))
