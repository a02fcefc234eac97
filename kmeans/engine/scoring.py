"""The pass that a sweep's scores need: how far each cluster's rows lie from its mean."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from kmeans.engine.points import DaskPoints, apply_pass
from kmeans.kernels.arrays import to_host
from kmeans.kernels.cpu.backend import CpuKernels
from kmeans.kernels.cpu.sums import Moves
from kmeans.kernels.exact.integer_sums import Grid, as_float
from kmeans.kernels.exact.quotients import values
from kmeans.kernels.interface import Block
from kmeans.kernels.partials import Cover
from kmeans.kernels.passes import BlockPasses

_SPAN = 120  # bits kept below the largest distance that there can be


def dispersion(
    points: DaskPoints, centroids: np.ndarray, means: np.ndarray
) -> tuple[np.ndarray, float]:
    """Each cluster's weighted sum of distances to its mean, and the sum of all their squares."""
    reach = 2 * points.arithmetic.magnitude * math.sqrt(points.d)
    high = math.frexp(reach)[1] + 2  # a weight is up to 2
    grid = Grid.covering(high - _SPAN, high, points.n)
    operation = partial(apply_pass, points.arithmetic, _of_block, (centroids, means, reach, grid))
    sums = points.blocks.run("dispersion", operation)
    return values(sums.weights, grid), as_float(sums.inertia)


def _of_block(
    passes: BlockPasses, centroids: np.ndarray, means: np.ndarray, reach: float, grid: Grid
) -> Cover:
    labels, block, host = passes.labels(centroids), passes.block, CpuKernels()
    squares = to_host(passes.kernels.distances(block, means, labels))
    weights = None if block.weights is None else to_host(block.weights)
    lengths = Block(np.sqrt(squares).reshape(-1, 1), reach, weights)
    moves = Moves.into(to_host(labels), len(centroids))
    total = host.total(squares if weights is None else squares * weights)
    return Cover(host.move_sums(lengths, moves, grid), total)
