"""One stage of a pipeline: a share consumer that anchors what it emits to its input's tree."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from confluent_kafka import AcknowledgeType, Producer, ShareConsumer

ROOT = "klamm-tree-root"


class Rejected(Exception):
    """The input cannot be processed. Its tree fails, and its root is delivered again."""


@dataclass
class Stage:
    group: str
    topic: str
    # Gives the topic and the value of each record that derives from a value.
    process: Callable[[bytes], Iterable[tuple[str, bytes]]]
    is_root: bool = False

    def run(self, bootstrap: str, stop: threading.Event) -> None:
        producer = Producer({"bootstrap.servers": bootstrap, "enable.idempotence": True})
        settings = {"group.id": self.group, "share.acknowledgement.mode": "explicit"}
        with ShareConsumer({"bootstrap.servers": bootstrap, **settings}) as consumer:
            consumer.subscribe([self.topic])
            while not stop.is_set():
                messages = list(consumer.poll(0.1))
                verdicts = [AcknowledgeType.ACCEPT] * len(messages)
                for place, message in enumerate(messages):
                    self.emit(producer, message, verdicts, place)
                # An input may be accepted only once all that derives from it is acknowledged.
                producer.flush()
                for message, verdict in zip(messages, verdicts, strict=True):
                    consumer.acknowledge(message, verdict)
                consumer.commit_sync()

    def emit(
        self, producer: Producer, message: Any, verdicts: list[AcknowledgeType], place: int
    ) -> None:
        def delivered(error: Any, _child: Any) -> None:
            if error and verdicts[place] == AcknowledgeType.ACCEPT:
                verdicts[place] = AcknowledgeType.RELEASE

        try:
            for topic, value in self.process(message.value()):
                producer.produce(topic, value, headers=self.anchors(message), on_delivery=delivered)
        except Rejected:
            verdicts[place] = AcknowledgeType.REJECT

    def anchors(self, message: Any) -> list[tuple[str, str | bytes | None]]:
        if self.is_root:
            place = f"{message.topic()}:{message.partition()}:{message.offset()}"
            return [(ROOT, f"{self.group}:{place}:{message.delivery_count()}")]
        return [header for header in message.headers() or [] if header[0] == ROOT]
