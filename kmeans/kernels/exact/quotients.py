"""Turn integer sums back into floats.

Sums are gathered, and divided, as pairs of float64 (about 106 bits), and rounded once at the end.
So a mean is the float64 nearest the true one, unless that lies within 2**-100 of a tie, and the
mean of equal values is that value.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from kmeans.kernels.compiling import inlined, kernel
from kmeans.kernels.exact.integer_sums import Grid


def quotients(sums: np.ndarray, grid: Grid, weights: np.ndarray, weight_grid: Grid) -> np.ndarray:
    """Divide `(m, limbs, d)` sums by `(m, limbs, 1)` weights. A zero weight gives zeros."""
    result, divisors = np.empty((len(sums), sums.shape[2])), pairs(weights, weight_grid)
    add_and_divide(sums, np.arange(len(sums)), divisors, grid.units, np.zeros_like(sums), result)
    return result


def values(sums: np.ndarray, grid: Grid) -> np.ndarray:
    """The `(m,)` values of `(m, limbs, 1)` sums."""
    return pairs(sums, grid)[:, 0].copy()


def pairs(sums: np.ndarray, grid: Grid) -> np.ndarray:
    """The `(m, 2)` nearest float64 to each of `(m, limbs, 1)` sums, and what that leaves."""
    result = np.zeros((len(sums), 2))
    _gather(np.ascontiguousarray(sums), grid.units, result)
    return result


def add_and_divide(
    changes: np.ndarray,
    clusters: np.ndarray,
    weights: np.ndarray,
    units: np.ndarray,
    sums: np.ndarray,
    means: np.ndarray,
) -> None:
    """Add `changes` to the `sums` of `clusters`, and divide those by the pairs in `weights`."""
    scratch = np.empty((2, sums.shape[2]))
    _add_and_divide(np.ascontiguousarray(changes), clusters, weights, units, sums, means, scratch)


@kernel
def _gather(sums: np.ndarray, units: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        for limb in range(len(units) - 1, -1, -1):
            out[i, 0], out[i, 1] = with_limb(out[i, 0], out[i, 1], sums[i, limb, 0], units[limb])


@kernel
def _add_and_divide(
    changes: np.ndarray,
    clusters: np.ndarray,
    weights: np.ndarray,
    units: np.ndarray,
    sums: np.ndarray,
    means: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """`add_and_divide`'s loops. Features are innermost, so that the compiler can vectorise."""
    totals, rests, d = scratch[0], scratch[1], sums.shape[2]
    for i, cluster in enumerate(clusters):
        for j in range(d):
            totals[j] = rests[j] = 0.0
        for limb in range(len(units) - 1, -1, -1):
            counts, added, unit = sums[cluster, limb], changes[i, limb], units[limb]
            for j in range(d):
                counts[j] += added[j]
                totals[j], rests[j] = with_limb(totals[j], rests[j], counts[j], unit)
        weight, weight_rest, mean = weights[i, 0], weights[i, 1], means[cluster]
        for j in range(d):
            mean[j] = quotient(totals[j], rests[j], weight, weight_rest)


@inlined
def quotient(total: float, rest: float, weight: float, weight_rest: float) -> Any:
    """One pair divided by another, or zero for no weight."""
    rough = total / weight
    remainder = fma(-rough, weight, total) + (rest - rough * weight_rest)
    return rough + remainder / weight if weight != 0 else 0.0


@inlined
def with_limb(total: float, rest: float, count: int, unit: float) -> Any:
    """Add a limb to a pair. The highest come first, to cancel while the pair is still exact."""
    high_half, low_half = float(np.int32(count >> 32)) * 2.0**32, float(count & 0xFFFFFFFF)
    total, first_error = two_sum(total, high_half * unit)
    total, second_error = two_sum(total, low_half * unit)
    return two_sum(total, rest + first_error + second_error)


@inlined
def two_sum(a: float, b: float) -> Any:
    """The rounded sum, and exactly what the rounding lost (Knuth)."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    return types.float64(a, b, c), lambda context, builder, signature, args: builder.fma(*args)
