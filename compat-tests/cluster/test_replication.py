"""Where records go, when they count, and who may lead. A test that takes several replicas away
keeps them on brokers 2 and up, with node 1 as the only voter."""

import json

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from cluster.steps import (
    BRISK,
    NOT_ENOUGH_REPLICAS,
    NOT_LEADER_OR_FOLLOWER,
    PATIENT,
    REQUEST_TIMED_OUT,
    attempt,
    described,
    error_of,
    on_disk,
    prefer,
    read,
    tool,
    wait_for_in_sync,
    wait_for_leader,
    write,
)
from harness import calls
from harness.batches import Record, parse_records
from harness.replicas import stored_batches
from harness.waiting import wait_for

OFFSET_OUT_OF_RANGE = 1
UNCLEAN_ELECTION = ["--election-type", "unclean", "--topic", "orders", "--partition", 0]


def eligible(cluster, topic):
    reply = cluster.call("DescribeTopicPartitions", 0, topics=[{"name": topic}])
    return set(reply.topics[0].partitions[0].eligible_leader_replicas or [])


def test_replicas_are_spread_over_racks_and_leaders_over_brokers(start_cluster):
    racks = ["east", "east", "west", "north"]
    cluster = start_cluster(BRISK, brokers=1, racks=racks)

    cluster.create_topic("orders", 24)

    partitions = cluster.partitions().values()
    assert all(sorted(racks[n - 1] for n in p.replicas) == sorted(set(racks)) for p in partitions)
    assert {p.leader for p in partitions} == {1, 2, 3, 4}
    listed = cluster.call("Metadata", 12, topics=[]).brokers
    assert {it.node_id: it.rack for it in listed} == dict(enumerate(racks, 1))


def test_a_follower_takes_over_and_the_old_leader_catches_up(start_cluster):
    cluster = start_cluster(BRISK)
    old = cluster.quorum_leader()
    cluster.create_topic("orders", [[old.id, *{1, 2, 3} - {old.id}]])
    write(cluster, "orders", b"before")
    before = cluster.partition("orders")

    old.kill()
    write(cluster, "orders", b"after")

    after = cluster.partition("orders")
    assert after.leader_epoch > before.leader_epoch and old.id not in after.in_sync
    assert read(cluster, "orders") == [b"before", b"after"]
    cluster.start().wait_until_in_sync()
    first, *others = (stored_batches(node, described(cluster, "orders")) for node in cluster)
    assert [batch.partition_leader_epoch for batch in first] == [
        before.leader_epoch,
        after.leader_epoch,
    ]
    assert others == [first, first]


def test_a_record_counts_once_every_replica_in_sync_has_it(start_cluster):
    cluster = start_cluster(PATIENT, size=1, brokers=1)
    cluster.create_topic("orders", [[1, 2]])
    write(cluster, "orders", b"copied")

    cluster[2].pause()

    assert error_of(attempt(cluster[1], "orders", b"hasty", acks=1)) == 0
    assert error_of(attempt(cluster[1], "orders", b"careful")) == REQUEST_TIMED_OUT
    assert read(cluster, "orders") == [b"copied"]
    cluster[2].resume()
    wait_for("the rest", lambda: read(cluster, "orders") == [b"copied", b"hasty", b"careful"])


def test_a_slow_follower_leaves_the_in_sync_set_which_must_stay_large_enough(start_cluster):
    cluster = start_cluster(PATIENT | {"replica.lag.time.max.ms": 2000}, size=1, brokers=2)
    cluster.create_topic("orders", [[1, 2, 3]], {"min.insync.replicas": 2})

    cluster[3].pause()
    write(cluster, "orders", b"two copies")
    wait_for_in_sync(cluster, "orders", {1, 2})
    cluster[2].pause()
    assert error_of(attempt(cluster[1], "orders", b"one copy", acks=1)) == 0
    wait_for_in_sync(cluster, "orders", {1})

    assert error_of(attempt(cluster[1], "orders", b"refused")) == NOT_ENOUGH_REPLICAS
    assert read(cluster, "orders") == [b"two copies"]
    cluster[2].resume()
    cluster[3].resume()
    cluster.wait_until_in_sync()
    write(cluster, "orders", b"three copies")
    assert read(cluster, "orders") == [b"two copies", b"one copy", b"three copies"]


