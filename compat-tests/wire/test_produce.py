"""What Produce accepts, changes and refuses."""

import time

import lz4.frame
import pytest

from harness import calls
from harness.batches import (
    CODECS,
    CONTROL,
    LOG_APPEND_TIME,
    TRANSACTIONAL,
    XERIAL_HEADER,
    Record,
    build_batch,
    encode_record,
)

CORRUPT, UNKNOWN_TOPIC, TOO_LARGE, INVALID_TOPIC, INVALID_ACKS = 2, 3, 10, 17, 21
INVALID_TIMESTAMP, TRANSACTIONAL_ID_REFUSED, UNSUPPORTED_CODEC, INVALID_RECORD = 32, 53, 76, 87
HEADER_BYTES = 61


def now_ms():
    return int(time.time() * 1000)


def one(topic, batch, partition=0):
    return [{"name": topic, "partition_data": [{"index": partition, "records": batch}]}]


def end_of(wire, topic):
    return calls.list_offsets(wire, topic, [0], calls.LATEST)[0].offset


def test_every_version_appends_and_reports_errors_by_partition(wire, name):
    calls.create_topic(wire, name)
    parts = [{"index": index, "records": build_batch([b"a", b"b"])} for index in (0, 7)]
    topic = {
        "name": name,
        "topic_id": calls.describe_topic(wire, name).topic_id,
        "partition_data": parts,
    }
    for count, version in enumerate(v for v in wire.advertised()["Produce"] if v >= 3):
        reply = wire.call("Produce", version, acks=-1, timeout_ms=30_000, topic_data=[topic])
        results = sorted(reply.responses[0].partition_responses, key=lambda result: result.index)
        assert [(r.error_code, r.base_offset, r.log_append_time_ms) for r in results] == [
            (0, 2 * count, -1),
            (UNKNOWN_TOPIC, -1, -1),
        ]


def test_acks_0_gets_no_reply_and_a_failure_closes_the_connection(wire, name):
    calls.create_topic(wire, name)
    wire.send("Produce", 9, acks=0, topic_data=one(name, build_batch([b"x"])))
    assert end_of(wire, name) == 1
    wire.send("Produce", 9, acks=0, topic_data=one(name, build_batch([b"x"]), partition=7))
    assert wire.is_closed_by_broker()


def test_what_acks_1_has_answered_can_be_read_at_once(wire, name):
    calls.create_topic(wire, name)
    for offset in range(30):
        wire.call("Produce", 9, acks=1, topic_data=one(name, build_batch([b"x"])))
        if offset % 2:
            assert end_of(wire, name) == offset + 1
        else:
            assert calls.fetch(wire, name, offset).records


def test_other_acks_are_refused(wire, name):
    calls.create_topic(wire, name)
    reply = wire.call("Produce", 9, acks=2, topic_data=one(name, build_batch([b"x"])))
    assert (reply.responses[0].partition_responses[0].error_code, end_of(wire, name)) == (
        INVALID_ACKS,
        0,
    )


REFUSALS = {
    "wrong checksum": (lambda: build_batch([b"x"], crc=1), CORRUPT),
    "no batch": (lambda: b"", INVALID_RECORD),
    "half a batch": (lambda: build_batch([b"x" * 99])[:80], INVALID_RECORD),
    "two batches": (lambda: build_batch([b"x"]) * 2, INVALID_RECORD),
    "no records": (lambda: build_batch([]), INVALID_RECORD),
    "base offset": (lambda: build_batch([b"x"], base_offset=5), INVALID_RECORD),
    "count against range": (lambda: build_batch([b"x"], record_count=2), INVALID_RECORD),
    "count too high": (
        lambda: build_batch([b"x"], record_count=2, last_offset_delta=1),
        INVALID_RECORD,
    ),
    "count too low": (
        lambda: build_batch([b"x", b"y"], record_count=1, last_offset_delta=0),
        INVALID_RECORD,
    ),
    "control batch": (lambda: build_batch([b"x"], attributes=CONTROL), INVALID_RECORD),
    "no sequence": (lambda: build_batch([b"x"], producer_id=5, producer_epoch=0), INVALID_RECORD),
    "far future": (lambda: build_batch([Record(b"x", timestamp=2 * now_ms())]), INVALID_TIMESTAMP),
    "too large": (lambda: build_batch([bytes(1 << 21)]), TOO_LARGE),
}


@pytest.mark.parametrize("fault", REFUSALS)
def test_a_faulty_batch_is_refused_and_spends_no_offset(wire, name, fault):
    calls.create_topic(wire, name)
    make, code = REFUSALS[fault]
    assert calls.produce_raw(wire, name, make()).error_code == code
    assert calls.produce(wire, name, [b"good"]) == 0


