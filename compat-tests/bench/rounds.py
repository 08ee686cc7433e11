"""One broker's turn at the chosen works."""

import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.broker import Broker, Kind
from harness.cluster import Cluster

from . import (
    backups,
    coordinators,
    replicated,
    scale,
    schemas,
    security,
    speed,
    subscriptions,
    trees,
)
from .loads import Generator
from .probes import KAFKA_JVM, Load, Results
from .works import NO_SYNCS, Rig

KLAMM_ALONE = {"schemas": schemas.run, "backups": backups.run}
MAIN = ["machine", *speed.NAMES, "cluster", *scale.WORKS, *scale.GROWTHS]
FEATURES = [*coordinators.WORKS, *subscriptions.WORKS, *replicated.FAILOVERS, *trees.WORKS]
FEATURES += [*KLAMM_ALONE, "tls", "rights"]


@dataclass
class Round:
    kind: Kind
    chosen: Collection[str]
    parent: Path
    load: Load
    generators: Sequence[Generator]

    def run(self) -> Results:
        yield from self.main_works()
        yield from self.features()

    def main_works(self) -> Results:
        if self.among(speed.NAMES):
            with self.new_broker(NO_SYNCS) as broker:
                yield from speed.run(broker.start(), self.generators, self.chosen)
        if "cluster" in self.chosen:
            with self.new_cluster() as cluster:
                yield from replicated.produce(cluster, self.generators)
        for name in self.among(scale.WORKS):
            with self.new_broker(NO_SYNCS) as broker:
                yield name, scale.WORKS[name](broker)
        for name in self.among(scale.GROWTHS):
            for count in scale.counts(name, self.kind):
                with self.new_broker({}) as broker:
                    yield f"{name}-{count}", scale.grow(broker.start(), name, count)

    def features(self) -> Results:
        kind, load, is_klamm = self.kind, self.load, self.kind == "klamm"
        for name in self.among(coordinators.WORKS):
            own = coordinators.WORKS[name]
            with self.new_broker(own.settings[kind]) as broker:
                yield name, own.measure(Rig(broker.start(), load))
        for name in self.among(subscriptions.WORKS):
            if kind in (shared := subscriptions.WORKS[name]).settings:
                settings = {**shared.settings[kind], **subscriptions.HEARTBEATS}
                with self.new_broker(settings) as broker:
                    yield from shared.run(Rig(broker.start(), load), name)
        for name in self.among(trees.WORKS if is_klamm else []):
            with self.new_broker(trees.SETTINGS) as broker, Load("Stages.java") as workers:
                yield from trees.WORKS[name](broker.start(), workers)
        for name in self.among(KLAMM_ALONE if is_klamm else []):
            with self.new_broker(NO_SYNCS) as broker:
                yield from KLAMM_ALONE[name](Rig(broker.start(), load))
        if "tls" in self.chosen:
            with self.new_folder() as folder:
                yield from security.tls(kind, folder, load, KAFKA_JVM)
        if "rights" in self.chosen and is_klamm:
            with self.new_folder() as folder:
                yield "rights", security.rights(folder)
        for name in self.among(replicated.FAILOVERS):
            if is_klamm or name not in replicated.KLAMM_ONLY:
                with self.new_cluster() as cluster:
                    yield from replicated.FAILOVERS[name](cluster, load)

    def among(self, names: Collection[str]) -> list[str]:
        return [name for name in names if name in self.chosen]

    @contextmanager
    def new_folder(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.parent) as folder:
            yield Path(folder)

    @contextmanager
    def new_broker(self, settings: Mapping[str, object]) -> Iterator[Broker]:
        with self.new_folder() as folder:
            broker = Broker(self.kind, folder, settings, jvm_options=KAFKA_JVM)
            try:
                yield broker
            finally:
                broker.kill()

    @contextmanager
    def new_cluster(self) -> Iterator[Cluster]:
        with (
            self.new_folder() as folder,
            Cluster(self.kind, folder, jvm_options=KAFKA_JVM) as cluster,
        ):
            yield cluster
