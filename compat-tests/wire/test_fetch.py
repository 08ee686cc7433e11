"""Fetch: its limits, its waiting and its sessions."""

import select
import time
from uuid import uuid4

import pytest

from harness import calls
from harness.batches import build_batch, parse_batches

OUT_OF_RANGE, UNKNOWN_TOPIC, UNKNOWN_EPOCH, UNKNOWN_TOPIC_ID = 1, 3, 75, 100
NO_SESSION, WRONG_SESSION_EPOCH, WRONG_NAMING = 70, 71, 106
FOR_EVER = {"max_wait_ms": 600_000, "min_bytes": 1}


def asks(topic, offsets, max_bytes=1 << 20, topic_id=None, **fields):
    partitions = [
        {"partition": index, "fetch_offset": offset, "partition_max_bytes": max_bytes, **fields}
        for index, offset in offsets.items()
    ]
    return [
        {"topic": topic, "partitions": partitions} | ({"topic_id": topic_id} if topic_id else {})
    ]


def by_partition(reply):
    return {
        p.partition_index: p for topic in calls.succeeded(reply).responses for p in topic.partitions
    }


def batch_counts(reply):
    return {index: len(parse_batches(p.records)) for index, p in by_partition(reply).items()}


def is_waiting(wire):
    return not select.select([wire.socket], [], [], 0.3)[0]


def test_every_version_gives_records_bounds_and_errors_with_no_null(wire, name):
    calls.create_topic(wire, name, partitions=3)
    for size in (10, 200_000):
        calls.produce(wire, name, [bytes(size)])
    topic_id = calls.describe_topic(wire, name).topic_id
    for version in wire.modern_versions("Fetch"):
        topics = asks(name, {0: 0, 1: 0, 2: 5, 9: 0}, topic_id=topic_id)
        reply = wire.call("Fetch", version, topics=topics, isolation_level=version % 2)
        got = {p.partition_index: p for topic in reply.responses for p in topic.partitions}
        assert [len(b.records[0].value) for b in parse_batches(got[0].records)] == [10, 200_000]
        assert [
            (got[i].error_code, got[i].high_watermark, got[i].last_stable_offset)
            for i in (0, 1, 2, 9)
        ] == [
            (0, 2, 2),
            (0, 0, 0),
            (OUT_OF_RANGE, -1, -1),
            (UNKNOWN_TOPIC, -1, -1),
        ]
        assert [got[i].records for i in (1, 2, 9)] == [b""] * 3
        assert version < 5 or got[1].log_start_offset == 0


def test_an_unknown_id_is_echoed(wire):
    topic_id = uuid4()
    (topic,) = wire.call(
        "Fetch", 13, topics=asks("", {0: 0}, topic_id=topic_id), **FOR_EVER
    ).responses
    assert (topic.topic_id, topic.partitions[0].error_code) == (topic_id, UNKNOWN_TOPIC_ID)


def test_only_the_first_batch_of_a_reply_may_exceed_the_limits(wire, name):
    calls.create_topic(wire, name, partitions=3)
    size = len(build_batch([bytes(1000)]))
    for partition in (1, 1, 1, 2, 2, 2):
        calls.produce(wire, name, [bytes(1000)], partition)

    def counts(partition_limit, request_limit):
        topics = asks(name, {0: 0, 1: 0, 2: 0}, partition_limit)
        return batch_counts(wire.call("Fetch", 12, topics=topics, max_bytes=request_limit))

    assert counts(1, 1) == {0: 0, 1: 1, 2: 0}
    assert counts(2 * size + 10, 1 << 20) == {0: 0, 1: 2, 2: 2}
    assert counts(1 << 20, 4 * size + 10) == {0: 0, 1: 3, 2: 1}


