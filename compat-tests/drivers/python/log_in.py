"""Logs in with the client that the argument names. The contract is in ../README.md."""

import importlib
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any


@dataclass
class Visit:
    bootstrap: str
    topic: str
    protocol: str
    mechanism: str
    user: str
    password: str
    token: str
    issuer: str
    authority: str
    identity: str
    records: int
    patience_ms: int


def librdkafka_settings(visit: Visit) -> dict[str, Any]:
    settings = {
        "bootstrap.servers": visit.bootstrap,
        "security.protocol": visit.protocol,
        "sasl.mechanism": visit.mechanism,
        "ssl.ca.location": visit.authority,
        "ssl.certificate.location": visit.identity,
        "ssl.key.location": visit.identity,
    }
    if visit.mechanism == "OAUTHBEARER":
        settings |= {
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.token.endpoint.url": visit.issuer,
            "sasl.oauthbearer.client.id": visit.user,
            "sasl.oauthbearer.client.secret": visit.password,
        }
    elif visit.mechanism:
        settings |= {"sasl.username": visit.user, "sasl.password": visit.password}
    return {key: value for key, value in settings.items() if value}


def kcat(visit: Visit) -> bytes:
    settings = [f"-X{key}={value}" for key, value in librdkafka_settings(visit).items()]
    if visit.mechanism == "OAUTHBEARER":
        # Debian's build can ask no issuer, and has only tokens that nobody has signed.
        settings = [it for it in settings if "oauthbearer." not in it]
        settings.append("-Xenable.sasl.oauthbearer.unsecure.jwt=true")
        settings.append(f"-Xsasl.oauthbearer.config=principal={visit.user}")

    def run(*arguments: str, lines: str = "") -> bytes:
        command = ["kcat", *settings, "-t", visit.topic, "-p", "0", *arguments]
        result = subprocess.run(command, input=lines.encode(), capture_output=True, check=False)
        if result.returncode:
            raise RuntimeError(result.stderr.decode())
        return result.stdout

    run("-P", lines=f"{visit.topic}\n" * visit.records)
    return run("-C", "-o", "0", "-c", "1").strip()


def confluent_kafka(visit: Visit) -> bytes:
    from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition

    errors: list[KafkaError] = []
    producer = Producer(librdkafka_settings(visit) | {"error_cb": errors.append})
    for _ in range(visit.records):
        producer.produce(visit.topic, visit.topic.encode(), partition=0)
        while producer.flush(0.1):
            if any(error.code() == KafkaError._AUTHENTICATION for error in errors):
                raise RuntimeError(errors)
        time.sleep(0.1)
    consumer = Consumer(librdkafka_settings(visit) | {"group.id": visit.topic})
    consumer.assign([TopicPartition(visit.topic, 0, 0)])
    message: Any = consumer.poll(60)
    consumer.close()
    return bytes(message.value())


def kafka_python(visit: Visit) -> bytes:
    from kafka import KafkaConsumer, KafkaProducer, TopicPartition

    is_old = "bootstrap_timeout_ms" not in KafkaProducer.DEFAULT_CONFIG
    oauth = importlib.import_module("kafka.oauth" if is_old else "kafka.net.sasl.oauth")

    class Tokens(oauth.AbstractTokenProvider):  # type: ignore[misc, name-defined]
        def token(self) -> str:
            return visit.token

    settings = {
        "bootstrap_servers": visit.bootstrap,
        "security_protocol": visit.protocol,
        "sasl_mechanism": visit.mechanism or None,
        "sasl_plain_username": visit.user,
        "sasl_plain_password": visit.password,
        "sasl_oauth_token_provider": Tokens(),
        "ssl_cafile": visit.authority,
        "ssl_certfile": visit.identity or None,
        "ssl_keyfile": visit.identity or None,
    } | ({} if is_old else {"bootstrap_timeout_ms": visit.patience_ms})
    producer = KafkaProducer(**settings)
    for _ in range(visit.records):
        producer.send(visit.topic, visit.topic.encode()).get(60)
        time.sleep(0.1)
    producer.close()
    consumer = KafkaConsumer(**settings)
    consumer.assign([TopicPartition(visit.topic, 0)])
    consumer.seek(TopicPartition(visit.topic, 0), 0)
    value: bytes = next(consumer).value
    consumer.close()
    return value


def report(visit: Visit) -> dict[str, str]:
    client = {it.__name__: it for it in (kcat, confluent_kafka, kafka_python)}[sys.argv[1]]
    try:
        return {"topic": visit.topic, "read": client(visit).decode()}
    except Exception as error:
        return {"topic": visit.topic, "error": repr(error)}


visits = [Visit(**visit) for visit in json.load(sys.stdin)]
for line in ThreadPoolExecutor(len(visits)).map(report, visits):
    print(json.dumps(line))
