"""Tests wait for conditions, never for a fixed time."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class WaitedInVainError(AssertionError):
    """Not a `TimeoutError`, which is an `OSError` and so would pass for a broker that hung up."""


def wait_for(
    what: str, condition: Callable[[], T | None], timeout: float = 60, interval: float = 0.05
) -> T:
    """Polls until `condition` gives a true value, and returns it."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise WaitedInVainError(f"waited {timeout} s for {what}")
        time.sleep(interval)
    return value
