"""The group search's kernel: prune groups by their bounds, screen the rest, settle near ties.

Rows that their bounds cannot vouch for are gathered into a tile that fits the cache, and join the
queue of each group that might hold their centroid. Each group then scores just its queue. Every
step is a loop of its own over many rows, so that the processor can overlap them.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from kmeans.kernels.compiling import called, inlined, kernel
from kmeans.kernels.cpu import simd
from kmeans.kernels.cpu.bounds import DOWN, UNBOUNDED, UP, Bounds
from kmeans.kernels.cpu.distance import settle
from kmeans.kernels.cpu.integer_screens import HAS_ROUGH_SCREEN, LARGEST_BYTE, quantise
from kmeans.kernels.cpu.microkernel import PANEL, coarse_scores, fine_scores, rough_scores
from kmeans.kernels.cpu.panels import Grouping, Panels
from kmeans.kernels.cpu.rows import Rows, prefetch
from kmeans.kernels.cpu.screens import COARSE, FINE, ROUGH, Frame, blur_of, framed, is_direct
from kmeans.kernels.cpu.simd import LANES, from_bits, load, splat, store
from kmeans.kernels.cpu.tile import Tile, fill_queue

_NO_SCORE = np.int32(2**31 - 1)
_RAISED = np.float32(LARGEST_BYTE)


class Motion(NamedTuple):
    """How the centroids have moved since the bounds were true, and where they now stand."""

    shifts: np.ndarray  # (k,) at least each centroid's shift
    drifts: np.ndarray  # (padded groups,) at least each group's largest shift
    gaps: np.ndarray  # (k or 0, padded groups) at most the distance to a group's other members

    @classmethod
    def of(cls, shifts: np.ndarray, grouping: Grouping) -> Motion:
        # A drift of minus infinity lifts the bounds of the padding groups out of the way.
        drifts = np.full(simd.padded(grouping.n_groups), -UNBOUNDED)
        np.maximum.at(drifts, grouping.group_of, shifts)
        return cls(shifts, drifts, np.zeros((0, len(drifts)), np.float32))

    def ended(self) -> Motion:
        """The same gaps with no motion, for bounds that have been brought up to date."""
        return Motion(np.zeros_like(self.shifts), np.minimum(self.drifts, 0), self.gaps)


@kernel
def search(rows: Rows, panels: Panels, motion: Motion, bounds: Bounds, tile: Tile) -> Any:
    """Update the rows' bounds. Count the distances that were screened, and settled."""
    row, scored, settled = np.int64(0), 0, 0
    while row < len(bounds.labels):
        row, filled, n_scores = screen_tile(rows, row, panels, motion, bounds, tile)
        scored += n_scores
        _decide(filled, panels, bounds, tile)
        if panels.screen != ROUGH:  # which leaves its doubts to the next screen
            settled += _settle_doubts(rows, filled, panels, bounds, tile)
    return scored, settled


@inlined
def screen_tile(
    rows: Rows, row: int, panels: Panels, motion: Motion, bounds: Bounds, tile: Tile
) -> Any:
    """Score a tile of rows from `row` on. Return the next row, and count the slots and scores."""
    row, filled = _age(row, len(bounds.labels), motion, bounds, tile.rows)
    _tighten(rows, filled, panels, motion, bounds, tile)
    scored = 0
    for group in range(panels.grouping.n_groups):
        length = fill_queue(group, filled, tile)
        _score(group, length, panels, bounds.lower, tile)
        scored += length * panels.grouping.panels_per_group * PANEL
    return row, filled, scored


