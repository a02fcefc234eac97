"""Rank each row's few nearest centroids, with the group search's screens.

A screen gives each group's lowest score, whose it is, and the second lowest. Centroids are dealt
to the groups at random, so a row's nearest seldom share one, and canonical distances are mostly
taken to the winners of a few groups alone.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from kmeans.kernels.compiling import called, inlined, kernel
from kmeans.kernels.cpu import simd
from kmeans.kernels.cpu.bounds import SLAB_WORK, UNBOUNDED, UP, Bounds
from kmeans.kernels.cpu.distance import all_distances, distance, pad_columns
from kmeans.kernels.cpu.gathers import BATCH, load_batch, splat_batch
from kmeans.kernels.cpu.group_kernel import Motion, screen_tile
from kmeans.kernels.cpu.group_search import MAX_GROUPS, SETTLING_COST, screens_for
from kmeans.kernels.cpu.lanes import Lanes, everyone, room_for, score
from kmeans.kernels.cpu.microkernel import PANEL
from kmeans.kernels.cpu.panels import Grouping, Panels
from kmeans.kernels.cpu.rows import Rows
from kmeans.kernels.cpu.screens import FINE, Frame, largest_of
from kmeans.kernels.cpu.simd import LANES
from kmeans.kernels.cpu.tile import Tile
from kmeans.kernels.interface import Block
from kmeans.kernels.memo import remembered
from kmeans.kernels.numba_internals import trailing_zeros

_SLAB_ROWS = 2048  # whose bounds stay in the cache
_SLAB_DISTANCES = 2**18
_LEAST_SCREENED = 2**19  # multiply-adds; fewer are quicker to take than a screen is to set up
_LEAST_IN_LANES = 2**18  # the same for lanes, with an allowance for each distance
_MOST_IN_LANES = 2**13  # for a row; beyond that, the integer screens win
_FEW_A_RANK = 10  # centroids, up to which a screen would leave most of the distances to take
_SORTING_COST = 4  # for each centroid, in the steps of putting one among the ranks
_MOST_KEPT = 2**11  # the largest k whose groups are cached
_HEADROOM = 8  # bits above the centroids, so that one packing serves rows of any usual size


class Ranks(NamedTuple):
    """For each row, the nearest centroids so far, in order."""

    labels: np.ndarray  # (rows, n) int32
    squares: np.ndarray  # (rows, n) canonical distances


def are_many(n: int, k: int) -> bool:
    """Whether sorting k distances is quicker than putting each among the `n` nearest."""
    return n * n > _SORTING_COST * k


def nearest(block: Block, centroids: np.ndarray, n: int) -> Ranks:
    """See `kmeans.kernels.interface.Kernels.nearest`."""
    centroids, shape = np.ascontiguousarray(centroids), (len(block.rows), n)
    k, d = centroids.shape
    ranks = Ranks(np.empty(shape, np.int32), np.empty(shape))
    if n <= 2 < k and k * (d + 8) <= _MOST_IN_LANES and shape[0] * k * (d + 8) >= _LEAST_IN_LANES:
        return _in_lanes(block, centroids, ranks)
    if are_many(n, k) or k <= _FEW_A_RANK * n or block.rows.size * k < _LEAST_SCREENED:
        return _from_all(block, centroids, ranks)

    screens, tile, targets = [*screens_for(k, d), FINE], None, Rows.of(centroids)
    n_groups = MAX_GROUPS // (2 if n <= 2 else 1)  # few ranks seldom meet in one group
    for start, stop in block.slabs(_SLAB_ROWS):
        if tile is None:
            panels, motion = _packed(centroids, block, screens[0], n_groups)
            panels, tile = panels._replace(centroids=targets), Tile.empty(panels)
        bounds = Bounds.unknown(stop - start, len(motion.drifts))
        own, rows = Ranks(*(array[start:stop] for array in ranks)), Rows.of(block.rows[start:stop])
        picks = np.empty(len(motion.drifts), np.int32), np.empty(min(n, len(motion.drifts)))
        settled = _rank(rows, panels, motion, bounds, tile, own, *picks)
        if (settled / (stop - start) - n) * SETTLING_COST > k and screens[0] != FINE:
            screens, tile = screens[1:], None
    return ranks


def _from_all(block: Block, centroids: np.ndarray, ranks: Ranks) -> Ranks:
    """`ranks` from all the distances, with no screen."""
    k, n = len(centroids), ranks.labels.shape[1]
    wide = remembered(centroids, "padded", lambda: pad_columns(centroids))
    for start, stop in block.slabs(max(1, _SLAB_DISTANCES // k)):
        squares = np.empty((stop - start, k))
        all_distances(Rows.of(block.rows[start:stop]), wide, squares)
        if are_many(n, k):
            ranks.labels[start:stop] = labels = squares.argsort(axis=1, kind="stable")[:, :n]
            ranks.squares[start:stop] = np.take_along_axis(squares, labels, 1)
        else:
            _enter_all(squares, ranks.labels[start:stop], ranks.squares[start:stop])
    return ranks


def _in_lanes(block: Block, centroids: np.ndarray, ranks: Ranks) -> Ranks:
    """One or two `ranks` among centroids so few or narrow that choosing groups would not pay."""
    (k, d), frame = centroids.shape, Frame.of(centroids, block, fine_only=True)
    lanes = Lanes.of(block.rows, centroids, frame, room_for(k, d))
    batch, found = np.empty(2 * BATCH, np.uint32), np.empty((3, BATCH), np.int32)
    for start, stop in block.slabs(SLAB_WORK // _MOST_IN_LANES):
        _rank_lanes(start, stop, everyone(k), lanes, batch, found, ranks)
    return ranks


def _packed(
    centroids: np.ndarray, block: Block, screen: int, n_groups: int
) -> tuple[Panels, Motion]:
    """Panels without their `centroids`, which a service's every call may then share."""
    k, largest = len(centroids), remembered(centroids, "largest", lambda: largest_of(centroids))
    high = max(math.frexp(largest)[1] + _HEADROOM, math.frexp(block.magnitude)[1])

    def pack() -> tuple[Panels, Motion]:
        frame = Frame.of(centroids, Block(block.rows, math.ldexp(1.0, high)))
        grouping, motion = (_dealt if k <= _MOST_KEPT else _dealt.__wrapped__)(k, n_groups)
        panels = Panels.of(centroids, frame, grouping, screen)
        return panels._replace(centroids=Rows.of(centroids[:1].copy())), motion

    is_usual = high == math.frexp(largest)[1] + _HEADROOM
    return remembered(centroids, ("ranking", screen, n_groups), pack) if is_usual else pack()


