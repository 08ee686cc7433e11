"""A link as its operator sees it: through `klamm link`, the admin API and the metrics."""

import re
from collections.abc import Callable
from typing import Any, Self, TypeVar

from harness.admin import Admin
from harness.broker import Broker
from harness.commands import Klamm
from harness.processes import run
from harness.waiting import WaitedInVainError, wait_for

T = TypeVar("T")
Status = dict[str, Any]
LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


class Link:
    def __init__(self, node: Broker, name: str = "old", namespace: str = "public/default") -> None:
        self.node, self.name, self.namespace = node, name, namespace
        self.klamm, self.admin = Klamm(node), Admin(node)
        self.path = f"namespaces/{namespace}/links/{name}"

    def words(self, command: str, *options: object) -> list[object]:
        return ["link", command, self.name, "--namespace", self.namespace, *options]

    def __call__(self, command: str, *options: object) -> str:
        """A command that must succeed without a warning."""
        return self.klamm(*self.words(command, *options))

    def warning(self, command: str, *options: object) -> str:
        return run(self.klamm.command(*self.words(command, *options))).stderr

    def refusal(self, command: str, *options: object) -> str:
        return self.klamm.error(*self.words(command, *options))

    def create(self, source: str, topics: str = "orders", *options: object) -> Self:
        self("create", "--source", source, "--topics", topics, *options)
        return self

    def status(self) -> Status:
        status: Status = self.admin("GET", self.path)
        return status

    def topics(self) -> dict[str, Status]:
        return {entry["topic"]: entry for entry in self.status()["topicStatus"]}

    def wait_for(self, what: str, condition: Callable[[], T | None], timeout: float = 30) -> T:
        """A failure shows the link's status."""
        try:
            return wait_for(what, condition, timeout, interval=0.02)
        except WaitedInVainError as error:
            raise AssertionError(f"{error}: {self.status()}") from None

    def wait_for_status(self, **expected: object) -> Status:
        """Each value is the field's own, or a function that tells whether that will do."""
        return self.wait_for(f"{expected}", lambda: _matching(self.status(), expected))

    def wait_for_topic(self, topic: str, /, **expected: object) -> Status:
        """The same, for a topic's part of the status."""
        what = f"{topic} to have {expected}"
        return self.wait_for(what, lambda: _matching(self.topics().get(topic), expected))

    def wait_for_warning(self, *words: str) -> str:
        def found() -> str | None:
            warnings: list[str] = self.status()["warnings"]
            return next((it for it in warnings if all(word in it for word in words)), None)

        return self.wait_for(f"a warning with {words}", found)

    def samples(self, metric: str) -> list[tuple[dict[str, str], float]]:
        """The labels and value of each of this link's samples of `klamm_link_METRIC`."""
        own = {"namespace": self.namespace, "link": self.name}
        found = [
            (dict(LABEL.findall(name)), value)
            for name, value in self.node.metrics().items()
            if name.startswith(f"klamm_link_{metric}{{")
        ]
        return [(labels, value) for labels, value in found if own.items() <= labels.items()]

    def metric(self, metric: str, **labels: str) -> float | None:
        values = [value for has, value in self.samples(metric) if labels.items() <= has.items()]
        assert len(values) <= 1, self.samples(metric)
        return values[0] if values else None


def _matching(status: Status | None, expected: dict[str, object]) -> Status | None:
    matches = status is not None and all(
        wanted(status[key]) if callable(wanted) else status[key] == wanted
        for key, wanted in expected.items()
    )
    return status if matches else None
