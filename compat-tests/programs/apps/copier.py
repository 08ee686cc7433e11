"""Copies a topic in transactions, with confluent-kafka: see ../test_read_process_write.py."""

import sys
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer

RECORDS_PER_TRANSACTION = 10


def rewind(consumer: Consumer) -> None:
    for partition in consumer.committed(consumer.assignment()):
        if partition.offset < 0:
            partition.offset = OFFSET_BEGINNING
        consumer.seek(partition)


def copy(consumer: Consumer, producer: Producer, output: str, name: str) -> None:
    while sys.stdin.readline() == "begin\n":
        producer.begin_transaction()
        messages: list[Any] = []
        while len(messages) < RECORDS_PER_TRANSACTION:
            for message in consumer.consume(RECORDS_PER_TRANSACTION - len(messages), 0.1):
                if message.error():
                    raise KafkaException(message.error())
                messages.append(message)
        for message in messages:
            producer.produce(output, name, message.value(), partition=message.partition())
        producer.flush()
        positions = consumer.position(consumer.assignment())
        membership = consumer.consumer_group_metadata()
        print("open", flush=True)

        decision = sys.stdin.readline().strip()
        try:
            # Sent before an abort too, which must then discard them.
            producer.send_offsets_to_transaction(positions, membership)
            if decision == "commit":
                producer.commit_transaction()
                print("committed", flush=True)
                continue
        except KafkaException as failure:
            if not failure.args[0].txn_requires_abort():
                raise
        producer.abort_transaction()
        print("aborted", flush=True)
        rewind(consumer)


def main() -> None:
    bootstrap, topic, output, transactional_id, name = sys.argv[1:]
    connection = {"bootstrap.servers": bootstrap, "reconnect.backoff.max.ms": 200}
    producer = Producer(connection | {"transactional.id": transactional_id})
    producer.init_transactions()
    settings = {
        "group.id": topic,
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
        "session.timeout.ms": 3000,
        "heartbeat.interval.ms": 300,
        "fetch.wait.max.ms": 100,
    }
    consumer = Consumer(connection | settings)
    consumer.subscribe([topic])
    try:
        copy(consumer, producer, output, name)
    except KafkaException as failure:
        if failure.args[0].code() != KafkaError._FENCED:
            raise
        print("fenced", flush=True)


main()
