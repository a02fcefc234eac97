"""Scores that compare clusterings of different k. They are Euclidean, on the canonical rows.

Sums are `math.fsum` or run in row order, so these too are the same bits anywhere.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from kmeans.algorithms.neighbours import nearest_few
from kmeans.algorithms.selection.discrete import DiscreteColumns
from kmeans.kernels.arrays import to_host
from kmeans.kernels.cpu.distance import paired_distances
from kmeans.kernels.interface import Kernels
from kmeans.kernels.partials import Sample

# Places run from 0 at a border to 1 at a centroid. A row is measured towards the neighbour that it
# leans to, so a cluster's rows peak a little short of 1.
_CENTRE, _WINDOW = 0.85, 0.25
_SLAB_VALUES = 2**20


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

    def davies_bouldin(self, kernels: Kernels) -> float:
        xp, k = kernels.xp, len(self.means)
        if not 1 < k < self.n:
            return math.nan
        means, radii = kernels.adopt(self.means), kernels.adopt(self.distances / self.weights)
        worst = xp.empty(k, np.float64)
        for span, squares in kernels.samples.distances(means, means):
            gaps = xp.where(squares > 0, xp.sqrt(squares), math.inf)
            worst[span] = ((radii + radii[span, np.newaxis]) / gaps).max(axis=1)
        return math.fsum(to_host(worst)) / k


class Silhouette:
    """The silhouette score. One sample judges every k, so that chance favours none."""

    def __init__(self, kernels: Kernels, sample: Sample) -> None:
        self._kernels, self._weights = kernels, sample.weights
        self._rows = rows = kernels.adopt(sample.rows)
        self._distances = kernels.xp.empty((len(rows), len(rows)), np.float64)
        for span, squares in kernels.samples.distances(rows, rows):
            self._distances[span] = kernels.xp.sqrt(squares)

    def of(self, centroids: np.ndarray) -> float:
        kernels, weights = self._kernels, self._weights
        labels = nearest_few(kernels, self._rows, centroids, 1)[0][:, 0]
        _, labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
        if not 1 < len(counts) < len(labels):
            return math.nan
        cells = kernels.adopt(labels.astype(np.int32)), kernels.xp.arange(len(labels))
        sums = kernels.samples.row_sums(
            cells[0], kernels.adopt(weights), self._distances, len(counts)
        )
        sizes = np.bincount(labels, weights)
        with np.errstate(divide="ignore", invalid="ignore"):
            own = to_host(sums[cells]) / (sizes[labels] - weights)
            sums[cells] = math.inf
            other = to_host((sums / kernels.adopt(sizes)[:, np.newaxis]).min(axis=0))
            widths = (other - own) / np.maximum(own, other)
        widths[(counts[labels] == 1) | np.isnan(widths)] = 0
        return math.fsum(weights * widths) / math.fsum(weights)


def separation(
    kernels: Kernels,
    sample: Sample,
    centroids: np.ndarray,
    counts: np.ndarray,
    discrete: DiscreteColumns | None,
) -> float:
    """By how many standard errors fewer rows lie at the clusters' borders than at their centres.

    k-means cuts any cloud into cells, but only between true clusters do the rows thin out. Each
    row is projected on the line between its two nearest centroids. Along that line, a window about
    the border is compared with one as wide about the sparser of the two centroids.

    It is NaN if two of the clusters are only the values of one of the sample's `discrete` columns.
    """
    centroids, counts = centroids[counts > 0].astype(np.float64), counts[counts > 0]
    if (k := len(centroids)) < 2:
        return math.nan
    weights, (numbers, squares) = sample.weights, nearest_few(kernels, sample.rows, centroids, 2)
    own, other = numbers.T.astype(np.int64)
    # A row draws its own centroid towards itself, which in many dimensions feigns a gap.
    to_own = squares[:, 0] * np.square(counts / np.maximum(counts - 1, 1))[own]
    pairs, pair = np.unique(
        np.minimum(own, other) * k + np.maximum(own, other), return_inverse=True
    )
    slabs = np.array_split(
        pairs, min(len(pairs), len(pairs) * centroids.shape[1] // _SLAB_VALUES + 1)
    )
    gaps = np.concatenate(
        [paired_distances(centroids[slab // k], centroids[slab % k]) for slab in slabs]
    )
    leads, is_second = squares[:, 1] - to_own, own > other
    if discrete:
        if discrete.alone_part(centroids, own, np.stack(np.divmod(pairs, k), axis=1), gaps):
            return math.nan
        moves = 2 * discrete.moves(centroids, own, other)
        has_crossed = squares[:, 1] - squares[:, 0] + moves < 0
        leads = np.where(has_crossed, -(leads + moves), leads + moves)
        is_second ^= has_crossed
    with np.errstate(all="ignore"):
        places = leads / gaps[pair]

    sides = 2 * pair + is_second
    central = np.bincount(sides, weights * (np.abs(places - _CENTRE) < _WINDOW), 2 * len(own))
    inner = math.fsum(central.reshape(-1, 2).min(axis=1))
    outer = math.fsum(weights[places < _WINDOW])
    typical = math.fsum(np.square(weights)) / math.fsum(weights)
    return (inner - outer) / math.sqrt(typical * (inner + outer)) if inner + outer else 0.0
