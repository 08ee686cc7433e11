"""ACLs as a user meets them: Kafka's tools set them, and a real client feels them."""

import shlex

import pytest
from confluent_kafka import KafkaError, Producer

from harness import access, calls
from harness.access import DENY, acl
from harness.attempts import acl_filter
from harness.broker import Broker
from harness.logins import Login, LoginError
from harness.peers import kafka_tool
from harness.processes import run
from harness.security import ADMIN, Security, login
from harness.trees import OUTCOME_TOPIC
from harness.waiting import wait_for

SECURITY = Security(users=["alice", "bob", "carol"])
TOPIC_REFUSED = 29
ALL_ON_A_TOPIC = {"Read", "Write", "Create", "Delete", "Alter", "Describe"}
ALL_ON_A_TOPIC |= {"DescribeConfigs", "AlterConfigs"}


@pytest.fixture(scope="module")
def broker(broker_kind, tmp_path_factory):
    with Broker(broker_kind, tmp_path_factory.mktemp("acls"), security=SECURITY) as own:
        yield own


@pytest.fixture
def tool(broker, tmp_path):
    def call(command, who=ADMIN, status=0):
        (config := tmp_path / "client.properties").write_text(SECURITY.client_properties(who))
        name, *arguments = shlex.split(command)
        where = ["--bootstrap-server", broker.address, "--command-config", config]
        result = run(kafka_tool(name, *where, *arguments), status=status)
        return result.stdout + result.stderr

    return call


def allowed(broker, user, topic):
    with broker.connect(login=login(user)) as wire:
        ask = {"topics": [{"name": topic}], "include_topic_authorized_operations": True}
        (found,) = wire.call("Metadata", 12, allow_auto_topic_creation=False, **ask).topics
    if found.error_code == TOPIC_REFUSED:
        return set()
    bits = calls.succeeded(found).topic_authorized_operations
    return {name for name, code in access.OPERATIONS.items() if bits >> code & 1}


def write(broker, who, topic):
    """The error with which librdkafka fails, or None."""
    settings = {"bootstrap.servers": broker.address, "security.protocol": "SASL_PLAINTEXT"}
    settings |= {"sasl.mechanism": who.mechanism, "log_level": 0}
    settings |= {"sasl.username": who.user, "sasl.password": who.password}
    outcomes = []
    with Producer(settings) as producer:
        producer.produce(topic, b"x", on_delivery=lambda error, _: outcomes.append(error))
        producer.flush(30)
    (error,) = outcomes
    return error and error.code()


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ([], set()),
        ([("alice", "Read", "NAME", {})], {"Read", "Describe"}),
        ([("alice", "AlterConfigs", "NAME", {})], set()),
        ([("bob", "All", "NAME", {})], set()),
        ([("ALICE", "All", "NAME", {})], set()),
        ([("*", "Write", "NAME", {})], {"Write", "Describe"}),
        ([("alice", "All", "STEM", {})], set()),
        ([("alice", "All", "STEM", {"pattern": "prefixed"})], ALL_ON_A_TOPIC),
        ([("alice", "All", "NAME-more", {"pattern": "prefixed"})], set()),
        ([("alice", "All", "*", {"pattern": "prefixed"})], set()),
        ([("alice", "Delete", "*", {})], {"Delete", "Describe"}),
        ([("alice", "All", "NAME", {"host": "127.0.0.1"})], ALL_ON_A_TOPIC),
        ([("alice", "All", "NAME", {"host": "127.0.0.0/8"})], ALL_ON_A_TOPIC),
        ([("alice", "All", "NAME", {"host": "192.0.2.1"})], set()),
        (
            [("alice", "All", "NAME", {}), ("*", "Read", "*", {"permission": DENY})],
            ALL_ON_A_TOPIC - {"Read"},
        ),
        (
            [
                ("alice", "Read", "NAME", {}),
                ("alice", "All", "STEM", {"pattern": "prefixed", "permission": DENY}),
            ],
            set(),
        ),
        ([("admin", "All", "NAME", {"permission": DENY})], set()),
    ],
)
def test_patterns_hosts_and_denials(broker, wire, name, rules, expected):
    def spelled(pattern):
        return pattern.replace("NAME", name).replace("STEM", name[:-1])

    calls.create_topic(wire, name)
    access.grant(wire, [acl(u, op, "Topic", spelled(on), **more) for u, op, on, more in rules])
    try:
        assert allowed(broker, "alice", name) == expected
        assert allowed(broker, "admin", name) == ALL_ON_A_TOPIC
    finally:
        wire.call("DeleteAcls", 3, filters=[acl_filter(None)])
        wait_for("the ACLs to go", lambda: not access.list_acls(wire))


