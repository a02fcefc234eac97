"""`search`'s screen for few centroids, whose scores stay in registers.

Every feature has a full line, so nothing branches, and the lines take little to make. Norms are
plain sums, each off by at most duN, which taking w as 2d covers.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from kmeans.kernels.arrays import aligned_empty
from kmeans.kernels.compiling import inlined, kernel
from kmeans.kernels.cpu import simd
from kmeans.kernels.cpu.distance import paired_distances
from kmeans.kernels.cpu.rows import Rows, prefetch, read
from kmeans.kernels.cpu.simd import LANES, load, padded, splat
from kmeans.kernels.exact.quotients import fma
from kmeans.kernels.interface import Block
from kmeans.kernels.numba_internals import trailing_zeros
from kmeans.kernels.sparse.rows import Csr
from kmeans.kernels.sparse.search import allowances

_MOST = 4 * LANES  # centroids
_MOST_VALUES = 2**22  # in all the lines; more would be mostly zeros, and out of the cache
_AHEAD = 12  # values, whose lines are on their way
_SLAB_ROWS = 2**16


class FewCentroids(NamedTuple):
    """Centroids by feature."""

    lines: Rows  # (d, padded k)
    norms: np.ndarray  # the squared lengths, padded with zeros
    origins: np.ndarray  # the same, padded with infinity

    @staticmethod
    def suits(centroids: Any) -> bool:
        k, d = centroids.shape
        return isinstance(centroids, np.ndarray) and k <= _MOST and padded(k) * d <= _MOST_VALUES

    @classmethod
    def of(cls, centroids: np.ndarray) -> FewCentroids:
        (k, d), norms = centroids.shape, np.zeros(_MOST)
        lines = aligned_empty((d, padded(k)), centroids.dtype)
        lines[:, :k], lines[:, k:] = centroids.T, 0
        norms[:k] = paired_distances(centroids, np.zeros((1, d), centroids.dtype))
        return cls(Rows.of(lines), norms, np.where(np.arange(_MOST) < k, norms, np.inf))


def screened(block: Block, few: FewCentroids) -> np.ndarray:
    """The `block`'s labels, and -1 for each near tie."""
    labels = np.empty(len(block.rows), np.int32)
    for start, stop in block.slabs(_SLAB_ROWS):
        _screen(block.rows.stored, start, few, 2 * block.rows.shape[1], labels[start:stop])
    return labels


@kernel
def _screen(rows: Csr, first: int, few: FewCentroids, longest: int, labels: np.ndarray) -> None:
    lines, norms, origins = few.lines, few.norms, few.origins
    for row in range(len(labels)):
        start, stop, norm = rows.starts[first + row], rows.starts[first + row + 1], 0.0
        a, b = load(origins, 0), load(origins, LANES)
        c, e = load(origins, 2 * LANES), load(origins, 3 * LANES)
        for at in range(np.uint64(start), np.uint64(stop)):
            coming = rows.columns[min(at + np.uint64(_AHEAD), np.uint64(len(rows.columns) - 1))]
            prefetch(lines, coming, 0)
            prefetch(lines, coming, lines.d - 1)
            column, value = rows.columns[at], rows.values[at]
            norm, factor = fma(value, value, norm), splat(-2 * value)
            a = _with(a, lines, column, 0, factor)
            b = _with(b, lines, column, LANES, factor)
            c = _with(c, lines, column, 2 * LANES, factor)
            e = _with(e, lines, column, 3 * LANES, factor)

        error, margin = allowances(stop - start, longest, norm)
        scores, lowest, chosen = (a, b, c, e), splat(np.inf), 0
        for i in range(4):
            lowest = simd.minimum(lowest, simd.fma(load(norms, i * LANES), error, scores[i]))
        reach = simd.lane_minimum(lowest) + margin
        for i in range(4):
            lower = simd.fma(load(norms, i * LANES), -error, scores[i])
            chosen |= simd.lanes_at_most(lower, reach) << i * LANES
        labels[row] = -1 if chosen & chosen - 1 else trailing_zeros(chosen)


@inlined
def _with(scores: Any, lines: Rows, column: int, first: int, factor: Any) -> Any:
    if first + LANES > lines.d:
        return scores
    return simd.fma(read(lines, column, first), factor, scores)
