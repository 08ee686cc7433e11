"""Topics, configs, features and the cluster."""

from typing import Any

from harness import calls

from .side import Side

TOPIC, BROKER, GROUP = 2, 4, 32
UNKNOWN_TOPIC = 3
SETTINGS = {
    TOPIC: {
        "retention.ms": ["90000", "-1", "soon"],
        "cleanup.policy": ["compact", "delete", "compact,delete", "shred"],
        "segment.bytes": ["2000000", "5"],
        "unheard.of": ["1"],
    },
    BROKER: {
        "log.cleaner.backoff.ms": ["20000", "never"],
        "producer.id.expiration.ms": ["90000000", "0"],
        "num.io.threads": ["8", "9", "many"],
        "log.retention.ms": ["900000000", "long"],
        "node.id": ["2"],
    },
    GROUP: {
        "consumer.session.timeout.ms": ["50000", "10", "long"],
        "consumer.heartbeat.interval.ms": ["6000", "99000"],
        "consumer.assignment.interval.ms": ["500", "99000"],
        "unheard.of": ["1"],
    },
}


def run(side: Side, name: str) -> None:
    names = [f"{name}-{letter}" for letter in "abc"]
    for _ in range(100):
        topic = side.mostly(side.pick(*names), "not valid", "")
        if side.pick(True, False):
            change(side, topic)
            side.settle()
        else:
            look(side, topic, names)
    deletions = [
        {"name": key, "config_operation": 1} for key in SETTINGS[BROKER] if key != "node.id"
    ]
    for node in ("", "1"):
        resources = [{"resource_type": BROKER, "resource_name": node, "configs": deletions}]
        calls.succeeded(
            side.wire.call("IncrementalAlterConfigs", 1, resources=resources).responses[0]
        )
    side.settle()


def resource(side: Side, topic: str) -> tuple[dict[str, Any], dict[str, list[str]]]:
    kind = side.pick(TOPIC, TOPIC, BROKER, GROUP)
    name = side.mostly(side.pick("", "1"), "x") if kind == BROKER else topic
    return {"resource_type": kind, "resource_name": name}, SETTINGS[kind]


def change(side: Side, topic: str) -> None:
    how = {"timeout_ms": 30_000, "validate_only": side.mostly(False, True)}
    match side.rng.randrange(8):
        case 0 | 1:
            key = side.pick(*SETTINGS[TOPIC])
            configs = side.pick([], [{"name": key, "value": side.pick(*SETTINGS[TOPIC][key])}])
            layout: dict[str, Any] = {
                "num_partitions": side.mostly(2, 0, -1),
                "replication_factor": side.mostly(1, 0, 2, -1),
            }
            by_hand = [{"partition_index": side.pick(0, 1), "broker_ids": [side.pick(1, 2)]}]
            # Of two faults, the brokers may name different ones.
            if not configs and calls.describe_topic(side.wire, topic).error_code == UNKNOWN_TOPIC:
                placed = {"num_partitions": -1, "replication_factor": -1, "assignments": by_hand}
                layout = side.pick(
                    layout,
                    placed,
                    {
                        "num_partitions": 1,
                        "replication_factor": 1,
                        "configs": [{"name": key, "value": None}],
                    },
                )
            side.call("CreateTopics", topics=[{"name": topic, "configs": configs} | layout], **how)
            for result in side.amend()["topics"]:
                result["configs"] = [
                    c for c in result.get("configs") or [] if c["name"] in SETTINGS[TOPIC]
                ]
        case 2:
            named = side.topic(topic)
            by = side.pick({"name": topic}, {"name": None, "topic_id": named["topic_id"]})
            side.call("DeleteTopics", topic_names=[topic], topics=[by], timeout_ms=30_000)
        case 3:
            assignments = side.mostly(None, [{"broker_ids": [1]}], [{"broker_ids": [2]}])
            grown = {"name": topic, "count": side.pick(1, 3, 4), "assignments": assignments}
            side.call("CreatePartitions", topics=[grown], **how)
        case 4 | 5 | 6:
            named, settings = resource(side, topic)
            key = side.pick(*settings)
            config: dict[str, Any] = {
                "name": key,
                "value": side.mostly(side.pick(*settings[key]), None),
            }
            api = side.pick("AlterConfigs", "IncrementalAlterConfigs")
            # Kafka has a cluster default of its own, which AlterConfigs may not remove.
            if api == "IncrementalAlterConfigs" or named["resource_name"] == "":
                api = "IncrementalAlterConfigs"
                config["config_operation"] = (
                    0 if key == "node.id" or not topic else side.mostly(side.pick(0, 0, 1), 2, 3)
                )
            resources = [named | {"configs": [config]}]
            side.call(api, resources=resources, validate_only=how["validate_only"])
            # Of a bad topic and a bad value, Kafka names now the one and now the other.
            if (
                named["resource_type"] == TOPIC
                and calls.describe_topic(side.wire, topic).error_code
            ):
                side.amend()["responses"][0]["error_code"] = bool(
                    side.amend()["responses"][0]["error_code"]
                )
        case _:
            # Nothing is really lowered, since other sequences share the broker.
            feature = side.pick("transaction.version", "group.version", "unheard.of")
            version = side.version("UpdateFeatures")
            level = side.pick(-1, 0, 1, 2, 3) if version else 3
            update = {
                "feature": feature,
                "max_version_level": level,
                "upgrade_type": side.mostly(side.pick(1, 2, 3), 0),
            }
            side.call("UpdateFeatures", version, feature_updates=[update], validate_only=True)


