"""A start by mini-batch steps, which grows k clusters from one and moves centroids as it goes.

Every worker has the whole sample and the same clusters. They share a batch's search, swap its
labels, and each then takes the same step. So no sum travels, and no result depends on the workers.

Under cosine the steps are Euclidean too, and the means get unit length only at the end. A running
mean that is lengthened after each step would give its old rows too much weight.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kmeans.algorithms.seeding import moves
from kmeans.algorithms.seeding.batches import Batches, importances
from kmeans.algorithms.seeding.schedule import Round, Schedule
from kmeans.algorithms.seeding.search import BatchSearch, Partition, in_cell_order
from kmeans.engine.passes.team import Team
from kmeans.engine.points import PointSet
from kmeans.kernels.arrays import DeviceArray, picked, to_host
from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.exact.screen import some_of
from kmeans.kernels.interface import pass_work
from kmeans.kernels.norms import directions
from kmeans.kernels.partials import Sample
from kmeans.kernels.running import N_FIGURES, Batch, Pace, Running
from kmeans.kernels.sparse.rows import SparseRows, dense

_PILOT_K = 12  # the cells, where they only show which rows matter
_LEAST_STRETCH, _MOST_STRETCHES = 2**34, 12  # between two come progress and a checkpoint
_MOST_EFFORT = 100.0  # more would only take longer
_LEAST_LISTED = 16  # centroids a cell, before its own are searched in place of all


def stretch_of(work: float) -> float:
    """The part of a start's `work` that lies between two reports."""
    return max(_LEAST_STRETCH, work / _MOST_STRETCHES)


