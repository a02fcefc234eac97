"""The search for few centroids: scoring them all costs little more than reading the row.

So a row needs one bound only, its *lead*: Hamerly's lower bound less his upper bound. When the
centroids move, that falls by at most the own centroid's shift plus the largest of the others'.

A positive lead vouches for the label, as in `bounds`. `UP` covers the rounding of a fall, and
`DOWN` that of the subtraction which gave the lead. Any other lead is found anew before it is used.
"""

from __future__ import annotations

import numpy as np

from kmeans.kernels.arrays import aligned_empty
from kmeans.kernels.compiling import called, kernel
from kmeans.kernels.cpu import simd
from kmeans.kernels.cpu.bounds import DOWN, SLAB_WORK, UP, bound_shifts
from kmeans.kernels.cpu.gathers import BATCH
from kmeans.kernels.cpu.lanes import WINDOW, Lanes, everyone, find_nearest, room_for
from kmeans.kernels.cpu.queues import append_chosen
from kmeans.kernels.cpu.rows import Rows, prefetch_item
from kmeans.kernels.cpu.screens import Frame
from kmeans.kernels.cpu.simd import LANES, WIDE, load_wide, padded
from kmeans.kernels.interface import Block

_AHEAD = 512  # rows whose labels and leads are fetched before their turn


class FullSearch:
    """The `Search` that scores every centroid for each row whose lead is gone."""

    def __init__(self, block: Block, centroids: np.ndarray, frame: Frame) -> None:
        (k, d), size = centroids.shape, padded(len(block.rows), WIDE)
        self._labels, self.leads = np.zeros(size, np.int32), aligned_empty((size,))
        self.leads[:] = 0
        # These are kept: each call to NumPy takes as long as searching a thousand rows.
        self._room, self._falls = room_for(k, d), np.zeros(max(k, WIDE), np.float32)
        self._doubtful = np.zeros(WINDOW + 2 * BATCH, np.uint32)

    def update(
        self, block: Block, centroids: np.ndarray, frame: Frame, old: np.ndarray | None
    ) -> np.ndarray:
        (k, d), earlier = centroids.shape, self._labels
        lanes = Lanes.of(block.rows, centroids, frame, self._room)
        before = lanes.centroids if old is None else Rows.of(old)
        if old is not None:  # the last search's caller still needs its labels
            self._labels = aligned_empty(earlier.shape, np.int32)
        scratch = self._falls, self._doubtful, everyone(k)
        # Slabs are whole vectors, or the rows after a slab's end would fall twice.
        for start, stop in block.slabs(padded(SLAB_WORK // ((k + 4) * (d + 4)), WIDE)):
            _search(start, stop, before, earlier, self._labels, self.leads, *scratch, lanes)
        return self._labels[: len(block.rows)]

    def truncate(self, n: int) -> None:
        self._labels, self.leads = self._labels[: padded(n, WIDE)], self.leads[: padded(n, WIDE)]
        self._doubtful[:] = 0  # every entry must name a row


@kernel
def _search(
    row: int,
    stop: int,
    old: Rows,
    earlier: np.ndarray,
    labels: np.ndarray,
    leads: np.ndarray,
    falls: np.ndarray,
    doubtful: np.ndarray,
    candidates: np.ndarray,
    lanes: Lanes,
) -> None:
    """Update the labels and leads of rows `row` to `stop`. Their arrays go on for a vector."""
    _bound_falls(old, lanes, falls[: len(lanes.framed)])
    while row < stop:
        count = 0
        while row < stop and count <= WINDOW - WIDE:
            prefetch_item(earlier, row + _AHEAD)
            prefetch_item(leads, row + _AHEAD)
            prefetch_item(labels, row + _AHEAD)
            lead = load_wide(leads, row) * DOWN - simd.take(falls, earlier, row)
            simd.store(labels, row, load_wide(earlier, row))
            simd.store(leads, row, lead)
            chosen = simd.lanes_at_most(lead, 0) & (1 << min(stop - row, WIDE)) - 1
            for part in range(0, WIDE, LANES):
                count = append_chosen(doubtful, count, chosen >> part & 2**LANES - 1, row + part)
            row += WIDE
        simd.store(doubtful, count, simd.splat(np.uint32(0)))  # no row past the last may remain
        find_nearest(doubtful, count, candidates, lanes)
        for i in range(count):
            simd.keep_loop_rolled()
            found = doubtful[i]
            labels[found], leads[found] = lanes.labels[i], lanes.lower[i] - lanes.upper[i]


@called
def _bound_falls(old: Rows, lanes: Lanes, falls: np.ndarray) -> None:
    """A kernel of its own would hand the GIL to another thread, and then wait to get it back."""
    bound_shifts(old, lanes.centroids, lanes.frame, falls)
    largest = second = np.float32(0)
    for shift in falls:
        largest, second = max(largest, shift), max(second, min(largest, shift))
    for label, shift in enumerate(falls):
        falls[label] = (shift + (largest if shift < largest else second)) * UP
