"""A grid over a few dimensions, which gives rows with no label yet a nearby point to start from.

Any cell would be safe for any row, since the distance to its centre is measured.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kmeans.kernels.compiling import kernel
from kmeans.kernels.cpu import simd
from kmeans.kernels.cpu.bounds import Bounds
from kmeans.kernels.cpu.gathers import BATCH, four_columns, load_batch, splat_batch
from kmeans.kernels.cpu.lanes import Lanes, locate
from kmeans.kernels.cpu.rows import prefetch
from kmeans.kernels.cpu.simd import LANES, store

MOST_FEATURES = 4  # with more, a ball around a cell holds most centroids

_OUTLYING = 50  # one centroid in so many, at each end of each axis, does not stretch the grid
_MARGIN = 0.1  # of an axis, at each end, for the rows beyond the centroids
_STEPS = np.linspace(0, 1, 200)  # from one cell along the longest axis, to all of them
_HALF, _IN_ORDER = np.float32(0.5), np.arange(2 * BATCH, dtype=np.uint32)


class Cells(NamedTuple):
    """A grid of equal cubes, in the frame. The outermost take in all that lies beyond them."""

    centres: np.ndarray  # (cells, LANES)
    corner: np.ndarray  # (d,) where the first cell begins
    shape: np.ndarray  # (d,) int32
    width: np.float32

    @classmethod
    def around(cls, centroids: np.ndarray, most: int) -> Cells:
        """A grid of at `most` so many cells that covers the framed `centroids`."""
        k = len(centroids)
        low, high = np.sort(centroids, axis=0)[[k // _OUTLYING, -1 - k // _OUTLYING]]
        spans = np.maximum(high - low, 2.0**-60) * (1 + 2 * _MARGIN)
        widths = spans.max() / most**_STEPS
        width = widths[np.ceil(spans / widths[:, np.newaxis]).prod(axis=1) <= most][-1]
        shape = np.ceil(spans / width).astype(np.int32)
        corner, width = ((low + high - shape * width) / 2).astype(np.float32), np.float32(width)

        centres = np.zeros((*shape, LANES), np.float32)
        for axis, places in enumerate(np.indices(shape, np.float32, sparse=True)):
            centres[..., axis] = (places + _HALF) * width + corner[axis]
        return cls(centres.reshape(-1, LANES), corner, shape, width)

    def crowding(self, centroids: np.ndarray) -> float:
        """How many of the framed `centroids` share a cell, on average over them."""
        places = np.clip((centroids - self.corner) / self.width, 0, self.shape - 1).astype(int)
        counts = np.bincount(np.ravel_multi_index(tuple(places.T), tuple(self.shape)))
        return float(counts @ counts / len(centroids))


@kernel
def place(cells: Cells, bounds: Bounds, lanes: Lanes) -> None:
    """Label `BATCH` or more rows with their cells, and bound the distances to those centres."""
    rows, n, batch = lanes.rows, len(bounds.labels), lanes.labels.view(np.uint32)
    for start in range(0, n, BATCH):
        first = min(start, n - BATCH)
        for lane in range(0, 2 * BATCH, BATCH):
            store(batch, lane, load_batch(_IN_ORDER, lane) + first)
        for lane in range(0, BATCH, 4):
            prefetch(rows, first + 8 * BATCH + lane, 0)
        locate(rows, batch, lanes.frame, lanes)
        cell, squares = splat_batch(np.int32(0)), splat_batch(np.float32(0))
        for axis, values in enumerate(four_columns(lanes.addresses, 0)):
            if axis < rows.d:
                corner, size = cells.corner[axis], cells.shape[axis]
                steps = (values - corner) * (np.float32(1) / cells.width)
                places = simd.to_int32(simd.minimum(simd.maximum(steps, 0), size - 1))
                # These are the roundings of `centres`, so that the two agree to the bit.
                centres = (simd.from_int32(places) + _HALF) * cells.width + corner
                cell, squares = cell * size + places, simd.add_square(squares, values - centres)
        store(bounds.labels, first, cell)
        store(bounds.upper, first, simd.sqrt(squares) * lanes.frame.up + load_batch(lanes.blurs, 0))
