"""The few nearest of some centroids, for each of a bounded number of rows."""

from __future__ import annotations

import math

import numpy as np

from kmeans.kernels.arrays import DeviceArray, to_host
from kmeans.kernels.interface import Kernels


def nearest_few(
    kernels: Kernels, rows: DeviceArray, centroids: np.ndarray | None, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The `(n, count)` nearest `centroids`, nearest first, and the canonical distances to them.

    With no centroids, they are the nearest of the other rows.
    """
    xp, rows = kernels.xp, kernels.adopt(rows)
    numbers, squares = (xp.empty((len(rows), count), dtype) for dtype in (np.int32, np.float64))
    for span, slab in kernels.samples.distances(rows, rows if centroids is None else centroids):
        each = xp.arange(len(slab))
        if centroids is None:
            slab[each, each + span.start] = math.inf
        for rank in range(count):
            numbers[span, rank] = nearest = slab.argmin(axis=1)
            squares[span, rank] = slab[each, nearest]
            slab[each, nearest] = math.inf
    return to_host(numbers), to_host(squares)
