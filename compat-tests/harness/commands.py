"""Runs the `klamm` commands against a broker."""

import json
from typing import Any

from .broker import Broker
from .peers import klamm_binary
from .processes import Background, run


class Klamm:
    def __init__(self, broker: Broker) -> None:
        self.address = broker.address

    def command(self, *arguments: object) -> list[str]:
        return [str(word) for word in (klamm_binary(), *arguments, "-b", self.address)]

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
