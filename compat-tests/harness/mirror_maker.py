"""Runs MirrorMaker 2 as `connect-mirror-maker.sh` does: one process for any number of flows."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from .peers import QUICK_JVM, peer, program
from .processes import Background

# The topics that it creates would otherwise need three brokers.
ONE_REPLICA = {
    f"{topics}replication.factor": 1
    for topics in (
        "",
        "checkpoints.topic.",
        "heartbeats.topic.",
        "offset-syncs.topic.",
        "config.storage.",
        "offset.storage.",
        "status.storage.",
    )
}
LISTED_PLUGINS = {"plugin.discovery": "service_load"}


def for_each(prefixes: Iterable[str], properties: Mapping[str, object]) -> dict[str, object]:
    """Most properties of a worker or a client count only after an alias, or a flow's name."""
    return {f"{prefix}.{key}": value for prefix in prefixes for key, value in properties.items()}


def start_mirror_maker(
    addresses: Mapping[str, str],
    flows: Iterable[str],
    folder: Path,
    properties: Mapping[str, object] | None = None,
    *,
    jvm_options: Sequence[str] = QUICK_JVM,
) -> Background:
    """`addresses` are by alias, and the flow `a->b` copies a's topic `t` to `a.t` on b.

    It does not wait for the copying to begin. The result's `process` is the JVM itself.
    """
    settings = {
        "clusters": ",".join(addresses),
        **{f"{alias}.bootstrap.servers": address for alias, address in addresses.items()},
        **for_each(flows, {"enabled": "true"}),
        # The process, and each flow's worker, would otherwise scan every class for plugins.
        **LISTED_PLUGINS,
        **for_each(addresses, LISTED_PLUGINS),
        **ONE_REPLICA,
        **(properties or {}),
    }
    file = folder / "mirror-maker.properties"
    file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    return Background(
        [
            program("java"),
            *jvm_options,
            f"-Djava.io.tmpdir={folder}",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            "-Dorg.slf4j.simpleLogger.log.org.apache.kafka.clients.NetworkClient=error",
            "-cp",
            peer("connect") / "*",
            "org.apache.kafka.connect.mirror.MirrorMaker",
            file,
        ]
    )