@lru_cache(512)
def _dealt(k: int, n_groups: int) -> tuple[Grouping, Motion]:
    """Groups for any k centroids, which have not moved."""
    grouping = Grouping.in_order(np.random.default_rng(0).permutation(k), n_groups)
    return grouping, Motion.of(np.zeros(k, np.float32), grouping)


@kernel
def _enter_all(distances: np.ndarray, labels: np.ndarray, squares: np.ndarray) -> None:
    for row in range(len(labels)):
        clear(squares[row])
        for label in range(distances.shape[1]):
            enter(label, distances[row, label], labels[row], squares[row])


@kernel
def _rank_lanes(
    start: int,
    stop: int,
    candidates: np.ndarray,
    lanes: Lanes,
    batch: np.ndarray,
    found: np.ndarray,
    ranks: Ranks,
) -> None:
    """Fill in the `ranks` of rows `start` to `stop`. `batch` and `found` are scratch."""
    rows, centroids, k, n = lanes.rows, lanes.centroids, len(lanes.framed), ranks.labels.shape[1]
    for first in range(start, stop, BATCH):
        for lane in range(len(batch)):
            batch[lane] = min(first + lane, stop - 1)
        score(batch, candidates, lanes)
        _find_within_reach(n, lanes, found)
        for lane in range(min(BATCH, stop - first)):
            row, count, a, b = first + lane, found[0, lane], found[1, lane], found[2, lane]
            if count > n:  # the screen cannot tell them apart
                clear(ranks.squares[row])
                for label in range(k):
                    if lanes.scores[label, lane] < lanes.upper[lane]:
                        square = distance(rows, row, centroids, label, row)
                        enter(label, square, ranks.labels[row], ranks.squares[row])
                continue
            to_b = distance(rows, row, centroids, b, row)
            ranks.labels[row, 0], ranks.squares[row, 0] = b, to_b
            if n == 2:
                to_a = distance(rows, row, centroids, a, row)
                place = np.uint64(to_b < to_a)  # a branch would mostly be guessed wrong
                ranks.labels[row, 1], ranks.squares[row, 1] = b, to_b
                ranks.labels[row, place], ranks.squares[row, place] = a, to_a


