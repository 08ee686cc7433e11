"""Feeds a program that reads one topic and writes another, and watches what it commits."""

import threading
from collections.abc import Callable
from typing import Any, Self

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition

from . import calls
from .batches import Record
from .broker import Broker
from .waiting import wait_for

# After a kill, a group waits out its member's session, and Kafka waits out its own.
SHORT_SESSIONS = {
    "group.min.session.timeout.ms": 1000,
    "broker.session.timeout.ms": 3000,
    "broker.heartbeat.interval.ms": 300,
}
RECONNECT_SOON = {"reconnect.backoff.max.ms": 200, "log_level": 2}


class Feeder:
    """Writes `make(0)`, `make(1)` and so on, 200 a second and across restarts of the broker."""

    def __init__(self, broker: Broker, topic: str, make: Callable[[int], Record]) -> None:
        self.written: list[Record] = []
        self._topic, self._make = topic, make
        self._outcomes: list[KafkaError | None] = []
        self._producer = Producer(
            {"bootstrap.servers": broker.address, "enable.idempotence": True, **RECONNECT_SOON}
        )
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._feed)

    def _feed(self) -> None:
        while not self._stopping.wait(0.005):
            record = self._make(len(self.written))
            self.written.append(record)
            self._producer.produce(
                self._topic,
                record.value,
                record.key,
                timestamp=record.timestamp or 0,
                on_delivery=lambda error, _: self._outcomes.append(error),
            )

    def finish(self) -> list[Record]:
        """Stops, and returns the records once the broker has acknowledged them all."""
        self._stop()
        self._producer.flush(60)
        assert self._outcomes == [None] * len(self.written)
        return self.written

    def _stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        self._producer.purge()
        self._producer.close()


class Output:
    """A new topic, to which a program writes in transactions."""

    def __init__(self, broker: Broker, topic: str, partitions: int) -> None:
        self.broker, self.topic, self.partitions = broker, topic, range(partitions)
        with broker.connect() as wire:
            calls.create_topic(wire, topic, partitions)

    def _ends(self) -> tuple[int, int]:
        """The sums of the last stable offsets and of the high watermarks."""
        asks = [{"partition": index, "partition_max_bytes": 1} for index in self.partitions]
        with self.broker.connect() as wire:
            calls.wait_until_led(wire, self.topic, len(self.partitions))
            topics = [{"topic": self.topic, "partitions": asks}]
            reply = wire.call("Fetch", 12, isolation_level=1, topics=topics)
        results = [calls.succeeded(result) for result in reply.responses[0].partitions]
        return sum(r.last_stable_offset for r in results), sum(r.high_watermark for r in results)

    def has_open_transaction(self) -> bool:
        stable, written = self._ends()
        return stable < written

    def is_in_mid_work(self) -> Callable[[], bool]:
        """A condition: more has been decided than is written now, and a transaction is open."""
        # An abort's markers alone must not pass for progress.
        goal = self._ends()[1] + 10 * len(self.partitions)

        def is_met() -> bool:
            stable, written = self._ends()
            return goal < stable < written

        return is_met

    def read(self, isolation: str = "read_committed") -> list[Record]:
        """What a consumer finds now, in order within each partition."""
        settings: dict[str, Any] = {
            "bootstrap.servers": self.broker.address,
            "group.id": "unused",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 10,
            "isolation.level": isolation,
        }
        consumer = Consumer(settings)
        consumer.assign([TopicPartition(self.topic, p, OFFSET_BEGINNING) for p in self.partitions])
        records, unfinished = [], set(self.partitions)
        try:
            while unfinished:
                message: Any = consumer.poll(60)
                assert message is not None, f"partitions {unfinished} of {self.topic} did not end"
                if error := message.error():
                    assert error.code() == KafkaError._PARTITION_EOF, error
                    unfinished.discard(message.partition())
                else:
                    records.append(Record(message.value(), message.key()))
        finally:
            consumer.close()
        return records

    def read_final(self) -> list[Record]:
        """What was committed, once no open transaction can hide any of it."""
        wait_for(
            f"the transactions in {self.topic} to end", lambda: not self.has_open_transaction()
        )
        return self.read()
