"""MirrorMaker 2 copies around a ring of three: from Kafka to Klamm, to another, and to Kafka."""

import signal
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import pytest
from confluent_kafka import Consumer

from harness import calls
from harness.batches import Record
from harness.broker import HOST, Broker, free_port
from harness.mirror_maker import for_each, start_mirror_maker
from harness.pipelines import SHORT_SESSIONS, Feeder, Output

DIRECTIONS = ["kafka-klamm", "klamm-other", "other-kafka"]
TOPIC_RESOURCE, SET_ON_THE_TOPIC = 2, 1
SET, DELETE = 0, 1
FIRST_SETTINGS = {"retention.ms": "86400000", "max.message.bytes": "500000"}
# This replaces MirrorMaker's own list, so it repeats what matters of that.
NOT_FOR_KAFKA = (
    "klamm[.].*,.*throttled.replicas,message.timestamp.type,"
    "unclean.leader.election.enable,min.insync.replicas"
)

QUICK_CONNECTORS = {
    f"{work}.interval.seconds": 1
    for work in (
        "refresh.topics",
        "refresh.groups",
        "sync.topic.configs",
        "sync.group.offsets",
        "emit.checkpoints",
    )
} | {
    "offset.storage.partitions": 1,
    "status.storage.partitions": 1,
    # Heartbeats would start a worker for each opposite direction, and restart the tasks at each
    # step that their topics take around the ring.
    "emit.heartbeats.enabled": "false",
    "heartbeats.replication.enabled": "false",
}
QUICK_WORKER = {
    "offset.flush.interval.ms": 200,
    "scheduled.rebalance.max.delay.ms": 0,
    "session.timeout.ms": 3000,
    "heartbeat.interval.ms": 300,
}


@dataclass
class Flow:
    source: Broker
    target: Broker
    source_alias: str
    target_alias: str

    @property
    def name(self):
        return f"{self.source_alias}->{self.target_alias}"

    def copy_of(self, topic):
        return f"{self.source_alias}.{topic}"


@pytest.fixture(scope="module")
def brokers(broker_kind, tmp_path_factory):
    settings = SHORT_SESSIONS | {"transaction.abort.timed.out.transaction.cleanup.interval.ms": 500}
    kinds = {"kafka": "kafka", "klamm": broker_kind, "other": broker_kind}
    with ExitStack() as stack:
        started = {
            name: stack.enter_context(Broker(kind, tmp_path_factory.mktemp(name), settings))
            for name, kind in kinds.items()
        }
        yield started


def ring(brokers, suffix):
    """Aliases name MirrorMaker's own topics and groups, so a suffix gives it a fresh state."""
    ends = {direction: direction.split("-") for direction in DIRECTIONS}
    return {
        direction: Flow(brokers[source], brokers[target], source + suffix, target + suffix)
        for direction, (source, target) in ends.items()
    }


def start(flows, folder, properties, worker_properties=None):
    addresses = {flow.source_alias: flow.source.address for flow in flows}
    workers = for_each(addresses, QUICK_WORKER | (worker_properties or {}))
    names = [flow.name for flow in flows]
    return start_mirror_maker(addresses, names, folder, QUICK_CONNECTORS | workers | properties)


def write(broker, topic, numbers, partition=0):
    a_while_ago = int(time.time() - 600) * 1000
    records = [
        Record(f"value {n}".encode(), f"key {n}".encode(), [("from", b"test")], a_while_ago + n)
        for n in numbers
    ]
    with broker.connect() as wire:
        calls.produce(wire, topic, records, partition)


def contents(broker, topic):
    """The records of each partition, or None until the topic is served."""
    with broker.connect() as wire:
        partitions = range(len(calls.describe_topic(wire, topic).partitions))
        if not partitions:
            return None
        calls.wait_until_led(wire, topic, len(partitions))
        return [calls.read_records(wire, topic, partition) for partition in partitions]


