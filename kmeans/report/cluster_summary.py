"""What the report says of a model and its rows: a projection, and each cluster's traits."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kmeans.charts.axes import date, number, percent
from kmeans.charts.names import short_names
from kmeans.kernels.sparse.rows import SparseRows
from kmeans.model import Model
from kmeans.report.bands import bands
from kmeans.report.row_sample import Neighbour, RowSample, RowSampler

N_TRAITS, N_HEAVIEST = 3, 8
GRID_CLUSTERS = 20
GRID_COLUMNS = 14
PROJECTED_FEATURES = 512  # of sparse rows
DOMINANT_SHARE = 0.9  # of the variance

# In characters: the width of paper, and those at which a heading and a text wrap.
_PAPER, _HEADING, _TEXT = 92, 12, 28


@dataclass(frozen=True)
class Trait:
    """A column in which a cluster stands out."""

    column: int
    value: float  # the centroid's
    contrast: float


@dataclass(frozen=True)
class Column:
    """A column of the table of a cluster's nearest rows."""

    name: str
    cells: list[str]
    is_text: bool = False

    @property
    def width(self) -> int:
        return max(min(len(self.name), _HEADING), min(_widest(self.cells), _TEXT))


@dataclass(frozen=True)
class GridEntry:
    """A cluster in the grid: its centroid as text, and its contrasts, in each column shown."""

    index: int
    cells: list[str]
    contrasts: list[float]


@dataclass(frozen=True)
class FeatureGrid:
    """The largest clusters, in the columns that set them apart most."""

    columns: list[int]
    name_width: int
    means: list[str]
    bands: list[list[GridEntry]]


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


class DominantFeature(NamedTuple):
    """A feature that has nearly all the variance."""

    name: str
    share: float

    def __str__(self) -> str:
        return (
            f"{self.name!r} has {percent(self.share)} of the variance, so it decides the "
            "clusters. With --standardize, every column has the same say."
        )


