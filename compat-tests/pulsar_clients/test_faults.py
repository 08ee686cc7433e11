"""Both clients under steady traffic while brokers die, and between two clusters."""

import threading
from collections import Counter

import pulsar
import pytest

from cluster.steps import BRISK
from harness import calls
from harness.admin import Admin
from harness.commands import Klamm
from harness.waiting import wait_for
from links.steps import DESTINATION
from pulsar_clients.steps import TYPES, numbers, read_topic, receive, send, subscribe, values

pytestmark = pytest.mark.klamm_only

KEYS = 16
DEDUPLICATED = {"klamm.pulsar.deduplication": "true"}
FOLLOWERS = ["Exclusive", "Failover", "Shared", "Key_Shared", "reader"]


class PythonTraffic:
    """As `PulsarTraffic.java`. This client cannot tell when an acknowledgement has been stored."""

    def __init__(self, client, topic):
        self.got, self.overtaken = {kind: set() for kind in TYPES}, Counter()
        for kind in TYPES:
            for _ in range(1 if kind == "exclusive" else 2):
                subscribe(
                    client, topic, f"python-{kind}", kind, message_listener=self.listener(kind)
                )
        options = {"send_timeout_millis": 0, "block_if_queue_full": True, "batching_enabled": True}
        self.producer = client.create_producer(topic, **options)
        self.sent, self.results, self.stop = 0, [], threading.Event()
        self.writer = threading.Thread(target=self.write, daemon=True)
        self.writer.start()

    def listener(self, kind):
        def note(consumer, message):
            number = int(message.data())
            self.overtaken[kind] += number >= KEYS and number - KEYS not in self.got[kind]
            self.got[kind].add(number)
            consumer.acknowledge(message)

        return note

    def write(self):
        while not self.stop.wait(0.005):
            value, key = str(self.sent).encode(), f"k{self.sent % KEYS}"
            self.producer.send_async(
                value, lambda it, _: self.results.append(it), partition_key=key
            )
            self.sent += 1

    def await_all(self, count):
        wanted = set(range(count))
        wait_for(f"{count} messages", lambda: all(wanted <= it for it in self.got.values()))

    def finish(self):
        self.stop.set()
        self.writer.join()
        wait_for("every receipt", lambda: len(self.results) == self.sent)
        self.await_all(self.sent)
        assert set(self.results) == {pulsar.Result.Ok}
        assert not any(count for kind, count in self.overtaken.items() if kind != "shared")


class Traffic:
    """Java's goes to the topic `java`, and Python's to `python`."""

    def __init__(self, java, client, url):
        self.java = lambda scene: java(scene, url, "java")
        self.java("beginTraffic")
        self.python = PythonTraffic(client, "python")
        self.await_progress()

    def await_progress(self):
        self.python.await_all(self.python.sent + 3 * KEYS)
        self.java("awaitTraffic")

    def finish(self, stored):
        """`stored` gives the values of a topic's records, as a Kafka client finds them."""
        self.python.finish()
        seen = self.java("endTraffic")
        assert seen["failed"] == 0
        for name in FOLLOWERS:
            assert (seen[name]["got"], seen[name]["undone"]) == (seen["sent"], 0), name
            assert name == "Shared" or seen[name]["overtaken"] == 0, name
        for topic, count in [("java", seen["sent"]), ("python", self.python.sent)]:
            assert stored(topic) == numbers(count), topic


def test_a_killed_broker_loses_and_doubles_nothing(start_broker, connect, java):
    node = start_broker(has_pulsar=True)
    with node.connect() as wire:
        for topic in ("java", "python"):
            calls.create_topic(wire, topic, configs=DEDUPLICATED)
    traffic = Traffic(java, connect(node.pulsar_url), node.pulsar_url)

    for kill in (True, False, True):
        node.restart(kill=kill)
        traffic.await_progress()

    with node.connect() as wire:
        traffic.finish(lambda topic: [it.value for it in calls.read_records(wire, topic)])


def test_clients_follow_the_leader_through_failovers(start_cluster, connect, java):
    cluster = start_cluster(BRISK, has_pulsar=True)
    for topic in ("java", "python"):
        cluster.create_topic(topic, [[2, 3, 1]], DEDUPLICATED)
    url = "pulsar://" + ",".join(f"{node.host}:{node.pulsar_port}" for node in cluster)
    client = connect(url)
    traffic = Traffic(java, client, url)
    assert [node.id for node in cluster if node.metrics()["klamm_pulsar_producers"]] == [2]

    cluster[2].kill()
    traffic.await_progress()
    cluster.start().wait_until_in_sync()
    cluster.leader("java").restart()
    traffic.await_progress()
    cluster.wait_until_in_sync()
    # A leader that is only paused keeps its connections, and has to dismiss its clients itself.
    (paused := cluster.leader("java")).pause()
    cluster.leader("java")
    paused.resume()
    traffic.await_progress()

    def stored(topic):
        with cluster.leader(topic).connect() as wire:
            return [it.value for it in calls.read_records(wire, topic)]

    traffic.finish(stored)
    for node in cluster:
        stats = Admin(node)("GET", "persistent/public/default/python/stats")["subscriptions"]
        assert [len(stats[f"python-{kind}"]["consumers"]) for kind in TYPES] == [1, 2, 2, 2]


def test_two_clusters_replicate_a_namespace_both_ways(start_broker, connect, java):
    nodes = {name: start_broker(DESTINATION, has_pulsar=True) for name in ("east", "west")}
    named = [word for name, it in nodes.items() for word in ("--cluster", f"{name}={it.address}")]
    for node in nodes.values():
        Admin(node).create_namespace("acme/orders")
    for node in nodes.values():
        Klamm(node)("namespace", "set-clusters", "acme/orders", *named)
    east, west = nodes.values()
    topic, client = "persistent://acme/orders/paid", connect(east.pulsar_url)
    consumer = subscribe(client, topic, kind="exclusive")

    send(client, topic, [b"from the east"], partition_key="k", properties={"a": "b"})
    path = "persistent/acme/orders/paid/lastMessageId"
    wait_for("the topic to cross", lambda: Admin(west).request("GET", path)[1].get("entryId") == 0)
    java("produce", west.pulsar_url, topic, 2)

    assert values(receive(consumer, 3)) == [b"from the east", b"0", b"1"]
    seen = java("consume", west.pulsar_url, topic, "Exclusive", 3)["messages"]
    assert seen == [["from the east", "east"], ["0", None], ["1", None]]
    crossed = read_topic(connect(west.pulsar_url), topic)[0]
    assert (crossed.partition_key(), crossed.properties()) == ("k", {"a": "b"})
    assert len(read_topic(client, topic)) == 3
