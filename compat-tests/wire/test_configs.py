"""DescribeConfigs, AlterConfigs and IncrementalAlterConfigs."""

import pytest

from harness import calls
from harness.batches import build_batch
from harness.waiting import wait_for

TOPIC, BROKER = 2, 4
SET, DELETE, APPEND, SUBTRACT = range(4)
OWN, DYNAMIC_BROKER, DYNAMIC_DEFAULT, STATIC, DEFAULT = range(1, 6)
UNKNOWN_TOPIC, INVALID_TOPIC, INVALID_CONFIG, INVALID_REQUEST = 3, 17, 40, 42


def describe(wire, name, kind=TOPIC, keys=None, version=4, **fields):
    resource = {"resource_type": kind, "resource_name": name, "configuration_keys": keys}
    (result,) = wire.call("DescribeConfigs", version, resources=[resource], **fields).results
    assert (result.resource_type, result.resource_name) == (kind, name)
    return result


def configs(wire, name, kind=TOPIC, **fields):
    return {c.name: c for c in calls.succeeded(describe(wire, name, kind, **fields)).configs}


def expect_overrides(wire, name, expected):
    """Kafka shows a change a moment after it has acknowledged it."""

    def overrides():
        return {k: c.value for k, c in configs(wire, name).items() if c.config_source == OWN}

    wait_for(f"the overrides to be {expected}", lambda: overrides() == expected, timeout=10)


def alter(wire, api, version, name, changes, kind, **fields):
    resource = {"resource_type": kind, "resource_name": name, "configs": changes}
    (result,) = wire.call(api, version, resources=[resource], **fields).responses
    assert (result.resource_type, result.resource_name) == (kind, name)
    return result.error_code


def edit(wire, name, *changes, kind=TOPIC, version=1, **fields):
    changes = [{"name": k, "config_operation": op, "value": v} for k, op, v in changes]
    return alter(wire, "IncrementalAlterConfigs", version, name, changes, kind, **fields)


def replace(wire, name, values, version=2, **fields):
    changes = [{"name": key, "value": value} for key, value in values.items()]
    return alter(wire, "AlterConfigs", version, name, changes, TOPIC, **fields)


@pytest.mark.parametrize("version", range(1, 5))
def test_describe(wire, name, version):
    calls.create_topic(wire, name, configs={"cleanup.policy": "delete"})
    found = configs(wire, name, version=version, include_synonyms=True, include_documentation=True)

    policy = found["cleanup.policy"]
    assert (policy.value, policy.config_source) == ("delete", OWN)
    assert not policy.read_only and not policy.is_sensitive
    synonyms = [(s.name, s.value, s.source) for s in policy.synonyms]
    assert synonyms == [
        ("cleanup.policy", "delete", OWN),
        ("log.cleanup.policy", "delete", DEFAULT),
    ]
    retention = found["retention.ms"]
    assert (retention.value, retention.config_source, retention.synonyms) == (
        "604800000",
        DEFAULT,
        [],
    )
    if version >= 3:
        keys = ["preallocate", "compression.type", "segment.bytes", "segment.ms"]
        keys += ["min.cleanable.dirty.ratio", "cleanup.policy"]
        assert [found[key].config_type for key in keys] == [1, 2, 3, 5, 6, 7]
        assert policy.documentation

    (only,) = describe(wire, name, keys=["cleanup.policy", "no.such"], version=version).configs
    assert (only.synonyms, only.get("documentation")) == ([], None)
    assert len(describe(wire, name, keys=[], version=version).configs) == len(found)
    for other, kind, code in [
        ("no-such-topic", TOPIC, UNKNOWN_TOPIC),
        ("a b", TOPIC, INVALID_TOPIC),
        ("2", BROKER, INVALID_REQUEST),
        ("one", BROKER, INVALID_REQUEST),
    ]:
        result = describe(wire, other, kind, version=version)
        assert (result.error_code, result.configs) == (code, [])


@pytest.mark.klamm_only
def test_every_topic_config_of_kafkas_is_reported_alike_and_can_be_set(wire, name, start_broker):
    def report(connection):
        calls.create_topic(connection, name)
        found = configs(connection, name).items()
        return {k: (c.value, c.config_type) for k, c in found if not k.startswith("klamm.")}

    with start_broker(kind="kafka").connect() as kafka:
        original = report(kafka)
    assert report(wire) == original

    values = {key: value for key, (value, _) in original.items()}
    assert replace(wire, name, values) == 0
    expect_overrides(wire, name, values)


