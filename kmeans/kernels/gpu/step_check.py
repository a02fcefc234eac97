"""The self-test of the kernels that end an epoch, on numbers for which NumPy is exact too."""

from __future__ import annotations

from functools import cache

import numpy as np

from kmeans.kernels.exact.integer_sums import COUNTING, Grid
from kmeans.kernels.gpu.launch import BLOCK_SIZE, current_stream
from kmeans.kernels.gpu.means import GpuMeans
from kmeans.kernels.gpu.sums import GpuChanges
from kmeans.kernels.gpu.transfer import upload
from kmeans.kernels.gpu.verdict import require
from kmeans.kernels.interface import Course

K, D, GRID = 3, BLOCK_SIZE + 5, Grid(0, 4, 2)


@cache  # a failure is not cached, and so is raised on every call
def require_sound_means(device: int) -> None:
    """Raise RuntimeError unless the means' kernels pass on `device`, the current one."""
    rng = np.random.default_rng(0)
    limbs, old = rng.integers(-9, 9, (2, K, GRID.n_limbs, D)), rng.integers(1, 9, (K, D)) * 1.0
    limbs[:, 0] = 0  # the first cluster's rows cancel out
    moves = np.tile([3, 1], (2, K))  # each of two copies brings each cluster two more rows
    copies = upload(np.concatenate([moves, limbs.reshape(2, -1)], axis=1), np.int64)
    weighed = upload(np.concatenate([moves[0], [8] * K]), np.int64)

    plain, means = GpuMeans(K, D, GRID, 100.0), GRID.units @ limbs[0] / 4
    plain.add(np.arange(K), limbs[0], np.tile([4.0, 0.0], (K, 1)))
    require("add_to_means", plain.values, means)
    require("to_float32", rounded := plain.rounded(np.dtype("f4")), means)
    require("paired_distances", plain.distances(None, old), np.square(means - old).sum(axis=1))
    require("to_float64", plain.distances(None, rounded), [0] * K)

    for on_sphere in (False, True):  # the second with weights, and rounded to float32
        changes = GpuChanges(K, 2, copies, weighed if on_sphere else None, current_stream())
        dtype, middle = np.dtype("f4" if on_sphere else "f8"), np.ones((1, D))
        course = Course(np.zeros((K, 1, 1), np.int64), COUNTING, middle, dtype, on_sphere * 1e-7)
        step = GpuMeans(K, D, GRID, 100.0).step(changes, old, course)

        new = means = GRID.units @ limbs.sum(axis=0) / (8 if on_sphere else 4)
        if on_sphere:
            new = np.concatenate([old[:1], means[1:]])
            new = (new / np.sqrt(np.square(new).sum(axis=1, keepdims=True))).astype(dtype)
        assert step.changes is not None
        require("step_means", np.asarray(step.new), new)
        require("step_means", step.changes.counts, [4] * K)
        require("step_means", step.to_middle, np.square(means - middle).sum(axis=1))
        require("step_means", step.to_old, np.square(means - old).sum(axis=1))
        shifts = np.square(new - old).sum(axis=1)  # not exact on the sphere, and in another order
        for_pruning = next(iter(step.new.shifts.values())).get()
        require("step_means", for_pruning, [*step.shifts, step.shifts.max()])
        require("step_means", np.isclose(step.shifts, shifts, 1e-12, 0), [True] * K)
