"""Drives confluent-kafka's share consumer. The contract is in ../README.md."""

import json
import sys
import threading
from typing import Any

from confluent_kafka import AcknowledgeType, ShareConsumer


def handle(consumer: ShareConsumer, message: Any) -> None:
    line = {
        "partition": message.partition(),
        "offset": message.offset(),
        "delivery": message.delivery_count(),
        "key": message.key(),
        "value": message.value(),
    }
    print(json.dumps(line, default=bytes.decode), flush=True)
    words = dict(message.headers() or []).get("verdicts", b"accept").decode().upper().split(",")
    consumer.acknowledge(message, AcknowledgeType[words[: message.delivery_count()][-1]])


def main() -> None:
    options = json.loads(sys.argv[1])
    settings = {
        "bootstrap.servers": options["bootstrap"],
        "group.id": options["group"],
        "share.acknowledgement.mode": "explicit",
    }
    if "user" in options:
        settings |= {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN"}
        settings |= {"sasl.username": options["user"], "sasl.password": options["password"]}
    input_open = threading.Thread(target=sys.stdin.read, daemon=True)
    input_open.start()
    with ShareConsumer(settings) as consumer:
        consumer.subscribe([options["topic"]])
        while input_open.is_alive():
            for message in consumer.poll(0.1):
                handle(consumer, message)
            for error in filter(None, consumer.commit_sync().values()):
                print(error, file=sys.stderr)


main()
