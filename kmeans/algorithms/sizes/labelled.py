"""A sample whose rows may have any labels, with each centroid at the mean of its rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from kmeans.algorithms.totals import Totals
from kmeans.engine.passes.team import Team
from kmeans.engine.points import PointSet
from kmeans.engine.schedulers.threads import Threads
from kmeans.kernels.arrays import DeviceArray, to_host
from kmeans.kernels.interface import Block, pass_work
from kmeans.kernels.offsets import lifted
from kmeans.kernels.partials import Sample
from kmeans.kernels.passes import BlockPasses
from kmeans.kernels.sparse.rows import dense

_TURNS = 3  # of a cut through a cluster, towards its longest axis


class LabelledSample:
    """At first, the labels are the nearest of the `centroids`. `points` are the `sample`'s."""

    def __init__(
        self,
        sample: Sample,
        points: PointSet,
        threads: Threads,
        centroids: np.ndarray,
        n_fixed: int,
    ) -> None:
        self._points, self.kernels = points, points.kernels
        self._team = Team(points.kernels, threads)
        self._totals = Totals(points, len(centroids), n_fixed=n_fixed)
        self._counted: DeviceArray | None = None  # the labels that the totals have
        weights = None
        if points.is_weighted:
            weights = self.kernels.adopt(points.arithmetic.scaled_weights(sample.weights))
        self._block = Block(self.kernels.adopt(sample.rows), points.arithmetic.magnitude, weights)
        self.centroids = centroids
        self.labels = self.ranks(1)[0][:, 0]

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=len(self.centroids))

    def give_up(self, clusters: Sequence[int], others: np.ndarray) -> None:
        """Hand the rows of some `clusters` to the nearest of the `others`."""
        labels, leaving = self.labels.copy(), np.flatnonzero(np.isin(self.labels, clusters))
        if len(leaving):
            block = Block(self._block.rows[self.kernels.xp.asarray(leaving)], self._block.magnitude)
            places = self.kernels.assign(block, self.centroids[others], None).labels
            labels[leaving] = others[to_host(places)]
        self.relabel(labels)

    def relabel(self, labels: np.ndarray) -> None:
        """A centroid that is left with no weight stays where it is."""
        totals, arithmetic = self._totals, self._points.arithmetic
        self.labels = labels.astype(np.int32)
        old, new = self._counted, self.kernels.adopt(self.labels)
        grids = arithmetic.grid, arithmetic.weight_grid
        totals.apply(self.kernels.changes(self._block, old, new, len(self.centroids), *grids))
        self._counted = new
        self.centroids = totals.centroids_or(self.centroids)

    def split(self, groups: Sequence[Sequence[int]]) -> None:
        """Share the rows of each group's first cluster equally among the group, by halving."""
        while groups := [group for group in groups if len(group) > 1]:
            partners, shares = np.arange(len(self.centroids)), np.ones(len(self.centroids))
            for group in groups:
                partners[group[0]] = group[len(group) // 2]
                shares[group[0]] = len(group) // 2 / len(group)
            self._halve(partners, shares)
            groups = [it for g in groups for it in (g[: len(g) // 2], g[len(g) // 2 :])]

    def _halve(self, partners: np.ndarray, shares: np.ndarray) -> None:
        """Leave each cluster its share of its rows, and give those on one side to its partner."""
        parents = self.labels
        clusters, firsts, counts = np.unique(parents, return_index=True, return_counts=True)
        is_cut = shares[clusters] < 1
        self.centroids = np.array(self.centroids)
        drawn = self._block.rows[self.kernels.xp.asarray(firsts[is_cut])]  # the order is random
        self.centroids[partners[clusters[is_cut]]] = dense(drawn)

        ends = np.cumsum(counts) - counts * (1 - shares[clusters])
        stays = np.arange(len(parents)) + 0.5 < np.repeat(ends, counts)
        for _ in range(_TURNS):
            own, other = self.distances(np.column_stack([parents, partners[parents]])).T
            leaving, labels = np.lexsort((own - other, parents))[~stays], parents.copy()
            labels[leaving] = partners[parents[leaving]]
            self.relabel(labels)

    def ranks(self, count: int, offsets: np.ndarray | None = None) -> list[np.ndarray]:
        """Each row's best clusters, and its squared distances to them plus their `offsets`."""
        centroids = lifted(self.centroids, offsets)
        return self._mapped(lambda passes, part: passes.ranks(centroids, count), len(centroids))

    def distances(self, labels: np.ndarray) -> np.ndarray:
        """The `(n, m)` squared distances from each row to the centroids of its m `labels`."""

        def of_part(passes: BlockPasses, part: slice) -> list[np.ndarray]:
            if labels.shape[1] == len(self.centroids):
                squares = self.kernels.all_distances(passes.block, self.centroids)
                return [np.take_along_axis(to_host(squares), labels[part], 1)]
            columns = map(self.kernels.adopt, labels[part].T.astype(np.int32))
            return [
                np.column_stack([to_host(passes.distances(self.centroids, c)) for c in columns])
            ]

        return self._mapped(of_part, labels.shape[1])[0]

    def _mapped(
        self, function: Callable[[BlockPasses, slice], Sequence[DeviceArray]], k: int
    ) -> list[np.ndarray]:
        """What `function` gives for all the rows, which the threads share."""

        def on_part(part: slice) -> Sequence[DeviceArray]:
            block = Block(self._block.rows[part], self._block.magnitude)
            return function(BlockPasses(self.kernels, block), part)

        n, width = self._points.n, self._points.width
        return list(map(to_host, self._team.mapped(on_part, n, pass_work(n, k, width))))
