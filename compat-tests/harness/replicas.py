"""Reads a node's copy of a partition from its files, since a follower serves no consumer."""

import base64
import uuid
from pathlib import Path

from .batches import parse_batches
from .broker import Broker
from .codec import Message, WireError

KLAMM_FILE_HEADER_BYTES = 16


def stored_batches(node: Broker, topic: Message, index: int = 0) -> list[Message]:
    """`topic` is from `calls.describe_topic`. A running node may replace files meanwhile."""
    if node.kind == "kafka":
        files, start = node.data.glob(f"{topic.name}-{index}/*.log"), 0
    else:
        files = node.data.glob(f"logs/topics/{_folder(topic.topic_id)}/{index}-*.log")
        start = KLAMM_FILE_HEADER_BYTES
    batches: list[Message] = []
    try:
        # Klamm truncates by starting a new branch of files, which overrides the older ones' tails.
        for _, base, file in sorted(map(_place, files)):
            batches = [batch for batch in batches if batch.base_offset < base]
            batches += _batches_in(file, start)
    except FileNotFoundError:
        return stored_batches(node, topic, index)
    return batches


def _batches_in(file: Path, start: int) -> list[Message]:
    """A busy segment of Klamm's ends in zeros, amid which a batch may be half written just now."""
    data, end = file.read_bytes()[start:], 0
    while length := int.from_bytes(data[end + 8 : end + 12]):
        end += 12 + length
    try:
        return parse_batches(data[:end])
    except WireError:
        if file.read_bytes()[start:] == data:
            raise
        return _batches_in(file, start)


def _place(file: Path) -> tuple[int, int, Path]:
    """The branch and base offset, from BASE or PARTITION-BASE-REVISION[-BRANCH]."""
    numbers = [int(part) for part in file.stem.split("-")]
    return numbers[3] if len(numbers) > 3 else 0, numbers[1 if len(numbers) > 1 else 0], file


def _folder(topic_id: uuid.UUID) -> str:
    return base64.urlsafe_b64encode(topic_id.bytes).decode().rstrip("=")
