"""Encodes and decodes any Kafka message from the JSON definitions in the kafka-clients jar.

The versions that Kafka 4 removed come from Kafka 3.9's jar.

It shares no code with Klamm. Fields are named in snake_case. Encoding fills in defaults, drops
fields that the version lacks, and refuses unknown names. Decoding is strict: a null where the
version allows none, an unknown or misordered tag and trailing bytes are all errors.
"""

import json
import re
import struct
import uuid
import zipfile
from collections.abc import Mapping
from functools import cache
from typing import Any

from . import peers

Definition = dict[str, Any]

FIXED_WIDTH = {
    "bool": ">?",
    "int8": ">b",
    "int16": ">h",
    "uint16": ">H",
    "int32": ">i",
    "int64": ">q",
    "float64": ">d",
}
SIZED = ("string", "bytes", "records")
# Klamm's own APIs: the key, and the types of the request's and the reply's fields.
OWN_APIS: dict[str, tuple[int, dict[str, str], dict[str, str]]] = {
    "ListClients": (0x4B4C, {}, {"json": "bytes"}),
    "Peer": (0x4B4D, {"payload": "bytes"}, {"payload": "bytes"}),
    "Backup": (
        0x4B4F,
        {"ask": "bytes", "batches": "bytes"},
        {"error_code": "int16", "answer": "bytes", "batches": "bytes"},
    ),
    "Upgrade": (
        0x4B50,
        {"finalize": "bool"},
        {"error_code": "int16", "error_message": "string", "json": "bytes"},
    ),
    "EnterNamespace": (
        0x4B4E,
        {"namespace": "string"},
        {"error_code": "int16", "error_message": "string"}
        | {"namespace": "string", "namespaces": "[]string"},
    ),
}


class WireError(Exception):
    """Bytes that break the protocol."""


