"""Clusters that all take writes, and copy each other's."""

import time
from collections import Counter
from contextlib import ExitStack
from itertools import permutations

import pytest

from harness import calls
from harness.admin import Admin
from harness.batches import CODECS, Record, build_batch, parse_records
from harness.broker import Broker
from harness.commands import Klamm
from harness.relay import Relay
from harness.transactions import Transactor
from harness.waiting import wait_for
from links import steps
from links.link import Link
from links.steps import DESTINATION, values, wait_for_end, write
from links.traffic import Writer

pytestmark = pytest.mark.klamm_only

ORIGIN = "klamm-origin"


def set_clusters(node, addresses, *options, namespace="public/default"):
    named = [word for it in addresses.items() for word in ("--cluster", "=".join(it))]
    Klamm(node)("namespace", "set-clusters", namespace, *named, *options)


def merge_links(node, namespace="public/default"):
    listed = Klamm(node).json("link", "list", "--namespace", namespace)
    return {it["name"]: it["source"] for it in listed if it["mode"] == "merge"}


@pytest.fixture
def east(start_broker):
    return start_broker(DESTINATION)


@pytest.fixture
def west(start_broker):
    return start_broker(DESTINATION)


def join(east, west, *options, **where):
    for node in (east, west):
        set_clusters(node, {"east": east.address, "west": west.address}, *options, **where)


def witness_merging(east, west, topic="witness"):
    """Returns once a new topic, and a record each way, have crossed."""
    steps.create(east, topic)
    write(east, topic, b"there")
    wait_for_end(west, topic, 1)
    write(west, topic, b"back")
    wait_for_end(east, topic, 2)


def origin_of(record, own_name):
    (origin,) = [value.decode() for key, value in record.headers if key == ORIGIN] or [own_name]
    return origin


def by_origin(node, own_name, partition):
    found = {}
    for record in steps.records(node, "orders", partition):
        found.setdefault(origin_of(record, own_name), []).append(record.value)
    return found


class Tally:
    """Counts partition 0's records by origin, and reads each only once."""

    def __init__(self, node, name):
        self.node, self.name, self.counts = node, name, Counter()

    def count(self, origin):
        with self.node.connect() as wire:
            fetched = calls.fetch(wire, "orders", self.counts.total()).records
        self.counts.update(origin_of(it, self.name) for it in parse_records(fetched or b""))
        return self.counts[origin]


def test_three_clusters_hold_the_same_records_after_a_partition_and_kills(tmp_path):
    nodes = {it: Broker("klamm", tmp_path / it, DESTINATION) for it in ("east", "west", "north")}
    with ExitStack() as stack:
        relays = {
            (puller, origin): stack.enter_context(Relay(nodes[origin], puller.upper()))
            for puller, origin in permutations(nodes, 2)
        }
        for node in nodes.values():
            stack.enter_context(node)
        steps.create(nodes["east"], "orders", 2)
        for name, node in nodes.items():
            others = {
                origin: it.address for (puller, origin), it in relays.items() if puller == name
            }
            set_clusters(node, others | {name: node.address})
            steps.served_end(node, "orders", 1)
        writers = {
            name: stack.enter_context(Writer(node.address, "orders", 2, label=name))
            for name, node in nodes.items()
        }

        tallies = {name: Tally(node, name) for name, node in nodes.items()}

        def count(puller, origin):
            return tallies[puller].count(origin)

        def wait_for_flow(pairs):
            for pair, before in [(pair, count(*pair)) for pair in pairs]:
                wait_for(f"a copy for {pair}", lambda p=pair, b=before: count(*p) > b, 30)

        wait_for_flow(relays)
        for origin in ("east", "west"):
            relays["north", origin].cut()
            relays[origin, "north"].black_hole()
        wait_for_flow([("east", "west"), ("west", "east")])
        nodes["west"].restart(kill=True)
        wait_for_flow([("east", "west"), ("west", "east")])
        assert count("east", "north") < count("north", "north")
        assert count("north", "east") < count("west", "east")

        for relay in relays.values():
            relay.heal()
            relay.delay(0.02)
        for victim in ("north", "east"):
            wait_for_flow([(victim, "west")])
            nodes[victim].restart(kill=True)
        for writer in writers.values():
            writer.finish()

        # Whatever would loop is in its log before these, and so is copied before them.
        for last in (b"last but one", b"last"):
            for partition in (0, 1):
                for name, node in nodes.items():
                    write(node, "orders", last, partition=partition)
                    writers[name].written[partition].append(last)
            for partition in (0, 1):
                expected = {name: it.written[partition] for name, it in writers.items()}
                for name, node in nodes.items():
                    wait_for_end(node, "orders", sum(map(len, expected.values())), partition)
                    assert by_origin(node, name, partition) == expected, (name, partition)


