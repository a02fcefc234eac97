"""A batch's two nearest centroids: among all, or for very many among those near a row's cell.

A step needs a search that every device repeats exactly, but not the true nearest.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from kmeans.engine.passes.team import Team
from kmeans.kernels.arrays import DeviceArray, picked, to_host
from kmeans.kernels.interface import Block, pass_work


@dataclass(frozen=True)
class Partition:
    """A coarse clustering of the sample."""

    centres: np.ndarray
    labels: np.ndarray  # of the rows
    squares: np.ndarray  # their distances to their centres


@dataclass(frozen=True)
class BatchSearch:
    """The searches of one sample's rows, which a team shares."""

    team: Team
    rows: DeviceArray
    width: int  # the values in a row
    reach: float  # no value of a row or centroid is larger in size
    middle: np.ndarray  # a few rows, which show a GPU where the centroids lie

    def cells(self, centres: np.ndarray) -> Partition:
        kernels, n = self.team.kernels, len(self.rows)

        def nearest(part: slice) -> tuple[DeviceArray, DeviceArray]:
            block = Block(self.rows[part], self.reach, hint_bytes=0)
            labels = kernels.assign(block, centres, None).labels
            return labels, kernels.distances(block, centres, labels)

        found = self.team.mapped(nearest, n, pass_work(n, len(centres), self.width))
        return Partition(centres, *kernels.read(found))

    def among_all(self, numbers: DeviceArray, centroids: DeviceArray) -> list[DeviceArray]:
        """The labels and squares of the rows of these `numbers`."""
        targets, size = self._targets(centroids), len(numbers)
        work = pass_work(size, len(centroids), self.width)
        return self.team.mapped(lambda part: self._two(numbers[part], targets), size, work)

    def lists(self, centroids: DeviceArray, cells: Partition, n_probes: int) -> list[DeviceArray]:
        """For each cell, the centroids that have it among their `n_probes` nearest."""
        kernels, (k, d), m = self.team.kernels, centroids.shape, len(cells.centres)

        def nearest(part: slice) -> tuple[DeviceArray]:
            return kernels.nearest(Block(centroids[part], self.reach), cells.centres, n_probes)[:1]

        probed = to_host(self.team.mapped(nearest, k, pass_work(k, m, d))[0]).ravel()
        members = kernels.adopt((_by_cell(probed) // n_probes).astype(np.int32))
        ends = np.cumsum(np.bincount(probed, minlength=m)).tolist()
        everyone = kernels.xp.arange(k, dtype=np.int32)
        spans = zip([0, *ends], ends, strict=False)
        return [members[start:stop] if stop - start > 1 else everyone for start, stop in spans]

    def among_lists(
        self, numbers: DeviceArray, cells: np.ndarray, centroids: DeviceArray, lists: list[Any]
    ) -> list[DeviceArray]:
        """The same as `among_all`, for rows that are in the order of their `cells`."""
        xp, size = self.team.kernels.xp, len(numbers)
        starts = cells.searchsorted(np.arange(len(lists) + 1))

        def nearest(part: slice) -> list[DeviceArray]:
            found, edges = [], starts.clip(part.start, part.stop).tolist()
            for members, start, stop in zip(lists, edges, edges[1:], strict=False):
                if start < stop:
                    targets = self._targets(picked(centroids, members))
                    labels, squares = self._two(numbers[start:stop], targets)
                    found.append((members[labels], squares))
            return [xp.concatenate(arrays) for arrays in zip(*found, strict=True)]

        listed = sum(map(len, lists)) // len(lists)
        return self.team.mapped(nearest, size, pass_work(size, listed, self.width))

    def _targets(self, centroids: DeviceArray) -> np.ndarray:
        return self.team.kernels.samples.frozen(centroids, self.reach, self.middle)

    def _two(self, numbers: DeviceArray, targets: np.ndarray) -> tuple[DeviceArray, DeviceArray]:
        """A lone centroid is its own second."""
        kernels, block = self.team.kernels, Block(picked(self.rows, numbers), self.reach)
        labels, squares = kernels.nearest(block, targets, min(2, len(targets)))
        if len(targets) == 1:
            labels, squares = (kernels.xp.concatenate([each] * 2, 1) for each in (labels, squares))
        return labels, squares


def _by_cell(cells: np.ndarray) -> np.ndarray:
    return np.argsort(cells.astype(np.uint16), kind="stable")  # a radix sort, for 16 bits


def in_cell_order(numbers: np.ndarray, weights: np.ndarray, cells: Partition) -> list[np.ndarray]:
    """A batch's `numbers`, `weights` and cells, sorted by cell."""
    own = cells.labels[numbers]
    order = _by_cell(own)
    return [numbers[order], weights[order], own[order]]
