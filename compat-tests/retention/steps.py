"""What the tests of retention share."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from harness import calls
from harness.batches import parse_batches
from harness.broker import Broker
from harness.codec import Message
from harness.waiting import wait_for
from harness.wire import Connection

HASTY = {"klamm.trim.interval.ms": 30}
ACKED = {"klamm.retention.acked": "true"}
MEMORY = {"klamm.storage": "memory"}
TOPIC_RESOURCE = 2


def now_ms() -> int:
    return int(time.time() * 1000)


def wait_until(time_ms: int) -> None:
    wait_for("the clock", lambda: now_ms() > time_ms, interval=0.005)


def secret() -> bytes:
    """A value that no file holds by chance."""
    return os.urandom(12).hex().encode()


def is_on_disk(node: Broker, value: bytes, within: str = "") -> bool:
    """In any file at all, the journal too. Files and folders may go meanwhile."""
    for folder, _, names in os.walk(node.data / within):
        for name in names:
            with suppress(FileNotFoundError):
                if value in Path(folder, name).read_bytes():
                    return True
    return False


def wait_until_off_disk(nodes: Iterable[Broker], value: bytes) -> None:
    own = list(nodes)
    wait_for("a record to leave the disk", lambda: not any(is_on_disk(n, value) for n in own), 20)


def offset_at(wire: Connection, topic: str, target: int = calls.EARLIEST, index: int = 0) -> int:
    return int(calls.succeeded(calls.list_offsets(wire, topic, [index], target)[0]).offset)


def wait_for_start(wire: Connection, topic: str, offset: int, index: int = 0) -> None:
    def has_reached() -> bool:
        return offset_at(wire, topic, index=index) >= offset

    wait_for(f"{topic} to start at {offset}", has_reached, 20)
    assert offset_at(wire, topic, index=index) == offset


def fetched(wire: Connection, topic: str, offset: int = 0) -> list[bytes | None]:
    """The values that one fetch brings."""
    batches = parse_batches(calls.succeeded(calls.fetch(wire, topic, offset)).records)
    return [record.value for batch in batches for record in batch.records]


def values(wire: Connection, topic: str) -> list[bytes | None]:
    return [record.value for record in calls.read_records(wire, topic)]


def alter(wire: Connection, topic: str, key: str, value: object) -> Message:
    configs = [{"name": key, "value": str(value)}]
    resource = {"resource_type": TOPIC_RESOURCE, "resource_name": topic, "configs": configs}
    result: Message = wire.call("IncrementalAlterConfigs", 1, resources=[resource]).responses[0]
    return result


def enter(wire: Connection, namespace: str) -> Connection:
    calls.succeeded(wire.call("EnterNamespace", 0, namespace=namespace))
    return wire
