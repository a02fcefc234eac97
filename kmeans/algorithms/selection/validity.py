"""Scores that compare clusterings of different k. They are Euclidean, on the canonical rows.

Sums are `math.fsum` or run in row order, so these too are the same bits anywhere.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from kmeans.kernels.compiling import kernel
from kmeans.kernels.cpu.distance import paired_distances
from kmeans.kernels.devices import kernels_for
from kmeans.kernels.interface import Block
from kmeans.kernels.partials import Sample

# Places run from 0 at a border to 1 at a centroid. A row is measured towards the neighbour that it
# leans to, so a cluster's rows peak a little short of 1.
_CENTRE, _WINDOW = 0.85, 0.25


@dataclass(frozen=True)
class Clusters:
    """The figures of a clustering's clusters, leaving out empty ones."""

    n: int
    weights: np.ndarray
    means: np.ndarray
    distances: np.ndarray  # from each one's rows to its mean: their weighted sum
    within: float  # the weighted sum of all those distances' squares

    def calinski_harabasz(self) -> float:
        k, weights = len(self.means), self.weights
        if not 1 < k < self.n:
            return math.nan
        mean = np.cumsum(self.means * weights[:, np.newaxis], axis=0)[-1:] / math.fsum(weights)
        between = math.fsum(weights * paired_distances(self.means, mean))
        return between / self.within * (self.n - k) / (k - 1) if self.within else math.inf

    def davies_bouldin(self) -> float:
        k, radii, worst = len(self.means), self.distances / self.weights, []
        if not 1 < k < self.n:
            return math.nan
        for cluster in range(k):
            gaps = np.sqrt(paired_distances(self.means, self.means[cluster : cluster + 1]))
            worst.append(((radii + radii[cluster]) / np.where(gaps > 0, gaps, math.inf)).max())
        return math.fsum(worst) / k


class Silhouette:
    """The silhouette score. One sample judges every k, so that chance favours none."""

    def __init__(self, sample: Sample) -> None:
        self._rows, self._weights = sample.rows, sample.weights
        self._distances = np.sqrt(_all_squares(self._rows, self._rows.astype(np.float64)))

    def of(self, centroids: np.ndarray) -> float:
        labels = nearest(self._rows, centroids)
        _, labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
        weights, rows = self._weights, np.arange(len(labels))
        if not 1 < len(counts) < len(rows):
            return math.nan
        sums, sizes = np.zeros((len(counts), len(rows))), np.bincount(labels, weights)
        _add_by_label(self._distances, weights, labels, sums)
        with np.errstate(divide="ignore", invalid="ignore"):
            own = sums[labels, rows] / (sizes[labels] - weights)
            sums[labels, rows] = math.inf
            other = (sums / sizes[:, np.newaxis]).min(axis=0)
            widths = (other - own) / np.maximum(own, other)
        widths[(counts[labels] == 1) | np.isnan(widths)] = 0
        return math.fsum(weights * widths) / math.fsum(weights)


def separation(sample: Sample, centroids: np.ndarray, counts: np.ndarray) -> float:
    """By how many standard errors fewer rows lie at the clusters' borders than at their centres.

    k-means cuts any cloud into cells, but only between true clusters do the rows thin out. Each
    row is projected on the line between its two nearest centroids. Along that line, a window about
    the border is compared with one as wide about the sparser of the two centroids.
    """
    centroids, counts = centroids[counts > 0].astype(np.float64), counts[counts > 0]
    if (k := len(centroids)) < 2:
        return math.nan
    weights, rows = sample.weights, np.arange(len(sample.rows))
    squares = _all_squares(sample.rows, centroids)
    own = squares.argmin(axis=1)
    # A row draws its own centroid towards itself, which in many dimensions feigns a gap.
    to_own = squares[rows, own] * np.square(counts / np.maximum(counts - 1, 1))[own]
    squares[rows, own] = math.inf
    other = squares.argmin(axis=1)
    with np.errstate(all="ignore"):
        gaps = paired_distances(centroids[own], centroids[other])
        places = (squares[rows, other] - to_own) / gaps

    pairs = np.minimum(own, other) * k + np.maximum(own, other)
    sides = 2 * np.unique(pairs, return_inverse=True)[1] + (own > other)
    central = np.bincount(sides, weights * (np.abs(places - _CENTRE) < _WINDOW), 2 * len(rows))
    inner = math.fsum(central.reshape(-1, 2).min(axis=1))
    outer = math.fsum(weights[places < _WINDOW])
    typical = math.fsum(np.square(weights)) / math.fsum(weights)
    return (inner - outer) / math.sqrt(typical * (inner + outer)) if inner + outer else 0.0


def nearest(rows: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    labels: np.ndarray = _all_squares(rows, centroids).argmin(axis=1)
    return labels


def _all_squares(rows: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    kernels = kernels_for("cpu")
    squares: np.ndarray = kernels.all_distances(Block(kernels.adopt(rows), math.inf), centroids)
    return squares


@kernel
def _add_by_label(
    distances: np.ndarray, weights: np.ndarray, labels: np.ndarray, sums: np.ndarray
) -> None:
    for row in range(len(labels)):
        weight, source, target = weights[row], distances[row], sums[labels[row]]
        for column in range(len(source)):
            target[column] += weight * source[column]
