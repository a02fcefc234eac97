"""The float32 screen of `exact/screen.py`, where tensor cores would not repay the packing.

Two things widen that proof's e. The row's norm may be summed in float32, which adds duN. And a
short row's dot product starts from the centroid's term, so its sums reach 2N: another duN.
"""

from __future__ import annotations

import cupy
import numpy as np

from kmeans.kernels.arrays import DeviceArray
from kmeans.kernels.exact.screen import underflow_allowance
from kmeans.kernels.gpu.divided import stored, unit_for
from kmeans.kernels.gpu.frame import GpuFrame, padded
from kmeans.kernels.gpu.launch import kernel
from kmeans.kernels.gpu.slab import GpuBounds, Queue

SHORT_WIDTHS, LONG_WIDTH, GROUP, BLOCK_SIZE = (4, 8, 16), 32, 16, 128  # as in fma_screen.cu
MAX_SHORT = SHORT_WIDTHS[-1] - 1  # features
FEW_CENTROIDS = 3 * GROUP


def suits(k: int, d: int) -> bool:
    return d <= MAX_SHORT or k <= FEW_CENTROIDS


def errors(d: int) -> tuple[float, float]:
    """The proof's e and t."""
    roundings = ((3 if d <= MAX_SHORT else 2) * d + 16) * 2.0**-24
    return roundings / (1 - roundings), underflow_allowance(d)


class FmaScreen:
    """Centroids tabulated for fma_screen.cu, and the launch that scores rows against them."""

    def __init__(self, centroids: DeviceArray, frame: GpuFrame, like: np.dtype) -> None:
        """Tabulate float64 `centroids`, with the kernels for rows of dtype `like`."""
        k, d = centroids.shape
        width = next((width for width in SHORT_WIDTHS if width > d), LONG_WIDTH)
        places = padded(k, GROUP)
        arrays = [cupy.empty(places * size, np.float32) for size in (padded(d, width), 1)]
        self._table, self._k = (*frame.arguments, *errors(d), width, *arrays), k
        self._name = "screen_short_rows" if d <= MAX_SHORT else "screen_long_rows"
        kernel("tabulate", like, places * width)(centroids, k, *self._table)

    def apply(self, rows: DeviceArray, queue: Queue, bounds: GpuBounds, lists: DeviceArray) -> None:
        launch = kernel(self._name, unit_for(rows), len(rows), BLOCK_SIZE)
        launch(*stored(rows), *self._table, self._k, *queue, *bounds, lists)
