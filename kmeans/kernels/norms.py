"""Scale rows to unit length, with the same bits on any machine.

Cosine distance is half the squared Euclidean distance between unit rows, so the kernels need to
know nothing of it. A length is the canonical distance to the origin.
"""

from __future__ import annotations

import numpy as np

from kmeans.kernels.arrays import storage_dtype
from kmeans.kernels.cpu.distance import paired_distances


def unit_rows(rows: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Divide each row by its length in float64, into `out`. A zero row becomes NaN."""
    with np.errstate(all="ignore"):
        if rows.dtype == np.float64:  # only these can have squares that overflow or vanish
            rows = rows * np.ldexp(1.0, -exponents_along(rows, 1))[:, np.newaxis]
        np.divide(rows, _lengths(rows)[:, np.newaxis], out=out, casting="same_kind")
    return out


def exponents_along(values: np.ndarray, axis: int) -> np.ndarray:
    """The powers of two to divide by, which is exact, to bring the largest sizes just below 1."""
    exponents: np.ndarray = np.frexp(np.abs(values).max(axis=axis))[1]
    return np.maximum(exponents, np.finfo(np.float64).minexp)


def directions(means: np.ndarray, old: np.ndarray) -> np.ndarray:
    """Unit centroids for `means`. Where rows cancel out, no direction beats the `old` one."""
    means = np.where(means.any(axis=1, keepdims=True), means, old)
    is_unit = np.abs(_lengths(means) - 1) <= unit_rounding(old.dtype, means.shape[1])
    return np.where(is_unit[:, np.newaxis], means, unit_rows(means, np.empty_like(means)))


def unit_rounding(dtype: np.dtype, d: int) -> float:
    """How far from 1 the length of a rounded unit row may be.

    Dividing such a row again could move a centroid off the equal rows that it stands for.
    """
    return float(np.finfo(dtype).eps) + (d / 4 + 8) * 2.0**-53


def _lengths(rows: np.ndarray) -> np.ndarray:
    rows, origin = np.asarray(rows, storage_dtype(rows.dtype)), np.zeros((1, rows.shape[1]))
    lengths: np.ndarray = np.sqrt(paired_distances(rows, origin))
    return lengths