@dataclass(frozen=True)
class Stepping:
    """All that the steps need to go on, to the same bits. The clusters may be on a GPU."""

    running: Running | None = None  # None in a mere report of progress
    rounds: int = 0  # those that are done
    percent: int = 0  # of the work
    inertia: float | None = None  # the last batch's estimate for all the rows; only for display

    def on_host(self) -> Stepping:
        return replace(self, running=self.running and Running(*map(to_host, self.running)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Stepping, tuple(vars(self.on_host()).values())


class Steps:
    """Starts on one sample of the `points`, which every member of the `team` has."""

    def __init__(self, points: PointSet, team: Team, sample: Sample, stream: Stream) -> None:
        rows, self._columns = team.kernels.adopt(sample.rows), None
        if isinstance(rows, SparseRows):
            rows, self._columns = rows.without_empty_columns()
        self._points, self._team, self._weights, self._stream = points, team, sample.weights, stream
        self._width = min(points.width, rows.shape[1])
        magnitude = 1.0 if points.on_sphere else points.arithmetic.magnitude
        self._reach, self._unit = magnitude, math.ldexp(1, -max(math.frexp(magnitude)[1], -1000))
        few = team.kernels.adopt(some_of(np.arange(len(rows), dtype=np.int32)))
        middle = dense(picked(rows, few if self._columns is None else few[:1]))
        middle.flags.writeable = False
        # Rounding may carry a running mean a little beyond the rows.
        self._search = BatchSearch(team, rows, self._width, 2 * magnitude, middle)

    def states(self, k: int, effort: float, resumed: Stepping) -> Iterator[Stepping | np.ndarray]:
        """A `Stepping` now and then, and last the k centroids."""
        schedule = self._schedule(k, min(effort, _MOST_EFFORT))
        cells = self.cells(schedule.n_cells if schedule.n_probes else min(k, _PILOT_K))
        masses = importances(self._weights, cells.labels, cells.squares, k)
        batches = Batches(self._weights, masses, self._stream.later(1))
        rounds, running = schedule.rounds(), self._running(k, resumed.running)
        works = [len(each.rates) * pass_work(each.size, each.k, self._width) for each in rounds]
        spent = list(itertools.accumulate(works, initial=0))
        stretch = stretch_of(spent[-1])

        walk = self._walk(running, rounds, resumed.rounds, batches, cells, schedule.n_probes)
        for done, weights, squares in walk:
            if done < len(rounds) and spent[done] // stretch > spent[done - 1] // stretch:
                copy = Running(*(array.copy() for array in running.head(rounds[done].k)))
                percent = 100 * spent[done] // spent[-1]
                yield Stepping(copy, done, percent, self._inertia(weights, squares))
                self._team.swap([])  # a worker's task can report only at a swap
        yield self.placed(to_host(running.centroids))

    def cells(self, k: int) -> Partition:
        """A quick clustering of the sample, for which rows are drawn by weight alone."""
        batches = Batches(self._weights, self._weights, self._stream)
        rounds, running = self._schedule(k, 0).rounds(), self._running(k, None)
        for _ in self._walk(running, rounds, 0, batches):
            pass
        centres = to_host(running.centroids).clip(-self._reach, self._reach)
        centres = centres.astype(self._points.dtype)
        centres.flags.writeable = False
        return self._search.cells(centres)

    def placed(self, centroids: np.ndarray) -> np.ndarray:
        """The sample's `centroids` as a fit has them: in its columns, dtype and metric."""
        points = self._points
        if points.on_sphere:
            centroids = directions(centroids, np.eye(1, centroids.shape[1], dtype=points.dtype))
        placed = centroids.clip(-self._reach, self._reach).astype(points.dtype) + 0.0  # no -0
        if self._columns is not None:
            placed, used = np.zeros((len(placed), points.d), points.dtype), placed
            placed[:, self._columns] = used
        placed.flags.writeable = False
        return placed

    def _inertia(self, weights: np.ndarray, squares: DeviceArray) -> float:
        """That of all the points, from a batch's `weights` and `squares`."""
        inertia = math.fsum((weights * to_host(squares)[:, 0]).tolist())
        if self._points.on_sphere:  # a mean of length r has the error 1 − r², its direction 2 − 2r
            weight = math.fsum(weights.tolist())
            inertia *= 2 / (1 + math.sqrt(max(1 - inertia / weight, 0)))
        return inertia * self._points.inertia_unit

    def _schedule(self, k: int, effort: float) -> Schedule:
        n, d = self._search.rows.shape
        return Schedule(n, d, self._width, k, effort)

    def _running(self, k: int, resumed: Running | None) -> Running:
        """Room for k clusters, of which the first are those `resumed`."""
        kernels, d = self._team.kernels, self._search.rows.shape[1]
        running = Running(*(kernels.xp.zeros((k, size), np.float64) for size in (d, d, N_FIGURES)))
        for array, first in zip(running, resumed or (), strict=False):
            array[: len(first)] = kernels.adopt(first)
        return running

    def _walk(
        self,
        running: Running,
        rounds: list[Round],
        first: int,
        batches: Batches,
        cells: Partition | None = None,
        n_probes: int = 0,
    ) -> Iterator[tuple[int, np.ndarray, DeviceArray]]:
        """Take the `rounds` from the `first` on. Count each, with its last weights and squares."""
        kernels, search = self._team.kernels, self._search
        position = sum(len(each.rates) * each.size for each in rounds[:first])
        for done, (k, size, rates, added, most_moved) in enumerate(rounds[first:], first + 1):
            own, lists = running.head(k), None
            if cells and n_probes and k >= _LEAST_LISTED * len(cells.centres):
                lists = search.lists(own.centroids, cells, n_probes)
            for rate in rates:
                numbers, weights = batches.at(position, size)
                if cells and lists:
                    numbers, weights, homes = in_cell_order(numbers, weights, cells)
                    numbers = kernels.adopt(numbers)
                    found = search.among_lists(numbers, homes, own.centroids, lists)
                else:
                    numbers = kernels.adopt(numbers)
                    found = search.among_all(numbers, own.centroids)
                batch = Batch(numbers, kernels.adopt(rate * weights), *found)
                pace = Pace(rate, self._unit)
                kernels.samples.step(search.rows, own, batch, pace, self._team.threads.in_parts)
                position += size
            if added or most_moved:
                figures, choose = to_host(own.figures), moves.grown if added else moves.moved
                pairs = choose(figures, self._unit, added or most_moved)
                if len(pairs[0]):
                    moves.split(kernels, running, figures, pairs, self._unit, self._reach)
            yield done, weights, batch.squares
