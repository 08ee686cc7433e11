"""Works that load a coordinator. Each has a broker of its own, as it needs broker-wide settings."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median

from harness import calls
from harness.broker import HOST, Kind

from .probes import Figures, Load, cpu_seconds
from .works import MAX_SECONDS, NO_SYNCS, RECORDS, Rig

MEMBERS = 1000
# At the default of 5 s, or 3 s for classic members, waiting for heartbeats would hide all else.
HEARTBEAT_MS = 500


def transact(rig: Rig) -> Figures:
    """The first three runs warm the broker up."""

    def run() -> Figures:
        topic = rig.new_topic(12)
        os.sync()
        before = cpu_seconds(rig.load.pid)
        result = rig.load.run("transact", rig.broker.address, topic, RECORDS, MAX_SECONDS)
        cores = (cpu_seconds(rig.load.pid) - before) / result["seconds"]
        return result | {"client_cores": cores}

    return [run() for _ in range(4)][-1]


def settle(rig: Rig, protocol: str) -> Figures:
    """The median of five new groups, after three that warm up the broker and the members."""
    broker, topic = rig.broker, rig.new_topic(MEMBERS)

    def run(members: Load, group: str) -> Figures:
        with broker.connect() as wire:
            calls.wait_for_coordinator(wire, group)
        os.sync()
        before = cpu_seconds(broker.pid)
        result = members.run(protocol, HOST, broker.port, topic, group, MEMBERS, HEARTBEAT_MS)
        return result | {"cpu": cpu_seconds(broker.pid) - before}

    with Load("Members.java") as members:
        runs = [run(members, f"group-{number}") for number in range(8)][3:]
    return {figure: median(each[figure] for each in runs) for figure in runs[0]}


@dataclass
class Work:
    measure: Callable[[Rig], Figures]
    settings: Mapping[Kind, Mapping[str, object]]


# The coordinators' own logs are synced, or not, like the data.
UNSYNCED: dict[Kind, dict[str, object]] = {"klamm": NO_SYNCS, "kafka": {}}
SYNCED: dict[Kind, dict[str, object]] = {
    "klamm": {"klamm.durability": "sync"},
    "kafka": {"log.flush.interval.messages": 1},
}
HEARTBEATS = {
    "group.consumer.heartbeat.interval.ms": HEARTBEAT_MS,
    "group.consumer.min.heartbeat.interval.ms": HEARTBEAT_MS,
}
GROUPS = {kind: settings | HEARTBEATS for kind, settings in UNSYNCED.items()}

WORKS = {
    "transactions": Work(transact, UNSYNCED),
    "transactions-sync": Work(transact, SYNCED),
    "group": Work(lambda rig: settle(rig, "consumer"), GROUPS),
    "group-classic": Work(lambda rig: settle(rig, "classic"), GROUPS),
}
