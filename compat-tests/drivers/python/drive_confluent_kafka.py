"""Drives confluent-kafka, which wraps librdkafka."""

import sys
from threading import Thread
from typing import Any

from confluent_kafka import TIMESTAMP_NOT_AVAILABLE, Consumer, Producer
from contract import Options, Record, librdkafka_consumer_settings, print_record, run


def connection(options: Options) -> dict[str, Any]:
    pinned = {"api.version.request": False, "broker.version.fallback": options.pin}
    return {"bootstrap.servers": options.bootstrap} | (pinned if options.pin else {})


def produce(options: Options, records: list[Record]) -> None:
    settings = {"compression.type": options.codec, "enable.idempotence": options.idempotent}
    producer = Producer(connection(options) | settings)
    outcomes: list[object] = []
    for record in records:
        producer.produce(
            options.topic, on_delivery=lambda error, _: outcomes.append(error), **vars(record)
        )
    producer.flush()
    if outcomes != [None] * len(records):
        sys.exit(f"delivery failed: {outcomes}")


def consume(options: Options, input_open: Thread) -> None:
    settings = connection(options) | {"group.id": options.group}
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
        kind, time = m.timestamp()
        timestamp = None if kind == TIMESTAMP_NOT_AVAILABLE else time
        print_record(m.partition(), m.offset(), timestamp, m.key(), m.value(), headers)
    consumer.close()


run(produce, consume)
