"""Lloyd's algorithm: the one loop that serves every device, scheduler and use."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from kmeans.algorithms.epoch import Epoch
from kmeans.algorithms.totals import Spread, Totals
from kmeans.engine.points import PointSet
from kmeans.kernels.offsets import lifted
from kmeans.kernels.partials import Score
from kmeans.kernels.sparse.rows import dense


@dataclass(frozen=True)
class State:
    """All that the loop needs to go on, to the same bits.

    Before the last epoch, both sets of centroids may still be on a GPU: see `on_host`.
    """

    centroids: np.ndarray
    previous: np.ndarray | None = None  # the `choosers` that the last epoch began with
    counts: np.ndarray | None = None  # the last epoch's cluster sizes
    history: tuple[Epoch, ...] = ()
    converged: bool = False
    score: Score | None = None  # of `centroids`, once the loop may end here
    spread: Spread | None = None  # of the points, if that is known already: it saves a pass
    offsets: np.ndarray | None = None  # where the centroids alone cannot bound the sizes

    @property
    def choosers(self) -> np.ndarray:
        """What a row's label is the nearest of: the centroids, lifted by any offsets."""
        return lifted(self.centroids, self.offsets)

    def is_final(self, max_iter: int) -> bool:
        return self.converged or len(self.history) >= max_iter

    def on_host(self) -> State:
        previous = None if self.previous is None else np.asarray(self.previous)
        return replace(self, centroids=np.asarray(self.centroids), previous=previous)

    def scored(self, points: PointSet) -> State:
        return self if self.score else replace(self, score=points.score(self.choosers))


class Update(NamedTuple):
    """Where an epoch moves the centroids, and what it learns on the way."""

    centroids: np.ndarray
    inertia: float
    shift: float = 0.0
    converged: bool = False
    score: Score | None = None
    offsets: np.ndarray | None = None


Move: TypeAlias = Callable[[Totals, np.ndarray], Update]  # given the totals and the old centroids


def lloyd(
    points: PointSet, state: State, max_iter: int, move: Move, n_fixed: int = 0
) -> Iterator[State]:
    """Assign every row to its nearest centroid, `move` each centroid by its rows' sum, repeat."""
    started = points.clock()
    totals = Totals(points, len(state.centroids), state.previous, state.spread, n_fixed)
    while not state.is_final(max_iter):
        choosers = state.choosers
        changes = points.reassign(state.previous, choosers)  # the map and the reduction
        n_changed = totals.apply(changes, state.centroids)
        new, inertia, shift, converged, score, offsets = move(totals, state.centroids)

        index, seconds = len(state.history) + 1, points.clock() - started
        history = *state.history, Epoch(index, inertia, shift, n_changed, seconds)
        counts = totals.counts.copy()
        state = State(new, choosers, counts, history, converged, score, offsets=offsets)
        yield state.on_host() if state.is_final(max_iter) else state
        started = points.clock()


def to_means(
    points: PointSet, tol: float, totals: Totals, old: np.ndarray, least_gain: float = 0.0
) -> Update:
    """The textbook's move. Empty clusters go to the rows that are farthest from their centroids.

    The loop ends at `tol`, or once a move saves less than `least_gain` of the inertia.
    """
    inertia, new = totals.inertia(old) * points.inertia_unit, totals.centroids(old)
    empty, n_refilled = totals.empty(), 0
    if len(empty):
        far_rows, new = dense(points.farthest(old, len(empty)).rows), np.array(new)
        new[empty], n_refilled = np.asarray(old)[empty], len(far_rows)
        new[empty[:n_refilled]] = far_rows
        new.flags.writeable = False
    shift = totals.shift(old, new)
    pays = not least_gain or totals.gain(old, new) * points.inertia_unit > least_gain * inertia
    if n_refilled or (pays and shift > tol * totals.variance):
        return Update(new, inertia, shift)
    # Even a small last step can empty a cluster, which one more epoch will fill.
    score = points.score(new)
    return Update(new, inertia, shift, score.is_full(totals.n_fixed), score)
