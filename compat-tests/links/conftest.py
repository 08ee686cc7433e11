import pytest

from harness.broker import Broker
from harness.relay import Relay
from links.steps import DESTINATION


@pytest.fixture
def source_and_relay(tmp_path):
    node = Broker("klamm", tmp_path / "source", {"klamm.trim.interval.ms": 30})
    with Relay(node) as relay, node:
        yield node, relay


@pytest.fixture
def source(source_and_relay):
    return source_and_relay[0]


@pytest.fixture
def relay(source_and_relay):
    """Another way to `source`."""
    return source_and_relay[1]


@pytest.fixture
def destination(start_broker):
    return start_broker(DESTINATION)
