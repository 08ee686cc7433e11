"""`KLAMM_SEEDS=50 pytest compat-tests/differential` looks further."""

import os
from collections import defaultdict
from pprint import pformat

import pytest

from harness import calls
from harness.broker import Broker
from harness.wire import kafka_versions

from . import admin, cluster, groups, logs, transactions
from .side import BARRIER, Side

pytestmark = pytest.mark.klamm_only

SEEDS = int(os.environ.get("KLAMM_SEEDS", 4))
SEQUENCES = {
    "logs": logs.run,
    "transactions": transactions.run,
    "classic": groups.run_classic,
    "consumer": groups.run_consumer,
    "admin": admin.run,
    "cluster": cluster.run,
}
SETTINGS = {"auto.create.topics.enable": "false", "group.consumer.assignment.interval.ms": 0}


class Pair:
    def __init__(self, klamm, kafka):
        self.brokers, self.sent = (klamm, kafka), defaultdict(set)
        with klamm.connect() as ours, kafka.connect() as theirs:
            self.versions = {
                api: [
                    v
                    for v in versions
                    if v in theirs.advertised()[api] and v in kafka_versions(api)
                ]
                for api, versions in ours.advertised().items()
            }
            for wire in (ours, theirs):
                calls.create_topic(wire, BARRIER)

    def compare(self, sequence, seed):
        sides = []
        for broker in self.brokers:
            with broker.connect() as wire:
                sides.append(Side(wire, self.versions, seed))
                SEQUENCES[sequence](sides[-1], f"{sequence}-{seed}")
        ours, theirs = (side.replies for side in sides)
        for step, (our, their) in enumerate(zip(ours, theirs, strict=False)):
            api, version, fields, _ = our
            assert our[3] == their[3], f"step {step}, {api} {version}:\n{pformat(fields)[:1500]}"
            self.sent[api].add(version)
        assert len(ours) == len(theirs)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with (
        Broker("klamm", tmp_path_factory.mktemp("klamm"), SETTINGS) as klamm,
        Broker("kafka", tmp_path_factory.mktemp("kafka"), SETTINGS) as kafka,
    ):
        yield Pair(klamm, kafka)


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("sequence", SEQUENCES)
def test_the_replies_are_kafkas(pair, sequence, seed):
    pair.compare(sequence, seed)


def test_they_were_compared_at_every_version_that_both_have(pair):
    def unsent():
        return {
            api: left
            for api, versions in pair.versions.items()
            if (left := set(versions) - pair.sent[api])
        }

    for seed in range(1_000, 1_010):
        for sequence in SEQUENCES:
            if unsent():
                pair.compare(sequence, seed)
    assert unsent() == {}
