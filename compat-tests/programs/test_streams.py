"""Kafka Streams with `exactly_once_v2`: see apps/OrderCounts.java."""

from collections import Counter, defaultdict

import pytest
from confluent_kafka import Producer

from harness import calls
from harness.batches import Record
from harness.java_programs import java_program
from harness.pipelines import SHORT_SESSIONS, Feeder, Output
from harness.processes import Background
from harness.samples import AN_HOUR_AGO

pytestmark = pytest.mark.also_on_three_nodes

PARTITIONS = 2
REGIONS = {f"customer-{number}": f"region-{number % 5}" for number in range(23)}
KILLS_OF_EACH = 3


def order(number):
    customer = f"customer-{number % len(REGIONS)}"
    return Record(customer.encode(), b"order-%d" % number, timestamp=AN_HOUR_AGO + 7 * number)


def window_of(record):
    return f"{REGIONS[record.value.decode()]}@{record.timestamp // 1000 * 1000}"


def write_customers(broker):
    """Older than any order, so that every order finds its customer, and placed as Java would."""
    settings = {"bootstrap.servers": broker.address, "partitioner": "murmur2"}
    with Producer(settings) as producer:
        for customer, region in REGIONS.items():
            producer.produce("customers", region, customer, timestamp=AN_HOUR_AGO - 1)
        assert producer.flush(60) == 0


def test_counts_are_exact_across_kills_of_the_application_and_the_broker(start_broker, tmp_path):
    broker = start_broker(SHORT_SESSIONS)
    with broker.connect() as wire:
        calls.create_topic(wire, "orders", PARTITIONS)
        calls.create_topic(wire, "customers", PARTITIONS)
    write_customers(broker)
    counts = Output(broker, "counts", PARTITIONS)
    state = tmp_path / "state"
    command = java_program("streams", "OrderCounts", broker.address, state, scratch=tmp_path)

    with Feeder(broker, "orders", order) as feeder:
        for _ in range(KILLS_OF_EACH):
            with Background(command) as application:
                application.wait_for("counts after a start", counts.is_in_mid_work())
                broker.restart(kill=True)
                application.wait_for("counts after the broker's kill", counts.is_in_mid_work())
                application.kill()
        orders = feeder.finish()
    with Background(command) as application:
        application.wait_for("a count for each order", lambda: len(counts.read()) >= len(orders))
        application.finish()

    updates = defaultdict(list)
    for record in counts.read_final():
        updates[record.key.decode()].append(int(record.value))
    totals = Counter(map(window_of, orders))
    assert updates == {window: list(range(1, total + 1)) for window, total in totals.items()}
    assert len(counts.read("read_uncommitted")) > len(orders), "no kill interrupted a transaction"
