"""The main rows. One broker serves them all in a round, with each load in turn."""

import subprocess
import threading
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from harness.broker import Broker

from .loads import Generator, Shape, bench_command, klamm_bench, measure
from .machine import forget_cached, settle
from .probes import Figures, Results, medians, memory_mib
from .works import new_topic

SMALL_BATCHES = {
    "produce": Shape(),
    "keyed": Shape(partitions=1000, is_keyed=True),
    "single": Shape(records=100_000, connections=500),
}
LARGE = Shape(batch_bytes=1_000_000)
CODECS = {
    codec: Shape(records=500_000 if codec == "gzip" else 1_500_000, codec=codec)
    for codec in ("none", "gzip", "snappy", "lz4", "zstd")
}
SHAPES = SMALL_BATCHES | {"large": LARGE} | CODECS
NAMES = [*SMALL_BATCHES, "large", "consume", "codecs", "sync", "latency"]
PACE, PACED_RECORDS = 2000, 20_000


@dataclass
class Track:
    broker: Broker
    generator: Generator

    def produce(self, shape: Shape, topic: str | None = None, *, synced: bool = False) -> Figures:
        name = topic or new_topic(self.broker, shape.partitions, synced=synced)
        return measure(
            [self.broker.pid],
            self.generator,
            shape,
            lambda: self.generator.produce(self.broker.address, name, shape),
        )

    def consume(self, shape: Shape, topic: str) -> Figures:
        def read() -> float:
            return self.generator.consume(self.broker.address, topic, shape.records)

        return medians(lambda: measure([self.broker.pid], self.generator, shape, read))

    def warm_up(self, shapes: Collection[Shape]) -> None:
        """Kafka's first gigabyte costs several times its third."""
        for shape in filter(self.generator.can_send, shapes):
            smaller = replace(shape, records=shape.records // 2, partitions=12)
            topic = new_topic(self.broker, smaller.partitions)
            self.generator.produce(self.broker.address, topic, smaller)
            if not shape.codec:
                self.generator.consume(self.broker.address, topic, smaller.records)

    def run(self, chosen: Collection[str]) -> Results:
        for name, shape in SHAPES.items():
            if not self.generator.can_send(shape):
                continue
            if is_chosen(name, chosen):
                topic = new_topic(self.broker, shape.partitions)
                yield name, self.produce(shape, topic)
                if shape is LARGE and "consume" in chosen:
                    yield "consume", self.consume(shape, topic)
            if "sync" in chosen and name in SMALL_BATCHES:
                if self.broker.kind == "klamm":
                    yield f"{name}-sync", self.produce(shape, synced=True)
                elif (self.generator.name, name) == ("bench", "produce"):
                    fewer = replace(shape, records=shape.records // 10)
                    yield f"{name}-sync", self.produce(fewer, synced=True)


def is_chosen(shape: str, chosen: Collection[str]) -> bool:
    also = {"large": "consume"} | dict.fromkeys(CODECS, "codecs")
    return shape in chosen or also.get(shape) in chosen


def latency(track: Track) -> Results:
    """At a fixed rate: alone, and beside a reader of a gigabyte that is not in the page cache."""
    broker, backlog, is_done = track.broker, new_topic(track.broker, 12), threading.Event()
    before = {path for path in broker.data.rglob("*.log") if path.stat().st_size}
    track.produce(replace(LARGE, records=1_000_000), backlog)
    folders = {path.parent for path in set(broker.data.rglob("*.log")) - before}

    def paced() -> Figures:
        options = ["--rate", PACE, "--records", PACED_RECORDS]
        report = klamm_bench(broker.address, "latency", new_topic(track.broker, 1), *options)
        figures: Figures = report["latency_ms"]
        return figures

    def catch_up() -> None:
        while not is_done.is_set():
            for folder in folders:
                forget_cached(folder)
            command = bench_command(broker.address, "consume", backlog)
            subprocess.run(command, stdout=subprocess.DEVNULL, check=True)

    paced()
    settle()
    yield "latency", paced()
    with ThreadPoolExecutor() as threads:
        reader = threads.submit(catch_up)
        try:
            figures = paced()
        finally:
            is_done.set()
        reader.result()
    yield "latency-cold", figures


def run(broker: Broker, generators: Sequence[Generator], chosen: Collection[str]) -> Results:
    tracks = [Track(broker, generator) for generator in generators]
    shapes = [shape for name, shape in SHAPES.items() if is_chosen(name, chosen)]
    settle()
    for track in tracks:
        track.warm_up(shapes or [Shape()])
    for track in tracks:
        for work, figures in track.run(chosen):
            yield f"{track.generator.name}-{work}", figures
    if "latency" in chosen:
        yield from latency(tracks[0])
    yield "peak", {"memory": memory_mib(broker.pid, "VmHWM")}
