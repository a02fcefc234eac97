"""Lift centroids out of a local optimum, after Fritzke's breathing k-means (arXiv 2006.15666).

Lloyd's loop cannot carry a centroid from a crowded region to a starved one. A breath can: add
centroids to the clusters of most error, settle, remove as many whose loss costs least, settle
again. A breath that does not lower the inertia is taken back, and the next is shallower.

That pays for small jobs, which can afford hundreds of epochs.

All of this runs on a bounded sample. Its budget is counted in work, never in seconds, and its
sums run in row order, so it too gives the same bits anywhere.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kmeans.algorithms.lloyd import State, Update, lloyd
from kmeans.algorithms.neighbours import nearest_others
from kmeans.algorithms.totals import Spread, Totals
from kmeans.engine.points import PointSet
from kmeans.kernels.arrays import is_cupy
from kmeans.kernels.devices import kernels_for
from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.interface import Kernels, pass_work
from kmeans.kernels.partials import RowErrors, Sample
from kmeans.kernels.sparse.rows import dense

DEPTH = 5  # the least number of centroids in the first breath
_PAYS = 1e-4  # the share of the inertia that a breath must save
_SAME = 1e-3  # the share by which inertias at one optimum differ, as settling stops early
_SETTLED = 3e-4  # an epoch that saves a smaller share ends the settling
_DWINDLED = 0.1  # as does one that saves less of the gap to the best: a new breath gains more
_MAX_EPOCHS = 20
_CENTROID_VALUE_COST = 512  # in a pass's multiply-adds
_MOMENTUM = 0.8  # of a mean's last step, by which its centroid is put ahead of it
_OFFSET = 0.05  # of the way from a centroid to one of its rows, where a new one is put


@dataclass(frozen=True)
class Refinement:
    """The best centroids so far, and all that is needed to go on."""

    centroids: np.ndarray
    depth: int  # the centroids that the next breath moves; 0 when none pays any more
    inertia: float = math.inf  # on the sample; infinite until the centroids have settled
    breaths: int = 0
    work: int = 0

    @classmethod
    def of(cls, centroids: np.ndarray, n: int) -> Refinement:
        k = len(centroids)
        return cls(centroids, depth=min(max(DEPTH, k // 5), k - 1, n - k))


def epoch_work(points: PointSet, k: int) -> int:
    """The unit of the budget. Changing it changes results."""
    unstored = k * (points.d - points.width)  # sparse rows have dense centroids all the same
    return pass_work(points.n, k, points.width) + _CENTROID_VALUE_COST * unstored + 2**23


def refine(
    sample: Sample,
    points: PointSet,
    state: Refinement,
    stream: Stream,
    until_work: float,
    is_brief: bool = False,
    on_breath: Callable[[Refinement], object] = lambda state: None,
) -> Refinement:
    """Breathe until the work is spent, or no breath pays. `points` are the `sample`'s.

    If it `is_brief`, a breath that comes back to the same optimum leaves only the shallowest.
    """
    best, spread = None, None
    if state.inertia < math.inf:  # an earlier release may have measured it on another sample
        best = Errors.of(points, state.centroids)
        state = replace(state, inertia=best.inertia)
    while state.depth and state.work < until_work:
        breath = Breath(sample, points, stream.later(state.breaths), spread)
        centroids = state.centroids
        if best:
            centroids = breath.settled(breath.inhale(centroids, state.depth, best), state.inertia)
            centroids = breath.exhale(centroids, len(state.centroids))
        centroids = breath.settled(centroids, state.inertia)
        errors, spread = Errors.of(points, centroids), breath.spread
        inertia = errors.inertia
        if not best:
            on_breath(replace(state, inertia=breath.unsettled))

        depth = state.depth
        if not inertia < state.inertia * (1 - _PAYS):
            depth = depth - 1 if depth <= DEPTH else max(depth // 2, DEPTH)
            if is_brief and inertia < state.inertia * (1 + _SAME):
                depth = min(depth, 1)
        if inertia < state.inertia:
            state, best = replace(state, centroids=centroids, inertia=inertia), errors
        work = state.work + breath.epochs * epoch_work(points, len(centroids))
        state = replace(state, depth=depth if inertia else 0, breaths=state.breaths + 1, work=work)
        on_breath(state)
    return state


class Errors(NamedTuple):
    """The weighted squared distances from a sample's rows to their nearest centroids."""

    rows: RowErrors
    clusters: np.ndarray
    inertia: float

    @classmethod
    def of(cls, points: PointSet, centroids: np.ndarray) -> Errors:
        rows = points.errors(centroids)
        clusters = points.kernels.samples.sums(rows.labels, rows.errors, len(centroids))
        return cls(rows, clusters, math.fsum(clusters.tolist()))


