"""Runs several nodes of Klamm or Apache Kafka as a cluster."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from . import calls
from .broker import Broker, Kind, share_state_settings
from .codec import Message
from .logins import Login
from .security import ADMIN
from .waiting import wait_for
from .wire import Connection

COMBINED = "broker,controller"
GROUP, TRANSACTION = 0, 1
PREFERRED, UNCLEAN = 0, 1


@dataclass(frozen=True)
class Partition:
    leader: int | None
    leader_epoch: int
    replicas: list[int]
    in_sync: set[int]

    @classmethod
    def of(cls, reply: Message) -> Self:
        leader = reply.leader_id if reply.leader_id >= 0 else None
        return cls(leader, reply.leader_epoch, reply.replica_nodes, set(reply.isr_nodes))

    @property
    def is_whole(self) -> bool:
        return self.leader is not None and self.in_sync == set(self.replicas)


class Cluster:
    """Node ids count from 1: `size` combined nodes, then `brokers`, then `controllers`.

    The replication factor of new and internal topics is 3, or `size` if that is less and not 0.
    `options` go to each `Broker`, as does what `place` returns for its id.
    """

    def __init__(
        self,
        kind: Kind,
        folder: Path,
        settings: Mapping[str, object] | None = None,
        *,
        size: int = 3,
        brokers: int = 0,
        controllers: int = 0,
        racks: Sequence[str] = (),
        place: Callable[[int], Mapping[str, Any]] = lambda _: {},
        **options: Any,
    ) -> None:
        self.kind, self.folder = kind, folder
        self._place, self._options = place, options
        copies = min(3, size or brokers)
        self.settings: dict[str, object] = {
            "default.replication.factor": copies,
            "offsets.topic.replication.factor": copies,
            "transaction.state.log.replication.factor": copies,
            "transaction.state.log.min.isr": min(2, copies),
            **share_state_settings(kind, copies),
            **(settings or {}),
        }
        self.nodes: dict[int, Broker] = {}
        for roles in [COMBINED] * size + ["broker"] * brokers + ["controller"] * controllers:
            self.add(roles)
        self.list_voters()
        for node, rack in zip(self, racks, strict=False):
            node.settings["broker.rack"] = rack

    def add(self, roles: str = "broker") -> Broker:
        """One more node, not yet started, which is told the same voters as the first."""
        node_id = max(self.nodes, default=0) + 1
        options = {**self._options, **self._place(node_id)}
        node = Broker(self.kind, self.folder / str(node_id), self.settings, **options)
        node.settings.setdefault("inter.broker.listener.name", node.listener)
        node.settings |= {
            "node.id": node_id,
            "process.roles": roles,
            "listeners": node.listeners(*roles.split(",")),
        }
        if roles == "controller":
            node.settings |= {"advertised.listeners": None, "inter.broker.listener.name": None}
        self.nodes[node_id] = node
        node.settings["controller.quorum.voters"] = self[1].settings["controller.quorum.voters"]
        return node

    def list_voters(self) -> None:
        """Names every controller in every node's settings, from its next start on."""
        voters = [f"{n.id}@{n.controller_address}" for n in self if "controller" in n.roles]
        for node in self:
            node.settings["controller.quorum.voters"] = ",".join(voters)

    def __getitem__(self, node_id: int) -> Broker:
        return self.nodes[node_id]

    def __iter__(self) -> Iterator[Broker]:
        return iter(self.nodes.values())

    @property
    def brokers(self) -> list[Broker]:
        return [node for node in self if "broker" in node.roles]

    @property
    def live_brokers(self) -> list[Broker]:
        return [node for node in self.brokers if node.process and not node.is_paused]

    @property
    def address(self) -> str:
        """What a client takes as `bootstrap.servers`."""
        return ",".join(node.address for node in self.brokers)

    def start(self, *node_ids: int) -> Self:
        """Starts these nodes, or all that are down, and waits until the brokers see each other."""
        chosen = [self[it] for it in node_ids] or [node for node in self if not node.process]
        for node in chosen:
            node.launch()
        for node in chosen:
            node.wait_until_serving()
        wait_for("the brokers to list each other", self._brokers_know_each_other)
        return self

    def _brokers_know_each_other(self) -> bool:
        live = {node.id for node in self.live_brokers}
        return all(live <= self.listed_brokers(via) for via in live)

    def kill(self) -> None:
        for node in self:
            node.kill()

    def panics(self) -> list[str]:
        return [line for node in self for line in node.panics()]

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, failed: type[BaseException] | None, *_: object) -> None:
        self.kill()
        assert failed or not self.panics(), self.panics()

    def connect(self, via: int | None = None, *, login: Login | None = ADMIN) -> Connection:
        """A connection to that node, or to any broker that runs."""
        return (self[via] if via else self.live_brokers[0]).connect(login=login)

    def call(self, api: str, version: int, /, via: int | None = None, **fields: Any) -> Message:
        with self.connect(via) as wire:
            return wire.call(api, version, **fields)

    def metadata(self, via: int | None = None, **fields: Any) -> Message:
        """Klamm hangs up on this request while it is out of touch with the quorum."""

        def answer() -> Message | None:
            try:
                return self.call("Metadata", 12, via, **fields)
            except ConnectionResetError:
                return None

        return wait_for("an answer to Metadata", answer)

    def listed_brokers(self, via: int | None = None) -> set[int]:
        return {broker.node_id for broker in self.metadata(via, topics=[]).brokers}

    def partitions(self, via: int | None = None) -> dict[tuple[str, int], Partition]:
        """Every partition, internal ones too, as one broker knows it."""
        topics = self.metadata(via, topics=None).topics
        return {(t.name, p.partition_index): Partition.of(p) for t in topics for p in t.partitions}

    def partition(self, topic: str, index: int = 0, via: int | None = None) -> Partition:
        return self.partitions(via)[topic, index]

    def wait_for_partition(
        self, topic: str, what: str, condition: Callable[[Partition], bool], index: int = 0
    ) -> Partition:
        """Waits until every running broker gives the same state, and it meets `condition`."""

        def agreed() -> Partition | None:
            first, *rest = (self.partitions(n.id).get((topic, index)) for n in self.live_brokers)
            return first if first and condition(first) and all(it == first for it in rest) else None

        return wait_for(f"{topic}-{index} {what}", agreed)

    def leader(self, topic: str, index: int = 0) -> Broker:
        """Waits until a running broker leads the partition and serves it."""

        def serving() -> Broker | None:
            live = {node.id for node in self.live_brokers}
            state = self.wait_for_partition(topic, "to be led", lambda p: p.leader in live, index)
            assert state.leader
            with self.connect(state.leader) as wire:
                (result,) = calls.list_offsets(wire, topic, [index], calls.LATEST)
            return None if result.error_code else self[state.leader]

        return wait_for(f"the leader of {topic}-{index} to serve", serving)

    def wait_until_in_sync(self, timeout: float = 120) -> None:
        """Waits until the running brokers agree that no partition lacks a leader or a replica."""

        def is_whole() -> bool:
            first, *rest = (self.partitions(node.id) for node in self.live_brokers)
            return all(p.is_whole for p in first.values()) and all(it == first for it in rest)

        wait_for("every replica to be in sync", is_whole, timeout, interval=0.1)

    def create_topic(
        self,
        name: str,
        partitions: int | Sequence[Sequence[int]] = 1,
        configs: Mapping[str, object] | None = None,
    ) -> None:
        """Takes a count, or each partition's replicas, and waits until all are served."""
        topic: dict[str, Any] = {
            "name": name,
            "num_partitions": partitions if isinstance(partitions, int) else -1,
            "replication_factor": -1,
            "configs": [{"name": k, "value": str(v)} for k, v in (configs or {}).items()],
        }
        if not isinstance(partitions, int):
            lists = enumerate(partitions)
            topic["assignments"] = [{"partition_index": i, "broker_ids": ids} for i, ids in lists]
        calls.succeeded(self.call("CreateTopics", 5, topics=[topic], timeout_ms=30_000).topics[0])
        for index in range(partitions if isinstance(partitions, int) else len(partitions)):
            self.leader(name, index)

    def reassign(self, topic: str, index: int, replicas: Sequence[int] | None) -> int:
        """Starts a move, or with None cancels one. Returns the error code."""
        topics = [{"name": topic, "partitions": [{"partition_index": index, "replicas": replicas}]}]
        reply = self.call("AlterPartitionReassignments", 0, topics=topics, timeout_ms=30_000)
        return int(reply.error_code or reply.responses[0].partitions[0].error_code)

    def reassignments(self) -> set[tuple[str, int]]:
        """The partitions that are being moved."""
        reply = calls.succeeded(self.call("ListPartitionReassignments", 0, topics=None))
        return {(t.name, p.partition_index) for t in reply.topics for p in t.partitions}

    def elect(self, election_type: int, topic: str, indexes: Sequence[int] = (0,)) -> list[int]:
        """Returns the error codes."""
        asked = [{"topic": topic, "partitions": list(indexes)}]
        reply = self.call("ElectLeaders", 2, election_type=election_type, topic_partitions=asked)
        results = [p for t in reply.replica_election_results for p in t.partition_result]
        return [reply.error_code] if reply.error_code else [p.error_code for p in results]

    def coordinator(self, key: str, key_type: int = GROUP) -> Broker:
        """Waits until a running broker coordinates the group or the transactional id."""

        def found() -> Broker | None:
            named = self.call("FindCoordinator", 3, key=key, key_type=key_type).node_id
            return next((node for node in self.live_brokers if node.id == named), None)

        return wait_for(f"a coordinator for {key}", found)

    def quorum(self, via: int | None = None) -> Message:
        """Waits for a description of the quorum: `leader_id`, `current_voters`, `observers`."""

        def described() -> Message | None:
            topics = [{"topic_name": "__cluster_metadata", "partitions": [{"partition_index": 0}]}]
            reply = self.call("DescribeQuorum", 2, via, topics=topics)
            state = None if reply.error_code else reply.topics[0].partitions[0]
            return state if state and not state.error_code and state.leader_id >= 0 else None

        return wait_for("the quorum to have a leader", described)

    def quorum_leader(self) -> Broker:
        return self[self.quorum().leader_id]

    def voters(self) -> set[int]:
        return {voter.replica_id for voter in self.quorum().current_voters}

    def wait_for_voters(self, expected: set[int]) -> None:
        """Waits until just these nodes vote, and each has what the quorum has committed."""

        def is_met() -> bool:
            quorum = self.quorum()
            ends = {voter.replica_id: voter.log_end_offset for voter in quorum.current_voters}
            return set(ends) == expected and min(ends.values()) >= quorum.high_watermark

        wait_for(f"{expected} to be voters that are up to date", is_met)
