import pytest

from harness.commands import Klamm


@pytest.fixture
def klamm(broker):
    return Klamm(broker)
