"""`klamm.schema.validation=payload`."""

import pytest
from confluent_kafka import KafkaException, Producer

from harness import calls
from harness.admin import Admin
from harness.batches import CODECS, Record, build_batch, varint
from harness.codec import uvarint
from harness.commands import Klamm
from harness.registry import Registry, envelope, record

pytestmark = pytest.mark.klamm_only

NOT_ENOUGH_REPLICAS, INVALID_RECORD = 19, 87
ROW = record("id:int", "label:string")
GOOD = varint(7) + varint(2) + b"ok"


@pytest.fixture
def topic(wire, name):
    calls.create_topic(wire, name, configs={"klamm.schema.validation": "payload"})
    return name


def refusal(wire, topic, values, codec="none"):
    """The index of the record and the message."""
    result = calls.produce_raw(wire, topic, build_batch(values, codec))
    assert result.error_code == INVALID_RECORD, result
    (named,) = result.record_errors
    assert named.batch_index_error_message == result.error_message
    return named.batch_index, result.error_message


@pytest.mark.parametrize("codec", CODECS)
def test_a_misfit_refuses_its_batch_and_is_named_with_its_field(wire, registry, topic, codec):
    schema = registry.register(f"{topic}-value", ROW)
    good, bad = envelope(schema, GOOD), envelope(schema, varint(7) + varint(2) + b"\xff\xff")

    index, message = refusal(wire, topic, [good, Record(None, b"gone"), bad, good], codec)
    assert index == 2 and "record 2" in message and "label" in message

    calls.succeeded(calls.produce_raw(wire, topic, build_batch([good, Record(None, b"k")], codec)))
    assert [it.value for it in calls.read_records(wire, topic)] == [good, None]


def test_the_id_must_be_a_live_version_of_the_topics_subject(wire, registry, topic):
    first = registry.register(f"{topic}-value", ROW)
    second = registry.register(f"{topic}-value", record("id:long", "label:string"))
    foreign = registry.register(f"{topic}-key", record("id:int", "other:string"))
    calls.produce(wire, topic, [envelope(it, GOOD) for it in (first, second, first)])
    registry("DELETE", f"subjects/{topic}-value/versions/1")

    for schema in (first, foreign, 2**31 - 1, -1):
        assert f"no version of {topic}-value" in refusal(wire, topic, [envelope(schema, GOOD)])[1]
    for value in (b"", b"\0\0", b'{"id": 7}'):
        assert "names no schema" in refusal(wire, topic, [value])[1]


def test_hostile_payloads_are_refused(wire, registry, topic):
    registry("PUT", f"config/{topic}-value", {"compatibility": "NONE"})
    chain = {"type": "record", "name": "N", "fields": [{"name": "next", "type": ["null", "N"]}]}
    nested = b""
    for _ in range(5_000):
        nested = b"\x0a" + uvarint(len(nested)) + nested
    for kind, schema, body in [
        ("AVRO", chain, varint(1) * 500_000 + varint(0)),
        ("AVRO", {"type": "array", "items": "long"}, varint(2**62)),
        ("AVRO", {"type": "array", "items": "null"}, varint(2**62) + varint(0)),
        ("AVRO", '"bytes"', varint(2**62)),
        ("JSON", {"items": {"$ref": "#"}}, b"[" * 400_000 + b"]" * 400_000),
        ("PROTOBUF", 'syntax = "proto3"; message N { N next = 1; }', b"\0" + nested),
    ]:
        schema_id = registry.register(f"{topic}-value", schema, schemaType=kind)
        index, message = refusal(wire, topic, [envelope(schema_id, body)])
        assert index == 0 and "does not fit" in message and len(message) < 1000


def test_a_transactions_first_batch_is_checked_too(broker, wire, registry, topic):
    schema = registry.register(f"{topic}-value", ROW)
    producer = Producer({"bootstrap.servers": broker.address, "transactional.id": topic})
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.produce(topic, envelope(schema, GOOD))
    producer.commit_transaction(30)

    producer.begin_transaction()
    producer.produce(topic, envelope(schema, GOOD[:-1]))
    with pytest.raises(KafkaException, match="INVALID_RECORD"):
        producer.commit_transaction(30)
    producer.abort_transaction(30)
    assert Klamm(broker)("consume", topic, "--from-beginning", "-e") == '{"id":7,"label":"ok"}\n'


def test_a_namespace_can_demand_it_of_all_its_topics_and_has_its_own_ids(broker, registry):
    Admin(broker).create_namespace("checked/all")
    klamm, topic = Klamm(broker), "checked/all/rows"
    klamm("namespace", "alter", "checked/all", "--config", "klamm.schema.validation=payload")
    registry.register("rows-value", ROW)

    assert "names no schema" in klamm.error("produce", topic, stdin='[7, "ok"]')
    assert Registry(broker, namespace="checked/all").register("rows-value", record("n:int")) == 1
    klamm("produce", topic, stdin="[7]")
    assert klamm("consume", topic, "--from-beginning", "-e", "-g", "readers") == '{"n":7}\n'


def test_a_request_that_names_many_large_schemas_is_checked_a_part_at_a_time(wire, registry, topic):
    registry("PUT", f"config/{topic}-value", {"compatibility": "NONE"})
    registry.register(f"{topic}-large", record("n:int", name="Large") | {"doc": "x" * 1_000_000})
    references = [{"name": "Large", "subject": f"{topic}-large", "version": 1}]
    schemas = (record(f"f{number}:Large") for number in range(12))
    ids = [registry.register(f"{topic}-value", it, references=references) for it in schemas]
    batch = build_batch([envelope(it, varint(1)) for it in ids])

    codes = [calls.produce_raw(wire, topic, batch).error_code for _ in range(2)]
    assert codes == [NOT_ENOUGH_REPLICAS, 0]
