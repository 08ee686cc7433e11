"""Message sets become batches on the way in, and batches become message sets on the way out."""

import os
import time
from contextlib import ExitStack
from dataclasses import replace

import pytest

from harness import calls
from harness.batches import COMPRESSORS, LOG_APPEND_TIME, Record, build_batch
from harness.messages import (
    OLD_CODECS,
    build_message_set,
    encode_message,
    message_records,
    parse_message_set,
    wrap,
)
from harness.transactions import Transactor
from harness.waiting import wait_for

CORRUPT_MESSAGE, MESSAGE_TOO_LARGE, INVALID_TIMESTAMP, UNSUPPORTED_VERSION = 2, 10, 32, 35
UNSUPPORTED_COMPRESSION_TYPE, INVALID_RECORD = 76, 87
NOW = int(time.time() * 1000)
RECORDS = [
    Record(b"v" * 100_000, b"key", [], NOW, offset=0),
    Record(None, None, [], NOW - 5, offset=1),
    Record(b"", b"", [], NOW + 5, offset=2),
]
ONE = encode_message(1, Record(b"value", timestamp=NOW))


def produce(wire, topic, messages, version=2):
    return calls.produce_raw(wire, topic, messages, version=version)


def fetch_many(wire, topic, version, offsets, limit=1 << 20, **fields):
    asks = [{"partition": p, "fetch_offset": o, "partition_max_bytes": limit} for p, o in offsets]
    reply = wire.call("Fetch", version, topics=[{"topic": topic, "partitions": asks}], **fields)
    return reply.responses[0].partitions


def fetch(wire, topic, version=3, offset=0, **fields):
    return fetch_many(wire, topic, version, [(0, offset)], **fields)[0]


def values(result):
    return [record.value for record in message_records(calls.succeeded(result).records)]


@pytest.fixture
def topic(wire, name):
    calls.create_topic(wire, name)
    return name


@pytest.mark.parametrize("codec", [*OLD_CODECS, "snappy-raw"])
@pytest.mark.parametrize(("version", "magic"), [(0, 0), (1, 0), (2, 0), (2, 1)])
def test_a_message_set_is_stored_as_one_batch(wire, topic, version, magic, codec):
    calls.succeeded(produce(wire, topic, build_message_set(magic, RECORDS, codec), version))

    (batch,) = calls.read_batches(wire, topic)
    assert batch.codec == codec.removesuffix("-raw")
    assert batch.records == [r if magic else replace(r, timestamp=-1) for r in RECORDS]


@pytest.mark.parametrize("codec", OLD_CODECS)
@pytest.mark.parametrize(("version", "magic"), [(0, 0), (1, 0), (2, 1), (3, 1)])
def test_a_batch_is_read_as_messages_without_its_headers(wire, topic, version, magic, codec):
    calls.produce(wire, topic, [b"earlier"] * 5)
    sent = [replace(record, headers=[("trace", b"1")]) for record in RECORDS]
    calls.succeeded(calls.produce_raw(wire, topic, build_batch(sent, codec)))

    result = calls.succeeded(fetch(wire, topic, version, offset=5))

    assert {(m.magic, m.codec) for m in parse_message_set(result.records)} == {(magic, codec)}
    expected = [replace(record, offset=record.offset + 5) for record in RECORDS]
    assert message_records(result.records) == [
        r if magic else replace(r, timestamp=None) for r in expected
    ]
    assert result.high_watermark == 8


def test_format_0_may_have_the_right_lz4_checksum_too(wire, topic):
    packed = COMPRESSORS["lz4"](encode_message(0, Record(b"value")))
    calls.succeeded(produce(wire, topic, encode_message(0, Record(packed), attributes=3)))
    assert values(fetch(wire, topic)) == [b"value"]


@pytest.mark.parametrize("codec", ["none", "gzip"])
def test_the_brokers_time_reaches_old_producers_and_consumers(wire, name, codec):
    calls.create_topic(wire, name, configs={"message.timestamp.type": "LogAppendTime"})
    old = [Record(b"a", timestamp=1), Record(b"b", timestamp=2)]

    stamp = calls.succeeded(
        produce(wire, name, build_message_set(1, old, codec))
    ).log_append_time_ms

    fetched = fetch(wire, name).records
    assert stamp >= NOW
    assert all(message.attributes & LOG_APPEND_TIME for message in parse_message_set(fetched))
    assert [record.timestamp for record in message_records(fetched)] == [stamp, stamp]


def test_a_formats_timestamps_can_be_looked_up(wire, topic):
    times = [Record(b"", timestamp=NOW + n) for n in (0, 10, 20)]
    calls.succeeded(produce(wire, topic, build_message_set(1, times, "gzip")))
    (found,) = calls.list_offsets(wire, topic, [0], NOW + 5)
    assert (found.offset, found.timestamp) == (1, NOW + 10)


