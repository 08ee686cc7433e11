"""Drives confluent-kafka, which wraps librdkafka."""

import sys
from threading import Thread
from typing import Any

from confluent_kafka import Consumer, Producer
from contract import Options, Record, librdkafka_consumer_settings, print_record, run


def produce(options: Options, records: list[Record]) -> None:
    producer = Producer(
        {
            "bootstrap.servers": options.bootstrap,
            "compression.type": options.codec,
            "enable.idempotence": True,
        }
    )
    outcomes: list[object] = []
    for record in records:
        producer.produce(
            options.topic, on_delivery=lambda error, _: outcomes.append(error), **vars(record)
        )
    producer.flush()
    if outcomes != [None] * len(records):
        sys.exit(f"delivery failed: {outcomes}")


def consume(options: Options, input_open: Thread) -> None:
    settings = {"bootstrap.servers": options.bootstrap, "group.id": options.group}
    consumer = Consumer(settings | librdkafka_consumer_settings(options))
    consumer.subscribe([options.topic])
    while input_open.is_alive():
        m: Any = consumer.poll(0.1)
        if m is None:
            continue
        if m.error():
            print(m.error(), file=sys.stderr)
            continue
        headers = m.headers() or []
        print_record(m.partition(), m.offset(), m.timestamp()[1], m.key(), m.value(), headers)
    consumer.close()


run(produce, consume)
