"""Each client logs in with each mechanism, with and without TLS, and is refused if wrong."""

import json
import re

import pytest

from harness import calls
from harness.clients import DRIVERS
from harness.doors import SESSION_MS
from harness.logins import MECHANISMS, SCRAM_HASHES
from harness.peers import java, peer
from harness.processes import run


def python(client):
    return lambda: [peer("python/bin/python"), DRIVERS / "python/log_in.py", client]


CLIENTS = {
    "java": lambda: java("Logins", class_path=[peer("java-driver")]),
    "confluent-kafka": python("confluent_kafka"),
    "kcat": python("kcat"),
    "kafka-python": python("kafka_python"),
    "kafka-python-2.0": python("kafka_python"),
    "franz-go": lambda: [peer("go-drivers/franz-go-logins")],
}
# The others are closed when their sessions end.
RENEWING = ["java", "confluent-kafka", "kafka-python", "franz-go"]


def visit(doors, client, listener, mechanism="", *, is_right=True, records=1):
    topic = f"alice-{client}-{listener}-{mechanism}-{is_right}"
    with doors.connect() as admin:
        calls.create_topic(admin, topic)
    who = doors.login(mechanism, is_right=is_right)
    password, token = (topic, who.password) if mechanism == "OAUTHBEARER" else (who.password, "")
    doors.issuer.grants[who.user, password] = token
    return {
        "bootstrap": f"{doors.host}:{doors.ports[listener]}",
        "topic": topic,
        "records": records,
        "patience_ms": 60_000 if is_right else 2000,
        "protocol": doors.security.protocols[listener],
        "mechanism": mechanism,
        "user": who.user,
        "password": password,
        "token": token,
        "issuer": doors.issuer.url,
        "authority": str(doors.authority.certificate),
        "identity": "" if mechanism else str(doors.alice.pem),
    }


def logins(doors, outcome):
    return doors.metrics().get(f'klamm_logins_total{{outcome="{outcome}"}}', 0)


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_logs_in_in_every_way(doors, client):
    mechanisms = MECHANISMS
    if client == "kcat":
        # It has no signed tokens, and Kafka 4 refuses the nonce of its SCRAM.
        mechanisms = ["PLAIN", *(SCRAM_HASHES if doors.kind == "klamm" else ())]
    good = [visit(doors, client, on, how) for on in ("CLIENT", "SECURE") for how in mechanisms]
    good.append(visit(doors, client, "MUTUAL"))
    if client in RENEWING:
        good.append(visit(doors, client, "BRIEF", "SCRAM-SHA-256", records=SESSION_MS // 50 + 2))
    bad = [visit(doors, client, "SECURE", how, is_right=False) for how in MECHANISMS]
    counted = ["failed", "renewed"] if client in RENEWING else ["failed"]
    before = {it: logins(doors, it) for it in counted if doors.kind == "klamm"}

    old = {"PYTHONPATH": str(peer("kafka-python-2"))} if client.endswith("2.0") else {}
    lines = run(CLIENTS[client](), json.dumps(good + bad), environment=old).stdout.splitlines()
    outcomes = {line.pop("topic"): line for line in map(json.loads, lines)}

    for topic in (it["topic"] for it in good):
        assert outcomes[topic] == {"read": topic}
    for topic in (it["topic"] for it in bad):
        # kafka-python may say only that it has found no broker.
        cause = "(?i)authenticat|token" + ("|bootstrap|NoBrokers" if "python" in client else "")
        assert re.search(cause, outcomes[topic]["error"])
    for outcome, count in before.items():
        assert logins(doors, outcome) > count
