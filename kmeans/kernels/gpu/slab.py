"""The arrays that a search's kernels hand to each other, for one slab of rows."""

from __future__ import annotations

from typing import NamedTuple

import cupy
import numpy as np

from kmeans.kernels.arrays import DeviceArray

MAX_CANDIDATES, GATHERED_BY_A_THREAD = 12, 8  # both as in queue.cuh


class GpuBounds(NamedTuple):
    """Each row's label, and bounds on its distance to that centroid and to all others."""

    labels: DeviceArray  # (n,) int32
    upper: DeviceArray  # (n,) float32
    lower: DeviceArray  # (n,) float32

    @classmethod
    def empty(cls, n: int) -> GpuBounds:
        return cls(*(cupy.empty(n, dtype) for dtype in (np.int32, np.float32, np.float32)))

    def between(self, start: int, stop: int) -> GpuBounds:
        return GpuBounds(*(array[start:stop] for array in self))


class Queue(NamedTuple):
    """The numbers of the rows that wait for a kernel. Their count stays on the device."""

    rows: DeviceArray  # int32, with room for the whole slab
    size: DeviceArray  # (1,) int32
