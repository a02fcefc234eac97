"""Greedy k-means++ on a weighted sample.

Each step draws a few rows with probability proportional to weight times squared distance, and
keeps the one that lowers the inertia most. That is k serial passes over the rows, so at large k a
step draws a larger pool and keeps several, one after another.
"""

from __future__ import annotations

import math

import numpy as np

from kmeans.engine.points import Host
from kmeans.kernels.arrays import to_host
from kmeans.kernels.devices import kernels_for
from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.partials import Sample
from kmeans.kernels.sample_interface import GreedyPlan, drawn
from kmeans.kernels.sparse.rows import dense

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
    kernels = kernels_for(host.device, sample.rows)
    per_step = min(math.ceil(k / _SERIAL_STEPS), _MAX_KEPT)
    pool_size = max(2 + k.bit_length() * 7 // 10, _POOL_PER_KEPT * per_step)  # about 2 + ln k
    if first is None:
        first = to_host(sample.rows[drawn(sample.weights, stream.uniform(0, 1))])
    plan = GreedyPlan(first.astype(dtype), k, pool_size, per_step, stream, host.threads.in_parts)
    choice = kernels.samples.choice(kernels.adopt(sample.rows), sample.weights, plan)

    # To ask how many are kept is to wait for a GPU, so take the fewest steps that can be enough.
    before, positions, told = -1, np.empty(0, np.int64), 0
    while before < (done := len(first) + len(positions)) < k:
        for hoped in range(done + per_step, k + per_step, per_step):
            choice.step()
            host.on_progress(told := max(told, min(hoped, k)))
        before, positions = done, choice.positions()
    return np.concatenate([dense(plan.first), dense(sample.rows[positions])], dtype=dtype)
