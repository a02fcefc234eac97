"""Choose a search for a block, and carry it from one epoch to the next."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from kmeans.kernels.compiling import kernel
from kmeans.kernels.cpu.ball_search import BallSearch
from kmeans.kernels.cpu.bounds import UP
from kmeans.kernels.cpu.distance import distance
from kmeans.kernels.cpu.full_search import FullSearch
from kmeans.kernels.cpu.group_search import LEAST_BOUNDS, GroupSearch, keeps_bounds
from kmeans.kernels.cpu.rows import Rows
from kmeans.kernels.cpu.screens import Frame
from kmeans.kernels.interface import Assignment, Block

_NARROW = 17  # up to this many features, even the least bounds are a large share of a row
_MIDDLING = 5  # from so many features, groups beat balls
_MOST_IN_FULL, _LITTLE_WORK = 128, 2**23  # scoring so much takes less than setting up to prune
_SPARE_BYTES = 2**26  # in all blocks together, for narrow rows' bounds


class Search(Protocol):
    """One block's labels, and the bounds that spare the next search most of its work."""

    def __init__(self, block: Block, centroids: np.ndarray, frame: Frame) -> None: ...

    def update(
        self, block: Block, centroids: np.ndarray, frame: Frame, shifts: np.ndarray | None
    ) -> np.ndarray:
        """New labels, for `centroids` that have moved by at most `shifts` since the last call."""

    def truncate(self, n: int) -> None:
        """Go on with only the first `n` rows."""


@dataclass
class CpuAssignment(Assignment):
    """Labels, with the search that holds their bounds and the scale that those are in."""

    scale: float
    search: Search

    def head(self, n: int) -> Assignment:
        self.search.truncate(n)
        return super().head(n)


def assign(block: Block, centroids: np.ndarray, hint: Assignment | None) -> Assignment:
    centroids = np.ascontiguousarray(centroids)
    kind = _kind_of_search(block, len(centroids))
    frame = Frame.of(centroids, block, fine_only=kind is not GroupSearch)
    # Bounds are on true distances, so they outlast a change of the frame's centre.
    if isinstance(hint, CpuAssignment) and hint.scale == frame.scale:
        search, shifts = hint.search, np.empty(len(centroids), np.float32)
        _bound_shifts(
            Rows.of(centroids), Rows.of(hint.centroids), frame.scale, frame.least_blur, shifts
        )
    else:
        search, shifts = kind(block, centroids, frame), None
    labels = search.update(block, centroids, frame, shifts)
    return CpuAssignment(centroids, labels, frame.scale, search)


@kernel
def _bound_shifts(new: Rows, old: Rows, scale: float, blur: np.float32, out: np.ndarray) -> None:
    for label in range(len(out)):
        length = np.sqrt(distance(new, label, old, label, label + 1)) * scale
        out[label] = np.float32(length) * UP + blur


def _kind_of_search(block: Block, k: int) -> type[Search]:
    n, d = block.rows.shape
    if k <= _few_centroids(d) or (k <= _MOST_IN_FULL and n * k * (d + 4) <= _LITTLE_WORK):
        return FullSearch
    has_room = keeps_bounds(block) and (block.first_row + n) * LEAST_BOUNDS <= _SPARE_BYTES
    return GroupSearch if d > _NARROW or (d >= _MIDDLING and has_room) else BallSearch


def _few_centroids(d: int) -> int:
    """The largest k at which scoring all centroids was measured to beat choosing among them."""
    return min(_MOST_IN_FULL, 12 + 2700 // d, 28 * d)