def own_settings(broker, topic):
    resource = {"resource_type": TOPIC_RESOURCE, "resource_name": topic, "configuration_keys": None}
    with broker.connect() as wire:
        (result,) = wire.call("DescribeConfigs", 4, resources=[resource]).results
    return {c.name: c.value for c in result.configs if c.config_source == SET_ON_THE_TOPIC}


def copy_has(flow, topic, settings):
    return lambda: own_settings(flow.target, flow.copy_of(topic)) == settings


def alter(broker, topic, settings):
    """A value of None deletes the setting."""
    changes = [
        {"name": key, "value": value, "config_operation": DELETE if value is None else SET}
        for key, value in settings.items()
    ]
    resource = {"resource_type": TOPIC_RESOURCE, "resource_name": topic, "configs": changes}
    with broker.connect() as wire:
        calls.succeeded(wire.call("IncrementalAlterConfigs", 1, resources=[resource]).responses[0])


def consume(broker, group, topic, count):
    """Joins the group, reads on from its offset, commits and leaves."""
    consumer = Consumer(
        {"bootstrap.servers": broker.address, "group.id": group, "auto.offset.reset": "earliest"}
    )
    try:
        consumer.subscribe([topic])
        return [message.value() for message in consumer.consume(count, 60)]
    finally:
        consumer.close()


def values(numbers):
    return [f"value {number}".encode() for number in numbers]


@pytest.fixture(scope="class")
def flows(brokers):
    flows = ring(brokers, "1")
    for flow in flows.values():
        with flow.source.connect() as wire:
            calls.create_topic(wire, "growing", 2)
            calls.create_topic(wire, "tuned", 1, FIRST_SETTINGS)
            calls.create_topic(wire, "special")
            calls.create_topic(wire, "trimmed")
            # The copy starts at 0, so its offsets are 30 below the source's.
            write(flow.source, "trimmed", range(100))
            trim = {"name": "trimmed", "partitions": [{"partition_index": 0, "offset": 30}]}
            reply = wire.call("DeleteRecords", 2, topics=[trim], timeout_ms=30_000)
            calls.succeeded(reply.topics[0].partitions[0])
    return flows


@pytest.fixture(scope="class")
def process(flows, tmp_path_factory):
    properties = {
        "topics": "growing,tuned,special,trimmed",
        "sync.group.offsets.enabled": "true",
        "offset.lag.max": 0,
        f"{flows['other-kafka'].name}.config.properties.exclude": NOT_FOR_KAFKA,
    }
    with start(flows.values(), tmp_path_factory.mktemp("mirror"), properties) as process:
        yield process


class TestAtLeastOnce:
    """A class, so that the process that these share ends before the brokers are killed."""

    @pytest.mark.parametrize("direction", DIRECTIONS)
    def test_records_and_added_partitions_follow(self, process, flows, direction):
        flow = flows[direction]

        def is_copied():
            return contents(flow.target, flow.copy_of("growing")) == contents(
                flow.source, "growing"
            )

        write(flow.source, "growing", range(50), partition=0)
        write(flow.source, "growing", range(50, 80), partition=1)
        process.wait_for("two partitions to be copied", is_copied)

        with flow.source.connect() as wire:
            growth = {"name": "growing", "count": 3, "assignments": None}
            reply = wire.call("CreatePartitions", 3, topics=[growth], timeout_ms=30_000)
            calls.succeeded(reply.results[0])
            calls.wait_until_led(wire, "growing", 3)
        write(flow.source, "growing", range(80, 100), partition=2)
        process.wait_for("the third partition to be copied", is_copied)

        assert list(map(len, contents(flow.target, flow.copy_of("growing")))) == [50, 30, 20]

    @pytest.mark.parametrize("direction", DIRECTIONS)
    def test_settings_follow(self, process, flows, direction):
        flow = flows[direction]
        process.wait_for("these settings and no other", copy_has(flow, "tuned", FIRST_SETTINGS))

        changed = {"retention.ms": "3600000", "cleanup.policy": "compact"}
        alter(flow.source, "tuned", changed | {"max.message.bytes": None})
        process.wait_for(
            "a changed, an added and a deleted setting", copy_has(flow, "tuned", changed)
        )

    @pytest.mark.klamm_only
    def test_klamms_own_settings_follow_unless_they_are_excluded(self, process, flows):
        common, own = {"retention.ms": "3600000"}, {"klamm.durability": "os"}
        for direction, expected in [("klamm-other", common | own), ("other-kafka", common)]:
            flow = flows[direction]
            alter(flow.source, "special", common | own)
            process.wait_for(f"{expected} on the copy", copy_has(flow, "special", expected))

    @pytest.mark.parametrize("direction", DIRECTIONS)
    def test_a_group_resumes_on_the_target(self, process, flows, direction):
        flow = flows[direction]
        group, copy = f"readers-{direction}", flow.copy_of("trimmed")

        def translated():
            with flow.target.connect() as wire:
                return calls.committed_offsets(wire, group, copy)

        assert consume(flow.source, group, "trimmed", 70) == values(range(30, 100))
        process.wait_for("the group's offset on the target", lambda: translated() == {0: 70})

        write(flow.source, "trimmed", range(100, 120))
        assert consume(flow.target, group, copy, 20) == values(range(100, 120))


