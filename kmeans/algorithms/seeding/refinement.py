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
from dataclasses import dataclass, replace

import numpy as np

from kmeans.algorithms.lloyd import State, Update, lloyd
from kmeans.algorithms.neighbours import nearest_others
from kmeans.algorithms.totals import Totals
from kmeans.engine.points import PointSet
from kmeans.kernels.arrays import is_cupy
from kmeans.kernels.devices import kernels_for
from kmeans.kernels.exact.integer_sums import as_float
from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.interface import pass_work
from kmeans.kernels.partials import Sample
from kmeans.kernels.sparse.rows import dense

DEPTH = 5  # the least number of centroids in the first breath
_PAYS = 1e-4  # the share of the inertia that a breath must save
_SETTLED = 3e-4  # an epoch that saves a smaller share ends the settling
_DWINDLED = 0.1  # as does one that adds a smaller share to the gain: the next breath gains more
_MAX_EPOCHS = 20
_CENTROID_VALUE_COST = 512  # in a pass's multiply-adds
_MOMENTUM = 0.8  # of a mean's last step, by which its centroid is put ahead of it
_NEIGHBOURS = 6  # of a centroid, among which its rows' second-nearest is sought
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
) -> Refinement:
    """Breathe until the work is spent, or no breath pays. `points` are the `sample`'s."""
    if state.inertia < math.inf:  # an earlier release may have measured it on another sample
        state = replace(state, inertia=_inertia(points, state.centroids))
    while state.depth and state.work < until_work:
        breath = Breath(sample, points, stream.later(state.breaths))
        centroids = state.centroids
        if state.inertia < math.inf:
            centroids = breath.settled(breath.inhale(centroids, state.depth), state.inertia)
            centroids = breath.exhale(centroids, len(state.centroids))
        centroids = breath.settled(centroids, state.inertia)
        inertia = _inertia(points, centroids)

        depth = state.depth
        if not inertia < state.inertia * (1 - _PAYS):
            depth = depth - 1 if depth <= DEPTH else max(depth // 2, DEPTH)
        if inertia < state.inertia:
            state = replace(state, centroids=centroids, inertia=inertia)
        work = state.work + breath.epochs * epoch_work(points, len(centroids))
        state = replace(state, depth=depth if inertia else 0, breaths=state.breaths + 1, work=work)
    return state


def _inertia(points: PointSet, centroids: np.ndarray) -> float:
    return as_float(points.score(centroids).inertia)


@dataclass
class Momentum:
    """A move for Lloyd's loop that overshoots the means, as they creep the same way for long.

    An empty cluster stays where it is: it is the first that the next exhaling removes.
    """

    points: PointSet
    best: np.ndarray
    to_beat: float
    lowest: float = math.inf  # the inertia of `best`

    def __call__(self, totals: Totals, old: np.ndarray) -> Update:
        best, lowest, values = self.best, self.lowest, totals.resident_means
        kernels = kernels_for("gpu" if is_cupy(values) else "cpu")
        # Centroids are kept to the range of the rows, so that none overflows.
        reach = None if self.points.on_sphere else self.points.arithmetic.magnitude
        samples, is_full = kernels.samples, kernels.adopt(totals.weights)[:, np.newaxis] > 0
        before = samples.exact(best)
        means = samples.placed(kernels.xp.where(is_full, values, before), best, reach)
        inertia = totals.inertia(means)
        if self.to_beat == math.inf:
            self.to_beat = inertia
        if inertia < lowest:
            self.best, self.lowest = means, inertia
        if lowest - inertia <= max(_SETTLED * inertia, _DWINDLED * (self.to_beat - inertia)):
            return Update(self.best, inertia, converged=True)
        after = samples.exact(means)
        step = 0.0 if lowest == math.inf else after - before
        return Update(samples.placed(after + _MOMENTUM * step, means, reach), inertia)


@dataclass
class Breath:
    """The moves of one breath, and the epochs that they have taken."""

    sample: Sample
    points: PointSet  # the sample's
    stream: Stream
    epochs: int = 0

    def settled(self, centroids: np.ndarray, to_beat: float = math.inf) -> np.ndarray:
        """The best centroids that a few epochs find."""
        momentum = Momentum(self.points, centroids, to_beat)
        self.epochs += sum(1 for _ in lloyd(self.points, State(centroids), _MAX_EPOCHS, momentum))
        return np.asarray(momentum.best)

    def inhale(self, centroids: np.ndarray, count: int) -> np.ndarray:
        """Split the clusters of most error, each towards one of its rows drawn by error."""
        kernels, rows = self.points.kernels, self.points.errors(centroids, None)
        errors = kernels.samples.sums(rows.labels, rows.errors, len(centroids))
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
        neighbours = nearest_others(kernels, centroids, min(_NEIGHBOURS, len(centroids) - 1))
        rows = self.points.errors(centroids, neighbours)
        costs = kernels.samples.sums(rows.labels, rows.costs, len(centroids))
        # Each of two close centroids is cheap to lose, but only while the other stays.
        removed: list[int] = []
        needed = set()
        for centroid in np.argsort(costs, kind="stable").tolist():
            if len(centroids) - len(removed) > k and centroid not in needed:
                removed.append(centroid)
                needed.add(int(neighbours[centroid, 0]))
        return np.delete(centroids, removed, axis=0)
