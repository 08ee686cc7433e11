"""`klamm.ttl.ms`, on one node."""

from contextlib import ExitStack

import pytest

from harness import calls
from harness.admin import Admin
from harness.batches import Record, build_batch, parse_batches
from harness.clients import CLIENTS, KAFKA_PYTHON_2
from harness.messages import message_records
from harness.waiting import wait_for
from retention import steps
from retention.steps import fetched, now_ms, offset_at, secret, wait_until

pytestmark = pytest.mark.klamm_only

INVALID_RECORD, OFFSET_OUT_OF_RANGE = 87, 1
MAX_TIMESTAMP = -3
HOUR_MS = 3_600_000


def metric(broker, name, topic):
    return broker.metrics()[f'klamm_topic_{name}{{namespace="public/default",topic="{topic}"}}']


def old_format_fetch(wire, topic):
    ask = {"partition": 0, "fetch_offset": 0, "partition_max_bytes": 1 << 20}
    reply = wire.call("Fetch", 2, replica_id=-1, topics=[{"topic": topic, "partitions": [ask]}])
    records = calls.succeeded(reply.responses[0].partitions[0]).records
    return [record.value for record in message_records(records)]


def test_a_record_expires_by_the_brokers_clock_even_while_nothing_is_deleted(start_broker, name):
    with start_broker({"klamm.trim.interval.ms": HOUR_MS}).connect() as wire:
        calls.create_topic(wire, name, configs={"klamm.ttl.ms": 1_500})
        calls.produce(wire, name, [Record(b"old", timestamp=now_ms() + 60_000)] * 2)
        written_ms = now_ms()
        assert fetched(wire, name) == [b"old"] * 2
        wait_until(written_ms + 1_500)

        (gap,) = parse_batches(calls.succeeded(calls.fetch(wire, name, 0)).records)
        assert (gap.records, gap.base_offset + gap.last_offset_delta) == ([], 1)
        assert old_format_fetch(wire, name) == []
        assert [offset_at(wire, name, it) for it in (calls.EARLIEST, 0, MAX_TIMESTAMP)] == [
            2,
            -1,
            -1,
        ]

        calls.produce(wire, name, [Record(b"new", timestamp=5)])
        assert fetched(wire, name) == old_format_fetch(wire, name) == [b"new"]
        assert [offset_at(wire, name, it) for it in (calls.EARLIEST, 0, MAX_TIMESTAMP)] == [2, 2, 2]
        assert calls.fetch(wire, name, 0).log_start_offset == 0
        assert calls.fetch(wire, name, 4).error_code == OFFSET_OUT_OF_RANGE


def test_an_expired_record_leaves_the_disk_and_a_delayed_one_waits_until_it_is_due(broker, wire):
    plain, delayed, due_ms = secret(), secret(), now_ms() + 2_500
    for topic in ("plain", "delayed"):
        calls.create_topic(wire, topic, configs={"klamm.ttl.ms": 300})
    calls.produce(
        wire, "delayed", [Record(delayed, headers=[("klamm-deliver-at", b"%d" % due_ms)])]
    )
    calls.produce(wire, "plain", [plain] * 3)

    steps.wait_until_off_disk([broker], plain)
    assert metric(broker, "expired_records_total", "plain") == 3
    assert fetched(wire, "plain") == fetched(wire, "delayed") == []
    wait_for("its segment to go", lambda: calls.fetch(wire, "delayed").log_start_offset == 1)
    assert now_ms() >= due_ms + 300
    steps.wait_until_off_disk([broker], delayed)


@pytest.mark.parametrize("durability", ["sync", "os"])
def test_a_kill_neither_lengthens_a_life_nor_ends_it(start_broker, name, durability):
    broker = start_broker({"klamm.trim.interval.ms": HOUR_MS, "klamm.durability": durability})
    with broker.connect() as wire:
        calls.create_topic(wire, name, configs={"klamm.ttl.ms": HOUR_MS})
        calls.produce(wire, name, [b"old"])
        old_ms = now_ms()
        wait_until(old_ms + 2_000)
        calls.produce(wire, name, [Record(b"new", timestamp=5)])
    broker.restart(kill=True)

    with broker.connect() as wire:
        calls.wait_until_led(wire, name)
        assert fetched(wire, name) == [b"old", b"new"]
        calls.succeeded(steps.alter(wire, name, "klamm.ttl.ms", now_ms() - old_ms))
        assert fetched(wire, name) == [b"new"]


