"""Calls Klamm's `/admin/v2` routes."""

import json
from collections.abc import Sequence
from typing import Any

from .broker import Broker
from .logins import Login
from .security import ADMIN
from .web import exchange


class Admin:
    def __init__(self, broker: Broker, login: Login | None = ADMIN) -> None:
        self.broker, self.headers = broker, {"Content-Type": "application/json"}
        if login and broker.security:
            self.headers["Authorization"] = login.http_authorization

    def request(self, method: str, path: str, body: object = None) -> tuple[int, Any]:
        """The status, and the JSON if any came."""
        response, text = exchange(self.broker, method, f"/admin/v2/{path}", body, self.headers)
        is_json = response.getheader("Content-Type") == "application/json"
        return response.status, json.loads(text) if is_json else text.decode() or None

    def __call__(self, method: str, path: str, body: object = None) -> Any:
        """A request that must succeed."""
        status, reply = self.request(method, path, body)
        assert status in (200, 204), (method, path, status, reply)
        return reply

    def create_namespace(self, name: str, admins: Sequence[str] = ()) -> None:
        """Makes its tenant too, with these administrators, if there is none."""
        tenant = name.partition("/")[0]
        if tenant not in self("GET", "tenants"):
            self("PUT", f"tenants/{tenant}", {"adminRoles": list(admins)})
        self("PUT", f"namespaces/{name}")
