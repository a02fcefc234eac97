"""The canonical distance, as `kmeans.kernels.exact.screen` defines it.

A vector's eight lanes are the eight partial sums. Rows and centroids read as zero past their end,
which adds exactly nothing.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from kmeans.kernels.arrays import aligned_empty
from kmeans.kernels.compiling import called, inlined, kernel
from kmeans.kernels.cpu.rows import Rows, prefetch, read
from kmeans.kernels.cpu.simd import LANES, fma, lane_sum, load, padded, splat

_ROWS_IN_CACHE = 32


def pad_columns(matrix: np.ndarray) -> np.ndarray:
    """A float64 copy of `matrix` whose rows are filled up to whole vectors with zeros."""
    result = np.zeros((len(matrix), padded(matrix.shape[1])))
    result[:, : matrix.shape[1]] = matrix
    return result


@inlined
def _add_squares(partial_sums: Any, differences: Any) -> Any:
    return fma(differences, differences, partial_sums)


@inlined
def distance(rows: Rows, row: int, centroids: Rows, label: int, next_row: int) -> Any:
    sums = splat(0.0)
    for column in range(0, rows.d, LANES):
        prefetch(rows, next_row, column)
        sums = _add_squares(sums, read(rows, row, column) - read(centroids, label, column))
    return lane_sum(sums)


@called
def settle(rows: Rows, row: int, centroids: Rows, candidates: np.ndarray) -> Any:
    """The nearest of the `candidates` by canonical distance, and the lowest of those that tie."""
    nearest, shortest = candidates[0], np.inf
    for label in candidates:
        length = distance(rows, row, centroids, label, row)
        if length < shortest or (length == shortest and label < nearest):
            nearest, shortest = label, length
    return nearest


@kernel
def distances(rows: Rows, centroids: Rows, labels: np.ndarray, out: np.ndarray) -> None:
    ahead = 1 + 2048 // (rows.d * rows.itemsize)  # rows
    for row in range(len(labels)):
        out[row] = distance(rows, row, centroids, labels[row], row + ahead)


@kernel
def _paired(rows: Rows, others: Rows, step: int, out: np.ndarray) -> None:
    for row in range(len(out)):
        out[row] = distance(rows, row, others, row * step, row + 1)


@kernel
def all_distances(rows: Rows, centroids: np.ndarray, out: np.ndarray) -> None:
    """Fill the `(n, k)` `out`. Four centroids share each read of a row, so the last may repeat."""
    n, k = out.shape
    for first_row in range(0, n, _ROWS_IN_CACHE):
        for a in range(0, k, 4):
            b, c, e = min(a + 1, k - 1), min(a + 2, k - 1), min(a + 3, k - 1)
            for row in range(first_row, min(first_row + _ROWS_IN_CACHE, n)):
                to_a = to_b = to_c = to_e = splat(0.0)
                for column in range(0, rows.d, LANES):
                    values = read(rows, row, column)
                    to_a = _add_squares(to_a, values - load(centroids, (a, column)))
                    to_b = _add_squares(to_b, values - load(centroids, (b, column)))
                    to_c = _add_squares(to_c, values - load(centroids, (c, column)))
                    to_e = _add_squares(to_e, values - load(centroids, (e, column)))
                out[row, a], out[row, b] = lane_sum(to_a), lane_sum(to_b)
                out[row, c], out[row, e] = lane_sum(to_c), lane_sum(to_e)


def to_own(rows: np.ndarray, centroids: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The canonical distance from each row to the centroid of its label."""
    result = aligned_empty(labels.shape, np.float64)
    distances(Rows.of(rows), Rows.of(np.ascontiguousarray(centroids)), labels, result)
    return result


def paired_distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The canonical distance from each row to its counterpart, or to a lone other."""
    rows, others, result = (
        np.ascontiguousarray(rows),
        np.ascontiguousarray(others),
        np.empty(len(rows)),
    )
    _paired(Rows.of(rows), Rows.of(others), int(len(others) > 1), result)
    return result
