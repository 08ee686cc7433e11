"""What the tests of Pulsar's clients share."""

import json
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pulsar

from harness.java_programs import java_program
from harness.processes import Background
from harness.waiting import wait_for

EARLIEST = pulsar.InitialPosition.Earliest
TYPES = {
    "exclusive": pulsar.ConsumerType.Exclusive,
    "failover": pulsar.ConsumerType.Failover,
    "shared": pulsar.ConsumerType.Shared,
    "key_shared": pulsar.ConsumerType.KeyShared,
}
PATIENCE_MS = 30_000
# What a broker had sent before some later event has arrived by then.
QUIET_MS = 300


def connect(url: str, **options: Any) -> Any:
    """Its log is that of pytest, which shows it when a test fails."""
    return pulsar.Client(url, logger=logging.getLogger("pulsar"), **options)


def subscribe(
    client: Any, topic: Any, name: str = "s", kind: str = "shared", **options: Any
) -> Any:
    usual = {"initial_position": EARLIEST, "negative_ack_redelivery_delay_ms": 100}
    return client.subscribe(topic, name, consumer_type=TYPES[kind], **usual | options)


def numbers(count: int, first: int = 0) -> list[bytes]:
    return [str(number).encode() for number in range(first, first + count)]


def send(client: Any, topic: str, values: Iterable[bytes], **options: Any) -> list[Any]:
    """One at a time. Returns their ids."""
    producer = client.create_producer(topic)
    ids = [producer.send(value, **options) for value in values]
    producer.close()
    return ids


def send_all(producer: Any, messages: Iterable[tuple[bytes, dict[str, Any]]]) -> list[Any]:
    """Without waiting in between. Returns their ids."""
    answers: dict[int, tuple[Any, Any]] = {}
    count = 0
    for count, (value, options) in enumerate(messages, 1):
        producer.send_async(value, lambda *it, at=count: answers.__setitem__(at, it), **options)
    producer.flush()
    wait_for("the receipts", lambda: len(answers) == count)
    assert {result for result, _ in answers.values()} == {pulsar.Result.Ok}
    return [answers[at][1] for at in sorted(answers)]


def receive(consumer: Any, count: int, *, acknowledge: bool = True) -> list[Any]:
    messages = [consumer.receive(PATIENCE_MS) for _ in range(count)]
    for message in messages if acknowledge else ():
        consumer.acknowledge(message)
    return messages


def values(messages: Iterable[Any]) -> list[bytes]:
    return [message.data() for message in messages]


def read(reader: Any) -> list[Any]:
    """All that there is."""
    messages = []
    while reader.has_message_available():
        messages.append(reader.read_next(PATIENCE_MS))
    return messages


def read_topic(client: Any, topic: str) -> list[Any]:
    reader = client.create_reader(topic, pulsar.MessageId.earliest)
    messages = read(reader)
    reader.close()
    return messages


def poll(consumer: Any, wait_ms: int = QUIET_MS) -> Any:
    try:
        return consumer.receive(wait_ms)
    except pulsar.Timeout:
        return None


def gather(consumers: list[Any], count: int) -> list[list[Any]]:
    """What each consumer has got and acknowledged, once they have `count` together."""
    got: list[list[Any]] = [[] for _ in consumers]

    def is_all() -> bool:
        for consumer, own in zip(consumers, got, strict=True):
            while message := poll(consumer, 5):
                consumer.acknowledge(message)
                own.append(message)
        return sum(map(len, got)) >= count

    wait_for(f"{count} messages", is_all, interval=0)
    return got


class Java(Background):
    """Runs the scenes of `PulsarClients.java`, all in one JVM."""

    def __init__(self, scratch: Path) -> None:
        super().__init__(java_program("pulsar-admin", "PulsarClients", scratch=scratch))

    def __call__(self, scene: str, *arguments: object) -> Any:
        before = len(self.lines)
        self.write("\t".join(map(str, [scene, *arguments])) + "\n")
        self.wait_for_lines(before + 1)
        seen = json.loads(self.lines[before])
        assert "failure" not in seen, seen["failure"]
        return seen
