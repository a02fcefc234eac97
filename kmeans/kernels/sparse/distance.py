"""Distances from sparse rows: the canonical one, and one that costs only the row's values.

The canonical distance adds up every feature that the row or the centroid has, and a centroid may
have all d. So it only decides near ties. The *split* distance takes the row's features directly,
and the others as the centroid's norm less its share in those. That difference is taken to 106
bits, so it holds for rows far from the origin too. The two agree to about 15 digits.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from kmeans.kernels.compiling import called, kernel
from kmeans.kernels.cpu.simd import LANES, lane_sum, load
from kmeans.kernels.exact.quotients import fma
from kmeans.kernels.sparse.rows import Csr
from kmeans.kernels.sparse.table import Transposed, value_at, with_square

_PAST_THE_END = 2**32
_LEAST_SHARE = 2.0**-40  # of the norm; below it, 106 bits may not be enough
_LEAST_DISTANCE = 2.0**-900  # below it, they underflow


def slack(d: int) -> float:
    """The most by which the two distances differ, as a share of either."""
    return (d + 2**12) * 2.0**-50


@called
def canonical(rows: Csr, row: int, centroids: Csr, label: int, sums: np.ndarray) -> Any:
    """As `kmeans.kernels.exact.screen` defines it. A feature that neither has adds nothing."""
    for lane in range(LANES):
        sums[lane] = 0.0
    i, i_stop = rows.starts[row], rows.starts[row + 1]
    j, j_stop = centroids.starts[label], centroids.starts[label + 1]
    while i < i_stop or j < j_stop:
        own = np.int64(rows.columns[i]) if i < i_stop else _PAST_THE_END
        other = np.int64(centroids.columns[j]) if j < j_stop else _PAST_THE_END
        column = min(own, other)
        difference = rows.values[i] if own == column else 0.0
        difference -= centroids.values[j] if other == column else 0.0
        sums[column % LANES] = fma(difference, difference, sums[column % LANES])
        i, j = i + (own == column), j + (other == column)
    return lane_sum(load(sums, 0))


@called
def split(rows: Csr, row: int, table: Transposed, label: int, sums: np.ndarray) -> Any:
    near = shared = rest = 0.0
    n_left = table.centroids.starts[label + 1] - table.centroids.starts[label]
    for at in range(rows.starts[row], rows.starts[row + 1]):
        value = value_at(table, rows.columns[at], label)
        near = fma(rows.values[at] - value, rows.values[at] - value, near)
        shared, rest = with_square(shared, rest, value)
        n_left -= value != 0
    if n_left == 0 and near >= _LEAST_DISTANCE:
        return near
    total = near + ((table.norms[label] - shared) + (table.rests[label] - rest))
    if total >= max(table.norms[label] * _LEAST_SHARE, _LEAST_DISTANCE):
        return total
    return canonical(rows, row, table.centroids, label, sums)


def distances(rows: Csr, table: Transposed, labels: np.ndarray, exact: bool = False) -> Any:
    """The split distance from each row to its label's centroid, or if `exact` the canonical."""
    result = np.empty(len(labels))
    _distances(rows, table, np.array(labels, np.int32), exact, np.empty(LANES), result)
    return result


@kernel
def _distances(
    rows: Csr,
    table: Transposed,
    labels: np.ndarray,
    exact: bool,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    for row in range(len(labels)):
        if exact:
            out[row] = canonical(rows, row, table.centroids, np.int64(labels[row]), sums)
        else:
            out[row] = split(rows, row, table, np.int64(labels[row]), sums)
