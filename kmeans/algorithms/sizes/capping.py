"""A move for Lloyd's loop that tries to keep every cluster within a number of rows.

It moves only centroids, so labels stay the nearest. A cluster that is too large is split among
centroids that others can spare, and later epochs settle the parts.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kmeans.algorithms.lloyd import Update, to_means
from kmeans.algorithms.neighbours import nearest_others
from kmeans.algorithms.totals import Totals
from kmeans.engine.points import PointSet
from kmeans.kernels.arrays import to_host
from kmeans.kernels.cpu.distance import paired_distances
from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.norms import directions, unit_rows
from kmeans.kernels.partials import Sample, first_occurrences
from kmeans.kernels.sparse.rows import dense

_STREAMS = 2**36  # one for each epoch
_MOST_SPLITTING_EPOCHS = 150  # then the cap is out of reach, and the clusters are left to settle
_LEAST_TRIED = 2048  # centroids, among which the spare ones are sought
_AROUND = 4  # neighbours, which would share a spare centroid's rows
_DRAWN = 32  # rows for each new centroid, as some may be equal
_OFFSET = 0.05  # of the way to a row, where the parts begin
_NEGLIGIBLE = 1e-5  # of the inertia, times the epoch's number squared, so that every fit ends


@dataclass
class Capping:
    """The textbook's move, with the splits that keep clusters to `cap` rows."""

    points: PointSet
    tol: float
    cap: int
    max_iter: int
    stream: Stream  # any of the restart's
    index: int  # of the last epoch

    def __call__(self, totals: Totals, old: np.ndarray) -> Update:
        self.index += 1
        tries = totals.counts.max() > self.cap and self.index <= _MOST_SPLITTING_EPOCHS
        splits = self._splits(totals, old) if tries else []
        update = to_means(self.points, self.tol, totals, old)
        if splits:
            new = self._split(np.array(update.centroids), splits, totals.n_fixed)
            return Update(new, update.inertia, totals.shift(old, new))

        # The means may be over the cap again. If they gain little, the centroids stay as they are.
        gain = update.inertia - totals.inertia(update.centroids) * self.points.inertia_unit
        gains_little = gain <= _NEGLIGIBLE * self.index**2 * update.inertia
        is_settled = gains_little and not len(totals.empty())
        if not (update.converged or is_settled or self.index == self.max_iter):
            return update
        score = update.score or self.points.score(update.centroids)
        if (score.counts <= np.maximum(totals.counts, self.cap)).all():
            return update._replace(score=score)
        return Update(old, update.inertia, 0.0, update.converged or bool(is_settled))

    def _splits(self, totals: Totals, old: np.ndarray) -> list[tuple[list[int], np.ndarray]]:
        """For each cluster that can be split: its parts' numbers, and a row for each new one."""
        counts, stream = totals.counts, replace(self.stream, number=_STREAMS + self.index)
        wanted = np.maximum(counts - 1, 0) // self.cap
        spare = self._spare(totals, np.asarray(totals.centroids(old)), int(wanted.sum()))
        if not spare:
            return []
        least = np.where(wanted > 0, totals.weights / (_DRAWN * np.maximum(wanted, 1)), np.inf)
        samples, splits = self.points.deal(np.asarray(old), least, stream), []
        for cluster in sorted(samples.parts, key=lambda cluster: (-counts[cluster], cluster)):
            rows = to_host(samples.sample(cluster).rows)
            rows = rows[first_occurrences(rows)]
            if count := min(int(wanted[cluster]), len(rows) - 1, len(spare)):
                rows = dense(Sample(rows, np.ones(len(rows))).thinned(count, stream).rows)
                splits.append(([cluster, *spare[:count]], rows))
                del spare[:count]
        return splits

    def _spare(self, totals: Totals, means: np.ndarray, most: int) -> list[int]:
        """The centroids of small clusters, whose rows a neighbour could take at least cost."""
        is_free, spare = 2 * totals.counts <= self.cap, list[int]()
        is_free[: totals.n_fixed] = False
        if len(means) == 1 or not is_free.any():
            return []
        lightest = np.flatnonzero(is_free)[np.argsort(totals.weights[is_free], kind="stable")]
        tried = np.sort(lightest[: max(4 * most, _LEAST_TRIED)])  # all would take k² distances
        around = nearest_others(self.points.kernels, means, min(_AROUND, len(means) - 1), tried)
        neighbours = around[:, 0]
        costs = totals.weights[tried] * paired_distances(means[tried], means[neighbours])
        # Where rows are dense a centroid is cheap to lose, but its neighbours would overflow.
        is_crowded = 2 * totals.counts[around].mean(axis=1) > self.cap
        for place in np.lexsort((costs, is_crowded)).tolist():
            if is_free[tried[place]] and len(spare) < most:
                spare.append(int(tried[place]))
                is_free[neighbours[place]] = False
        return spare

    def _split(
        self, centroids: np.ndarray, splits: list[tuple[list[int], np.ndarray]], n_fixed: int
    ) -> np.ndarray:
        """Put the parts equally far around their mean, so that each gets a cone of its rows."""
        fixed = centroids[:n_fixed].copy()
        for numbers, rows in splits:
            mean = centroids[numbers[:1]].astype(np.float64)
            ways = unit_rows(rows - mean, np.empty(rows.shape))
            ways = np.concatenate([-np.cumsum(np.nan_to_num(ways), axis=0)[-1:], ways])
            ways = np.nan_to_num(unit_rows(ways, np.empty(ways.shape)))
            parts = mean + _OFFSET * np.sqrt(paired_distances(rows, mean).max()) * ways
            centroids[numbers] = (
                directions(parts, centroids[numbers]) if self.points.on_sphere else parts
            )
        centroids[:n_fixed] = fixed
        centroids.flags.writeable = False
        return centroids
