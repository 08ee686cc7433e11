import pytest

from harness.certificates import Authority
from harness.doors import Doors
from harness.tokens import Issuer


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="session")
def issuer(tmp_path_factory):
    with Issuer(tmp_path_factory.mktemp("issuer")) as running:
        yield running


@pytest.fixture(scope="session")
def doors(broker_kind, tmp_path_factory, authority, issuer):
    with Doors(broker_kind, tmp_path_factory.mktemp("doors"), authority, issuer) as shared:
        shared.enrol()
        yield shared
        assert not shared.panics()
