"""The few nearest of some centroids, for each of a bounded number of rows."""

from __future__ import annotations

import numpy as np

from kmeans.kernels.arrays import DeviceArray, to_host
from kmeans.kernels.interface import Block, Kernels


def nearest_few(
    kernels: Kernels, rows: DeviceArray, centroids: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The `(n, count)` nearest `centroids`, nearest first, and the canonical distances to them."""
    rows = kernels.adopt(rows)
    numbers, squares = kernels.nearest(Block(rows, kernels.extent(rows).largest), centroids, count)
    return to_host(numbers), to_host(squares)


def nearest_others(
    kernels: Kernels, centroids: np.ndarray, count: int, chosen: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """Each `chosen` centroid's `count` nearest others, nearest first."""
    numbers, _ = nearest_few(kernels, centroids[chosen], centroids, count + 1)
    is_own = numbers == np.arange(len(centroids))[chosen, np.newaxis]
    is_own[:, -1] |= ~is_own.any(axis=1)  # equal centroids have taken its place
    return numbers[~is_own].reshape(len(numbers), count)
