"""Bounded, weighted samples that stand for all the points.

Rows are drawn by priority sampling (Duffield, Lund and Thorup). If t is the highest priority left
out, a row of mass m was drawn with probability min(1, m / t), and dividing its weight by that makes
every weighted sum over the sample unbiased.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kmeans.algorithms.points import Points
from kmeans.kernels.exact.integer_sums import as_float
from kmeans.kernels.exact.quotients import values
from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.partials import Picks


@dataclass(frozen=True)
class Sample:
    rows: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, picks: Picks, size: int) -> Sample:
        """From the `size` + 1 picks of highest priority, or all that there are."""
        weights = picks.weights[:size]
        if len(picks.rows) > size:
            weights = weights * np.maximum(picks.priorities[size] / picks.masses[:size], 1)
        return cls(picks.rows[:size], weights)

    def thinned(self, size: int, stream: Stream) -> Sample:
        """At most `size` of the rows, with the same mix of common and rare ones."""
        if len(self.rows) <= size:
            return self
        kept = np.argsort(stream.uniform(0, len(self.rows)), kind="stable")[:size]
        return Sample(self.rows[kept], self.weights[kept])


def plain_sample(points: Points, size: int, stream: Stream) -> Sample:
    """Rows drawn in proportion to their weights."""
    return Sample.of(points.draw(None, size + 1, stream), size)


def importance_sample(points: Points, k: int, size: int, first: Stream, second: Stream) -> Sample:
    """A sample that misses no small, distant cluster.

    Half of the mass follows the rows' weights, and half their share of the inertia about k
    random rows, which is large for any region that those rows missed.
    """
    if points.n <= size:
        return plain_sample(points, size, first)
    centres = points.draw(None, k, first).rows.astype(points.dtype)
    cover = points.weigh(centres)
    weight = values(cover.weights.sum(axis=0, keepdims=True), points.arithmetic.weight_grid)[0]
    floor = as_float(cover.inertia) / weight or 1.0
    return Sample.of(points.draw(centres, size + 1, second, floor), size)
