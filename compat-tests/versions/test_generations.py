"""Clients of every generation share one log and one group."""

from contextlib import ExitStack

import pytest

from harness import calls
from harness.batches import CODECS
from harness.clients import GENERATIONS
from harness.groups import GroupScene
from harness.samples import in_format, sample, stored


def pairs(clients):
    """Each client has a partition for each codec that it knows."""
    return [(client, codec) for client in clients for codec in client.codecs]


@pytest.fixture(scope="module")
def written(broker):
    """Has a client write, the first time. A reader that lacks zstd cannot pass it, so it has a
    topic of its own."""
    with broker.connect() as wire:
        for topic in ("generations", "generations-zstd"):
            calls.create_topic(wire, topic, len(GENERATIONS) * len(CODECS))
    done = set()

    def write(client, codec):
        topic = "generations-zstd" if codec == "zstd" else "generations"
        partition = pairs(GENERATIONS).index((client, codec))
        if partition not in done:
            done.add(partition)
            client.produce(broker, topic, codec, sample(client, partition, codec))
        return topic, partition

    return write


@pytest.mark.parametrize("writer", GENERATIONS, ids=str)
def test_what_a_generation_writes_is_stored_in_its_codec(wire, written, writer):
    for codec in writer.codecs:
        topic, partition = written(writer, codec)

        sent = enumerate(sample(writer, partition, codec))
        expected = [in_format(writer.magic, record) | {"offset": at} for at, record in sent]
        assert stored(wire, topic, partition) == expected
        batches = calls.read_batches(wire, topic, partition)
        assert {b.codec for b in batches if any(r.value for r in b.records)} == {codec}


@pytest.mark.parametrize("reader", GENERATIONS, ids=str)
def test_a_generation_reads_what_every_generation_wrote(broker, wire, name, written, reader):
    places = [written(*pair) for pair in pairs(GENERATIONS) if pair[1] in reader.codecs]
    for topic in {topic for topic, _ in places}:
        records = [r for place in places if place[0] == topic for r in stored(wire, *place)]
        calls.wait_for_coordinator(wire, f"{name}-{topic}")

        with reader.consume(broker, topic, f"{name}-{topic}") as consumer:
            consumer.wait_for_lines(len(records))
            consumer.finish()

        found = sorted(consumer.records, key=lambda record: record["partition"])
        assert found == [in_format(reader.magic, record) for record in records]


class WideScene(GroupScene):
    PARTITIONS = len(GENERATIONS)


def test_all_generations_share_one_group_and_take_over_from_each_others_commits(broker, name):
    scene = WideScene(broker, name)
    half = len(GENERATIONS) // 2
    with ExitStack() as stack:
        # The oldest leads the group, and the newest are left at the end.
        members = [stack.enter_context(GENERATIONS[0].consume(broker, name, name))]
        scene.wait_until_shared_by(1)
        members += [stack.enter_context(c.consume(broker, name, name)) for c in GENERATIONS[1:]]
        scene.wait_until_shared_by(len(members))
        scene.pass_wave()
        for member in members:
            member.wait_for_lines(scene.WAVE)

        for member in members[:half]:
            member.finish()
        scene.wait_until_shared_by(half)
        scene.pass_wave()
        for member in members[half:]:
            member.finish()

    assert sorted(r["value"] for member in members for r in member.records) == sorted(scene.written)
