"""Runs clients and tools, so that a failure shows what they said."""

import json
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

from .waiting import wait_for


def run(
    command: Sequence[object],
    stdin: str = "",
    *,
    status: int | None = 0,
    environment: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end, and checks its exit status unless that is None."""
    result = subprocess.run(
        [str(word) for word in command],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        env=os.environ | dict(environment or {}),
        timeout=120,
        check=False,
    )
    assert status in (None, result.returncode), f"{command}\n{result.stdout}\n{result.stderr}"
    return result


class Background:
    """A process whose lines of output gather while the test goes on. Its errors go to pytest."""

    def __init__(
        self, command: Sequence[object], environment: Mapping[str, str] | None = None
    ) -> None:
        self.lines: list[str] = []
        self.process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            env=os.environ | dict(environment or {}),
            process_group=0,
        )
        self._reader = threading.Thread(target=self._gather, daemon=True)
        self._reader.start()

    def _gather(self) -> None:
        for line in self.process.stdout or []:
            self.lines.append(line.removesuffix("\n"))

    @property
    def records(self) -> list[Any]:
        return [json.loads(line) for line in self.lines]

    def wait_for(self, what: str, condition: Callable[[], object]) -> None:
        """Gives up at once if the process ends first."""

        def is_met() -> bool:
            running = self._reader.is_alive()
            met = bool(condition())
            assert met or running, f"{self.process.args!r} ended before {what}"
            return met

        wait_for(what, is_met)

    def wait_for_lines(self, count: int) -> None:
        self.wait_for(f"{count} lines", lambda: len(self.lines) >= count)

    def write(self, text: str) -> None:
        assert self.process.stdin
        self.process.stdin.write(text)
        self.process.stdin.flush()

    def finish(self, by: signal.Signals | None = None) -> None:
        """Closes standard input, or sends a signal, and expects a clean exit."""
        assert self.process.stdin
        if by:
            self.process.send_signal(by)
        else:
            self.process.stdin.close()
        assert self.process.wait(60) == 0, self.process.args
        self._reader.join()

    def kill(self) -> None:
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
