"""`klamm log verify` and `klamm log repair`, on files that are really damaged."""

import base64
import itertools
import json
import os
import random
from pathlib import Path

import pytest

from cluster.steps import BRISK
from harness.batches import Record, build_batch
from harness.peers import klamm_binary
from harness.processes import run
from harness.transactions import Transactor
from harness.waiting import wait_for
from links import steps

pytestmark = pytest.mark.klamm_only

SMALL_SEGMENTS = {"segment.bytes": 1 << 20}
BASE_OFFSET, LENGTH, PAYLOAD = 7, 10, 70


def log(node, action, *options, status=0):
    result = run([klamm_binary(), "log", action, node.data, "--json", *options], status=status)
    return json.loads(result.stdout) if result.stdout else result.stderr


def lost(report):
    ranges = (it["offsets"] for it in report["damage"] if it["offsets"])
    return [offset for first, last in ranges for offset in range(first, last + 1)]


def places(node):
    """Each offset's file and position. The topic has one partition."""
    with node.connect() as wire:
        topic = wire.call("Metadata", 12, topics=[{"name": "orders"}]).topics[0].topic_id
    folder = node.data / "logs" / "topics" / base64.urlsafe_b64encode(topic.bytes)[:22].decode()
    lines = run([klamm_binary(), "log", "dump", "--json", folder]).stdout.splitlines()
    return {it["base_offset"]: (Path(it["file"]), it["position"]) for it in map(json.loads, lines)}


def flip(place, within, bits=0x40):
    path, position = place
    with path.open("r+b") as file:
        file.seek(position + within)
        (byte,) = file.read(1)
        file.seek(-1, 1)
        file.write(bytes([byte ^ bits]))


def stored(node):
    return {it.offset: it.value for it in steps.records(node, "orders")}


def test_a_repair_loses_just_the_offsets_that_it_named_first(start_broker):
    node, dice = start_broker(), random.Random(1)
    steps.create(node, "orders", configs=SMALL_SEGMENTS)
    # Each record holds what looks like a batch of a later offset.
    values = (
        build_batch([b"decoy"], base_offset=n + 1) + dice.randbytes(100_000) for n in range(60)
    )
    steps.write(node, "orders", *values)
    node.restart()
    at, before = places(node), stored(node)
    assert log(node, "verify")["damage"] == []
    assert "stop its node" in log(node, "repair", status=1)

    flip(at[2], PAYLOAD + 500)
    flip(at[5], BASE_OFFSET, 0x02)
    flip(at[9], PAYLOAD + 500)
    flip((at[10][0], 0), 3)
    at[20][0].unlink()
    os.truncate(at[38][0], at[38][1] + 30)
    flip(at[59], PAYLOAD + 500)
    expected = [2, 5, 9, *range(20, 30), 38, 39, 59]
    assert lost(log(node, "verify", status=1)) == expected
    node.stop()
    assert lost(log(node, "repair")) == lost(log(node, "verify", status=1)) == expected
    report = log(node, "repair", "--execute")
    assert lost(report) == expected and {it["topic"] for it in report["damage"]} == {"orders"}

    node.start()
    assert stored(node) == {offset: it for offset, it in before.items() if offset not in expected}
    assert steps.write(node, "orders", b"next") == 60
    node.restart(kill=True)
    assert log(node, "verify")["damage"] == [] and len(stored(node)) == 61 - len(expected)
    assert len(list((node.data / "logs" / "damaged").rglob("*.log"))) == 4


@pytest.mark.parametrize("within", [LENGTH, PAYLOAD + 500])
def test_a_log_that_a_crash_left_offline_comes_back(start_broker, within):
    node = start_broker()
    steps.create(node, "orders", configs=SMALL_SEGMENTS)
    steps.fill(node, "orders", 2)
    node.restart()
    # These are too large for the journal, which would mend them.
    steps.fill(node, "orders", 4, 600_000)
    at, before = places(node), stored(node)
    node.kill()
    flip(at[3], within)
    node.start()
    assert node.metrics()["klamm_offline_partitions"] == 1
    assert lost(log(node, "verify", status=1)) == [3]

    node.stop()
    assert lost(log(node, "repair", "--execute")) == [3]
    node.start()
    assert stored(node) == {offset: it for offset, it in before.items() if offset != 3}
    assert steps.write(node, "orders", b"next") == 6


def test_a_lost_abort_marker_is_written_again(start_broker):
    node = start_broker()
    steps.create(node, "orders")
    with node.connect() as wire:
        transactor = Transactor(wire, "payer", is_implicit=False)
        for value, commit in (b"aborted", False), (b"kept", True):
            transactor.send("orders", value)
            transactor.finish(commit)
    at = places(node)
    node.stop()
    flip(at[1], PAYLOAD)

    assert lost(log(node, "repair", "--execute")) == [1]
    assert steps.committed_values(node.start()) == [b"kept"]


def test_a_compacted_log_has_gaps_that_are_no_damage(start_broker):
    node = start_broker({"log.cleaner.backoff.ms": 20})
    compacted = {"cleanup.policy": "compact", "segment.ms": 30, "min.cleanable.dirty.ratio": 0}
    steps.create(node, "orders", configs=compacted)
    keys = itertools.cycle([b"a", b"b", b"a", b"a", b"c"])

    def has_gaps():
        end = steps.write(node, "orders", Record(b"value", next(keys)))
        return end > 30 and len(stored(node)) < 10

    wait_for("the compaction", has_gaps, interval=0.005)
    assert log(node, "verify")["damage"] == []
    node.stop()
    assert log(node, "repair", "--execute")["damage"] == []


def test_a_replica_is_copied_afresh_and_loses_nothing(start_cluster):
    cluster = start_cluster(BRISK)
    cluster.create_topic("orders", [[1, 2, 3]])
    steps.fill(cluster, "orders", 5)
    node, before = cluster[2], stored(cluster)
    at = places(node)
    node.stop()
    flip(at[2], PAYLOAD)

    (damage,) = log(node, "repair", "--execute")["damage"]
    assert sorted(damage["other_replicas"]) == [1, 3]
    cluster.start(2).wait_until_in_sync()
    cluster[1].stop()
    assert cluster.leader("orders") is node and stored(cluster) == before
    assert log(node, "verify")["damage"] == []