def test_records_without_a_time_are_as_old_as_their_arrival(wire, name):
    configs = {"retention.ms": 3_600_000, "message.timestamp.before.max.ms": 8_000_000}
    for topic in (name, f"{name}-witness"):
        calls.create_topic(wire, topic, configs=configs)
    calls.succeeded(produce(wire, name, build_message_set(0, [b"timeless"])))

    old = int(time.time() * 1000) - 7_200_000
    # The second of these to go shows that a whole pass of retention has seen the first topic.
    for offset in (1, 2):
        calls.produce(wire, f"{name}-witness", [Record(b"", timestamp=old)])
        wait_for(
            "retention",
            lambda end=offset: (
                calls.list_offsets(wire, f"{name}-witness", [0], calls.EARLIEST)[0].offset == end
            ),
        )

    assert values(fetch(wire, name)) == [b"timeless"]


def damaged(message):
    return message[:-1] + bytes([message[-1] ^ 1])


REFUSED = {
    "bad-checksum": (ONE + damaged(ONE), CORRUPT_MESSAGE),
    "bad-inner-checksum": (wrap(1, "gzip", damaged(ONE)), CORRUPT_MESSAGE),
    "nested": (wrap(1, "gzip", wrap(1, "gzip", ONE)), INVALID_RECORD),
    "mixed-formats": (wrap(0, "gzip", ONE), INVALID_RECORD),
    "empty-wrapper": (wrap(1, "gzip", b""), INVALID_RECORD),
    "null-wrapper": (encode_message(1, Record(None), attributes=1), INVALID_RECORD),
    "zstd": (wrap(1, "zstd", ONE), INVALID_RECORD),
    "too-large": (build_message_set(1, [bytes(2 << 20)]), MESSAGE_TOO_LARGE),
    "from-the-future": (build_message_set(1, [Record(timestamp=2 * NOW)]), INVALID_TIMESTAMP),
}


@pytest.mark.parametrize("case", REFUSED)
def test_nothing_of_a_bad_set_is_stored(wire, name, case):
    messages, code = REFUSED[case]
    calls.create_topic(wire, name, configs={"message.timestamp.after.max.ms": 3_600_000})
    assert produce(wire, name, messages).error_code == code
    assert calls.read_records(wire, name) == []


@pytest.mark.klamm_only
@pytest.mark.parametrize("messages", [b"", ONE + ONE[:-1]], ids=["empty", "cut"])
def test_a_set_is_never_trimmed_in_silence(wire, topic, messages):
    assert produce(wire, topic, messages).error_code == INVALID_RECORD
    assert calls.read_records(wire, topic) == []


@pytest.mark.klamm_only
def test_a_set_may_hold_several_wrappers_as_in_kafka_0_10(wire, topic):
    messages = build_message_set(1, [b"a", b"b"], "gzip") + build_message_set(1, [b"c"], "gzip")
    calls.succeeded(produce(wire, topic, messages))
    assert values(fetch(wire, topic)) == [b"a", b"b", b"c"]


@pytest.mark.klamm_only
def test_a_wrapper_may_not_decompress_past_the_limit(start_broker):
    broker = start_broker({"klamm.batch.max.decompressed.bytes": 2 << 20})
    with broker.connect() as wire:
        calls.create_topic(wire, "bombs")
        bomb = build_message_set(0, [bytes(3 << 20)], "gzip")
        assert produce(wire, "bombs", bomb).error_code == MESSAGE_TOO_LARGE


def test_a_compacted_topic_needs_keys(wire, name):
    calls.create_topic(wire, name, configs={"cleanup.policy": "compact"})
    assert produce(wire, name, ONE).error_code == INVALID_RECORD


def test_from_version_3_on_only_batches_are_taken(wire, topic):
    assert produce(wire, topic, ONE, version=3).error_code == INVALID_RECORD
    assert produce(wire, topic, build_batch([b"value"]), version=2).error_code == 0


def test_an_old_consumer_reads_up_to_zstd_and_is_then_told(wire, topic):
    calls.produce(wire, topic, [b"plain"])
    calls.succeeded(calls.produce_raw(wire, topic, build_batch([b"packed"], "zstd")))
    calls.produce(wire, topic, [b"later"])

    assert values(fetch(wire, topic)) == [b"plain"]
    assert fetch(wire, topic, offset=1).error_code == UNSUPPORTED_COMPRESSION_TYPE
    assert values(fetch(wire, topic, offset=2)) == [b"later"]


def test_markers_are_left_out_and_aborted_records_are_not(wire, topic):
    producer = Transactor(wire, topic, is_implicit=False)
    for value, commit in [(b"aborted", False), (b"committed", True)]:
        producer.send(topic, value)
        producer.finish(commit)

    found = message_records(fetch(wire, topic).records)
    assert [(record.offset, record.value) for record in found] == [
        (0, b"aborted"),
        (2, b"committed"),
    ]
    # Kafka 3.9 sends this record twice.
    assert set(values(fetch(wire, topic, offset=1))) == {b"committed"}


