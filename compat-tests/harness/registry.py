"""Calls the schema registry's routes."""

import json
import struct
from typing import Any

from .broker import Broker
from .logins import Login
from .security import ADMIN
from .web import exchange

CONTENT_TYPE = "application/vnd.schemaregistry.v1+json"


def record(*fields: str, name: str = "Row") -> dict[str, Any]:
    """An Avro schema of fields such as `double:int`."""
    pairs = (field.split(":") for field in fields)
    return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in pairs]}


def envelope(schema_id: int, body: bytes) -> bytes:
    return struct.pack(">bi", 0, schema_id) + body


def draft(schema: object, **more: object) -> dict[str, object]:
    return {"schema": schema if isinstance(schema, str) else json.dumps(schema), **more}


class Registry:
    def __init__(self, broker: Broker, login: Login | None = ADMIN, namespace: str = "") -> None:
        self.broker, self.headers = broker, {"Content-Type": CONTENT_TYPE}
        self.root = f"/registry/{namespace}" if namespace else ""
        self.url = f"http://{broker.host}:{broker.http_port}{self.root}"
        if login and broker.security:
            self.headers["Authorization"] = login.http_authorization

    def request(self, method: str, path: str, body: object = None) -> tuple[int, Any]:
        response, text = exchange(self.broker, method, f"{self.root}/{path}", body, self.headers)
        return response.status, json.loads(text)

    def __call__(self, method: str, path: str, body: object = None) -> Any:
        """A request that must succeed."""
        status, reply = self.request(method, path, body)
        assert status == 200, (method, path, status, reply)
        return reply

    def refusal(self, method: str, path: str, body: object = None) -> tuple[int, str]:
        """The code and the message of a request that must fail."""
        status, reply = self.request(method, path, body)
        assert status != 200 and str(reply["error_code"]).startswith(str(status)), (status, reply)
        return reply["error_code"], reply["message"]

    def code(self, method: str, path: str, body: object = None) -> int:
        return self.refusal(method, path, body)[0]

    def register(self, subject: str, schema: object, **more: object) -> int:
        return int(self("POST", f"subjects/{subject}/versions", draft(schema, **more))["id"])
