"""Greedy k-means++ on the device, by the kernels of greedy.cu. No step waits for the one before."""

from __future__ import annotations

from functools import cache

import cupy
import numpy as np

from kmeans.kernels.arrays import DeviceArray
from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.gpu.compiler import sampling
from kmeans.kernels.gpu.launch import BLOCK_SIZE, PARTIAL_SUMS, kernel, kernel_on_grid
from kmeans.kernels.gpu.transfer import upload
from kmeans.kernels.gpu.verdict import require
from kmeans.kernels.sample_interface import GreedyPlan, drawn

TERMS = 2048  # that a block fetches at once; as in in_order.cuh


class GpuChoice:
    """All of a pool's gains are recomputed for each row that is kept, side by side."""

    def __init__(self, rows: DeviceArray, weights: np.ndarray, plan: GreedyPlan) -> None:
        (n, d), size, unit = rows.shape, plan.pool_size, sampling(rows.dtype)
        self._rows, self._weights, self._plan = rows, upload(weights, np.float64), plan
        self._uniform = plan.stream.uniform(0, plan.k * size, cupy)
        self._record = cupy.full(1 + plan.k, len(plan.first), np.int64)  # the count, then positions
        self.pool, self._members = cupy.empty(size, np.int64), cupy.empty((size, d), np.float64)
        self._running, self.gains = cupy.empty(n, np.float64), cupy.empty(size, np.float64)
        self.distances, self.nearest = cupy.empty((size, n), np.float64), cupy.full(n, np.inf)
        self._draw_pool = kernel_on_grid("draw_pool", unit, 1, BLOCK_SIZE)
        self._pool_distances = kernel("pool_distances", unit, n * PARTIAL_SUMS)
        self._measure_gains = kernel_on_grid("measure_gains", unit, size, BLOCK_SIZE)
        self._keep_best = kernel("keep_best", unit, n)

        first = upload(plan.first, np.float64)
        for start in range(0, len(first), size):
            members = first[start : start + size]
            self._pool_distances(rows, n, d, None, members, len(members), self.distances)
            self.nearest = np.minimum(self.nearest, self.distances[: len(members)].min(axis=0))

    def step(self) -> None:
        rows, pool, members, distances = self._rows, self.pool, self._members, self.distances
        (n, d), k, count, chosen = rows.shape, self._plan.k, self._record[:1], self._record[1:]
        masses, size = (self._weights, self.nearest), len(pool)
        self._draw_pool(
            rows, n, d, *masses, self._uniform, count, k, self._running, size, pool, members
        )
        self._pool_distances(rows, n, d, pool, members, size, distances)
        for _ in range(self._plan.per_step):
            self._measure_gains(distances, n, *masses, pool, count, k, self.gains)
            self._keep_best(distances, n, pool, self.gains, size, self.nearest, count, chosen)

    def positions(self) -> np.ndarray:
        record: np.ndarray = self._record.get()
        return record[1 + len(self._plan.first) : 1 + record[0]]


@cache  # a failure is not cached, and so is raised on every call
def require_sound_choices(device: int, storage: np.dtype) -> None:
    """One step must give NumPy's bits on small whole numbers, whose distances are exact."""
    rng, stream, size = np.random.default_rng(0), Stream(0, 0), 3
    rows, weights = rng.integers(0, 100, (TERMS + 45, 9)), rng.uniform(0, 2, TERMS + 45)
    plan = GreedyPlan(rows[:1], 2, size, 1, stream, lambda function, n, work: None)
    choice = GpuChoice(upload(rows, storage), weights, plan)
    nearest = np.square(rows - rows[0]).sum(axis=1)
    require("pool_distances", choice.nearest, nearest)

    choice.step()
    pool = drawn(weights * nearest, stream.uniform(size, size))
    distances = np.square(rows - rows[pool, np.newaxis]).sum(axis=2)
    gains = np.cumsum(weights * np.maximum(nearest - distances, 0), axis=1)[:, -1]
    require("draw_pool", choice.pool, pool)
    require("pool_distances", choice.distances, distances)
    require("measure_gains", choice.gains, gains)
    require("keep_best", choice.positions(), [pool[gains.argmax()]])
    require("keep_best", choice.nearest, np.minimum(nearest, distances[gains.argmax()]))
