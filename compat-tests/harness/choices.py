"""Keeps the usual run short where a slow test is repeated for every client."""

from collections.abc import Iterable
from typing import Any

import pytest

from .clients import Client

MAIN_CLIENTS = ("java", "confluent-kafka", "franz-go")


def mostly_long(clients: Iterable[Client]) -> list[Any]:
    """Parameters, of which all but the main clients run only under `--long`."""
    return [
        pytest.param(it, id=it.name, marks=[] if it.name in MAIN_CLIENTS else [pytest.mark.long])
        for it in clients
    ]
