"""The CPU back end: the entry points of the Numba kernels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kmeans.kernels.arrays import DeviceArray, aligned_empty, storage_dtype, to_host
from kmeans.kernels.cpu import distance, outliers, sums
from kmeans.kernels.cpu.bounds import SLAB_WORK
from kmeans.kernels.cpu.fingerprint import fingerprint
from kmeans.kernels.cpu.means import CpuMeans
from kmeans.kernels.cpu.rows import Rows
from kmeans.kernels.cpu.samples import CpuSamples
from kmeans.kernels.cpu.simd import padded
from kmeans.kernels.cpu.target import INSTRUCTION_SET
from kmeans.kernels.exact.integer_sums import N_BINS, Extent, Grid, total_of_bins
from kmeans.kernels.interface import Assignment, Block, Means
from kmeans.kernels.partials import Changes


class CpuKernels:
    """The operations of `kmeans.kernels.interface.Kernels`, run on the calling thread."""

    xp = np
    name = f"cpu ({INSTRUCTION_SET})"

    @property
    def samples(self) -> CpuSamples:
        return CpuSamples(self)

    def adopt(self, array: DeviceArray) -> np.ndarray:
        array, dtype = to_host(array), storage_dtype(array.dtype)
        if type(array) is np.ndarray and array.flags.c_contiguous and array.dtype == dtype:
            return array
        return np.ascontiguousarray(array, dtype)

    def read(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return list(arrays)

    def has_room(self) -> bool:
        return True  # the engine budgets host memory

    def extent(self, rows: np.ndarray) -> Extent:
        return Extent(*sums.extent(Rows.of(rows.reshape(1, -1))))

    fingerprint = staticmethod(fingerprint)

    def assign(self, block: Block, centroids: np.ndarray, hint: Assignment | None) -> Assignment:
        return outliers.assign(block, centroids, hint)

    nearest = staticmethod(outliers.nearest)

    def distances(self, block: Block, centroids: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return distance.to_own(block.rows, centroids, labels)

    def all_distances(self, block: Block, centroids: np.ndarray) -> np.ndarray:
        centroids = distance.pad_columns(centroids)
        result = aligned_empty((len(block.rows), len(centroids)), np.float64)
        for start, stop in block.slabs(max(1, SLAB_WORK // centroids.size)):
            distance.all_distances(Rows.of(block.rows[start:stop]), centroids, result[start:stop])
        return result

    def changes(
        self,
        block: Block,
        old: np.ndarray | None,
        new: np.ndarray,
        k: int,
        grid: Grid,
        weight_grid: Grid,
    ) -> Changes:
        moves, clusters, counts = sums.moves_between(old, new, k)
        if block.weights is None:
            weights = counts.reshape(-1, 1, 1)
        else:
            weights = self.move_sums(block.weights_as_rows(), moves, weight_grid)
        moved = self.move_sums(block, moves, grid)
        return Changes(len(moves.rows), clusters, counts, weights, moved)

    def queue_changes(
        self, block: Block, old: np.ndarray | None, new: Assignment, grid: Grid, weight_grid: Grid
    ) -> Changes:
        return self.changes(block, old, new.labels, len(new.centroids), grid, weight_grid)

    def means(self, k: int, d: int, grid: Grid, magnitude: float) -> Means:
        return CpuMeans(k, d, grid)

    def move_sums(self, block: Block, moves: sums.Moves, grid: Grid) -> np.ndarray:
        """Move weighted rows between `(n_sums, grid.n_limbs, d)` int64 sums that start at zero."""
        d = block.rows.shape[1]
        weights = np.empty(0) if block.weights is None else block.weights
        result = aligned_empty((moves.n_sums, grid.n_limbs, padded(d)), np.int64)
        result.fill(0)
        sums.move_sums(Rows.of(block.rows), weights, moves, grid.rounders, result)
        return np.ascontiguousarray(result[:, :, :d])

    def total(self, values: np.ndarray) -> int:
        bins = np.zeros((N_BINS, 2), np.int64)
        sums.fill_bins(values.view(np.int64), bins)
        return total_of_bins(bins)
