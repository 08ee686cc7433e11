"""`klamm schema`, and `produce` and `consume` on a topic with a schema."""

import json

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from harness import calls
from harness.commands import Klamm
from harness.processes import run
from harness.registry import record

pytestmark = pytest.mark.klamm_only

FILES = {
    "avsc": json.dumps(record("b:string", "a:int"), indent=2),
    "json": json.dumps(
        {"type": "object", "properties": {"b": {"type": "string"}, "a": {"type": "integer"}}},
        indent=2,
    ),
    "proto": 'syntax = "proto3";\n\nmessage Row {\n\tstring b = 1;\n\tint32 a = 2;\n}\n',
}


@pytest.fixture
def klamm(broker):
    return Klamm(broker)


def read(klamm, topic, *options):
    printed = klamm("consume", topic, "--from-beginning", "-e", *options)
    return [json.loads(line) for line in printed.splitlines()]


def test_a_tuple_is_written_by_name_or_position_and_read_by_anyone(klamm, wire, registry, name):
    assert "version 1" in klamm("schema", "declare", name, "double:int", "triple:INT")
    klamm("produce", name, stdin='\ufeff{"triple": 3, "double": 2}\r\n\r\n[4, 6]\r\n')

    printed = klamm("consume", name, "--from-beginning", "-e")
    assert printed == '{"double":2,"triple":3}\n{"double":4,"triple":6}\n'
    assert read(klamm, name, "--json")[1]["value"] == {"json": {"double": 4, "triple": 6}}
    assert read(klamm, name, "-s", name, "--type", "shared")[0] == {"double": 2, "triple": 3}
    assert read(klamm, name, "--json", "--raw")[0]["value"].endswith("\x04\x06")
    deserialize = AvroDeserializer(SchemaRegistryClient({"url": registry.url}))
    value, context = calls.read_records(wire, name)[1].value, (name, MessageField.VALUE)
    assert deserialize(value, SerializationContext(*context)) == {"double": 4, "triple": 6}


def test_each_of_storms_types_keeps_its_range(klamm, name):
    row = {"int": -(2**31), "long": 2**63 - 1, "short": 32767, "byte": -128, "float": 0.5}
    row |= {"double": 1e300, "boolean": True, "string": "é\n", "bytes": "/wA="}
    klamm("schema", "declare", name, *(f"a_{kind}:{kind}" for kind in row))
    klamm("produce", name, stdin=json.dumps(list(row.values())))
    assert read(klamm, name) == [{f"a_{kind}": value for kind, value in row.items()}]

    for kind, value in {"int": 2**31, "short": 32768, "byte": 128, "string": 1}.items():
        line = json.dumps(list((row | {kind: value}).values()))
        assert f"a_{kind}" in klamm.error("produce", name, stdin=line)


def test_a_bad_line_is_named_and_all_before_it_are_written(klamm, name):
    klamm("schema", "declare", name, "n:int")
    error = klamm.error("produce", name, "-k", ":", stdin='a:[1]\nb:{"m": 2}\nc:[3]')
    assert "line 2" in error and "records written: 1" in error
    assert "must be JSON" in klamm.error("produce", name, stdin="plain")
    klamm("produce", name, "--raw", stdin="plain")
    klamm("produce", name, "-k", ":", "--null-marker", "-", stdin="a:-")

    assert klamm("consume", name, "--from-beginning", "-e") == '{"n":1}\nplain\nnull\n'


def test_each_record_is_printed_by_its_own_version(klamm, name):
    klamm("schema", "declare", name, "n:int")
    klamm("produce", name, stdin="[1]")
    assert "note" in klamm.error("schema", "declare", name, "n:int", "note:string")
    klamm("schema", "declare", name, "n:int", "note:string=none")
    klamm("produce", name, stdin='{"n": 2}')
    klamm("schema", "delete", f"{name}-value", "--version", 1)

    assert read(klamm, name) == [{"n": 1}, {"n": 2, "note": "none"}]


@pytest.mark.parametrize("suffix", FILES)
def test_a_file_is_one_schema_however_it_was_saved(klamm, name, tmp_path, suffix):
    file, text, ids = tmp_path / f"row.{suffix.upper()}", FILES[suffix], set()
    for encoding, newline in [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]:
        file.write_text(f"\n{text}\n\n", encoding, newline=newline)
        ids.add(klamm.json("schema", "register", f"{name}-value", file)["id"])
    klamm("produce", name, stdin='["x", 1]\n{"a": 2, "b": "y"}')

    assert len(ids) == 1
    assert read(klamm, name) == [{"a": 1, "b": "x"}, {"a": 2, "b": "y"}]
    shown = klamm("schema", "show", "--id", *ids)
    content = str.strip if suffix == "proto" else json.loads
    assert content(shown) == content(text)


def test_subjects_are_listed_configured_checked_and_deleted(klamm, name):
    subject, box = f"{name}/?#%", json.dumps(record("it:Row", name="Box"))

    def schema(action, subject, text, *options):
        return ("schema", action, subject, "-", "--type", "avro", *options), text

    def does(words, text):
        return klamm(*words, stdin=text)

    does(*schema("register", subject, FILES["avsc"]))
    does(*schema("register", name, box, "--reference", f"Row={subject}"))
    checking, other = schema("check", subject, json.dumps(record("c:int")))
    assert "incompatible" in klamm.error(*checking, stdin=other)
    rules = klamm.json("schema", "config", subject, "--compatibility", "none", "--mode", "readonly")
    assert rules == {"compatibility": "NONE", "mode": "READONLY"}
    assert "compatible" in does(checking, other)
    assert "read-only" in klamm.error("schema", "delete", subject)
    assert klamm("schema", "config", subject, "--reset").split()[2:] == ["BACKWARD", "READWRITE"]

    assert "reference" in klamm.error("schema", "delete", subject)
    klamm("schema", "delete", name)
    listed = [it["subject"] for it in klamm.json("schema", "list")]
    assert subject in listed and name not in listed
    assert klamm("schema", "list", name, "--deleted").split()[-2:] == ["avro", "deleted"]
    assert klamm.json("schema", "delete", name, "--permanent")["deleted"] == [1]
    assert "not found" in klamm.error("schema", "show", name)


def test_values_that_only_look_typed_are_printed_as_they_are(klamm, wire, registry, name):
    foreign = registry.register(f"other-{name}-value", record("n:int"))
    values = [b"\0" + number.to_bytes(4) + b"\x02" for number in (foreign, 0x7F7F)]
    calls.create_topic(wire, name)
    calls.produce(wire, name, values)
    klamm("schema", "declare", name, "word:string")
    own = registry("GET", f"subjects/{name}-value/versions/1")["id"]
    calls.produce(wire, name, [b"\0" + own.to_bytes(4) + b"\x7e"])

    result = run(klamm.command("consume", name, "--from-beginning", "-e", "--json"))
    assert all("json" not in json.loads(it)["value"] for it in result.stdout.splitlines())
    assert len(result.stdout.splitlines()) == 3
    assert f"offset 2 does not fit schema {own}" in result.stderr
