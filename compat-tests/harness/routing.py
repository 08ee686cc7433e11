"""Lets a test that was written for one broker run on a cluster."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from . import calls
from .broker import Kind
from .cluster import Cluster
from .codec import Message
from .logins import Login
from .security import ADMIN
from .wire import Connection

# The fields for a request's topics, a topic's name, its partitions and a partition's index, and
# then for the reply's topics.
TO_LEADERS = {
    "Produce": ("topic_data", "name", "partition_data", "index", "responses"),
    "Fetch": ("topics", "topic", "partitions", "partition", "responses"),
    "ListOffsets": ("topics", "name", "partitions", "partition_index", "topics"),
}


class RoutingConnection(Connection):
    """`call` goes to the leader or coordinator, and retries nothing. A request about partitions
    names one topic, a share consumer's one partition, and one about groups names one group."""

    def __init__(self, cluster: Cluster, login: Login = ADMIN) -> None:
        first = cluster[1]
        super().__init__(first.host, first.port, login=login if first.security else None)
        self._cluster, self._login = cluster, login
        self._others: dict[int, Connection] = {}

    def call(self, api: str, version: int, /, **fields: Any) -> Message:
        if api in TO_LEADERS:
            return self._call_leaders(api, version, fields)
        if api in ("ShareFetch", "ShareAcknowledge"):
            return self._to(self._leader_of_share(fields["topics"])).call(api, version, **fields)
        if api == "ListGroups":
            replies = [self._to(node).call(api, version, **fields) for node in self._cluster.nodes]
            return Message(replies[0] | {"groups": [g for reply in replies for g in reply.groups]})
        if groups := fields.get("groups") or fields.get("group_ids"):
            (group,) = groups
            group = group if isinstance(group, str) else group["group_id"]
        elif not (group := fields.get("group_id")):
            return super().call(api, version, **fields)
        coordinator = super().call("FindCoordinator", 3, key=group).node_id
        return self._to(coordinator).call(api, version, **fields)

    def _call_leaders(self, api: str, version: int, fields: dict[str, Any]) -> Message:
        topics, name, partitions, index, replied = TO_LEADERS[api]
        (topic,) = fields[topics]
        asked = {"topics": [{"name": topic[name]}], "allow_auto_topic_creation": False}
        known = super().call("Metadata", 12, **asked).topics[0].partitions
        leaders = {partition.partition_index: partition.leader_id for partition in known}
        shares = defaultdict(list)
        for ask in topic[partitions]:
            shares[leaders.get(ask[index], -1)].append(ask)
        first, *rest = (
            self._to(node).call(api, version, **fields | {topics: [topic | {partitions: share}]})
            for node, share in shares.items()
        )
        results = "partition_responses" if api == "Produce" else "partitions"
        for reply in rest:
            first[replied][0][results] += reply[replied][0][results]
        return first

    def _leader_of_share(self, topics: list[dict[str, Any]]) -> int:
        (topic,) = topics
        (wanted,) = (it["partition_index"] for it in topic["partitions"])
        asked = [{"topic_id": topic["topic_id"], "name": None}]
        known = super().call("Metadata", 12, topics=asked).topics[0].partitions
        return next((it.leader_id for it in known if it.partition_index == wanted), -1)

    def configure_group(self, group: str, configs: Mapping[str, object]) -> None:
        """Waits until every node has the values, and with them all earlier changes."""
        for node in self._cluster.brokers:
            calls.configure_group(self._to(node.id), group, configs)

    def _to(self, node: int) -> Connection:
        """With nobody in charge, the first node gives the error."""
        if node not in self._others:
            self._others[node] = self._cluster.connect(max(node, 1), login=self._login)
        return self._others[node]

    def close(self) -> None:
        for other in self._others.values():
            other.close()
        super().close()


class ClusterAsBroker:
    """Three nodes with replication factor 3, behind as much of `Broker` as tests need."""

    def __init__(
        self, kind: Kind, folder: Path, settings: Mapping[str, object] | None = None, **options: Any
    ) -> None:
        # Leaders move only inside `restart`, so raw requests need no retries.
        steady = {"min.insync.replicas": 2, "auto.leader.rebalance.enable": "false"}
        self.kind = kind
        self.cluster = Cluster(kind, folder, {**steady, **(settings or {})}, **options)
        first = self.cluster[1]
        self.address, self.host, self.http_port = first.address, first.host, first.http_port
        self.security, self.folder = first.security, first.folder

    def start(self) -> Self:
        self.cluster.start()
        return self

    def connect(self) -> Connection:
        return RoutingConnection(self.cluster)

    def restart(self, *, kill: bool = False) -> None:
        """Restarts the node that coordinates the most groups."""
        nodes = self.cluster.nodes
        busiest = max(nodes, key=lambda node: len(self.cluster.call("ListGroups", 3, node).groups))
        nodes[busiest].restart(kill=kill)
        self.cluster.wait_until_in_sync()

    def kill(self) -> None:
        self.cluster.kill()

    def panics(self) -> list[str]:
        return self.cluster.panics()

    def __enter__(self) -> Self:
        self.cluster.__enter__()
        return self

    def __exit__(self, failed: type[BaseException] | None, *_: object) -> None:
        self.cluster.__exit__(failed)
