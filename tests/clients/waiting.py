"""Tests wait for conditions. The deadline is generous, since it only ends a test that has failed."""

import time
from collections.abc import Callable
from typing import TypeVar

DEADLINE_S = 60.0

T = TypeVar("T")


def eventually(what: str, probe: Callable[[], T | None], timeout_s: float = DEADLINE_S) -> T:
    """Returns the first true value of `probe`. A probe may also say "not yet" by failing an assertion."""
    deadline = time.monotonic() + timeout_s
    while True:
        cause = None
        try:
            if found := probe():
                return found
        except AssertionError as error:
            cause = error
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout_s} s for {what}") from cause
        time.sleep(0.05)
