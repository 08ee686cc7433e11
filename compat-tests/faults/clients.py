"""The confluent-kafka clients, each a process that works until its standard input ends.

Arguments: NAME BOOTSTRAP HISTORY_FOLDER SEED.
"""

import itertools
import random
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Producer, TopicPartition

from .history import Recorder
from .workload import COPIED, COPIES, PARTITIONS, TOPICS, split

SOCKET_TIMEOUT_SECONDS = 3
CALL_TIMEOUT_SECONDS = 10
ABORTED_SHARE = 0.2
KEYS = 200


class Client:
    def __init__(self, name: str, bootstrap: str, folder: Path, seed: str) -> None:
        self.name = name
        self.record = Recorder(folder, name)
        self.random = random.Random(f"{seed} {name}")
        self.stopping = threading.Event()
        self._numbers = itertools.count()
        self._producer_name = name
        self._batch: list[tuple[str, int]] = []
        self._connection: dict[str, Any] = {
            "bootstrap.servers": bootstrap,
            "client.id": name,
            "socket.timeout.ms": SOCKET_TIMEOUT_SECONDS * 1000,
            "socket.connection.setup.timeout.ms": 2000,
            "reconnect.backoff.max.ms": 300,
            "retry.backoff.max.ms": 300,
            "topic.metadata.refresh.interval.ms": 1000,
            "metadata.max.age.ms": 300_000,
        }

    def _unique(self) -> str:
        return f"{self._producer_name}:{next(self._numbers)}"

    @contextmanager
    def _producer(self, settings: dict[str, Any]) -> Iterator[Producer]:
        self._producer_name = f"{self.name}.{next(self._numbers)}"
        usual = {"enable.idempotence": True, "request.timeout.ms": 2000}
        producer = Producer(self._connection | usual | settings)
        try:
            yield producer
        finally:
            producer.purge()
            producer.poll(0)

    def _consumer(self, settings: dict[str, Any]) -> Consumer:
        usual = {
            "group.id": self.name,
            "isolation.level": "read_committed",
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            "fetch.wait.max.ms": 100,
            "fetch.error.backoff.ms": 100,
        }
        return Consumer(self._connection | usual | settings)

    def _send(self, producer: Producer, partition: str, **fields: Any) -> None:
        value, key = self._unique(), f"key-{self.random.randrange(KEYS)}"

        def on_delivery(error: Any, message: Any) -> None:
            if error:
                self.record("error" if "transaction" in fields else "failed", value=str(error))
            else:
                offset = message.offset()
                offset = -1 if offset is None else offset
                self.record("ack", partition=partition, offset=offset, value=value)

        self.record("send", partition=partition, value=value, key=key, **fields)
        headers: dict[str, Any] = {}
        if "delay" in fields:
            headers["klamm-deliver-at"] = str(int((time.time() + fields["delay"]) * 1000))
        if "ttl" in fields:
            headers["klamm-ttl-ms"] = str(int(fields["ttl"] * 1000))
        topic, index = split(partition)
        producer.produce(topic, value, key, index, on_delivery=on_delivery, headers=headers)

    def _read(self, consumer: Consumer) -> list[tuple[str, int]]:
        """Polls singly, so that each read is recorded on the right side of a rebalance."""
        self._batch = []
        deadline = time.monotonic() + 0.1
        while (left := deadline - time.monotonic()) > 0:
            message: Any = consumer.poll(left)
            if message is None:
                break
            if error := message.error():
                self.record("error", value=str(error))
                continue
            partition, offset = f"{message.topic()}-{message.partition()}", message.offset()
            self.record("read", partition=partition, offset=offset, value=message.value().decode())
            self._batch.append((partition, offset))
        return self._batch

    def _on_assign(self, *_: object) -> None:
        """What was read before comes again, and so must not be committed yet."""
        self._batch.clear()
        self.record("assigned")

    def _offer(self, read: list[tuple[str, int]], transaction: str) -> list[TopicPartition]:
        ends = {partition: offset + 1 for partition, offset in read}
        for partition, end in ends.items():
            self.record("offer", partition=partition, offset=end, transaction=transaction)
        return [TopicPartition(*split(partition), end) for partition, end in ends.items()]

    def _fetch_commits(self, consumer: Consumer, names: Iterable[str]) -> list[TopicPartition]:
        asked = [TopicPartition(*split(name)) for name in names]
        results = consumer.committed(asked, CALL_TIMEOUT_SECONDS)
        _raise_any(results)
        for it in results:
            self.record(
                "fetched", partition=f"{it.topic}-{it.partition}", offset=max(it.offset, -1)
            )
        return results

    def write(self) -> None:
        with self._producer({"message.timeout.ms": 0}) as producer:
            while not self.stopping.wait(0.005):
                (timing,) = self.random.choices([{}, {"delay": 0.5}, {"ttl": 0.3}], [94, 2, 4])
                self._send(producer, self.random.choice(PARTITIONS), **timing)
                producer.poll(0)
            producer.flush(CALL_TIMEOUT_SECONDS)

    def _with_transactions(self, work: Callable[[Producer], None]) -> None:
        """After any error a new producer takes the id over, which settles what was open."""
        settings = {"transactional.id": self.name, "transaction.timeout.ms": 20_000}
        while not self.stopping.is_set():
            try:
                with self._producer(settings) as producer:
                    producer.init_transactions(CALL_TIMEOUT_SECONDS)
                    work(producer)
            except KafkaException as failure:
                self.record("error", value=str(failure))
                time.sleep(0.1)

    @contextmanager
    def _transaction(self, producer: Producer, commits: bool) -> Iterator[str]:
        began, transaction = time.monotonic(), self._unique()
        producer.begin_transaction()
        yield transaction
        # Or an abort would drop the records before any broker had them.
        producer.flush(CALL_TIMEOUT_SECONDS)
        if commits:
            self.record("committing", transaction=transaction)
            producer.commit_transaction(CALL_TIMEOUT_SECONDS)
            self.record("committed", transaction=transaction)
        else:
            producer.abort_transaction(CALL_TIMEOUT_SECONDS)
        # librdkafka keeps its epoch from one transaction to the next, so an EndTxn that it gave up
        # on could still arrive and end the wrong one, whatever the broker (see KIP-890).
        if time.monotonic() - began > SOCKET_TIMEOUT_SECONDS:
            raise KafkaException("a request may have timed out")

    def transact(self) -> None:
        def work(producer: Producer) -> None:
            while not self.stopping.wait(0.02):
                with self._transaction(producer, self.random.random() > ABORTED_SHARE) as name:
                    for partition in self.random.choices(PARTITIONS, k=self.random.randint(2, 6)):
                        self._send(producer, partition, transaction=name)

        self._with_transactions(work)

    def copy(self) -> None:
        consumer = self._consumer({})

        def rewind() -> None:
            starts = self._fetch_commits(consumer, COPIED)
            for start in starts:
                start.offset = OFFSET_BEGINNING if start.offset < 0 else start.offset
            consumer.assign(starts)
            self._on_assign()

        def work(producer: Producer) -> None:
            rewind()
            while not self.stopping.is_set():
                if not (read := self._read(consumer)):
                    continue
                commits = self.random.random() > ABORTED_SHARE
                with self._transaction(producer, commits) as name:
                    for partition, offset in read:
                        target, source = f"{COPIES}-{split(partition)[1]}", f"{partition}@{offset}"
                        self._send(producer, target, transaction=name, source=source)
                    membership = consumer.consumer_group_metadata()
                    offsets = self._offer(read, name)
                    producer.send_offsets_to_transaction(offsets, membership, CALL_TIMEOUT_SECONDS)
                if not commits:
                    rewind()

        self._with_transactions(work)

    def consume(self, settings: dict[str, Any]) -> None:
        consumer = self._consumer(settings)
        consumer.subscribe(list(TOPICS), on_assign=self._on_assign)
        while not self.stopping.is_set():
            if not (read := self._read(consumer)):
                continue
            name = self._unique()
            offsets = self._offer(read, name)
            try:
                self.record("committing", transaction=name)
                _raise_any(consumer.commit(offsets=offsets, asynchronous=False))
                self.record("committed", transaction=name)
                self._fetch_commits(consumer, PARTITIONS)
            except KafkaException as failure:
                self.record("error", value=str(failure))


def _raise_any(results: list[TopicPartition]) -> None:
    for result in results:
        if result.error:
            raise KafkaException(result.error)


CLASSIC = {"session.timeout.ms": 10_000, "heartbeat.interval.ms": 500}
ROLES: dict[str, Callable[[Client], None]] = {
    "writer": Client.write,
    "transactor": Client.transact,
    "copier": Client.copy,
    "classic-reader": lambda client: client.consume(CLASSIC),
    "modern-reader": lambda client: client.consume({"group.protocol": "consumer"}),
}


def main() -> None:
    name, bootstrap, folder, seed = sys.argv[1:]
    client = Client(name, bootstrap, Path(folder), seed)

    def watch() -> None:
        sys.stdin.read()
        client.stopping.set()

    threading.Thread(target=watch, daemon=True).start()
    ROLES[name](client)


if __name__ == "__main__":
    main()
