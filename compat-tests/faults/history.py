"""What the clients did and saw: a folder with a file of JSON lines for each writer of events."""

import json
import sys
import time
from pathlib import Path
from typing import Any, Literal, NamedTuple

Kind = Literal[
    "send",  # A record is about to be handed to the client. A copy names its `source`.
    "ack",  # The offset is -1 if librdkafka inferred it from the reply to a later batch.
    "offer",  # An offset is about to be handed over, for the group named after the client.
    "committing",  # A transaction, or a plain commit of offsets, may take effect from here on.
    "committed",
    "assigned",  # The consumer starts again from its group's commits.
    "read",  # With `read_committed`.
    "fetched",  # The group's committed offset, or -1.
    "subscribed",  # A share `group` reads the partition. The value is its type, or empty in Kafka.
    "asked",  # A fetch left for the node in `source`. What it got is one hold, in `transaction`.
    "take",  # A share consumer got a record, and will give it the `verdict`.
    "settling",  # The verdicts of a hold may take effect from here on.
    "settled",  # The broker confirmed those for one partition to the group in `client`,
    "refused",  # or said that the consumer does not hold the records.
    "stalled",
    "died",
    "repeated",  # A producer sends a batch again that has been acknowledged.
    "outcome",  # A root's last notice, with the attempt in `value` and ack or fail in `verdict`,
    "replayed",  # or an earlier one.
    "dead letter",  # In the final read, with the place of the record that it stands for.
    "error",  # One that a client may meet under faults.
    "failed",  # One that it, or the test, may not.
    "fault",
    "healed",  # The last fault is over.
    "stored",  # In the final read with `read_uncommitted`.
    "visible",  # In the final read with `read_committed`.
    "replica",  # A digest, in `value`, of the copy on the node in `client`.
]


class Event(NamedTuple):
    client: str
    kind: Kind
    partition: str = ""
    offset: int = -1
    # A record's is PRODUCER:NUMBER, and is never sent twice.
    value: str = ""
    transaction: str = ""
    # PARTITION@OFFSET
    source: str = ""
    # Of Linux's monotonic clock, which all processes share.
    time: float = 0
    key: str = ""
    # The seconds from its send until a record is due, and those that it lives.
    delay: float = 0
    ttl: float = 0
    group: str = ""
    verdict: str = ""
    deliveries: int = 0


class Anomaly(NamedTuple):
    kind: str
    detail: str


class Recorder:
    def __init__(self, folder: Path, client: str) -> None:
        self.client = client
        self._file = (folder / f"{client}.jsonl").open("a", buffering=1)

    def __call__(self, kind: Kind, **fields: Any) -> None:
        event = {"time": round(time.monotonic(), 6), "client": self.client, "kind": kind}
        self._file.write(json.dumps(event | fields) + "\n")


class History:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._positions: dict[Path, int] = {}
        self._events: list[Event] = []

    def news(self) -> list[Event]:
        """The events written since the last call."""
        known = len(self._events)
        for path in self._folder.glob("*.jsonl"):
            with path.open("rb") as file:
                file.seek(self._positions.get(path, 0))
                for line in file:
                    if not line.endswith(b"\n"):
                        break
                    self._positions[path] = self._positions.get(path, 0) + len(line)
                    self._events.append(_parse(line))
        return self._events[known:]

    def whole(self) -> list[Event]:
        self.news()
        return sorted(self._events, key=lambda event: event.time)


def _parse(line: bytes) -> Event:
    """A long run has millions of events, which mostly repeat their strings."""
    fields: dict[str, Any] = json.loads(line)
    fields.update({k: sys.intern(v) for k, v in fields.items() if isinstance(v, str)})
    return Event(**fields)
