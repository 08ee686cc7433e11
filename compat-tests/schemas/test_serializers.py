"""Stock clients of a registry, on topics that check each record."""

import base64
import importlib
import json
import pkgutil

import google.type
import pytest
from confluent_kafka import KafkaError, Producer
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    SchemaRegistryError,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2
from google.protobuf.text_format import Parse

from harness import calls
from harness.admin import Admin
from harness.commands import Klamm
from harness.peers import peer
from harness.processes import run
from harness.registry import Registry, record

pytestmark = pytest.mark.klamm_only

CHECKED = {"klamm.schema.validation": "payload"}
ORDER = {"item": "tea ☕", "price": {"cents": 250}}
MONEY_PROTO = """name: "shop/money.proto" package: "shop" syntax: "proto3"
    message_type { name: "Money" field { name: "cents" number: 1 type: TYPE_INT32 label: 1 } }"""
ORDER_PROTO = """name: "shop/order.proto" package: "shop" syntax: "proto3"
    dependency: "shop/money.proto" dependency: "google/protobuf/timestamp.proto"
    message_type { name: "Unused"
      field { name: "at" number: 1 type: 11 label: 1 type_name: ".google.protobuf.Timestamp" } }
    message_type { name: "Order"
      field { name: "item" number: 1 type: TYPE_STRING label: 1 }
      field { name: "price" number: 2 type: TYPE_MESSAGE label: 1 type_name: ".shop.Money" } }"""


def order_class():
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    for text in (MONEY_PROTO, ORDER_PROTO):
        file = Parse(text, descriptor_pb2.FileDescriptorProto())
        pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Order"))


def avro(writer, reader, name, conf):
    writer.register_schema(f"{name}-money", Schema(json.dumps(record("cents:int", name="Money"))))
    money = SchemaReference("Money", f"{name}-money", 1)
    schema = Schema(json.dumps(record("item:string", "price:Money")), "AVRO", [money])
    return AvroSerializer(writer, schema, conf=conf), AvroDeserializer(reader), ORDER


def json_schema(writer, reader, name, conf):
    cents = {"type": "object", "properties": {"cents": {"type": "integer"}}}
    writer.register_schema(f"{name}-money", Schema(json.dumps(cents), "JSON"))
    fields = {"item": {"type": "string"}, "price": {"$ref": "money.json"}}
    text = json.dumps({"title": "Order", "type": "object", "properties": fields})
    schema = Schema(text, "JSON", [SchemaReference("money.json", f"{name}-money", 1)])
    deserializer = JSONDeserializer(None, schema_registry_client=reader)
    return JSONSerializer(schema, writer, conf=conf), deserializer, ORDER


def protobuf(writer, reader, _name, conf):
    order = order_class()
    deserializer = ProtobufDeserializer(order, schema_registry_client=reader)
    return ProtobufSerializer(order, writer, conf=conf), deserializer, order(**ORDER)


def send(broker, topic, value, headers=None):
    """The error, if there is one."""
    producer, errors = Producer({"bootstrap.servers": broker.address}), []
    producer.produce(topic, value, headers=headers, on_delivery=lambda it, _: errors.append(it))
    assert producer.flush(30) == 0
    return errors[0]


@pytest.mark.also_on_three_nodes
@pytest.mark.parametrize("place", ["prefix", "header"])
@pytest.mark.parametrize("kind", [avro, json_schema, protobuf])
def test_confluent_serializers(broker, wire, registry, name, kind, place):
    calls.create_topic(wire, name, configs=CHECKED)
    writer, reader = (SchemaRegistryClient({"url": registry.url}) for _ in range(2))
    conf = {"schema.id.serializer": header_schema_id_serializer} if place == "header" else {}
    serialize, deserialize, order = kind(writer, reader, name, conf)
    context = SerializationContext(name, MessageField.VALUE, [])
    value = serialize(order, context)

    assert send(broker, name, value, context.headers) is None
    assert send(broker, name, value[:-1], context.headers).code() == KafkaError.INVALID_RECORD

    (stored,) = calls.read_records(wire, name)
    context = SerializationContext(name, MessageField.VALUE, stored.headers)
    assert deserialize(stored.value, context) == order
    assert json.loads(Klamm(broker)("consume", name, "--from-beginning", "-n", 1)) == ORDER


