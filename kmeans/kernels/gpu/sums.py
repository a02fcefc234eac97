"""Exact integer sums on the device, by the kernels of sums.cu."""

from __future__ import annotations

from functools import lru_cache

import cupy
import numpy as np

from kmeans.kernels.arrays import DeviceArray, finished, to_host
from kmeans.kernels.exact.integer_sums import N_BINS, Grid, total_of_bins
from kmeans.kernels.gpu.launch import kernel, slabs_reading, team_size
from kmeans.kernels.gpu.transfer import upload
from kmeans.kernels.interface import MOST_FOR_THE_HOST, Block
from kmeans.kernels.partials import Changes

SPREAD_LIMBS = 2**19  # 4 MB, which stays in the L2 cache, where atomic additions happen
MAX_COPIES = 1024


def changes(
    block: Block, old: DeviceArray | None, new: DeviceArray, k: int, grid: Grid, weight_grid: Grid
) -> Changes:
    """How the clusters' totals change. All the work is queued before the host waits for it."""
    moved = _moved(block, old, new, k, grid)
    if block.weights is not None:
        moved_weights = _moved(block.weights_as_rows(), old, new, k, weight_grid)

    if moved.size <= MOST_FOR_THE_HOST:
        moved = moved.get()
    gained, lost = to_host(moved[: 2 * k]).reshape(k, 2).T
    clusters = np.flatnonzero(gained + lost)
    counts, sums = (gained - lost)[clusters], moved[2 * k :].reshape(k, grid.n_limbs, -1)
    if len(clusters) < k:
        sums = finished(sums[clusters])
    if block.weights is None:
        weights = counts.reshape(-1, 1, 1)
    else:
        weights = moved_weights[2 * k :].get().reshape(k, -1, 1)[clusters]
    return Changes(int(gained.sum()), clusters, counts, weights, sums)


def total(values: DeviceArray) -> int:
    """The exact sum of float64 `values`, in units of 2**-1074."""
    copies = _zeroed_copies(2 * N_BINS, len(values))
    kernel("bin_values", values.dtype, len(values))(values, len(values), copies, len(copies))
    return total_of_bins(_added_up(copies).get().reshape(N_BINS, 2))


def _moved(
    block: Block, old: DeviceArray | None, new: DeviceArray, k: int, grid: Grid
) -> DeviceArray:
    """Each cluster's rows gained and lost, and then the changes to its sums, in one flat array."""
    n, d = block.rows.shape
    copies = _zeroed_copies(k * (2 + grid.n_limbs * d), n)
    sums = (_rounders(cupy.cuda.Device().id, grid), grid.n_limbs, k, copies, len(copies))
    for start, stop in slabs_reading(block, grid.n_limbs * d):
        rows, *columns = (
            None if array is None else array[start:stop]
            for array in (block.rows, block.weights, old, new)
        )
        kernel("move_sums", block.rows.dtype, stop - start)(
            team_size(d), rows, stop - start, d, *columns, *sums
        )
    return _added_up(copies)


@lru_cache(16)
def _rounders(device: int, grid: Grid) -> DeviceArray:
    return finished(upload(grid.rounders, np.float64))


def _zeroed_copies(size: int, n_addends: int) -> DeviceArray:
    """Integer sums, repeated so that threads seldom add to the same address."""
    n_copies = max(1, min(SPREAD_LIMBS // size, n_addends // 32, MAX_COPIES))
    return cupy.zeros((n_copies, size), np.int64)


def _added_up(copies: DeviceArray) -> DeviceArray:
    return copies[0] if len(copies) == 1 else copies.sum(axis=0)
