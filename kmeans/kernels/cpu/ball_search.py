"""The search for narrow rows, which cannot afford a bound for each group and do not need one.

Rows that their one lower bound cannot vouch for are sorted by label. A cluster's rows all lie
within some radius of its centroid, so only centroids within twice that radius can take any of
them, and in few dimensions those are a handful. Only those candidates are scored.

Likewise a row's lower bound falls only by the largest shift near its centroid: the centroids
beyond that neighbourhood are at least their gap, less the upper bound, away.

Rows with no label yet are sorted by their cell in a grid instead. The ball's *anchor* is then the
cell's centre, and the ball is wider by the distance from there to the nearest centroid. Where a
dense core crowds a few cells, some of the centroids are the anchors, as they follow the density.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from kmeans.kernels.arrays import aligned_empty
from kmeans.kernels.compiling import called, kernel
from kmeans.kernels.cpu import cells, simd
from kmeans.kernels.cpu.bounds import DOWN, SLAB_WORK, UNBOUNDED, UP, Bounds, shifts_between
from kmeans.kernels.cpu.gathers import BATCH
from kmeans.kernels.cpu.lanes import WINDOW, Lanes, find_nearest, room_for
from kmeans.kernels.cpu.screens import FAR_AWAY, Frame, blur_of
from kmeans.kernels.cpu.simd import WIDE, load_wide, padded, splat_wide
from kmeans.kernels.interface import Block
from kmeans.kernels.memo import remembered
from kmeans.kernels.numba_internals import trailing_zeros

_CROWDED, _THINNING = 48, 8  # centroids to a cell, and to an anchor where cells are crowded
_RADIUS_DECAY = 0.9  # only rows in doubt are seen, so a radius is forgotten slowly
_BEYOND_ALL = np.float32(2.0**100)  # finite, so that an infinite upper bound can be taken from it
_ZERO = np.float32(0)


class BallSearch:
    """The `Search` that scores only the centroids in a ball around each cluster."""

    def __init__(self, block: Block, centroids: np.ndarray, frame: Frame) -> None:
        n = len(block.rows)
        # Faulting small pages in would take a quarter of a first search, which sets `lower`.
        upper, lower = aligned_empty((n,)), aligned_empty((n, 1))
        upper[:] = UNBOUNDED
        self.bounds = Bounds(np.zeros(n, np.int32), upper, lower)
        self._radii = np.zeros(len(centroids), np.float32)  # about how far each cluster reaches

    def update(
        self, block: Block, centroids: np.ndarray, frame: Frame, old: np.ndarray | None
    ) -> np.ndarray:
        (k, d), radii = centroids.shape, self._radii
        slab = max(2**10, 8 * SLAB_WORK // (k * (d + 4)))
        # Finding an anchor's candidates takes k distances, so many rows are sorted for each anchor.
        n_sorted = min(max(2**14, 128 * k), slab, len(block.rows))
        lanes = Lanes.of(block.rows, centroids, frame, room_for(k, d))
        anchors = lanes.framed
        if old is None and d <= cells.MOST_FEATURES and len(block.rows) >= BATCH:
            n_sorted = min(2 * n_sorted, slab, len(block.rows))
            anchors = self._anchor(block, centroids, lanes, n_sorted)
            radii = np.zeros(len(anchors), np.float32)
        scratch = Scratch.of(lanes.framed[:, :d], anchors, n_sorted)
        if old is not None:
            self.bounds = self.bounds.with_new_labels()
            _bound_motion(shifts_between(old, centroids, frame), radii, frame, scratch)
        radii *= _RADIUS_DECAY
        for start, stop in block.slabs(slab):
            _search(start, stop, old is None, radii, self.bounds, scratch, lanes)
        radii[np.isinf(radii)] = 0
        return self.bounds.labels

    def truncate(self, n: int) -> None:
        self.bounds = self.bounds.between(0, n)

    def _anchor(self, block: Block, centroids: np.ndarray, lanes: Lanes, n_rows: int) -> np.ndarray:
        """Label each row with a point near it, and bound the distance. Return those points."""
        (k, d), frame, framed = centroids.shape, lanes.frame, lanes.framed
        # A cell costs k distances, and a row about k / cells: the root balances the two.
        # Rows count by powers of two, so that a model that serves for long remembers few grids.
        most = min(6 * math.isqrt(2 ** (n_rows.bit_length() - 1)), k * 3**d)

        def uncrowded_grid() -> cells.Cells | None:
            grid = cells.Cells.around(framed[:, :d], most)
            return grid if grid.crowding(framed[:, :d]) <= _CROWDED else None

        key = "cells", most, frame.scale, frame.is_identity
        if grid := remembered(centroids, key, uncrowded_grid):
            cells.place(grid, self.bounds, lanes)
            return grid.centres
        self.update(block, centroids[::_THINNING].copy(), frame, None)
        return framed[::_THINNING].copy()


class Scratch(NamedTuple):
    """The working arrays of one ball search."""

    anchors: np.ndarray  # (anchors, padded d) the points that the labels stand for
    motion: np.ndarray  # (anchors, 3) a shift, the neighbours' largest, and the others' gap
    framed: np.ndarray  # (d, padded k) the centroids, then far-away ones, a feature to a line
    scores: np.ndarray  # (padded k,) from one anchor
    doubtful: np.ndarray  # (rows sorted at once,) rows
    by_label: np.ndarray  # the same, sorted, and two batches more
    ends: np.ndarray  # (anchors + 1,) of each label's stretch of `by_label`
    candidates: np.ndarray  # (k + 3,)

    @classmethod
    def of(cls, framed: np.ndarray, anchors: np.ndarray, n_sorted: int) -> Scratch:
        k, d = framed.shape
        lines = np.full((d, padded(k, WIDE)), FAR_AWAY, np.float32)
        lines[:, :k] = framed.T
        return cls(
            anchors=anchors,
            motion=np.zeros((len(anchors), 3), np.float32),
            framed=lines,
            scores=np.empty(lines.shape[1], np.float32),
            doubtful=np.empty(n_sorted, np.uint32),
            by_label=np.zeros(n_sorted + 2 * BATCH, np.uint32),
            ends=np.empty(len(anchors) + 1, np.uint32),
            candidates=np.zeros(k + 3, np.uint32),
        )


@kernel
def _bound_motion(shifts: np.ndarray, radii: np.ndarray, frame: Frame, scratch: Scratch) -> None:
    """Fill in `scratch.motion`. Any `radii` give true bounds; the clusters' own give good ones."""
    for label in range(len(shifts)):
        n_candidates, horizon = _find_candidates(label, radii[label], frame, scratch)
        drift = _ZERO
        for candidate in scratch.candidates[:n_candidates]:
            drift = max(drift, shifts[candidate] if candidate != label else _ZERO)
        scratch.motion[label, 0], scratch.motion[label, 1] = shifts[label], drift
        scratch.motion[label, 2] = horizon


