from contextlib import ExitStack

import pytest

from harness import shares

SETTINGS = shares.BRISK | {
    "errors.deadletterqueue.auto.create.topics.enable": "true",
    "group.consumer.heartbeat.interval.ms": 300,
    "group.consumer.min.heartbeat.interval.ms": 100,
}


@pytest.fixture(scope="session")
def broker(new_broker, broker_kind, tmp_path_factory):
    with new_broker(broker_kind, tmp_path_factory.mktemp("subscriptions"), SETTINGS) as shared:
        yield shared


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def sharer(broker, stack, name):
    """Makes a member on a connection of its own, for the topic and by default the group `name`."""
    return lambda group=name: shares.Sharer(stack.enter_context(broker.connect()), group, name)
