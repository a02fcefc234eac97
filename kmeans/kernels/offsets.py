"""Offsets: a number for each centroid that is added to its squared distance when labels are chosen.

An offset is the square of one more coordinate, which a *lifted* centroid has and a row has as zero.
So the kernels need to know nothing of offsets, and all their screens and bounds still hold.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from kmeans.kernels.arrays import is_cupy, to_host
from kmeans.kernels.exact.randomness import mixed
from kmeans.kernels.interface import Block, Kernels
from kmeans.kernels.memo import remembered
from kmeans.kernels.sparse.rows import SparseRows

_ROWS_AT_ONCE, _VALUES_AT_ONCE = 2**17, 2**24


def lifted(centroids: np.ndarray, offsets: np.ndarray | None) -> np.ndarray:
    """The centroids that choose labels. With `offsets`, they have one more column."""
    if offsets is None:
        return centroids
    return _read_only(np.column_stack([centroids, np.sqrt(offsets)]))


def is_lifted(centroids: np.ndarray, block: Block) -> bool:
    return bool(centroids.shape[1] > block.rows.shape[1])


def lowered(centroids: np.ndarray, block: Block) -> np.ndarray:
    """`centroids` without any offsets, for the distances that are reported."""
    if not is_lifted(centroids, block):
        return centroids
    return remembered(centroids, "lowered", lambda: _read_only(centroids[:, :-1].copy()))


def as_wide_as(centroids: np.ndarray, block: Block, kernels: Kernels) -> Block:
    """`block`, with a column of zeros if the `centroids` are lifted. Dense rows are then copied."""
    if not is_lifted(centroids, block):
        return block
    rows, (n, d) = block.rows, block.rows.shape
    if isinstance(rows, SparseRows):
        return replace(block, rows=SparseRows(*rows.stored, d + 1, rows.dtype))
    if not (isinstance(rows, np.ndarray) or is_cupy(rows)):  # a GPU divides them as it reads
        rows = rows[kernels.xp.arange(n)]
    wider = kernels.xp.empty((n, d + 1), rows.dtype)
    wider[:, :d] = rows
    wider[:, d] = 0
    return replace(block, rows=wider)


def _read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


class CandidatePool(NamedTuple):
    """Some of the clusters, of which a row may go to its best few."""

    clusters: np.ndarray
    centroids: np.ndarray  # theirs, lifted
    n_best: int


@dataclass(frozen=True)
class BorderSearch:
    """What a pass for `Borders` looks for."""

    candidates: tuple[CandidatePool, ...]  # every cluster is in one of these
    limits: np.ndarray  # as in `Borders`
    rate: float  # the chance that a row is looked at

    def rows_at_once(self, d: int) -> int:
        return int(max(min(_ROWS_AT_ONCE, _VALUES_AT_ONCE // min(d, 2**12)), 1) / self.rate)

    def among(self, block: Block, kernels: Kernels) -> Borders:
        block = as_wide_as(self.candidates[0].centroids, block, kernels)
        found, squares = [], []
        for clusters, centroids, n_best in self.candidates:
            places, distances = kernels.nearest(block, centroids, n_best)
            found.append(clusters[to_host(places)])
            squares.append(to_host(distances))
        labels, costs = np.hstack(found), np.hstack(squares)
        order = np.lexsort((labels, costs))
        labels, costs = (np.take_along_axis(each, order, 1) for each in (labels, costs))
        return Borders.of(self.limits, labels, costs)


@dataclass(frozen=True)
class Borders:
    """The rows of each cluster that the least rise of its offset would drive out.

    They come cluster by cluster, the most ready to leave first. Equal rows stand as one.
    """

    limits: np.ndarray  # (k,) the most that each cluster has here
    counts: np.ndarray  # (k,) all the rows that were looked at
    labels: np.ndarray  # (n, m): each row's candidates, from its own cluster to the dearest
    costs: np.ndarray  # (n, m): its squared distances to those, with their offsets
    copies: np.ndarray  # (n,)
    hashes: np.ndarray  # (n,) of the labels and costs

    @classmethod
    def of(cls, limits: np.ndarray, labels: np.ndarray, costs: np.ndarray) -> Self:
        salts = mixed(labels.astype(np.uint64) + np.uint64(1))
        hashes = mixed(costs.view(np.uint64) + salts).sum(axis=1)
        counts = np.bincount(labels[:, 0], minlength=len(limits))
        return cls(limits, counts, labels, costs, np.ones(len(labels), np.int64), hashes)._trimmed()

    def __add__(self, other: Self) -> Self:
        names = "labels", "costs", "copies", "hashes"
        rows = {name: np.concatenate([vars(self)[name], vars(other)[name]]) for name in names}
        return replace(self, counts=self.counts + other.counts, **rows)._trimmed()

    def _trimmed(self) -> Self:
        gaps = self.costs[:, 1] - self.costs[:, 0]
        order = np.lexsort((self.hashes, gaps, self.labels[:, 0]))
        hashes = self.hashes[order]
        starts = np.flatnonzero(np.concatenate([[True], hashes[1:] != hashes[:-1]]))
        copies, firsts = np.add.reduceat(self.copies[order], starts), order[starts]

        own = self.labels[firsts, 0]
        is_kept = np.arange(len(own)) - own.searchsorted(own) < self.limits[own]
        kept = firsts[is_kept]
        return replace(
            self,
            labels=self.labels[kept],
            costs=self.costs[kept],
            copies=copies[is_kept],
            hashes=self.hashes[kept],
        )
