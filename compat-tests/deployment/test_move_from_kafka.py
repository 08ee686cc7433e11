"""The commands of `docs/move-from-kafka.md`, run as they stand against Kafka and Klamm."""

import os
import re
import shutil
from dataclasses import replace

import pytest
from confluent_kafka import Consumer

from harness import access, calls, pages
from harness.admin import Admin
from harness.batches import Record, build_batch
from harness.broker import Broker
from harness.certificates import Authority
from harness.commands import Klamm
from harness.peers import REPOSITORY, klamm_binary
from harness.security import AUTHORIZER, Security, login
from harness.waiting import wait_for

pytestmark = pytest.mark.klamm_only

PAGE = (REPOSITORY / "docs/move-from-kafka.md").read_text()
TOPICS = ("orders", "payments")
POLICY_VIOLATION = 44
ANYONE_ADMINISTERS = {"authorizer.class.name": AUTHORIZER, "super.users": "User:ANONYMOUS"}


(_, ADDRESSES), *STEPS = pages.blocks(PAGE, "sh")
# The ways through the page, each in the page's order.
AT_ONCE = [
    "See what is in use",
    "Create the link",
    "Watch it catch up",
    "Bring over what does not follow",
    "Stop the clients",
    "Promote",
    "Start the clients",
    "Delete the link",
    "Going back",
]
BY_TOPIC = ["With TLS and a login", "Watch it catch up", "Topic by topic"]
CALLED_OFF = ["Create the link", "Calling it off"]


class Operator:
    """Follows one way through the page, a block at a time."""

    def __init__(self, way, kafka, klamm, folder):
        self.left, self.folder = [step for step in STEPS if step[0] in way], folder
        addresses = {
            "KAFKA": kafka.address,
            "KAFKA_TLS": f"{kafka.host}:{kafka.ports['SECURE']}",
            "KLAMM": klamm.address,
            "KLAMM_HTTP": f"http://{klamm.host}:{klamm.http_port}",
        }
        self.first_block = pages.with_values(ADDRESSES, addresses)
        (folder / "klamm").symlink_to(klamm_binary())

    def follow(self, heading):
        """The output of the next block, whose commands must all succeed without a warning."""
        next_heading, block = self.left.pop(0)
        assert heading == next_heading
        return pages.run_in(self.folder, self.first_block + block)


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def shared_kafka(authority, tmp_path_factory):
    security = Security([], "PLAINTEXT", "PLAINTEXT", {"SECURE": "SASL_SSL"})
    settings = ANYONE_ADMINISTERS | authority.settings(authority.issue("broker"))
    with Broker("kafka", tmp_path_factory.mktemp("kafka"), settings, security=security) as node:
        with node.connect() as wire:
            for topic in TOPICS:
                calls.create_topic(wire, topic, 2)
            copier = replace(login("copier", "SCRAM-SHA-512"), password="change-me")
            for user in (copier, login("shop", "SCRAM-SHA-512")):
                access.create_user(wire, user)
            access.grant(wire, [access.acl("shop", "Read", "Topic", "orders")])
        yield node


@pytest.fixture
def kafka(shared_kafka):
    """The group has read all that earlier tests have left."""
    with shared_kafka.connect() as wire:
        for topic in TOPICS:
            calls.commit_offsets(wire, "billing", topic, ends(shared_kafka, topic))
    return shared_kafka


@pytest.fixture
def klamm(start_broker):
    return start_broker(ANYONE_ADMINISTERS | {"klamm.link.secret": "known to every broker"})


def ends(node, topic):
    with node.connect() as wire:
        found = calls.list_offsets(wire, topic, [0, 1], calls.LATEST)
    return {it.partition_index: it.offset for it in found}


def write(node, topics=TOPICS):
    """Three records to each partition. Returns each as topic, partition, offset and value."""
    written = []
    with node.connect() as wire:
        for topic in topics:
            for partition in (0, 1):
                values = [os.urandom(8) for _ in range(3)]
                records = [Record(value, b"key", [("trace", value)]) for value in values]
                base = calls.produce(wire, topic, records, partition)
                written += [(topic, partition, base + n, it) for n, it in enumerate(values)]
    return written


def refusal(node, topic):
    with node.connect() as wire:
        return calls.produce_raw(wire, topic, build_batch([b"early"])).error_code


def contents(node, topics=TOPICS):
    with node.connect() as wire:
        return [calls.read_records(wire, topic, index) for topic in topics for index in (0, 1)]


def groups(node):
    with node.connect() as wire:
        return {group.group_id for group in wire.call("ListGroups", 3).groups}


def link_status(klamm):
    return Admin(klamm)("GET", "namespaces/public/default/links/old")


def wait_until_copied(kafka, klamm, topics=TOPICS):
    def is_copied():
        states = {it["topic"]: it["state"] for it in link_status(klamm)["topicStatus"]}
        return all(
            states.get(it) == "copying" and ends(klamm, it) == ends(kafka, it) for it in topics
        )

    wait_for("the link to catch up", is_copied)
    assert contents(klamm, topics) == contents(kafka, topics)