def test_a_reply_is_capped_at_55_mebibytes(wire, name):
    calls.create_topic(wire, name)
    batch = build_batch([bytes(1_000_000)])
    for _ in range(60):
        calls.succeeded(calls.produce_raw(wire, name, batch))
    reply = wire.call("Fetch", 12, topics=asks(name, {0: 0}, 1 << 30), max_bytes=1 << 30)
    assert batch_counts(reply) == {0: (55 << 20) // len(batch)}


def test_a_fetch_waits_for_min_bytes_and_is_woken_by_the_append(broker, wire, name):
    calls.create_topic(wire, name, partitions=2)
    with broker.connect() as reader:
        reader.send(
            "Fetch", 12, topics=asks(name, {0: 0, 1: 0}), max_wait_ms=600_000, min_bytes=1500
        )
        assert is_waiting(reader)
        calls.produce(wire, name, [bytes(1000)], partition=0)
        assert is_waiting(reader)
        calls.produce(wire, name, [bytes(1000)], partition=1)
        assert batch_counts(reader.receive()) == {0: 1, 1: 1}


def test_an_empty_reply_never_comes_early(wire, name):
    calls.create_topic(wire, name)
    began = time.monotonic()
    reply = wire.call("Fetch", 12, topics=asks(name, {0: 0}), max_wait_ms=400, min_bytes=1)
    assert (batch_counts(reply), time.monotonic() - began >= 0.39) == ({0: 0}, True)


def test_an_error_ends_the_wait(broker, wire, name):
    calls.create_topic(wire, name)
    newer = asks(name, {0: 0}, current_leader_epoch=9)
    assert (
        by_partition(wire.call("Fetch", 12, topics=newer, **FOR_EVER))[0].error_code
        == UNKNOWN_EPOCH
    )
    with broker.connect() as reader:
        reader.send("Fetch", 12, topics=asks(name, {0: 0}), **FOR_EVER)
        assert is_waiting(reader)
        wire.call("DeleteTopics", 5, topic_names=[name], timeout_ms=30_000)
        assert by_partition(reader.receive())[0].error_code != 0


def test_a_session_names_only_what_changed_and_still_waits_for_all(broker, wire, name):
    calls.create_topic(wire, name, partitions=3)
    with broker.connect() as reader:
        opened = reader.call("Fetch", 12, session_epoch=0, topics=asks(name, {0: 0, 1: 0, 2: 0}))
        session = {"session_id": opened.session_id}
        assert batch_counts(opened) == {0: 0, 1: 0, 2: 0}

        reader.send("Fetch", 12, session_epoch=1, **session, **FOR_EVER)
        assert is_waiting(reader)
        calls.produce(wire, name, [b"x"], partition=1)
        assert batch_counts(reader.receive()) == {1: 1}
        assert batch_counts(reader.call("Fetch", 12, session_epoch=2, **session)) == {1: 1}
        moved_on = reader.call("Fetch", 12, session_epoch=3, topics=asks(name, {1: 1}), **session)
        assert (moved_on.session_id, batch_counts(moved_on)) == (opened.session_id, {})

        for partition in (0, 2):
            calls.produce(wire, name, [b"x"], partition)
        forgotten = [{"topic": name, "partitions": [0]}]
        reply = reader.call(
            "Fetch", 12, session_epoch=4, forgotten_topics_data=forgotten, **session
        )
        assert batch_counts(reply) == {2: 1}


def test_a_session_serves_its_partitions_in_turn(wire, name):
    calls.create_topic(wire, name, partitions=3)
    for partition in range(3):
        calls.produce(wire, name, [b"x"], partition)
    session = wire.call(
        "Fetch", 12, session_epoch=0, max_bytes=1, topics=asks(name, {0: 0, 1: 0, 2: 0})
    ).session_id
    served = []
    for epoch in range(1, 7):
        counts = batch_counts(
            wire.call("Fetch", 12, session_id=session, session_epoch=epoch, max_bytes=1)
        )
        served += [index for index, count in counts.items() if count]
    assert sorted(served) == [0, 0, 1, 1, 2, 2]


def test_a_session_refuses_what_does_not_continue_it(wire, name):
    calls.create_topic(wire, name)
    session = wire.call("Fetch", 12, session_epoch=0, topics=asks(name, {0: 0})).session_id

    def error(version, epoch):
        return wire.call("Fetch", version, session_id=session, session_epoch=epoch).error_code

    assert [error(12, 2), error(13, 1), error(12, 1)] == [WRONG_SESSION_EPOCH, WRONG_NAMING, 0]
    assert [error(12, -1), error(12, 2)] == [0, NO_SESSION]


def test_a_client_past_the_end_of_its_epoch_is_told_where_that_ends(wire, name):
    calls.create_topic(wire, name)
    calls.produce(wire, name, [b"a", b"b"])
    result = by_partition(
        wire.call("Fetch", 12, topics=asks(name, {0: 5}, last_fetched_epoch=0), **FOR_EVER)
    )[0]
    assert (result.error_code, result.diverging_epoch) == (0, {"epoch": 0, "end_offset": 2})


@pytest.mark.klamm_only
@pytest.mark.parametrize("portable", ["false", "true"])
def test_replies_of_many_large_and_small_pieces_arrive_whole(start_broker, portable):
    sizes = [10, 900_000, 20_000, 40_000, 31_000] * 12
    broker = start_broker({"klamm.io.portable": portable})
    with broker.connect() as wire:
        calls.create_topic(wire, "mixed", len(sizes))
        for partition, size in enumerate(sizes):
            calls.produce(wire, "mixed", [bytes([partition]) * size], partition)
    broker.restart(kill=True)
    with broker.connect() as wire:
        reply = wire.call("Fetch", 12, topics=asks("mixed", dict.fromkeys(range(len(sizes)), 0)))
    values = [parse_batches(p.records)[0].records[0].value for p in by_partition(reply).values()]
    assert values == [bytes([partition]) * size for partition, size in enumerate(sizes)]