def test_a_former_leader_drops_what_its_successor_lacks(start_cluster):
    cluster = start_cluster(PATIENT, size=1, brokers=2)
    cluster.create_topic("orders", [[2, 3]])
    write(cluster, "orders", b"shared")
    cluster[3].pause()
    # The fetch that the follower had open may still take the first few.
    for value in [b"doubtful"] * 100 + [b"doomed"]:
        assert error_of(attempt(cluster[2], "orders", value, acks=1)) == 0
    assert on_disk(cluster, 2, "orders")[-1] == b"doomed"

    prefer(cluster, "orders", [3, 2])
    cluster[3].resume()
    write(cluster, "orders", b"new")

    first, *middle, last = kept = read(cluster, "orders")
    assert (first, last) == (b"shared", b"new") and b"doomed" not in middle
    prefer(cluster, "orders", [2, 3])
    assert read(cluster, "orders") == kept
    asked = [{"topic": "orders", "partitions": [{"partition": 0, "leader_epoch": 0}]}]
    reply = cluster.call("OffsetForLeaderEpoch", 4, 2, replica_id=-1, topics=asked)
    assert reply.topics[0].partitions[0].end_offset == len(kept) - 1


def test_only_an_eligible_replica_leads_after_the_last_one_in_sync_dies(start_cluster):
    cluster = start_cluster(BRISK, size=1, brokers=3)
    cluster.create_topic("orders", [[2, 4, 3]], {"min.insync.replicas": 2})
    cluster[4].stop()
    write(cluster, "orders", b"not on 4")
    cluster[3].stop()
    wait_for_in_sync(cluster, "orders", {2})
    assert eligible(cluster, "orders") == {3}

    cluster[2].kill()
    wait_for_leader(cluster, "orders", None)
    cluster.start(4)
    assert cluster.partition("orders").leader is None
    cluster.start(3)

    assert cluster.leader("orders").id == 3
    wait_for("the record", lambda: read(cluster, "orders") == [b"not on 4"])


def strand(start_cluster):
    """A partition whose only good copy is on node 2, which is dead."""
    cluster = start_cluster(BRISK, size=1, brokers=2)
    cluster.create_topic("orders", [[2, 3]])
    write(cluster, "orders", b"shared")
    cluster[3].stop()
    write(cluster, "orders", b"only on 2")
    cluster[2].kill()
    wait_for_leader(cluster, "orders", None)
    return cluster


def test_an_unclean_election_happens_only_on_request(start_cluster):
    cluster = strand(start_cluster).start(3)
    assert cluster.partition("orders").leader is None

    assert "Successfully completed" in tool(cluster, "leader-election", *UNCLEAN_ELECTION)

    write(cluster, "orders", b"new")
    cluster.start().wait_until_in_sync()
    assert read(cluster, "orders") == on_disk(cluster, 2, "orders") == [b"shared", b"new"]


@pytest.mark.klamm_only  # Kafka lets the last leader lead again, with nothing.
def test_the_last_leader_does_not_lead_with_a_wiped_disk(start_cluster):
    cluster = strand(start_cluster)

    cluster[2].wipe()
    cluster.start()

    assert cluster.partition("orders").leader is None
    assert on_disk(cluster, 3, "orders") == [b"shared"]


def test_a_consumer_reads_from_the_replica_in_its_rack(start_cluster):
    selector = {
        "replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector"
    }
    cluster = start_cluster(BRISK | selector, racks=["east", "west", "north"])
    cluster.create_topic("orders", [[1, 2, 3]])
    write(cluster, "orders", b"near")

    def fetch(node, rack):
        topics = [{"topic": "orders", "partitions": [{"partition_max_bytes": 1 << 20}]}]
        reply = cluster.call("Fetch", 12, node, rack_id=rack, topics=topics)
        result = calls.succeeded(reply.responses[0].partitions[0])
        return result.preferred_read_replica, [it.value for it in parse_records(result.records)]

    assert fetch(1, "east") == fetch(1, "elsewhere") == (-1, [b"near"])
    assert fetch(1, "north") == (3, [])
    reports = []
    settings = {"bootstrap.servers": cluster.address, "group.id": "g", "client.rack": "north"}
    reporting = {"statistics.interval.ms": 50, "stats_cb": reports.append}
    with Consumer(settings | reporting) as consumer:
        consumer.assign([TopicPartition("orders", 0, OFFSET_BEGINNING)])
        assert consumer.poll(60).value() == b"near"
        reports.clear()
        wait_for("statistics", lambda: consumer.poll(0.05) or reports)
    state = json.loads(reports[-1])["topics"]["orders"]["partitions"]["0"]
    assert (state["leader"], state["broker"]) == (1, 3)


