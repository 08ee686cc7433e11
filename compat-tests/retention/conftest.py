import pytest

from harness.broker import Broker
from retention.steps import HASTY


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Broker("klamm", tmp_path_factory.mktemp("retention"), HASTY) as own:
        yield own
