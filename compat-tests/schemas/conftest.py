import pytest

from harness.registry import Registry


@pytest.fixture
def registry(broker):
    return Registry(broker)