@pytest.mark.klamm_only
def test_what_no_consumer_could_read_is_refused_with_its_cause(wire, name):
    calls.create_topic(wire, name)
    record = encode_record(Record(bytes(200_000)), 0, 0)
    linked = build_batch([b"x"], "lz4", payload=lz4.frame.compress(record, block_linked=True))
    open_ended = build_batch(
        [b"x"], attributes=TRANSACTIONAL, producer_id=5, producer_epoch=0, base_sequence=0
    )
    for batch, code, cause in [
        (linked, INVALID_RECORD, "independent blocks"),
        (build_batch([b"x"], "gzip", payload=b"not gzip"), INVALID_RECORD, "not valid gzip"),
        (build_batch([b"x"], magic=1), INVALID_RECORD, "format 1"),
        (None, INVALID_RECORD, "cut short"),
        (open_ended, TRANSACTIONAL_ID_REFUSED, "names no transactional id"),
    ]:
        result = calls.produce_raw(wire, name, batch)
        assert (result.error_code, cause in result.error_message) == (code, True), result


def test_zstd_needs_version_7(wire, name):
    calls.create_topic(wire, name)
    codes = [
        calls.produce_raw(wire, name, build_batch([b"x"], "zstd"), version=v).error_code
        for v in (6, 7)
    ]
    assert codes == [UNSUPPORTED_CODEC, 0]


def test_a_compacted_topic_names_the_record_without_a_key(wire, name):
    calls.create_topic(wire, name, configs={"cleanup.policy": "compact"})
    result = calls.produce_raw(wire, name, build_batch([Record(b"v", b"k"), Record(b"v")]))
    assert (result.error_code, [e.batch_index for e in result.record_errors]) == (
        INVALID_RECORD,
        [1],
    )


def test_clients_cannot_write_to_the_offsets_topic(wire, name):
    calls.wait_for_coordinator(wire, name)
    batch = build_batch([Record(b"v", b"k")])
    assert calls.produce_raw(wire, "__consumer_offsets", batch).error_code == INVALID_TOPIC


def test_the_leader_epoch_is_overwritten(wire, name):
    calls.create_topic(wire, name)
    calls.succeeded(calls.produce_raw(wire, name, build_batch([b"x"], partition_leader_epoch=77)))
    assert calls.read_batches(wire, name)[0].partition_leader_epoch == 0


@pytest.mark.parametrize("codec", CODECS)
def test_the_max_timestamp_comes_from_the_records(wire, name, codec):
    calls.create_topic(wire, name)
    now = now_ms()
    records = [Record(b"x", timestamp=now + delta) for delta in (0, 9, 3)]
    calls.succeeded(calls.produce_raw(wire, name, build_batch(records, codec, max_timestamp=-1)))
    assert calls.read_batches(wire, name)[0].max_timestamp == now + 9


def test_a_producer_cannot_claim_log_append_time(wire, name):
    calls.create_topic(wire, name)
    records = [Record(b"x", timestamp=now_ms() - age) for age in (5, 0)]
    calls.succeeded(calls.produce_raw(wire, name, build_batch(records, attributes=LOG_APPEND_TIME)))
    assert [r.timestamp for r in calls.read_records(wire, name)] == [r.timestamp for r in records]


@pytest.mark.parametrize("codec", ["none", "lz4"])
def test_log_append_time_is_in_the_reply_and_in_every_record(wire, name, codec):
    calls.create_topic(wire, name, configs={"message.timestamp.type": "LogAppendTime"})
    before = now_ms()
    result = calls.produce_raw(
        wire, name, build_batch([Record(b"x", timestamp=t) for t in (1, 2)], codec)
    )
    assert before <= result.log_append_time_ms <= now_ms()
    assert [r.timestamp for r in calls.read_records(wire, name)] == [result.log_append_time_ms] * 2


@pytest.mark.parametrize("codec", CODECS)
def test_a_topic_with_its_own_codec_recompresses(wire, name, codec):
    calls.create_topic(
        wire, name, configs={"compression.type": codec.replace("none", "uncompressed")}
    )
    record = Record(bytes(range(256)) * 900, b"k", [("h", b"1"), ("h", None)], now_ms(), offset=0)
    sent = build_batch([record], "lz4" if codec == "gzip" else "gzip")
    calls.succeeded(calls.produce_raw(wire, name, sent))

    (batch,) = calls.read_batches(wire, name)
    assert (batch.codec, batch.records) == (codec, [record])
    body = batch.raw[HEADER_BYTES:]
    assert codec != "snappy" or body.startswith(XERIAL_HEADER)
    assert codec != "lz4" or not lz4.frame.get_frame_info(body)["block_linked"]
