"""What size costs: a start after a crash, and many partitions, groups and connections."""

import os
import resource
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from harness import calls
from harness.batches import build_batch
from harness.broker import Broker, Kind

from .loads import klamm_bench
from .machine import settle
from .probes import Figures, cpu_seconds, memory_mib

STORED_RECORDS = 10_000_000
TOPIC_WIDTH = 1000
# Each is longer than the time between two of Klamm's checkpoints.
SETTLING_SECONDS, IDLE_SECONDS = 35, 35


def start(broker: Broker) -> Figures:
    """From the exec, on an empty data directory, to a Metadata reply that lists the broker."""
    broker.prepare()
    os.sync()
    began = time.perf_counter()
    broker.launch()
    broker.wait_until_serving(interval=0.001)
    elapsed = time.perf_counter() - began
    time.sleep(3)
    return {"ms": elapsed * 1000, "memory": memory_mib(broker.pid)}


def restart(broker: Broker) -> Figures:
    """Killed straight after the last write, and timed until all partitions give their ends."""
    settle()
    klamm_bench(broker.address, "produce", "stored", "-p", 12, "-n", STORED_RECORDS)
    broker.kill()
    began = time.perf_counter()
    broker.launch()
    broker.wait_until_serving(interval=0.005)
    with broker.connect() as wire:
        while True:
            ends = calls.list_offsets(wire, "stored", range(12), calls.LATEST)
            if sum(end.offset for end in ends) == STORED_RECORDS:
                return {"seconds": time.perf_counter() - began}
            assert time.perf_counter() - began < 600, ends
            time.sleep(0.005)


@contextmanager
def records(broker: Broker, count: int) -> Iterator[None]:
    """Of 100 bytes, written to one partition and read back."""
    klamm_bench(broker.address, "produce", "long", "-p", 1, "-n", count, "-s", 100)
    klamm_bench(broker.address, "consume", "long")
    yield


@contextmanager
def partitions(broker: Broker, count: int) -> Iterator[None]:
    """Each gets one batch of an idempotent producer."""
    batch = build_batch([bytes(1024)], producer_id=1, producer_epoch=0, base_sequence=0)
    data = [{"index": index, "records": batch} for index in range(TOPIC_WIDTH)]
    with broker.connect() as wire:
        for topic in (f"wide-{number}" for number in range(count // TOPIC_WIDTH)):
            calls.create_topic(wire, topic, TOPIC_WIDTH)
            topics = [{"name": topic, "partition_data": data}]
            reply = wire.call("Produce", 9, acks=-1, timeout_ms=60_000, topic_data=topics)
            for result in reply.responses[0].partition_responses:
                calls.succeeded(result)
    yield


@contextmanager
def groups(broker: Broker, count: int) -> Iterator[None]:
    """Each has a member that joins and commits."""
    with broker.connect() as wire:
        calls.create_topic(wire, "read")
        offsets = [{"name": "read", "partitions": [{"partition_index": 0, "committed_offset": 0}]}]
        for group in (f"group-{number}" for number in range(count)):
            calls.wait_for_coordinator(wire, group)
            member = {"group_id": group, "member_id": "only"}
            joining = {"subscribed_topic_names": ["read"], "topic_partitions": []}
            beat = wire.call(
                "ConsumerGroupHeartbeat", 1, rebalance_timeout_ms=60_000, **member, **joining
            )
            epoch = calls.succeeded(beat).member_epoch
            reply = wire.call(
                "OffsetCommit", 9, generation_id_or_member_epoch=epoch, topics=offsets, **member
            )
            calls.succeeded(reply.topics[0].partitions[0])
    yield


@contextmanager
def connections(broker: Broker, count: int) -> Iterator[None]:
    """Each writes one record, and stays open."""
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    batch = build_batch([bytes(1024)])
    with ExitStack() as stack:
        calls.create_topic(stack.enter_context(broker.connect()), "shared")
        for _ in range(count):
            wire = stack.enter_context(broker.connect())
            calls.succeeded(calls.produce_raw(wire, "shared", batch))
        yield


# Each with the larger of its two counts.
GROWTHS = {
    "records": (records, 30_000_000),
    "partitions": (partitions, 100_000),
    "groups": (groups, 20_000),
    "connections": (connections, 10_000),
}
# Kafka keeps a file open for each partition, so it cannot have more than the limit on open files.
BESIDE_KAFKA = {("partitions", 10_000), ("connections", 10_000)}
WATCHED_WHEN_IDLE = {*BESIDE_KAFKA, ("partitions", 100_000)}


def counts(what: str, kind: Kind) -> list[int]:
    both = [GROWTHS[what][1] // 10, GROWTHS[what][1]]
    return [count for count in both if kind == "klamm" or (what, count) in BESIDE_KAFKA]


def grow(broker: Broker, what: str, count: int) -> Figures:
    settle()
    cpu, memory = cpu_seconds(broker.pid), memory_mib(broker.pid)
    heap = memory_mib(broker.pid, "RssAnon")
    with GROWTHS[what][0](broker, count):
        is_watched = (what, count) in WATCHED_WHEN_IDLE
        # What the work leaves to do counts towards its cost, and alike for both of its sizes.
        time.sleep(SETTLING_SECONDS if what in dict(WATCHED_WHEN_IDLE) else 0)
        figures = {"micros": (cpu_seconds(broker.pid) - cpu) * 1e6 / count}
        if is_watched:
            cpu = cpu_seconds(broker.pid)
            time.sleep(IDLE_SECONDS)
            figures["core_percent"] = 100 * (cpu_seconds(broker.pid) - cpu) / IDLE_SECONDS
        # A full page cache pushes the program's own code out, which must not count as a saving.
        growth = memory_mib(broker.pid, "RssAnon") - heap
        figures["memory"] = max(memory_mib(broker.pid), memory + growth)
        figures["peak"] = memory_mib(broker.pid, "VmHWM")
    return figures | {"bytes": growth * (1 << 20) / count}


# Each of these has a fresh broker. Only the first starts it itself.
WORKS: dict[str, Callable[[Broker], Figures]] = {
    "start": start,
    "restart": lambda broker: restart(broker.start()),
}