@pytest.mark.parametrize("setting", ["use.latest.version", "normalize.schemas"])
def test_a_protobuf_serializer_finds_the_schema_that_was_registered_as_text(broker, name, setting):
    Admin(broker).create_namespace(f"shop/{setting}")
    registry = Registry(broker, namespace=f"shop/{setting}")
    head = 'syntax = "proto3";\r\npackage shop;\r\n'
    money = head + "// In the smallest unit.\r\nmessage Money { int32 cents = 1; }"
    registry.register("shop%2Fmoney.proto", money, schemaType="PROTOBUF")
    order = head + (
        'import "shop/money.proto"; import "google/protobuf/timestamp.proto";'
        "message Unused { google.protobuf.Timestamp at = 1; }"
        "message Order { string item = 1; Money price = 2; }"
    )
    references = [{"name": "shop/money.proto", "subject": "shop/money.proto", "version": 1}]
    registry.register(f"{name}-value", order, schemaType="PROTOBUF", references=references)

    client = SchemaRegistryClient({"url": registry.url})
    conf = {"auto.register.schemas": False, setting: True}
    serialize, deserialize, order = protobuf(client, client, name, conf)
    context = SerializationContext(name, MessageField.VALUE)
    value = serialize(order, context)
    assert value[:5] == bytes([0, 0, 0, 0, 2])
    assert deserialize(value, context) == order


def test_confluents_client_manages_subjects(registry, name):
    client = SchemaRegistryClient({"url": registry.url})
    first, second = (Schema(json.dumps(record(field))) for field in ("a:int", "a:string"))
    schema_id = client.register_schema(name, first)

    assert not client.test_compatibility(name, second)
    with pytest.raises(SchemaRegistryError) as refusal:
        client.register_schema(name, second)
    assert refusal.value.http_status_code == 409
    client.set_compatibility(name, "none")
    assert client.get_compatibility(name) == "NONE"
    assert client.test_compatibility_all_versions(name, second)
    client.register_schema(name, second)
    assert client.get_versions(name) == [1, 2]
    assert client.get_latest_version(name).version == 2
    assert name in client.get_subjects_by_schema_id(schema_id)
    assert client.update_mode(name, "READONLY") == client.get_mode(name) == "READONLY"
    client.delete_mode(name)
    assert client.delete_version(name, 1) == 1
    assert client.delete_subject(name) == [2]
    assert client.delete_subject(name, permanent=True) == [1, 2]
    assert name not in client.get_subjects(deleted=True)


@pytest.mark.also_on_three_nodes
def test_franz_go_manages_subjects(broker):
    Admin(broker).create_namespace("franz/go")
    url = Registry(broker, namespace="franz/go").url
    seen = json.loads(run([peer("go-programs/registrar"), url]).stdout)

    assert seen == {
        "types": ["AVRO", "PROTOBUF", "JSON"],
        "created": [[1, 1], [2, 1], [3, 1], [4, 1], [5, 2]],
        "text": 'syntax = "proto3"; message Note { string text = 1; }',
        "looked up": 3,
        "by guid": 3,
        "subjects": ["box", "json", "notes/v1", "row"],
        "versions": 2,
        "referrers": ["box"],
        "compatible": False,
        "incompatible": 409,
        "referenced": 42206,
        "level": "FULL_TRANSITIVE",
        "level after reset": "BACKWARD",
        "mode": "IMPORT",
        "imported": [100, 7],
        "deleted": [1],
        "gone": 40403,
    }


def test_googles_common_types_are_known_as_google_defines_them(registry, name):
    modules = [it.name for it in pkgutil.iter_modules(google.type.__path__) if "_pb2" in it.name]
    assert len(modules) >= 17
    for module in modules:
        file = importlib.import_module(f"google.type.{module}").DESCRIPTOR
        kinds = [*file.message_types_by_name, *file.enum_types_by_name]
        fields = "".join(f"google.type.{it} f{n} = {n};" for n, it in enumerate(kinds, 1))
        text = f'syntax = "proto3"; import "{file.name}"; message M {{ {fields} }}'
        real = base64.b64encode(file.serialized_pb).decode()
        registry.register(f"{name}-{module}-real", real, schemaType="PROTOBUF")
        references = [{"name": file.name, "subject": f"{name}-{module}-real", "version": 1}]

        registry("PUT", f"config/{name}-{module}", {"compatibility": "FULL"})
        registry.register(f"{name}-{module}", text, schemaType="PROTOBUF")
        registry.register(f"{name}-{module}", text, schemaType="PROTOBUF", references=references)
