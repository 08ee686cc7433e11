"""InitProducerId, and what a partition remembers of a producer."""

import pytest

from harness import calls
from harness.batches import build_batch
from harness.waiting import wait_for

INVALID_REQUEST, OUT_OF_ORDER, STALE_EPOCH = 42, 45, 47


def new_producer(wire, version=4):
    def ask():
        reply = wire.call(
            "InitProducerId", version, transactional_id=None, transaction_timeout_ms=1
        )
        return None if reply.error_code else reply

    reply = wait_for("a producer id", ask)
    assert reply.producer_epoch == 0
    return reply.producer_id


def send(wire, topic, producer, sequence, epoch=0):
    """Sends two records, and gives the error code and base offset."""
    batch = build_batch(
        [b"a", b"b"], producer_id=producer, producer_epoch=epoch, base_sequence=sequence
    )
    result = calls.produce_raw(wire, topic, batch)
    return result.error_code, result.base_offset


def test_every_version_gives_a_new_id(wire):
    versions = [v for v in wire.advertised()["InitProducerId"] if v <= 5]
    assert len({new_producer(wire, version) for version in versions}) == 6
    assert wire.call("InitProducerId", 4, transactional_id="").error_code == INVALID_REQUEST


@pytest.mark.parametrize("kill", [False, True], ids=["SIGTERM", "SIGKILL"])
def test_the_last_five_batches_are_recognised_after_a_restart(start_broker, kill):
    broker = start_broker()
    with broker.connect() as wire:
        calls.create_topic(wire, "orders")
        producer = new_producer(wire)
        for sequence in range(0, 14, 2):
            assert send(wire, "orders", producer, sequence) == (0, sequence)

    broker.restart(kill=kill)

    with broker.connect() as wire:
        calls.wait_until_led(wire, "orders")
        # Kafka keeps only the last batch in its snapshots.
        for sequence in range(4 if broker.kind == "klamm" else 12, 14, 2):
            assert send(wire, "orders", producer, sequence) == (0, sequence)
        assert send(wire, "orders", producer, 14) == (0, 14)
        assert new_producer(wire) > producer


def test_a_gap_or_an_old_repeat_is_out_of_order(wire, name):
    calls.create_topic(wire, name)
    producer = new_producer(wire)
    for sequence in range(0, 12, 2):
        send(wire, name, producer, sequence)
    results = [send(wire, name, producer, sequence) for sequence in (14, 0, 11, 2)]
    assert results == [(OUT_OF_ORDER, -1)] * 3 + [(0, 2)]


def test_an_unknown_producer_may_start_anywhere(wire, name):
    calls.create_topic(wire, name)
    calls.produce(wire, name, [b"another's"])
    assert send(wire, name, new_producer(wire), 500) == (0, 1)


def test_a_producer_may_raise_its_own_epoch_from_sequence_0(wire, name):
    calls.create_topic(wire, name)
    producer = new_producer(wire)
    assert send(wire, name, producer, 0) == (0, 0)
    assert send(wire, name, producer, 2, epoch=1) == (OUT_OF_ORDER, -1)
    assert send(wire, name, producer, 0, epoch=1) == (0, 2)
    assert send(wire, name, producer, 2, epoch=0) == (STALE_EPOCH, -1)


@pytest.mark.klamm_only
def test_a_silent_producer_is_forgotten(start_broker):
    with start_broker({"producer.id.expiration.ms": 200}).connect() as wire:
        calls.create_topic(wire, "orders")
        producer = new_producer(wire)
        send(wire, "orders", producer, 0)
        wait_for("any sequence to pass", lambda: send(wire, "orders", producer, 90) == (0, 2))
