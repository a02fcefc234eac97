"""Exact integer sums on the device, by the kernels of sums.cu."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache

import cupy
import numpy as np

from kmeans.kernels.arrays import DeviceArray, finished
from kmeans.kernels.exact.integer_sums import N_BINS, Grid, total_of_bins
from kmeans.kernels.gpu.divided import stored, unit_for
from kmeans.kernels.gpu.launch import current_stream, kernel, slabs_reading, team_size
from kmeans.kernels.gpu.transfer import Reading, fetch, upload
from kmeans.kernels.interface import MOST_FOR_THE_HOST, Block
from kmeans.kernels.partials import Changes, QueuedChanges

SPREAD_LIMBS = 2**19  # 4 MB, which stays in the L2 cache, where atomic additions happen
MAX_COPIES = 1024


@dataclass(frozen=True)
class GpuChanges(QueuedChanges):
    """Changes to all k clusters, as the copies that move_sums fills."""

    k: int
    n_limbs: int
    copies: DeviceArray
    weighed: DeviceArray | None  # one such copy for the weights, if there are any
    stream: tuple[int, int, int]
    along: tuple[Reading, ...] = ()  # what the blocks will want to know in their next epoch

    @property
    def is_here(self) -> bool:
        return self.stream == current_stream()

    def __add__(self, other: Changes | QueuedChanges) -> Changes | QueuedChanges:
        if not (isinstance(other, GpuChanges) and self.is_here and other.is_here):
            return self.fetched() + other
        copies = (_added_up(self.copies) + _added_up(other.copies)).reshape(1, -1)
        weighed = None if self.weighed is None else self.weighed + other.weighed
        return replace(self, copies=copies, weighed=weighed, along=self.along + other.along)

    def fetched(self) -> Changes:
        is_here, k = self.is_here, self.k
        with self.copies.device:
            if not is_here:
                cupy.cuda.runtime.deviceSynchronize()
            summed = _added_up(self.copies)
            is_small = summed.size <= MOST_FOR_THE_HOST
            weighed = [] if self.weighed is None else [self.weighed[2 * k :]]
            read, *weights = fetch([summed if is_small else summed[: 2 * k], *weighed], self.along)
            changes = tallied(read[: 2 * k].reshape(k, 2), *weights)
            sums = (read if is_small else summed)[2 * k :].reshape(k, self.n_limbs, -1)
            if len(changes.clusters) < k:
                sums = finished(sums[changes.clusters])
        return replace(changes, sums=sums)


def tallied(moves: np.ndarray, weights: np.ndarray | None = None) -> Changes:
    """Changes without their sums, from each cluster's rows gained and lost, and weight gained."""
    gained, lost = moves.T
    clusters = np.flatnonzero(gained + lost)
    counts = (gained - lost)[clusters]
    weights = (
        counts.reshape(-1, 1, 1)
        if weights is None
        else weights.reshape(len(moves), -1, 1)[clusters]
    )
    return Changes(int(gained.sum()), clusters, counts, weights, None)


def queue_changes(
    block: Block, old: DeviceArray | None, new: DeviceArray, k: int, grid: Grid, weight_grid: Grid
) -> GpuChanges:
    """Queue the work of finding how the clusters' totals change."""
    weighed, copies = None, moved(block, old, new, k, grid)
    if block.weights is not None:
        weighed = _added_up(moved(block.weights_as_rows(), old, new, k, weight_grid))
    return GpuChanges(k, grid.n_limbs, copies, weighed, current_stream())


def total(values: DeviceArray) -> int:
    """The exact sum of float64 `values`, in units of 2**-1074."""
    copies = _zeroed_copies(2 * N_BINS, len(values))
    kernel("bin_values", values.dtype, len(values))(values, len(values), copies, len(copies))
    return total_of_bins(_added_up(copies).get().reshape(N_BINS, 2))


def moved(
    block: Block, old: DeviceArray | None, new: DeviceArray, k: int, grid: Grid
) -> DeviceArray:
    """Each cluster's rows gained and lost, and then the changes to its sums, in flat copies."""
    n, d = block.rows.shape
    copies = _zeroed_copies(k * (2 + grid.n_limbs * d), n)
    sums = (_rounders(cupy.cuda.Device().id, grid), grid.n_limbs, k, copies, len(copies))
    for start, stop in slabs_reading(block, grid.n_limbs * d):
        rows, *columns = (
            None if array is None else array[start:stop]
            for array in (block.rows, block.weights, old, new)
        )
        kernel("move_sums", unit_for(rows), stop - start)(
            team_size(d), *stored(rows), stop - start, d, *columns, *sums
        )
    return copies


@lru_cache(16)
def _rounders(device: int, grid: Grid) -> DeviceArray:
    return finished(upload(grid.rounders, np.float64))


def _zeroed_copies(size: int, n_addends: int) -> DeviceArray:
    """Integer sums, repeated so that threads seldom add to the same address."""
    n_copies = max(1, min(SPREAD_LIMBS // size, n_addends // 32, MAX_COPIES))
    return cupy.zeros((n_copies, size), np.int64)


def _added_up(copies: DeviceArray) -> DeviceArray:
    return copies[0] if len(copies) == 1 else copies.sum(axis=0)
