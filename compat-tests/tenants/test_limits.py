"""What a namespace inherits, and the limits that it and its tenant are under."""

import itertools
import time

import pytest
from confluent_kafka import Producer

from harness import calls
from harness.admin import Admin
from harness.batches import Record, build_batch
from harness.broker import Broker
from harness.logins import LoginError
from harness.security import Security, login
from harness.transactions import Transactor, read_committed
from harness.waiting import wait_for
from retention import steps

pytestmark = pytest.mark.klamm_only

KIB = 1024
NOT_ENOUGH_REPLICAS, INVALID_COMMIT_OFFSET_SIZE, POLICY_VIOLATION = 19, 28, 44
DYNAMIC_DEFAULT = 3
_serial_numbers = itertools.count()


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    settings = {"log.retention.check.interval.ms": 50}
    with Broker(
        "klamm", tmp_path_factory.mktemp("limits"), settings, security=Security()
    ) as shared:
        yield shared


class Tenant:
    """A new tenant, with the namespaces `a` and `b`."""

    def __init__(self, broker):
        self.broker, self.admin = broker, Admin(broker)
        self.name = f"tenant{next(_serial_numbers)}"
        for namespace in "ab":
            self.admin.create_namespace(f"{self.name}/{namespace}")

    def set(self, namespace, settings):
        """With no namespace they are the tenant's."""
        holder = f"namespaces/{self.name}/{namespace}" if namespace else f"tenants/{self.name}"
        self.admin("PATCH", f"{holder}/settings", settings)

    def login(self, namespace):
        return login(f"{self.name}/{namespace}/admin")

    def connect(self, namespace, broker=None):
        return (broker or self.broker).connect(login=self.login(namespace))

    def stored(self, namespace, broker=None):
        series = f'klamm_namespace_stored_bytes{{namespace="{self.name}/{namespace}"}}'
        return (broker or self.broker).metrics().get(series)


@pytest.fixture
def tenant(broker):
    return Tenant(broker)


def write(wire, size=10 * KIB, topic="t", partition=0):
    return calls.produce_raw(wire, topic, build_batch([bytes(size)]), partition)


def fill(wire):
    """Returns how many writes were taken, and the first refusal."""
    for taken in range(1000):
        if (result := write(wire)).error_code:
            return taken, result
    pytest.fail("no write was refused")


def delete_all(wire, topic="t"):
    asked = [{"name": topic, "partitions": [{"offset": -1}]}]
    reply = wire.call("DeleteRecords", 2, topics=asked, timeout_ms=30_000)
    calls.succeeded(reply.topics[0].partitions[0])


def first_offset(wire, topic="t", partition=0):
    return calls.list_offsets(wire, topic, [partition], calls.EARLIEST)[0].offset


def test_inherited_retention_deletes_records_but_no_commit(tenant):
    with tenant.connect("a") as short, tenant.connect("b") as long:
        for wire in (short, long):
            calls.create_topic(wire, "t")
            calls.create_topic(wire, "own", configs={"retention.ms": -1})
            for topic in ("t", "own"):
                calls.produce(wire, topic, [b"record"])
            calls.commit_offsets(wire, "group", "t", {0: 1})

        tenant.set("b", {"retention.ms": -1})
        tenant.set(None, {"retention.ms": 1, "cleanup.policy": "delete"})

        wait_for("retention", lambda: first_offset(short) == 1)
        kept = [(short, "own"), (short, "__consumer_offsets"), (long, "t")]
        assert [first_offset(*it) for it in kept] == [0, 0, 0]
        asked = {"resource_type": 2, "resource_name": "t", "configuration_keys": ["retention.ms"]}
        (config,) = short.call("DescribeConfigs", 4, resources=[asked]).results[0].configs
        assert (config.value, config.config_source) == ("1", DYNAMIC_DEFAULT)


