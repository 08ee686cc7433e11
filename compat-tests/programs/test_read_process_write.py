"""Transactional copiers, in confluent-kafka and franz-go, under both transaction protocols.

A copier takes `BOOTSTRAP INPUT OUTPUT TRANSACTIONAL_ID NAME`, and joins the group called INPUT.
Told `begin` on standard input, it reads ten records, writes for each one a record whose key is the
input's value and whose value is NAME, and prints `open`. Told `commit` or `abort`, it prints
`committed`, `aborted` or `fenced`.
"""

import signal
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import calls
from harness.batches import CONTROL
from harness.broker import Broker
from harness.peers import peer
from harness.pipelines import SHORT_SESSIONS, Output
from harness.processes import Background
from harness.waiting import wait_for

PARTITIONS = 2
INPUTS = [b"input-%02d" % number for number in range(40)]
COPIERS = {
    "confluent-kafka": lambda: [
        peer("python/bin/python"),
        Path(__file__).parent / "apps/copier.py",
    ],
    "franz-go": lambda: [peer("go-programs/copier")],
}


def transaction_version(broker):
    with broker.connect() as wire:
        software = {"client_software_name": "wire", "client_software_version": "1"}
        features = calls.succeeded(wire.call("ApiVersions", 4, **software)).finalized_features
    return {f.name: f.max_version_level for f in features}.get("transaction.version", 0)


@pytest.fixture(scope="module", params=[2, 0], ids=["version-2", "classic"])
def level(request):
    return request.param


@pytest.fixture(scope="module")
def broker(level, broker_kind, tmp_path_factory):
    with Broker(broker_kind, tmp_path_factory.mktemp("copiers"), SHORT_SESSIONS) as own:
        wait_for("transaction.version to be 2 by default", lambda: transaction_version(own) == 2)
        if level != 2:
            update = {"feature": "transaction.version", "max_version_level": 0, "upgrade_type": 2}
            with own.connect() as wire:
                calls.succeeded(wire.call("UpdateFeatures", 2, feature_updates=[update]))
            wait_for("the lower level", lambda: transaction_version(own) == 0)
        yield own


class Copier(Background):
    def tell(self, command):
        answer = len(self.lines)
        self.write(f"{command}\n")
        self.wait_for_lines(answer + 1)
        return self.lines[answer]

    def commit(self, transactions):
        for _ in range(transactions):
            assert self.tell("begin") == "open"
            assert self.tell("commit") == "committed"

    def freeze_in_a_transaction(self):
        assert self.tell("begin") == "open"
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)


class Scene:
    def __init__(self, broker, topic, client, cleanup):
        self.broker, self.topic, self.client, self.cleanup = broker, topic, client, cleanup
        self.output = Output(broker, f"{topic}-copy", PARTITIONS)
        with broker.connect() as wire:
            calls.create_topic(wire, topic, PARTITIONS)
            for partition in range(PARTITIONS):
                calls.produce(wire, topic, INPUTS[partition::PARTITIONS], partition)
            calls.wait_for_coordinator(wire, topic)

    def start(self, name, transactional_id="copier"):
        arguments = [self.topic, self.output.topic, f"{self.topic}-{transactional_id}", name]
        command = [*COPIERS[self.client](), self.broker.address, *arguments]
        return self.cleanup.enter_context(Copier(command))

    def committed_inputs(self):
        with self.broker.connect() as wire:
            offsets = calls.committed_offsets(wire, self.topic, self.topic)
        return sum(max(offset, 0) for offset in offsets.values())

    def check(self, copies_by, aborted):
        """Each input was copied once, by the copiers that should have, and its offset kept."""
        copies = self.output.read_final()
        assert sorted(record.key for record in copies) == INPUTS
        assert Counter(record.value.decode() for record in copies) == copies_by
        assert len(self.output.read("read_uncommitted")) == len(INPUTS) + aborted
        wait_for("the group's offsets", lambda: self.committed_inputs() == len(INPUTS))


@pytest.fixture(params=COPIERS)
def scene(request, broker, name):
    with ExitStack() as cleanup:
        yield Scene(broker, name, request.param, cleanup)


def test_aborted_copies_are_hidden_and_made_again(scene):
    copier = scene.start("only")
    for decision in ["abort", "commit", "commit", "abort", "abort", "commit", "commit"]:
        assert copier.tell("begin") == "open"
        assert copier.tell(decision) == {"abort": "aborted", "commit": "committed"}[decision]

    scene.check({"only": 40}, aborted=30)


def test_a_successor_with_the_same_transactional_id_fences_a_zombie(scene):
    zombie = scene.start("zombie")
    zombie.commit(1)
    zombie.freeze_in_a_transaction()
    assert scene.output.has_open_transaction()

    scene.start("successor").commit(3)
    zombie.thaw()
    assert zombie.tell("commit") == "fenced"

    scene.check({"zombie": 10, "successor": 30}, aborted=10)


def test_a_zombie_that_lost_its_place_in_the_group_cannot_commit(scene):
    zombie = scene.start("zombie", transactional_id="first")
    zombie.commit(1)
    zombie.freeze_in_a_transaction()

    scene.start("successor", transactional_id="second").commit(3)
    assert scene.output.has_open_transaction()
    zombie.thaw()
    assert zombie.tell("commit") == "aborted"

    scene.check({"zombie": 10, "successor": 30}, aborted=10)


@pytest.mark.parametrize("scene", ["franz-go"], indirect=True)
def test_only_version_2_gives_each_transaction_an_epoch_of_its_own(scene, level):
    scene.start("only").commit(4)
    scene.check({"only": 40}, aborted=0)

    with scene.broker.connect() as wire:
        logs = [calls.read_batches(wire, scene.output.topic, p) for p in range(PARTITIONS)]
    epochs = {b.producer_epoch for log in logs for b in log if not b.attributes & CONTROL}
    assert len(epochs) == (4 if level == 2 else 1)
