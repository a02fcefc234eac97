"""What the kernels of a search hand to each other."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import cupy
import numpy as np

from kmeans.kernels.arrays import DeviceArray

MAX_CANDIDATES, GATHERED_BY_A_THREAD = 12, 8  # both as in queue.cuh


class Bounds(NamedTuple):
    """See bounds.cuh."""

    labels: DeviceArray  # (n,) int32
    upper: DeviceArray  # (n,) float32
    lower: DeviceArray  # (n,) float32

    @classmethod
    def empty(cls, n: int) -> Bounds:
        return cls(*(cupy.empty(n, dtype) for dtype in (np.int32, np.float32, np.float32)))

    def between(self, start: int, stop: int) -> Bounds:
        return Bounds(*(array[start:stop] for array in self))


class Queue(NamedTuple):
    """Some of a slab's rows, by number. See queue.cuh."""

    rows: DeviceArray  # int32, with room for the whole slab
    size: DeviceArray  # (1,) int32


class DeviceScreen(Protocol):
    """A screen with its centroids on the device."""

    def apply(self, rows: DeviceArray, queue: Queue, bounds: Bounds, lists: DeviceArray) -> None:
        """Fill in `bounds` for the `rows` in `queue`: a label, or a mark of queue.cuh.

        The candidates of a row in doubt go to its line of the `(n, MAX_CANDIDATES)` `lists`.
        """
