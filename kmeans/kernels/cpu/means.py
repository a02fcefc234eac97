"""The `Means` of a fit whose partial sums arrive in the host's memory."""

from __future__ import annotations

import numpy as np

from kmeans.kernels.arrays import DeviceArray, aligned_copy, to_host
from kmeans.kernels.cpu.distance import paired_distances
from kmeans.kernels.exact.integer_sums import Grid
from kmeans.kernels.exact.quotients import add_and_divide


class CpuMeans:
    """See `kmeans.kernels.interface.Means`."""

    def __init__(self, k: int, d: int, grid: Grid) -> None:
        self._units = grid.units
        self.sums = np.zeros((k, grid.n_limbs, d), np.int64)
        self.values = np.zeros((k, d))

    def add(self, clusters: np.ndarray, sums: DeviceArray, weights: np.ndarray) -> None:
        add_and_divide(to_host(sums), clusters, weights, self._units, self.sums, self.values)

    def total(self) -> np.ndarray:
        return self.sums.sum(axis=0, keepdims=True)

    def rounded(self, dtype: np.dtype) -> np.ndarray:
        centroids = aligned_copy(self.values, dtype)
        centroids.flags.writeable = False
        return centroids

    def distances(self, centroids: np.ndarray | None, others: np.ndarray) -> np.ndarray:
        return paired_distances(self.values if centroids is None else centroids, others)