def test_a_broker_describes_itself(broker, wire):
    found = configs(wire, "1", BROKER, include_synonyms=True)
    for key, expected in {
        "log.dirs": (str(broker.data), STATIC, True),
        "num.partitions": ("1", DEFAULT, True),
        "log.retention.hours": ("168", DEFAULT, True),
        "log.retention.ms": (None, DEFAULT, False),
        "message.max.bytes": ("1048588", DEFAULT, False),
    }.items():
        assert (found[key].value, found[key].config_source, found[key].read_only) == expected, key
    synonyms = found["offsets.topic.num.partitions"].synonyms
    assert [(s.value, s.source) for s in synonyms] == [("3", STATIC), ("50", DEFAULT)]


@pytest.mark.parametrize("version", range(3))
def test_replacing_reverts_what_is_left_out(wire, name, version):
    assert replace(wire, name, {}, version) == UNKNOWN_TOPIC
    calls.create_topic(wire, name, configs={"retention.ms": -1, "segment.ms": 5})

    assert replace(wire, name, {"segment.ms": "6", "flush.ms": "7"}, version) == 0
    assert replace(wire, name, {"segment.ms": "8"}, version, validate_only=True) == 0
    assert replace(wire, name, {"segment.ms": "0"}, version) == INVALID_CONFIG
    assert replace(wire, name, {"no.such": "1"}, version) == INVALID_CONFIG
    assert replace(wire, name, {"segment.ms": None}, version) == INVALID_REQUEST
    expect_overrides(wire, name, {"segment.ms": "6", "flush.ms": "7"})


@pytest.mark.parametrize("version", range(2))
def test_editing(wire, name, version):
    def change(*changes, **fields):
        return edit(wire, name, *changes, version=version, **fields)

    assert change(("segment.ms", SET, "1")) == UNKNOWN_TOPIC
    calls.create_topic(wire, name, configs={"segment.ms": 5, "flush.ms": 7})

    assert change(("cleanup.policy", APPEND, "compact"), ("flush.ms", DELETE, None)) == 0
    expect_overrides(wire, name, {"segment.ms": "5", "cleanup.policy": "delete,compact"})
    assert change(("cleanup.policy", SUBTRACT, "delete"), ("retention.ms", DELETE, None)) == 0
    assert change(("segment.ms", SET, "6"), validate_only=True) == 0
    assert change(("segment.ms", SET, "6"), ("retention.ms", SET, "-2")) == INVALID_CONFIG
    assert change(("segment.ms", APPEND, "6")) == INVALID_CONFIG
    assert change(("segment.ms", SET, None)) == INVALID_REQUEST
    assert change(("segment.ms", SET, "6"), ("segment.ms", SET, "7")) == INVALID_REQUEST

    grow = [{"name": name, "count": 2, "assignments": None}]
    calls.succeeded(wire.call("CreatePartitions", 3, topics=grow, timeout_ms=30_000).results[0])
    expect_overrides(wire, name, {"segment.ms": "5", "cleanup.policy": "compact"})


def test_what_a_broker_refuses_to_change(wire):
    for name, change in [
        ("1", ("log.dirs", SET, "/elsewhere")),
        ("", ("log.retention.hours", SET, "1")),
        ("1", ("message.max.bytes", SET, "many")),
        ("2", ("message.max.bytes", SET, "1000")),
        ("one", ("message.max.bytes", SET, "1000")),
    ]:
        assert edit(wire, name, change, kind=BROKER) == INVALID_REQUEST, (name, change)


def test_a_brokers_defaults_reach_its_topics_at_once_and_outlive_a_kill(start_broker):
    def takes_a_large_batch():
        return calls.produce_raw(wire, "t", build_batch([bytes(3500)])).error_code == 0

    broker = start_broker({"message.max.bytes": 4000, "log.retention.minutes": 2})
    wire = broker.connect()
    calls.create_topic(wire, "t")
    assert takes_a_large_batch()
    assert configs(wire, "t")["retention.ms"].value == "120000"

    assert edit(wire, "", ("message.max.bytes", SET, "3000"), kind=BROKER) == 0
    wait_for("the limit to apply", lambda: not takes_a_large_batch())
    default = configs(wire, "", BROKER)["message.max.bytes"]
    assert (default.value, default.config_source) == ("3000", DYNAMIC_DEFAULT)
    assert edit(wire, "1", ("message.max.bytes", SET, "2000"), kind=BROKER) == 0
    assert edit(wire, "t", ("max.message.bytes", SET, "1000")) == 0

    broker.restart(kill=True)

    wire = broker.connect()
    synonyms = configs(wire, "t", include_synonyms=True)["max.message.bytes"].synonyms
    layers = [OWN, DYNAMIC_BROKER, DYNAMIC_DEFAULT, STATIC, DEFAULT]
    assert [s.source for s in synonyms] == layers
    assert [s.value for s in synonyms] == ["1000", "2000", "3000", "4000", "1048588"]
