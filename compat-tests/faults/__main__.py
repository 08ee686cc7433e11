"""Runs a cluster under faults with real clients, checks the history, and prints the figures."""

import argparse
import json
import os
import random
import shutil
import sys
import tempfile
import time
import traceback
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.peers import MissingPeerError

from . import workload
from .checker import Demands, check
from .history import Anomaly, Event
from .nemesis import Nemesis
from .network import in_new_namespaces
from .sabotage import SABOTAGES
from .trial import Trial

# The two plain writers offer about 350 records a second, and a fault takes some seconds.
MIN_ACKNOWLEDGED_PER_FAULT = 200
EXAMPLES_SHOWN = 5


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=random.randrange(1_000_000))
    parser.add_argument("--broker", choices=["klamm", "kafka"], default="klamm")
    parser.add_argument("--sabotage", choices=SABOTAGES, help="lose data on purpose instead")
    parser.add_argument("--dir", type=Path, help="a new folder for the run, kept even if it passes")
    options = parser.parse_args()
    if options.faults < 1:
        parser.error("--faults must be at least 1")
    if options.dir and options.dir.exists():
        parser.error(f"{options.dir} exists already")
    return options


def run(trial: Trial, options: argparse.Namespace) -> list[Event]:
    """A run that breaks off is still read and checked, since the history may tell why."""

    def inflict() -> None:
        if options.sabotage:
            SABOTAGES[options.sabotage](trial)
        else:
            trial.set_up()
            with trial.clients():
                Nemesis(trial).run(options.faults)

    for step in inflict, trial.read_everything:
        try:
            step()
        except Exception as error:
            traceback.print_exc()
            trial.record("failed", value=f"{step.__name__}: {error!r}")
    trial.cluster.kill()
    for panic in trial.cluster.panics():
        trial.record("failed", value=panic)
    return trial.history.whole()


def figures(events: Sequence[Event], anomalies: Sequence[Anomaly]) -> dict[str, Any]:
    counts = Counter(event.kind for event in events)
    begun = {event.transaction for event in events if event.kind == "send"} - {""}
    asked = {event.transaction for event in events if event.kind == "committing"}
    committed = {event.transaction for event in events if event.kind == "committed"}
    faults = Counter(event.value for event in events if event.kind == "fault")
    return {
        "faults": counts["fault"],
        "faults by kind": dict(sorted(faults.items())),
        "records acknowledged": counts["ack"],
        "transactions committed": len(begun & committed),
        "transactions aborted": len(begun - asked),
        "transactions in doubt": len(begun & asked - committed),
        "plain offset commits": len(committed - begun),
        "records read": counts["read"],
        "share deliveries": counts["take"],
        "share consumers that stalled": counts["stalled"],
        "share consumers that died": counts["died"],
        "dead letters": counts["dead letter"],
        "replicas compared": counts["replica"],
        "anomalies": dict(Counter(anomaly.kind for anomaly in anomalies)),
    }


def main() -> None:
    options = parse_options()
    if os.getpid() != 1:
        try:
            command = in_new_namespaces([sys.executable, "-m", "faults", *sys.argv[1:]])
        except MissingPeerError as error:
            sys.exit(str(error))
        os.execv(command[0], command)

    folder = (options.dir or Path(tempfile.mkdtemp(prefix="klamm-faults-"))).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    print(f"seed {options.seed}, in {folder}", flush=True)
    began = time.monotonic()
    events = run(Trial(options.broker, folder, options.seed), options)
    if options.sabotage:
        demands = Demands(1, ())
    else:
        demands = Demands(
            MIN_ACKNOWLEDGED_PER_FAULT * options.faults, workload.all_work(options.broker)
        )
    anomalies = check(events, demands)

    details = defaultdict(list)
    for anomaly in anomalies:
        details[anomaly.kind].append(anomaly.detail)
    for kind, all_of_kind in details.items():
        print(*(f"{kind}: {detail}" for detail in all_of_kind[:EXAMPLES_SHOWN]), sep="\n")
    result = {"seed": options.seed, "seconds": round(time.monotonic() - began)}
    text = json.dumps(result | figures(events, anomalies), indent=2)
    (folder / "figures.json").write_text(text)
    print(text)
    if anomalies:
        sys.exit(f"The logs, the data and the history are in {folder}")
    if not options.dir:
        shutil.rmtree(folder)


main()
