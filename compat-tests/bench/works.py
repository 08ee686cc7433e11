"""Producing and consuming with the stock Java client, for the works that measure a feature."""

import itertools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from harness import calls
from harness.broker import Broker

from .machine import settle
from .probes import Figures, Load, cpu_seconds, medians

RECORDS = 1_000_000
MAX_SECONDS = 10
LARGE_BATCHES = ("batch.size=1000000", "linger.ms=20")
SYNCED = {"klamm": {"klamm.durability": "sync"}, "kafka": {"flush.messages": "1"}}
NO_SYNCS: dict[str, object] = {"klamm.durability": "os"}

_serial_numbers = itertools.count()


def new_topic(broker: Broker, partitions: int, *, synced: bool = False) -> str:
    name = f"bench-{next(_serial_numbers)}"
    with broker.connect() as wire:
        calls.create_topic(wire, name, partitions, SYNCED[broker.kind] if synced else {})
    return name


@dataclass
class Rig:
    broker: Broker
    load: Load
    client_settings: Sequence[str] = ()

    def new_topic(self, partitions: int) -> str:
        return new_topic(self.broker, partitions)

    def move(self, work: str, topic: str, *settings: str) -> Figures:
        address, settings = self.broker.address, (*self.client_settings, *settings)
        settle()
        broker, client = cpu_seconds(self.broker.pid), cpu_seconds(self.load.pid)
        moved = self.load.run(work, address, topic, RECORDS, MAX_SECONDS, *settings)
        client = cpu_seconds(self.load.pid) - client
        # What a broker still has to do for these bytes once the client is done counts too.
        os.sync()
        return {
            "throughput": moved["bytes"] / 1e6 / moved["seconds"],
            "cpu": (cpu_seconds(self.broker.pid) - broker) / (moved["bytes"] / 1e9),
            "client_cores": client / moved["seconds"],
        }

    def warm_up(self) -> None:
        """Kafka's first gigabyte costs several times its third."""
        for work, partitions in [("produce", 12), ("produce-keyed", 100)]:
            topic = self.new_topic(partitions)
            self.move(work, topic)
            self.move("consume", topic)


def consume(rig: Rig) -> Figures:
    topic = rig.new_topic(12)
    rig.move("produce", topic, *LARGE_BATCHES)
    return medians(lambda: rig.move("consume", topic))


WORKS: dict[str, Callable[[Rig], Figures]] = {
    "produce": lambda rig: rig.move("produce", rig.new_topic(12)),
    "large": lambda rig: rig.move("produce", rig.new_topic(12), *LARGE_BATCHES),
    "consume": consume,
}
