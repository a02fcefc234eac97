"""A start for k clusters, from a fit with fewer: split the worst ones, then breathe a little."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from kmeans.algorithms.seeding.refinement import Breath, Refinement, epoch_work, refine
from kmeans.algorithms.seeding.sampling import importance_sample, refinement_size
from kmeans.algorithms.seeding.starts import repeated
from kmeans.algorithms.settings import Settings
from kmeans.engine.passes.samples import HeldSample, OnProgress
from kmeans.engine.points import Host, PointSet
from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.partials import Sample

# The neighbour is refined already, so a few shallow breaths are enough.
_DEPTH, _EPOCHS = 2, 24
_CENTRES, _SAMPLE, _GROWTH = range(2**34 + 1, 2**34 + 4)  # streams that no fit draws from


def growth_sample(points: PointSet, k: int, seed: int) -> HeldSample:
    """The rows for growing up to `k`. That runs for every k, so it takes fewer than seeding."""
    size = min(refinement_size(k, points.width), max(2**13, 64 * k))
    return importance_sample(points, k, size, Stream(seed, _CENTRES), Stream(seed, _SAMPLE))


def grown(
    points: PointSet,
    sample: HeldSample,
    centroids: np.ndarray,
    settings: Settings,
    on_percent: OnProgress,
) -> np.ndarray:
    """`settings.k` centroids, from fewer."""
    stream = Stream(settings.seed, _GROWTH, settings.k)
    return points.on_sample(
        sample, _grow, centroids, settings.k, stream, settings.effort, on_progress=on_percent
    )


def _grow(
    sample: Sample, host: Host, centroids: np.ndarray, k: int, stream: Stream, effort: float
) -> np.ndarray:
    def report(state: Refinement) -> None:
        host.on_progress(min(int(100 * state.work / budget), 100))

    added = k - len(centroids)
    with host.points(sample) as points:
        while (before := len(centroids)) < k:
            host.on_progress(0)
            stream = stream.later(1)
            breath = Breath(sample, points, stream)
            centroids = breath.inhale(centroids, min(k - before, max(1, before // 2)))
            if len(centroids) == before:  # no distinct row is left
                return repeated(centroids, k)
            if len(centroids) < k or not effort:
                centroids = breath.settled(centroids)

        state, stream = Refinement.of(centroids, points.n), stream.later(1)
        state = replace(state, depth=min(state.depth, max(_DEPTH, added)))
        budget = effort * _EPOCHS * added * epoch_work(points, k)
        return refine(sample, points, state, stream, budget, on_breath=report).centroids
