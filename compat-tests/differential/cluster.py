"""Elections, reassignments and the quorum, as far as one node can show them."""

import uuid

from harness import calls

from .side import Side

METADATA = "__cluster_metadata"


def run(side: Side, name: str) -> None:
    calls.create_topic(side.wire, name, 3)
    for _ in range(60):
        topic, index = side.mostly(name, "absent"), side.mostly(side.pick(0, 1, 2), 3, -1)
        side.pick(elect, reassign, list_moves, describe_quorum, unregister, change_voters)(
            side, topic, index
        )


def elect(side: Side, topic: str, index: int) -> None:
    version = side.version("ElectLeaders")
    side.call(
        "ElectLeaders",
        version,
        election_type=side.pick(0, 1) if version else 0,
        topic_partitions=side.mostly([{"topic": topic, "partitions": [index]}], [], None),
    )
    results = side.amend()["replica_election_results"]
    results[:] = [it for it in results if it["topic"] != "__share_group_state"]


def reassign(side: Side, topic: str, index: int) -> None:
    replicas = side.pick([1], [1], None, [], [1, 1], [2], [1, -1])
    asked = [{"name": topic, "partitions": [{"partition_index": index, "replicas": replicas}]}]
    side.call("AlterPartitionReassignments", topics=asked)


def list_moves(side: Side, topic: str, index: int) -> None:
    asked = side.pick(None, [{"name": topic, "partition_indexes": [index]}])
    side.call("ListPartitionReassignments", topics=asked)


def describe_quorum(side: Side, topic: str, index: int) -> None:
    name, index = side.pick((METADATA, 0), (METADATA, 0), (METADATA, 1), (topic, index))
    side.call(
        "DescribeQuorum", topics=[{"topic_name": name, "partitions": [{"partition_index": index}]}]
    )
    state = side.amend()["topics"][0]["partitions"][0]
    # Each has a log and terms of its own, and a static quorum of Kafka's knows no directories.
    for part in [state, *state["current_voters"]]:
        for key in part.keys() - {"replica_id", "leader_id", "error_code", "current_voters"}:
            part[key] = None


def unregister(side: Side, _topic: str, _index: int) -> None:
    side.call("UnregisterBroker", broker_id=side.pick(2, 77))


def change_voters(side: Side, _topic: str, _index: int) -> None:
    """A static quorum of Kafka's refuses all but a wrong cluster id with the same code."""
    voter = {"cluster_id": "another", "voter_id": 2, "voter_directory_id": uuid.UUID(int=5)}
    listeners = [{"name": "CONTROLLER", "host": "127.0.0.1", "port": 1}]
    side.call("AddRaftVoter", **voter, listeners=listeners, timeout_ms=1_000)
    side.call("RemoveRaftVoter", **voter)
