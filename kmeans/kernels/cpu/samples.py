"""The CPU's `SampleKernels`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial, reduce

import numpy as np

from kmeans.kernels.arrays import DeviceArray
from kmeans.kernels.compiling import kernel
from kmeans.kernels.cpu import steps
from kmeans.kernels.interface import Block, Kernels
from kmeans.kernels.norms import directions
from kmeans.kernels.partials import first_occurrences
from kmeans.kernels.running import Batch, Pace, Running
from kmeans.kernels.sample_interface import Choice, GreedyPlan, InParts, drawn

_SLAB_DISTANCES = 2**20
_STEP_COST = 4  # multiply-adds, for each value of a row or centroid


class CpuSamples:
    def __init__(self, kernels: Kernels) -> None:
        self._kernels = kernels

    def choice(self, rows: np.ndarray, weights: np.ndarray, plan: GreedyPlan) -> Choice:
        return CpuChoice(
            self._kernels,
            self._kernels.adopt(rows.astype(plan.first.dtype, copy=False)),
            weights,
            plan,
        )

    def step(
        self, rows: np.ndarray, running: Running, batch: Batch, pace: Pace, in_parts: InParts
    ) -> None:
        work = _STEP_COST * (len(batch.numbers) * rows.size // len(rows) + running.centroids.size)
        in_parts(partial(steps.step, rows, running, batch, pace), len(running.centroids), work)

    def frozen(self, centroids: np.ndarray, reach: float, middle: np.ndarray) -> np.ndarray:
        view = centroids.view()
        view.flags.writeable = False  # so that threads share what they make from it
        return view

    def distances(
        self, rows: np.ndarray, others: DeviceArray
    ) -> Iterator[tuple[slice, np.ndarray]]:
        others = self._kernels.adopt(others)
        for start, stop in Block(rows, math.inf).slabs(max(1, _SLAB_DISTANCES // len(others))):
            slab = Block(rows[start:stop], math.inf)
            yield slice(start, stop), self._kernels.all_distances(slab, others)

    def exact(self, centroids: np.ndarray) -> np.ndarray:
        return np.asarray(centroids, np.float64)

    def placed(self, positions: np.ndarray, old: np.ndarray, reach: float | None) -> np.ndarray:
        if reach is None:
            return directions(positions, old).astype(old.dtype)
        return np.minimum(np.maximum(positions, -reach), reach).astype(old.dtype, copy=False)

    def sums(self, labels: np.ndarray, values: np.ndarray, k: int) -> np.ndarray:
        return np.bincount(labels, values, k)

    def row_sums(
        self, labels: np.ndarray, weights: np.ndarray, matrix: np.ndarray, k: int
    ) -> np.ndarray:
        sums = np.zeros((k, matrix.shape[1]))
        _add_by_label(matrix, weights, labels, sums)
        return sums

    def highest(self, labels: np.ndarray, values: np.ndarray, k: int) -> np.ndarray:
        highest, places = np.zeros(k), np.full(k, len(labels))
        np.maximum.at(highest, labels, values)
        reaching = np.flatnonzero(values == highest[labels])
        np.minimum.at(places, labels[reaching], reaching)
        return places

    def distinct(self, rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return positions[first_occurrences(rows[positions])]


class CpuChoice:
    """Keeping a row can only lower the others' gains, so only the highest is recomputed."""

    def __init__(
        self, kernels: Kernels, rows: np.ndarray, weights: np.ndarray, plan: GreedyPlan
    ) -> None:
        self._kernels, self._rows, self._weights, self._plan = kernels, rows, weights, plan
        self._positions: list[int] = []
        self._is_exhausted, size = False, plan.pool_size
        self._uniform = plan.stream.uniform(0, plan.k * size)
        pools = (plan.first[at : at + size] for at in range(0, len(plan.first), size))
        self._nearest = reduce(np.minimum, (self._distances(pool).min(axis=1) for pool in pools))

    def step(self) -> None:
        plan, weights, nearest = self._plan, self._weights, self._nearest
        done, size = len(plan.first) + len(self._positions), plan.pool_size
        if self._is_exhausted or done == plan.k or not (masses := weights * nearest).any():
            self._is_exhausted = True
            return
        pool = drawn(masses, self._uniform[done * size : (done + 1) * size])
        distances = self._distances(self._rows[pool])
        kept = np.empty(min(plan.per_step, plan.k - done), np.int64)
        n_kept = _keep_best(distances, weights, nearest, np.zeros(size), kept)
        self._positions += pool[kept[:n_kept]].tolist()

    def positions(self) -> np.ndarray:
        return np.array(self._positions, np.int64)

    def _distances(self, others: np.ndarray) -> np.ndarray:
        rows = self._rows

        def of_part(part: slice) -> np.ndarray:
            return self._kernels.all_distances(Block(rows[part], math.inf), others)

        parts = self._plan.in_parts(of_part, len(rows), rows.size * len(others))
        return np.concatenate(parts) if len(parts) > 1 else parts[0]


@kernel
def _keep_best(
    distances: np.ndarray,
    weights: np.ndarray,
    nearest: np.ndarray,
    gains: np.ndarray,
    kept: np.ndarray,
) -> int:
    """Fill `kept` with the pool's most gainful members, and lower `nearest`. Say how many."""
    n, pool_size = distances.shape
    for row in range(n):
        for member in range(pool_size):
            gains[member] += weights[row] * max(nearest[row] - distances[row, member], 0.0)

    n_kept, up_to_date = 0, -1  # a bit for each gain
    while n_kept < len(kept):
        best = 0
        for member in range(pool_size):
            if gains[member] > gains[best]:
                best = member
        if gains[best] == 0:
            break
        if up_to_date >> best & 1:
            for row in range(n):
                nearest[row] = min(nearest[row], distances[row, best])
            kept[n_kept] = best
            n_kept, gains[best], up_to_date = n_kept + 1, 0, 0
        else:
            gain = 0.0
            for row in range(n):
                gain += weights[row] * max(nearest[row] - distances[row, best], 0.0)
            gains[best], up_to_date = gain, up_to_date | 1 << best
    return n_kept


@kernel
def _add_by_label(
    distances: np.ndarray, weights: np.ndarray, labels: np.ndarray, sums: np.ndarray
) -> None:
    for row in range(len(labels)):
        weight, source, target = weights[row], distances[row], sums[labels[row]]
        for column in range(len(source)):
            target[column] += weight * source[column]