class Billing:
    """The application's consumer. Without its group's offsets it would fail, not start over."""

    def __init__(self, node, topics=TOPICS):
        settings = {"bootstrap.servers": node.address, "group.id": "billing", "client.id": "till"}
        self.consumer = Consumer(settings | {"auto.offset.reset": "error", "fetch.wait.max.ms": 20})
        self.consumer.subscribe(list(topics))

    def read(self, count):
        messages = self.consumer.consume(count, 30)
        assert [it.error() for it in messages if it.error()] == []
        return sorted((it.topic(), it.partition(), it.offset(), it.value()) for it in messages)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.consumer.close()


def test_every_block_of_the_page_is_on_a_way_that_is_tested():
    assert len(STEPS) + 1 == PAGE.count("```sh")
    assert {heading for heading, _ in STEPS} == {*AT_ONCE, *BY_TOPIC, *CALLED_OFF}


def test_a_group_goes_on_at_the_next_record_on_klamm_and_then_back_on_kafka(kafka, klamm, tmp_path):
    operator = Operator(AT_ONCE, kafka, klamm, tmp_path)
    (tmp_path / "password.txt").write_text("shop-secret\n")

    with Billing(kafka) as billing:
        assert write(kafka) == billing.read(12)
        shown = operator.follow("See what is in use")
        assert all(word in shown for word in (*TOPICS, "billing", "till", kafka.host))

        operator.follow("Create the link")
        wait_until_copied(kafka, klamm)
        assert re.search(r"orders .*copying", operator.follow("Watch it catch up"))
        assert refusal(klamm, "orders") == POLICY_VIOLATION

        assert Klamm(klamm).json("user", "list") == Klamm(klamm).json("acl", "list") == []
        shown = operator.follow("Bring over what does not follow")
        assert "copier" in shown
        assert "shop" in Klamm(klamm)("user", "list") and "billing" in Klamm(klamm)("acl", "list")

        last = write(kafka)
        read = billing.read(5)
    assert "Empty" in operator.follow("Stop the clients")

    operator.follow("Promote")
    assert contents(klamm) == contents(kafka)

    new = write(klamm)
    assert [it[2] for it in new[::3]] == [end for it in TOPICS for end in ends(kafka, it).values()]
    with Billing(klamm) as billing:
        assert billing.read(7 + 12) == sorted({*last, *new} - {*read})
        shown = operator.follow("Start the clients")
        assert re.search(r"till .*confluent-kafka-python", shown) and "Stable" in shown

    moved = contents(klamm)
    operator.follow("Delete the link")
    assert Admin(klamm)("GET", "namespaces/public/default/links") == []
    assert contents(klamm) == moved
    wait_for("the link's group to go", lambda: groups(kafka) == {"billing"})

    operator.follow("Going back")
    with Billing(kafka) as billing:
        assert write(kafka) == billing.read(12)
    assert operator.left == []


def test_over_tls_one_topic_moves_while_the_other_is_still_copied(
    kafka, klamm, authority, tmp_path
):
    operator = Operator(BY_TOPIC, kafka, klamm, tmp_path)
    ((_, properties),) = pages.blocks(PAGE, "properties")
    (tmp_path / "source.properties").write_text(properties)
    shutil.copy(authority.certificate, tmp_path / "authority.pem")
    write(kafka)

    operator.follow("With TLS and a login")
    wait_until_copied(kafka, klamm)
    assert operator.follow("Watch it catch up").count("copying") == 2
    assert link_status(klamm)["protocol"] == "SASL_SSL"

    with Billing(kafka, ["orders"]) as billing:
        billing.read(6)
    unread = write(kafka, ["orders"])
    operator.follow("Topic by topic")

    new = write(klamm, ["orders"])
    with Billing(klamm, ["orders"]) as billing:
        assert billing.read(12) == sorted(unread + new)
    write(kafka, ["payments"])
    wait_until_copied(kafka, klamm, ["payments"])
    assert refusal(klamm, "payments") == POLICY_VIOLATION
    assert Admin(klamm).request("DELETE", "namespaces/public/default/links/old")[0] == 409
    assert operator.left == []

    Admin(klamm)("POST", "namespaces/public/default/links/old/failover", {})
    wait_for("the link's group to go", lambda: groups(kafka) == {"billing"})


def test_calling_it_off_leaves_kafka_as_it_was_and_klamm_without_the_topics(kafka, klamm, tmp_path):
    operator = Operator(CALLED_OFF, kafka, klamm, tmp_path)
    unread = write(kafka)
    before, others = contents(kafka), groups(kafka)
    operator.follow("Create the link")
    wait_until_copied(kafka, klamm)
    wait_for("the link's group", lambda: groups(kafka) > others)

    operator.follow("Calling it off")

    assert Klamm(klamm).json("topic", "list") == []
    wait_for("the link's group to go", lambda: groups(kafka) == others)
    assert contents(kafka) == before
    with Billing(kafka) as billing:
        assert billing.read(12) == unread
    assert operator.left == []