class Message(dict[str, Any]):
    """A decoded structure, whose fields also read as attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"no field {name} among {list(self)}") from None


class Reader:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.position = 0

    @property
    def remaining(self) -> int:
        return len(self.data) - self.position

    def take(self, size: int) -> bytes:
        if not 0 <= size <= self.remaining:
            raise WireError(f"{size} bytes wanted at byte {self.position} of {len(self.data)}")
        self.position += size
        return self.data[self.position - size : self.position]

    def unpack(self, layout: str) -> Any:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))[0]

    def uvarint(self) -> int:
        value = shift = 0
        while (byte := self.take(1)[0]) & 0x80:
            value |= (byte & 0x7F) << shift
            shift += 7
        return value | byte << shift

    def finish(self, what: str) -> None:
        if self.remaining:
            raise WireError(f"{self.remaining} bytes trail {what}")


def uvarint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + uvarint(value >> 7)


@cache
def definitions(release: str | None = None, module: str = "clients") -> dict[str, Definition]:
    """Every message by name, such as `FetchRequest` or `ConsumerProtocolAssignment`."""
    (jar_path,) = peers.kafka_jars(release).glob(f"kafka-{module}-[0-9]*.jar")
    with zipfile.ZipFile(jar_path) as jar:
        names = [n for n in jar.namelist() if re.fullmatch(r"common/message/.*\.json", n)]
        texts = [re.sub(r"(?m)^\s*//.*$", "", jar.read(name).decode()) for name in names]
    return {message["name"]: message for message in [*map(json.loads, texts), *_own_messages()]}


def _own_messages() -> list[Definition]:
    return [
        {
            "name": api + kind.title(),
            "type": kind,
            "apiKey": key,
            "validVersions": "0",
            "flexibleVersions": "none",
            "fields": [{"name": name, "type": it, "versions": "0"} for name, it in fields.items()],
        }
        for api, (key, *both) in OWN_APIS.items()
        for kind, fields in zip(("request", "response"), both, strict=True)
    ]


@cache
def versions(span: str) -> range:
    """The versions in a span such as `3-9`, `2+` or `none`."""
    if span == "none":
        return range(0)
    if span.endswith("+"):
        return range(int(span[:-1]), 2**15)
    first, _, last = span.partition("-")
    return range(int(first), int(last or first) + 1)


@cache
def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", "_", name).lower()


class Codec:
    """One message at one version."""

    def __init__(self, name: str, version: int, module: str = "clients") -> None:
        self.definition = definitions(module=module)[name]
        if version < versions(self.definition["validVersions"]).start:
            self.definition = definitions(peers.KAFKA_3)[name]
        self.label = f"{name} v{version}"
        self.version = version
        self.flexible = version in versions(self.definition["flexibleVersions"])
        self.shared = {s["name"]: s["fields"] for s in self.definition.get("commonStructs", [])}

    def encode(self, values: Mapping[str, Any]) -> bytes:
        return self._write_struct(self.definition["fields"], values)

    def read(self, reader: Reader) -> Message:
        return self._read_struct(self.definition["fields"], reader)

    def decode(self, data: bytes) -> Message:
        reader = Reader(data)
        message = self.read(reader)
        reader.finish(self.label)
        return message

    def _has(self, field: Definition, key: str) -> bool:
        return self.version in versions(field.get(key, "none"))

    def _split(self, fields: list[Definition]) -> tuple[list[Definition], dict[int, Definition]]:
        """This version's fields: those written in order, and the tagged ones by tag."""
        present = [field for field in fields if self._has(field, "versions")]
        tagged = {int(f["tag"]): f for f in present if self._has(f, "taggedVersions")}
        return [f for f in present if not self._has(f, "taggedVersions")], tagged

    def _members(self, field: Definition, kind: str) -> list[Definition]:
        members: list[Definition] = field["fields"] if "fields" in field else self.shared[kind]
        return members

    def _length_layout(self, field: Definition, kind: str) -> str | None:
        """How a length is written; None stands for the compact form."""
        if self.flexible and field.get("flexibleVersions") != "none":
            return None
        return ">h" if kind == "string" else ">i"

    def _default(self, field: Definition) -> Any:
        kind, default = field["type"], str(field.get("default", ""))
        if default == "null" and self._has(field, "nullableVersions"):
            return None
        if kind.startswith("[]"):
            return []
        if kind == "bool":
            return default == "true"
        if kind in FIXED_WIDTH:
            return float(default or 0) if kind == "float64" else int(default or "0", 0)
        if kind == "string":
            return "" if default == "null" else default
        if kind in SIZED:
            return b""
        if kind == "uuid":
            return uuid.UUID(int=0)
        members = [m for m in self._members(field, kind) if self._has(m, "versions")]
        return Message({snake_case(m["name"]): self._default(m) for m in members})

    def _write_struct(self, fields: list[Definition], values: Mapping[str, Any]) -> bytes:
        known = [snake_case(field["name"]) for field in fields]
        if unknown := values.keys() - known:
            raise TypeError(f"{self.label} has no field {sorted(unknown)}; it has {known}")
        ordered, tagged = self._split(fields)
        parts = [
            self._write(f, f["type"], values.get(snake_case(f["name"]), self._default(f)))
            for f in ordered
        ]
        if self.flexible:
            given = {t: f for t, f in sorted(tagged.items()) if snake_case(f["name"]) in values}
            parts.append(uvarint(len(given)))
            for tag, field in given.items():
                body = self._write(field, field["type"], values[snake_case(field["name"])])
                parts += [uvarint(tag), uvarint(len(body)), body]
        return b"".join(parts)

    def _write(self, field: Definition, kind: str, value: Any) -> bytes:
        if kind in FIXED_WIDTH:
            return struct.pack(FIXED_WIDTH[kind], value)
        if kind == "uuid":
            return bytes(value.bytes)
        if kind in SIZED or kind.startswith("[]"):
            value = value.encode() if isinstance(value, str) else value
            length = -1 if value is None else len(value)
            layout = self._length_layout(field, kind)
            prefix = struct.pack(layout, length) if layout else uvarint(length + 1)
            if kind in SIZED:
                return prefix + (value or b"")
            return prefix + b"".join(self._write(field, kind[2:], item) for item in value or [])
        if value is None:
            return b"\xff"
        marker = b"\x01" if kind == field["type"] and self._has(field, "nullableVersions") else b""
        return marker + self._write_struct(self._members(field, kind), value)

    def _read_struct(self, fields: list[Definition], reader: Reader) -> Message:
        ordered, tagged = self._split(fields)
        message = Message(
            {snake_case(f["name"]): self._read(f, f["type"], reader) for f in ordered}
        )
        message.update({snake_case(f["name"]): self._default(f) for f in tagged.values()})
        previous = -1
        for _ in range(reader.uvarint() if self.flexible else 0):
            tag = reader.uvarint()
            if tag <= previous or tag not in tagged:
                raise WireError(f"{self.label} has an unknown or misordered tag {tag}")
            previous, field, body = tag, tagged[tag], Reader(reader.take(reader.uvarint()))
            message[snake_case(field["name"])] = self._read(field, field["type"], body)
            body.finish(f"{field['name']} in {self.label}")
        return message

    def _read(self, field: Definition, kind: str, reader: Reader) -> Any:
        if kind in FIXED_WIDTH:
            return reader.unpack(FIXED_WIDTH[kind])
        if kind == "uuid":
            return uuid.UUID(bytes=reader.take(16))
        nullable = kind == field["type"] and self._has(field, "nullableVersions")
        if kind in SIZED or kind.startswith("[]"):
            layout = self._length_layout(field, kind)
            length = reader.unpack(layout) if layout else reader.uvarint() - 1
            if length == -1 and nullable:
                return None
            if length < 0:
                raise WireError(f"{field['name']} may not be null in {self.label}")
            if kind in SIZED:
                return reader.take(length).decode() if kind == "string" else reader.take(length)
            return [self._read(field, kind[2:], reader) for _ in range(length)]
        # A tagged struct says that it is null in another way.
        null = 0 if self._has(field, "taggedVersions") else -1
        if nullable and reader.unpack(">b") == null:
            return None
        return self._read_struct(self._members(field, kind), reader)
