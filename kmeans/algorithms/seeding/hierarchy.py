"""A start for very many clusters: cut the rows into about √k cells, and seed each by itself.

Greedy k-means++ takes k steps of about k distances each. Here the cells share the k centroids by
their errors, and each is then a small k-means of its own, on a sample of its rows.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from kmeans.algorithms.seeding.greedy import greedy_kmeans_plus_plus
from kmeans.algorithms.seeding.refinement import Refinement, epoch_work, refine
from kmeans.engine.points import Host, PointSet
from kmeans.kernels.exact.quotients import values
from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.partials import ERROR_GRID, Sample

LEAST_K = 2048  # from here on, `init="auto"` starts so

_ROWS_PER_CENTROID, _ROWS_PER_EFFORT = 24, 104  # in a sample
_MOST_IN_A_CELL = 256  # centroids; with more it is cut into cells again
_GREEDY_STEPS = 8
LEAST_ROWS_PER_CENTROID = 10  # which is also what greedy k-means++ chooses from
MOST_VALUES = 2**25  # in a sample
_EPOCHS = 25  # that a cell may spend on breathing, at an effort of 1
_STREAMS = 2**35  # no other part draws from here on


@dataclass(frozen=True)
class Hierarchy:
    """The choice of k centroids. `stream` is any of the restart's."""

    points: PointSet
    k: int
    effort: float
    stream: Stream

    def steps(self, resumed: Refinement | None = None) -> Iterator[Refinement]:
        """The centroids of more and more cells. They may end short of k, for want of rows."""
        points, stream = self.points, replace(self.stream, number=_STREAMS)
        n_cells = math.isqrt(self.k)
        sample = points.sample(None, _sample_size(n_cells, points.width, 1), _later(stream, 1))
        centres = points.on_sample(sample, _seeded, n_cells, points.dtype, 0, _later(stream, 2))
        sample.drop()

        survey = points.survey(centres)
        weights = values(survey.weights, points.arithmetic.weight_grid)
        errors = values(survey.errors, ERROR_GRID)
        shares = _shares(self.k, errors, np.where(weights > 0, survey.counts, 0))
        sizes = np.array(
            [_sample_size(share, points.width, self.effort) for share in shares.tolist()]
        )
        # As in `importance_sample`, half of a cell's mass follows the weights and half the error.
        floors = np.where(errors > 0, errors, 1.0) / np.where(weights > 0, weights, 1.0)
        least = (errors + floors * weights) / np.maximum(sizes, 1)

        state = resumed or Refinement(centres[:0], depth=0)
        cells = [cell for cell in np.flatnonzero(shares).tolist() if cell >= state.cells]
        expected = {cell: min(sizes[cell], survey.counts[cell]) * points.width for cell in cells}
        arguments = shares, points.dtype, self.effort, stream
        drawing = centres, floors, least, stream
        for found in points.on_cells(expected, drawing, _seeded_cell, *arguments):
            parts = [state.centroids, *(part for part in found.values() if part is not None)]
            cells_done = max(found) + 1
            state = Refinement(np.concatenate(parts), 0, breaths=cells_done, cells=cells_done)
            yield state


def _sample_size(k: int, width: int, effort: float) -> int:
    wanted = k * (_ROWS_PER_CENTROID + _ROWS_PER_EFFORT * effort)
    return max(int(min(wanted, MOST_VALUES // width)), LEAST_ROWS_PER_CENTROID * k)


def _later(stream: Stream, steps: int) -> Stream:
    return replace(stream, number=stream.number + steps)


def _shares(k: int, errors: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each cell's centroids: at least one and at most one a row, and else by its error."""
    claims, most = errors.tolist(), counts.tolist()
    shares = np.minimum(counts, 1).tolist()
    queue = [(-claim / 1.5, cell) for cell, claim in enumerate(claims) if most[cell] > 1]
    heapq.heapify(queue)
    for _ in range(min(k, sum(most)) - sum(shares)):
        cell = heapq.heappop(queue)[1]
        shares[cell] += 1
        if shares[cell] < most[cell]:
            heapq.heappush(queue, (-claims[cell] / (shares[cell] + 0.5), cell))
    return np.array(shares)


def _seeded_cell(
    sample: Sample,
    host: Host,
    cell: int,
    shares: np.ndarray,
    dtype: np.dtype,
    effort: float,
    stream: Stream,
) -> np.ndarray:
    # A seed of its own keeps the cell's numbers apart from all others', however deep it lies.
    k, stream = int(shares[cell]), Stream(int(_later(stream, 3).uniform(cell, 1)[0] * 2**53), 0)
    if not _MOST_IN_A_CELL < k < shares.sum():
        return _seeded(sample, host, k, dtype, effort, stream)
    with replace(host, k=math.isqrt(k)).points(sample) as points:
        *_, last = Hierarchy(points, k, effort, stream).steps()
    return last.centroids


def _seeded(
    sample: Sample, host: Host, k: int, dtype: np.dtype, effort: float, stream: Stream
) -> np.ndarray:
    """Up to k settled centroids."""
    fewer = sample.thinned(LEAST_ROWS_PER_CENTROID * k, stream)
    centroids = greedy_kmeans_plus_plus(
        fewer, host, k, dtype, _later(stream, 1), None, _GREEDY_STEPS
    )
    with replace(host, k=k).points(sample) as points:
        budget = 1 + effort * _EPOCHS * epoch_work(points, k)
        state = Refinement.of(centroids, points.n)
        state = replace(state, depth=max(state.depth, 1))
        return refine(sample, points, state, _later(stream, 2), budget).centroids
