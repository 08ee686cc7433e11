"""Starts Klamm and Apache Kafka or Pulsar in turn, loads both alike, and prints their ratios."""

import argparse
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from harness import peers
from harness.broker import Broker, Kind
from harness.cluster import Cluster
from harness.codec import definitions

from . import (
    backups,
    coordinators,
    links,
    pulsars,
    replicated,
    schemas,
    security,
    subscriptions,
    table,
    trees,
    works,
)
from .probes import KAFKA_JVM, Load, memory_mib

Note = Callable[[Kind, str, works.Figures], None]

KLAMM_ALONE = {"schemas": schemas.run, "backups": backups.run}


@contextmanager
def fresh_broker(kind: Kind, parent: Path, settings: Mapping[str, object]) -> Iterator[Broker]:
    with tempfile.TemporaryDirectory(prefix="bench-", dir=parent) as folder:
        broker = Broker(kind, Path(folder), settings, jvm_options=KAFKA_JVM)
        try:
            yield broker
        finally:
            broker.kill()


def run_loads(kind: Kind, loads: list[str], load: Load, parent: Path, note: Note) -> None:
    with fresh_broker(kind, parent, {"klamm.durability": "os"}) as broker:
        note(kind, "start", works.start(broker))
        if loads:
            rig = works.Rig(broker, load)
            rig.warm_up()
            for work in loads:
                note(kind, work, works.WORKS[work](rig))
            note(kind, "peak", {"memory": memory_mib(broker.pid, peak=True)})


def run_round(kind: Kind, chosen: list[str], load: Load, parent: Path, note: Note) -> None:
    loads = [work for work in works.WORKS if work in chosen]
    if loads or "start" in chosen:
        run_loads(kind, loads, load, parent, note)
    for name, own in coordinators.WORKS.items():
        if name in chosen:
            with fresh_broker(kind, parent, own.settings[kind]) as broker:
                note(kind, name, own.measure(works.Rig(broker.start(), load)))
    for name, shared in subscriptions.WORKS.items():
        if name in chosen and kind in shared.settings:
            settings = {**shared.settings[kind], **subscriptions.HEARTBEATS}
            with fresh_broker(kind, parent, settings) as broker:
                for work, figures in shared.run(works.Rig(broker.start(), load), name):
                    note(kind, work, figures)
    for name in (name for name in trees.WORKS if name in chosen and kind == "klamm"):
        with fresh_broker(kind, parent, trees.SETTINGS) as broker, Load("Stages.java") as workers:
            for work, figures in trees.WORKS[name](broker.start(), workers):
                note(kind, work, figures)
    for name in (name for name in KLAMM_ALONE if name in chosen and kind == "klamm"):
        with fresh_broker(kind, parent, {"klamm.durability": "os"}) as broker:
            for work, figures in KLAMM_ALONE[name](works.Rig(broker.start(), load)):
                note(kind, work, figures)
    if "tls" in chosen:
        with tempfile.TemporaryDirectory(prefix="bench-", dir=parent) as folder:
            for work, figures in security.tls(kind, Path(folder), load, KAFKA_JVM):
                note(kind, work, figures)
    if "rights" in chosen and kind == "klamm":
        with tempfile.TemporaryDirectory(prefix="bench-", dir=parent) as folder:
            note(kind, "rights", security.rights(Path(folder)))
    for name in (name for name in replicated.WORKS if name in chosen):
        if kind == "kafka" and name in replicated.KLAMM_ONLY:
            continue
        with (
            tempfile.TemporaryDirectory(prefix="bench-", dir=parent) as folder,
            Cluster(kind, Path(folder), jvm_options=KAFKA_JVM) as cluster,
        ):
            for work, figures in replicated.WORKS[name](cluster, load):
                note(kind, work, figures)


def main() -> None:
    names = [*works.WORKS, *coordinators.WORKS, *subscriptions.WORKS, *replicated.WORKS]
    names += [*trees.WORKS, *links.WORKS, *KLAMM_ALONE, "pulsar", "tls", "rights", "start", "idle"]
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--only", nargs="+", choices=names, default=names, metavar="WORK", help=", ".join(names)
    )
    parser.add_argument(
        "--brokers", nargs="+", choices=["klamm", "kafka"], default=["klamm", "kafka"]
    )
    parser.add_argument(
        "--dir",
        type=Path,
        default=peers.REPOSITORY / "target",
        help="on the disk to measure; needs 12 GB",
    )
    options = parser.parse_args()
    samples: defaultdict[tuple[str, str, str], list[float]] = defaultdict(list)

    def note(kind: str, work: str, figures: works.Figures) -> None:
        shown = (f"{figure}={table.number(value)}" for figure, value in figures.items())
        print(kind, work, *shown, file=sys.stderr)
        for figure, value in figures.items():
            samples[kind, work, figure].append(value)

    # Neither this nor the client's own start may fall into a broker's.
    definitions()
    # The order alternates, so that neither broker always finds the disk rested.
    turns = [kind for n in range(options.rounds) for kind in options.brokers[:: -1 if n % 2 else 1]]
    with Load("Load.java") as load:
        for kind in turns:
            run_round(kind, options.only, load, options.dir, note)
    if copies := [(kind, work) for work in links.WORKS if work in options.only for kind in turns]:
        for kind, work, figures in links.run(copies, options.dir):
            note(kind, work, figures)
    for kind in options.brokers if "idle" in options.only else []:
        with fresh_broker(kind, options.dir, {}) as broker:
            note(kind, "idle", works.idle_partitions(broker.start()))
    for result in pulsars.run(options.rounds, options.dir) if "pulsar" in options.only else []:
        note(*result)
    tables = [table.render(samples), table.render(samples, pulsars.ROWS, "pulsar")]
    print("\n\n".join(filter(None, tables)))


main()