@called
def _age(row: int, stop: int, motion: Motion, bounds: Bounds, doubtful: np.ndarray) -> Any:
    """Loosen bounds until a tile of rows is in doubt. Return the next row, and their count."""
    count = 0
    while row < stop and count < len(doubtful):
        index = np.uint64(row)
        label = np.uint32(bounds.labels[index])
        bounds.upper[index] = upper = (bounds.upper[index] + motion.shifts[label]) * UP
        lowest = splat(UNBOUNDED)
        for group in range(0, len(motion.drifts), LANES):
            lower = load(bounds.lower, (row, group)) * DOWN - load(motion.drifts, group)
            if len(motion.gaps):
                lower = simd.maximum(load(motion.gaps, (label, group)) - upper, lower)
            store(bounds.lower, (row, group), lower)
            lowest = simd.minimum(lower, lowest)
        doubtful[np.uint64(count)] = row
        count += simd.lanes_at_most(lowest, upper) != 0
        row += 1
    return row, count


@called
def _tighten(
    rows: Rows, filled: int, panels: Panels, motion: Motion, bounds: Bounds, tile: Tile
) -> None:
    """Frame each row, measure the distance to its own centroid, and see which groups contend."""
    frame = panels.frame
    for slot in range(filled):
        row, next_row = tile.rows[slot], tile.rows[min(slot + 1, filled - 1)]
        label, line = np.uint32(bounds.labels[row]), slot if panels.screen == FINE else 0
        centroid, values = panels.values[label], tile.framed[line]
        if is_direct(rows, row, frame):  # a loop for each case keeps the usual one short
            norm, own = _measure(rows, row, next_row, frame, np.True_, centroid, values)
        else:
            norm, own = _measure(rows, row, next_row, frame, np.False_, centroid, values)
        tile.blurs[slot] = blur = blur_of(np.sqrt(norm), frame)
        bounds.upper[row] = upper = own * frame.up + blur

        is_queued = _mark_contenders(slot, row, label, upper, motion, bounds.lower, tile)
        tile.own[slot] = own * frame.down
        tile.best[slot] = np.int64(_NO_SCORE) << 32
        if panels.screen != FINE and is_queued:
            words = tile.words[slot, : panels.words.shape[1]]
            unit, radius = quantise(values, norm, frame, panels.screen, words, _RAISED)
            tile.margins[slot], terms = frame.error * norm, tile.terms[slot]
            terms[0], terms[1], terms[2] = unit, radius, norm - tile.margins[slot]


@inlined
def _measure(
    rows: Rows,
    row: int,
    next_row: int,
    frame: Frame,
    directly: Any,
    centroid: np.ndarray,
    line: np.ndarray,
) -> Any:
    """Frame a row into `line`. Return its squared length, and its distance to `centroid`."""
    squares = gaps = splat(np.float32(0))
    for column in range(0, rows.d, LANES):
        prefetch(rows, next_row, column)
        values = framed(rows, row, column, frame, directly)
        store(line, column, values)
        gap = values - load(centroid, column)
        squares = simd.multiply_add(values, values, squares)
        gaps = simd.multiply_add(gap, gap, gaps)
    return simd.lane_sum(squares), np.sqrt(simd.lane_sum(gaps))