def test_refuse_fails_writes_and_lets_everything_else_pass(tenant):
    tenant.set("a", {"klamm.quota.bytes": 100 * KIB, "klamm.quota.action": "refuse"})
    with tenant.connect("a") as wire, tenant.connect("b") as sibling:
        for it in (wire, sibling):
            calls.create_topic(it, "t")
        transaction = Transactor(wire, "open", is_implicit=True)
        assert transaction.send("t", b"begun") == 0

        taken, refusal = fill(wire)

        # A write that is measured while it is being counted is counted twice for a moment.
        assert taken in (9, 10) and refusal.error_code == POLICY_VIOLATION
        assert "klamm.quota.bytes" in refusal.error_message
        assert write(sibling).error_code == 0
        transaction.finish(commit=True)
        assert len(read_committed(wire, "t")) == 1 + taken
        calls.commit_offsets(wire, "group", "t", {0: 3})
        delete_all(wire)
        wait_for("room", lambda: write(wire).error_code == 0)


def test_a_tenants_quota_binds_its_namespaces_together_and_across_a_restart(start_broker):
    tenant = Tenant(start_broker(security=Security()))
    tenant.set(None, {"klamm.quota.bytes": 100 * KIB, "klamm.quota.action": "refuse"})
    tenant.set("b", {"klamm.quota.bytes": 1000 * KIB})
    with tenant.connect("a") as first, tenant.connect("b") as second:
        for wire in (first, second):
            calls.create_topic(wire, "t")
        calls.succeeded(write(first, 101 * KIB))
        assert write(second).error_code == POLICY_VIOLATION

    tenant.broker.restart(kill=True)

    with tenant.connect("a") as first, tenant.connect("b") as second:
        assert write(second).error_code == POLICY_VIOLATION
        stored = tenant.broker.metrics()[f'klamm_tenant_stored_bytes{{tenant="{tenant.name}"}}']
        assert 101 * KIB < stored < 102 * KIB
        calls.succeeded(first.call("DeleteTopics", 5, topic_names=["t"]).responses[0])
        wait_for("room", lambda: write(second).error_code == 0)


def test_hold_makes_a_real_producer_wait_and_lose_nothing(tenant, broker):
    tenant.set("a", {"klamm.quota.bytes": 0})
    values, failures = [b"%0999d" % number for number in range(50)], []
    with tenant.connect("a") as wire:
        calls.create_topic(wire, "t")
        began = time.monotonic()
        assert write(wire).error_code == NOT_ENOUGH_REPLICAS
        assert time.monotonic() - began >= 0.5
        producer = Producer(
            {
                "bootstrap.servers": broker.address,
                "security.protocol": "SASL_PLAINTEXT",
                "sasl.mechanism": "PLAIN",
                "sasl.username": tenant.login("a").user,
                "sasl.password": tenant.login("a").password,
                "enable.idempotence": True,
                "batch.size": 5000,
                "on_delivery": lambda error, _: error and failures.append(error),
            }
        )
        for value in values:
            producer.produce("t", value)
        refusals = 'klamm_request_errors_total{api="Produce",error="NotEnoughReplicas"}'
        before = broker.metrics()[refusals]
        wait_for("the producer to be held", lambda: broker.metrics()[refusals] > before)
        assert calls.read_records(wire, "t") == []

        tenant.set("a", {"klamm.quota.bytes": None})

        assert producer.flush(60) == 0 and not failures
        assert [record.value for record in calls.read_records(wire, "t")] == values


EVICTING = {"klamm.quota.action": "evict", "max.message.bytes": 16 * KIB}


