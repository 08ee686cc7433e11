import pytest

from harness.image import Network


@pytest.fixture
def network(tmp_path):
    with Network(tmp_path) as it:
        yield it
