"""The share consumers of Java, franz-go and confluent-kafka, and Kafka's tools for share groups."""

import itertools
from collections import defaultdict

import pytest

from harness import calls, shares
from harness.admin import Admin
from harness.batches import CODECS, Record, build_batch
from harness.clients import SHARE_CLIENTS
from harness.peers import kafka_tool
from harness.processes import run
from harness.routing import RoutingConnection
from harness.security import Security, login
from harness.shares import DELIVERY_LIMIT, LOCK_MS, TYPE, Queue
from harness.transactions import Transactor
from harness.waiting import wait_for

KEY_SHARED = {TYPE: "key_shared", "klamm.key.max.in.flight": 1}


def judged(verdicts):
    return Record(verdicts.encode(), headers=[("verdicts", verdicts.encode())])


def deliveries_by_value(consumer):
    found = defaultdict(list)
    for line in consumer.records:
        found[line["value"]].append(line["delivery"])
    return found


@pytest.mark.also_on_three_nodes
@pytest.mark.parametrize("client", SHARE_CLIENTS, ids=str)
def test_a_client_accepts_releases_and_rejects(broker, wire, name, client):
    queue = Queue(wire, name, {DELIVERY_LIMIT: 3})
    queue.open_dead_letters()
    queue.write([judged(it) for it in ("accept", "release,accept", "reject", "release")])

    with client.consume(broker.address, name, name) as consumer:
        consumer.wait_for("no lag", lambda: queue.lag() == 0)
        consumer.finish()

    assert deliveries_by_value(consumer) == {
        "accept": [1],
        "release,accept": [1, 2],
        "reject": [1],
        "release": [1, 2, 3],
    }
    assert [letter.value for letter in queue.dead_letters(2)] == [b"reject", b"release"]
    assert shares.describe(wire, name).group_state == "Empty"


@pytest.mark.parametrize("client", SHARE_CLIENTS, ids=str)
def test_a_client_skips_what_is_aborted_or_held_by_another(broker, wire, sharer, name, client):
    queue = Queue(wire, name, {"share.isolation.level": "read_committed"})
    queue.write([b"held", b"free"])
    sharer().take(1)
    producer = Transactor(wire, name, is_implicit=True)
    for value in (b"aborted", b"committed"):
        assert producer.send(name, value) == 0
        producer.finish(commit=value == b"committed")
    queue.write([b"last"])

    with client.consume(broker.address, name, name) as consumer:
        consumer.wait_for("all but one", lambda: queue.lag() == 1)
        consumer.finish()

    assert deliveries_by_value(consumer) == {"free": [1], "committed": [1], "last": [1]}


def test_clients_keep_a_record_past_its_lock_by_renewing(broker, wire, stack, name):
    runs = []
    for client in (it for it in SHARE_CLIENTS if it.renews):
        queue = Queue(wire, f"{name}-{client}", {LOCK_MS: 2_000})
        consumer = stack.enter_context(client.consume(broker.address, queue.name, queue.name))
        # A JVM that is still starting could miss the first renewal.
        queue.write([b"first"])
        queue.wait_for_lag(0)
        runs.append((queue, consumer))
    for queue, _ in runs:
        queue.write([judged("renew")])
    for queue, consumer in runs:
        queue.wait_for_lag(0)
        consumer.finish()
        assert deliveries_by_value(consumer)["renew"] == [1]


class Crew:
    """One consumer of each client in one group, and waves of keyed records in every codec."""

    def __init__(self, stack, address, queue, **options):
        self.queue, self.written = queue, []
        self.consumers = [
            stack.enter_context(client.consume(address, queue.name, queue.name, **options))
            for client in SHARE_CLIENTS
        ]
        self._numbers = itertools.count()

    def pass_wave(self):
        wire, name = self.queue.wire, self.queue.name
        calls.wait_until_led(wire, name, self.queue.partitions)
        for partition, codec in itertools.product(range(self.queue.partitions), CODECS):
            values = [str(next(self._numbers)) for _ in range(20)]
            records = [Record(it.encode(), b"key-%d" % n) for n, it in enumerate(values)]
            calls.succeeded(calls.produce_raw(wire, name, build_batch(records, codec), partition))
            self.written += values
        self.queue.wait_for_lag(0)

    def work_until_each_has_had_a_share(self):
        before = [len(it.lines) for it in self.consumers]

        def each_has():
            self.pass_wave()
            return all(len(it.lines) > n for it, n in zip(self.consumers, before, strict=True))

        wait_for("each client to get records", each_has, interval=0.2)

    def finish(self):
        for consumer in self.consumers:
            consumer.finish()
        return [line for consumer in self.consumers for line in consumer.records]


