"""Rows' extent and canonical distances, and the self-test of these and of their sums."""

from __future__ import annotations

import math
from functools import cache

import cupy
import numpy as np

from kmeans.kernels.arrays import DeviceArray
from kmeans.kernels.exact.integer_sums import Extent, Grid, as_float
from kmeans.kernels.gpu import sums
from kmeans.kernels.gpu.divided import stored, unit_for
from kmeans.kernels.gpu.launch import PARTIAL_SUMS, kernel
from kmeans.kernels.gpu.transfer import upload
from kmeans.kernels.gpu.verdict import require
from kmeans.kernels.interface import Block


def extent(rows: DeviceArray) -> Extent:
    found = cupy.zeros(2, np.int64)
    kernel("measure_extent", unit_for(rows), math.prod(rows.shape) // 8)(
        *stored(rows), *rows.shape, found
    )
    bits = found.get()
    bits[1] = np.iinfo(np.int64).max - bits[1]
    largest, finest = bits.view(np.float64).tolist()
    return Extent(largest, finest) if math.isfinite(largest) else Extent(math.inf)


def to_own(
    rows: DeviceArray, centroids: DeviceArray, labels: DeviceArray, out: DeviceArray
) -> DeviceArray:
    """Fill `out` with each row's distance to its label's one of the float64 `centroids`."""
    launch = kernel("label_distances", unit_for(rows), len(rows) * PARTIAL_SUMS)
    launch(*stored(rows), *rows.shape, centroids, labels, out)
    return out


def to_all(rows: DeviceArray, centroids: DeviceArray, out: DeviceArray) -> DeviceArray:
    """The same for all of them."""
    launch = kernel("all_distances", unit_for(rows), out.size * PARTIAL_SUMS)
    launch(*stored(rows), *rows.shape, centroids, len(centroids), out)
    return out


def require_sound_measures(storage: np.dtype) -> None:
    """Raise RuntimeError unless the kernels that measure and add up such rows pass on this card."""
    _check(cupy.cuda.Device().id, storage)


@cache  # a failure is not cached, and so is raised on every call
def _check(device: int, storage: np.dtype) -> None:
    """Small whole numbers, for which NumPy is exact too."""
    rng, (n, d, k) = np.random.default_rng(0), (70, 37, 3)
    rows, centroids = 2 * rng.integers(0, 50, (n, d)), rng.integers(0, 99, (k, d))
    weights, (old, new) = rng.integers(1, 9, n) / 8, rng.integers(0, k, (2, n))
    given, exact = upload(rows, storage), upload(centroids, np.float64)
    before, after = upload(old, np.int32), upload(new, np.int32)

    found, squares = extent(given), np.square(rows[:, np.newaxis] - centroids).sum(axis=2)
    require("measure_extent", [found.largest, found.finest], [rows.max(), 2])
    own = to_own(given, exact, after, cupy.empty(n, np.float64))
    require("label_distances", own, squares[np.arange(n), new])
    require("all_distances", to_all(given, exact, cupy.empty((n, k), np.float64)), squares)
    if storage == np.float64:
        require("bin_values", as_float(sums.total(own)), squares[np.arange(n), new].sum())

    grid, moves = Grid(-3, 5, 2), np.eye(k)[new] - np.eye(k)[old]
    for factors in None, weights:
        block = Block(given, 100.0, None if factors is None else upload(factors, np.float64))
        copies = sums.moved(block, before, after, k, grid).get()
        limbs = copies.sum(axis=0)[2 * k :].reshape(k, grid.n_limbs, d)
        require(
            "move_sums", grid.units @ limbs, moves.T * (1 if factors is None else factors) @ rows
        )
