"""Transactions over time, through crashes and under compaction. `differential/` has the replies."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from harness import calls
from harness.batches import Record, parse_records
from harness.broker import Broker
from harness.transactions import CONCURRENT_TRANSACTIONS, Transactor, read_committed
from harness.waiting import wait_for

INVALID_PRODUCER_EPOCH, INVALID_TXN_STATE, PRODUCER_FENCED = 47, 48, 90
POLICY_VIOLATION, UNSTABLE_OFFSET_COMMIT = 44, 88
HASTY = {
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 100,
    "log.cleaner.backoff.ms": 50,
}


@pytest.fixture(scope="module")
def broker(broker_kind, tmp_path_factory):
    with Broker(broker_kind, tmp_path_factory.mktemp("transactions"), HASTY) as own:
        yield own


@pytest.fixture(params=[False, True], ids=["classic", "kip-890"])
def is_implicit(request):
    return request.param


@pytest.fixture
def producer(wire, name, is_implicit):
    calls.create_topic(wire, name)
    return Transactor(wire, name, is_implicit)


def values(wire, topic, partition=0):
    return [record.value for record in read_committed(wire, topic, partition)]


def stable_offset(wire, group, topic):
    calls.wait_for_coordinator(wire, group)
    topics = [{"name": topic, "partition_indexes": [0]}]
    reply = wire.call("OffsetFetch", 7, group_id=group, topics=topics, require_stable=True)
    (result,) = reply.topics[0].partitions
    return "unstable" if result.error_code == UNSTABLE_OFFSET_COMMIT else result.committed_offset


def test_a_waiting_reader_is_woken_by_the_marker_and_not_by_the_records(
    broker, wire, name, producer
):
    assert producer.send(name, b"first") == 0
    calls.produce(wire, name, [b"behind"])
    with broker.connect() as reader:
        ask = {"topic": name, "partitions": [{"partition_max_bytes": 9_999}]}
        reader.send("Fetch", 12, isolation_level=1, min_bytes=1, max_wait_ms=600_000, topics=[ask])
        producer.finish(commit=True)
        result = reader.receive().responses[0].partitions[0]
    assert [record.value for record in parse_records(result.records)][:2] == [b"first", b"behind"]
    assert result.last_stable_offset == 3


def test_a_transaction_that_times_out_is_aborted_and_its_producer_finds_out(
    wire, name, is_implicit
):
    calls.create_topic(wire, name)
    calls.wait_for_coordinator(wire, name)
    producer = Transactor(wire, name, is_implicit, timeout_ms=1_500)
    assert (producer.send(name, b"late"), producer.send_offset(name, name, 1)) == (0, 0)
    calls.produce(wire, name, [b"behind"])

    wait_for("the abort", lambda: producer.state() == "CompleteAbort")

    assert (values(wire, name), stable_offset(wire, name, name)) == ([b"behind"], -1)
    assert producer.send(name, b"later", adds=False) == INVALID_PRODUCER_EPOCH
    assert producer.end(commit=True) in (PRODUCER_FENCED, INVALID_TXN_STATE)


def test_a_late_end_never_ends_the_next_transaction(wire, name):
    calls.create_topic(wire, name)
    producer = Transactor(wire, name, is_implicit=True)
    producer.send(name, b"committed")
    first = producer.identity
    producer.finish(commit=True)
    producer.send(name, b"aborted")

    assert wire.call("EndTxn", 5, committed=True, **first).error_code == PRODUCER_FENCED
    producer.finish(commit=False)
    assert values(wire, name) == [b"committed"]


def test_a_late_batch_opens_no_transaction(wire, name):
    calls.create_topic(wire, name)
    producer = Transactor(wire, name, is_implicit=False)
    producer.add(name, [0])
    producer.finish(commit=False)

    assert producer.send(name, b"late", adds=False) == INVALID_TXN_STATE
    calls.produce(wire, name, [b"behind"])
    assert values(wire, name) == [b"behind"]


def abort_by_hand(wire, producer, epoch, topic, partitions, coordinator_epoch=0):
    marker = {
        "producer_id": producer.id,
        "producer_epoch": epoch,
        "coordinator_epoch": coordinator_epoch,
        "topics": [{"name": topic, "partition_indexes": partitions}],
    }
    (result,) = wire.call("WriteTxnMarkers", 1, markers=[marker]).markers
    return {partition.error_code for partition in result.topics[0].partitions}


def test_an_abort_for_an_earlier_epoch_leaves_pending_offsets_alone(wire, name, producer):
    successor = Transactor(wire, name, producer.is_implicit)
    calls.wait_for_coordinator(wire, name)
    assert successor.send_offset(name, name, 7) == 0
    (held,) = (
        wire.call("DescribeTransactions", 0, transactional_ids=[name]).transaction_states[0].topics
    )

    assert abort_by_hand(wire, producer, producer.epoch, held.topic, held.partitions) != {0}
    successor.finish(commit=True)
    assert stable_offset(wire, name, name) == 7


@pytest.mark.klamm_only
def test_a_transaction_whose_marker_is_refused_is_not_called_complete(start_broker):
    broker = start_broker()
    with broker.connect() as wire:
        calls.create_topic(wire, "orders")
        producer = Transactor(wire, "payments", is_implicit=False)
        assert abort_by_hand(wire, producer, producer.epoch, "orders", [0], 1_000) == {0}
        assert (producer.send("orders", b"x"), producer.end(commit=True)) == (0, 0)
        # This waits for the markers, as long as the broker has patience.
        assert producer.add("orders", [0]) == [CONCURRENT_TRANSACTIONS]
        assert producer.state() == "PrepareCommit"


def test_a_transaction_ends_although_one_of_its_topics_is_gone(wire, name, producer):
    calls.create_topic(wire, f"{name}-gone")
    assert (producer.send(f"{name}-gone", b"lost"), producer.send(name, b"kept")) == (0, 0)
    wire.call("DeleteTopics", 5, topic_names=[f"{name}-gone"], timeout_ms=30_000)
    producer.finish(commit=True)
    assert values(wire, name) == [b"kept"]


def test_compaction_drops_aborted_records_and_stops_before_an_open_transaction(
    wire, name, is_implicit
):
    configs = {
        "cleanup.policy": "compact",
        "min.cleanable.dirty.ratio": 0,
        "segment.bytes": 1 << 20,
    }
    calls.create_topic(wire, name, configs=configs)
    producer = Transactor(wire, name, is_implicit)

    def close_segment():
        for _ in range(2):
            calls.produce(wire, name, [Record(bytes(600_000), b"filler")])

    def stored():
        return [r.value for r in calls.read_records(wire, name) if r.key == b"key"]

    for value, commit in [(b"old", True), (b"kept", True), (b"aborted", False)]:
        assert producer.send(name, Record(value, b"key")) == 0
        producer.finish(commit)
    close_segment()
    assert producer.send(name, Record(b"open", b"key")) == 0
    close_segment()
    wait_for("a pass", lambda: stored() == [b"kept", b"open"])

    producer.finish(commit=False)
    close_segment()
    wait_for("another pass", lambda: stored() == [b"kept"])
    assert [r.value for r in read_committed(wire, name) if r.key == b"key"] == [b"kept"]


@pytest.mark.parametrize("kill", [False, True], ids=["SIGTERM", "SIGKILL"])
def test_an_open_transaction_and_an_aborted_one_outlive_the_process(
    start_broker, is_implicit, kill
):
    broker = start_broker()
    with broker.connect() as wire:
        calls.create_topic(wire, "orders")
        calls.wait_for_coordinator(wire, "billing")
        producer = Transactor(wire, "payments", is_implicit)
        producer.send("orders", b"aborted")
        producer.finish(commit=False)
        assert (producer.send("orders", b"open"), producer.send_offset("billing", "orders", 7)) == (
            0,
            0,
        )

    broker.restart(kill=kill)

    with broker.connect() as wire:
        producer.wire = wire
        calls.wait_until_led(wire, "orders")
        calls.wait_for_transaction_coordinator(wire, "payments")
        assert (values(wire, "orders"), stable_offset(wire, "billing", "orders")) == (
            [],
            "unstable",
        )
        producer.finish(commit=True)
        assert (values(wire, "orders"), stable_offset(wire, "billing", "orders")) == ([b"open"], 7)


class Writer:
    """Writes transaction n to every partition and commits offset n, or aborts every third."""

    PARTITIONS = 3

    def __init__(self, name, is_implicit):
        self.name, self.is_implicit = name, is_implicit
        self.numbers, self.attempted, self.acknowledged = itertools.count(), [], []

    def run(self, broker):
        with suppress(ConnectionError), broker.connect() as wire:
            producer = Transactor(wire, self.name, self.is_implicit)
            for number in self.numbers:
                for partition in range(self.PARTITIONS):
                    assert producer.send(self.name, b"%d" % number, partition) == 0
                assert producer.send_offset(self.name, self.name, number) == 0
                self.attempted += [number] * (commit := number % 3 > 0)
                assert producer.end(commit) == 0
                self.acknowledged += [number] * commit


@pytest.mark.klamm_only
def test_killed_at_any_step_a_transaction_is_whole_or_absent(start_broker):
    broker, rng = start_broker(), random.Random(1)
    writers = [Writer(f"writer-{n}", is_implicit=n % 2 == 0) for n in range(4)]
    with broker.connect() as wire:
        for writer in writers:
            calls.create_topic(wire, writer.name, Writer.PARTITIONS)

    def finished_after_a_kill():
        return broker.log.read_text().count("finishing a transaction")

    kills = 0
    while kills < 12 or finished_after_a_kill() < 3:
        with ThreadPoolExecutor(len(writers)) as pool:
            goal = len(writers[0].acknowledged) + rng.randrange(1, 4)
            runs = [pool.submit(writer.run, broker) for writer in writers]
            try:
                wait_for(
                    "commits",
                    lambda goal=goal: len(writers[0].acknowledged) >= goal,
                    interval=0.003,
                )
            finally:
                broker.kill()
            for run in runs:
                run.result()
        broker.start()
        kills += 1

    with broker.connect() as wire:
        for writer in writers:
            Transactor(wire, writer.name, writer.is_implicit)
            first, *others = (
                [int(value) for value in values(wire, writer.name, partition)]
                for partition in range(Writer.PARTITIONS)
            )
            assert others == [first] * len(others) and first == sorted(set(first))
            assert set(writer.acknowledged) <= set(first) <= set(writer.attempted)
            assert stable_offset(wire, writer.name, writer.name) == first[-1]


@pytest.mark.klamm_only
def test_past_their_memory_new_ids_are_refused_and_old_ones_go_on(start_broker):
    # In a partition of its own, the second id could draw on the reserve.
    one_partition = {"transaction.state.log.num.partitions": 1}
    broker = start_broker({"klamm.transactions.max.bytes": 500} | one_partition)
    with broker.connect() as wire:
        calls.create_topic(wire, "orders")
        producer = Transactor(wire, "first", is_implicit=True)

        reply = wire.call("InitProducerId", 5, transactional_id="second", transaction_timeout_ms=9)
        assert (reply.error_code, producer.send("orders", b"value")) == (POLICY_VIOLATION, 0)
        producer.finish(commit=True)


@pytest.mark.klamm_only
def test_at_twice_their_memory_no_transaction_grows(start_broker):
    with start_broker({"klamm.transactions.max.bytes": 200}).connect() as wire:
        calls.create_topic(wire, "orders")
        assert Transactor(wire, "first", is_implicit=True).send("orders", b"x") == POLICY_VIOLATION
