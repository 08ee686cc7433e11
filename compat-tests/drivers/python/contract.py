"""What the Python drivers share. The contract is in ../README.md."""

import json
import sys
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass

SESSION_MS, HEARTBEAT_MS, COMMIT_INTERVAL_MS = 30_000, 300, 200


@dataclass
class Options:
    bootstrap: str
    topic: str
    codec: str = "none"
    group: str = ""
    cooperative: bool = False
    instance: str = ""
    modern: bool = False
    pin: str = ""
    idempotent: bool = True


@dataclass
class Record:
    partition: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes]]


def _encoded(text: str | None) -> bytes | None:
    return None if text is None else text.encode()


def _decoded(data: bytes | str | None) -> str | None:
    return data.decode() if isinstance(data, bytes) else data


def print_record(
    partition: int | None,
    offset: int | None,
    timestamp: int | None,
    key: bytes | str | None,
    value: bytes | str | None,
    headers: Iterable[tuple[str, bytes | str | None]],
) -> None:
    record = {
        "partition": partition,
        "offset": offset,
        "timestamp": -1 if timestamp is None else timestamp,
        "key": _decoded(key),
        "value": _decoded(value),
        "headers": [[name, _decoded(data)] for name, data in headers],
    }
    print(json.dumps(record), flush=True)


def librdkafka_consumer_settings(options: Options) -> dict[str, str | int]:
    settings: dict[str, str | int] = {
        "auto.offset.reset": "earliest",
        "auto.commit.interval.ms": COMMIT_INTERVAL_MS,
        "reconnect.backoff.max.ms": 500,
    }
    if options.modern:
        settings["group.protocol"] = "consumer"
    else:
        settings |= {"session.timeout.ms": SESSION_MS, "heartbeat.interval.ms": HEARTBEAT_MS}
    if options.cooperative:
        settings["partition.assignment.strategy"] = "cooperative-sticky"
    if options.instance:
        settings["group.instance.id"] = options.instance
    return settings


def kafka_python_consumer_settings(options: Options) -> dict[str, object]:
    """The arguments that kafka-python and its descendant aiokafka have in common."""
    return {
        "bootstrap_servers": options.bootstrap,
        "group_id": options.group,
        "auto_offset_reset": "earliest",
        "auto_commit_interval_ms": COMMIT_INTERVAL_MS,
        "session_timeout_ms": SESSION_MS,
        "heartbeat_interval_ms": HEARTBEAT_MS,
    } | ({"group_instance_id": options.instance} if options.instance else {})


def run(
    produce: Callable[[Options, list[Record]], None],
    consume: Callable[[Options, threading.Thread], None],
) -> None:
    """`consume` is given a thread that lives until standard input ends."""
    options = Options(**json.loads(sys.argv[2]))
    if sys.argv[1] == "consume":
        input_open = threading.Thread(target=sys.stdin.read, daemon=True)
        input_open.start()
        consume(options, input_open)
        return
    records = [
        Record(
            line["partition"],
            line["timestamp"],
            _encoded(line["key"]),
            _encoded(line["value"]),
            [(name, value.encode()) for name, value in line["headers"]],
        )
        for line in map(json.loads, sys.stdin)
    ]
    produce(options, records)
