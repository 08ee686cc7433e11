"""One request to a broker's HTTP listener."""

import http.client
import json
from collections.abc import Mapping
from contextlib import closing

from .broker import Broker


def exchange(
    broker: Broker, method: str, path: str, body: object, headers: Mapping[str, str]
) -> tuple[http.client.HTTPResponse, bytes]:
    """The response and its body. Bytes are sent as they are, and anything else as JSON."""
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    with closing(http.client.HTTPConnection(broker.host, broker.http_port, 60)) as connection:
        connection.request(method, path, data, headers)
        response = connection.getresponse()
        return response, response.read()
