"""Greedy k-means++ on a weighted sample.

Each step draws a few rows with probability proportional to weight times squared distance, and
keeps the one that lowers the inertia most. That is k serial passes over the rows, so at large k a
step draws a larger pool and keeps several, one after another. Keeping one can only lower the
others' gains, so a gain is recomputed only when it is the highest left.
"""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from kmeans.engine.points import Host
from kmeans.kernels.arrays import aligned_empty
from kmeans.kernels.compiling import kernel
from kmeans.kernels.devices import kernels_for
from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.interface import Block
from kmeans.kernels.partials import Sample

_SERIAL_STEPS = 256  # up to this k, a step keeps one row
_MAX_KEPT = 16  # bounds a step's scratch, which is a distance for each row and pool member
_POOL_PER_KEPT = 3


def greedy_kmeans_plus_plus(
    sample: Sample,
    host: Host,
    k: int,
    dtype: np.dtype,
    stream: Stream,
    first: np.ndarray | None = None,
) -> np.ndarray:
    """The `first` centroids, then well-spread rows of the `sample`: k, if so many are distinct."""
    rows, weights = np.ascontiguousarray(sample.rows, dtype), sample.weights
    per_step = min(math.ceil(k / _SERIAL_STEPS), _MAX_KEPT)
    pool_size = max(2 + k.bit_length() * 7 // 10, _POOL_PER_KEPT * per_step)  # about 2 + ln k

    chosen = list(rows[_draw(weights, stream.uniform(0, 1))] if first is None else first)
    pools = (np.array(chosen[at : at + pool_size]) for at in range(0, len(chosen), pool_size))
    nearest = reduce(np.minimum, (_distances(host, rows, pool).min(axis=1) for pool in pools))
    while len(chosen) < k and (masses := weights * nearest).any():
        pool = _draw(masses, stream.uniform(len(chosen) * pool_size, pool_size))
        distances = _distances(host, rows, rows[pool])
        kept = np.empty(min(per_step, k - len(chosen)), np.int64)
        n_kept = _keep_best(distances, weights, nearest, np.zeros(pool_size), kept)
        chosen += list(rows[pool[kept[:n_kept]]])
        host.on_progress(len(chosen))
    return np.array(chosen)


def _distances(host: Host, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    kernels, result = kernels_for("cpu"), aligned_empty((len(rows), len(others)), np.float64)

    def fill(part: slice) -> None:
        result[part] = kernels.all_distances(Block(rows[part], math.inf), others)

    host.threads.in_parts(fill, len(rows), rows.size * len(others))
    return result


def _draw(masses: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """Positions in proportion to `masses`. A running sum has one order, so all machines agree."""
    running = np.cumsum(masses)
    return np.searchsorted(running, np.maximum(uniform * running[-1], math.ulp(0.0)))


@kernel
def _keep_best(
    distances: np.ndarray,
    weights: np.ndarray,
    nearest: np.ndarray,
    gains: np.ndarray,
    kept: np.ndarray,
) -> int:
    """Fill `kept` with the pool's most gainful members, and lower `nearest`. Say how many."""
    n, pool_size = distances.shape
    for row in range(n):
        for member in range(pool_size):
            gains[member] += weights[row] * max(nearest[row] - distances[row, member], 0.0)

    n_kept, up_to_date = 0, -1  # a bit for each gain
    while n_kept < len(kept):
        best = 0
        for member in range(pool_size):
            if gains[member] > gains[best]:
                best = member
        if gains[best] == 0:
            break
        if up_to_date >> best & 1:
            for row in range(n):
                nearest[row] = min(nearest[row], distances[row, best])
            kept[n_kept] = best
            n_kept, gains[best], up_to_date = n_kept + 1, 0, 0
        else:
            gain = 0.0
            for row in range(n):
                gain += weights[row] * max(nearest[row] - distances[row, best], 0.0)
            gains[best], up_to_date = gain, up_to_date | 1 << best
    return n_kept
