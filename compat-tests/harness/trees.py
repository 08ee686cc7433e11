"""Tuple trees: their headers, and what their notices say."""

from typing import NamedTuple, Self

from .batches import Record
from .shares import Delivery

ROOT = "klamm-tree-root"
STAGES, OUTCOME_TOPIC = "klamm.tree.stages", "klamm.tree.outcome.topic"
TIMEOUT_MS, MAX_NODES, MAX_OPEN = (
    "klamm.tree.timeout.ms",
    "klamm.tree.max.nodes",
    "klamm.tree.max.open",
)


def attempt_of(group: str, topic: str, root: Delivery) -> str:
    return f"{group}:{topic}:{root.partition}:{root.offset}:{root.deliveries}"


def derived(value: bytes, *attempts: str) -> Record:
    return Record(value, headers=[(ROOT, attempt.encode()) for attempt in attempts])


def attempts_in(record: Record) -> list[str]:
    return [(value or b"").decode() for name, value in record.headers if name == ROOT]


class Notice(NamedTuple):
    outcome: str
    attempt: str
    replayed: str | None = None
    failure: str | None = None

    @classmethod
    def of(cls, record: Record) -> Self:
        headers = {name: (value or b"").decode() for name, value in record.headers}
        return cls(
            (record.value or b"").decode(),
            headers["klamm-tree-attempt"],
            headers.get("klamm-tree-replayed"),
            headers.get("klamm-tree-failure"),
        )
