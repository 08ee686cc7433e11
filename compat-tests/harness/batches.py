"""Builds and parses record batches (magic 2), well-formed or not."""

import gzip
import io
import struct
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import cramjam
import lz4.frame
import zstandard
from crc32c import crc32c

from .codec import Message, Reader, WireError, uvarint

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
LOG_APPEND_TIME, TRANSACTIONAL, CONTROL = 0x08, 0x10, 0x20
XERIAL_HEADER = b"\x82SNAPPY\x00" + struct.pack(">ii", 1, 1)
XERIAL_BLOCK_BYTES = 32 * 1024

# The checksum covers everything that follows it.
UNCHECKED_FIELDS = {
    "base_offset": ">q",
    "length": ">i",
    "partition_leader_epoch": ">i",
    "magic": ">b",
    "crc": ">I",
}
CHECKED_FIELDS = {
    "attributes": ">h",
    "last_offset_delta": ">i",
    "base_timestamp": ">q",
    "max_timestamp": ">q",
    "producer_id": ">q",
    "producer_epoch": ">h",
    "base_sequence": ">i",
    "record_count": ">i",
}


@dataclass
class Record:
    """When building, `timestamp` defaults to now and `offset` to the place in the batch."""

    value: bytes | None = None
    key: bytes | None = None
    headers: list[tuple[str, bytes | None]] = field(default_factory=list)
    timestamp: int | None = None
    offset: int | None = None


def _xerial(data: bytes) -> bytes:
    starts = range(0, len(data), XERIAL_BLOCK_BYTES)
    blocks = [_raw_snappy(data[start : start + XERIAL_BLOCK_BYTES]) for start in starts]
    return XERIAL_HEADER + b"".join(struct.pack(">i", len(block)) + block for block in blocks)


def _raw_snappy(data: bytes) -> bytes:
    return bytes(cramjam.snappy.compress_raw(data))


def _unsnappy(data: bytes) -> bytes:
    blocks = [data]
    if data.startswith(XERIAL_HEADER[:8]):
        reader, blocks = Reader(data[len(XERIAL_HEADER) :]), []
        while reader.remaining:
            blocks.append(reader.take(reader.unpack(">i")))
    return b"".join(bytes(cramjam.snappy.decompress_raw(block)) for block in blocks)


def _unzstd(data: bytes) -> bytes:
    stream = zstandard.ZstdDecompressor().stream_reader(io.BytesIO(data), read_across_frames=True)
    return stream.read()


COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "none": bytes,
    "gzip": gzip.compress,
    "snappy": _xerial,
    "snappy-raw": _raw_snappy,
    "lz4": lambda data: lz4.frame.compress(data, block_linked=False),
    "zstd": zstandard.compress,
}
DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "none": bytes,
    "gzip": gzip.decompress,
    "snappy": _unsnappy,
    "lz4": lz4.frame.decompress,
    "zstd": _unzstd,
}


def varint(value: int) -> bytes:
    return uvarint(value << 1 ^ value >> 63)


def _sized(data: bytes | None) -> bytes:
    return varint(-1) if data is None else varint(len(data)) + data


def encode_record(record: Record, offset_delta: int, timestamp_delta: int) -> bytes:
    parts = [b"\0", varint(timestamp_delta), varint(offset_delta)]
    parts += [_sized(record.key), _sized(record.value), varint(len(record.headers))]
    parts += [_sized(name.encode()) + _sized(value) for name, value in record.headers]
    return _sized(b"".join(parts))


def build_batch(
    records: Sequence[Record | bytes],
    codec: str = "none",
    *,
    payload: bytes | None = None,
    **header: int,
) -> bytes:
    """A batch of records or bare values.

    `header` overrides any header field, such as `producer_id`, `base_sequence` or `crc`, and
    `payload` replaces the bytes after the header. The length and checksum follow suit.
    """
    if unknown := header.keys() - UNCHECKED_FIELDS.keys() - CHECKED_FIELDS.keys():
        raise TypeError(f"a batch has no header field {sorted(unknown)}")
    now = int(time.time() * 1000)
    items = [r if isinstance(r, Record) else Record(r) for r in records]
    times = [now if r.timestamp is None else r.timestamp for r in items] or [now]
    deltas = [i if r.offset is None else r.offset for i, r in enumerate(items)]
    if payload is None:
        encoded = (encode_record(r, deltas[i], times[i] - times[0]) for i, r in enumerate(items))
        payload = COMPRESSORS[codec](b"".join(encoded))
    values = {
        "attributes": CODECS.index(codec.removesuffix("-raw")),
        "last_offset_delta": deltas[-1] if deltas else -1,
        "base_timestamp": times[0],
        "max_timestamp": max(times),
        "producer_id": -1,
        "producer_epoch": -1,
        "base_sequence": -1,
        "record_count": len(items),
    } | header
    checked = _pack(CHECKED_FIELDS, values) + payload
    values = {
        "base_offset": 0,
        "length": 9 + len(checked),
        "partition_leader_epoch": -1,
        "magic": 2,
        "crc": crc32c(checked),
    } | header
    return _pack(UNCHECKED_FIELDS, values) + checked


def _pack(fields: dict[str, str], values: dict[str, int]) -> bytes:
    return b"".join(struct.pack(layout, values[name]) for name, layout in fields.items())


def parse_batches(data: bytes) -> list[Message]:
    """The whole batches in a fetched run, each with its header, `codec`, `records` and `raw`."""
    batches = []
    reader = Reader(data)
    while reader.remaining >= 12:
        size = 12 + struct.unpack_from(">i", data, reader.position + 8)[0]
        if size > reader.remaining:
            break  # A fetch may end in part of a batch.
        batches.append(_parse_batch(reader.take(size)))
    return batches


def parse_records(data: bytes) -> list[Record]:
    return [record for batch in parse_batches(data) for record in batch.records]


def _parse_batch(raw: bytes) -> Message:
    reader = Reader(raw)
    batch = Message({name: reader.unpack(layout) for name, layout in UNCHECKED_FIELDS.items()})
    if batch.magic != 2 or batch.crc != crc32c(raw[reader.position :]):
        raise WireError(f"bad magic or checksum in {batch}")
    batch.update({name: reader.unpack(layout) for name, layout in CHECKED_FIELDS.items()})
    codec = CODECS[batch.attributes & 0x07]
    body = Reader(DECOMPRESSORS[codec](reader.take(reader.remaining)))
    records = [_parse_record(batch, body) for _ in range(batch.record_count)]
    body.finish("the last record of a batch")
    batch.update(codec=codec, records=records, raw=raw)
    return batch


def _read_varint(reader: Reader) -> int:
    value = reader.uvarint()
    return value >> 1 ^ -(value & 1)


def _read_sized(reader: Reader) -> bytes | None:
    size = _read_varint(reader)
    return None if size == -1 else reader.take(size)


def _parse_record(batch: Message, body: Reader) -> Record:
    reader = Reader(body.take(_read_varint(body)))
    reader.take(1)
    timestamp = batch.base_timestamp + _read_varint(reader)
    if batch.attributes & LOG_APPEND_TIME:
        timestamp = batch.max_timestamp
    offset = batch.base_offset + _read_varint(reader)
    key, value = _read_sized(reader), _read_sized(reader)
    headers = [
        (reader.take(_read_varint(reader)).decode(), _read_sized(reader))
        for _ in range(_read_varint(reader))
    ]
    reader.finish("a record")
    return Record(value, key, headers, timestamp, offset)
