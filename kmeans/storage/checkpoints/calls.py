"""Calls to a store that may never return, as on a dead mount or a silent server."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from kmeans.engine.schedulers.interface import setting_in_seconds

Outcome = TypeVar("Outcome")

_SETTING = "kmeans.checkpoint-timeout"
_SLOWEST_BYTES_PER_SECOND = 1e6


class OverdueError(Exception):
    """A call has outlasted its time limit. It may still end."""


def time_limit(n_bytes: int = 0) -> float:
    """The seconds that a store gets for a call that moves `n_bytes`."""
    return setting_in_seconds(_SETTING, "30 seconds") + n_bytes / _SLOWEST_BYTES_PER_SECOND


class StoreCall(Generic[Outcome]):
    """A call on a daemon thread. An executor's thread would keep the process from exiting."""

    def __init__(self, call: Callable[[], Outcome], limit: float) -> None:
        self.limit, self._began = limit, time.monotonic()
        self._outcome: Future[Outcome] = Future()
        self._thread = threading.Thread(None, self._run, "kmeans-checkpoint", [call], daemon=True)
        self._thread.start()

    def _run(self, call: Callable[[], Outcome]) -> None:
        try:
            self._outcome.set_result(call())
        except BaseException as error:
            self._outcome.set_exception(error)

    @property
    def age(self) -> float:
        return time.monotonic() - self._began

    @property
    def is_running(self) -> bool:
        return not self._outcome.done()

    def result(self, at_most: float = math.inf) -> Outcome:
        """Wait for the call until its limit, and for `at_most` so many seconds from now."""
        self._thread.join(min(self.limit - self.age, at_most, threading.TIMEOUT_MAX))
        if self.is_running:
            raise OverdueError(f"no answer in {self.age:.0f} s: see the Dask setting {_SETTING}")
        return self._outcome.result()
