"""The tables of the main works."""

from collections.abc import Iterator

from . import scale, speed, table
from .table import Row, Samples

LABELS = {
    "produce": "Produce, 16 KiB batches",
    "keyed": "Produce, keyed, 1,000 partitions",
    "single": "Produce, one record a request, 500 connections",
    "large": "Produce, large batches",
    "consume": "Consume",
    "cluster": "Three nodes, replication factor 3",
}
CPU = "&emsp;broker CPU, s/GB"
MACHINE = {
    "loopback": "Loopback TCP, one stream, and the receiver's CPU",
    "page-cache": "Writing to the page cache",
    "disk": "The same, synced at the end",
    "small-writes": "Writing batches of 16 KiB to 12 files in the page cache",
    "bare-produce": "A bare loop from socket to 12 files",
    "bare-consume": "A bare loop from those files to a socket",
    "small-sync": "Overwriting 4 KiB and syncing it",
    "large-sync": "The same with 1 MiB",
}


def of_load(load: str) -> Iterator[Row]:
    def moving(name: str, throughput: float, cpu: float | None) -> Iterator[Row]:
        yield Row(f"{LABELS[name]}: MB/s", f"{load}-{name}", "throughput", min_ratio=throughput)
        yield Row(CPU, f"{load}-{name}", "cpu", max_ratio=cpu)

    for name in speed.SMALL_BATCHES:
        yield from moving(name, 2, 1 / 3)
        synced, unsynced = f"{load}-{name}-sync", ("kafka", f"{load}-{name}")
        label = "&emsp;**`sync`**, against Kafka that never syncs: MB/s"
        yield Row(label, synced, "throughput", min_ratio=1, against=unsynced)
        if (load, name) == ("bench", "produce"):
            yield Row("&emsp;and against Kafka that does", synced, "throughput")
    for name, bare in [("large", "bare-produce"), ("consume", "bare-consume")]:
        yield from moving(name, 1, 1)
        label = "&emsp;the same, against the bare loop"
        yield Row(label, f"{load}-{name}", "cpu", max_ratio=1.25, against=("machine", bare))
    for codec in speed.CODECS:
        label = f"100-byte records, {codec}: broker CPU, s/GB"
        yield Row(label, f"{load}-{codec}", "cpu", max_ratio=0.5)
    yield from moving("cluster", 1.5, None)
    yield Row("&emsp;both syncing: MB/s", f"{load}-cluster-sync", "throughput")


def delays(label: str, work: str, goal: float | None) -> list[Row]:
    return [
        Row(f"{label}: p50, ms", work, "p50"),
        Row("&emsp;p99", work, "p99", max_ratio=goal),
        Row("&emsp;p99.9", work, "p999", max_ratio=goal),
    ]


def idling(label: str, work: str) -> list[Row]:
    return [
        Row(f"{label}, then idle: MiB", work, "memory", below=256),
        Row("&emsp;% of a core", work, "core_percent", below=1),
        Row("&emsp;the peak before that: MiB", work, "peak"),
    ]


OTHERS = [
    *delays("Produce to consume, 2,000 a second", "latency", None),
    *delays("The same beside a reader of cold data", "latency-cold", 1 / 3),
    Row("Start on an empty folder: ms", "start", "ms", max_ratio=0.02),
    Row("Start after `kill -9` with 10 GB stored: s", "restart", "seconds", max_ratio=0.05),
    Row("Memory, idle: MiB", "start", "memory"),
    Row("Memory, peak over all the loads: MiB", "peak", "memory", max_ratio=0.1),
    Row("Memory of three nodes, peak: MiB", "cluster", "memory", max_ratio=0.1),
    Row("&emsp;leader changes under their loads", "cluster", "changes", below=1),
    *idling("10,000 partitions, all written", "partitions-10000"),
    *idling("100,000 partitions, all written", "partitions-100000"),
    *idling("10,000 connections", "connections-10000"),
]


def tenfold() -> Iterator[Row]:
    for what in scale.GROWTHS:
        fewer, more = scale.counts(what, "klamm")
        work, against = f"{what}-{more}", ("klamm", f"{what}-{fewer}")
        label = f"{more:,} {what}: CPU for each, µs"
        yield Row(label, work, "micros", max_ratio=1.5, against=against)
        yield Row("&emsp;memory for each, bytes", work, "bytes", max_ratio=1.5, against=against)


def machine(samples: Samples) -> str:
    lines = ["| Without a broker | MB/s | CPU, s/GB | ms |", "|---|---|---|---|"]
    for work, label in MACHINE.items():
        values = [samples.get(("machine", work, it), []) for it in ("throughput", "cpu", "ms")]
        if any(values):
            lines.append(f"| {label} | {' | '.join(map(table.spread, values))} |")
    return "\n".join(lines) if len(lines) > 2 else ""


def render(samples: Samples) -> Iterator[str]:
    for load, title in [("bench", "With `klamm bench`"), ("tools", "With Kafka's perf tools")]:
        yield table.render(samples, list(of_load(load)), title=title)
    yield table.render(samples, OTHERS)
    yield table.render(samples, list(tenfold()), "a tenth as many")
    yield machine(samples)
