"""Choose a search for a block, and carry it from one epoch to the next."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from kmeans.kernels.cpu.ball_search import BallSearch
from kmeans.kernels.cpu.full_search import FullSearch
from kmeans.kernels.cpu.group_search import LEAST_BOUNDS, GroupSearch, keeps_bounds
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
        self, block: Block, centroids: np.ndarray, frame: Frame, old: np.ndarray | None
    ) -> np.ndarray:
        """New labels, for `centroids` that have replaced the last call's `old` ones, if any."""

    def truncate(self, n: int) -> None:
        """Go on with only the first `n` rows."""


@dataclass
class CpuAssignment(Assignment):
    """Labels, with the search that holds their bounds and the frame that those are in."""

    frame: Frame
    search: Search

    def head(self, n: int) -> Assignment:
        self.search.truncate(n)
        return super().head(n)


def assign(block: Block, centroids: np.ndarray, hint: Assignment | None) -> Assignment:
    centroids = np.ascontiguousarray(centroids)
    kind = _kind_of_search(block, len(centroids))
    known = hint if isinstance(hint, CpuAssignment) else None
    # Any centre is correct, and finding a new one would outlast a small search.
    kept = known.frame if known and block.rows.size * len(centroids) <= _LITTLE_WORK else None
    frame = Frame.of(centroids, block, kind is not GroupSearch, kept)
    # Bounds are on true distances, so they outlast a change of the frame's centre.
    if known and known.frame.scale == frame.scale:
        search, old = known.search, known.centroids
    else:
        search, old = kind(block, centroids, frame), None
    labels = search.update(block, centroids, frame, old)
    return CpuAssignment(centroids, labels, frame, search)


def _kind_of_search(block: Block, k: int) -> type[Search]:
    n, d = block.rows.shape
    if k <= _few_centroids(d) or (k <= _MOST_IN_FULL and n * k * (d + 4) <= _LITTLE_WORK):
        return FullSearch
    has_room = keeps_bounds(block) and (block.first_row + n) * LEAST_BOUNDS <= _SPARE_BYTES
    return GroupSearch if d > _NARROW or (d >= _MIDDLING and has_room) else BallSearch


def _few_centroids(d: int) -> int:
    """The largest k at which scoring all centroids was measured to beat choosing among them."""
    return min(_MOST_IN_FULL, 12 + 2700 // d, 28 * d)
