"""Rows with the goal that Klamm has for each, those of the features, and their table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

# By broker, work and figure: one value for each round.
Samples = Mapping[tuple[str, str, str], Sequence[float]]


@dataclass
class Row:
    label: str
    work: str
    figure: str
    # Limits on Klamm's median divided by its peer's, and on Klamm's median itself.
    min_ratio: float | None = None
    max_ratio: float | None = None
    below: float | None = None
    at_least: float | None = None
    # Whose figure of which work it is compared with, if not the peer's of the same work.
    against: tuple[str, str] | None = None

    def values(self, samples: Samples, peer: str) -> tuple[Sequence[float], Sequence[float]]:
        other = self.against or (peer, self.work)
        own = samples.get(("klamm", self.work, self.figure), [])
        return own, samples.get((*other, self.figure), [])

    def verdict(self, klamm: float, ratio: float | None) -> str:
        if self.min_ratio is not None and ratio is not None:
            goal, is_met = f"ratio >= {self.min_ratio:g}", ratio >= self.min_ratio
        elif self.max_ratio is not None and ratio is not None:
            goal, is_met = f"ratio <= {self.max_ratio:.3g}", ratio <= self.max_ratio
        elif self.below is not None:
            goal, is_met = f"< {self.below:g}", klamm < self.below
        elif self.at_least is not None:
            goal, is_met = f">= {self.at_least:g}", klamm >= self.at_least
        else:
            return ""
        return f"{goal}: {'met' if is_met else '**missed**'}"


def moving(label: str, work: str, throughput: float | None, cpu: float | None) -> list[Row]:
    return [
        Row(f"{label}: MB/s", work, "throughput", min_ratio=throughput),
        Row("&emsp;broker CPU, s/GB", work, "cpu", max_ratio=cpu),
        Row("&emsp;cores that the client used", work, "client_cores"),
    ]


def transacting(label: str, work: str, goal: float | None) -> list[Row]:
    return [
        Row(f"{label}: commits a second", work, "per_second", min_ratio=goal),
        Row("&emsp;commit, p50, ms", work, "p50_ms", max_ratio=goal),
        Row("&emsp;commit, p99, ms", work, "p99_ms", max_ratio=goal),
        Row("&emsp;cores that the client used", work, "client_cores"),
    ]


def settling(protocol: str, work: str) -> list[Row]:
    return [
        Row(f"1,000 lean members settle, {protocol} protocol: ms", work, "ms", max_ratio=1),
        Row("&emsp;broker CPU to connect, settle and leave, s", work, "cpu"),
    ]


def sharing(durability: str, work: str, ratio: float | None, percent: float | None) -> list[Row]:
    def rows(label: str, work: str, ratio: float | None) -> list[Row]:
        label = f"{label}, 4 consumers, 12 partitions, `{durability}`: records a second"
        return [
            Row(label, work, "per_second", min_ratio=ratio),
            Row("&emsp;broker CPU, s for a million", work, "cpu"),
            Row("&emsp;client CPU, s for a million", work, "client_cpu"),
        ]

    return [
        *rows("Shared", work, ratio),
        *rows("Key_shared", f"key-{work}", None),
        Row("&emsp;% of the shared rate", f"key-{work}", "percent", at_least=percent),
    ]


def staging(label: str, work: str) -> list[Row]:
    return [
        Row(f"{label}: roots a second", work, "per_second"),
        Row("&emsp;broker CPU, s for a million", work, "cpu"),
        Row("&emsp;client CPU, s for a million", work, "client_cpu"),
    ]


def validating(label: str, shape: str) -> list[Row]:
    return [
        *moving(f"Produce Avro {label}, unchecked", f"{shape}-none", None, None)[:2],
        *moving("The same, checked", f"{shape}-payload", None, None)[:2],
        Row("&emsp;% of the unchecked rate", f"{shape}-payload", "percent", at_least=50),
    ]


def copying(work: str) -> list[Row]:
    return [
        Row(f"`klamm {work}`: MB/s", work, "throughput"),
        Row("&emsp;% of the bare copy", work, "percent", at_least=50),
        Row("&emsp;peak memory of the command, MiB", work, "memory"),
        Row("&emsp;and of the broker", work, "broker_memory"),
    ]


def failing_over(partitions: int) -> list[Row]:
    work = f"failover-{partitions}"
    return [
        Row(
            f"Writes resume after `kill -9`, {partitions:,} partitions: s", work, "broker", below=3
        ),
        Row("&emsp;if it led the quorum too", work, "controller", below=6),
        Row("&emsp;leader changes under load before it", work, "changes", below=1),
    ]


ROWS = [
    *transacting("Transactions, 8 producers, `os`", "transactions", 1),
    *transacting("Transactions, 8 producers, `sync`", "transactions-sync", None),
    *settling("consumer", "group"),
    *settling("classic", "group-classic"),
    *sharing("os", "shared", 1.5, 70),
    *sharing("sync", "shared-sync", None, None),
    Row("16 slow consumers, one partition: records a second", "slow-consumers", "per_second"),
    Row("&emsp;times one consumer's rate", "slow-consumers", "times", at_least=12),
    Row("One key of 100 is stuck: other records that wait", "stuck-key", "stalled", below=1),
    Row("&emsp;% of the rate without it", "stuck-key", "percent"),
    Row("A million delayed records: MiB", "delayed", "memory", below=64),
    Row("&emsp;% of the usual rate, for the records between them", "delayed", "among"),
    Row("&emsp;and for those that follow", "delayed", "behind", at_least=90),
    *staging("Three stages, untracked", "trees-untracked"),
    *staging("As tuple trees", "trees"),
    Row("&emsp;% of the untracked rate", "trees", "percent", at_least=70),
    *staging("As tuple trees with notices", "trees-told"),
    Row("&emsp;% of the untracked rate", "trees-told", "percent"),
    Row("An open tree with one pending record: bytes", "tree-memory", "open"),
    Row("&emsp;one that has ended", "tree-memory", "ended", below=16),
    Row("&emsp;a root of the untracked pipeline", "tree-memory", "untracked"),
    *validating("orders", "orders"),
    *validating("series of numbers", "series"),
    Row("A bare copy of 2 GB, read cold and synced: MB/s", "bare-copy", "throughput"),
    *copying("backup"),
    *copying("restore"),
    *failing_over(12),
    *failing_over(10_000),
    *moving("Produce over TLS, default batches, `os`", "tls-produce", 1, 1),
    *moving("Produce over TLS, large batches, `os`", "tls-large", 1, 1),
    *moving("Consume over TLS", "tls-consume", 1, 1),
    Row("Copy lz4, a link against MirrorMaker 2: MB/s", "link", "throughput", min_ratio=3),
    Row("&emsp;CPU of Klamm, and of MirrorMaker alone, s/GB", "link", "cpu", max_ratio=0.2),
    Row("&emsp;with MirrorMaker's target broker", "link", "cpu_with_target"),
    Row("The same over a round trip of 100 ms: MB/s", "link-far", "throughput", at_least=20),
    Row("&emsp;CPU of Klamm, and of MirrorMaker alone, s/GB", "link-far", "cpu"),
    Row("&emsp;with MirrorMaker's target broker", "link-far", "cpu_with_target"),
    Row("Instructions for a produce request, with no login or ACL", "rights", "unchecked"),
    Row("&emsp;with 1,000 ACLs and 1,000 namespaces", "rights", "checked"),
    Row("&emsp;added, %", "rights", "added", below=5),
]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def spread(values: Sequence[float]) -> str:
    if len(values) < 2:
        return number(values[0]) if values else "-"
    return f"{number(median(values))} ({number(min(values))} to {number(max(values))})"


def render(
    samples: Samples, rows: Sequence[Row] = ROWS, peer: str = "kafka", title: str = "Work"
) -> str:
    """A Markdown table of medians, each with its lowest and highest value."""
    lines = [f"| {title} | Klamm | {peer.capitalize()} | Ratio | Goal |", "|---|---|---|---|---|"]
    for row in rows:
        klamm, other = row.values(samples, peer)
        ratio = median(klamm) / median(other) if klamm and other and median(other) else None
        comparison = [
            "" if ratio is None else number(ratio),
            row.verdict(median(klamm), ratio) if klamm else "",
        ]
        if klamm or (other and not row.against):
            lines.append(
                f"| {' | '.join([row.label, spread(klamm), spread(other), *comparison])} |"
            )
    return "\n".join(lines) if len(lines) > 2 else ""
