"""Every test runs against Klamm, or with `--broker kafka` against Apache Kafka."""

import itertools
import re

import pytest

from harness.broker import Broker
from harness.certificates import Authority
from harness.cluster import Cluster
from harness.routing import ClusterAsBroker
from harness.tokens import Issuer

_serial_numbers = itertools.count()


def _nodes_of(fixture):
    if isinstance(fixture, Broker):
        return [fixture]
    if isinstance(fixture, Cluster):
        return list(fixture)
    if isinstance(fixture, ClusterAsBroker):
        return list(fixture.cluster)
    return [node for own in getattr(fixture, "started", []) for node in _nodes_of(own)]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for value in getattr(item, "funcargs", {}).values():
            for node in _nodes_of(value):
                if node.log.exists():
                    report.sections.append((str(node.log), node.log_tail(20)))
    return report


@pytest.fixture(scope="session")
def broker_kind(pytestconfig):
    return pytestconfig.getoption("broker")


@pytest.fixture(scope="session")
def new_broker(pytestconfig):
    """Takes what `Broker` does. Under `--nodes 3` it makes a cluster that passes for one."""
    return Broker if pytestconfig.getoption("nodes") == 1 else ClusterAsBroker


@pytest.fixture(scope="session")
def broker(new_broker, broker_kind, tmp_path_factory):
    """The broker that tests share. To stop one or change its settings, use `start_broker`."""
    with new_broker(broker_kind, tmp_path_factory.mktemp("broker")) as shared:
        yield shared


def _starter(make, default_kind, directory, name):
    """Yields a function that starts what `make` makes, and kills all of that after the test."""
    started = []

    def start(settings=None, *, kind=default_kind, **options):
        started.append(make(kind, directory / f"{name}-{len(started)}", settings, **options))
        return started[-1].start()

    start.started = started
    yield start
    for own in started:
        own.kill()
    for own in started:
        assert not own.panics()


@pytest.fixture
def start_broker(new_broker, broker_kind, tmp_path):
    """Starts a broker of the test's own: `start_broker({"num.partitions": 3})`."""
    yield from _starter(new_broker, broker_kind, tmp_path, "broker")


@pytest.fixture
def start_cluster(broker_kind, tmp_path):
    """Starts a cluster of the test's own: `start_cluster({"num.partitions": 3}, brokers=1)`."""
    yield from _starter(Cluster, broker_kind, tmp_path, "cluster")


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="session")
def issuer(tmp_path_factory):
    with Issuer(tmp_path_factory.mktemp("issuer")) as running:
        yield running


@pytest.fixture
def wire(broker):
    """A raw connection to the shared broker."""
    with broker.connect() as connection:
        yield connection


@pytest.fixture
def name(request):
    """A name for a topic or group that no other test uses."""
    return f"{re.sub(r'[^A-Za-z0-9]+', '-', request.node.name)[5:80]}-{next(_serial_numbers)}"
