"""`scripts/cluster`, as someone would use it from a terminal."""

import os
import re
import signal
import socket

import pytest

from harness.broker import HOST, free_port
from harness.peers import REPOSITORY, klamm_binary
from harness.processes import Background, run
from harness.wire import Connection

pytestmark = pytest.mark.klamm_only

SCRIPT = REPOSITORY / "scripts/cluster"


def is_free(port):
    with socket.socket() as probe:
        try:
            probe.bind((HOST, port))
        except OSError:
            return False
    return True


@pytest.fixture
def environment():
    steps = [100 * node + step for node in range(3) for step in range(3)]
    base = next(it for it in iter(free_port, None) if all(is_free(it + step) for step in steps))
    return {"KLAMM_BIN": str(klamm_binary()), "KLAMM_PORT": str(base)}


@pytest.fixture(autouse=True)
def interruptible():
    """A shell's background job ignores SIGINT, and so would the script, by inheritance."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_three_nodes_run_until_ctrl_c_and_keep_their_records(environment, tmp_path):
    def session(*arguments, stdin=""):
        with Background([SCRIPT, tmp_path / "a folder", "num.partitions=2"], environment) as script:
            script.wait_for_lines(4)
            servers = script.lines[-1].removeprefix("bootstrap.servers=")
            output = run([klamm_binary(), *arguments, "-b", servers], stdin).stdout
            with Connection(HOST, int(environment["KLAMM_PORT"])) as wire:
                (topic,) = wire.call("Metadata", 12, topics=[{"name": "greetings"}]).topics
            assert [sorted(it.replica_nodes) for it in topic.partitions] == [[1, 2, 3]] * 2
            script.finish(by=signal.SIGINT)
        pids = re.findall(r"process (\d+)", "\n".join(script.lines))
        assert len(pids) == 3
        for pid in pids:
            with pytest.raises(ProcessLookupError):
                os.kill(int(pid), 0)
        return output

    session("produce", "greetings", stdin="hello\n")
    assert session("consume", "greetings", "--from-beginning", "-e") == "hello\n"


def test_a_node_that_cannot_start_ends_the_script_with_its_reason(environment, tmp_path):
    result = run([SCRIPT, tmp_path, "num.partitions=many"], status=1, environment=environment)

    assert "did not start" in result.stderr and "num.partitions" in result.stderr
