"""Reads a node's copy of a partition from its files, since a follower serves no consumer."""

import base64
import uuid

from .batches import parse_batches
from .broker import Broker
from .codec import Message

KLAMM_FILE_HEADER_BYTES = 16


def stored_batches(node: Broker, topic: Message, index: int = 0) -> list[Message]:
    """`topic` is from `calls.describe_topic`. A running node may replace files meanwhile."""
    if node.kind == "kafka":
        files, start = node.data.glob(f"{topic.name}-{index}/*.log"), 0
    else:
        files = node.data.glob(f"logs/topics/{_folder(topic.topic_id)}/{index}-*.log")
        start = KLAMM_FILE_HEADER_BYTES
    try:
        batches = [batch for file in files for batch in parse_batches(file.read_bytes()[start:])]
    except FileNotFoundError:
        return stored_batches(node, topic, index)
    return sorted(batches, key=lambda batch: batch.base_offset)


def _folder(topic_id: uuid.UUID) -> str:
    return base64.urlsafe_b64encode(topic_id.bytes).decode().rstrip("=")
