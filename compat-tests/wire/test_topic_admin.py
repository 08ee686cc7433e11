"""CreateTopics, CreatePartitions and DeleteTopics."""

import uuid

import pytest

from harness import calls
from harness.waiting import wait_for

UNKNOWN_TOPIC, INVALID_TOPIC, EXISTS, INVALID_PARTITIONS, INVALID_REPLICATION = 3, 17, 36, 37, 38
INVALID_ASSIGNMENT, INVALID_CONFIG, INVALID_REQUEST, POLICY_VIOLATION, UNKNOWN_ID = (
    39,
    40,
    42,
    44,
    100,
)


def create(wire, name, version=7, validate_only=False, **fields):
    topic = {"name": name, "num_partitions": -1, "replication_factor": -1} | fields
    request = {"topics": [topic], "timeout_ms": 30_000, "validate_only": validate_only}
    (result,) = wire.call("CreateTopics", version, **request).topics
    assert result.name == topic["name"] and bool(result.error_code) == bool(result.error_message)
    return result


def placed(*partitions):
    return [{"partition_index": index, "broker_ids": brokers} for index, brokers in partitions]


def wait_for_partitions(wire, name, count):
    def has_them():
        return len(calls.describe_topic(wire, name).partitions) == count

    wait_for(f"{count} partition(s)", has_them)


@pytest.mark.parametrize("version", range(2, 8))
def test_create(wire, name, version):
    configs = [{"name": "retention.ms", "value": "604800000"}]
    result = calls.succeeded(create(wire, name, version, num_partitions=3, configs=configs))

    wait_for_partitions(wire, name, 3)
    if version >= 5:
        assert (result.num_partitions, result.replication_factor) == (3, 1)
        sources = {config.name: (config.value, config.config_source) for config in result.configs}
        assert sources["retention.ms"] == ("604800000", 1)
        assert sources["cleanup.policy"] == ("delete", 5)
    if version >= 7:
        assert result.topic_id == calls.describe_topic(wire, name).topic_id

    again = create(wire, name, version)
    assert (again.error_code, again.error_message) == (EXISTS, f"Topic '{name}' already exists.")
    assert (again.get("num_partitions", -1), again.get("configs", [])) == (-1, [])


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"num_partitions": 0}, INVALID_PARTITIONS),
        ({"num_partitions": -2}, INVALID_PARTITIONS),
        ({"num_partitions": 2**31 - 1}, POLICY_VIOLATION),
        ({"replication_factor": 0}, INVALID_REPLICATION),
        ({"replication_factor": 2}, INVALID_REPLICATION),
        ({"assignments": placed((0, [1])), "num_partitions": 1}, INVALID_REQUEST),
        ({"assignments": placed((0, [1])), "replication_factor": 1}, INVALID_REQUEST),
        ({"assignments": placed((0, [2]))}, INVALID_ASSIGNMENT),
        ({"assignments": placed((0, []))}, INVALID_ASSIGNMENT),
        ({"assignments": placed((0, [1, 1]))}, INVALID_ASSIGNMENT),
        ({"assignments": placed((1, [1]))}, INVALID_ASSIGNMENT),
        ({"assignments": placed((0, [1]), (0, [1]))}, INVALID_ASSIGNMENT),
        ({"configs": [{"name": "no.such", "value": "1"}]}, INVALID_CONFIG),
        ({"configs": [{"name": "retention.ms", "value": "soon"}]}, INVALID_CONFIG),
        ({"configs": [{"name": "retention.ms", "value": None}]}, INVALID_CONFIG),
        ({"configs": [{"name": "segment.bytes", "value": "1000"}]}, INVALID_CONFIG),
    ],
)
def test_a_refused_topic_is_not_created(wire, name, fields, code):
    assert create(wire, name, **fields).error_code == code
    assert create(wire, name, validate_only=True, **fields).error_code == code
    assert calls.succeeded(create(wire, name)).num_partitions == 1


def test_names(wire, name):
    calls.succeeded(create(wire, f"{name}.x"))
    for bad in ["", "..", "a b", "x" * 250, f"{name}_x"]:
        assert create(wire, bad).error_code == INVALID_TOPIC
    assert create(wire, "__cluster_metadata").error_code == INVALID_REQUEST


def test_validating_creates_nothing(wire, name):
    assignments = placed((1, [1]), (0, [1]))
    assert create(wire, name, validate_only=True, assignments=assignments).num_partitions == 2
    calls.succeeded(create(wire, name))


def test_a_name_that_a_request_repeats_is_refused_and_the_others_go_ahead(wire, name):
    names = [name, f"{name}-other", name]

    def codes(results):
        return {result.name: result.error_code for result in results}

    expected = {name: INVALID_REQUEST, f"{name}-other": 0}
    topics = [{"name": n, "num_partitions": 1, "replication_factor": 1} for n in names]
    assert codes(wire.call("CreateTopics", 7, topics=topics, timeout_ms=30_000).topics) == expected
    topics = [{"name": n, "count": 2, "assignments": None} for n in names]
    grown = wire.call("CreatePartitions", 3, topics=topics, timeout_ms=30_000)
    assert codes(grown.results) == expected
    deleted = wire.call("DeleteTopics", 5, topic_names=names, timeout_ms=30_000)
    assert codes(deleted.responses) == expected