@pytest.mark.also_on_three_nodes
@pytest.mark.parametrize(
    "configs",
    [
        pytest.param({}, id="shared"),
        pytest.param(KEY_SHARED, id="key_shared", marks=pytest.mark.klamm_only),
    ],
)
def test_java_franz_go_and_confluent_share_a_topic_through_a_kill(start_broker, stack, configs):
    broker = start_broker(shares.BRISK)
    queue = Queue(stack.enter_context(broker.connect()), "jobs", configs, partitions=3)
    crew = Crew(stack, broker.address, queue)
    crew.work_until_each_has_had_a_share()
    done = len(crew.written)

    broker.restart(kill=True)
    queue.wire = stack.enter_context(broker.connect())
    crew.work_until_each_has_had_a_share()

    lines = crew.finish()
    assert {line["value"] for line in lines} == set(crew.written)
    # A client may open a new session more than once after a kill, and so get later records twice.
    earlier = [line["value"] for line in lines if int(line["value"]) < done]
    assert sorted(earlier) == sorted(crew.written[:done])
    assert all(line["key"] == f"key-{int(line['value']) % 20}" for line in lines)


@pytest.mark.klamm_only
def test_all_three_work_inside_a_namespace_of_a_cluster_that_loses_a_node(start_cluster, stack):
    cluster = start_cluster(shares.BRISK | {"min.insync.replicas": 2}, security=Security())
    queues = {}
    for namespace in ("acme/orders", "acme/billing"):
        Admin(cluster[1]).create_namespace(namespace)
        wire = stack.enter_context(RoutingConnection(cluster, login(f"{namespace}/admin")))
        queues[namespace] = Queue(wire, "jobs", partitions=3)
        queues[namespace].open_dead_letters()
    ours, namesake = queues.values()
    namesake.write([b"another's"])
    who = login("acme/orders/admin")
    crew = Crew(stack, cluster.address, ours, user=who.user, password=who.password)
    crew.work_until_each_has_had_a_share()

    # The raw connections go to the first node.
    coordinator = ours.wire.call("FindCoordinator", 3, key="jobs").node_id
    cluster[victim := 2 if coordinator == 1 else coordinator].kill()
    wait_for("a failover", lambda: victim not in cluster.listed_brokers(1))
    crew.work_until_each_has_had_a_share()
    for partition in range(3):
        ours.write([judged("reject")], partition=partition)

    assert {letter.value for letter in ours.dead_letters(3)} == {b"reject"}
    assert {line["value"] for line in crew.finish()} == {*crew.written, "reject"}
    namesake.wait_for_lag(1)
    assert calls.read_records(namesake.wire, "dlq.jobs") == []


def test_kafkas_tools_consume_describe_reset_and_delete(broker, wire, name):
    def tool(*arguments):
        return run(kafka_tool(*arguments, "--bootstrap-server", broker.address)).stdout

    def row(*arguments):
        lines = tool("share-groups", *arguments).splitlines()
        (found,) = [line.split() for line in lines if line.split()[:1] == [name]]
        return found[1:]

    queue = Queue(wire, name)
    queue.write([b"a", b"b", b"c"])
    consume = ["--topic", name, "--group", name, "--max-messages", 3]
    assert tool("console-share-consumer", *consume).split() == ["a", "b", "c"]
    assert queue.lag() == 0
    assert row("--list", "--state") == ["Empty"]

    reset = ["--reset-offsets", "--group", name, "--topic", name, "--to-earliest", "--execute"]
    assert row(*reset) == [name, "0", "0"]
    assert row("--describe", "--group", name) == [name, "0", "0", "3"]

    shares.join(wire, name, "m", name)
    assert row("--describe", "--group", name, "--members")[:3] == ["m", "/127.0.0.1", "wire"]
    shares.heartbeat(wire, name, "m", -1)

    assert row("--delete-offsets", "--group", name, "--topic", name) == ["Successful"]
    assert shares.cursors(wire, name) == {}
    assert "successful" in tool("share-groups", "--delete", "--group", name)
    assert shares.describe(wire, name).error_code