def look(side: Side, topic: str, names: list[str]) -> None:
    match side.rng.randrange(9):
        case 0 | 1:
            version = side.version("Metadata")
            by_id = version >= 12 and side.pick(True, False)
            asked = side.topic(topic) | {"name": None} if by_id else {"name": topic}
            side.call(
                "Metadata",
                version,
                topics=[asked],
                include_topic_authorized_operations=side.pick(True, False),
            )
        case 2 | 3:
            named, settings = resource(side, topic)
            resources = [named | {"configuration_keys": [k for k in settings if k != "node.id"]}]
            side.call(
                "DescribeConfigs", resources=resources, include_synonyms=side.pick(True, False)
            )
        case 4:
            cursor = side.pick(
                None, {"topic_name": topic, "partition_index": side.mostly(side.pick(0, 1), -1, 9)}
            )
            topics = [{"name": name} for name in [*names, "not valid"][: side.pick(2, 3, 4)]]
            side.call(
                "DescribeTopicPartitions",
                topics=topics,
                cursor=cursor,
                response_partition_limit=side.pick(1, 2, 3, 99),
            )
        case 5:
            side.call("DescribeLogDirs", topics=[{"topic": topic, "partitions": [0, 3]}])
        case 6:
            side.call(
                "ListConfigResources",
                resource_types=side.mostly(side.pick([], [TOPIC], [BROKER, GROUP]), [7]),
            )
            listed = side.amend()["config_resources"]
            listed[:] = [
                r for r in listed if r["resource_name"] in names or r["resource_type"] == BROKER
            ]
        case 7:
            side.call(
                "DescribeCluster",
                endpoint_type=side.mostly(1, 2, 9),
                include_cluster_authorized_operations=side.pick(True, False),
            )
        case _:
            cluster = side.wire.call("Metadata", 2, topics=[]).cluster_id
            side.call(
                "ApiVersions",
                client_software_name=side.mostly("differential", "not valid"),
                client_software_version="1",
                cluster_id=side.pick(None, cluster, "other"),
                node_id=side.pick(-1, 1, 2),
            )
            # What is offered has a table of its own.
            side.replies[-1] = (*side.replies[-1][:3], side.amend()["error_code"])
