"""What the report needs to know of the rows, gathered in the pass that labels them.

Its size depends on k and d, and not on the number of rows.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from operator import add
from typing import Any, Self

import numpy as np
import pandas as pd

from kmeans.engine.arrays import sparse_meta
from kmeans.kernels.sparse.rows import SparseRows, dense
from kmeans.model import Model
from kmeans.reading import Points
from kmeans.report.cells import cell_texts
from kmeans.report.kept_tally import KeptColumn, KeptTally, kept_columns
from kmeans.report.label_map import MapPixels, as_raster

LISTED_CLUSTERS = 1000
SAMPLED_ROWS = 3000
SAMPLED_VALUES = 2**20
SHOWN_FEATURES = 12  # the values of a wider row tell a reader nothing
_SLAB_VALUES = 2**17


@dataclass(frozen=True, order=True)
class Neighbour:
    """A row near its centroid."""

    distance: float
    row: int
    kept: tuple[str, ...]
    features: tuple[float, ...]


@dataclass(frozen=True)
class RowSample:
    """Random rows, the rows nearest each centroid, and sums over all rows. Samples add up."""

    moments: np.ndarray  # (3, d): the count, sum and sum of squares of the values less the centre
    distance_sums: np.ndarray  # (k,)
    drawn: list[tuple[np.ndarray, np.ndarray]]  # rows and their labels
    nearest: dict[int, list[Neighbour]]
    n_nearest: int
    kept: list[KeptTally]
    mapped: list[np.ndarray]  # the labels of the map's pixels

    def __add__(self, later: RowSample) -> RowSample:
        nearest = dict(self.nearest)
        for cluster, found in later.nearest.items():
            nearest[cluster] = sorted([*nearest.get(cluster, ()), *found])[: self.n_nearest]
        return RowSample(
            self.moments + later.moments,
            self.distance_sums + later.distance_sums,
            self.drawn + later.drawn,
            nearest,
            self.n_nearest,
            list(map(add, self.kept, later.kept)),
            self.mapped + later.mapped,
        )


@dataclass(frozen=True)
class RowSampler:
    """Takes a block's `RowSample`, from its rows and its part of `Model.assign`'s table."""

    centre: np.ndarray  # near the mean, so that the moments do not cancel; zero if sparse
    is_cosine: bool
    is_sparse: bool
    sampled_rows: np.ndarray
    k: int
    listed: np.ndarray  # the largest clusters, in that order
    kept: list[KeptColumn]
    untallied: list[str]  # the names of any further kept columns
    map_pixels: MapPixels | None

    @classmethod
    def of(cls, model: Model, points: Points | None = None) -> Self:
        """Without the `points`, it takes dense rows, and neither kept columns nor a map."""
        (k, d), n_labelled = model.centroids.shape, int(model.counts.sum())
        is_sparse = points is not None and sparse_meta(points.data) is not None
        n = n_labelled + model.n_skipped
        wanted = SAMPLED_ROWS if is_sparse else max(200, min(SAMPLED_ROWS, SAMPLED_VALUES // d))
        # More are drawn where most will turn out to be skipped.
        drawn = min(n, wanted * n // n_labelled, 100 * wanted)
        sizes = model.counts.astype(float)
        kept, untallied = kept_columns(points, d <= SHOWN_FEATURES) if points else ([], [])
        raster = as_raster(points) if points else None
        return cls(
            centre=np.zeros(d) if is_sparse else np.average(model.centroids, 0, sizes),
            is_cosine=model.metric == "cosine",
            is_sparse=is_sparse,
            sampled_rows=np.sort(np.random.default_rng(0).choice(n, drawn, replace=False)),
            k=k,
            listed=np.argsort(-model.counts, kind="stable")[:LISTED_CLUSTERS],
            kept=kept,
            untallied=untallied,
            map_pixels=MapPixels.of(raster) if raster else None,
        )

    @property
    def n_nearest(self) -> int:
        return 5 if self.k <= 100 else 3

    def __call__(self, rows: np.ndarray, table: pd.DataFrame) -> RowSample:
        labels, distances = table["cluster"].to_numpy(), table["distance"].to_numpy()
        first_row, used = int(table["row"].iloc[0]) if len(table) else 0, labels >= 0
        span = first_row, first_row + len(table)

        sampled = self.sampled_rows[slice(*np.searchsorted(self.sampled_rows, span))] - first_row
        sampled = sampled[used[sampled]]

        kept = [table.iloc[:, 1 + column.place] for column in self.kept]
        chosen = self._nearest(labels, distances)
        texts = [cell_texts(cells.iloc[chosen]) for cells in kept]
        are_shown = rows.shape[1] <= SHOWN_FEATURES
        features = _floats(dense(rows[chosen])).tolist() if are_shown else [[]] * len(chosen)
        nearest: dict[int, list[Neighbour]] = {}
        for row, values, *cells in zip(chosen.tolist(), features, *texts, strict=True):
            found = Neighbour(float(distances[row]), first_row + row, tuple(cells), tuple(values))
            nearest.setdefault(int(labels[row]), []).append(found)

        return RowSample(
            self._moments(rows, used),
            np.bincount(labels + 1, distances, self.k + 1)[1:],
            [(self._centred(rows[sampled]), labels[sampled])] if len(sampled) else [],
            nearest,
            self.n_nearest,
            self._tallies(kept, labels) if kept else [],
            [labels[self.map_pixels.among(*span)]] if self.map_pixels else [],
        )

    @cached_property
    def _ranks(self) -> np.ndarray:
        """By label, a cluster's place among those listed. All others share the next place."""
        ranks = np.full(self.k + 1, len(self.listed), np.int32)  # the last is for the label -1
        ranks[self.listed] = np.arange(len(self.listed))
        return ranks

    def _tallies(self, kept: list[pd.Series], labels: np.ndarray) -> list[KeptTally]:
        used = slice(None) if labels.min(initial=0) >= 0 else labels >= 0
        ranks = self._ranks[labels[used]]
        return [
            column.tally(cells.iloc[used], ranks, len(self.listed) + 1)
            for column, cells in zip(self.kept, kept, strict=True)
        ]

    def _centred(self, rows: Any) -> Any:
        if isinstance(rows, SparseRows):
            values = rows.values.copy()
            if self.is_cosine:
                values /= rows.by_value(rows.by_row(np.fmax, np.abs(values)))
                values /= rows.by_value(np.sqrt(rows.by_row(np.add, np.nan_to_num(values) ** 2)))
            return rows.with_values(values, np.float64)
        values = _floats(rows)
        if self.is_cosine:
            values /= np.fmax.reduce(np.abs(values), axis=1, keepdims=True)  # squares may overflow
            values /= np.sqrt(np.nansum(values * values, axis=1, keepdims=True))
        values -= self.centre
        return values

    def _moments(self, rows: Any, used: np.ndarray) -> np.ndarray:
        if isinstance(rows, SparseRows):
            rows = self._centred(rows if used.all() else rows[used])
            absent, values = np.isnan(rows.values), np.nan_to_num(rows.values)
            sums = [
                np.bincount(rows.columns, it, rows.shape[1]) for it in (absent, values, values**2)
            ]
            return np.stack([len(rows) - sums[0], *sums[1:]], dtype=np.float64)
        moments, step = np.zeros((3, rows.shape[1])), max(1, _SLAB_VALUES // rows.shape[1])
        for start in range(0, len(rows), step):
            slab, taken = rows[start : start + step], used[start : start + step]
            values = self._centred(slab if taken.all() else slab[taken])
            moments[0] += len(values)
            if (absent := np.isnan(values)).any():
                moments[0] -= absent.sum(axis=0)
                values[absent] = 0
            moments[1:] += np.einsum("ij->j", values), np.einsum("ij,ij->j", values, values)
        return moments

    def _nearest(self, labels: np.ndarray, distances: np.ndarray) -> np.ndarray:
        """Each listed cluster's nearest rows, nearest first. Sorting them all would be slower."""
        rows, chosen = np.flatnonzero(self._ranks[labels] < len(self.listed)), []
        labels, left = labels[rows], distances[rows]
        for _ in range(self.n_nearest):
            least = np.full(self.k, np.nan, left.dtype)
            np.fmin.at(least, labels, left)
            ties = np.flatnonzero(left == least[labels])
            firsts = ties[np.unique(labels[ties], return_index=True)[1]]
            left[firsts] = np.nan
            chosen.append(rows[firsts])
        return np.concatenate(chosen)


def _floats(rows: np.ndarray) -> np.ndarray:
    return np.asarray(np.ma.filled(rows.astype(np.float64), np.nan))
