"""A start for k clusters, from a fit with fewer: split the worst ones, then breathe a little."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from kmeans.algorithms.points import Points
from kmeans.algorithms.seeding.refinement import Breath, Refinement, epoch_work, refine
from kmeans.algorithms.seeding.starts import refinement_size
from kmeans.kernels.exact.randomness import Stream

# The neighbour is refined already, so a few shallow breaths are enough.
_DEPTH, _EPOCHS = 2, 24


def growth_size(k: int, d: int) -> int:
    """The most rows that growth works on. It runs for every k, so it takes fewer than seeding."""
    return min(refinement_size(k, d), max(2**13, 64 * k))


def grown(
    sample: Points, centroids: np.ndarray, k: int, stream: Stream, effort: float
) -> np.ndarray:
    added = k - len(centroids)
    while (before := len(centroids)) < k:
        stream = replace(stream, number=stream.number + 1)
        breath = Breath(sample, stream)
        centroids = breath.inhale(centroids, min(k - before, max(1, before // 2)))
        if len(centroids) == before:  # no distinct row is left: repeat some, as seeding does
            return centroids[np.arange(k) % before]
        if len(centroids) < k or not effort:
            centroids = breath.settled(centroids)

    state = Refinement.of(centroids, sample.n)
    state = replace(state, depth=min(state.depth, max(_DEPTH, added)))
    budget = effort * _EPOCHS * added * epoch_work(sample.n, k, sample.d)
    return refine(sample, state, replace(stream, number=stream.number + 1), budget).centroids
