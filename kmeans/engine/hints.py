"""What a worker keeps about a block from one pass to the next, outside Dask's sight.

None of it is needed. A task takes its block's hints out when it starts and puts them back when it
succeeds, so one that is retried, stolen or run twice finds either whole hints or none.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, field

from kmeans.kernels.arrays import DeviceArray
from kmeans.kernels.interface import Assignment
from kmeans.kernels.passes import Coverage

# A client that is killed cannot end its fit, so hints that go unused for this long are dropped.
LEASE_SECONDS = 120.0


@dataclass
class Hints:
    rows: DeviceArray | None = None  # only if the device needed a copy of its own
    weights: DeviceArray | None = None
    labels: Assignment | Coverage | None = None


@dataclass
class _Lease:
    blocks: dict[int, Hints] = field(default_factory=dict)
    expires: float = 0.0
    ended: threading.Event = field(default_factory=threading.Event)


_lock = threading.Lock()
_leases: dict[str, _Lease] = {}
_ended: deque[str] = deque(maxlen=256)  # their last tasks may still be running


@contextmanager
def borrowed(placement: str, block: int) -> Iterator[Hints]:
    started = time.monotonic()
    with _lock:
        hints = _leases[placement].blocks.pop(block, Hints()) if placement in _leases else Hints()
    yield hints
    with _lock:
        if placement in _ended:
            return
        if placement not in _leases:
            _leases[placement] = _Lease()
            threading.Thread(
                target=_expire, args=(placement, _leases[placement]), daemon=True
            ).start()
        lease, now = _leases[placement], time.monotonic()
        lease.blocks[block] = hints
        lease.expires = max(lease.expires, now + max(LEASE_SECONDS, 10 * (now - started)))


def _expire(placement: str, lease: _Lease) -> None:
    while not lease.ended.wait(LEASE_SECONDS / 4):
        with _lock:
            if time.monotonic() > lease.expires:
                _leases.pop(placement, None)
                return


def end(placement: str) -> None:
    """Free the hints for one placement of a fit's blocks, and stop its running tasks."""
    with _lock:
        _ended.append(placement)
        if lease := _leases.pop(placement, None):
            lease.blocks.clear()
            lease.ended.set()


def raise_if_ended(placement: str) -> None:
    with _lock:
        if placement in _ended:
            raise CancelledError


def count() -> int:
    """The blocks that this process holds hints for."""
    with _lock:
        return sum(len(lease.blocks) for lease in _leases.values())
