"""Scratch space for `group_kernel`, sized to stay in the caches."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kmeans.kernels.arrays import aligned_empty
from kmeans.kernels.compiling import called
from kmeans.kernels.cpu import simd
from kmeans.kernels.cpu.panels import Panels, empty_line
from kmeans.kernels.cpu.queues import append_chosen
from kmeans.kernels.cpu.screens import FINE
from kmeans.kernels.cpu.simd import LANES, load, padded, store

_TILE_BYTES, _MAX_TILE_ROWS = 2**19, 1024
_ROWS_PER_PANEL = 128  # more would only fill the queues, which few groups do anyway


class Tile(NamedTuple):
    """The rows in doubt that are scored together, each in a slot, and their scores so far."""

    rows: np.ndarray  # (slots,)
    words: np.ndarray  # (slots, words) the rows as their screen reads them
    framed: np.ndarray  # the same array, or one line for rows on their way to an integer screen
    terms: np.ndarray  # (slots, 3) an integer screen's unit, r, and (1 - e)|a|²
    margins: np.ndarray  # (slots,) an integer screen's e|a|²
    blurs: np.ndarray  # (slots,)
    own: np.ndarray  # (slots,) the own centroid's lower bound plus blur
    best: np.ndarray  # (slots,) the lowest score's bits, then its group and queue position
    contenders: np.ndarray  # (groups / LANES, slots) a bit for each group that must be scored
    queue: np.ndarray  # (positions,) the slots that one group must score
    lowest: np.ndarray  # (positions,) the bits of their lowest scores
    roots: np.ndarray  # (positions,) their lower bounds plus blur
    seconds: np.ndarray  # (groups, positions) the second lowest scores
    places: np.ndarray  # (groups, positions) where the lowest score's centroid sits
    candidates: np.ndarray  # (k + 1,)

    @classmethod
    def empty(cls, panels: Panels) -> Tile:
        n_panels, width = len(panels.words), padded(panels.words.shape[1])
        width += 16 if width % 256 == 0 else 0  # else all rows would meet in the same cache sets
        most = min(_TILE_BYTES // (4 * width) + 1, _MAX_TILE_ROWS, _ROWS_PER_PANEL * n_panels)
        slots, n_groups = padded(most), panels.grouping.n_groups
        words, positions = aligned_empty((slots, width)), slots + LANES
        seconds, places = aligned_empty((2, n_groups, positions))
        return cls(
            rows=np.empty(slots, np.uint32),
            words=words,
            framed=words if panels.screen == FINE else empty_line(panels.centroids.d)[np.newaxis],
            terms=np.zeros((slots, 3), np.float32),
            margins=np.zeros(slots),
            blurs=np.empty(slots, np.float32),
            own=np.empty(slots, np.float32),
            best=np.empty(slots, np.int64),
            contenders=np.empty((padded(n_groups) // LANES, positions), np.int32),
            queue=np.empty(positions, np.uint32),
            lowest=np.empty(positions, np.int32),
            roots=np.empty(positions, np.float32),
            seconds=seconds,
            places=places.view(np.int32),
            candidates=np.empty(len(panels.values) + 1, np.int32),
        )


@called
def fill_queue(group: int, filled: int, tile: Tile) -> int:
    """Queue the slots that `group` contends for. Count them."""
    contenders, bit, length = tile.contenders[group // LANES], np.int32(1 << group % LANES), 0
    store(contenders, filled, simd.splat(np.int32(0)))
    for first in range(0, filled, LANES):
        chosen = simd.lanes_at_most(bit, load(contenders, first) & bit)
        length = append_chosen(tile.queue, length, chosen, first)
    store(tile.queue, length, simd.splat(tile.queue[0]))  # fill up the last vector
    return length