def test_a_zstd_topic_takes_old_producers_and_refuses_old_consumers(wire, name):
    calls.create_topic(wire, name, configs={"compression.type": "zstd"})
    calls.succeeded(produce(wire, name, ONE))
    assert calls.read_batches(wire, name)[0].codec == "zstd"
    assert fetch(wire, name).error_code == UNSUPPORTED_COMPRESSION_TYPE


def test_conversion_can_be_turned_off(wire, name):
    calls.create_topic(wire, name, configs={"message.downconversion.enable": "false"})
    calls.succeeded(produce(wire, name, ONE))
    assert fetch(wire, name, version=3).error_code == UNSUPPORTED_VERSION
    assert fetch(wire, name, version=4).error_code == 0


def test_a_message_over_the_limit_comes_whole_only_from_version_3_on(wire, topic):
    calls.produce(wire, topic, [bytes(5_000)])
    assert values(fetch(wire, topic, version=2, limit=1_000)) == []
    assert values(fetch(wire, topic, version=3, limit=1_000)) == [bytes(5_000)]


@pytest.mark.klamm_only
def test_before_that_it_is_cut_off_so_that_the_client_can_report_it(wire, topic):
    calls.produce(wire, topic, [bytes(5_000)])
    assert len(fetch(wire, topic, version=2, limit=1_000).records) == 1_000


@pytest.mark.parametrize("codec", ["none", "lz4"])
@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_batch_that_grows_past_the_limit_is_read_to_its_end(wire, topic, version, codec):
    sent = [b"%d" % n for n in range(2_000)]
    batch = build_batch(sent, codec)
    calls.succeeded(calls.produce_raw(wire, topic, batch))

    seen = []
    while len(seen) < len(sent):
        result = calls.succeeded(fetch(wire, topic, version, len(seen), limit=len(batch)))
        news = [r.value for r in message_records(result.records) if r.offset >= len(seen)]
        assert news
        seen += news
    assert seen == sent


@pytest.mark.parametrize("codec", ["none", "gzip"])
@pytest.mark.parametrize("version", [1, 2])
def test_the_gaps_of_a_compacted_log_keep_their_offsets(wire, name, version, codec):
    configs = {
        "cleanup.policy": "compact",
        "min.cleanable.dirty.ratio": 0,
        "segment.bytes": 1 << 20,
    }
    calls.create_topic(wire, name, configs=configs)
    for keys in (b"aa", b"abcbdd"):
        batch = build_batch([Record(b"value", bytes([key])) for key in keys], codec)
        calls.succeeded(calls.produce_raw(wire, name, batch))
    for _ in range(2):
        calls.produce(wire, name, [Record(bytes(600_000), b"filler")])
    wait_for("compaction", lambda: len(calls.read_records(wire, name)) == 6)

    found = message_records(fetch(wire, name, version, limit=10_000).records)
    assert [(r.offset, r.key) for r in found] == [(2, b"a"), (4, b"c"), (5, b"b"), (7, b"d")]


@pytest.mark.parametrize("version", [0, 3])
def test_a_waiting_fetch_is_answered_when_a_record_comes(broker, wire, topic, version):
    ask = {"topic": topic, "partitions": [{"partition_max_bytes": 1 << 20}]}
    wire.send("Fetch", version, max_wait_ms=600_000, min_bytes=1, topics=[ask])
    with broker.connect() as other:
        calls.produce(other, topic, [b"news"])
    assert values(wire.receive().responses[0].partitions[0]) == [b"news"]


@pytest.mark.klamm_only
def test_replies_stay_small_and_no_partition_starves(wire, name):
    calls.create_topic(wire, name, partitions=8)
    for partition in range(8):
        for _ in range(4):
            calls.produce(wire, name, [os.urandom(1_000)] * 900, partition)

    served = set()
    for _ in range(200):
        results = fetch_many(wire, name, 2, [(p, 0) for p in range(8)], limit=1 << 30)
        assert sum(len(result.records) for result in results) <= 4 << 20
        served |= {result.partition_index for result in results if result.records}
        if len(served) == 8:
            break
    assert len(served) == 8


@pytest.mark.klamm_only
def test_old_consumers_that_never_read_share_one_allowance(start_broker):
    broker = start_broker({"socket.send.buffer.bytes": 4096})
    ask = {"topic": "orders", "partitions": [{"partition_max_bytes": 1 << 30}]}
    with ExitStack() as stack, broker.connect() as wire:
        calls.create_topic(wire, "orders")
        for _ in range(6):
            calls.produce(wire, "orders", [bytes(1_000)] * 900)
        assert len(fetch(wire, "orders", limit=1 << 30).records) > 3 << 20

        for _ in range(20):
            stalled = stack.enter_context(broker.connect())
            stalled.send("Fetch", 3, topics=[ask])
            assert not stalled.is_closed_by_broker()

        assert 200 << 10 < len(fetch(wire, "orders", limit=1 << 30).records) <= 256 << 10
        stack.close()
        wait_for("room", lambda: len(fetch(wire, "orders", limit=1 << 30).records) > 3 << 20)
