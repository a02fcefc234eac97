"""The importance sample that refinement works on."""

from __future__ import annotations

from kmeans.engine.points import PointSet
from kmeans.engine.samples import HeldSample
from kmeans.kernels.arrays import to_host
from kmeans.kernels.exact.integer_sums import as_float
from kmeans.kernels.exact.quotients import values
from kmeans.kernels.exact.randomness import Stream


def importance_sample(
    points: PointSet, k: int, size: int, first: Stream, second: Stream
) -> HeldSample:
    """A sample that misses no small, distant cluster.

    Half of the mass follows the rows' weights, and half their share of the inertia about k
    random rows, which is large for any region that those rows missed.
    """
    if points.n <= size:
        return points.sample(None, size, first)
    centres = to_host(points.draw(None, k, first).rows).astype(points.dtype)
    cover = points.weigh(centres)
    weight = values(cover.weights.sum(axis=0, keepdims=True), points.arithmetic.weight_grid)[0]
    floor = as_float(cover.inertia) / weight or 1.0
    return points.sample(centres, size, second, floor)
