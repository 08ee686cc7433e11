"""`KLAMM_SEEDS=50 pytest compat-tests/differential` looks further."""

import os
from collections import defaultdict
from pprint import pformat

import pytest

from harness import belongings, calls
from harness.broker import Broker
from harness.security import Security
from harness.wire import kafka_versions

from . import admin, cluster, groups, logs, security, share, transactions
from .side import BARRIER, Side

pytestmark = pytest.mark.klamm_only

SEEDS = int(os.environ.get("KLAMM_SEEDS", 2))
SEQUENCES = {
    "logs": logs.run,
    "transactions": transactions.run,
    "classic": groups.run_classic,
    "consumer": groups.run_consumer,
    "share-members": share.run_members,
    "share-records": share.run_records,
    "admin": admin.run,
    "cluster": cluster.run,
}
SECURED_SEQUENCES = {
    "acls": security.run_acls,
    "users": security.run_users,
    "quotas": security.run_quotas,
    "logins": security.run_logins,
}
SETTINGS = {"auto.create.topics.enable": "false", "group.consumer.assignment.interval.ms": 0}
SETTINGS |= share.SETTINGS


class Pair:
    def __init__(self, klamm, kafka):
        self.brokers, self.sent = (klamm, kafka), defaultdict(set)
        self.apis_of = defaultdict(set)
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

    def compare(self, name, sequence, seed):
        sides = []
        for broker in self.brokers:
            with broker.connect() as wire:
                sides.append(Side(broker, wire, self.versions, seed))
                sequence(sides[-1], f"{name}-{seed}")
        ours, theirs = (side.replies for side in sides)
        for step, (our, their) in enumerate(zip(ours, theirs, strict=False)):
            api, version, fields, _ = our
            assert our[3] == their[3], f"step {step}, {api} {version}:\n{pformat(fields)[:1500]}"
            self.sent[api].add(version)
            self.apis_of[name].add(api)
        assert len(ours) == len(theirs)


def start_pair(folders, settings, **options):
    with (
        Broker("klamm", folders.mktemp("klamm"), settings, **options) as klamm,
        Broker("kafka", folders.mktemp("kafka"), settings, **options) as kafka,
    ):
        yield Pair(klamm, kafka)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    yield from start_pair(tmp_path_factory, SETTINGS)


@pytest.fixture(scope="module")
def secured_pair(tmp_path_factory):
    settings = belongings.SETTINGS | {"connection.failed.authentication.delay.ms": 0}
    yield from start_pair(tmp_path_factory, settings, security=Security(users=security.USERS))


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("name", SEQUENCES)
def test_the_replies_are_kafkas(pair, name, seed):
    pair.compare(name, SEQUENCES[name], seed)


def test_the_refusals_are_kafkas(secured_pair):
    secured_pair.compare("refusals", security.run_refusals, 0)


@pytest.mark.parametrize("seed", range(SEEDS // 4 or 1))
@pytest.mark.parametrize("name", SECURED_SEQUENCES)
def test_the_replies_about_security_are_kafkas(secured_pair, name, seed):
    secured_pair.compare(name, SECURED_SEQUENCES[name], seed)


def test_they_were_compared_at_every_version_that_both_have(pair, secured_pair):
    """A refusal does not count, except for the APIs that only a secured broker can show."""

    def unsent():
        sent = pair.sent | {api: secured_pair.sent[api] for api in security.APIS}
        return {
            api: left
            for api, versions in pair.versions.items()
            if (left := set(versions) - sent.get(api, set()))
        }

    for seed in range(SEEDS, SEEDS + 20):
        for chosen, sequences in ((pair, SEQUENCES), (secured_pair, SECURED_SEQUENCES)):
            for name, sequence in sequences.items():
                if unsent().keys() & chosen.apis_of.get(name, pair.versions):
                    chosen.compare(name, sequence, seed)
    assert unsent() == {}
