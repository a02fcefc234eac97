"""Find sparse rows' nearest centroids: screen them in float64, and settle the near ties.

A centroid's score is S = |c|² - 2x.c, over the row's m values. Centring would fill the rows, so
there is none. With N = |x|² + |c|², u = 2**-53 and at most w values in a centroid, the canonical
distance D is within eN + t of |x|² + S, where e = (5m + 2w + 32)u and t = (m + w + 4) * 2**-1070.

Proof. S is m FMAs onto a norm that is rounded once, and no partial sum exceeds 2N, so it errs by
at most 2(m + 1)uN. |x|² errs by at most muN. D has at most m + w terms that are not zero, each
off by 2u for its difference, and three more additions, and its true value is at most 2N: that is
2(m + w + 5)uN. The 20uN that are left cover the higher orders, and the rounding of the bounds
themselves. Each operation that underflows is off by at most 2**-1075, which t covers.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kmeans.kernels.compiling import called, inlined, kernel
from kmeans.kernels.cpu import simd
from kmeans.kernels.cpu.ranking import are_many, clear, enter
from kmeans.kernels.cpu.simd import LANES, load, splat, store
from kmeans.kernels.exact.quotients import fma
from kmeans.kernels.interface import Block
from kmeans.kernels.numba_internals import trailing_zeros
from kmeans.kernels.sparse.distance import canonical, distances, slack, split
from kmeans.kernels.sparse.rows import Csr
from kmeans.kernels.sparse.table import Transposed

_SLAB_WORK = 2**28
_SORTED_VALUES = 2**22  # at a time: a row's, once for each centroid
_CANCELLED = 1 / 16  # of N; a smaller distance has lost too many of its score's bits
_LEAST_NORMAL = 2.0**-900


class _Workspace(NamedTuple):
    scores: np.ndarray  # one for each padded centroid
    candidates: np.ndarray  # likewise, int32
    keys: np.ndarray  # one for each rank
    sums: np.ndarray  # the canonical distance's

    @classmethod
    def of(cls, table: Transposed, n: int) -> _Workspace:
        size = len(table.norms)
        return cls(np.empty(size), np.empty(size, np.int32), np.empty(n), np.empty(LANES))


def ranked(block: Block, table: Transposed, n: int) -> np.ndarray:
    """The `(rows, n)` nearest centroids by canonical distance, the lowest first on a tie."""
    labels, k = np.empty((len(block.rows), n), np.int32), len(table.centroids.starts) - 1
    if are_many(n, k):
        for start, stop in block.slabs(max(1, int(_SORTED_VALUES / k / (block.rows.filled + 1)))):
            labels[start:stop] = _sorted(replace(block, rows=block.rows[start:stop]), table, n)
        return labels
    for start, stop in block.slabs(_slab_rows(block, table)):
        _rank(block.rows[start:stop].stored, table, _Workspace.of(table, n), labels[start:stop])
    return labels


def _sorted(block: Block, table: Transposed, n: int) -> np.ndarray:
    """Many ranks, from all the distances. Only near ties need the canonical ones."""
    squares = all_distances(block, table)
    order = squares.argsort(axis=1)
    ascending = np.take_along_axis(squares, order, 1)
    limits = ascending * (1 + 4 * slack(block.rows.shape[1]) / _CANCELLED)
    is_near = np.pad(ascending[:, 1:] <= limits[:, :-1], ((0, 0), (1, 1)))
    rows, ranks = np.nonzero((is_near[:, 1:] | is_near[:, :-1]) & (ascending <= limits[:, [n - 1]]))
    if len(rows):
        tied = order[rows, ranks]
        squares[rows, tied] = distances(block.rows[rows].stored, table, tied, exact=True)
    return squares.argsort(axis=1, kind="stable")[:, :n]


def all_distances(block: Block, table: Transposed) -> np.ndarray:
    """The `(n, k)` distances, to 13 digits or more."""
    result = np.empty((len(block.rows), len(table.centroids.starts) - 1))
    for start, stop in block.slabs(_slab_rows(block, table)):
        _measure(block.rows[start:stop].stored, table, _Workspace.of(table, 1), result[start:stop])
    return result


def _slab_rows(block: Block, table: Transposed) -> int:
    return max(1, int(_SLAB_WORK / (len(table.norms) * (block.rows.filled + 4))))


@inlined
def allowances(m: int, w: int, norm: float) -> Any:
    """The proof's e, and what two scores may differ by besides their own norms' share."""
    error = (5 * m + 2 * w + 32) * 2.0**-53
    # Larger than t, as arithmetic on subnormal numbers is slow.
    return error, 2 * error * norm + (m + w + 4) * 2.0**-1020


@inlined
def _score(rows: Csr, row: int, table: Transposed, scores: np.ndarray) -> Any:
    """Fill in the row's `scores`, and return its squared length."""
    lines, size, norm = table.lines, len(scores), 0.0
    for first in range(0, size, LANES):
        store(scores, first, load(table.origins, first))
    for at in range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])):
        column, value = rows.columns[at], rows.values[at]
        start, stop, factor = lines.starts[column], lines.starts[column + 1], -2 * value
        norm = fma(value, value, norm)
        if stop - start == size:
            for first in range(0, size, LANES):
                line = load(lines.values, start + first)
                store(scores, first, simd.fma(line, factor, load(scores, first)))
        else:
            for place in range(np.uint64(start), np.uint64(stop)):
                simd.keep_loop_rolled()
                label = lines.labels[place]
                scores[label] = fma(lines.values[place], factor, scores[label])
    return norm


