"""What the report needs to know of the rows, gathered in the pass that labels them.

Its size depends on k and d, and not on the number of rows.
"""

from __future__ import annotations

import reprlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from kmeans.charts.axes import shortened
from kmeans.kernels.sparse.rows import SparseRows, dense
from kmeans.model import Model

LISTED_CLUSTERS = 1000
SAMPLED_ROWS = 3000
SAMPLED_VALUES = 2**20
SHOWN_FEATURES = 12  # the values of a wider row tell a reader nothing
SHOWN_KEPT = 6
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
    kept_names: tuple[str, ...]

    def __add__(self, later: RowSample) -> RowSample:
        nearest = dict(self.nearest)
        for cluster, found in later.nearest.items():
            nearest[cluster] = sorted([*nearest.get(cluster, ()), *found])[: self.n_nearest]
        moments, sums = self.moments + later.moments, self.distance_sums + later.distance_sums
        drawn = self.drawn + later.drawn
        return replace(self, moments=moments, distance_sums=sums, drawn=drawn, nearest=nearest)


@dataclass(frozen=True)
class RowSampler:
    """Takes a block's `RowSample`, from its rows and its part of `Model.assign`'s table."""

    centre: np.ndarray  # near the mean, so that the moments do not cancel; zero if sparse
    is_cosine: bool
    sampled_rows: np.ndarray
    is_listed: np.ndarray  # (k,): the largest clusters
    n_nearest: int
    columns: tuple[str, ...]  # if they are few enough to be shown
    is_sparse: bool

    @classmethod
    def of(cls, model: Model, is_sparse: bool = False) -> Self:
        (k, d), n_labelled = model.centroids.shape, int(model.counts.sum())
        n = n_labelled + model.n_skipped
        wanted = SAMPLED_ROWS if is_sparse else max(200, min(SAMPLED_ROWS, SAMPLED_VALUES // d))
        # More are drawn where most will turn out to be skipped.
        drawn = min(n, wanted * n // n_labelled, 100 * wanted)
        is_listed = np.zeros(k, bool)
        is_listed[np.argsort(-model.counts, kind="stable")[:LISTED_CLUSTERS]] = True
        return cls(
            np.zeros(d)
            if is_sparse
            else np.average(model.centroids, 0, model.counts.astype(float)),
            model.metric == "cosine",
            np.sort(np.random.default_rng(0).choice(n, drawn, replace=False)),
            is_listed,
            5 if k <= 100 else 3,
            (model.columns or ()) if d <= SHOWN_FEATURES else (),
            is_sparse,
        )

    def __call__(self, rows: np.ndarray, table: pd.DataFrame) -> RowSample:
        labels, distances = table["cluster"].to_numpy(), table["distance"].to_numpy()
        first_row, used = int(table["row"].iloc[0]) if len(table) else 0, labels >= 0

        start, stop = np.searchsorted(self.sampled_rows, [first_row, first_row + len(table)])
        sampled = self.sampled_rows[start:stop] - first_row
        sampled = sampled[used[sampled]]

        carried = table.columns[1 : table.columns.get_loc("cluster")]
        kept = [name for name in carried if name not in self.columns][:SHOWN_KEPT]
        chosen = self._nearest(labels, distances)
        cells = table.iloc[chosen][kept].astype(object)
        are_shown = rows.shape[1] <= SHOWN_FEATURES
        features = _floats(dense(rows[chosen])).tolist() if are_shown else [[]] * len(chosen)
        nearest: dict[int, list[Neighbour]] = {}
        for row, texts, values in zip(
            chosen.tolist(), cells.where(cells.notna(), "").to_numpy(), features, strict=True
        ):
            found = float(distances[row]), first_row + row, tuple(map(_text, texts)), tuple(values)
            nearest.setdefault(int(labels[row]), []).append(Neighbour(*found))

        return RowSample(
            self._moments(rows, used),
            np.bincount(labels + 1, distances, len(self.is_listed) + 1)[1:],
            [(self._centred(rows[sampled]), labels[sampled])] if len(sampled) else [],
            nearest,
            self.n_nearest,
            tuple(map(str, kept)),
        )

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
        rows, chosen = np.flatnonzero(self.is_listed[labels] & (labels >= 0)), []
        labels, left = labels[rows], distances[rows]
        for _ in range(self.n_nearest):
            least = np.full(len(self.is_listed), np.nan, left.dtype)
            np.fmin.at(least, labels, left)
            ties = np.flatnonzero(left == least[labels])
            firsts = ties[np.unique(labels[ties], return_index=True)[1]]
            left[firsts] = np.nan
            chosen.append(rows[firsts])
        return np.concatenate(chosen)


def _floats(rows: np.ndarray) -> np.ndarray:
    return np.asarray(np.ma.filled(rows.astype(np.float64), np.nan))


def _text(value: object) -> str:
    if isinstance(value, Iterable) and not isinstance(value, str):
        return shortened(reprlib.repr(value.tolist() if isinstance(value, np.ndarray) else value))
    return shortened(str(value))
