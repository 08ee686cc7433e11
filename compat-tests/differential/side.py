"""One broker's side of a comparison: it sends requests, and notes the replies in a form that does
not depend on the ids, addresses and times that a broker picks."""

import random
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from harness import calls
from harness.batches import parse_batches
from harness.broker import Broker
from harness.codec import Message
from harness.logins import Login
from harness.messages import message_records
from harness.waiting import wait_for
from harness.wire import Connection

T = TypeVar("T")
BARRIER = "barrier"
TOPIC = 2

# Only whether these are set can be compared.
VARYING = {
    "cluster_id",
    "last_timestamp",
    "log_append_time_ms",
    "log_dir",
    "port",
    "session_id",
    "total_bytes",
    "transaction_start_time_ms",
    "usable_bytes",
}
# Klamm has messages of its own, and holds no fetch back.
IGNORED = {"error_message", "batch_index_error_message", "acknowledge_error_message"}
IGNORED |= {"throttle_time_ms", "documentation"}
NAMED_BY_THE_BROKER = {"producer_id", "member_id", "leader"}


class Side:
    def __init__(
        self, broker: Broker, wire: Connection, versions: Mapping[str, Sequence[int]], seed: int
    ) -> None:
        self.broker, self.wire = broker, wire
        self.versions, self.rng = versions, random.Random(seed)
        self.replies: list[tuple[str, int, dict[str, Any], Any]] = []
        self._decks: dict[str, list[int]] = defaultdict(list)
        self._aliases: dict[object, int] = {}

    def pick(self, *choices: T) -> T:
        return self.rng.choice(choices)

    def mostly(self, usual: T, *odd: T) -> T:
        return usual if self.rng.random() < 0.88 else self.pick(*odd)

    def version(self, api: str) -> int:
        """Each in turn, in a random order."""
        if not self._decks[api]:
            self._decks[api] = self.rng.sample(self.versions[api], len(self.versions[api]))
        return self._decks[api].pop()

    def call(self, api: str, version: int | None = None, /, **fields: Any) -> Message:
        version = self.version(api) if version is None else version
        reply = self.wire.call(api, version, **fields)
        has_old_records = api == "Fetch" and version < 4
        self.replies.append((api, version, fields, self._plain("", reply, has_old_records)))
        return reply

    @contextmanager
    def logged_in(self, login: Login | None) -> Iterator[None]:
        """Meanwhile, requests go over a new connection."""
        usual = self.wire
        with self.broker.connect(login=login) as self.wire:
            yield
        self.wire = usual

    def amend(self) -> Any:
        """The last reply as it will be compared, to take a listed difference out of."""
        return self.replies[-1][3]

    def topic(self, name: str) -> dict[str, Any]:
        """A topic's name and id, for a request that may use either."""
        found = calls.describe_topic(self.wire, name).topic_id
        return {"name": name, "topic_id": found if found.int else uuid.UUID(int=77)}

    def settle(self) -> None:
        """Waits until Kafka, which does so after its reply, has acted on all changes so far."""
        for _ in range(2):
            value = str(random.SystemRandom().randrange(1, 1 << 40))
            resource = {"resource_type": TOPIC, "resource_name": BARRIER}
            change = resource | {"configs": [{"name": "retention.bytes", "value": value}]}
            self.wire.call("IncrementalAlterConfigs", 1, resources=[change])
            ask = resource | {"configuration_keys": ["retention.bytes"]}

            def is_seen(ask: Mapping[str, object] = ask, value: str = value) -> bool:
                reply = self.wire.call("DescribeConfigs", 4, resources=[ask])
                return bool(reply.results[0].configs[0].value == value)

            wait_for("a change to be applied", is_seen, interval=0.002)

    def _plain(self, field: str, value: Any, is_old: bool) -> Any:
        if isinstance(value, dict):
            kept = value.keys() - IGNORED
            return {key: self._plain(key, value[key], is_old) for key in sorted(kept)}
        if isinstance(value, list):
            # New ids get their aliases in an order that both brokers share.
            ordered = sorted(value, key=lambda item: repr(_without_ids(item)))
            return sorted((self._plain(field, item, is_old) for item in ordered), key=repr)
        if field == "records" and value:
            return self._records(value, is_old)
        if value in (None, -1, "", uuid.UUID(int=0)):
            return value
        if field in VARYING:
            return "set" if value else value
        if isinstance(value, uuid.UUID) or field in NAMED_BY_THE_BROKER:
            return f"#{self._aliases.setdefault(value, len(self._aliases))}"
        return value

    def _records(self, data: bytes, is_old: bool) -> list[object]:
        if is_old:
            return [(r.offset, r.key, r.value) for r in message_records(data)]
        return [
            (
                (b.base_offset, b.attributes, b.producer_epoch, b.base_sequence),
                self._plain("producer_id", b.producer_id, is_old),
                [(r.offset, r.key, r.value, r.headers) for r in b.records],
            )
            for b in parse_batches(data)
        ]


def _without_ids(value: object) -> object:
    if isinstance(value, dict):
        hidden = IGNORED | VARYING | NAMED_BY_THE_BROKER | {"topic_id", "records"}
        return [(key, _without_ids(item)) for key, item in value.items() if key not in hidden]
    if isinstance(value, list):
        return sorted(map(repr, map(_without_ids, value)))
    return value
