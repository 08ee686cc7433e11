"""Runs franz-go's own tests against new brokers, but for those in franz-go-tests.left-out."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import peers
from harness.broker import Broker
from harness.cluster import Cluster

LEFT_OUT = peers.REPOSITORY / "scripts/franz-go-tests.left-out"
RESULT = re.compile(r"\s*--- (PASS|FAIL|SKIP): (\S+)")


def listed(binary: Path, pattern: str) -> set[str]:
    names = subprocess.check_output([binary, f"-test.list={pattern}"], text=True).split()
    return {name for name in names if name.startswith("Test")}


def choose(binary: Path, pattern: str, is_cluster: bool) -> set[str]:
    lines = LEFT_OUT.read_text().splitlines()
    lines = [line for line in lines if is_cluster or "On a cluster:" not in line]
    left_out = {line.split()[0] for line in lines if line and not line.startswith("#")}
    if unknown := left_out - listed(binary, "."):
        sys.exit(f"{LEFT_OUT} names tests that franz-go lacks: {', '.join(sorted(unknown))}")
    if not (chosen := listed(binary, pattern) - left_out):
        sys.exit(f"no test matches {pattern}, apart from any in {LEFT_OUT}")
    return chosen


def run(binary: Path, tests: set[str], broker: Broker | Cluster, folder: Path) -> list[str]:
    """Returns what went wrong. A test that skips itself has proved nothing, so it counts."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("KGO_TEST")}
    copies = str(len(broker.brokers) if isinstance(broker, Cluster) else 1)
    settings = {"KGO_SEEDS": broker.address, "KGO_TEST_RF": copies, "KGO_TEST_RECORDS": "20000"}
    command = [str(binary), "-test.v", "-test.timeout=15m", f"-test.run=^({'|'.join(tests)})$"]
    results = dict.fromkeys(sorted(tests), "UNFINISHED")
    with (
        (folder / "tests.log").open("w", buffering=1) as output,
        (folder / "clients.log").open("w") as errors,
        subprocess.Popen(
            command, env=inherited | settings, stdout=subprocess.PIPE, stderr=errors, text=True
        ) as process,
    ):
        for line in process.stdout or []:
            output.write(line)
            if result := RESULT.match(line):
                print(line, end="", flush=True)
                results[result[2]] = result[1]
    faults = [f"{outcome}: {name}" for name, outcome in results.items() if outcome != "PASS"]
    if process.returncode:
        faults.append(f"the tests exited with status {process.returncode}")
    return faults + broker.panics()


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/franz-go-tests", description=__doc__)
    parser.add_argument("--broker", choices=["klamm", "kafka"], default="klamm")
    parser.add_argument("--nodes", type=int, choices=[1, 3], default=1)
    parser.add_argument("pattern", nargs="?", default=".", help="a regular expression for names")
    options = parser.parse_args()
    binary = peers.peer("franz-go-tests/kgo.test")
    tests = choose(binary, options.pattern, options.nodes > 1)
    folder = Path(tempfile.mkdtemp(prefix="franz-go-tests-"))
    with (Broker if options.nodes == 1 else Cluster)(options.broker, folder) as broker:
        faults = run(binary, tests, broker, folder)
        if faults:
            sys.exit("\n".join([*faults, f"The logs are in {folder}"]))
    shutil.rmtree(folder)
    print(f"{len(tests)} tests passed against {options.broker}")


main()
