"""The `Means` of a fit whose partial sums are on this process's GPU, and need never leave it."""

from __future__ import annotations

from collections import deque

import cupy
import numpy as np

from kmeans.kernels.arrays import DeviceArray, is_cupy
from kmeans.kernels.exact.integer_sums import Grid
from kmeans.kernels.gpu.compiler import MEANS
from kmeans.kernels.gpu.frame import Middle, padded
from kmeans.kernels.gpu.launch import (
    BLOCK_SIZE,
    MAX_BLOCKS,
    PARTIAL_SUMS,
    WARP_SIZE,
    kernel,
    kernel_on_grid,
)
from kmeans.kernels.gpu.memory import sharing
from kmeans.kernels.gpu.sums import GpuChanges, tallied
from kmeans.kernels.gpu.targets import Centroids
from kmeans.kernels.gpu.transfer import Reading, converted, fetch, localise, upload
from kmeans.kernels.interface import Course, Step
from kmeans.kernels.partials import QueuedChanges


class GpuMeans:
    """See `kmeans.kernels.interface.SteppingMeans`."""

    def __init__(self, k: int, d: int, grid: Grid, magnitude: float) -> None:
        self._units, self._magnitude = upload(grid.units, np.float64), magnitude
        with sharing():
            self.sums = cupy.zeros((k, grid.n_limbs, d), np.int64)
            self.values = cupy.zeros((k, d), np.float64)
        self._recent: deque[Centroids] = deque(maxlen=4)  # so that none is uploaded twice
        self._weights: tuple[DeviceArray, DeviceArray] | None = None  # units and sums, for `step`

    def add(self, clusters: np.ndarray, sums: DeviceArray, weights: np.ndarray) -> None:
        (m, n_limbs, d), self._weights = sums.shape, None
        sums = localise(sums, sums.dtype) if is_cupy(sums) else upload(sums, sums.dtype)
        changes = (sums, upload(clusters, np.int64), upload(weights, np.float64), m)
        kernel("add_to_means", MEANS, m * d)(
            *changes, self._units, n_limbs, d, self.sums, self.values
        )

    def step(self, changes: QueuedChanges | None, old: np.ndarray, course: Course) -> Step:
        (k, n_limbs, d), n_weight_limbs = self.sums.shape, course.weight_grid.n_limbs
        centroids, squares = cupy.empty((k, d), np.float64), cupy.zeros(3 * k + 2, np.float64)
        adding: tuple[object, ...] = None, 0, None, None, 0, None, None
        record, along = [squares], list[Reading]()
        if changes is not None:
            assert isinstance(changes, GpuChanges)
            self._weights = self._weights or (
                upload(course.weight_grid.units, np.float64),
                upload(course.weight_sums, np.int64),
            )
            record.append(cupy.empty((k, 2 + n_weight_limbs), np.int64))
            weighing = changes.weighed, self._weights[0], n_weight_limbs, self._weights[1]
            adding = changes.copies, len(changes.copies), *weighing, record[1]
            along += changes.along

        before, is_float32 = Centroids.of(old), int(course.dtype == np.float32)
        dividing = self._units, n_limbs, k, d, self.sums, self.values
        placing = self._resident(course.middle), before.exact, is_float32, course.unit_rounding
        grid = min(k, MAX_BLOCKS), min(padded(d, WARP_SIZE), BLOCK_SIZE)
        kernel_on_grid("step_means", MEANS, *grid)(*adding, *dividing, *placing, centroids, squares)
        found, *moves = fetch(record, along)

        to_middle, to_old, shifts = found[: 3 * k].reshape(3, k)
        # A unit centroid may lie much farther out than its mean, and then about that far from it.
        spans = np.maximum(to_middle, to_old) if course.unit_rounding else to_middle
        magnitude, middle = max(self._magnitude, found[-1]), Middle.at(course.middle[0], spans)
        new = Centroids(centroids, course.dtype, float(magnitude), middle=middle)
        new.shifts[before.number] = squares[2 * k : -1]
        added = tallied(moves[0][:, :2], moves[0][:, 2:]) if moves else None
        return Step(added, old, new, to_middle, to_old, shifts)

    def total(self) -> np.ndarray:
        return np.asarray(self.sums.sum(axis=0, keepdims=True).get())

    def rounded(self, dtype: np.dtype) -> np.ndarray:
        narrow = converted(self.values, dtype)
        exact = narrow.copy() if narrow is self.values else converted(narrow, self.values.dtype)
        host: np.ndarray = narrow.get()
        host.flags.writeable = False
        self._recent.append(Centroids(exact, dtype, self._magnitude, host))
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
