"""The samples that starts work on, and their sizes."""

from __future__ import annotations

import numpy as np

from kmeans.algorithms.seeding.steps import Steps
from kmeans.algorithms.totals import Spread, Totals
from kmeans.engine.passes.samples import HeldSample
from kmeans.engine.points import PointSet
from kmeans.kernels.arrays import to_host
from kmeans.kernels.exact.integer_sums import as_float
from kmeans.kernels.exact.quotients import values
from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.partials import Sample, joined
from kmeans.kernels.passes import BlockPasses

NEARLY_ALL = 2  # up to so many times a sample's rows, sampling loses more than it saves

_MOST_CENTRES, _COMMON_PER_FAR = 64, 8


def sample_size(k: int, d: int) -> int:
    """The most rows that k-means++ chooses from."""
    return max(10 * k, min(2**15, 2**23 // d))


def refinement_size(k: int, d: int) -> int:
    """The rows that breathing samples."""
    return max(sample_size(k, d), min(1024 * k, 2**25 // d))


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


def sample_for_steps(points: PointSet, k: int, stream: Stream) -> tuple[Sample, Spread | None]:
    """The rows that steps take, on every worker. They are all the points, unless those are many.

    One pass then draws rows by weight, and a second those that are far from a quick clustering of
    the first. Each row's weight is divided by the sum of its two chances, which keeps every sum
    unbiased. Both passes also measure the points' spread, to spare the epochs a reading.
    """
    size = steps_size(k, points.width)
    if points.n <= NEARLY_ALL * size:
        (taken,) = points.together((BlockPasses.take, 0.0, stream))
        return taken.sample(0), None

    least = _least_weight(points, size, stream)
    grids = points.arithmetic.grid, points.arithmetic.weight_grid
    taken, changes = points.together((BlockPasses.take, least, stream), (BlockPasses.total, *grids))
    common, totals = taken.sample(0), Totals(points, 1)
    del taken
    totals.apply(changes)
    weights, mean = np.maximum(common.weights, least), totals.means
    steps = Steps(points, points.team(), Sample(common.rows, weights), stream.later(1))
    cells = steps.cells(min(2 * k, _MOST_CENTRES))

    count = size // _COMMON_PER_FAR
    centres = steps.placed(cells.centres)
    least_error = float(np.cumsum(weights * cells.squares)[-1]) / count
    drawing = BlockPasses.draw, centres, 2 * count + 1, stream.later(2), 0.0, least_error
    far, scatter = points.together(drawing, (BlockPasses.scatter, mean[0]))
    if len(far.rows) > 2 * count:  # the first pass has missed much of the error
        least_error = far.priorities[-1]

    weights = np.concatenate([common.weights, far.weights])
    errors = np.concatenate([common.weights * cells.squares, far.masses])
    chances = _chances(weights, least) + _chances(errors, least_error)
    sample = Sample(joined(common.rows, far.rows), weights / chances)
    return sample, Spread(float(totals.weights[0]), mean, as_float(scatter))


def steps_size(k: int, d: int) -> int:
    """The rows that steps sample: 1,024 a cluster, or down to 16 where those would be large."""
    return max(refinement_size(k, d), min(64 * k, 2**26 // d), 16 * k)


def steps_rows(points: PointSet, k: int) -> int:
    """About how many rows `sample_for_steps` gives."""
    size = steps_size(k, points.width)
    return points.n if points.n <= NEARLY_ALL * size else size + size // _COMMON_PER_FAR


def _least_weight(points: PointSet, size: int, stream: Stream) -> float:
    """The weight from which a row is sure to be among about `size`."""
    if not points.is_weighted:
        return points.n / size
    (picks,) = points.together((BlockPasses.draw, None, size + 1, stream, 0.0, 0.0, False))
    return float(picks.priorities[-1]) if len(picks.priorities) > size else 0.0


def _chances(masses: np.ndarray, least: float) -> np.ndarray:
    return np.minimum(masses, least) / least if least else 1.0 * (masses > 0)
