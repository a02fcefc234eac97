"""The `Means` of sparse rows. The means are dense, but the far larger sums are not."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kmeans.kernels.compiling import kernel
from kmeans.kernels.cpu.means import CpuMeans
from kmeans.kernels.cpu.simd import keep_loop_rolled
from kmeans.kernels.exact.integer_sums import Grid
from kmeans.kernels.exact.quotients import quotient, with_limb
from kmeans.kernels.sparse.sums import Entries, SparseSums


class _Ledger(NamedTuple):
    """The sum for each cluster and column that has ever had a value, in the order of arrival."""

    places: np.ndarray  # (entries, 2) uint32: the cluster and the column
    limbs: np.ndarray  # (entries, limbs) int64
    pairs: np.ndarray  # (entries, 2): the limbs' value, and what rounding it has lost

    def with_room(self, used: int, size: int) -> _Ledger:
        if size <= len(self.places):
            return self
        larger = _Ledger(*(np.zeros((size * 3 // 2, old.shape[1]), old.dtype) for old in self))
        for new, old in zip(larger, self, strict=True):
            new[:used] = old[:used]
        return larger


class SparseMeans(CpuMeans):
    def __init__(self, k: int, d: int, grid: Grid) -> None:
        self._units, self.values, self._weights = grid.units, np.zeros((k, d)), np.zeros((k, 2))
        self._slots = np.zeros((k, d), np.uint32 if k * d < 2**32 else np.int64)  # counted from 1
        limbs, self._used = np.zeros((0, grid.n_limbs), np.int64), 0
        self._ledger = _Ledger(np.zeros((0, 2), np.uint32), limbs, np.zeros((0, 2)))

    def add(self, clusters: np.ndarray, sums: SparseSums, weights: np.ndarray) -> None:
        most = min(self._used + len(sums.entries.columns), self.values.size)
        ledger = self._ledger = self._ledger.with_room(self._used, most)
        self._used = _enter(sums.entries, clusters, self._units, self._slots, ledger, self._used)
        self._weights[clusters] = weights
        _divide(ledger, self._used, self._weights, self.values)

    def total(self) -> np.ndarray:
        places, limbs, _ = (array[: self._used] for array in self._ledger)
        total = np.zeros((1, len(self._units), self.values.shape[1]), np.int64)
        for limb, counts in zip(total[0], limbs.T, strict=True):
            np.add.at(limb, places[:, 1], counts)
        return total


@kernel
def _enter(
    added: Entries,
    clusters: np.ndarray,
    units: np.ndarray,
    slots: np.ndarray,
    ledger: _Ledger,
    used: int,
) -> int:
    """Add to the `ledger`, and count its entries."""
    for i, cluster in enumerate(clusters):
        for at in range(added.starts[i], added.starts[i + 1]):
            column = added.columns[at]
            if slots[cluster, column] == 0:
                ledger.places[used, 0], ledger.places[used, 1] = cluster, column
                slots[cluster, column] = used = used + 1
            slot, total, rest = np.int64(slots[cluster, column]) - 1, 0.0, 0.0
            for limb in range(len(units) - 1, -1, -1):
                keep_loop_rolled()
                ledger.limbs[slot, limb] += added.limbs[at, limb]
                total, rest = with_limb(total, rest, ledger.limbs[slot, limb], units[limb])
            ledger.pairs[slot, 0], ledger.pairs[slot, 1] = total, rest
    return used


@kernel
def _divide(ledger: _Ledger, used: int, weights: np.ndarray, means: np.ndarray) -> None:
    for slot in range(used):
        cluster, column, pair = ledger.places[slot, 0], ledger.places[slot, 1], ledger.pairs[slot]
        weight = weights[cluster]
        means[cluster, column] = quotient(pair[0], pair[1], weight[0], weight[1])