def test_a_record_keeps_all_but_its_offset_and_gains_its_origin(east, west):
    now = int(time.time() * 1000)
    shapes = [
        Record(b"value", b"key", [("twice", b"1"), ("twice", None)], now),
        Record(None, b"tombstone", timestamp=now - 1_000),
    ]
    for node in (east, west):
        steps.create(node, "orders", 2)
    write(west, "orders", b"ours", partition=1)
    with east.connect() as wire:
        for codec in CODECS:
            calls.succeeded(calls.produce_raw(wire, "orders", build_batch(shapes, codec), 1))
    steps.commit(east, "billing", {1: 1})

    join(east, west)

    wait_for_end(west, "orders", 11, 1)
    assert steps.records(west, "orders", 1)[1:] == [
        Record(it.value, it.key, [*it.headers, (ORIGIN, b"east")], it.timestamp, offset)
        for offset, it in enumerate(shapes * len(CODECS), 1)
    ]
    witness_merging(east, west)
    assert steps.committed(west, "billing") == {}
    Link(west, "east").wait_for_topic("orders", state="copying", lagRecords=0)


@pytest.mark.parametrize("codec", ["none", "zstd"])
def test_the_origin_header_is_removed_from_what_clients_produce(east, west, codec):
    steps.create(east, "orders")
    join(east, west)
    derived = Record(b"derived", b"key", [("a", b"1"), (ORIGIN, b"west"), ("b", b"2")])
    stamp = {"producer_id": 5, "producer_epoch": 0, "base_sequence": 0}
    batch = build_batch([Record(b"plain"), derived], codec, **stamp)

    with east.connect() as wire:
        for _ in range(2):
            assert calls.succeeded(calls.produce_raw(wire, "orders", batch)).base_offset == 0

    assert [it.headers for it in steps.records(east, "orders")] == [[], [("a", b"1"), ("b", b"2")]]
    wait_for_end(west, "orders", 2)
    assert by_origin(west, "west", 0) == {"east": [b"plain", b"derived"]}


def test_only_committed_records_cross_and_as_plain_ones(east, west):
    steps.create(east, "orders")
    join(east, west)
    with east.connect() as wire:
        kept, dropped = (Transactor(wire, name, is_implicit=True) for name in ("kept", "dropped"))
        assert dropped.send("orders", b"aborted") == kept.send("orders", b"committed") == 0
        write(east, "orders", b"plain")
        witness_merging(east, west)
        assert values(west, "orders") == []

        kept.finish(commit=True)
        assert dropped.send("orders", b"aborted") == 0
        dropped.finish(commit=False)
        assert dropped.send("orders", b"next") == 0
        dropped.finish(commit=True)

    wait_for_end(west, "orders", 3)
    assert steps.committed_values(west) == [b"committed", b"plain", b"next"]
    Link(west, "east").wait_for_topic("orders", lagRecords=0)


def test_the_position_outlives_the_records_that_carried_it(east, west):
    steps.create(east, "orders")
    write(east, "orders", b"a", b"b")
    join(east, west)
    wait_for_end(west, "orders", 2)
    steps.trim(west, "orders", 2)

    for kill in (False, True):
        west.restart(kill=kill)
    write(east, "orders", b"c")

    wait_for("the next record", lambda: b"c" in values(west, "orders"), 30)
    assert values(west, "orders") == [b"c"]


