"""Choose a search for a block, and carry its bounds from one epoch to the next."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from kmeans.kernels.cpu import ball_search, distance, group_search
from kmeans.kernels.cpu.bounds import UP, Bounds
from kmeans.kernels.cpu.group_search import Motion
from kmeans.kernels.cpu.microkernel import HAS_ROUGH_SCREEN
from kmeans.kernels.cpu.panels import Grouping, Panels
from kmeans.kernels.cpu.rows import Rows
from kmeans.kernels.cpu.screens import COARSE, FINE, ROUGH, Frame
from kmeans.kernels.cpu.simd import LANES, padded
from kmeans.kernels.cpu.target import INSTRUCTION_SET
from kmeans.kernels.cpu.tile import Tile
from kmeans.kernels.interface import BOUNDS_SHARE, Assignment, Block

SLAB_WORK = 2**32  # multiply-adds between two checks for a cancelled fit: about 0.1 s

_NARROW = 17  # up to this many features, even the least bounds are a large share of a row
_MIDDLING, _MANY_CENTROIDS = 4, 32  # from so many features and centroids, groups beat balls
_SPARE_BYTES = 2**26  # in all blocks together, for narrow rows' bounds
_COARSE = 48  # from this many features, 16-bit integers pay for their rounding
_ROUGH = 128  # and bytes for theirs
_MAX_GROUPS = 256
_LEAST_BOUNDS = 4 * LANES  # bytes a row: one vector
_SLAB_BOUNDS = 2**20  # the most that are held at once where none are kept
_HARDLY_PRUNED = 0.8
_RADIUS_DECAY = 0.9  # only rows in doubt are seen, so a radius is forgotten slowly
_ROWS_PER_GAP = 64  # finding gaps is a search of k rows, which pays only beside many more
_ROUGH_ROW_COST = 32  # a row's rounding to bytes costs what they save on so many distances
_RESCREENING_COST = 3  # and so does a distance that the coarse screen must repeat
_SETTLING_COST = 16  # a canonical distance costs what the coarse screen saves on so many
_FEW = 10_000  # distances that prove nothing about a screen


@dataclass
class BoundedAssignment(Assignment):
    scale: float
    bounds: Bounds
    grouping: Grouping | None  # None for the ball search
    screens: tuple[int, ...]  # for the group search: those that pay, in the order of their use
    radii: np.ndarray  # for the ball search: about how far each cluster's rows reach
    screened: float = 0.0  # the share of all distances that the last search with bounds screened


def assign(block: Block, centroids: np.ndarray, hint: Assignment | None) -> Assignment:
    centroids = np.ascontiguousarray(centroids)
    frame = Frame.of(centroids, block.magnitude)
    if isinstance(hint, BoundedAssignment) and hint.scale == frame.scale:
        bounds = hint.bounds._replace(labels=hint.labels.copy())
        shifts = _shifts(hint.centroids, centroids, frame)
        result = replace(hint, centroids=centroids, labels=bounds.labels, bounds=bounds)
    else:
        result, shifts = _fresh(block, centroids, frame), np.zeros(len(centroids), np.float32)
    if result.grouping is None:
        _search_balls(block, frame, shifts, result)
    else:
        if result.screened > _HARDLY_PRUNED and not result.grouping.by_length:
            n_groups = result.grouping.n_groups
            result.grouping = Grouping.of(centroids, frame, n_groups, by_length=True)
            result.bounds.lower[:] = 0
        screened = _search_groups(block, frame, shifts, result.grouping, result)
        result.screened = screened if shifts.any() else 0.0
    return result


def _fresh(block: Block, centroids: np.ndarray, frame: Frame) -> BoundedAssignment:
    (n, d), grouping, per_row = block.rows.shape, None, 1
    is_kept = block.hint_bytes - 8 >= _LEAST_BOUNDS
    groups_pay = is_kept and d >= _MIDDLING and len(centroids) >= _MANY_CENTROIDS
    if d > _NARROW or (groups_pay and (block.first_row + n) * _LEAST_BOUNDS <= _SPARE_BYTES):
        wanted = min(max(block.rows[0].nbytes * BOUNDS_SHARE, _LEAST_BOUNDS), 4 * _MAX_GROUPS)
        budget = min(wanted, block.hint_bytes - 8) if is_kept else wanted
        # With neither bounds nor gaps nothing is pruned, and sorting by length is quicker.
        by_length = not is_kept and n < _ROWS_PER_GAP * len(centroids)
        grouping = Grouping.of(centroids, frame, int(budget) // 4 // LANES * LANES, by_length)
        per_row = padded(grouping.n_groups) if is_kept else 0
    bounds = Bounds.unknown(n, per_row)
    radii = np.zeros(len(centroids), np.float32)
    return BoundedAssignment(
        centroids, bounds.labels, frame.scale, bounds, grouping, _screens(*centroids.shape), radii
    )


def _screens(k: int, d: int) -> tuple[int, ...]:
    if HAS_ROUGH_SCREEN and d >= _ROUGH and k > 2 * _ROUGH_ROW_COST:
        return ROUGH, COARSE
    return (COARSE if d >= _COARSE and INSTRUCTION_SET in ("avx2", "avx512") else FINE,)


def _shifts(before: np.ndarray, after: np.ndarray, frame: Frame) -> np.ndarray:
    squares = np.empty(len(after))
    labels = np.arange(len(after), dtype=np.int32)
    distance.distances(Rows.of(after), Rows.of(before), labels, squares)
    return (np.sqrt(squares) * frame.scale).astype(np.float32) * UP + frame.least_blur


def _search_balls(
    block: Block, frame: Frame, shifts: np.ndarray, result: BoundedAssignment
) -> None:
    k, d = result.centroids.shape
    slab = max(2**10, 8 * SLAB_WORK // (k * (d + 4)))
    # Finding a cluster's rivals takes k distances, so many rows are sorted for each cluster.
    n_sorted = min(max(2**14, 128 * k), slab, len(block.rows))
    rows, scratch = Rows.of(block.rows), ball_search.Scratch.of(result.centroids, frame, n_sorted)
    ball_search.survey_motion(shifts, result.radii, frame, scratch)
    result.radii *= _RADIUS_DECAY
    for start, stop in block.slabs(slab):
        ball_search.search(rows, start, stop, frame, result.radii, result.bounds, scratch)
    result.radii[np.isinf(result.radii)] = 0


def _search_groups(
    block: Block, frame: Frame, shifts: np.ndarray, grouping: Grouping, result: BoundedAssignment
) -> float:
    """Return the share of all distances that were screened."""
    centroids, (k, d) = result.centroids, result.centroids.shape
    motion, screened = Motion.of(shifts, grouping), 0
    width = len(motion.drifts)

    @cache
    def prepared(screen: int) -> tuple[Panels, Tile]:
        panels = Panels.of(centroids, frame, grouping, screen)
        return panels, Tile.empty(panels, grouping.n_groups)

    def search(rows: np.ndarray, screen: int, motion: Motion, bounds: Bounds) -> tuple[int, int]:
        panels, tile = prepared(screen)
        return group_search.search(Rows.of(rows), frame, panels, grouping, motion, bounds, tile)

    if len(block.rows) >= _ROWS_PER_GAP * k:
        # With the centroids as the rows, the lower bounds that come out are the gaps.
        gaps = Bounds.unknown(k, width)
        search(centroids, result.screens[-1], motion, gaps)
        gaps.lower[gaps.labels != np.arange(k)] = 0  # those leave out an equal centroid
        motion = motion._replace(gaps=gaps.lower)

    slab = max(2**10, min(SLAB_WORK // (k * padded(d, 32)), _SLAB_BOUNDS // width))
    passing = np.empty((min(slab, len(block.rows)), width), np.float32)
    for start, stop in block.slabs(slab):
        rows = block.rows[start:stop]
        bounds = Bounds(*(array[start:stop] for array in result.bounds))
        if bounds.lower.shape[1] == 0:  # none are kept, so only the gaps prune
            bounds = bounds._replace(lower=passing[: len(rows)])
            bounds.lower[:] = 0
        scored, settled = search(rows, result.screens[0], motion, bounds)
        if result.screens[0] == ROUGH:
            rescored, settled = search(rows, result.screens[1], motion.ended(), bounds)
            if rescored * _RESCREENING_COST + len(rows) * _ROUGH_ROW_COST > scored + _FEW:
                result.screens = result.screens[1:]
        if settled * _SETTLING_COST > scored + _FEW:
            result.screens = (FINE,)
        screened += scored
    return screened / (len(block.rows) * len(grouping.members))
