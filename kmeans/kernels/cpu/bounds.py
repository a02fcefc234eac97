"""Bounds that let a search skip rows, and groups of centroids within a row.

Each row keeps an upper bound on the distance to its own centroid, and lower bounds on the
distance to the others: one for each group (Ding et al.'s Yinyang), or one in all (Hamerly). These
are plain distances, not squared, in the frame's scale. By the triangle inequality:

- when centroids move, the upper bound grows by at most its centroid's shift, and a lower bound
  falls by at most its group's largest shift;
- no centroid is nearer than its gap from the row's own centroid, less the upper bound.

Why a pruned centroid cannot be the label: every step rounds outward, and a screen's upper bound
has a relative and an absolute margin far above the canonical distance's own error. Adding a shift
keeps both. So a lower bound above the upper bound means a canonical distance above the own one.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kmeans.kernels.arrays import aligned_copy
from kmeans.kernels.compiling import kernel
from kmeans.kernels.cpu.distance import distance
from kmeans.kernels.cpu.rows import Rows
from kmeans.kernels.cpu.screens import SLACK, Frame

UP, DOWN = np.float32(1 + SLACK), np.float32(1 - SLACK)
SLAB_WORK = 2**32  # multiply-adds between two checks for a cancelled fit: about 0.1 s
UNBOUNDED = np.float32(np.inf)


class Bounds(NamedTuple):
    labels: np.ndarray  # (n,) int32
    upper: np.ndarray  # (n,) float32
    lower: np.ndarray  # (n, groups padded to whole vectors), (n, 1) or (n, 0), float32

    @classmethod
    def unknown(cls, n: int, per_row: int) -> Bounds:
        upper = np.full(n, UNBOUNDED)
        return cls(np.zeros(n, np.int32), upper, np.zeros((n, per_row), np.float32))

    def between(self, start: int, stop: int) -> Bounds:
        return Bounds(*(array[start:stop] for array in self))

    def with_new_labels(self) -> Bounds:
        """The same bounds over a copy of the labels, which the last search's caller still needs."""
        return self._replace(labels=aligned_copy(self.labels))


def shifts_between(old: np.ndarray, new: np.ndarray, frame: Frame) -> np.ndarray:
    """At least the distance that each centroid has moved."""
    shifts = np.empty(len(new), np.float32)
    bound_shifts(Rows.of(old), Rows.of(new), frame, shifts)
    return shifts


@kernel
def bound_shifts(old: Rows, new: Rows, frame: Frame, out: np.ndarray) -> None:
    for label in range(len(out)):
        length = np.sqrt(distance(new, label, old, label, label + 1)) * frame.scale
        out[label] = np.float32(length) * UP + frame.least_blur
