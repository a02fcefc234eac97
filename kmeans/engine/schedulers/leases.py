"""What a process keeps for a fit from one task to the next, outside Dask's sight.

The client renews a lease while its job runs, and ends it afterwards. So the lease of a client that
was killed runs out by itself. What must not outlast a change of workers is kept in a sublease,
named "lease/number", which also ends with the lease.
"""

from __future__ import annotations

import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError, Executor
from typing import Any, Generic, TypeVar

from kmeans.dask_internals import thread_pool
from kmeans.engine.schedulers.interface import BlocksLostError
from kmeans.kernels.devices import give_back_memory

LEASE_SECONDS = 120.0

Name = TypeVar("Name")
Value = TypeVar("Value")


class Shelf(Generic[Name, Value]):
    """One kind of thing that leases keep. ``lease[shelf]`` is a dictionary of those."""


_POOLS = Shelf[str, Executor]()


class Lease:
    """The hints, replicas, samples and threads that belong to one placement."""

    def __init__(self) -> None:
        self.renewed = time.monotonic()
        self.ended = threading.Event()
        self.on_end: list[Callable[[], None]] = []
        self._shelves: dict[Shelf[Any, Any], dict[Any, Any]] = {}
        self._error: type[Exception] = CancelledError
        self._making = threading.RLock()

    def __getitem__(self, shelf: Shelf[Name, Value]) -> dict[Name, Value]:
        return self._shelves.setdefault(shelf, {})

    def get_or_make(
        self, shelf: Shelf[Name, Value], name: Name, make: Callable[[], Value]
    ) -> Value:
        """The value of this `name`, which the first task to ask for it makes."""
        with self._making:
            if (value := self[shelf].get(name)) is None:
                value = self[shelf][name] = make()
        return value

    def pool(self, name: str, n_threads: int) -> Executor:
        """Threads for work within a task. They end with the lease."""
        return self.get_or_make(_POOLS, name, lambda: thread_pool(n_threads))

    def raise_if_ended(self) -> None:
        if self.ended.is_set():
            raise self._error("a worker has not heard from the client for too long")

    def end(self, error: type[Exception] = CancelledError) -> None:
        """Free everything, and stop the running tasks with `error`."""
        self._error = error
        self.ended.set()
        for kept in list(self._shelves.values()):
            kept.clear()  # in place, since others may hold the dictionary
        while self.on_end:
            self.on_end.pop()()


_lock = threading.Lock()
_leases: dict[str, Lease] = {}
_ended: deque[str] = deque(maxlen=256)  # their last tasks may still be on their way


def lease_named(name: str, runs_out: bool = True) -> Lease:
    """The lease of this name, which begins with its first use."""
    if name != outer(name):
        lease_named(outer(name))
    with _lock:
        if name in _ended or outer(name) in _ended:
            raise CancelledError
        if name not in _leases:
            _leases[name] = Lease()
            if runs_out and name == outer(name):
                threading.Thread(target=_run_out, args=(name, _leases[name]), daemon=True).start()
        return _leases[name]


def existing(name: str) -> Lease | None:
    return _leases.get(name)


def outer(name: str) -> str:
    """The name of the lease that a sublease is part of."""
    return name.partition("/")[0]


def renew(name: str) -> None:
    if lease := existing(name):
        lease.renewed = time.monotonic()


def end(name: str) -> None:
    with _lock:
        _ended.append(name)
    _end(name, CancelledError)


def count() -> int:
    """The leases in this process."""
    return len(set(map(outer, list(_leases))))


def _end(name: str, error: type[Exception]) -> None:
    with _lock:
        ending = [_leases.pop(each) for each in list(_leases) if name in (each, outer(each))]
    for lease in ending:
        lease.end(error)
    if ending and not _leases and "distributed" in sys.modules:
        give_back_memory()  # distributed receives arrays through RMM, which has its own pool


def _run_out(name: str, watched: Lease) -> None:
    while not watched.ended.wait(LEASE_SECONDS / 4):
        if time.monotonic() > watched.renewed + LEASE_SECONDS:
            _end(name, BlocksLostError)  # a client that was only asleep then recovers