class ClusterSummary:
    """The figures of a fit's report, from the model and the sample that `sampler` took.

    Of sparse rows it knows only the features that it may show, and a column is a place among those.
    """

    def __init__(self, model: Model, sampler: RowSampler, sample: RowSample) -> None:
        self.model, self.sampler, self.sample = model, sampler, sample
        self.listed = np.argsort(-model.counts, kind="stable")[: sampler.is_listed.sum()]
        self.n_projected = model.centroids.shape[1]
        self._features = np.arange(self.n_projected)
        if sampler.is_sparse:
            self.n_projected = min(self.n_projected, PROJECTED_FEATURES)
            self._features = self._telling_features()
        count, total, squares = sample.moments[:, self._features]
        self._offset = total / np.maximum(count, 1)
        self.mean = sampler.centre[self._features] + self._offset
        deviation = np.sqrt(np.maximum(squares / np.maximum(count, 1) - self._offset**2, 0))
        # The deviation of a constant column is rounding error.
        self._varies = deviation > 1e-7 * np.abs(self._offset)
        self._deviation = np.where(self._varies, deviation, 1)
        # Only zeros and ones vary this much between 0 and 1, and their mean is a share.
        self._is_flag = np.isclose(deviation**2, self.mean * (1 - self.mean), atol=0)
        self._mean_distances = sample.distance_sums / np.maximum(model.counts, 1)
        columns = [model.columns[i] if model.columns else f"[{i}]" for i in self._features.tolist()]
        every = list(dict.fromkeys([*columns, *sample.kept_names]))
        short = dict(zip(every, short_names(every), strict=True))
        self.full_names, self.names = columns, [short[name] for name in columns]
        self._levels = set(model._schema.features(model._schema.categories))
        self._kept_names = [short[name] for name in sample.kept_names]

    def spelled(self, value: float, column: int) -> str:
        """`value` as text, with the digits that tell the column's rows apart."""
        if self._is_date(column):
            return date(value)
        if self.full_names[column] in self._levels and not self.sampler.is_cosine:
            return percent(min(max(round(value, 6), 0), 1))
        decimals = 1 - math.floor(math.log10(self._deviation[column]))
        if not self._varies[column] or decimals > 6 or abs(value) >= 1e12:
            return number(value)
        if self._is_flag[column] and (rest := min(value, 1 - value)) > 1e-6:
            decimals = max(decimals, -math.floor(math.log10(rest)))  # never all or none
        return f"{value:z,.{max(decimals, 0)}f}".replace("-", "−")

    def dominant_feature(self) -> DominantFeature | None:
        """There is none if the features are scaled."""
        model = self.model
        if model.standardize or self.sampler.is_cosine or self.sampler.is_sparse:
            return None
        deviations = np.where(self._varies, self._deviation, 0)
        if np.count_nonzero(deviations) < 2:
            return None
        share = float(1 / np.square(deviations / deviations.max()).sum())
        share = min(share, 1 - 1e-15)  # the others vary too, whatever rounding says
        name = self.full_names[deviations.argmax()]
        return DominantFeature(name, share) if share >= DOMINANT_SHARE else None

    def contrasts(self, cluster: int) -> np.ndarray:
        """How far the cluster's mean lies from that of all rows, in each column's deviations."""
        mean = self._centroid(cluster).astype(np.float64)
        if self.sampler.is_cosine:
            mean *= 1 - self._mean_distances[cluster]  # the length of the unit rows' mean
        return np.where(self._varies, (mean - self.mean) / self._deviation, 0)

    def clusters(self) -> list[ClusterEntry]:
        """The entries of the listed clusters, largest first."""
        return list(map(self._cluster, self.listed.tolist()))

    def nearest_rows(self, cluster: ClusterEntry) -> list[list[Column]]:
        """The table of the rows nearest a centroid, in bands."""
        rows = cluster.nearest
        kept = zip(self._kept_names, *(row.kept for row in rows), strict=True)
        features = enumerate(zip(*(row.features for row in rows), strict=True))
        columns = [
            Column("Distance", [number(row.distance, 3) for row in rows]),
            *(Column(name, texts, is_text=True) for name, *texts in kept),
            *(Column(self.names[i], self._cells(values, i)) for i, values in features),
        ]
        return bands(columns, [column.width for column in columns], _PAPER)

    def grid(self) -> FeatureGrid:
        clusters = self.listed[:GRID_CLUSTERS].tolist()
        contrasts = np.stack(list(map(self.contrasts, clusters)))
        columns = np.sort(np.argsort(-np.abs(contrasts).max(axis=0), kind="stable")[:GRID_COLUMNS])

        def cells(row: np.ndarray) -> list[str]:
            return [self.spelled(row[column], column) for column in columns]

        entries = [
            GridEntry(cluster, cells(self._centroid(cluster)), of_it[columns].tolist())
            for cluster, of_it in zip(clusters, contrasts, strict=True)
        ]
        means = cells(self.mean)
        width = max(5, _widest(means), *(_widest(entry.cells) for entry in entries))
        name_width = min(_widest(["Feature", *(self.names[i] for i in columns)]), _TEXT) + 3
        parts = bands(entries, [width] * len(entries), _PAPER - name_width - width)
        return FeatureGrid(columns.tolist(), name_width, means, parts)

    def projection(self) -> Projection:
        """The sample and the centroids, on the two axes along which the sample varies most."""
        d = self.n_projected
        features, offset, mean = self._features[:d], self._offset[:d], self.mean[:d]
        parts = self.sample.drawn or [(np.empty((0, d)), np.empty(0, int))]
        rows, labels = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        if isinstance(rows, SparseRows):
            rows = rows.tocsr()[:, features].toarray()
        rows = np.where(np.isnan(rows), offset, rows) + self.sampler.centre[features]
        centroids = self.model.centroids[:, features].astype(np.float64)
        if d == 2:
            return Projection(rows, labels, centroids, (self.names[0], self.names[1]))
        if d == 1:
            spread = np.random.default_rng(0).uniform(-1, 1, rows.shape)
            rows, centroids = np.hstack([rows, spread]), np.pad(centroids, ((0, 0), (0, 1)))
            return Projection(rows, labels, centroids, (self.names[0], "spread at random"))

        scale = 1 if self.model.scale is None else self.model.scale[features]
        rows, centroids = (rows - mean) / scale, (centroids - mean) / scale
        axes, shares = _principal_axes(rows)
        first, second = (
            f"principal axis {rank}: {percent(share)} of the variance"
            for rank, share in enumerate(shares, 1)
        )
        return Projection(rows @ axes, labels, centroids @ axes, (first, second))

    def _is_date(self, column: int) -> bool:
        return self.full_names[column] in self.model._schema.dates and not self.sampler.is_cosine

    def _cells(self, values: tuple[float, ...], column: int) -> list[str]:
        return [date(value) if self._is_date(column) else number(value, 6) for value in values]

    def _centroid(self, cluster: int) -> np.ndarray:
        return np.asarray(self.model.centroids[cluster, self._features])

    def _telling_features(self) -> np.ndarray:
        """Those that vary most, which are projected, and then the clusters' heaviest."""
        _, means, squares = self.sample.moments / np.maximum(self.sample.moments[0], 1)
        scale = 1 if self.model.scale is None else self.model.scale
        varied = np.argsort((means**2 - squares) / scale**2, kind="stable")[:PROJECTED_FEATURES]
        heaviest = np.concatenate([_heaviest(self.model.centroids[i]) for i in self.listed])
        return np.concatenate([np.sort(varied), np.setdiff1d(heaviest, varied)])

    def _cluster(self, index: int) -> ClusterEntry:
        contrasts, centroid = self.contrasts(index), self._centroid(index)
        if self.sampler.is_sparse:
            columns = _heaviest(centroid).tolist()
        else:
            columns = np.argsort(-np.abs(contrasts), kind="stable")[:N_TRAITS].tolist()
            columns = [column for column in columns if abs(contrasts[column]) >= 0.05]
        traits = [Trait(i, float(centroid[i]), float(contrasts[i])) for i in columns]
        count, distance = int(self.model.counts[index]), float(self._mean_distances[index])
        return ClusterEntry(index, count, distance, traits, self.sample.nearest.get(index, []))


def _heaviest(centroid: np.ndarray) -> np.ndarray:
    present = np.flatnonzero(centroid)
    return present[np.argsort(-np.abs(centroid[present]), kind="stable")[:N_HEAVIEST]]


def _widest(cells: list[str]) -> int:
    return max(map(len, cells))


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
    shares = variances[:-3:-1] / np.vdot(rows, rows)
    # Beside a huge column, rounding alone can make the others' share none.
    several_vary = np.count_nonzero(np.ptp(rows, axis=0)) > 1
    shares = shares.clip(1e-15, 1 - 1e-15) if several_vary else shares.round().clip(0, 1)
    return basis @ turns[:, :-3:-1], shares