@pytest.mark.parametrize("version", range(4))
def test_grow(wire, name, version):
    def grow(count, brokers=None, validate_only=False):
        assignments = brokers and [{"broker_ids": ids} for ids in brokers]
        topics = [{"name": name, "count": count, "assignments": assignments}]
        fields = {"topics": topics, "timeout_ms": 30_000, "validate_only": validate_only}
        return wire.call("CreatePartitions", version, **fields).results[0].error_code

    assert grow(2) == UNKNOWN_TOPIC
    calls.create_topic(wire, name, 2)
    assert [grow(2), grow(1), grow(-1)] == [INVALID_PARTITIONS] * 3
    assert [grow(4, [[1]]), grow(3, [[2]]), grow(3, [[1, 1]])] == [INVALID_ASSIGNMENT] * 3
    assert [grow(9, validate_only=True), grow(3), grow(5, [[1], [1]])] == [0] * 3

    wait_for_partitions(wire, name, 5)
    calls.wait_until_led(wire, name, 5)
    assert calls.produce(wire, name, [b"new"], partition=4) == 0


@pytest.mark.parametrize("version", range(1, 7))
def test_delete(wire, name, version):
    def delete():
        fields = {"topic_names": [name], "topics": [{"name": name}], "timeout_ms": 30_000}
        (result,) = wire.call("DeleteTopics", version, **fields).responses
        assert result.name == name
        return result

    calls.create_topic(wire, name)
    calls.produce(wire, name, [b"old"])
    first_id = calls.describe_topic(wire, name).topic_id

    assert calls.succeeded(delete()).get("topic_id", first_id) == first_id
    assert delete().error_code == UNKNOWN_TOPIC

    second_id = calls.succeeded(create(wire, name)).topic_id
    wait_for("the new topic", lambda: calls.describe_topic(wire, name).topic_id == second_id)
    calls.wait_until_led(wire, name)
    assert second_id != first_id and calls.read_records(wire, name) == []


def test_delete_by_id(wire, name):
    def delete(*topics):
        results = wire.call("DeleteTopics", 6, topics=list(topics), timeout_ms=30_000).responses
        return [(result.error_code, result.name, result.topic_id) for result in results]

    topic_id = create(wire, name).topic_id
    by_id = {"name": None, "topic_id": topic_id}
    assert delete({"name": None}) == [(INVALID_REQUEST, None, uuid.UUID(int=0))]
    assert delete(by_id | {"name": name}) == [(INVALID_REQUEST, name, topic_id)]
    assert delete(by_id, {"name": name}) == [(INVALID_REQUEST, name, topic_id)]
    assert delete(by_id) == [(0, name, topic_id)]
    assert delete(by_id) == [(UNKNOWN_ID, None, topic_id)]


def test_topics_outlive_a_kill_and_follow_the_brokers_settings(start_broker):
    broker = start_broker({"num.partitions": 4})
    with broker.connect() as wire:
        kept = calls.succeeded(create(wire, "kept")).topic_id
        create(wire, "gone")
        wire.call("DeleteTopics", 5, topic_names=["gone"], timeout_ms=30_000)

    broker.settings["delete.topic.enable"] = "false"
    broker.restart(kill=True)

    with broker.connect() as wire:
        for version, code in [(2, INVALID_REQUEST), (3, 73)]:
            reply = wire.call("DeleteTopics", version, topic_names=["kept"], timeout_ms=30_000)
            assert reply.responses[0].error_code == code
        (topic,) = wire.call("Metadata", 12, topics=None).topics
        assert (topic.topic_id, len(topic.partitions)) == (kept, 4)


@pytest.mark.klamm_only
def test_internal_topics_are_the_brokers_own(wire, name):
    calls.wait_for_coordinator(wire, name)
    grow = [{"name": "__consumer_offsets", "count": 99, "assignments": None}]
    refusals = [
        create(wire, "__share_group_state"),
        wire.call("CreatePartitions", 3, topics=grow).results[0],
        wire.call("DeleteTopics", 5, topic_names=["__consumer_offsets"]).responses[0],
    ]
    assert [refusal.error_code for refusal in refusals] == [POLICY_VIOLATION] * 3
    assert create(wire, "__consumer_offsets").error_code == EXISTS


@pytest.mark.klamm_only
def test_one_request_creates_ten_thousand_topics_and_no_more(start_broker):
    broker = start_broker()
    topics = [
        {"name": f"t{n}", "num_partitions": 1, "replication_factor": 1} for n in range(10_001)
    ]
    with broker.connect() as wire:
        codes = [result.error_code for result in wire.call("CreateTopics", 4, topics=topics).topics]
    assert codes == [0] * 10_000 + [POLICY_VIOLATION]

    broker.restart(kill=True)

    with broker.connect() as wire:
        assert len(wire.call("Metadata", 1, topics=None).topics) == 10_000