@called
def _find_within_reach(n: int, lanes: Lanes, found: np.ndarray) -> None:
    """For each lane: how many centroids may be among the `n` nearest, and the last two of those.

    They are the ones whose lower bound is within the n-th lowest upper bound. Their scores are
    below `lanes.upper`.
    """
    frame, k = lanes.frame, len(lanes.framed)
    lowest = second = simd.to_bits(splat_batch(UNBOUNDED))
    for label in range(k):
        scores = simd.to_bits(load_batch(lanes.scores, (label, 0)))
        second = simd.minimum(second, simd.maximum(lowest, scores))
        lowest = simd.minimum(lowest, scores)
    blurs = load_batch(lanes.blurs, 0)
    upper = simd.sqrt(simd.from_bits(second if n == 2 else lowest)) * frame.up + blurs
    reach = (upper + blurs) * (UP / frame.down)
    simd.store(lanes.upper, 0, reach * reach)

    limit = simd.to_bits(reach * reach)
    count = before = last = splat_batch(np.int32(0))
    for label in range(k):
        scores = simd.to_bits(load_batch(lanes.scores, (label, 0)))
        count = simd.if_less(scores, limit, count + 1, count)
        before = simd.if_less(scores, limit, last, before)
        last = simd.if_less(scores, limit, label, last)
    for line, values in enumerate((count, before, last)):
        simd.store(found, (line, 0), values)


@kernel
def _rank(
    rows: Rows,
    panels: Panels,
    motion: Motion,
    bounds: Bounds,
    tile: Tile,
    ranks: Ranks,
    groups: np.ndarray,
    lowest: np.ndarray,
) -> int:
    """Fill in `ranks`, from `bounds` that rule nothing out. Count the canonical distances."""
    row, settled = np.int64(0), 0
    while row < len(bounds.labels):
        row, filled, _ = screen_tile(rows, row, panels, motion, bounds, tile)
        for slot in range(filled):  # every group has scored every slot, in order
            lower = bounds.lower[tile.rows[slot]]
            count = _choose_groups(lower, groups, lowest)
            settled += _settle(rows, slot, lower, groups, count, panels, tile, ranks)
    return settled


@called
def _choose_groups(lower: np.ndarray, groups: np.ndarray, lowest: np.ndarray) -> int:
    """List as many `groups` of the `lowest` bounds as that has room for, and count them."""
    clear(lowest)
    count = 0
    for first in range(0, len(lower), LANES):
        chosen = simd.lanes_at_most(simd.load(lower, first), lowest[-1])
        while chosen:
            group, chosen = first + trailing_zeros(chosen), chosen & chosen - 1
            if lower[group] < UNBOUNDED:
                enter(group, np.float64(lower[group]), groups, lowest)
                count += 1
    return min(count, len(lowest))


@called
def _settle(
    rows: Rows,
    slot: int,
    lower: np.ndarray,
    groups: np.ndarray,
    count: int,
    panels: Panels,
    tile: Tile,
    ranks: Ranks,
) -> int:
    """Rank the winners of `count` `groups`, then all else within reach. Count the distances."""
    row, size, opened = np.int64(tile.rows[slot]), panels.grouping.panels_per_group * PANEL, 0
    clear(ranks.squares[row])
    for group in groups[:count]:
        _offer(rows, row, np.int64(tile.places[group, slot]), panels, ranks)
        lower[group], opened = UNBOUNDED, opened + 1
    for first in range(0, len(lower), LANES):
        chosen = simd.lanes_at_most(simd.load(lower, first), _reach(row, panels, ranks))
        while chosen:
            group, chosen = first + trailing_zeros(chosen), chosen & chosen - 1
            if lower[group] < UNBOUNDED:
                _offer(rows, row, np.int64(tile.places[group, slot]), panels, ranks)
                groups[opened], opened = group, opened + 1
    settled = opened
    for group in groups[:opened]:
        second = np.sqrt(tile.seconds[group, slot]) * panels.frame.down - tile.blurs[slot]
        if second <= _reach(row, panels, ranks):
            for place in range(group * size, min((group + 1) * size, len(panels.values))):
                if place != tile.places[group, slot]:
                    _offer(rows, row, place, panels, ranks)
                    settled += 1
    return settled


@inlined
def _reach(row: int, panels: Panels, ranks: Ranks) -> Any:
    """No centroid whose lower bound is beyond this can enter the row's ranks."""
    length = np.sqrt(ranks.squares[row, -1]) * panels.frame.scale
    return np.float32(length) * UP + panels.frame.least_blur


@called
def _offer(rows: Rows, row: int, place: int, panels: Panels, ranks: Ranks) -> None:
    label = np.int64(panels.grouping.members[place])
    square = distance(rows, row, panels.centroids, label, row)
    enter(label, square, ranks.labels[row], ranks.squares[row])


@inlined
def clear(values: np.ndarray) -> None:
    for place in range(len(values)):
        values[place] = np.inf


@inlined
def enter(number: int, value: float, numbers: np.ndarray, values: np.ndarray) -> None:
    """Put a finite `value` among the ascending `values`, if it is low enough. Ties go by number."""
    place = len(values)
    while place and (
        value < values[place - 1] or (value == values[place - 1] and number < numbers[place - 1])
    ):
        if place < len(values):
            numbers[place], values[place] = numbers[place - 1], values[place - 1]
        place -= 1
    if place < len(values):
        numbers[place], values[place] = number, value
