"""What a process keeps for a fit from one task to the next, outside Dask's sight.

The client ends a lease with its placement, and renews it until then. So the lease of a client that
was killed runs out by itself. It holds the hints. What must not outlast a change of workers is in a
sublease, named "lease/number", which also ends with the lease.
"""

from __future__ import annotations

import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, Executor, Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

from dask.threaded import ContextAwareThreadPoolExecutor

from kmeans.engine.interface import BlocksLostError
from kmeans.engine.probes import Probe
from kmeans.kernels.arrays import DeviceArray
from kmeans.kernels.devices import give_back_memory
from kmeans.kernels.interface import Assignment
from kmeans.kernels.passes import Coverage

LEASE_SECONDS = 120.0

Value = TypeVar("Value")


@dataclass
class Hints:
    """What saves time on one block. Without it, a pass gives the same bits."""

    n_rows: int = 0
    worker: str = ""
    rows: DeviceArray | None = None  # the device's own copy, if it needed one; not yet divided
    weights: DeviceArray | None = None
    labels: Assignment | Coverage | None = None
    probes: dict[int, Probe] = field(default_factory=dict)  # of the rows, and of any weights
    divisors: Any = None  # by which a GPU prepares the rows as it reads them

    def for_rows(self, n: int, worker: str) -> Hints:
        """What still holds for a block of `n` rows that begins at the same row."""
        if n > self.n_rows or worker != self.worker:
            return Hints(n, worker)
        if n == self.n_rows:
            return self
        rows, weights = (
            None if array is None else array[:n] for array in (self.rows, self.weights)
        )
        return Hints(n, worker, rows, weights, self.labels and self.labels.head(n))


class Lease:
    """The hints, replicas, samples and threads that belong to one placement."""

    def __init__(self) -> None:
        self.hints: dict[int, Hints] = {}  # by a block's first row
        self.uploads: dict[
            tuple[int, int], Future[Hints]
        ] = {}  # in a sublease: by first row and id
        self.values: dict[Any, Any] = {}
        self.renewed = time.monotonic()
        self.ended = threading.Event()
        self.on_end: list[Callable[[], None]] = []
        self._error: type[Exception] = CancelledError
        self._making = threading.RLock()

    def get_or_make(self, key: Any, make: Callable[[], Value]) -> Value:
        """The value under `key`, which the first task to ask for it makes."""
        with self._making:
            if key not in self.values:
                self.values[key] = make()
            value: Value = self.values[key]
        return value

    def pool(self, worker: str, n_threads: int) -> Executor:
        """A worker's threads for work within a task. They end with the lease."""
        return self.get_or_make(worker, lambda: ContextAwareThreadPoolExecutor(n_threads, "kmeans"))

    def raise_if_ended(self) -> None:
        if self.ended.is_set():
            raise self._error("a worker has not heard from the client for too long")

    def end(self, error: type[Exception] = CancelledError) -> None:
        """Free everything, and stop the running tasks with `error`."""
        self._error, self.hints, self.values = error, {}, {}
        self.ended.set()
        self.uploads.clear()  # in place, since each block's finalizer has it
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


def outer(name: str) -> str:
    """The name of the lease that a sublease is part of."""
    return name.partition("/")[0]


def renew(name: str) -> None:
    if found := _leases.get(name):
        found.renewed = time.monotonic()


def end(name: str) -> None:
    with _lock:
        _ended.append(name)
    _end(name, CancelledError)


def keep_hints(name: str, owners: Mapping[int, str]) -> None:
    """Free the hints of blocks that have gone elsewhere. `owners` go by first row."""
    if found := _leases.get(name):
        for first_row, hints in list(found.hints.items()):
            if owners.get(first_row) != hints.worker:
                found.hints.pop(first_row, None)


def count() -> int:
    """The leases in this process."""
    return len(set(map(outer, list(_leases))))


def _end(name: str, error: type[Exception]) -> None:
    with _lock:
        ending = [_leases.pop(each) for each in list(_leases) if name in (each, outer(each))]
    for lease in ending:
        lease.end(error)
    if ending and not _leases and "distributed" in sys.modules:  # which receives through RMM
        give_back_memory()


def _run_out(name: str, watched: Lease) -> None:
    while not watched.ended.wait(LEASE_SECONDS / 4):
        if time.monotonic() > watched.renewed + LEASE_SECONDS:
            _end(name, BlocksLostError)  # a client that was only asleep then recovers