@kernel
def _search(
    start: int,
    stop: int,
    is_first: bool,
    radii: np.ndarray,
    bounds: Bounds,
    scratch: Scratch,
    lanes: Lanes,
) -> None:
    """Update the labels and bounds of rows `start` to `stop`, and widen `radii` to hold them."""
    for first in range(start, stop, len(scratch.doubtful)):
        count = min(len(scratch.doubtful), stop - first)
        if is_first:
            for i in range(count):
                scratch.doubtful[i] = first + i
        else:
            count = _list_doubtful(first, first + count, bounds, scratch)
        _sort_by_label(scratch.doubtful[:count], bounds.labels, scratch)
        _search_sorted(radii, bounds, scratch, lanes)


@called
def _search_sorted(radii: np.ndarray, bounds: Bounds, scratch: Scratch, lanes: Lanes) -> None:
    first = 0
    for label in range(len(radii)):
        members = scratch.by_label[first : scratch.ends[label]]
        if len(members) == 0:
            continue
        radius = _ZERO
        for row in members:
            radius = max(radius, bounds.upper[row])
        radii[label] = max(radii[label], radius)
        n_candidates, horizon = _find_candidates(label, radius, lanes.frame, scratch)
        candidates, stop = scratch.candidates[: n_candidates + 3], first + len(members)
        for start in range(first, stop, WINDOW):
            window, count = scratch.by_label[start:], min(stop - start, WINDOW)
            find_nearest(window, count, candidates, lanes)
            for i in range(count):
                simd.keep_loop_rolled()
                row, lower = window[i], lanes.lower[i]
                if horizon < _BEYOND_ALL:
                    lower = min(lower, horizon - bounds.upper[row])
                bounds.labels[row], bounds.upper[row] = lanes.labels[i], lanes.upper[i]
                bounds.lower[row, 0] = lower
        first = stop


