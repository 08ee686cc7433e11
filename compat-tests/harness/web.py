"""One request to a broker's HTTP listener."""

import http.client
import json
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from .broker import Broker


def exchange(
    broker: Broker, method: str, path: str, body: object, headers: Mapping[str, str]
) -> tuple[int, Any]:
    """The status, and the JSON or text if any came. Bytes are sent as they are."""
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    with closing(http.client.HTTPConnection(broker.host, broker.http_port, 60)) as connection:
        connection.request(method, path, data, headers)
        response = connection.getresponse()
        text = response.read()
    is_json = response.getheader("Content-Type", "").endswith("json")
    return response.status, json.loads(text) if is_json else text.decode() or None
