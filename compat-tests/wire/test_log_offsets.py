"""ListOffsets, OffsetForLeaderEpoch and DeleteRecords."""

import time

import pytest

from harness import calls
from harness.batches import Record, build_batch

OUT_OF_RANGE, UNKNOWN_TOPIC, UNSUPPORTED_VERSION, INVALID_REQUEST, POLICY_VIOLATION = (
    1,
    3,
    35,
    42,
    44,
)
FENCED_EPOCH, UNKNOWN_EPOCH = 74, 75
MAX_TIMESTAMP, EARLIEST_LOCAL, LATEST_TIERED = -3, -4, -5
T = int(time.time() * 1000)


def look_up(wire, topic, timestamp, version=9, partitions=(0,)):
    asks = [{"partition_index": index, "timestamp": timestamp} for index in partitions]
    reply = wire.call(
        "ListOffsets", version, replica_id=-1, topics=[{"name": topic, "partitions": asks}]
    )
    found = reply.topics[0].partitions[0]
    return found.error_code, found.offset, found.timestamp


def epoch_end(wire, topic, epoch, version=4, current=-1, partition=0):
    ask = {"partition": partition, "leader_epoch": epoch, "current_leader_epoch": current}
    reply = wire.call(
        "OffsetForLeaderEpoch", version, topics=[{"topic": topic, "partitions": [ask]}]
    )
    found = reply.topics[0].partitions[0]
    return found.error_code, found.leader_epoch, found.end_offset


def delete(wire, topic, offset, version=2, partition=0):
    topics = [{"name": topic, "partitions": [{"partition_index": partition, "offset": offset}]}]
    result = (
        wire.call("DeleteRecords", version, topics=topics, timeout_ms=30_000)
        .topics[0]
        .partitions[0]
    )
    return result.error_code, result.low_watermark


def test_a_new_partition_starts_and_ends_at_0(wire, name):
    calls.create_topic(wire, name)
    found = [
        look_up(wire, name, target) for target in (calls.EARLIEST, calls.LATEST, 0, MAX_TIMESTAMP)
    ]
    assert found == [(0, 0, -1), (0, 0, -1), (0, -1, -1), (0, -1, -1)]


@pytest.mark.parametrize("codec", ["none", "zstd"])
def test_a_time_finds_the_first_record_at_or_after_it_in_every_version(wire, name, codec):
    calls.create_topic(wire, name)
    for deltas in [(10, 30, 20), (25, 90, 40)]:
        batch = build_batch([Record(b"x", timestamp=T + delta) for delta in deltas], codec)
        calls.succeeded(calls.produce_raw(wire, name, batch))
    for version in wire.modern_versions("ListOffsets"):
        found = [look_up(wire, name, T + delta, version) for delta in (0, 20, 31, 91)]
        assert found == [(0, 0, T + 10), (0, 1, T + 30), (0, 4, T + 90), (0, -1, -1)]
        assert look_up(wire, name, calls.LATEST, version) == (0, 6, -1)
        assert look_up(wire, name, calls.LATEST, version, [5]) == (UNKNOWN_TOPIC, -1, -1)
    found = [
        look_up(wire, name, target) for target in (MAX_TIMESTAMP, EARLIEST_LOCAL, LATEST_TIERED)
    ]
    assert found == [(0, 4, T + 90), (0, 0, -1), (0, -1, -1)]


def test_a_target_too_new_for_its_version_or_a_repeated_partition_is_refused(wire, name):
    calls.create_topic(wire, name)
    assert look_up(wire, name, MAX_TIMESTAMP, version=6)[0] == UNSUPPORTED_VERSION
    assert look_up(wire, name, calls.LATEST, partitions=[0, 0])[0] == INVALID_REQUEST


def test_the_current_epoch_ends_at_the_end_of_the_log(wire, name):
    calls.create_topic(wire, name)
    calls.produce(wire, name, [b"a", b"b"])
    for version in wire.modern_versions("OffsetForLeaderEpoch"):
        assert epoch_end(wire, name, 0, version) == (0, 0, 2)
        assert (
            epoch_end(wire, name, 3, version) == epoch_end(wire, name, -1, version) == (0, -1, -1)
        )
        assert epoch_end(wire, name, 0, version, current=3) == (UNKNOWN_EPOCH, -1, -1)
        assert epoch_end(wire, name, 0, version, partition=5) == (UNKNOWN_TOPIC, -1, -1)


def test_a_restart_starts_an_epoch_and_keeps_the_log_start(start_broker):
    broker = start_broker()
    with broker.connect() as wire:
        calls.create_topic(wire, "orders")
        calls.produce(wire, "orders", [b"a", b"b"])
        assert delete(wire, "orders", 1) == (0, 1)

    broker.restart(kill=broker.kind == "klamm")

    with broker.connect() as wire:
        calls.wait_until_led(wire, "orders")
        calls.produce(wire, "orders", [b"c"])
        epoch = calls.describe_topic(wire, "orders").partitions[0].leader_epoch
        assert [batch.partition_leader_epoch for batch in calls.read_batches(wire, "orders")] == [
            0,
            epoch,
        ]
        assert [epoch_end(wire, "orders", e) for e in (0, epoch)] == [(0, 0, 2), (0, epoch, 3)]
        assert epoch_end(wire, "orders", 0, current=0)[0] == FENCED_EPOCH
        assert look_up(wire, "orders", calls.EARLIEST) == (0, 1, -1)


def test_deleting_records_moves_the_start_forward_only(wire, name):
    calls.create_topic(wire, name)
    calls.produce(wire, name, [Record(b"x", timestamp=T + n) for n in range(9)])
    for version in wire.advertised()["DeleteRecords"]:
        assert delete(wire, name, 4, version) == delete(wire, name, 2, version) == (0, 4)
        assert (
            delete(wire, name, 10, version) == delete(wire, name, -2, version) == (OUT_OF_RANGE, -1)
        )
        assert delete(wire, name, 0, version, partition=5) == (UNKNOWN_TOPIC, -1)
    assert calls.fetch(wire, name, 3).error_code == OUT_OF_RANGE
    assert look_up(wire, name, T) == (0, 4, T + 4)
    assert delete(wire, name, -1) == (0, 9)
    assert calls.produce(wire, name, [b"next"]) == 9


def test_records_of_a_topic_that_is_only_compacted_cannot_be_deleted(wire, name):
    calls.create_topic(wire, name, configs={"cleanup.policy": "compact"})
    assert delete(wire, name, 0) == (POLICY_VIOLATION, -1)
