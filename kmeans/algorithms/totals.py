"""The clusters' running totals, and what follows from them without reading a row."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import cast

import numpy as np

from kmeans.engine.points import PointSet
from kmeans.kernels.arrays import DeviceArray, to_host
from kmeans.kernels.devices import kernels_for
from kmeans.kernels.exact.integer_sums import as_float
from kmeans.kernels.exact.quotients import pairs, quotients, values
from kmeans.kernels.interface import MOST_FOR_THE_HOST, Course, Step, SteppingMeans
from kmeans.kernels.norms import directions, unit_rounding
from kmeans.kernels.partials import Changes, QueuedChanges

_INERTIA_ACCURACY = 1e-10


@dataclass(frozen=True)
class Spread:
    """The points' total weight and weighted mean, and their inertia about that."""

    weight: float
    mean: np.ndarray
    inertia: float


class Totals:
    """Each cluster's exact weight and weighted sum, and their quotient.

    The first `n_fixed` centroids stay where they are.
    """

    def __init__(
        self,
        points: PointSet,
        k: int,
        assigned_to: np.ndarray | None = None,
        spread: Spread | None = None,
        n_fixed: int = 0,
    ) -> None:
        self.n_fixed = n_fixed
        self._points = points
        self._grid, self._weight_grid = points.arithmetic.grid, points.arithmetic.weight_grid
        device = points.device if k * self._grid.n_limbs * points.d > MOST_FOR_THE_HOST else "cpu"
        self._means = kernels_for(device, points.sparse).means(
            k, points.d, self._grid, points.arithmetic.magnitude
        )
        self._weight_sums = np.zeros((k, self._weight_grid.n_limbs, 1), np.int64)
        self._spread = spread
        self._stepping = None
        if isinstance(self._means, SteppingMeans) and not n_fixed:
            self._stepping = self._means
        self._step: Step | None = None  # what a GPU has found along with the present means
        self.weights = np.zeros(k)
        self.counts = np.zeros(k, np.int64)
        if assigned_to is not None:
            self.apply(points.reassign(None, assigned_to))

    def apply(self, changes: Changes | QueuedChanges, old: np.ndarray | None = None) -> int:
        """Add the changes of an assignment to `old` centroids, and return how many rows moved."""
        self._step = None
        if isinstance(changes, QueuedChanges):
            with self._points.timed("wait"):
                step = self._step = self._stepped(changes, old) if changes.is_here else None
                changes = step.changes if step and step.changes else changes.fetched()
        # Indexing by an array takes several times as long, and few clusters mostly all change.
        changed = slice(None) if len(changes.clusters) == len(self.counts) else changes.clusters
        self.counts[changed] += changes.counts
        self._weight_sums[changed] += changes.weights
        weights = pairs(self._weight_sums[changed], self._weight_grid)
        self.weights[changed] = weights[:, 0]
        if self._step is None:
            self._means.add(changes.clusters, changes.sums, weights)
            self._step = self._stepped(None, old)
        return changes.n_changed

    def _stepped(self, changes: QueuedChanges | None, old: np.ndarray | None) -> Step | None:
        """The GPU's step. The first epoch has none, since the spread needs its sums."""
        if self._stepping is None or self._spread is None or old is None:
            return None
        points, weights = self._points, (self._weight_sums, self._weight_grid)
        rounding = unit_rounding(old.dtype, points.d) if points.on_sphere else 0.0
        course = Course(*weights, self._spread.mean, points.dtype, rounding)
        return self._stepping.step(changes, old, course)

    @property
    def means(self) -> np.ndarray:
        """Zero for an empty cluster."""
        return to_host(self._means.values)

    @property
    def resident_means(self) -> DeviceArray:
        """The same, on the device that has them."""
        return self._means.values

    def centroids(self, old: np.ndarray) -> np.ndarray:
        """The means, or on a sphere their directions, in the working dtype. See `Step.new`."""
        if self._step and old is self._step.old:
            return cast(np.ndarray, self._step.new)
        if self._points.on_sphere:
            centroids = directions(self.means, np.asarray(old)).astype(self._points.dtype)
        else:
            centroids = self._means.rounded(self._points.dtype)
        if self.n_fixed:
            centroids = np.concatenate([old[: self.n_fixed], centroids[self.n_fixed :]])
        centroids.flags.writeable = False
        return centroids

    def centroids_or(self, old: np.ndarray) -> np.ndarray:
        """The same on the host, but a cluster of no weight keeps its `old` centroid."""
        centroids = np.where(self.weights[:, np.newaxis] > 0, np.asarray(self.centroids(old)), old)
        centroids.flags.writeable = False
        return centroids

    def empty(self) -> np.ndarray:
        """The clusters that have no weight, and may move."""
        return self.n_fixed + (self.weights[self.n_fixed :] == 0).nonzero()[0]

    def shift(self, old: np.ndarray, new: np.ndarray) -> float:
        """The summed squared distances between two sets of centroids."""
        return math.fsum(self._shifts(old, new).tolist())

    def gain(self, old: np.ndarray, new: np.ndarray) -> float:
        """What the current labels' inertia falls by, when the centroids move to their means."""
        return math.fsum((self.weights * self._shifts(old, new)).tolist())

    def _shifts(self, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        if (step := self._step) and old is step.old and new is step.new:
            return step.shifts
        return self._means.distances(new, old)

    @property
    def spread(self) -> Spread:
        """The points' spread. It needs every row in some cluster, and costs one pass."""
        # Python 3.11's cached_property would hold a lock of the whole class during that pass.
        self._spread = self._spread or self._measured_spread()
        return self._spread

    def _measured_spread(self) -> Spread:
        sums = self._means.total()
        weight = self._weight_sums.sum(axis=0, keepdims=True)
        mean = quotients(sums, self._grid, weight, self._weight_grid)
        total = float(values(weight, self._weight_grid)[0])
        return Spread(total, mean, as_float(self._points.scatter(mean[0])))

    @property
    def variance(self) -> float:
        """The mean of the features' weighted variances."""
        return self.spread.inertia / (self.spread.weight * self._points.d)

    def inertia(self, centroids: np.ndarray) -> float:
        """The inertia of the current labels, which came from `centroids`.

        It is the spread, less the part between the clusters' means, plus the part from each mean
        to its centroid, so pruned rows need not be read. Where that difference would cancel
        (tight clusters, or data far from the origin), the distances are summed directly.
        """
        spread, points = self.spread, self._points
        if (step := self._step) and centroids is step.old:
            squares = [step.to_middle, step.to_old]
        else:
            to_middle = step.to_middle if step else self._means.distances(None, spread.mean)
            squares = [to_middle, self._means.distances(None, centroids)]
        between, offset = (math.fsum((self.weights * each).tolist()) for each in squares)
        inertia = spread.inertia - between + offset

        # Each distance is off by a few roundings, and each mean by one at the points' magnitude.
        size = spread.inertia + offset
        reach = points.arithmetic.magnitude * math.sqrt(spread.weight * points.d)
        error = 2.0**-50 * (size + reach * math.sqrt(size))
        if error < _INERTIA_ACCURACY * inertia:
            return inertia
        return as_float(points.score(centroids).inertia)
