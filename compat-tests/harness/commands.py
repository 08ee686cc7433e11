"""Runs the `klamm` commands against a broker."""

import json
import tempfile
from typing import Any

from .broker import Broker
from .logins import Login
from .peers import klamm_binary
from .processes import Background, run
from .security import ADMIN


class Klamm:
    """It uses `login` if the broker asks for one."""

    def __init__(self, broker: Broker, login: Login = ADMIN) -> None:
        self.address, self.admin_url = broker.address, f"http://{broker.host}:{broker.http_port}"
        self.options: list[object] = []
        if broker.security:
            handle, path = tempfile.mkstemp(".properties", "client-", broker.folder)
            with open(handle, "w") as file:
                file.write(broker.security.client_properties(login))
            self.options = ["--command-config", path]

    def command(self, *arguments: object) -> list[str]:
        is_http = arguments[0] in ("tenant", "namespace", "link", "schema")
        where = ["--admin-url", self.admin_url] if is_http else ["-b", self.address]
        return [str(word) for word in (klamm_binary(), *arguments, *where, *self.options)]

    def __call__(self, *arguments: object, stdin: str = "") -> str:
        """The output of a command that must succeed without a warning."""
        result = run(self.command(*arguments), stdin)
        assert result.stderr == "", result.stderr
        return result.stdout

    def json(self, *arguments: object, stdin: str = "") -> Any:
        return json.loads(self(*arguments, "--json", stdin=stdin))

    def error(self, *arguments: object, stdin: str = "") -> str:
        """The one line that a command which must fail gives as its reason."""
        result = run(self.command(*arguments), stdin, status=1)
        (line,) = result.stderr.splitlines()
        return line

    def start(self, *arguments: object) -> Background:
        return Background(self.command(*arguments))
