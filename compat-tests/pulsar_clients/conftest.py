from contextlib import suppress

import pulsar
import pytest

from harness.admin import Admin
from harness.broker import Broker
from harness.standalone import Standalone
from pulsar_clients import steps
from retention.steps import HASTY


@pytest.fixture(scope="session")
def is_klamm(broker_kind):
    return broker_kind != "pulsar"


@pytest.fixture(scope="session")
def broker(is_klamm, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pulsar")
    with Broker("klamm", folder, HASTY, has_pulsar=True) if is_klamm else Standalone(folder) as own:
        yield own


@pytest.fixture
def admin(broker):
    return Admin(broker)


@pytest.fixture
def connect():
    """Makes clients, and closes them after the test."""
    clients = []

    def make(url, **options):
        clients.append(steps.connect(url, **options))
        return clients[-1]

    yield make
    for client in clients:
        # One that has been refused for good cannot close its producers.
        with suppress(pulsar.PulsarException):
            client.close()


@pytest.fixture
def client(connect, broker):
    return connect(broker.pulsar_url)


@pytest.fixture(scope="session")
def java(tmp_path_factory):
    with steps.Java(tmp_path_factory.mktemp("java")) as running:
        yield running
