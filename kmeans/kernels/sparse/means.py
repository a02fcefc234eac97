"""The `Means` of sparse rows. The means are dense, but the far larger sums are not."""

from __future__ import annotations

import numpy as np

from kmeans.kernels.compiling import kernel
from kmeans.kernels.cpu.means import CpuMeans
from kmeans.kernels.exact.integer_sums import Grid
from kmeans.kernels.exact.quotients import quotient, with_limb
from kmeans.kernels.sparse.sums import Entries, SparseSums


class SparseMeans(CpuMeans):
    def __init__(self, k: int, d: int, grid: Grid) -> None:
        self._units, self.values = grid.units, np.zeros((k, d))
        self._sums = SparseSums(Entries.with_room(k, 0, grid.n_limbs), d)

    def add(self, clusters: np.ndarray, sums: SparseSums, weights: np.ndarray) -> None:
        k = len(self.values)
        self._sums = self._sums.merged(sums, (np.arange(k), clusters), k)
        _divide(self._sums.entries, clusters, weights, self._units, self.values)

    def total(self) -> np.ndarray:
        return self._sums.total()


@kernel
def _divide(
    sums: Entries, clusters: np.ndarray, weights: np.ndarray, units: np.ndarray, means: np.ndarray
) -> None:
    """A sum never loses an entry, so no mean keeps an old value."""
    for i, cluster in enumerate(clusters):
        for at in range(sums.starts[cluster], sums.starts[cluster + 1]):
            total = rest = 0.0
            for limb in range(len(units) - 1, -1, -1):
                total, rest = with_limb(total, rest, sums.limbs[at, limb], units[limb])
            means[cluster, sums.columns[at]] = quotient(total, rest, weights[i, 0], weights[i, 1])
