import pytest

from harness.doors import Doors


@pytest.fixture(scope="session")
def doors(broker_kind, tmp_path_factory, authority, issuer):
    with Doors(broker_kind, tmp_path_factory.mktemp("doors"), authority, issuer) as shared:
        shared.enrol()
        yield shared
