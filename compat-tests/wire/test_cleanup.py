"""Retention and compaction, as a consumer sees them."""

import time

import pytest

from harness import calls
from harness.batches import CODECS, Record, build_batch, parse_batches
from harness.broker import Broker
from harness.waiting import wait_for

# With `segment.bytes` at its least, two records of this size never share a segment.
FILLER = bytes(600_000)
SMALL_SEGMENTS = {"segment.bytes": 1 << 20}
COMPACTED = SMALL_SEGMENTS | {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0}


@pytest.fixture(scope="module")
def broker(broker_kind, tmp_path_factory):
    hasty = {
        "log.retention.check.interval.ms": 50,
        "log.cleaner.backoff.ms": 50,
        "log.initial.task.delay.ms": 0,
    }
    with Broker(broker_kind, tmp_path_factory.mktemp("cleanup"), hasty) as own:
        yield own


def start_of(wire, topic):
    return calls.list_offsets(wire, topic, [0], calls.EARLIEST)[0].offset


def set_config(wire, topic, key, value):
    resource = {
        "resource_type": 2,
        "resource_name": topic,
        "configs": [{"name": key, "value": str(value)}],
    }
    calls.succeeded(wire.call("IncrementalAlterConfigs", 1, resources=[resource]).responses[0])


def close_segment(wire, topic):
    for _ in range(2):
        calls.produce(wire, topic, [Record(FILLER, b"filler")])


def contents(wire, topic):
    return [
        (r.offset, r.key, r.value) for r in calls.read_records(wire, topic) if r.key != b"filler"
    ]


def test_old_segments_go_and_offsets_carry_on(wire, name):
    calls.create_topic(wire, name, configs=SMALL_SEGMENTS | {"retention.ms": 3_600_000})
    old = int(time.time() * 1000) - 7_200_000
    calls.produce(wire, name, [Record(FILLER, timestamp=old)])
    calls.produce(wire, name, [Record(FILLER)])
    wait_for("the old segment to go", lambda: start_of(wire, name) == 1)

    set_config(wire, name, "retention.ms", 1)

    wait_for("the last segment to go", lambda: start_of(wire, name) == 2)
    assert calls.produce(wire, name, [b"next"]) == 2


def test_a_log_is_cut_down_to_its_size_limit(wire, name):
    calls.create_topic(wire, name, configs=SMALL_SEGMENTS | {"retention.bytes": 1_000_000})
    for _ in range(5):
        calls.produce(wire, name, [FILLER])
    wait_for("three segments to go", lambda: start_of(wire, name) == 3)


@pytest.mark.parametrize("codec", CODECS)
def test_compaction_keeps_the_newest_values_their_offsets_and_the_batchs_range(wire, name, codec):
    calls.create_topic(wire, name, configs=COMPACTED)
    headers = [("twice", b"1"), ("twice", b"2")]
    first = [Record(b"1", b"a"), Record(b"", b"b", headers), Record(b"1", b"c")]
    for records in (first, [Record(b"2", b"a")], [Record(b"3", b"a"), Record(b"2", b"c")]):
        calls.succeeded(calls.produce_raw(wire, name, build_batch(records, codec)))
    close_segment(wire, name)

    expected = [(1, b"b", b""), (4, b"a", b"3"), (5, b"c", b"2")]
    wait_for("compaction", lambda: contents(wire, name) == expected)

    thinned = calls.read_batches(wire, name)[0]
    assert (thinned.base_offset, thinned.last_offset_delta, thinned.codec) == (0, 2, codec)
    assert thinned.records[0].headers == headers
    assert parse_batches(calls.fetch(wire, name, 3).records)[0].base_offset == 4


def test_a_tombstone_outlives_the_cleaning_that_removes_its_value(broker, wire, name):
    calls.create_topic(wire, name, configs=COMPACTED | {"delete.retention.ms": 3_000})
    calls.produce(wire, name, [Record(b"1", b"a"), Record(None, b"a"), Record(b"", b"b")])
    close_segment(wire, name)

    wait_for("the value to go", lambda: contents(wire, name) == [(1, b"a", None), (2, b"b", b"")])

    def is_gone():
        # Kafka looks at a log again only when it has grown.
        if broker.kind == "kafka":
            close_segment(wire, name)
        return contents(wire, name) == [(2, b"b", b"")]

    wait_for("the tombstone to go", is_gone, interval=0.3)


@pytest.mark.klamm_only
def test_the_files_of_deleted_records_and_topics_leave_the_disk(broker, wire, name):
    def files():
        return [path for path in broker.data.rglob("*.log") if path not in others]

    others = set(broker.data.rglob("*.log"))
    calls.create_topic(wire, name, configs=SMALL_SEGMENTS)
    for _ in range(3):
        calls.produce(wire, name, [FILLER])
    (folder,) = {path.parent for path in files() if path.name.endswith("-0.log")}

    set_config(wire, name, "retention.bytes", 1)
    wait_for("two files to go", lambda: len(list(folder.glob("*.log"))) == 1)
    wire.call("DeleteTopics", 5, topic_names=[name], timeout_ms=30_000)
    wait_for("the folder to go", lambda: not folder.exists())