@inlined
def _mark_contenders(
    slot: int, row: int, label: int, upper: float, motion: Motion, lower: np.ndarray, tile: Tile
) -> bool:
    """Mark the groups that come within the row's new `upper` bound. Say whether there are any."""
    found = 0
    for first in range(0, len(motion.drifts), LANES):
        bounds = load(lower, (row, first))
        if len(motion.gaps):
            bounds = simd.maximum(load(motion.gaps, (label, first)) - upper, bounds)
            store(lower, (row, first), bounds)
        tile.contenders[first // LANES, slot] = contenders = simd.lanes_at_most(bounds, upper)
        found |= contenders
    return found != 0


@called
def _score(group: int, length: int, panels: Panels, lower: np.ndarray, tile: Tile) -> None:
    """Score a group's queue. Renew each row's bound for the group, and its best so far."""
    size, down = panels.grouping.panels_per_group, panels.frame.down
    for position in range(0, length, LANES):
        lowest = second = winner = splat(_NO_SCORE)
        slots = tile.queue[position:]
        for panel in range(group * size, min((group + 1) * size, len(panels.words))):
            words, terms = panels.words[panel], panels.terms[panel]
            if HAS_ROUGH_SCREEN and panels.screen == ROUGH:
                low, next_low = rough_scores(words, tile.words, slots, terms, tile.terms)
            elif panels.screen == COARSE:
                low, next_low = coarse_scores(words, tile.words, slots, terms, tile.terms)
            else:
                low, next_low = fine_scores(words, tile.words, slots)
            second = simd.minimum(simd.minimum(second, next_low), simd.maximum(lowest, low))
            winner = simd.if_less(low, lowest, (low & PANEL - 1) + panel * PANEL, winner)
            lowest = simd.minimum(lowest, low)
        store(tile.lowest, position, lowest)
        store(tile.roots, position, simd.sqrt(from_bits(lowest)) * down)
        store(tile.seconds, (group, position), from_bits(second))
        store(tile.places, (group, position), winner)
    for position in range(length):
        slot = tile.queue[position]
        lower[tile.rows[slot], np.uint64(group)] = tile.roots[position] - tile.blurs[slot]
        # One integer minimum keeps both the lowest score and where it came from.
        best = np.int64(tile.lowest[position]) << 32 | group << 16 | position
        tile.best[slot] = min(tile.best[slot], best)


@called
def _decide(filled: int, panels: Panels, bounds: Bounds, tile: Tile) -> None:
    """Give each scored row the centroid that is likely its nearest."""
    frame, grouping = panels.frame, panels.grouping
    for slot in range(filled):
        row, best, blur = tile.rows[slot], tile.best[slot], tile.blurs[slot]
        group, position = np.uint32(best >> 16 & 0xFFFF), np.uint32(best & 0xFFFF)
        if bounds.lower[row, group] > bounds.upper[row]:
            continue
        label = np.uint32(grouping.members[np.uint32(tile.places[group, position])])
        former = np.uint32(bounds.labels[row])
        second = np.sqrt(tile.seconds[group, position]) * frame.down - blur
        if label == former:
            bounds.lower[row, group] = second
            continue
        # An integer screen's score lies up to two margins below the truth.
        margin = tile.terms[slot, 1] * panels.margins[label, 0]
        margin += tile.margins[slot] + panels.margins[label, 1]
        likely = np.int32(best >> 32).view(np.float32) + margin
        if likely < tile.own[slot] * tile.own[slot]:
            bounds.labels[row], home = label, grouping.group_of[former]
            bounds.upper[row] = np.sqrt(np.float32(likely + margin)) * frame.up + blur
            bounds.lower[row, group] = second
            bounds.lower[row, home] = min(bounds.lower[row, home], tile.own[slot] - blur)


@called
def _settle_doubts(rows: Rows, filled: int, panels: Panels, bounds: Bounds, tile: Tile) -> int:
    """Settle each row whose bounds still overlap. Count the canonical distances taken."""
    settled = 0
    for slot in range(filled):
        row, lowest = tile.rows[slot], splat(UNBOUNDED)
        for first in range(0, bounds.lower.shape[1], LANES):
            lowest = simd.minimum(load(bounds.lower, (row, first)), lowest)
        if simd.lanes_at_most(lowest, bounds.upper[row]):
            settled += _settle(rows, np.int64(row), panels, bounds, tile.candidates)
    return settled


@called
def _settle(rows: Rows, row: int, panels: Panels, bounds: Bounds, candidates: np.ndarray) -> int:
    """Label a row among its own centroid and the groups within its upper bound. Count those."""
    grouping, size, count = panels.grouping, panels.grouping.panels_per_group * PANEL, 1
    candidates[0] = label = bounds.labels[row]
    for group in range(grouping.n_groups):
        if bounds.lower[row, group] <= bounds.upper[row]:
            for place in range(group * size, min((group + 1) * size, len(panels.values))):
                candidates[count] = grouping.members[place]
                count += 1
    bounds.labels[row] = settle(rows, row, panels.centroids, candidates[:count])
    if bounds.labels[row] != label:
        bounds.lower[row, grouping.group_of[label]] = 0  # it did not cover the former label
    return count
