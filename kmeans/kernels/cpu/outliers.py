"""Search beside values so large, such as a file's mark for "no data", that no screen spans them.

The others would underflow in float32, which is slow and rules nothing out. So rows and centroids
are clipped to a box. That makes no canonical distance longer, and keeps those within the box. So a
row's result stands, unless the row itself or a centroid that it chose was clipped.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from kmeans.kernels.cpu import assignment, movers, ranking
from kmeans.kernels.exact.screen import some_of
from kmeans.kernels.interface import Assignment, Block

_GAP = 2.0**64  # between a typical centroid and the largest value
_BITS = 16  # the box has once or twice so many above a typical centroid, and so seldom changes


@dataclass
class ClippedAssignment(Assignment):
    """Labels, with those among the clipped centroids, whose search goes on."""

    box: float
    clipped: Assignment

    def head(self, n: int) -> Assignment:
        return replace(self, labels=self.labels[:n], clipped=self.clipped.head(n))


def assign(block: Block, centroids: np.ndarray, hint: Assignment | None) -> Assignment:
    if not (box := _box(block, centroids)):
        return movers.assign(block, centroids, hint)
    earlier = hint.clipped if isinstance(hint, ClippedAssignment) and hint.box == box else None
    clipped = assignment.assign(*_clipped(block, centroids, box), earlier)
    labels = clipped.labels.copy()
    if len(far := _far(block, centroids, box, labels)):
        labels[far] = assignment.assign(
            replace(block, rows=block.rows[far]), centroids, None
        ).labels
    return ClippedAssignment(centroids, labels, box, clipped)


def nearest(block: Block, centroids: np.ndarray, n: int) -> ranking.Ranks:
    if not (box := _box(block, centroids)):
        return ranking.nearest(block, centroids, n)
    ranks = ranking.nearest(*_clipped(block, centroids, box), n)
    if len(far := _far(block, centroids, box, ranks.labels)):
        again = ranking.nearest(replace(block, rows=block.rows[far]), centroids, n)
        ranks.labels[far], ranks.squares[far] = again
    return ranks


def _box(block: Block, centroids: np.ndarray) -> float:
    """The size to clip at, or 0 if there is no need."""
    if block.magnitude < _GAP or block.rows.dtype.kind != "f" or block.rows.itemsize < 4:
        return 0.0
    sizes = np.sort(np.abs(some_of(centroids)).max(axis=1))
    typical = float(sizes[(len(sizes) - 1) // 2])
    if not 2.0**-100 < typical < min(block.magnitude / _GAP, _GAP):
        return 0.0
    return math.ldexp(1.0, (math.frexp(typical)[1] // _BITS + 2) * _BITS)


def _clipped(block: Block, centroids: np.ndarray, box: float) -> tuple[Block, np.ndarray]:
    return replace(block, rows=block.rows.clip(-box, box), magnitude=box), centroids.clip(-box, box)


def _far(block: Block, centroids: np.ndarray, box: float, labels: np.ndarray) -> np.ndarray:
    """The rows that were clipped, or one of whose `labels` was."""
    chosen = (np.abs(centroids) > box).any(axis=1).take(labels)
    masks = np.abs(block.rows) > box, chosen
    return np.union1d(*(np.flatnonzero(mask) // mask[0].size for mask in masks))
