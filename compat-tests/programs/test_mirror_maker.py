"""MirrorMaker 1, from Kafka 3.9, copies to the broker under test, from it, and between two."""

import time
from dataclasses import replace

import pytest

from harness import calls
from harness.batches import Record
from harness.broker import Broker
from harness.peers import KAFKA_3, java, peer
from harness.processes import Background

PARTITIONS, RECORDS_IN_EACH = range(3), 40


@pytest.fixture(scope="module")
def brokers(broker, broker_kind, tmp_path_factory):
    with (
        Broker("kafka", tmp_path_factory.mktemp("kafka")) as kafka,
        Broker(broker_kind, tmp_path_factory.mktemp("other")) as other,
    ):
        yield {"kafka": kafka, "klamm": broker, "other": other}


@pytest.fixture(params=["kafka-klamm", "klamm-kafka", "klamm-other"])
def mirror(request, brokers, name, tmp_path):
    source, target = (brokers[end] for end in request.param.split("-"))
    with source.connect() as source_wire, target.connect() as target_wire:
        yield Mirror(source, source_wire, target, target_wire, name, tmp_path)


class Mirror:
    def __init__(self, source, source_wire, target, target_wire, group, folder):
        self.source, self.target, self.group = source_wire, target_wire, group
        self.consumer, self.producer = folder / "consumer", folder / "producer"
        self.consumer.write_text(
            f"bootstrap.servers={source.address}\ngroup.id={group}\nauto.offset.reset=earliest\n"
        )
        self.producer.write_text(f"bootstrap.servers={target.address}\n")
        self.written = {}

    def create(self, topic, copy):
        calls.create_topic(self.source, topic, len(PARTITIONS))
        calls.create_topic(self.target, copy, len(PARTITIONS))
        self.written[topic] = [[] for _ in PARTITIONS]

    def write(self):
        """Each partition has one key, which is not chosen to suit a partitioner."""
        a_while_ago = int(time.time() - 600) * 1000
        for topic, partitions in self.written.items():
            for partition, records in enumerate(partitions):
                more = [
                    Record(
                        value=f"{topic} {number}".encode() if number % 10 else None,
                        key=f"key {partition}".encode(),
                        headers=[("number", str(number).encode()), ("nothing", None)],
                        timestamp=a_while_ago + number,
                    )
                    for number in range(len(records), len(records) + RECORDS_IN_EACH)
                ]
                calls.produce(self.source, topic, more, partition)
                records += more

    def copy(self, *options):
        """Runs it until it has committed all that was written, which it does after a flush."""
        command = java(
            "kafka.tools.MirrorMaker",
            *("--consumer.config", self.consumer, "--producer.config", self.producer),
            *("--include", "|".join(self.written), "--offset.commit.interval.ms", 100),
            *options,
            class_path=[peer("mirror-handlers")],
            release=KAFKA_3,
        )
        with Background(command) as process:
            process.wait_for("the commits", lambda: all(map(self._is_committed, self.written)))
            # Unlike a kill, this has it leave its group.
            process.process.terminate()
            process.process.wait(60)

    def _is_committed(self, topic):
        ends = dict(enumerate(map(len, self.written[topic])))
        return calls.committed_offsets(self.source, self.group, topic) == ends

    def copied(self, topic):
        partitions = [calls.read_records(self.target, topic, index) for index in PARTITIONS]
        return [[replace(record, offset=None) for record in records] for records in partitions]


def by_key(partitions):
    records = [record for records in partitions for record in records]
    return sorted(records, key=lambda record: record.key)


def test_it_copies_each_key_in_order_and_resumes_where_it_stopped(mirror, name):
    mirror.create(name, name)
    for _ in range(2):
        mirror.write()
        mirror.copy()

    assert by_key(mirror.copied(name)) == by_key(mirror.written[name])
    assert mirror.copied(name) != mirror.written[name], "partitions are kept with no handler"


@pytest.mark.long
def test_a_handler_renames_topics(mirror, name):
    a, b, c, d, same = (f"{name}-{end}" for end in ("a", "b", "c", "d", "same"))
    copies = {a: b, c: d, same: same}
    for topic, copy in copies.items():
        mirror.create(topic, copy)
    mirror.write()

    mirror.copy(
        "--message.handler", "RenamingHandler", "--message.handler.args", f"{a},{b};{c},{d}"
    )

    for topic, copy in copies.items():
        assert by_key(mirror.copied(copy)) == by_key(mirror.written[topic])
    on_target = {topic.name for topic in mirror.target.call("Metadata", 12, topics=None).topics}
    assert not {a, c} & on_target


@pytest.mark.long
def test_a_handler_keeps_partitions(mirror, name):
    mirror.create(name, name)
    mirror.write()

    mirror.copy("--message.handler", "SamePartitionHandler")

    assert mirror.copied(name) == mirror.written[name]
