"""Gather what a sweep's scores need from the points."""

from __future__ import annotations

import numpy as np

from kmeans.algorithms.selection.suggestion import Scores
from kmeans.algorithms.selection.tightness import tightness
from kmeans.algorithms.selection.validity import Clusters, Silhouette, nearest, separation
from kmeans.algorithms.totals import Totals
from kmeans.engine.points import PointSet
from kmeans.kernels.exact.integer_sums import as_float
from kmeans.kernels.exact.quotients import values
from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.partials import Sample

SILHOUETTE_ROWS, SEPARATION_ROWS = 2000, 8000
_STREAM = 2**34  # no fit draws from it


class Scorer:
    """Scores any number of clusterings of the same points, on the same two samples."""

    def __init__(self, points: PointSet, seed: int) -> None:
        self._points, picks = points, points.draw(None, SEPARATION_ROWS + 1, Stream(seed, _STREAM))
        self._sample = Sample.of(picks, SEPARATION_ROWS)
        self._smaller = Sample.of(picks, SILHOUETTE_ROWS)
        self._silhouette = Silhouette(self._smaller)

    def scores(self, centroids: np.ndarray, counts: np.ndarray, inertia: float) -> Scores:
        """About the clusters' means, from which centroids may still be a last step away."""
        points = self._points
        totals = Totals(points, len(centroids), assigned_to=centroids)
        sums, full = points.dispersion(centroids, totals.means), totals.weights > 0
        distances = values(sums.weights, points.arithmetic.distance_grid(points.n, points.d))
        parts = totals.weights[full], totals.means[full], distances[full]
        clusters = Clusters(points.n, *parts, as_float(sums.inertia))
        return Scores(
            inertia,
            clusters.calinski_harabasz(),
            clusters.davies_bouldin(),
            self._silhouette.of(centroids),
            separation(self._sample, centroids, counts),
        )

    def tightness(self, centroids: np.ndarray) -> float:
        return tightness(self._smaller, nearest(self._smaller.rows, centroids))
