"""Here `--broker kafka` means Kafka 3.9, the last to serve every version."""

import pytest

from harness.broker import Broker
from harness.peers import KAFKA_3


@pytest.fixture(scope="session")
def broker(broker_kind, tmp_path_factory):
    settings = {
        "log.retention.check.interval.ms": 100,
        "log.cleaner.backoff.ms": 100,
        "log.initial.task.delay.ms": 0,
    }
    folder = tmp_path_factory.mktemp("versions")
    with Broker(broker_kind, folder, settings, release=KAFKA_3) as shared:
        yield shared
