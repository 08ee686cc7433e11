"""Works for share groups. Each has a broker of its own, and all but the first two are Klamm's."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from statistics import median

from harness import calls, shares
from harness.broker import Kind

from .coordinators import SYNCED, UNSYNCED
from .probes import Figures, Load, cpu_seconds, memory_mib
from .works import MAX_SECONDS, RECORDS, Rig

Results = Iterator[tuple[str, Figures]]

CONSUMERS, KEYS = 4, 10_000
KEY_SHARED = {shares.TYPE: "key_shared"}
# At the default of 5 s, some of Kafka's consumers would get their partitions when all is over.
HEARTBEATS = {f"group.share.{it}heartbeat.interval.ms": 500 for it in ("", "min.")}

_serial_numbers = itertools.count()


@dataclass
class Crew:
    rig: Rig
    consumers: Load

    def fill(self, topic: str, records: int, *settings: str) -> str:
        """The load writes one more record, without a key, before it starts."""
        self.rig.load.run("produce-keyed", self.rig.broker.address, topic, records, 600, *settings)
        return topic

    def new_group(self, configs: Mapping[str, object]) -> str:
        group = f"share-{next(_serial_numbers)}"
        with self.rig.broker.connect() as wire:
            calls.wait_for_coordinator(wire, group)
            calls.configure_group(wire, group, {"share.auto.offset.reset": "earliest", **configs})
        return group

    def consume(
        self,
        topic: str,
        group: str,
        *settings: str,
        records: int = RECORDS,
        consumers: int = CONSUMERS,
        work_micros: int = 0,
        seconds: int = MAX_SECONDS,
    ) -> Figures:
        broker = self.rig.broker
        os.sync()
        before = cpu_seconds(broker.pid), cpu_seconds(self.consumers.pid)
        result = self.consumers.run(
            broker.address, topic, group, consumers, work_micros, records, seconds, *settings
        )
        millions = result["records"] / 1e6
        return result | {
            "cpu": (cpu_seconds(broker.pid) - before[0]) / millions,
            "client_cpu": (cpu_seconds(self.consumers.pid) - before[1]) / millions,
        }


def warm_median(run: Callable[[], Figures]) -> Figures:
    """Of three runs, after two that warm up the broker and the consumers."""
    runs = [run() for _ in range(5)][2:]
    return {figure: median(each[figure] for each in runs) for figure in runs[0]}


def percent(part: Figures, whole: Figures) -> float:
    return 100 * part["per_second"] / whole["per_second"]


def rates(crew: Crew, work: str) -> Results:
    """Both types read the same records."""
    topic = crew.fill(crew.rig.new_topic(12), RECORDS, f"keys={KEYS}")
    shared = warm_median(lambda: crew.consume(topic, crew.new_group({})))
    yield work, shared
    if crew.rig.broker.kind == "klamm":
        keyed = warm_median(lambda: crew.consume(topic, crew.new_group(KEY_SHARED)))
        yield f"key-{work}", keyed | {"percent": percent(keyed, shared)}


def slow_consumers(crew: Crew, work: str) -> Results:
    """Each record takes 5 ms. At 500 a poll, four consumers would hold all 2,000 locks."""
    topic = crew.fill(crew.rig.new_topic(1), RECORDS // 10, f"keys={KEYS}")
    polls = ("max.poll.records=50", "share.acquire.mode=record_limit")

    def run(count: int) -> Figures:
        group = crew.new_group(KEY_SHARED | {"klamm.key.max.in.flight": 1})
        return crew.consume(topic, group, *polls, consumers=count, work_micros=5_000)

    run(16)
    one, many = run(1), run(16)
    yield work, many | {"times": percent(many, one) / 100}


def stuck_key(crew: Crew, work: str) -> Results:
    """One key of a hundred is held throughout, by a member that asks for no more."""
    broker, topic = crew.rig.broker, crew.fill(crew.rig.new_topic(1), RECORDS, "keys=100")
    others = RECORDS - RECORDS // 100

    def run() -> Figures:
        group = crew.new_group(KEY_SHARED | {shares.LOCK_MS: 60_000})
        with broker.connect() as wire:
            shares.join(wire, group, "stuck", topic)
            holder = shares.Sharer(wire, group, topic, "stuck")
            holder.settle(holder.take(1))
            holder.take(1)
            forgotten = [{"topic_id": holder.topic_id, "partitions": [0]}]
            calls.succeeded(holder.fetch(topics=[], forgotten_topics_data=forgotten))
            return crew.consume(topic, group, records=others, seconds=40)

    free = warm_median(lambda: crew.consume(topic, crew.new_group(KEY_SHARED)))
    stuck = warm_median(run)
    yield work, {"stalled": others - stuck["records"], "percent": percent(stuck, free)}


def delayed(crew: Crew, work: str) -> Results:
    """Every second record is due in one to two hours, so no two of them make a range."""
    pid, plain, mixed = crew.rig.broker.pid, crew.rig.new_topic(12), crew.rig.new_topic(12)
    crew.fill(mixed, 2 * RECORDS, "delay.every=2")
    # This comes first, so that no memory which an earlier group has freed hides the growth.
    before = memory_mib(pid)
    crew.consume(mixed, crew.new_group({}), seconds=120)
    grown = memory_mib(pid) - before
    crew.fill(plain, RECORDS)
    usual = warm_median(lambda: crew.consume(plain, crew.new_group({})))
    among = crew.consume(mixed, group := crew.new_group({}), seconds=120)
    assert among["records"] >= RECORDS, among
    behind = [crew.consume(crew.fill(mixed, RECORDS), group, seconds=120) for _ in range(3)]
    yield (
        work,
        {
            "memory": grown,
            "among": percent(among, usual),
            "behind": median(percent(each, usual) for each in behind),
        },
    )


@dataclass
class Work:
    measure: Callable[[Crew, str], Results]
    settings: Mapping[Kind, Mapping[str, object]]

    def run(self, rig: Rig, name: str) -> Results:
        with Load("Shares.java") as consumers:
            yield from self.measure(Crew(rig, consumers), name)


KLAMM_ALONE: dict[Kind, dict[str, object]] = {"klamm": UNSYNCED["klamm"]}
WORKS = {
    "shared": Work(rates, UNSYNCED),
    "shared-sync": Work(rates, SYNCED),
    "slow-consumers": Work(slow_consumers, KLAMM_ALONE),
    "stuck-key": Work(stuck_key, KLAMM_ALONE),
    "delayed": Work(delayed, KLAMM_ALONE),
}
