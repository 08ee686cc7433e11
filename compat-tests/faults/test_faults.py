"""A short run of what `scripts/soak` runs for long, and two runs that must fail."""

import json
import os
import subprocess
import sys

import pytest

from faults.nemesis import FAULTS
from harness.peers import REPOSITORY

pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def soak(broker_kind, tmp_path):
    def run(*arguments):
        folder = tmp_path / "run"
        options = ["--broker", broker_kind, "--seed", 1, "--dir", folder, *arguments]
        command = [sys.executable, "-m", "faults", *map(str, options)]
        environment = os.environ | {"PYTHONPATH": str(REPOSITORY / "compat-tests")}
        status = subprocess.run(command, env=environment, check=False).returncode
        assert (folder / "figures.json").exists(), "the run did not start: see its errors"
        return status, json.loads((folder / "figures.json").read_text())

    return run


def test_nothing_is_lost_under_every_kind_of_fault(soak):
    status, figures = soak("--faults", len(FAULTS))

    assert (status, figures["anomalies"]) == (0, {})
    assert figures["faults by kind"] == dict.fromkeys(FAULTS, 1)
    assert figures["transactions aborted"] and figures["replicas compared"]
    assert figures["share consumers that stalled"] and figures["share consumers that died"]
    assert figures["dead letters"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("sabotage", "anomalies"),
    [
        ("unclean-election", {"lost"}),
        ("forgetful-disks", {"lost", "partial transaction", "commit goes back"}),
    ],
)
def test_the_checker_fails_a_cluster_that_is_made_to_lose_data(soak, sabotage, anomalies):
    status, figures = soak("--sabotage", sabotage)

    assert status == 1
    assert anomalies <= set(figures["anomalies"])
    # Had the run broken off before its final read, everything would look lost.
    assert "failure" not in figures["anomalies"]