@called
def _list_doubtful(start: int, stop: int, bounds: Bounds, scratch: Scratch) -> Any:
    """Loosen the bounds by the centroids' motion. List the rows now in doubt, and count them."""
    count, motion = np.uint64(0), scratch.motion
    for row in range(np.uint64(start), np.uint64(stop)):
        own = np.uint32(bounds.labels[row])
        bounds.upper[row] = upper = (bounds.upper[row] + motion[own, 0]) * UP
        lower = min(bounds.lower[row, 0] * DOWN - motion[own, 1], motion[own, 2] - upper)
        bounds.lower[row, 0] = lower
        scratch.doubtful[count] = row
        count += np.uint64(lower <= upper)
    return np.int64(count)


@called
def _sort_by_label(rows: np.ndarray, labels: np.ndarray, scratch: Scratch) -> None:
    ends = scratch.ends
    for label in range(len(ends)):
        ends[label] = 0
    for row in rows:
        ends[np.uint32(labels[row] + 1)] += 1
    for label in range(len(ends) - 1):
        ends[label + 1] += ends[label]
    for row in rows:  # moves each label's entry from its start to its end
        own = np.uint32(labels[row])
        scratch.by_label[ends[own]] = row
        ends[own] += 1


@called
def _find_candidates(label: int, radius: float, frame: Frame, scratch: Scratch) -> Any:
    """List the centroids that may be nearest to a point within `radius` of an anchor.

    Count them, and bound the others' gap from the anchor.
    """
    lines, anchor, k = scratch.framed, scratch.anchors[label], len(scratch.candidates) - 3
    norm, lowest = _ZERO, splat_wide(UNBOUNDED)
    for feature in range(len(lines)):
        simd.keep_loop_rolled()
        norm += anchor[feature] * anchor[feature]
    for first in range(0, k, WIDE):
        scores = splat_wide(_ZERO)
        for feature in range(len(lines)):
            scores = simd.add_square(scores, load_wide(lines, (feature, first)) - anchor[feature])
        simd.store(scratch.scores, first, scores)
        lowest = simd.minimum(scores, lowest)

    blur, count, beyond = blur_of(np.sqrt(norm), frame), 0, splat_wide(UNBOUNDED)
    nearest = np.sqrt(simd.lane_minimum(lowest)) * frame.up + blur
    reach = (nearest + radius + radius + blur) * UP / frame.down
    for first in range(0, k, WIDE):
        scores = load_wide(scratch.scores, first)
        beyond = simd.minimum(simd.if_less(reach * reach, scores, scores, UNBOUNDED), beyond)
        near = simd.lanes_at_most(scores, reach * reach) & (1 << min(k - first, WIDE)) - 1
        while near:
            scratch.candidates[count] = first + trailing_zeros(near)
            near, count = near & near - 1, count + 1
    return count, min(np.sqrt(simd.lane_minimum(beyond)) * frame.down - blur, _BEYOND_ALL)