def test_compaction_does_not_keep_an_expired_record_among_newer_ones(start_broker, name):
    broker, value = start_broker(steps.HASTY | {"log.cleaner.backoff.ms": 20}), secret()
    configs = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0, "segment.ms": 50}
    with broker.connect() as wire:
        calls.create_topic(wire, name, configs=configs | {"klamm.ttl.ms": 1_000})
        calls.produce(wire, name, [Record(value, b"once")])

        def is_gone():
            calls.produce(wire, name, [Record(b"", b"often")])
            return not steps.is_on_disk(broker, value)

        wait_for("the record to leave the disk", is_gone, 20)


def test_a_fetch_below_a_start_inside_a_batch_brings_no_deleted_record(wire, name):
    calls.create_topic(wire, name, configs={"klamm.ttl.ms": HOUR_MS})
    calls.produce(wire, name, [b"deleted", b"kept"])
    asked = [{"name": name, "partitions": [{"partition_index": 0, "offset": 1}]}]
    wire.call("DeleteRecords", 2, topics=asked, timeout_ms=30_000)

    (gap,) = parse_batches(calls.fetch(wire, name, 0).records)
    assert (gap.records, gap.base_offset + gap.last_offset_delta) == ([], 0)


def test_a_namespaces_message_ttl_reaches_records_that_are_there_already(broker):
    admin, value = Admin(broker), secret()
    admin.create_namespace("acme/brief")
    with steps.enter(broker.connect(), "acme/brief") as wire:
        calls.create_topic(wire, "events")
        calls.produce(wire, "events", [value])

        admin("POST", "namespaces/acme/brief/messageTTL", 1)

        assert admin("GET", "namespaces/acme/brief/settings")["settings"] == {
            "klamm.ttl.ms": "1000"
        }
        steps.wait_until_off_disk([broker], value)
        assert fetched(wire, "events") == []


@pytest.mark.parametrize("header", ["klamm-deliver-at", "klamm-ttl-ms"])
def test_a_malformed_timing_header_is_refused_by_name(wire, name, header):
    calls.create_topic(wire, name)
    batch = build_batch([Record(b"", headers=[(header, text)]) for text in (b"5", b"soon")], "zstd")

    result = calls.produce_raw(wire, name, batch)

    assert (result.error_code, result.record_errors[0].batch_index) == (INVALID_RECORD, 1)
    assert f"record 1 has a header {header} " in result.error_message
    assert offset_at(wire, name, calls.LATEST) == 0


def test_a_fetch_that_finds_only_a_gap_waits_as_long_as_it_asked(wire, name):
    calls.create_topic(wire, name, configs={"klamm.ttl.ms": 1})
    calls.produce(wire, name, [b"expired"])
    steps.wait_for_start(wire, name, 1)
    asked = [{"topic": name, "partitions": [{"fetch_offset": 0, "partition_max_bytes": 999}]}]

    began_ms = now_ms()
    reply = wire.call("Fetch", 11, topics=asked, min_bytes=1, max_wait_ms=200)

    assert now_ms() - began_ms >= 200
    assert len(parse_batches(reply.responses[0].partitions[0].records)) == 1


def test_real_clients_get_over_what_has_expired(start_broker):
    # Sarama and kafka-go look the earliest offset up, and never fetch from below it.
    with_gaps = ("java", "confluent-kafka", "kafka-python", "franz-go", "kafkajs")
    clients = [KAFKA_PYTHON_2, *(it for it in CLIENTS if it.name in with_gaps)]
    broker = start_broker(steps.HASTY)

    def has_been_answered(topic):
        if topic == KAFKA_PYTHON_2.name:
            return broker.metrics().get('klamm_requests_total{api="Fetch",version="4"}', 0) > 1
        return metric(broker, "sent_bytes_total", topic)

    with broker.connect() as wire, ExitStack() as stack:
        consumers = {}
        for client in clients:
            topic = client.name
            calls.create_topic(wire, topic, configs={"klamm.ttl.ms": 1})
            calls.commit_offsets(wire, topic, topic, {0: 1})
            calls.produce(wire, topic, [b"expired"] * 5)
            wait_for("a deletion", lambda t=topic: calls.fetch(wire, t, 5).log_start_offset == 5)
            calls.succeeded(steps.alter(wire, topic, "klamm.ttl.ms", HOUR_MS))
            consumers[topic] = stack.enter_context(client.consume(broker, topic, topic))
        for topic, consumer in consumers.items():
            consumer.wait_for(f"{topic} to be answered", lambda t=topic: has_been_answered(t))
            calls.produce(wire, topic, [b"alive"])
        for topic, consumer in consumers.items():
            consumer.wait_for_lines(1)
            assert [(it["offset"], it["value"]) for it in consumer.records] == [(5, "alive")], topic
