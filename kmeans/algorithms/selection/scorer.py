"""Gather what a sweep's scores need from the points."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kmeans.algorithms.neighbours import nearest_few
from kmeans.algorithms.selection.discrete import DiscreteColumns
from kmeans.algorithms.selection.suggestion import Scores
from kmeans.algorithms.selection.tightness import tightness
from kmeans.algorithms.selection.validity import Clusters, Silhouette, separation
from kmeans.algorithms.totals import Totals
from kmeans.engine.points import Host, PointSet
from kmeans.kernels.arrays import to_host
from kmeans.kernels.devices import kernels_for
from kmeans.kernels.exact.integer_sums import as_float
from kmeans.kernels.exact.quotients import values
from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.interface import Kernels
from kmeans.kernels.partials import Sample

SILHOUETTE_ROWS, SEPARATION_ROWS = 2000, 8000
_STREAM = 2**34  # no fit draws from it


class Scorer:
    """Scores any number of clusterings of the same points, on the same two samples."""

    def __init__(self, points: PointSet, seed: int) -> None:
        self._points, picks = points, points.draw(None, SEPARATION_ROWS + 1, Stream(seed, _STREAM))
        self._sample = Sample.of(picks, SEPARATION_ROWS)
        self._smaller = Sample.of(picks, SILHOUETTE_ROWS)
        on_host = Sample(to_host(self._sample.rows), self._sample.weights)
        self._discrete = DiscreteColumns.of(on_host, Stream(seed, _STREAM + 1))
        self._judge = (
            None
            if points.has_gpu
            else Judge(kernels_for("cpu", points.sparse), self._sample, self._smaller.weights)
        )

    def scores(self, centroids: np.ndarray, counts: np.ndarray, inertia: float) -> Scores:
        """About the clusters' means, from which centroids may still be a last step away."""
        points = self._points
        totals = Totals(points, len(centroids), assigned_to=centroids)
        sums, full = points.dispersion(centroids, totals.means), totals.weights > 0
        distances = values(sums.weights, points.arithmetic.distance_grid(points.n, points.d))
        parts = totals.weights[full], totals.means[full], distances[full]
        clusters = Clusters(points.n, *parts, as_float(sums.inertia))
        clustering = clusters, centroids, counts, self._discrete
        if self._judge:
            judged = self._judge(*clustering)
        else:  # a GPU finds the silhouette's distances again in no time
            judged = points.on_sample(self._sample, _judged, self._smaller.weights, *clustering)
        return Scores(inertia, clusters.calinski_harabasz(), *judged)

    def idle_shares(self, clusterings: Sequence[np.ndarray]) -> list[float]:
        """The share of each one's inertia in discrete columns that none of them follows."""
        if self._discrete is None:
            return [0.0] * len(clusterings)
        rows, weights = to_host(self._sample.rows), self._sample.weights
        labelled, errors = [], []
        for centroids in clusterings:
            labels, squares = nearest_few(kernels_for("cpu", rows), rows, centroids, 1)
            labelled.append((centroids, labels[:, 0]))
            errors.append(math.fsum(weights * squares[:, 0]) / math.fsum(weights))
        idle = self._discrete.idle_scatters(labelled)
        return [part / error if part else 0.0 for part, error in zip(idle, errors, strict=True)]

    def tightness(self, centroids: np.ndarray) -> float:
        sample = Sample(to_host(self._smaller.rows), self._smaller.weights)
        return tightness(
            sample, nearest_few(kernels_for("cpu", sample.rows), sample.rows, centroids, 1)[0][:, 0]
        )


class Judge:
    """Takes the scores that need many distances, on one device.

    The silhouette's sample is the first rows of `sample`, with `weights` of its own.
    """

    def __init__(self, kernels: Kernels, sample: Sample, weights: np.ndarray) -> None:
        self._kernels, self._sample = kernels, Sample(kernels.adopt(sample.rows), sample.weights)
        self._silhouette = Silhouette(kernels, Sample(self._sample.rows[: len(weights)], weights))

    def __call__(
        self,
        clusters: Clusters,
        centroids: np.ndarray,
        counts: np.ndarray,
        discrete: DiscreteColumns | None,
    ) -> tuple[float, float, float]:
        return (
            clusters.davies_bouldin(self._kernels),
            self._silhouette.of(centroids),
            separation(self._kernels, self._sample, centroids, counts, discrete),
        )


def _judged(
    sample: Sample, host: Host, weights: np.ndarray, *clustering: Any
) -> tuple[float, float, float]:
    return Judge(kernels_for(host.device, sample.rows), sample, weights)(*clustering)