def test_a_refusal_names_the_leader_and_its_address(start_cluster):
    cluster = start_cluster(BRISK)
    cluster.create_topic("orders", [[1, 2]])
    prefer(cluster, "orders", [2, 1])
    epoch = cluster.partition("orders").leader_epoch
    topics = [{"topic_id": described(cluster, "orders").topic_id, "partitions": [{"partition": 0}]}]

    produced = attempt(cluster[1], "orders", b"astray")
    fetched = cluster.call("Fetch", 16, 3, topics=topics)

    results = produced.responses[0].partition_responses[0], fetched.responses[0].partitions[0]
    for reply, result in zip((produced, fetched), results, strict=True):
        assert result.error_code == NOT_LEADER_OR_FOLLOWER
        assert result.current_leader == {"leader_id": 2, "leader_epoch": epoch}
        hints = [(it.node_id, f"{it.host}:{it.port}") for it in reply.node_endpoints]
        assert hints == [(2, cluster[2].address)]


def test_a_follower_that_missed_a_deletion_starts_where_the_leader_does(start_cluster):
    cluster = start_cluster(BRISK, size=1, brokers=1)
    cluster.create_topic("orders", [[1, 2]])
    write(cluster, "orders", b"0")
    cluster[2].stop()
    write(cluster, "orders", b"1", b"2", b"3")
    cut = [{"name": "orders", "partitions": [{"partition_index": 0, "offset": 3}]}]
    reply = cluster.call("DeleteRecords", 2, topics=cut, timeout_ms=30_000)
    assert calls.succeeded(reply.topics[0].partitions[0]).low_watermark == 3

    cluster.start().wait_until_in_sync()
    prefer(cluster, "orders", [2, 1])

    assert read(cluster, "orders") == [b"3"]
    write(cluster, "orders", b"4")
    cut[0]["partitions"][0]["offset"] = 4
    reply = cluster.call("DeleteRecords", 2, 2, topics=cut, timeout_ms=30_000)
    calls.succeeded(reply.topics[0].partitions[0])
    cluster[2].kill()
    with cluster.leader("orders").connect() as wire:
        assert calls.fetch(wire, "orders", 3).error_code == OFFSET_OUT_OF_RANGE
    assert read(cluster, "orders") == [b"4"]


def test_a_follower_catches_up_with_a_compacted_log_and_keeps_its_offsets(start_cluster):
    cluster = start_cluster(BRISK | {"log.cleaner.backoff.ms": 50}, size=1, brokers=1)
    configs = {
        "cleanup.policy": "compact",
        "min.cleanable.dirty.ratio": 0,
        "segment.bytes": 1 << 20,
    }
    cluster.create_topic("orders", [[1, 2]], configs)
    write(cluster, "orders", Record(b"0", b"kept"))
    cluster[2].stop()
    write(cluster, "orders", *(Record(b"%d" % number, b"changing") for number in range(1, 10)))
    write(cluster, "orders", *[Record(bytes(600_000), b"filler")] * 2)

    def contents():
        with cluster.leader("orders").connect() as wire:
            records = calls.read_records(wire, "orders")
        return [(it.offset, it.value) for it in records if it.key != b"filler"]

    wait_for("compaction", lambda: contents() == [(0, b"0"), (9, b"9")])
    cluster.start().wait_until_in_sync()
    prefer(cluster, "orders", [2, 1])

    write(cluster, "orders", Record(b"12", b"late"))
    assert contents() == [(0, b"0"), (9, b"9"), (12, b"12")]


@pytest.mark.klamm_only  # Kafka's goes on acknowledging.
def test_a_broker_that_is_cut_off_from_the_quorum_stops_acknowledging(start_cluster):
    cluster = start_cluster(BRISK, size=1, brokers=1)
    cluster.create_topic("orders", [[2]])

    def answer():
        return error_of(attempt(cluster[2], "orders", b"probe", acks=1))

    cluster[1].pause()
    wait_for("a refusal", lambda: answer() == NOT_LEADER_OR_FOLLOWER)
    assert cluster[2].metrics()["klamm_quorum_in_touch"] == 0

    cluster[1].resume()
    wait_for("an acknowledgement", lambda: answer() == 0)