def numbered(number):
    return Record(str(number).encode())


def has_committed(output, record):
    return not output.has_open_transaction() and record in output.read()


def has_undecided_copies(output):
    with output.broker.connect() as wire:
        ongoing = wire.call("ListTransactions", 0, state_filters=["Ongoing"]).transaction_states
    is_copying = any("MirrorSourceConnector" in t.transactional_id for t in ongoing)
    return is_copying and output.has_open_transaction()


def freeze_in_mid_copy(process, outputs):
    """Stops the process once each flow has committed more, and has a transaction open."""
    for is_in_mid_work in [output.is_in_mid_work() for output in outputs]:
        process.wait_for("a flow to commit more", is_in_mid_work)

    def freeze():
        process.process.send_signal(signal.SIGSTOP)
        if all(map(has_undecided_copies, outputs)):
            return True
        process.process.send_signal(signal.SIGCONT)
        return False

    process.wait_for("every flow to be in a transaction", freeze)


@pytest.mark.long
def test_each_record_is_copied_once_across_kills_of_the_brokers_and_the_process(brokers, tmp_path):
    flows = list(ring(brokers, "2").values())
    for flow in flows:
        with flow.source.connect() as wire:
            calls.create_topic(wire, "ledger")
    outputs = [Output(flow.target, flow.copy_of("ledger"), 1) for flow in flows]
    properties = {
        "topics": "ledger",
        "dedicated.mode.enable.internal.rest": "true",
        "listeners": f"http://{HOST}:{free_port()}",
    }
    exactly_once = {
        "exactly.once.source.support": "enabled",
        "consumer.isolation.level": "read_committed",
        # A worker does not start while a transaction of the killed one has offsets undecided.
        "producer.transaction.timeout.ms": 15_000,
    }

    def kill_brokers():
        victims = [brokers["klamm"], brokers["other"]]
        for step in (Broker.kill, Broker.launch, Broker.wait_until_serving):
            for broker in victims:
                step(broker)

    with ExitStack() as stack:
        feeders = [stack.enter_context(Feeder(flow.source, "ledger", numbered)) for flow in flows]
        with start(flows, tmp_path, properties, exactly_once) as process:
            freeze_in_mid_copy(process, outputs)
            kill_brokers()
            process.process.send_signal(signal.SIGCONT)
            freeze_in_mid_copy(process, outputs)
        kill_brokers()
        written = [feeder.finish() for feeder in feeders]

    with start(flows, tmp_path, properties, exactly_once) as process:
        for output, records in zip(outputs, written, strict=True):
            process.wait_for("the last record", partial(has_committed, output, records[-1]))

    for output, records in zip(outputs, written, strict=True):
        assert output.read_final() == records
        assert len(output.read("read_uncommitted")) > len(records), "no kill was in mid-copy"
