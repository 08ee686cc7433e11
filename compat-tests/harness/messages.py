"""Builds and parses message sets, the formats 0 and 1 that came before record batches."""

import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field

from xxhash import xxh32_intdigest

from .batches import CODECS, COMPRESSORS, DECOMPRESSORS, Record
from .codec import Reader, WireError

OLD_CODECS = CODECS[:4]


@dataclass
class OldMessage:
    """A wrapper has `inner` messages, with their offsets as written, in place of a value."""

    offset: int
    magic: int
    attributes: int
    timestamp: int | None
    key: bytes | None
    value: bytes | None
    inner: list["OldMessage"] = field(default_factory=list)

    @property
    def codec(self) -> str:
        return CODECS[self.attributes & 0x07]


def _sized(data: bytes | None) -> bytes:
    return struct.pack(">i", -1) if data is None else struct.pack(">i", len(data)) + data


def encode_message(magic: int, record: Record, attributes: int = 0, offset: int = 0) -> bytes:
    time = struct.pack(">q", -1 if record.timestamp is None else record.timestamp) if magic else b""
    body = bytes([magic, attributes]) + time + _sized(record.key) + _sized(record.value)
    return struct.pack(">qiI", offset, len(body) + 4, zlib.crc32(body)) + body


def _lz4_header_checksum(frame: bytes, magic: int) -> tuple[int, int]:
    """Its place and value. Format 0 wrongly counts the frame's magic number in."""
    at = 14 if frame[4] & 0x08 else 6
    return at, xxh32_intdigest(frame[4 if magic else 0 : at]) >> 8 & 0xFF


def with_lz4_checksum_of(magic: int, frame: bytes) -> bytes:
    at, checksum = _lz4_header_checksum(frame, magic)
    return frame[:at] + bytes([checksum]) + frame[at + 1 :]


def wrap(magic: int, codec: str, messages: bytes, attributes: int = 0) -> bytes:
    packed = COMPRESSORS[codec](messages)
    if codec == "lz4":
        packed = with_lz4_checksum_of(magic, packed)
    attributes |= CODECS.index(codec.removesuffix("-raw"))
    return encode_message(magic, Record(packed), attributes)


def build_message_set(magic: int, records: Sequence[Record | bytes], codec: str = "none") -> bytes:
    items = [r if isinstance(r, Record) else Record(r) for r in records]
    messages = b"".join(encode_message(magic, r, offset=n) for n, r in enumerate(items))
    return messages if codec == "none" else wrap(magic, codec, messages)


def parse_message_set(data: bytes) -> list[OldMessage]:
    """The whole messages. A fetch may end in part of one."""
    messages, reader = [], Reader(data)
    while reader.remaining >= 12:
        offset, size = reader.unpack(">q"), reader.unpack(">i")
        if size > reader.remaining:
            break
        messages.append(_parse_message(offset, reader.take(size)))
    return messages


def _parse_message(offset: int, raw: bytes) -> OldMessage:
    reader = Reader(raw)
    checksum, magic, attributes = reader.unpack(">I"), reader.unpack(">b"), reader.unpack(">b")
    if magic not in (0, 1) or checksum != zlib.crc32(raw[4:]):
        raise WireError(f"bad magic or checksum at offset {offset}")
    timestamp = reader.unpack(">q") if magic else None
    key, value = (None if (n := reader.unpack(">i")) == -1 else reader.take(n) for _ in range(2))
    reader.finish("a message")
    message = OldMessage(offset, magic, attributes, timestamp, key, value)
    if message.codec != "none" and value:
        if message.codec == "lz4":
            if value != with_lz4_checksum_of(magic, value):
                raise WireError(f"not the lz4 header checksum of format {magic}")
            value = with_lz4_checksum_of(1, value)
        message.value, message.inner = None, parse_message_set(DECOMPRESSORS[message.codec](value))
    return message


def message_records(data: bytes) -> list[Record]:
    """What a consumer makes of a message set."""
    records = []
    for outer in parse_message_set(data):
        inner = outer.inner or [outer]
        shift = outer.offset - inner[-1].offset if outer.magic else 0
        for message in inner:
            timestamp = (outer if outer.attributes & 0x08 else message).timestamp
            records.append(
                Record(message.value, message.key, [], timestamp, message.offset + shift)
            )
    return records
