"""Centroids by feature, so that a sparse row's value meets all of theirs at once.

A common feature is in most centroids, and has a full line of them, which fills vector lanes. A
rare one lists the few that have it. So the table is small, and its busy lines stay in the cache.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from kmeans.kernels.compiling import inlined, kernel
from kmeans.kernels.cpu.simd import padded
from kmeans.kernels.exact.quotients import fma, two_sum
from kmeans.kernels.sparse.rows import Csr, SparseRows

_LIST_COST = 6  # of an entry in a list, in entries of a full line


class Postings(NamedTuple):
    """A line for each feature: a value for each of the padded centroids, or a shorter list."""

    starts: np.ndarray  # (d + 1,) int64
    labels: np.ndarray  # uint32, ascending within a list
    values: np.ndarray


class Transposed(NamedTuple):
    """k centroids, by row and by feature."""

    centroids: Csr
    lines: Postings
    norms: np.ndarray  # the squared lengths, padded with zeros
    rests: np.ndarray  # what rounding them has lost
    origins: np.ndarray  # the norms, padded with infinity: the scores of an empty row
    longest: int  # the most values that a centroid has

    @classmethod
    def of(cls, centroids: np.ndarray | SparseRows) -> Transposed:
        rows = SparseRows.of(centroids)
        (k, d), size = rows.shape, padded(len(rows))
        starts, (norms, rests) = np.zeros(d + 1, np.int64), np.zeros((2, size))
        _lay_out(rows.stored, starts, norms, rests)
        lines = Postings(starts, np.empty(starts[-1], np.uint32), np.zeros(starts[-1]))
        _fill(rows.stored, size, lines, np.zeros(d, np.uint32))
        origins = np.where(np.arange(size) < k, norms, np.inf)
        return cls(rows.stored, lines, norms, rests, origins, int(rows.lengths.max()))


@inlined
def with_square(total: float, rest: float, value: float) -> Any:
    """Add a square to a sum of about 106 bits."""
    square = value * value
    total, error = two_sum(total, square)
    return total, rest + (error + fma(value, value, -square))


@inlined
def value_at(table: Transposed, column: int, label: int) -> Any:
    lines = table.lines
    start, stop = lines.starts[column], lines.starts[column + 1]
    if stop - start == len(table.norms):
        return lines.values[start + label]
    while start < stop:
        middle = (start + stop) >> 1
        if lines.labels[middle] == label:
            return lines.values[middle]
        start, stop = (middle + 1, stop) if lines.labels[middle] < label else (start, middle)
    return 0.0


@kernel
def _lay_out(centroids: Csr, starts: np.ndarray, norms: np.ndarray, rests: np.ndarray) -> None:
    counts = starts[1:]
    for label in range(len(centroids.starts) - 1):
        total = rest = 0.0
        for at in range(centroids.starts[label], centroids.starts[label + 1]):
            counts[centroids.columns[at]] += 1
            total, rest = with_square(total, rest, centroids.values[at])
        norms[label], rests[label] = two_sum(total, rest)
    for column, count in enumerate(counts):
        counts[column] = starts[column] + (count if count * _LIST_COST < len(norms) else len(norms))


@kernel
def _fill(centroids: Csr, size: int, lines: Postings, listed: np.ndarray) -> None:
    for label in range(len(centroids.starts) - 1):
        for at in range(centroids.starts[label], centroids.starts[label + 1]):
            column = centroids.columns[at]
            start = lines.starts[column]
            place = start + (label if lines.starts[column + 1] - start == size else listed[column])
            lines.labels[place], lines.values[place] = label, centroids.values[at]
            listed[column] += 1