def test_kafka_acls_grants_lists_and_revokes(broker, wire, tool, name):
    calls.create_topic(wire, name)
    rule = f"--allow-principal User:carol --producer --topic {name}"
    assert write(broker, login("carol"), name) == KafkaError.TOPIC_AUTHORIZATION_FAILED

    tool(f"acls --add {rule}")
    listed = tool(f"acls --list --topic {name}")
    assert "(principal=User:carol, host=*, operation=WRITE, permissionType=ALLOW)" in listed
    assert write(broker, login("carol"), name) is None
    assert "ClusterAuthorizationException" in tool("acls --list", login("carol"), status=1)

    with broker.connect(login=login("carol")) as connected:
        tool(f"acls --remove --force {rule}")
        wait_for("the refusal", lambda: calls.describe_topic(connected, name).error_code)
    assert len(calls.read_records(wire, name)) == 1


def test_kafka_configs_manages_users_and_their_quotas(broker, wire, tool, name):
    dave = Login("dave", "correct horse", "SCRAM-SHA-512")
    calls.create_topic(wire, name)
    access.grant(wire, [acl("dave", "Write", "Topic", name)])
    about = "configs --entity-type users --entity-name dave"

    tool(f"{about} --alter --add-config 'SCRAM-SHA-512=[iterations=8192,password=correct horse]'")
    tool(f"{about} --alter --add-config producer_byte_rate=1000000")
    described = tool(f"{about} --describe")
    assert "SCRAM-SHA-512=iterations=8192" in described and "horse" not in described
    assert "producer_byte_rate=1000000.0" in described
    assert write(broker, dave, name) is None

    def is_refused():
        try:
            broker.connect(login=dave).close()
        except LoginError:
            return True

    tool(f"{about} --alter --delete-config SCRAM-SHA-512")
    wait_for("the user to go", is_refused)


def test_without_an_acl_everyone_may_be_allowed(start_broker):
    broker = start_broker({"allow.everyone.if.no.acl.found": "true"}, security=SECURITY)
    with broker.connect() as wire:
        for topic in ("open", "guarded", "prefixed-too"):
            calls.create_topic(wire, topic)
        by_prefix = acl("bob", "Read", "Topic", "prefixed", pattern="prefixed")
        access.grant(wire, [acl("bob", "Read", "Topic", "guarded"), by_prefix])

    assert allowed(broker, "alice", "open") == ALL_ON_A_TOPIC
    assert allowed(broker, "alice", "guarded") == allowed(broker, "alice", "prefixed-too") == set()


@pytest.mark.klamm_only
def test_naming_an_outcome_topic_takes_the_right_to_write_to_it(broker, name):
    configs = {OUTCOME_TOPIC: name}
    with broker.connect() as admin, broker.connect(login=login("carol")) as carol:
        access.grant(admin, [acl("carol", "AlterConfigs", "Group", name)])
        assert calls.alter_group(carol, name, configs).error_code == TOPIC_REFUSED
        assert calls.group_configs(admin, name)[OUTCOME_TOPIC] == ""

        access.grant(admin, [acl("carol", "Write", "Topic", name)])
        assert calls.alter_group(carol, name, configs).error_code == 0
