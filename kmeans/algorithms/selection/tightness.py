"""Whether clusters are tighter than the pieces of one cloud, by Marriott's criterion.

Cut an even cloud into k cells, and each has 1/k of its volume. So k²·det(W) / det(T) is about 1,
where W is the scatter within the clusters and T that of all the rows. A Gaussian cloud gives more
than 1, and true clusters less. No scaling or correlation of the columns changes the ratio.

The last bits here are LAPACK's, so the figure is only shown rounded, and is not among the scores.
"""

from __future__ import annotations

import math

import numpy as np

from kmeans.kernels.partials import Sample
from kmeans.kernels.sparse.rows import dense

_ROWS_PER_COLUMN = 4  # fewer do not fix a determinant
_NEGLIGIBLE = 1e-6  # of the widest spread, which is above float32's rounding


def tightness(sample: Sample, labels: np.ndarray) -> float:
    """By how many standard errors the ratio's logarithm lies below 0. NaN if it cannot tell."""
    weights = sample.weights[:, np.newaxis] / sample.weights.sum()
    n, labels = 1 / np.square(weights).sum(), np.unique(labels, return_inverse=True)[1]
    if (k := labels.max() + 1) < 2 or n - k < _ROWS_PER_COLUMN * sample.rows.shape[1]:
        return math.nan
    rows = dense(sample.rows)  # which has few columns
    rows = rows - rows[0].astype(np.float64)  # a constant column becomes all zeros
    rows /= np.where(rows.any(axis=0), np.abs(rows).max(axis=0), 1)
    whole, spreads, _ = _decomposed(rows - (weights * rows).sum(axis=0), weights)
    whole = whole[:, spreads > _NEGLIGIBLE * spreads[0]]

    rows, sizes = whole / np.sqrt(weights), np.bincount(labels, weights[:, 0])  # now T is 1
    sums = np.stack([np.bincount(labels, column) for column in (weights * rows).T], axis=1)
    within, spreads, _ = _decomposed(rows - (sums / sizes[:, np.newaxis])[labels], weights)
    if spreads[-1] < _NEGLIGIBLE:  # a cut between a column's few values, as noise too allows
        return math.nan
    log_ratio = 2 * (math.log(k) + np.log(spreads).sum())
    log_ratio -= (k - 1) * math.log1p(-whole.shape[1] / (n - k))  # what chance alone would explain

    # The jackknife. A cluster of a few outliers gains nothing, as each of them matters so much.
    changes = _shrinkage(within, weights[:, 0] / sizes[labels]) - _shrinkage(whole, weights[:, 0])
    return float(-log_ratio / max(math.sqrt(len(changes)) * changes.std(), _NEGLIGIBLE))


def _decomposed(deviations: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    return np.linalg.svd(np.sqrt(weights) * deviations, full_matrices=False)


def _shrinkage(basis: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The change in a scatter's log determinant without each row, whose mean it `shares` in."""
    leverages = np.square(basis).sum(axis=1) / np.maximum(1 - shares, _NEGLIGIBLE)
    changes: np.ndarray = np.log(np.maximum(1 - leverages, _NEGLIGIBLE))
    return changes
