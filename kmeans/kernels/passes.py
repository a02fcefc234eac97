"""One block's share of each pass over the points, written once for every device.

Each result depends only on the block and the arguments. What a `BlockPasses` remembers from the
pass before is a hint: it saves work, and without it the same bits come out.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kmeans.kernels.arrays import DeviceArray, are_equal, finished, is_cupy, to_host
from kmeans.kernels.exact.integer_sums import COUNTING, LOWEST_BIT, Grid
from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.interface import Assignment, Block, Kernels, RoughKernels
from kmeans.kernels.offsets import Borders, BorderSearch, as_wide_as, is_lifted, lowered
from kmeans.kernels.partials import (
    CellSamples,
    Changes,
    Cover,
    Picks,
    QueuedChanges,
    RowErrors,
    Sample,
    Score,
    Several,
)
from kmeans.kernels.sparse.rows import SparseRows


@dataclass(frozen=True)
class Coverage:
    """Each row's nearest seeding candidate, and the distance to it."""

    candidates: np.ndarray
    labels: DeviceArray
    distances: DeviceArray

    def head(self, n: int) -> Coverage:
        return Coverage(self.candidates, self.labels[:n], self.distances[:n])


@dataclass
class BlockPasses:
    """A block on a device, with the hint left by its last pass.

    Centroids may be lifted, as in `offsets`. Labels then heed the offsets, and inertia does not.
    """

    kernels: Kernels
    block: Block
    hint: Assignment | Coverage | None = None

    def reassign(
        self, previous: np.ndarray | None, centroids: np.ndarray, grid: Grid, weight_grid: Grid
    ) -> Changes | QueuedChanges:
        """How the clusters' totals change when `centroids` replace `previous`."""
        old = None if previous is None else self.labels(previous)
        new = self._assignment(centroids)
        if is_lifted(centroids, self.block):
            k = len(centroids)
            return self.kernels.changes(self.block, old, new.labels, k, grid, weight_grid)
        return self.kernels.queue_changes(self.block, old, new, grid, weight_grid)

    def score(self, centroids: np.ndarray) -> Score:
        """The counts and inertia of `centroids`."""
        labels, weights = self.labels(centroids), self.block.weights
        counts = self._count(labels, len(centroids))
        weighty = counts if weights is None else self._count(labels[weights > 0], len(centroids))
        return Score(counts, weighty > 0, self._inertia(centroids, labels))

    def cluster_weights(self, centroids: np.ndarray) -> np.ndarray:
        """Each cluster's exact weight, as Python's integers in units of 2**-1074."""
        extent = self.kernels.extent(self.block.weights_as_rows().rows)
        grid = Grid.covering(extent.low, extent.high, len(self.block.rows))
        limbs = self._weights(self.labels(centroids), len(centroids), grid)[:, :, 0].astype(object)
        shifts = grid.low - LOWEST_BIT + grid.width * np.arange(grid.n_limbs).astype(object)
        return np.asarray((limbs << shifts).sum(axis=1))

    def scatter(self, point: np.ndarray) -> int:
        """The inertia about one `point`."""
        labels = self.kernels.xp.zeros(len(self.block.rows), np.int32)
        return self._inertia(point[np.newaxis], labels)

    def farthest(self, centroids: np.ndarray, count: int) -> Picks:
        """The distinct rows of positive weight that are farthest from their centroids."""
        labels = self.labels(centroids)
        distances = self.kernels.distances(self.block, centroids, labels)
        if self.block.weights is not None:
            distances *= self.block.weights > 0
        considered = count
        while True:
            if isinstance(self.kernels, RoughKernels):
                self.kernels.settle_highest(self.block, centroids, labels, distances, considered)
            chosen = self._highest(distances, considered)
            distinct = self.kernels.samples.distinct(self.block.rows, chosen)
            if len(distinct) >= count or len(chosen) < considered:
                chosen = distinct[self._highest(distances[distinct], count)]
                return self._picks(distances, distances, chosen, count, distinct=True)
            considered *= 8  # equal rows took some of the places

    def draw(
        self,
        candidates: np.ndarray | None,
        count: int,
        stream: Stream,
        floor: float = 0.0,
        least: float = 0.0,
        with_rows: bool = True,
    ) -> Picks:
        """Sample rows by mass: their weight, times `floor` plus their distance to `candidates`.

        This is priority sampling: the rows of highest mass / uniform are taken, so each is in
        with probability min(1, mass / threshold), and no logarithm is needed. A caller who
        knows the `least` priority that will be taken gets no lower ones.
        """
        xp, n = self.kernels.xp, len(self.block.rows)
        if candidates is None:
            masses = self._weighted(xp.full(n, 1.0, np.float64))
        else:
            masses = self._weighted(self._coverage(candidates).distances + floor)
        with np.errstate(over="ignore"):  # an infinite priority is simply a sure pick
            priorities = masses / stream.uniform(self.block.first_row, n, xp)
        chosen = self._highest(priorities, count)
        chosen = chosen[priorities[chosen] >= float(least)]
        return self._picks(priorities, masses, chosen, count, False, with_rows)

    def draw_evenly(self, count: int, stream: Stream) -> Picks:
        """Sample rows as `draw` does, but with one chance for all, whatever their weights."""
        xp, n = self.kernels.xp, len(self.block.rows)
        masses = xp.full(n, 1.0, np.float64)
        priorities = masses / stream.uniform(self.block.first_row, n, xp)
        return self._picks(priorities, masses, self._highest(priorities, count), count, False)

    def weigh(self, candidates: np.ndarray, weight_grid: Grid) -> Cover:
        """The weight of the rows nearest each candidate, and the candidates' inertia."""
        coverage = self._coverage(candidates)
        inertia = self.kernels.total(self._weighted(coverage.distances))
        return Cover(self._weights(coverage.labels, len(candidates), weight_grid), inertia)

    def take(self, least: float, stream: Stream) -> CellSamples:
        """Each row with a chance of its weight over `least`, as cell 0. Weights are unchanged."""
        block, xp, n = self.block, self.kernels.xp, len(self.block.rows)
        weights = np.ones(n) if block.weights is None else to_host(block.weights)
        needed = least * stream.uniform(block.first_row, n) if least else 0.0
        chosen = np.flatnonzero((weights > 0) & (weights >= needed))
        is_array = isinstance(block.rows, np.ndarray | SparseRows) or is_cupy(block.rows)
        rows = block.rows if is_array and len(chosen) == n else block.rows[xp.asarray(chosen)]
        return CellSamples({0: {block.first_row: Sample(finished(rows), weights[chosen])}})

    def total(self, grid: Grid, weight_grid: Grid) -> Changes:
        """The totals of all the rows, as one cluster."""
        labels = self.kernels.xp.zeros(len(self.block.rows), np.int32)
        return self.kernels.changes(self.block, None, labels, 1, grid, weight_grid)

    def together(self, *passes: tuple[Any, ...]) -> Several:
        """Several of these methods, each followed by its arguments."""
        return Several(tuple(method(self, *arguments) for method, *arguments in passes))

    def deal(self, centres: np.ndarray, least: np.ndarray, stream: Stream) -> CellSamples:
        """Sample the rows nearest each centre as `draw` does, down to that one's `least` priority.

        A row's mass is its weight, times 1 plus its distance as a share of the largest possible.
        """
        block, xp, (labels, distances) = self.block, self.kernels.xp, self._relative(centres)
        masses = self._weighted(distances + 1)
        uniform = stream.uniform(block.first_row, len(labels), xp)
        chosen = xp.flatnonzero((masses > 0) & (masses >= uniform * xp.asarray(least)[labels]))
        cells, masses, chosen = (to_host(each) for each in (labels[chosen], masses[chosen], chosen))
        weights = np.maximum(least[cells] / masses, 1)
        if block.weights is not None:
            weights *= to_host(block.weights)[chosen]
        order, parts = np.argsort(cells, kind="stable"), {}
        found, starts = np.unique(cells[order], return_index=True)
        for cell, own in zip(found.tolist(), np.split(order, starts[1:]), strict=False):
            rows = finished(block.rows[xp.asarray(chosen[own])])
            parts[cell] = {block.first_row: Sample(rows, weights[own])}
        return CellSamples(parts)

    def dispersion(
        self, centroids: np.ndarray, means: np.ndarray, grid: Grid, weight_grid: Grid
    ) -> Cover:
        """Each cluster's weighted sum of distances to its mean, and the sum of their squares."""
        labels = self.labels(centroids)
        squares = self.kernels.distances(self.block, means, labels)
        lengths = replace(self.block, rows=self.kernels.xp.sqrt(squares).reshape(-1, 1))
        sums = self._sums(lengths, labels, len(centroids), grid, weight_grid)
        return Cover(sums, self.kernels.total(self._weighted(squares)))

    def errors(self, centroids: np.ndarray, with_costs: bool) -> RowErrors:
        """Each row's error, and perhaps its cost of moving to the second nearest centroid."""
        if with_costs:
            ranks, squares = self.kernels.nearest(self.block, centroids, 2)
            labels = self.kernels.xp.ascontiguousarray(ranks[:, 0])
            own, second = squares[:, 0], squares[:, 1]
        else:
            labels = self.labels(centroids)
            own = second = self.kernels.distances(self.block, centroids, labels)
        return RowErrors(labels, self._weighted(own), finished(self._weighted(second - own)))

    def borders(self, search: BorderSearch, stream: Stream) -> Borders | None:
        """Of the rows that are drawn, those that are nearest to leaving their clusters."""
        block, rate, borders = self.block, search.rate, None
        for start, stop in block.slabs(search.rows_at_once(block.rows.shape[1])):
            rows = block.rows[start:stop]
            if rate < 1:
                drawn = np.flatnonzero(stream.uniform(block.first_row + start, len(rows)) <= rate)
                rows = rows[self.kernels.xp.asarray(drawn)]
            if len(rows):
                part = search.among(Block(rows, block.magnitude), self.kernels)
                borders = borders + part if borders else part
        return borders

    def ranks(self, centroids: np.ndarray, count: int) -> tuple[DeviceArray, DeviceArray]:
        """Each row's `count` best centroids, and its squared distances to them plus any offsets."""
        return self.kernels.nearest(
            as_wide_as(centroids, self.block, self.kernels), centroids, count
        )

    def distances(self, centroids: np.ndarray, labels: DeviceArray) -> DeviceArray:
        """Each row's squared distance to the centroid of its label."""
        return self.kernels.distances(self.block, lowered(centroids, self.block), labels)

    def labels(self, centroids: np.ndarray) -> DeviceArray:
        """Each row's nearest centroid, on the device."""
        return self._assignment(centroids).labels

    def _assignment(self, centroids: np.ndarray) -> Assignment:
        hint = self.hint
        if not isinstance(hint, Assignment) or hint.centroids.shape != centroids.shape:
            hint = self.hint = None
        if hint is None or not are_equal(hint.centroids, centroids):
            block = as_wide_as(centroids, self.block, self.kernels)
            hint = self.hint = self.kernels.assign(block, centroids, hint)
        return hint

    def _coverage(self, candidates: np.ndarray) -> Coverage:
        """Candidates only get appended, so just the new ones need searching."""
        if isinstance(hint := self.hint, Assignment) and are_equal(hint.centroids, candidates):
            distances = self.kernels.distances(self.block, candidates, hint.labels)
            return Coverage(candidates, hint.labels, distances)  # the epochs keep their bounds
        known = self.hint if isinstance(self.hint, Coverage) else None
        if known and not np.array_equal(known.candidates, candidates[: len(known.candidates)]):
            known = None
        n_known = len(known.candidates) if known else 0
        if known and n_known == len(candidates):
            return known
        if isinstance(self.kernels, RoughKernels):  # its distances could not settle a near tie
            known, n_known = None, 0
        labels = self.kernels.assign(self.block, candidates[n_known:], None).labels
        distances = self.kernels.distances(self.block, candidates[n_known:], labels)
        if known:
            closer, where = distances < known.distances, self.kernels.xp.where
            labels = where(closer, labels + n_known, known.labels)
            distances = where(closer, distances, known.distances)
        self.hint = Coverage(candidates, labels, distances)
        return self.hint

    def _relative(self, centres: np.ndarray) -> tuple[DeviceArray, DeviceArray]:
        """Each row's nearest centre, and its distance as a share of the largest between rows."""
        longest = 2 * self.block.magnitude * math.sqrt(self.block.rows.shape[1])
        unit = math.ldexp(1.0, -max(math.frexp(longest)[1], -500))
        coverage = self._coverage(centres)
        return coverage.labels, coverage.distances * unit * unit

    def _weights(self, labels: DeviceArray, k: int, weight_grid: Grid) -> np.ndarray:
        if self.block.weights is None:
            return self._count(labels, k).reshape(-1, 1, 1)
        return self._sums(self.block.weights_as_rows(), labels, k, weight_grid, COUNTING)

    def _inertia(self, centroids: np.ndarray, labels: DeviceArray) -> int:
        return self.kernels.total(self._weighted(self.distances(centroids, labels)))

    def _highest(self, priorities: DeviceArray, count: int) -> DeviceArray:
        """The positions of the `count` highest positive priorities; earlier rows win ties."""
        xp = self.kernels.xp
        rank = len(priorities) - count
        threshold = float(xp.partition(priorities, rank)[rank]) if rank > 0 else 0.0
        above = xp.flatnonzero(priorities > threshold)
        if threshold == 0:
            return above
        tied = xp.flatnonzero(priorities == threshold)
        return xp.concatenate([above, tied[: count - len(above)]])

    def _picks(
        self,
        priorities: DeviceArray,
        masses: DeviceArray,
        chosen: DeviceArray,
        limit: int,
        distinct: bool,
        with_rows: bool = True,
    ) -> Picks:
        block = self.block
        rows = block.rows[chosen] if with_rows else np.empty((len(chosen), 0))
        return Picks.best_of(
            limit,
            distinct,
            to_host(priorities[chosen]),
            to_host(chosen) + block.first_row,
            to_host(rows) if distinct else rows,
            np.ones(len(chosen)) if block.weights is None else to_host(block.weights[chosen]),
            to_host(masses[chosen]),
        )

    def _sums(self, column: Block, labels: DeviceArray, k: int, *grids: Grid) -> np.ndarray:
        """The `(k, limbs, 1)` weighted sums of a one-feature block, by label."""
        changes = self.kernels.changes(column, None, labels, k, *grids)
        sums = np.zeros((k, grids[0].n_limbs, 1), np.int64)
        sums[changes.clusters] = to_host(changes.sums)
        return sums

    def _count(self, labels: DeviceArray, k: int) -> np.ndarray:
        if len(labels) == 0:  # CuPy's bincount refuses an empty array
            return np.zeros(k, np.int64)
        return to_host(self.kernels.xp.bincount(labels, minlength=k)).astype(np.int64)

    def _weighted(self, values: DeviceArray) -> DeviceArray:
        return values if self.block.weights is None else values * self.block.weights
