"""Where the programs under test, and the peers from `scripts/install-peers`, are found."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
PEERS = Path(os.environ.get("KLAMM_PEERS", REPOSITORY / ".peers")).resolve()

# The oracle for what Kafka 4.0 removed.
KAFKA_3 = "3.9.1"

# Short-lived JVMs spend most of their time verifying and compiling; these options halve it.
QUICK_JVM = (
    *("-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"),
    *("-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"),
)


class MissingPeerError(RuntimeError):
    """Something that a test needs is not installed."""


def peer(name: str) -> Path:
    path = PEERS / name
    if not path.exists():
        raise MissingPeerError(f"{path} is missing: run scripts/install-peers")
    return path


def program(name: str) -> str:
    """A program on the PATH, in root's, or in the Prometheus package, which is only unpacked."""
    search = [os.environ["PATH"], "/usr/sbin", str(PEERS / "prometheus/usr/bin")]
    if path := shutil.which(name, path=os.pathsep.join(search)):
        return path
    raise MissingPeerError(f"{name} is missing: run scripts/install-peers")


def klamm_binary() -> Path:
    path = Path(os.environ.get("KLAMM_BIN", REPOSITORY / "target/debug/klamm")).resolve()
    if not path.exists():
        raise MissingPeerError(f"{path} is missing: run `cargo build`, or set KLAMM_BIN")
    return path


def kafka_jars(release: str | None = None) -> Path:
    """A release is one of the versions in `peers/old-kafka.txt`."""
    return peer(f"old-kafka/{release}" if release else "kafka")


def java(
    main_class: str,
    *arguments: object,
    jvm_options: Sequence[str] = QUICK_JVM,
    class_path: Sequence[Path] = (),
    log_level: str = "warn",
    release: str | None = None,
) -> list[str]:
    """The command that runs a class with the jars of Kafka 4.4, or of a release before it."""
    archive = [f"-XX:SharedArchiveFile={kafka_jars() / 'classes.jsa'}", "-Xlog:cds*=off"]
    return [
        program("java"),
        *jvm_options,
        *(archive if jvm_options == QUICK_JVM and not release else []),
        "-Dfile.encoding=UTF-8",
        f"-Dorg.slf4j.simpleLogger.defaultLogLevel={log_level}",
        "-cp",
        os.pathsep.join(map(str, [kafka_jars(release) / "*", *class_path])),
        main_class,
        *map(str, arguments),
    ]


KAFKA_TOOLS = {
    "acls": "AclCommand",
    "broker-api-versions": "BrokerApiVersionsCommand",
    "cluster": "ClusterTool",
    "configs": "ConfigCommand",
    "console-consumer": "consumer.ConsoleConsumer",
    "console-producer": "ConsoleProducer",
    "console-share-consumer": "consumer.ConsoleShareConsumer",
    "consumer-groups": "consumer.group.ConsumerGroupCommand",
    "consumer-perf-test": "ConsumerPerformance",
    "delete-records": "DeleteRecordsCommand",
    "e2e-latency": "EndToEndLatency",
    "features": "FeatureCommand",
    "groups": "GroupsCommand",
    "get-offsets": "GetOffsetShell",
    "leader-election": "LeaderElectionCommand",
    "log-dirs": "LogDirsCommand",
    "metadata-quorum": "MetadataQuorumCommand",
    "producer-perf-test": "ProducerPerformance",
    "reassign-partitions": "reassign.ReassignPartitionsCommand",
    "share-groups": "consumer.group.ShareGroupCommand",
    "topics": "TopicCommand",
    "transactions": "TransactionsCommand",
}


def kafka_tool(name: str, *arguments: object, jvm_options: Sequence[str] = QUICK_JVM) -> list[str]:
    """The command that Kafka's `kafka-NAME.sh` would run."""
    return java(f"org.apache.kafka.tools.{KAFKA_TOOLS[name]}", *arguments, jvm_options=jvm_options)
