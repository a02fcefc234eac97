"""The kernels for blocks of sparse rows. Their weights, and other dense blocks, go to the CPU's."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from kmeans.kernels.arrays import DeviceArray
from kmeans.kernels.cpu.backend import CpuKernels
from kmeans.kernels.cpu.sums import Moves
from kmeans.kernels.exact.integer_sums import Extent, Grid
from kmeans.kernels.interface import Assignment, Block, Means
from kmeans.kernels.memo import remembered
from kmeans.kernels.sparse import distance, few, search
from kmeans.kernels.sparse.means import SparseMeans
from kmeans.kernels.sparse.rows import SparseRows
from kmeans.kernels.sparse.sums import SparseSums
from kmeans.kernels.sparse.table import Transposed


class SparseKernels(CpuKernels):
    """Labels and sums are those of the dense rows. Distances are the split ones: see `distance`.

    Centroids may be sparse rows too.
    """

    _last: tuple[Any, Transposed] | None = None

    def adopt(self, array: DeviceArray) -> Any:
        return array if isinstance(array, SparseRows) else super().adopt(array)

    def extent(self, rows: Any) -> Extent:
        if isinstance(rows, SparseRows):
            return super().extent(rows.values) if len(rows.values) else Extent()
        return super().extent(rows)

    def assign(self, block: Block, centroids: np.ndarray, hint: Assignment | None) -> Assignment:
        if not few.FewCentroids.suits(centroids):
            return Assignment(centroids, search.ranked(block, self.table(centroids), 1).ravel())
        lines = remembered(centroids, "few", lambda: few.FewCentroids.of(centroids))
        return Assignment(centroids, self.settled(block, centroids, few.screened(block, lines)))

    def settled(self, block: Block, centroids: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """A screen's `labels`, once the near ties that it has left at -1 are filled in."""
        if len(unsure := np.flatnonzero(labels < 0)):
            ties = replace(block, rows=block.rows[unsure])
            labels[unsure] = search.ranked(ties, self.table(centroids), 1)[:, 0]
        return labels

    def nearest(self, block: Block, centroids: np.ndarray, n: int) -> Any:
        block, table = _as_sparse(block), self.table(centroids)
        labels = search.ranked(block, table, n)
        squares = [distance.distances(block.rows.stored, table, rank) for rank in labels.T]
        return labels, np.maximum.accumulate(np.stack(squares, 1), 1)  # near ties may have swapped

    def distances(self, block: Block, centroids: np.ndarray, labels: np.ndarray) -> np.ndarray:
        if not isinstance(block.rows, SparseRows):
            return super().distances(block, centroids, labels)
        return distance.distances(block.rows.stored, self.table(centroids), labels)

    def settle_highest(
        self,
        block: Block,
        centroids: np.ndarray,
        labels: np.ndarray,
        distances: np.ndarray,
        count: int,
    ) -> None:
        rank = max(len(distances) - count, 0)
        least = np.partition(distances, rank)[rank] * (1 - 4 * distance.slack(block.rows.shape[1]))
        rivals = np.flatnonzero((distances >= least) & (distances > 0))
        rows, table = block.rows[rivals].stored, self.table(centroids)
        distances[rivals] = distance.distances(rows, table, labels[rivals], exact=True)

    def all_distances(self, block: Block, centroids: np.ndarray) -> np.ndarray:
        return search.all_distances(_as_sparse(block), self.table(centroids))

    def means(self, k: int, d: int, grid: Grid, magnitude: float) -> Means:
        return SparseMeans(k, d, grid)

    def move_sums(self, block: Block, moves: Moves, grid: Grid) -> Any:
        if isinstance(block.rows, SparseRows):
            return SparseSums.of(block.rows, block.weights, moves, grid)
        return super().move_sums(block, moves, grid)

    def table(self, centroids: np.ndarray | SparseRows) -> Transposed:
        if (last := self._last) is None or last[0] is not centroids:
            if isinstance(centroids, SparseRows):
                table = Transposed.of(centroids)
            else:
                table = remembered(centroids, "transposed", lambda: Transposed.of(centroids))
            last = self._last = centroids, table
        return last[1]


def _as_sparse(block: Block) -> Block:
    """Centroids, as rows, are mostly zeros too, and may be too wide for the dense screens."""
    return replace(block, rows=SparseRows.of(block.rows))