@kernel
def _rank(rows: Csr, table: Transposed, scratch: _Workspace, labels: np.ndarray) -> None:
    scores, norms = scratch.scores, table.norms
    for row in range(len(labels)):
        norm, m = _score(rows, row, table, scores), rows.starts[row + 1] - rows.starts[row]
        error, margin = allowances(m, table.longest, norm)
        reach, count = _nth_limit(table, error, scratch, labels[row]) + margin, 0
        for first in range(0, len(scores), LANES):
            lower = simd.fma(load(norms, first), -error, load(scores, first))
            chosen = simd.lanes_at_most(lower, reach)
            while chosen:
                scratch.candidates[count] = first + trailing_zeros(chosen)
                count, chosen = count + 1, chosen & chosen - 1
        if count == 1:
            labels[row, 0] = scratch.candidates[0]
        else:
            _settle(rows, row, table, scratch, count, (norm, error, margin), labels[row])


@inlined
def _nth_limit(table: Transposed, error: float, scratch: _Workspace, labels: np.ndarray) -> Any:
    """The upper limit on the score of the last of the ranks."""
    scores, keys = scratch.scores, scratch.keys
    if len(keys) == 1:
        lowest = splat(np.inf)
        for first in range(0, len(scores), LANES):
            upper = simd.fma(load(table.norms, first), error, load(scores, first))
            lowest = simd.minimum(lowest, upper)
        return simd.lane_minimum(lowest)
    clear(keys)
    for label in range(len(table.centroids.starts) - 1):
        enter(label, fma(table.norms[label], error, scores[label]), labels, keys)
    return keys[-1]


@called
def _settle(
    rows: Csr,
    row: int,
    table: Transposed,
    scratch: _Workspace,
    count: int,
    figures: tuple[float, float, float],
    labels: np.ndarray,
) -> None:
    """Rank the candidates. One whose limits overlap no other's needs no canonical distance."""
    (norm, error, margin), scores, norms = figures, scratch.scores, table.norms
    clear(scratch.keys)
    for label in scratch.candidates[:count]:
        key = norm + scores[label]
        for other in scratch.candidates[:count]:
            gap = abs(scores[label] - scores[other])
            if other != label and gap <= error * (norms[label] + norms[other]) + margin:
                key = canonical(rows, row, table.centroids, np.int64(label), scratch.sums)
                break
        enter(np.int64(label), key, labels, scratch.keys)


@kernel
def _measure(rows: Csr, table: Transposed, scratch: _Workspace, out: np.ndarray) -> None:
    for row in range(len(out)):
        norm = _score(rows, row, table, scratch.scores)
        for label in range(out.shape[1]):
            square = norm + scratch.scores[label]
            if square < (norm + table.norms[label]) * _CANCELLED + _LEAST_NORMAL:
                square = split(rows, row, table, label, scratch.sums)
            out[row, label] = square
