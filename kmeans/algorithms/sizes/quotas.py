"""Move centroids from where they have too few rows to where they have too many.

A small cluster gives its rows to its neighbours, and its centroid to the cluster whose parts are
the largest. That is done for as long as it brings the sizes nearer to their bounds.
"""

from __future__ import annotations

import heapq

import numpy as np

from kmeans.algorithms.neighbours import nearest_others
from kmeans.algorithms.sizes.labelled import LabelledSample
from kmeans.algorithms.sizes.limits import SizeBounds
from kmeans.kernels.cpu.distance import paired_distances

_AROUND = 4  # neighbours, which would share a cluster's rows
# What a move must take off the squared misses, in mean sizes squared. Offsets are better at mending
# a small imbalance, but cannot carry a large share of the rows far.
_LEAST_GAIN, _LEAST_GAIN_IF_CROWDED = 1.0, 0.2
_CROWDED = 0.35  # the share of the rows that are in excess
_MOST_ROUNDS = 24


def redistribute(rows: LabelledSample, bounds: SizeBounds, n_fixed: int) -> None:
    k = len(rows.centroids)
    excess = np.maximum(rows.counts - bounds.most, 0).sum() / len(rows.labels)
    least_gain = _LEAST_GAIN_IF_CROWDED if excess > _CROWDED else _LEAST_GAIN
    least_gain *= (len(rows.labels) / k) ** 2
    is_kept = np.ones(k, bool)
    for _ in range(_MOST_ROUNDS):
        kept = np.flatnonzero(is_kept)
        spare = _spare(rows, kept, Quotas(rows.counts[kept], k), bounds, n_fixed, least_gain)
        if not spare:
            break
        is_kept[spare] = False
        rows.give_up(spare, np.flatnonzero(is_kept))

    kept, freed = np.flatnonzero(is_kept), np.flatnonzero(~is_kept)
    ends = np.cumsum(Quotas(rows.counts[kept], k).parts - 1)
    rows.split(
        [[own, *more] for own, more in zip(kept.tolist(), np.split(freed, ends[:-1]), strict=True)]
    )


class Quotas:
    """The parts into which k centroids cut some clusters, so that the largest is least."""

    def __init__(self, counts: np.ndarray, k: int) -> None:
        self.counts = counts
        self.parts = np.ones(len(counts), np.int64)
        self._largest = sorted((-float(count), place) for place, count in enumerate(counts))
        for _ in range(k - len(counts)):
            self.add()

    @property
    def next(self) -> int:
        """The cluster that one more centroid would go to."""
        return self._largest[0][1]

    def add(self) -> None:
        self.parts[place := self.next] += 1
        heapq.heapreplace(self._largest, (-self.counts[place] / self.parts[place], place))


def _spare(
    rows: LabelledSample,
    kept: np.ndarray,
    quotas: Quotas,
    bounds: SizeBounds,
    n_fixed: int,
    least_gain: float,
) -> list[int]:
    """Some of the `kept` centroids, no two of them neighbours, that are of more use elsewhere."""

    def misses(counts: np.ndarray, parts: np.ndarray | int) -> np.ndarray:
        squares: np.ndarray = parts * bounds.misses(counts / parts) ** 2
        return squares

    counts, parts, centroids = quotas.counts, quotas.parts, rows.centroids[kept]
    lone = np.flatnonzero((parts == 1) & (kept >= n_fixed))
    if len(kept) < 2 or not len(lone):
        return []
    around = nearest_others(rows.kernels, centroids, min(_AROUND, len(kept) - 1), lone)
    grown = counts[around] + counts[lone, np.newaxis] / around.shape[1]
    growth = misses(grown, parts[around]) - misses(counts[around], parts[around])
    gains = misses(counts[lone], 1) - np.cumsum(growth, axis=1)[:, -1]
    errors = counts[lone] * paired_distances(centroids[lone], centroids[around[:, 0]])

    is_free, spare = np.ones(len(kept), bool), []
    for place in np.lexsort((errors, -gains)).tolist():
        count, n_parts = counts[quotas.next], parts[quotas.next]
        gain = gains[place] + misses(count, n_parts) - misses(count, n_parts + 1)
        is_free[quotas.next] = False
        if is_free[lone[place]] and is_free[around[place, 0]] and gain > least_gain:
            spare.append(int(kept[lone[place]]))
            is_free[lone[place]] = is_free[around[place]] = False
            quotas.add()
    return spare
