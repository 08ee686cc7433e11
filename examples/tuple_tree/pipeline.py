"""Doubles and triples some numbers, fans the results out, and prints what becomes of each number.

numbers --[double-triple]--> pairs --[fan-out]--> values --[collect]
"""

import json
import sys
import threading
import uuid
from collections.abc import Iterator

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ResourceType,
)
from confluent_kafka.cimpl import NewTopic
from worker import Rejected, Stage

NUMBERS = range(1, 6)
# So that the example can be run again and again.
RUN = uuid.uuid4().hex[:6]
TOPICS = numbers, pairs, values, outcomes = [
    f"{name}-{RUN}" for name in ("numbers", "pairs", "values", "outcomes")
]
collected: set[int] = set()
# The last stage fails on this value once.
unlucky = {9}


def double_and_triple(value: bytes) -> Iterator[tuple[str, bytes]]:
    number = int(value)
    yield pairs, json.dumps({"double": 2 * number, "triple": 3 * number}).encode()


def fan_out(value: bytes) -> Iterator[tuple[str, bytes]]:
    for field in json.loads(value).values():
        yield values, b"%d" % field


def collect(value: bytes) -> list[tuple[str, bytes]]:
    if int(value) in unlucky:
        unlucky.remove(int(value))
        raise Rejected
    collected.add(int(value))
    return []


STAGES = [
    Stage(f"double-triple-{RUN}", numbers, double_and_triple, is_root=True),
    Stage(f"fan-out-{RUN}", pairs, fan_out),
    Stage(f"collect-{RUN}", values, collect),
]


def set_up(bootstrap: str) -> None:
    admin = AdminClient({"bootstrap.servers": bootstrap})
    for created in admin.create_topics([NewTopic(topic, 1) for topic in TOPICS]).values():
        created.result()
    tree = {
        "klamm.tree.stages": ",".join(f"{stage.topic}:{stage.group}" for stage in STAGES[1:]),
        "klamm.tree.outcome.topic": outcomes,
    }
    for stage in STAGES:
        settings = {"share.auto.offset.reset": "earliest", **(tree if stage.is_root else {})}
        entries = [
            ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
            for key, value in settings.items()
        ]
        group = ConfigResource(ResourceType.GROUP, stage.group, incremental_configs=entries)
        admin.incremental_alter_configs([group])[group].result()


def emit_and_follow(bootstrap: str) -> None:
    producer = Producer({"bootstrap.servers": bootstrap})
    for number in NUMBERS:
        text = str(number)
        producer.produce(numbers, text, headers={"klamm-message-id": text, "klamm-task": "example"})
    producer.flush()

    consumer = Consumer({"bootstrap.servers": bootstrap, "group.id": f"origin-{RUN}"})
    consumer.assign([TopicPartition(outcomes, 0, 0)])
    waiting = set(NUMBERS)
    while waiting:
        if not (notice := consumer.poll(1)) or notice.error():
            continue
        sent = dict(notice.headers() or [])
        headers = {name: it.decode() for name, it in sent.items() if isinstance(it, bytes)}
        number, outcome = int(headers["klamm-message-id"]), (notice.value() or b"").decode()
        print(number, outcome, headers.get("klamm-tree-failure", ""), flush=True)
        if headers.get("klamm-tree-replayed") != "true":
            waiting.discard(number)
    consumer.close()


def main() -> None:
    bootstrap, stop = sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:9092", threading.Event()
    set_up(bootstrap)
    for stage in STAGES:
        threading.Thread(target=stage.run, args=(bootstrap, stop)).start()
    try:
        emit_and_follow(bootstrap)
        print("collected", *sorted(collected))
    finally:
        stop.set()


if __name__ == "__main__":
    main()
