"""Lloyd's algorithm: the one loop that serves every device and scheduler."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from kmeans.algorithms.epoch import Epoch
from kmeans.algorithms.points import Points
from kmeans.algorithms.totals import Totals
from kmeans.kernels.partials import Score


@dataclass(frozen=True)
class State:
    """All that the loop needs to go on, to the same bits."""

    centroids: np.ndarray
    previous: np.ndarray | None = None  # the centroids that the last epoch began with
    counts: np.ndarray | None = None  # the last epoch's cluster sizes
    history: tuple[Epoch, ...] = ()
    converged: bool = False
    score: Score | None = None  # of `centroids`, once the loop may end here

    def scored(self, points: Points) -> State:
        return self if self.score else replace(self, score=points.score(self.centroids))


def lloyd(points: Points, state: State, max_iter: int, tol: float) -> Iterator[State]:
    """Assign every row to its nearest centroid, move each centroid to its rows' mean, repeat."""
    totals = None
    while not state.converged and len(state.history) < max_iter:
        started, old = time.perf_counter(), state.centroids
        totals = totals or Totals(points, len(old), assigned_to=state.previous)
        changes = points.reassign(state.previous, old)
        totals.apply(changes)
        inertia = totals.inertia(old) * points.inertia_unit

        new, relocated = _relocated(points, totals.weights == 0, old, totals.centroids(old))
        new.flags.writeable = False
        shift = totals.shift(old, new)

        index, seconds = len(state.history) + 1, time.perf_counter() - started
        epoch = Epoch(index, inertia, shift, changes.n_changed, seconds)
        state = State(new, old, totals.counts.copy(), (*state.history, epoch))
        if not relocated and shift <= tol * totals.variance:
            # Even a small last step can empty a cluster, which one more epoch will fill.
            score = points.score(new)
            state = replace(state, score=score, converged=score.is_full)
        yield state.scored(points) if index == max_iter else state


def _relocated(
    points: Points, is_empty: np.ndarray, old: np.ndarray, new: np.ndarray
) -> tuple[np.ndarray, bool]:
    """Put empty clusters on the rows farthest from their centroids; say if there were any."""
    empty = np.flatnonzero(is_empty)
    if len(empty) == 0:
        return new, False
    far_rows, new = points.farthest(old, len(empty)).rows, new.copy()
    new[empty] = old[empty]
    new[empty[: len(far_rows)]] = far_rows
    return new, len(far_rows) > 0
