"""The `Means` of a fit whose partial sums are on this process's GPU, and need never leave it."""

from __future__ import annotations

from collections import deque

import cupy
import numpy as np

from kmeans.kernels.arrays import DeviceArray, is_cupy
from kmeans.kernels.exact.integer_sums import Grid
from kmeans.kernels.gpu.compiler import MEANS
from kmeans.kernels.gpu.launch import PARTIAL_SUMS, kernel
from kmeans.kernels.gpu.targets import Centroids
from kmeans.kernels.gpu.transfer import converted, localise, upload


class GpuMeans:
    """See `kmeans.kernels.interface.Means`."""

    def __init__(self, k: int, d: int, grid: Grid, magnitude: float) -> None:
        self._units, self._magnitude = upload(grid.units, np.float64), magnitude
        self.sums = cupy.zeros((k, grid.n_limbs, d), np.int64)
        self.values = cupy.zeros((k, d), np.float64)
        self._recent: deque[Centroids] = deque(maxlen=4)  # so that none is uploaded twice

    def add(self, clusters: np.ndarray, sums: DeviceArray, weights: np.ndarray) -> None:
        m, n_limbs, d = sums.shape
        sums = localise(sums, sums.dtype) if is_cupy(sums) else upload(sums, sums.dtype)
        changes = (sums, upload(clusters, np.int64), upload(weights, np.float64), m)
        kernel("add_to_means", MEANS, m * d)(
            *changes, self._units, n_limbs, d, self.sums, self.values
        )

    def rounded(self, dtype: np.dtype) -> np.ndarray:
        narrow = converted(self.values, dtype)
        exact = narrow.copy() if narrow is self.values else converted(narrow, self.values.dtype)
        host: np.ndarray = narrow.get()
        host.flags.writeable = False
        self._recent.append(Centroids(host, exact, self._magnitude))
        return host

    def distances(self, centroids: np.ndarray | None, others: np.ndarray) -> np.ndarray:
        k, d = self.values.shape
        left = self.values if centroids is None else self._resident(centroids)
        result, stride = cupy.empty(k, np.float64), d if len(others) == k else 0
        kernel("paired_distances", MEANS, k * PARTIAL_SUMS)(
            left, self._resident(others), stride, k, d, result
        )
        distances: np.ndarray = result.get()
        return distances

    def _resident(self, centroids: np.ndarray) -> DeviceArray:
        if (resident := Centroids.of(centroids)) in self._recent:
            self._recent.remove(resident)
        self._recent.append(resident)
        return resident.exact
