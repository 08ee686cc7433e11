"""Every client writes in every codec, and reads what all the others wrote."""

import pytest

from harness import calls
from harness.batches import CODECS
from harness.clients import CLIENTS
from harness.samples import sample, stored

pytestmark = pytest.mark.also_on_three_nodes

TOPIC = "interchange"


@pytest.fixture(scope="module")
def partition_written_by(broker):
    """Has a client fill a partition of its own, the first time that one is asked for."""
    with broker.connect() as wire:
        calls.create_topic(wire, TOPIC, len(CLIENTS))
    filled = set()

    def fill(client):
        partition = CLIENTS.index(client)
        if partition not in filled:
            filled.add(partition)
            for codec in CODECS:
                client.produce(broker, TOPIC, codec, sample(client, partition, codec))
        return partition

    return fill


@pytest.mark.parametrize("client", CLIENTS, ids=str)
def test_what_a_client_writes_is_stored_in_its_codec(wire, partition_written_by, client):
    partition = partition_written_by(client)

    sent = [record for codec in CODECS for record in sample(client, partition, codec)]
    found = stored(wire, TOPIC, partition)
    assert len(found) == len(sent)
    for offset, record in enumerate(sent):
        clock = {} if client.sets_timestamps else {"timestamp": found[offset]["timestamp"]}
        assert found[offset] == record | {"offset": offset} | clock
    for batch in calls.read_batches(wire, TOPIC, partition):
        if any(record.value for record in batch.records):
            assert batch.codec == CODECS[batch.base_offset * len(CODECS) // len(sent)]


@pytest.mark.parametrize("client", CLIENTS, ids=str)
def test_a_client_reads_what_every_client_wrote(broker, wire, name, partition_written_by, client):
    expected = [r for writer in CLIENTS for r in stored(wire, TOPIC, partition_written_by(writer))]
    if client.reads_empty_as_null:
        expected = [record | {"value": record["value"] or None} for record in expected]
    calls.wait_for_coordinator(wire, name)

    with client.consume(broker, TOPIC, name) as consumer:
        consumer.wait_for_lines(len(expected))
        consumer.finish()

    assert sorted(consumer.records, key=lambda record: record["partition"]) == expected
