"""What `klamm.schema.validation=payload` costs a producer of Avro."""

import io
import random
import string
from collections.abc import Callable, Iterator
from typing import Any

import fastavro

from harness import calls
from harness.registry import Registry, envelope, record

from .probes import Figures
from .works import Rig

RECORD_BYTES, RECORDS = 1024, 1024
Datum = dict[str, Any]

LINE = record("sku:string", "title:string", "quantity:int", "cents:long", "gift:boolean", name="L")
ORDER = record("id:long", "customer:string", "placed:long", "weight:double", "note:string")
ORDER["fields"] += [
    {"name": "coupon", "type": ["null", "string"]},
    {"name": "state", "type": {"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]}},
    {"name": "tags", "type": {"type": "map", "values": "string"}},
    {"name": "lines", "type": {"type": "array", "items": LINE}},
]
SERIES = record("note:string")
SERIES["fields"] += [{"name": "readings", "type": {"type": "array", "items": "int"}}]


def text(dice: random.Random, length: int) -> str:
    return "".join(dice.choices(string.ascii_letters, k=length))


def order(dice: random.Random) -> Datum:
    """About 80 values, of every common type."""
    lines = [
        {"sku": text(dice, 12), "title": text(dice, 36), "quantity": dice.randrange(9)}
        | {"cents": dice.randrange(10**5), "gift": dice.random() < 0.5}
        for _ in range(13)
    ]
    return {
        "id": dice.getrandbits(60),
        "customer": text(dice, 24),
        "placed": dice.getrandbits(41),
        "weight": dice.random(),
        "coupon": dice.choice([None, text(dice, 8)]),
        "state": dice.choice(["NEW", "PAID"]),
        "tags": {text(dice, 6): text(dice, 12) for _ in range(4)},
        "lines": lines,
    }


def series(dice: random.Random) -> Datum:
    """The hard case: 440 numbers whose lengths cannot be predicted."""
    return {"readings": [dice.getrandbits(dice.choice([6, 13, 20])) for _ in range(440)]}


def values(schema_id: int, schema: Datum, make: Callable[[random.Random], Datum]) -> bytes:
    """The note fills each to the same size."""
    dice, parsed = random.Random(1), fastavro.parse_schema(schema)

    def encoded(datum: Datum, note_bytes: int) -> bytes:
        body = io.BytesIO()
        fastavro.schemaless_writer(body, parsed, datum | {"note": "n" * note_bytes})
        return envelope(schema_id, body.getvalue())

    def filled() -> bytes:
        while True:
            datum = make(dice)
            # From 64 bytes on, the note's length takes two.
            value = encoded(datum, 64 + RECORD_BYTES - len(encoded(datum, 64)))
            if len(value) == RECORD_BYTES:
                return value

    return b"".join(filled() for _ in range(RECORDS))


def run(rig: Rig) -> Iterator[tuple[str, Figures]]:
    rig.move("produce", rig.new_topic(12))
    for shape, schema, make in [("orders", ORDER, order), ("series", SERIES, series)]:
        rates, file = {}, rig.broker.folder / shape
        for validation in ("none", "payload"):
            topic = f"{shape}-{validation}"
            with rig.broker.connect() as wire:
                calls.create_topic(wire, topic, 12, {"klamm.schema.validation": validation})
            schema_id = Registry(rig.broker).register(f"{topic}-value", schema)
            file.write_bytes(values(schema_id, schema, make))
            figures = rig.move("produce", topic, f"values={file}")
            rates[validation] = figures["throughput"]
            yield topic, figures | {"percent": 100 * rates[validation] / rates["none"]}
