"""A move for Lloyd's loop that takes in new rows without seeing the old ones again."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kmeans.algorithms.lloyd import Update
from kmeans.algorithms.totals import Totals
from kmeans.engine.points import PointSet
from kmeans.kernels.exact.integer_sums import as_float
from kmeans.kernels.norms import directions


@dataclass
class RunningMean:
    """Each centroid stands for rows of its own, of these `weights`, and the new ones join them."""

    points: PointSet
    weights: np.ndarray  # in the user's units
    added: float = 0.0  # the new rows' weight

    def __call__(self, totals: Totals, old: np.ndarray) -> Update:
        points = self.points
        gained = totals.weights * points.arithmetic.weight_unit
        self.weights, self.added = self.weights + gained, float(np.cumsum(gained)[-1])
        new, moved = np.array(old), np.flatnonzero(gained)
        shares, means = (gained[moved] / self.weights[moved])[:, np.newaxis], totals.means[moved]
        # A step from the nearer end, so that a mean of equal values is that value.
        ways = means - old[moved]
        means = np.where(shares < 0.5, old[moved] + shares * ways, means - (1 - shares) * ways)
        new[moved] = directions(means, old[moved]) if points.on_sphere else means
        new.flags.writeable = False
        inertia = as_float(points.score(old).inertia) * points.inertia_unit
        return Update(new, inertia, totals.shift(old, new))