def test_evict_deletes_the_oldest_and_spares_compacted_topics(tenant, broker):
    tenant.set("a", {"klamm.quota.bytes": 320 * KIB, **EVICTING})
    with tenant.connect("a") as wire:
        calls.create_topic(wire, "table", configs={"cleanup.policy": "compact"})
        calls.create_topic(wire, "old")
        calls.create_topic(wire, "t")
        calls.produce(wire, "table", [Record(key=b"k", value=bytes(10 * KIB))])
        for topic, count in (("old", 5), ("t", 100)):
            for _ in range(count):
                calls.succeeded(write(wire, topic=topic))
            # Age is told by the millisecond.
            time.sleep(0.002)

        wait_for("eviction", lambda: tenant.stored("a") <= 320 * KIB)

        assert [first_offset(wire, topic) for topic in ("table", "old")] == [0, 5]
        assert 27 <= len(calls.read_records(wire, "t")) <= 30


def test_evict_holds_writes_when_there_is_nothing_to_evict(tenant):
    tenant.set("a", {"klamm.quota.bytes": 5 * KIB, **EVICTING})
    with tenant.connect("a") as wire:
        calls.create_topic(wire, "table", configs={"cleanup.policy": "compact"})
        batch = build_batch([Record(key=b"k", value=bytes(10 * KIB))])

        wait_for("a refusal", lambda: calls.produce_raw(wire, "table", batch).error_code)

        assert calls.produce_raw(wire, "table", batch).error_code == NOT_ENOUGH_REPLICAS
        assert first_offset(wire, "table") == 0


def test_a_quota_counts_every_replica_on_every_broker_through_a_failover(start_cluster):
    cluster = start_cluster(security=Security())
    tenant = Tenant(cluster[1])
    tenant.set("a", {"klamm.quota.bytes": 900 * KIB, **EVICTING})
    with tenant.connect("a") as wire:
        topic = {"name": "t", "num_partitions": 3, "replication_factor": 3}
        calls.succeeded(wire.call("CreateTopics", 5, topics=[topic]).topics[0])

    def on_leader(index, ask):
        def attempt():
            for node in cluster.live_brokers:
                with tenant.connect("a", node) as wire:
                    if not (result := ask(wire, index)).error_code:
                        return result
            return None

        return wait_for(f"partition {index} to be served", attempt)

    def agreed(condition):
        figures = {tenant.stored("a", node) for node in cluster.live_brokers}
        return len(figures) == 1 and condition(figures.pop())

    def starts():
        def ask(wire, index):
            return calls.list_offsets(wire, "t", [index], calls.EARLIEST)[0]

        return [on_leader(index, ask).offset for index in range(3)]

    for node in cluster:
        wait_for("the namespace", lambda node=node: tenant.stored("a", node) == 0)
    # The oldest records are on one broker, and the newest on another.
    for index, count in enumerate((10, 10, 8)):
        for _ in range(count):
            on_leader(index, lambda wire, index: write(wire, partition=index))
    wait_for(
        "all to count 28 records thrice", lambda: agreed(lambda it: 840 * KIB < it < 850 * KIB)
    )

    cluster[3].kill()
    for _ in range(12):
        on_leader(2, lambda wire, index: write(wire, partition=index))
    wait_for("eviction", lambda: starts()[0] == 10 and agreed(lambda it: it <= 900 * KIB))

    oldest, middle, newest = starts()
    assert (oldest, newest) == (10, 0) and middle <= 5


def test_a_tenants_byte_rate_is_shared_by_its_namespaces_and_no_other(tenant, broker):
    tenant.set(None, {"klamm.quota.producer.byte.rate": 100 * KIB})
    tenant.set("a", {"klamm.quota.consumer.byte.rate": 50 * KIB})
    with tenant.connect("a") as a, tenant.connect("b") as b, Tenant(broker).connect("a") as other:
        for wire in (a, b, other):
            calls.create_topic(wire, "t")
        began = time.monotonic()
        for wire in (other, a, b):
            calls.succeeded(write(wire, 100 * KIB))
        calls.fetch(b, "t")
        assert time.monotonic() - began >= 1

        ask = [{"topic": "t", "partitions": [{"partition_max_bytes": 1 << 20}]}]
        delays = [wire.call("Fetch", 12, topics=ask).throttle_time_ms for wire in (other, b, a)]
        assert delays[:2] == [0, 0] and delays[2] > 0


