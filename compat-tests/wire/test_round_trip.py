"""What is produced comes back from a fetch, in every codec, and after a crash."""

import time

import pytest

from harness import calls
from harness.batches import COMPRESSORS, Record, build_batch


@pytest.mark.parametrize("codec", COMPRESSORS)
def test_a_batch_comes_back_as_it_was_sent(wire, name, codec):
    now = int(time.time() * 1000)
    records = [
        Record(b"v" * 100_000, b"key", [("twice", b"1"), ("twice", None)], now, offset=0),
        Record(None, None, [], now - 5, offset=1),
        Record(b"", b"", [("", b"")], now + 5, offset=2),
    ]
    calls.create_topic(wire, name)

    calls.succeeded(calls.produce_raw(wire, name, build_batch(records, codec)))

    (batch,) = calls.read_batches(wire, name)
    assert (batch.codec, batch.records) == (codec.removesuffix("-raw"), records)


@pytest.mark.parametrize("kill", [False, True], ids=["SIGTERM", "SIGKILL"])
def test_records_and_commits_outlive_the_process(start_broker, kill):
    broker = start_broker()
    with broker.connect() as wire:
        calls.create_topic(wire, "orders")
        calls.produce(wire, "orders", [b"first", b"second"])
        calls.commit_offsets(wire, "billing", "orders", {0: 1})

    broker.restart(kill=kill)

    with broker.connect() as wire:
        calls.wait_until_led(wire, "orders")
        assert [r.value for r in calls.read_records(wire, "orders")] == [b"first", b"second"]
        assert calls.committed_offsets(wire, "billing", "orders") == {0: 1}
