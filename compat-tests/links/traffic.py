"""Stock clients that keep working while a test does things to a link."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from confluent_kafka import Consumer, Producer

from harness.waiting import wait_for

# A client is back within moments of its broker.
EAGER = {
    "reconnect.backoff.ms": 20,
    "reconnect.backoff.max.ms": 100,
    "retry.backoff.ms": 20,
    "retry.backoff.max.ms": 100,
    "topic.metadata.refresh.interval.ms": 500,
    "log_level": 0,
}


class _Worker:
    """Repeats `step` on a thread. A failure there is raised by `finish` and `wait_for`."""

    def __init__(self, step: Callable[[], None], end: Callable[[], None]) -> None:
        self._stops = threading.Event()
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._run, args=(step, end), daemon=True)
        self._thread.start()

    def _run(self, step: Callable[[], None], end: Callable[[], None]) -> None:
        try:
            while not self._stops.wait(0.02):
                step()
            end()
        except Exception as failure:
            self._failure = failure

    def wait_for(self, what: str, condition: Callable[[], object]) -> None:
        wait_for(what, lambda: self._failure or condition(), 30, interval=0.01)
        if self._failure:
            raise self._failure

    def finish(self) -> None:
        self._stops.set()
        self._thread.join()
        if self._failure:
            raise self._failure

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failed: type[BaseException] | None, *_: object) -> None:
        self._stops.set()
        if not failed:
            self.finish()


class Writer(_Worker):
    """An idempotent producer of numbered records. In transactions, it aborts every third.

    Once it has finished, `written` has what each partition must show to `read_committed`.
    """

    def __init__(
        self,
        address: str,
        topic: str,
        partitions: int = 1,
        *,
        label: str = "record",
        in_transactions: bool = False,
    ) -> None:
        self._topic, self._label, self._in_transactions = topic, label, in_transactions
        self._rounds = 0
        self._refusals: list[object] = []
        self.written: list[list[bytes]] = [[] for _ in range(partitions)]
        settings: dict[str, Any] = {"bootstrap.servers": address, "enable.idempotence": True}
        settings |= {"transactional.id": f"{topic}-{label}"} if in_transactions else {}
        self._producer = Producer(EAGER | settings | {"linger.ms": 1, "compression.type": "lz4"})
        # Without this, librdkafka may take a second to ask for the topic.
        self._producer.list_topics(topic, 30)
        if in_transactions:
            self._producer.init_transactions(30)
        super().__init__(self._write_round, self._flush)

    def _write_round(self) -> None:
        self._rounds += 1
        is_aborted = self._in_transactions and self._rounds % 3 == 0
        if self._in_transactions:
            self._producer.begin_transaction()
        for partition, written in enumerate(self.written):
            value = f"{self._label} {partition} {self._rounds}".encode()
            self._producer.produce(
                self._topic,
                value,
                key=str(self._rounds % 7),
                partition=partition,
                headers=[("round", str(self._rounds))],
                on_delivery=self._note,
            )
            written += [] if is_aborted else [value]
        self._producer.poll(0)
        if self._in_transactions:
            self._flush()
            producer = self._producer
            (producer.abort_transaction if is_aborted else producer.commit_transaction)(30)

    def _note(self, error: object, _: object) -> None:
        self._refusals += [error] if error else []

    def _flush(self) -> None:
        assert (self._producer.flush(30), self._refusals) == (0, [])

    def wait_for_more(self, rounds: int = 6) -> None:
        goal = self._rounds + rounds
        self.wait_for(f"{rounds} more rounds of writes", lambda: self._rounds >= goal)


class Seen(NamedTuple):
    topic: str | None
    partition: int | None
    value: bytes | None


class Reader(_Worker):
    """A member of a group, which reads committed records and commits after each few."""

    def __init__(self, address: str, group: str, *topics: str, limit: int = 1 << 30) -> None:
        """It takes no more than `limit` records."""
        self.seen: list[Seen] = []
        self._limit = limit
        settings: dict[str, Any] = {
            "bootstrap.servers": address,
            "group.id": group,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            "fetch.wait.max.ms": 20,
        }
        self._consumer = Consumer(EAGER | settings)
        self._consumer.subscribe(list(topics))
        super().__init__(self._read_some, self._consumer.close)

    def _read_some(self) -> None:
        room = min(50, self._limit - len(self.seen))
        if messages := self._consumer.consume(room, 0.02) if room else []:
            assert [it.error() for it in messages if it.error()] == []
            self._consumer.commit(asynchronous=False)
            self.seen += [Seen(it.topic(), it.partition(), it.value()) for it in messages]

    def wait_for_count(self, count: int) -> None:
        self.wait_for(f"{count} records to be read", lambda: len(self.seen) >= count)


def values_of(seen: list[Seen], topic: str, partition: int = 0) -> list[bytes | None]:
    return [it.value for it in seen if (it.topic, it.partition) == (topic, partition)]
