"""What the report says of a model and its rows: a projection, and each cluster's traits."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kmeans.charts.axes import number
from kmeans.model import Model
from kmeans.report.row_sample import Neighbour, RowSample, RowSampler

N_TRAITS = 3
GRID_CLUSTERS = 20
GRID_COLUMNS = 14


@dataclass(frozen=True)
class Trait:
    """A column in which a cluster stands out."""

    column: int
    value: float  # the centroid's
    contrast: float


@dataclass(frozen=True)
class ClusterEntry:
    index: int
    count: int
    mean_distance: float
    traits: list[Trait]
    nearest: list[Neighbour]


@dataclass(frozen=True)
class Projection:
    rows: np.ndarray  # (m, 2)
    labels: np.ndarray
    centroids: np.ndarray  # (k, 2)
    axes: tuple[str, str]


class ClusterSummary:
    """The figures of a fit's report, from the model and the sample that `sampler` took."""

    def __init__(self, model: Model, sampler: RowSampler, sample: RowSample) -> None:
        self.model, self.sampler, self.sample = model, sampler, sample
        count, total, squares = sample.moments
        self._offset = total / np.maximum(count, 1)
        self.mean = sampler.centre + self._offset
        deviation = np.sqrt(np.maximum(squares / np.maximum(count, 1) - self._offset**2, 0))
        # The deviation of a constant column is rounding error.
        self._varies = deviation > 1e-7 * np.abs(self._offset)
        self._deviation = np.where(self._varies, deviation, 1)
        self._mean_distances = sample.distance_sums / np.maximum(model.counts, 1)
        self.listed = np.argsort(-model.counts, kind="stable")[: sampler.is_listed.sum()]

    def name(self, column: int) -> str:
        return self.model.columns[column] if self.model.columns else f"[{column}]"

    def spelled(self, value: float, column: int) -> str:
        """`value` as text, with the digits that tell the column's rows apart."""
        decimals = 1 - math.floor(math.log10(self._deviation[column]))
        if not self._varies[column] or decimals > 6 or abs(value) >= 1e12:
            return number(value)
        return f"{value:z,.{max(decimals, 0)}f}".replace("-", "−")

    def contrasts(self, cluster: int) -> np.ndarray:
        """How far the cluster's mean lies from that of all rows, in each column's deviations."""
        mean = self.model.centroids[cluster].astype(np.float64)
        if self.sampler.is_cosine:
            mean *= 1 - self._mean_distances[cluster]  # the length of the unit rows' mean
        return np.where(self._varies, (mean - self.mean) / self._deviation, 0)

    def clusters(self) -> list[ClusterEntry]:
        """The entries of the listed clusters, largest first."""
        return list(map(self._cluster, self.listed.tolist()))

    @cached_property
    def grid(self) -> tuple[list[int], list[int], np.ndarray]:
        """The largest clusters, the columns that set them apart most, and their contrasts."""
        clusters = self.listed[:GRID_CLUSTERS].tolist()
        contrasts = np.stack(list(map(self.contrasts, clusters)))
        columns = np.sort(np.argsort(-np.abs(contrasts).max(axis=0), kind="stable")[:GRID_COLUMNS])
        return clusters, columns.tolist(), contrasts[:, columns]

    def projection(self) -> Projection:
        """The sample and the centroids, on the two axes along which the sample varies most."""
        d = len(self.mean)
        parts = self.sample.drawn or [(np.empty((0, d)), np.empty(0, int))]
        rows, labels = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        rows = np.where(np.isnan(rows), self._offset, rows) + self.sampler.centre
        centroids = self.model.centroids.astype(np.float64)
        if d == 2:
            return Projection(rows, labels, centroids, (self.name(0), self.name(1)))
        if d == 1:
            spread = np.random.default_rng(0).uniform(-1, 1, rows.shape)
            rows, centroids = np.hstack([rows, spread]), np.pad(centroids, ((0, 0), (0, 1)))
            return Projection(rows, labels, centroids, (self.name(0), "spread at random"))

        scale = 1 if self.model.scale is None else self.model.scale
        rows, centroids = (rows - self.mean) / scale, (centroids - self.mean) / scale
        axes, shares = _principal_axes(rows)
        first, second = (
            f"principal axis {rank}: {share:.0%} of the variance"
            for rank, share in enumerate(shares, 1)
        )
        return Projection(rows @ axes, labels, centroids @ axes, (first, second))

    def _cluster(self, index: int) -> ClusterEntry:
        contrasts, centroid = self.contrasts(index), self.model.centroids[index]
        traits = [
            Trait(column, float(centroid[column]), float(contrasts[column]))
            for column in np.argsort(-np.abs(contrasts), kind="stable")[:N_TRAITS].tolist()
            if abs(contrasts[column]) >= 0.05
        ]
        count, distance = int(self.model.counts[index]), float(self._mean_distances[index])
        return ClusterEntry(index, count, distance, traits, self.sample.nearest.get(index, []))


def _principal_axes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two principal axes as columns, and their shares of the variance, by subspace iteration.

    A picture needs no more, and a full decomposition of wide rows takes seconds.
    """
    if not rows.any():
        return np.eye(rows.shape[1], 2), np.zeros(2)
    rows = rows / np.abs(rows).max()
    basis = np.random.default_rng(0).normal(size=(rows.shape[1], min(16, rows.shape[1])))
    for _ in range(8):
        basis = np.linalg.qr(rows.T @ (rows @ basis)).Q
    within = rows @ basis
    variances, turns = np.linalg.eigh(within.T @ within)
    return basis @ turns[:, :-3:-1], np.maximum(variances[:-3:-1], 0) / np.vdot(rows, rows)