def test_topics_appear_and_grow_everywhere_but_internal_ones_stay(east, west):
    own = ["__own", "app-store-changelog", "app-x-repartition", "app-subscription-response-topic"]
    for topic in (*own, "excluded"):
        steps.create(east, topic)
    steps.create(east, "orders", 2, {"retention.bytes": 7_000_000})
    steps.create(west, "refunds")
    join(east, west, "--exclude", "excluded")

    witness_merging(east, west)
    assert steps.topics(west) == {"orders": 2, "refunds": 1, "witness": 1}
    assert steps.settings(west, "orders")["retention.bytes"] == "7000000"

    assert steps.grow(west, "orders", 3) == 0
    write(west, "orders", b"third", partition=2)
    wait_for_end(east, "orders", 1, partition=2)

    write(west, "refunds", b"a")
    wait_for_end(east, "refunds", 1)
    steps.delete(east, "refunds")
    wait_for("the topic to come back", lambda: "refunds" in steps.topics(east))
    wait_for_end(east, "refunds", 1)


def test_a_link_goes_on_from_where_its_source_was_cut_back(source, destination):
    steps.create(source, "orders")
    write(source, "orders", b"first")
    backup = steps.back_up(source)
    write(source, "orders", b"lost", b"lost")
    link = Link(destination).create(source.address, "orders", "--mode", "merge")
    wait_for_end(destination, "orders", 3)

    steps.restore(source, backup)

    link.wait_for_warning("orders", "truncated")
    write(source, "orders", b"next")
    wait_for_end(destination, "orders", 4)
    destination.restart(kill=True)
    write(source, "orders", b"last")
    wait_for_end(destination, "orders", 5)
    assert values(destination, "orders") == [b"first", b"lost", b"lost", b"next", b"last"]


def test_a_merging_cluster_of_three_nodes_loses_its_leader(source, start_cluster):
    destination = start_cluster(DESTINATION | {"broker.session.timeout.ms": 1_000})
    steps.create(source, "orders")
    Link(destination[1]).create(source.address, "orders", "--mode", "merge")

    with Writer(source.address, "orders") as writer:
        steps.wait_for_growth(destination, "orders")
        destination.leader("orders").kill()
        steps.wait_for_growth(destination, "orders")

    wait_for_end(destination, "orders", len(writer.written[0]))
    assert values(destination, "orders") == writer.written[0]


def test_set_clusters_leaves_one_link_to_each_other_cluster(east, west, source):
    space = "acme/orders"
    both = {"east": east.address, "west": west.address}
    Admin(east).create_namespace(space)
    naming = ["--cluster", f"east={east.address}", "--cluster", f"west={west.address}"]
    assert space in Klamm(east).error("namespace", "set-clusters", space, *naming)
    for node in (west, source):
        Admin(node).create_namespace(space)
    Link(east, "standby", space).warning("create", "--source", source.address, "--topics", "none")

    set_clusters(east, both | {"north": source.address}, namespace=space)
    assert merge_links(east, space) == {"west": [west.address], "north": [source.address]}

    steps.create(west, "outside")
    Klamm(west)("produce", f"persistent://{space}/paid", stdin="once\n")
    for _ in range(2):
        join(east, west, namespace=space)
        Link(east, "west", space).wait_for_topic("paid", lagRecords=0, progress=1)
    assert merge_links(east, space) == {"west": [west.address]}
    assert merge_links(west, space) == {"east": [east.address]}
    assert list(Link(east, "west", space).topics()) == ["paid"]

    set_clusters(east, {}, "--none", namespace=space)
    assert [it["name"] for it in Klamm(east).json("link", "list", "--namespace", space)] == [
        "standby"
    ]
    assert (
        Klamm(east)("consume", f"persistent://{space}/paid", "--from-beginning", "-e") == "once\n"
    )


def test_a_cluster_that_is_named_again_repeats_nothing(east, west):
    steps.create(east, "orders")
    write(east, "orders", b"a")
    join(east, west)
    wait_for_end(west, "orders", 1)

    set_clusters(west, {}, "--none")
    write(east, "orders", b"b")
    join(east, west)

    wait_for("the next record", lambda: b"b" in values(west, "orders"), 30)
    assert values(west, "orders") == [b"a", b"b"]
