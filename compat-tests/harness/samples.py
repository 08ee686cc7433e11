"""Records in the form that the drivers take and print."""

import time
from typing import Any

from . import calls
from .clients import Client
from .wire import Connection

AN_HOUR_AGO = int(time.time() * 1000) - 3_600_000


def sample(writer: Client, partition: int, codec: str) -> list[dict[str, Any]]:
    """Records of every shape. Some clients compress only what shrinks, so most are repetitive."""
    padding = f"{writer} wrote this in {codec}. " * 40
    shapes = [
        ("key", padding, []),
        ("schlüssel", "größer → 大きい " + padding, []),
        ("large", padding * 60, []),
        ("headers", padding, [["trace", "a"], ["trace", "b"], ["grüße", "ü"]]),
        (None, padding, []),
        ("tombstone", None, []),
        ("empty", "", []),
    ]
    records = [
        {
            "partition": partition,
            "timestamp": AN_HOUR_AGO + 1000 * index,
            "key": key,
            "value": value,
            "headers": headers,
        }
        for index, (key, value, headers) in enumerate(shapes)
    ]
    # The drivers take a timestamp even if their format has no room for it.
    return [in_format(max(writer.magic, 1), record) for record in records]


def in_format(magic: int, record: dict[str, Any]) -> dict[str, Any]:
    """What a message format keeps of a record."""
    return record | ({"headers": []} if magic < 2 else {}) | ({} if magic else {"timestamp": -1})


def stored(wire: Connection, topic: str, partition: int) -> list[dict[str, Any]]:
    def text(data: bytes | None) -> str | None:
        return None if data is None else data.decode()

    return [
        {
            "partition": partition,
            "offset": record.offset,
            "timestamp": record.timestamp,
            "key": text(record.key),
            "value": text(record.value),
            "headers": [[name, text(value)] for name, value in record.headers],
        }
        for record in calls.read_records(wire, topic, partition)
    ]