@dataclass
class Momentum:
    """A move for Lloyd's loop that overshoots the means, as they creep the same way for long.

    An empty cluster stays where it is: it is the first that the next exhaling removes.
    """

    points: PointSet
    best: np.ndarray
    to_beat: float
    lowest: float = math.inf  # the inertia of `best`
    spread: Spread | None = None
    kernels: Kernels | None = None  # of the device that has the totals

    def __call__(self, totals: Totals, old: np.ndarray) -> Update:
        best, lowest, values = self.best, self.lowest, totals.resident_means
        kernels = self.kernels = self.kernels or kernels_for("gpu" if is_cupy(values) else "cpu")
        # Centroids are kept to the range of the rows, so that none overflows.
        reach = None if self.points.on_sphere else self.points.arithmetic.magnitude
        samples = kernels.samples
        before = samples.exact(best)
        if np.count_nonzero(totals.weights) < len(best):
            is_full = kernels.adopt(totals.weights)[:, np.newaxis] > 0
            values = kernels.xp.where(is_full, values, before)
        means = samples.placed(values, best, reach)
        inertia, self.spread = totals.inertia(means), totals.spread
        if self.to_beat == math.inf:
            self.to_beat = inertia
        if inertia < lowest:
            self.best, self.lowest = means, inertia
        if lowest - inertia <= max(_SETTLED * inertia, _DWINDLED * abs(self.to_beat - inertia)):
            return Update(self.best, inertia, converged=True)
        if lowest == math.inf:
            return Update(means, inertia)
        after = samples.exact(means)
        return Update(samples.placed(after + _MOMENTUM * (after - before), means, reach), inertia)


@dataclass
class Breath:
    """The moves of one breath, and the epochs that they have taken."""

    sample: Sample
    points: PointSet  # the sample's
    stream: Stream
    spread: Spread | None = None  # the sample's, once an epoch has measured it
    epochs: int = 0
    unsettled: float = math.inf  # the inertia after the last settling's first epoch

    def settled(self, centroids: np.ndarray, to_beat: float = math.inf) -> np.ndarray:
        """The best centroids that a few epochs find."""
        momentum = Momentum(self.points, centroids, to_beat)
        start = State(centroids, spread=self.spread)
        states = lloyd(self.points, start, _MAX_EPOCHS, momentum)
        inertias = [state.history[-1].inertia for state in states]
        self.epochs += len(inertias)
        self.unsettled = inertias[0]
        self.spread = momentum.spread
        return np.asarray(momentum.best)

    def inhale(self, centroids: np.ndarray, count: int, known: Errors | None = None) -> np.ndarray:
        """Split the clusters of most error, each towards one of its rows drawn by error."""
        kernels, (rows, errors, _) = self.points.kernels, known or Errors.of(self.points, centroids)
        worst = np.argsort(-errors, kind="stable")[:count]
        worst = worst[errors[worst] > 0]
        priorities = rows.errors / self.stream.uniform(0, self.points.n, kernels.xp)
        places = kernels.samples.highest(rows.labels, priorities, len(centroids))
        drawn = dense(self.sample.rows[places[worst]])
        parents = centroids[worst].astype(np.float64)
        return np.concatenate(
            [centroids, parents + _OFFSET * (drawn - parents)], dtype=centroids.dtype
        )

    def exhale(self, centroids: np.ndarray, k: int) -> np.ndarray:
        """Keep the k centroids whose loss would cost most."""
        kernels = self.points.kernels
        neighbours = nearest_others(kernels, centroids, 1)
        rows = self.points.errors(centroids, with_costs=True)
        costs = kernels.samples.sums(rows.labels, rows.costs, len(centroids))
        # Each of two close centroids is cheap to lose, but only while the other stays.
        removed: list[int] = []
        needed = set()
        for centroid in np.argsort(costs, kind="stable").tolist():
            if len(centroids) - len(removed) > k and centroid not in needed:
                removed.append(centroid)
                needed.add(int(neighbours[centroid, 0]))
        return np.delete(centroids, removed, axis=0)
