"""A move for Lloyd's loop that takes in new rows without seeing the old ones again."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kmeans.algorithms.lloyd import Update
from kmeans.algorithms.totals import Totals
from kmeans.engine.points import PointSet
from kmeans.kernels.exact.integer_sums import as_float
from kmeans.kernels.norms import directions
from kmeans.kernels.offsets import lifted


@dataclass
class RunningMean:
    """Each centroid stands for rows of its own, of these `weights`, and the new ones join them."""

    points: PointSet
    weights: np.ndarray  # in the user's units
    remainders: np.ndarray | None  # what rounding to float32 has taken from the centroids
    offsets: np.ndarray | None = None  # which stay as they are
    added: float = 0.0  # the new rows' weight

    def __call__(self, totals: Totals, old: np.ndarray) -> Update:
        points = self.points
        gained = totals.weights * points.arithmetic.weight_unit
        self.weights, self.added = self.weights + gained, float(np.cumsum(gained)[-1])
        new, moved = np.array(old), totals.n_fixed + np.flatnonzero(gained[totals.n_fixed :])
        shares, means = (gained[moved] / self.weights[moved])[:, np.newaxis], totals.means[moved]
        # A step from the nearer end, so that a mean of equal values is that value.
        before = old[moved].astype(np.float64, copy=False)
        if self.remainders is not None:
            before += self.remainders[moved]
        ways, is_short = means - before, shares < 0.5
        ways *= np.where(is_short, shares, shares - 1)
        np.copyto(means, before, where=is_short)
        means += ways
        new[moved] = means = directions(means, before) if points.on_sphere else means
        if new.dtype == np.float32:  # or a heavy centroid would never move by a few rows
            kept = self.remainders
            self.remainders = np.zeros_like(new) if kept is None else kept.copy()
            self.remainders[moved] = means - new[moved]
        new.flags.writeable = False
        inertia = as_float(points.score(lifted(old, self.offsets)).inertia) * points.inertia_unit
        return Update(new, inertia, totals.shift(old, new), offsets=self.offsets)
