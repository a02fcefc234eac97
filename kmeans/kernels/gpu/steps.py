"""A step of `kmeans.kernels.running` on a GPU, and its self-test."""

from __future__ import annotations

from functools import cache

import cupy
import numpy as np

from kmeans.kernels.arrays import DeviceArray
from kmeans.kernels.cpu import steps as on_cpu
from kmeans.kernels.gpu.compiler import sampling
from kmeans.kernels.gpu.launch import PARTIAL_SUMS, kernel
from kmeans.kernels.gpu.transfer import upload
from kmeans.kernels.gpu.verdict import require
from kmeans.kernels.running import N_FIGURES, Batch, Pace, Running


def step(rows: DeviceArray, running: Running, batch: Batch, pace: Pace) -> None:
    """Queue the move of all the `running` clusters."""
    (k, d), size, unit = running.centroids.shape, len(batch.numbers), sampling(rows.dtype)
    (heads, firsts), (links, nexts) = (cupy.full((2, n), -1, np.int32) for n in (k, size))
    kernel("chain_places", unit, size)(batch.labels, size, heads, links)
    kernel("order_places", unit, size)(batch.labels, size, heads, links, firsts, nexts)
    kernel("step_clusters", unit, k * PARTIAL_SUMS)(
        rows, d, k, *running, *batch, *pace, firsts, nexts, cupy.empty(size, np.float64)
    )


@cache  # a failure is not cached, and so is raised on every call
def require_sound_steps(device: int, storage: np.dtype) -> None:
    """Raise RuntimeError unless three steps on `device`, the current one, give the CPU's bits."""
    rng, (n, d, k) = np.random.default_rng(0), (40, 19, 5)
    rows = rng.integers(0, 99, (n, d)).astype(storage)
    expected = Running(*(np.zeros((k, size)) for size in (d, d, N_FIGURES)))
    found = Running(*(upload(array, array.dtype) for array in expected))
    for _ in range(3):
        labels, squares = rng.integers(0, k - 1, (n, 2), np.int32), 1e4 * rng.random((n, 2))
        batch = Batch(rng.integers(0, n, n, np.int32), 1 + rng.random(n), labels, np.sort(squares))
        pace = Pace(0.25, 2.0**-7)
        on_cpu.step(rows, expected, batch, pace, slice(0, k))
        step(upload(rows, storage), found, Batch(*(upload(a, a.dtype) for a in batch)), pace)
    for result, array in zip(found, expected, strict=True):
        require("step_clusters", result, array)
