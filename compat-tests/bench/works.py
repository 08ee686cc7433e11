"""What is measured. Each work gets a running broker and gives figures by name."""

import itertools
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from harness import calls
from harness.batches import build_batch
from harness.broker import Broker

from .probes import Load, cpu_seconds, memory_mib

Figures = dict[str, float]

RECORDS = 1_000_000
MAX_SECONDS = 10
LARGE_BATCHES = ("batch.size=1000000", "linger.ms=20")
SYNCED = {"klamm": {"klamm.durability": "sync"}, "kafka": {"flush.messages": "1"}}

_serial_numbers = itertools.count()


def move(
    pids: Sequence[int],
    load: Load,
    work: str,
    server: str,
    topic: str,
    records: int,
    *settings: str,
) -> Figures:
    """Starts with no dirty pages, so that no run pays for the one before."""
    os.sync()
    brokers, client = sum(map(cpu_seconds, pids)), cpu_seconds(load.pid)
    moved = load.run(work, server, topic, records, MAX_SECONDS, *settings)
    client = cpu_seconds(load.pid) - client
    # What a broker still has to do for these bytes once the client is done counts too.
    os.sync()
    brokers = sum(map(cpu_seconds, pids)) - brokers
    return {
        "throughput": moved["bytes"] / 1e6 / moved["seconds"],
        "cpu": brokers / (moved["bytes"] / 1e9),
        "client_cores": client / moved["seconds"],
    }


@dataclass
class Rig:
    broker: Broker
    load: Load
    client_settings: Sequence[str] = ()

    def new_topic(self, partitions: int, *, synced: bool = False) -> str:
        name = f"bench-{next(_serial_numbers)}"
        with self.broker.connect() as wire:
            calls.create_topic(wire, name, partitions, SYNCED[self.broker.kind] if synced else {})
        return name

    def move(self, work: str, topic: str, *settings: str) -> Figures:
        address, settings = self.broker.address, (*self.client_settings, *settings)
        return move([self.broker.pid], self.load, work, address, topic, RECORDS, *settings)

    def latency(self, records: int) -> Figures:
        os.sync()
        topic, settings = self.new_topic(1), ["linger.ms=0", *self.client_settings]
        return self.load.run("latency", self.broker.address, topic, records, 30, *settings)

    def warm_up(self) -> None:
        """Kafka's first gigabyte costs several times its third."""
        for work, partitions in [("produce", 12), ("produce-keyed", 100)]:
            topic = self.new_topic(partitions)
            self.move(work, topic)
            self.move("consume", topic)
        self.latency(20_000)


def consume(rig: Rig) -> Figures:
    """One pass takes under a second, which is too short to measure."""
    topic = rig.new_topic(12)
    rig.move("produce", topic, *LARGE_BATCHES)
    passes = [rig.move("consume", topic) for _ in range(5)]
    return {figure: median(each[figure] for each in passes) for figure in passes[0]}


WORKS: dict[str, Callable[[Rig], Figures]] = {
    "produce": lambda rig: rig.move("produce", rig.new_topic(12)),
    "large": lambda rig: rig.move("produce", rig.new_topic(12), *LARGE_BATCHES),
    "consume": consume,
    "latency": lambda rig: rig.latency(20_000),
    "produce-sync": lambda rig: rig.move("produce", rig.new_topic(12, synced=True)),
    "keyed": lambda rig: rig.move("produce-keyed", rig.new_topic(1000)),
    "keyed-sync": lambda rig: rig.move("produce-keyed", rig.new_topic(1000, synced=True)),
}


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


def idle_partitions(broker: Broker) -> Figures:
    """The measured minute starts with the last write, so it holds the checkpoint that follows."""
    with broker.connect() as wire:
        for topic in (f"idle-{number}" for number in range(10)):
            calls.create_topic(wire, topic, 1000)
            batch = build_batch([bytes(1024)], producer_id=1, producer_epoch=0, base_sequence=0)
            data = [{"index": index, "records": batch} for index in range(1000)]
            topics = [{"name": topic, "partition_data": data}]
            reply = wire.call("Produce", 9, acks=-1, timeout_ms=60_000, topic_data=topics)
            for result in reply.responses[0].partition_responses:
                calls.succeeded(result)
    before, seconds = cpu_seconds(broker.pid), 60
    time.sleep(seconds)
    share = (cpu_seconds(broker.pid) - before) / seconds
    return {"memory": memory_mib(broker.pid), "core_percent": 100 * share}