def test_partitions_past_the_limit_are_refused_however_they_are_asked_for(tenant):
    tenant.set("a", {"klamm.quota.partitions": 3})
    with tenant.connect("a") as wire:
        calls.create_topic(wire, "t", partitions=3)
        new = {"name": "u", "num_partitions": 1, "replication_factor": 1}
        results = [
            wire.call("CreateTopics", 5, topics=[new]).topics[0],
            wire.call(
                "CreatePartitions", 3, topics=[{"name": "t", "count": 4, "assignments": None}]
            ).results[0],
            wire.call("Metadata", 9, topics=[{"name": "u"}]).topics[0],
        ]

        assert [it.error_code for it in results] == [POLICY_VIOLATION] * 3
        assert "klamm.quota.partitions" in results[0].error_message
        calls.commit_offsets(wire, "group", "t", {0: 0})


def test_connections_past_the_limit_are_told_so_at_their_login(tenant):
    tenant.set(None, {"klamm.quota.connections": 2})
    tenant.set("a", {"klamm.quota.connections": 1})

    def once_there_is_room():
        try:
            return tenant.connect("b")
        except LoginError:
            return None

    with tenant.connect("a"):
        with pytest.raises(LoginError, match=r"namespace has 1 .*klamm\.quota\.connections"):
            tenant.connect("a")
        with tenant.connect("b"), pytest.raises(LoginError, match="tenant has 2"):
            tenant.connect("b")
        wait_for("a free seat", once_there_is_room).close()


def test_a_namespace_that_fills_the_coordinators_memory_shuts_no_other_out(start_broker):
    limits = {"klamm.groups.max.bytes": 1024 * KIB, "klamm.transactions.max.bytes": 1024 * KIB}
    tenant = Tenant(start_broker(limits | {"klamm.durability": "os"}, security=Security()))

    def commit(wire, group):
        topics = [{"name": "t", "partitions": [{"committed_offset": 1}]}]
        reply = wire.call("OffsetCommit", 8, group_id=group, topics=topics)
        return reply.topics[0].partitions[0].error_code

    def begin(wire, name):
        asked = {"transactional_id": name, "transaction_timeout_ms": 1000}
        return wire.call("InitProducerId", 4, **asked).error_code

    with tenant.connect("a") as greedy, tenant.connect("b") as modest:
        for wire in (greedy, modest):
            calls.create_topic(wire, "t")
        for use, refusal in ((commit, INVALID_COMMIT_OFFSET_SIZE), (begin, POLICY_VIOLATION)):
            codes = (use(greedy, f"{number:30000}") for number in range(100))
            assert next(filter(None, codes)) == refusal
            assert use(modest, "new") == 0


def test_a_deleted_namespace_leaves_no_connection_file_or_series_to_its_successor(tenant, broker):
    namespace = f"{tenant.name}/a"
    with tenant.connect("a") as old:
        calls.create_topic(old, "t")
        calls.produce(old, "t", [b"only in the deleted namespace"])
        calls.commit_offsets(old, "group", "t", {0: 1})
        assert Transactor(old, "open", is_implicit=True).send("t", b"begun") == 0

        def is_on_disk():
            return steps.is_on_disk(broker, b"only in the deleted", within="logs/topics")

        assert is_on_disk()
        tenant.admin("DELETE", f"namespaces/{namespace}?force=true")
        wait_for("the records to go", lambda: not is_on_disk())
        assert namespace not in broker.http("/metrics")
        tenant.admin.create_namespace(namespace)

        with pytest.raises(ConnectionError):
            old.call("Metadata", 9, topics=None)
    with tenant.connect("a") as new:
        assert new.call("Metadata", 9, topics=None).topics == []
        assert new.call("ListTransactions", 0).transaction_states == []
        calls.create_topic(new, "t")
        assert calls.committed_offsets(new, "group", "t") == {}
